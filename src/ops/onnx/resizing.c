/* Resizing. */
#include <math.h>

#include "ops/onnx/table.h"
#include "ops/resize.h"
#include "ops/sizes.h"

/* Leaves every axis as it is. */
static ig_resizing start_resizing(const ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    const char *modes = call->node->type->version < 7 ? "nearest bilinear" : "nearest linear cubic";
    ig_resizing r = {.interpolation = (ig_interpolation)ig_choice_attribute(
                         call, "mode", modes, IG_INTERPOLATE_NEAREST)};
    for (int axis = 0; axis < x->rank; axis++)
        r.axes[axis] = (ig_resize_axis){.extent = x->sizes[axis], .end = 1};
    return r;
}

static void apply_scales(ig_graph *g, ig_resizing *r, const int *axes, size_t count,
                         ig_floats scales)
{
    ig_expect_count(g, "scales", scales.count, count);
    for (size_t i = 0; i < count; i++) {
        ig_resize_axis *axis = &r->axes[axes[i]];
        axis->scale = scales.items[i];
        if (!(axis->scale > 0) || isinf(axis->scale))
            ig_invalid(g, "the scale of axis %d is %g, but must be positive", axes[i], axis->scale);
        /* In float32, as ONNX's shape inference has it, 10 * 0.7 is 7 and not just under. */
        axis->extent = ig_scale_size(axis->extent, axis->scale, true);
    }
}

static void apply_sizes(const ig_call *call, ig_resizing *r, const int *axes, size_t count,
                        ig_size_list sizes)
{
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    int policy = ig_choice_attribute(call, "keep_aspect_ratio_policy",
                                     "stretch not_larger not_smaller", STRETCH);
    ig_expect_count(call->g, "sizes", sizes.count, count);
    for (size_t i = 0; i < count; i++) {
        if (ig_size_less(sizes.items[i], 0))
            ig_invalid(call->g, "shape %s has a negative extent",
                       ig_size_list_text(call->g, sizes));
    }
    double scale = policy == NOT_LARGER ? INFINITY : 0;
    for (size_t i = 0; i < count && policy != STRETCH; i++) {
        double ratio = (double)ig_size_pin(sizes.items[i]) /
                       (double)ig_max(ig_size_pin(r->axes[axes[i]].extent), 1);
        scale = policy == NOT_LARGER ? fmin(scale, ratio) : fmax(scale, ratio);
    }
    for (size_t i = 0; i < count; i++) {
        ig_resize_axis *axis = &r->axes[axes[i]];
        axis->scale = policy == STRETCH ? 0 : scale;
        axis->extent =
            policy == STRETCH
                ? sizes.items[i]
                : IG_SIZE((int64_t)fmin(round((double)ig_size_pin(axis->extent) * scale), 0x1p62));
    }
}

/* Upsample, and the Resize that first replaced it. */
static const ig_tensor *lower_upsample(ig_call *call)
{
    ig_resizing r = start_resizing(call);
    r.alignment = IG_ALIGN_ASYMMETRIC;
    r.rounding = IG_ROUND_DOWN_UNLESS_SHRINKING;
    int axes[INGOT_MAX_RANK];
    size_t count = ig_onnx_axes_or_all(call->g, (ig_ints){0}, call->inputs[0]->rank, axes);
    if (call->node->inputs.count == 2) {
        apply_scales(call->g, &r, axes, count, ig_input_floats(call, 1, "scales"));
    } else if (call->node->type->version < 7) {
        double scales[] = {
            1, 1, ig_need_attribute(call, "height_scale", IG_ATTRIBUTE_FLOAT)->floats[0], 0};
        scales[3] = ig_need_attribute(call, "width_scale", IG_ATTRIBUTE_FLOAT)->floats[0];
        ig_expect_rank(call->g, call->inputs[0], "the input", 4, 4);
        apply_scales(call->g, &r, axes, count, (ig_floats){scales, 4});
    } else {
        const ig_attribute *scales = ig_need_attribute(call, "scales", IG_ATTRIBUTE_FLOATS);
        apply_scales(call->g, &r, axes, count, (ig_floats){scales->floats, scales->count});
    }
    return ig_resize(call->g, call->inputs[0], &r);
}

static const ig_tensor *lower_resize(ig_call *call)
{
    ig_graph *g = call->g;
    ig_resizing r = start_resizing(call);
    r.alignment = (ig_alignment)ig_choice_attribute(
        call, "coordinate_transformation_mode",
        "half_pixel half_pixel_symmetric pytorch_half_pixel tf_half_pixel_for_nn align_corners "
        "asymmetric tf_crop_and_resize",
        IG_ALIGN_HALF_PIXEL);
    r.rounding = (ig_rounding)ig_choice_attribute(call, "nearest_mode",
                                                  "round_prefer_floor round_prefer_ceil floor ceil",
                                                  IG_ROUND_HALF_DOWN);
    r.cubic_coefficient = ig_float_attribute(call, "cubic_coeff_a", -0.75);
    r.outside_crop = ig_float_attribute(call, "extrapolation_value", 0);
    r.antialiases = ig_flag_attribute(call, "antialias", false);
    r.excludes_outside = ig_flag_attribute(call, "exclude_outside", false);

    int axes[INGOT_MAX_RANK];
    size_t count =
        ig_onnx_axes_or_all(g, ig_ints_attribute(call, "axes"), call->inputs[0]->rank, axes);
    ig_floats scales = ig_input_floats(call, 2, "scales");
    ig_size_list sizes = ig_input_sizes(call, 3, "sizes");
    if ((scales.count > 0) == (sizes.count > 0))
        ig_invalid(g, "exactly one of scales and sizes must be given");
    if (scales.count > 0)
        apply_scales(g, &r, axes, count, scales);
    else
        apply_sizes(call, &r, axes, count, sizes);
    if (r.alignment == IG_ALIGN_CROP) {
        ig_floats roi = ig_input_floats(call, 1, "roi");
        ig_expect_count(g, "roi", roi.count, 2 * count);
        for (size_t i = 0; i < count; i++) {
            r.axes[axes[i]].start = roi.items[i];
            r.axes[axes[i]].end = roi.items[count + i];
        }
    }
    return ig_resize(g, call->inputs[0], &r);
}

/* clang-format off */
const ig_operator ig_onnx_resizing[] = {
    {"Resize", 10, lower_upsample, {2, 2}, .attributes = "mode"},
    {"Resize", 11, lower_resize, {1, 4},
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", 1, lower_upsample, {1, 1}, .attributes = "height_scale mode width_scale"},
    {"Upsample", 7, lower_upsample, {1, 1}, .attributes = "mode scales"},
    {"Upsample", 9, lower_upsample, {2, 2}, .attributes = "mode"},
    {0}
};
/* clang-format on */
