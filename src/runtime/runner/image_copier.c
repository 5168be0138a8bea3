/* The public calls that copy between tensors and images, by running a model that gives back its
 * input. */
#include <stdlib.h>

#include "runtime/runner/runner.h"

struct ingot_image_copier {
    ingot_device *device;
    ingot_runner *runners[INGOT_UINT64 + 1]; /* for each type of tensor that has been copied */
};

ingot_status ingot_image_copier_create(ingot_device *device, ingot_image_copier **copier,
                                       ingot_error *error)
{
    IG_REQUIRE(copier, error);
    *copier = NULL;
    IG_REQUIRE(device, error);
    *copier = calloc(1, sizeof **copier);
    if (!*copier)
        return ig_out_of_memory(error);
    ig_retain(&device->references);
    (*copier)->device = device;
    return INGOT_OK;
}

void ingot_image_copier_release(ingot_image_copier *copier)
{
    if (!copier)
        return;
    for (size_t i = 0; i < IG_COUNT(copier->runners); i++)
        ingot_runner_release(copier->runners[i]);
    ingot_device_release(copier->device);
    free(copier);
}

typedef struct identity {
    ig_model *model;
    ingot_type type;
} identity;

static void write_identity(void *context)
{
    const identity *wanted = context;
    ig_model *model = wanted->model;
    ingot_value_info info = {.name = "tensor", .type = wanted->type, .rank = -1};
    ig_id value = ig_model_add_value(model, NULL);
    ig_subgraph *graph = IG_NEW(&model->arena, ig_subgraph, 1);
    graph->inputs = graph->outputs = (ig_ids){IG_COPY(&model->arena, ig_id, &value, 1), 1};
    ig_subgraph_finish(model, graph);
    model->source = "the copy";
    model->inputs = model->outputs = IG_COPY(&model->arena, ingot_value_info, &info, 1);
    model->input_count = model->output_count = 1;
    model->graph = graph;
}

static ingot_status find_runner(ingot_image_copier *copier, ingot_type type, ingot_runner **runner,
                                ingot_error *error)
{
    ingot_status status = INGOT_OK;
    if (!copier->runners[type]) {
        ingot_model *model;
        ingot_program *program = NULL;
        IG_TRY(ig_create_empty_model(NULL, &model, error));
        status = ig_protect(&model->model->arena, write_identity, &(identity){model->model, type},
                            error);
        if (status == INGOT_OK)
            status = ingot_compile(model, copier->device, NULL, &program, error);
        if (status == INGOT_OK)
            status = ingot_runner_create(program, &copier->runners[type], error);
        ingot_program_release(program);
        ingot_model_release(model);
    }
    *runner = copier->runners[type];
    return status;
}

/* Runs the copy if binding succeeded, and then unbinds the caller's objects. */
static ingot_status finish_copy(ingot_runner *runner, ingot_status status, ingot_error *error)
{
    if (status == INGOT_OK)
        status = ingot_runner_run(runner, error);
    ingot_runner_bind_input(runner, 0, NULL, NULL);
    ingot_runner_bind_output(runner, 0, NULL, NULL);
    return status;
}

ingot_status ingot_copy_to_image(ingot_image_copier *copier, ingot_image *to,
                                 ingot_device_tensor *from,
                                 const ingot_image_conversion *conversion, ingot_error *error)
{
    IG_REQUIRE(copier, error);
    IG_REQUIRE(to, error);
    IG_REQUIRE(from, error);
    ingot_runner *runner;
    IG_TRY(find_runner(copier, from->info.tensor.type, &runner, error));
    IG_TRY(ingot_runner_bind_input(runner, 0, from, error));
    return finish_copy(runner, ingot_runner_bind_output_image(runner, 0, to, conversion, error),
                       error);
}

ingot_status ingot_copy_from_image(ingot_image_copier *copier, ingot_device_tensor *to,
                                   ingot_image *from, const ingot_image_conversion *conversion,
                                   ingot_error *error)
{
    IG_REQUIRE(copier, error);
    IG_REQUIRE(to, error);
    IG_REQUIRE(from, error);
    const ingot_tensor *like = &to->info.tensor;
    ingot_value_info wanted = {
        .name = "tensor", .type = like->type, .rank = like->rank, .shape = like->shape};
    ingot_runner *runner;
    IG_TRY(find_runner(copier, like->type, &runner, error));
    IG_TRY(ingot_runner_bind_output(runner, 0, to, error));
    return finish_copy(runner, ig_runner_bind_image_as(runner, 0, from, conversion, &wanted, error),
                       error);
}
