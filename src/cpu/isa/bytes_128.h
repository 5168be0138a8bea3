/* What the routines for quantised tensors share in vectors of 128 bits. */
#ifndef IG_CPU_ISA_BYTES_128_H
#define IG_CPU_ISA_BYTES_128_H

#if defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

#define LANES 4
#define MAPS ig_byte_maps_baseline

#include "cpu/isa/byte_routines.h"

typedef int16_t vshorts __attribute__((vector_size(VECTOR_BYTES)));

INLINE vuint load_shorts(const char *from, bool is_signed)
{
    uint8_t __attribute__((vector_size(2 * LANES))) bytes;
    memcpy(&bytes, from, sizeof bytes);
    vshorts x = __builtin_convertvector(bytes, vshorts);
    return (vuint)(is_signed ? (x ^ 0x80) - 0x80 : x);
}

#endif
