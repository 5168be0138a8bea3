/* A heat: candidates for several kernels, which are compiled together, checked one by one against
 * the defaults, and timed in the model, each in the place of its default. */
#ifndef IG_RUNTIME_TUNE_CANDIDATE_BATCH_H
#define IG_RUNTIME_TUNE_CANDIDATE_BATCH_H

#include "ingot/tune.h"
#include "runtime/program/tuning_results.h"
#include "runtime/replay/replay.h"

/* The most candidates for one kernel. A lane is a lineup with one of each kernel's. */
enum { IG_MAX_CANDIDATES = 8 };

/* A kernel that has a choice of schedules. */
typedef struct ig_tunable_kernel {
    ingot_tuned_kernel info;
    ig_key key;
    IG_LIST(size_t) uses; /* its dispatches, ascending */
    ig_tuning tuning;
    size_t slot_count; /* that it has entries in */
} ig_tunable_kernel;

typedef enum ig_verdict { IG_SOUND, IG_FAILED, IG_WRONG, IG_POSTPONED } ig_verdict;

typedef struct ig_candidate {
    ig_tunable_kernel *tunable;
    uint32_t rank;
    size_t slot;
    ig_verdict verdict;
    const ig_launch *launch;
    ig_kernel *kernel;
    double microseconds; /* of all the subject's dispatches */
} ig_candidate;

/* Its steps raise in its arena. Only a candidate's own failures are survived. */
typedef struct ig_candidate_batch {
    ig_arena arena;
    ig_replay *replay;
    ig_schedule_memo *memo;
    const ig_dispatch *defaults;
    /* Unless 0, entries that have not been checked by then are postponed. Software drivers compile
     * at a kernel's first run, and a large one takes them seconds. */
    double deadline_ns;
    IG_LIST(ig_candidate) candidates;
    ig_host_buffer expected, actual;
} ig_candidate_batch;

void ig_candidate_batch_add(ig_candidate_batch *batch, ig_tunable_kernel *tunable, uint32_t rank);
/* These three go in order, and pass over the entries that an earlier one turned down. */
void ig_candidate_batch_compile(ig_candidate_batch *batch);
void ig_candidate_batch_check(ig_candidate_batch *batch);
/* Gives each dispatch's time with the defaults, measured alongside. */
const double *ig_candidate_batch_time(ig_candidate_batch *batch, double seconds);

/* A copy of the defaults, and an entry put into all of its subject's places in one. */
ig_dispatch *ig_candidate_batch_configuration(ig_candidate_batch *batch);
void ig_candidate_batch_substitute(ig_candidate_batch *batch, ig_dispatch *configuration,
                                   const ig_candidate *candidate);
double ig_tunable_kernel_microseconds(const ig_tunable_kernel *tunable,
                                      const double *of_dispatches);

/* Destroys the kernels, and leaves the heat ready for other entries. */
void ig_candidate_batch_clear(ig_candidate_batch *batch);

#endif
