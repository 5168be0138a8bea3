/* Operators that make tensors from attributes and shapes. */
#include <math.h>

#include "ops/indexing.h"
#include "ops/onnx/table.h"
#include "ops/sizes.h"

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
    ig_size_list shape = ig_input_sizes(call, 0, "the shape");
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
    return ig_sizes_tensor(call->g,
                           (ig_size_list){x->sizes + start, (size_t)ig_max(end - start, 0)});
}

static const ig_tensor *lower_size(ig_call *call)
{
    return ig_size_number(call->g, INGOT_INT64, ig_size_over(call->inputs[0], UINT64_MAX));
}

static const ig_tensor *lower_range(ig_call *call)
{
    static const char *const names[] = {"the start", "the limit", "the step"};
    ig_graph *g = call->g;
    ingot_type type = call->inputs[0]->type, wide = ig_compute_type(type);
    for (int i = 0; i < 3; i++) {
        if (call->inputs[i]->type != type || !ig_type_is_signed(type))
            ig_invalid(g, "%s is %s, but the inputs must share one signed type", names[i],
                       ingot_type_name(call->inputs[i]->type));
    }
    ig_size start = ig_read_size(call, call->inputs[0], names[0]);
    ig_size limit = ig_read_size(call, call->inputs[1], names[1]);
    ig_scalar delta = ig_read_scalar(call, call->inputs[2], names[2]);
    bool is_float = ig_type_is_float(type);
    if (is_float ? delta.real == 0 : delta.integer == 0)
        ig_invalid(g, "the step is 0");
    ig_scalar from = {.integer = ig_size_now(start)}, to = {.integer = ig_size_now(limit)};
    if (is_float && isnan((to.real - from.real) / delta.real))
        ig_invalid(g, "there is no range from %g to %g in steps of %g", from.real, to.real,
                   delta.real);
    ig_size count = ig_count_steps_between(type, start, limit, delta);
    count = ig_size_less(count, 1) ? ig_fixed_size(0) : count;
    ig_expect_within_limits(g, 1, &count);
    const ig_tensor *y = ig_iota(g, wide, count);
    if (is_float || delta.integer != 1)
        y = ig_mul(g, y, ig_literal(g, wide, delta));
    if (is_float || start.formula || start.bound != 0)
        y = ig_add(g, y, ig_wrap(g, ig_value_sizes(g, wide, 1, &start, 1), 0, NULL, NULL));
    return ig_cast(g, y, type);
}

static const ig_tensor *lower_eye_like(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_expect_rank(g, x, "the input", 2, 2);
    double offset = (double)ig_int_attribute(call, "k", 0);
    const ig_tensor *is_one =
        ig_binary_number(g, IG_OP_EQ, ig_diagonals(g, x->sizes[0], x->sizes[1]), offset);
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
