/* The vector routines for x86-64 with AVX-512. */
#include "cpu/isa/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA ig_isa_avx512
#define ISA_NAME "AVX-512"
#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")))
#define LANES 16
#define TILE_ROWS 8
#define TILE_VECTORS 2

#include "cpu/isa/vector.h"

INLINE vfloat mad(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat square_root(vfloat x)
{
    return _mm512_sqrt_ps(x);
}

INLINE vfloat greater_or_second(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

INLINE vfloat less_or_second(vfloat a, vfloat b)
{
    return _mm512_min_ps(a, b);
}

INLINE vfloat load_part(const void *from, int64_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)(IG_BIT(count) - 1), from);
}

INLINE void store_part(void *to, vfloat x, int64_t count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)(IG_BIT(count) - 1), x);
}

INLINE vfloat add_pairs(vfloat a, vfloat b)
{
    const vint evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)evens, b) +
           _mm512_permutex2var_ps(a, (__m512i)(evens + 1), b);
}

INLINE vfloat from_half(vushort bits)
{
    return _mm512_cvtph_ps((__m256i)bits);
}

INLINE vushort to_half(vfloat x)
{
    return (vushort)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vint from_bytes(vubyte x)
{
    return (vint)_mm512_cvtepu8_epi32((__m128i)x);
}

INLINE vubyte to_bytes(vuint x)
{
    return (vubyte)_mm512_cvtepi32_epi8((__m512i)x);
}

INLINE int first_lane(vint mask)
{
    return __builtin_ctz(_mm512_movepi32_mask((__m512i)mask) | 1U << LANES);
}

#include "cpu/isa/routines.h"
#endif
