/* Input and output transfers: a run's tensors reach its plan by upload or as external bindings. */
#include "devices/common.h"
#include "runtime/runner/state_manager.h"

static ig_device *device_of(const ingot_runner *runner)
{
    return runner->program->device->device;
}

void ig_runner_take_turn(ingot_runner *runner, bool leaves_it_running)
{
    ig_device *d = device_of(runner);
    bool has_bound_tensors = false;
    runner->workspace.runs_in_background = leaves_it_running && d->properties.limits.is_cpu;
    for (size_t i = 0; i < ig_runner_model(runner)->input_count; i++)
        has_bound_tensors |= runner->inputs[i].port.bound != NULL;
    for (size_t i = 0; i < ig_runner_model(runner)->output_count; i++)
        has_bound_tensors |= runner->outputs[i].port.bound != NULL;
    if (has_bound_tensors && !runner->workspace.runs_in_background)
        ig_device_catch_up(d);
}

/* Adds an external binding to `allocation`, or on the CPU device to `data` if there is no
 * allocation. CPU commands go through the port's window, so they can be reused with any memory. GPU
 * commands are tied to this allocation. */
static ingot_status add_external_binding(ingot_runner *runner, ig_port *port,
                                         ig_external_binding binding,
                                         const ig_allocation *allocation, const void *data,
                                         ingot_error *error)
{
    ig_device *d = device_of(runner);
    uint64_t serial = 0;
    if (binding.location.bytes == 0)
        return INGOT_OK;
    if (d->properties.limits.is_cpu) {
        if (!port->window)
            IG_TRY(d->ops->buffer_wrap(d, NULL, 0, &port->window, error));
        void *memory = (void *)data;
        if (allocation)
            memory =
                (char *)d->ops->buffer_memory(allocation->span.buffer) + allocation->span.offset;
        d->ops->buffer_repoint(port->window, memory);
        binding.span = (ig_span){port->window, 0, binding.location.bytes};
        binding.is_bound = !binding.is_output || (uintptr_t)memory % 16 == 0;
    } else {
        serial = allocation->serial;
        binding.span = ig_span_of(allocation, binding.location.bytes);
        binding.image = allocation->image;
        binding.is_bound = !allocation->image && !allocation->must_be_copied;
    }
    binding.is_bound &= !binding.is_padded;
    ig_external_bindings *list = &runner->external_bindings;
    /* Kernels must not write the caller's tensor while they use its memory for something else. */
    for (size_t i = 0; i < list->count && binding.is_output && port->bound; i++)
        binding.is_bound &= !ig_spans_overlap(d, list->items[i].span, binding.span);
    list->items[list->count++] = binding;
    list->key = IG_KEY(list->key.low, list->key.high, (uintptr_t)port, serial, binding.is_bound,
                       binding.location.bytes);
    return INGOT_OK;
}

static ingot_status hold_bound(ingot_runner *runner, ig_port *port, bool is_output,
                               const char *name, ingot_error *error)
{
    ingot_status status = ig_check_access(port->bound, runner->program->device, is_output, error);
    if (status != INGOT_OK) {
        ig_error_context(error, "%s '%s'", is_output ? "output" : "input", name);
        return status;
    }
    port->in_use = port->bound->allocation;
    ig_retain(&port->in_use->references);
    return INGOT_OK;
}

/* A dynamic tensor fills only the start of its location. */
static ig_external_binding binding_at(ig_location location, size_t bytes, bool is_output)
{
    return (ig_external_binding){.location = {location.buffer, location.offset, bytes},
                                 .is_output = is_output,
                                 .is_padded = bytes < location.bytes};
}

/* A copy that is recorded with the commands has a fixed size, so each size would record them again.
 * Only a run that must not wait pays that. */
static ingot_status connect_bound_input(ingot_runner *runner, ig_port *port,
                                        ig_external_binding binding, ingot_error *error)
{
    if (!binding.is_padded || runner->is_submitted)
        return add_external_binding(runner, port, binding, port->in_use, NULL, error);
    ig_transfer transfer = {.from = ig_span_of(port->in_use, binding.location.bytes),
                            .to = ig_workspace_resolve(&runner->workspace, binding.location)};
    return ig_device_copy(device_of(runner), transfer, error);
}

