/* Runs a segment in a workspace. Its dispatches are recorded into a command buffer on the first
 * run, and later runs submit that buffer again. */
#include <stdlib.h>

#include "base/cancel.h"
#include "base/checked.h"
#include "cpu/cpu.h"
#include "devices/common.h"
#include "runtime/runner/workspace.h"

/* How many command buffers a workspace caches. One that binds the caller's tensors may never be
 * used again, so it counts as several. */
enum {
    MAX_COMMAND_BUFFERS = 48,
    MAX_COMMAND_BUFFERS_OF_ONE_SPECIALIZATION = 256,
    WEIGHT_OF_EXTERNAL_BINDINGS = 8
};
enum {
    QUICK_RUN_NS = 50 * 1000 * 1000, /* a shorter run is not polled for cancellation */
    LONGEST_SLEEP_NS = 5 * 1000 * 1000,
    SLEEPS_PER_ELAPSED_TIME = 256
};

static void destroy_command_buffer(ig_workspace *w, ig_command_buffer **link)
{
    ig_command_buffer *command_buffer = *link;
    *link = command_buffer->next;
    if (command_buffer->commands)
        w->device->device->ops->commands_destroy(w->device->device, command_buffer->commands);
    ig_refund(w->pool, command_buffer->bytes);
    ig_specialization_release(command_buffer->specialization);
    free(command_buffer);
}

void ig_workspace_forget(ig_workspace *w, size_t keep_count)
{
    ig_command_buffer **link = &w->command_buffers;
    for (; *link && keep_count > 0; keep_count--)
        link = &(*link)->next;
    while (*link)
        destroy_command_buffer(w, link);
}

void ig_workspace_forget_plan(ig_workspace *w, const ig_specialization *specialization)
{
    for (ig_command_buffer **link = &w->command_buffers; *link;) {
        if ((*link)->specialization == specialization)
            destroy_command_buffer(w, link);
        else
            link = &(*link)->next;
    }
}

/* Consecutive device dispatches that go into one command buffer. The arena lasts while they are
 * recorded. */
typedef struct recording_context {
    ig_arena arena;
    ig_workspace *w;
    ig_specialization *specialization;
    const ig_segment *segment;
    const ig_external_bindings *external_bindings;
    const ig_dispatch *first;
    size_t count, repeats;
    int loop_depth;
    ig_command_buffer *command_buffer;
} recording_context;

static bool opens_segment(const recording_context *rc)
{
    return rc->first == rc->segment->dispatches;
}

static bool closes_segment(const recording_context *rc)
{
    return rc->loop_depth == 0 &&
           rc->first + rc->count == rc->segment->dispatches + rc->segment->plan->group_count;
}

/* Lists the copies for the bound inputs, or outputs, that kernels cannot use in place. */
static ig_transfers list_transfers(recording_context *rc, const ig_external_bindings *fitted,
                                   bool of_outputs)
{
    ig_transfer *items = IG_NEW(&rc->arena, ig_transfer, fitted->count);
    size_t count = 0;
    bool is_due = of_outputs ? closes_segment(rc) : opens_segment(rc);
    for (const ig_external_binding *x = fitted->items; is_due && x < fitted->items + fitted->count;
         x++) {
        if (x->is_bound || x->is_output != of_outputs)
            continue;
        ig_span inside = ig_workspace_resolve(rc->w, x->location);
        items[count++] = of_outputs
                             ? (ig_transfer){.from = inside, .to = x->span, .to_image = x->image}
                             : (ig_transfer){.from = x->span, .to = inside, .from_image = x->image};
    }
    return (ig_transfers){items, count};
}

static uint32_t launch_count(const ig_dispatch *dispatch)
{
    return dispatch->launch ? dispatch->launch->count : 1;
}

/* Makes the later launches of a dispatch from its first, and returns the step after them. */
static ig_step *repeat_launch(ig_arena *arena, const ig_dispatch *dispatch, ig_step *first)
{
    uint32_t count = launch_count(dispatch);
    first->work /= count;
    for (uint32_t i = 1; i < count; i++) {
        uint32_t *params = IG_COPY(arena, uint32_t, first->params, first->param_count);
        for (uint32_t p = 0; p < first->param_count; p++)
            params[p] = dispatch->launch->params[p].kind == IG_PARAM_LAUNCH ? i : params[p];
        first[i] = *first;
        first[i].params = params;
        first[i].waits = true;
    }
    return first + count;
}

