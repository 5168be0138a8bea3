/* Each check writes its part of the kernel, and works out on the host what that must store.
 *
 * The input starts with small whole numbers in float16, whose products are exact in any order. The
 * kernel copies them to a tile in shared memory, and each check reads that in a layout of its own.
 */
#include "devices/probe_kernel.h"

#include <math.h>

#include "base/checked.h"
#include "base/type.h"
#include "kir/bytes.h"

enum {
    HALVES_PER_VECTOR = 8,
    BYTES_PER_VECTOR = 16,
    /* A box of 64 x 64 halves, as a tensor copy takes. */
    BOX_SIDE = 64,
    BOX_VECTORS = BOX_SIDE * BOX_SIDE / HALVES_PER_VECTOR,
    LANES = 32, /* where there are fragments */
    CHAIN_CHECK = 0
};

typedef struct prober {
    ig_arena *arena;
    const ig_limits *limits;
    ig_probe_kernel made;
    kir_config config;
    kir_builder *b;
    uint32_t threads;
    kir_val thread;
    kir_shared tile;
} prober;

static float number_at(uint32_t vector, uint32_t half)
{
    return (float)((((vector * HALVES_PER_VECTOR + half) * 2654435761U) >> 16) % 13 + 1);
}

/* Element `inner` of a line of halves. The lines start at vector `start`, `pitch` apart. */
static float line_element(uint32_t start, uint32_t pitch, uint32_t line, uint32_t inner)
{
    return number_at(start + line * pitch, inner);
}

/* The same memory as bytes, of which some have their top bit set. */
static int byte_at(uint32_t vector, uint32_t byte, bool is_signed)
{
    int bits = ig_float_to_half(number_at(vector, byte / 2)) >> byte % 2 * 8 & UINT8_MAX;
    return is_signed && bits > INT8_MAX ? bits - 256 : bits;
}

static uint32_t bits_of_sum(float sum, bool is_integer)
{
    return is_integer ? (uint32_t)(int32_t)sum : ig_float_bits(sum);
}

/* Adds words to the answers, and gives the index of the first in their binding. */
static uint32_t add_answers(prober *p, uint32_t count)
{
    uint32_t first = (uint32_t)(p->made.expected.count - p->made.ends[CHAIN_CHECK]);
    while (count-- > 0)
        IG_PUSH(p->arena, p->made.expected, IG_PROBE_UNWRITTEN);
    return first;
}

/* Valid until more are added. */
static uint32_t *expected_from(const prober *p, uint32_t first)
{
    return p->made.expected.items + p->made.ends[CHAIN_CHECK] + first;
}

/* Stores a word or a float from each thread. The caller fills in what each should be. */
static uint32_t *answer(prober *p, kir_val x)
{
    kir_builder *b = p->b;
    uint32_t first = add_answers(p, p->threads);
    kir_store(b, IG_PROBE_ANSWERS, kir_opk(b, KIR_ADD, p->thread, first),
              kir_type_of(b, x) == KIR_FLOAT ? kir_op1(b, KIR_FLOAT_TO_BITS, x) : x);
    return expected_from(p, first);
}

/* Loads word `thread % count` of a table, which the compiler cannot see. */
static kir_val load_from_table(prober *p, const uint32_t *table, uint32_t count)
{
    uint32_t first = (uint32_t)p->made.input.count;
    for (uint32_t i = 0; i < count; i++)
        IG_PUSH(p->arena, p->made.input, table[i]);
    kir_val index = kir_opk(p->b, KIR_ADD, kir_opk(p->b, KIR_UMOD, p->thread, count), first);
    return kir_load(p->b, IG_PROBE_INPUT, index, 1);
}

static kir_val load_float(prober *p, const uint32_t *table, uint32_t count)
{
    return kir_op1(p->b, KIR_BITS_TO_FLOAT, load_from_table(p, table, count));
}

/* ---- What every GPU has ---- */

static void check_shared_memory(prober *p)
{
    kir_builder *b = p->b;
    kir_val mirror = kir_shared_load(b, p->tile, kir_opk(b, KIR_XOR, p->thread, p->threads - 1));
    uint32_t *expected = answer(p, kir_op1(b, KIR_HIGH_HALF, kir_extract(b, mirror, 2)));
    for (uint32_t t = 0; t < p->threads; t++)
        expected[t] = ig_float_bits(number_at(p->threads - 1 - t, 5));
}

