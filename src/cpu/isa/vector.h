/* Vectors of LANES elements, for functions that are compiled with the attributes in TARGET.
 *
 * The file of an instruction set defines those two macros, includes this, defines the primitives
 * that are declared below, and includes routines.h. */
#ifndef IG_CPU_ISA_VECTOR_H
#define IG_CPU_ISA_VECTOR_H

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "cpu/isa/isa.h"
#include "cpu/isa/vector_types.h"

/* a * b + c, fused where that is fast. */
INLINE vfloat mad(vfloat a, vfloat b, vfloat c);
INLINE vfloat square_root(vfloat x);
/* These two give `b` if either is NaN, or if they are equal. */
INLINE vfloat greater_or_second(vfloat a, vfloat b);
INLINE vfloat less_or_second(vfloat a, vfloat b);
/* These two touch only the first `count` lanes in memory; the others load as zero. */
INLINE vfloat load_part(const void *from, int64_t count);
INLINE void store_part(void *to, vfloat x, int64_t count);
/* The sum of each two neighbouring lanes: those of `a`, and then those of `b`. */
INLINE vfloat add_pairs(vfloat a, vfloat b);
INLINE vfloat from_half(vushort bits);
INLINE vushort to_half(vfloat x);
/* GCC converts between bytes and words a lane at a time. */
INLINE vint from_bytes(vubyte x);
INLINE vubyte to_bytes(vuint x);
/* The first lane in which a comparison holds, or LANES if there is none. */
INLINE int first_lane(vint mask);

INLINE vfloat splat(float x)
{
    return x - (vfloat){0}; /* unlike adding zero, this keeps the sign of a zero */
}

INLINE vfloat load(const void *from)
{
    vfloat x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE vfloat load_splat(const void *from)
{
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (vfloat)(bits | (vuint){0});
}

INLINE vfloat load_wide_splat(const void *from)
{
    uint64_t bits;
    memcpy(&bits, from, sizeof bits);
    return (vfloat)(bits | (vulong){0});
}

INLINE void store(void *to, vfloat x)
{
    memcpy(to, &x, sizeof x);
}

INLINE vfloat load_some(const char *from, int64_t count)
{
    return count == LANES ? load(from) : load_part(from, count);
}

INLINE void store_some(char *to, vfloat x, int64_t count)
{
    if (count == LANES)
        store(to, x);
    else
        store_part(to, x, count);
}

typedef float vfloat_half __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int32_t vint_half __attribute__((vector_size(VECTOR_BYTES / 2)));

#define DEFINE_WIDE_LOAD(name, narrow_type, wide_type) \
    INLINE wide_type name(const char *from)            \
    {                                                  \
        narrow_type x;                                 \
        memcpy(&x, from, sizeof x);                    \
        wide_type wide = {0};                          \
        UNROLL                                         \
        for (int lane = 0; lane < LANES / 2; lane++)   \
            wide[lane] = x[lane];                      \
        return wide;                                   \
    }

DEFINE_WIDE_LOAD(load_as_doubles, vfloat_half, vdouble)
DEFINE_WIDE_LOAD(load_as_longs, vint_half, vlong)

INLINE void store_as_floats(char *to, vdouble x)
{
    vfloat_half narrow = __builtin_convertvector(x, vfloat_half);
    memcpy(to, &narrow, sizeof narrow);
}

INLINE void store_low_words(char *to, vlong x)
{
    vint_half narrow = __builtin_convertvector(x, vint_half);
    memcpy(to, &narrow, sizeof narrow);
}

/* Each lane of `mask` is all ones or all zeros, as comparisons give. */
INLINE vfloat choose(vint mask, vfloat yes, vfloat no)
{
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}

INLINE vint is_nan(vfloat x)
{
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* These two give NaN if either is. */
INLINE vfloat maximum(vfloat a, vfloat b)
{
    return choose(is_nan(a), a, greater_or_second(a, b));
}

INLINE vfloat minimum(vfloat a, vfloat b)
{
    return choose(is_nan(a), a, less_or_second(a, b));
}

INLINE vfloat magnitude(vfloat x)
{
    return (vfloat)((vint)x & INT32_MAX);
}

INLINE vfloat with_sign_of(vfloat x, vfloat sign)
{
    return (vfloat)((vint)magnitude(x) | ((vint)sign & INT32_MIN));
}

#endif
