/* Operators that summarise or normalise a tensor over some of its axes, each given by a bit. */
#ifndef IG_OPS_REDUCTION_H
#define IG_OPS_REDUCTION_H

#include "ops/compose.h"

typedef enum ig_summary {
    IG_SUMMARY_SUM,
    IG_SUMMARY_PRODUCT,
    IG_SUMMARY_MIN,
    IG_SUMMARY_MAX,
    IG_SUMMARY_MEAN,
    IG_SUMMARY_L1,
    IG_SUMMARY_SUM_SQUARE,
    /* These three take integers through floats. */
    IG_SUMMARY_L2,
    IG_SUMMARY_LOG_SUM,
    IG_SUMMARY_LOG_SUM_EXP
} ig_summary;

const ig_tensor *ig_summarise(ig_graph *g, ig_summary summary, const ig_tensor *x, uint64_t axes,
                              bool keep_axes);
const ig_tensor *ig_lp_norm(ig_graph *g, const ig_tensor *x, double p, uint64_t axes,
                            bool keep_axes);

/* Where `x` equals its MIN or MAX. As in NumPy, a NaN is more extreme than any number. */
const ig_tensor *ig_is_extreme(ig_graph *g, ig_op op, const ig_tensor *x, uint64_t axes);
/* The int32 row-major position of the first or the last of those, with the axes kept. */
const ig_tensor *ig_extreme_position(ig_graph *g, ig_op op, const ig_tensor *x, uint64_t axes,
                                     bool takes_last);

const ig_tensor *ig_log_softmax(ig_graph *g, const ig_tensor *x, uint64_t axes);
/* The running ADD or MUL. An exclusive one leaves out each place's own element. */
const ig_tensor *ig_cumulative(ig_graph *g, ig_op op, const ig_tensor *x, int axis,
                               bool is_exclusive);

/* ---- Norms (norm.c) ---- */

/* The statistics keep the reduced axes. */
typedef struct ig_normalised {
    const ig_tensor *y, *mean, *variance, *inverse_deviation;
} ig_normalised;

/* Without centring this is the RMS norm, and has no mean. */
ig_normalised ig_normalise(ig_graph *g, const ig_tensor *x, uint64_t axes, double epsilon,
                           bool centres);
/* Normalises [batch, channels, ...] over each group of channels. */
const ig_tensor *ig_group_normalise(ig_graph *g, const ig_tensor *x, int64_t groups,
                                    double epsilon);
/* x * scale + shift. Both broadcast to `x`, and either may be null. */
const ig_tensor *ig_scale_and_shift(ig_graph *g, const ig_tensor *x, const ig_tensor *scale,
                                    const ig_tensor *shift);

/* The tensors have one shape, which lines up with the input's from its second axis on. */
typedef struct ig_batch_norm {
    const ig_tensor *scale, *bias, *mean, *variance;
    double epsilon;
} ig_batch_norm;

const ig_tensor *ig_batch_normalise(ig_graph *g, const ig_tensor *x, ig_batch_norm p);

#endif
