/* The layouts that kir/mma.h describes. The host places the operands and reads the sums by that
 * description alone, and they must be those of a plain loop. */
#include "base/table.h"
#include "base/type.h"
#include "gpu.h"
#include "kir/async.h"
#include "kir/mma.h"

enum { LANES = 32, VECTOR_BYTES = 16, LINE_BYTES = 128, LINE_VECTORS = LINE_BYTES / VECTOR_BYTES };

/* Each operand is a tile of 128-byte lines, and B follows A in one array. */
typedef struct problem {
    kir_mma_type type;
    uint32_t m, n;
    bool is_swizzled, is_b_along_n, is_a_in_registers;
} problem;

static uint32_t element_bytes(const problem *p)
{
    return p->type == KIR_MMA_TF32 ? 4 : 2;
}

static uint32_t k_of(const problem *p)
{
    return LINE_BYTES / element_bytes(p);
}

/* With B along N, each panel of 64 columns has a line for each k. */
static uint32_t count_vectors(const problem *p)
{
    return LINE_VECTORS * (p->m + (p->is_b_along_n ? (p->n + 63) / 64 * k_of(p) : p->n));
}

/* Small whole numbers, which every type holds and sums exactly. */
static float operand_value(uint32_t outer, uint32_t k, bool is_b)
{
    return (float)(IG_KEY(outer, k, is_b).low % 31) - 15;
}

static void put(const problem *p, uint8_t *tiles, uint32_t line, uint32_t position, float x)
{
    uint32_t byte = position * element_bytes(p) ^ (p->is_swizzled ? line % 8 * VECTOR_BYTES : 0);
    uint16_t narrow = p->type == KIR_MMA_FLOAT16 ? ig_float_to_half(x) : ig_float_to_bfloat(x);
    memcpy(tiles + line * LINE_BYTES + byte, p->type == KIR_MMA_TF32 ? (void *)&x : &narrow,
           element_bytes(p));
}

static ig_span upload_tiles(gpu *g, const problem *p)
{
    uint8_t *tiles = ig_alloc(&g->arena, count_vectors(p), VECTOR_BYTES);
    for (uint32_t k = 0; k < k_of(p); k++) {
        for (uint32_t m = 0; m < p->m; m++)
            put(p, tiles, m, k, operand_value(m, k, false));
        for (uint32_t n = 0; n < p->n; n++) {
            if (p->is_b_along_n)
                put(p, tiles, p->m + n / 64 * k_of(p) + k, n % 64, operand_value(n, k, true));
            else
                put(p, tiles, p->m + n, k, operand_value(n, k, true));
        }
    }
    return gpu_buffer(g, tiles, count_vectors(p) * VECTOR_BYTES);
}

/* A subgroup for every 16 rows. */
static kir_builder *begin_kernel(gpu *g, const problem *p, kir_shared *array)
{
    uint32_t threads = p->m / 16 * LANES;
    kir_builder *b = kir_create(&g->arena, &(kir_config){threads, LANES, .binding_count = 2});
    *array = kir_shared_array(b, 4, count_vectors(p));
    KIR_FOR (b, i, kir_thread_index(b), kir_word(b, count_vectors(p)), kir_word(b, threads))
        kir_shared_store(b, *array, i, kir_load(b, 0, i, 4));
    if (p->is_swizzled)
        kir_async_fence(b);
    kir_barrier(b);
    return b;
}

static kir_val bits_of_thread(kir_builder *b, uint32_t first, uint32_t count)
{
    return kir_opk(b, KIR_AND, kir_opk(b, KIR_USHR, kir_thread_index(b), first), (1U << count) - 1);
}

/* The subgroup's 16 rows of A, in two vectors from `vector` on. */
static kir_val load_a(kir_builder *b, const problem *p, kir_shared array, uint32_t vector)
{
    kir_val line = kir_mad(b, kir_subgroup_index(b), 16, bits_of_thread(b, 0, 4));
    kir_val place = kir_opk(b, KIR_ADD, bits_of_thread(b, 4, 1), vector);
    if (p->is_swizzled)
        place = kir_op2(b, KIR_XOR, place, bits_of_thread(b, 0, 3));
    return kir_fragment_load(b, array, kir_mad(b, line, LINE_VECTORS, place), false);
}

/* Each thread has stored its n / 2 sums in order. */
static void run_and_check(gpu *g, const problem *p, kir_builder *b)
{
    ig_span spans[] = {upload_tiles(g, p), gpu_buffer(g, NULL, sizeof(float) * p->m * p->n)};
    gpu_run(g, gpu_step(g, b, spans, NULL));
    const float *sums = gpu_read(g, spans[1]);
    for (uint32_t at = 0; at < p->m * p->n; at++) {
        uint32_t thread = at / (p->n / 2), i = at % (p->n / 2), lane = thread % LANES;
        uint32_t m = thread / LANES * 16 + i / 2 % 2 * 8 + lane / 4;
        uint32_t n = i / 4 * 8 + lane % 4 * 2 + i % 2;
        float expected = 0;
        for (uint32_t k = 0; k < k_of(p); k++)
            expected += operand_value(m, k, false) * operand_value(n, k, true);
        if (sums[at] != expected)
            fail_msg("type %d: sum (%u, %u) is %g, not %g", p->type, m, n, sums[at], expected);
    }
}

