/* Quantised tensors, and matmuls of them, which are exact in int32. */
#include "ops/narrow.h"
#include "ops/onnx/table.h"
#include "ops/quantize.h"

/* A scale or a zero point of input 0, laid out as the attributes say. Null if it is omitted. */
static const ig_tensor *spread_input(const ig_call *call, size_t index)
{
    if (!call->inputs[index])
        return NULL;
    return ig_broadcast_quantization(call->g, call->inputs[index], call->inputs[0],
                                     ig_int_attribute(call, "axis", 1),
                                     ig_int_attribute(call, "block_size", 0));
}

static const ig_tensor *lower_quantize(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *scale = spread_input(call, 1), *zero_point = spread_input(call, 2);
    int64_t code = ig_int_attribute(call, "output_dtype", 0);
    ig_narrow narrow = code ? ig_narrow_of(code) : ig_onnx_narrow_input(call, 2);
    ingot_type type = narrow ? ig_describe_narrow(narrow)->wide
                             : ig_onnx_type_attribute(call, "output_dtype",
                                                      zero_point ? zero_point->type : INGOT_UINT8);
    if (zero_point && zero_point->type != type)
        ig_invalid(g, "output_dtype is %s, but the zero point is %s", ingot_type_name(type),
                   ingot_type_name(zero_point->type));
    ingot_type precision = ig_onnx_type_attribute(
        call, "precision", ig_type_is_float(scale->type) ? scale->type : INGOT_FLOAT32);
    const ig_tensor *x = ig_cast(g, call->inputs[0], precision);
    const ig_tensor *scaled = ig_div(g, x, ig_cast(g, scale, precision));
    if (narrow && type == INGOT_FLOAT32) {
        scaled = zero_point ? ig_add(g, scaled, ig_cast(g, zero_point, precision)) : scaled;
        return ig_round_to_narrow(g, scaled, narrow, ig_flag_attribute(call, "saturate", true),
                                  IG_POWER_UP);
    }
    const ig_tensor *y =
        ig_quantize_scaled(g, scaled, zero_point ? zero_point : ig_number(g, type, 0));
    if (!narrow)
        return y;
    int bits = ig_describe_narrow(narrow)->bits;
    double lowest = type == INGOT_INT8 ? -(double)IG_BIT(bits - 1) : 0;
    return ig_between(g, y, lowest, lowest + (double)IG_BIT(bits) - 1);
}

static const ig_tensor *lower_dequantize(ig_call *call)
{
    ig_graph *g = call->g;
    ig_expect_float(g, call->inputs[1], "the scale");
    const ig_tensor *scale = spread_input(call, 1);
    ingot_type type = ig_onnx_type_attribute(call, "output_dtype", scale->type);
    if (call->inputs[0]->type == INGOT_FLOAT32) { /* which holds a narrow float */
        const ig_tensor *x = call->inputs[0], *zero_point = spread_input(call, 2);
        x = zero_point ? ig_sub(g, x, zero_point) : x;
        return ig_cast(g, ig_mul(g, x, ig_cast(g, scale, x->type)), type);
    }
    scale = type == scale->type ? scale : ig_widen(g, scale);
    return ig_cast(g, ig_dequantize(g, call->inputs[0], scale, spread_input(call, 2)), type);
}

static const ig_tensor *lower_dynamic_quantize(ig_call *call)
{
    ig_graph *g = call->g;
    ig_tensor *x = IG_COPY(g->arena, ig_tensor, call->inputs[0], 1);
    /* It is read three times, so the kernel before had better store it in this order. */
    if (ig_value_is_reindex(x->value) && x->value->last_anchor && !x->dynamic_axes)
        x->value = ig_stored_copy(g, x->value);
    ig_covered_range range = ig_range_with_zero(g, x, ig_axis_range(0, x->rank), false);
    const ig_tensor *low = range.low, *high = range.high;
    const ig_tensor *scale = ig_binary_number(g, IG_OP_DIV, ig_sub(g, high, low), 255);
    scale = ig_full_precision(ig_where_number(g, ig_binary(g, IG_OP_LT, low, high), scale, 1));
    const ig_tensor *offset = ig_unary(g, IG_OP_NEG, ig_div(g, low, scale));
    call->outputs[1] = scale;
    call->outputs[2] = ig_quantize_scaled(g, offset, ig_number(g, INGOT_UINT8, 0));
    return ig_quantize_scaled(g, ig_div(g, x, scale), call->outputs[2]);
}

