/* Norms, with the sums and look-ups that lead up to them. */
#include "ops/indexing.h"
#include "ops/norm.h"
#include "ops/onnx/table.h"
#include "ops/quantize.h"

/* Null gives null. */
static const ig_tensor *per_feature(ig_graph *g, const ig_tensor *t, const char *what,
                                    const ig_tensor *x)
{
    if (!t)
        return NULL;
    ig_expect_shape(g, t, what, 1, x->sizes + x->rank - 1);
    return ig_cast(g, t, x->type);
}

static ig_normalised normalise_rows(const ig_call *call, const ig_tensor *x, const ig_tensor *scale,
                                    const ig_tensor *shift, bool centres)
{
    ig_graph *g = call->g;
    double epsilon = ig_float_attribute(call, "epsilon", 1e-12F);
    ig_normalised n = ig_normalise(g, x, IG_BIT(x->rank - 1), epsilon, centres);
    scale = per_feature(g, scale, "gamma", x);
    n.y = ig_scale_and_shift(g, n.y, scale, per_feature(g, shift, "beta", x));
    return n;
}

enum { SIMPLIFIED, CENTRED };

static const ig_tensor *lower_skip_norm(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *const *in = call->inputs, *x = in[0];
    bool centres = call->op->variant == CENTRED;
    ig_expect_rank(g, x, "the input", 2, 3);
    const ig_tensor *bias = per_feature(g, in[centres ? 4 : 3], "the bias", x);
    x = bias ? ig_add(g, x, bias) : x;
    x = call->outputs[3] = ig_add(g, x, ig_broadcast(g, in[1], x->rank, x->sizes));
    ig_normalised n = normalise_rows(call, x, in[2], centres ? in[3] : NULL, centres);
    if (ig_wants_output(call, 1))
        call->outputs[1] = centres ? ig_cast(g, n.mean, INGOT_FLOAT32)
                                   : ig_filled(g, INGOT_FLOAT32, 0, x->rank, n.variance->sizes);
    if (ig_wants_output(call, 2))
        call->outputs[2] = ig_cast(g, n.inverse_deviation, INGOT_FLOAT32);
    return n.y;
}

/* The inputs of both embedding operators. The quantised one goes on with a scale for each of the
 * five weights, and then a zero point for each. */
enum { TOKENS, SEGMENTS, TOKEN_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };
enum { WEIGHT_COUNT = MASK - TOKEN_TABLE };
enum { PLAIN, QUANTISED };

/* `t` is that weight, or some of its rows. */
static const ig_tensor *in_floats(const ig_call *call, size_t weight, const ig_tensor *t)
{
    ig_graph *g = call->g;
    if (call->op->variant == PLAIN) {
        ig_expect_float(g, t, "an embedding");
        return t;
    }
    size_t first = MASK + 1 + weight - TOKEN_TABLE;
    const ig_tensor *scale = ig_as_scalar(g, ig_onnx_need_input(call, first), "a scale");
    return ig_dequantize(
        g, t, scale,
        ig_as_scalar(g, ig_onnx_need_input(call, first + WEIGHT_COUNT), "a zero point"));
}

static const ig_tensor *embed(const ig_call *call, size_t weight, const ig_tensor *ids)
{
    ig_graph *g = call->g;
    const ig_tensor *table = ig_onnx_need_input(call, weight), *tokens = call->inputs[TOKENS];
    ig_expect_shape(g, table, "an embedding table",
                    IG_SHAPE(-1, ig_count(ig_onnx_need_input(call, GAMMA))));
    ig_expect_integer(g, ids, "the ids");
    ids = ig_checked_positions(g, ig_broadcast(g, ids, 2, tokens->sizes), ig_extent(table, 0));
    return in_floats(call, weight, ig_take(g, table, ids, 0));
}

