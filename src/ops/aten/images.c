/* Convolution, pooling and resampling. */
#include <math.h>

#include "ops/aten/table.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/sampling.h"

/* ---- Windows ---- */

/* One axis's value in a list that has one for each, or one for all, or none. */
static int64_t size_at(const ig_aten *a, ig_ints list, int position, int64_t least,
                       int64_t fallback)
{
    if (list.count > 1 && (size_t)position >= list.count)
        ig_invalid(a->g, "the sizes %s are too few for the input's axes", ig_ints_text(a->g, list));
    int64_t size = list.count == 0 ? fallback : list.items[list.count == 1 ? 0 : position];
    if (size < least || size > IG_MAX_ELEMENTS)
        ig_invalid(a->g,
                   "a window's size, stride, dilation or padding is %" PRId64
                   ", but must be from %" PRId64 " to %" PRId64,
                   size, least, IG_MAX_ELEMENTS);
    return size;
}

/* The stride is argument `first`, and the padding follows it. An MPS node gives the padding before
 * each axis and then that after each, but in ceil mode only the first half is right. */
static ig_window read_window(const ig_aten *a, int rank, ig_ints sizes, int first,
                             ig_ints dilations, bool is_ceil_mode)
{
    ig_ints strides = ig_aten_ints(a, first), pads = ig_aten_ints(a, first + 1);
    int after = pads.count == 2 * (size_t)rank && !is_ceil_mode ? rank : 0;
    ig_window window = {.rank = rank, .keeps_partial = is_ceil_mode};
    for (int i = 0; i < rank; i++) {
        int64_t size = size_at(a, sizes, i, 1, 0);
        window.axes[i] = (ig_window_axis){.size = size,
                                          .stride = size_at(a, strides, i, 1, size),
                                          .dilation = size_at(a, dilations, i, 1, 1),
                                          .before = size_at(a, pads, i, 0, 0),
                                          .after = size_at(a, pads, after + i, 0, 0)};
        ig_expect_within_limits(a->g, IG_SHAPE(ig_window_span(window.axes[i])));
    }
    return window;
}

/* Gives the first argument a batch axis if it has none, and says whether it did. */
static bool add_batch(ig_aten *a, int spatial_rank)
{
    ig_expect_rank(a->g, a->in[0], "the input", spatial_rank + 1, spatial_rank + 2);
    bool is_single = a->in[0]->rank == spatial_rank + 1;
    a->in[0] = is_single ? ig_insert_axis(a->g, a->in[0], 0) : a->in[0];
    return is_single;
}

static const ig_tensor *drop_batch(ig_graph *g, const ig_tensor *y, bool was_added)
{
    return was_added ? ig_select(g, y, 0, 0) : y;
}

const ig_tensor *ig_aten_convolution(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *weights = a->in[1];
    ig_expect_rank(g, weights, "the weight tensor", 3, INGOT_MAX_RANK);
    int rank = weights->rank - 2;
    bool is_single = add_batch(a, rank);
    ig_ints dilations = ig_aten_ints(a, 5);
    ig_convolution c = {.weights = weights,
                        .bias = a->in[2],
                        .groups = size_at(a, ig_aten_ints(a, 8), 0, 1, 1),
                        .window =
                            read_window(a, rank, (ig_ints){ig_shape(weights) + 2, (size_t)rank}, 3,
                                        dilations, false)};
    if (!ig_aten_int(a, 6, false))
        return drop_batch(g, ig_convolve(g, a->in[0], &c), is_single);
    ig_ints extra = ig_aten_ints(a, 7);
    for (int i = 0; i < rank; i++)
        c.window.axes[i].after -= size_at(a, extra, i, 0, 0);
    return drop_batch(g, ig_convolve_transposed(g, a->in[0], &c), is_single);
}

