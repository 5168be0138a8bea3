/* The attention of BERT, GPT-2 and Whisper as ONNX Runtime's optimiser writes it. */
#include "ops/attention.h"

#include "ops/indexing.h"
#include "ops/microsoft/shared_cache.h"
#include "ops/onnx/table.h"
#include "ops/quantize.h"

/* Which keys take part, from a mask in any of its forms. `queries` and `keys` are sequence lengths.
 */
static const ig_tensor *unmasked_keys(ig_graph *g, const ig_tensor *mask, ig_size batch,
                                      ig_size queries, ig_size keys)
{
    ig_expect_integer(g, mask, "the mask");
    ig_expect_rank(g, mask, "the mask", 1, 4);
    if (mask->rank == 4) { /* one for the longest sequence, of which these queries are a part */
        mask = ig_slice_range(g, mask, 2, ig_size_sub(keys, queries), keys, 1);
        return ig_number_binary(g, IG_OP_LT, 0, ig_slice_range(g, mask, 3, 0, keys, 1));
    }
    if (mask->rank > 1) {
        mask = ig_insert_axis(g, mask->rank == 2 ? ig_insert_axis(g, mask, 1) : mask, 1);
        return ig_number_binary(g, IG_OP_LT, 0, mask);
    }
    /* The ends; then either the starts, or running totals that only CUDA kernels use. */
    ig_size count = mask->sizes[0];
    bool has_starts = ig_size_equal(count, ig_size_mul(batch, 2));
    if (!has_starts && !ig_size_equal(count, batch) &&
        !ig_size_equal(count, ig_size_add(ig_size_mul(batch, 3), 2)))
        ig_invalid(g, "a mask of %" PRId64 " lengths does not fit a batch of %" PRId64,
                   ig_size_now(count), ig_size_now(batch));
    const ig_tensor *positions = ig_iota(g, mask->type, keys);
    const ig_tensor *is_seen =
        ig_binary(g, IG_OP_LT, positions, ig_align(g, ig_slice(g, mask, 0, 0, 1, batch), 0, 4));
    if (!has_starts)
        return is_seen;
    const ig_tensor *starts = ig_align(g, ig_slice(g, mask, 0, batch, 1, batch), 0, 4);
    return ig_binary(g, IG_OP_AND, is_seen, ig_binary(g, IG_OP_LE, starts, positions));
}

typedef struct context {
    const ig_tensor *mask, *bias; /* either may be null */
} context;

/* `a` has the query, and the keys and values with their past. */
static ig_attended attend(const ig_call *call, ig_attention *a, context c)
{
    ig_graph *g = call->g;
    const ig_size *shape = a->query->sizes;
    a->scale = ig_scale_attribute(call, a->query);
    a->is_causal = ig_flag_attribute(call, "unidirectional", false) && shape[2].bound > 1;
    if (c.bias)
        ig_expect_float(g, c.bias, "the attention bias");
    a->masks[0] = c.bias;
    if (c.mask) {
        const ig_tensor *is_seen = unmasked_keys(g, c.mask, shape[0], shape[2], a->key->sizes[2]);
        const ig_tensor *filter =
            ig_number(g, a->query->type, ig_float_attribute(call, "mask_filter_value", -10000));
        a->masks[1] = ig_number_where(g, is_seen, 0, filter);
    }
    return ig_attend(g, a);
}

