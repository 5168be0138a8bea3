/* Shape arithmetic: small integer tensors whose elements are affine in the length.
 *
 * An operator that is linear in such operands is folded at two neighbouring lengths, which gives
 * each element of the result exactly. */
#include <stdlib.h>
#include <string.h>

#include "ops/growth/rules.h"

/* Within these, no type wraps and no difference overflows. */
#define MAX_VARYING ((int64_t)IG_BIT(30))
#define MAX_FIXED ((int64_t)IG_BIT(60))

const ig_tensor *ig_growth_numbers(ig_growth *growth, ingot_type type, int rank,
                                   const int64_t *shape, const ig_affine *elements)
{
    const ig_tensor *t = ig_growth_evaluate(growth, type, rank, shape, elements);
    if (t->value->is_constant)
        return t;
    return ig_growth_mark(growth, t, (ig_facts){.elements = elements});
}

const ig_tensor *ig_growth_freeze(const ig_growth *growth, const ig_tensor *t, int64_t padding)
{
    const ig_affine *elements = ig_growth_facts(growth, t)->elements;
    if (!elements)
        return t;
    ig_affine frozen[IG_MAX_AFFINE];
    for (int64_t i = 0; i < ig_count(t); i++)
        frozen[i] = (ig_affine){elements[i].last - elements[i].slope * padding, 0};
    return ig_growth_evaluate(growth, t->type, t->rank, ig_shape(t), frozen);
}

const ig_affine *ig_growth_read(const ig_growth *growth, const ig_call *call, const char *name,
                                size_t index)
{
    const ig_tensor *t = index < call->node->inputs.count ? call->inputs[index] : NULL;
    const ig_affine *known = t ? ig_growth_facts(growth, t)->elements : NULL;
    ig_ints fixed = known ? (ig_ints){0} : ig_attribute_or_input(call, name, index);
    size_t count = known ? (size_t)ig_count(t) : fixed.count;
    ig_affine *elements = IG_NEW(call->g->arena, ig_affine, count);
    for (size_t i = 0; i < count; i++) {
        elements[i] = known ? known[i] : (ig_affine){fixed.items[i], 0};
        elements[i].last = ig_clamp(elements[i].last, -MAX_FIXED, MAX_FIXED);
    }
    return elements;
}

ig_call ig_growth_copy_call(const ig_call *call)
{
    return ig_call_prepare(call->g, call->node, call->op, call->context);
}

static const int64_t *read_constant(const ig_call *call, const ig_tensor *t)
{
    ig_call reader = *call;
    reader.inputs = &t;
    return ig_input_ints(&reader, 0, "an operand").items;
}

static int sign_of_difference(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

/* Whether each pair of elements compares alike at every length. A single number that does not is
 * worth a cut, as it is likely to choose a branch or a bound; many are a mask. */
static bool keeps_order(ig_growth *growth, const ig_call *call)
{
    int rank = 0;
    int64_t shape[IG_MAX_AXES];
    const int64_t *ends[2][2];
    for (int i = 0; i < 2; i++)
        ig_shape_broadcast(call->g, &rank, shape, call->inputs[i]);
    int64_t count = ig_shape_count(call->g, rank, shape);
    if (count == 1) {
        ig_affine a = *ig_growth_read(growth, call, "an operand", 0);
        ig_affine gap = ig_affine_sub(a, *ig_growth_read(growth, call, "an operand", 1));
        ig_growth_decide(growth, gap);
        ig_growth_decide(growth, ig_affine_plus(gap, -1));
        return true;
    }
    for (int i = 0; i < 4; i++) {
        const ig_tensor *t =
            ig_growth_freeze(growth, call->inputs[i % 2], i / 2 * growth->most_padding);
        ends[i / 2][i % 2] = read_constant(call, ig_broadcast(call->g, t, rank, shape));
    }
    for (int64_t i = 0; i < count; i++) {
        if (sign_of_difference(ends[0][0][i], ends[0][1][i]) !=
            sign_of_difference(ends[1][0][i], ends[1][1][i]))
            return false;
    }
    return true;
}

/* `varying` has a bit for each operand that is not a constant. */
static bool is_linear(ig_growth *growth, const ig_call *call, uint64_t varying)
{
    static const struct {
        const char *names;
        uint64_t operands; /* that it is linear in, all at once */
    } linear[] = {{"Add Concat Neg Sub Sum", UINT64_MAX},
                  {"Cast Expand Flatten Gather Identity Mul ReduceSum Reshape Slice Split Squeeze "
                   "Tile Transpose Unsqueeze",
                   IG_BIT(0)},
                  {"Mul", IG_BIT(1)},
                  {"Where", IG_BIT(1) | IG_BIT(2)}};
    const char *name = call->op->name;
    for (size_t i = 0; i < IG_COUNT(linear); i++) {
        if (!(varying & ~linear[i].operands) && ig_find_word(linear[i].names, name) >= 0)
            return true;
    }
    return ig_find_word("Equal Greater GreaterOrEqual Less LessOrEqual Max Min", name) >= 0 &&
           call->node->inputs.count == 2 && keeps_order(growth, call);
}

/* From a result at the greatest length and at the one before. Null if it cannot be followed. */
static const ig_tensor *follow(ig_growth *growth, const ig_call *call, const ig_tensor *last,
                               const ig_tensor *before)
{
    if (last->type == INGOT_BOOL && strcmp(call->op->name, "Cast") != 0)
        return last;
    if ((last->type != INGOT_INT32 && last->type != INGOT_INT64) || ig_count(last) > IG_MAX_AFFINE)
        return NULL;
    const int64_t *a = read_constant(call, last), *b = read_constant(call, before);
    ig_affine *elements = IG_NEW(call->g->arena, ig_affine, ig_count(last));
    for (int64_t i = 0; i < ig_count(last); i++) {
        bool is_small = a[i] == ig_clamp(a[i], -MAX_VARYING, MAX_VARYING) &&
                        b[i] == ig_clamp(b[i], -MAX_VARYING, MAX_VARYING);
        if (a[i] != b[i] && (!is_small || llabs(a[i] - b[i]) * growth->most_padding >= MAX_VARYING))
            return NULL;
        elements[i] = (ig_affine){a[i], a[i] - b[i]};
    }
    return ig_growth_numbers(growth, last->type, last->rank, ig_shape(last), elements);
}

bool ig_growth_compute(ig_growth *growth, ig_call *call)
{
    size_t count = call->node->inputs.count;
    uint64_t varying = 0;
    for (size_t i = 0; i < count; i++) {
        const ig_tensor *t = call->inputs[i];
        const ig_facts *facts = ig_growth_facts(growth, t);
        if (facts->elements)
            varying |= IG_BIT(ig_min((int64_t)i, 63));
        else if (t && (facts->axes || ig_as_sequence(t) || !t->value->is_constant ||
                       ig_count(t) > IG_MAX_AFFINE))
            return false;
    }
    if (!varying || !is_linear(growth, call, varying))
        return false;
    ig_call at[2];
    for (int padding = 0; padding < 2; padding++) {
        at[padding] = ig_growth_copy_call(call);
        for (size_t i = 0; i < count; i++)
            at[padding].inputs[i] = ig_growth_freeze(growth, call->inputs[i], padding);
        ig_call_run(&at[padding]);
    }
    for (size_t i = 0; i < call->node->outputs.count; i++) {
        if (ig_wants_output(call, i) &&
            !(call->outputs[i] = follow(growth, call, at[0].outputs[i], at[1].outputs[i])))
            return false;
    }
    return true;
}
