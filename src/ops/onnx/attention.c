/* Attention and its companions. */
#include "ops/attention.h"

#include "ops/indexing.h"
#include "ops/onnx/table.h"

/* An input of rank 3 has its heads joined, and an attribute counts them. */
static const ig_tensor *with_heads(const ig_call *call, size_t index, const char *attribute)
{
    const ig_tensor *x = call->inputs[index];
    ig_expect_rank(call->g, x, "an input", 3, 4);
    return x->rank == 4 ? x : ig_split_heads(call->g, x, ig_size_attribute(call, attribute, 0));
}

/* The keys that a short mask leaves out are masked. Before opset 24, a mask for one broadcasts. */
static const ig_tensor *padded_mask(const ig_call *call, const ig_tensor *mask, ig_size keys)
{
    if (!mask || mask->rank == 0)
        return mask;
    int last = mask->rank - 1;
    ig_size given = mask->sizes[last];
    if (!ig_size_less(given, keys) || (given.bound == 1 && call->node->type->version < 24))
        return mask;
    return ig_pad_axis(call->g, mask, last, 0, ig_size_sub(keys, given),
                       ig_identity(call->g, IG_OP_MAX, mask->type));
}

static const ig_tensor *lower_attention(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *past = call->inputs[4], *lengths = call->inputs[6];
    ig_attention a = {.query = with_heads(call, 0, "q_num_heads")};
    a.key = call->outputs[1] = ig_after_past(call, past, with_heads(call, 1, "kv_num_heads"));
    a.value = call->outputs[2] =
        ig_after_past(call, call->inputs[5], with_heads(call, 2, "kv_num_heads"));
    a.scale = ig_float_attribute(call, "scale", ig_usual_scale(a.query));
    a.softcap = ig_float_attribute(call, "softcap", 0);
    a.is_causal = ig_flag_attribute(call, "is_causal", false);
    a.past_length = past ? past->sizes[2] : ig_fixed_size(0);
    a.masks[0] = padded_mask(call, call->inputs[3], a.key->sizes[2]);
    if (lengths) {
        ig_expect_shape(g, lengths, "nonpad_kv_seqlen", 1, a.query->sizes);
        const ig_tensor *keys = ig_iota(g, INGOT_INT64, a.key->sizes[2]);
        a.masks[1] = ig_binary(g, IG_OP_LT, keys, ig_align(g, lengths, 0, 4));
    }
    a.value = ig_cast(g, a.value, a.query->type);

    ig_attended out = ig_attend(g, &a);
    const ig_tensor *stages[] = {out.scores, out.capped, out.masked, out.probabilities};
    int64_t stage = ig_int_attribute(call, "qk_matmul_output_mode", 0);
    if (stage < 0 || stage > 3)
        ig_invalid(g, "qk_matmul_output_mode is %" PRId64 ", but must be from 0 to 3", stage);
    call->outputs[3] = stages[stage];
    return call->inputs[0]->rank == 3 ? ig_merge_heads(g, out.y) : out.y;
}

static const ig_tensor *lower_rotary_embedding(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = with_heads(call, 0, "num_heads"), *positions = call->inputs[3], *tables[2];
    int64_t width = ig_int_attribute(call, "rotary_embedding_dim", 0);
    int64_t pairs = ig_split_evenly(g, width > 0 ? width : ig_extent(x, 3), 2, "rotated features");
    for (int i = 0; i < 2; i++) {
        const ig_tensor *table = call->inputs[1 + i];
        ig_expect_rank(g, table, "a cache of angles", positions ? 2 : 3, positions ? 2 : 3);
        table = ig_slice_range(g, table, table->rank - 1, 0, pairs, 1);
        tables[i] = positions ? ig_take(g, table, positions, 0) : table;
        ig_expect_shape(g, tables[i], "a cache of angles", IG_SIZE_LIST(-1, x->sizes[2], pairs));
    }
    const ig_tensor *y =
        ig_rotate_pairs(g, x, tables[0], tables[1], ig_flag_attribute(call, "interleaved", false));
    return call->inputs[0]->rank == 3 ? ig_merge_heads(g, y) : y;
}

/* clang-format off */
const ig_operator ig_onnx_attention[] = {
    {"Attention", 23, lower_attention, {3, 7}, 4,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
     .takes = IG_TAKES_FLOATS | IG_TAKES_SCORES},
    {"RotaryEmbedding", 23, lower_rotary_embedding, {3, 4},
     .attributes = "interleaved num_heads rotary_embedding_dim", .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
