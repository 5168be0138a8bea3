/* Helpers for the order of a tensor's axes in memory (its layout), on which tensor.h is built. */
#ifndef IG_GRAPH_TENSOR_ORDER_H
#define IG_GRAPH_TENSOR_ORDER_H

#include "graph/tensor.h"

/* Raises if a temporary tensor would have too many axes. */
void ig_check_rank(ig_graph *g, int rank);
/* The coordinate along each axis of the element at a view's position, variable 0. */
void ig_order_coordinates(ig_graph *g, int rank, const int64_t *shape, const uint8_t *order,
                          const ig_index **coordinates);
/* The position in t->value of the element at these coordinates. */
const ig_index *ig_order_position(ig_graph *g, const ig_tensor *t,
                                  const ig_index *const *coordinates);
/* The elements of `t`, broadcast to a shape and laid out in an order. */
ig_value *ig_order_arrange(ig_graph *g, const ig_tensor *t, int rank, const int64_t *shape,
                           const uint8_t *order);
/* The order for a result that is computed from these tensors, which broadcast to its rank. */
void ig_order_follow(const ig_tensor *const *operands, size_t count, int rank, uint8_t *order);
/* For each axis, its position in memory: 0 is the outermost. */
void ig_order_axis_positions(const ig_tensor *t, int *positions);
/* The axes sorted by `positions`, ties in their own order. */
void ig_order_sort(int rank, const int *positions, uint8_t *order);

/* ---- Shared by views and scatters (tensor_view.c) ---- */

/* A view's order: each axis goes where the innermost source axis that it moves along was. */
void ig_order_of_view(const ig_tensor *t, const ig_reindexing *how, uint8_t *order);
/* Raises unless the indices are integers and the axis is not empty. */
void ig_check_gather(ig_graph *g, const ig_tensor *indices, int64_t extent);

#endif
