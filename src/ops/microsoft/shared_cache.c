#include "ops/microsoft/shared_cache.h"

#include <math.h>

#include "ops/indexing.h"
#include "ops/onnx/table.h"
#include "ops/scatter.h"

/* MultiHeadAttention's inputs. */
enum {
    QUERY,
    KEY,
    VALUE,
    BIAS,
    MASK,
    SCORE_BIAS,
    PAST_KEY,
    PAST_VALUE,
    PAST_LENGTH,
    BEAMS,
    INPUTS
};

/* In a beam search, beams[b, beam, position] says which of entry b's beams holds that token. */
static const ig_tensor *follow_beams(ig_graph *g, const ig_tensor *cache, const ig_tensor *beams,
                                     const ig_tensor *length)
{
    const int64_t rows = ig_extent(cache, 0), capacity = ig_extent(cache, 2);
    ig_expect_integer(g, beams, "cache_indirection");
    ig_expect_shape(g, beams, "cache_indirection", IG_SHAPE(-1, -1, capacity));
    const int64_t width = ig_extent(beams, 1);
    ig_expect_count(g, "the batch of beams", (size_t)(ig_extent(beams, 0) * width), (size_t)rows);
    if (width <= 1)
        return cache;
    const ig_tensor *own = ig_insert_axis(g, ig_iota(g, INGOT_INT32, width), 1);
    const ig_tensor *is_past = ig_binary(g, IG_OP_LT, ig_iota(g, INGOT_INT32, capacity), length);
    const ig_tensor *from = ig_where(g, is_past, ig_cast(g, beams, INGOT_INT32), own);
    from = ig_checked_positions(g, from, width);
    from = ig_add(g, from, ig_times(g, ig_positions(g, beams, IG_BIT(0)), (double)width));
    from = ig_reshape(g, from, IG_SHAPE(rows, 1, capacity, 1));
    return ig_take_along(g, cache, ig_broadcast(g, from, 4, ig_shape(cache)), 0);
}

static const ig_tensor *pad_keys(ig_graph *g, const ig_tensor *t, int64_t capacity)
{
    return ig_pad_axis(g, t, t->rank - 1, 0, ig_size_sub(capacity, t->sizes[t->rank - 1]), NULL);
}

void ig_use_shared_cache(ig_call *call, ig_attention *a, const ig_tensor **mask,
                         const ig_tensor **bias)
{
    ig_graph *g = call->g;
    const ig_tensor *const *in = call->inputs;
    ig_expect_rank(g, in[PAST_KEY], "the cache", 4, 4);
    const int64_t capacity = ig_extent(in[PAST_KEY], 2);
    const ig_size added = a->key->sizes[2];
    ig_expect_integer(g, in[PAST_LENGTH], "past_sequence_length");
    const ig_tensor *length = ig_as_scalar(g, in[PAST_LENGTH], "past_sequence_length");
    length = ig_checked_positions(g, length, ig_size_max(ig_size_sub(capacity + 1, added), 0));
    for (int i = 0; i < 2; i++) {
        const ig_tensor **part = i ? &a->value : &a->key;
        ig_expect_shape(
            g, in[PAST_KEY + i], "the cache",
            IG_SIZE_LIST((*part)->sizes[0], (*part)->sizes[1], capacity, (*part)->sizes[3]));
        *part = call->outputs[1 + i] = ig_put_from(g, in[PAST_KEY + i], length, *part, 2, false);
        *part = in[BEAMS] ? follow_beams(g, *part, in[BEAMS], length) : *part;
    }
    a->past_length = ig_fixed_size(capacity); /* so that the usual causal mask hides nothing */
    const ig_tensor *last = ig_binary_size(g, IG_OP_ADD, length, ig_size_sub(added, 1));
    if (ig_flag_attribute(call, "unidirectional", false) && added.bound > 1)
        last = ig_add(g, ig_insert_axis(g, ig_iota(g, INGOT_INT32, a->query->sizes[2]), 1), length);
    const ig_tensor *is_seen = ig_binary(g, IG_OP_LE, ig_iota(g, INGOT_INT32, capacity), last);
    if (*mask && (*mask)->rank > 1)
        *mask = pad_keys(g, *mask, capacity);
    if (*bias)
        ig_expect_rank(g, *bias, "the attention bias", 4, 4);
    *bias = *bias ? pad_keys(g, *bias, capacity) : ig_number(g, a->query->type, 0);
    *bias = ig_where_number(g, is_seen, *bias, -INFINITY);
}

/* MultiHeadAttention for one token, with its inputs in another order. */
static const ig_tensor *lower_decoder_masked(ig_call *call)
{
    static const uint8_t places[INPUTS] = {
        [KEY] = 1,        [VALUE] = 2,       [MASK] = 3,  [SCORE_BIAS] = 4, [PAST_KEY] = 5,
        [PAST_VALUE] = 6, [PAST_LENGTH] = 7, [BEAMS] = 9, [BIAS] = 10};
    ig_graph *g = call->g;
    const ig_tensor *inputs[INPUTS];
    for (size_t i = 0; i < INPUTS; i++)
        inputs[i] = call->inputs[places[i]];
    if (!inputs[KEY]) { /* the query has all three side by side */
        const ig_tensor *all = ig_split_heads(g, inputs[QUERY], 3);
        for (int i = QUERY; i <= VALUE; i++)
            inputs[i] = ig_select(g, all, 1, i);
    }
    const ig_tensor *const *outputs = ig_onnx_as(call, "MultiHeadAttention", 1, INPUTS, inputs);
    for (int i = 1; i < call->op->outputs; i++)
        call->outputs[i] = outputs[i];
    return outputs[0];
}

/* clang-format off */
const ig_operator ig_microsoft_shared_cache[] = {
    {"DecoderMaskedMultiHeadAttention", 1, lower_decoder_masked, {1, 11}, 4,
     "mask_filter_value num_heads output_qk past_present_share_buffer scale",
     .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
