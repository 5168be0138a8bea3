/* Attention as matmuls and a softmax, in the form that the planner turns into flash attention. */
#include "ops/attention.h"

#include <math.h>

#include "ops/indexing.h"

static const ig_tensor *apply_mask(ig_graph *g, const ig_tensor *scores, const ig_tensor *mask)
{
    mask = ig_broadcast(g, mask, scores->rank, scores->sizes);
    if (mask->type == INGOT_BOOL)
        return ig_where_number(g, mask, scores, -INFINITY);
    return ig_add(g, scores, ig_cast(g, mask, scores->type));
}

ig_attended ig_attend(ig_graph *g, const ig_attention *a)
{
    ig_expect_rank(g, a->query, "the query", 4, 4);
    const ig_size *sizes = a->query->sizes;
    ig_expect_shape(g, a->key, "the key", IG_SIZE_LIST(sizes[0], -1, -1, sizes[3]));
    int64_t key_heads = ig_extent(a->key, 1);
    ig_size keys = a->key->sizes[2];
    ig_expect_shape(g, a->value, "the value", IG_SIZE_LIST(sizes[0], key_heads, keys, -1));
    int64_t heads_per_kv_head =
        ig_split_evenly(g, ig_extent(a->query, 1), key_heads, "query heads");

    ig_attended out;
    const ig_tensor *key =
        IG_PERMUTE(g, ig_repeat_each(g, a->key, 1, heads_per_kv_head), 0, 1, 3, 2);
    out.capped = out.scores = ig_times(g, ig_matmul(g, a->query, key), a->scale);
    if (a->softcap > 0)
        out.capped = ig_times(g, ig_unary(g, IG_OP_TANH, ig_times(g, out.scores, 1 / a->softcap)),
                              a->softcap);
    out.masked = out.capped;
    for (size_t i = 0; i < IG_COUNT(a->masks); i++)
        out.masked = a->masks[i] ? apply_mask(g, out.masked, a->masks[i]) : out.masked;
    if (a->is_causal) {
        const ig_tensor *ahead = ig_diagonals(g, sizes[2], keys);
        out.masked = apply_mask(g, out.masked, ig_binary_size(g, IG_OP_LE, ahead, a->past_length));
    }
    const ig_tensor *p = ig_softmax(g, out.masked, IG_BIT(3));
    if (a->masks[0] || a->masks[1])
        p = ig_zero_hidden_rows(g, p);
    out.probabilities = p;
    out.y = ig_matmul(g, p, ig_repeat_each(g, a->value, 1, heads_per_kv_head));
    return out;
}

double ig_usual_scale(const ig_tensor *query)
{
    return 1 / sqrt((double)ig_extent(query, 3));
}

double ig_scale_attribute(const ig_call *call, const ig_tensor *query)
{
    double scale = ig_float_attribute(call, "scale", 0);
    return scale != 0 ? scale : ig_usual_scale(query);
}

const ig_tensor *ig_adapt_empty_past(ig_graph *g, const ig_tensor *past, const ig_tensor *current)
{
    if (past->rank != 4 || past->bounds[2] != 0 || ig_size_equal(past->sizes[3], current->sizes[3]))
        return past;
    return ig_filled(g, past->type, 0,
                     IG_SIZE_LIST(past->sizes[0], past->sizes[1], 0, current->sizes[3]));
}

const ig_tensor *ig_after_past(const ig_call *call, const ig_tensor *past, const ig_tensor *current)
{
    if (!past)
        return current;
    ig_expect_rank(call->g, past, "the cache", 4, 4);
    return ig_join(call->g, ig_adapt_empty_past(call->g, past, current), current, 2);
}

const ig_tensor *ig_split_heads(ig_graph *g, const ig_tensor *x, int64_t heads)
{
    ig_expect_rank(g, x, "an input with its heads joined", 3, 3);
    int64_t width = ig_split_evenly(g, ig_extent(x, 2), heads, "features");
    return IG_PERMUTE(g, ig_replace_axes(g, x, 2, 3, IG_SHAPE(heads, width)), 0, 2, 1, 3);
}

const ig_tensor *ig_merge_heads(ig_graph *g, const ig_tensor *x)
{
    int64_t features = ig_extent(x, 1) * ig_extent(x, 3);
    return ig_replace_axes(g, IG_PERMUTE(g, x, 0, 2, 1, 3), 2, 4, IG_SHAPE(features));
}

const ig_tensor *ig_rotate_pairs(ig_graph *g, const ig_tensor *x, const ig_tensor *cosines,
                                 const ig_tensor *sines, bool is_interleaved)
{
    ig_expect_rank(g, x, "the input", 4, 4);
    ig_expect_shape(g, cosines, "the table of cosines", IG_SIZE_LIST(-1, x->sizes[2], -1));
    ig_expect_shape(g, sines, "the table of sines", 3, cosines->sizes);
    int64_t pairs = ig_extent(cosines, 2), width = ig_extent(x, 3);
    if (2 * pairs > width)
        ig_invalid(g, "%" PRId64 " pairs do not fit a head of width %" PRId64, pairs, width);
    int pair_axis = is_interleaved ? 4 : 3;
    const ig_tensor *rotary = ig_slice(g, x, 3, 0, 1, 2 * pairs);
    rotary = ig_replace_axes(g, rotary, 3, 4,
                             IG_SHAPE(is_interleaved ? pairs : 2, is_interleaved ? 2 : pairs));
    cosines = ig_insert_axis(g, ig_insert_axis(g, cosines, 1), pair_axis);
    sines = ig_insert_axis(g, ig_insert_axis(g, sines, 1), pair_axis);
    const ig_tensor *signs = ig_plus(g, ig_times(g, ig_iota(g, INGOT_INT32, 2), 2), -1);
    const ig_tensor *turned = ig_mul(g, ig_flip(g, rotary, pair_axis),
                                     ig_align(g, ig_cast(g, signs, x->type), pair_axis, 5));
    const ig_tensor *cosine_term = ig_mul(g, rotary, ig_broadcast(g, cosines, 5, rotary->sizes));
    const ig_tensor *rotated = ig_add(g, cosine_term, ig_mul(g, turned, sines));
    rotated = ig_replace_axes(g, rotated, 3, 5, IG_SHAPE(2 * pairs));
    if (2 * pairs == width)
        return rotated;
    return ig_join(g, rotated, ig_slice(g, x, 3, 2 * pairs, 1, width - 2 * pairs), 3);
}
