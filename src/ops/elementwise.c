/* Activations and other element-wise functions, in numerically stable forms. */
#include "ops/elementwise.h"

#include <math.h>

/* Past this, x * x + 1 equals x * x even in float64. */
#define LARGE 0x1p28

static const ig_tensor *is_negative(ig_graph *g, const ig_tensor *x)
{
    return ig_binary_number(g, IG_OP_LT, x, 0);
}

static const ig_tensor *with_sign_of(ig_graph *g, const ig_tensor *x, const ig_tensor *magnitude)
{
    const ig_tensor *negated = ig_unary(g, IG_OP_NEG, magnitude);
    return ig_where(g, is_negative(g, x), negated, magnitude);
}

/* Zeros and NaN stay as they are. */
static const ig_tensor *sign(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *is_positive = ig_number_binary(g, IG_OP_LT, 0, x);
    const ig_tensor *rest = ig_number_where(g, is_positive, 1, x);
    return ig_number_where(g, is_negative(g, x), -1, rest);
}

static const ig_tensor *shrink(ig_graph *g, const ig_tensor *x, double threshold, double bias)
{
    const ig_tensor *real = ig_type_is_float(x->type) ? x : ig_cast(g, x, INGOT_FLOAT64);
    const ig_tensor *is_above = ig_number_binary(g, IG_OP_LT, threshold, real);
    const ig_tensor *is_below = ig_binary_number(g, IG_OP_LT, real, -threshold);
    const ig_tensor *rest = ig_where_number(g, is_above, ig_plus(g, real, -bias), 0);
    const ig_tensor *y = ig_where(g, is_below, ig_plus(g, real, bias), rest);
    return ig_cast(g, y, x->type);
}

/* sqrt(1 - x * x), factored so that it stays accurate near 1. */
static const ig_tensor *sqrt_one_minus_square(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *less = ig_number_binary(g, IG_OP_SUB, 1, x);
    return ig_unary(g, IG_OP_SQRT, ig_mul(g, less, ig_plus(g, x, 1)));
}

/* exp(x) / 2, which is finite a little further than exp(x) is. */
static const ig_tensor *half_exp(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *root = ig_unary(g, IG_OP_EXP, ig_times(g, x, 0.5));
    return ig_mul(g, ig_times(g, root, 0.5), root);
}

static const ig_tensor *hyperbolic_sine(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *size = ig_unary(g, IG_OP_ABS, x), *grown = ig_unary(g, IG_OP_EXPM1, size);
    const ig_tensor *near =
        ig_times(g, ig_add(g, grown, ig_div(g, grown, ig_plus(g, grown, 1))), 0.5);
    const ig_tensor *far = half_exp(g, size);
    return with_sign_of(g, x, ig_where(g, ig_binary_number(g, IG_OP_LT, size, 20), near, far));
}

static const ig_tensor *hyperbolic_cosine(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *half = half_exp(g, ig_unary(g, IG_OP_ABS, x));
    return ig_add(g, half, ig_number_binary(g, IG_OP_DIV, 0.25, half));
}

/* log(1 + excess), or its limit log(2 x) where x is large. */
static const ig_tensor *inverse_hyperbolic(ig_graph *g, const ig_tensor *x, const ig_tensor *excess)
{
    const ig_tensor *near = ig_unary(g, IG_OP_LOG1P, excess);
    const ig_tensor *far = ig_plus(g, ig_unary(g, IG_OP_LOG, x), M_LN2);
    return ig_where(g, ig_binary_number(g, IG_OP_LT, x, LARGE), near, far);
}

static const ig_tensor *inverse_sinh(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *size = ig_unary(g, IG_OP_ABS, x), *square = ig_mul(g, x, x);
    const ig_tensor *root = ig_unary(g, IG_OP_SQRT, ig_plus(g, square, 1));
    const ig_tensor *excess = ig_add(g, size, ig_div(g, square, ig_plus(g, root, 1)));
    return with_sign_of(g, x, inverse_hyperbolic(g, size, excess));
}

static const ig_tensor *inverse_cosh(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *less = ig_plus(g, x, -1), *less_root = ig_unary(g, IG_OP_SQRT, less);
    const ig_tensor *root = ig_mul(g, less_root, ig_unary(g, IG_OP_SQRT, ig_plus(g, x, 1)));
    return inverse_hyperbolic(g, x, ig_add(g, less, root));
}

static const ig_tensor *inverse_tanh(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *size = ig_unary(g, IG_OP_ABS, x);
    const ig_tensor *ratio = ig_div(g, size, ig_number_binary(g, IG_OP_SUB, 1, size));
    return with_sign_of(g, x, ig_times(g, ig_unary(g, IG_OP_LOG1P, ig_times(g, ratio, 2)), 0.5));
}

static const ig_tensor *softplus(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *decay =
        ig_unary(g, IG_OP_EXP, ig_unary(g, IG_OP_NEG, ig_unary(g, IG_OP_ABS, x)));
    const ig_tensor *rest = ig_unary(g, IG_OP_LOG1P, decay);
    return ig_add(g, ig_binary_number(g, IG_OP_MAX, x, 0), rest);
}