/* Each workgroup reads what another wrote in the dispatch before. */
static void check_dependent_dispatches(prober *p, kir_val dispatch)
{
    kir_builder *b = p->b;
    uint32_t count = IG_PROBE_GROUPS * p->threads;
    kir_val at = kir_mad(b, kir_group_index(b, 0), p->threads, p->thread);
    kir_val earlier = kir_load(b, IG_PROBE_CHAIN_FROM, kir_opk(b, KIR_XOR, at, count - 1), 1);
    kir_store(b, IG_PROBE_CHAIN_TO, at, kir_mad(b, earlier, 3, kir_add(b, at, dispatch)));
    for (uint32_t d = 0; d < IG_PROBE_DISPATCHES; d++) {
        uint32_t *from = p->made.expected.items + (d % 2 ? count : 0);
        uint32_t *to = p->made.expected.items + (d % 2 ? 0 : count);
        for (uint32_t i = 0; i < count; i++)
            to[i] = from[count - 1 - i] * 3 + i + d;
    }
}

static void check_special_floats(prober *p)
{
    kir_builder *b = p->b;
    const uint32_t table[] = {ig_float_bits(INFINITY), ig_float_bits(1)};
    kir_val x = load_float(p, table, IG_COUNT(table));
    kir_val is_nan = kir_op1(b, KIR_IS_NAN, kir_op2(b, KIR_FSUB, x, x));
    uint32_t *expected = answer(p, kir_select(b, is_nan, kir_word(b, 0), kir_word(b, 1)));
    for (uint32_t t = 0; t < p->threads; t++)
        expected[t] = t % 2;
}

/* ---- Optional features ---- */

/* Ties, subnormals, and the two sides of overflow. */
static void check_float16(prober *p)
{
    static const float values[] = {0x1.002p0F, 0x1.006p0F, -0x1.003p0F, 0x1.8p-24F,
                                   -3e-5F,     65519.0F,   65520.0F,    0.1F};
    kir_builder *b = p->b;
    uint32_t floats[IG_COUNT(values)], pairs[IG_COUNT(values)], count = IG_COUNT(values);
    for (uint32_t i = 0; i < count; i++) {
        floats[i] = ig_float_bits(values[i]);
        pairs[i] = ig_float_to_half(values[i]) | (uint32_t)ig_float_to_half(-values[i]) << 16;
    }
    kir_val x = load_float(p, floats, count), pair = load_from_table(p, pairs, count);
    uint32_t *expected = answer(p, kir_op2(b, KIR_PACK_HALVES, x, kir_op1(b, KIR_FNEG, x)));
    for (uint32_t t = 0; t < p->threads; t++)
        expected[t] = pairs[t % count];
    for (uint32_t high = 0; high < 2; high++) {
        expected = answer(p, kir_op1(b, high ? KIR_HIGH_HALF : KIR_LOW_HALF, pair));
        for (uint32_t t = 0; t < p->threads; t++)
            expected[t] =
                ig_float_bits(ig_half_to_float((uint16_t)(pairs[t % count] >> 16 * high)));
    }
}

/* Neighbours share a word, and every fifth leaves its part of that alone. */
static void check_narrow_stores(prober *p)
{
    kir_builder *b = p->b;
    for (uint32_t bytes = 1; bytes <= 2; bytes++) {
        if (!(bytes == 1 ? p->limits->has_byte_stores : p->limits->has_short_stores))
            continue;
        uint32_t first = add_answers(p, p->threads * bytes / 4);
        KIR_IF (b, kir_opk(b, KIR_ULT, kir_opk(b, KIR_UMOD, p->thread, 5), 4))
            kir_store_narrow(b, IG_PROBE_ANSWERS, kir_opk(b, KIR_ADD, p->thread, first * 4 / bytes),
                             kir_opk(b, KIR_MUL, p->thread, 0x10305), (int)bytes);
        uint8_t *expected = (uint8_t *)expected_from(p, first);
        for (uint32_t at = 0; at < p->threads * bytes; at++) {
            if (at / bytes % 5 < 4)
                expected[at] = (uint8_t)(at / bytes * 0x10305 >> at % bytes * 8);
        }
    }
}

