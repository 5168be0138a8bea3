/* Sliding windows as views (im2col), and their reverse (col2im). */
#include "ops/window.h"

static ig_size count_windows(ig_graph *g, const ig_window *window, int axis, ig_size extent)
{
    ig_window_axis w = window->axes[axis];
    ig_size padded = ig_size_add(extent, w.before + w.after);
    ig_size last_start = ig_size_sub(padded, ig_window_span(w));
    ig_size last = (window->keeps_partial ? ig_size_ceil_div : ig_size_div)(last_start, w.stride);
    /* A window must start in the input or in the padding before it. */
    if (window->keeps_partial &&
        !ig_size_less(ig_size_mul(last, w.stride), ig_size_add(extent, w.before)))
        last = ig_size_sub(last, 1);
    if (!ig_size_less(last, 0))
        return ig_size_add(last, 1);
    if (extent.bound > 0)
        ig_invalid(g,
                   "a window that spans %" PRId64 " does not fit axis %d, which has %" PRId64
                   " elements with its padding",
                   ig_window_span(w), axis + 2, ig_size_now(padded));
    return ig_fixed_size(0);
}

const ig_tensor *ig_windows(ig_graph *g, const ig_tensor *x, const ig_window *window,
                            const ig_tensor *fill)
{
    ig_expect_rank(g, x, "the input", window->rank + 2, window->rank + 2);
    ig_mapping m = {.g = g, .fill = fill};
    ig_mapping_keep(&m, x, 0, 2);
    for (int axis = 0; axis < window->rank; axis++) {
        ig_window_axis w = window->axes[axis];
        const ig_index *position =
            ig_mapping_axis(&m, count_windows(g, window, axis, x->sizes[axis + 2]));
        m.from[axis + 2].index = ig_index_affine(g->indices, position, w.stride, -w.before);
        m.from[axis + 2].is_inside = w.before == 0 && w.after <= 0 && !window->keeps_partial;
    }
    for (int axis = 0; axis < window->rank; axis++) {
        ig_window_axis w = window->axes[axis];
        ig_coordinate *from = &m.from[axis + 2];
        from->index =
            ig_index_mad(g->indices, ig_mapping_axis(&m, w.size), w.dilation, from->index);
    }
    return ig_mapping_apply(&m, x);
}

uint64_t ig_window_axes(const ig_window *window)
{
    return ig_axis_range(2 + window->rank, 2 + 2 * window->rank);
}

const ig_tensor *ig_overlap_add(ig_graph *g, const ig_tensor *columns, const ig_window *window,
                                const int64_t *extents)
{
    ig_expect_rank(g, columns, "the input", 3, 3);
    int rank = window->rank;
    int64_t shape[IG_MAX_AXES] = {ig_extent(columns, 0)}, *sizes = shape + 2,
            *counts = sizes + rank;
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = window->axes[axis].size;
        counts[axis] = count_windows(g, window, axis, IG_SIZE(extents[axis])).bound;
    }
    shape[1] = ig_split_evenly(g, ig_extent(columns, 1), ig_shape_count(g, rank, sizes), "rows");
    ig_expect_shape(g, columns, "the input", IG_SHAPE(-1, -1, ig_shape_count(g, rank, counts)));
    const ig_tensor *source = ig_reshape(g, columns, 2 + 2 * rank, shape);

    ig_mapping m = {.g = g};
    const ig_index *pixels[INGOT_MAX_RANK];
    ig_mapping_keep(&m, source, 0, 2);
    for (int axis = 0; axis < rank; axis++)
        pixels[axis] = ig_mapping_axis(&m, extents[axis]);
    ig_mapping_keep(&m, source, 2, 2 + rank);
    for (int axis = 0; axis < rank; axis++) {
        ig_window_axis w = window->axes[axis];
        const ig_index *tap =
            ig_index_affine(g->indices, m.from[2 + axis].index, -w.dilation, w.before);
        const ig_index *start = ig_index_mad(g->indices, pixels[axis], 1, tap);
        m.from[2 + rank + axis].index = ig_mapping_exact_div(&m, start, w.stride);
    }
    return ig_reduce(g, IG_OP_ADD, ig_mapping_apply(&m, source), ig_window_axes(window), false);
}

const ig_tensor *ig_channels_first(ig_graph *g, const ig_tensor *x)
{
    ig_expect_rank(g, x, "an image", 3, INGOT_MAX_RANK);
    return ig_move_axis(g, x, x->rank - 1, 1);
}

const ig_tensor *ig_channels_last(ig_graph *g, const ig_tensor *x)
{
    ig_expect_rank(g, x, "an image", 3, INGOT_MAX_RANK);
    return ig_move_axis(g, x, 1, x->rank - 1);
}
