/* Exponentials, logarithms, powers and trigonometric functions, with bounded errors.
 *
 * Drivers differ in whether they fuse a multiplication and an addition, and some simplify (x + a) -
 * a to x. So wherever a step must be exact, its factors are short enough for their product to fit a
 * float, and its rounding passes through integer operations.
 *
 * The polynomials are minimax fits over the stated intervals, weighted for the relative error of
 * the final result, with their coefficients listed from the constant term up. */
#include "kernels/transcendental.h"

#include <float.h>
#include <math.h>

#include "kernels/float_shorthand.h"
#include "kernels/integer_math.h"

#define LOG2_E 1.44269504F
#define PI 3.14159265F
/* The first has 15 bits, so that its product with any exponent is exact. */
#define LN2_HIGH 0.693145751953125F
#define LN2_LOW 1.42860682e-6F

/* NaN gives some value. */
static kir_val clamp(kir_builder *b, kir_val x, float low, float high)
{
    return kir_opf(b, KIR_FMIN, kir_opf(b, KIR_FMAX, x, low), high);
}

static kir_val has_bit(kir_builder *b, kir_val word, uint32_t bit)
{
    return kir_opk(b, KIR_EQ, kir_opk(b, KIR_AND, word, bit), bit);
}

/* The leading 12 bits. The product of two such numbers is exact. */
static kir_val head_of(kir_builder *b, kir_val x)
{
    return from_bits(b, kir_opk(b, KIR_AND, bits_of(b, x), 0xfffff000));
}

static kir_val horner(kir_builder *b, kir_val x, const float *terms, size_t count)
{
    kir_val sum = kir_float(b, terms[count - 1]);
    for (size_t i = count - 1; i-- > 0;)
        sum = mul_add(b, sum, x, kir_float(b, terms[i]));
    return sum;
}

#define POLYNOMIAL(b, x, terms) horner(b, x, terms, IG_COUNT(terms))

/* x + x^3 P(x^2). It is written as a product, which keeps the sign of a zero. */
static kir_val odd_series(kir_builder *b, kir_val x, const float *terms, size_t count)
{
    kir_val square = times(b, x, x);
    return times(b, x, mul_add(b, square, horner(b, square, terms, count), kir_float(b, 1)));
}

/* ---- Exponentials ---- */

/* An integer n in [-126, 127] as a float, and 2^n. */
typedef struct binade {
    kir_val exponent, scale;
} binade;

/* Adding 1.5 * 2^23 rounds x * factor to an integer, and leaves that in the sum's low bits. */
static binade nearest_binade(kir_builder *b, kir_val x, float factor)
{
    const float shifter = 0x1.8p23F;
    kir_val sum =
        scale_add(b, clamp(b, x, -126 / factor, 127 / factor), factor, kir_float(b, shifter));
    kir_val biased = kir_opk(b, KIR_ADD, bits_of(b, sum), EXPONENT_BIAS);
    return (binade){kir_opf(b, KIR_FSUB, from_bits(b, biased), shifter + EXPONENT_BIAS),
                    from_bits(b, kir_opk(b, KIR_SHL, biased, FRACTION_BITS))};
}

static kir_val after_binades(kir_builder *b, kir_val x, binade n)
{
    return scale_add(b, n.exponent, -LN2_LOW, scale_add(b, n.exponent, -LN2_HIGH, x));
}

/* EXP2 loses two ulp for each unit of its argument, so it gets only what is left of x after a
 * multiple of ln 2. That rest also carries NaN, overflow and underflow. */
static kir_val exponential(kir_builder *b, kir_val x)
{
    binade n = nearest_binade(b, x, LOG2_E);
    kir_val rest = kir_opf(b, KIR_FMUL, after_binades(b, x, n), LOG2_E);
    return times(b, kir_op1(b, KIR_EXP2, rest), n.scale);
}

