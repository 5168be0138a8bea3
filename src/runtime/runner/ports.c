/* The public calls that set and bind a runner's inputs, and bind and fetch its outputs. */
#include <string.h>

#include "devices/common.h"
#include "runtime/runner/state_manager.h"

/* `number` is an input's index, or the input count plus an output's index. */
static void bind_port(ingot_runner *runner, ig_port *port, size_t number,
                      ingot_device_tensor *bound, const ig_texel_map *given)
{
    const ig_texel_map map = given ? *given : (ig_texel_map){0};
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c): as hashed */
    runner->keeps_specialization &= memcmp(&runner->texel_maps[number], &map, sizeof map) == 0;
    runner->texel_maps[number] = map;
    runner->has_released_tensors = true;
    if (bound)
        ig_retain(&bound->references);
    ingot_device_tensor_release(port->bound);
    port->bound = bound;
}

/* ---- Inputs ---- */

static void replace_input(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                          const void *data, size_t bytes)
{
    ig_runner_input *input = &runner->inputs[index];
    ingot_tensor *own = &runner->tensors[index];
    runner->keeps_specialization &= ig_have_same_shape(own, tensor);
    for (int axis = 0; axis < tensor->rank; axis++)
        input->shape[axis] = tensor->shape[axis];
    *own = (ingot_tensor){.type = tensor->type,
                          .rank = tensor->rank,
                          .shape = input->shape,
                          .data = data,
                          .bytes = bytes};
    input->is_on_device = input->is_lent = false;
    input->is_new = true;
}

static ingot_status set_input(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                              bool is_lent, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    size_t bytes;
    IG_TRY(ig_check_input(model, index, tensor, &bytes, error));
    ingot_status status = ig_check_data(tensor, bytes, error);
    if (status != INGOT_OK) {
        ig_error_context(error, "input '%s'", model->inputs[index].name);
        return status;
    }
    ig_runner_input *input = &runner->inputs[index];
    if (!is_lent) {
        IG_TRY(ig_host_buffer_reserve(runner->pool, &input->port.copy, bytes, error));
        if (bytes > 0)
            memcpy(input->port.copy.data, tensor->data, bytes);
    }
    replace_input(runner, index, tensor, is_lent ? tensor->data : input->port.copy.data, bytes);
    input->is_lent = is_lent;
    bind_port(runner, &input->port, index, NULL, NULL);
    return INGOT_OK;
}

ingot_status ingot_runner_set_input(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                                    ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_RETURN_EXCLUSIVELY(runner, set_input(runner, index, tensor, false, error), error);
}

ingot_status ingot_runner_lend_input(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                                     ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_RETURN_EXCLUSIVELY(runner, set_input(runner, index, tensor, true, error), error);
}

ingot_status ig_runner_bind_input(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                                  ingot_device_tensor *bound, const ig_texel_map *map,
                                  ingot_error *error)
{
    IG_TRY(ig_check_input_index(ig_runner_model(runner), index, error));
    if (bound) {
        size_t bytes;
        IG_TRY(ig_check_access(bound, runner->program->device, false, error));
        IG_TRY(ig_check_input(ig_runner_model(runner), index, tensor, &bytes, error));
        replace_input(runner, index, tensor, NULL, bytes);
    } else {
        runner->tensors[index].type = 0;
    }
    bind_port(runner, &runner->inputs[index].port, index, bound, map);
    return INGOT_OK;
}

ingot_status ingot_runner_bind_input(ingot_runner *runner, size_t index,
                                     ingot_device_tensor *tensor, ingot_error *error)
{
    const ingot_tensor *like = tensor ? &tensor->info.tensor : NULL;
    IG_RETURN_EXCLUSIVELY(runner, ig_runner_bind_input(runner, index, like, tensor, NULL, error),
                          error);
}

/* ---- Outputs ---- */

ingot_status ig_runner_bind_output(ingot_runner *runner, size_t index, ingot_device_tensor *bound,
                                   const ig_texel_map *map, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    IG_TRY(ig_check_output_index(model, index, error));
    const ingot_value_info *declared = &model->outputs[index];
    if (bound)
        IG_TRY(ig_check_access(bound, runner->program->device, true, error));
    if (bound && !map && declared->type && declared->type != bound->info.tensor.type)
        return ig_fail(error, INGOT_INVALID_INPUT, "output '%s' is %s, but the tensor for it is %s",
                       declared->name, ingot_type_name(declared->type),
                       ingot_type_name(bound->info.tensor.type));
    ig_runner_output *output = &runner->outputs[index];
    if (output->residence == IG_OUTPUT_IN_BOUND && output->port.bound != bound)
        output->residence = IG_OUTPUT_UNBOUND;
    bind_port(runner, &output->port, model->input_count + index, bound, map);
    return INGOT_OK;
}

ingot_status ingot_runner_bind_output(ingot_runner *runner, size_t index,
                                      ingot_device_tensor *tensor, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, ig_runner_bind_output(runner, index, tensor, NULL, error), error);
}

static ig_location location_of_output(const ingot_runner *runner, size_t index, size_t bytes)
{
    ig_location location = ig_segment_result(ig_runner_last_segment(runner), index);
    location.bytes = bytes;
    return location;
}

