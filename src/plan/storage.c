/* Chooses how values are stored: which constants are evaluated ahead of time as weights, and which
 * values the f16 precision rounds to float16. */
#include <math.h>

#include "base/checked.h"
#include "graph/recurrence.h"
#include "plan/passes.h"
#include "plan/quantized.h"

/* A constant this small is folded even if it is larger than what it is computed from. */
enum { SMALL_CONSTANT = 1 << 16 };

/* For parametric kernels, the part of a large table that a view takes usually follows the shapes,
 * as the positions of a sequence do. Folding it would read the table and upload a weight for each
 * new shape, so kernels read the table itself. They also scale it. Any other map is still folded,
 * since it could magnify the table's rounding to float16, as the sine of a large angle would. */
static bool follows_shapes(const ig_value *v, const int64_t *held, const bool *follows)
{
    bool is_scaling =
        ig_is_map(v, IG_OP_MUL) || (ig_is_map(v, IG_OP_CAST) && ig_type_is_float(v->type));
    for (int i = 0; i < v->arg_count && (is_scaling || v->kind == IG_VIEW); i++) {
        if (follows[v->args[i]->id])
            return true;
    }
    if (v->kind != IG_VIEW)
        return false;
    const ig_value *table = v->args[IG_VIEW_SOURCE];
    return held[table->id] > SMALL_CONSTANT &&
           (v->count < table->count || v->arg_count > IG_VIEW_INDICES);
}

const bool *ig_choose_weights(const ig_region *region)
{
    ig_value_list values = region->g->values;
    bool *is_weight = IG_NEW(region->arena, bool, values.count);
    /* How many stored elements it takes to get each value. */
    int64_t *held = IG_NEW(region->arena, int64_t, values.count);
    bool *follows = IG_NEW(region->arena, bool, values.count);
    for (size_t id = 0; id < values.count; id++) {
        const ig_value *v = values.items[id];
        if (!v->is_constant || v->kind == IG_LITERAL || v->kind == IG_IOTA)
            continue;
        for (int i = 0; i < v->arg_count; i++)
            held[id] = ig_min(held[id] + held[v->args[i]->id], IG_MAX_ELEMENTS);
        int64_t allowance = v->kind == IG_MAP ? ig_max(held[id], SMALL_CONSTANT) : held[id];
        follows[id] = region->options->is_parametric && follows_shapes(v, held, follows);
        bool is_worthwhile = ig_value_is_anchor(v) || (v->flags & IG_VALUE_STORED) ||
                             (v->count <= allowance && !ig_value_is_reindex(v) &&
                              !ig_is_expanded(v) && !follows[id]);
        is_weight[id] = v->kind == IG_DATA || (is_worthwhile && !region->options->is_folding);
        held[id] = is_weight[id] ? v->count : held[id];
        follows[id] &= !is_weight[id];
    }
    return is_weight;
}

/* Floats that decide an integer: rounding them would move an index or a shape by a whole step. */
static void mark_index_sources(const ig_region *region, bool *is_exact)
{
    for (size_t id = region->g->values.count; id-- > 0;) {
        const ig_value *v = region->g->values.items[id];
        bool makes_integer = ig_is_map(v, IG_OP_CAST) && ig_type_is_integer(v->type) &&
                             ingot_type_size(v->type) >= sizeof(int32_t);
        makes_integer |= v->kind == IG_SORT || v->kind == IG_SUPPRESS || v->kind == IG_HOST;
        bool passes_on = is_exact[id] && v->kind != IG_MATMUL && v->kind != IG_ATTENTION;
        for (int i = 0; i < v->arg_count && region->users[id]; i++)
            is_exact[v->args[i]->id] |= makes_integer || passes_on;
    }
}

/* Masks that are computed from a literal such as -3.4e38, which float16 would make infinite. */
static const bool *find_masks(const ig_region *region)
{
    bool *is_mask = IG_NEW(region->arena, bool, region->g->values.count);
    for (size_t id = 0; id < region->g->values.count; id++) {
        const ig_value *v = region->g->values.items[id];
        if (v->kind == IG_LITERAL && ig_type_is_float(v->type))
            is_mask[id] = isfinite(v->literal.real) && fabs(v->literal.real) > IG_FLOAT16_MAX;
        bool keeps_size = v->kind == IG_VIEW || v->kind == IG_REDUCE || v->kind == IG_SCATTER ||
                          (v->kind == IG_MAP && (v->op == IG_OP_WHERE || v->op == IG_OP_ADD ||
                                                 v->op == IG_OP_SUB || v->op == IG_OP_MUL));
        for (int i = 0; i < v->arg_count; i++)
            is_mask[id] |= is_mask[v->args[i]->id] && keeps_size;
    }
    return is_mask;
}

