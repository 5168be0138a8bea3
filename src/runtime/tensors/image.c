/* The public calls on images. An image's handle is a device tensor of its texels. */
#include <math.h>
#include <stdlib.h>

#include "runtime/runner/runner.h"

ingot_status ig_measure_image(ingot_image_shape *shape, int64_t extents[4], ingot_tensor *texels,
                              ingot_error *error)
{
    shape->layers += shape->layers == 0;
    if (!ig_texel_type(shape->format))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there is no image format numbered %d",
                       (int)shape->format);
    if (shape->width == 0 || shape->height == 0)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "an image cannot be %" PRIu32 " wide and %" PRIu32 " high", shape->width,
                       shape->height);
    ingot_tensor like = ig_texels_of(shape, extents);
    return ig_measure_tensor(&like, texels, error);
}

static ingot_status create_image(ingot_device *device, ig_memory_pool *pool,
                                 ingot_image_shape shape, ingot_lifetime lifetime,
                                 ingot_image **image, ingot_error *error)
{
    int64_t extents[4];
    ingot_tensor texels;
    ingot_device_tensor *made;
    IG_TRY(ig_measure_image(&shape, extents, &texels, error));
    IG_TRY(ig_device_tensor_create(device, pool, &texels, &shape, lifetime, &made, error));
    *image = (ingot_image *)made;
    return INGOT_OK;
}

ingot_status ingot_image_create(ingot_device *device, const ingot_image_shape *shape,
                                ingot_image **image, ingot_error *error)
{
    IG_REQUIRE(image, error);
    *image = NULL;
    IG_REQUIRE(device, error);
    IG_REQUIRE(shape, error);
    return create_image(device, NULL, *shape, INGOT_PERSISTENT, image, error);
}

ingot_status ingot_runner_create_image(ingot_runner *runner, const ingot_image_shape *shape,
                                       ingot_lifetime lifetime, ingot_image **image,
                                       ingot_error *error)
{
    IG_REQUIRE(image, error);
    *image = NULL;
    IG_REQUIRE(shape, error);
    IG_RETURN_EXCLUSIVELY(
        runner, create_image(runner->program->device, runner->pool, *shape, lifetime, image, error),
        error);
}

void ingot_image_release(ingot_image *image)
{
    ingot_device_tensor_release((ingot_device_tensor *)image);
}

const ingot_image_shape *ingot_image_describe(const ingot_image *image)
{
    return image ? &image->texels.image : NULL;
}

ingot_status ingot_image_write(ingot_image *image, const void *from, size_t bytes,
                               ingot_error *error)
{
    IG_REQUIRE(image, error);
    ingot_tensor texels = image->texels.info.tensor;
    texels.data = from;
    texels.bytes = bytes;
    return ingot_device_tensor_write(&image->texels, &texels, error);
}

ingot_status ingot_image_read(ingot_image *image, void *to, size_t capacity, ingot_error *error)
{
    IG_REQUIRE(image, error);
    return ingot_device_tensor_read(&image->texels, to, capacity, error);
}

/* ---- As inputs and outputs ---- */

static ingot_status read_conversion(const ingot_image *image, const ingot_image_conversion *given,
                                    ig_texel_map *map, int64_t *channels, ingot_error *error)
{
    ingot_image_conversion own;
    IG_TRY(ig_read_options(&own, sizeof own, given, error));
    *map = (ig_texel_map){image->texels.image, own.is_channels_last, .is_bgr = own.is_bgr};
    *channels = own.channels;
    for (int c = 0; c < 4; c++) {
        if (!isfinite(own.mean[c]) || !isfinite(own.deviation[c]))
            return ig_fail(error, INGOT_INVALID_ARGUMENT,
                           "channel %d has a mean of %g and a deviation of %g; both must be finite",
                           c, own.mean[c], own.deviation[c]);
        map->mean[c] = own.mean[c];
        map->deviation[c] = own.deviation[c] != 0 ? own.deviation[c] : 1;
    }
    return INGOT_OK;
}

/* `wanted` has the tensor's type, and what is known of its shape. */
static ingot_status bind_input_as(ingot_runner *runner, size_t index, ingot_image *image,
                                  const ingot_image_conversion *conversion,
                                  const ingot_value_info *wanted, ingot_error *error)
{
    ig_texel_map map;
    int64_t channels;
    IG_TRY(read_conversion(image, conversion, &map, &channels, error));
    int rank = wanted->rank < 0 ? 4 : wanted->rank;
    if (rank != 3 && rank != 4)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "'%s' has rank %d, but an image makes a tensor of rank 3 or 4", wanted->name,
                       rank);
    if (channels == 0 && wanted->rank >= 0)
        channels = wanted->shape[rank - (map.is_channels_last ? 1 : 3)];
    channels = channels > 0 ? channels : 4;
    int64_t slices = (channels - 1) / 4 + 1, pictures = rank == 3 ? 1 : map.image.layers / slices;
    if (pictures * slices != map.image.layers)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "'%s' has %" PRId64 " channels, which take %" PRId64
                       " layers for each picture, but the image has %" PRIu32,
                       wanted->name, channels, slices, map.image.layers);
    const int64_t first[] = {pictures, channels, map.image.height, map.image.width};
    const int64_t last[] = {pictures, map.image.height, map.image.width, channels};
    ingot_tensor like = {wanted->type, rank,
                         .shape = (map.is_channels_last ? last : first) + 4 - rank};
    return ig_runner_bind_input(runner, index, &like, &image->texels, &map, error);
}

static ingot_status bind_input(ingot_runner *runner, size_t index, ingot_image *image,
                               const ingot_image_conversion *conversion, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    IG_TRY(ig_check_input_index(model, index, error));
    return image ? bind_input_as(runner, index, image, conversion, &model->inputs[index], error)
                 : ig_runner_bind_input(runner, index, NULL, NULL, NULL, error);
}

ingot_status ingot_runner_bind_input_image(ingot_runner *runner, size_t index, ingot_image *image,
                                           const ingot_image_conversion *conversion,
                                           ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, bind_input(runner, index, image, conversion, error), error);
}

ingot_status ingot_runner_bind_output_image(ingot_runner *runner, size_t index, ingot_image *image,
                                            const ingot_image_conversion *conversion,
                                            ingot_error *error)
{
    if (!image)
        return ingot_runner_bind_output(runner, index, NULL, error);
    ig_texel_map map;
    int64_t channels;
    IG_TRY(read_conversion(image, conversion, &map, &channels, error));
    IG_RETURN_EXCLUSIVELY(runner, ig_runner_bind_output(runner, index, &image->texels, &map, error),
                          error);
}

/* ---- Copies: runs of a model that gives back its input ---- */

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
    ingot_value_info info = {"tensor", wanted->type, .rank = -1};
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

/* Runs if the binding succeeded, and then keeps nothing of the caller's. */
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
    ingot_value_info wanted = {"tensor", like->type, like->rank, .shape = like->shape};
    ingot_runner *runner;
    IG_TRY(find_runner(copier, like->type, &runner, error));
    IG_TRY(ingot_runner_bind_output(runner, 0, to, error));
    return finish_copy(runner, bind_input_as(runner, 0, from, conversion, &wanted, error), error);
}