/* In the pooling operators the variant is the number of spatial axes. */
static const ig_tensor *lower_max_pool(ig_aten *a)
{
    ig_graph *g = a->g;
    bool is_single = add_batch(a, a->variant), is_ceil_mode = ig_aten_int(a, 5, false);
    const ig_tensor *x = a->in[0];
    ig_ints sizes = ig_aten_ints(a, 1);
    ig_window window = read_window(a, a->variant, sizes, 2, ig_aten_ints(a, 4), is_ceil_mode);
    if (ig_wants_output(a->call, 1)) {
        ig_size area = ig_size_over(x, ig_axis_range(2, x->rank));
        const ig_tensor *positions = ig_max_pool_positions(g, x, &window);
        a->out[1] = drop_batch(g, ig_binary_size(g, IG_OP_REM, positions, area), is_single);
    }
    return drop_batch(g, ig_max_pool(g, x, &window), is_single);
}

static const ig_tensor *lower_average_pool(ig_aten *a)
{
    ig_graph *g = a->g;
    bool is_single = add_batch(a, a->variant), is_ceil_mode = ig_aten_int(a, 4, false);
    ig_window window =
        read_window(a, a->variant, ig_aten_ints(a, 1), 2, (ig_ints){0}, is_ceil_mode);
    double divisor = ig_aten_real(a, 6, 0);
    const ig_tensor *y =
        divisor == 0 ? ig_average_pool(g, a->in[0], &window, ig_aten_int(a, 5, true))
                     : ig_binary_number(g, IG_OP_DIV, ig_sum_pool(g, a->in[0], &window), divisor);
    return drop_batch(g, y, is_single);
}

/* Along each of the last axes, bin i runs from floor(i * extent / bins) to ceil((i + 1) * ...). */
static const ig_tensor *sum_bins(ig_graph *g, const ig_tensor *x, ig_ints bins)
{
    ig_index_pool *pool = g->indices;
    int first = x->rank - (int)bins.count;
    ig_mapping m = {.g = g};
    ig_mapping_keep(&m, x, 0, first);
    for (int axis = first; axis < x->rank; axis++)
        m.from[axis].index = ig_mapping_axis(&m, bins.items[axis - first]);
    for (int axis = first; axis < x->rank; axis++) {
        int64_t extent = ig_extent(x, axis), count = ig_max(m.sizes[axis].bound, 1);
        int64_t widest = ig_ceil_div(extent, count) + (extent % count != 0);
        const ig_index *bin = m.from[axis].index;
        const ig_index *start = ig_index_div(pool, ig_index_affine(pool, bin, extent, 0), count);
        const ig_index *last =
            ig_index_div(pool, ig_index_affine(pool, bin, extent, extent - 1), count);
        m.from[axis].index = ig_index_mad(pool, ig_mapping_axis(&m, widest), 1, start);
        m.guards[m.guard_count++] =
            (ig_guard){ig_index_mad(pool, m.from[axis].index, -1, last), widest};
    }
    return ig_inner_sum(g, ig_mapping_apply(&m, x), ig_axis_range(x->rank, m.rank), false);
}

static const ig_tensor *lower_adaptive_pool(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    ig_ints bins = ig_aten_extents(a, 1);
    int rank = a->variant;
    ig_expect_rank(g, x, "the input", rank, INGOT_MAX_RANK);
    ig_expect_float(g, x, "the input");
    ig_expect_count(g, "the output's size", bins.count, (size_t)rank);
    const uint64_t axes = ig_axis_range(x->rank - rank, x->rank);
    if (x->dynamic_axes & axes && ig_shape_count(g, rank, bins.items) == 1)
        return ig_summarise(g, IG_SUMMARY_MEAN, x, axes, true);
    int64_t extents[INGOT_MAX_RANK];
    for (int i = 0; i < rank; i++)
        extents[i] = ig_extent(x, x->rank - rank + i);
    if (ig_shape_count(g, rank, bins.items) == 0 || ig_shape_count(g, rank, extents) == 0)
        ig_invalid(g, "shape %s cannot be pooled to %s", ig_shape_text(g, x),
                   ig_ints_text(g, bins));
    const ig_tensor *counts =
        sum_bins(g, ig_filled(g, ig_compute_type(x->type), 1, rank, extents), bins);
    return ig_mean_of_sums(g, sum_bins(g, x, bins), counts);
}

