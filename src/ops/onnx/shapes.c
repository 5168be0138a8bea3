/* Operators that rearrange, cut, join or pad tensors. */
#include "ops/indexing.h"
#include "ops/onnx/table.h"
#include "ops/sizes.h"

static const ig_tensor *lower_reshape(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_size_list wanted = ig_input_sizes(call, 1, "the shape");
    ig_expect_within_limits(g, wanted.count, wanted.items);
    bool copies_zeros = !ig_flag_attribute(call, "allowzero", false), fits = true;
    ig_size sizes[INGOT_MAX_RANK];
    int rank = (int)wanted.count, inferred = -1;
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = ig_size_fit(wanted.items[axis]);
        if (sizes[axis].bound == 0 && copies_zeros) {
            sizes[axis] = axis < x->rank ? x->sizes[axis] : ig_fixed_size(-1);
        } else if (sizes[axis].bound == -1 && inferred < 0) {
            inferred = axis;
            sizes[axis] = ig_fixed_size(1);
        }
        fits &= sizes[axis].bound >= 0;
    }
    /* ig_reshape guards what these check. */
    int64_t known = fits ? ig_size_now(ig_size_product(rank, sizes)) : 0;
    int64_t count = ig_size_now(ig_size_over(x, UINT64_MAX));
    if (!fits || (inferred < 0 ? known != count : known == 0 || count % known != 0))
        ig_invalid(g, "shape %s cannot be reshaped to %s", ig_shape_text(g, x),
                   ig_size_list_text(g, wanted));
    if (inferred >= 0)
        sizes[inferred] = ig_remaining_size(x, rank, sizes);
    return ig_reshape(g, x, rank, sizes);
}

static const ig_tensor *lower_flatten(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    int64_t axis = ig_int_attribute(call, "axis", 1);
    uint64_t outer = ig_axis_range(0, axis == x->rank ? x->rank : ig_axis(call->g, axis, x->rank));
    return ig_reshape(call->g, x, IG_SIZE_LIST(ig_size_over(x, outer), ig_size_over(x, ~outer)));
}

static const ig_tensor *lower_squeeze(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_ints axes = ig_attribute_or_input(call, "axes", 1);
    uint64_t named = ig_axes(g, axes, x->rank, NULL);
    ig_size shape[INGOT_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (named ? !(named & IG_BIT(axis)) : !ig_is_unit_axis(x, axis))
            shape[rank++] = x->sizes[axis];
        else if (!ig_is_unit_axis(x, axis))
            ig_invalid(g, "axis %d of shape %s cannot be squeezed", axis, ig_shape_text(g, x));
    }
    return ig_reshape(g, x, rank, shape);
}

static const ig_tensor *lower_unsqueeze(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_ints axes = ig_attribute_or_input(call, "axes", 1);
    if (!axes.items)
        ig_invalid(g, "attribute 'axes' is required");
    ig_size shape[INGOT_MAX_RANK] = {0};
    ig_expect_within_limits(g, (size_t)x->rank + axes.count, shape);
    int rank = x->rank + (int)axes.count;
    uint64_t added = ig_axes(g, axes, rank, NULL);
    for (int axis = 0, from = 0; axis < rank; axis++)
        shape[axis] = added & IG_BIT(axis) ? ig_fixed_size(1) : x->sizes[from++];
    return ig_reshape(g, x, rank, shape);
}

