/* Every instruction of the kernel IR, run on each GPU driver and compared with C. */
#include <math.h>

#include "base/type.h"
#include "gpu.h"
#include "words.h"

enum { THREADS = 64 };

static kir_builder *new_builder(gpu *g, uint32_t binding_count)
{
    return kir_create(&g->arena, &(kir_config){THREADS, .binding_count = binding_count});
}

static kir_builder *new_subgroup_builder(gpu *g, uint32_t subgroups)
{
    const ig_limits *l = g->limits;
    return kir_create(&g->arena, &(kir_config){subgroups * l->subgroup_size, l->subgroup_size,
                                               l->mma_m, l->mma_n, l->mma_k, .binding_count = 2});
}

/* Runs a kernel whose bindings are an input and an output of `words` words. */
static uint32_t *run(gpu *g, kir_builder *b, const void *input, size_t input_bytes, size_t words,
                     uint32_t groups)
{
    ig_span in = gpu_buffer(g, input, input_bytes), out = gpu_buffer(g, NULL, 4 * words);
    ig_step step = gpu_step(g, b, (ig_span[]){in, out}, NULL);
    step.groups[0] = groups;
    gpu_run(g, step);
    return gpu_read(g, out);
}

/* ---- Arithmetic ---- */

enum { CASES = 4096, MOST_TRIALS = 32 };

/* An operation on the first three words of each case, taken as the given type. */
typedef struct trial {
    kir_op op;
    kir_type type;
    uint32_t (*cases)[4];
    const uint32_t *results;
} trial;

/* Trials share a kernel, because a software driver takes long to compile even the smallest. Each
 * loads operands of its own, so that the driver cannot derive one result from another. */
typedef struct batch {
    trial trials[MOST_TRIALS];
    uint32_t cases[MOST_TRIALS][CASES][4];
    uint32_t count;
} batch;

static trial *add_trial(batch *all, kir_op op, kir_type type)
{
    assert_true(all->count < MOST_TRIALS);
    all->trials[all->count] = (trial){op, type, .cases = all->cases[all->count]};
    return &all->trials[all->count++];
}

static kir_val generate_trial(kir_builder *b, const trial *t, kir_val loaded)
{
    kir_val x[3];
    for (int i = 0; i < 3; i++) {
        x[i] = kir_extract(b, loaded, i);
        if (t->type == KIR_BOOL || (t->op == KIR_SELECT && i == 0))
            x[i] = kir_opk(b, KIR_SLT, x[i], 0);
        else if (t->type == KIR_FLOAT)
            x[i] = kir_op1(b, KIR_BITS_TO_FLOAT, x[i]);
    }
    return as_word(b, apply(b, t->op, x[0], x[1], x[2]));
}

static void run_batch(gpu *g, batch *all)
{
    kir_builder *b = new_builder(g, 2);
    kir_val first = kir_mad(b, kir_group_index(b, 0), THREADS, kir_thread_index(b));
    for (uint32_t i = 0; i < all->count; i++) {
        kir_val at = kir_opk(b, KIR_ADD, first, i * CASES);
        kir_store(b, 1, at, generate_trial(b, &all->trials[i], kir_load(b, 0, at, 4)));
    }
    const uint32_t *results =
        run(g, b, all->cases, all->count * sizeof *all->cases, all->count * CASES, CASES / THREADS);
    for (uint32_t i = 0; i < all->count; i++)
        all->trials[i].results = results + i * CASES;
}

static void draw_words(trial *t)
{
    uint64_t seed = t->op;
    for (int i = 0; i < CASES; i++) {
        t->cases[i][0] = awkward_word(&seed);
        t->cases[i][1] = allowed_operand(t->op, awkward_word(&seed));
        t->cases[i][2] = awkward_word(&seed);
    }
}

static void check_words(const trial *t)
{
    int shift = t->type == KIR_BOOL ? 31 : 0;
    for (int i = 0; i < CASES; i++) {
        const uint32_t *x = t->cases[i];
        uint32_t expected = t->op == KIR_SELECT ? x[x[0] >> 31 ? 1 : 2] >> shift
                                                : word_result(t->op, x[0] >> shift, x[1] >> shift);
        if (t->results[i] != (expected & ~0U >> shift))
            fail_msg("%s of %#x and %#x gave %#x", kir_describe(t->op)->name, x[0], x[1],
                     t->results[i]);
    }
}

