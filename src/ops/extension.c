#include "ops/extension.h"

#include <string.h>

static const ig_tensor *matmul_operand(const ig_call *call, int index, const char *flag)
{
    const ig_tensor *t = call->inputs[index];
    if (!ig_flag_attribute(call, flag, false))
        return t;
    ig_expect_rank(call->g, t, "an operand that is transposed", 2, INGOT_MAX_RANK);
    return ig_move_axis(call->g, t, t->rank - 1, t->rank - 2);
}

/* The sides that run along memory have the widths of OpenCL's vectors. */
static int block_side(const ig_call *call, const char *name, bool is_vector)
{
    int64_t side = ig_int_attribute(call, name, 0);
    bool is_legal = is_vector ? side <= 4 || side == 8 || side == 16 : side <= IG_MAX_BLOCK_SIDE;
    if (side < 0 || !is_legal)
        ig_raise(call->g->arena, INGOT_INVALID_ARGUMENT,
                 "%s is %" PRId64 ", but must be %s %d, or 0 for automatic", name, side,
                 is_vector ? "1, 2, 3, 4, 8 or" : "from 1 to", IG_MAX_BLOCK_SIDE);
    return (int)side;
}

static const ig_tensor *lower_matmul(ig_call *call)
{
    ig_work_block block = {.rows = block_side(call, "m0", false)};
    block.columns = block_side(call, "n0", true);
    block.depth = block_side(call, "k0", true);
    const ig_tensor *a = matmul_operand(call, 0, "adj_lhs");
    return ig_matmul_in_blocks(call->g, a, matmul_operand(call, 1, "adj_rhs"), block);
}

const ig_operator *ig_extension_operator(const ig_op_type *type)
{
    static const ig_operator matmul = {
        "MatMul", 1, lower_matmul, {2, 2}, .attributes = "adj_lhs adj_rhs m0 n0 k0"};
    bool matches = !strcmp(type->domain, IG_EXTENSION_DOMAIN) && !strcmp(type->name, matmul.name);
    return matches ? &matmul : NULL;
}
