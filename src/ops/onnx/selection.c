/* Operators that compare a tensor's elements with each other. */
#include "ops/boxes.h"
#include "ops/onnx/table.h"
#include "ops/unique.h"

static const ig_tensor *lower_unique(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    if (!ig_find_attribute(call, "axis", IG_ATTRIBUTE_INT))
        x = ig_ravel(g, x);
    int axis = ig_axis_attribute(call, 0, x->rank);
    ig_distinct d = ig_unique(call, x, axis, ig_flag_attribute(call, "sorted", true));
    call->outputs[1] = ig_cast(g, d.firsts, INGOT_INT64);
    call->outputs[2] = ig_cast(g, d.inverse, INGOT_INT64);
    call->outputs[3] = ig_cast(g, d.counts, INGOT_INT64);
    return d.values;
}

static bool is_given(const ig_call *call, size_t index)
{
    return call->inputs[index] && !ig_is_empty(call->inputs[index]);
}

/* 0 if it is omitted or empty. */
static const ig_tensor *bound_input(const ig_call *call, size_t index, const char *what,
                                    ingot_type type)
{
    if (!is_given(call, index))
        return ig_number(call->g, type, 0);
    (ig_type_is_float(type) ? ig_expect_float : ig_expect_integer)(call->g, call->inputs[index],
                                                                   what);
    return ig_cast(call->g, ig_as_scalar(call->g, call->inputs[index], what), type);
}

static const ig_tensor *lower_suppression(ig_call *call)
{
    ig_graph *g = call->g;
    ig_suppression s = {.boxes = call->inputs[0], .scores = call->inputs[1]};
    ig_expect_shape(g, s.boxes, "the tensor of boxes", IG_SHAPE(-1, -1, 4));
    ig_expect_shape(g, s.scores, "the tensor of scores",
                    IG_SIZE_LIST(s.boxes->sizes[0], -1, s.boxes->sizes[1]));
    ig_expect_float(g, s.scores, "the tensor of scores");
    s.most_kept = bound_input(call, 2, "max_output_boxes_per_class", INGOT_INT64);
    s.most_overlap = bound_input(call, 3, "iou_threshold", INGOT_FLOAT32);
    s.low_score =
        is_given(call, 4) ? bound_input(call, 4, "score_threshold", s.scores->type) : NULL;
    s.is_centred = ig_flag_attribute(call, "center_point_box", false);
    return ig_suppress_boxes(call, &s);
}

/* clang-format off */
const ig_operator ig_onnx_selection[] = {
    {"NonMaxSuppression", 10, lower_suppression, {2, 5}, .attributes = "center_point_box",
     .takes = IG_TAKES_FLOATS},
    {"Unique", 11, lower_unique, {1, 1}, 4, .attributes = "axis sorted"},
    {0}
};
/* clang-format on */
