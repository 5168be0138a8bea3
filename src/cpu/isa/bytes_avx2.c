/* The routines for quantised tensors on x86-64 with AVX2. Its multiply of bytes saturates, so they
 * are widened to int16. */
#include "cpu/isa/byte_isa.h"

#if defined(__x86_64__)
#define ISA ig_bytes_avx2
#define ISA_NAME "AVX2"
#define TARGET __attribute__((target("avx2")))
#define WORD_K 2

#include "cpu/isa/bytes_avx.h"
/* That defines what this needs. */
#include "cpu/isa/byte_maps.h"

/* The tile takes every register, and a compiler that multiplies ahead would spill some. */
INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    vuint products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(a), "x"(b));
    return sums;
}

INLINE vuint add_pairs(vuint sums, vuint a, vuint b)
{
    return sums + (vuint)_mm256_madd_epi16((__m256i)a, (__m256i)b);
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

INLINE vuint load_bytes(const char *from)
{
    return (vuint)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE void store_low_bytes(char *to, vuint x)
{
    const vuint firsts = {0x0c080400, ~0U, ~0U, ~0U, ~0U, 0x0c080400, ~0U, ~0U};
    __m256i bytes = _mm256_shuffle_epi8((__m256i)x, (__m256i)firsts);
    _mm_storel_epi64((void *)to,
                     _mm256_castsi256_si128(bytes) | _mm256_extracti128_si256(bytes, 1));
}
#endif
