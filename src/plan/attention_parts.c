#include "plan/attention_parts.h"

#include <math.h>

#include "base/checked.h"
#include "graph/tensor.h"

enum { MAX_QUERIES = 2, MIN_PART_KEYS = 512, MIN_PARTS = 4 };

typedef struct splitter {
    ig_graph *g;
    ig_extents e;
    int64_t parts, length;
    ig_table scores; /* from a key to the value in parts, or to itself if it has no score in it */
} splitter;

/* [batch, outer, keys] as [batch, part, outer, key], with zeros past the last key. */
static const ig_tensor *cut_keys(const splitter *s, const ig_tensor *t)
{
    ig_graph *g = s->g;
    t = ig_pad(g, t, (int64_t[]){0, 0, 0}, (int64_t[]){0, 0, s->parts * s->length - s->e.keys},
               NULL);
    t = ig_reshape(g, t, 4, (int64_t[]){s->e.batch, t->shape[1], s->parts, s->length});
    return ig_transpose(g, t, (int[]){0, 2, 1, 3});
}

static const ig_tensor *as_matrices(const splitter *s, ig_value *v, int64_t inner)
{
    return ig_wrap(s->g, v, 3, (int64_t[]){s->e.batch, v->count / s->e.batch / inner, inner}, NULL);
}

static ig_value *cut_like_scores(const splitter *s, ig_value *v)
{
    return ig_flatten(s->g, cut_keys(s, as_matrices(s, v, s->e.keys)), NULL);
}

/* The maps of the score, over the parts. Gives `v` itself if no score is among its operands. */
static ig_value *cut_score(splitter *s, ig_value *v, size_t first_id)
{
    ig_value *cut = ig_table_get(&s->scores, v->key), *args[3] = {0};
    if (cut || v->id < first_id || (v->kind != IG_MAP && v->kind != IG_SCORE))
        return cut ? cut : v;
    bool has_score = v->kind == IG_SCORE;
    for (int i = 0; i < v->arg_count; i++)
        has_score |= (args[i] = cut_score(s, v->args[i], first_id)) != v->args[i];
    for (int i = 0; i < v->arg_count && has_score; i++)
        args[i] = args[i] == v->args[i] ? cut_like_scores(s, args[i]) : args[i];
    ig_value model = *v;
    model.count = s->e.batch * s->parts * s->e.rows * s->length;
    model.slot = v->kind == IG_SCORE ? ~v->slot : 0;
    s->g->origin = v->origin;
    cut = has_score ? ig_value_like(s->g, &model, args) : v;
    ig_table_put(s->g->arena, &s->scores, v->key, cut);
    return cut;
}

/* The id of the IG_SCORE beneath `v`. It is newer than every operand of the maps that lead to it.
 */
static size_t find_score(const ig_graph *g, const ig_value *v)
{
    size_t id = v->id;
    while (g->values.items[id]->kind != IG_SCORE)
        id--;
    return id;
}

static ig_value *score_in_parts(splitter *s, ig_value *score)
{
    ig_graph *g = s->g;
    uint32_t origin = g->origin;
    ig_value *cut = cut_score(s, score, find_score(g, score));
    g->origin = origin;
    ig_value *exists = ig_value_literal(g, INGOT_BOOL, score->count, (ig_scalar){.integer = 1});
    ig_value *none = ig_value_literal(g, cut->type, cut->count, (ig_scalar){.real = -INFINITY});
    return ig_value_map(g, IG_OP_WHERE, cut->type, cut_like_scores(s, exists), cut, none);
}

