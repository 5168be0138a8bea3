/* Runs a segment in a workspace: records its dispatches once, and replays them from then on. */
#include <stdlib.h>

#include "base/cancel.h"
#include "base/checked.h"
#include "cpu/cpu.h"
#include "devices/common.h"
#include "runtime/runner/workspace.h"

/* Passages for the caller's tensors may never be used again, and so count for more. */
enum {
    MAX_COMMAND_BUFFERS = 16,
    MAX_COMMAND_BUFFERS_OF_ONE_SPECIALIZATION = 256,
    WEIGHT_OF_EXTERNAL_BINDINGS = 8
};
enum { QUICK_NS = 50 * 1000 * 1000, LONGEST_SLEEP_NS = 5 * 1000 * 1000 };

void ig_workspace_forget(ig_workspace *w, size_t kept)
{
    ig_command_buffer **link = &w->command_buffers;
    for (; *link && kept > 0; kept--)
        link = &(*link)->next;
    while (*link) {
        ig_command_buffer *command_buffer = *link;
        *link = command_buffer->next;
        if (command_buffer->commands)
            w->device->device->ops->commands_destroy(w->device->device, command_buffer->commands);
        ig_refund(w->pool, command_buffer->bytes);
        ig_specialization_release(command_buffer->specialization);
        free(command_buffer);
    }
}

/* Work on a run of dispatches, with an arena for its duration. */
typedef struct recording_context {
    ig_arena arena;
    ig_workspace *w;
    ig_specialization *specialization;
    const ig_segment *segment;
    const ig_external_bindings *external_bindings;
    const ig_dispatch *first;
    size_t count;
    ig_command_buffer *command_buffer;
} recording_context;

static bool opens_segment(const recording_context *e)
{
    return e->first == e->segment->dispatches;
}

static bool closes_segment(const recording_context *e)
{
    return e->first + e->count == e->segment->dispatches + e->segment->plan->group_count;
}

/* The copies for the inputs, or the outputs, that kernels do not use where they are. */
static ig_transfers list_transfers(recording_context *e, const ig_external_bindings *fitted,
                                   bool of_outputs)
{
    ig_transfer *items = IG_NEW(&e->arena, ig_transfer, fitted->count);
    size_t count = 0;
    bool is_due = of_outputs ? closes_segment(e) : opens_segment(e);
    for (const ig_external_binding *x = fitted->items; is_due && x < fitted->items + fitted->count;
         x++) {
        if (x->is_bound || x->is_output != of_outputs)
            continue;
        ig_span inside = ig_workspace_resolve(e->w, x->location);
        items[count++] = of_outputs ? (ig_transfer){inside, x->span, .to_image = x->image}
                                    : (ig_transfer){x->span, inside, .from_image = x->image};
    }
    return (ig_transfers){items, count};
}

static void record(void *context)
{
    recording_context *e = context;
    ig_external_bindings fitted = ig_fit_external_bindings(
        &e->arena, e->external_bindings, e->segment, opens_segment(e) && closes_segment(e));
    ig_step *steps = IG_NEW(&e->arena, ig_step, e->count);
    for (size_t i = 0; i < e->count; i++) {
        steps[i] = e->first[i].step;
        ig_span *spans = IG_NEW(&e->arena, ig_span, steps[i].binding_count);
        for (uint32_t b = 0; b < steps[i].binding_count; b++)
            spans[b] = ig_workspace_resolve(
                e->w, ig_resolve_external_binding(&fitted, steps[i].bindings[b]));
        steps[i].bindings = spans;
    }
    ig_device *device = e->w->device->device;
    ig_recording recording = {steps,
                              e->count,
                              e->w->fault_word,
                              e->command_buffer->is_timed,
                              list_transfers(e, &fitted, false),
                              list_transfers(e, &fitted, true)};
    if (recording.count + recording.before.count + recording.after.count == 0)
        return;
    ingot_error error;
    if (device->ops->record(device, &recording, &e->command_buffer->commands, &error) != INGOT_OK)
        ig_raise_error(&e->arena, &error);
}