static void words_and_bools_are_exact(void **state)
{
    gpu *g = *state;
    batch *all = IG_NEW(&g->arena, batch, 1);
    for (kir_op op = KIR_ADD; op <= KIR_EQ; op++) {
        draw_words(add_trial(all, op, KIR_WORD));
        if (op >= KIR_AND)
            draw_words(add_trial(all, op, KIR_BOOL));
    }
    for (kir_type type = KIR_BOOL; type <= KIR_WORD; type++)
        draw_words(add_trial(all, KIR_SELECT, type));
    run_batch(g, all);
    for (uint32_t i = 0; i < all->count; i++)
        check_words(&all->trials[i]);
}

/* Bools and words come out as numbers. NaN where the operation is not specified. */
static double float_result(kir_op op, const uint32_t bits[3])
{
    double x = ig_bits_float(bits[0]), y = ig_bits_float(bits[1]), z = ig_bits_float(bits[2]);
    bool is_ordered = !isunordered(x, y);
    const double results[] = {
        [KIR_FADD] = x + y,
        [KIR_FSUB] = x - y,
        [KIR_FMUL] = x * y,
        [KIR_FDIV] = y != 0 && isfinite(y) ? x / y : NAN,
        [KIR_FMA] = x * y + z,
        [KIR_FNEG] = -x,
        [KIR_FABS] = fabs(x),
        [KIR_FMIN] = is_ordered ? fmin(x, y) : NAN,
        [KIR_FMAX] = is_ordered ? fmax(x, y) : NAN,
        [KIR_FLOOR] = floor(x),
        [KIR_CEIL] = ceil(x),
        [KIR_ROUND_EVEN] = nearbyint(x),
        [KIR_SQRT] = sqrt(x),
        [KIR_EXP2] = fabs(x) < 20 ? exp2(x) : NAN,
        [KIR_LOG2] = x > 2 && isfinite(x) ? log2(x) : NAN,
        [KIR_FEQ] = x == y,
        [KIR_FLT] = x < y,
        [KIR_FLE] = x <= y,
        [KIR_IS_NAN] = isnan(x) != 0,
        [KIR_FLOAT_TO_SINT] = isfinite(x) ? trunc(x) : NAN,
        [KIR_FLOAT_TO_UINT] = isfinite(x) && x >= 0 ? trunc(x) : NAN,
        [KIR_SINT_TO_FLOAT] = (float)(int32_t)bits[0],
        [KIR_UINT_TO_FLOAT] = (float)bits[0],
    };
    return results[op];
}

/* Quarters below 64, whose sums and products are exact, and now and then a special value. */
static void draw_floats(trial *t)
{
    static const float specials[] = {NAN, INFINITY, -INFINITY, -0.0F};
    uint64_t seed = 1;
    for (int i = 0; i < 4 * CASES; i++) {
        uint32_t draw = random_word(&seed) % (512 + 32);
        t->cases[i / 4][i % 4] =
            ig_float_bits(draw < 512 ? (float)draw / 4 - 64 : specials[draw % 4]);
    }
}

static void check_floats(const trial *t)
{
    const kir_op_info *info = kir_describe(t->op);
    bool is_rough = t->op == KIR_FDIV || (t->op >= KIR_SQRT && t->op <= KIR_LOG2);
    bool is_float = !info->result || info->result == KIR_FLOAT;
    for (int i = 0; i < CASES; i++) {
        double expected = float_result(t->op, t->cases[i]);
        double actual = is_float ? ig_bits_float(t->results[i]) : (double)(int32_t)t->results[i];
        /* Vulkan's loosest bound here is exp2's, of 3 + 2|x| units in the last place. */
        double tolerance = is_rough ? 43 * 0x1p-23 * fabs(expected) : 0;
        if (!isnan(expected) && actual != expected && !(fabs(actual - expected) <= tolerance))
            fail_msg("%s gave %g, not %g, in case %d", info->name, actual, expected, i);
    }
}

