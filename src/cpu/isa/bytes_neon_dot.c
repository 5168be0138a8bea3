/* The routines for quantised tensors on Arm with the dot product extension of Armv8.2. */
#include "cpu/isa/byte_isa.h"

#if defined(__aarch64__)
#define ISA ig_bytes_neon_dot
#define ISA_NAME "NEON dot products"
#define TILE_ROWS 6
#define TILE_VECTORS 4
#define WORD_K 4
#define LEFT_TYPE INGOT_INT8

/* Clang allows the instruction by an attribute. GCC has none that adds to every -march. */
#if defined(__ARM_FEATURE_DOTPROD)
#define TARGET
#define ALLOW_DOT
#elif defined(__clang__)
#define TARGET __attribute__((target("dotprod")))
#define ALLOW_DOT
#else
#define TARGET
#define ALLOW_DOT ".arch armv8.2-a+dotprod\n\t"
#endif

#include "cpu/isa/bytes_128.h"

INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    __asm__(ALLOW_DOT "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}
#endif
