/* NumPy's and PyTorch's advanced indexing, and the operators whose shape depends on a mask. Those
 * take the call, because they end a segment of the plan to read back one count. */
#ifndef IG_OPS_INDEXING_ADVANCED_H
#define IG_OPS_INDEXING_ADVANCED_H

#include "ops/call.h"

/* x[indices[0], indices[1], ...]. A null index takes its axis whole. A bool one is a mask over as
 * many axes as it has, and any other holds integers: cast a uint8 to bool where it means a mask. */
const ig_tensor *ig_take_indexed(const ig_call *call, const ig_tensor *x,
                                 const ig_tensor *const *indices, size_t count);
/* x[indices[0], indices[1], ...] = values, which broadcast to that shape. `combine` is
 * IG_OVERWRITE, ADD, MUL, MIN or MAX. */
const ig_tensor *ig_put_indexed(const ig_call *call, const ig_tensor *x,
                                const ig_tensor *const *indices, size_t count,
                                const ig_tensor *values, ig_op combine);
/* The rows of a [rows, ...] table, with zeros for `zeroed_row` unless that is -1. */
const ig_tensor *ig_embedding(ig_graph *g, const ig_tensor *table, const ig_tensor *indices,
                              int64_t zeroed_row);

/* How many elements are not zero, as an int32 of rank 0. */
const ig_tensor *ig_count_nonzero(ig_graph *g, const ig_tensor *x);
/* Their int32 row-major positions, of rank 1. */
const ig_tensor *ig_nonzero_positions(const ig_call *call, const ig_tensor *x);
/* As torch.nonzero: their int64 coordinates, of shape [count, rank]. */
const ig_tensor *ig_nonzero(const ig_call *call, const ig_tensor *x);
/* As torch.nonzero_static: the first `count` of those, and then rows of -1. */
const ig_tensor *ig_first_nonzero(ig_graph *g, const ig_tensor *x, ig_size count);
/* As numpy.compress. The condition has rank 1, and may be shorter than the axis. */
const ig_tensor *ig_compress(const ig_call *call, const ig_tensor *x, const ig_tensor *condition,
                             int axis);
/* As torch.masked_select: `x` and the mask broadcast together. */
const ig_tensor *ig_masked_select(const ig_call *call, const ig_tensor *x, const ig_tensor *mask);
/* As torch.masked_scatter. A source that is too short fails the run. */
const ig_tensor *ig_masked_scatter(ig_graph *g, const ig_tensor *x, const ig_tensor *mask,
                                   const ig_tensor *source);

#endif
