/* Mixtures of experts. Each token goes to a few of them, and only those experts' weights are read:
 * tokens are sorted into blocks that share an expert, and each layer is one batched matmul whose
 * weights are gathered by block. */
#include <math.h>

#include "ops/indexing.h"
#include "ops/microsoft/blocked.h"
#include "ops/quantize.h"
#include "ops/reduction.h"
#include "ops/scatter.h"

enum { X, ROUTER, FIRST_LAYER, FIRST_ZERO_POINTS = 11, ROUTER_WEIGHTS = 14, QUANTIZED_INPUTS = 21 };
enum { UP, DOWN, SECOND_UP }; /* fc1, fc2 and fc3 */
enum { MAX_BLOCK = 128 };

/* ---- Routing ---- */

/* Both are [tokens, k]. */
typedef struct routes {
    const ig_tensor *experts, *shares;
} routes;

/* Phi-3.5's router: each of two picks is weighed against only the experts that came close to it. */
static routes mix_sparsely(ig_graph *g, const ig_tensor *scores)
{
    const double closeness = 0.02;
    const ig_tensor *experts[2], *shares[2];
    const ig_tensor *numbers = ig_iota(g, INGOT_INT32, ig_extent(scores, 1));
    for (int pick = 0; pick < 2; pick++) {
        experts[pick] = ig_extreme_position(g, IG_OP_MAX, scores, IG_BIT(1), false);
        const ig_tensor *best = ig_take_along(g, scores, experts[pick], 1);
        const ig_tensor *size = ig_binary(g, IG_OP_MAX, ig_unary(g, IG_OP_ABS, scores), best);
        const ig_tensor *gap = ig_sub(g, best, scores);
        const ig_tensor *is_far = ig_binary(g, IG_OP_LT, ig_times(g, size, closeness), gap);
        const ig_tensor *near = ig_number_where(g, is_far, -INFINITY, scores);
        shares[pick] = ig_take_along(g, ig_softmax(g, near, IG_BIT(1)), experts[pick], 1);
        scores =
            ig_number_where(g, ig_binary(g, IG_OP_EQ, numbers, experts[pick]), -INFINITY, scores);
    }
    routes r = {.experts = ig_concat(g, experts, 2, 1)};
    r.shares = ig_concat(g, shares, 2, 1);
    return r;
}

static routes route(const ig_call *call, ig_size tokens)
{
    ig_graph *g = call->g;
    ig_expect_float(g, call->inputs[ROUTER], "router_probs");
    ig_expect_shape(g, call->inputs[ROUTER], "router_probs", IG_SIZE_LIST(tokens, -1));
    const ig_tensor *scores = ig_full_precision(ig_widen(g, call->inputs[ROUTER]));
    const int64_t k = ig_size_attribute(call, "k", 1), expert_count = ig_extent(scores, 1);
    if (k > expert_count)
        ig_invalid(g, "k is %" PRId64 ", but there are %" PRId64 " experts", k, expert_count);
    if (ig_flag_attribute(call, "use_sparse_mixer", false)) {
        if (k != 2)
            ig_invalid(g, "the sparse mixer takes 2 experts, but k is %" PRId64, k);
        return mix_sparsely(g, scores);
    }
    const ig_tensor *given = call->op->variant ? call->inputs[ROUTER_WEIGHTS] : NULL;
    if (given)
        ig_expect_shape(g, given, "router_weights", IG_SIZE_LIST(tokens, expert_count));
    routes r = {.experts = ig_argsort(g, scores, 1, true, k)};
    const ig_tensor *all =
        given ? ig_cast(g, given, scores->type) : ig_softmax(g, scores, IG_BIT(1));
    r.shares = ig_take_along(g, all, r.experts, 1);
    /* ONNX Runtime's QMoE for the CPU takes its softmax over the chosen experts alone. */
    if (ig_flag_attribute(call, "normalize_routing_weights", false) ||
        (call->op->variant && !given)) {
        const ig_tensor *sum = ig_reduce(g, IG_OP_ADD, r.shares, IG_BIT(1), true);
        r.shares =
            ig_div(g, r.shares, ig_number_where(g, ig_binary_number(g, IG_OP_EQ, sum, 0), 1, sum));
    }
    return r;
}