static size_t count_launches(const ig_dispatch *first, size_t count)
{
    size_t launches = 0;
    for (size_t i = 0; i < count; i++)
        launches += launch_count(&first[i]);
    return launches;
}

static void record(void *context)
{
    recording_context *rc = context;
    ig_external_bindings fitted = ig_fit_external_bindings(
        &rc->arena, rc->external_bindings, rc->segment, opens_segment(rc) && closes_segment(rc));
    ig_step *steps =
        IG_NEW(&rc->arena, ig_step, count_launches(rc->first, rc->count) * rc->repeats);
    ig_step *step = steps;
    for (size_t i = 0; i < rc->count; i++) {
        *step = rc->first[i].step;
        ig_span *spans = IG_NEW(&rc->arena, ig_span, step->binding_count);
        for (uint32_t b = 0; b < step->binding_count; b++)
            spans[b] = ig_workspace_resolve(
                rc->w, ig_resolve_external_binding(&fitted, step->bindings[b]));
        step->bindings = spans;
        step = repeat_launch(&rc->arena, &rc->first[i], step);
    }
    for (size_t each = (size_t)(step - steps), i = each; i < each * rc->repeats; i++)
        *step++ = steps[i - each];
    ig_device *device = rc->w->device->device;
    ig_recording recording = {.steps = steps,
                              .count = (size_t)(step - steps),
                              .fault_word = rc->w->fault_word,
                              .is_timed = rc->command_buffer->is_timed,
                              .before = list_transfers(rc, &fitted, false),
                              .after = list_transfers(rc, &fitted, true)};
    if (recording.count + recording.before.count + recording.after.count == 0)
        return;
    ingot_error error;
    if (device->ops->record(device, &recording, &rc->command_buffer->commands, &error) != INGOT_OK)
        ig_raise_error(&rc->arena, &error);
}

/* Counts a command buffer against the memory limit, and evicts the others if it does not fit. */
static ingot_status charge_for(ig_workspace *w, ig_command_buffer *command_buffer,
                               ingot_error *error)
{
    ig_device *device = w->device->device;
    if (!command_buffer->commands || !device->ops->commands_bytes)
        return INGOT_OK;
    command_buffer->bytes = device->ops->commands_bytes(command_buffer->commands);
    if (!ig_can_charge(w->pool, command_buffer->bytes))
        ig_workspace_forget(w, 0);
    ingot_status status = ig_charge(w->pool, command_buffer->bytes, error);
    if (status != INGOT_OK)
        device->ops->commands_destroy(device, command_buffer->commands);
    return status;
}

/* Evicts the least recently used command buffers. A run through many segments needs one for each,
 * so the specialization in use may keep more. */
static void limit_command_buffers(ig_workspace *w)
{
    size_t own = 0, weight = 0;
    for (const ig_command_buffer *p = w->command_buffers;
         p && p->specialization == w->command_buffers->specialization &&
         weight < MAX_COMMAND_BUFFERS_OF_ONE_SPECIALIZATION;
         p = p->next) {
        own++;
        weight += ig_key_equal(p->external_bindings, (ig_key){0}) ? 1 : WEIGHT_OF_EXTERNAL_BINDINGS;
    }
    ig_workspace_forget(w, own + MAX_COMMAND_BUFFERS);
}

/* Finds or records the command buffer for these dispatches, and moves it to the front of the
 * workspace's list. */
static ingot_status find_or_record(recording_context *rc, bool is_timed, ingot_error *error)
{
    ig_command_buffer **link = &rc->w->command_buffers;
    while (*link && ((*link)->segment != rc->segment || (*link)->first != rc->first ||
                     (*link)->repeats != rc->repeats || (*link)->is_timed != is_timed ||
                     (*link)->fault_word != rc->w->fault_word.buffer ||
                     !ig_key_equal((*link)->external_bindings, rc->external_bindings->key)))
        link = &(*link)->next;
    bool is_new = !*link;
    rc->command_buffer = is_new ? malloc(sizeof *rc->command_buffer) : *link;
    if (!rc->command_buffer)
        return ig_out_of_memory(error);
    if (is_new) {
        *rc->command_buffer = (ig_command_buffer){.specialization = rc->specialization,
                                                  .segment = rc->segment,
                                                  .first = rc->first,
                                                  .count = rc->count,
                                                  .repeats = rc->repeats,
                                                  .external_bindings = rc->external_bindings->key,
                                                  .fault_word = rc->w->fault_word.buffer,
                                                  .is_timed = is_timed};
        ingot_status status = ig_protect(&rc->arena, record, rc, error);
        ig_arena_free(&rc->arena);
        if (status == INGOT_OK)
            status = charge_for(rc->w, rc->command_buffer, error);
        if (status != INGOT_OK) {
            free(rc->command_buffer);
            return status;
        }
        ig_retain(&rc->specialization->references);
    } else {
        *link = rc->command_buffer->next;
    }
    rc->command_buffer->next = rc->w->command_buffers;
    rc->w->command_buffers = rc->command_buffer;
    if (is_new)
        limit_command_buffers(rc->w);
    return INGOT_OK;
}