kir_val ig_gen_rough_exp(kir_builder *b, kir_val x)
{
    return kir_op1(b, KIR_EXP2, kir_opf(b, KIR_FMUL, x, LOG2_E));
}

kir_val ig_gen_rough_sigmoid(kir_builder *b, kir_val x)
{
    return reciprocal(b, kir_opf(b, KIR_FADD, ig_gen_rough_exp(b, negated(b, x)), 1));
}

static kir_val exponential_minus_one(kir_builder *b, kir_val x)
{
    /* (e^x - 1 - x) / x^2 on [-1, 1] */
    static const float terms[] = {0.50000006F,    0.166667134F,    0.0416662134F, 0.00833036285F,
                                  0.00138962257F, 0.000203667805F, 2.4725643e-05F};
    binade n = nearest_binade(b, x, LOG2_E);
    kir_val rest = after_binades(b, x, n);
    kir_val near = mul_add(b, times(b, rest, rest), POLYNOMIAL(b, rest, terms), rest);
    kir_val result = mul_add(b, near, n.scale, kir_opf(b, KIR_FSUB, n.scale, 1));
    result = constant_if(b, kir_opf(b, KIR_FLT, x, -20), -1, result);
    return kir_select(b, is_within(b, x, 0x1p-24F), x, result);
}

static kir_val sigmoid(kir_builder *b, kir_val x)
{
    return reciprocal(b, kir_opf(b, KIR_FADD, exponential(b, negated(b, x)), 1));
}

/* Here and in erf, EXP2's error grows only as its share of the result shrinks. */
static kir_val hyperbolic_tangent(kir_builder *b, kir_val x)
{
    /* on [0, 0.625] */
    static const float terms[] = {-0.333323419F, 0.133081838F, -0.0519482531F, 0.0151958037F};
    kir_val growth = kir_op1(b, KIR_EXP2, kir_opf(b, KIR_FMUL, magnitude_of(b, x), 2 * LOG2_E));
    kir_val far = scale_add(b, reciprocal(b, kir_opf(b, KIR_FADD, growth, 1)), -2, kir_float(b, 1));
    return kir_select(b, is_within(b, x, 0.625F), odd_series(b, x, terms, IG_COUNT(terms)),
                      flip_sign(b, far, bits_of(b, x)));
}

static kir_val error_function(kir_builder *b, kir_val x)
{
    /* erf(x) / x - 1 in x^2, on [0, 0.75] */
    static const float near_terms[] = {0.128379092F, -0.376119435F, 0.112738252F, -0.0263623837F,
                                       0.0041605155F};
    /* log2(1 - erf(x)) on [0.75, 4]; beyond that it keeps falling */
    static const float far_terms[] = {-0.00139739388F, -1.62107909F,  -0.931457758F,
                                      -0.136760473F,   0.0243357215F, -0.00205810089F};
    kir_val near = mul_add(b, x, POLYNOMIAL(b, times(b, x, x), near_terms), x);
    kir_val gap = kir_op1(b, KIR_EXP2, POLYNOMIAL(b, magnitude_of(b, x), far_terms));
    kir_val far = flip_sign(b, minus(b, kir_float(b, 1), gap), bits_of(b, x));
    return kir_select(b, is_within(b, x, 0.75F), near, far);
}

kir_val ig_gen_rough_one_plus(kir_builder *b, ig_op op, kir_val x)
{
    /* log2(1 - erf(x)) / x on [0, 4]; beyond that it keeps falling */
    static const float terms[] = {-1.62778246F, -0.919396639F, -0.146542281F, 0.0277210008F,
                                  -0.00241115666F};
    if (op == IG_OP_TANH)
        return kir_opf(b, KIR_FMUL, ig_gen_rough_sigmoid(b, kir_opf(b, KIR_FMUL, x, 2)), 2);
    kir_val size = magnitude_of(b, x);
    kir_val gap = kir_op1(b, KIR_EXP2, times(b, size, POLYNOMIAL(b, size, terms)));
    return kir_select(b, kir_opf(b, KIR_FLT, x, 0), gap, minus(b, kir_float(b, 2), gap));
}

