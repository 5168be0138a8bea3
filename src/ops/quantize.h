/* Linear quantisation: real = (integer - zero point) * scale. */
#ifndef IG_OPS_QUANTIZE_H
#define IG_OPS_QUANTIZE_H

#include "ops/compose.h"

/* Makes a scale or a zero point broadcast to `x`. It is a single value, a list along `axis`, or,
 * if `block` is positive, of x's shape but with a value for each block along `axis`. */
const ig_tensor *ig_broadcast_quantization(ig_graph *g, const ig_tensor *parameter,
                                           const ig_tensor *x, int64_t axis, int64_t block);
/* x - zero_point, as int32. The zero point may be null. */
const ig_tensor *ig_without_zero_point(ig_graph *g, const ig_tensor *x,
                                       const ig_tensor *zero_point);
/* Of the scale's type. Both parameters broadcast to `x`, and the zero point may be null. */
const ig_tensor *ig_dequantize(ig_graph *g, const ig_tensor *x, const ig_tensor *scale,
                               const ig_tensor *zero_point);
/* Rounds floats that are already divided by the scale, and saturates to the zero point's type. */
const ig_tensor *ig_quantize_scaled(ig_graph *g, const ig_tensor *scaled,
                                    const ig_tensor *zero_point);
/* Exact in int32. Each zero point broadcasts to its tensor, or is null. */
const ig_tensor *ig_integer_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *a_zero,
                                   const ig_tensor *b, const ig_tensor *b_zero);
/* sums * a_scale * b_scale + bias, of the scales' type. The bias is a row, or null. */
const ig_tensor *ig_scale_sums(ig_graph *g, const ig_tensor *sums, const ig_tensor *a_scale,
                               const ig_tensor *b_scale, const ig_tensor *bias);

typedef struct ig_covered_range {
    const ig_tensor *low, *high;
} ig_covered_range;

/* What a scale that is chosen for `x` must cover: its elements along these axes, and zero. */
ig_covered_range ig_range_with_zero(ig_graph *g, const ig_tensor *x, uint64_t axes, bool keep_axes);

/* The integers of 2, 4 or 8 bits in the uint8 `bytes`, from the low bits up, as int8 or uint8. */
const ig_tensor *ig_unpack_bits(ig_graph *g, const ig_tensor *bytes, int bits, ingot_type type,
                                int rank, const int64_t *shape);

#endif