static ingot_status describe_output(const ingot_runner *runner, size_t index, ingot_tensor *tensor,
                                    ingot_error *error)
{
    IG_TRY(ig_check_output_index(ig_runner_model(runner), index, error));
    if (!runner->is_planned)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there are no outputs until a run succeeds");
    *tensor = ig_runner_result(runner, ig_runner_last_segment(runner), index,
                               runner->outputs[index].shape);
    return INGOT_OK;
}

ingot_status ingot_runner_describe_output(ingot_runner *runner, size_t index, ingot_tensor *tensor,
                                          ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_RETURN_EXCLUSIVELY(runner, describe_output(runner, index, tensor, error), error);
}

/* As describe_output, but fails unless the output's data is available. */
static ingot_status find_output(const ingot_runner *runner, size_t index, ingot_tensor *tensor,
                                ingot_error *error)
{
    IG_TRY(describe_output(runner, index, tensor, error));
    if (!runner->has_run)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there are no outputs until a run succeeds");
    if (runner->outputs[index].residence == IG_OUTPUT_UNBOUND)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "output '%s' went to a tensor that is no longer bound to it",
                       ig_runner_model(runner)->outputs[index].name);
    return INGOT_OK;
}

static ingot_status read_output(ingot_runner *runner, size_t index, void *to, size_t capacity,
                                ingot_error *error)
{
    ingot_tensor like;
    IG_TRY(ig_runner_settle(runner, error));
    IG_TRY(find_output(runner, index, &like, error));
    IG_TRY(ig_check_capacity(like.bytes, to, capacity, error));
    const ig_runner_output *output = &runner->outputs[index];
    if (output->residence == IG_OUTPUT_IN_BOUND)
        return ingot_device_tensor_read(output->port.bound, to, capacity, error);
    size_t fed_slot = ig_runner_last_segment(runner)->fed_slots[index];
    if (fed_slot)
        return ig_state_slot_read(runner, &runner->state_manager->slots[fed_slot - 1], to, error);
    ig_location location = output->residence == IG_OUTPUT_IN_POOL
                               ? ig_span_of(output->pooled, like.bytes)
                               : location_of_output(runner, index, like.bytes);
    return ig_workspace_read(&runner->workspace, location, to, error);
}

ingot_status ingot_runner_read_output(ingot_runner *runner, size_t index, void *to, size_t capacity,
                                      ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, read_output(runner, index, to, capacity, error), error);
}

static ingot_status get_output(ingot_runner *runner, size_t index, ingot_tensor *tensor,
                               ingot_error *error)
{
    ingot_tensor found;
    IG_TRY(find_output(runner, index, &found, error));
    ig_runner_output *output = &runner->outputs[index];
    if (!output->is_on_host) {
        IG_TRY(ig_host_buffer_reserve(runner->pool, &output->port.copy, found.bytes, error));
        IG_TRY(read_output(runner, index, output->port.copy.data, found.bytes, error));
        output->is_on_host = true;
    }
    *tensor = found;
    tensor->data = output->port.copy.data;
    return INGOT_OK;
}

ingot_status ingot_runner_get_output(ingot_runner *runner, size_t index, ingot_tensor *tensor,
                                     ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_RETURN_EXCLUSIVELY(runner, get_output(runner, index, tensor, error), error);
}

static ingot_status move_to_pool(ingot_runner *runner, size_t index, size_t bytes,
                                 ingot_error *error)
{
    ingot_device *device = runner->program->device;
    ig_runner_output *output = &runner->outputs[index];
    IG_TRY(ig_runner_settle(runner, error));
    if (!output->pooled)
        IG_TRY(ig_allocate(device, runner->pool, bytes, NULL, &output->pooled, error));
    if (bytes > 0) {
        ig_transfer transfer = {.from = ig_workspace_resolve(
                                    &runner->workspace, location_of_output(runner, index, bytes)),
                                .to = ig_span_of(output->pooled, bytes)};
        IG_TRY(ig_device_copy(device->device, transfer, error));
    }
    output->residence = IG_OUTPUT_IN_POOL;
    output->is_taken = true;
    return INGOT_OK;
}

static ingot_status take_output(ingot_runner *runner, size_t index, ingot_device_tensor **tensor,
                                ingot_error *error)
{
    ingot_tensor like;
    IG_TRY(find_output(runner, index, &like, error));
    const ig_runner_output *output = &runner->outputs[index];
    if (output->residence == IG_OUTPUT_IN_BOUND) {
        if (output->port.bound->image.format)
            return ig_fail(error, INGOT_INVALID_ARGUMENT, "output '%s' went to an image",
                           ig_runner_model(runner)->outputs[index].name);
        *tensor = output->port.bound;
        ig_retain(&(*tensor)->references);
        return INGOT_OK;
    }
    IG_TRY(ig_state_manager_check_unlinked(runner, index, error));
    if (output->residence == IG_OUTPUT_IN_WORKSPACE)
        IG_TRY(move_to_pool(runner, index, like.bytes, error));
    runner->has_released_tensors = true;
    ig_retain(&output->pooled->references);
    return ig_device_tensor_over(output->pooled, &like, tensor, error);
}

ingot_status ingot_runner_take_output(ingot_runner *runner, size_t index,
                                      ingot_device_tensor **tensor, ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    *tensor = NULL;
    IG_RETURN_EXCLUSIVELY(runner, take_output(runner, index, tensor, error), error);
}
