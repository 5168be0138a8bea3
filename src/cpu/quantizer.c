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

/* ---- Activations between two quantisations ---- */

/* Marks what `root` needs, down to the earliest quantisation that it depends on alone. Gives that,
 * or `root` if there is none. */
static int find_sole_byte(const ig_group *group, int root, bool *needed)
{
    int found = root, pending = 1;
    needed[root] = true;
    for (int i = root; i >= 0; i--) {
        const ig_expr *e = &group->exprs[i];
        if (!needed[i] || e->kind == IG_EXPR_LITERAL)
            continue;
        if (e->kind != IG_EXPR_MAP)
            break;
        if (--pending == 0 && ig_match_quantizing(group, e, &(ig_quantizing){0}))
            found = i;
        for (const int *arg = e->args; arg < e->args + e->arg_count; arg++) {
            pending += !needed[*arg] && group->exprs[*arg].kind != IG_EXPR_LITERAL;
            needed[*arg] = true;
        }
    }
    return found;
}

const uint8_t *ig_tabulate_activation(ig_arena *arena, const ig_group *group, const ig_expr **cast)
{
    const ig_expr *exprs = group->exprs;
    const int root = (int)(*cast - exprs);
    if (!is_map(*cast, IG_OP_CAST) || !ig_is_byte((*cast)->target))
        return NULL;
    bool *needed = IG_NEW(arena, bool, root + 1);
    const int first = find_sole_byte(group, root, needed);
    if (first == root)
        return NULL;
    uint8_t *table = IG_NEW(arena, uint8_t, UINT8_MAX + 1);
    ig_scalar *values = IG_NEW(arena, ig_scalar, root + 1);
    for (int i = 0; i < root; i++)
        values[i] = exprs[i].literal;
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        values[first] =
            ig_scalar_cast(INGOT_INT32, exprs[first].target, (ig_scalar){.integer = byte});
        for (int i = first + 1; i <= root; i++) {
            const ig_expr *e = &exprs[i];
            if (!needed[i] || e->kind != IG_EXPR_MAP)
                continue;
            const ig_scalar args[] = {values[e->args[0]], values[e->args[1]], values[e->args[2]]};
            const ingot_type type = exprs[e->args[e->arg_count - 1]].type;
            values[i] = e->op == IG_OP_CAST ? ig_scalar_cast(type, e->target, args[0])
                                            : ig_scalar_apply(e->op, type, args);
        }
        table[byte] = (uint8_t)values[root].integer;
    }
    *cast = &exprs[first];
    return table;
}
