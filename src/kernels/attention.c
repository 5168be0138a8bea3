/* The online softmax and the epilogue of flash attention, and the choice among its three forms. */
#include "kernels/attention.h"

#include <math.h>

#include "kernels/transcendental.h"

ig_key ig_heads_key(const ig_heads *heads)
{
    ig_key key = ig_key_join(ig_operand_key(&heads->q), ig_operand_key(&heads->k));
    return ig_key_join(key, ig_operand_key(&heads->v));
}

/* Only its absolute error matters, so the driver's built-in serves. */
kir_val ig_softmax_weight(kir_builder *b, kir_val x, kir_val maximum)
{
    kir_val shift =
        kir_select(b, kir_opf(b, KIR_FEQ, maximum, -INFINITY), kir_float(b, 0), maximum);
    return ig_gen_rough_exp(b, kir_op2(b, KIR_FSUB, x, shift));
}

kir_val ig_gen_maximum(ig_gen *gen, ig_thread_group thread_group, kir_val first,
                       const kir_val *others, int count)
{
    ig_reg maximum = {.low = first};
    for (int i = 0; i < count; i++)
        maximum.low = kir_op2(gen->b, KIR_FMAX, maximum.low, others[i]);
    ig_gen_combine(gen, thread_group, IG_OP_MAX, INGOT_FLOAT32, &maximum, 1);
    return maximum.low;
}

void ig_gen_scores(ig_point *point, const kir_val *dots, kir_val *scores)
{
    kir_builder *b = point->gen->b;
    ig_point_set_floats(point, IG_EXPR_DOT, dots);
    const ig_reg *values = ig_point_eval(point, point->gen->group->score);
    for (int element = 0; element < point->width; element++)
        scores[element] = kir_select(b, ig_point_element_exists(point, element),
                                     values[element].low, kir_float(b, -INFINITY));
}

/* Divides by the softmax's total. A total of zero means that every score was -inf: the result is
 * then NaN, or the undivided sum if the group gives such rows weights of zero. */
static kir_val normalise(const ig_gen *gen, kir_val sum, kir_val total)
{
    kir_builder *b = gen->b;
    kir_val zero = kir_float(b, 0), otherwise = kir_float(b, NAN);
    if (gen->group->zero_nan_rows || gen->group->zero_hidden_rows)
        otherwise = kir_select(b, kir_op2(b, KIR_FEQ, total, zero), sum,
                               gen->group->zero_nan_rows ? zero : otherwise);
    kir_val mean = kir_op2(b, KIR_FMUL, sum, kir_op2(b, KIR_FDIV, kir_float(b, 1), total));
    return kir_select(b, kir_op2(b, KIR_FLT, zero, total), mean, otherwise);
}

void ig_finish_attention(const ig_point *query, kir_val column, int width, const kir_val *sums,
                         ig_softmax_state softmax, kir_val is_real)
{
    ig_point *p = ig_point_create(query->gen, IG_VAR_N, width, IG_VAR_N);
    p->vars[IG_VAR_BATCH] = query->vars[IG_VAR_BATCH];
    p->vars[IG_VAR_M] = query->vars[IG_VAR_M];
    p->vars[IG_VAR_N] = column;
    kir_val elements[IG_MAX_VECTOR_WIDTH] = {{0}};
    for (int element = 0; element < width; element++)
        elements[element] = p->gen->group->is_partial
                                ? sums[element]
                                : normalise(p->gen, sums[element], softmax.total);
    if (p->gen->group->is_partial) {
        kir_builder *b = p->gen->b;
        kir_val is_tail = kir_op2(b, KIR_EQ, kir_opk(b, KIR_ADD, column, IG_PARTIAL_COLUMNS),
                                  ig_gen_extent(p->gen, IG_VAR_N));
        elements[0] = kir_select(b, is_tail, softmax.maximum, elements[0]);
        elements[1] = kir_select(b, is_tail, softmax.total, elements[1]);
    }
    kir_val has_column = kir_op2(p->gen->b, KIR_ULT, column, ig_gen_extent(p->gen, IG_VAR_N));
    ig_point_finish(p, elements, kir_and(p->gen->b, is_real, has_column));
}

void ig_gen_attention(ig_gen *gen)
{
    const ig_group *group = gen->group;
    ig_mma_atom atom = ig_choose_mma_atom(gen);
    ig_heads heads = {.q = ig_operand_describe(gen, atom, group->a, IG_VAR_M, IG_VAR_K),
                      .k = ig_operand_describe(gen, atom, group->b, IG_VAR_KEY, IG_VAR_K),
                      .v = ig_operand_describe(gen, atom, group->values, IG_VAR_N, IG_VAR_KEY)};
    if (!ig_gen_attention_by_rows(gen, &heads) && !ig_gen_attention_in_matrices(gen, &heads))
        ig_gen_attention_in_tiles(gen, &heads);
}
