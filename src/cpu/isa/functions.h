/* Elementary functions of vectors, within 3 units in the last place. The polynomials are minimax
 * fits of the final relative error. Nearly all subnormal results of exp become zero, because
 * arithmetic on them is slow on many processors. */
#ifndef IG_CPU_ISA_FUNCTIONS_H
#define IG_CPU_ISA_FUNCTIONS_H

#include "cpu/isa/vector.h"

/* The first part has so few bits that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 0x1.7f7d1cp-20F
#define LEAST_EXPONENT (-88.0F) /* rounds to the power of two whose bits are all zero */

/* The highest power comes first. */
INLINE vfloat polynomial(vfloat x, const float *coefficients, size_t count)
{
    vfloat sum = splat(coefficients[0]);
    UNROLL
    for (size_t i = 1; i < count; i++)
        sum = mad(sum, x, splat(coefficients[i]));
    return sum;
}

/* exp(x) = exp(rest) * scale, where the scale is a power of two: 0 for 2^-127, and infinite for
 * 2^128. */
typedef struct split_exponent {
    vfloat rest, scale;
} split_exponent;

INLINE split_exponent split(vfloat x)
{
    const vfloat rounder = splat(0x1.8p23F + 127); /* a sum with it ends in a biased exponent */
    vfloat shifted = mad(x, splat(1.44269504F), rounder), whole = shifted - rounder;
    return (split_exponent){mad(whole, splat(-LN2_LOW), mad(whole, splat(-LN2_HIGH), x)),
                            (vfloat)((vuint)shifted << 23)};
}

/* (exp(r) - 1 - r) / r^2, for the rest of a split. */
INLINE vfloat exp_series(vfloat r)
{
    static const float series[] = {0.0013882526F, 0.00836654101F, 0.0416672006F, 0.166665435F,
                                   0.49999997F};
    return polynomial(r, series, IG_COUNT(series));
}

INLINE vfloat exp_of_rest(vfloat r)
{
    return mad(mad(exp_series(r), r, splat(1)), r, splat(1));
}

INLINE vfloat exp_of_negative(vfloat x)
{
    split_exponent e = split(greater_or_second(splat(LEAST_EXPONENT), x));
    return exp_of_rest(e.rest) * e.scale;
}

/* For x within +-80. */
INLINE vfloat expm1_of_moderate(vfloat x)
{
    split_exponent e = split(x);
    return mad(mad(exp_series(e.rest), e.rest * e.rest, e.rest), e.scale, e.scale - 1);
}

INLINE vfloat between(vfloat x, float low, float high)
{
    return less_or_second(splat(high), greater_or_second(splat(low), x));
}

INLINE vfloat exponential(vfloat x)
{
    split_exponent e = split(between(x, LEAST_EXPONENT, 89));
    /* In two steps, as 2^128 is not a float though some results with that exponent are. */
    vuint step = (vuint)(x > 1) & 1 << 23;
    return exp_of_rest(e.rest) * (vfloat)((vuint)e.scale - step) * (vfloat)((vuint)splat(1) + step);
}

INLINE vfloat exponential_minus_one(vfloat x)
{
    vfloat moderate = expm1_of_moderate(greater_or_second(splat(-20), x));
    return with_sign_of(choose(x > 20, exponential(x), moderate), x);
}

INLINE vfloat sigmoid(vfloat x)
{
    split_exponent e = split(between(-x, -20, 89));
    return 1 / mad(exp_of_rest(e.rest), e.scale, splat(1));
}

INLINE vfloat hyperbolic_tangent(vfloat x)
{
    vfloat m = expm1_of_moderate(less_or_second(splat(10), magnitude(x)) * -2);
    return with_sign_of(m / (m + 2), x);
}

/* erf(x) = -expm1(log(erfc(x))), which stays accurate near zero with a single polynomial. */
INLINE vfloat error_function(vfloat x)
{
    static const float log_erfc_over_x[] = {-4.07031876e-05F, 0.000380964979F, -0.00125164283F,
                                            -0.000205864446F, 0.0193218254F,   -0.102814451F,
                                            -0.636616468F,    -1.12837923F};
    vfloat t = less_or_second(splat(4), magnitude(x));
    vfloat log_erfc = t * polynomial(t, log_erfc_over_x, IG_COUNT(log_erfc_over_x));
    return with_sign_of(expm1_of_moderate(log_erfc), x);
}

/* With x = m * 2^e and m near 1, log(m) = 2 * atanh((m - 1) / (m + 1)). */
INLINE vfloat logarithm(vfloat x)
{
    static const float series[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3};
    const uint32_t root_of_half = 0x3f3504f3;
    vint is_subnormal = x < 0x1p-126F;
    vuint bits = (vuint)choose(is_subnormal, x * 0x1p24F, x) - root_of_half;
    vfloat e = __builtin_convertvector(((vint)bits >> 23) - (is_subnormal & 24), vfloat);
    vfloat f = (vfloat)((bits & 0x7fffff) + root_of_half) - 1, s = f / (f + 2);
    vfloat log_m = mad(s, mad(s * s, polynomial(s * s, series, IG_COUNT(series)), -f), f);
    vfloat result = mad(e, splat(LN2_HIGH), mad(e, splat(LN2_LOW), log_m));
    vfloat special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < INFINITY), result, special);
}

