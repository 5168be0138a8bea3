/* Scans and sorts along one axis of a tensor. */
#include <math.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

const ig_tensor *ig_scan(ig_graph *g, ig_op op, const ig_tensor *t, int axis)
{
    ig_check_operands(g, op, t, t);
    ig_extents e = {.m = 1, .n = 1, .k = t->bounds[axis]};
    int positions[IG_MAX_AXES];
    ig_order_axis_positions(t, positions);
    for (int other = 0; other < t->rank; other++) {
        if (positions[other] < positions[axis])
            e.m *= t->bounds[other];
        else if (other != axis)
            e.n *= t->bounds[other];
    }
    g->padding = ig_find_padding(g, t->rank, t->sizes, t->order, UINT64_MAX);
    return ig_wrap_padded(g, ig_value_scan(g, op, t->value, NULL, e), t->rank, t->sizes, t->order);
}

/* The sort is stable, so padding that holds this comes after every true element. */
static ig_scalar last_in_order(ig_op first, ingot_type type)
{
    return first == IG_OP_MIN && ig_type_is_float(type) ? (ig_scalar){.real = NAN}
                                                        : ig_scalar_identity(first, type);
}

const ig_tensor *(ig_argsort)(ig_graph *g, const ig_tensor *t, int axis, bool is_descending,
                              ig_size count)
{
    uint8_t order[IG_MAX_AXES];
    ig_size sizes[IG_MAX_AXES];
    count = ig_size_fit(count);
    count.bound = ig_min(count.bound, t->bounds[axis]);
    ig_extents e = {.m = 1, .n = count.bound, .k = t->bounds[axis]};
    for (int i = 0, placed = 0; i < t->rank; i++) {
        sizes[i] = i == axis ? count : t->sizes[i];
        e.m *= i == axis ? 1 : t->bounds[i];
        if (t->order[i] != axis)
            order[placed++] = t->order[i];
    }
    order[t->rank - 1] = (uint8_t)axis;
    ig_op first = is_descending ? IG_OP_MAX : IG_OP_MIN;
    t = ig_hide_padding(g, t, IG_BIT(axis), last_in_order(first, t->type));
    ig_value *source = ig_lay_out(g, t, t->rank, t->sizes, order);
    g->padding = ig_find_padding(g, t->rank, sizes, order, UINT64_MAX);
    return ig_wrap_padded(g, ig_value_sort(g, first, source, e), t->rank, sizes, order);
}
