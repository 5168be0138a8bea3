/* Schedules a kernel again, with fewer registers, when the driver reports that it spills. */
#ifndef IG_RUNTIME_PROGRAM_SPILLS_H
#define IG_RUNTIME_PROGRAM_SPILLS_H

#include "runtime/program/specialization.h"

/* 0 if the driver does not say, or `kernel` is null. */
uint32_t ig_count_spills(const ingot_program *program, const ig_kernel *kernel);

/* `launch` is the group's for `target`. Gives the first of it and its smaller forms that is not
 * known to spill, which the program may not have compiled yet; or else the one that spills least.
 */
const ig_launch *ig_avoid_spills(ig_specialization *specialization, const ig_group *group,
                                 const ig_layout *layout, ig_target target,
                                 const ig_launch *launch);

#endif
