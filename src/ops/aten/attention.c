/* Attention: the end of PyTorch's decomposition of it, and the operators of ExecuTorch's `llama`
 * namespace, whose tensors are [batch, sequence, heads, head size]. */
#include "ops/attention.h"

#include <math.h>

#include "ops/aten/table.h"
#include "ops/indexing.h"
#include "ops/indexing_advanced.h"
#include "ops/recurrent.h"
#include "ops/scatter.h"

/* ---- The safe softmax ---- */

static const ig_value *past_casts(const ig_value *v)
{
    while (v->kind == IG_MAP && v->op == IG_OP_CAST && ig_type_is_float(v->type) &&
           ig_type_is_float(v->args[0]->type))
        v = v->args[0];
    return v;
}

/* The first operand of `v`, past any casts between floats, if `v` is of this kind; else null. */
static const ig_value *operand_of(const ig_value *v, ig_kind kind, ig_op op)
{
    return v && v->kind == kind && v->op == op ? past_casts(v->args[0]) : NULL;
}

/* Whether `v` keeps some elements and gives the others this number. */
static bool is_mask(const ig_value *v, ig_scalar fill)
{
    return v && v->kind == IG_MAP && v->op == IG_OP_WHERE && v->args[2]->kind == IG_LITERAL &&
           v->args[2]->literal.integer == fill.integer;
}

/* Whether `v` is "all of the row of `wanted` is -inf", spread over rows as `spread` is. With a
 * dynamic number of keys, the two have the same mask over their padding. */
static bool finds_hidden_rows(const ig_value *v, const ig_value *spread, const ig_value *wanted)
{
    if (!ig_value_is_reindex(v) || !ig_value_is_reindex(spread) ||
        v->view.index != spread->view.index)
        return false;
    const ig_value *any = operand_of(v->args[IG_VIEW_SOURCE], IG_MAP, IG_OP_NOT);
    const ig_value *is_seen = operand_of(any, IG_REDUCE, IG_OP_MAX);
    if (is_mask(is_seen, (ig_scalar){0}) && is_mask(wanted, (ig_scalar){.real = -INFINITY}) &&
        is_seen->args[0] == wanted->args[0]) {
        is_seen = is_seen->args[1];
        wanted = past_casts(wanted->args[1]);
    }
    const ig_value *is_hidden = operand_of(is_seen, IG_MAP, IG_OP_NOT);
    const ig_value *scores = operand_of(is_hidden, IG_MAP, IG_OP_EQ);
    return scores == wanted && ig_type_is_float(scores->type) &&
           is_hidden->args[1]->kind == IG_LITERAL && is_hidden->args[1]->literal.real == -INFINITY;
}

/* PyTorch zeroes the rows whose scores are all -inf, by looking at the scores again, which would
 * need them in memory. Those are the rows where the softmax gives NaN, which needs nothing. */
const ig_tensor *ig_aten_fusable_softmax(ig_graph *g, const ig_tensor *y)
{
    const ig_value *v = y->value;
    if (!operand_of(v, IG_MAP, IG_OP_WHERE) || !ig_type_is_float(v->type) ||
        v->args[1]->kind != IG_LITERAL || v->args[1]->literal.real != 0)
        return y;
    ig_value *weights = v->args[2];
    const ig_value *cast = operand_of(weights, IG_MAP, IG_OP_CAST);
    const ig_value *shifted =
        operand_of(operand_of(cast ? cast : weights, IG_MAP, IG_OP_DIV), IG_MAP, IG_OP_EXP);
    const ig_value *scores = operand_of(shifted, IG_MAP, IG_OP_SUB);
    if (!scores || !finds_hidden_rows(v->args[0], shifted->args[1], scores))
        return y;
    return ig_zero_hidden_rows(g, ig_wrap(g, weights, y->rank, y->sizes, y->order));
}

/* ---- Caches ---- */

/* The result means nothing; it is there to keep the call in the graph. */
static const ig_tensor *lower_update_cache(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *cache = a->in[1], *positions = a->in[3];
    ig_expect_rank(g, cache, "the cache", 4, 4);
    if (positions) {
        const ig_tensor *batch = ig_align(g, ig_iota(g, INGOT_INT32, ig_extent(cache, 0)), 0, 2);
        a->out[1] = ig_put_indexed(a->call, cache, (const ig_tensor *[]){batch, positions}, 2,
                                   a->in[0], IG_OVERWRITE);
    } else {
        a->out[1] = ig_put_from(g, cache, a->in[2], a->in[0], 1, false);
    }
    return ig_filled(g, a->type, 0, (int)a->shape.count, a->shape.items);
}

static const ig_tensor *heads_first(ig_graph *g, const ig_tensor *t)
{
    ig_expect_rank(g, t, "a query, key or value", 4, 4);
    return IG_PERMUTE(g, t, 0, 2, 1, 3);
}

/* Which keys each query sees. The rest of the KV cache is masked and not cut off, so that the
 * shapes are the same at every position. */
static const ig_tensor *visible_keys(ig_graph *g, const ig_attention *at, const ig_tensor *start,
                                     bool is_causal)
{
    ig_size queries = at->query->sizes[2], keys = at->key->sizes[2];
    start = ig_as_scalar(g, start, "the position");
    start =
        ig_cast(g, ig_between(g, start, -(double)queries.bound, (double)keys.bound), INGOT_INT32);
    const ig_tensor *ahead = is_causal ? ig_diagonals(g, queries, keys)
                                       : ig_binary_size(g, IG_OP_ADD, ig_iota(g, INGOT_INT32, keys),
                                                        ig_size_sub(1, queries));
    return ig_binary(g, IG_OP_LE, ahead, start);
}

