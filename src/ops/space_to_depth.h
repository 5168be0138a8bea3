/* Prepares the first convolution of a quantised network, whose picture has a few channels. Its
 * windows would have to be gathered a byte at a time. Instead one copy pads the picture, and turns
 * each block of pixels that a stride steps over into one pixel with that many more channels. */
#ifndef IG_OPS_SPACE_TO_DEPTH_H
#define IG_OPS_SPACE_TO_DEPTH_H

#include "ops/window.h"

/* `x`, or else that copy, in which case `c` is changed to give the same result from it. */
const ig_tensor *ig_deepen_quantized_input(ig_graph *g, const ig_tensor *x, ig_convolution *c);

#endif
