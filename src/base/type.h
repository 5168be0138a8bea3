/* Element types, their limits, and the 16-bit float formats. */
#ifndef IG_BASE_TYPE_H
#define IG_BASE_TYPE_H

#include "ingot/ingot.h"

#define IG_MAX_ELEMENTS ((int64_t)INT32_MAX)
#define IG_FLOAT16_MAX 65504.0

/* The elements in a shape, or IG_MAX_ELEMENTS + 1 if they or one extent are past that limit. A
 * negative extent counts as 0. */
int64_t ig_capped_count(size_t rank, const int64_t *shape);

bool ig_type_is_float(ingot_type type);
/* True for signed integers and for floats. */
bool ig_type_is_signed(ingot_type type);
/* Neither a float nor bool. */
bool ig_type_is_integer(ingot_type type);
/* The type that holds it during arithmetic: narrow floats and integers widen to 32 bits. */
ingot_type ig_compute_type(ingot_type type);

/* Narrowing rounds to nearest, ties to even. */
uint16_t ig_float_to_half(float x);
float ig_half_to_float(uint16_t bits);
uint16_t ig_float_to_bfloat(float x);
float ig_bfloat_to_float(uint16_t bits);

static inline uint32_t ig_float_bits(float x)
{
    return ((union {
               float real;
               uint32_t bits;
           }){.real = x})
        .bits;
}

static inline float ig_bits_float(uint32_t bits)
{
    return ((union {
               uint32_t bits;
               float real;
           }){.bits = bits})
        .real;
}

#endif
