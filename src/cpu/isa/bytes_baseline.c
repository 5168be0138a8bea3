/* The routines for quantised tensors with what every processor of the architecture has. */
#define ISA ig_bytes_baseline
#define ISA_NAME "baseline"
#define TILE_ROWS 4
#define TILE_VECTORS 2
#define WORD_K 2
#define LEFT_TYPE INGOT_UINT8

#include "cpu/isa/bytes_128.h"

INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    return sums + multiply_pairs(a, b);
}
