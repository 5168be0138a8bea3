/* Index expressions as kernel code.
 *
 * A parametric kernel must serve many shapes, so its code must not depend on the sizes
 * at hand. The terms therefore come in the order of their variables, and a batch of one has the
 * same code as a larger batch. */
#include "kernels/gen.h"

/* In a parametric kernel, a divisor stays a literal if it looks fixed by the model: a power of two
 * from 8 up that divides K or N, such as a channel count, a head size or a quantisation block. */
static bool has_literal_divisor(const ig_gen *gen, const ig_atom *atom)
{
    return !gen->is_parametric || (!(atom->vars & ~(IG_BIT(IG_VAR_K) | IG_BIT(IG_VAR_N))) &&
                                   atom->n >= 8 && atom->n == ig_ceil_pow2(atom->n));
}

/* Drivers turn a literal divisor into a multiplication; for a parameter, this does it. With 2^(s-1)
 * < n <= 2^s, the multiplier 2^(31+s) / n + 1 is exact for every dividend below 2^31. */
static kir_val divide(ig_gen *gen, kir_val x, const void *site, int64_t n)
{
    int s = __builtin_ctzll((uint64_t)ig_ceil_pow2(n));
    int64_t multiplier = (int64_t)(IG_BIT(31 + s) / (uint64_t)n + 1);
    kir_val high = kir_op2(gen->b, KIR_MUL_HIGH, x, ig_gen_number(gen, site, (int)-n, multiplier));
    return kir_op2(gen->b, KIR_USHR, high, ig_gen_number(gen, site, (int)-n, s - 1));
}

static kir_val gen_atom(ig_gen *gen, const ig_atom *atom, const kir_val *vars, int inner_var)
{
    if (atom->kind == IG_ATOM_VAR)
        return vars[atom->var];
    kir_builder *b = gen->b;
    kir_val x = ig_gen_index(gen, atom, atom->of, vars, inner_var);
    if (atom->kind == IG_ATOM_WITHIN)
        return x;
    if (has_literal_divisor(gen, atom))
        return kir_opk(b, atom->kind == IG_ATOM_DIV ? KIR_UDIV : KIR_UMOD, x, (uint32_t)atom->n);
    kir_val quotient = divide(gen, x, atom->of, atom->n);
    if (atom->kind == IG_ATOM_DIV)
        return quotient;
    return kir_op2(
        b, KIR_SUB, x,
        kir_op2(b, KIR_MUL, quotient, ig_gen_number(gen, atom->of, IG_PART_MODULUS, atom->n)));
}

/* ---- The batch ---- */

/* One variable runs over the batch and the dimensions inside it: x = batch * batch_radix + rest.
 * With a batch of 1 the simplifier removes the division by the radix, which would give another
 * kernel. So in a parametric kernel that division is always emitted. */

static int batched_var(const ig_group *group)
{
    return group->kind == IG_GROUP_ATTENTION ? IG_VAR_BATCH : IG_VAR_M;
}

static bool is_digit_of(const ig_atom *atom, int var)
{
    return (atom->kind == IG_ATOM_DIV || atom->kind == IG_ATOM_MOD) && atom->vars == IG_BIT(var) &&
           atom->of->size == 1 && atom->of->offset == 0 && atom->of->terms[0].scale == 1;
}

static int64_t find_radix(const ig_index *index, int var, int64_t found)
{
    for (int i = 0; index && i < index->count && !found; i++)
        found = is_digit_of(index->terms[i].atom, var) ? index->terms[i].atom->n : 0;
    return found;
}

void ig_gen_find_batch_radix(ig_gen *gen)
{
    const ig_group *group = gen->group;
    /* An element-wise kernel is left alone: it would pay for a division with every element. */
    if (!gen->is_parametric || group->extents[IG_VAR_K] == 1)
        return;
    int64_t radix = 0;
    for (int i = 0; i < group->expr_count; i++)
        radix = find_radix(group->exprs[i].index, batched_var(group), radix);
    for (int i = 0; i < group->store_count; i++)
        radix = find_radix(group->stores[i].index, batched_var(group), radix);
    gen->batch_radix = radix ? radix : 2;
}

