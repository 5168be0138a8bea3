/* The commonest epilogues of a matmul, which the micro-kernel applies itself as each tile ends: a
 * bias, a residual, and a clamp or a leak. Any other takes a tile loop. */
#ifndef IG_CPU_EPILOGUE_H
#define IG_CPU_EPILOGUE_H

#include "cpu/routine.h"

/* A float32 tensor whose columns are adjacent. Without an index there is none. */
typedef struct ig_epilogue_operand {
    int tensor;
    const ig_index *index;
    int64_t row_stride;
} ig_epilogue_operand;

typedef struct ig_simple_epilogue {
    ig_epilogue_operand out, bias, addend, slopes;
    float low, high;
} ig_simple_epilogue;

/* Null if the group's stores are anything else. */
IG_PLANNING const ig_simple_epilogue *ig_simple_epilogue_match(const ig_cpu_routine *routine);
/* For the block that starts at these ranges. */
ig_finish ig_simple_epilogue_at(const ig_simple_epilogue *epilogue, const ig_frame *frame,
                                const ig_range ranges[IG_VAR_GATHERED]);

#endif
