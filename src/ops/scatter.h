/* Operators that write into a tensor, each the reverse of one in indexing.h. Indices are of any
 * integer type, and negative ones count from the end. `combine` is IG_OVERWRITE, ADD, MUL, MIN or
 * MAX. The updates have the type of `x`. */
#ifndef IG_OPS_SCATTER_H
#define IG_OPS_SCATTER_H

#include "ops/call.h"

/* The `combine` that a node names as ONNX does: none, add, mul, max or min. */
ig_op ig_reduction_attribute(const ig_call *call);

/* As torch.index_copy and index_add. The updates broadcast to the shape that ig_take gives. */
const ig_tensor *ig_put(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                        const ig_tensor *updates, int axis, ig_op combine);
/* As torch.scatter: the updates have rank 0, or are at least as large as the indices. */
const ig_tensor *ig_put_along(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                              const ig_tensor *updates, int axis, ig_op combine);
/* The last axis of `indices` holds coordinates for the first axes of `x`. */
const ig_tensor *ig_put_points(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                               const ig_tensor *updates, ig_op combine);

/* As torch.slice_scatter: x[start:end:step] = updates along one axis. */
const ig_tensor *ig_put_slice(ig_graph *g, const ig_tensor *x, const ig_tensor *updates, int axis,
                              ig_size start, ig_size end, int64_t step);
/* As torch.select_scatter: the updates lack `axis`. */
const ig_tensor *ig_put_select(ig_graph *g, const ig_tensor *x, const ig_tensor *updates, int axis,
                               int64_t index);
/* A KV cache update: x[start:start + n] = updates along one axis, where the updates have n rows.
 * `start` has one element, or one for each index along axis 0. Rows that pass the end go on from
 * the beginning if `is_circular`; otherwise they fail the run, as a negative start does. */
const ig_tensor *ig_put_from(ig_graph *g, const ig_tensor *x, const ig_tensor *start,
                             const ig_tensor *updates, int axis, bool is_circular);

#endif