/* Other passages give way if the cap has no room for this one. */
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

/* A run through many segments needs a passage for each, so those of the variant in use stay longer.
 */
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

/* Makes these dispatches the first of the workspace's passages. */
static ingot_status find_or_record(recording_context *e, bool is_timed, ingot_error *error)
{
    ig_command_buffer **link = &e->w->command_buffers;
    while (*link && ((*link)->segment != e->segment || (*link)->first != e->first ||
                     (*link)->is_timed != is_timed ||
                     !ig_key_equal((*link)->external_bindings, e->external_bindings->key)))
        link = &(*link)->next;
    bool is_new = !*link;
    e->command_buffer = is_new ? malloc(sizeof *e->command_buffer) : *link;
    if (!e->command_buffer)
        return ig_out_of_memory(error);
    if (is_new) {
        *e->command_buffer = (ig_command_buffer){.specialization = e->specialization,
                                                 .segment = e->segment,
                                                 .first = e->first,
                                                 .external_bindings = e->external_bindings->key,
                                                 .is_timed = is_timed};
        ingot_status status = ig_protect(&e->arena, record, e, error);
        ig_arena_free(&e->arena);
        if (status == INGOT_OK)
            status = charge_for(e->w, e->command_buffer, error);
        if (status != INGOT_OK) {
            free(e->command_buffer);
            return status;
        }
        ig_retain(&e->specialization->references);
    } else {
        *link = e->command_buffer->next;
    }
    e->command_buffer->next = e->w->command_buffers;
    e->w->command_buffers = e->command_buffer;
    if (is_new)
        limit_command_buffers(e->w);
    return INGOT_OK;
}

static ingot_status start_on_device(recording_context *e, double *microseconds, ingot_error *error)
{
    ig_device *device = e->w->device->device;
    IG_TRY(find_or_record(e, microseconds && e->count > 0, error));
    if (!e->command_buffer->commands)
        return INGOT_OK;
    const ig_device_ops *ops = device->ops;
    e->w->pending_run.may_have_run = true;
    e->w->pending_run.command_buffer = e->command_buffer;
    e->w->pending_run.start_ns = ig_now_ns();
    IG_TRY((e->w->runs_in_background ? ops->submit_in_background
                                     : ops->submit)(device, e->command_buffer->commands, error));
    e->w->pending_run.commands = e->command_buffer->commands;
    e->w->pending_run.microseconds = e->command_buffer->is_timed ? microseconds : NULL;
    return INGOT_OK;
}

static ingot_status await_device(ig_workspace *w, ingot_error *error)
{
    ig_device *device = w->device->device;
    ig_commands *commands = w->pending_run.commands;
    if (!commands)
        return INGOT_OK;
    w->pending_run.commands = NULL;
    IG_TRY(device->ops->wait(device, commands, error));
    w->pending_run.command_buffer->is_quick = ig_now_ns() - w->pending_run.start_ns < QUICK_NS;
    double *microseconds = w->pending_run.microseconds;
    return microseconds ? device->ops->read_times(device, commands, microseconds, error) : INGOT_OK;
}

/* Gives the next part of the host's room, aligned as the CPU routines need. */
static size_t take_room(size_t *end, uint64_t bytes)
{
    size_t start = *end;
    *end += (size_t)ig_padded_bytes(bytes);
    return start;
}

