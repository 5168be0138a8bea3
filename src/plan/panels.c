/* Packs a matmul's constant operand into panels, as a view that is evaluated ahead of time. */
#include "plan/panels.h"

#include "graph/tensor_order.h"
#include "ops/compose.h"

ig_value *ig_store_in_panels(ig_graph *g, const ig_limits *limits, const ig_tensor *b,
                             const ig_index **position)
{
    enum { GPU_VECTOR_BYTES = 16 };
    int64_t panel_n = limits->panel_n, panel_k = limits->panel_k;
    if (ig_is_byte(b->type)) {
        panel_n = limits->byte_panel_n ? limits->byte_panel_n : 1;
        panel_k = limits->byte_panel_k ? limits->byte_panel_k : GPU_VECTOR_BYTES;
    }
    const ig_tensor *t = ig_cut_axis(g, b, 2, panel_k, NULL);
    t = ig_cut_axis(g, IG_PERMUTE(g, t, 0, 2, 3, 1), 3, panel_n, NULL);
    /* The axes are now batch, K panel, K within it, N panel, N within it. */
    static const uint8_t panel_order[] = {0, 3, 1, 4, 2};
    ig_value *packed = ig_flatten(g, t, panel_order);
    if (packed->kind == IG_LITERAL || packed->kind == IG_IOTA || packed->count > IG_MAX_ELEMENTS)
        return NULL;
    packed->flags |= IG_VALUE_STORED;

    ig_index_pool *pool = g->indices;
    const ig_index *from[3], *digits[5];
    ig_order_coordinates(g, 3, b->sizes, NULL, from);
    digits[0] = from[0];
    digits[1] = ig_index_div(pool, from[2], panel_k);
    digits[2] = ig_index_mod(pool, from[2], panel_k);
    digits[3] = ig_index_div(pool, from[1], panel_n);
    digits[4] = ig_index_mod(pool, from[1], panel_n);
    *position = ig_order_position(g, ig_wrap(g, packed, 5, ig_shape(t), panel_order), digits);
    return packed;
}