/* `projected` has the queries, keys and values side by side. The past stacks keys on values. */
static const ig_tensor *attend_projected(ig_call *call, const ig_tensor *projected,
                                         const ig_tensor *past, context c)
{
    ig_graph *g = call->g;
    ig_expect_rank(g, projected, "the projected input", 3, 3);
    ig_size_list sizes = ig_fixed_size_list(g, ig_ints_attribute(call, "qkv_hidden_sizes"));
    if (sizes.count == 0)
        sizes = ig_piece_sizes(g, ig_extent(projected, 2),
                               ig_split_evenly(g, ig_extent(projected, 2), 3, "features"), 3);
    ig_expect_count(g, "qkv_hidden_sizes", sizes.count, 3);
    const ig_tensor *parts[3];
    ig_split(g, projected, 2, sizes, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = ig_split_heads(g, parts[i], ig_size_attribute(call, "num_heads", 0));
    ig_attention a = {.query = parts[0], .key = parts[1], .value = parts[2]};
    if (past || ig_wants_output(call, 1))
        call->outputs[1] = ig_stack(g, parts + 1, 2, 0);
    if (past) {
        ig_expect_shape(g, past, "the past", IG_SHAPE(2, -1, -1, -1, -1));
        call->outputs[1] = ig_join(g, past, call->outputs[1], 3);
        a.key = ig_select(g, call->outputs[1], 0, 0);
        a.value = ig_select(g, call->outputs[1], 0, 1);
        a.past_length = past->sizes[3];
    }
    const ig_tensor *y = attend(call, &a, c).y;
    return ig_merge_heads(g, y);
}

/* Options come first, so that they are refused whatever the shapes. */
static void check_projection(const ig_call *call, const ig_tensor *weights)
{
    ig_onnx_refuse_flags(call, "do_rotary past_present_share_buffer");
    ig_expect_rank(call->g, weights, "the weight tensor", 2, 2);
}

static const ig_tensor *lower_attention(ig_call *call)
{
    enum { X, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    const ig_tensor *const *in = call->inputs;
    check_projection(call, in[WEIGHTS]);
    const ig_tensor *projected =
        ig_add_row_bias(call->g, ig_matmul(call->g, in[X], in[WEIGHTS]), in[BIAS]);
    return attend_projected(call, projected, in[PAST],
                            (context){.mask = in[MASK], .bias = in[SCORE_BIAS]});
}

static const ig_tensor *lower_quantized_attention(ig_call *call)
{
    enum { X, WEIGHTS, BIAS, X_SCALE, WEIGHT_SCALE, MASK, X_ZERO, WEIGHT_ZERO, PAST };
    const ig_tensor *const *in = call->inputs;
    check_projection(call, in[WEIGHTS]);
    const ig_tensor *sums =
        ig_integer_matmul(call->g, in[X], in[X_ZERO], in[WEIGHTS], in[WEIGHT_ZERO]);
    const ig_tensor *projected =
        ig_scale_sums(call->g, sums, in[X_SCALE], in[WEIGHT_SCALE], in[BIAS]);
    return attend_projected(call, projected, in[PAST], (context){.mask = in[MASK]});
}

/* The input that holds itself and the later ones of query, key and value; 3 if none does. */
static int find_packed_input(const ig_call *call)
{
    for (int i = 0; i < 2; i++) {
        if (call->inputs[i] && call->inputs[i]->rank == 5)
            return i;
    }
    return 3;
}

/* The query, the key and the value, by heads. Several may be packed along the fourth of five axes,
 * and keys and values of rank 4 have their heads apart and their bias in them already. */
static void unpack_heads(const ig_call *call, const ig_tensor *parts[3])
{
    ig_graph *g = call->g;
    const ig_tensor *bias = call->inputs[3];
    int64_t heads = ig_size_attribute(call, "num_heads", 0), features = 0;
    int packed = find_packed_input(call);
    for (int i = 0; i < 3; i++) {
        const ig_tensor *t = ig_onnx_need_input(call, (size_t)ig_min(i, packed));
        bool is_ready = i > 0 && t->rank == 4;
        if (i >= packed) {
            ig_expect_shape(g, t, "the packed input", IG_SHAPE(-1, -1, heads, 3 - packed, -1));
            t = IG_PERMUTE(g, ig_select(g, t, 3, i - packed), 0, 2, 1, 3);
        } else if (!is_ready) {
            t = ig_split_heads(g, t, heads);
        }
        ig_expect_shape(g, t, "an input, by heads,", IG_SHAPE(-1, heads, -1, -1));
        int64_t first = features;
        features += heads * ig_extent(t, 3);
        if (bias && !is_ready) {
            ig_expect_rank(g, bias, "the bias", 1, 1);
            const ig_tensor *own = ig_slice_range(g, bias, 0, first, features, 1);
            ig_expect_count(g, "this input's part of the bias", (size_t)ig_count(own),
                            (size_t)(features - first));
            t = ig_add(g, t, ig_reshape(g, own, IG_SHAPE(heads, 1, ig_extent(t, 3))));
        }
        parts[i] = t;
    }
    if (bias)
        ig_expect_shape(g, bias, "the bias", 1, &features);
}

static const ig_tensor *lower_multi_head(ig_call *call)
{
    enum { MASK = 4, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
    const ig_tensor *const *in = call->inputs, *parts[3];
    unpack_heads(call, parts);
    if (!in[PAST_KEY] != !in[PAST_VALUE])
        ig_invalid(call->g, "the past must have both keys and values");
    ig_attention a = {.query = parts[0], .key = parts[1], .value = parts[2]};
    if (in[PAST_KEY] && in[PAST_LENGTH]) {
        context c = {in[MASK], in[SCORE_BIAS]};
        ig_use_shared_cache(call, &a, &c.mask, &c.bias);
        ig_attended out = attend(call, &a, c);
        if (ig_wants_output(call, 3)) {
            int64_t length = ig_input_int(call, PAST_LENGTH, "past_sequence_length", 0);
            length = ig_checked_add(call->g->arena, length, ig_extent(parts[1], 2));
            call->outputs[3] = ig_slice_range(call->g, out.masked, 3, 0, length, 1);
        }
        return ig_merge_heads(call->g, out.y);
    }
    a.key = call->outputs[1] = ig_after_past(call, in[PAST_KEY], parts[1]);
    a.value = call->outputs[2] = ig_after_past(call, in[PAST_VALUE], parts[2]);
    a.past_length = in[PAST_KEY] ? in[PAST_KEY]->sizes[2] : ig_fixed_size(0);
    ig_attended out = attend(call, &a, (context){in[MASK], in[SCORE_BIAS]});
    call->outputs[3] = out.masked;
    return ig_merge_heads(call->g, out.y);
}

/* clang-format off */
#define SHARED_ATTRIBUTES "mask_filter_value num_heads scale unidirectional"

const ig_operator ig_microsoft_attention[] = {
    {"Attention", 1, lower_attention, {2, 7}, 2,
     SHARED_ATTRIBUTES " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim",
     .takes = IG_TAKES_FLOATS},
    {"MultiHeadAttention", 1, lower_multi_head, {1, 10}, 4, SHARED_ATTRIBUTES,
     .takes = IG_TAKES_FLOATS},
    {"QAttention", 1, lower_quantized_attention, {5, 9}, 2,
     .attributes = SHARED_ATTRIBUTES " do_rotary past_present_share_buffer"},
    {0}
};
/* clang-format on */
