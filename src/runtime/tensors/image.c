/* The public calls on images. An image's handle is a device tensor of its texels. */
#include "ops/texels.h"
#include "runtime/tensors/resident.h"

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

ingot_status ig_image_create(ingot_device *device, ig_memory_pool *pool, ingot_image_shape shape,
                             ingot_lifetime lifetime, ingot_image **image, ingot_error *error)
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
    return ig_image_create(device, NULL, *shape, INGOT_PERSISTENT, image, error);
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