/* A butterfly, as in a reduction, in which each step counts differently. */
static void check_shuffles(prober *p)
{
    kir_builder *b = p->b;
    uint32_t size = p->limits->subgroup_size;
    kir_val x = kir_mad(b, kir_subgroup_index(b), 1000, p->thread);
    for (uint32_t mask = 1; mask < size; mask *= 2)
        x = kir_mad(b, kir_shuffle_xor(b, x, mask), 3, x);
    uint32_t *expected = answer(p, x);
    for (uint32_t t = 0; t < p->threads; t++)
        expected[t] = t / size * 1000 + t;
    for (uint32_t mask = 1; mask < size; mask *= 2) {
        const uint32_t *before = IG_COPY(p->arena, uint32_t, expected, p->threads);
        for (uint32_t t = 0; t < p->threads; t++)
            expected[t] += 3 * before[t ^ mask];
    }
}

static void check_byte_dots(prober *p)
{
    kir_builder *b = p->b;
    bool is_signed = p->limits->multiplies_signed_bytes;
    kir_val own = kir_shared_load(b, p->tile, p->thread);
    uint32_t *expected = answer(
        p, kir_dot_bytes(b, kir_extract(b, own, 0), is_signed, kir_extract(b, own, 1), p->thread));
    for (uint32_t t = 0; t < p->threads; t++) {
        expected[t] = t;
        for (uint32_t i = 0; i < 4; i++)
            expected[t] += (uint32_t)(byte_at(t, i, is_signed) * byte_at(t, 4 + i, true));
    }
}

/* Longer than a line of that many elements, so that a driver cannot get by with ignoring it. */
static uint32_t odd_pitch(uint32_t elements, uint32_t per_vector)
{
    return (elements / per_vector + 1) | 1;
}

/* All the operands have one pitch, and start within the tile's first vectors. */
static uint32_t operand_pitch(const kir_config *c, uint32_t *vectors)
{
    uint32_t side = (uint32_t)ig_max(c->mma_m, ig_max(c->mma_n, c->mma_k));
    uint32_t pitch = odd_pitch(side, c->multiplies_bytes ? BYTES_PER_VECTOR : HALVES_PER_VECTOR);
    *vectors = (side + 1) * pitch;
    return pitch;
}

/* Two subgroups each sum two products, which load each operand by rows and by columns. The
 * generators keep bytes only along K, so those make one product. */
static void check_matrices(prober *p)
{
    kir_builder *b = p->b;
    const uint32_t m = p->config.mma_m, n = p->config.mma_n, k = p->config.mma_k;
    const bool are_bytes = p->config.multiplies_bytes;
    uint32_t tile_vectors, pitch = operand_pitch(&p->config, &tile_vectors);
    uint32_t sum_pitch = odd_pitch(n, 4), sum_vectors = m * sum_pitch;
    bool has_room_for_two = 16 * (2 * sum_vectors + 2 * BOX_VECTORS) <= p->limits->max_shared_bytes;
    uint32_t count = has_room_for_two && p->threads > p->limits->subgroup_size ? 2 : 1;
    kir_shared sums = kir_shared_array(b, 4, count * sum_vectors);
    kir_val subgroup = kir_subgroup_index(b);
    KIR_IF (b, kir_opk(b, KIR_ULT, subgroup, count)) {
        kir_val sum = kir_zero(b, KIR_MATRIX_SUM);
        for (int turned = 0; turned < (are_bytes ? 1 : 2); turned++) {
            kir_val x = kir_matrix_load(b, KIR_MATRIX_A, p->tile, subgroup, pitch, turned);
            kir_val y = kir_matrix_load(b, KIR_MATRIX_B, p->tile, kir_word(b, 2), pitch, !turned);
            sum = kir_matrix_mul_add(b, x, y, sum);
        }
        kir_matrix_store(b, sums, kir_opk(b, KIR_MUL, subgroup, sum_vectors), sum_pitch, sum);
    }
    kir_barrier(b);
    uint32_t first = add_answers(p, count * m * n);
    KIR_FOR (b, at, p->thread, kir_word(b, count * m * n), kir_word(b, p->threads)) {
        kir_val word =
            kir_mad(b, kir_opk(b, KIR_UDIV, at, n), 4 * sum_pitch, kir_opk(b, KIR_UMOD, at, n));
        kir_store(b, IG_PROBE_ANSWERS, kir_opk(b, KIR_ADD, at, first),
                  kir_shared_load_word(b, sums, word));
    }
    for (uint32_t at = 0; at < count * m * n; at++) {
        uint32_t start = at / (m * n), row = at / n % m, column = at % n;
        float sum = 0;
        for (uint32_t i = 0; i < k; i++)
            sum += are_bytes
                       ? (float)(byte_at(start + row * pitch, i, true) *
                                 byte_at(2 + column * pitch, i, true))
                       : line_element(start, pitch, row, i) * line_element(2, pitch, column, i) +
                             line_element(start, pitch, i, row) * line_element(2, pitch, i, column);
        expected_from(p, first)[at] = bits_of_sum(sum, are_bytes);
    }
}

