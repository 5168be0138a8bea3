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
