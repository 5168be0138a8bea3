/* The routines for quantised tensors on x86-64 with AVX2. Its multiply of bytes saturates, so they
 * are widened to int16. */
#include "cpu/isa/byte_isa.h"

#if defined(__x86_64__)
#define ISA ig_bytes_avx2
#define ISA_NAME "AVX2"
#define TARGET __attribute__((target("avx2")))
#define WORD_K 2

#include "cpu/isa/bytes_avx.h"

/* The tile takes every register, and a compiler that multiplies ahead would spill some. */
INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    vuint products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(a), "x"(b));
    return sums;
}
#endif
