/* What ONNX Runtime's quantisers write for 8-bit activations. */
#include "ops/onnx/table.h"
#include "ops/quantize.h"

/* Null gives null. */
static const ig_tensor *single(const ig_call *call, size_t index)
{
    const ig_tensor *t = call->inputs[index];
    return t ? ig_as_scalar(call->g, t, "a scale or a zero point") : NULL;
}

/* An input that its scale and its zero point follow. */
static const ig_tensor *real_input(const ig_call *call, size_t index)
{
    ig_onnx_need_input(call, index + 1);
    const ig_tensor *scale = single(call, index + 1);
    return ig_dequantize(call->g, ig_onnx_need_input(call, index), scale, single(call, index + 2));
}

/* By the scale at `index` and the zero point after it. Without that, the result has this type. */
static const ig_tensor *quantized(const ig_call *call, const ig_tensor *x, size_t index,
                                  ingot_type type)
{
    ig_onnx_need_input(call, index);
    const ig_tensor *scaled = ig_div(call->g, x, single(call, index));
    const ig_tensor *zero = single(call, index + 1);
    return ig_quantize_scaled(call->g, scaled, zero ? zero : ig_number(call->g, type, 0));
}

/* QLinearNAME is NAME between a dequantisation and a quantisation. */
static const ig_tensor *in_floats(const ig_call *call, int opset, size_t count,
                                  const ig_tensor *const *inputs)
{
    return ig_onnx_as(call, call->op->name + sizeof "QLinear" - 1, opset, count, inputs)[0];
}

static const ig_tensor *lower_unary(ig_call *call)
{
    /* In either, ReduceMean has its axes as an attribute. Softmax differs between them. */
    int opset = ig_int_attribute(call, "opset", 13) < 13 ? 11 : 13;
    bool is_channels_last = ig_flag_attribute(call, "channels_last", false);
    const ig_tensor *x = real_input(call, 0);
    x = is_channels_last ? ig_channels_first(call->g, x) : x;
    x = in_floats(call, opset, 1, &x);
    return quantized(call, is_channels_last ? ig_channels_last(call->g, x) : x, 3,
                     call->inputs[0]->type);
}

static const ig_tensor *lower_binary(ig_call *call)
{
    const ig_tensor *a = real_input(call, 0), *b = real_input(call, 3);
    return quantized(call, in_floats(call, IG_NEWEST_OPSET, IG_INPUTS(a, b)), 6,
                     call->inputs[0]->type);
}

static const ig_tensor *lower_where(ig_call *call)
{
    const ig_tensor *a = real_input(call, 1), *b = real_input(call, 4);
    return quantized(call, ig_where(call->g, call->inputs[0], a, b), 7, call->inputs[1]->type);
}

static const ig_tensor *lower_concat(ig_call *call)
{
    size_t count = (call->node->inputs.count - 2) / 3;
    if (call->node->inputs.count != 2 + 3 * count)
        ig_invalid(call->g, "it has %zu inputs, but takes two and then three for each tensor",
                   call->node->inputs.count);
    const ig_tensor **parts = IG_NEW(call->g->arena, const ig_tensor *, count);
    for (size_t i = 0; i < count; i++)
        parts[i] = real_input(call, 2 + 3 * i);
    return quantized(call, in_floats(call, IG_NEWEST_OPSET, count, parts), 0,
                     call->inputs[2]->type);
}

static const ig_tensor *lower_conv(ig_call *call)
{
    bool is_channels_last = ig_flag_attribute(call, "channels_last", false);
    if (is_channels_last)
        call->inputs[0] = ig_channels_first(call->g, call->inputs[0]);
    const ig_tensor *y = ig_onnx_as(call, "QLinearConv", IG_NEWEST_OPSET, 9, call->inputs)[0];
    return is_channels_last ? ig_channels_last(call->g, y) : y;
}

static const ig_tensor *lower_gemm(ig_call *call)
{
    enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, C, Y_SCALE, Y_ZERO };
    ig_graph *g = call->g;
    const ig_tensor *const *in = call->inputs;
    const ig_tensor *a = ig_onnx_gemm_operand(call, A, "A", "transA");
    const ig_tensor *b = ig_onnx_gemm_operand(call, B, "B", "transB");
    const ig_tensor *sums = ig_integer_matmul(g, a, single(call, A_ZERO), b, in[B_ZERO]);
    sums = in[C] ? ig_add(g, sums, ig_broadcast(g, in[C], 2, sums->sizes)) : sums;
    const ig_tensor *scale =
        ig_times(g, single(call, A_SCALE), ig_float_attribute(call, "alpha", 1));
    const ig_tensor *y = ig_scale_sums(g, sums, scale, in[B_SCALE], NULL);
    return in[Y_SCALE] ? quantized(call, y, Y_SCALE, a->type) : y;
}

