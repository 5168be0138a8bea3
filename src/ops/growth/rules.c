/* The operators that may see padding, and why each stays right. */
#include <string.h>

#include "ops/growth/rules.h"

static bool has_bit(uint64_t bits, size_t index)
{
    return index < 64 && (bits & IG_BIT(index));
}

/* The operand as it is one length below the greatest, in shape at least. */
static const ig_tensor *one_shorter(const ig_growth *growth, const ig_tensor *t)
{
    const ig_facts *facts = ig_growth_facts(growth, t);
    if (!facts->axes)
        return t;
    int64_t shape[INGOT_MAX_RANK];
    for (int axis = 0; axis < t->rank; axis++)
        shape[axis] = ig_extent(t, axis) - facts->slopes[axis];
    return ig_filled(growth->g, t->type, 0, t->rank, shape);
}

/* Under every rule the extents of the results, and those that must be equal among the operands, are
 * affine in the length. So lowering at one more length gives their slopes, and lets the operator's
 * own checks speak for the whole range. */
void ig_growth_lower(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    if (growth->most_padding == 0) {
        ig_call_run(call);
        return;
    }
    ig_call last = ig_growth_copy_call(call), before = ig_growth_copy_call(call);
    for (size_t i = 0; i < call->node->inputs.count; i++) {
        const ig_tensor *t = call->inputs[i];
        bool shapes = has_bit(shaping, i);
        last.inputs[i] = shapes ? ig_growth_freeze(growth, t, 0) : t;
        before.inputs[i] = shapes ? ig_growth_freeze(growth, t, 1) : one_shorter(growth, t);
    }
    ig_call_run(&last);
    ig_call_run(&before);
    for (size_t i = 0; i < call->node->outputs.count; i++) {
        if (!ig_wants_output(call, i))
            continue;
        const ig_tensor *t = last.outputs[i];
        if (t->rank != before.outputs[i]->rank)
            ig_growth_refuse(growth, "its rank depends on the cache's length");
        ig_facts facts = {0};
        for (int axis = 0; axis < t->rank; axis++)
            facts.slopes[axis] = ig_extent(t, axis) - ig_extent(before.outputs[i], axis);
        const ig_facts *own = ig_growth_facts(growth, t);
        bool is_marked = own->axes && !memcmp(own->slopes, facts.slopes, sizeof facts.slopes);
        call->outputs[i] = is_marked ? t : ig_growth_mark(growth, t, facts);
    }
}

static int count_growing(const ig_growth *growth, const ig_tensor *t)
{
    return __builtin_popcountll(ig_growth_facts(growth, t)->axes);
}

const ig_tensor *ig_growth_inherit(ig_growth *growth, const ig_tensor *t, const ig_tensor *source)
{
    if (count_growing(growth, t) != 1 || count_growing(growth, source) != 1)
        return t;
    ig_facts facts = *ig_growth_facts(growth, t);
    facts.padding = ig_growth_facts(growth, source)->padding;
    bool keeps_rows = facts.axes == IG_BIT(t->rank - 1) && ig_type_is_float(t->type) &&
                      ig_extent(t, t->rank - 1) == ig_extent(source, source->rank - 1);
    if (facts.padding == IG_PADDING_WEIGHTS && !keeps_rows)
        return t;
    return ig_growth_mark(growth, t, facts);
}

/* ---- Rules ---- */

static void grow_move(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    const ig_tensor *x = call->inputs[0];
    ig_growth_lower(growth, call, shaping);
    if (call->outputs[0]->value == x->value && !strcmp(call->op->name, "Cast"))
        call->outputs[0] = x;
    else
        call->outputs[0] = ig_growth_inherit(growth, call->outputs[0], x);
}

static void grow_identity(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    (void)growth, (void)shaping;
    ig_call_run(call);
}

static void grow_squeeze(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    if (ig_attribute_or_input(call, "axes", 1).count == 0)
        ig_growth_refuse(growth, "without axes, its rank depends on the cache's length");
    grow_move(growth, call, shaping);
}

/* For operators that are right as long as they leave the growing axes alone. */
static void grow_beside(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    const ig_tensor *x = call->inputs[0];
    ig_growth_lower(growth, call, shaping);
    for (size_t i = 0; i < call->node->outputs.count; i++) {
        const ig_tensor *y = call->outputs[i];
        bool is_alike = !y || count_growing(growth, y) == count_growing(growth, x);
        for (int axis = 0; y && y->rank == x->rank && axis < x->rank; axis++) {
            ig_affine from = ig_growth_extent(growth, x, axis);
            ig_affine gap = ig_affine_sub(ig_growth_extent(growth, y, axis), from);
            is_alike &= gap.slope == 0 && (from.slope == 0 || gap.last == 0);
        }
        if (!is_alike)
            ig_growth_refuse(growth, "it works along an axis that grows with the cache");
    }
}

