/* Running in the application's own OpenCL context, and binding its buffers and images. Ingot
 * retains the objects that it is given, and enqueues its work on the application's queue. */
#ifndef INGOT_OPENCL_H
#define INGOT_OPENCL_H

#include "ingot/image.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What cl_command_queue and cl_mem point to, so that OpenCL's header is not needed here. */
struct _cl_command_queue; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
struct _cl_mem;           /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The context and the device are the queue's, which must run its commands in order. */
INGOT_API ingot_status ingot_opencl_wrap_queue(struct _cl_command_queue *queue,
                                               const ingot_device_options *options,
                                               ingot_device **device, ingot_error *error);

/* A tensor of the type and shape of `like`, at `offset` in the buffer. Kernels use it in place if
 * the offset is a multiple of 256 bytes and the tensor's size is a multiple of 16; otherwise runs
 * copy it on the device. */
INGOT_API ingot_status ingot_opencl_wrap_buffer(ingot_device *device, struct _cl_mem *buffer,
                                                uint64_t offset, const ingot_tensor *like,
                                                ingot_device_tensor **tensor, ingot_error *error);
/* A 2D image or an array of them, in one of the formats of ingot_image_format. */
INGOT_API ingot_status ingot_opencl_wrap_image(ingot_device *device, struct _cl_mem *own,
                                               ingot_image **image, ingot_error *error);

/* The cl_mem behind a tensor or an image. It is not retained for the caller. */
INGOT_API ingot_status ingot_opencl_buffer_of(ingot_device_tensor *tensor, struct _cl_mem **buffer,
                                              uint64_t *offset, ingot_error *error);
INGOT_API ingot_status ingot_opencl_image_of(ingot_image *image, struct _cl_mem **own,
                                             ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