static bool is_batch_term(const ig_gen *gen, const ig_atom *atom)
{
    int var = batched_var(gen->group);
    return gen->batch_radix &&
           (atom->kind == IG_ATOM_VAR ? atom->var == var
                                      : is_digit_of(atom, var) && atom->n == gen->batch_radix);
}

/* The sum of the index's batch terms, in the form x * whole + x / radix * top. */
static kir_val gen_batch_terms(ig_gen *gen, const void *site, const ig_index *index, kir_val x)
{
    kir_builder *b = gen->b;
    int64_t whole = 0, top = 0;
    for (int i = 0; i < index->count; i++) {
        ig_term term = index->terms[i];
        if (!is_batch_term(gen, term.atom))
            continue;
        whole += term.atom->kind == IG_ATOM_DIV ? 0 : term.scale;
        top += term.atom->kind == IG_ATOM_DIV   ? term.scale
               : term.atom->kind == IG_ATOM_MOD ? -term.scale * gen->batch_radix
                                                : 0;
    }
    kir_val quotient = divide(gen, x, &gen->batch_radix, gen->batch_radix);
    kir_val first = kir_op2(b, KIR_MUL, x, ig_gen_number(gen, site, IG_PART_BATCH_STRIDE, whole));
    return kir_add(b, first,
                   kir_op2(b, KIR_MUL, quotient,
                           ig_gen_number(gen, site, IG_PART_BATCH_QUOTIENT_STRIDE, top)));
}

/* ---- Sums ---- */

static kir_val gen_term(ig_gen *gen, const ig_index *index, int i, kir_val atom)
{
    ig_term term = index->terms[i];
    /* A literal scale lets the position of a nibble in its word fold to a constant. */
    if (term.scale == 1 || (index->count == 1 && term.atom->kind == IG_ATOM_MOD &&
                            has_literal_divisor(gen, term.atom)))
        return kir_opk(gen->b, KIR_MUL, atom, (uint32_t)term.scale);
    return kir_op2(gen->b, KIR_MUL, atom, ig_gen_number(gen, index, 1 + i, term.scale));
}

/* An attention mask always counts as having batch terms: if the heads share it, they appear only
 * when the batch is larger than one. */
static bool has_batch_terms(const ig_gen *gen, const ig_index *index)
{
    bool found = gen->batch_radix && gen->group->kind == IG_GROUP_ATTENTION &&
                 index->vars & IG_BIT(IG_VAR_KEY);
    for (int i = 0; i < index->count; i++)
        found |= is_batch_term(gen, index->terms[i].atom);
    return found;
}

kir_val ig_gen_index(ig_gen *gen, const void *site, const ig_index *index, const kir_val *vars,
                     int inner_var)
{
    kir_builder *b = gen->b;
    kir_val sums[2] = {kir_word(b, 0), kir_word(b, 0)};
    if (has_batch_terms(gen, index)) {
        int var = batched_var(gen->group);
        sums[var == inner_var] = gen_batch_terms(gen, site, index, vars[var]);
    }
    for (uint64_t left = index->vars; left; left &= left - 1) {
        for (int i = 0; i < index->count; i++) {
            const ig_atom *atom = index->terms[i].atom;
            if (__builtin_ctzll(atom->vars) != __builtin_ctzll(left) || is_batch_term(gen, atom))
                continue;
            kir_val *sum = &sums[(atom->vars & IG_BIT(inner_var)) != 0];
            *sum = kir_add(b, *sum, gen_term(gen, index, i, gen_atom(gen, atom, vars, inner_var)));
        }
    }
    if (index->offset != 0)
        sums[0] = kir_add(b, sums[0], ig_gen_number(gen, index, 0, index->offset));
    return kir_add(b, sums[0], sums[1]);
}