/* ---- Logarithms and powers ---- */

/* x = mantissa * 2^exponent, with the mantissa between the square roots of 1/2 and 2. */
typedef struct centred {
    kir_val mantissa, exponent; /* a float and a word */
} centred;

/* For a positive, finite x. */
static centred centre(kir_builder *b, kir_val x)
{
    kir_val is_subnormal = kir_opf(b, KIR_FLT, x, FLT_MIN);
    kir_val bits = bits_of(b, kir_select(b, is_subnormal, kir_opf(b, KIR_FMUL, x, 0x1p24F), x));
    kir_val exponent =
        kir_opk(b, KIR_SSHR, kir_opk(b, KIR_SUB, bits, ig_float_bits(0.70710678F)), FRACTION_BITS);
    return (centred){
        from_bits(b, kir_op2(b, KIR_SUB, bits, kir_opk(b, KIR_SHL, exponent, FRACTION_BITS))),
        kir_select(b, is_subnormal, kir_opk(b, KIR_SUB, exponent, 24), exponent)};
}

/* log(x), given that x = (1 + offset) * 2^exponent if it is positive and finite. */
static kir_val finish_logarithm(kir_builder *b, kir_val x, kir_val offset, kir_val exponent)
{
    /* (log(1 + f) - f) / f^2 on [-0.293, 0.415] */
    static const float terms[] = {-0.499999911F, 0.333339483F, -0.250017822F, 0.199621513F,
                                  -0.165701091F, 0.149169251F, -0.143093601F, 0.0873943046F};
    kir_val n = kir_op1(b, KIR_SINT_TO_FLOAT, exponent);
    kir_val near = mul_add(b, times(b, offset, offset), POLYNOMIAL(b, offset, terms), offset);
    kir_val result = scale_add(b, n, LN2_HIGH, scale_add(b, n, LN2_LOW, near));
    kir_val at_edge = constant_if(b, kir_opf(b, KIR_FEQ, x, 0), -INFINITY, kir_float(b, NAN));
    return kir_select(b, is_positive(b, x), kir_select(b, is_within(b, x, INFINITY), result, x),
                      at_edge);
}

static kir_val logarithm(kir_builder *b, kir_val x)
{
    centred parts = centre(b, x);
    return finish_logarithm(b, x, kir_opf(b, KIR_FSUB, parts.mantissa, 1), parts.exponent);
}

/* 1 + x has lost the low bits of a small x, so it supplies only the exponent. */
static kir_val logarithm_of_one_plus(kir_builder *b, kir_val x)
{
    kir_val sum = kir_opf(b, KIR_FADD, x, 1);
    centred parts = centre(b, sum);
    kir_val scale = power_of_two(b, kir_op2(b, KIR_SUB, kir_word(b, 0), parts.exponent));
    kir_val offset = kir_select(b, is_within(b, x, 0x1p23F),
                                mul_add(b, x, scale, kir_opf(b, KIR_FSUB, scale, 1)),
                                kir_opf(b, KIR_FSUB, parts.mantissa, 1));
    return kir_select(b, is_within(b, x, 0x1p-24F), x,
                      finish_logarithm(b, sum, offset, parts.exponent));
}

/* A number as the sum of a 12-bit head and a small tail. */
typedef struct extended {
    kir_val head, tail;
} extended;