static ingot_status start_on_device(recording_context *rc, double *microseconds, ingot_error *error)
{
    ig_device *device = rc->w->device->device;
    IG_TRY(find_or_record(rc, microseconds && rc->count > 0, error));
    if (!rc->command_buffer->commands)
        return INGOT_OK;
    const ig_device_ops *ops = device->ops;
    rc->w->pending_run.may_have_run = true;
    rc->w->pending_run.command_buffer = rc->command_buffer;
    rc->w->pending_run.start_ns = ig_now_ns();
    IG_TRY((rc->w->runs_in_background && rc->loop_depth == 0
                ? ops->submit_in_background
                : ops->submit)(device, rc->command_buffer->commands, error));
    rc->w->pending_run.commands = rc->command_buffer->commands;
    rc->w->pending_run.microseconds = rc->command_buffer->is_timed ? microseconds : NULL;
    return INGOT_OK;
}

/* Adds the time of each launch to its dispatch's. */
static ingot_status read_times(ig_device *device, const ig_command_buffer *command_buffer,
                               double *microseconds, ingot_error *error)
{
    const ig_dispatch *first = command_buffer->first;
    const size_t count = command_buffer->count, repeats = command_buffer->repeats;
    double *times = malloc((count_launches(first, count) * repeats + 1) * sizeof *times);
    if (!times)
        return ig_out_of_memory(error);
    ingot_status status = device->ops->read_times(device, command_buffer->commands, times, error);
    for (size_t i = 0, at = 0; status == INGOT_OK && i < count * repeats; i++) {
        for (uint32_t launch = 0; launch < launch_count(&first[i % count]); launch++)
            microseconds[i % count] += times[at++];
    }
    free(times);
    return status;
}

static ingot_status await_device(ig_workspace *w, ingot_error *error)
{
    ig_device *device = w->device->device;
    ig_commands *commands = w->pending_run.commands;
    if (!commands)
        return INGOT_OK;
    w->pending_run.commands = NULL;
    IG_TRY(device->ops->wait(device, commands, error));
    w->pending_run.command_buffer->is_quick = ig_now_ns() - w->pending_run.start_ns < QUICK_RUN_NS;
    double *microseconds = w->pending_run.microseconds;
    return microseconds ? read_times(device, w->pending_run.command_buffer, microseconds, error)
                        : INGOT_OK;
}

/* Returns the offset of the next block of host scratch memory, aligned as the CPU routines need. */
static size_t take_scratch(size_t *end, uint64_t bytes)
{
    size_t start = *end;
    *end += (size_t)ig_padded_bytes(bytes);
    return start;
}

/* Runs on the CPU a fused group that the GPU cannot compute, copying its tensors there and back. */
static ingot_status compute_on_host(ig_workspace *w, const ig_dispatch *dispatch,
                                    ingot_error *error)
{
    const ig_group *group = dispatch->step.group;
    const ig_location *locations = dispatch->step.bindings;
    size_t end = 0;
    take_scratch(&end, (size_t)group->tensor_count * sizeof(void *));
    size_t scratch = take_scratch(&end, ig_cpu_scratch_bytes(dispatch->routine)), at = end;
    for (int t = 0; t < group->tensor_count; t++)
        take_scratch(&end, locations[t].bytes);
    IG_TRY(ig_host_buffer_reserve(w->pool, &w->host_scratch, end, error));
    char *base = w->host_scratch.data;
    void **tensors = w->host_scratch.data;
    for (int t = 0; t < group->tensor_count; t++) {
        tensors[t] = base + take_scratch(&at, locations[t].bytes);
        if (!group->tensors[t].is_written || group->tensors[t].is_updated)
            IG_TRY(ig_workspace_read(w, locations[t], tensors[t], error));
    }
    uint32_t fault_code = ig_cpu_run(dispatch->routine, tensors, base + scratch, w->device->pool);
    IG_TRY(ig_check_cancel(error));
    if (fault_code > w->pending_run.host_fault_code)
        w->pending_run.host_fault_code = fault_code;
    for (int t = 0; t < group->tensor_count; t++) {
        if (group->tensors[t].is_written)
            IG_TRY(ig_workspace_write(w, locations[t], tensors[t], error));
    }
    return INGOT_OK;
}