static const ig_tensor *lower_transpose(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    ig_ints given = ig_ints_attribute(call, "perm");
    int permutation[INGOT_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        permutation[axis] = x->rank - 1 - axis;
    if (given.items)
        ig_expect_count(call->g, "attribute 'perm'", given.count, (size_t)x->rank);
    ig_axes(call->g, given, x->rank, permutation);
    return ig_transpose(call->g, x, permutation);
}

static const ig_tensor *lower_concat(ig_call *call)
{
    if (call->node->type->version >= 4)
        ig_need_attribute(call, "axis", IG_ATTRIBUTE_INT);
    int axis = ig_axis_attribute(call, 1, call->inputs[0]->rank);
    return ig_concat(call->g, call->inputs, call->node->inputs.count, axis);
}

static const ig_tensor *lower_split(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    int axis = ig_axis_attribute(call, 0, x->rank);
    ig_size extent = x->sizes[axis];
    int64_t count = (int64_t)call->node->outputs.count;
    if (ig_int_attribute(call, "num_outputs", count) != count)
        ig_invalid(g, "attribute 'num_outputs' differs from its %" PRId64 " outputs", count);
    ig_size_list sizes = ig_sizes_attribute_or_input(call, "split", 1);
    if (sizes.count == 0) {
        ig_size each = call->node->type->version < 18 ? ig_split_size(g, extent, count, "elements")
                                                      : ig_size_ceil_div(extent, count);
        sizes = ig_piece_sizes(g, extent, each, count);
    }
    ig_expect_count(g, "the list of sizes", sizes.count, (size_t)count);
    ig_split(g, x, axis, sizes, call->outputs);
    return call->outputs[0];
}

static const ig_tensor *lower_slice(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_size_list starts = ig_sizes_attribute_or_input(call, "starts", 1);
    ig_size_list ends = ig_sizes_attribute_or_input(call, "ends", 2);
    ig_ints steps = ig_attribute_or_input(call, "steps", 4);
    if (!starts.items)
        ig_invalid(g, "attribute 'starts' is required");
    ig_ints axes = ig_attribute_or_input(call, "axes", 3);
    int resolved[INGOT_MAX_RANK];
    ig_axes(g, axes, x->rank, resolved);
    ig_expect_count(g, "ends", ends.count, starts.count);
    if (axes.items)
        ig_expect_count(g, "axes", axes.count, starts.count);
    if (steps.items)
        ig_expect_count(g, "steps", steps.count, starts.count);
    for (size_t i = 0; i < starts.count; i++)
        x = ig_slice_range(g, x, axes.items ? resolved[i] : ig_axis(g, (int64_t)i, x->rank),
                           starts.items[i], ends.items[i], steps.items ? steps.items[i] : 1);
    return x;
}

static const ig_tensor *lower_expand(ig_call *call)
{
    ig_size_list wanted = ig_input_sizes(call, 1, "the shape");
    ig_expect_scores_within_limits(call->g, wanted.count, wanted.items);
    ig_size shape[IG_MAX_AXES];
    int rank = (int)wanted.count;
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = wanted.items[axis];
    ig_shape_broadcast(call->g, &rank, shape, call->inputs[0]);
    return ig_broadcast(call->g, call->inputs[0], rank, shape);
}

static const ig_tensor *lower_tile(ig_call *call)
{
    ig_size_list repeats = ig_input_sizes(call, 1, "repeats");
    ig_expect_count(call->g, "repeats", repeats.count, (size_t)call->inputs[0]->rank);
    return ig_repeat_whole(call->g, call->inputs[0], repeats.items);
}

static const ig_tensor *lower_pad(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    int axes[INGOT_MAX_RANK];
    size_t count = ig_onnx_axes_or_all(g, ig_attribute_or_input(call, "axes", 3), x->rank, axes);
    ig_size_list pads = ig_sizes_attribute_or_input(call, "pads", 1);
    ig_expect_count(g, "pads", pads.count, 2 * count);
    enum { CONSTANT = IG_BORDER_WRAP + 1 };
    int mode = ig_choice_attribute(call, "mode", "edge reflect wrap constant", CONSTANT);
    if (mode != CONSTANT) {
        for (size_t i = 0; i < count; i++)
            x = ig_extend(g, x, axes[i], ig_size_pin(pads.items[i]),
                          ig_size_pin(pads.items[count + i]), (ig_border)mode);
        return x;
    }
    ig_size before[INGOT_MAX_RANK] = {0}, after[INGOT_MAX_RANK] = {0};
    for (size_t i = 0; i < count; i++) {
        before[axes[i]] = pads.items[i];
        after[axes[i]] = pads.items[count + i];
    }
    const ig_tensor *given = call->node->inputs.count > 2 ? call->inputs[2] : NULL;
    if (given && !ig_is_empty(given))
        return ig_pad(g, x, before, after, ig_as_scalar(g, given, "constant_value"));
    return ig_pad(g, x, before, after, ig_number(g, x->type, ig_float_attribute(call, "value", 0)));
}

static const ig_tensor *lower_center_crop_pad(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    int axes[INGOT_MAX_RANK];
    size_t count = ig_onnx_axes_or_all(g, ig_ints_attribute(call, "axes"), x->rank, axes);
    ig_ints shape = ig_input_ints(call, 1, "the shape");
    ig_expect_count(g, "the shape", shape.count, count);
    ig_shape_count(g, (int)count, shape.items);
    for (size_t i = 0; i < count; i++) {
        int64_t growth = shape.items[i] - ig_extent(x, axes[i]);
        x = ig_pad_axis(g, x, axes[i], growth / 2, growth - growth / 2, NULL);
    }
    return x;
}

static const ig_tensor *lower_depth_to_space(ig_call *call)
{
    return ig_depth_to_space(call->g, call->inputs[0], ig_size_attribute(call, "blocksize", 0),
                             ig_choice_attribute(call, "mode", "DCR CRD", 0));
}

static const ig_tensor *lower_space_to_depth(ig_call *call)
{
    return ig_space_to_depth(call->g, call->inputs[0], ig_size_attribute(call, "blocksize", 0),
                             false);
}

/* clang-format off */
const ig_operator ig_onnx_shapes[] = {
    {"CenterCropPad", 18, lower_center_crop_pad, {2, 2}, .attributes = "axes"},
    {"Concat", 1, lower_concat, {1, IG_MANY}, .attributes = "axis"},
    {"DepthToSpace", 1, lower_depth_to_space, {1, 1}, .attributes = "blocksize mode"},
    {"DynamicSlice", 1, lower_slice, .inputs = {3, 4}},
    {"Expand", 8, lower_expand, .inputs = {2, 2}, .takes = IG_TAKES_SCORES},
    {"Flatten", 1, lower_flatten, {1, 1}, .attributes = "axis"},
    {"Pad", 2, lower_pad, {1, 1}, .attributes = "mode pads value"},
    {"Pad", 11, lower_pad, {2, 4}, .attributes = "mode"},
    {"Reshape", 5, lower_reshape, {2, 2}, .attributes = "allowzero"},
    {"Slice", 1, lower_slice, {1, 1}, .attributes = "axes starts ends", .takes = IG_TAKES_SCORES},
    {"Slice", 10, lower_slice, .inputs = {3, 5}, .takes = IG_TAKES_SCORES},
    {"SpaceToDepth", 1, lower_space_to_depth, {1, 1}, .attributes = "blocksize"},
    {"Split", 2, lower_split, {1, 1}, IG_MANY, .attributes = "axis split"},
    {"Split", 13, lower_split, {1, 2}, IG_MANY, .attributes = "axis num_outputs"},
    {"Squeeze", 1, lower_squeeze, {1, 1}, .attributes = "axes"},
    {"Squeeze", 13, lower_squeeze, .inputs = {1, 2}},
    {"Tile", 6, lower_tile, .inputs = {2, 2}},
    {"Transpose", 1, lower_transpose, {1, 1}, .attributes = "perm"},
    {"Unsqueeze", 1, lower_unsqueeze, {1, 1}, .attributes = "axes", .takes = IG_TAKES_SCORES},
    {"Unsqueeze", 13, lower_unsqueeze, .inputs = {2, 2}, .takes = IG_TAKES_SCORES},
    {0}
};
/* clang-format on */
