/* Autotuning: finds each GPU kernel's fastest schedule (its tiling and thread counts) by timing the
 * candidates on the device. */
#ifndef INGOT_TUNE_H
#define INGOT_TUNE_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A kernel that has schedules to choose from. */
typedef struct ingot_tuned_kernel {
    const char *name;
    size_t dispatches;     /* that use it in one run */
    size_t schedule_count; /* that it could have */
    size_t tried_count;    /* of those, by this search and the earlier ones */
    uint32_t rank;         /* of the one that it keeps; 0 is the default */
    const char *default_schedule, *schedule;
    double default_microseconds, microseconds; /* of all its dispatches together */
} ingot_tuned_kernel;

typedef struct ingot_tune_report {
    double seconds; /* so far */
    size_t rounds;
    size_t tried;   /* candidates, in this search */
    size_t failed;  /* of those, the ones that did not compile or run */
    size_t wrong;   /* and the ones whose results differed from the default's */
    size_t untried; /* left for a later search */
    size_t tuned;   /* kernels that keep a schedule other than their default */
    /* The time of a whole run, before and after tuning. The second is an estimate until the search
     * has ended. */
    double default_microseconds, microseconds;
    bool is_saved; /* the results are in the device's cache folder */
    size_t kernel_count;
    const ingot_tuned_kernel *const *kernels;
} ingot_tune_report;

/* Called before each round, on the calling thread. False ends the search; the best candidates are
 * then confirmed as usual. */
typedef bool (*ingot_tune_progress_fn)(void *context, const ingot_tune_report *report);

typedef struct ingot_tune_options {
    size_t size;
    double seconds; /* 0 means 60. At least one round is run, however long that takes. */
    ingot_tune_progress_fn progress;
    void *progress_context;
} ingot_tune_options;

/* Tunes the plan for the runner's current inputs, and declares their shapes. Inputs, states and
 * links stay as they are, but the last run's outputs are lost.
 *
 * The runner's program uses the results from its next run, as do programs that are compiled for the
 * device later, and packages that are saved for it. They are kept in its cache folder after each
 * round, and another call goes on where this one stopped. The CPU device has nothing to tune, nor
 * have parametric kernels: `kernel_count` is then 0.
 *
 * `report`, unless null, gets a report that is valid until the runner is tuned again or
 * released. */
INGOT_API ingot_status ingot_runner_tune(ingot_runner *runner, const ingot_tune_options *options,
                                         const ingot_tune_report **report, ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
