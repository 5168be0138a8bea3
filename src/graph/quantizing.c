#include "graph/quantizing.h"

#include <math.h>

/* Steps from op(x, a whole number that the type holds) to x. */
static bool peel(const ig_expr *exprs, const ig_expr **e, ig_op op, ingot_type type,
                 int32_t *number)
{
    if ((*e)->kind != IG_EXPR_MAP || (*e)->op != op || (*e)->type != INGOT_FLOAT32)
        return false;
    const ig_expr *literal = &exprs[(*e)->args[1]];
    double x = literal->literal.real, lowest = type == INGOT_INT8 ? INT8_MIN : 0;
    if (literal->kind != IG_EXPR_LITERAL || x != floor(x) || x < lowest || x > lowest + UINT8_MAX)
        return false;
    *number = (int32_t)x;
    *e = &exprs[(*e)->args[0]];
    return true;
}

/* The same for x + a byte that is known only at run time. Gives that, or -1. */
static int peel_varying_zero(const ig_group *group, const ig_expr **e)
{
    if ((*e)->kind != IG_EXPR_MAP || (*e)->op != IG_OP_ADD)
        return -1;
    const ig_expr *cast = &group->exprs[(*e)->args[1]], *byte = &group->exprs[cast->args[0]];
    if (cast->kind != IG_EXPR_MAP || cast->op != IG_OP_CAST ||
        !(byte->kind == IG_EXPR_LOAD
              ? ig_is_byte(group->tensors[byte->tensor].type)
              : byte->kind == IG_EXPR_MAP && byte->op == IG_OP_CAST && ig_is_byte(byte->target)))
        return -1;
    *e = &group->exprs[(*e)->args[0]];
    return cast->args[0];
}

/* Integers, with scales and biases from the weights. Those are taken to be finite. */
static bool is_scaled_integer(const ig_group *group, const ig_expr *e)
{
    if (e->kind != IG_EXPR_MAP)
        return false;
    const ig_expr *x = &group->exprs[e->args[0]], *y = &group->exprs[e->args[1]];
    if (e->op == IG_OP_CAST)
        return x->type == INGOT_INT32 && e->target == INGOT_FLOAT32;
    bool is_constant = y->kind == IG_EXPR_LOAD
                           ? group->tensors[y->tensor].is_weight
                           : y->kind == IG_EXPR_LITERAL && isfinite(y->literal.real);
    return (e->op == IG_OP_MUL || e->op == IG_OP_ADD) && is_constant && is_scaled_integer(group, x);
}

bool ig_match_quantizing(const ig_group *group, const ig_expr *cast, ig_quantizing *found)
{
    const ig_expr *exprs = group->exprs, *e = &exprs[cast->args[0]];
    ingot_type type = cast->target;
    if (cast->kind != IG_EXPR_MAP || cast->op != IG_OP_CAST || !ig_is_byte(type) ||
        !peel(exprs, &e, IG_OP_MIN, type, &found->high) ||
        !peel(exprs, &e, IG_OP_MAX, type, &found->low) || found->low > found->high)
        return false;
    found->zero = 0;
    found->varying_zero = peel_varying_zero(group, &e);
    if ((found->varying_zero < 0 && !peel(exprs, &e, IG_OP_ADD, type, &found->zero)) ||
        e->kind != IG_EXPR_MAP || e->op != IG_OP_ROUND)
        return false;
    found->scaled = e->args[0];
    found->may_be_nan = !is_scaled_integer(group, &exprs[found->scaled]);
    return true;
}
