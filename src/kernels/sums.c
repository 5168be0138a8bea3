#include "kernels/sums.h"

#include "kir/bytes.h"

kir_val ig_zero_sum(const ig_gen *gen)
{
    return kir_zero(gen->b, ig_multiplies_bytes(gen) ? KIR_WORD : KIR_FLOAT);
}

kir_val ig_multiply_add(const ig_gen *gen, kir_val x, kir_val y, kir_val sum)
{
    kir_builder *b = gen->b;
    if (!ig_multiplies_bytes(gen))
        return kir_op3(b, KIR_FMA, x, y, sum);
    bool is_signed = gen->group->left_type == INGOT_INT8;
    x = ig_gen_to_word(b, x);
    y = ig_gen_to_word(b, y);
    if (gen->limits->features & IG_FEATURE_BYTE_DOT)
        return kir_dot_bytes(b, x, is_signed, y, sum);
    for (uint32_t i = 0; i < 4; i++) {
        kir_val left = kir_byte_of(b, x, i, is_signed);
        sum = kir_add(b, sum, kir_op2(b, KIR_MUL, left, kir_byte_of(b, y, i, true)));
    }
    return sum;
}

kir_val ig_add_sums(const ig_gen *gen, kir_val x, kir_val y)
{
    kir_builder *b = gen->b;
    if (!ig_multiplies_bytes(gen))
        return kir_op2(b, KIR_FADD, x, y);
    x = ig_gen_to_word(b, x);
    return kir_op1(b, KIR_BITS_TO_FLOAT, kir_add(b, x, ig_gen_to_word(b, y)));
}

kir_val ig_add_integer_product(const ig_gen *gen, const ig_reg *x, const ig_reg *y, int width,
                               int element, kir_val sum)
{
    kir_builder *b = gen->b;
    kir_val dot = {0};
    if (gen->limits->features & IG_FEATURE_BYTE_DOT && width % 4 == 0) {
        const ig_reg *l = &x[element - element % 4], *r = &y[element - element % 4];
        dot = kir_multiply_byte(b, (kir_val[]){l[0].low, l[1].low, l[2].low, l[3].low},
                                (kir_val[]){r[0].low, r[1].low, r[2].low, r[3].low},
                                (uint32_t)element % 4, sum);
    }
    return dot.id ? dot : kir_add(b, sum, kir_op2(b, KIR_MUL, x[element].low, y[element].low));
}
