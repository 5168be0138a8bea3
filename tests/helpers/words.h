/* The kernel IR's operations on words, in C, and operands to try them on. */
#ifndef TESTS_UNIT_WORDS_H
#define TESTS_UNIT_WORDS_H

#include "kir/kernel.h"

static inline uint32_t random_word(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 32);
}

/* Often small, a power of two or next to one, where rules and drivers go wrong. */
static inline uint32_t awkward_word(uint64_t *seed)
{
    uint32_t x = random_word(seed);
    switch (random_word(seed) % 4) {
    case 0:
        return x % 9;
    case 1:
        return (1U << x % 32) - (x >> 31);
    case 2:
        return 0 - x % 3;
    default:
        return x >> random_word(seed) % 32;
    }
}

/* A second operand as near to `y` as the operation allows. */
static inline uint32_t allowed_operand(kir_op op, uint32_t y)
{
    if (op == KIR_UDIV || op == KIR_UMOD)
        return y ? y : 1;
    return op == KIR_SHL || op == KIR_USHR || op == KIR_SSHR ? y % 32 : y;
}

/* Any operation up to KIR_EQ; a bool comes out as 0 or 1. */
static inline uint32_t word_result(kir_op op, uint32_t x, uint32_t y)
{
    uint64_t ux = x, uy = y, highest = 0;
    int64_t sx = (int32_t)x, sy = (int32_t)y;
    while (ux >> highest)
        highest++;
    const uint64_t results[] = {
        [KIR_ADD] = ux + uy,
        [KIR_SUB] = ux - uy,
        [KIR_MUL] = ux * uy,
        [KIR_MUL_HIGH] = ux * uy >> 32,
        [KIR_UDIV] = uy ? ux / uy : 0,
        [KIR_UMOD] = uy ? ux % uy : 0,
        [KIR_UMIN] = ux < uy ? ux : uy,
        [KIR_UMAX] = ux < uy ? uy : ux,
        [KIR_SMIN] = sx < sy ? ux : uy,
        [KIR_SMAX] = sx < sy ? uy : ux,
        [KIR_SHL] = ux << uy % 32,
        [KIR_USHR] = ux >> uy % 32,
        [KIR_SSHR] = (uint64_t)sx >> uy % 32,
        [KIR_FIND_MSB] = highest - 1,
        [KIR_ULT] = ux < uy,
        [KIR_SLT] = sx < sy,
        [KIR_AND] = ux & uy,
        [KIR_OR] = ux | uy,
        [KIR_XOR] = ux ^ uy,
        [KIR_NOT] = ~ux,
        [KIR_EQ] = ux == uy,
    };
    return (uint32_t)results[op];
}

/* A bool as 0 or 1, and a float as its bits. */
static inline kir_val as_word(kir_builder *b, kir_val x)
{
    if (kir_type_of(b, x) == KIR_BOOL)
        return kir_select(b, x, kir_word(b, 1), kir_word(b, 0));
    return kir_type_of(b, x) == KIR_FLOAT ? kir_op1(b, KIR_FLOAT_TO_BITS, x) : x;
}

/* Passes as many of the operands as the operation takes. */
static inline kir_val apply(kir_builder *b, kir_op op, kir_val x, kir_val y, kir_val z)
{
    int arity = kir_describe(op)->arity;
    return arity == 1   ? kir_op1(b, op, x)
           : arity == 2 ? kir_op2(b, op, x, y)
                        : kir_op3(b, op, x, y, z);
}

#endif
