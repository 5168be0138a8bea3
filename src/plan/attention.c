/* Recognises attention (a matmul, maps of its result, a softmax and a second matmul) and replaces
 * it by one IG_ATTENTION, which runs as flash attention. Whatever the maps do to the scores (scale,
 * mask, cap, bias) is kept as an expression, so it is right whether or not masks.h recognises it.
 */
#include <math.h>

#include "base/checked.h"
#include "plan/attention_parts.h"
#include "plan/masks.h"

enum {
    MAX_HEAD_SIZE = 512, /* past this, computing the scores again for each slice of V costs more */
    MAX_SCORE_MAPS = 24,
    MAX_GROUPED_ROWS = 8 /* the CPU reads the keys and values in place for this many */
};

/* Whether `v` is a reduction of each row of `source`, broadcast back over the row. */
static bool is_row_reduction(const ig_rewrite *rewrite, const ig_value *v, ig_op op,
                             const ig_value *source, int64_t keys)
{
    if (!ig_value_is_reindex(v))
        return false;
    ig_index_pool *pool = rewrite->g->indices;
    const ig_value *total = v->args[IG_VIEW_SOURCE];
    return total->kind == IG_REDUCE && total->op == op && total->args[0] == source &&
           total->extents.k == keys &&
           v->view.index == ig_index_div(pool, ig_index_var(pool, 0, v->count), keys);
}

/* If `v` is a softmax over rows of `keys` that has no other users inside, its operand. */
static const ig_value *find_softmax(const ig_rewrite *rewrite, const ig_value *v, int64_t keys)
{
    if (!ig_is_map(v, IG_OP_DIV) || !ig_is_map(v->args[0], IG_OP_EXP))
        return NULL;
    const ig_value *weights = v->args[0], *shifted = weights->args[0];
    bool matches = ig_is_map(shifted, IG_OP_SUB) && rewrite->old->users[weights->id] == 2 &&
                   is_row_reduction(rewrite, v->args[1], IG_OP_ADD, weights, keys) &&
                   is_row_reduction(rewrite, shifted->args[1], IG_OP_MAX, shifted->args[0], keys);
    return matches ? shifted->args[0] : NULL;
}

/* The condition of `v`, if it is where(condition, 0, p) and the condition is this map. */
static const ig_value *zeroing_test(const ig_value *v, ig_op op)
{
    bool zeroes = ig_is_map(v, IG_OP_WHERE) && v->args[1]->kind == IG_LITERAL &&
                  v->args[1]->literal.real == 0;
    return zeroes && ig_is_map(v->args[0], op) ? v->args[0] : NULL;
}

/* What stands between a softmax and the second matmul. */
typedef struct zeroing {
    bool of_nans;
    const ig_value *row_max; /* the weights are 0 where this is -inf */
} zeroing;

/* If `v` is an operand whose keys have their padding hidden, the true number of keys; else 0. */
static ig_size find_key_count(const ig_value *v, int64_t keys)
{
    bool hides_keys = v->flags & IG_VALUE_HIDES_PADDING && v->arg_count == IG_VIEW_INDICES + 1 &&
                      v->view.extents[0].bound == keys &&
                      v->args[IG_VIEW_INDICES]->kind == IG_SIZES;
    return hides_keys ? ig_size_sub(keys, v->args[IG_VIEW_INDICES]->sizes.items[0])
                      : ig_fixed_size(0);
}

/* Whether a softmax has masked the keys from this one on, as the last thing that it did. */
static bool masks_keys(const ig_value *scores, ig_size key_count)
{
    const ig_value *is_true = ig_is_map(scores, IG_OP_WHERE) ? scores->args[0] : scores;
    is_true = ig_value_is_reindex(is_true) ? is_true->args[IG_VIEW_SOURCE] : is_true;
    return ig_is_map(is_true, IG_OP_LT) && ig_value_is_one_size(is_true->args[1]) &&
           ig_size_is_same(is_true->args[1]->sizes.items[0], key_count);
}

/* Steps back over float casts and zeroings. Null if something else uses the result. */
static const ig_value *find_weights(const ig_rewrite *rewrite, const ig_value *v, zeroing *found)
{
    for (uint32_t users = 1; rewrite->old->users[v->id] == users;) {
        const ig_value *is_nan = zeroing_test(v, IG_OP_IS_NAN), *equal = zeroing_test(v, IG_OP_EQ);
        users = 1;
        if (is_nan && is_nan->args[0] == v->args[2]) {
            found->of_nans = true;
            v = v->args[2];
            users = 2;
        } else if (equal && !found->row_max && equal->args[1]->kind == IG_LITERAL &&
                   ig_type_is_float(equal->args[1]->type) &&
                   equal->args[1]->literal.real == -INFINITY) {
            found->row_max = equal->args[0];
            v = v->args[2];
        } else if (ig_is_map(v, IG_OP_CAST) && ig_compute_type(v->args[0]->type) == INGOT_FLOAT32) {
            v = v->args[0];
        } else {
            return v;
        }
    }
    return NULL;
}

