/* Runs, samples and times configurations of a plan in the replay's own workspace. */
#include "runtime/replay/replay.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "devices/common.h"
#include "runtime/replay/compare.h"
#include "runtime/runner/state_manager.h"

enum { MIN_SAMPLES = 4, MAX_SAMPLES = 200 };

/* A GPU's clock falls while the host compiles, and takes this long to rise again. */
static const double warm_up_seconds = 0.05;

/* The workspace keys command buffers by their dispatches, so one placeholder segment serves every
 * configuration. */
static ingot_status run(ig_replay *replay, const ig_dispatch *first, size_t count,
                        double *microseconds, ingot_error *error)
{
    replay->plan.group_count = count;
    replay->segment = (ig_segment){.plan = &replay->plan, .dispatches = (ig_dispatch *)first};
    IG_TRY(ig_workspace_start(&replay->workspace, replay->runner->specialization, &replay->segment,
                              &(ig_external_bindings){0}, microseconds, error));
    return ig_workspace_finish(&replay->workspace, error);
}

ingot_status ig_replay_run(ig_replay *replay, const ig_dispatch *first, size_t count,
                           ingot_error *error)
{
    ingot_status status = run(replay, first, count, NULL, error);
    ig_workspace_forget(&replay->workspace, 0);
    return status;
}

/* ---- Inputs ---- */

/* Leaves every input and state in the runner's workspace, bound tensors too. A plan of several
 * segments has done that on the way to its last. */
static ingot_status gather_inputs(ig_replay *replay, const ig_segment *last, ingot_error *error)
{
    ingot_runner *runner = replay->runner;
    ig_workspace *w = &runner->workspace;
    IG_TRY(ig_workspace_reserve(w, last->plan->scratch_end, last->first_free, error));
    /* This segment writes no state buffer, so the states stay valid. */
    replay->segment =
        (ig_segment){.plan = &replay->plan, .dispatches = (ig_dispatch *)replay->planned};
    IG_TRY(ig_state_manager_connect(runner, &replay->segment, error));
    IG_TRY(ig_runner_connect(runner, error));
    ig_external_bindings inputs = runner->external_bindings;
    while (inputs.count > 0 && inputs.items[inputs.count - 1].is_output)
        inputs.count--;
    IG_TRY(ig_workspace_start(w, runner->specialization, &replay->segment, &inputs, NULL, error));
    return ig_workspace_finish(w, error);
}

ingot_status ig_replay_open(ig_replay *replay, ingot_runner *runner, ig_dispatch *planned,
                            ingot_error *error)
{
    *replay = (ig_replay){.runner = runner, .planned = planned, .count = runner->dispatch_count};
    const ig_segment *last = ig_runner_last_segment(runner);
    uint64_t end = 0;
    for (size_t depth = 0; depth < runner->depth; depth++) {
        const ig_segment *segment = ig_runner_segment(runner, depth);
        for (size_t i = 0; i < segment->plan->group_count; i++, planned++) {
            *planned = segment->dispatches[i];
            planned->step.waits |= i == 0;
        }
        end = segment->plan->scratch_end > end ? segment->plan->scratch_end : end;
    }
    replay->overwrites_inputs = last->state_buffers != NULL;
    ingot_status status = gather_inputs(replay, last, error);
    ig_workspace_forget(&runner->workspace, 0);
    ig_runner_disconnect(runner);
    IG_TRY(status);
    IG_TRY(ig_workspace_create(&replay->workspace, runner->program->device, runner->pool, error));
    IG_TRY(ig_workspace_reserve(&replay->workspace, end, 0, error));
    return ig_replay_rewind(replay, error);
}

void ig_replay_close(ig_replay *replay)
{
    if (replay->workspace.device)
        ig_workspace_destroy(&replay->workspace);
}

ingot_status ig_replay_rewind(ig_replay *replay, ingot_error *error)
{
    ig_device *device = replay->workspace.device->device;
    uint64_t size = ig_plan_buffer_bytes(&device->properties.limits);
    uint64_t end = replay->runner->specialization->inputs_end;
    for (uint64_t at = 0; at < end; at += size) {
        ig_location location = {NULL, at, end - at < size ? end - at : size};
        ig_transfer transfer = {.from = ig_workspace_resolve(&replay->runner->workspace, location),
                                .to = ig_workspace_resolve(&replay->workspace, location)};
        IG_TRY(ig_device_copy(device, transfer, error));
    }
    for (size_t depth = 0; depth < replay->runner->depth; depth++)
        IG_TRY(ig_workspace_write_sizes(&replay->workspace,
                                        ig_runner_segment(replay->runner, depth)->plan,
                                        replay->runner->symbols, error));
    return INGOT_OK;
}

/* ---- Results ---- */