static void multiply_in_subgroup(gpu *g, problem p)
{
    kir_shared array;
    kir_builder *b = begin_kernel(g, &p, &array);
    kir_val sum = kir_zero(b, KIR_WORD4);
    for (uint32_t vector = 0; vector < LINE_VECTORS; vector += 2) {
        /* Only the first two blocks are used, so the upper lanes repeat the lower. */
        kir_val place = p.is_b_along_n
                            ? kir_mad(b, bits_of_thread(b, 0, 4), LINE_VECTORS,
                                      kir_word(b, 8 * vector * LINE_VECTORS))
                            : kir_mad(b, bits_of_thread(b, 0, 3), LINE_VECTORS,
                                      kir_opk(b, KIR_ADD, bits_of_thread(b, 3, 1), vector));
        kir_val y = kir_fragment_load(b, array, kir_opk(b, KIR_ADD, place, p.m * LINE_VECTORS),
                                      p.is_b_along_n);
        y = kir_vector(b, (kir_val[]){kir_extract(b, y, 0), kir_extract(b, y, 1)}, 2);
        sum = kir_fragment_mma(b, p.type, load_a(b, &p, array, vector), y, sum);
    }
    kir_store(b, 1, kir_thread_index(b), sum);
    run_and_check(g, &p, b);
}

static void multiply_in_warpgroup(gpu *g, problem p)
{
    kir_shared array;
    kir_builder *b = begin_kernel(g, &p, &array);
    kir_accumulator sums = kir_accumulator_create(b, p.n);
    for (uint32_t vector = 0; vector < LINE_VECTORS; vector += 2) {
        uint32_t start = p.m * LINE_VECTORS + (p.is_b_along_n ? 8 * vector * LINE_VECTORS : vector);
        kir_warpgroup_operands operands = {
            .type = p.type,
            .a = p.is_a_in_registers ? load_a(b, &p, array, vector)
                                     : kir_tile_descriptor(b, array, kir_word(b, vector), 0),
            .b = kir_tile_descriptor(b, array, kir_word(b, start),
                                     p.is_b_along_n ? k_of(&p) * LINE_VECTORS : 0),
            .b_is_along_n = p.is_b_along_n,
            .adds = kir_bool(b, vector > 0)};
        kir_warpgroup_begin(b);
        kir_warpgroup_mma(b, sums, operands);
        kir_warpgroup_commit(b);
        kir_warpgroup_wait(b, 0);
    }
    for (uint32_t i = 0; i < p.n / 2; i++)
        kir_store(b, 1, kir_mad(b, kir_thread_index(b), p.n / 2, kir_word(b, i)),
                  kir_op1(b, KIR_FLOAT_TO_BITS, kir_accumulator_get(b, sums, i)));
    run_and_check(g, &p, b);
}

static bool has(const gpu *g, uint32_t feature, const char *name)
{
    if (!(g->limits->features & feature))
        print_message("skipped: the device has no %s\n", name);
    return g->limits->features & feature;
}

static void a_subgroup_multiplies_fragments(void **state)
{
    gpu *g = *state;
    if (!has(g, IG_FEATURE_FRAGMENTS, "fragments"))
        return;
    kir_mma_type last =
        g->limits->features & IG_FEATURE_WIDE_RANGE_MMA ? KIR_MMA_TF32 : KIR_MMA_FLOAT16;
    for (kir_mma_type type = KIR_MMA_FLOAT16; type <= last; type++) {
        for (int along_n = 0; along_n <= (type != KIR_MMA_TF32); along_n++)
            multiply_in_subgroup(g, (problem){type, 16, 8, .is_b_along_n = along_n});
    }
}

static void a_warpgroup_multiplies_swizzled_tiles(void **state)
{
    gpu *g = *state;
    if (!has(g, IG_FEATURE_WARPGROUPS, "warpgroups"))
        return;
    for (kir_mma_type type = KIR_MMA_FLOAT16; type <= KIR_MMA_TF32; type++) {
        for (int form = 0; form < (type == KIR_MMA_TF32 ? 2 : 4); form++)
            multiply_in_warpgroup(g, (problem){type, KIR_WARPGROUP_M, form % 2 ? 128 : 72,
                                               .is_swizzled = true, .is_b_along_n = form / 2,
                                               .is_a_in_registers = form % 2});
    }
}

int main(void)
{
    struct CMUnitTest tests[] = {cmocka_unit_test(a_subgroup_multiplies_fragments),
                                 cmocka_unit_test(a_warpgroup_multiplies_swizzled_tiles)};
    return gpu_run_cuda(tests, IG_COUNT(tests));
}