/* `parts` is [batch, row, column, part]. Every reduction has the same rows, so they fuse. */
static const ig_tensor *merge(ig_graph *g, const ig_tensor *parts, int64_t columns, uint32_t flags)
{
    const ig_tensor *sums = ig_slice(g, parts, 2, 0, 1, columns),
                    *zero = ig_number(g, parts->type, 0);
    const ig_tensor *maxima = ig_broadcast(g, ig_slice(g, parts, 2, columns, 1, 1), 4, sums->shape);
    const ig_tensor *totals =
        ig_broadcast(g, ig_slice(g, parts, 2, columns + 1, 1, 1), 4, sums->shape);
    sums = ig_wrap(g, ig_flatten(g, sums, NULL), 4, sums->shape, NULL);
    maxima = ig_wrap(g, ig_flatten(g, maxima, NULL), 4, sums->shape, NULL);
    const ig_tensor *top = ig_reduce(g, IG_OP_MAX, maxima, IG_BIT(3), true);
    top->value->flags |= IG_VALUE_SPLIT_SUM;
    top = ig_where(g, ig_binary_number(g, IG_OP_EQ, top, -INFINITY), zero, top);
    const ig_tensor *weights = ig_unary(g, IG_OP_EXP, ig_binary(g, IG_OP_SUB, maxima, top));
    const ig_tensor *sum =
        ig_reduce(g, IG_OP_ADD, ig_binary(g, IG_OP_MUL, weights, sums), IG_BIT(3), false);
    const ig_tensor *total =
        ig_reduce(g, IG_OP_ADD, ig_binary(g, IG_OP_MUL, weights, totals), IG_BIT(3), false);
    const ig_tensor *mean = ig_binary(g, IG_OP_DIV, sum, total);
    if (flags & IG_VALUE_ZERO_NAN_ROWS)
        mean = ig_where(g, ig_binary(g, IG_OP_LT, zero, total), mean, zero);
    if (flags & (IG_VALUE_ZERO_NAN_ROWS | IG_VALUE_ZERO_HIDDEN_ROWS))
        mean = ig_where(g, ig_binary(g, IG_OP_EQ, total, zero), sum, mean);
    return mean;
}

static ig_value *attend_in_parts(splitter *s, const ig_value *model, ig_value *const *args)
{
    ig_graph *g = s->g;
    ig_extents e = s->e;
    const ig_tensor *q = ig_wrap(g, args[0], 3, (int64_t[]){e.batch, 1, e.rows * e.depth}, NULL);
    q = ig_broadcast(g, q, 3, (int64_t[]){e.batch, s->parts, e.rows * e.depth});
    const ig_tensor *k =
        cut_keys(s, ig_transpose(g, as_matrices(s, args[1], e.depth), (int[]){0, 2, 1}));
    const ig_tensor *v = ig_pad(g, as_matrices(s, args[2], e.keys), (int64_t[]){0, 0, 0},
                                (int64_t[]){0, IG_PARTIAL_COLUMNS, 0}, NULL);
    ig_value *cut[] = {ig_flatten(g, q, NULL), ig_flatten(g, k, (uint8_t[]){0, 1, 3, 2}),
                       ig_flatten(g, cut_keys(s, v), NULL), score_in_parts(s, args[3])};
    const int64_t shape[] = {e.batch, s->parts, e.rows, e.columns + IG_PARTIAL_COLUMNS};
    ig_value partial = {IG_ATTENTION,
                        INGOT_FLOAT32,
                        ig_shape_count(g, 4, shape),
                        .arg_count = 4,
                        .flags = IG_VALUE_PARTIAL | IG_VALUE_FULL_PRECISION,
                        .extents = {e.batch * s->parts, e.rows, shape[3], e.depth, s->length}};
    const ig_tensor *parts = ig_wrap(g, ig_value_like(g, &partial, cut), 4, shape, NULL);
    const ig_tensor *merged =
        merge(g, ig_transpose(g, parts, (int[]){0, 2, 3, 1}), e.columns, model->flags);
    return ig_flatten(g, ig_cast(g, merged, model->type), NULL);
}

ig_value *ig_build_attention(ig_graph *g, const ig_plan_options *options, const ig_value *model,
                             ig_value *const *args)
{
    ig_extents e = model->extents;
    int64_t parts =
        ig_min(e.keys / MIN_PART_KEYS, 2 * (int64_t)options->limits->cores / (e.batch * e.rows));
    if (options->limits->is_native || options->no_split_sums || e.rows > MAX_QUERIES ||
        e.columns % IG_PARTIAL_COLUMNS != 0 || parts < MIN_PARTS)
        return ig_value_like(g, model, args);
    splitter s = {g, e, .length = ig_round_up(ig_ceil_div(e.keys, parts), MIN_PART_KEYS / 2)};
    s.parts = ig_ceil_div(e.keys, s.length);
    return attend_in_parts(&s, model, args);
}