/* log2(x) to about 29 bits, as 2 / ln 2 * atanh(s) with s = (m - 1) / (m + 1). */
static extended extended_log2(kir_builder *b, kir_val x)
{
    const float slope_head = 2.884765625F, slope_tail = 6.24456778e-4F; /* 2 / ln 2 */
    /* (2 / ln 2) (atanh(s) - s) / s^3 in s^2, on [0, 0.1716] */
    static const float terms[] = {0.961796701F, 0.577078819F, 0.411927283F, 0.336489737F};
    centred parts = centre(b, x);
    kir_val above = kir_opf(b, KIR_FSUB, parts.mantissa, 1);
    kir_val below = kir_opf(b, KIR_FADD, parts.mantissa, 1), inverse = reciprocal(b, below);
    kir_val s_head = head_of(b, times(b, above, inverse)), below_head = head_of(b, below);
    kir_val below_tail = minus(b, parts.mantissa, kir_opf(b, KIR_FSUB, below_head, 1));
    kir_val residual = mul_add(b, negated(b, s_head), below_tail,
                               mul_add(b, negated(b, s_head), below_head, above));
    kir_val s_tail = times(b, residual, inverse), s = plus(b, s_head, s_tail);

    kir_val square = times(b, s, s);
    kir_val curve = mul_add(b, square, POLYNOMIAL(b, square, terms), kir_float(b, slope_tail));
    kir_val minor = mul_add(b, s, curve, kir_opf(b, KIR_FMUL, s_tail, slope_head));
    kir_val major = kir_opf(b, KIR_FMUL, s_head, slope_head);
    kir_val whole = kir_op1(b, KIR_SINT_TO_FLOAT, parts.exponent);
    kir_val head = head_of(b, plus(b, whole, plus(b, major, minor)));
    return (extended){head, plus(b, plus(b, minus(b, whole, head), major), minor)};
}

/* x^y for a positive, finite x. */
static kir_val positive_power(kir_builder *b, kir_val x, kir_val y)
{
    extended log = extended_log2(b, x);
    y = clamp(b, y, -0x1p40F, 0x1p40F); /* enough to overflow with any base but 1 */
    kir_val y_head = head_of(b, y), major = times(b, y_head, log.head);
    kir_val minor = mul_add(b, minus(b, y, y_head), log.head, times(b, y, log.tail));
    binade n = nearest_binade(b, plus(b, major, minor), 1);
    return times(b, kir_op1(b, KIR_EXP2, plus(b, minus(b, major, n.exponent), minor)), n.scale);
}

static kir_val is_whole(kir_builder *b, kir_val x)
{
    return kir_op2(b, KIR_FEQ, kir_op1(b, KIR_FLOOR, x), x);
}

static kir_val general_power(kir_builder *b, kir_val x, kir_val y)
{
    kir_val size = magnitude_of(b, x), is_zero = kir_opf(b, KIR_FEQ, x, 0);
    kir_val is_regular = kir_and(b, is_within(b, x, INFINITY), kir_op1(b, KIR_NOT, is_zero));
    kir_val is_huge = kir_op2(b, KIR_XOR, is_zero, is_positive(b, y));
    kir_val result = kir_select(b, is_regular, positive_power(b, size, y),
                                constant_if(b, is_huge, INFINITY, kir_float(b, 0)));

    kir_val is_fraction = kir_op1(b, KIR_NOT, is_whole(b, y));
    kir_val is_even = is_whole(b, kir_opf(b, KIR_FMUL, y, 0.5F));
    result = kir_select(b, kir_op2(b, KIR_OR, is_fraction, is_even), result,
                        flip_sign(b, result, bits_of(b, x)));

    kir_val is_complex = kir_and(b, kir_and(b, is_regular, is_fraction), kir_opf(b, KIR_FLT, x, 0));
    kir_val has_nan = kir_op2(b, KIR_OR, kir_op1(b, KIR_IS_NAN, x), kir_op1(b, KIR_IS_NAN, y));
    result = constant_if(b, kir_op2(b, KIR_OR, is_complex, has_nan), NAN, result);
    kir_val is_one = kir_op2(b, KIR_OR, kir_opf(b, KIR_FEQ, x, 1), kir_opf(b, KIR_FEQ, y, 0));
    return constant_if(b, is_one, 1, result);
}

