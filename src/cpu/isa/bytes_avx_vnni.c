/* The routines for quantised tensors on x86-64 with AVX-VNNI. */
#include "cpu/isa/byte_isa.h"

#if defined(__x86_64__)
#define ISA ig_bytes_avx_vnni
#define ISA_NAME "AVX-VNNI"
#define TARGET __attribute__((target("avx2,avxvnni")))
#define WORD_K 4

#include "cpu/isa/bytes_avx.h"

/* With the intrinsic, GCC copies each accumulator to another register and back. */
INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}
#endif