static const ig_tensor *gelu(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *error = ig_unary(g, IG_OP_ERF, ig_times(g, x, M_SQRT1_2));
    return ig_mul(g, x, ig_times(g, ig_plus(g, error, 1), 0.5));
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u. */
static const ig_tensor *gelu_tanh(ig_graph *g, const ig_tensor *x)
{
    const double scale = 2 * M_2_SQRTPI * M_SQRT1_2;
    const ig_tensor *factor = ig_plus(g, ig_times(g, ig_mul(g, x, x), scale * 0.044715), scale);
    return ig_mul(g, x, ig_unary(g, IG_OP_SIGMOID, ig_mul(g, x, factor)));
}

static const ig_tensor *hard_sigmoid(ig_graph *g, const ig_tensor *x, double alpha, double beta)
{
    return ig_between(g, ig_plus(g, ig_times(g, x, alpha), beta), 0, 1);
}

const ig_tensor *ig_elu(ig_graph *g, const ig_tensor *x, double alpha, double rate)
{
    const ig_tensor *curve = ig_times(g, ig_unary(g, IG_OP_EXPM1, ig_times(g, x, rate)), alpha);
    return ig_where(g, is_negative(g, x), curve, x);
}

static bool is_part_of_spectrum(const ig_value *v)
{
    while (v->kind == IG_VIEW || ig_is_map(v, IG_OP_CAST))
        v = v->args[0];
    return v->kind == IG_FFT;
}

/* ONNX has no atan2, so a model takes a bin's phase as atan(imaginary / real). Only rounding
 * decides whether an empty bin is exactly zero, and so whether that is NaN. Its phase is 0 here. */
static const ig_tensor *arc_tangent(ig_graph *g, const ig_tensor *x)
{
    const ig_value *v = x->value;
    if (ig_is_map(v, IG_OP_DIV) && is_part_of_spectrum(v->args[0]) &&
        is_part_of_spectrum(v->args[1])) {
        const ig_tensor *imaginary = ig_wrap(g, v->args[0], x->rank, x->sizes, x->order);
        x = ig_where(g, ig_binary_number(g, IG_OP_EQ, imaginary, 0), imaginary, x);
    }
    return ig_binary_number(g, IG_OP_ATAN2, x, 1);
}

static const ig_tensor *with_parameters(ig_graph *g, const ig_tensor *x, ig_activation a)
{
    switch (a.function) {
    case IG_FN_SHRINK:
        return shrink(g, x, a.alpha, a.beta);
    case IG_FN_AFFINE:
        return ig_plus(g, ig_times(g, x, a.alpha), a.beta);
    case IG_FN_SCALED_TANH:
        return ig_times(g, ig_unary(g, IG_OP_TANH, ig_times(g, x, a.beta)), a.alpha);
    case IG_FN_HARD_SIGMOID:
        return hard_sigmoid(g, x, a.alpha, a.beta);
    case IG_FN_SWISH:
        return ig_mul(g, x, ig_unary(g, IG_OP_SIGMOID, ig_times(g, x, a.alpha)));
    case IG_FN_LEAKY_RELU:
        return ig_prelu(g, x, ig_number(g, x->type, a.alpha));
    case IG_FN_THRESHOLDED_RELU:
        return ig_where_number(g, ig_number_binary(g, IG_OP_LT, a.alpha, x), x, 0);
    case IG_FN_SELU:
        return ig_times(g, ig_elu(g, x, a.alpha, 1), a.beta);
    default:
        return ig_elu(g, x, a.alpha, a.function == IG_FN_CELU ? 1 / a.alpha : 1);
    }
}

const ig_tensor *ig_activate(ig_graph *g, const ig_tensor *x, ig_activation activation)
{
    if (activation.function >= IG_FN_RECIPROCAL || x->type == INGOT_BOOL)
        ig_expect_float(g, x, "the input");
    switch (activation.function) {
    case IG_FN_SIGN:
        return sign(g, x);
    case IG_FN_RELU:
        return ig_binary_number(g, IG_OP_MAX, x, 0);
    case IG_FN_RECIPROCAL:
        return ig_number_binary(g, IG_OP_DIV, 1, x);
    case IG_FN_TAN: {
        const ig_tensor *sine = ig_unary(g, IG_OP_SIN, x);
        return ig_div(g, sine, ig_unary(g, IG_OP_COS, x));
    }
    case IG_FN_ASIN:
        return ig_binary(g, IG_OP_ATAN2, x, sqrt_one_minus_square(g, x));
    case IG_FN_ACOS:
        return ig_binary(g, IG_OP_ATAN2, sqrt_one_minus_square(g, x), x);
    case IG_FN_ATAN:
        return arc_tangent(g, x);
    case IG_FN_SINH:
        return hyperbolic_sine(g, x);
    case IG_FN_COSH:
        return hyperbolic_cosine(g, x);
    case IG_FN_TANH:
        return ig_unary(g, IG_OP_TANH, x);
    case IG_FN_ASINH:
        return inverse_sinh(g, x);
    case IG_FN_ACOSH:
        return inverse_cosh(g, x);
    case IG_FN_ATANH:
        return inverse_tanh(g, x);
    case IG_FN_SIGMOID:
        return ig_unary(g, IG_OP_SIGMOID, x);
    case IG_FN_SOFTPLUS:
        return softplus(g, x);
    case IG_FN_SOFTSIGN:
        return ig_div(g, x, ig_plus(g, ig_unary(g, IG_OP_ABS, x), 1));
    case IG_FN_MISH:
        return ig_mul(g, x, ig_unary(g, IG_OP_TANH, softplus(g, x)));
    case IG_FN_GELU:
        return gelu(g, x);
    case IG_FN_GELU_TANH:
        return gelu_tanh(g, x);
    case IG_FN_HARD_SWISH:
        return ig_mul(g, x, hard_sigmoid(g, x, 1.0 / 6, 0.5));
    default:
        return with_parameters(g, x, activation);
    }
}

const ig_tensor *ig_add_row_bias(ig_graph *g, const ig_tensor *x, const ig_tensor *bias)
{
    if (!bias)
        return x;
    ig_expect_rank(g, x, "the input", 1, INGOT_MAX_RANK);
    ig_expect_shape(g, bias, "the bias", 1, x->sizes + x->rank - 1);
    return ig_add(g, x, bias);
}

const ig_tensor *ig_prelu(ig_graph *g, const ig_tensor *x, const ig_tensor *slope)
{
    const ig_tensor *scaled = ig_mul(g, x, ig_broadcast(g, slope, x->rank, x->sizes));
    return ig_where(g, is_negative(g, x), scaled, x);
}

const ig_tensor *ig_power(ig_graph *g, const ig_tensor *base, const ig_tensor *exponent)
{
    if (base->type == exponent->type)
        return ig_binary(g, IG_OP_POW, base, exponent);
    bool is_integer = !ig_type_is_float(base->type);
    const ig_tensor *whole = NULL, *whole_exponent = NULL;
    if (is_integer) {
        whole_exponent = ig_cast(g, exponent, base->type);
        whole = ig_binary(g, IG_OP_POW, base, whole_exponent);
        if (!ig_type_is_float(exponent->type))
            return whole;
    }
    ingot_type common = ig_compute_type(is_integer ? exponent->type : base->type);
    const ig_tensor *real_base = ig_cast(g, base, common);
    const ig_tensor *real = ig_binary(g, IG_OP_POW, real_base, ig_cast(g, exponent, common));
    real = ig_cast(g, real, base->type);
    if (!is_integer)
        return real;
    /* A float power may fall just short of the exact integer, and truncation would then lose one.
     */
    const ig_tensor *is_whole =
        ig_binary(g, IG_OP_EQ, ig_cast(g, whole_exponent, exponent->type), exponent);
    return ig_where(g, is_whole, whole, real);
}

/* Whether the quotient that left this remainder was rounded up, as a negative one is by DIV. */
static const ig_tensor *was_rounded_up(ig_graph *g, const ig_tensor *rest, const ig_tensor *divisor)
{
    const ig_tensor *is_below = is_negative(g, rest);
    const ig_tensor *is_above = ig_number_binary(g, IG_OP_LT, 0, rest);
    return ig_where(g, is_negative(g, divisor), is_above, is_below);
}

const ig_tensor *ig_floor_remainder(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    const ig_tensor *rest = ig_binary(g, IG_OP_REM, a, b);
    if (!ig_type_is_signed(a->type))
        return rest;
    const ig_tensor *has_wrong_sign = was_rounded_up(g, rest, b);
    return ig_where(g, has_wrong_sign, ig_add(g, rest, b), rest);
}

/* For floats floor(a / b) would not do: 1 / 0.1 rounds up to 10. */
const ig_tensor *ig_floor_quotient(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    const ig_tensor *plain = ig_div(g, a, b), *rest = ig_binary(g, IG_OP_REM, a, b);
    const ig_tensor *excess = ig_cast(g, was_rounded_up(g, rest, b), a->type);
    if (!ig_type_is_float(a->type))
        return ig_sub(g, plain, excess);
    const ig_tensor *whole = ig_unary(g, IG_OP_ROUND, ig_div(g, ig_sub(g, a, rest), b));
    whole = ig_sub(g, whole, excess);
    return ig_where(g, ig_binary_number(g, IG_OP_EQ, b, 0), plain, whole);
}

const ig_tensor *ig_saturate(ig_graph *g, const ig_tensor *x, ingot_type type)
{
    double lowest = ig_scalar_cast(type, INGOT_FLOAT64, ig_scalar_identity(IG_OP_MAX, type)).real;
    double highest = ig_scalar_cast(type, INGOT_FLOAT64, ig_scalar_identity(IG_OP_MIN, type)).real;
    return ig_cast(g, ig_between(g, x, lowest, highest), type);
}