/* ---- NVIDIA's instructions, in the layouts of kir/mma.h ---- */

typedef float product_fn(uint32_t row, uint32_t column, uint32_t k);

/* Each subgroup has 16 x 8 sums, of which a thread holds four. */
static void answer_fragment(prober *p, const kir_val *sums, product_fn *product, kir_mma_type type)
{
    uint32_t k = type == KIR_MMA_TF32 ? 8 : type == KIR_MMA_BYTES ? 32 : 16;
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t *expected = answer(p, sums[i]);
        for (uint32_t t = 0; t < p->threads; t++) {
            float sum = 0;
            for (uint32_t step = 0; step < k; step++)
                sum += product(t / LANES * 16 + i / 2 * 8 + t % LANES / 4, t % 4 * 2 + i % 2, step);
            expected[t] = bits_of_sum(sum, type == KIR_MMA_BYTES);
        }
    }
}

static void multiply_fragments(prober *p, kir_mma_type type, kir_val x, const kir_val *y,
                               product_fn *product)
{
    kir_builder *b = p->b;
    kir_val sum = kir_fragment_mma(b, type, x, kir_vector(b, y, 2), kir_zero(b, KIR_WORD4)),
            sums[4];
    for (int i = 0; i < 4; i++)
        sums[i] = kir_extract(b, sum, i);
    answer_fragment(p, sums, product, type);
}

static float fragment_product(uint32_t row, uint32_t column, uint32_t k)
{
    return line_element(0, 3, row % 16, k) * line_element(0, 5, k, column);
}

/* Both operands are loaded as A is above, so B's second word is the block of lines 8 to 15. */
static float byte_product(uint32_t row, uint32_t column, uint32_t k)
{
    return (float)(byte_at(row % 16 * 3, k, false) *
                   byte_at((column + k / 16 * 8) * 3, k % 16, true));
}

static void check_fragments(prober *p)
{
    kir_builder *b = p->b;
    if (!(p->limits->features & IG_FEATURE_FRAGMENTS))
        return;
    kir_val line = kir_opk(b, KIR_AND, p->thread, 15);
    kir_val vector = kir_opk(b, KIR_AND, kir_opk(b, KIR_USHR, p->thread, 4), 1);
    kir_val x = kir_fragment_load(b, p->tile, kir_mad(b, line, 3, vector), false);
    kir_val y = kir_fragment_load(b, p->tile, kir_opk(b, KIR_MUL, line, 5), true);
    multiply_fragments(p, KIR_MMA_FLOAT16, x,
                       (kir_val[]){kir_extract(b, y, 0), kir_extract(b, y, 1)}, fragment_product);
    multiply_fragments(p, KIR_MMA_BYTES, x, (kir_val[]){kir_extract(b, x, 0), kir_extract(b, x, 1)},
                       byte_product);
}

/* Lane l's operands are the halves of vector l: A's are the low ones, and B's the high. */
static float tf32_product(uint32_t row, uint32_t column, uint32_t k)
{
    return number_at(row % 8 * 4 + k % 4, 2 * (row % 16 / 8 + k / 4 * 2)) *
           number_at(column * 4 + k % 4, k / 4 * 2 + 1);
}

static void check_tf32(prober *p)
{
    kir_builder *b = p->b;
    kir_val own = kir_shared_load(b, p->tile, kir_opk(b, KIR_AND, p->thread, LANES - 1));
    kir_val x[4], y[4];
    for (int i = 0; i < 4; i++) {
        x[i] = kir_op1(b, KIR_FLOAT_TO_BITS, kir_op1(b, KIR_LOW_HALF, kir_extract(b, own, i)));
        y[i] = kir_op1(b, KIR_FLOAT_TO_BITS, kir_op1(b, KIR_HIGH_HALF, kir_extract(b, own, i)));
    }
    multiply_fragments(p, KIR_MMA_TF32, kir_vector(b, x, 4), y, tf32_product);
}