static void floats_agree_with_c(void **state)
{
    gpu *g = *state;
    batch *all = IG_NEW(&g->arena, batch, 1);
    for (kir_op op = KIR_FADD; op <= KIR_UINT_TO_FLOAT; op++)
        draw_floats(add_trial(all, op, kir_describe(op)->operands));
    run_batch(g, all);
    for (uint32_t i = 0; i < all->count; i++)
        check_floats(&all->trials[i]);
}

static void halves_round_to_nearest_even(void **state)
{
    static const float edges[] = {65504, 65519.996F, 65520,    1e30F,      INFINITY,
                                  -0.0F, 0x1p-25F,   0x1p-24F, 0x1.8p-24F, 0x1.ffcp-15F};
    gpu *g = *state;
    batch *all = IG_NEW(&g->arena, batch, 1);
    trial *pack = add_trial(all, KIR_PACK_HALVES, KIR_FLOAT);
    trial *unpack[] = {add_trial(all, KIR_LOW_HALF, KIR_WORD),
                       add_trial(all, KIR_HIGH_HALF, KIR_WORD)};
    uint64_t seed = 2;
    for (size_t i = 0; i < CASES; i++) { /* at a tie between two halves, or one step from it */
        uint32_t *x = pack->cases[i];
        uint32_t tie = ig_float_bits(ig_half_to_float(random_word(&seed) % 0x7c00)) | 0x1000;
        x[0] = tie + (uint32_t)(i % 3) - 1;
        x[1] = ig_float_bits(edges[i % IG_COUNT(edges)]) ^ (i % 20 < 10 ? 0 : 1U << 31);
        unpack[0]->cases[i][0] = unpack[1]->cases[i][0] =
            ig_float_to_half(ig_bits_float(x[0])) | (uint32_t)ig_float_to_half(ig_bits_float(x[1]))
                                                        << 16;
    }
    pack->cases[0][0] = UINT32_MAX; /* the NaN that rounding would carry into the sign */
    run_batch(g, all);
    assert_true(isnan(ig_half_to_float((uint16_t)pack->results[0])));
    for (int i = 1; i < CASES; i++) {
        uint32_t packed = unpack[0]->cases[i][0];
        assert_int_equal(pack->results[i], packed);
        for (int half = 0; half < 2; half++)
            assert_int_equal(unpack[half]->results[i],
                             ig_float_bits(ig_half_to_float((uint16_t)(packed >> 16 * half))));
    }
}

static void sums_are_not_reassociated(void **state)
{
    gpu *g = *state;
    kir_builder *b = new_builder(g, 2);
    kir_val at = kir_thread_index(b), x = kir_op1(b, KIR_BITS_TO_FLOAT, kir_load(b, 0, at, 1));
    x = kir_opf(b, KIR_FSUB, kir_opf(b, KIR_FADD, x, 0x1p23F), 0x1p23F);
    kir_store(b, 1, at, as_word(b, x));
    const float input[THREADS] = {2.75F};
    assert_int_equal(run(g, b, input, sizeof input, THREADS, 1)[0], ig_float_bits(3));
}

/* ---- Control flow and indices ---- */

static void loops_branches_and_locals_nest(void **state)
{
    gpu *g = *state;
    kir_builder *b = new_builder(g, 2);
    kir_val thread = kir_thread_index(b), zero = kir_word(b, 0);
    kir_var pair = kir_local(b, kir_zero(b, KIR_WORD2)), is_odd = kir_local(b, kir_bool(b, false));
    KIR_FOR (b, i, zero, thread, kir_word(b, 1)) {
        KIR_IF (b, kir_get(b, is_odd)) {
            KIR_FOR (b, j, i, kir_word(b, 40), kir_word(b, 3)) {
                kir_val old = kir_get(b, pair);
                kir_val words[] = {kir_mad(b, kir_extract(b, old, 0), 31, j),
                                   kir_mad(b, thread, 5, kir_extract(b, old, 1))};
                kir_set(b, pair, kir_vector(b, words, 2));
            }
        }
        kir_set(b, is_odd, kir_op1(b, KIR_NOT, kir_get(b, is_odd)));
    }
    kir_store(b, 1, thread, kir_get(b, pair));
    const uint32_t *results = run(g, b, NULL, 0, 2 * THREADS, 1);
    for (uint32_t t = 0; t < THREADS; t++) {
        uint32_t expected[2] = {0};
        for (uint32_t i = 1; i < t; i += 2) {
            for (uint32_t j = i; j < 40; j += 3) {
                expected[0] = expected[0] * 31 + j;
                expected[1] += t * 5;
            }
        }
        assert_memory_equal(&results[2 * t], expected, sizeof expected);
    }
}

