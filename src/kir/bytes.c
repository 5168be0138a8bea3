#include "kir/bytes.h"

#include "kir/builder.h"

enum { SIGN_BIT = 0x80 };

kir_val kir_assume_at_most(kir_builder *b, kir_val x, uint32_t bound)
{
    if (b->nodes.items[x.id].bound > bound)
        b->nodes.items[x.id].bound = bound;
    return x;
}

kir_val kir_byte_of(kir_builder *b, kir_val word, uint32_t number, bool is_signed)
{
    return is_signed ? kir_opk(b, KIR_SSHR, kir_opk(b, KIR_SHL, word, 24 - 8 * number), 24)
                     : kir_opk(b, KIR_AND, kir_opk(b, KIR_USHR, word, 8 * number), UINT8_MAX);
}

static kir_val operand(const kir_builder *b, kir_val x, int position)
{
    return (kir_val){kir_node_of(b, x)->inst.args[position]};
}

static bool has_sign(const kir_builder *b, const kir_val bytes[4])
{
    return kir_node_of(b, bytes[3])->inst.op == KIR_SSHR;
}

/* The word that kir_byte_of made these from, if it did. */
static kir_val find_whole_word(kir_builder *b, const kir_val bytes[4])
{
    bool is_signed = has_sign(b, bytes);
    if (!is_signed && kir_node_of(b, bytes[3])->inst.op != KIR_USHR)
        return (kir_val){0};
    kir_val word = operand(b, bytes[3], 0);
    for (uint32_t i = 0; i < 4; i++) {
        if (kir_byte_of(b, word, i, is_signed).id != bytes[i].id)
            return (kir_val){0};
    }
    return word;
}

/* One choice between two words, if all four bytes are chosen by the same condition. */
static kir_val select_words(kir_builder *b, const kir_val bytes[4])
{
    kir_val sides[2][4], condition = operand(b, bytes[0], 0);
    for (int i = 0; i < 4; i++) {
        if (kir_node_of(b, bytes[i])->inst.op != KIR_SELECT ||
            operand(b, bytes[i], 0).id != condition.id)
            return (kir_val){0};
        sides[0][i] = operand(b, bytes[i], 1);
        sides[1][i] = operand(b, bytes[i], 2);
    }
    kir_val yes = kir_pack_bytes(b, sides[0]);
    return kir_select(b, condition, yes, kir_pack_bytes(b, sides[1]));
}

/* Additions let the constant terms of all four merge into one. */
kir_val kir_pack_bytes(kir_builder *b, const kir_val bytes[4])
{
    kir_val word = find_whole_word(b, bytes);
    word = word.id ? word : select_words(b, bytes);
    if (word.id)
        return word;
    uint32_t signs = 0;
    word = kir_word(b, 0);
    for (uint32_t i = 0; i < 4; i++) {
        kir_val x = bytes[i], shifted = kir_opk(b, KIR_ADD, x, SIGN_BIT);
        if (kir_node_of(b, x)->bound > UINT8_MAX) {
            bool is_signed_byte = kir_node_of(b, shifted)->bound <= UINT8_MAX;
            x = is_signed_byte ? shifted : i < 3 ? kir_opk(b, KIR_AND, x, UINT8_MAX) : x;
            signs |= (uint32_t)is_signed_byte * SIGN_BIT << 8 * i;
        }
        word = kir_mad(b, x, 1U << 8 * i, word);
    }
    return kir_opk(b, KIR_XOR, word, signs);
}

kir_val kir_round_bytes(kir_builder *b, const kir_val floats[4])
{
    kir_val word = kir_word(b, 0);
    for (int i = 2; i >= 0; i -= 2) {
        kir_val low = kir_op1(b, KIR_FLOAT_TO_BITS, floats[i]);
        kir_val high = kir_op1(b, KIR_FLOAT_TO_BITS, floats[i + 1]);
        word = kir_add_ordered(b, (kir_inst){.op = KIR_ROUND_BYTES,
                                             .type = KIR_WORD,
                                             .args = {high.id, low.id, word.id}});
    }
    return word;
}

kir_val kir_dot_bytes(kir_builder *b, kir_val x, bool x_is_signed, kir_val y, kir_val sum)
{
    return kir_add_ordered(b, (kir_inst){.op = KIR_DOT_BYTES,
                                         .type = KIR_WORD,
                                         .args = {x.id, y.id, sum.id},
                                         .detail = x_is_signed});
}

kir_val kir_multiply_byte(kir_builder *b, const kir_val x[4], const kir_val y[4], uint32_t number,
                          kir_val sum)
{
    kir_val left = find_whole_word(b, x), right = find_whole_word(b, y);
    if (!left.id || !right.id || !has_sign(b, y))
        return (kir_val){0};
    right = kir_opk(b, KIR_AND, right, (uint32_t)UINT8_MAX << 8 * number);
    return kir_dot_bytes(b, left, has_sign(b, x), right, sum);
}