static const ig_tensor *lower_matmul_to_float(ig_call *call)
{
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
    const ig_tensor *const *in = call->inputs;
    const ig_tensor *sums =
        ig_integer_matmul(call->g, in[A], single(call, A_ZERO), in[B], in[B_ZERO]);
    return ig_scale_sums(call->g, sums, in[A_SCALE], in[B_SCALE], in[BIAS]);
}

static const ig_tensor *lower_dynamic_matmul(ig_call *call)
{
    enum { A, B, B_SCALE, B_ZERO, BIAS };
    const ig_tensor *const *in = call->inputs;
    const ig_tensor *const *a = ig_onnx_as(call, "DynamicQuantizeLinear", IG_NEWEST_OPSET, 1, in);
    const ig_tensor *sums = ig_integer_matmul(call->g, a[0], a[2], in[B], in[B_ZERO]);
    return ig_scale_sums(call->g, sums, a[1], in[B_SCALE], in[BIAS]);
}

/* From [directions, inputs, gates], with parameters for each direction or for each of its gates. */
static const ig_tensor *lstm_weights(const ig_call *call, size_t index, size_t first_parameter)
{
    ig_graph *g = call->g;
    const ig_tensor *weights = call->inputs[index], *parameters[2];
    ig_expect_rank(g, weights, "a weight tensor", 3, 3);
    for (size_t i = 0; i < 2; i++) {
        const ig_tensor *given = ig_onnx_need_input(call, first_parameter + i);
        ig_expect_rank(g, given, "a scale or a zero point", 1, 2);
        parameters[i] = ig_align(g, given, 0, 3);
    }
    return ig_dequantize(g, IG_PERMUTE(g, weights, 0, 2, 1), parameters[0], parameters[1]);
}

/* The activations stay floats: quantising them at each step would only cost accuracy and time. */
static const ig_tensor *lower_dynamic_lstm(ig_call *call)
{
    enum { LSTM_INPUTS = 8 };
    call->inputs[1] = lstm_weights(call, 1, LSTM_INPUTS);
    call->inputs[2] = lstm_weights(call, 2, LSTM_INPUTS + 2);
    const ig_tensor *const *outputs =
        ig_onnx_as(call, "LSTM", IG_NEWEST_OPSET, LSTM_INPUTS, call->inputs);
    call->outputs[1] = outputs[1];
    call->outputs[2] = outputs[2];
    return outputs[0];
}

/* clang-format off */
#define UNARY(name, names) {name, 1, lower_unary, {2, 5}, .attributes = (names)}

const ig_operator ig_microsoft_quantized[] = {
    UNARY("QLinearAveragePool", IG_POOL_ATTRIBUTES " channels_last count_include_pad"),
    UNARY("QLinearGlobalAveragePool", "channels_last"),
    UNARY("QLinearLeakyRelu", "alpha"),
    UNARY("QLinearReduceMean", "axes keepdims"),
    UNARY("QLinearSigmoid", ""),
    UNARY("QLinearSoftmax", "axis opset"),
    {"DynamicQuantizeLSTM", 1, lower_dynamic_lstm, {3, 12}, 3,
     .attributes = IG_RECURRENT_ATTRIBUTES " input_forget"},
    {"DynamicQuantizeMatMul", 1, lower_dynamic_matmul, .inputs = {3, 5}},
    {"MatMulIntegerToFloat", 1, lower_matmul_to_float, .inputs = {4, 7}},
    {"QGemm", 1, lower_gemm, {5, 9}, .attributes = "alpha transA transB"},
    {"QLinearAdd", 1, lower_binary, .inputs = {2, 8}},
    {"QLinearConcat", 1, lower_concat, {5, IG_MANY}, .attributes = "axis"},
    {"QLinearConv", 1, lower_conv, {8, 9}, .attributes = IG_CONV_ATTRIBUTES " channels_last"},
    {"QLinearMul", 1, lower_binary, .inputs = {2, 8}},
    {"QLinearWhere", 1, lower_where, .inputs = {9, 9}},
    {0}
};
/* clang-format on */
