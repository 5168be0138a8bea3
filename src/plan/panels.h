/* The layout in which a device reads the constant operand of a product (see ig_limits). */
#ifndef IG_PLAN_PANELS_H
#define IG_PLAN_PANELS_H

#include "graph/limits.h"
#include "graph/tensor.h"

/* A stored copy of the [batch, columns, depth] tensor in panels. `place` is set to where each of
 * the tensor's elements lies in it. Null if it is too plain or too large to be read from memory. */
ig_value *ig_store_in_panels(ig_graph *g, const ig_limits *limits, const ig_tensor *b,
                             const ig_index **place);

#endif
