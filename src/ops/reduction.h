/* Operators that summarise a tensor over some of its axes, each given by a bit. */
#ifndef IG_OPS_REDUCTION_H
#define IG_OPS_REDUCTION_H

#include "ops/compose.h"

/* A sum on the way to an operator's result. It can pass float16's range where that result does not,
 * so it is never stored in it. */
const ig_tensor *ig_inner_sum(ig_graph *g, const ig_tensor *x, uint64_t axes, bool keep_axes);
/* The same for squares, which are stored when windows overlap or two operators share them. */
const ig_tensor *ig_inner_squares(ig_graph *g, const ig_tensor *x);

/* Of the sums' float type. The counts broadcast to them, and have their compute type. */
const ig_tensor *ig_mean_of_sums(ig_graph *g, const ig_tensor *sums, const ig_tensor *counts);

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
/* A cumulative sum or product. An exclusive one leaves out the element at each position. */
const ig_tensor *ig_cumulative(ig_graph *g, ig_op op, const ig_tensor *x, int axis,
                               bool is_exclusive);

#endif