/* From `first` on the arguments are the mask, the dropout, the causal flag and the scale. */
static ig_attention read_attention(const ig_aten *a, const ig_tensor *query, int first)
{
    if (ig_aten_real(a, first + 1, 0) != 0)
        ig_unsupported(a->g, "dropping at random is not supported; export the model in eval mode");
    ig_expect_rank(a->g, query, "the query", 4, 4);
    return (ig_attention){.query = query,
                          .masks = {a->in[first]},
                          .is_causal = ig_aten_int(a, first + 2, false),
                          .scale = ig_aten_real(a, first + 3, ig_usual_scale(query))};
}

/* PyTorch's own, which has the heads before the sequence. */
static const ig_tensor *lower_sdpa(ig_aten *a)
{
    ig_attention at = read_attention(a, a->in[0], 3);
    at.key = a->in[1];
    at.value = a->in[2];
    return ig_attend(a->g, &at).y;
}

static const ig_tensor *attend(const ig_aten *a, const ig_tensor *keys, const ig_tensor *values,
                               const ig_tensor *start, int first)
{
    ig_graph *g = a->g;
    ig_attention at = read_attention(a, heads_first(g, a->in[0]), first);
    at.key = heads_first(g, keys);
    at.value = heads_first(g, values);
    if (!at.masks[0] || at.is_causal)
        at.masks[1] = visible_keys(g, &at, start, at.is_causal);
    at.is_causal = false;
    return heads_first(g, ig_attend(g, &at).y);
}

static const ig_tensor *lower_custom_sdpa(ig_aten *a)
{
    return attend(a, a->in[1], a->in[2], a->in[3], 4);
}

/* The query, the keys and the values are int8, with a zero point and a scale for each row. */
static const ig_tensor *lower_quantized_sdpa(ig_aten *a)
{
    enum { PARAMETERS = 8, HAS_HEADS_FIRST = 14 };
    bool has_heads_first = ig_aten_int(a, HAS_HEADS_FIRST, false);
    for (int i = 0; i < 3; i++) {
        const ig_tensor *x = ig_aten_dequantize_rows(a->g, a->in[i], a->in[PARAMETERS + 2 * i + 1],
                                                     a->in[PARAMETERS + 2 * i], a->type);
        a->in[i] = has_heads_first ? heads_first(a->g, x) : x;
    }
    const ig_tensor *y = lower_custom_sdpa(a);
    return has_heads_first ? heads_first(a->g, y) : y;
}

static const ig_tensor *lower_sdpa_with_cache(ig_aten *a)
{
    for (int i = 1; i <= 2; i++) {
        ig_expect_rank(a->g, a->in[2 + i], "a cache", 4, 4);
        a->out[i] = ig_put_from(a->g, a->in[2 + i], a->in[5], a->in[i], 1, false);
    }
    return attend(a, a->out[1], a->out[2], a->in[5], 7);
}

/* Linear attention, with the heads first. The decay is a factor for each token, or for each element
 * of its key. */
static const ig_tensor *lower_gated_delta_rule(ig_aten *a)
{
    enum { QUERY, KEY, VALUE, DECAY, RATE, STATE };
    ig_graph *g = a->g;
    const ig_tensor *const *in = a->in, *decay = in[DECAY];
    ig_expect_float(g, in[KEY], "the key");
    ig_expect_rank(g, in[KEY], "the key", 4, 4);
    const int64_t *key = ig_shape(in[KEY]);
    ig_expect_shape(g, in[QUERY], "the query", IG_SHAPE(key[0], -1, key[2], key[3]));
    ig_expect_shape(g, in[VALUE], "the value", IG_SHAPE(key[0], key[1], key[2], -1));
    ig_expect_shape(g, in[RATE], "beta", 3, key);
    ig_expect_shape(g, decay, "the decay", decay->rank == 3 ? 3 : 4, key);
    ig_expect_shape(g, in[STATE], "the state",
                    IG_SHAPE(key[0], key[1], key[3], ig_extent(in[VALUE], 3)));
    ig_linear_attention rule = {in[QUERY], in[KEY], in[VALUE], .scale = 1};
    rule.decay = ig_broadcast(g, ig_align(g, ig_unary(g, IG_OP_LOG, decay), 0, 4), 4, key);
    rule.rate = ig_insert_axis(g, in[RATE], 3);
    a->out[1] = in[STATE];
    return ig_attend_linearly(g, &rule, &a->out[1]);
}

/* clang-format off */
const ig_aten_row ig_aten_attention[] = {
    {"scaled_dot_product_attention", lower_sdpa, "PPPxxxx", 0},
    {"llama::update_cache.out llama::update_cache_with_indices.out", lower_update_cache, "XXKx", 0},
    {"llama::custom_sdpa.out", lower_custom_sdpa, "TTTKxxxx", 0},
    {"llama::sdpa_with_kv_cache.out", lower_sdpa_with_cache, "TXXXXK_xxxx", 0},
    {"llama::custom_quantized_sdpa.out", lower_quantized_sdpa, "XXXKxxxxXXXXXXx", 0},
    {"llama::gated_delta_rule.out llama::channelwise_gated_delta_rule.out", lower_gated_delta_rule,
     "TTTTTT", 0},
    {0}
};
/* clang-format on */
