/* Reading a call's arguments, in the ways that several families share. */
#include "ops/aten/table.h"

ig_size ig_aten_size(const ig_aten *a, int index, int64_t fallback)
{
    if (!a->in[index])
        return ig_fixed_size(fallback);
    const ig_tensor *number =
        ig_cast(a->g, ig_as_scalar(a->g, a->in[index], "a number"), INGOT_INT64);
    return ig_read_size(a->call, number, "a number");
}

int64_t ig_aten_int(const ig_aten *a, int index, int64_t fallback)
{
    return ig_size_pin(ig_aten_size(a, index, fallback));
}

double ig_aten_real(const ig_aten *a, int index, double fallback)
{
    if (!a->in[index])
        return fallback;
    ig_scalar x = ig_read_scalar(a->call, a->in[index], "a number");
    return ig_scalar_cast(a->in[index]->type, INGOT_FLOAT64, x).real;
}

ig_ints ig_aten_ints(const ig_aten *a, int index)
{
    return ig_input_ints(a->call, (size_t)index, "a list of integers");
}

ig_size_list ig_aten_sizes(const ig_aten *a, int index)
{
    ig_size_list sizes = ig_input_sizes(a->call, (size_t)index, "a list of integers");
    ig_expect_within_limits(a->g, sizes.count, sizes.items);
    return sizes;
}

ig_ints ig_aten_extents(const ig_aten *a, int index)
{
    ig_ints extents = ig_aten_ints(a, index);
    ig_expect_within_limits(a->g, extents.count, extents.items);
    return extents;
}

int ig_aten_axis(ig_aten *a, int index, int64_t fallback)
{
    if (a->in[0]->rank == 0)
        a->in[0] = ig_insert_axis(a->g, a->in[0], 0);
    return ig_axis(a->g, ig_aten_int(a, index, fallback), a->in[0]->rank);
}

const ig_tensor *ig_aten_cast(ig_graph *g, const ig_tensor *t, ingot_type type)
{
    const ig_value *v = t->value;
    bool was_widened = v->kind == IG_MAP && v->op == IG_OP_CAST && v->args[0]->type == type &&
                       ig_type_is_float(type) && ig_type_is_float(t->type) &&
                       ingot_type_size(t->type) > ingot_type_size(type);
    if (was_widened)
        return ig_wrap(g, v->args[0], t->rank, t->sizes, t->order);
    return t->type == type ? t : ig_cast(g, t, type);
}

bool ig_aten_is_computed(const ig_tensor *number)
{
    return number && !number->value->is_constant && number->value->kind != IG_SIZES;
}

ig_size ig_aten_distance(ig_graph *g, const ig_tensor *start, const ig_tensor *end)
{
    const ig_value *sum = start && end ? end->value : NULL;
    bool is_sum = sum && sum->kind == IG_MAP && sum->op == IG_OP_ADD && sum->type == INGOT_INT64;
    for (int side = 0; side < 2 && is_sum; side++) {
        const ig_value *added = sum->args[!side];
        if (sum->args[side] == start->value &&
            (added->kind == IG_LITERAL || added->kind == IG_SIZES))
            return ig_value_size(g, added, 0);
    }
    return ig_fixed_size(-1);
}

const ig_tensor *ig_aten_sequence(ig_graph *g, const ig_tensor *start, const ig_tensor *step,
                                  ig_size count)
{
    ig_expect_within_limits(g, 1, &count);
    const ig_tensor *steps = ig_iota(g, start->type, count);
    steps = ig_mul(g, steps, ig_as_scalar(g, step, "the step"));
    bool is_from_zero = start->value->kind == IG_LITERAL && start->value->literal.integer == 0;
    return is_from_zero ? steps : ig_add(g, steps, ig_as_scalar(g, start, "the start"));
}