/* The routes, laid out in blocks of rows. */
typedef struct blocks {
    const ig_tensor *experts; /* [blocks] */
    const ig_tensor *tokens;  /* [blocks, rows]; spare rows repeat token 0 */
    const ig_tensor *slots;   /* [tokens, k]: where each route went, in row-major order */
} blocks;

/* Blocks are as long as an expert's even share of the routes, so padding at most doubles the work.
 * While there are few routes, each is a block. */
static blocks sort_into_blocks(ig_graph *g, const ig_tensor *chosen, int64_t expert_count)
{
    const int64_t k = ig_extent(chosen, 1);
    const ig_size count = ig_size_mul(chosen->sizes[0], k);
    int64_t rows = 1;
    while (rows < MAX_BLOCK && !ig_size_less(count, 2 * rows * expert_count))
        rows *= 2;
    const ig_tensor *numbers = ig_iota(g, INGOT_INT32, count);
    const ig_tensor *tokens = ig_binary_number(g, IG_OP_DIV, numbers, (double)k);
    const ig_tensor *experts = ig_reshape(g, chosen, 1, &count);
    if (rows == 1) {
        blocks b = {.experts = experts, .tokens = ig_insert_axis(g, tokens, 1)};
        b.slots = ig_reshape(g, numbers, 2, chosen->sizes);
        return b;
    }
    const ig_tensor *each = ig_insert_axis(g, ig_iota(g, INGOT_INT32, expert_count), 1);
    const ig_tensor *so_far = ig_cast(g, ig_binary(g, IG_OP_EQ, each, experts), INGOT_INT32);
    so_far = ig_scan(g, IG_OP_ADD, ig_row_major(g, so_far), 1);
    const ig_tensor *used =
        ig_plus(g, ig_select(g, so_far, 1, ig_size_sub(count, 1)), (double)rows - 1);
    used = ig_binary_number(g, IG_OP_DIV, used, (double)rows);
    const ig_tensor *ends = ig_scan(g, IG_OP_ADD, used, 0);
    const ig_tensor *slots =
        ig_times(g, ig_take(g, ig_sub(g, ends, used), experts, 0), (double)rows);
    slots = ig_add(g, slots,
                   ig_select(g, ig_take_along(g, so_far, ig_insert_axis(g, experts, 0), 0), 0, 0));
    slots = ig_plus(g, slots, -1);

    const ig_size block_count = ig_size_div(ig_size_add(count, expert_count * (rows - 1)), rows);
    const ig_tensor *spare =
        ig_filled(g, INGOT_INT32, 0, IG_SIZE_LIST(ig_size_mul(block_count, rows)));
    ig_mapping to_slots = ig_taking(g, spare, slots, 0);
    ig_updates updates = {.values = tokens, .combine = IG_OVERWRITE, .is_distinct = true};
    blocks b = {.tokens = ig_reshape(g, ig_mapping_put(&to_slots, spare, updates),
                                     IG_SIZE_LIST(block_count, rows))};
    b.slots = ig_reshape(g, slots, 2, chosen->sizes);
    /* Spare blocks take the expert of the last block that is used. */
    const ig_tensor *last = ig_plus(g, ig_select(g, ends, 0, expert_count - 1), -1);
    const ig_tensor *block = ig_binary(g, IG_OP_MIN, ig_iota(g, INGOT_INT32, block_count), last);
    const ig_tensor *is_past = ig_binary(g, IG_OP_LE, ends, ig_insert_axis(g, block, 1));
    b.experts = ig_reduce(g, IG_OP_ADD, ig_cast(g, is_past, INGOT_INT32), IG_BIT(1), false);
    return b;
}

/* ---- The experts' layers ---- */

/* The index of a layer's weights. Any scales follow them, and then the bias. */
static size_t weights_index(const ig_call *call, int layer)
{
    return FIRST_LAYER + (size_t)(layer * (2 + call->op->variant));
}