static const ig_tensor *lower_embed_norm(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *const *in = call->inputs,
                           *positions = call->op->variant == PLAIN ? in[POSITIONS] : NULL;
    ig_expect_rank(g, in[TOKENS], "the tensor of tokens", 2, 2);
    const ig_size *shape = in[TOKENS]->sizes;
    const ig_tensor *x = embed(call, TOKEN_TABLE, in[TOKENS]);
    x = ig_add(
        g, x,
        embed(call, POSITION_TABLE, positions ? positions : ig_iota(g, INGOT_INT32, shape[1])));
    if (in[SEGMENTS] || in[SEGMENT_TABLE])
        x = ig_add(g, x, embed(call, SEGMENT_TABLE, ig_onnx_need_input(call, SEGMENTS)));
    call->outputs[1] = ig_filled(g, INGOT_INT32, 0, 1, shape);
    if (in[MASK]) {
        ig_expect_shape(g, in[MASK], "the mask", 2, shape);
        const ig_tensor *is_word =
            ig_cast(g, ig_binary_number(g, IG_OP_EQ, in[MASK], 1), INGOT_INT32);
        call->outputs[1] = ig_reduce(g, IG_OP_ADD, is_word, IG_BIT(1), false);
    }
    if (call->op->variant == PLAIN)
        call->outputs[2] = x;
    const ig_tensor *gamma = in_floats(call, GAMMA, in[GAMMA]);
    return normalise_rows(call, x, gamma, in_floats(call, BETA, ig_onnx_need_input(call, BETA)),
                          true)
        .y;
}

/* With its channels last, whatever the input's layout. */
static const ig_tensor *group_norm_input(ig_call *call, bool is_channels_last)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_expect_rank(g, x, "the input", 4, 4);
    x = is_channels_last ? x : ig_channels_last(g, x);
    if (call->node->inputs.count < 4)
        return x;
    const ig_tensor *skip = call->inputs[3], *bias = per_feature(g, call->inputs[4], "the bias", x);
    if (skip->rank == 2)
        skip = ig_replace_axes(g, skip, 1, 1, IG_SHAPE(1, 1));
    else if (!is_channels_last)
        skip = ig_channels_last(g, skip);
    x = ig_add(g, x, ig_broadcast(g, skip, 4, x->sizes));
    x = bias ? ig_add(g, x, bias) : x;
    call->outputs[1] = is_channels_last ? x : ig_channels_first(g, x);
    return x;
}

static const ig_tensor *lower_group_norm(ig_call *call)
{
    ig_graph *g = call->g;
    bool is_channels_last = ig_flag_attribute(call, "channels_last", true);
    const ig_tensor *x = group_norm_input(call, is_channels_last);
    int64_t groups = ig_size_attribute(call, "groups", 0);
    double epsilon = ig_float_attribute(call, "epsilon", 1e-5F);
    const ig_tensor *y = ig_group_normalise(g, ig_channels_first(g, x), groups, epsilon).y;
    const ig_tensor *scale = per_feature(g, call->inputs[1], "gamma", x);
    const ig_tensor *shift = per_feature(g, call->inputs[2], "beta", x);
    y = ig_scale_and_shift(g, ig_channels_last(g, y), scale, shift);
    if (ig_flag_attribute(call, "activation", false))
        y = ig_activate(g, y, ig_onnx_default_activation(IG_FN_SWISH));
    return is_channels_last ? y : ig_channels_first(g, y);
}

/* clang-format off */
const ig_operator ig_microsoft_norms[] = {
    {"EmbedLayerNormalization", 1, lower_embed_norm, {1, 9}, 3, "epsilon mask_index_type",
     .variant = PLAIN},
    {"GroupNorm", 1, lower_group_norm, {3, 3}, 1, "activation channels_last epsilon groups",
     .takes = IG_TAKES_FLOATS},
    {"QEmbedLayerNormalization", 1, lower_embed_norm, {1, 18}, 2, "epsilon", .variant = QUANTISED},
    {"SkipGroupNorm", 1, lower_group_norm, {4, 5}, 2, "activation channels_last epsilon groups",
     .takes = IG_TAKES_FLOATS},
    {"SkipLayerNormalization", 1, lower_skip_norm, {3, 5}, 4, "epsilon", CENTRED, IG_TAKES_FLOATS},
    {"SkipSimplifiedLayerNormalization", 1, lower_skip_norm, {3, 4}, 4, "epsilon", SIMPLIFIED,
     IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
