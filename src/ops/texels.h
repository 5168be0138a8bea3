/* Conversions between an image's texels, a tensor of [layers, height, width, 4], and the tensors
 * that models take and give. They are written in primitives, and so fuse with their neighbours. */
#ifndef IG_OPS_TEXELS_H
#define IG_OPS_TEXELS_H

#include "graph/tensor.h"
#include "ingot/image.h"

/* As ingot_image_conversion. It has no padding, so that its bytes can be hashed and compared. */
typedef struct ig_texel_map {
    ingot_image_shape image; /* no format if the input or output is not an image */
    uint32_t is_channels_last, is_bgr;
    float mean[4], deviation[4];
} ig_texel_map;

/* 0 for an unknown format. */
ingot_type ig_texel_type(ingot_image_format format);
/* The type and shape of an image's texels. The result borrows `extents`. */
ingot_tensor ig_texels_of(const ingot_image_shape *image, int64_t extents[4]);

/* `like` has rank 3 or 4, and a shape that suits the image. */
const ig_tensor *ig_from_texels(ig_graph *g, const ig_tensor *texels, const ig_texel_map *map,
                                const ingot_tensor *like);
/* Raises INGOT_INVALID_INPUT, naming the output, if its shape does not suit the image. */
const ig_tensor *ig_to_texels(ig_graph *g, const ig_tensor *t, const ig_texel_map *map,
                              const char *name);

#endif
