/* Compiles, checks and times a batch of autotuning candidates. */
#include "runtime/tune/candidate_batch.h"

#include <assert.h>

#include "runtime/program/bindings.h"

static ig_device *device_of(const ig_candidate_batch *batch)
{
    return batch->replay->runner->program->device->device;
}

static const ig_dispatch *default_of(const ig_candidate_batch *batch, const ig_candidate *candidate)
{
    return &batch->defaults[candidate->tunable->uses.items[0]];
}

static void reject(const ig_candidate_batch *batch, ig_candidate *candidate, ig_verdict verdict,
                   const char *reason)
{
    candidate->verdict = verdict;
    ig_log(&batch->replay->runner->program->device->logger,
           verdict == IG_WRONG ? INGOT_LOG_WARNING : INGOT_LOG_TRACE,
           "dropped schedule %" PRIu32 " of %s (%s): %s", candidate->rank,
           candidate->tunable->info.name,
           candidate->launch ? candidate->launch->schedule : "not generated", reason);
}

/* Rejects the candidate, unless the failure ends the search: the default schedule failed, the
 * device was lost or the call was cancelled. */
static void handle_failure(ig_candidate_batch *batch, ig_candidate *candidate,
                           const ingot_error *error)
{
    if (candidate->rank == 0 || error->status == INGOT_CANCELLED ||
        atomic_load(&device_of(batch)->is_lost))
        ig_raise_error(&batch->arena, error);
    reject(batch, candidate, IG_FAILED, error->message);
}

void ig_candidate_batch_add(ig_candidate_batch *batch, ig_tunable_kernel *tunable, uint32_t rank)
{
    assert(tunable->slot_count < IG_MAX_CANDIDATES);
    IG_PUSH(&batch->arena, batch->candidates,
            (ig_candidate){.tunable = tunable, .rank = rank, .slot = tunable->slot_count++});
}

void ig_candidate_batch_clear(ig_candidate_batch *batch)
{
    for (size_t i = 0; i < batch->candidates.count; i++) {
        const ig_candidate *candidate = &batch->candidates.items[i];
        candidate->tunable->slot_count = 0;
        if (candidate->kernel)
            device_of(batch)->ops->kernel_destroy(device_of(batch), candidate->kernel);
    }
    if (batch->expected.data)
        ig_host_buffer_free(batch->replay->runner->pool, &batch->expected);
    if (batch->actual.data)
        ig_host_buffer_free(batch->replay->runner->pool, &batch->actual);
    ig_arena_free(&batch->arena);
    *batch = (ig_candidate_batch){
        .replay = batch->replay, .memo = batch->memo, .defaults = batch->defaults};
}

/* ---- Compiling ---- */

typedef struct generation {
    ig_candidate_batch *batch;
    ig_candidate *candidate;
} generation;

static void generate(void *context)
{
    const generation *g = context;
    ig_candidate_batch *batch = g->batch;
    const ig_dispatch *dispatch = default_of(batch, g->candidate);
    ig_target target = ig_program_target(batch->replay->runner->program, false);
    target.schedule_rank = g->candidate->rank;
    target.memo = batch->memo;
    g->candidate->launch = ig_generate(&batch->arena, dispatch->step.group,
                                       &dispatch->site->bindings->layout, &target);
}

/* Compiling fails for a whole batch, so a failed batch is bisected to find the bad candidates. */
static void compile_batch(ig_candidate_batch *batch, ig_candidate **candidates,
                          const kir_kernel **sources, ig_kernel **kernels, size_t count)
{
    ig_device *device = device_of(batch);
    ingot_error error;
    if (device->ops->compile(device, sources, count, kernels, &error) == INGOT_OK) {
        for (size_t i = 0; i < count; i++)
            candidates[i]->kernel = kernels[i];
    } else if (count == 1) {
        handle_failure(batch, candidates[0], &error);
    } else {
        size_t half = count / 2;
        compile_batch(batch, candidates, sources, kernels, half);
        compile_batch(batch, candidates + half, sources + half, kernels, count - half);
    }
}

void ig_candidate_batch_compile(ig_candidate_batch *batch)
{
    ig_arena *arena = &batch->arena;
    ig_candidate **candidates = IG_NEW(arena, ig_candidate *, batch->candidates.count);
    const kir_kernel **sources = IG_NEW(arena, const kir_kernel *, batch->candidates.count);
    size_t count = 0;
    for (size_t i = 0; i < batch->candidates.count; i++) {
        generation g = {batch, &batch->candidates.items[i]};
        ingot_error error;
        if (ig_protect(arena, generate, &g, &error) != INGOT_OK) {
            if (error.status == INGOT_OUT_OF_MEMORY)
                ig_raise_error(arena, &error);
            handle_failure(batch, g.candidate, &error);
            continue;
        }
        kir_kernel *source = IG_COPY(arena, kir_kernel, g.candidate->launch->kernel, 1);
        source->is_transient = true;
        candidates[count] = g.candidate;
        sources[count++] = source;
    }
    if (count > 0)
        compile_batch(batch, candidates, sources, IG_NEW(arena, ig_kernel *, count), count);
}

