/* Scans, sorts and scatters of any size, as passes that one GPU kernel can do. */
#ifndef IG_PLAN_MULTIPASS_H
#define IG_PLAN_MULTIPASS_H

#include "graph/tensor.h"
#include "plan/passes.h"

/* Gives `t` memory of its own, in full precision. */
static inline const ig_tensor *ig_stored_exactly(const ig_tensor *t)
{
    t->value->flags |= IG_VALUE_STORED;
    return ig_full_precision(t);
}

/* `x` is [rows, K, columns], and `keys` is [rows, K, 1] or null. */
const ig_tensor *ig_scan_in_passes(ig_graph *g, const ig_limits *limits, ig_op op,
                                   const ig_tensor *x, const ig_tensor *keys);
/* The positions of the first `count` in each row of `keys`, which is [rows, K]. */
const ig_tensor *ig_sort_in_passes(ig_graph *g, const ig_limits *limits, ig_op op,
                                   const ig_tensor *keys, int64_t count);
/* What replaces a scatter whose rows may collide. `args` are its new operands, and are overwritten
 * (scatters.c). */
ig_value *ig_scatter_in_passes(ig_graph *g, const ig_limits *limits, const ig_value *v,
                               ig_value **args);

#endif
