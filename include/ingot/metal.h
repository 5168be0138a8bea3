/* Running on the application's own Metal device, and binding its buffers and textures. Objects are
 * passed as (__bridge void *). Ingot retains the objects that it is given, and commits its work to
 * the application's queue. */
#ifndef INGOT_METAL_H
#define INGOT_METAL_H

#include "ingot/image.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Takes an id<MTLCommandQueue>; the device is the queue's. */
INGOT_API ingot_status ingot_metal_wrap_queue(void *queue, const ingot_device_options *options,
                                              ingot_device **device, ingot_error *error);

/* A tensor of the type and shape of `like`, at `offset` in an id<MTLBuffer>. Kernels use it in
 * place if the offset is a multiple of 256 bytes and the tensor's size is a multiple of 16;
 * otherwise runs copy it on the device. */
INGOT_API ingot_status ingot_metal_wrap_buffer(ingot_device *device, void *buffer, uint64_t offset,
                                               const ingot_tensor *like,
                                               ingot_device_tensor **tensor, ingot_error *error);
/* An id<MTLTexture>, 2D or a 2D array, in one of the formats of ingot_image_format. */
INGOT_API ingot_status ingot_metal_wrap_texture(ingot_device *device, void *texture,
                                                ingot_image **image, ingot_error *error);

/* The Metal object behind a tensor or an image. It is not retained for the caller. */
INGOT_API ingot_status ingot_metal_buffer_of(ingot_device_tensor *tensor, void **buffer,
                                             uint64_t *offset, ingot_error *error);
INGOT_API ingot_status ingot_metal_texture_of(ingot_image *image, void **texture,
                                              ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
