/* A replay runs a runner's plan with some kernels replaced, for autotuning and verification. It has
 * its own workspace, so kernels see the model's real tensors but overwrite nothing of the runner's.
 *
 * A configuration is a copy of all the dispatches of one run, in which any kernels may be
 * replaced. */
#ifndef IG_RUNTIME_REPLAY_REPLAY_H
#define IG_RUNTIME_REPLAY_REPLAY_H

#include "runtime/runner/runner.h"

typedef struct ig_replay {
    ingot_runner *runner;
    const ig_dispatch *planned; /* the runner's own configuration */
    size_t count;
    bool overwrites_inputs;
    ig_workspace workspace;
    ig_plan plan; /* with `segment`, presents a configuration to the workspace */
    ig_segment segment;
} ig_replay;

static inline double ig_seconds_since(uint64_t start_ns)
{
    return (double)(ig_now_ns() - start_ns) / 1e9;
}

/* The runner must be prepared, and `planned` must be large enough for its dispatches. It is safe to
 * close a replay that is zeroed or that failed to open. */
IG_MUST_CHECK ingot_status ig_replay_open(ig_replay *replay, ingot_runner *runner,
                                          ig_dispatch *planned, ingot_error *error);
void ig_replay_close(ig_replay *replay);
/* Gives inputs and states the values that the runner has. */
IG_MUST_CHECK ingot_status ig_replay_rewind(ig_replay *replay, ingot_error *error);
/* Runs part of a configuration. Afterwards no command buffer refers to its kernels. */
IG_MUST_CHECK ingot_status ig_replay_run(ig_replay *replay, const ig_dispatch *first, size_t count,
                                         ingot_error *error);

/* Runs one dispatch over poisoned memory, and reads the tensors that it writes. */
IG_MUST_CHECK ingot_status ig_replay_sample(ig_replay *replay, const ig_dispatch *dispatch,
                                            ig_host_buffer *results, ingot_error *error);
/* Whether two samples of a group differ by no more than the order of sums and rounding explain. */
bool ig_samples_agree(const ig_group *group, const void *expected, const void *actual);

typedef struct ig_timing {
    const ig_dispatch *configuration;
    double *microseconds; /* of each dispatch; or null, to time the run as a whole */
    double total;
} ig_timing;

/* Runs the configurations in turn, repeatedly, so that all see the same clock rate and system load.
 * Each time is the lower quartile of its samples. `seconds` is the budget for all of them. */
IG_MUST_CHECK ingot_status ig_replay_time(ig_replay *replay, ig_timing *timings, size_t count,
                                          double seconds, ingot_error *error);

#endif
