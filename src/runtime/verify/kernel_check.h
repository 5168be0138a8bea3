/* The kernel check: steps through a runner's plan, and repeats each kernel on the CPU with the
 * operands that the device had. */
#ifndef IG_RUNTIME_VERIFY_KERNEL_CHECK_H
#define IG_RUNTIME_VERIFY_KERNEL_CHECK_H

#include "ingot/verify.h"
#include "runtime/runner/runner.h"

/* Fills in what the report says of kernels, allocating in `arena`. Sets `is_rounded` if some kernel
 * rounds to fewer bits than float32 has. */
IG_MUST_CHECK ingot_status ig_check_kernels(ingot_runner *runner,
                                            const ingot_verify_options *options, ig_arena *arena,
                                            ingot_verify_report *report, bool *is_rounded,
                                            ingot_error *error);

#endif