static size_t written_bytes(const ig_group_tensor *tensor)
{
    return tensor->is_written ? (size_t)tensor->count * ingot_type_size(tensor->type) : 0;
}

static ig_location written_location(const ig_dispatch *dispatch, int tensor)
{
    const ig_group_tensor *t = &dispatch->step.group->tensors[tensor];
    return (ig_location){NULL, dispatch->site->storages[t->storage].offset, written_bytes(t)};
}

ingot_status ig_replay_sample(ig_replay *replay, const ig_dispatch *dispatch,
                              ig_host_buffer *results, ingot_error *error)
{
    const int count = dispatch->step.group->tensor_count;
    size_t bytes = 0;
    for (int t = 0; t < count; t++) {
        ig_location location = written_location(dispatch, t);
        IG_TRY(ig_workspace_poison(&replay->workspace, location.offset,
                                   location.offset + location.bytes, error));
        bytes += location.bytes;
    }
    IG_TRY(ig_replay_run(replay, dispatch, 1, error));
    IG_TRY(ig_host_buffer_reserve(replay->runner->pool, results, bytes, error));
    char *to = results->data;
    for (int t = 0; t < count; t++) {
        ig_location location = written_location(dispatch, t);
        IG_TRY(ig_workspace_read(&replay->workspace, location, to, error));
        to += location.bytes;
    }
    return INGOT_OK;
}

bool ig_samples_agree(const ig_group *group, const void *expected, const void *actual)
{
    size_t at = 0;
    for (const ig_group_tensor *t = group->tensors; t < group->tensors + group->tensor_count; t++) {
        ig_elements a = {t->type, (const char *)expected + at},
                    b = {t->type, (const char *)actual + at};
        if (t->is_written && !ig_compare(a, b, t->count, ig_group_tolerance(group, t->type)).agrees)
            return false;
        at += written_bytes(t);
    }
    return true;
}

/* ---- Times ---- */

static int compare_times(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static double lower_quartile(const double *samples, size_t count, size_t stride)
{
    double sorted[MAX_SAMPLES];
    for (size_t i = 0; i < count; i++)
        sorted[i] = samples[i * stride];
    qsort(sorted, count, sizeof *sorted, compare_times);
    return sorted[count / 4];
}

/* Each configuration gets a row of samples: one for each dispatch, and then one for the whole
 * run. */
static ingot_status time_each_once(ig_replay *replay, const ig_timing *timings, size_t count,
                                   double *rows, ingot_error *error)
{
    for (size_t i = 0; i < count; i++, rows += replay->count + 1) {
        if (replay->overwrites_inputs)
            IG_TRY(ig_replay_rewind(replay, error));
        uint64_t start = ig_now_ns();
        IG_TRY(run(replay, timings[i].configuration, replay->count,
                   timings[i].microseconds ? rows : NULL, error));
        rows[replay->count] = (double)(ig_now_ns() - start) / 1e3;
    }
    return INGOT_OK;
}

static ingot_status time_configurations(ig_replay *replay, ig_timing *timings, size_t count,
                                        double seconds, double *samples, size_t most,
                                        ingot_error *error)
{
    size_t row = replay->count + 1, stride = count * row, taken = 0;
    /* The first run records the commands, and is not counted. */
    IG_TRY(time_each_once(replay, timings, count, samples, error));
    bool is_gpu = replay->workspace.device->device->properties.is_gpu;
    for (uint64_t start = ig_now_ns(); is_gpu && ig_seconds_since(start) < warm_up_seconds;)
        IG_TRY(time_each_once(replay, timings, count, samples, error));
    for (uint64_t start = ig_now_ns();
         taken < MIN_SAMPLES || (taken < most && ig_seconds_since(start) < seconds); taken++)
        IG_TRY(time_each_once(replay, timings, count, samples + taken * stride, error));
    for (size_t i = 0; i < count; i++, samples += row) {
        for (size_t d = 0; timings[i].microseconds && d < replay->count; d++)
            timings[i].microseconds[d] = lower_quartile(samples + d, taken, stride);
        timings[i].total = lower_quartile(samples + replay->count, taken, stride);
    }
    return INGOT_OK;
}

ingot_status ig_replay_time(ig_replay *replay, ig_timing *timings, size_t count, double seconds,
                            ingot_error *error)
{
    enum { MAX_NUMBERS = 1 << 21 };
    size_t stride = count * (replay->count + 1);
    size_t most = (size_t)ig_clamp((int64_t)(MAX_NUMBERS / stride), MIN_SAMPLES, MAX_SAMPLES);
    double *samples = calloc(most * stride, sizeof *samples);
    ingot_status status =
        samples ? time_configurations(replay, timings, count, seconds, samples, most, error)
                : ig_out_of_memory(error);
    ig_workspace_forget(&replay->workspace, 0);
    free(samples);
    return status;
}
