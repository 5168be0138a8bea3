/* Element-wise operators: arithmetic, comparisons, activations and casts. */
#include "ops/elementwise.h"

#include <float.h>
#include <math.h>

#include "ops/narrow.h"
#include "ops/onnx/table.h"
#include "ops/serial.h"

static const ig_tensor *lower_unary(ig_call *call)
{
    return ig_unary(call->g, (ig_op)call->op->variant, call->inputs[0]);
}

/* Any number of operands, combined from the left. */
static const ig_tensor *lower_binary(ig_call *call)
{
    const ig_tensor *result = call->inputs[0];
    for (size_t i = 1; i < call->node->inputs.count; i++)
        result = ig_binary(call->g, (ig_op)call->op->variant, result, call->inputs[i]);
    return result;
}

static const ig_tensor *lower_swapped(ig_call *call)
{
    return ig_binary(call->g, (ig_op)call->op->variant, call->inputs[1], call->inputs[0]);
}

static const ig_tensor *lower_logical(ig_call *call)
{
    if (call->inputs[0]->type != INGOT_BOOL)
        ig_invalid(call->g, "the input must be bool, not %s",
                   ingot_type_name(call->inputs[0]->type));
    return call->op->variant == IG_OP_NOT ? lower_unary(call) : lower_binary(call);
}

static const ig_tensor *lower_mean(ig_call *call)
{
    return ig_binary_number(call->g, IG_OP_DIV, lower_binary(call),
                            (double)call->node->inputs.count);
}

static const ig_tensor *lower_function(ig_call *call)
{
    ig_activation a = ig_onnx_default_activation((ig_function)call->op->variant);
    bool is_shrink = a.function == IG_FN_SHRINK;
    const char *second = a.function == IG_FN_SELU ? "gamma" : "beta";
    if (a.function == IG_FN_SELU && call->node->type->version < 6)
        a = (ig_activation){IG_FN_SELU, 1.6732F, 1.0507F};
    a.alpha = ig_float_attribute(call, is_shrink ? "lambd" : "alpha", a.alpha);
    a.beta = ig_float_attribute(call, is_shrink ? "bias" : second, a.beta);
    if (ig_choice_attribute(call, "approximate", "none tanh", 0) == 1)
        a.function = IG_FN_GELU_TANH;
    return ig_activate(call->g, call->inputs[0], a);
}

ig_activation ig_onnx_default_activation(ig_function function)
{
    switch (function) {
    case IG_FN_SHRINK:
        return (ig_activation){function, 0.5, 0};
    case IG_FN_LEAKY_RELU:
        return (ig_activation){function, 0.01F, 0};
    case IG_FN_HARD_SIGMOID:
        return (ig_activation){function, 0.2F, 0.5};
    case IG_FN_SELU:
        return (ig_activation){function, 1.67326319217681884765625, 1.05070102214813232421875};
    default:
        return (ig_activation){function, 1, function == IG_FN_SCALED_TANH};
    }
}

static const ig_tensor *lower_prelu(ig_call *call)
{
    return ig_prelu(call->g, call->inputs[0], call->inputs[1]);
}

static const ig_tensor *lower_pow(ig_call *call)
{
    return ig_power(call->g, call->inputs[0], call->inputs[1]);
}

static const ig_tensor *lower_mod(ig_call *call)
{
    if (ig_flag_attribute(call, "fmod", false))
        return lower_binary(call);
    return ig_floor_remainder(call->g, call->inputs[0], call->inputs[1]);
}

static const ig_tensor *lower_bit_shift(ig_call *call)
{
    ig_need_attribute(call, "direction", IG_ATTRIBUTE_STRING);
    ig_op op = ig_choice_attribute(call, "direction", "LEFT RIGHT", 0) ? IG_OP_SHR : IG_OP_SHL;
    return ig_binary(call->g, op, call->inputs[0], call->inputs[1]);
}

static const ig_tensor *lower_is_inf(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    bool negative = ig_flag_attribute(call, "detect_negative", true);
    bool positive = ig_flag_attribute(call, "detect_positive", true);
    if (!negative && !positive)
        return ig_filled(g, INGOT_BOOL, 0, x->rank, x->sizes);
    return ig_binary_number(g, IG_OP_EQ, negative && positive ? ig_unary(g, IG_OP_ABS, x) : x,
                            positive ? INFINITY : -INFINITY);
}

static const ig_tensor *lower_clip_attributes(ig_call *call)
{
    return ig_between(call->g, call->inputs[0], ig_float_attribute(call, "min", -FLT_MAX),
                      ig_float_attribute(call, "max", FLT_MAX));
}

