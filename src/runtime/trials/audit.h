/* Steps through a runner's plan, and has the CPU repeat each kernel on the device's own operands.
 */
#ifndef IG_RUNTIME_TRIALS_AUDIT_H
#define IG_RUNTIME_TRIALS_AUDIT_H

#include "ingot/verify.h"
#include "runtime/runner/runner.h"

/* What helps to judge the outputs. */
typedef struct ig_audit_notes {
    bool is_rounded; /* some kernel rounds to fewer bits than float32 has */
    /* The first kernel with a weight at float16's limit. That is harmless in a mask, so it only
     * serves to explain outputs that differ. */
    const ingot_finding *saturation;
} ig_audit_notes;

/* Fills in what the report says of kernels, allocating in `arena`. */
IG_MUST_CHECK ingot_status ig_audit(ingot_runner *runner, const ingot_verify_options *options,
                                    ig_arena *arena, ingot_verify_report *report,
                                    ig_audit_notes *notes, ingot_error *error);

#endif
