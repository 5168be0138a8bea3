#include "ops/sizes.h"

const ig_size *ig_read_sizes(const ig_call *call, const ig_tensor *t, ingot_type type,
                             const char *what)
{
    ig_graph *g = call->g;
    if (ig_count(t) > IG_MAX_NODES)
        ig_invalid(g, "%s has shape %s, which is far too large", what, ig_shape_text(g, t));
    ig_value *value = ig_flatten(g, t, NULL);
    if (value->count > 0 && !ig_value_is_known(value) && value->kind != IG_SIZES) {
        value->flags |= IG_VALUE_FULL_PRECISION;
        value = call->context->evaluate(call, value);
    }
    ig_size *sizes = IG_NEW(g->arena, ig_size, value->count);
    for (int64_t i = 0; i < value->count; i++) {
        sizes[i] = ig_value_size(g, value, i);
        if (type != t->type || !sizes[i].formula)
            sizes[i] = ig_size_apply(IG_OP_CAST, t->type, type, &sizes[i]);
    }
    return sizes;
}

ig_size ig_read_size(const ig_call *call, const ig_tensor *t, const char *what)
{
    if (ig_as_sequence(t))
        ig_invalid(call->g, "%s is a sequence, but must be a single value", what);
    return *ig_read_sizes(call, ig_as_scalar(call->g, t, what), t->type, what);
}

ig_size_list ig_input_sizes(const ig_call *call, size_t index, const char *what)
{
    const ig_tensor *t = call->inputs[index];
    if (!t)
        return (ig_size_list){0};
    ig_expect_integer(call->g, t, what);
    return (ig_size_list){ig_read_sizes(call, t, INGOT_INT64, what), (size_t)ig_count(t)};
}

ig_size_list ig_sizes_attribute_or_input(const ig_call *call, const char *name, size_t index)
{
    if (index < call->node->inputs.count)
        return ig_input_sizes(call, index, name);
    return ig_fixed_size_list(call->g, ig_ints_attribute(call, name));
}

const ig_tensor *ig_sizes_tensor(ig_graph *g, ig_size_list sizes)
{
    int64_t count = (int64_t)sizes.count;
    return ig_wrap(g, ig_value_sizes(g, INGOT_INT64, count, sizes.items, count), 1, &count, NULL);
}

static ig_size in_float64(ig_op op, ig_size a, ig_size b)
{
    return ig_size_apply(op, INGOT_FLOAT64, INGOT_FLOAT64, (ig_size[]){a, b});
}

ig_size ig_count_steps_between(ingot_type type, ig_size start, ig_size limit, ig_scalar step)
{
    if (ig_type_is_float(type)) {
        ig_size steps =
            in_float64(IG_OP_DIV, in_float64(IG_OP_SUB, limit, start), (ig_size){.scalar = step});
        steps = in_float64(IG_OP_CEIL, steps, steps);
        return ig_size_apply(IG_OP_CAST, INGOT_FLOAT64, INGOT_INT64, &steps);
    }
    ig_size low = step.integer > 0 ? start : limit, high = step.integer > 0 ? limit : start;
    uint64_t stride = step.integer > 0 ? (uint64_t)step.integer : -(uint64_t)step.integer;
    if (!ig_size_less(low, high))
        return ig_fixed_size(0);
    /* The distance may not fit a signed integer. */
    uint64_t distance = (uint64_t)ig_size_now(high) - (uint64_t)ig_size_now(low);
    if (distance <= INT32_MAX && stride <= INT32_MAX)
        return ig_size_ceil_div(ig_size_sub(high, low), (int64_t)stride);
    distance = (uint64_t)ig_size_pin(high) - (uint64_t)ig_size_pin(low);
    uint64_t steps = (distance - 1) / stride + 1;
    return ig_fixed_size(steps < IG_BIT(62) ? (int64_t)steps : (int64_t)IG_BIT(62));
}