/* A bound that is omitted is the end of the type's finite range, which stops an infinity. */
static const ig_tensor *lower_clip(ig_call *call)
{
    static const double largest[] = {[INGOT_FLOAT32] = FLT_MAX,
                                     [INGOT_FLOAT16] = IG_FLOAT16_MAX,
                                     [INGOT_BFLOAT16] = 0x1.fep127,
                                     [INGOT_FLOAT64] = DBL_MAX};
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    for (int is_max = 0; is_max < 2; is_max++) {
        ig_op op = is_max ? IG_OP_MIN : IG_OP_MAX;
        const ig_tensor *bound = call->inputs[1 + is_max];
        if (bound)
            x = ig_binary(g, op, x, ig_as_scalar(g, bound, is_max ? "max" : "min"));
        else if (ig_type_is_float(x->type))
            x = ig_binary_number(g, op, x, is_max ? largest[x->type] : -largest[x->type]);
    }
    return x;
}

static const ig_tensor *lower_where(ig_call *call)
{
    return ig_where(call->g, call->inputs[0], call->inputs[1], call->inputs[2]);
}

static const ig_tensor *lower_cast(ig_call *call)
{
    bool is_like = call->node->inputs.count == 2;
    ig_narrow narrow =
        is_like ? ig_onnx_narrow_input(call, 1) : ig_narrow_of(ig_int_attribute(call, "to", 0));
    if (narrow)
        return ig_round_to_narrow(
            call->g, call->inputs[0], narrow, ig_flag_attribute(call, "saturate", true),
            (ig_power_rounding)ig_choice_attribute(call, "round_mode", "up down nearest", 0));
    ingot_type type = is_like ? call->inputs[1]->type : ig_onnx_type_attribute(call, "to", 0);
    return ig_cast(call->g, call->inputs[0], type);
}

static const ig_tensor *lower_bit_cast(ig_call *call)
{
    ig_graph *g = call->g;
    ig_narrow from = ig_onnx_narrow_input(call, 0),
              to = ig_narrow_of(ig_int_attribute(call, "to", 0));
    if ((from ? ig_describe_narrow(from)->bits : 8) != (to ? ig_describe_narrow(to)->bits : 8))
        ig_invalid(g, "the two types differ in size");
    const ig_tensor *x = from ? ig_encode_narrow(g, call->inputs[0], from) : call->inputs[0];
    x = ig_reinterpret(g, x, to ? INGOT_UINT8 : ig_onnx_type_attribute(call, "to", 0));
    return to ? ig_decode_narrow(g, x, to) : x;
}

static const ig_tensor *lower_identity(ig_call *call)
{
    return call->inputs[0];
}

/* clang-format off */
#define UNARY(name, since, op) \
    {name, since, lower_unary, {1, 1}, .variant = (op), .takes = IG_TAKES_SCORES}
#define BINARY(name, since, lower, op) \
    {name, since, lower, {2, 2}, .variant = (op), .takes = IG_TAKES_SCORES}
#define FUNCTION(name, since, function, names) \
    {name, since, lower_function, {1, 1}, .attributes = (names), .variant = (function)}

