/* What the routines for quantised tensors share between AVX2 and AVX-VNNI: all but add_dots. */
#ifndef IG_CPU_ISA_BYTES_AVX_H
#define IG_CPU_ISA_BYTES_AVX_H

#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2
#define LEFT_TYPE INGOT_UINT8

#include "cpu/isa/byte_routines.h"

INLINE vuint load_shorts(const char *from, bool is_signed)
{
    __m128i x = _mm_loadu_si128((const void *)from);
    return (vuint)(is_signed ? _mm256_cvtepi8_epi16(x) : _mm256_cvtepu8_epi16(x));
}

INLINE vuint multiply_pairs(vuint a, vuint b)
{
    return (vuint)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

INLINE void zip(vuint a, vuint b, vuint pairs[2])
{
    pairs[0] = (vuint)_mm256_unpacklo_epi16((__m256i)a, (__m256i)b);
    pairs[1] = (vuint)_mm256_unpackhi_epi16((__m256i)a, (__m256i)b);
}

INLINE vuint larger_shorts(vuint a, vuint b)
{
    return (vuint)_mm256_max_epi16((__m256i)a, (__m256i)b);
}

INLINE vfloat clamp(vfloat x, vfloat low, vfloat high)
{
    return _mm256_min_ps(_mm256_max_ps(x, low), high);
}

INLINE void store_zipped(char *to, const vuint pairs[2])
{
    _mm256_storeu2_m128i((void *)(to + 32), (void *)to, (__m256i)pairs[0]);
    _mm256_storeu2_m128i((void *)(to + 48), (void *)(to + 16), (__m256i)pairs[1]);
}

INLINE void store_low_bytes(char *to, vuint x)
{
    const vuint firsts = {0x0c080400, ~0U, ~0U, ~0U, ~0U, 0x0c080400, ~0U, ~0U};
    __m256i bytes = _mm256_shuffle_epi8((__m256i)x, (__m256i)firsts);
    _mm_storel_epi64((void *)to,
                     _mm256_castsi256_si128(bytes) | _mm256_extracti128_si256(bytes, 1));
}

#endif