/* The correction gives back what rounding 1 + x lost. */
INLINE vfloat logarithm_of_one_plus(vfloat x)
{
    vfloat sum = x + 1, correction = (x - (sum - 1)) / sum;
    correction = choose((sum > 0) & (sum < INFINITY), correction, splat(0));
    return with_sign_of(logarithm(sum) + correction, x);
}

/* Both functions are +-sin(r), where r is the distance to their nearest zero. Float64 keeps that
 * exact for angles up to 2^16; the C library takes the others. */
SHARED vfloat sine(vfloat x, bool is_cosine)
{
    static const float series[] = {1 / 6227020800.0F, -1 / 39916800.0F, 1 / 362880.0F,
                                   -1 / 5040.0F,      1 / 120.0F,       -1 / 6.0F};
    const double pi_high = 0x1.921fb544p1, pi_low = 0x1.0b4611a626331p-33;
    const float rounder = 0x1.8p23F, phase = is_cosine ? 0.5F : 0;
    const vint is_moderate = magnitude(x) < 0x1p16F;
    const vfloat angle = choose(is_moderate, x, splat(0));
    const vfloat shifted = mad(angle, splat((float)(1 / pi_high)), splat(phase)) + rounder;
    const vfloat turns = shifted - rounder - phase;
    vfloat r;
    UNROLL
    for (int at = 0; at < VECTOR_BYTES; at += VECTOR_BYTES / 2) {
        const vdouble own = load_as_doubles((const char *)&turns + at);
        store_as_floats((char *)&r + at,
                        load_as_doubles((const char *)&angle + at) - own * pi_high - own * pi_low);
    }
    vfloat y = mad(r * r * r, polynomial(r * r, series, IG_COUNT(series)), r);
    y = (vfloat)((vuint)with_sign_of(y, r) ^ (vuint)shifted << 31);
    for (int lane = first_lane(~is_moderate); lane < LANES; lane++) {
        if (!is_moderate[lane])
            y[lane] = is_cosine ? cosf(x[lane]) : sinf(x[lane]);
    }
    return y;
}

/* 2^(y * log2(x)) in float64, which leaves float32's rounding alone. The C library takes the lanes
 * in which x is not a positive normal number, or the result is out of that range. */
SHARED vfloat power(vfloat x, vfloat y)
{
    const uint32_t root_of_half = 0x3f3504f3;
    const double ln2 = 0x1.62e42fefa39efp-1, rounder = 0x1.8p52;
    vuint bits = (vuint)x - root_of_half;
    vdoubles m = __builtin_convertvector((vfloat)((bits & 0x7fffff) + root_of_half), vdoubles);
    vdoubles s = (m - 1) / (m + 1), sum = {0};
    UNROLL
    for (int n = 15; n > 0; n -= 2)
        sum = sum * (s * s) + 2 / ln2 / n;
    vdoubles exponent = (sum * s + __builtin_convertvector((vint)bits >> 23, vdoubles)) *
                        __builtin_convertvector(y, vdoubles);
    vdoubles whole = exponent + rounder - rounder, r = (exponent - whole) * ln2;
    sum = 1 + r * (1.0 / 9);
    UNROLL
    for (int n = 8; n > 0; n--)
        sum = 1 + sum * (r * (1.0 / n));
    vfloat steps = __builtin_convertvector(whole, vfloat);
    vint is_usual = (x >= 0x1p-126F) & (x < INFINITY) & (magnitude(steps) < 126);
    vuint scale = (vuint) __builtin_convertvector(choose(is_usual, steps, splat(0)), vint) << 23;
    vfloat result = (vfloat)((vuint) __builtin_convertvector(sum, vfloat) + scale);
    for (int lane = first_lane(~is_usual); lane < LANES; lane++) {
        if (!is_usual[lane])
            result[lane] = (float)pow(x[lane], y[lane]);
    }
    return result;
}

INLINE vfloat round_to_even(vfloat x)
{
    vfloat size = magnitude(x);
    return with_sign_of(choose(size < 0x1p23F, size + 0x1p23F - 0x1p23F, size), x);
}

INLINE vfloat round_down(vfloat x)
{
    vfloat nearest = round_to_even(x);
    return choose(nearest > x, nearest - 1, nearest);
}

INLINE vint truncate_saturating(vfloat x)
{
    vint fits = magnitude(x) < 0x1p31F;
    vint whole = __builtin_convertvector(choose(fits, x, splat(0)), vint);
    return whole | (~fits & (((x > 0) & INT32_MAX) | ((x < 0) & INT32_MIN)));
}

INLINE vuint truncate_unsigned(vfloat x)
{
    vint is_large = x >= 0x1p31F;
    vint low = truncate_saturating(choose(is_large, x - 0x1p31F, choose(x > 0, x, splat(0))));
    return (vuint)(low | (is_large & INT32_MIN));
}

#endif
