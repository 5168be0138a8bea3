/* What ONNX Runtime's optimiser fuses, taken apart again: the planner fuses by rule. */
#include "ops/onnx/table.h"

/* An operator that later joined the default domain unchanged, in the opset that `variant` gives. */
static const ig_tensor *lower_adopted(ig_call *call)
{
    return ig_onnx_as(call, call->op->name, call->op->variant, call->node->inputs.count,
                      call->inputs)[0];
}

static const ig_tensor *lower_gelu(ig_call *call)
{
    const ig_tensor *bias = call->node->inputs.count > 1 ? call->inputs[1] : NULL;
    ig_activation gelu = {.function = (ig_function)call->op->variant};
    return ig_activate(call->g, ig_add_row_bias(call->g, call->inputs[0], bias), gelu);
}

static const ig_tensor *lower_quick_gelu(ig_call *call)
{
    ig_activation swish = {.function = IG_FN_SWISH,
                           .alpha = ig_float_attribute(call, "alpha", 1.702F)};
    return ig_activate(call->g, call->inputs[0], swish);
}

static const ig_tensor *lower_gemm_gelu(ig_call *call)
{
    const ig_tensor *y = ig_matmul(call->g, call->inputs[0], call->inputs[1]);
    return ig_activate(call->g, ig_add_row_bias(call->g, y, call->inputs[2]),
                       (ig_activation){.function = IG_FN_GELU_TANH});
}

static const ig_tensor *lower_split_gelu(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = ig_add_row_bias(g, call->inputs[0], call->inputs[1]);
    int last = x->rank - 1;
    int64_t half = ig_split_evenly(g, ig_extent(x, last), 2, "features");
    const ig_tensor *gate = ig_activate(g, ig_slice(g, x, last, half, 1, half),
                                        (ig_activation){.function = IG_FN_GELU});
    return ig_mul(g, ig_slice(g, x, last, 0, 1, half), gate);
}

static const ig_tensor *lower_bias_add(ig_call *call)
{
    const ig_tensor *x = ig_add_row_bias(call->g, call->inputs[0], call->inputs[1]);
    ig_expect_shape(call->g, call->inputs[2], "the residual", x->rank, x->sizes);
    return ig_add(call->g, x, call->inputs[2]);
}

static const ig_tensor *matmul_operand(const ig_call *call, int index, const char *transposes,
                                       const char *moves_batch)
{
    const ig_tensor *t = call->inputs[index];
    if (ig_flag_attribute(call, moves_batch, false)) {
        ig_expect_rank(call->g, t, "an operand whose batch moves", 3, INGOT_MAX_RANK);
        t = ig_move_axis(call->g, t, 0, t->rank - 2);
    }
    if (ig_flag_attribute(call, transposes, false) && t->rank >= 2)
        t = ig_move_axis(call->g, t, t->rank - 1, t->rank - 2);
    return t;
}

static const ig_tensor *lower_fused_matmul(ig_call *call)
{
    const ig_tensor *a = matmul_operand(call, 0, "transA", "transBatchA");
    const ig_tensor *y = ig_matmul(call->g, a, matmul_operand(call, 1, "transB", "transBatchB"));
    return ig_times(call->g, y, ig_float_attribute(call, "alpha", 1));
}

/* The parameters are a list for a convolution, and single attributes for a Gemm. */
static const ig_tensor *activate(const ig_call *call, const ig_tensor *x)
{
    static const ig_function functions[] = {IG_FN_RELU,
                                            IG_FN_TANH,
                                            IG_FN_SIGMOID,
                                            IG_FN_LEAKY_RELU,
                                            IG_FN_HARD_SIGMOID,
                                            IG_FN_HARD_SWISH,
                                            IG_FN_ELU,
                                            IG_FN_SELU,
                                            IG_FN_SOFTPLUS,
                                            IG_FN_SOFTSIGN,
                                            IG_FN_THRESHOLDED_RELU,
                                            IG_FN_SCALED_TANH};
    int choice = ig_choice_attribute(call, "activation",
                                     "Relu Tanh Sigmoid LeakyRelu HardSigmoid HardSwish Elu Selu "
                                     "Softplus Softsign ThresholdedRelu ScaledTanh Clip",
                                     -1);
    const ig_attribute *list = ig_find_attribute(call, "activation_params", IG_ATTRIBUTE_FLOATS);
    size_t listed = list ? list->count : 0;
    if (choice < 0)
        return x;
    if (choice == IG_COUNT(functions)) {
        list = ig_need_attribute(call, "activation_params", IG_ATTRIBUTE_FLOATS);
        ig_expect_count(call->g, "activation_params", list->count, 2);
        return ig_between(call->g, x, list->floats[0], list->floats[1]);
    }
    ig_activation a = ig_onnx_default_activation(functions[choice]);
    const char *second = a.function == IG_FN_SELU ? "activation_gamma" : "activation_beta";
    a.alpha = listed > 0 ? list->floats[0] : ig_float_attribute(call, "activation_alpha", a.alpha);
    a.beta = listed > 1 ? list->floats[1] : ig_float_attribute(call, second, a.beta);
    return ig_activate(call->g, x, a);
}

