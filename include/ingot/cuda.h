/* Running in the application's own CUDA context and stream, and binding its memory and arrays.
 * CUDA cannot retain these objects, so each must outlive what Ingot makes of it. No call changes
 * the thread's current context. */
#ifndef INGOT_CUDA_H
#define INGOT_CUDA_H

#include "ingot/image.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What CUcontext, CUstream (or cudaStream_t) and CUarray point to, so that CUDA's headers are not
 * needed here. Cast a cudaArray_t to a CUarray. */
struct CUctx_st;
struct CUstream_st;
struct CUarray_st;

/* Opens a device whose work goes on `stream`, in order with the application's. A null stream is the
 * legacy default stream; the per-thread default stream is refused. A null context means the
 * stream's, which for the default stream is the calling thread's current context. */
INGOT_API ingot_status ingot_cuda_wrap_stream(struct CUctx_st *context, struct CUstream_st *stream,
                                              const ingot_device_options *options,
                                              ingot_device **device, ingot_error *error);
/* The context and the stream of any cuda device. Either result may be null if it is not wanted. A
 * device from ingot_device_open has the GPU's primary context, and a non-blocking stream. */
INGOT_API ingot_status ingot_cuda_stream_of(const ingot_device *device, struct CUctx_st **context,
                                            struct CUstream_st **stream, ingot_error *error);

/* A tensor of the type and shape of `like`, in the GPU's memory at `pointer`. Kernels use it in
 * place if the pointer is a multiple of 256 and the tensor's size is a multiple of 16; otherwise
 * runs copy it on the device. */
INGOT_API ingot_status ingot_cuda_wrap_pointer(ingot_device *device, void *pointer,
                                               const ingot_tensor *like,
                                               ingot_device_tensor **tensor, ingot_error *error);
/* A 2D array, layered or not, with four channels. An array does not record the order of its
 * channels, so `format` says it. */
INGOT_API ingot_status ingot_cuda_wrap_array(ingot_device *device, struct CUarray_st *array,
                                             ingot_image_format format, ingot_image **image,
                                             ingot_error *error);

/* The device pointer behind a tensor, or the array behind an image. Work that uses it must be
 * ordered with the device's stream. */
INGOT_API ingot_status ingot_cuda_pointer_of(ingot_device_tensor *tensor, void **pointer,
                                             ingot_error *error);
INGOT_API ingot_status ingot_cuda_array_of(ingot_image *image, struct CUarray_st **array,
                                           ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
