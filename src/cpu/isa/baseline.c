/* What every processor of the architecture has: SSE2, NEON, or else scalar code. */
#define ISA ig_isa_baseline
#define TARGET
#define LANES 4
#define TILE_ROWS 6

#include "cpu/isa/vector.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define ISA_NAME "NEON"
#define TILE_VECTORS 4

INLINE vfloat mad(vfloat a, vfloat b, vfloat c)
{
    return (vfloat)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE vfloat from_half(vushort bits)
{
    return (vfloat)vcvt_f32_f16((float16x4_t)bits);
}

INLINE vushort to_half(vfloat x)
{
    return (vushort)vcvt_f16_f32((float32x4_t)x);
}
#else
#if defined(__SSE2__)
#include <emmintrin.h>
#define ISA_NAME "SSE2"
#else
#define ISA_NAME "portable C"
#endif
#define TILE_VECTORS 2

INLINE vfloat mad(vfloat a, vfloat b, vfloat c)
{
    return a * b + c;
}

SHARED vfloat widen_each(vushort bits)
{
    vfloat x = {0};
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = ig_half_to_float(bits[lane]);
    return x;
}

INLINE vfloat from_half(vushort bits)
{
    return widen_each(bits);
}

INLINE vushort to_half(vfloat x)
{
    vushort bits = {0};
    for (int lane = 0; lane < LANES; lane++)
        bits[lane] = ig_float_to_half(x[lane]);
    return bits;
}
#endif

INLINE vfloat square_root(vfloat x)
{
    return (vfloat){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE vfloat greater_or_second(vfloat a, vfloat b)
{
#if defined(__SSE2__)
    return _mm_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE vfloat less_or_second(vfloat a, vfloat b)
{
#if defined(__SSE2__)
    return _mm_min_ps(a, b);
#else
    return choose(a < b, a, b);
#endif
}

INLINE vfloat load_part(const void *from, int64_t count)
{
    vfloat x = {0};
    memcpy(&x, from, 4 * (size_t)count);
    return x;
}

INLINE void store_part(void *to, vfloat x, int64_t count)
{
    memcpy(to, &x, 4 * (size_t)count);
}

INLINE vfloat add_pairs(vfloat a, vfloat b)
{
    return (vfloat){a[0], a[2], b[0], b[2]} + (vfloat){a[1], a[3], b[1], b[3]};
}

INLINE vint from_bytes(vubyte x)
{
    return __builtin_convertvector(__builtin_convertvector(x, vushort), vint);
}

INLINE vubyte to_bytes(vuint x)
{
    return __builtin_convertvector(__builtin_convertvector(x, vushort), vubyte);
}

INLINE int first_lane(vint mask)
{
    if (((vulong)mask)[0] == 0 && ((vulong)mask)[1] == 0)
        return LANES;
    return mask[0] ? 0 : mask[1] ? 1 : mask[2] ? 2 : 3;
}

#include "cpu/isa/routines.h"
