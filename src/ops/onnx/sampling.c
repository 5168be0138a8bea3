/* Sampling images at computed positions. */
#include "ops/sampling.h"

#include "ops/onnx/table.h"
#include "ops/regions.h"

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
    int64_t ratio = ig_int_attribute(call, "sampling_ratio", 0);
    return ig_align_regions(call, call->inputs[0], &r, ratio,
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
    return ig_mul(g, size, sign);
}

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
    ig_regions r = {.images = ig_cast(g, ig_select(g, boxes, 1, 0), INGOT_INT32)};
    for (int axis = 0; axis < 2; axis++) {
        r.bins[axis] = bins.items[axis];
        r.starts[axis] = box_corner(call, boxes, 2 - axis);
        const ig_tensor *size =
            ig_plus(g, ig_sub(g, box_corner(call, boxes, 4 - axis), r.starts[axis]), 1);
        r.bin_sizes[axis] = ig_binary_number(g, IG_OP_DIV, ig_binary_number(g, IG_OP_MAX, size, 1),
                                             (double)r.bins[axis]);
    }
    return ig_max_of_regions(call, x, &r);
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
