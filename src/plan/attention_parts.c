/* Split-KV attention: partial attentions over parts of the keys, and the reduction that merges
 * them. */
#include "plan/attention_parts.h"

#include <math.h>

#include "ops/compose.h"

enum { MAX_QUERIES = 2, MIN_PART_KEYS = 512, MIN_PARTS = 4, PARTS_PER_CORE = 2 };

typedef struct splitter {
    ig_graph *g;
    ig_extents e;
    int64_t parts, length;
    ig_value_list steps;
} splitter;

/* [batch, outer, keys] as [batch, part, outer, key], with zeros past the last key. */
static const ig_tensor *cut_keys(const splitter *s, const ig_tensor *t)
{
    return IG_PERMUTE(s->g, ig_cut_axis(s->g, t, 2, s->length, NULL), 0, 2, 1, 3);
}

static const ig_tensor *as_matrices(const splitter *s, ig_value *v, int64_t inner)
{
    return ig_wrap(s->g, v, IG_SHAPE(s->e.batch, v->count / s->e.batch / inner, inner), NULL);
}

static ig_value *cut_like_scores(const splitter *s, ig_value *v)
{
    return ig_flatten(s->g, cut_keys(s, as_matrices(s, v, s->e.keys)), NULL);
}

/* Rebuilds the maps that compute the scores, over the parts. Returns the last. */
static ig_value *cut_steps(const splitter *s)
{
    ig_table done = {0};
    ig_value *cut = NULL;
    for (size_t i = 0; i < s->steps.count; i++) {
        ig_value step = *s->steps.items[i], *args[3] = {0};
        for (int a = 0; a < step.arg_count; a++) {
            args[a] = ig_table_get(&done, step.args[a]->key);
            args[a] = args[a] ? args[a] : cut_like_scores(s, step.args[a]);
        }
        step.count = s->e.batch * s->parts * s->e.m * s->length;
        step.padding = NULL;
        if (step.kind == IG_SCORE)
            step.slot = ~step.slot; /* it must differ from the whole, even with the same count */
        s->g->origin = step.origin;
        cut = ig_value_like(s->g, &step, args);
        ig_table_put(s->g->arena, &done, step.key, cut);
    }
    return cut;
}

static ig_value *score_in_parts(const splitter *s, const ig_value *score)
{
    ig_graph *g = s->g;
    uint32_t origin = g->origin;
    ig_value *cut = cut_steps(s);
    g->origin = origin;
    ig_value *exists = ig_value_literal(g, INGOT_BOOL, score->count, (ig_scalar){.integer = 1});
    ig_value *none = ig_value_literal(g, cut->type, cut->count, (ig_scalar){.real = -INFINITY});
    return ig_value_map(g, IG_OP_WHERE, cut->type, cut_like_scores(s, exists), cut, none);
}

/* A bound on the keys of each row, counted from the start of each part. */
static ig_value *cut_bound(const splitter *s, ig_value *bound)
{
    ig_graph *g = s->g;
    const ig_tensor *whole = ig_wrap(g, bound, IG_SHAPE(s->e.batch, 1, s->e.m), NULL);
    const ig_tensor *part = ig_insert_axis(g, ig_iota(g, INGOT_INT32, s->parts), 1);
    return ig_flatten(g, ig_sub(g, whole, ig_binary_number(g, IG_OP_MUL, part, (double)s->length)),
                      NULL);
}

