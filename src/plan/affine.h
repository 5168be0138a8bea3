/* Recognises values of the form (integer - zero) * scale, which is what dequantising makes, through
 * any views and casts. */
#ifndef IG_PLAN_AFFINE_H
#define IG_PLAN_AFFINE_H

#include "plan/quantized_packing.h"

/* A zero point, a scale or a bias: a smaller value, and which of its elements each position takes.
 * One number is always a literal of one element. */
typedef ig_indexed_value ig_parameter;

typedef struct ig_interval {
    double low, high;
} ig_interval;

typedef struct ig_affine {
    ig_value *steps;    /* bytes or int32, as many as the value has; null if it has no such form */
    ig_parameter zero;  /* int32 */
    ig_parameter scale; /* float32 */
    ig_interval zeros;  /* what is known of the zero point's range */
} ig_affine;

/* The steps are bytes of type `wanted`, or of either type if that is 0. With INGOT_INT32 they are
 * int32. It only adds values to the graph, so the result may be dropped. */
ig_affine ig_find_affine(ig_graph *g, ig_value *v, ingot_type wanted);
/* Gives the steps, for a kernel to read. If their type had to change, that is done only once. */
ig_value *ig_take_steps(ig_affine found);
/* A bound on |steps - zero|, which may be infinite. */
double ig_affine_reach(ig_affine a);
/* steps - zero, as int32. */
ig_value *ig_subtract_zero(ig_graph *g, ig_value *steps, ig_parameter zero);

ig_interval ig_range_of_type(ingot_type type);
/* The same bytes in the other type, with 128 added or taken away. */
ig_value *ig_flip_bytes(ig_graph *g, ig_value *bytes);

/* ---- Parameters ---- */

ig_parameter ig_parameter_of(ig_graph *g, ig_value *v);
ig_parameter ig_number_parameter(ig_graph *g, ingot_type type, double x);
/* Whether it is one number, and which. */
bool ig_is_number_parameter(ig_parameter p, double *x);
/* op(p, q), for `count` positions. It is computed on the smaller values where they match. */
ig_parameter ig_combine_parameters(ig_graph *g, ig_op op, ig_parameter p, ig_parameter q,
                                   int64_t count);
/* Its element for each of `count` positions. */
ig_value *ig_spread_parameter(ig_graph *g, ig_parameter p, int64_t count);
/* Evaluates an element of a constant. False unless that is made by a few maps and plain views. */
bool ig_constant_element(ig_graph *g, const ig_value *v, int64_t i, ig_scalar *x);

#endif