/* where(isnan(p), 0, p) leaves a softmax's weights what the attention pattern expects. */
static void grow_where(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    ig_growth_lower(growth, call, shaping);
    const ig_tensor *y = call->outputs[0], *p = call->inputs[2];
    const ig_value *test = call->inputs[0]->value, *zero = call->inputs[1]->value;
    if (ig_growth_facts(growth, p)->padding == IG_PADDING_WEIGHTS && test->kind == IG_MAP &&
        test->op == IG_OP_IS_NAN && y->value->kind == IG_MAP && y->value->args[0] == test &&
        y->value->args[2] == test->args[0] && zero->kind == IG_LITERAL && zero->literal.real == 0)
        call->outputs[0] = ig_growth_inherit(growth, y, p);
}

static void grow_reduction(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    const char *name = call->op->name;
    ig_op op = ig_find_word("LogSoftmax ReduceLogSumExp ReduceMax Softmax", name) >= 0 ? IG_OP_MAX
               : ig_find_word("CumProd ReduceProd", name) >= 0                         ? IG_OP_MUL
               : ig_find_word("ReduceMin", name) >= 0                                  ? IG_OP_MIN
                                                                                       : IG_OP_ADD;
    const ig_tensor *x = call->inputs[0];
    call->inputs[0] = ig_growth_fill(growth, x, UINT64_MAX, ig_identity(call->g, op, x->type));
    ig_growth_lower(growth, call, shaping);
}

static void grow_softmax(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    grow_reduction(growth, call, shaping);
    const ig_tensor *y = call->outputs[0];
    int fallback = call->node->type->version < 13 ? 1 : -1;
    ig_facts facts = *ig_growth_facts(growth, y);
    if (ig_axis_attribute(call, fallback, y->rank) != y->rank - 1 || !facts.slopes[y->rank - 1])
        return;
    facts.padding = IG_PADDING_WEIGHTS;
    call->outputs[0] = ig_growth_mark(growth, y, facts);
}

/* Both sides of the depth are cleared, since zero times a NaN is a NaN. */
static void grow_matmul(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    const ig_tensor *a = call->inputs[0], *b = call->inputs[1];
    if (a->rank > 0 && ig_growth_facts(growth, a)->padding != IG_PADDING_WEIGHTS)
        call->inputs[0] = ig_growth_zero(growth, a, IG_BIT(a->rank - 1));
    call->inputs[1] = ig_growth_zero(growth, b, IG_BIT(ig_max(b->rank - 2, 0)));
    ig_growth_lower(growth, call, shaping);
}

static void grow_shape(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    (void)shaping;
    if (count_growing(growth, call->inputs[0]) > 1 && !strcmp(call->op->name, "Size"))
        ig_growth_refuse(growth, "the size is not linear in the cache's length");
    ig_call before = ig_growth_copy_call(call);
    before.inputs[0] = one_shorter(growth, call->inputs[0]);
    ig_call_run(&before);
    ig_call_run(call);
    const ig_tensor *y = call->outputs[0];
    ig_affine *elements = IG_NEW(call->g->arena, ig_affine, ig_count(y));
    for (int64_t i = 0; i < ig_count(y); i++) {
        int64_t last = ig_value_element(call->g, y->value, i).integer;
        elements[i] = (ig_affine){
            last, last - ig_value_element(call->g, before.outputs[0]->value, i).integer};
    }
    call->outputs[0] = ig_growth_numbers(growth, y->type, y->rank, ig_shape(y), elements);
}

static void grow_range(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    ig_graph *g = call->g;
    ig_affine ends[3];
    ingot_type type = call->inputs[0]->type;
    ig_growth_lower(growth, call, shaping);
    for (size_t i = 0; i < 3; i++)
        ends[i] = *ig_growth_read(growth, call, "an operand", i);
    if (ends[2].last != 1 || ends[2].slope != 0)
        ig_growth_refuse(growth, "a range that follows the cache's length must have a step of 1");
    ig_affine count = ig_affine_sub(ends[1], ends[0]);
    if (!ig_growth_decide(growth, ig_affine_plus(count, -1)) || ends[0].slope == 0)
        return;
    if (count.slope == 0 && count.last <= IG_MAX_AFFINE) {
        ig_affine *elements = IG_NEW(g->arena, ig_affine, count.last);
        for (int64_t i = 0; i < count.last; i++)
            elements[i] = ig_affine_plus(ends[0], i);
        call->outputs[0] = ig_growth_numbers(growth, type, 1, &count.last, elements);
        return;
    }
    const ig_tensor *start = ig_as_scalar(g, call->inputs[0], "the start");
    call->outputs[0] = ig_growth_mark(growth, ig_add(g, ig_iota(g, type, count.last), start),
                                      (ig_facts){.slopes = {count.slope}});
}