const ig_operator ig_onnx_elementwise[] = {
    UNARY("Abs", 1, IG_OP_ABS),
    UNARY("BitwiseNot", 18, IG_OP_NOT),
    UNARY("Ceil", 1, IG_OP_CEIL),
    UNARY("Cos", 7, IG_OP_COS),
    UNARY("Erf", 9, IG_OP_ERF),
    UNARY("Exp", 1, IG_OP_EXP),
    UNARY("Floor", 1, IG_OP_FLOOR),
    UNARY("IsNaN", 9, IG_OP_IS_NAN),
    UNARY("Log", 1, IG_OP_LOG),
    UNARY("Neg", 1, IG_OP_NEG),
    UNARY("Round", 11, IG_OP_ROUND),
    UNARY("Sigmoid", 1, IG_OP_SIGMOID),
    UNARY("Sin", 7, IG_OP_SIN),
    UNARY("Sqrt", 1, IG_OP_SQRT),
    UNARY("Tanh", 1, IG_OP_TANH),

    BINARY("Add", 7, lower_binary, IG_OP_ADD),
    BINARY("And", 7, lower_logical, IG_OP_AND),
    BINARY("BitwiseAnd", 18, lower_binary, IG_OP_AND),
    BINARY("BitwiseOr", 18, lower_binary, IG_OP_OR),
    BINARY("BitwiseXor", 18, lower_binary, IG_OP_XOR),
    BINARY("Div", 7, lower_binary, IG_OP_DIV),
    BINARY("Equal", 7, lower_binary, IG_OP_EQ),
    BINARY("Greater", 7, lower_swapped, IG_OP_LT),
    BINARY("GreaterOrEqual", 12, lower_swapped, IG_OP_LE),
    BINARY("Less", 7, lower_binary, IG_OP_LT),
    BINARY("LessOrEqual", 12, lower_binary, IG_OP_LE),
    BINARY("Mul", 7, lower_binary, IG_OP_MUL),
    BINARY("Or", 7, lower_logical, IG_OP_OR),
    BINARY("Sub", 7, lower_binary, IG_OP_SUB),
    BINARY("Xor", 7, lower_logical, IG_OP_XOR),

    FUNCTION("Acos", 7, IG_FN_ACOS, ""),
    FUNCTION("Acosh", 9, IG_FN_ACOSH, ""),
    FUNCTION("Affine", 1, IG_FN_AFFINE, "alpha beta"),
    FUNCTION("Asin", 7, IG_FN_ASIN, ""),
    FUNCTION("Asinh", 9, IG_FN_ASINH, ""),
    FUNCTION("Atan", 7, IG_FN_ATAN, ""),
    FUNCTION("Atanh", 9, IG_FN_ATANH, ""),
    FUNCTION("Celu", 12, IG_FN_CELU, "alpha"),
    FUNCTION("Cosh", 9, IG_FN_COSH, ""),
    FUNCTION("Elu", 1, IG_FN_ELU, "alpha"),
    FUNCTION("Gelu", 20, IG_FN_GELU, "approximate"),
    FUNCTION("HardSigmoid", 1, IG_FN_HARD_SIGMOID, "alpha beta"),
    FUNCTION("HardSwish", 14, IG_FN_HARD_SWISH, ""),
    FUNCTION("LeakyRelu", 1, IG_FN_LEAKY_RELU, "alpha"),
    FUNCTION("Mish", 18, IG_FN_MISH, ""),
    FUNCTION("Reciprocal", 1, IG_FN_RECIPROCAL, ""),
    FUNCTION("Relu", 1, IG_FN_RELU, ""),
    FUNCTION("ScaledTanh", 1, IG_FN_SCALED_TANH, "alpha beta"),
    FUNCTION("Selu", 1, IG_FN_SELU, "alpha gamma"),
    FUNCTION("Shrink", 9, IG_FN_SHRINK, "bias lambd"),
    FUNCTION("Sign", 9, IG_FN_SIGN, ""),
    FUNCTION("Sinh", 9, IG_FN_SINH, ""),
    FUNCTION("Softplus", 1, IG_FN_SOFTPLUS, ""),
    FUNCTION("Softsign", 1, IG_FN_SOFTSIGN, ""),
    FUNCTION("Swish", 24, IG_FN_SWISH, "alpha"),
    FUNCTION("Tan", 7, IG_FN_TAN, ""),
    FUNCTION("ThresholdedRelu", 1, IG_FN_THRESHOLDED_RELU, "alpha"),

    {"BitCast", 26, lower_bit_cast, {1, 1}, .attributes = "to"},
    {"BitShift", 11, lower_bit_shift, {2, 2}, .attributes = "direction"},
    {"Cast", 6, lower_cast, {1, 1}, .attributes = "to saturate round_mode",
     .takes = IG_TAKES_SCORES},
    {"CastLike", 15, lower_cast, {2, 2}, .attributes = "saturate round_mode"},
    {"Clip", 1, lower_clip_attributes, {1, 1}, .attributes = "min max"},
    {"Clip", 11, lower_clip, .inputs = {1, 3}},
    {"Identity", 1, lower_identity, {1, 1}, .takes = IG_TAKES_SEQUENCES},
    {"IsInf", 10, lower_is_inf, {1, 1}, .attributes = "detect_negative detect_positive",
     .takes = IG_TAKES_FLOATS},
    {"Max", 1, lower_binary, {1, IG_MANY}, .variant = IG_OP_MAX, .takes = IG_TAKES_SCORES},
    {"Mean", 1, lower_mean, {1, IG_MANY}, .variant = IG_OP_ADD, .takes = IG_TAKES_FLOATS},
    {"Min", 1, lower_binary, {1, IG_MANY}, .variant = IG_OP_MIN},
    {"Mod", 10, lower_mod, {2, 2}, .attributes = "fmod", .variant = IG_OP_REM},
    {"Not", 1, lower_logical, {1, 1}, .variant = IG_OP_NOT, .takes = IG_TAKES_SCORES},
    {"Pow", 7, lower_pow, .inputs = {2, 2}},
    {"PRelu", 7, lower_prelu, .inputs = {2, 2}},
    {"Sum", 1, lower_binary, {1, IG_MANY}, .variant = IG_OP_ADD},
    {"Where", 9, lower_where, .inputs = {3, 3}, .takes = IG_TAKES_SCORES},
    {0}
};
/* clang-format on */
