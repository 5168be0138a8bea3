/* Operators that make tensors from attributes and shapes. */
#include <math.h>

#include "ops/indexing.h"
#include "ops/onnx/table.h"

static const ig_tensor *lower_constant(ig_call *call)
{
    ig_graph *g = call->g;
    if (call->node->attribute_count != 1)
        ig_invalid(g, "it must have exactly one attribute, but has %zu",
                   call->node->attribute_count);
    const ig_attribute *value = &call->node->attributes[0];
    int64_t count = (int64_t)value->count;
    switch (value->kind) {
    case IG_ATTRIBUTE_TENSOR:
        return ig_weights_tensor(g, value->tensor);
    case IG_ATTRIBUTE_INT:
    case IG_ATTRIBUTE_INTS:
        return ig_constant(g, INGOT_INT64, value->kind == IG_ATTRIBUTE_INTS, &count, value->ints);
    case IG_ATTRIBUTE_FLOAT:
    case IG_ATTRIBUTE_FLOATS:
        return ig_table_tensor(g, INGOT_FLOAT32, value->kind == IG_ATTRIBUTE_FLOATS, &count,
                               value->floats);
    default:
        ig_unsupported(g, "attribute '%s' does not hold numbers", value->name);
    }
}

static const ig_tensor *lower_constant_of_shape(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_attribute *value = ig_find_attribute(call, "value", IG_ATTRIBUTE_TENSOR);
    const ig_tensor *element = ig_number(g, INGOT_FLOAT32, 0);
    if (value)
        element = ig_as_scalar(g, ig_weights_tensor(g, value->tensor), "attribute 'value'");
    ig_ints shape = ig_input_ints(call, 0, "the shape");
    ig_expect_within_limits(g, shape.count, shape.items);
    return ig_broadcast(g, element, (int)shape.count, shape.items);
}

static int64_t clamped_axis(int64_t axis, int rank)
{
    return ig_clamp(axis < 0 ? axis + rank : axis, 0, rank);
}

static const ig_tensor *lower_shape(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    int64_t start = clamped_axis(ig_int_attribute(call, "start", 0), x->rank);
    int64_t end = clamped_axis(ig_int_attribute(call, "end", x->rank), x->rank);
    return ig_constant(call->g, INGOT_INT64, IG_SHAPE(ig_max(end - start, 0)), ig_shape(x) + start);
}

static const ig_tensor *lower_size(ig_call *call)
{
    return ig_constant(call->g, INGOT_INT64, 0, NULL, (int64_t[]){ig_count(call->inputs[0])});
}

static double integer_steps(int64_t start, int64_t limit, int64_t delta)
{
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    /* The distance may not fit a signed integer. */
    uint64_t distance = (uint64_t)limit - (uint64_t)start, step = (uint64_t)delta;
    uint64_t steps = (delta > 0 ? (distance - 1) / step : (-distance - 1) / -step) + 1;
    return (double)steps;
}

static const ig_tensor *lower_range(ig_call *call)
{
    static const char *const names[] = {"the start", "the limit", "the step"};
    ig_graph *g = call->g;
    ingot_type type = call->inputs[0]->type, wide = ig_compute_type(type);
    ig_scalar ends[3];
    for (int i = 0; i < 3; i++) {
        if (call->inputs[i]->type != type || !ig_type_is_signed(type))
            ig_invalid(g, "%s is %s, but the inputs must share one signed type", names[i],
                       ingot_type_name(call->inputs[i]->type));
        ends[i] = ig_read_scalar(call, call->inputs[i], names[i]);
    }
    ig_scalar start = ends[0], limit = ends[1], delta = ends[2];
    bool is_float = ig_type_is_float(type);
    if (is_float ? delta.real == 0 : delta.integer == 0)
        ig_invalid(g, "the step is 0");
    double steps = is_float ? ceil((limit.real - start.real) / delta.real)
                            : integer_steps(start.integer, limit.integer, delta.integer);
    if (isnan(steps))
        ig_invalid(g, "there is no range from %g to %g in steps of %g", start.real, limit.real,
                   delta.real);
    int64_t count = (int64_t)fmin(fmax(steps, 0), 0x1p62);
    ig_expect_within_limits(g, 1, &count);
    const ig_tensor *y = ig_iota(g, wide, count);
    if (is_float || delta.integer != 1)
        y = ig_mul(g, y, ig_literal(g, wide, delta));
    if (is_float || start.integer != 0)
        y = ig_add(g, y, ig_literal(g, wide, start));
    return ig_cast(g, y, type);
}

static const ig_tensor *lower_eye_like(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_expect_rank(g, x, "the input", 2, 2);
    double offset = (double)ig_int_attribute(call, "k", 0);
    const ig_tensor *is_one =
        ig_binary_number(g, IG_OP_EQ, ig_diagonals(g, ig_extent(x, 0), ig_extent(x, 1)), offset);
    return ig_cast(g, is_one, ig_onnx_type_attribute(call, "dtype", x->type));
}

/* clang-format off */
const ig_operator ig_onnx_constants[] = {
    {"Constant", 1, lower_constant, {0, 0},
     .attributes = "value sparse_value value_float value_floats value_int value_ints value_string "
                   "value_strings"},
    {"ConstantOfShape", 9, lower_constant_of_shape, {1, 1}, .attributes = "value"},
    {"EyeLike", 9, lower_eye_like, {1, 1}, .attributes = "dtype k"},
    {"Range", 11, lower_range, {3, 3}, .attributes = "stash_type"},
    {"Shape", 1, lower_shape, {1, 1}, .attributes = "start end", .takes = IG_TAKES_SCORES},
    {"Size", 1, lower_size, .inputs = {1, 1}},
    {0}
};
/* clang-format on */
