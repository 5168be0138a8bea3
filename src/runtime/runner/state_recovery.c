/* Keeps states valid when a run fails: a state has its old value or its new one, or else is marked
 * as lost until the runner is reset. */
#include "runtime/runner/state_manager.h"

/* A KV cache that grows is written only past its end. */
bool ig_state_manager_overwrites(const ingot_runner *runner, const ig_segment *segment)
{
    for (size_t i = 0; segment->state_buffers && i < ig_state_slot_count(runner); i++) {
        const ig_state_slot *slot = &runner->state_manager->slots[i];
        size_t root = (size_t)slot->link.output - 1;
        int64_t shape[INGOT_MAX_RANK];
        if (slot->link.output && slot->is_on_device && !slot->value && !slot->is_zeros &&
            segment->state_buffers[root] != IG_NO_STATE_BUFFER &&
            ig_same_extents(slot->rank, slot->shape,
                            ig_runner_result(runner, segment, root, shape).shape))
            return true;
    }
    return false;
}

void ig_state_manager_discard(ingot_runner *runner)
{
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        ig_state_slot *slot = &runner->state_manager->slots[i];
        slot->is_torn = slot->is_on_device && !slot->value;
    }
}

static ingot_status run_commit(ingot_runner *runner, const ig_segment *commit, ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    IG_TRY(ig_workspace_start(w, runner->specialization, commit, &(ig_external_bindings){0}, NULL,
                              error));
    return ig_workspace_finish(w, error);
}

/* Runs the commit segment. The old values are gone once any part of it has run, but it only writes
 * the state buffers, so it can be retried after a failure. */
ingot_status ig_commit_states(ingot_runner *runner, const ig_segment *commit, ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    IG_TRY(ig_workspace_reserve(w, commit->plan->scratch_end, commit->first_free, error));
    IG_TRY(ig_workspace_write_sizes(w, commit->plan, runner->symbols, error));
    runner->state_manager->is_unsettled = true;
    ingot_status status = run_commit(runner, commit, error);
    if (status == INGOT_OK || !w->pending_run.may_have_run)
        return status;
    if (run_commit(runner, commit, NULL) == INGOT_OK)
        return INGOT_OK;
    ig_state_manager_discard(runner);
    return status;
}