typedef struct score_search {
    ig_rewrite *rewrite;
    ig_extents outer; /* of the second matmul */
    int maps_left;
    const ig_value *dot; /* the first matmul, once found */
    ig_value *q, *k, *scaled_dot;
    ig_value_list steps; /* the IG_SCORE, and the maps of it that have been rebuilt */
} score_search;

/* Moves a constant factor of `v` into `*scale`, where it needs no kernel, and returns the rest. */
static ig_value *strip_scale(ig_graph *g, ig_value *v, double *scale)
{
    bool is_view = ig_value_is_reindex(v);
    ig_value *scaled = is_view ? v->args[IG_VIEW_SOURCE] : v;
    if (!ig_is_map(scaled, IG_OP_MUL) && !ig_is_map(scaled, IG_OP_DIV))
        return v;
    int at = scaled->op == IG_OP_MUL && scaled->args[0]->kind == IG_LITERAL ? 0 : 1;
    if (scaled->args[at]->kind != IG_LITERAL)
        return v;
    double factor = scaled->args[at]->literal.real;
    factor = scaled->op == IG_OP_DIV ? 1 / factor : factor;
    if (!(fabs(factor) >= 0x1p-10 && fabs(factor) <= 0x1p10)) /* it may guard against overflow */
        return v;
    *scale *= factor;
    ig_value *plain = scaled->args[1 - at];
    return is_view ? ig_value_reindex(g, plain, v->count, v->view.index) : plain;
}

static void take_dot(score_search *search, const ig_value *dot)
{
    ig_graph *g = search->rewrite->g;
    double scale = 1;
    search->dot = dot;
    search->q = strip_scale(g, search->rewrite->moved[dot->args[0]->id], &scale);
    search->k = strip_scale(g, search->rewrite->moved[dot->args[1]->id], &scale);
    g->origin = dot->origin;
    ig_value *score = ig_value_like(
        g, &(ig_value){.kind = IG_SCORE, .type = dot->type, .count = dot->count, .slot = dot->id},
        NULL);
    ig_value *factor =
        ig_value_literal(g, dot->type, dot->count, (ig_scalar){.real = (float)scale});
    search->scaled_dot = ig_value_map(g, IG_OP_MUL, dot->type, score, factor, NULL);
    IG_PUSH(g->arena, search->steps, score);
    IG_PUSH(g->arena, search->steps, search->scaled_dot);
}

/* `v` written over an IG_SCORE, or null if no matmul of the right size lies behind its maps. */
static ig_value *rebuild_score(score_search *search, const ig_value *v)
{
    ig_rewrite *rewrite = search->rewrite;
    if (v->is_constant)
        return NULL;
    if (!search->dot && v->kind == IG_MATMUL && ig_type_is_float(v->type) &&
        !ig_block_is_set(v->block) && v->extents.batch == search->outer.batch &&
        v->extents.m == search->outer.m && v->extents.k <= MAX_HEAD_SIZE)
        take_dot(search, v);
    if (v == search->dot)
        return search->scaled_dot;
    if (v->kind != IG_MAP || v->last_anchor == 0 || search->maps_left-- <= 0)
        return NULL;
    ig_value *args[3] = {0};
    bool has_dot = false;
    for (int i = 0; i < v->arg_count; i++) {
        args[i] = rebuild_score(search, v->args[i]);
        has_dot |= args[i] != NULL;
    }
    if (!has_dot)
        return NULL;
    for (int i = 0; i < v->arg_count; i++) {
        if (args[i])
            continue;
        args[i] = ig_inline_mask(rewrite->g, rewrite->context, search->outer.m, search->outer.k,
                                 rewrite->moved[v->args[i]->id]);
        /* A softmax does not see the sign of a zero. */
        if (v->op == IG_OP_ADD && args[i]->kind == IG_LITERAL && args[i]->literal.real == 0)
            return args[1 - i];
    }
    rewrite->g->origin = v->origin;
    ig_value *rebuilt = ig_value_like(rewrite->g, v, args);
    IG_PUSH(rewrite->g->arena, search->steps, rebuilt);
    return rebuilt;
}

