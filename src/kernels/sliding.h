/* The generator for reductions over overlapping windows: depthwise convolution and pooling. */
#ifndef IG_KERNELS_SLIDING_H
#define IG_KERNELS_SLIDING_H

#include "kernels/gen.h"

/* False if the rows group has another form, or too few rows to give a thread several. */
bool ig_gen_sliding(ig_gen *gen);

#endif