static void groups_are_numbered_on_three_axes(void **state)
{
    gpu *g = *state;
    kir_builder *b = kir_create(&g->arena, &(kir_config){1, .binding_count = 1});
    kir_val at = kir_mad(b, kir_group_index(b, 2), 3, kir_group_index(b, 1));
    at = kir_mad(b, at, 2, kir_group_index(b, 0));
    kir_store(b, 0, at, at);
    ig_span out = gpu_buffer(g, NULL, 4 * 24);
    ig_step step = gpu_step(g, b, &out, NULL);
    memcpy(step.groups, (uint32_t[]){2, 3, 4}, sizeof step.groups);
    gpu_run(g, step);
    const uint32_t *results = gpu_read(g, out);
    for (uint32_t i = 0; i < 24; i++)
        assert_int_equal(results[i], i);
}

static void parameters_arrive_however_many(void **state)
{
    static const uint32_t counts[] = {1, 32, 33, 103};
    enum { STEPS = IG_COUNT(counts) };
    gpu *g = *state;
    uint32_t values[STEPS][103];
    ig_step steps[STEPS];
    uint64_t seed = 3;
    for (size_t s = 0; s < STEPS; s++) {
        kir_builder *b = kir_create(&g->arena, &(kir_config){1, .binding_count = 1});
        for (uint32_t tag = counts[s]; tag-- > 0;) {
            values[s][tag] = random_word(&seed);
            kir_store(b, 0, kir_word(b, tag), kir_param(b, tag));
        }
        ig_span out = gpu_buffer(g, NULL, 4 * counts[s]);
        steps[s] = gpu_step(g, b, &out, values[s]);
    }
    gpu_replay(g, gpu_record(g, steps, STEPS, false));
    for (size_t s = 0; s < STEPS; s++)
        assert_memory_equal(gpu_read(g, steps[s].bindings[0]), values[s], 4 * counts[s]);
}

/* ---- Memory ---- */

static uint32_t *random_words(gpu *g, size_t count)
{
    uint32_t *words = IG_NEW(&g->arena, uint32_t, count);
    uint64_t seed = count;
    for (size_t i = 0; i < count; i++)
        words[i] = random_word(&seed);
    return words;
}

/* Each size copies its own stretch: that of `bytes` starts `bytes * THREADS` bytes in. */
static void a_binding_is_accessed_at_every_size(void **state)
{
    gpu *g = *state;
    kir_builder *b = new_builder(g, 2);
    kir_val at = kir_opk(b, KIR_ADD, kir_thread_index(b), THREADS);
    uint32_t first = g->limits->has_byte_stores ? 1 : g->limits->has_short_stores ? 2 : 4;
    for (uint32_t bytes = first; bytes < 4; bytes *= 2) {
        kir_val word = kir_load(b, 0, kir_opk(b, KIR_UDIV, at, 4 / bytes), 1);
        kir_val shift = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UMOD, at, 4 / bytes), 8 * bytes);
        kir_store_narrow(b, 1, at, kir_op2(b, KIR_USHR, word, shift), (int)bytes);
    }
    for (int words = 1; words <= 4; words *= 2)
        kir_store(b, 1, at, kir_load(b, 0, at, words));
    uint32_t *input = random_words(g, 8 * THREADS);
    const uint32_t *results = run(g, b, input, 32 * THREADS, 8 * THREADS, 1);
    memset(input, 0, first * THREADS);
    assert_memory_equal(results, input, 32 * THREADS);
}

