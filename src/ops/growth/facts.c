/* What is known of how each tensor depends on the length, and the masking of padding. */
#include <string.h>

#include "ops/growth/rules.h"

static ig_key address(const ig_tensor *t)
{
    return IG_KEY((uintptr_t)t);
}

const ig_facts *ig_growth_facts(const ig_growth *growth, const ig_tensor *t)
{
    static const ig_facts none;
    const ig_facts *facts = growth && t ? ig_table_get(&growth->facts, address(t)) : NULL;
    return facts ? facts : &none;
}

void ig_growth_refuse(const ig_growth *growth, const char *why)
{
    ig_unsupported(growth->g, "%s", why);
}

static _Noreturn void cut(ig_growth *growth, int64_t padding)
{
    growth->cut = padding;
    ig_growth_refuse(growth, "its shape turns on how long the cache is");
}

bool ig_growth_decide(ig_growth *growth, ig_affine x)
{
    bool holds = x.last >= 0;
    if (holds != (x.last - x.slope * growth->most_padding >= 0))
        cut(growth, holds ? x.last / x.slope + 1 : ig_ceil_div(-x.last, -x.slope));
    return holds;
}

const ig_tensor *ig_growth_mark(ig_growth *growth, const ig_tensor *t, ig_facts facts)
{
    ig_arena *arena = growth->g->arena;
    facts.axes = 0;
    for (int axis = 0; axis < t->rank; axis++) {
        ig_affine extent = {ig_extent(t, axis), facts.slopes[axis]};
        if (extent.slope == 0)
            continue;
        if (extent.slope < 0)
            ig_growth_refuse(growth, "an axis shrinks as the cache grows");
        /* Operators treat the extents 0 and 1 apart: the first must never occur, and the second not
         * at the two lengths that ig_growth_lower compares. */
        if (extent.last - extent.slope < 2)
            cut(growth, 1);
        ig_growth_decide(growth, ig_affine_plus(extent, -1));
        facts.axes |= IG_BIT(axis);
    }
    const ig_tensor *marked = IG_COPY(arena, ig_tensor, t, 1);
    ig_table_put(arena, &growth->facts, address(marked), IG_COPY(arena, ig_facts, &facts, 1));
    return marked;
}

ig_affine ig_growth_extent(const ig_growth *growth, const ig_tensor *t, int axis)
{
    return (ig_affine){ig_extent(t, axis), ig_growth_facts(growth, t)->slopes[axis]};
}

const ig_tensor *ig_growth_evaluate(const ig_growth *growth, ingot_type type, int rank,
                                    const int64_t *shape, const ig_affine *elements)
{
    ig_graph *g = growth->g;
    int64_t count = ig_shape_count(g, rank, shape), *numbers = IG_NEW(g->arena, int64_t, 2 * count);
    bool varies = false;
    for (int64_t i = 0; i < count; i++) {
        numbers[i] = elements[i].last;
        numbers[count + i] = elements[i].slope;
        varies |= elements[i].slope != 0;
    }
    const ig_tensor *last = ig_cast(g, ig_constant(g, INGOT_INT64, rank, shape, numbers), type);
    if (!varies)
        return last;
    const ig_tensor *slopes =
        ig_cast(g, ig_constant(g, INGOT_INT64, rank, shape, numbers + count), type);
    return ig_sub(g, last, ig_mul(g, slopes, ig_cast(g, growth->padding, type)));
}

const ig_tensor *ig_growth_scalar(const ig_growth *growth, ig_affine x)
{
    return ig_growth_evaluate(growth, INGOT_INT32, 0, NULL, &x);
}

const ig_tensor *ig_growth_unused(const ig_call *call, const ig_tensor *t, int axis)
{
    const ig_growth *growth = call->context->growth;
    int64_t slope = ig_growth_extent(growth, t, axis).slope;
    return slope ? ig_times(call->g, growth->padding, (double)slope) : NULL;
}

const ig_tensor *ig_growth_fill(ig_growth *growth, const ig_tensor *t, uint64_t axes,
                                const ig_tensor *fill)
{
    ig_graph *g = growth->g;
    ig_facts facts = *ig_growth_facts(growth, t);
    if (!(axes & facts.axes))
        return t;
    for (int axis = 0; axis < t->rank; axis++) {
        if (!(axes & facts.axes & IG_BIT(axis)))
            continue;
        const ig_tensor *places = ig_positions(g, t, IG_BIT(axis));
        const ig_tensor *end =
            ig_growth_scalar(growth, (ig_affine){ig_extent(t, axis), facts.slopes[axis]});
        t = ig_where(g, ig_binary(g, IG_OP_LT, places, end), t, fill);
    }
    facts.padding = IG_PADDING_ANY;
    facts.state_buffer = NULL;
    return ig_growth_mark(growth, t, facts);
}

const ig_tensor *ig_growth_zero(ig_growth *growth, const ig_tensor *t, uint64_t axes)
{
    if (ig_growth_facts(growth, t)->padding == IG_PADDING_ZEROS)
        return t;
    return ig_growth_fill(growth, t, axes, ig_number(growth->g, t->type, 0));
}

void ig_growth_check_fetch(const ig_growth *growth, const ig_value *value)
{
    if (!growth || growth->most_padding == 0)
        return;
    bool *has_data = IG_NEW(growth->g->arena, bool, value->id + 1);
    for (size_t id = 0; id <= value->id; id++) {
        const ig_value *v = growth->g->values.items[id];
        has_data[id] = v->kind == IG_INPUT && v != growth->padding->value;
        for (int i = 0; i < v->arg_count; i++)
            has_data[id] |= has_data[v->args[i]->id];
    }
    if (!has_data[value->id])
        ig_growth_refuse(growth, "it needs a number that cannot be followed as the cache grows");
}

void ig_growth_check_results(const ig_growth *growth, const ig_call *call,
                             const ig_tensor *const *results, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (ig_growth_facts(growth, results[i])->axes && strcmp(call->op->name, "If") != 0)
            ig_growth_refuse(growth, "its body gives a tensor that grows with the cache");
    }
}