static const ig_tensor *lower_col2im(ig_aten *a)
{
    bool is_single = add_batch(a, 1);
    ig_ints image = ig_aten_extents(a, 1), sizes = ig_aten_ints(a, 2),
            dilations = ig_aten_ints(a, 3);
    ig_expect_count(a->g, "the image's size", image.count, 2);
    ig_shape_count(a->g, 2, image.items);
    a->in[3] = a->in[5]; /* the stride comes last here */
    ig_window window = read_window(a, 2, sizes, 3, dilations, false);
    return drop_batch(a->g, ig_overlap_add(a->g, a->in[0], &window, image.items), is_single);
}

/* Any axes before the last three are the batch. The variant is 1 for the inverse. */
static const ig_tensor *lower_pixel_shuffle(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    ig_expect_rank(g, x, "the input", 3, INGOT_MAX_RANK);
    int64_t block = size_at(a, ig_aten_ints(a, 1), 0, 1, 1);
    int batch = x->rank - 3;
    const ig_tensor *y =
        ig_replace_axes(g, x, 0, batch, IG_SIZE_LIST(ig_size_over(x, ig_axis_range(0, batch))));
    y = (a->variant ? ig_space_to_depth : ig_depth_to_space)(g, y, block, true);
    return ig_replace_axes(g, y, 0, 1, batch, x->sizes);
}

/* ---- Resampling ---- */

/* From the size in the second argument, or else from the scales. A scale of 0 was not given. */
static ig_resizing read_resizing(const ig_aten *a, ig_floats scales)
{
    const ig_tensor *x = a->in[0];
    ig_size_list sizes = ig_aten_sizes(a, 1);
    ig_expect_rank(a->g, x, "the input", 3, 5);
    ig_expect_count(a->g, "the list of sizes or of scales",
                    sizes.items ? sizes.count : scales.count, (size_t)x->rank - 2);
    ig_resizing r = {.interpolation = (ig_interpolation)a->variant, .cubic_coefficient = -0.75};
    for (int axis = 0; axis < x->rank; axis++) {
        double scale = axis >= 2 && (size_t)axis - 2 < scales.count ? scales.items[axis - 2] : 0;
        if (!(scale >= 0 && scale < 0x1p31))
            ig_invalid(a->g, "the scale of axis %d is %g", axis, scale);
        ig_size extent = axis < 2      ? x->sizes[axis]
                         : sizes.items ? sizes.items[axis - 2]
                                       : ig_scale_size(x->sizes[axis], scale, false);
        r.axes[axis] = (ig_resize_axis){.extent = extent,
                                        .scale = ig_size_equal(extent, x->sizes[axis]) ? 0 : scale,
                                        .start = 0,
                                        .end = 1};
    }
    return r;
}

/* PyTorch finds the sources in float32, and so sometimes just below an exact boundary. */
static const ig_tensor *take_nearest(ig_graph *g, const ig_tensor *x, int axis, ig_resize_axis to)
{
    ig_size from = x->sizes[axis], extents[2];
    /* With a power of two the step is exact, so each element is repeated, which needs no indices.
     */
    int64_t repeats = ig_size_now(to.extent) / ig_max(ig_size_now(from), 1);
    if (repeats > 0 && repeats == ig_ceil_pow2(repeats) &&
        (repeats == 2 || to.scale == 0 || to.scale == (double)repeats) &&
        ig_size_equal(to.extent, ig_size_mul(from, repeats)))
        return ig_repeat_each(g, x, axis, repeats);
    extents[0] = ig_size_apply(IG_OP_CAST, INGOT_INT64, INGOT_FLOAT32, &from);
    extents[1] = ig_size_apply(IG_OP_CAST, INGOT_INT64, INGOT_FLOAT32, &to.extent);
    ig_size step = to.scale > 0 ? (ig_size){.scalar.real = (float)(1 / to.scale)}
                                : ig_size_apply(IG_OP_DIV, INGOT_FLOAT32, INGOT_FLOAT32, extents);
    const ig_tensor *steps =
        ig_wrap(g, ig_value_sizes(g, INGOT_FLOAT32, 1, &step, 1), 0, NULL, NULL);
    const ig_tensor *sources = ig_mul(g, ig_iota(g, INGOT_FLOAT32, to.extent), steps);
    sources = ig_cast(g, sources, INGOT_INT32);
    return ig_take(g, x, ig_binary_size(g, IG_OP_MIN, sources, ig_size_sub(from, 1)), axis);
}

