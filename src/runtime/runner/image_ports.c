/* The public calls that bind images as a runner's inputs and outputs. */
#include <math.h>

#include "runtime/runner/runner.h"

static ingot_status read_conversion(const ingot_image *image, const ingot_image_conversion *given,
                                    ig_texel_map *map, int64_t *channels, ingot_error *error)
{
    ingot_image_conversion own;
    IG_TRY(ig_read_options(&own, sizeof own, given, error));
    *map = (ig_texel_map){.image = image->texels.image,
                          .is_channels_last = own.is_channels_last,
                          .is_bgr = own.is_bgr};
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

ingot_status ig_runner_bind_image_as(ingot_runner *runner, size_t index, ingot_image *image,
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
    ingot_tensor like = {.type = wanted->type,
                         .rank = rank,
                         .shape = (map.is_channels_last ? last : first) + 4 - rank};
    return ig_runner_bind_input(runner, index, &like, &image->texels, &map, error);
}

static ingot_status bind_input(ingot_runner *runner, size_t index, ingot_image *image,
                               const ingot_image_conversion *conversion, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    IG_TRY(ig_check_input_index(model, index, error));
    return image ? ig_runner_bind_image_as(runner, index, image, conversion, &model->inputs[index],
                                           error)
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
