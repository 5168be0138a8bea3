/* Computes one block of a matmul of bytes, as int32 sums. */
#ifndef IG_CPU_BYTE_MATMUL_H
#define IG_CPU_BYTE_MATMUL_H

#include "cpu/block.h"
#include "cpu/isa/byte_isa.h"

typedef struct ig_byte_matmul ig_byte_matmul;

/* The instruction set that multiplies the routine's operands. */
const ig_byte_isa *ig_byte_matmul_isa(const ig_cpu_routine *routine);
/* For blocks of up to this size. */
IG_PLANNING const ig_byte_matmul *ig_byte_matmul_create(ig_cpu_routine *routine, int64_t rows,
                                                        int64_t columns);
/* Sums over all of K, and runs the group's epilogue. */
void ig_byte_matmul_run(const ig_byte_matmul *p, ig_frame *frame,
                        const ig_range ranges[IG_VAR_GATHERED]);

#endif