static void atomics_combine_every_thread(void **state)
{
    static const kir_op ops[] = {KIR_AND, KIR_OR, KIR_UMAX};
    enum { GROUPS = 5 };
    gpu *g = *state;
    kir_builder *b = new_builder(g, 1);
    kir_val at = kir_mad(b, kir_group_index(b, 0), THREADS, kir_thread_index(b));
    uint32_t expected[] = {0xffff00ff, 1, 7};
    ig_span out = gpu_buffer(g, expected, sizeof expected);
    for (uint32_t i = 0; i < IG_COUNT(ops); i++) {
        kir_atomic(b, ops[i], 0, kir_word(b, i), kir_mad(b, at, 4, kir_word(b, 0xf0000000)));
        for (uint32_t n = 0; n < GROUPS * THREADS; n++)
            expected[i] = word_result(ops[i], expected[i], n * 4 + 0xf0000000);
    }
    ig_step step = gpu_step(g, b, &out, NULL);
    step.groups[0] = GROUPS;
    gpu_run(g, step);
    assert_memory_equal(gpu_read(g, out), expected, sizeof expected);
}

static void shared_memory_passes_values_across_a_barrier(void **state)
{
    gpu *g = *state;
    kir_builder *b = new_builder(g, 2);
    kir_val thread = kir_thread_index(b), mirror = kir_opk(b, KIR_XOR, thread, THREADS - 1);
    kir_shared wide = kir_shared_array(b, 4, THREADS), narrow = kir_shared_array(b, 1, THREADS);
    kir_val loaded = kir_load(b, 0, thread, 4), words[4];
    kir_shared_store(b, wide, thread, loaded);
    kir_shared_store(b, narrow, thread, kir_extract(b, loaded, 1));
    kir_barrier(b);
    words[0] = kir_extract(b, kir_shared_load(b, wide, mirror), 3);
    words[1] = kir_shared_load_word(b, wide, kir_opk(b, KIR_MUL, mirror, 3));
    words[2] = kir_shared_load(b, narrow, mirror);
    words[3] = kir_shared_load_word(b, narrow, thread);
    kir_store(b, 1, thread, kir_vector(b, words, 4));
    const uint32_t *in = random_words(g, 4 * THREADS);
    const uint32_t *results = run(g, b, in, 16 * THREADS, 4 * THREADS, 1);
    for (int t = 0, m = THREADS - 1; t < THREADS; t++, m--) {
        const uint32_t expected[] = {in[4 * m + 3], in[3 * m], in[4 * m + 1], in[4 * t + 1]};
        assert_memory_equal(&results[4 * t], expected, sizeof expected);
    }
}

/* ---- Subgroups ---- */

static void shuffles_stay_within_numbered_subgroups(void **state)
{
    gpu *g = *state;
    uint32_t size = g->limits->subgroup_size;
    if (!size) {
        print_message("skipped: the device has no subgroups\n");
        return;
    }
    for (uint32_t subgroups = 1; subgroups <= 3; subgroups += 2) {
        kir_builder *b = new_subgroup_builder(g, subgroups);
        kir_val thread = kir_thread_index(b), sum = kir_op1(b, KIR_UINT_TO_FLOAT, thread);
        for (uint32_t mask = 1; mask < size; mask *= 2)
            sum = kir_op2(b, KIR_FADD, sum, kir_shuffle_xor(b, sum, mask));
        kir_val other = kir_shuffle_xor(b, thread, size - 1);
        kir_val words[] = {kir_op1(b, KIR_FLOAT_TO_UINT, sum), other, kir_subgroup_index(b),
                           thread};
        kir_store(b, 1, thread, kir_vector(b, words, 4));
        const uint32_t *results = run(g, b, NULL, 0, 4 * subgroups * size, 1);
        for (uint32_t t = 0; t < subgroups * size; t++) {
            const uint32_t expected[] = {t / size * size * size + size * (size - 1) / 2,
                                         t ^ (size - 1), t / size, t};
            assert_memory_equal(&results[4 * t], expected, sizeof expected);
        }
    }
}

/* Operands are cut from a square of halves, and each subgroup has a square of floats for its sum.
 */
enum { SIDE = 64, SUBGROUPS = 2, HALVES = SIDE * SIDE, SUMS = SUBGROUPS * SIDE * SIDE / 2 };

