/* The usual epilogue of a matmul of bytes, which quantises the sums and may add another quantised
 * tensor. One routine does all of that while the sums are in the first-level cache. */
#ifndef IG_CPU_BYTE_EPILOGUE_H
#define IG_CPU_BYTE_EPILOGUE_H

#include "cpu/quantizer.h"
#include "cpu/routine.h"

typedef struct ig_byte_epilogue ig_byte_epilogue;

/* The result, in place of the sums, and the routine's other arguments. */
typedef struct ig_byte_epilogue_tiles {
    ig_tile at[IG_QUANTIZER_ARGS];
} ig_byte_epilogue_tiles;

/* Null if the group does anything else with its sums. */
IG_PLANNING const ig_byte_epilogue *ig_byte_epilogue_match(const ig_cpu_routine *routine);
/* For the block that starts where the ranges do. */
ig_byte_epilogue_tiles ig_byte_epilogue_locate(const ig_byte_epilogue *e, const ig_frame *frame,
                                               const ig_range ranges[IG_VAR_GATHERED]);
/* For the sums of a job, which start at this row and column of that block. */
void ig_byte_epilogue_run(const ig_byte_epilogue *e, const ig_byte_epilogue_tiles *tiles,
                          const ig_panel_matmul *job, int64_t row, int64_t column);

#endif