static kir_val power(kir_builder *b, kir_val x, kir_val y)
{
    float exponent;
    if (!get_constant(b, y, &exponent))
        return general_power(b, x, y);
    if (fabsf(exponent) == 0.5F) {
        /* Unlike a square root, pow gives plus infinity and plus zero for the negative ones. */
        kir_val is_complex = kir_and(b, kir_opf(b, KIR_FLT, x, 0), is_within(b, x, INFINITY));
        kir_val root = constant_if(b, is_complex, NAN, kir_op1(b, KIR_SQRT, magnitude_of(b, x)));
        return exponent < 0 ? reciprocal(b, root) : root;
    }
    if (exponent != floorf(exponent) || exponent < -2 || exponent > 4)
        return general_power(b, x, y);
    kir_val factor = exponent < 0 ? reciprocal(b, x) : x, result = kir_float(b, 1);
    for (int i = 0; i < (int)fabsf(exponent); i++)
        result = i == 0 ? factor : times(b, result, factor);
    return result;
}

/* ---- Angles ---- */

/* The fractional part of |x| / 2 pi in 64 bits, for |x| of at least 1/2. Only a window of the bits
 * of 1 / 2 pi matters: those before it give whole turns, and those after it too little. */
static ig_reg fraction_of_turn(kir_builder *b, kir_val x)
{
    /* 1 / 2 pi, from its whole part on */
    static const uint32_t digits[] = {0,          0x28be60db, 0x9391054a, 0x7f09d5f4,
                                      0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea};
    float_parts parts = parts_of(b, x);
    kir_val start = kir_opk(b, KIR_SUB, parts.field, EXPONENT_BIAS + FRACTION_BITS - 32);
    kir_val words[4], window[3];
    for (size_t i = 0; i < IG_COUNT(words); i++) {
        words[i] = kir_word(b, digits[i]);
        for (uint32_t skip = 1; skip <= IG_COUNT(digits) - IG_COUNT(words); skip++)
            words[i] = kir_select(b, kir_opk(b, KIR_ULT, start, 32 * skip), words[i],
                                  kir_word(b, digits[i + skip]));
    }
    for (size_t i = 0; i < IG_COUNT(window); i++)
        window[i] = ig_gen_funnel_left(b, words[i], words[i + 1], kir_opk(b, KIR_AND, start, 31));
    kir_val zero = kir_word(b, 0);
    ig_reg product = ig_gen_integer_op(b, IG_OP_MUL, false, (ig_reg){parts.significand, zero},
                                       (ig_reg){window[1], window[0]});
    return ig_gen_integer_op(
        b, IG_OP_ADD, false, product,
        (ig_reg){kir_op2(b, KIR_MUL_HIGH, parts.significand, window[2]), zero});
}

