/* Sampling images at computed positions. */
#include "ops/sampling.h"

#include <math.h>

#include "ops/onnx/table.h"

static const ig_tensor *lower_grid_sample(ig_call *call)
{
    /* Opset 20 dropped the "bi" when it allowed any rank, and exporters still mix the names. */
    static const ig_interpolation modes[] = {IG_INTERPOLATE_LINEAR, IG_INTERPOLATE_LINEAR,
                                             IG_INTERPOLATE_CUBIC, IG_INTERPOLATE_CUBIC,
                                             IG_INTERPOLATE_NEAREST};
    ig_sampler sampler = {
        modes[ig_choice_attribute(call, "mode", "linear bilinear cubic bicubic nearest", 0)],
        (ig_outside)ig_choice_attribute(call, "padding_mode", "zeros border reflection", 0),
        ig_flag_attribute(call, "align_corners", false)};
    return ig_grid_sample(call->g, call->inputs[0], call->inputs[1], sampler);
}

static const ig_tensor *lower_affine_grid(ig_call *call)
{
    ig_graph *g = call->g;
    ig_ints size = ig_input_ints(call, 1, "the size");
    if (size.count != 4 && size.count != 5)
        ig_invalid(g, "the size is %s, but must have 4 or 5 values", ig_ints_text(g, size));
    ig_expect_within_limits(g, size.count - 2, size.items + 2);
    return ig_affine_grid(g, call->inputs[0], (int)size.count - 2, size.items + 2,
                          ig_flag_attribute(call, "align_corners", false));
}

/* Without a sampling ratio, a bin has about a sample for each pixel. */
static void count_samples(const ig_call *call, ig_regions *r)
{
    ig_graph *g = call->g;
    int64_t ratio = ig_int_attribute(call, "sampling_ratio", 0);
    const ig_tensor *most[2];
    for (int axis = 0; axis < 2; axis++) {
        const ig_tensor *sizes = r->bin_sizes[axis];
        r->samples[axis] = ratio > 0 ? ig_filled(g, sizes->type, (double)ratio, 1, sizes->sizes)
                                     : ig_unary(g, IG_OP_CEIL, sizes);
        most[axis] = ig_reduce(g, IG_OP_MAX, r->samples[axis], 1, false);
    }
    double largest = (double)ratio;
    if (ratio <= 0)
        largest = ig_read_scalar(call, ig_binary(g, IG_OP_MAX, most[0], most[1]), "the count").real;
    if (!(largest * largest <= (double)IG_MAX_ELEMENTS || largest < 0))
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED, "a bin would need %g samples along a side",
                 largest);
    r->most_samples[0] = r->most_samples[1] = (int64_t)fmax(largest, 1);
}

static const ig_tensor *lower_roi_align(ig_call *call)
{
    ig_graph *g = call->g;
    ig_regions r = {.images = call->inputs[2]};
    ig_expect_rank(g, call->inputs[0], "the input", 4, 4);
    ig_expect_float(g, call->inputs[1], "the list of boxes");
    ig_expect_shape(g, call->inputs[1], "the list of boxes", IG_SHAPE(-1, 4));
    ig_expect_shape(g, r.images, "batch_indices", 1, call->inputs[1]->sizes);
    bool is_half_pixel =
        ig_choice_attribute(call, "coordinate_transformation_mode", "output_half_pixel half_pixel",
                            call->node->type->version >= 16);
    const ig_tensor *boxes = ig_full_precision(ig_widen(g, call->inputs[1]));
    boxes = ig_times(g, boxes, ig_float_attribute(call, "spatial_scale", 1));
    boxes = is_half_pixel ? ig_plus(g, boxes, -0.5) : boxes;
    for (int axis = 0; axis < 2; axis++) {
        r.bins[axis] = ig_size_attribute(call, axis ? "output_width" : "output_height", 1);
        r.starts[axis] = ig_select(g, boxes, 1, 1 - axis);
        const ig_tensor *size = ig_sub(g, ig_select(g, boxes, 1, 3 - axis), r.starts[axis]);
        size = is_half_pixel ? size : ig_binary_number(g, IG_OP_MAX, size, 1);
        r.bin_sizes[axis] = ig_binary_number(g, IG_OP_DIV, size, (double)r.bins[axis]);
    }
    count_samples(call, &r);
    return ig_align_regions(g, call->inputs[0], &r,
                            ig_choice_attribute(call, "mode", "avg max", 0));
}

/* One coordinate of each box, as a whole number of pixels with ties away from zero. */
static const ig_tensor *box_corner(const ig_call *call, const ig_tensor *boxes, int column)
{
    ig_graph *g = call->g;
    const ig_tensor *at =
        ig_times(g, ig_select(g, boxes, 1, column), ig_float_attribute(call, "spatial_scale", 1));
    const ig_tensor *size = ig_unary(g, IG_OP_FLOOR, ig_plus(g, ig_unary(g, IG_OP_ABS, at), 0.5));
    const ig_tensor *sign = ig_activate(g, at, ig_onnx_default_activation(IG_FN_SIGN));
    return ig_align(g, ig_mul(g, size, sign), 0, 6);
}

