/* The forms of a float matmul that have tasks of their own. Each fails if the group has another. */
#ifndef IG_CPU_MATMUL_H
#define IG_CPU_MATMUL_H

#include "cpu/routine.h"

/* With blocks of about this size, unless Winograd's algorithm is faster. */
bool ig_prepare_convolution(ig_cpu_routine *routine, int64_t rows, int64_t columns);
bool ig_prepare_small_matmuls(ig_cpu_routine *routine);

/* How long so many equal tasks take, in tasks. Some thread always finishes a little late. */
static inline double ig_rounds_of_tasks(const ig_cpu_routine *routine, int64_t tasks)
{
    return (double)ig_ceil_div(tasks, routine->threads) + (routine->threads > 1 ? 0.25 : 0);
}

#endif
