/* The routines for quantised tensors on Arm with the dot product extension of Armv8.2. */
#include "cpu/isa/byte_isa.h"

#if defined(__aarch64__)
#define ISA ig_bytes_neon_dot
#define ISA_NAME "NEON dot products"
#define TILE_ROWS 6
#define TILE_VECTORS 4
#define WORD_K 4
#define LEFT_TYPE INGOT_INT8

#include "cpu/isa/bytes_128.h"

/* Compilers spell this target in different ways, and their assemblers agree. */
INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}
#endif
