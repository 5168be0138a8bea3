/* Convolution and pooling over tensors of shape [batch, channels, spatial axes...]. */
#ifndef IG_OPS_WINDOW_H
#define IG_OPS_WINDOW_H

#include "ops/compose.h"

/* Each is at most IG_MAX_ELEMENTS in size, and the first three are positive. */
typedef struct ig_window_axis {
    int64_t size, stride, dilation;
    int64_t before, after; /* padding; what a transposed convolution takes off its result */
} ig_window_axis;

typedef struct ig_window {
    int rank; /* the number of spatial axes */
    ig_window_axis axes[INGOT_MAX_RANK];
    bool keeps_partial; /* a last window that overhangs the padding counts ("ceil mode") */
} ig_window;

/* From a window's first element to its last. */
static inline int64_t ig_window_span(ig_window_axis axis)
{
    return (axis.size - 1) * axis.dilation + 1;
}

/* [batch, channels, spatial..., window...], with `fill` (null for zero) in the padding. */
const ig_tensor *ig_windows(ig_graph *g, const ig_tensor *x, const ig_window *window,
                            const ig_tensor *fill);
/* The axes of ig_windows's result that run within a window. */
uint64_t ig_window_axes(const ig_window *window);
/* The reverse of ig_windows: adds [batch, channels * window, positions] into an image with these
 * spatial extents. */
const ig_tensor *ig_overlap_add(ig_graph *g, const ig_tensor *columns, const ig_window *window,
                                const int64_t *extents);

/* Between [batch, channels, spatial axes...] and [batch, spatial axes..., channels]. */
const ig_tensor *ig_channels_first(ig_graph *g, const ig_tensor *x);
const ig_tensor *ig_channels_last(ig_graph *g, const ig_tensor *x);

/* ---- Convolution (convolution.c) ---- */

typedef struct ig_convolution {
    const ig_tensor *weights; /* [filters, channels / groups, window...] */
    const ig_tensor *bias;    /* [filters], or null */
    int64_t groups;
    ig_window window; /* of the weights' size */
} ig_convolution;

/* A null bias adds nothing. */
const ig_tensor *ig_add_channel_bias(ig_graph *g, const ig_tensor *y, const ig_tensor *bias);
/* `x`, or a copy of it, with the channels adjacent in memory (convolution_input.c). */
const ig_tensor *ig_stored_channels_last(ig_graph *g, const ig_tensor *x);
/* The same, if `x` is channels-last but for a shuffle of its channels. */
const ig_tensor *ig_without_shuffle(ig_graph *g, const ig_tensor *x);
/* The same, if the convolution reads that faster. */
const ig_tensor *ig_with_adjacent_channels(ig_graph *g, const ig_tensor *x,
                                           const ig_convolution *c);
const ig_tensor *ig_convolve(ig_graph *g, const ig_tensor *x, const ig_convolution *c);
/* The second half of that, given the result of ig_windows or one of its shape. */
const ig_tensor *ig_convolve_windows(ig_graph *g, const ig_tensor *windows,
                                     const ig_convolution *c);
/* Here the weights are [channels, filters / groups, window...]. */
const ig_tensor *ig_convolve_transposed(ig_graph *g, const ig_tensor *x, const ig_convolution *c);

/* ---- Pooling (pooling.c) ---- */

const ig_tensor *ig_max_pool(ig_graph *g, const ig_tensor *x, const ig_window *window);
/* For each window, the int32 row-major position in `x` of its first maximum. */
const ig_tensor *ig_max_pool_positions(ig_graph *g, const ig_tensor *x, const ig_window *window);
const ig_tensor *ig_sum_pool(ig_graph *g, const ig_tensor *x, const ig_window *window);
const ig_tensor *ig_average_pool(ig_graph *g, const ig_tensor *x, const ig_window *window,
                                 bool counts_padding);

/* x / (bias + alpha * the mean square over `size` neighbouring channels) ^ beta */
typedef struct ig_local_response {
    int64_t size;
    double alpha, beta, bias;
} ig_local_response;

const ig_tensor *ig_local_response_norm(ig_graph *g, const ig_tensor *x, ig_local_response p);

#endif