/* [experts, N, K] */
static const ig_tensor *dequantized_weights(const ig_call *call, int layer, int64_t depth)
{
    ig_graph *g = call->g;
    const size_t index = weights_index(call, layer);
    const ig_tensor *bytes = call->inputs[index], *scales = ig_onnx_need_input(call, index + 1);
    const char *name = ig_format(g->arena, "fc%d_expert_weight_bits", layer + 1);
    const int bits = ig_checked_bits(
        g, ig_int_attribute(call, name, ig_int_attribute(call, "expert_weight_bits", 4)));
    ig_expect_rank(g, scales, "a tensor of scales", 2, 3);
    const int64_t parts = scales->rank == 3 ? ig_extent(scales, 2) : 1;
    const int64_t shape[] = {ig_extent(bytes, 0), ig_extent(scales, 1), parts,
                             ig_split_evenly(g, depth, parts, "features")};
    ig_expect_shape(g, scales, "a tensor of scales", scales->rank, shape);
    const ig_tensor *steps =
        ig_unpack_rows(g, bytes, "the weights", bits, IG_SHAPE(shape[0], shape[1], depth));
    const ig_tensor *zero = call->inputs[FIRST_ZERO_POINTS + layer];
    zero = zero ? ig_align(g,
                           ig_unpack_rows(g, zero, "the zero points", bits,
                                          zero->rank == 3 ? 3 : scales->rank, shape),
                           0, 4)
                : ig_number(g, INGOT_UINT8, (double)IG_BIT(bits - 1));
    steps = ig_reshape(g, steps, 4, shape);
    return ig_reshape(g, ig_dequantize(g, steps, ig_align(g, scales, 0, 4), zero),
                      IG_SHAPE(shape[0], shape[1], depth));
}

/* From [blocks, rows, K] to [blocks, rows, N]. */
static const ig_tensor *apply_layer(const ig_call *call, int layer, const ig_tensor *x,
                                    const ig_tensor *experts)
{
    ig_graph *g = call->g;
    const size_t index = weights_index(call, layer);
    const int64_t expert_count = ig_extent(call->inputs[ROUTER], 1), depth = ig_extent(x, 2);
    const ig_tensor *weights = ig_onnx_need_input(call, index);
    ig_expect_shape(g, weights, "a tensor of weights",
                    IG_SHAPE(expert_count, -1, call->op->variant ? -1 : depth));
    weights = call->op->variant ? dequantized_weights(call, layer, depth) : weights;
    const ig_tensor *bias = call->inputs[index + 1 + (size_t)call->op->variant];
    const ig_tensor *y =
        ig_general_matmul(g, x, ig_take(g, ig_cast(g, weights, x->type), experts, 0), 1, 1);
    if (!bias)
        return y;
    ig_expect_shape(g, bias, "a bias", IG_SHAPE(expert_count, ig_extent(y, 2)));
    return ig_add(g, y, ig_insert_axis(g, ig_take(g, bias, experts, 0), 1));
}

static const ig_tensor *swiglu(const ig_call *call, const ig_tensor *gate, const ig_tensor *linear)
{
    ig_graph *g = call->g;
    const double limit = ig_float_attribute(call, "swiglu_limit", INFINITY);
    const bool limits_late = ig_flag_attribute(call, "swiglu_limit_after_activation", false);
    ig_activation swish = {IG_FN_SWISH, ig_float_attribute(call, "activation_alpha", 1), 0};
    gate = ig_activate(g, limits_late ? gate : ig_binary_number(g, IG_OP_MIN, gate, limit), swish);
    gate = limits_late ? ig_binary_number(g, IG_OP_MIN, gate, limit) : gate;
    linear = ig_between(g, linear, -limit, limit);
    return ig_mul(g, gate, ig_plus(g, linear, ig_float_attribute(call, "activation_beta", 0)));
}