typedef struct rule {
    const char *domain, *names;
    void (*lower)(ig_growth *growth, ig_call *call, uint64_t shaping);
    uint64_t shaping;
} rule;

/* clang-format off */
static const rule rules[] = {
    {"", "Abs Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CastLike Ceil Clip Cos Div Elu "
         "Equal Erf Exp Floor Gelu Greater GreaterOrEqual IsInf IsNaN LeakyRelu Less LessOrEqual "
         "Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Softplus "
         "Sqrt Sub Sum Tanh Trilu Xor", ig_growth_lower, 0},
    {"", "Where", grow_where, 0},
    {"", "Identity", grow_identity, 0},
    {"", "Cast Transpose", grow_move, 0},
    {"", "Expand Unsqueeze", grow_move, IG_BIT(1)},
    {"", "Squeeze", grow_squeeze, IG_BIT(1)},
    {"", "ReduceMean Split Tile", grow_beside, IG_BIT(1)},
    {"", "CumProd CumSum LogSoftmax ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax "
         "ReduceMin ReduceProd ReduceSum ReduceSumSquare", grow_reduction, IG_BIT(1)},
    {"", "Softmax", grow_softmax, 0},
    {"", "MatMul", grow_matmul, 0},
    {"", "Shape Size", grow_shape, 0},
    {"", "ConstantOfShape", ig_growth_lower, IG_BIT(0)},
    {"", "Range", grow_range, IG_BIT(0) | IG_BIT(1) | IG_BIT(2)},
    {"", "Flatten Reshape", ig_grow_reshape, IG_BIT(1)},
    {"", "Slice", ig_grow_slice, IG_BIT(1) | IG_BIT(2)},
    {"", "Concat", ig_grow_concat, 0},
    {"", "Gather", ig_grow_gather, 0},
    {"", "GatherND", ig_grow_gather_points, 0},
    {"", "ScatterND", ig_grow_scatter_points, 0},
    {"", "Attention", ig_grow_attention, 0},
    {"com.microsoft", "Attention", ig_grow_projected_attention, 0},
    {"com.microsoft", "MultiHeadAttention", ig_grow_multi_head, 0},
    {"com.microsoft", "GroupQueryAttention", ig_grow_group_query, IG_BIT(6)},
};
/* clang-format on */

static const rule *find_rule(const ig_op_type *type)
{
    for (size_t i = 0; i < IG_COUNT(rules); i++) {
        if (!strcmp(rules[i].domain, type->domain) && ig_find_word(rules[i].names, type->name) >= 0)
            return &rules[i];
    }
    return NULL;
}

void ig_growth_run(ig_growth *growth, ig_call *call)
{
    bool is_padded = false, has_numbers = false;
    size_t count = call->node->inputs.count;
    for (size_t i = 0; i < count; i++) {
        const ig_facts *facts = ig_growth_facts(growth, call->inputs[i]);
        is_padded |= facts->axes != 0;
        has_numbers |= facts->elements != NULL;
    }
    bool is_onnx = !call->node->type->domain[0];
    if (has_numbers && is_onnx && ig_growth_compute(growth, call))
        return;
    bool has_state_buffer = count > 0 && ig_growth_facts(growth, call->inputs[0])->state_buffer;
    const rule *own =
        is_padded || has_numbers || has_state_buffer ? find_rule(call->node->type) : NULL;
    bool applies = is_padded || (has_state_buffer && own && own->lower == ig_grow_concat);
    for (size_t i = 0; own && i < count; i++) {
        const ig_facts *facts = ig_growth_facts(growth, call->inputs[i]);
        if (has_bit(own->shaping, i) && facts->axes)
            ig_growth_refuse(growth, "an operand that decides its shape grows with the cache");
        applies |= has_bit(own->shaping, i) && facts->elements;
    }
    if (applies && (!own || !ig_wants_output(call, 0)))
        ig_growth_refuse(growth, "it cannot take a tensor that grows with the cache");
    if (applies)
        own->lower(growth, call, own->shaping);
    else
        ig_call_run(call);
}
