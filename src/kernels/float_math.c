/* Float32 arithmetic that gives the same results on every driver, special values included. */
#include "kernels/float_math.h"

#include <math.h>

#include "kernels/float_shorthand.h"
#include "kernels/transcendental.h"

/* ---- Rounding to 16 bits ---- */

static kir_val round_off_bits(kir_builder *b, kir_val x, uint32_t count)
{
    uint32_t dropped = (1U << count) - 1;
    kir_val bits = bits_of(b, x);
    kir_val odd = kir_opk(b, KIR_AND, kir_opk(b, KIR_USHR, bits, count), 1);
    kir_val sum = kir_add(b, kir_opk(b, KIR_ADD, bits, dropped / 2), odd);
    return from_bits(b, kir_opk(b, KIR_AND, sum, ~dropped));
}

kir_val ig_gen_round_to_half(kir_builder *b, kir_val x)
{
    kir_val steps = kir_op1(b, KIR_ROUND_EVEN, kir_opf(b, KIR_FMUL, x, 0x1p24F));
    kir_val finite = kir_select(b, is_within(b, x, 0x1p-14F), kir_opf(b, KIR_FMUL, steps, 0x1p-24F),
                                round_off_bits(b, x, 13));
    return kir_select(b, is_within(b, x, 65520), finite, kir_opf(b, KIR_FMUL, x, INFINITY));
}

kir_val ig_gen_round_to_bfloat(kir_builder *b, kir_val x)
{
    return constant_if(b, kir_op1(b, KIR_IS_NAN, x), NAN, round_off_bits(b, x, 16));
}

/* ---- Extremes, quotients and remainders ---- */

static kir_val extreme(kir_builder *b, bool is_max, kir_val x, kir_val y)
{
    if (kir_is_constant(b, x, NULL) && !kir_is_constant(b, y, NULL))
        return extreme(b, is_max, y, x);
    kir_val y_wins = is_max ? kir_op2(b, KIR_FLE, x, y) : kir_op2(b, KIR_FLE, y, x);
    return kir_select(b, kir_op2(b, KIR_OR, y_wins, kir_op1(b, KIR_IS_NAN, y)), y, x);
}

/* The reciprocal is taken in two parts of one sign, so that infinities and zeros pass through. */
static kir_val divide_by_constant(kir_builder *b, kir_val x, float divisor)
{
    double inverse = 1 / (double)divisor;
    float head = (float)inverse;
    if (head == inverse)
        return kir_opf(b, KIR_FMUL, x, head);
    if (fabsf(head) > fabs(inverse))
        head = nextafterf(head, 0);
    return scale_add(b, x, head, kir_opf(b, KIR_FMUL, x, (float)(inverse - head)));
}

/* A driver multiplies by the reciprocal, which is lost for divisors above 2^126. */
static kir_val scale_for_divisor(kir_builder *b, kir_val y)
{
    return constant_if(b, is_within(b, y, 0x1p126F), 1, kir_float(b, 0.25F));
}

/* A quotient that a float can hold comes out exact, since a floor or a cast may follow: a driver
 * alone may give 0.99999994 for 41 / 41. */
static kir_val divide(kir_builder *b, kir_val x, kir_val y)
{
    float value;
    if (get_constant(b, y, &value) && fabsf(value) > 0x1p-64F && fabsf(value) < 0x1p64F)
        return divide_by_constant(b, x, value);
    if (get_constant(b, x, &value) && fabsf(value) == 1)
        return kir_op2(b, KIR_FDIV, x, y);
    kir_val scale = scale_for_divisor(b, y);
    x = times(b, x, scale);
    y = times(b, y, scale);

    kir_val guess = kir_op2(b, KIR_FDIV, x, y);
    kir_val fix = kir_op2(b, KIR_FDIV, mul_add(b, negated(b, guess), y, x), y);
    kir_val is_sound = kir_op2(b, KIR_FLT, magnitude_of(b, fix), magnitude_of(b, guess));
    return kir_select(b, is_sound, plus(b, guess, fix), guess);
}