/* `parts` is [batch, row, column, part]. Every reduction has the same rows, so they fuse. */
static const ig_tensor *merge(ig_graph *g, const ig_tensor *parts, int64_t columns, uint32_t flags)
{
    const ig_tensor *sums = ig_slice(g, parts, 2, 0, 1, columns),
                    *zero = ig_number(g, parts->type, 0);
    const ig_tensor *maxima =
        ig_broadcast(g, ig_slice(g, parts, 2, columns, 1, 1), 4, ig_shape(sums));
    const ig_tensor *totals =
        ig_broadcast(g, ig_slice(g, parts, 2, columns + 1, 1, 1), 4, ig_shape(sums));
    sums = ig_row_major(g, sums);
    maxima = ig_row_major(g, maxima);
    const ig_tensor *top = ig_reduce(g, IG_OP_MAX, maxima, IG_BIT(3), true);
    top->value->flags |= IG_VALUE_SPLIT_SUM;
    top = ig_where(g, ig_binary_number(g, IG_OP_EQ, top, -INFINITY), zero, top);
    const ig_tensor *weights = ig_unary(g, IG_OP_EXP, ig_sub(g, maxima, top));
    const ig_tensor *sum = ig_reduce(g, IG_OP_ADD, ig_mul(g, weights, sums), IG_BIT(3), false);
    const ig_tensor *total = ig_reduce(g, IG_OP_ADD, ig_mul(g, weights, totals), IG_BIT(3), false);
    const ig_tensor *mean = ig_div(g, sum, total);
    if (flags & IG_VALUE_ZERO_NAN_ROWS)
        mean = ig_where(g, ig_binary(g, IG_OP_LT, zero, total), mean, zero);
    if (flags & (IG_VALUE_ZERO_NAN_ROWS | IG_VALUE_ZERO_HIDDEN_ROWS))
        mean = ig_where(g, ig_binary(g, IG_OP_EQ, total, zero), sum, mean);
    return mean;
}

static ig_value *attend_in_parts(const splitter *s, const ig_value *attention,
                                 ig_value *const *args)
{
    ig_graph *g = s->g;
    ig_extents e = s->e;
    const ig_tensor *q = ig_wrap(g, args[0], IG_SHAPE(e.batch, 1, e.m * e.k), NULL);
    q = ig_broadcast(g, q, IG_SHAPE(e.batch, s->parts, e.m * e.k));
    const ig_tensor *k = cut_keys(s, IG_PERMUTE(g, as_matrices(s, args[1], e.k), 0, 2, 1));
    const ig_tensor *v =
        ig_pad_axis(g, as_matrices(s, args[2], e.keys), 1, 0, IG_PARTIAL_COLUMNS, NULL);
    ig_value *cut[] = {ig_flatten(g, q, NULL),
                       ig_flatten(g, k, (uint8_t[]){0, 1, 3, 2}),
                       ig_flatten(g, cut_keys(s, v), NULL),
                       score_in_parts(s, args[3]),
                       NULL,
                       NULL};
    for (int i = 4; i < attention->arg_count; i++)
        cut[i] = cut_bound(s, args[i]);
    const int64_t shape[] = {e.batch, s->parts, e.m, e.n + IG_PARTIAL_COLUMNS};
    ig_value partial = {.kind = IG_ATTENTION,
                        .type = INGOT_FLOAT32,
                        .count = ig_shape_count(g, 4, shape),
                        .arg_count = attention->arg_count,
                        .flags = IG_VALUE_PARTIAL | IG_VALUE_FULL_PRECISION,
                        .extents = {e.batch * s->parts, e.m, shape[3], e.k, s->length}};
    const ig_tensor *parts = ig_wrap(g, ig_value_like(g, &partial, cut), 4, shape, NULL);
    const ig_tensor *merged = merge(g, IG_PERMUTE(g, parts, 0, 2, 3, 1), e.n, attention->flags);
    return ig_flatten(g, ig_cast(g, merged, attention->type), NULL);
}

ig_value *ig_split_attention(ig_graph *g, const ig_plan_options *options, const ig_value *attention,
                             ig_value *const *args, ig_value_list steps)
{
    ig_extents e = attention->extents;
    int64_t parts = ig_min(e.keys / MIN_PART_KEYS,
                           PARTS_PER_CORE * ig_cores_to_fill(options) / (e.batch * e.m));
    if (options->limits->is_cpu || e.m > MAX_QUERIES || e.n % IG_PARTIAL_COLUMNS != 0 ||
        parts < MIN_PARTS)
        return NULL;
    int64_t length = ig_round_up(ig_ceil_div(e.keys, parts), MIN_PART_KEYS / 2);
    splitter s = {
        .g = g, .e = e, .parts = ig_ceil_div(e.keys, length), .length = length, .steps = steps};
    return attend_in_parts(&s, attention, args);
}
