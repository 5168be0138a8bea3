/* Matmuls and convolutions of quantised tensors, exact in int32.
 *
 * Only floats have fast matmul kernels. But float32 holds every integer up to 2^24, and float16
 * operands every difference of two bytes, so a sum of a few hundred products is exact there in any
 * order. A longer K is cut into parts of that size, which are added as integers. */
#ifndef IG_OPS_INTEGER_MATMUL_H
#define IG_OPS_INTEGER_MATMUL_H

#include "ops/window.h"

/* Each zero point broadcasts to its tensor, or is null. */
const ig_tensor *ig_integer_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *a_zero,
                                   const ig_tensor *b, const ig_tensor *b_zero);
/* A bias is int32. */
const ig_tensor *ig_integer_convolve(ig_graph *g, const ig_tensor *x, const ig_tensor *x_zero,
                                     const ig_convolution *c, const ig_tensor *weight_zero);
/* sums * a_scale * b_scale + bias, of the scales' type. The bias is a row, or null. */
const ig_tensor *ig_scale_sums(ig_graph *g, const ig_tensor *sums, const ig_tensor *a_scale,
                               const ig_tensor *b_scale, const ig_tensor *bias);

#endif