static kir_val sine_or_cosine(kir_builder *b, bool is_cosine, kir_val x)
{
    /* both on [0, pi / 4] */
    static const float sine_terms[] = {-0.166666552F, 0.00833218917F, -0.000195182918F};
    static const float cosine_terms[] = {1, -0.5F, 0.0416666456F, -0.00138873106F, 2.44325565e-05F};
    const uint32_t quarter = 1U << 30;

    /* pi / 2 in parts, of which all but the last times a count below 256 are exact */
    static const float right_angle[] = {0x1.922p+0F, -0x1.2aeep-18F, -0x1.e974p-35F,
                                        0x1.1a6264p-54F};

    /* |x| is the nearest number of quarter turns, in the top two bits of `quarters`, plus `angle`.
     * Cody and Waite's subtraction finds them for most angles, at a third of the cost. */
    kir_val is_small = is_within(b, x, 256);
    kir_val rest = kir_select(b, is_small, magnitude_of(b, x), kir_float(b, 0));
    kir_val count = kir_op1(b, KIR_ROUND_EVEN, kir_opf(b, KIR_FMUL, rest, 2 / PI));
    for (size_t i = 0; i < IG_COUNT(right_angle); i++)
        rest = scale_add(b, count, -right_angle[i], rest);
    kir_var angles = kir_local(b, rest);
    kir_var turns = kir_local(b, kir_opk(b, KIR_SHL, kir_op1(b, KIR_FLOAT_TO_UINT, count), 30));
    KIR_IF (b, kir_op1(b, KIR_NOT, is_small)) {
        ig_reg turn = fraction_of_turn(b, x);
        kir_val nearest =
            kir_opk(b, KIR_AND, kir_opk(b, KIR_ADD, turn.high, quarter / 2), 3 * quarter);
        rest = scale_add(b, kir_op1(b, KIR_UINT_TO_FLOAT, turn.low), 0x1p-32F,
                         kir_op1(b, KIR_SINT_TO_FLOAT, kir_op2(b, KIR_SUB, turn.high, nearest)));
        kir_set(b, angles, kir_opf(b, KIR_FMUL, rest, PI * 0x1p-31F));
        kir_set(b, turns, nearest);
    }
    kir_val angle = kir_get(b, angles);
    kir_val quarters = kir_opk(b, KIR_ADD, kir_get(b, turns), is_cosine ? quarter : 0);

    kir_val size = kir_select(b, has_bit(b, quarters, quarter),
                              POLYNOMIAL(b, times(b, angle, angle), cosine_terms),
                              odd_series(b, angle, sine_terms, IG_COUNT(sine_terms)));
    kir_val sign = is_cosine ? quarters : kir_op2(b, KIR_XOR, quarters, bits_of(b, x));
    return kir_select(b, is_within(b, x, INFINITY), flip_sign(b, size, sign), kir_float(b, NAN));
}

static kir_val arc_tangent(kir_builder *b, kir_val y, kir_val x)
{
    /* on [0, 1] */
    static const float terms[] = {-0.333331525F,  0.199937686F,  -0.142110243F,  0.106658928F,
                                  -0.0755199343F, 0.0432094261F, -0.0163665209F, 0.00292035984F};
    kir_val rise = magnitude_of(b, y), run = magnitude_of(b, x),
            is_steep = kir_op2(b, KIR_FLT, run, rise);
    kir_val smaller = kir_select(b, is_steep, run, rise),
            larger = kir_select(b, is_steep, rise, run);
    /* The divisor and its reciprocal must both be normal. */
    kir_val scale = constant_if(b, is_within(b, larger, 0x1p64F), 0x1p24F, kir_float(b, 0.25F));
    kir_val slope =
        constant_if(b, kir_op2(b, KIR_FEQ, rise, run), 1,
                    kir_op2(b, KIR_FDIV, times(b, smaller, scale), times(b, larger, scale)));
    slope = constant_if(b, kir_opf(b, KIR_FEQ, plus(b, rise, run), 0), 0, slope);
    kir_val angle = odd_series(b, slope, terms, IG_COUNT(terms));
    angle = kir_select(b, is_steep, minus(b, kir_float(b, PI / 2), angle), angle);
    angle = kir_select(b, has_bit(b, bits_of(b, x), SIGN_BIT), minus(b, kir_float(b, PI), angle),
                       angle);
    return flip_sign(b, angle, bits_of(b, y));
}

kir_val ig_gen_transcendental(kir_builder *b, ig_op op, kir_val x, kir_val y)
{
    static kir_val (*const unary[IG_OP_COUNT])(kir_builder *, kir_val) = {
        [IG_OP_EXP] = exponential,         [IG_OP_EXPM1] = exponential_minus_one,
        [IG_OP_LOG] = logarithm,           [IG_OP_LOG1P] = logarithm_of_one_plus,
        [IG_OP_TANH] = hyperbolic_tangent, [IG_OP_SIGMOID] = sigmoid,
        [IG_OP_ERF] = error_function,
    };
    if (op == IG_OP_SIN || op == IG_OP_COS)
        return sine_or_cosine(b, op == IG_OP_COS, x);
    if (op == IG_OP_POW)
        return power(b, x, y);
    return op == IG_OP_ATAN2 ? arc_tangent(b, x, y) : unary[op](b, x);
}
