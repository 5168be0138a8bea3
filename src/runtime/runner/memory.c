/* The public calls on a runner's memory: pooled tensors and images, the cap, usage and trimming. */
#include "runtime/runner/state_manager.h"

ingot_status ingot_runner_create_tensor(ingot_runner *runner, const ingot_tensor *like,
                                        ingot_lifetime lifetime, ingot_device_tensor **tensor,
                                        ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    *tensor = NULL;
    IG_REQUIRE(like, error);
    IG_RETURN_EXCLUSIVELY(runner,
                          ig_device_tensor_create(runner->program->device, runner->pool, like, NULL,
                                                  lifetime, tensor, error),
                          error);
}

ingot_status ingot_runner_create_image(ingot_runner *runner, const ingot_image_shape *shape,
                                       ingot_lifetime lifetime, ingot_image **image,
                                       ingot_error *error)
{
    IG_REQUIRE(image, error);
    *image = NULL;
    IG_REQUIRE(shape, error);
    IG_RETURN_EXCLUSIVELY(
        runner,
        ig_image_create(runner->program->device, runner->pool, *shape, lifetime, image, error),
        error);
}

ingot_status ingot_runner_set_memory_cap(ingot_runner *runner, uint64_t bytes, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, ig_memory_pool_set_cap(runner->pool, bytes, error), error);
}

static ingot_status report_memory(ingot_runner *runner, const ingot_memory_info **info)
{
    runner->memory = ig_memory_pool_report(runner->pool);
    runner->memory.plans = ig_runner_plan_bytes(runner);
    *info = &runner->memory;
    return INGOT_OK;
}

ingot_status ingot_runner_memory(ingot_runner *runner, const ingot_memory_info **info,
                                 ingot_error *error)
{
    IG_REQUIRE(info, error);
    *info = NULL;
    IG_RETURN_EXCLUSIVELY(runner, report_memory(runner, info), error);
}

static ingot_status trim(ingot_runner *runner, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    IG_TRY(ig_runner_settle(runner, error));
    ig_runner_forget_outputs(runner);
    for (size_t i = 0; i < model->output_count; i++)
        ig_host_buffer_free(runner->pool, &runner->outputs[i].port.copy);
    for (size_t i = 0; i < model->input_count; i++) {
        ig_runner_input *input = &runner->inputs[i];
        input->is_on_device = false;
        if (!runner->tensors[i].type || input->is_lent || input->port.bound)
            ig_host_buffer_free(runner->pool, &input->port.copy);
    }
    ig_host_buffer_free(runner->pool, &runner->answer);
    ig_memory_pool_trim(runner->pool);
    ig_runner_trim_plans(runner);
    return ig_workspace_shrink(&runner->workspace, ig_state_manager_end(runner), error);
}

ingot_status ingot_runner_trim(ingot_runner *runner, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, trim(runner, error), error);
}
