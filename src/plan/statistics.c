#include "plan/statistics.h"

/* By id: whether a value is a node's result or a product's operand, itself or through views. */
static const bool *find_results(const ig_region *region)
{
    ig_value_list values = region->g->values;
    bool *is_result = IG_COPY(region->arena, bool, region->is_root, values.count);
    for (size_t id = values.count; id-- > 0;) {
        const ig_value *v = values.items[id];
        bool passes_on = v->kind == IG_CONTRACT || v->kind == IG_ATTENTION ||
                         (v->kind == IG_VIEW && is_result[id]);
        for (int i = 0; i < v->arg_count && region->users[id]; i++)
            is_result[v->args[i]->id] |= passes_on || v->args[i]->origin != v->origin;
    }
    return is_result;
}

static bool is_sum(const ig_value *v)
{
    return v->kind == IG_REDUCE && v->op == IG_OP_ADD;
}

/* A sum of one term is no value of its own, so squares and powers are known by themselves too. */
static bool is_power(const ig_value *v)
{
    return v->kind == IG_MAP &&
           (v->op == IG_OP_POW || (v->op == IG_OP_MUL && v->args[0] == v->args[1]));
}

void ig_keep_statistics_wide(const ig_region *region)
{
    ig_value_list values = region->g->values;
    const bool *is_result = find_results(region);
    bool *is_term = IG_NEW(region->arena, bool, values.count);
    for (size_t id = values.count; id-- > 0;) {
        const ig_value *v = values.items[id];
        if (region->users[id] && (is_sum(v) || (v->kind == IG_VIEW && is_term[id])))
            is_term[v->args[0]->id] = true;
    }
    bool *is_statistic = IG_NEW(region->arena, bool, values.count);
    for (size_t id = 0; id < values.count; id++) {
        ig_value *v = values.items[id];
        if (is_result[id] || !ig_type_is_float(v->type))
            continue;
        is_statistic[id] = is_sum(v) || is_power(v) || (is_term[id] && v->kind == IG_MAP);
        for (int i = 0; i < v->arg_count; i++)
            is_statistic[id] |= is_statistic[v->args[i]->id];
        v->flags |= is_statistic[id] ? IG_VALUE_FULL_PRECISION : 0;
    }
}
