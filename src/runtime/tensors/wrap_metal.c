/* The public calls on the application's own Metal objects. */
#include "ingot/metal.h"
#include "runtime/tensors/resident.h"

ingot_status ingot_metal_wrap_queue(void *queue, const ingot_device_options *options,
                                    ingot_device **device, ingot_error *error)
{
    return ig_adopt_device("metal", queue, options, device, error);
}

ingot_status ingot_metal_wrap_buffer(ingot_device *device, void *buffer, uint64_t offset,
                                     const ingot_tensor *like, ingot_device_tensor **tensor,
                                     ingot_error *error)
{
    return ig_borrow_buffer("metal", device, (uintptr_t)buffer, 0, offset, like, tensor, error);
}

ingot_status ingot_metal_wrap_texture(ingot_device *device, void *texture, ingot_image **image,
                                      ingot_error *error)
{
    return ig_borrow_image("metal", device, (uintptr_t)texture, (ingot_image_shape){0}, 0, image,
                           error);
}

ingot_status ingot_metal_buffer_of(ingot_device_tensor *tensor, void **buffer, uint64_t *offset,
                                   ingot_error *error)
{
    IG_REQUIRE(buffer, error);
    uint64_t handle;
    IG_TRY(ig_handle_of("metal", tensor, &handle, offset, error));
    *buffer = ig_handle_as_pointer(handle);
    return INGOT_OK;
}

ingot_status ingot_metal_texture_of(ingot_image *image, void **texture, ingot_error *error)
{
    return ingot_metal_buffer_of((ingot_device_tensor *)image, texture, NULL, error);
}