/* Subgroup s multiplies the matrices that start at row s and at row 2, twice over. */
static kir_builder *build_product(gpu *g, bool a_by_columns, bool b_by_columns)
{
    kir_builder *b = new_subgroup_builder(g, SUBGROUPS);
    kir_val thread = kir_thread_index(b), subgroup = kir_subgroup_index(b);
    kir_val threads = kir_word(b, SUBGROUPS * g->limits->subgroup_size);
    kir_shared halves = kir_shared_array(b, 4, HALVES / 8), sums = kir_shared_array(b, 4, SUMS / 4);
    KIR_FOR (b, i, thread, kir_word(b, HALVES / 8), threads)
        kir_shared_store(b, halves, i, kir_load(b, 0, i, 4));
    kir_barrier(b);
    /* It changes nothing, but an atomic must be valid beside matrices. */
    kir_atomic(b, KIR_OR, 0, kir_word(b, 0), kir_word(b, 0));
    kir_var sum = kir_local(b, kir_zero(b, KIR_MATRIX_SUM));
    KIR_FOR (b, i, kir_word(b, 0), kir_word(b, 2), kir_word(b, 1)) {
        kir_val start = kir_opk(b, KIR_MUL, subgroup, SIDE / 8);
        kir_val x = kir_matrix_load(b, KIR_MATRIX_A, halves, start, SIDE / 8, a_by_columns);
        start = kir_word(b, 2 * SIDE / 8);
        kir_val y = kir_matrix_load(b, KIR_MATRIX_B, halves, start, SIDE / 8, b_by_columns);
        kir_set(b, sum, kir_matrix_mul_add(b, x, y, kir_get(b, sum)));
    }
    kir_val start = kir_opk(b, KIR_MUL, subgroup, SUMS / SUBGROUPS / 4);
    kir_matrix_store(b, sums, start, SIDE / 4, kir_get(b, sum));
    kir_barrier(b);
    KIR_FOR (b, i, thread, kir_word(b, SUMS / 4), threads)
        kir_store(b, 1, i, kir_shared_load(b, sums, i));
    return b;
}

static float element(const uint16_t *matrix, bool by_columns, uint32_t row, uint32_t column)
{
    return ig_half_to_float(matrix[by_columns ? column * SIDE + row : row * SIDE + column]);
}

static void matrices_multiply_in_every_layout(void **state)
{
    gpu *g = *state;
    const ig_limits *l = g->limits;
    if (!l->mma_m) {
        print_message("skipped: the device has no matrix units\n");
        return;
    }
    uint16_t halves[HALVES];
    uint64_t seed = 4;
    for (int i = 0; i < HALVES; i++)
        halves[i] = ig_float_to_half((float)(random_word(&seed) % 17) - 8);
    for (int layouts = 0; layouts < 4; layouts++) {
        kir_builder *b = build_product(g, layouts & 1, layouts & 2);
        const uint32_t *results = run(g, b, halves, sizeof halves, SUMS, 1);
        for (uint32_t n = 0; n < SUBGROUPS * l->mma_m * l->mma_n; n++) {
            uint32_t s = n % SUBGROUPS, row = n / SUBGROUPS / l->mma_n;
            uint32_t column = n / SUBGROUPS % l->mma_n;
            float expected = 0;
            for (uint32_t k = 0; k < l->mma_k; k++)
                expected += 2 * element(halves + s * SIDE, layouts & 1, row, k) *
                            element(halves + 2 * SIDE, layouts & 2, k, column);
            assert_true(ig_bits_float(results[s * SUMS / SUBGROUPS + row * SIDE + column]) ==
                        expected);
        }
    }
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(words_and_bools_are_exact),
        cmocka_unit_test(floats_agree_with_c),
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(sums_are_not_reassociated),
        cmocka_unit_test(loops_branches_and_locals_nest),
        cmocka_unit_test(groups_are_numbered_on_three_axes),
        cmocka_unit_test(parameters_arrive_however_many),
        cmocka_unit_test(a_binding_is_accessed_at_every_size),
        cmocka_unit_test(atomics_combine_every_thread),
        cmocka_unit_test(shared_memory_passes_values_across_a_barrier),
        cmocka_unit_test(shuffles_stay_within_numbered_subgroups),
        cmocka_unit_test(matrices_multiply_in_every_layout),
    };
    return gpu_run_tests(tests, IG_COUNT(tests));
}