static const ig_tensor *lower_fused_gemm(ig_call *call)
{
    return activate(call, ig_onnx_as(call, "Gemm", IG_NEWEST_OPSET, 3, call->inputs)[0]);
}

static const ig_tensor *lower_fused_conv(ig_call *call)
{
    const ig_tensor *y = ig_onnx_as(call, "Conv", IG_NEWEST_OPSET, 3, call->inputs)[0];
    if (call->inputs[3]) {
        ig_expect_shape(call->g, call->inputs[3], "the residual", y->rank, y->sizes);
        y = ig_add(call->g, y, call->inputs[3]);
    }
    return activate(call, y);
}

static const ig_tensor *lower_nhwc_conv(ig_call *call)
{
    const ig_tensor *x = ig_channels_first(call->g, call->inputs[0]);
    const ig_tensor *weights = ig_channels_first(call->g, call->inputs[1]);
    x = ig_onnx_as(call, "Conv", IG_NEWEST_OPSET, IG_INPUTS(x, weights, call->inputs[2]))[0];
    return ig_channels_last(call->g, x);
}

static const ig_tensor *lower_nhwc_max_pool(ig_call *call)
{
    const ig_tensor *x = ig_channels_first(call->g, call->inputs[0]);
    return ig_channels_last(call->g, ig_onnx_as(call, "MaxPool", IG_NEWEST_OPSET, 1, &x)[0]);
}

/* clang-format off */
#define FLOATS(name, lower, fewest, most, names, which) \
    {name, 1, lower, {fewest, most}, 1, names, which, IG_TAKES_FLOATS}

const ig_operator ig_microsoft_fused[] = {
    FLOATS("BiasAdd", lower_bias_add, 3, 3, "", 0),
    FLOATS("BiasGelu", lower_gelu, 2, 2, "", IG_FN_GELU),
    FLOATS("BiasSplitGelu", lower_split_gelu, 2, 2, "", 0),
    FLOATS("FastGelu", lower_gelu, 1, 2, "", IG_FN_GELU_TANH),
    FLOATS("FusedConv", lower_fused_conv, 2, 4, IG_CONV_ATTRIBUTES " activation activation_params",
           0),
    FLOATS("FusedGemm", lower_fused_gemm, 2, 3,
           "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
           0),
    FLOATS("FusedMatMul", lower_fused_matmul, 2, 2, "alpha transA transB transBatchA transBatchB",
           0),
    FLOATS("Gelu", lower_gelu, 1, 1, "", IG_FN_GELU),
    FLOATS("GemmFastGelu", lower_gemm_gelu, 2, 3, "", 0),
    FLOATS("NhwcConv", lower_nhwc_conv, 2, 3, IG_CONV_ATTRIBUTES, 0),
    FLOATS("QuickGelu", lower_quick_gelu, 1, 1, "alpha", 0),
    FLOATS("TransposeMatMul", lower_fused_matmul, 2, 2, "alpha transA transB", 0),
    {"NhwcMaxPool", 1, lower_nhwc_max_pool, {1, 1}, .attributes = IG_POOL_ATTRIBUTES},

    {"DequantizeLinear", 1, lower_adopted, {2, 3}, 1, "axis", .variant = 21},
    {"GatherND", 1, lower_adopted, {2, 2}, .variant = 11},
    {"GridSample", 1, lower_adopted, {2, 2}, 1, "align_corners mode padding_mode", .variant = 16},
    {"QuantizeLinear", 1, lower_adopted, {2, 3}, 1, "axis", .variant = 21},
    {"Trilu", 1, lower_adopted, {1, 2}, 1, "upper", .variant = 14},
    {0}
};
/* clang-format on */