/* The first layer with its activation, times any second one beside it. */
static const ig_tensor *hidden_layer(const ig_call *call, const ig_tensor *x,
                                     const ig_tensor *experts)
{
    enum { RELU, GELU, GEGLU, SILU, SWIGLU, RELU2, IDENTITY };
    enum { INTERLEAVED = 1, HALVES };
    ig_graph *g = call->g;
    int kind = ig_choice_attribute(call, "activation_type",
                                   "relu gelu geglu silu swiglu relu2 identity", RELU);
    const ig_tensor *y = apply_layer(call, UP, x, experts), *linear = NULL;
    if (call->inputs[weights_index(call, SECOND_UP)]) {
        linear = apply_layer(call, SECOND_UP, x, experts);
    } else if (kind == SWIGLU || kind == GEGLU) {
        /* Early exports of gpt-oss interleave without saying so. */
        const int64_t step = ig_int_attribute(call, "swiglu_fusion", 0) == HALVES ? 1 : 2;
        const int64_t width = ig_split_evenly(g, ig_extent(y, 2), 2, "gated features");
        linear = ig_slice(g, y, 2, step == 1 ? width : 1, step, width);
        y = ig_slice(g, y, 2, 0, step, width);
    }
    if (kind == SWIGLU)
        return swiglu(call, y, linear);
    ig_function function = kind == SILU                    ? IG_FN_SWISH
                           : kind == GELU || kind == GEGLU ? IG_FN_GELU_TANH
                                                           : IG_FN_RELU;
    y = kind == IDENTITY ? y : ig_activate(g, y, (ig_activation){function, 1, 0});
    y = kind == RELU2 ? ig_mul(g, y, y) : y;
    return linear ? ig_mul(g, y, linear) : y;
}

static const ig_tensor *lower_experts(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *given = call->inputs[X];
    if (ig_choice_attribute(call, "quant_type", "int fp4 nvfp4 fp8 wfp4afp8", 0) != 0 ||
        ig_int_attribute(call, "weights_prepacked", 0) > 0)
        ig_unsupported(g, "only integer weights that are not prepacked for a CUDA kernel are "
                          "supported; export the model for the CPU");
    ig_expect_rank(g, given, "the input", 2, 3);
    const int64_t width = ig_extent(given, given->rank - 1);
    const ig_size tokens = ig_size_over(given, ig_axis_range(0, given->rank - 1));
    const routes r = route(call, tokens);
    if (ig_is_empty(given))
        return given;
    const blocks b = sort_into_blocks(g, r.experts, ig_extent(call->inputs[ROUTER], 1));
    const ig_tensor *y = ig_take(g, ig_reshape(g, given, IG_SIZE_LIST(tokens, width)), b.tokens, 0);
    y = apply_layer(call, DOWN, hidden_layer(call, y, b.experts), b.experts);
    ig_expect_shape(g, y, "the experts' result", IG_SHAPE(-1, -1, width));
    y = ig_widen(
        g,
        ig_take(g,
                ig_reshape(g, y, IG_SIZE_LIST(ig_size_over(b.tokens, ig_axis_range(0, 2)), width)),
                b.slots, 0));
    y = ig_mul(g, y, ig_cast(g, ig_insert_axis(g, r.shares, 2), y->type));
    y = ig_cast(g, ig_reduce(g, IG_OP_ADD, y, IG_BIT(1), false), given->type);
    return ig_reshape(g, y, given->rank, given->sizes);
}

/* clang-format off */
#define EXPERTS "activation_alpha activation_beta activation_type k normalize_routing_weights " \
                "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer"

/* The variant says whether the weights are quantised. */
const ig_operator ig_microsoft_experts[] = {
    {"MoE", 1, lower_experts, {3, 8}, 1, EXPERTS, .takes = IG_TAKES_FLOATS},
    {"QMoE", 1, lower_experts, {3, QUANTIZED_INPUTS}, 1,
     EXPERTS " accuracy_level block_size expert_weight_bits fc1_expert_weight_bits "
     "fc2_expert_weight_bits fc3_expert_weight_bits quant_type weights_prepacked",
     .variant = 1, .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
