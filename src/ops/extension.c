/* The operator table and the lowerings of the "ingot" domain. */
#include "ops/extension.h"

#include <string.h>

#include "ops/indexing_advanced.h"
#include "ops/scatter.h"
#include "ops/sorting.h"

static const ig_tensor *matmul_operand(const ig_call *call, int index, const char *flag)
{
    const ig_tensor *t = call->inputs[index];
    if (!ig_flag_attribute(call, flag, false))
        return t;
    ig_expect_rank(call->g, t, "an operand that is transposed", 2, INGOT_MAX_RANK);
    return ig_move_axis(call->g, t, t->rank - 1, t->rank - 2);
}

/* Checks one side of a block. A side that is loaded as a vector must be an OpenCL vector width. */
static int block_side(ig_arena *arena, ingot_status status, const char *name, int64_t side,
                      bool is_vector)
{
    bool is_legal = is_vector ? side <= 4 || side == 8 || side == 16 : side <= IG_MAX_BLOCK_SIDE;
    if (side < 0 || !is_legal)
        ig_raise(arena, status, "%s is %" PRId64 ", but must be %s %d, or 0 for automatic", name,
                 side, is_vector ? "1, 2, 3, 4, 8 or" : "from 1 to", IG_MAX_BLOCK_SIDE);
    return (int)side;
}

ig_work_block ig_checked_block(ig_arena *arena, ingot_status status, int64_t m0, int64_t n0,
                               int64_t k0)
{
    ig_work_block block = {.m = block_side(arena, status, "m0", m0, false)};
    block.n = block_side(arena, status, "n0", n0, true);
    block.k = block_side(arena, status, "k0", k0, true);
    return block;
}

static const ig_tensor *lower_matmul(ig_call *call)
{
    ig_work_block block =
        ig_checked_block(call->g->arena, INGOT_INVALID_MODEL, ig_int_attribute(call, "m0", 0),
                         ig_int_attribute(call, "n0", 0), ig_int_attribute(call, "k0", 0));
    const ig_tensor *a = matmul_operand(call, 0, "adj_lhs");
    return ig_matmul_in_blocks(call->g, a, matmul_operand(call, 1, "adj_rhs"), block);
}

static int axis_of(const ig_call *call)
{
    return ig_axis_attribute(call, 0, call->inputs[0]->rank);
}

static const ig_tensor *lower_embedding(ig_call *call)
{
    return ig_embedding(call->g, call->inputs[0], call->inputs[1],
                        ig_int_attribute(call, "zeroed_row", -1));
}

/* The inputs are the tensor, any values to put, and then the indices, which may be omitted. */
static const ig_tensor *lower_index(ig_call *call)
{
    const ig_tensor *const *inputs = call->inputs;
    size_t first = (size_t)call->op->variant, count = call->node->inputs.count - first;
    if (!inputs[0] || !inputs[first - 1])
        ig_invalid(call->g, "only its indices may be omitted");
    if (first == 1)
        return ig_take_indexed(call, inputs[0], inputs + first, count);
    return ig_put_indexed(call, inputs[0], inputs + first, count, inputs[1],
                          ig_reduction_attribute(call));
}

static const ig_tensor *lower_scatter(ig_call *call)
{
    return ig_put_along(call->g, call->inputs[0], call->inputs[1], call->inputs[2], axis_of(call),
                        ig_reduction_attribute(call));
}

static const ig_tensor *lower_slice_scatter(ig_call *call)
{
    return ig_put_slice(call->g, call->inputs[0], call->inputs[1], axis_of(call),
                        ig_fixed_size(ig_int_attribute(call, "start", 0)),
                        ig_fixed_size(ig_int_attribute(call, "end", INT64_MAX)),
                        ig_int_attribute(call, "step", 1));
}

static const ig_tensor *lower_select_scatter(ig_call *call)
{
    return ig_put_select(call->g, call->inputs[0], call->inputs[1], axis_of(call),
                         ig_int_attribute(call, "index", 0));
}

static const ig_tensor *lower_sort(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    int axis = axis_of(call);
    const bool has_count = ig_find_attribute(call, "count", IG_ATTRIBUTE_INT);
    ig_sorted sorted = ig_top_k(
        call->g, x, axis, has_count ? IG_SIZE(ig_int_attribute(call, "count", 0)) : x->sizes[axis],
        ig_flag_attribute(call, "descending", false));
    call->outputs[1] = sorted.indices;
    return sorted.values;
}

static const ig_tensor *lower_non_zero(ig_call *call)
{
    call->outputs[1] = ig_cast(call->g, ig_count_nonzero(call->g, call->inputs[0]), INGOT_INT64);
    return ig_first_nonzero(call->g, call->inputs[0],
                            ig_fixed_size(ig_int_attribute(call, "capacity", 0)));
}

/* clang-format off */
static const ig_operator operators[] = {
    {"Embedding", 1, lower_embedding, {2, 2}, .attributes = "zeroed_row"},
    {"Index", 1, lower_index, {2, IG_MANY}, .variant = 1, .takes = IG_TAKES_OMITTED},
    {"IndexPut", 1, lower_index, {3, IG_MANY}, .attributes = "reduction", .variant = 2,
     .takes = IG_TAKES_OMITTED},
    {"MatMul", 1, lower_matmul, {2, 2}, .attributes = "adj_lhs adj_rhs m0 n0 k0"},
    {"NonZero", 1, lower_non_zero, {1, 1}, 2, .attributes = "capacity"},
    {"Scatter", 1, lower_scatter, {3, 3}, .attributes = "axis reduction"},
    {"SelectScatter", 1, lower_select_scatter, {2, 2}, .attributes = "axis index"},
    {"SliceScatter", 1, lower_slice_scatter, {2, 2}, .attributes = "axis start end step"},
    {"Sort", 1, lower_sort, {1, 1}, 2, .attributes = "axis count descending"}
};
/* clang-format on */

const ig_operator *ig_extension_operator(const ig_op_type *type)
{
    for (size_t i = 0; i < IG_COUNT(operators) && !strcmp(type->domain, IG_EXTENSION_DOMAIN); i++) {
        if (!strcmp(type->name, operators[i].name))
            return &operators[i];
    }
    return NULL;
}
