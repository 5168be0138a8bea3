/* Images, which are CUDA arrays. Kernels never see one: a run copies it to or from a buffer. */
#include <stdlib.h>

#include "devices/cuda/context.h"

enum { CHANNELS = 4 };

/* An array does not know the order of its channels. */
static const struct {
    int format;
    size_t channel_bytes;
} formats[] = {[INGOT_RGBA8] = {CU_AD_FORMAT_UNSIGNED_INT8, 1},
               [INGOT_BGRA8] = {CU_AD_FORMAT_UNSIGNED_INT8, 1},
               [INGOT_RGBA16F] = {CU_AD_FORMAT_HALF, 2},
               [INGOT_RGBA32F] = {CU_AD_FORMAT_FLOAT, 4}};

static cu_image *new_image(const ingot_image_shape *shape)
{
    cu_image *image = malloc(sizeof *image);
    if (image)
        *image =
            (cu_image){.row_bytes = formats[shape->format].channel_bytes * CHANNELS * shape->width,
                       .height = shape->height,
                       .layers = shape->layers};
    return image;
}

ingot_status cu_image_create(ig_device *device, const ingot_image_shape *shape, ig_image **created,
                             ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    IG_TRY(ig_check_not_lost(device, error));
    IG_TRY(ig_check_image(shape, d->gpu.max_image_width, d->gpu.max_image_height,
                          d->gpu.max_image_layers, error));
    cu_image *image = new_image(shape);
    if (!image)
        return ig_out_of_memory(error);
    bool is_layered = shape->layers > 1;
    cu_array_shape array = {.width = shape->width,
                            .height = shape->height,
                            .depth = is_layered ? shape->layers : 0,
                            .format = formats[shape->format].format,
                            .channels = CHANNELS,
                            .flags = CUDA_ARRAY3D_SURFACE_LDST |
                                     (is_layered ? CUDA_ARRAY3D_LAYERED : 0)};
    ingot_status status =
        cu_check(d, CU_CALL(d, Array3DCreate, &image->array, &array), "create an image", error);
    if (status == INGOT_OK)
        *created = (ig_image *)image;
    else
        free(image);
    return status;
}

/* The caller gives the format, and this finds the extents. */
ingot_status cu_image_adopt(ig_device *device, uint64_t handle, int layout,
                            ingot_image_shape *shape, ig_image **adopted, ingot_error *error)
{
    (void)layout;
    cu_device *d = cu_device_of(device);
    if (shape->format < INGOT_RGBA8 || shape->format >= IG_COUNT(formats))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there is no image format %d",
                       (int)shape->format);
    cu_array_shape array;
    CU_TRY(d, "examine an array", error, Array3DGetDescriptor, &array, cu_as_pointer(handle));
    if (array.format != formats[shape->format].format || array.channels != CHANNELS)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "the CUDA array has %u channels of CUarray_format %#x, but that image "
                       "format needs %d of %#x",
                       array.channels, (unsigned)array.format, CHANNELS,
                       (unsigned)formats[shape->format].format);
    shape->width = (uint32_t)array.width;
    shape->height = array.height ? (uint32_t)array.height : 1;
    shape->layers = array.depth ? (uint32_t)array.depth : 1;
    cu_image *image = new_image(shape);
    if (!image)
        return ig_out_of_memory(error);
    image->array = cu_as_pointer(handle);
    image->is_borrowed = true;
    *adopted = (ig_image *)image;
    return INGOT_OK;
}

uint64_t cu_image_handle(const ig_image *image)
{
    return (uintptr_t)((const cu_image *)image)->array;
}

void cu_image_destroy(ig_device *device, ig_image *handle)
{
    cu_image *image = (cu_image *)handle;
    if (!image->is_borrowed)
        (void)CU_CALL(cu_device_of(device), ArrayDestroy, image->array);
    free(image);
}
