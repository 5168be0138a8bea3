/* Element-wise functions that are composed of primitive operations. None overflows before its
 * result does, and none cancels near zero. */
#ifndef IG_OPS_ELEMENTWISE_H
#define IG_OPS_ELEMENTWISE_H

#include "ops/compose.h"

typedef enum ig_function {
    /* Of any number. */
    IG_FN_SIGN,
    IG_FN_RELU,
    IG_FN_SHRINK, /* zero within +-alpha, else moved towards zero by beta */
    /* Of floats. */
    IG_FN_RECIPROCAL,
    IG_FN_TAN,
    IG_FN_ASIN,
    IG_FN_ACOS,
    IG_FN_ATAN,
    IG_FN_SINH,
    IG_FN_COSH,
    IG_FN_TANH,
    IG_FN_ASINH,
    IG_FN_ACOSH,
    IG_FN_ATANH,
    IG_FN_SIGMOID,
    IG_FN_SOFTPLUS,
    IG_FN_SOFTSIGN,
    IG_FN_MISH,
    IG_FN_GELU,
    IG_FN_GELU_TANH,
    IG_FN_HARD_SWISH,
    /* Of floats, with parameters. */
    IG_FN_AFFINE,           /* alpha x + beta */
    IG_FN_SCALED_TANH,      /* alpha tanh(beta x) */
    IG_FN_HARD_SIGMOID,     /* alpha x + beta, kept within 0 and 1 */
    IG_FN_SWISH,            /* x sigmoid(alpha x) */
    IG_FN_LEAKY_RELU,       /* alpha x below zero */
    IG_FN_THRESHOLDED_RELU, /* zero up to alpha */
    IG_FN_ELU,              /* alpha (exp(x) - 1) below zero */
    IG_FN_SELU,             /* beta times that */
    IG_FN_CELU              /* alpha (exp(x / alpha) - 1) below zero */
} ig_function;

typedef struct ig_activation {
    ig_function function;
    double alpha, beta;
} ig_activation;

const ig_tensor *ig_activate(ig_graph *g, const ig_tensor *x, ig_activation activation);
/* The bias has a value for each index along the last axis. Null adds nothing. */
const ig_tensor *ig_add_row_bias(ig_graph *g, const ig_tensor *x, const ig_tensor *bias);
/* alpha (exp(rate x) - 1) below zero. */
const ig_tensor *ig_elu(ig_graph *g, const ig_tensor *x, double alpha, double rate);
/* x, times `slope` where it is negative. */
const ig_tensor *ig_prelu(ig_graph *g, const ig_tensor *x, const ig_tensor *slope);
/* Of the base's type; the exponent may have another. */
const ig_tensor *ig_power(ig_graph *g, const ig_tensor *base, const ig_tensor *exponent);
/* As Python's // and %: the quotient rounds down, and the remainder has the divisor's sign. */
const ig_tensor *ig_floor_quotient(ig_graph *g, const ig_tensor *a, const ig_tensor *b);
const ig_tensor *ig_floor_remainder(ig_graph *g, const ig_tensor *a, const ig_tensor *b);
/* Casts floats to an integer type, stopping at the ends of its range. */
const ig_tensor *ig_saturate(ig_graph *g, const ig_tensor *x, ingot_type type);

#endif
