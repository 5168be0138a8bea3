/* The public calls on the application's own CUDA objects. */
#include "devices/cuda/context.h"
#include "ingot/cuda.h"
#include "runtime/tensors/resident.h"

ingot_status ingot_cuda_wrap_stream(struct CUctx_st *context, struct CUstream_st *stream,
                                    const ingot_device_options *options, ingot_device **device,
                                    ingot_error *error)
{
    return ig_adopt_device("cuda", &(cu_queue){context, stream}, options, device, error);
}

ingot_status ingot_cuda_stream_of(const ingot_device *device, struct CUctx_st **context,
                                  struct CUstream_st **stream, ingot_error *error)
{
    IG_TRY(ig_check_api("cuda", device, error));
    if (context)
        *context = cu_device_of(device->device)->context;
    if (stream)
        *stream = cu_device_of(device->device)->stream;
    return INGOT_OK;
}

ingot_status ingot_cuda_wrap_pointer(ingot_device *device, void *pointer, const ingot_tensor *like,
                                     ingot_device_tensor **tensor, ingot_error *error)
{
    return ig_borrow_buffer("cuda", device, (uintptr_t)pointer, 0, 0, like, tensor, error);
}

ingot_status ingot_cuda_wrap_array(ingot_device *device, struct CUarray_st *array,
                                   ingot_image_format format, ingot_image **image,
                                   ingot_error *error)
{
    return ig_borrow_image("cuda", device, (uintptr_t)array, (ingot_image_shape){.format = format},
                           0, image, error);
}

ingot_status ingot_cuda_pointer_of(ingot_device_tensor *tensor, void **pointer, ingot_error *error)
{
    IG_REQUIRE(pointer, error);
    uint64_t handle, offset;
    IG_TRY(ig_handle_of("cuda", tensor, &handle, &offset, error));
    *pointer = ig_handle_as_pointer(handle + offset);
    return INGOT_OK;
}

ingot_status ingot_cuda_array_of(ingot_image *image, struct CUarray_st **array, ingot_error *error)
{
    IG_REQUIRE(array, error);
    uint64_t handle;
    IG_TRY(ig_handle_of("cuda", (ingot_device_tensor *)image, &handle, NULL, error));
    *array = ig_handle_as_pointer(handle);
    return INGOT_OK;
}