static ig_fp32_level level_of_value(const ig_plan_options *options, const ig_value *v)
{
    int64_t level = ig_fp32_level_of(options, v->origin);
    for (int i = 0; i < v->more_origin_count; i++)
        level = ig_max(level, ig_fp32_level_of(options, v->more_origins[i]));
    return (ig_fp32_level)level;
}

/* Whether a large operand makes a large result, as along a transformer's residual stream. */
static bool keeps_magnitude(const ig_value *v)
{
    return v->kind == IG_VIEW || v->kind == IG_SCATTER || ig_is_map(v, IG_OP_WHERE) ||
           ig_is_map(v, IG_OP_ADD) || ig_is_map(v, IG_OP_SUB) || ig_is_map(v, IG_OP_MAX);
}

/* A run reports only its first overflow. Following the value from there saves a repeated run for
 * each node that it passes through. */
const bool *ig_find_large_values(const ig_region *region)
{
    const ig_plan_options *options = region->options;
    bool *is_large = IG_NEW(region->arena, bool, region->g->values.count);
    for (size_t id = 0; options->stores_half && id < region->g->values.count; id++) {
        const ig_value *v = region->g->values.items[id];
        is_large[id] = v->is_constant
                           ? options->fp32_weights && ig_table_get(options->fp32_weights, v->key)
                           : level_of_value(options, v) == IG_FP32_RESULTS;
        for (int i = 0; i < v->arg_count && keeps_magnitude(v); i++)
            is_large[id] |= is_large[v->args[i]->id];
    }
    return is_large;
}

/* Earlier passes remake values but keep their origins, so the caller's nodes are marked only now.
 * An operand is followed back through views and constants, to whatever is stored. */
static void mark_fp32_nodes(const ig_region *region)
{
    bool *is_operand = IG_NEW(region->arena, bool, region->g->values.count);
    for (size_t id = region->g->values.count; id-- > 0;) {
        ig_value *v = region->g->values.items[id];
        bool is_fp32 = level_of_value(region->options, v) == IG_FP32_EVERYTHING;
        v->flags |= is_fp32 || is_operand[id] ? IG_VALUE_FULL_PRECISION : 0;
        is_fp32 |= is_operand[id] && (v->kind == IG_VIEW || v->is_constant);
        for (int i = 0; i < v->arg_count && is_fp32 && region->users[id]; i++)
            is_operand[v->args[i]->id] = true;
    }
}

/* Without fusion, the steps inside an operator are stored too. They keep the precision that they
 * would have had inside a kernel, since a square or a sum may pass float16's range on the way. */
static void mark_inner_steps(const ig_region *region)
{
    bool *leaves_node = IG_COPY(region->arena, bool, region->is_root, region->g->values.count);
    for (size_t id = region->g->values.count; id-- > 0;) {
        ig_value *v = region->g->values.items[id];
        if (!leaves_node[id] && !v->is_constant)
            v->flags |= IG_VALUE_FULL_PRECISION;
        bool passes_on = v->kind == IG_VIEW && leaves_node[id];
        for (int i = 0; i < v->arg_count && region->users[id]; i++)
            leaves_node[v->args[i]->id] |= passes_on || v->args[i]->origin != v->origin;
    }
}

const ingot_type *ig_choose_types(const ig_region *region, const bool *is_large)
{
    ig_value_list values = region->g->values;
    ingot_type *types = IG_NEW(region->arena, ingot_type, values.count);
    bool *is_exact = IG_NEW(region->arena, bool, values.count);
    mark_index_sources(region, is_exact);
    if (region->options->fp32_levels)
        mark_fp32_nodes(region);
    if (region->options->no_fusion)
        mark_inner_steps(region);
    const bool *is_mask = find_masks(region);
    for (size_t id = 0; id < values.count; id++) {
        const ig_value *v = values.items[id];
        types[id] = v->type;
        for (int i = 0; ig_value_is_opaque(v) && i < v->arg_count; i++) {
            if (v->kind != IG_RECURRENCE || i == IG_RECURRENCE_INITIAL)
                types[v->args[i]->id] = v->args[i]->type;
        }
        if (v->flags & IG_VALUE_HALF) {
            types[id] = INGOT_FLOAT16;
            continue;
        }
        if (v->kind == IG_INPUT || ig_value_is_opaque(v) || region->is_root[id] ||
            !ig_type_is_float(v->type))
            continue;
        if (v->flags & IG_VALUE_FULL_PRECISION)
            types[id] = v->is_constant ? v->type : ig_compute_type(v->type);
        else if (region->options->stores_half && v->type == INGOT_FLOAT32 && !is_exact[id] &&
                 !is_large[id] && (v->is_constant || !is_mask[id]))
            types[id] = INGOT_FLOAT16;
    }
    return types;
}
