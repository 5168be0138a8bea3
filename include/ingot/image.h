/* Images on a device, as a model's inputs and outputs.
 *
 * An image is an array of 2D layers with four channels to a texel. A tensor of N pictures with C
 * channels takes N * ceil(C / 4) layers, picture by picture. On the cpu device an image is plain
 * memory. Images are shared, ordered and released as device tensors are. */
#ifndef INGOT_IMAGE_H
#define INGOT_IMAGE_H

#include "ingot/resident.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ingot_image ingot_image;

typedef enum ingot_image_format {
    INGOT_RGBA8 = 1, /* bytes map to 0..1 in a float tensor, and to 0..255 in any other */
    INGOT_BGRA8 = 2,
    INGOT_RGBA16F = 3,
    INGOT_RGBA32F = 4
} ingot_image_format;

typedef struct ingot_image_shape {
    ingot_image_format format;
    uint32_t width, height;
    uint32_t layers; /* 0 means 1 */
} ingot_image_shape;

/* Creates an image whose contents are unspecified. */
INGOT_API ingot_status ingot_image_create(ingot_device *device, const ingot_image_shape *shape,
                                          ingot_image **image, ingot_error *error);
/* The same, from the runner's pool. */
INGOT_API ingot_status ingot_runner_create_image(ingot_runner *runner,
                                                 const ingot_image_shape *shape,
                                                 ingot_lifetime lifetime, ingot_image **image,
                                                 ingot_error *error);
INGOT_API void ingot_image_release(ingot_image *image);
INGOT_API const ingot_image_shape *ingot_image_describe(const ingot_image *image);

/* All of its texels, as [layers][height][width][4] with no gaps. */
INGOT_API ingot_status ingot_image_write(ingot_image *image, const void *from, size_t bytes,
                                         ingot_error *error);
INGOT_API ingot_status ingot_image_read(ingot_image *image, void *to, size_t capacity,
                                        ingot_error *error);

/* How an image's texels and a tensor's elements correspond:
 *
 *     element = (texel - mean) / deviation        texel = element * deviation + mean
 *
 * Bytes and integers are rounded to nearest and clamped. If the image has more channels than the
 * tensor, the extra ones are written as 0, except the first layer's alpha, which is written as
 * 1. */
typedef struct ingot_image_conversion {
    size_t size;
    bool is_channels_last; /* the tensor is [N,] H, W, C rather than [N,] C, H, W */
    bool is_bgr;           /* the tensor's first three channels are blue, green and red */
    /* The number of channels, for an input in which that dimension is dynamic; 0 means 4. */
    uint32_t channels;
    float mean[4];      /* for the tensor's channel c, at c % 4 */
    float deviation[4]; /* 0 means 1 */
} ingot_image_conversion;

/* As ingot_runner_bind_input and ingot_runner_bind_output. The conversion is compiled into the
 * model's kernels, so the first run with a new conversion plans again. For an output that is bound
 * to an image, ingot_runner_get_output gives the texels. */
INGOT_API ingot_status ingot_runner_bind_input_image(ingot_runner *runner, size_t index,
                                                     ingot_image *image,
                                                     const ingot_image_conversion *conversion,
                                                     ingot_error *error);
INGOT_API ingot_status ingot_runner_bind_output_image(ingot_runner *runner, size_t index,
                                                      ingot_image *image,
                                                      const ingot_image_conversion *conversion,
                                                      ingot_error *error);

/* Copies between tensors and images on their device, with no model. It keeps its compiled kernels
 * for later copies. Only one thread at a time may use it. The copies return when they have
 * finished. */
typedef struct ingot_image_copier ingot_image_copier;

INGOT_API ingot_status ingot_image_copier_create(ingot_device *device, ingot_image_copier **copier,
                                                 ingot_error *error);
INGOT_API void ingot_image_copier_release(ingot_image_copier *copier);
INGOT_API ingot_status ingot_copy_to_image(ingot_image_copier *copier, ingot_image *to,
                                           ingot_device_tensor *from,
                                           const ingot_image_conversion *conversion,
                                           ingot_error *error);
INGOT_API ingot_status ingot_copy_from_image(ingot_image_copier *copier, ingot_device_tensor *to,
                                             ingot_image *from,
                                             const ingot_image_conversion *conversion,
                                             ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
