/* A batch of autotuning candidates for several kernels. They are compiled together, checked one by
 * one against the default schedules, and timed inside the model in place of those defaults. */
#ifndef IG_RUNTIME_TUNE_CANDIDATE_BATCH_H
#define IG_RUNTIME_TUNE_CANDIDATE_BATCH_H

#include "ingot/tune.h"
#include "runtime/program/tuning_results.h"
#include "runtime/replay/replay.h"

/* The most candidates for one kernel in a batch. Each takes a numbered slot, and the candidates of
 * all kernels that share a slot are timed in one configuration. */
enum { IG_MAX_CANDIDATES = 8 };

/* A kernel that has a choice of schedules. */
typedef struct ig_tunable_kernel {
    ingot_tuned_kernel info;
    ig_key key;
    IG_LIST(size_t) uses; /* its dispatches, ascending */
    ig_tuning tuning;
    size_t slot_count; /* its candidates in the current batch */
} ig_tunable_kernel;

typedef enum ig_verdict { IG_SOUND, IG_FAILED, IG_WRONG, IG_POSTPONED } ig_verdict;

typedef struct ig_candidate {
    ig_tunable_kernel *tunable;
    uint32_t rank;
    size_t slot;
    ig_verdict verdict;
    const ig_launch *launch;
    ig_kernel *kernel;
    double microseconds; /* summed over the kernel's dispatches */
} ig_candidate;

/* Its steps raise in its arena, except that a candidate's own failure only rejects that
 * candidate. */
typedef struct ig_candidate_batch {
    ig_arena arena;
    ig_replay *replay;
    ig_schedule_memo *memo;
    const ig_dispatch *defaults;
    /* Unless this is 0, candidates that have not been checked by then are postponed. Software
     * drivers compile at a kernel's first run, and a large kernel takes them seconds. */
    double deadline_ns;
    IG_LIST(ig_candidate) candidates;
    ig_host_buffer expected, actual;
} ig_candidate_batch;

void ig_candidate_batch_add(ig_candidate_batch *batch, ig_tunable_kernel *tunable, uint32_t rank);
/* Call these three in order. Each skips the candidates that an earlier one rejected. */
void ig_candidate_batch_compile(ig_candidate_batch *batch);
void ig_candidate_batch_check(ig_candidate_batch *batch);
/* Gives each dispatch's time with the defaults, measured alongside. */
const double *ig_candidate_batch_time(ig_candidate_batch *batch, double seconds);

/* Returns a copy of the default configuration. */
ig_dispatch *ig_candidate_batch_configuration(ig_candidate_batch *batch);
/* Puts a candidate into every dispatch of its kernel in a configuration. */
void ig_candidate_batch_substitute(ig_candidate_batch *batch, ig_dispatch *configuration,
                                   const ig_candidate *candidate);
double ig_tunable_kernel_microseconds(const ig_tunable_kernel *tunable,
                                      const double *of_dispatches);

/* Destroys the kernels, and empties the batch for reuse. */
void ig_candidate_batch_clear(ig_candidate_batch *batch);

#endif