/* Long division of the significands, eight bits an iteration. */
static kir_val exact_remainder(kir_builder *b, kir_val x, kir_val y)
{
    float_parts dividend = parts_of(b, x), divisor = parts_of(b, y);
    kir_val modulus = kir_opk(b, KIR_UMAX, divisor.significand, 1);
    kir_val gap = kir_opk(b, KIR_SMAX, kir_op2(b, KIR_SUB, dividend.field, divisor.field), 0);
    kir_var rest = kir_local(b, kir_op2(b, KIR_UMOD, dividend.significand, modulus));
    KIR_FOR (b, done, kir_word(b, 0), gap, kir_word(b, 8)) {
        kir_val count = kir_opk(b, KIR_UMIN, kir_op2(b, KIR_SUB, gap, done), 8);
        kir_set(b, rest,
                kir_op2(b, KIR_UMOD, kir_op2(b, KIR_SHL, kir_get(b, rest), count), modulus));
    }
    kir_val units = kir_op1(b, KIR_UINT_TO_FLOAT, kir_get(b, rest));
    /* The sign goes in between the multiplications, which keeps a driver from merging their
     * scales. */
    kir_val fraction = flip_sign(b, kir_opf(b, KIR_FMUL, units, 0x1p-23F), bits_of(b, x));
    kir_val result =
        times(b, fraction, from_bits(b, kir_opk(b, KIR_SHL, divisor.field, FRACTION_BITS)));
    result = kir_select(b, kir_op2(b, KIR_FLT, magnitude_of(b, x), magnitude_of(b, y)), x, result);
    kir_val is_defined = kir_and(b, is_within(b, x, INFINITY), is_positive(b, magnitude_of(b, y)));
    return kir_select(b, is_defined, result, kir_float(b, NAN));
}

static kir_val square_root(kir_builder *b, kir_val x)
{
    return constant_if(b, kir_opf(b, KIR_FLT, x, 0), NAN, kir_op1(b, KIR_SQRT, x));
}

/* ---- Choosing the code ---- */

static bool is_constant_zero(const kir_builder *b, kir_val x)
{
    float value;
    return get_constant(b, x, &value) && value == 0;
}

/* Drivers fold x * 0, 0 / x, x / 0, x + 0, x - x and x / x as if there were no NaN, infinity or
 * negative zero, so these are spelled out. Gives no value for anything else. */
static kir_val unfoldable(kir_builder *b, ig_op op, kir_val x, kir_val y)
{
    bool starts_with_zero = is_constant_zero(b, x),
         has_zero = starts_with_zero || is_constant_zero(b, y);
    kir_val other = starts_with_zero ? y : x, nan = kir_float(b, NAN);
    if (op == IG_OP_MUL && has_zero)
        return kir_select(b, is_within(b, other, INFINITY),
                          flip_sign(b, starts_with_zero ? x : y, bits_of(b, other)), nan);
    if (op == IG_OP_DIV && starts_with_zero)
        return kir_select(b, is_positive(b, magnitude_of(b, y)), flip_sign(b, x, bits_of(b, y)),
                          nan);
    if (op == IG_OP_DIV && has_zero)
        return times(b, x, reciprocal(b, y));
    if (op == IG_OP_DIV && x.id == y.id)
        return constant_if(
            b, kir_and(b, is_within(b, x, INFINITY), is_positive(b, magnitude_of(b, x))), 1, nan);
    if (op == IG_OP_SUB && x.id == y.id)
        return constant_if(b, is_within(b, x, INFINITY), 0, nan);
    if (op == IG_OP_SUB && has_zero)
        return unfoldable(b, IG_OP_ADD, x, negated(b, y));
    if (op == IG_OP_ADD && has_zero)
        return kir_select(b, kir_opf(b, KIR_FEQ, other, 0),
                          from_bits(b, kir_and(b, bits_of(b, x), bits_of(b, y))), other);
    return (kir_val){0};
}

kir_val ig_gen_rough_quotient(kir_builder *b, kir_val x, kir_val y)
{
    kir_val special = unfoldable(b, IG_OP_DIV, x, y), scale = scale_for_divisor(b, y);
    return special.id ? special : kir_op2(b, KIR_FDIV, times(b, x, scale), times(b, y, scale));
}

kir_val ig_gen_float_op(kir_builder *b, ig_op op, kir_val x, kir_val y)
{
    static const kir_op direct[IG_OP_COUNT] = {
        [IG_OP_NEG] = KIR_FNEG,  [IG_OP_ABS] = KIR_FABS,         [IG_OP_FLOOR] = KIR_FLOOR,
        [IG_OP_CEIL] = KIR_CEIL, [IG_OP_ROUND] = KIR_ROUND_EVEN, [IG_OP_IS_NAN] = KIR_IS_NAN,
        [IG_OP_ADD] = KIR_FADD,  [IG_OP_SUB] = KIR_FSUB,         [IG_OP_MUL] = KIR_FMUL,
        [IG_OP_EQ] = KIR_FEQ,    [IG_OP_LT] = KIR_FLT,           [IG_OP_LE] = KIR_FLE,
    };
    kir_val special = unfoldable(b, op, x, y);
    if (special.id)
        return special;
    switch (op) {
    case IG_OP_SQRT:
        return square_root(b, x);
    case IG_OP_DIV:
        return divide(b, x, y);
    case IG_OP_REM:
        return exact_remainder(b, x, y);
    case IG_OP_MIN:
    case IG_OP_MAX:
        return extreme(b, op == IG_OP_MAX, x, y);
    default:
        if (!ig_op_is_cheap(op))
            return ig_gen_transcendental(b, op, x, y);
        return ig_op_arity(op) == 1 ? kir_op1(b, direct[op], x) : kir_op2(b, direct[op], x, y);
    }
}
