/* The forms of a float matmul that have tasks of their own. Each fails if the group has another. */
#ifndef IG_CPU_MATMUL_H
#define IG_CPU_MATMUL_H

#include "cpu/routine.h"

/* With blocks of about this size, unless Winograd's algorithm is faster. */
IG_PLANNING bool ig_prepare_convolution(ig_cpu_routine *routine, int64_t rows, int64_t columns);
IG_PLANNING bool ig_prepare_small_matmuls(ig_cpu_routine *routine);

/* How long so many equal tasks take, in tasks. Some thread always finishes a little late, and the
 * more so the more there are. */
static inline double ig_rounds_of_tasks(const ig_cpu_routine *routine, int64_t tasks)
{
    const double lateness = routine->threads > 1 ? 0.05 * (double)ig_min(routine->threads, 5) : 0;
    return (double)ig_ceil_div(tasks, routine->threads) + lateness;
}

#endif
