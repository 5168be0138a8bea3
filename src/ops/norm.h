/* Normalisation. A set of axes has a bit for each. */
#ifndef IG_OPS_NORM_H
#define IG_OPS_NORM_H

#include "ops/compose.h"

/* The statistics keep the reduced axes. */
typedef struct ig_normalised {
    const ig_tensor *y, *mean, *variance, *inverse_deviation;
} ig_normalised;

/* Without centring this is the RMS norm, and has no mean. */
ig_normalised ig_normalise(ig_graph *g, const ig_tensor *x, uint64_t axes, double epsilon,
                           bool centres);
/* Normalises [batch, channels, ...] over each group of channels. The statistics start with
 * [batch, groups]. */
ig_normalised ig_group_normalise(ig_graph *g, const ig_tensor *x, int64_t groups, double epsilon);
/* x * scale + shift. Both broadcast to `x`, and either may be null. */
const ig_tensor *ig_scale_and_shift(ig_graph *g, const ig_tensor *x, const ig_tensor *scale,
                                    const ig_tensor *shift);

/* The tensors have one shape, which lines up with the input's from its second axis on. An
 * input of rank 1 has one channel. */
typedef struct ig_batch_norm {
    const ig_tensor *scale, *bias, *mean, *variance;
    double epsilon;
} ig_batch_norm;

const ig_tensor *ig_batch_normalise(ig_graph *g, const ig_tensor *x, ig_batch_norm p);

#endif
