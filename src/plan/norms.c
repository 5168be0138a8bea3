/* Copies the computation of a norm once for each row of a matrix-vector matmul. */
#include "plan/norms.h"

enum {
    MAX_ELEMENTS = 1 << 22, /* of the matrix: past this, the arithmetic outlasts a dispatch */
    MAX_VALUES = 32
};

typedef struct repeater {
    ig_rewrite *rewrite;
    int64_t rows, length;
    const ig_value *seen[MAX_VALUES];
    ig_value *repeated[MAX_VALUES];
    int count;
} repeater;

static bool follows_norm(const repeater *r, const ig_value *v)
{
    const ig_value *anchor =
        v->last_anchor ? r->rewrite->old->g->values.items[v->last_anchor - 1] : NULL;
    return anchor && !anchor->is_constant && anchor->kind == IG_REDUCE && anchor->count == 1 &&
           anchor->extents.k == r->length;
}

static ig_value *repeat(repeater *r, const ig_value *v);

static ig_value *compute_again(repeater *r, const ig_value *v)
{
    ig_graph *g = r->rewrite->g;
    ig_value *args[3] = {0};
    for (int i = 0; i < (v->kind == IG_MAP ? v->arg_count : 1); i++) {
        args[i] = repeat(r, v->args[i]);
        if (!args[i])
            return NULL;
    }
    g->origin = v->origin;
    if (v->kind == IG_MAP)
        return ig_value_map(g, v->op, v->type, args[0], args[1], args[2]);
    if (v->kind == IG_REDUCE)
        return ig_value_reduce(g, v->op, args[0], r->rows, r->length);
    const ig_index *at = ig_index_var(g->indices, 0, r->rows * r->length);
    return ig_value_reindex(g, args[0], r->rows * r->length,
                            ig_index_div(g->indices, at, r->length));
}

/* `v` repeated for each row. Null if that would recompute over MAX_VALUES values. */
static ig_value *repeat(repeater *r, const ig_value *v)
{
    for (int i = 0; i < r->count; i++) {
        if (r->seen[i] == v)
            return r->repeated[i];
    }
    bool broadcasts_total = ig_value_is_reindex(v) && v->args[IG_VIEW_SOURCE]->count == 1;
    bool is_in_norm =
        follows_norm(r, v) && (v->kind == IG_MAP || v->kind == IG_REDUCE || broadcasts_total);
    if (v->is_constant ||
        !(is_in_norm || (v->kind == IG_MAP && r->rewrite->old->users[v->id] == 1))) {
        ig_graph *g = r->rewrite->g;
        const ig_index *at = ig_index_var(g->indices, 0, r->rows * v->count);
        return ig_value_reindex(g, r->rewrite->moved[v->id], r->rows * v->count,
                                ig_index_mod(g->indices, at, v->count));
    }
    if (r->count == MAX_VALUES)
        return NULL;
    int slot = r->count++;
    r->seen[slot] = v;
    return r->repeated[slot] = compute_again(r, v);
}

ig_value *ig_repeat_with_norm(ig_rewrite *rewrite, const ig_value *vector, int64_t rows,
                              bool is_shared)
{
    const ig_plan_options *options = rewrite->old->options;
    repeater r = {.rewrite = rewrite, .rows = rows, .length = vector->count};
    if (options->no_fusion || options->binds_each_tensor ||
        (!is_shared && rows > MAX_ELEMENTS / vector->count) || vector->kind != IG_MAP ||
        !follows_norm(&r, vector))
        return NULL;
    uint32_t origin = rewrite->g->origin;
    ig_value *repeated = repeat(&r, vector);
    rewrite->g->origin = origin;
    return repeated;
}
