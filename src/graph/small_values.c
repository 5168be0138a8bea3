#include "graph/small_values.h"

#include <assert.h>

enum { MAX_CONSTANTS = 64, MAX_SIZES = 32 };

bool ig_value_is_known(const ig_value *v)
{
    assert(v);
    return v->kind == IG_DATA || v->kind == IG_LITERAL || v->kind == IG_IOTA;
}

ig_scalar ig_value_element(ig_graph *g, const ig_value *v, int64_t i)
{
    assert(ig_value_is_known(v) && i >= 0 && i < v->count);
    if (v->kind == IG_DATA) {
        size_t size = ingot_type_size(v->type);
        ig_source_keep(g->arena, v->file, (const char *)v->data + (size_t)i * size, size, NULL);
        return ig_scalar_load(v->type, v->data, i);
    }
    if (v->kind == IG_LITERAL)
        return v->literal;
    return ig_scalar_cast(INGOT_INT64, v->type,
                          (ig_scalar){.integer = ig_index_eval(v->index, &i)});
}

ig_size ig_value_size(ig_graph *g, const ig_value *v, int64_t i)
{
    return v->kind == IG_SIZES ? v->sizes.items[i % v->sizes.count]
                               : (ig_size){.scalar = ig_value_element(g, v, i)};
}

int64_t ig_resolve_index(ig_graph *g, ingot_type type, int64_t index, int64_t extent, bool wraps)
{
    if (index < (wraps && ig_type_is_signed(type) ? -extent : 0) || index >= extent)
        ig_raise(g->arena, INGOT_INVALID_MODEL,
                 "index %" PRId64 " is out of range for an axis of %" PRId64, index, extent);
    return index < 0 ? index + extent : index;
}

static ig_size map_element(ig_graph *g, const ig_value *v, ig_value *const *args, int64_t i)
{
    ig_size operands[3] = {0};
    for (int a = 0; a < v->arg_count; a++)
        operands[a] = ig_value_size(g, args[a], i);
    return ig_size_apply(v->op, args[v->arg_count - 1]->type, v->type, operands);
}

static ig_size view_element(ig_graph *g, const ig_value *v, ig_value *const *args, int64_t i)
{
    int64_t vars[IG_MAX_VARS] = {i};
    for (int j = 0; j < v->arg_count - IG_VIEW_INDICES; j++) {
        const ig_value *indices = args[IG_VIEW_INDICES + j];
        vars[1 + j] = ig_resolve_index(g, indices->type, ig_value_element(g, indices, i).integer,
                                       v->view.extents[j].bound, v->view.wraps);
    }
    for (int k = 0; k < v->view.guard_count; k++) {
        if (!ig_guard_holds(v->view.guards[k], vars))
            return ig_value_size(g, args[IG_VIEW_OTHERWISE], i);
    }
    return ig_value_size(g, args[IG_VIEW_SOURCE], ig_index_eval(v->view.index, vars));
}

/* Whether the host can tell which element of its source each of a view's is. */
static bool has_known_indices(const ig_value *v, ig_value *const *args)
{
    bool has = !v->view.trusted;
    for (int j = 0; j < v->arg_count - IG_VIEW_INDICES; j++)
        has &= ig_value_is_known(args[IG_VIEW_INDICES + j]) && !v->view.extents[j].formula;
    return has;
}

ig_value *ig_fold_small(ig_graph *g, const ig_value *prototype, ig_value *const *args)
{
    bool is_map = prototype->kind == IG_MAP, is_repeated = is_map, has_sizes = false;
    for (int i = 0; i < prototype->arg_count; i++) {
        if (args[i]->kind != IG_SIZES && !ig_value_is_known(args[i]))
            return NULL;
        has_sizes |= args[i]->kind == IG_SIZES;
        is_repeated &= args[i]->kind == IG_LITERAL || ig_value_is_one_size(args[i]);
    }
    ig_size elements[MAX_CONSTANTS];
    elements[0] = ig_fixed_size(0);
    int64_t count = prototype->count;
    if (is_repeated) {
        elements[0] = map_element(g, prototype, args, 0);
        return elements[0].formula
                   ? ig_value_sizes(g, prototype->type, count, elements, 1)
                   : ig_value_literal(g, prototype->type, count, elements[0].scalar);
    }
    /* What has a dynamic shape is data, such as a sequence's positions, and not a shape. */
    int64_t most = !has_sizes ? MAX_CONSTANTS : g->padding ? 0 : MAX_SIZES;
    if (count > most || (!is_map && !has_known_indices(prototype, args)))
        return NULL;
    for (int64_t i = 0; i < count; i++)
        elements[i] = (is_map ? map_element : view_element)(g, prototype, args, i);
    ig_value *folded = ig_value_sizes(g, prototype->type, count, elements, count);
    /* A view that is not folded would be read from its source, in the source's precision. */
    if (!is_map)
        folded->flags |= args[IG_VIEW_SOURCE]->flags & IG_VALUE_FULL_PRECISION;
    return folded;
}

ig_value *ig_reduce_sizes(ig_graph *g, ig_op op, const ig_value *source, int64_t m, int64_t k)
{
    if (source->kind != IG_SIZES || source->count > MAX_SIZES || ig_type_is_float(source->type))
        return NULL;
    ig_size totals[MAX_SIZES];
    for (int64_t row = 0; row < m; row++) {
        totals[row] = ig_value_size(g, source, row * k);
        for (int64_t i = 1; i < k; i++)
            totals[row] =
                ig_size_apply(op, source->type, source->type,
                              (ig_size[]){totals[row], ig_value_size(g, source, row * k + i)});
    }
    return ig_value_sizes(g, source->type, m, totals, m);
}