static const ig_tensor *lower_nearest(ig_aten *a)
{
    ig_resizing r = read_resizing(a, ig_input_floats(a->call, 2, "the scales"));
    const ig_tensor *x = a->in[0];
    for (int axis = 2; axis < x->rank; axis++)
        x = take_nearest(a->g, x, axis, r.axes[axis]);
    return x;
}

static const ig_tensor *interpolate(const ig_aten *a, ig_resizing r)
{
    r.alignment = ig_aten_int(a, 2, false) ? IG_ALIGN_CORNERS : IG_ALIGN_HALF_PIXEL;
    return ig_resize(a->g, a->in[0], &r);
}

static const ig_tensor *lower_interpolate(ig_aten *a)
{
    return interpolate(a, read_resizing(a, ig_input_floats(a->call, 3, "the scales")));
}

static const ig_tensor *lower_antialiased(ig_aten *a)
{
    double scales[2] = {ig_aten_real(a, 3, 0)};
    scales[1] = ig_aten_real(a, 4, 0);
    ig_resizing r = read_resizing(a, (ig_floats){scales, 2});
    if (ig_aten_int(a, 2, false))
        ig_unsupported(a->g, "antialiasing with aligned corners is not supported");
    r.antialiases = r.excludes_outside = true;
    r.cubic_coefficient = -0.5;
    return interpolate(a, r);
}

static const ig_tensor *lower_grid_sample(ig_aten *a)
{
    static const ig_interpolation modes[] = {IG_INTERPOLATE_LINEAR, IG_INTERPOLATE_NEAREST,
                                             IG_INTERPOLATE_CUBIC};
    int64_t mode = ig_aten_int(a, 2, 0), outside = ig_aten_int(a, 3, 0);
    if (mode < 0 || mode >= (int64_t)IG_COUNT(modes) || outside < 0 || outside > IG_OUTSIDE_MIRROR)
        ig_invalid(a->g, "the interpolation %" PRId64 " or the padding %" PRId64 " is unknown",
                   mode, outside);
    ig_sampler sampler = {modes[mode], (ig_outside)outside, ig_aten_int(a, 4, false)};
    return ig_grid_sample(a->g, a->in[0], a->in[1], sampler);
}

/* clang-format off */
const ig_aten_row ig_aten_images[] = {
    {"convolution.out", ig_aten_convolution, "PPtXXXXxX", 0},
    {"max_pool2d_with_indices.out", lower_max_pool, "TXxxxx", 2},
    {"max_pool3d_with_indices.out", lower_max_pool, "TXxxxx", 3},
    {"avg_pool2d.out", lower_average_pool, "TXxxxxx", 2},
    {"avg_pool3d.out", lower_average_pool, "TXxxxxx", 3},
    {"_adaptive_avg_pool2d.out", lower_adaptive_pool, "TX", 2},
    {"_adaptive_avg_pool3d.out", lower_adaptive_pool, "TX", 3},
    {"col2im.out", lower_col2im, "TXXXXX", 0},
    {"pixel_shuffle.out", lower_pixel_shuffle, "TX", false},
    {"pixel_unshuffle.out", lower_pixel_shuffle, "TX", true},
    {"upsample_nearest2d.vec_out", lower_nearest, "Txx", IG_INTERPOLATE_NEAREST},
    {"upsample_bilinear2d.vec_out", lower_interpolate, "TxXx", IG_INTERPOLATE_LINEAR},
    {"_upsample_bilinear2d_aa.out", lower_antialiased, "TXXxx", IG_INTERPOLATE_LINEAR},
    {"_upsample_bicubic2d_aa.out", lower_antialiased, "TXXxx", IG_INTERPOLATE_CUBIC},
    {"grid_sampler_2d.out grid_sampler_3d.out", lower_grid_sample, "TXXXX", 0},
    {0}
};
/* clang-format on */
