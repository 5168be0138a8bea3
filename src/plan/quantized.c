/* Recognises quantised weights in the graph, where they are constants that maps compute from bytes.
 */
#include "plan/quantized.h"

#include "base/checked.h"
#include "plan/passes.h"
#include "plan/quantized_packing.h"

enum { MAX_VIEWS = 8 }; /* more than the passes ever put over the dequantising maps */

const ig_value *ig_beneath_views(const ig_value *v)
{
    while (ig_value_is_reindex(v))
        v = v->args[IG_VIEW_SOURCE];
    return v;
}

bool ig_widens_bytes(const ig_value *v)
{
    if (!ig_is_map(v, IG_OP_CAST))
        return false;
    const ig_value *source = ig_beneath_views(v->args[0]);
    return ig_is_byte(source->type) && source->kind != IG_LITERAL && source->kind != IG_IOTA;
}

/* Whether `v` is such a map of at least `count` integers, within `maps` steps. */
static bool comes_from_bytes(const ig_value *v, int64_t count, int maps)
{
    v = ig_beneath_views(v);
    if (v->kind != IG_MAP || !ig_op_is_cheap(v->op) || maps == 0)
        return false;
    if (ig_widens_bytes(v))
        return ig_beneath_views(v->args[0])->count >= count;
    bool found = false;
    for (int i = 0; i < v->arg_count; i++)
        found = found || comes_from_bytes(v->args[i], count, maps - 1);
    return found;
}

bool ig_is_quantized(const ig_value *v)
{
    return v->is_constant && ig_type_is_float(v->type) &&
           comes_from_bytes(v, ig_min(v->count, ig_beneath_views(v)->count),
                            IG_MAX_DEQUANTIZE_MAPS);
}

ig_indexed_value ig_through_views(ig_graph *g, ig_value *v, const ig_index *index)
{
    for (; ig_value_is_reindex(v); v = v->args[IG_VIEW_SOURCE])
        index = ig_index_at(g->indices, v->view.index, index);
    return (ig_indexed_value){v, index};
}

ig_value *ig_mark_expanded(ig_value *v)
{
    if (v->flags & (IG_VALUE_STORED | IG_VALUE_EXPANDED))
        return v;
    v->flags |= v->kind == IG_MAP ? IG_VALUE_EXPANDED : 0;
    for (int i = 0; i < v->arg_count; i++)
        ig_mark_expanded(v->args[i]);
    return v;
}

ig_value *ig_apply_number(ig_graph *g, ig_op op, ig_value *v, int64_t number)
{
    ig_scalar x = ig_scalar_cast(INGOT_INT64, v->type, (ig_scalar){.integer = number});
    ig_value *literal = ig_value_literal(g, v->type, v->count, x);
    return number ? ig_value_map(g, op, v->type, v, literal, NULL) : v;
}

bool ig_is_expanded(const ig_value *v)
{
    for (int i = 0; i < MAX_VIEWS && v->kind == IG_VIEW && !(v->flags & IG_VALUE_STORED); i++)
        v = v->args[IG_VIEW_SOURCE];
    return (v->flags & (IG_VALUE_EXPANDED | IG_VALUE_STORED)) == IG_VALUE_EXPANDED;
}
