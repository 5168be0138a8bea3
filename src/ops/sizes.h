/* Inputs that decide a shape, read as sizes. Unlike the numbers that call.h reads, these stay
 * dynamic, whether they come from other shapes or from the data. */
#ifndef IG_OPS_SIZES_H
#define IG_OPS_SIZES_H

#include "ops/call.h"

/* The elements in row-major order, cast to `type`. `what` names the tensor in messages. */
const ig_size *ig_read_sizes(const ig_call *call, const ig_tensor *t, ingot_type type,
                             const char *what);
/* The same, pinned to their values. */
const void *ig_read_elements(const ig_call *call, const ig_tensor *t, ingot_type type,
                             const char *what);
/* The one element of a tensor, in its own type. */
ig_size ig_read_size(const ig_call *call, const ig_tensor *t, const char *what);
/* As ig_input_ints and ig_attribute_or_input. */
ig_size_list ig_input_sizes(const ig_call *call, size_t index, const char *what);
ig_size_list ig_sizes_attribute_or_input(const ig_call *call, const char *name, size_t index);

/* The reverse: an int64 tensor of rank 1. */
const ig_tensor *ig_sizes_tensor(ig_graph *g, ig_size_list sizes);
/* How many steps of `step` lead from `start` up to `limit`. All are of this type. It is below 1 if
 * none do. */
ig_size ig_count_steps_between(ingot_type type, ig_size start, ig_size limit, ig_scalar step);

#endif
