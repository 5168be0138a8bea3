/* Short names for the steps that the float functions are written in. */
#ifndef IG_KERNELS_FLOAT_SHORTHAND_H
#define IG_KERNELS_FLOAT_SHORTHAND_H

#include "base/type.h"
#include "kir/kir.h"

#define SIGN_BIT 0x80000000U
#define FRACTION_MASK 0x7fffffU

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };

static inline kir_val plus(kir_builder *b, kir_val x, kir_val y)
{
    return kir_op2(b, KIR_FADD, x, y);
}

static inline kir_val minus(kir_builder *b, kir_val x, kir_val y)
{
    return kir_op2(b, KIR_FSUB, x, y);
}

static inline kir_val times(kir_builder *b, kir_val x, kir_val y)
{
    return kir_op2(b, KIR_FMUL, x, y);
}

static inline kir_val mul_add(kir_builder *b, kir_val x, kir_val y, kir_val z)
{
    return kir_op3(b, KIR_FMA, x, y, z);
}

static inline kir_val scale_add(kir_builder *b, kir_val x, float scale, kir_val y)
{
    return mul_add(b, x, kir_float(b, scale), y);
}

static inline kir_val reciprocal(kir_builder *b, kir_val x)
{
    return kir_op2(b, KIR_FDIV, kir_float(b, 1), x);
}

static inline kir_val negated(kir_builder *b, kir_val x)
{
    return kir_op1(b, KIR_FNEG, x);
}

static inline kir_val magnitude_of(kir_builder *b, kir_val x)
{
    return kir_op1(b, KIR_FABS, x);
}

/* False for NaN. */
static inline kir_val is_within(kir_builder *b, kir_val x, float bound)
{
    return kir_opf(b, KIR_FLT, magnitude_of(b, x), bound);
}

static inline kir_val is_positive(kir_builder *b, kir_val x)
{
    return kir_op2(b, KIR_FLT, kir_float(b, 0), x);
}

static inline kir_val constant_if(kir_builder *b, kir_val condition, float value, kir_val otherwise)
{
    return kir_select(b, condition, kir_float(b, value), otherwise);
}

static inline kir_val bits_of(kir_builder *b, kir_val x)
{
    return kir_op1(b, KIR_FLOAT_TO_BITS, x);
}

static inline kir_val from_bits(kir_builder *b, kir_val bits)
{
    return kir_op1(b, KIR_BITS_TO_FLOAT, bits);
}

/* Flips the sign of x if the top bit of `word` is set. */
static inline kir_val flip_sign(kir_builder *b, kir_val x, kir_val word)
{
    return from_bits(b, kir_op2(b, KIR_XOR, bits_of(b, x), kir_opk(b, KIR_AND, word, SIGN_BIT)));
}

static inline kir_val exponent_field(kir_builder *b, kir_val x)
{
    return kir_opk(b, KIR_AND, kir_opk(b, KIR_USHR, bits_of(b, x), FRACTION_BITS), 0xff);
}

static inline bool get_constant(const kir_builder *b, kir_val x, float *value)
{
    uint32_t bits = 0;
    bool is_constant = kir_is_constant(b, x, &bits);
    *value = ig_bits_float(bits);
    return is_constant;
}

/* 2^exponent, for a word in [-126, 127]. */
static inline kir_val power_of_two(kir_builder *b, kir_val exponent)
{
    return from_bits(
        b, kir_opk(b, KIR_SHL, kir_opk(b, KIR_ADD, exponent, EXPONENT_BIAS), FRACTION_BITS));
}

/* |x| = significand * 2^(field - 150), for subnormals too. */
typedef struct float_parts {
    kir_val significand, field;
} float_parts;

static inline float_parts parts_of(kir_builder *b, kir_val x)
{
    kir_val field = exponent_field(b, x);
    kir_val leading = kir_opk(b, KIR_SHL, kir_opk(b, KIR_UMIN, field, 1), FRACTION_BITS);
    return (float_parts){
        kir_op2(b, KIR_OR, kir_opk(b, KIR_AND, bits_of(b, x), FRACTION_MASK), leading),
        kir_opk(b, KIR_UMAX, field, 1)};
}

#endif
