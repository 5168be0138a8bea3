/* Repeats: runs that go on with the last run's plan, and that can start before the one before them
 * has finished. A decoder's steps are such runs, since each only appends to its KV cache. */
#ifndef IG_RUNTIME_RUNNER_REPEATS_H
#define IG_RUNTIME_RUNNER_REPEATS_H

#include "runtime/runner/runner.h"

/* What a workspace has only one of. The host can read this fault word while a later run is under
 * way. */
typedef struct ig_repeated_run {
    ig_pending_run run;
    ig_span fault_word; /* the caller's, in IG_MEMORY_HOST and 0 at first */
    bool may_hold_fault;
} ig_repeated_run;

/* Whether ig_runner_has_appended, with a plan that serves the current inputs too. */
bool ig_runner_can_repeat(ingot_runner *runner);
/* Follows a call of that. The linked inputs take their new lengths at once, so the caller must cut
 * them back if the run turns out to fail. Until each repeat has been finished, the runner may only
 * set and bind tensors and start other repeats. No two of those may have the same tensors bound. */
IG_MUST_CHECK ingot_status ig_runner_start_repeat(ingot_runner *runner, ig_repeated_run *repeat,
                                                  ingot_error *error);
IG_MUST_CHECK ingot_status ig_runner_finish_repeat(ingot_runner *runner, ig_repeated_run *repeat,
                                                   ingot_error *error);

/* Whether the last run succeeded, and changed the linked inputs only by appending to them. */
bool ig_runner_has_appended(const ingot_runner *runner);
/* Whether each linked input has an axis that grows, and this length along it. */
bool ig_runner_has_grown_to(const ingot_runner *runner, int64_t length);
/* Shortens such inputs, to a length above 0. */
IG_MUST_CHECK ingot_status ig_runner_cut_back(ingot_runner *runner, int64_t length,
                                              ingot_error *error);

#endif
