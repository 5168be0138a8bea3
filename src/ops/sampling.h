/* Reading images at positions that are themselves tensors. */
#ifndef IG_OPS_SAMPLING_H
#define IG_OPS_SAMPLING_H

#include "ops/resize.h"
#include "ops/window.h"

typedef enum ig_outside { IG_OUTSIDE_ZEROS, IG_OUTSIDE_EDGE, IG_OUTSIDE_MIRROR } ig_outside;

typedef struct ig_sampler {
    ig_interpolation interpolation;
    ig_outside outside;
    bool aligns_corners; /* an image ends at its last pixels' centres, not at their far sides */
} ig_sampler;

/* `grid` is [batch, spatial..., coordinates], with the last axis's coordinate first and an image
 * running from -1 to 1. Gives [batch, channels, spatial...]. */
const ig_tensor *ig_grid_sample(ig_graph *g, const ig_tensor *x, const ig_tensor *grid,
                                ig_sampler sampler);
/* Such a grid, from matrices [batch, rank, rank + 1], for images of these extents. */
const ig_tensor *ig_affine_grid(ig_graph *g, const ig_tensor *matrices, int rank,
                                const int64_t *extents, bool aligns_corners);

/* `offsets` is [batch, groups * window * rank, spatial...] and moves each tap of each window.
 * `mask` is null or [batch, groups * window, spatial...], and scales it. */
const ig_tensor *ig_convolve_deformed(ig_graph *g, const ig_tensor *x, const ig_convolution *c,
                                      const ig_tensor *offsets, const ig_tensor *mask,
                                      int64_t groups);

#endif