/* If each `heads` consecutive batches of `v` are the same, a view with one of each. */
static ig_value *first_of_each(ig_graph *g, ig_value *v, int64_t batch, int64_t heads)
{
    ig_index_pool *pool = g->indices;
    if (!ig_value_is_reindex(v))
        return NULL;
    const int64_t size = v->count / batch, count = v->count / heads;
    const ig_index *i = ig_index_var(pool, 0, count);
    const ig_index *head =
        ig_index_mad(pool, ig_index_div(pool, i, size), heads, ig_index_var(pool, 1, heads));
    const ig_index *index = ig_index_at(
        pool, v->view.index, ig_index_mad(pool, head, size, ig_index_mod(pool, i, size)));
    return index->vars & IG_BIT(1) ? NULL
                                   : ig_value_reindex(g, v->args[IG_VIEW_SOURCE], count, index);
}

/* The query heads that share keys and values become rows of one batch, so that a decoder's step
 * reads its KV cache once. The other operands keep their layout. */
static void group_heads(ig_graph *g, const ig_limits *limits, ig_extents *e, ig_value **args)
{
    for (int64_t heads = MAX_GROUPED_ROWS / e->m; heads > 1; heads--) {
        if (e->batch % heads != 0 || e->batch / heads < limits->cores)
            continue;
        ig_value *keys = first_of_each(g, args[1], e->batch, heads);
        ig_value *values = keys ? first_of_each(g, args[2], e->batch, heads) : NULL;
        if (values) {
            args[1] = keys;
            args[2] = values;
            e->batch /= heads;
            e->m *= heads;
            return;
        }
    }
}

static ig_value *match(ig_rewrite *rewrite, const ig_value *v)
{
    if (v->kind != IG_MATMUL || ig_block_is_set(v->block) || v->extents.n > MAX_HEAD_SIZE)
        return NULL;
    zeroing zeros = {0};
    const ig_value *weights = v->args[0];
    /* The padding's weights are zero already, or else the whole row is NaN. */
    ig_size key_count = find_key_count(weights, v->extents.k);
    if (key_count.formula && rewrite->old->users[weights->id] == 1 &&
        weights->view.index == ig_index_var(rewrite->g->indices, 0, weights->count))
        weights = weights->args[IG_VIEW_SOURCE];
    weights = find_weights(rewrite, weights, &zeros);
    const ig_value *scores = weights ? find_softmax(rewrite, weights, v->extents.k) : NULL;
    if (!scores || ig_compute_type(scores->type) != INGOT_FLOAT32)
        return NULL;
    if (zeros.row_max && !is_row_reduction(rewrite, zeros.row_max, IG_OP_MAX, scores, v->extents.k))
        return NULL;
    score_search search = {.rewrite = rewrite, .outer = v->extents, .maps_left = MAX_SCORE_MAPS};
    ig_value *score = rebuild_score(&search, scores);
    rewrite->g->origin = v->origin;
    if (!score)
        return NULL;
    ig_value attention = {.kind = IG_ATTENTION,
                          .type = v->type,
                          .count = v->count,
                          .arg_count = 4,
                          .extents = v->extents,
                          .flags = zeros.of_nans   ? IG_VALUE_ZERO_NAN_ROWS
                                   : zeros.row_max ? IG_VALUE_ZERO_HIDDEN_ROWS
                                                   : 0};
    attention.extents.keys = v->extents.k;
    attention.extents.k = search.dot->extents.k;
    ig_value *values = rewrite->moved[v->args[1]->id];
    if (key_count.formula && masks_keys(scores, key_count))
        attention.key_count = key_count;
    /* The CPU never reads the padding, and can then read the values where they lie. */
    if (attention.key_count.formula && rewrite->old->options->limits->is_cpu &&
        find_key_count(values, v->extents.k).formula)
        values = ig_value_reindex(rewrite->g, values->args[IG_VIEW_SOURCE], values->count,
                                  values->view.index);
    ig_key_bounds bounds = ig_find_key_bounds(rewrite->g, &attention, score, search.steps);
    attention.arg_count += bounds.first ? 2 : 0;
    /* So the CPU needs no mask for the padding. */
    if (attention.key_count.formula && rewrite->old->options->limits->is_cpu &&
        ig_is_map(scores, IG_OP_WHERE) && ig_is_map(score, IG_OP_WHERE))
        score = score->args[1];
    ig_value *args[] = {search.q, search.k, values, score, bounds.first, bounds.end};
    if (rewrite->old->options->limits->is_cpu)
        group_heads(rewrite->g, rewrite->old->options->limits, &attention.extents, args);
    ig_value *merged =
        ig_split_attention(rewrite->g, rewrite->old->options, &attention, args, search.steps);
    return merged ? merged : ig_value_like(rewrite->g, &attention, args);
}

void ig_match_attention(ig_region *region)
{
    for (size_t id = 0; id < region->g->values.count; id++) {
        if (region->g->values.items[id]->kind == IG_MATMUL) {
            ig_table inlined_masks = {0};
            ig_region_rewrite(region, match, &inlined_masks);
            return;
        }
    }
}