static ingot_status run_on_host(recording_context *rc, double *microseconds, ingot_error *error)
{
    IG_TRY(await_device(rc->w, error));
    rc->w->pending_run.may_have_run = true;
    uint64_t start = ig_now_ns();
    IG_TRY(compute_on_host(rc->w, rc->first, error));
    if (microseconds)
        *microseconds += (double)(ig_now_ns() - start) / 1e3;
    return INGOT_OK;
}

static ingot_status clear_fault_word(ig_workspace *w, ingot_error *error)
{
    if (w->may_hold_fault)
        IG_TRY(ig_workspace_write(w, w->fault_word, &(uint32_t){0}, error));
    w->may_hold_fault = false;
    return INGOT_OK;
}

static ingot_status report_fault(ig_workspace *w, const ig_model *model, uint32_t on_host,
                                 ingot_error *error)
{
    uint32_t fault_code = 0;
    IG_TRY(ig_workspace_read(w, w->fault_word, &fault_code, error));
    w->may_hold_fault = fault_code != 0;
    fault_code = fault_code > on_host ? fault_code : on_host;
    if (fault_code == 0)
        return INGOT_OK;
    ig_fault fault = ig_fault_decode(fault_code);
    bool is_index = fault.kind == IG_FAULT_BAD_INDEX;
    w->pending_run.bad_index_code = is_index ? fault_code : 0;
    w->overflow_code = is_index ? 0 : fault_code;
    return ig_fail(error, is_index ? INGOT_INVALID_INPUT : INGOT_UNSUPPORTED, "%s: %s '%s': %s",
                   model->source, ig_model_node_op(model, fault.origin),
                   ig_model_node_name(model, fault.origin),
                   is_index ? "an index is out of range" : "a value overflows float16");
}

/* A walk through a segment's dispatches and loops. */
typedef struct execution {
    recording_context rc;
    double *microseconds;
    bool has_faulted; /* in a loop, which must not go on with placeholder values */
} execution;

/* Runs dispatches that no loop starts or ends among. The last of them may be left running. */
static ingot_status run_straight(execution *x, size_t at, size_t end, ingot_error *error)
{
    recording_context *rc = &x->rc;
    for (;; at++) {
        rc->first = rc->segment->dispatches + at;
        for (rc->count = 0; at + rc->count < end && !rc->first[rc->count].routine;)
            rc->count++;
        if (rc->count > 0 ||
            (rc->external_bindings->count > 0 && (opens_segment(rc) || closes_segment(rc))))
            IG_TRY(start_on_device(rc, x->microseconds ? x->microseconds + at : NULL, error));
        at += rc->count;
        if (at == end)
            return INGOT_OK;
        rc->first = rc->segment->dispatches + at;
        IG_TRY(run_on_host(rc, x->microseconds ? x->microseconds + at : NULL, error));
    }
}

/* A submission costs a GPU as much as many small kernels, so one holds several iterations if the
 * host has nothing to do between them. */
static size_t iterations_per_submission(const execution *x, const ig_plan_loop *loop)
{
    enum { LAUNCHES_PER_SUBMISSION = 512 };
    const ig_segment *segment = x->rc.segment;
    const ig_plan *plan = segment->plan;
    bool needs_host = loop->bound.has_condition ||
                      (loop + 1 < plan->loops + plan->loop_count && loop[1].first < loop->end);
    for (size_t i = loop->first; i < loop->end; i++)
        needs_host |= !segment->dispatches[i].launch;
    size_t launches = count_launches(segment->dispatches + loop->first, loop->end - loop->first);
    return needs_host ? 1 : 1 + LAUNCHES_PER_SUBMISSION / (launches + 1);
}

/* Waits for the work so far, and tells whether the loop's condition holds. */
static ingot_status test_condition(execution *x, const ig_plan_loop *loop, bool *holds,
                                   ingot_error *error)
{
    ig_workspace *w = x->rc.w;
    uint32_t fault_code = 0;
    uint8_t condition = 1;
    IG_TRY(await_device(w, error));
    IG_TRY(ig_check_cancel(error));
    if (x->rc.segment->has_checks)
        IG_TRY(ig_workspace_read(w, w->fault_word, &fault_code, error));
    x->has_faulted = fault_code != 0 || w->pending_run.host_fault_code != 0;
    if (loop->bound.has_condition)
        IG_TRY(ig_workspace_read(w, x->rc.segment->locations[loop->condition], &condition, error));
    *holds = condition && !x->has_faulted;
    return INGOT_OK;
}

