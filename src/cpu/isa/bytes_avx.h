/* What the routines for quantised tensors share between AVX2 and AVX-VNNI. */
#ifndef IG_CPU_ISA_BYTES_AVX_H
#define IG_CPU_ISA_BYTES_AVX_H

#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2
#define LEFT_TYPE INGOT_UINT8
#define MAPS ig_byte_maps_avx2

#include "cpu/isa/byte_routines.h"

INLINE vuint load_shorts(const char *from, bool is_signed)
{
    __m128i x = _mm_loadu_si128((const void *)from);
    return (vuint)(is_signed ? _mm256_cvtepi8_epi16(x) : _mm256_cvtepu8_epi16(x));
}

#endif