/* A group that the GPU cannot compute visits the host, with all of its tensors. */
static ingot_status compute_on_host(ig_workspace *w, const ig_dispatch *dispatch,
                                    ingot_error *error)
{
    const ig_group *group = dispatch->step.group;
    const ig_location *locations = dispatch->step.bindings;
    size_t end = 0;
    take_room(&end, (size_t)group->tensor_count * sizeof(void *));
    size_t scratch = take_room(&end, ig_cpu_scratch_bytes(dispatch->routine)), at = end;
    for (int t = 0; t < group->tensor_count; t++)
        take_room(&end, locations[t].bytes);
    IG_TRY(ig_host_buffer_reserve(w->pool, &w->host_scratch, end, error));
    char *room = w->host_scratch.data;
    void **tensors = w->host_scratch.data;
    for (int t = 0; t < group->tensor_count; t++) {
        tensors[t] = room + take_room(&at, locations[t].bytes);
        if (!group->tensors[t].is_written || group->tensors[t].is_updated)
            IG_TRY(ig_workspace_read(w, locations[t], tensors[t], error));
    }
    uint32_t failure = ig_cpu_run(dispatch->routine, tensors, room + scratch, w->device->pool);
    IG_TRY(ig_check_cancel(error));
    if (failure > w->pending_run.host_fault_code)
        w->pending_run.host_fault_code = failure;
    for (int t = 0; t < group->tensor_count; t++) {
        if (group->tensors[t].is_written)
            IG_TRY(ig_workspace_write(w, locations[t], tensors[t], error));
    }
    return INGOT_OK;
}

static ingot_status run_on_host(recording_context *e, double *microseconds, ingot_error *error)
{
    IG_TRY(await_device(e->w, error));
    e->w->pending_run.may_have_run = true;
    uint64_t start = ig_now_ns();
    IG_TRY(compute_on_host(e->w, e->first, error));
    if (microseconds)
        *microseconds = (double)(ig_now_ns() - start) / 1e3;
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
    uint32_t failure = 0;
    IG_TRY(ig_workspace_read(w, w->fault_word, &failure, error));
    w->may_hold_fault = failure != 0;
    failure = failure > on_host ? failure : on_host;
    if (failure == 0)
        return INGOT_OK;
    ig_fault fault = ig_fault_decode(failure);
    bool is_index = fault.kind == IG_FAULT_BAD_INDEX;
    w->overflow_code = is_index ? 0 : failure;
    return ig_fail(error, is_index ? INGOT_INVALID_INPUT : INGOT_UNSUPPORTED, "%s: %s '%s': %s",
                   model->source, ig_model_node_op(model, fault.origin),
                   ig_model_node_name(model, fault.origin),
                   is_index ? "an index is out of range" : "a value overflows float16");
}

ingot_status ig_workspace_start(ig_workspace *w, ig_specialization *specialization,
                                const ig_segment *segment,
                                const ig_external_bindings *external_bindings, double *microseconds,
                                ingot_error *error)
{
    recording_context e = {.w = w,
                           .specialization = specialization,
                           .segment = segment,
                           .external_bindings = external_bindings};
    w->pending_run = (ig_pending_run){
        .checked = segment->has_checks ? specialization->program->model->model : NULL};
    IG_TRY(ig_check_cancel(error));
    IG_TRY(clear_fault_word(w, error));
    w->may_hold_fault = segment->has_checks;
    size_t total = segment->plan->group_count;
    for (size_t at = 0;; at++) {
        e.first = segment->dispatches + at;
        for (e.count = 0; at + e.count < total && !e.first[e.count].routine;)
            e.count++;
        if (e.count > 0 ||
            (external_bindings->count > 0 && (opens_segment(&e) || closes_segment(&e))))
            IG_TRY(start_on_device(&e, microseconds ? microseconds + at : NULL, error));
        at += e.count;
        if (at == total)
            return INGOT_OK;
        e.first = segment->dispatches + at;
        IG_TRY(run_on_host(&e, microseconds ? microseconds + at : NULL, error));
    }
}

bool ig_workspace_has_finished(const ig_workspace *w)
{
    ig_device *device = w->device->device;
    return !w->pending_run.commands || device->ops->has_finished(device, w->pending_run.commands);
}

/* Not every driver has a wait with a timeout, so this sleeps and asks. Each sleep is a small part
 * of the time so far, and quick passages keep to the driver's own wait, which wakes sooner. */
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
        ig_sleep_ns((uint64_t)ig_min(elapsed / 256, LONGEST_SLEEP_NS));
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
