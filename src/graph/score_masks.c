#include "graph/score_masks.h"

#include "base/checked.h"

enum { MAX_DEPTH = 6 };

/* Whether an integer is a multiple of the key's position, plus anything that does not depend on it.
 */
static bool is_linear(const ig_group *group, int expr, int depth)
{
    const ig_expr *e = &group->exprs[expr];
    if (e->type != INGOT_INT32 && e->type != INGOT_INT64)
        return false;
    if (!(e->vars & IG_BIT(IG_VAR_KEY)))
        return true;
    bool holds = e->kind == IG_EXPR_INDEX && e->vars >> IG_VAR_GATHERED == 0;
    for (int i = 0; holds && i < e->index->count; i++) {
        const ig_atom *atom = e->index->terms[i].atom;
        holds = atom->kind == IG_ATOM_VAR || !(atom->vars & IG_BIT(IG_VAR_KEY));
    }
    if (e->kind != IG_EXPR_MAP || depth == MAX_DEPTH)
        return holds;
    holds = e->op == IG_OP_ADD || e->op == IG_OP_SUB || e->op == IG_OP_NEG ||
            (e->op == IG_OP_CAST && e->target == INGOT_INT64);
    for (int i = 0; holds && i < e->arg_count; i++)
        holds = is_linear(group, e->args[i], depth + 1);
    return holds;
}

/* Whether a comparison holds on one run of keys, and fails on one too. */
static bool is_one_run(const ig_group *group, const ig_expr *e)
{
    return (e->op == IG_OP_LT || e->op == IG_OP_LE) && is_linear(group, e->args[0], 0) &&
           is_linear(group, e->args[1], 0);
}

static bool is_one_sided(const ig_expr *e)
{
    return !(e->vars & IG_BIT(IG_VAR_M)) || !(e->vars & IG_BIT(IG_VAR_KEY));
}

/* Whether a comparison that is `wanted` at two values of a query's integer is so between them. */
static bool is_separable(const ig_group *group, const ig_expr *e, bool wanted)
{
    if (e->op != IG_OP_LT && e->op != IG_OP_LE && (e->op != IG_OP_EQ || !wanted))
        return false;
    const ig_expr *left = &group->exprs[e->args[0]], *right = &group->exprs[e->args[1]];
    return ig_type_is_integer(left->type) && is_one_sided(left) && is_one_sided(right);
}

/* Whether a bool is `wanted` exactly where several conditions of the masks' kind all are. */
static bool qualifies(const ig_group *group, bool separable, int expr, bool wanted, int depth)
{
    const ig_expr *e = &group->exprs[expr];
    if (separable && is_one_sided(e))
        return true;
    if (e->kind != IG_EXPR_MAP || depth == MAX_DEPTH)
        return false;
    if (e->op == IG_OP_NOT)
        return qualifies(group, separable, e->args[0], !wanted, depth + 1);
    if (e->op == (wanted ? IG_OP_AND : IG_OP_OR))
        return qualifies(group, separable, e->args[0], wanted, depth + 1) &&
               qualifies(group, separable, e->args[1], wanted, depth + 1);
    return separable ? is_separable(group, e, wanted) : is_one_run(group, e);
}

static bool is_literal(const ig_group *group, int expr)
{
    return group->exprs[expr].kind == IG_EXPR_LITERAL;
}

/* Takes off the outermost mask: where(c, score, literal) or score + where(c, 0, literal), with the
 * choices in either order. */
static bool peel(const ig_group *group, ig_score_masks *masks)
{
    const ig_expr *top = &group->exprs[masks->unmasked];
    bool adds = top->kind == IG_EXPR_MAP && top->op == IG_OP_ADD;
    const ig_expr *where = adds ? &group->exprs[top->args[1]] : top;
    if (where->kind != IG_EXPR_MAP || where->op != IG_OP_WHERE)
        return false;
    for (int side = 1; side <= 2; side++) {
        int kept = where->args[side];
        bool keeps_score = adds ? is_literal(group, kept) && group->exprs[kept].literal.real == 0
                                : is_literal(group, where->args[3 - side]);
        if (keeps_score && qualifies(group, masks->are_separable, where->args[0], side == 1, 0)) {
            masks->conditions[masks->count] = where->args[0];
            masks->wanted[masks->count++] = side == 1;
            masks->unmasked = adds ? top->args[0] : kept;
            return true;
        }
    }
    return false;
}

static ig_score_masks find_masks(const ig_group *group, bool separable)
{
    ig_score_masks masks = {.unmasked = group->score, .are_separable = separable};
    while (masks.count < IG_MAX_SCORE_MASKS && peel(group, &masks))
        continue;
    return masks;
}

ig_score_masks ig_find_score_masks(const ig_group *group)
{
    return find_masks(group, false);
}

ig_score_masks ig_find_separable_masks(const ig_group *group)
{
    return find_masks(group, true);
}
