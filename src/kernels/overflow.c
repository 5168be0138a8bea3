/* Detects finite values that float16 cannot hold, where the f16 precision rounds them.
 *
 * Each thread keeps one word for each rounded tensor: the least distance above IG_OVERFLOW_START of
 * any value so far. That costs two integer operations a value, and one branch for the kernel. */
#include "kernels/gen.h"

void ig_gen_start_overflow_checks(ig_gen *gen)
{
    const ig_group *group = gen->group;
    gen->overflow_distances = IG_NEW(gen->arena, kir_var, group->tensor_count + 1);
    for (int check = 0; check <= group->tensor_count; check++) {
        if (ig_group_overflow_code(group, check))
            gen->overflow_distances[check] = kir_local(gen->b, kir_word(gen->b, UINT32_MAX));
    }
}

void ig_gen_check_overflow(ig_gen *gen, int check, kir_val x)
{
    kir_builder *b = gen->b;
    kir_var least = gen->overflow_distances[check];
    if (!least.id)
        return;
    kir_val distance =
        kir_mad(b, kir_op1(b, KIR_FLOAT_TO_BITS, x), 2, kir_word(b, 0 - IG_OVERFLOW_START));
    kir_set(b, least, kir_op2(b, KIR_UMIN, kir_get(b, least), distance));
    gen->checks_operands |= check == gen->group->tensor_count;
}

void ig_gen_report_overflows(ig_gen *gen)
{
    kir_builder *b = gen->b;
    for (int check = 0; check < gen->group->tensor_count + gen->checks_operands; check++) {
        kir_var least = gen->overflow_distances[check];
        if (!least.id)
            continue;
        KIR_IF (b, kir_opk(b, KIR_ULT, kir_get(b, least), IG_OVERFLOW_SPAN))
            kir_atomic(b, KIR_UMAX, gen->layout->fault_binding, kir_word(b, 0),
                       ig_gen_param(gen, IG_PARAM_OVERFLOW, (uint32_t)check));
    }
}
