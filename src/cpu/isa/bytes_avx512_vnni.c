/* The routines for quantised tensors on x86-64 with AVX-512 VNNI. */
#include "cpu/isa/byte_isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA ig_bytes_avx512_vnni
#define ISA_NAME "AVX-512 VNNI"
#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")))
#define LANES 16
#define TILE_ROWS 8
#define TILE_VECTORS 2
#define WORD_K 4
#define LEFT_TYPE INGOT_UINT8
#define MAPS ig_byte_maps_avx512

#include "cpu/isa/byte_maps.h"

/* With the intrinsic, GCC copies each accumulator to another register and back. */
INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

INLINE vuint load_shorts(const char *from, bool is_signed)
{
    __m256i x = _mm256_loadu_si256((const void *)from);
    return (vuint)(is_signed ? _mm512_cvtepi8_epi16(x) : _mm512_cvtepu8_epi16(x));
}

INLINE vuint add_pairs(vuint sums, vuint a, vuint b)
{
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

INLINE void zip(vuint a, vuint b, vuint pairs[2])
{
    pairs[0] = (vuint)_mm512_unpacklo_epi16((__m512i)a, (__m512i)b);
    pairs[1] = (vuint)_mm512_unpackhi_epi16((__m512i)a, (__m512i)b);
}

INLINE vuint larger_shorts(vuint a, vuint b)
{
    return (vuint)_mm512_max_epi16((__m512i)a, (__m512i)b);
}

INLINE vfloat clamp(vfloat x, vfloat low, vfloat high)
{
    return _mm512_min_ps(_mm512_max_ps(x, low), high);
}

INLINE void store_zipped(char *to, const vuint pairs[2])
{
    const __m512i order = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
    const __m512i low = (__m512i)pairs[0], high = (__m512i)pairs[1];
    _mm512_storeu_si512(to, _mm512_permutex2var_epi64(low, order, high));
    _mm512_storeu_si512(to + 64, _mm512_permutex2var_epi64(low, order + 4, high));
}

INLINE vuint load_bytes(const char *from)
{
    return (vuint)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE void store_low_bytes(char *to, vuint x)
{
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)x));
}
#endif
