#include "kir/mma.h"

#include <assert.h>

#include "kir/builder.h"

void kir_subgroup_barrier(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_SUBGROUP_BARRIER});
}

kir_val kir_fragment_load(kir_builder *b, kir_shared array, kir_val element, bool transposes)
{
    return kir_add_ordered(b, (kir_inst){.op = KIR_FRAGMENT_LOAD,
                                         .type = KIR_WORD4,
                                         .args = {element.id},
                                         .subject = array.id,
                                         .detail = transposes});
}

kir_val kir_fragment_mma(kir_builder *b, kir_mma_type type, kir_val x, kir_val y, kir_val sum)
{
    return kir_add_ordered(b, (kir_inst){.op = KIR_FRAGMENT_MMA,
                                         .type = KIR_WORD4,
                                         .args = {x.id, y.id, sum.id},
                                         .detail = type});
}

kir_accumulator kir_accumulator_create(kir_builder *b, uint32_t n)
{
    assert(n % 8 == 0 && n >= 8 && n <= KIR_MAX_WARPGROUP_N);
    return (kir_accumulator){.local = {kir_add_storage(b, KIR_ACCUMULATOR, 1)}, .n = n};
}

kir_val kir_accumulator_get(kir_builder *b, kir_accumulator sums, uint32_t index)
{
    assert(index < sums.n / 2);
    return kir_add_ordered(b, (kir_inst){.op = KIR_ACCUMULATOR_GET,
                                         .type = KIR_FLOAT,
                                         .subject = sums.local.id,
                                         .detail = index});
}

void kir_accumulator_set(kir_builder *b, kir_accumulator sums, uint32_t index, kir_val x)
{
    assert(index < sums.n / 2);
    kir_add_effect(b, (kir_inst){.op = KIR_ACCUMULATOR_SET,
                                 .args = {x.id},
                                 .subject = sums.local.id,
                                 .detail = index});
}

/* The low word has the address and the distance between panels, in units of 16 bytes. The high one
 * has the distance between groups of 8 lines, and asks for the 128-byte swizzle. */
kir_val kir_tile_descriptor(kir_builder *b, kir_shared array, kir_val element, uint32_t next_panel)
{
    enum { PANEL_SHIFT = 16, EIGHT_LINES = 64, SWIZZLE_128 = 1 << 30 };
    kir_val start = kir_intern(
        b, (kir_inst){.op = KIR_ARRAY_ADDRESS, .type = KIR_WORD, .subject = array.id}, UINT16_MAX);
    kir_val low = kir_opk(b, KIR_ADD, kir_add(b, start, element),
                          (next_panel ? next_panel : 1) << PANEL_SHIFT);
    return kir_vector(b, (kir_val[]){low, kir_word(b, EIGHT_LINES | SWIZZLE_128)}, 2);
}

void kir_warpgroup_begin(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_WARPGROUP_BEGIN});
}

void kir_warpgroup_mma(kir_builder *b, kir_accumulator sums, kir_warpgroup_operands operands)
{
    kir_warpgroup_shape shape = {
        .n = sums.n, .type = operands.type, .b_is_along_n = operands.b_is_along_n};
    kir_add_effect(b, (kir_inst){.op = KIR_WARPGROUP_MMA,
                                 .args = {operands.a.id, operands.b.id, operands.adds.id},
                                 .subject = sums.local.id,
                                 .detail = kir_pack_warpgroup_shape(shape)});
}

void kir_warpgroup_commit(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_WARPGROUP_COMMIT});
}

void kir_warpgroup_wait(kir_builder *b, uint32_t pending)
{
    kir_add_effect(b, (kir_inst){.op = KIR_WARPGROUP_WAIT, .detail = pending});
}

void kir_set_registers(kir_builder *b, uint32_t count, bool is_increase)
{
    kir_add_effect(b, (kir_inst){.op = is_increase ? KIR_TAKE_REGISTERS : KIR_GIVE_REGISTERS,
                                 .detail = count});
}

void kir_return(kir_builder *b)
{
    kir_add_effect(b, (kir_inst){.op = KIR_RETURN});
}
