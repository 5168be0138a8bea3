/* Typed loads and stores over bindings of plain words. */
#include "kernels/gen.h"
#include "kir/bytes.h"

/* Where an access lands in one piece of a tensor, and whether that piece holds it. */
typedef struct piece_address {
    uint32_t binding;
    kir_val index, is_here;
} piece_address;

static int count_pieces(const ig_gen *gen, int tensor)
{
    return gen->layout->first_piece[tensor + 1] - gen->layout->first_piece[tensor];
}

/* `chunk` counts accesses of `bytes` from the tensor's start. */
static piece_address locate(ig_gen *gen, int tensor, int piece, kir_val chunk, uint32_t bytes)
{
    kir_builder *b = gen->b;
    int number = gen->layout->first_piece[tensor] + piece;
    piece_address t = {gen->layout->pieces[number].binding, chunk, kir_bool(b, true)};
    if (count_pieces(gen, tensor) > 1) {
        uint32_t chunks = (uint32_t)(ig_piece_bytes(gen->limits) / bytes);
        t.is_here = kir_opk(b, KIR_EQ, kir_opk(b, KIR_UDIV, chunk, chunks), (uint32_t)piece);
        t.index = kir_opk(b, KIR_UMOD, chunk, chunks);
    }
    if (gen->layout->pieces[number].has_offset)
        t.index =
            kir_mad(b, ig_gen_param(gen, IG_PARAM_OFFSET, (uint32_t)number), 16 / bytes, t.index);
    return t;
}

static kir_val load_words(ig_gen *gen, int tensor, kir_val chunk, int words, kir_val active)
{
    kir_builder *b = gen->b;
    uint32_t bytes = 4 * (uint32_t)words, is_active;
    if (count_pieces(gen, tensor) == 1 && kir_is_constant(b, active, &is_active) && is_active) {
        piece_address t = locate(gen, tensor, 0, chunk, bytes);
        return kir_load(b, t.binding, t.index, words);
    }
    kir_var result = kir_local(b, kir_zero(b, words == 1   ? KIR_WORD
                                              : words == 2 ? KIR_WORD2
                                                           : KIR_WORD4));
    for (int piece = 0; piece < count_pieces(gen, tensor); piece++) {
        piece_address t = locate(gen, tensor, piece, chunk, bytes);
        KIR_IF (b, kir_and(b, active, t.is_here))
            kir_set(b, result, kir_load(b, t.binding, t.index, words));
    }
    return kir_get(b, result);
}

/* Element `i` of those that lie in `words`. */
static ig_reg decode(kir_builder *b, ingot_type type, kir_val words, int i)
{
    uint32_t bits = 8 * (uint32_t)ingot_type_size(type), start = (uint32_t)i * bits;
    kir_val word = kir_extract(b, words, (int)(start / 32));
    if (bits == 64)
        return (ig_reg){word, kir_extract(b, words, 2 * i + 1)};
    if (type == INGOT_FLOAT16)
        return (ig_reg){.low = kir_op1(b, start % 32 ? KIR_HIGH_HALF : KIR_LOW_HALF, word)};
    kir_val top = kir_opk(b, KIR_SHL, word, 32 - bits - start % 32);
    if (ig_type_is_float(type))
        return (ig_reg){
            .low = kir_op1(b, KIR_BITS_TO_FLOAT, kir_opk(b, KIR_AND, top, ~0U << (32 - bits)))};
    kir_val x =
        ig_type_is_signed(type)
            ? kir_opk(b, KIR_SSHR, top, 32 - bits)
            : kir_opk(b, KIR_AND, kir_opk(b, KIR_USHR, word, start % 32), ~0U >> (32 - bits));
    return (ig_reg){.low = type == INGOT_BOOL ? kir_op1(b, KIR_NOT, kir_opk(b, KIR_EQ, x, 0)) : x};
}

/* Where an element narrower than a word starts in its word, in bits. */
static kir_val bit_offset(kir_builder *b, kir_val index, uint32_t size)
{
    return kir_opk(b, KIR_MUL, kir_opk(b, KIR_UMOD, index, 4 / size), 8 * size);
}

void ig_gen_load(ig_gen *gen, int tensor, kir_val index, int count, kir_val active,
                 ig_reg *elements)
{
    kir_builder *b = gen->b;
    ingot_type type = gen->group->tensors[tensor].type;
    uint32_t size = (uint32_t)ingot_type_size(type), bytes = size * (uint32_t)count;
    kir_val chunk = kir_opk(b, KIR_UDIV, index, bytes < 4 ? 4 / size : (uint32_t)count);
    kir_val words = load_words(gen, tensor, chunk, bytes < 4 ? 1 : (int)bytes / 4, active);
    if (bytes < 4)
        words = kir_op2(b, KIR_USHR, words, bit_offset(b, index, size));
    for (int i = 0; i < count; i++)
        elements[i] = decode(b, type, words, i);
}

