/* The true shapes of outputs that a plan pads, and the checks that keep padded and linked outputs
 * out of the caller's device tensors. */
#include "runtime/runner/state_manager.h"

void ig_unpadded_output_shape(const ingot_runner *runner, size_t root, int64_t *shape)
{
    const ig_segment *last = ig_runner_last_segment(runner);
    for (int axis = 0; axis < last->outputs[root]->rank; axis++)
        shape[axis] = last->outputs[root]->bounds[axis] -
                      last->output_layouts[root].slopes[axis] * runner->state_manager->padding;
}

void ig_state_manager_describe(const ingot_runner *runner, size_t output, ingot_tensor *tensor)
{
    if (!runner->state_manager)
        return;
    ig_unpadded_output_shape(runner, output, runner->state_manager->output_shapes[output]);
    tensor->shape = runner->state_manager->output_shapes[output];
    tensor->bytes = ig_dense_bytes(tensor->type, tensor->rank, tensor->shape);
}

bool ig_output_grows(const ig_segment *last, size_t output)
{
    for (int axis = 0; axis < last->outputs[output]->rank; axis++) {
        if (last->output_layouts[output].slopes[axis] != 0)
            return true;
    }
    return false;
}

ingot_status ig_state_manager_check_unlinked(const ingot_runner *runner, size_t output,
                                             ingot_error *error)
{
    if (!ig_runner_last_segment(runner)->output_layouts[output].feeds_state)
        return INGOT_OK;
    return ig_fail(error, INGOT_UNSUPPORTED,
                   "output '%s' is linked, so it can be read but cannot be a device tensor",
                   ig_runner_model(runner)->outputs[output].name);
}

ingot_status ig_state_manager_check_bound(const ingot_runner *runner, const ig_segment *last,
                                          ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    for (size_t i = 0; runner->state_manager && i < model->output_count; i++) {
        if (runner->outputs[i].port.bound && !last->output_layouts[i].feeds_state &&
            ig_output_grows(last, i))
            return ig_fail(error, INGOT_UNSUPPORTED, "output '%s' grows, and is bound to a tensor",
                           model->outputs[i].name);
    }
    return INGOT_OK;
}
