/* Folds small values as they are built. They are shapes, axes and scalars, so this is what settles
 * a model's arithmetic on its shapes, whether those are fixed or dynamic. */
#ifndef IG_GRAPH_SMALL_VALUES_H
#define IG_GRAPH_SMALL_VALUES_H

#include "graph/graph.h"

/* The result of a map or a view, if its elements can be worked out on the host; else null. */
ig_value *ig_fold_small(ig_graph *g, const ig_value *prototype, ig_value *const *args);
/* The same for a reduction of IG_SIZES, such as the product of a shape. */
ig_value *ig_reduce_sizes(ig_graph *g, ig_op op, const ig_value *source, int64_t m, int64_t k);

#endif
