/* The layout in which a device reads the constant operand of a matmul (see ig_limits). */
#ifndef IG_PLAN_PANELS_H
#define IG_PLAN_PANELS_H

#include "graph/limits.h"
#include "graph/tensor.h"

/* A stored copy of the [batch, N, K] tensor in panels. `position` is set to where each of the
 * tensor's elements lies in it. Null if it is a literal or an iota, or is too large to store. */
ig_value *ig_store_in_panels(ig_graph *g, const ig_limits *limits, const ig_tensor *b,
                             const ig_index **position);

#endif
