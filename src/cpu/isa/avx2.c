/* The vector routines for x86-64 with AVX2, FMA and F16C. */
#include "cpu/isa/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA ig_isa_avx2
#define ISA_NAME "AVX2"
#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2

#include "cpu/isa/vector.h"

INLINE vfloat mad(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat square_root(vfloat x)
{
    return _mm256_sqrt_ps(x);
}

INLINE vfloat greater_or_second(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

INLINE vfloat less_or_second(vfloat a, vfloat b)
{
    return _mm256_min_ps(a, b);
}

INLINE __m256i first_lanes(int64_t count)
{
    return (__m256i)((vint){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE vfloat load_part(const void *from, int64_t count)
{
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_part(void *to, vfloat x, int64_t count)
{
    _mm256_maskstore_ps(to, first_lanes(count), x);
}

INLINE vfloat add_pairs(vfloat a, vfloat b)
{
    return (vfloat)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), _MM_SHUFFLE(3, 1, 2, 0));
}

INLINE vfloat from_half(vushort bits)
{
    return _mm256_cvtph_ps((__m128i)bits);
}

INLINE vushort to_half(vfloat x)
{
    return (vushort)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vint from_bytes(vubyte x)
{
    return (vint)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)x));
}

INLINE vubyte to_bytes(vuint x)
{
    __m256i low = (__m256i)(x & 0xff);
    __m128i shorts =
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    return (vubyte)_mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts));
}

INLINE int first_lane(vint mask)
{
    return __builtin_ctz((unsigned)_mm256_movemask_ps((__m256)mask) | 1U << LANES);
}

#include "cpu/isa/routines.h"
#endif