/* Both are int32, and broadcast to [boxes, 1, bins, bins, 1, 1]. */
typedef struct pixel_run {
    const ig_tensor *start, *end;
} pixel_run;

/* The pixels of each bin along the rows (0) or the columns (1), cut to the image. */
static pixel_run find_bin_pixels(const ig_call *call, const ig_tensor *boxes, int axis,
                                 int64_t bins)
{
    ig_graph *g = call->g;
    double extent = (double)ig_extent(call->inputs[0], 2 + axis);
    const ig_tensor *start = box_corner(call, boxes, 2 - axis), *edges[2];
    const ig_tensor *size = ig_plus(g, ig_sub(g, box_corner(call, boxes, 4 - axis), start), 1);
    size = ig_binary_number(g, IG_OP_DIV, ig_binary_number(g, IG_OP_MAX, size, 1), (double)bins);
    const ig_tensor *bin = ig_align(g, ig_iota(g, boxes->type, bins), 2 + axis, 6);
    for (int is_end = 0; is_end < 2; is_end++) {
        const ig_tensor *edge = ig_mul(g, ig_plus(g, bin, is_end), size);
        edge = ig_add(g, ig_unary(g, is_end ? IG_OP_CEIL : IG_OP_FLOOR, edge), start);
        edges[is_end] = ig_cast(g, ig_between(g, edge, 0, extent), INGOT_INT32);
    }
    return (pixel_run){edges[0], edges[1]};
}

/* The pixels are [boxes, channels, bins, bins, rows, columns], with as many rows and columns as the
 * largest bin has. A smaller bin reads its last pixel again. */
static const ig_tensor *lower_max_roi_pool(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_expect_rank(g, x, "the input", 4, 4);
    ig_expect_float(g, call->inputs[1], "the list of boxes");
    ig_expect_shape(g, call->inputs[1], "the list of boxes", IG_SHAPE(-1, 5));
    ig_ints bins = ig_ints_attribute(call, "pooled_shape");
    if (bins.count != 2 || bins.items[0] < 1 || bins.items[1] < 1)
        ig_invalid(g, "pooled_shape is %s, but must be two positive numbers",
                   ig_ints_text(g, bins));
    const ig_tensor *boxes = ig_full_precision(ig_widen(g, call->inputs[1]));
    const int64_t shape[] = {ig_extent(boxes, 0), ig_extent(x, 1), bins.items[0], bins.items[1]};
    ig_expect_within_limits(g, 4, shape);
    if (ig_is_empty(x) || ig_is_empty(boxes))
        return ig_filled(g, x->type, 0, 4, shape);
    ig_mapping m = {.g = g};
    ig_mapping_axis(&m, shape[0]);
    ig_mapping_keep(&m, x, 1, 2);
    ig_mapping_axis(&m, shape[2]);
    ig_mapping_axis(&m, shape[3]);
    m.from[0].gathered = ig_align(g, ig_cast(g, ig_select(g, boxes, 1, 0), INGOT_INT32), 0, 6);
    const ig_tensor *has_pixels = ig_number(g, INGOT_BOOL, 1);
    for (int axis = 0; axis < 2; axis++) {
        pixel_run run = find_bin_pixels(call, boxes, axis, bins.items[axis]);
        const ig_tensor *lengths = ig_sub(g, run.end, run.start);
        const ig_tensor *longest = ig_reduce(g, IG_OP_MAX, lengths, ig_axis_range(0, 6), false);
        int64_t steps = ig_max(ig_read_scalar(call, longest, "the count").integer, 1);
        ig_mapping_axis(&m, steps);
        const ig_tensor *at =
            ig_add(g, run.start, ig_align(g, ig_iota(g, INGOT_INT32, steps), 4 + axis, 6));
        at = ig_binary(g, IG_OP_MIN, at, ig_plus(g, run.end, -1));
        m.from[2 + axis].gathered = ig_binary_number(g, IG_OP_MAX, at, 0);
        has_pixels = ig_binary(g, IG_OP_AND, has_pixels, ig_number_binary(g, IG_OP_LT, 0, lengths));
    }
    const ig_tensor *y =
        ig_reduce(g, IG_OP_MAX, ig_mapping_apply(&m, x), ig_axis_range(4, 6), true);
    return ig_reshape(g, ig_where_number(g, has_pixels, y, 0), 4, shape);
}

/* clang-format off */
const ig_operator ig_onnx_sampling[] = {
    {"AffineGrid", 20, lower_affine_grid, {2, 2}, .attributes = "align_corners",
     .takes = IG_TAKES_FLOATS},
    {"GridSample", 16, lower_grid_sample, {2, 2}, .attributes = "align_corners mode padding_mode"},
    {"MaxRoiPool", 1, lower_max_roi_pool, {2, 2}, .attributes = "pooled_shape spatial_scale",
     .takes = IG_TAKES_FLOATS},
    {"RoiAlign", 10, lower_roi_align, {3, 3},
     .attributes = "coordinate_transformation_mode mode output_height output_width sampling_ratio "
                   "spatial_scale", .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
