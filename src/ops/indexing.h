/* Operators that select, repeat or surround elements. Negative indices count from the end. */
#ifndef IG_OPS_INDEXING_H
#define IG_OPS_INDEXING_H

#include "ops/compose.h"

/* As numpy.take: the axes of `indices` replace `axis`. */
const ig_tensor *ig_take(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis);
/* As torch.gather: the result has the shape of `indices`. */
const ig_tensor *ig_take_along(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis);
/* The last axis of `indices` holds coordinates for the axes of `x` after the shared batch axes. */
const ig_tensor *ig_take_points(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                                int batch_axes);
/* Where each of those three reads, which is where the operators of scatter.h write. */
ig_mapping ig_taking(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis);
ig_mapping ig_taking_along(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis);
ig_mapping ig_taking_points(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                            int batch_axes);
/* The integers as int32. One that is negative or not below `limit` fails the run. */
const ig_tensor *ig_checked_positions(ig_graph *g, const ig_tensor *positions, ig_size limit);
/* Reverses the first lengths[b] elements along `time_axis`, for each b along `batch_axis`. */
const ig_tensor *ig_reverse_prefixes(ig_graph *g, const ig_tensor *x, const ig_tensor *lengths,
                                     int batch_axis, int time_axis);

typedef struct ig_steps {
    ig_size start, count;
    int64_t step;
} ig_steps;

/* The indices that ig_slice_range takes. */
ig_steps ig_resolve_range(ig_graph *g, const ig_tensor *x, int axis, ig_size start, ig_size end,
                          int64_t step);
/* x[start:end:step] along one axis. Both ends may lie outside it. */
const ig_tensor *ig_slice_range(ig_graph *g, const ig_tensor *x, int axis, ig_size start,
                                ig_size end, int64_t step);
/* The sizes of `count` pieces that each take `each` elements, for as long as `extent` lasts. */
ig_size_list ig_piece_sizes(ig_graph *g, ig_size extent, ig_size each, int64_t count);
/* Consecutive pieces of these sizes, which must add up to the axis's extent. */
void ig_split(ig_graph *g, const ig_tensor *x, int axis, ig_size_list sizes,
              const ig_tensor **pieces);
/* As numpy.tile: `repeats` has a count for each axis. */
const ig_tensor *ig_repeat_whole(ig_graph *g, const ig_tensor *x, const ig_size *repeats);
/* As numpy.repeat: each element `count` times in a row. */
const ig_tensor *ig_repeat_each(ig_graph *g, const ig_tensor *x, int axis, int64_t count);

typedef enum ig_border { IG_BORDER_EDGE, IG_BORDER_REFLECT, IG_BORDER_WRAP } ig_border;

/* Pads one axis with the tensor's own elements. Negative amounts crop first. */
const ig_tensor *ig_extend(ig_graph *g, const ig_tensor *x, int axis, int64_t before, int64_t after,
                           ig_border border);
/* column - row for each element of a matrix, as int32. */
const ig_tensor *ig_diagonals(ig_graph *g, ig_size rows, ig_size columns);
/* Zeroes what lies below one of those int32 diagonals, or above it, in the last two axes. */
const ig_tensor *ig_triangle(ig_graph *g, const ig_tensor *x, const ig_tensor *diagonal,
                             bool is_upper);

/* Between [batch, channels * block * block, height, width] and
 * [batch, channels, height * block, width * block]. */
const ig_tensor *ig_depth_to_space(ig_graph *g, const ig_tensor *x, int64_t block,
                                   bool channels_outermost);
const ig_tensor *ig_space_to_depth(ig_graph *g, const ig_tensor *x, int64_t block,
                                   bool channels_outermost);

/* These take integers in place of sizes too. */
#define ig_checked_positions(g, positions, limit) ig_checked_positions(g, positions, IG_SIZE(limit))
#define ig_slice_range(g, x, axis, start, end, step) \
    ig_slice_range(g, x, axis, IG_SIZE(start), IG_SIZE(end), step)
#define ig_piece_sizes(g, extent, each, count) \
    ig_piece_sizes(g, IG_SIZE(extent), IG_SIZE(each), count)
#define ig_diagonals(g, rows, columns) ig_diagonals(g, IG_SIZE(rows), IG_SIZE(columns))

#endif