/* ---- Checking ---- */

static void replace(ig_candidate_batch *batch, ig_dispatch *dispatch, const ig_candidate *candidate)
{
    ig_dispatch_launch(&batch->arena, dispatch, candidate->launch, dispatch->site->bindings);
    dispatch->step.kernel = candidate->kernel;
}

static void check_candidate(ig_candidate_batch *batch, ig_candidate *candidate)
{
    if (batch->deadline_ns > 0 && (double)ig_now_ns() > batch->deadline_ns) {
        candidate->verdict = IG_POSTPONED;
        return;
    }
    ig_dispatch dispatch = *default_of(batch, candidate);
    replace(batch, &dispatch, candidate);
    ingot_error error;
    if (ig_replay_sample(batch->replay, &dispatch, &batch->actual, &error) != INGOT_OK)
        handle_failure(batch, candidate, &error);
    else if (!ig_samples_agree(dispatch.step.group, batch->expected.data, batch->actual.data))
        reject(batch, candidate, IG_WRONG, "its results differ from the default's");
}

/* Runs the model with the default schedules, and stops at the first dispatch of each kernel under
 * test. A candidate thus reads correct tensors, and no later kernel can hide or magnify its
 * errors. */
static ingot_status check_in_model_order(ig_candidate_batch *batch, ingot_error *error)
{
    size_t reached = 0;
    IG_TRY(ig_replay_rewind(batch->replay, error));
    for (size_t at = 0; at < batch->replay->count; at++) {
        bool has_stopped = false;
        for (size_t i = 0; i < batch->candidates.count; i++) {
            ig_candidate *candidate = &batch->candidates.items[i];
            if (candidate->verdict != IG_SOUND || candidate->tunable->uses.items[0] != at)
                continue;
            if (!has_stopped) {
                IG_TRY(
                    ig_replay_run(batch->replay, batch->defaults + reached, at - reached, error));
                IG_TRY(
                    ig_replay_sample(batch->replay, batch->defaults + at, &batch->expected, error));
            }
            has_stopped = true;
            reached = at;
            check_candidate(batch, candidate);
        }
    }
    return INGOT_OK;
}

void ig_candidate_batch_check(ig_candidate_batch *batch)
{
    ingot_error error;
    if (check_in_model_order(batch, &error) != INGOT_OK)
        ig_raise_error(&batch->arena, &error);
}

/* ---- Timing ---- */

ig_dispatch *ig_candidate_batch_configuration(ig_candidate_batch *batch)
{
    return IG_COPY(&batch->arena, ig_dispatch, batch->defaults, batch->replay->count);
}

void ig_candidate_batch_substitute(ig_candidate_batch *batch, ig_dispatch *configuration,
                                   const ig_candidate *candidate)
{
    for (size_t i = 0; i < candidate->tunable->uses.count; i++)
        replace(batch, &configuration[candidate->tunable->uses.items[i]], candidate);
}

double ig_tunable_kernel_microseconds(const ig_tunable_kernel *tunable, const double *of_dispatches)
{
    double sum = 0;
    for (size_t i = 0; i < tunable->uses.count; i++)
        sum += of_dispatches[tunable->uses.items[i]];
    return sum;
}

const double *ig_candidate_batch_time(ig_candidate_batch *batch, double seconds)
{
    ig_timing timings[1 + IG_MAX_CANDIDATES] = {{.configuration = batch->defaults}};
    ig_dispatch *configurations[IG_MAX_CANDIDATES];
    size_t slot_count = 0;
    for (size_t i = 0; i < batch->candidates.count; i++) {
        const ig_candidate *candidate = &batch->candidates.items[i];
        if (candidate->verdict != IG_SOUND)
            continue;
        for (; slot_count <= candidate->slot; slot_count++)
            timings[1 + slot_count].configuration = configurations[slot_count] =
                ig_candidate_batch_configuration(batch);
        ig_candidate_batch_substitute(batch, configurations[candidate->slot], candidate);
    }
    for (size_t i = 0; i <= slot_count; i++)
        timings[i].microseconds = IG_NEW(&batch->arena, double, batch->replay->count);
    ingot_error error;
    if (ig_replay_time(batch->replay, timings, 1 + slot_count, seconds, &error) != INGOT_OK)
        ig_raise_error(&batch->arena, &error);
    for (size_t i = 0; i < batch->candidates.count; i++) {
        ig_candidate *candidate = &batch->candidates.items[i];
        if (candidate->verdict == IG_SOUND)
            candidate->microseconds = ig_tunable_kernel_microseconds(
                candidate->tunable, timings[1 + candidate->slot].microseconds);
    }
    return timings[0].microseconds;
}
