/* Helpers for the order of a tensor's axes in memory (its layout), on which tensor.h is built. */
#ifndef IG_GRAPH_TENSOR_ORDER_H
#define IG_GRAPH_TENSOR_ORDER_H

#include "graph/tensor.h"

/* Raises if a temporary tensor would have too many axes. */
void ig_check_rank(ig_graph *g, int rank);
/* How many elements a tensor of these sizes is laid out for. It raises as ig_shape_count does. */
int64_t ig_bounds_count(ig_graph *g, int rank, const ig_size *sizes);
/* The padding along some axes of such a tensor; null if there is none. */
const ig_padding *ig_find_padding(ig_graph *g, int rank, const ig_size *sizes, const uint8_t *order,
                                  uint64_t axes);
/* Whether each position along an axis is before the size, as bools that broadcast to that rank and
 * cover the size's bound. */
const ig_tensor *ig_is_before(ig_graph *g, int rank, int axis, ig_size size);
/* ig_wrap for a value that was made under the graph's `padding`, which it clears. */
const ig_tensor *ig_wrap_padded(ig_graph *g, ig_value *value, int rank, const ig_size *sizes,
                                const uint8_t *order);
/* The coordinate along each axis of the element at a view's position, variable 0. */
void ig_order_coordinates(ig_graph *g, int rank, const ig_size *sizes, const uint8_t *order,
                          const ig_index **coordinates);
/* The position in t->value of the element at these coordinates. */
const ig_index *ig_order_position(ig_graph *g, const ig_tensor *t,
                                  const ig_index *const *coordinates);
/* The order for a result that is computed from these tensors, which broadcast to its rank. */
void ig_order_follow(const ig_tensor *const *operands, size_t count, int rank, uint8_t *order);
/* For each axis, its position in memory: 0 is the outermost. */
void ig_order_axis_positions(const ig_tensor *t, int *positions);
/* The axes sorted by `positions`, ties in their own order. */
void ig_order_sort(int rank, const int *positions, uint8_t *order);

/* ---- Shared by views and scatters (tensor_reindex.c) ---- */

/* ig_reindex, with the result's axes in this order. */
const ig_tensor *ig_reindex_in_order(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                                     const uint8_t *order);
/* A view's order: each axis goes where the innermost source axis that it moves along was. */
void ig_order_of_view(const ig_tensor *t, const ig_reindexing *how, uint8_t *order);
/* Raises unless the indices are integers and the axis is not empty. */
void ig_check_gather(ig_graph *g, const ig_tensor *indices, int64_t extent);

#endif
