#include "cpu/quantizer.h"

#include "graph/quantizing.h"

static bool is_map(const ig_expr *e, ig_op op)
{
    return e->kind == IG_EXPR_MAP && e->op == op;
}

/* Steps from op(x, an integer literal) to x. */
static bool peel(const ig_expr *exprs, int *expr, ig_op op, int32_t *number)
{
    const ig_expr *e = &exprs[*expr];
    if (!is_map(e, op) || exprs[e->args[1]].kind != IG_EXPR_LITERAL)
        return false;
    *number = (int32_t)exprs[e->args[1]].literal.integer;
    *expr = e->args[0];
    return true;
}

/* x * a + y * b, less a literal. */
static bool match_terms(const ig_expr *exprs, int sum, ig_quantizer *q, int operands[3])
{
    peel(exprs, &sum, IG_OP_SUB, &q->excess);
    if (!is_map(&exprs[sum], IG_OP_ADD))
        return false;
    for (int i = 0; i < 2; i++) {
        operands[i] = exprs[sum].args[i];
        if (!peel(exprs, &operands[i], IG_OP_MUL, &q->multipliers[i]))
            return false;
        const ig_expr *e = &exprs[operands[i]];
        if (is_map(e, IG_OP_CAST) && e->target == INGOT_INT32 &&
            exprs[e->args[0]].type == INGOT_UINT32)
            operands[i] = e->args[0];
    }
    return true;
}

bool ig_match_quantizer(const ig_group *group, const ig_expr *cast, ig_quantizer *q,
                        int operands[3])
{
    const ig_expr *exprs = group->exprs;
    ig_quantizing found;
    if (!ig_match_quantizing(group, cast, &found))
        return false;
    *q = (ig_quantizer){.zero = found.zero, .low = found.low, .high = found.high};
    const ig_expr *e = &exprs[found.scaled];
    operands[0] = is_map(e, IG_OP_MUL) ? e->args[0] : found.scaled;
    operands[1] = -1;
    operands[2] = is_map(e, IG_OP_MUL) ? e->args[1] : -1;
    e = &exprs[operands[0]];
    if (found.may_be_nan || !is_map(e, IG_OP_CAST))
        return true;
    const int sum = e->args[0];
    q->kind = IG_QUANTIZE_TERMS;
    if (match_terms(exprs, sum, q, operands))
        return true;
    q->kind = IG_QUANTIZE_SUMS;
    operands[0] = is_map(&exprs[sum], IG_OP_SUB) ? exprs[sum].args[0] : sum;
    operands[1] = is_map(&exprs[sum], IG_OP_SUB) ? exprs[sum].args[1] : -1;
    return true;
}