/* Every third copy writes zeros, as one past a tensor's edge does. */
static void check_async_copies(prober *p)
{
    kir_builder *b = p->b;
    kir_shared copies = kir_shared_array(b, 4, p->threads);
    kir_async_copy(b, copies, p->thread, IG_PROBE_INPUT, kir_opk(b, KIR_MUL, p->thread, 3),
                   kir_opk(b, KIR_ULT, kir_opk(b, KIR_UMOD, p->thread, 3), 2));
    kir_async_commit(b);
    kir_async_wait(b, 0);
    kir_barrier(b);
    kir_val mirror = kir_shared_load(b, copies, kir_opk(b, KIR_XOR, p->thread, p->threads - 1));
    uint32_t *expected = answer(p, kir_extract(b, mirror, 3));
    for (size_t t = 0; t < p->threads; t++)
        expected[p->threads - 1 - t] = t % 3 < 2 ? p->made.input.items[4 * (3 * t) + 3] : 0;
}

/* A is the input, which the tensor copy has swizzled. B is the tile, read as if it were swizzled.
 */
static float warpgroup_product(uint32_t row, uint32_t column, uint32_t k)
{
    return line_element(0, 8, row, k) * number_at(column * 8 + (k / 8 ^ column), k % 8);
}

static void check_warpgroups(prober *p)
{
    kir_builder *b = p->b;
    kir_val box = kir_word(b, BOX_VECTORS), zero = kir_word(b, 0), sums[4];
    kir_val is_first = kir_opk(b, KIR_EQ, p->thread, 0);
    kir_mbarrier full = {p->tile, kir_word(b, 2 * BOX_VECTORS)};
    KIR_IF (b, is_first)
        kir_mbarrier_init(b, full, 1);
    kir_async_fence(b);
    kir_barrier(b);
    KIR_IF (b, is_first) {
        kir_mbarrier_arrive(b, full, 16 * BOX_VECTORS);
        kir_tensor_copy(b, box, (kir_box){.rank = 2, .coordinates = {zero, zero}}, full, false);
    }
    kir_mbarrier_wait(b, full, zero);
    kir_accumulator accumulator = kir_accumulator_create(b, 8);
    kir_warpgroup_begin(b);
    kir_warpgroup_mma(b, accumulator,
                      (kir_warpgroup_operands){.type = KIR_MMA_FLOAT16,
                                               .a = kir_tile_descriptor(b, p->tile, box, 0),
                                               .b = kir_tile_descriptor(b, p->tile, zero, 0),
                                               .adds = kir_bool(b, false)});
    kir_warpgroup_commit(b);
    kir_warpgroup_wait(b, 0);
    for (uint32_t i = 0; i < 4; i++)
        sums[i] = kir_accumulator_get(b, accumulator, i);
    answer_fragment(p, sums, warpgroup_product, KIR_MMA_FLOAT16);
}

/* ---- The kernel ---- */

enum { EVERY_LANGUAGE = 0xff };

static const struct {
    ig_probe_check check;
    void (*write)(prober *); /* null for the chain, which every dispatch takes part in */
} checks[] = {
    {{"dependent dispatches", IG_OPTIONAL_OVERLAP, EVERY_LANGUAGE}, NULL},
    {{"shared memory", 0, EVERY_LANGUAGE}, check_shared_memory},
    {{"special floats", IG_OPTIONAL_FLOAT_CONTROLS, EVERY_LANGUAGE & ~(1 << IG_SPIRV)},
     check_special_floats},
    {{"float16 conversions", IG_OPTIONAL_FLOAT16, 0}, check_float16},
    {{"narrow stores", IG_OPTIONAL_NARROW_STORES, 0}, check_narrow_stores},
    {{"shuffles", IG_OPTIONAL_SUBGROUPS, 0}, check_shuffles},
    {{"matrices", IG_OPTIONAL_MATRICES, 0}, check_matrices},
    {{"fragments", IG_OPTIONAL_MATRICES, 0}, check_fragments},
    {{"asynchronous copies", IG_OPTIONAL_ASYNC_COPY, 0}, check_async_copies},
    {{"TF32 products", IG_OPTIONAL_TF32, 0}, check_tf32},
    {{"warpgroups", IG_OPTIONAL_WARPGROUPS, 0}, check_warpgroups},
    {{"int8 dot products", IG_OPTIONAL_INT8_DOT, 0}, check_byte_dots},
    {{"int8 matrices", IG_OPTIONAL_INT8_MATRICES, 0}, check_matrices},
};
_Static_assert(IG_COUNT(checks) == IG_PROBE_CHECK_COUNT, "it counts the rows");

