/* Bounds the loop iterations of one dispatch, for drivers that cut long loops short. */
#ifndef IG_KIR_LOOPS_H
#define IG_KIR_LOOPS_H

#include "kir/kernel.h"

typedef struct kir_dispatch {
    const kir_inst *insts; /* these two as in kir_kernel */
    uint32_t inst_count;
    uint32_t threads;
    const uint32_t *params;
    const uint32_t *groups; /* along each of the three axes */
} kir_dispatch;

/* An upper bound on the iterations of all loops together, for threads that run in lockstep: every
 * branch is taken, and the test that ends a loop counts as an iteration with all threads masked.
 *
 * Memory and locals may hold anything. So a loop whose end is loaded must clamp it, as with
 * KIR_UMIN, or it counts as billions. */
IG_MUST_CHECK ingot_status kir_count_iterations(const kir_dispatch *dispatch, double *iterations,
                                                ingot_error *error);

#endif
