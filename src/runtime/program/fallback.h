/* Plans a kernel again more simply when no schedule fits, or when the driver has refused it. */
#ifndef IG_RUNTIME_PROGRAM_FALLBACK_H
#define IG_RUNTIME_PROGRAM_FALLBACK_H

#include "runtime/program/specialization.h"

/* As ig_generate, but it gives the best kernel that the driver has not refused, and sets
 * `is_simplified` unless that is the one asked for. Null if the CPU has to run the group. */
const ig_launch *ig_generate_or_simplify(ig_specialization *specialization, const ig_group *group,
                                         const ig_layout *layout, const ig_target *target,
                                         bool *is_simplified);

/* Why the driver refused the kernel; null if it has not. */
const ingot_error *ig_find_refusal(ingot_program *program, const kir_kernel *kernel);

#endif
