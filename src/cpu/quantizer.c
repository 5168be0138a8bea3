#include "cpu/quantizer.h"

#include "graph/quantizing.h"

static bool is_map(const ig_expr *e, ig_op op)
{
    return e->kind == IG_EXPR_MAP && e->op == op;
}

bool ig_match_quantizer(const ig_group *group, const ig_expr *cast, ig_quantizer *q,
                        int operands[3])
{
    const ig_expr *exprs = group->exprs;
    ig_quantizing found;
    if (!ig_match_quantizing(group, cast, &found))
        return false;
    *q = (ig_quantizer){.first = {found.zero, found.low, found.high}};
    const ig_expr *e = &exprs[found.scaled];
    const bool is_scaled = is_map(e, IG_OP_MUL) || is_map(e, IG_OP_DIV);
    q->kind = is_map(e, IG_OP_DIV) ? IG_QUANTIZE_QUOTIENTS : IG_QUANTIZE_FLOATS;
    operands[0] = is_scaled ? e->args[0] : found.scaled;
    operands[1] = found.varying_zero;
    operands[2] = is_scaled ? e->args[1] : -1;
    e = &exprs[operands[0]];
    if (q->kind == IG_QUANTIZE_QUOTIENTS || found.may_be_nan || found.varying_zero >= 0 ||
        !is_map(e, IG_OP_CAST))
        return true;
    const int sum = e->args[0];
    q->kind = IG_QUANTIZE_SUMS;
    operands[0] = is_map(&exprs[sum], IG_OP_SUB) ? exprs[sum].args[0] : sum;
    operands[1] = is_map(&exprs[sum], IG_OP_SUB) ? exprs[sum].args[1] : -1;
    return true;
}

/* For x times a literal, gives x as it was before it became an int32. Otherwise -1. */
static int match_term(const ig_expr *exprs, const ig_expr *e, uint32_t *multiplier)
{
    if (!is_map(e, IG_OP_MUL) || exprs[e->args[1]].kind != IG_EXPR_LITERAL)
        return -1;
    *multiplier = (uint32_t)exprs[e->args[1]].literal.integer;
    const ig_expr *x = &exprs[e->args[0]];
    return is_map(x, IG_OP_CAST) && x->target == INGOT_INT32 ? x->args[0] : e->args[0];
}

bool ig_match_residual(const ig_group *group, ig_quantizer *q, int operands[IG_QUANTIZER_ARGS])
{
    const ig_expr *exprs = group->exprs, *sum = &exprs[operands[0]];
    const ig_expr none = {.kind = IG_EXPR_LITERAL};
    const ig_expr *excess = operands[1] < 0 ? &none : &exprs[operands[1]];
    if (q->kind != IG_QUANTIZE_SUMS || !is_map(sum, IG_OP_ADD) || excess->kind != IG_EXPR_LITERAL ||
        operands[2] < 0 || exprs[operands[2]].kind != IG_EXPR_LITERAL)
        return false;
    ig_residual r = {.excess = (uint32_t)excess->literal.integer,
                     .scale = (float)exprs[operands[2]].literal.real,
                     .rounding = q->first};
    for (int side = 0; side < 2; side++) {
        int own = match_term(exprs, &exprs[sum->args[side]], &r.multipliers[0]);
        int other = match_term(exprs, &exprs[sum->args[!side]], &r.multipliers[1]);
        if (own < 0 || other < 0 || exprs[other].kind != IG_EXPR_LOAD)
            continue;
        ingot_type type = group->tensors[exprs[other].tensor].type;
        if (!ig_is_byte(type) || !ig_match_quantizer(group, &exprs[own], q, operands) ||
            q->kind != IG_QUANTIZE_SUMS)
            return false;
        r.is_signed = type == INGOT_INT8;
        q->kind = IG_QUANTIZE_RESIDUAL;
        q->residual = r;
        operands[3] = other;
        return true;
    }
    return false;
}