/* A left operand's list of parameters has one for each row. Null gives null. */
static const ig_tensor *per_row(ig_graph *g, const ig_tensor *t)
{
    if (t && ig_is_single(t))
        return ig_as_scalar(g, t, "a parameter");
    return t && t->rank == 1 ? ig_align(g, t, 0, 2) : t;
}

static const ig_tensor *integer_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *a_zero,
                                       const ig_tensor *b, const ig_tensor *b_zero)
{
    return ig_integer_matmul(g, a, per_row(g, a_zero), b, b_zero);
}

static const ig_tensor *integer_conv(const ig_call *call, const ig_tensor *x,
                                     const ig_tensor *x_zero, const ig_tensor *w,
                                     const ig_tensor *w_zero, const ig_tensor *bias)
{
    ig_graph *g = call->g;
    ig_convolution c = ig_onnx_convolution(call, x, w, bias);
    x_zero = x_zero ? ig_as_scalar(g, x_zero, "x_zero_point") : NULL;
    w_zero = w_zero ? ig_broadcast_quantization(g, w_zero, w, 0, 0) : NULL;
    c.weights = ig_without_zero_point(g, c.weights, w_zero);
    return ig_convolve(g, ig_without_zero_point(g, x, x_zero), &c);
}

static const ig_tensor *lower_matmul_integer(ig_call *call)
{
    const ig_tensor *const *in = call->inputs;
    return integer_matmul(call->g, in[0], in[2], in[1], in[3]);
}

static const ig_tensor *lower_conv_integer(ig_call *call)
{
    const ig_tensor *const *in = call->inputs;
    return integer_conv(call, in[0], in[2], in[1], in[3], NULL);
}

/* The inputs of the QLinear operators. */
enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };

static const ig_tensor *requantize(const ig_call *call, const ig_tensor *sums,
                                   const ig_tensor *a_scale, const ig_tensor *b_scale)
{
    ig_graph *g = call->g;
    ig_expect_float(g, a_scale, "a scale");
    const ig_tensor *scale = ig_widen(g, a_scale);
    scale = ig_mul(g, scale, ig_widen(g, b_scale));
    scale = ig_div(g, scale, ig_widen(g, per_row(g, call->inputs[Y_SCALE])));
    scale = ig_broadcast(g, ig_full_precision(scale), sums->rank, sums->sizes);
    const ig_tensor *scaled = ig_mul(g, ig_cast(g, sums, scale->type), scale);
    return ig_quantize_scaled(g, scaled, per_row(g, call->inputs[Y_ZERO]));
}

static const ig_tensor *lower_qlinear_matmul(ig_call *call)
{
    const ig_tensor *const *in = call->inputs;
    const ig_tensor *sums = integer_matmul(call->g, in[A], in[A_ZERO], in[B], in[B_ZERO]);
    return requantize(call, sums, per_row(call->g, in[A_SCALE]), in[B_SCALE]);
}

static const ig_tensor *lower_qlinear_conv(ig_call *call)
{
    const ig_tensor *const *in = call->inputs;
    const ig_tensor *sums = integer_conv(call, in[A], in[A_ZERO], in[B], in[B_ZERO], in[BIAS]);
    const ig_tensor *x_scale = ig_as_scalar(call->g, in[A_SCALE], "x_scale");
    return requantize(call, sums, x_scale,
                      ig_broadcast_quantization(call->g, in[B_SCALE], sums, 1, 0));
}

/* clang-format off */
const ig_operator ig_onnx_quantized[] = {
    {"ConvInteger", 10, lower_conv_integer, {2, 4}, .attributes = IG_CONV_ATTRIBUTES},
    {"DequantizeLinear", 10, lower_dequantize, {2, 3},
     .attributes = "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", 11, lower_dynamic_quantize, {1, 1}, 3, .takes = IG_TAKES_FLOATS},
    {"MatMulInteger", 10, lower_matmul_integer, .inputs = {2, 4}},
    {"QLinearConv", 10, lower_qlinear_conv, {8, 9}, .attributes = IG_CONV_ATTRIBUTES},
    {"QLinearMatMul", 10, lower_qlinear_matmul, .inputs = {8, 8}},
    {"QuantizeLinear", 10, lower_quantize, {2, 3},
     .attributes = "axis block_size output_dtype precision saturate"},
    {0}
};
/* clang-format on */