static ingot_status connect_input(ingot_runner *runner, size_t index, ingot_error *error)
{
    ig_runner_input *input = &runner->inputs[index];
    const ingot_tensor *tensor = &runner->tensors[index];
    ig_location room = runner->specialization->input_locations[index];
    if (ig_state_manager_holds(runner, index))
        return INGOT_OK;
    bool is_image = ig_specialization_texel_map(runner->specialization, index);
    ig_external_binding binding = binding_at(room, is_image ? room.bytes : tensor->bytes, false);
    if (runner->program->options.flags & INGOT_COMPILE_POISON)
        IG_TRY(ig_workspace_poison(&runner->workspace, room.offset + binding.location.bytes,
                                   room.offset + room.bytes, error));
    if (input->port.bound) {
        IG_TRY(hold_bound(runner, &input->port, false, ig_runner_model(runner)->inputs[index].name,
                          error));
        return connect_bound_input(runner, &input->port, binding, error);
    }
    if (device_of(runner)->properties.limits.is_cpu && !runner->workspace.runs_in_background &&
        !binding.is_padded)
        return add_external_binding(runner, &input->port, binding, NULL, tensor->data, error);
    if (!input->is_on_device)
        IG_TRY(ig_workspace_write(&runner->workspace, binding.location, tensor->data, error));
    input->is_on_device = true;
    return INGOT_OK;
}

static ingot_status connect_output(ingot_runner *runner, const ig_segment *segment, size_t index,
                                   ingot_error *error)
{
    ig_runner_output *output = &runner->outputs[index];
    ingot_tensor result = ig_runner_result(runner, segment, index, output->shape);
    ig_external_binding binding = binding_at(ig_segment_result(segment, index), result.bytes, true);
    if (output->port.bound) {
        IG_TRY(ig_state_manager_check_unlinked(runner, index, error));
        const char *name = ig_runner_model(runner)->outputs[index].name;
        ingot_status status = ig_check_alike("it", &result, "the tensor bound to it",
                                             &output->port.bound->info.tensor, error);
        if (status != INGOT_OK) {
            ig_error_context(error, "output '%s'", name);
            return status;
        }
        output->residence = IG_OUTPUT_IN_BOUND;
        IG_TRY(hold_bound(runner, &output->port, true, name, error));
        return add_external_binding(runner, &output->port, binding, output->port.in_use, NULL,
                                    error);
    }
    /* An output that the caller took once goes to the pool, unless it is now linked or padded. */
    if (!output->is_taken || segment->fed_slots[index] || binding.is_padded)
        return INGOT_OK;
    IG_TRY(ig_allocate(runner->program->device, runner->pool, binding.location.bytes, NULL,
                       &output->pooled, error));
    output->residence = IG_OUTPUT_IN_POOL;
    return add_external_binding(runner, &output->port, binding, output->pooled, NULL, error);
}

ingot_status ig_runner_connect(ingot_runner *runner, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    const ig_segment *segment = ig_runner_last_segment(runner);
    runner->external_bindings = (ig_external_bindings){.items = runner->external_bindings.items};
    for (size_t i = 0; i < model->input_count && runner->depth == 1; i++)
        IG_TRY(connect_input(runner, i, error));
    for (size_t i = 0; i < model->output_count && segment->outputs; i++)
        IG_TRY(connect_output(runner, segment, i, error));
    return ig_runner_connect_random(runner, error);
}

void ig_runner_consume_inputs(ingot_runner *runner, bool has_started)
{
    for (size_t i = 0; i < ig_runner_model(runner)->input_count; i++) {
        if (runner->inputs[i].is_lent)
            runner->tensors[i].type = 0;
        if (runner->inputs[i].port.bound && has_started)
            ig_device_tensor_expire(runner->inputs[i].port.bound);
        runner->has_released_tensors |= runner->inputs[i].is_lent || runner->inputs[i].port.bound;
    }
    for (size_t i = 0; i < ig_runner_model(runner)->output_count; i++)
        runner->has_released_tensors |= runner->outputs[i].port.bound != NULL;
}

static void release_and_clear(ig_allocation **allocation)
{
    ig_allocation_release(*allocation);
    *allocation = NULL;
}

void ig_runner_disconnect(ingot_runner *runner)
{
    for (size_t i = 0; i < ig_runner_model(runner)->input_count; i++)
        release_and_clear(&runner->inputs[i].port.in_use);
    for (size_t i = 0; i < ig_runner_model(runner)->output_count; i++)
        release_and_clear(&runner->outputs[i].port.in_use);
}

/* Backwards, so that the pool offers each output the memory that it had. */
void ig_runner_forget_outputs(ingot_runner *runner)
{
    runner->has_run = false;
    for (size_t i = ig_runner_model(runner)->output_count; i-- > 0;) {
        release_and_clear(&runner->outputs[i].pooled);
        runner->outputs[i].residence = IG_OUTPUT_IN_WORKSPACE;
        runner->outputs[i].is_on_host = false;
    }
}