/* An element of at most 32 bits, in the low bits of a word that is otherwise zero. */
static kir_val encode_one(kir_builder *b, ingot_type type, ig_reg x)
{
    uint32_t bits = 8 * (uint32_t)ingot_type_size(type);
    if (type == INGOT_BOOL)
        return kir_select(b, x.low, kir_word(b, 1), kir_word(b, 0));
    if (!ig_type_is_float(type))
        return kir_opk(b, KIR_AND, x.low, ~0U >> (32 - bits));
    if (type == INGOT_BFLOAT16)
        x = ig_gen_cast(b, INGOT_FLOAT32, type, x);
    return kir_opk(b, KIR_USHR, kir_op1(b, KIR_FLOAT_TO_BITS, x.low), 32 - bits);
}

/* Word `w` of the elements as they are stored. */
static kir_val encode(kir_builder *b, ingot_type type, const ig_reg *elements, int count, int w)
{
    int size = (int)ingot_type_size(type);
    if (size == 8)
        return w % 2 ? elements[w / 2].high : elements[w / 2].low;
    int first = w * 4 / size;
    if (type == INGOT_FLOAT16)
        return kir_op2(b, KIR_PACK_HALVES, elements[first].low,
                       count > 1 ? elements[first + 1].low : kir_float(b, 0));
    if (ig_is_byte(type) && count >= 4) {
        const ig_reg *x = &elements[first];
        return kir_pack_bytes(b, (kir_val[]){x[0].low, x[1].low, x[2].low, x[3].low});
    }
    kir_val word = kir_word(b, 0);
    for (int i = 0; i < 4 / size && first + i < count; i++) {
        kir_val bits = encode_one(b, type, elements[first + i]);
        word = kir_op2(b, KIR_OR, word, kir_opk(b, KIR_SHL, bits, (uint32_t)(8 * size * i)));
    }
    return word;
}

/* Threads that share a word each clear and set their own bits, which gives the same word in any
 * order. */
static void store_by_atomics(kir_builder *b, piece_address t, kir_val bits, kir_val shift,
                             uint32_t bytes)
{
    kir_val mask = kir_op2(b, KIR_SHL, kir_word(b, (1U << 8 * bytes) - 1), shift);
    kir_atomic(b, KIR_AND, t.binding, t.index, kir_op1(b, KIR_NOT, mask));
    kir_atomic(b, KIR_OR, t.binding, t.index, kir_op2(b, KIR_SHL, bits, shift));
}

void ig_gen_store(ig_gen *gen, int tensor, kir_val index, int count, kir_val active,
                  const ig_reg *elements)
{
    kir_builder *b = gen->b;
    ingot_type type = gen->group->tensors[tensor].type;
    uint32_t size = (uint32_t)ingot_type_size(type), bytes = size * (uint32_t)count;
    kir_val words[4] = {{0}};
    int word_count = bytes < 4 ? 1 : (int)bytes / 4;
    for (int w = 0; w < word_count; w++)
        words[w] = encode(b, type, elements, count, w);
    bool is_direct =
        bytes >= 4 || (bytes == 2 ? gen->limits->has_short_stores : gen->limits->has_byte_stores);
    uint32_t chunk_bytes = is_direct ? bytes : 4;
    for (int piece = 0; piece < count_pieces(gen, tensor); piece++) {
        piece_address t = locate(gen, tensor, piece,
                                 kir_opk(b, KIR_UDIV, index, chunk_bytes / size), chunk_bytes);
        KIR_IF (b, kir_and(b, active, t.is_here)) {
            for (int i = 0; i < count; i++)
                ig_gen_check_overflow(gen, tensor, elements[i].low);
            if (bytes >= 4)
                kir_store(b, t.binding, t.index, kir_vector(b, words, word_count));
            else if (is_direct)
                kir_store_narrow(b, t.binding, t.index, words[0], (int)bytes);
            else
                store_by_atomics(b, t, words[0], bit_offset(b, index, size), bytes);
        }
    }
}

bool ig_gen_is_one_piece(const ig_gen *gen, int tensor)
{
    return count_pieces(gen, tensor) == 1;
}

void ig_gen_copy_async(ig_gen *gen, int tensor, kir_val index, kir_val active, kir_shared array,
                       kir_val slot)
{
    uint32_t width = IG_VECTOR_BYTES / (uint32_t)ingot_type_size(gen->group->tensors[tensor].type);
    piece_address t =
        locate(gen, tensor, 0, kir_opk(gen->b, KIR_UDIV, index, width), IG_VECTOR_BYTES);
    kir_async_copy(gen->b, array, slot, t.binding, t.index, active);
}

void ig_gen_atomic(ig_gen *gen, kir_op op, int tensor, kir_val index, kir_val active, kir_val word)
{
    for (int piece = 0; piece < count_pieces(gen, tensor); piece++) {
        piece_address t = locate(gen, tensor, piece, index, 4);
        KIR_IF (gen->b, kir_and(gen->b, active, t.is_here))
            kir_atomic(gen->b, op, t.binding, t.index, word);
    }
}
