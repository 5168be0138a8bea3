/* The public calls on the application's own OpenCL objects. */
#include "ingot/opencl.h"
#include "runtime/tensors/resident.h"

ingot_status ingot_opencl_wrap_queue(struct _cl_command_queue *queue,
                                     const ingot_device_options *options, ingot_device **device,
                                     ingot_error *error)
{
    return ig_adopt_device("opencl", queue, options, device, error);
}

ingot_status ingot_opencl_wrap_buffer(ingot_device *device, struct _cl_mem *buffer, uint64_t offset,
                                      const ingot_tensor *like, ingot_device_tensor **tensor,
                                      ingot_error *error)
{
    return ig_borrow_buffer("opencl", device, (uintptr_t)buffer, 0, offset, like, tensor, error);
}

ingot_status ingot_opencl_wrap_image(ingot_device *device, struct _cl_mem *own, ingot_image **image,
                                     ingot_error *error)
{
    return ig_borrow_image("opencl", device, (uintptr_t)own, (ingot_image_shape){0}, 0, image,
                           error);
}

ingot_status ingot_opencl_buffer_of(ingot_device_tensor *tensor, struct _cl_mem **buffer,
                                    uint64_t *offset, ingot_error *error)
{
    IG_REQUIRE(buffer, error);
    uint64_t handle;
    IG_TRY(ig_handle_of("opencl", tensor, &handle, offset, error));
    *buffer = ig_handle_as_pointer(handle);
    return INGOT_OK;
}

ingot_status ingot_opencl_image_of(ingot_image *image, struct _cl_mem **own, ingot_error *error)
{
    return ingot_opencl_buffer_of((ingot_device_tensor *)image, own, NULL, error);
}
