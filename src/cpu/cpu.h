/* Runs a fused group on the CPU, for the CPU device and for constant folding. ig_cpu_prepare plans
 * a group once, as a routine of independent tasks. ig_cpu_run runs those tasks on a thread pool. */
#ifndef IG_CPU_CPU_H
#define IG_CPU_CPU_H

#include "base/threads.h"
#include "graph/group.h"
#include "graph/limits.h"

typedef struct ig_cpu_routine ig_cpu_routine;

/* For this processor, with `threads` threads. */
ig_limits ig_cpu_limits(size_t threads);
/* The vector instructions that routines use on it, such as "AVX2". */
const char *ig_cpu_instruction_set(void);

/* The group must outlive the routine. Several threads may run one routine at once. */
const ig_cpu_routine *ig_cpu_prepare(ig_arena *arena, const ig_group *group, size_t threads);
size_t ig_cpu_scratch_bytes(const ig_cpu_routine *routine);

/* `tensors` has the address of each of the group's tensors; those only read may be misaligned.
 * `scratch` is aligned to 16 bytes and `pool` has the size that the routine was prepared for.
 * Allocates nothing. Returns 0, or the greatest fault code (see graph/fault.h). If the thread is
 * cancelled it leaves the results unfinished, so the caller must check for that afterwards. */
uint32_t ig_cpu_run(const ig_cpu_routine *routine, void *const *tensors, void *scratch,
                    ig_pool *pool);

#endif