const ig_probe_check *ig_describe_probe_check(int check)
{
    return &checks[check].check;
}

static kir_config configure(const ig_limits *l, uint32_t features)
{
    const uint32_t in_subgroups = IG_OPTIONAL_SUBGROUPS | IG_OPTIONAL_MATRICES | IG_OPTIONAL_TF32 |
                                  IG_OPTIONAL_WARPGROUPS | IG_OPTIONAL_INT8_MATRICES;
    bool are_bytes = features & IG_OPTIONAL_INT8_MATRICES;
    bool has_warpgroups = features & IG_OPTIONAL_WARPGROUPS;
    return (kir_config){.threads = has_warpgroups ? KIR_WARPGROUP_THREADS
                                                  : (uint32_t)ig_max(64, l->subgroup_size),
                        .subgroup_size = features & in_subgroups ? l->subgroup_size : 0,
                        .mma_m = are_bytes ? l->byte_mma_m : l->mma_m,
                        .mma_n = are_bytes ? l->byte_mma_n : l->mma_n,
                        .mma_k = are_bytes ? l->byte_mma_k : l->mma_k,
                        .multiplies_bytes = are_bytes,
                        .binding_count = IG_PROBE_BINDINGS,
                        .tensor_map_count = has_warpgroups};
}

/* A tensor copy's box and its barrier follow the numbers. */
static void fill_tile(prober *p)
{
    kir_builder *b = p->b;
    uint32_t vectors;
    operand_pitch(&p->config, &vectors);
    vectors = (uint32_t)ig_max(vectors, BOX_VECTORS);
    for (uint32_t half = 0; half < vectors * HALVES_PER_VECTOR; half += 2)
        IG_PUSH(p->arena, p->made.input,
                ig_float_to_half(number_at(0, half)) |
                    (uint32_t)ig_float_to_half(number_at(0, half + 1)) << 16);
    p->tile = kir_shared_array(b, 4, p->config.tensor_map_count ? 2 * BOX_VECTORS + 1 : vectors);
    KIR_FOR (b, at, p->thread, kir_word(b, vectors), kir_word(b, p->threads))
        kir_shared_store(b, p->tile, at, kir_load(b, IG_PROBE_INPUT, at, 4));
    kir_barrier(b);
}

ig_probe_kernel ig_build_probe(ig_arena *arena, const ig_limits *limits, uint32_t chosen)
{
    static const kir_tensor_map input_map = {.binding = IG_PROBE_INPUT,
                                             .rank = 2,
                                             .sizes = {BOX_SIDE, BOX_SIDE},
                                             .strides = {2, 2 * (uint64_t)BOX_SIDE},
                                             .box = {BOX_SIDE, BOX_SIDE}};
    uint32_t features = 0;
    for (int i = 0; i < IG_PROBE_CHECK_COUNT; i++)
        features |= chosen >> i & 1 ? checks[i].check.feature : 0;
    kir_config config = configure(limits, features);
    kir_builder *b = kir_create(arena, &config);
    prober p = {.arena = arena,
                .limits = limits,
                .made = {.tensor_maps = &input_map,
                         .chain_bytes = sizeof(uint32_t) * IG_PROBE_GROUPS * config.threads},
                .config = config,
                .b = b,
                .threads = config.threads,
                .thread = kir_thread_index(b)};
    add_answers(&p, 2 * IG_PROBE_GROUPS * p.threads);
    p.made.ends[CHAIN_CHECK] = p.made.expected.count;
    /* One workgroup of the first dispatch makes the checks. That also makes it late with its part
     * of the chain, which the second dispatch has to wait for. */
    kir_val dispatch = kir_param(b, 0);
    KIR_IF (b, kir_opk(b, KIR_EQ, kir_op2(b, KIR_OR, dispatch, kir_group_index(b, 0)), 0)) {
        fill_tile(&p);
        for (int i = CHAIN_CHECK + 1; i < IG_PROBE_CHECK_COUNT; i++) {
            if (chosen >> i & 1)
                checks[i].write(&p);
            p.made.ends[i] = p.made.expected.count;
        }
    }
    if (chosen >> CHAIN_CHECK & 1)
        check_dependent_dispatches(&p, dispatch);
    kir_kernel *code = IG_COPY(arena, kir_kernel, kir_finish(b), 1);
    code->is_transient = true; /* its verdict is cached instead */
    p.made.code = code;
    return p.made;
}