static ingot_status run_range(execution *x, size_t at, size_t end, const ig_plan_loop *loop,
                              ingot_error *error);

static ingot_status run_loop(execution *x, const ig_plan_loop *loop, ingot_error *error)
{
    const size_t most = iterations_per_submission(x, loop);
    bool holds;
    IG_TRY(test_condition(x, loop, &holds, error));
    x->rc.loop_depth++;
    for (int64_t left = loop->bound.iterations; holds && left > 0;) {
        x->rc.repeats = (size_t)ig_min(left, (int64_t)most);
        left -= (int64_t)x->rc.repeats;
        IG_TRY(run_range(x, loop->first, loop->end, loop + 1, error));
        IG_TRY(test_condition(x, loop, &holds, error));
    }
    x->rc.loop_depth--;
    x->rc.repeats = 1;
    if (!holds || !loop->bound.limit)
        return INGOT_OK;
    const ig_model *model = x->rc.specialization->program->model->model;
    return ig_fail(error, INGOT_LIMIT_EXCEEDED, "%s: %s '%s': " IG_ENDLESS_LOOP, model->source,
                   ig_model_node_op(model, loop->origin), ig_model_node_name(model, loop->origin),
                   loop->bound.limit);
}

/* `loop` is the first of the plan's loops that starts after `at`, or the end of their list. */
static ingot_status run_range(execution *x, size_t at, size_t end, const ig_plan_loop *loop,
                              ingot_error *error)
{
    const ig_plan *plan = x->rc.segment->plan;
    for (; loop && loop < plan->loops + plan->loop_count && loop->first < end; loop++) {
        if (loop->first < at)
            continue; /* it lies in the loop before */
        IG_TRY(run_straight(x, at, loop->first, error));
        IG_TRY(run_loop(x, loop, error));
        if (x->has_faulted)
            return INGOT_OK;
        at = loop->end;
    }
    return run_straight(x, at, end, error);
}

ingot_status ig_workspace_start(ig_workspace *w, ig_specialization *specialization,
                                const ig_segment *segment,
                                const ig_external_bindings *external_bindings, double *microseconds,
                                ingot_error *error)
{
    execution x = {.rc = {.w = w,
                          .specialization = specialization,
                          .segment = segment,
                          .external_bindings = external_bindings,
                          .repeats = 1},
                   .microseconds = microseconds};
    w->pending_run = (ig_pending_run){
        .checked = segment->has_checks ? specialization->program->model->model : NULL};
    IG_TRY(ig_check_cancel(error));
    IG_TRY(clear_fault_word(w, error));
    w->may_hold_fault = segment->has_checks;
    for (size_t i = 0; microseconds && i < segment->plan->group_count; i++)
        microseconds[i] = 0;
    return run_range(&x, 0, segment->plan->group_count, segment->plan->loops, error);
}

bool ig_workspace_has_finished(const ig_workspace *w)
{
    ig_device *device = w->device->device;
    return !w->pending_run.commands || device->ops->has_finished(device, w->pending_run.commands);
}

/* Not every driver can wait with a timeout, so this polls. Each sleep is a small fraction of the
 * time so far. A command buffer that was quick last time uses the driver's own wait, which wakes
 * sooner. */
ingot_status ig_workspace_await(ig_workspace *w, ingot_error *error)
{
    ig_cancel_scope *scope = ig_cancel_current();
    if (!scope || !w->pending_run.commands || w->pending_run.command_buffer->is_quick)
        return INGOT_OK;
    ig_device *device = w->device->device;
    while (!ig_workspace_has_finished(w)) {
        ingot_status status = ig_check_scope(scope, error);
        if (status != INGOT_OK && device->ops->abandon)
            device->ops->abandon(w->pending_run.commands);
        IG_TRY(status);
        int64_t elapsed = (int64_t)(ig_now_ns() - w->pending_run.start_ns);
        ig_sleep_ns((uint64_t)ig_min(elapsed / SLEEPS_PER_ELAPSED_TIME, LONGEST_SLEEP_NS));
    }
    return INGOT_OK;
}

ingot_status ig_workspace_finish(ig_workspace *w, ingot_error *error)
{
    IG_TRY(await_device(w, error));
    return w->pending_run.checked
               ? report_fault(w, w->pending_run.checked, w->pending_run.host_fault_code, error)
               : INGOT_OK;
}
