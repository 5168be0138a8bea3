#include "kernels/low_bit_weights.h"

#include "kernels/tile.h"

static bool is_map(const ig_expr *e, ig_op op)
{
    return e->kind == IG_EXPR_MAP && e->op == op;
}

/* Whether it is 4 * (K % 8), the position of a nibble in its word. */
static bool is_nibble_position(const ig_group *group, const ig_expr *e)
{
    const ig_index *index = (is_map(e, IG_OP_CAST) ? &group->exprs[e->args[0]] : e)->index;
    if (e->kind == IG_EXPR_LOAD || !index || index->count != 1 || index->offset != 0)
        return false;
    const ig_atom *atom = index->terms[0].atom;
    return index->terms[0].scale == 4 && atom->kind == IG_ATOM_MOD && atom->n == 8 &&
           ig_index_is_vector(atom->of, IG_VAR_K, 8, 8);
}

static bool match_integers(const ig_gen *gen, int expr, ig_low_bit_weights *w)
{
    const ig_expr *exprs = gen->group->exprs, *e = &exprs[expr];
    w->integers = w->load = expr;
    w->bits = 8;
    if (e->kind == IG_EXPR_LOAD) {
        ig_element_run run = ig_longest_run(gen, e, IG_VAR_K, IG_VECTOR_BYTES);
        return gen->group->tensors[e->tensor].type == INGOT_UINT8 && e->guard_count == 0 &&
               run.count == IG_VECTOR_BYTES && !run.repeats;
    }
    if (!is_map(e, IG_OP_AND) || !is_map(&exprs[e->args[0]], IG_OP_SHR) ||
        exprs[e->args[1]].kind != IG_EXPR_LITERAL || exprs[e->args[1]].literal.integer != 15)
        return false;
    const ig_expr *shifted = &exprs[e->args[0]];
    w->load = shifted->args[0];
    w->bits = 4;
    return exprs[w->load].kind == IG_EXPR_LOAD &&
           ig_reads_nibbles(gen, &exprs[w->load], IG_VAR_K, ig_piece_weights(4)) &&
           is_nibble_position(gen->group, &exprs[shifted->args[1]]);
}

/* The integers are the first operand of each map above them. A cast to a float type may round,
 * which the kernel leaves out. */
static bool match_maps(const ig_gen *gen, int expr, bool may_scale, ig_low_bit_weights *w)
{
    const ig_expr *e = &gen->group->exprs[expr];
    if (is_map(e, IG_OP_CAST) && e->target == INGOT_INT32)
        return match_integers(gen, e->args[0], w);
    if (is_map(e, IG_OP_CAST))
        return e->type == INGOT_FLOAT32 && match_maps(gen, e->args[0], may_scale, w);
    bool scales = may_scale && is_map(e, IG_OP_MUL) && e->type == INGOT_FLOAT32;
    bool shifts = is_map(e, IG_OP_SUB) && (e->type == INGOT_FLOAT32 || e->type == INGOT_INT32);
    if (!scales && !shifts)
        return match_integers(gen, expr, w);
    return match_maps(gen, e->args[0], scales, w) &&
           ig_is_same_in_vector(gen, e->args[1], IG_VAR_K, ig_piece_weights(w->bits));
}

bool ig_match_low_bit_weights(const ig_gen *gen, int expr, ig_low_bit_weights *weights)
{
    weights->expr = expr;
    if (!match_maps(gen, expr, true, weights))
        return false;
    return ig_operand_is_constant(gen, &(ig_operand){.expr = expr}) &&
           ig_gen_is_one_piece(gen, gen->group->exprs[weights->load].tensor) &&
           gen->group->extents[IG_VAR_K] % ig_piece_weights(weights->bits) == 0;
}

ig_dequantization ig_eval_dequantization(const ig_low_bit_weights *weights, ig_point *point)
{
    kir_builder *b = point->gen->b;
    const ig_expr *exprs = point->gen->group->exprs;
    ig_dequantization d = {.offset = kir_float(b, 0), .scale = kir_float(b, 1)};
    for (const ig_expr *e = &exprs[weights->expr]; e != &exprs[weights->integers];
         e = &exprs[e->args[0]]) {
        if (e->op == IG_OP_CAST)
            continue;
        kir_val x = ig_gen_cast(b, e->type, INGOT_FLOAT32, *ig_point_eval(point, e->args[1])).low;
        if (e->op == IG_OP_MUL)
            d.scale = kir_op2(b, KIR_FMUL, d.scale, x);
        else
            d.offset = kir_op2(b, KIR_FSUB, d.offset, x);
    }
    return d;
}

/* The integer goes into the bits of the fraction that count ones: 4 to 7 for 64, and 0 to 7 for
 * 1024. */
kir_val ig_expand_pair(kir_builder *b, kir_val word, int bits, int pair)
{
    const uint32_t mask = bits == 4 ? 0x00f000f0 : 0x00ff00ff,
                   bias = bits == 4 ? 0x54005400 : 0x64006400;
    int shift = bits == 4 ? 4 * pair - 4 : 8 * pair;
    word = kir_opk(b, shift < 0 ? KIR_SHL : KIR_USHR, word, (uint32_t)(shift < 0 ? -shift : shift));
    return kir_opk(b, KIR_OR, kir_opk(b, KIR_AND, word, mask), bias);
}

kir_val ig_redo_unless_finite(const ig_point *row, int x, int weights, kir_val sum)
{
    const uint32_t exponent = 0x7f800000;
    ig_gen *gen = row->gen;
    kir_builder *b = gen->b;
    const ig_group *group = gen->group;
    kir_val own_exponent = kir_opk(b, KIR_AND, kir_op1(b, KIR_FLOAT_TO_BITS, sum), exponent);
    kir_var total = kir_local(b, sum);
    KIR_IF (b, kir_and(b, row->active, kir_opk(b, KIR_EQ, own_exponent, exponent))) {
        kir_set(b, total, kir_float(b, 0));
        kir_val end = ig_gen_number(gen, group, IG_VAR_K, group->extents[IG_VAR_K]);
        KIR_FOR (b, k, kir_word(b, 0), end, kir_word(b, 1)) {
            /* It has no outer point, which would keep values that exist only in this block. */
            ig_point *p = ig_point_create(gen, IG_VAR_K, 1, IG_VAR_K);
            for (int var = 0; var < IG_VAR_GATHERED; var++)
                p->vars[var] = var == IG_VAR_K ? k : row->vars[var];
            for (int i = 0; i < group->expr_count; i++)
                p->values[i] = group->exprs[i].kind == IG_EXPR_REDUCE ? row->values[i] : NULL;
            kir_val left = ig_point_eval(p, x)->low, right = ig_point_eval(p, weights)->low;
            kir_set(b, total, kir_op3(b, KIR_FMA, left, right, kir_get(b, total)));
        }
    }
    return kir_get(b, total);
}
