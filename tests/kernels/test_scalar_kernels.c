/* Every element-wise operation and cast, run on each GPU driver and compared with the host's. */
#include <float.h>
#include <math.h>

#include "gpu.h"
#include "kernels/scalar.h"
#include "words.h"

enum { CASE_COUNT = 1 << 14, THREADS = 64, MAX_JOBS = 128 };

/* One operation of a kernel. It may have a constant in place of one operand, or one operand twice.
 */
typedef struct job {
    ig_op op;
    ingot_type to;
    bool has_constant, has_twins;
    int position;
    ig_scalar constant;
} job;

typedef struct trial {
    gpu *g;
    ingot_type type;
    ig_scalar operands[CASE_COUNT][2];
    job jobs[MAX_JOBS];
    size_t job_count;
} trial;

/* ---- Operands ---- */

static const float special_floats[] = {
    0, INFINITY, NAN, 1, 2, 3, 4, 0.5F, 1.5F, 2.5F, 41, 0.1F, 1e-10F, 1e10F, 1e-30F, 1e30F, FLT_MIN,
    FLT_MAX, 1e-40F, 0x1p127F, 0x1.000002p0F, 0x1.fffffep-1F,
    /* where the approximations change over, overflow, or come closest to a multiple of pi / 2 */
    0.625F, 0.75F, 0.785398163F, 1.57079633F, 3.14159265F, 44, 87.3F, 88.7F, 88.8F, 1000,
    0x1.f37c8ap95F,
    /* the edges of narrower floats, and of integers */
    65504, 65519.99F, 65520, 0x1p-25F, 0x1.8p-24F, 0x1.002p0F, 0x1.006p0F, 0x1.01p0F, 0x1.03p0F,
    255.5F, 0x1p23F, 0x1.000002p23F, 0x1p31F, 0x1.fffffep30F, 0x1p32F, 0x1p63F, 0x1p64F};

static const uint64_t special_integers[] = {
    0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 128, 255, 32768, 65519, 65520, INT32_MAX, 0x80000000,
    UINT32_MAX, 0x100000000, 0x100000001, INT64_MAX, 0x8000000000000000,
    /* at or just past a tie, for float32 and for bfloat16 */
    0x1000001, 0x40400001, 0x4000004000000000, 0x4000004000000001, 0x4040000000000001};

static uint64_t random_bits(uint64_t *state)
{
    uint64_t high = random_word(state);
    return high << 32 | random_word(state);
}

static double uniform(uint64_t *state)
{
    return (double)(random_bits(state) >> 11) * 0x1p-52 - 1;
}

/* Each special value is followed by its negative. */
static ig_scalar special_value(ingot_type type, size_t index)
{
    if (type == INGOT_FLOAT32)
        return (ig_scalar){.real =
                               index % 2 ? -special_floats[index / 2] : special_floats[index / 2]};
    uint64_t x = special_integers[index / 2];
    return ig_scalar_cast(INGOT_INT64, type,
                          (ig_scalar){.integer = (int64_t)(index % 2 ? 0 - x : x)});
}

static void random_floats(uint64_t *state, double pair[2])
{
    pair[0] = uniform(state);
    pair[1] = uniform(state);
    switch (random_word(state) % 8) {
    case 0: /* any bits */
        pair[0] = ig_bits_float(random_word(state));
        pair[1] = ig_bits_float(random_word(state));
        break;
    case 1: /* a power close to overflow or underflow */
        pair[0] = (float)(1 + pair[0] * exp2(-20 * fabs(uniform(state))));
        pair[1] *= 127 / log2(pair[0]);
        break;
    case 2: /* a whole quotient */
        pair[1] = round(pair[1] * 4000);
        pair[0] = round(pair[0] * 4000) * pair[1];
        break;
    case 3:
        pair[0] *= 100;
        pair[1] = round(pair[1] * 12);
        break;
    case 4:
        pair[0] *= exp2(uniform(state) * 30);
        break;
    default:
        pair[0] *= 4;
        pair[1] *= 4;
    }
}

/* Every pair of special values, then random ones. */
static void choose_operands(trial *t)
{
    bool is_float = t->type == INGOT_FLOAT32;
    size_t specials = 2 * (is_float ? IG_COUNT(special_floats) : IG_COUNT(special_integers));
    uint64_t state = t->type;
    for (size_t i = 0; i < CASE_COUNT; i++) {
        double reals[2];
        random_floats(&state, reals);
        for (int k = 0; k < 2; k++) {
            uint64_t bits = random_bits(&state), shift = random_word(&state) % 64;
            ig_scalar integer = {.integer = (int64_t)bits >> shift};
            t->operands[i][k] = i < specials * specials
                                    ? special_value(t->type, k ? i % specials : i / specials)
                                : is_float ? (ig_scalar){.real = (float)reals[k]}
                                           : ig_scalar_cast(INGOT_INT64, t->type, integer);
        }
    }
}

/* ---- The kernel. Every operand and result takes two words. ---- */

static uint64_t encode(ingot_type type, ig_scalar x)
{
    return ig_type_is_float(type) ? ig_float_bits((float)x.real) : (uint64_t)x.integer;
}

static ig_scalar decode(ingot_type type, uint64_t bits)
{
    if (ig_type_is_float(type))
        return (ig_scalar){.real = ig_bits_float((uint32_t)bits)};
    return ig_scalar_cast(INGOT_INT64, ig_compute_type(type),
                          (ig_scalar){.integer = (int64_t)bits});
}

static ig_reg load_operand(kir_builder *b, ingot_type type, kir_val index)
{
    kir_val pair = kir_load(b, 0, index, 2), low = kir_extract(b, pair, 0);
    if (ingot_type_size(type) == 8)
        return (ig_reg){low, kir_extract(b, pair, 1)};
    if (type == INGOT_BOOL)
        return (ig_reg){.low = kir_opk(b, KIR_EQ, low, 1)};
    return (ig_reg){.low = type == INGOT_FLOAT32 ? kir_op1(b, KIR_BITS_TO_FLOAT, low) : low};
}

static void store_result(kir_builder *b, kir_val index, ig_reg x)
{
    kir_val words[2] = {as_word(b, x.low), x.high.id ? x.high : kir_word(b, 0)};
    kir_store(b, 1, index, kir_vector(b, words, 2));
}

static ig_reg generate_job(kir_builder *b, ingot_type type, const job *j, const ig_reg *operands)
{
    ig_reg args[3] = {operands[0], operands[!j->has_twins]};
    if (j->has_constant)
        args[j->position] = ig_gen_literal(b, type, j->constant);
    if (j->op == IG_OP_CAST)
        return ig_gen_cast(b, type, j->to, args[0]);
    if (j->op == IG_OP_WHERE) {
        args[2] = args[0];
        args[0] = ig_gen_op(b, IG_OP_LT, type, operands);
    }
    return ig_gen_op(b, j->op, type, args);
}

static kir_builder *generate(trial *t)
{
    kir_builder *b =
        kir_create(&t->g->arena, &(kir_config){.threads = THREADS, .binding_count = 2});
    kir_val index = kir_mad(b, kir_group_index(b, 0), THREADS, kir_thread_index(b));
    ig_reg operands[2];
    for (uint32_t k = 0; k < 2; k++)
        operands[k] = load_operand(b, t->type, kir_mad(b, index, 2, kir_word(b, k)));
    for (uint32_t i = 0; i < t->job_count; i++)
        store_result(b, kir_opk(b, KIR_ADD, index, i * CASE_COUNT),
                     generate_job(b, t->type, &t->jobs[i], operands));
    return b;
}

/* ---- Judging ---- */

static ig_scalar expected_result(ingot_type type, const job *j, const ig_scalar *operands)
{
    if (j->op == IG_OP_CAST)
        return ig_scalar_cast(type, j->to, operands[0]);
    if (j->op != IG_OP_WHERE)
        return ig_scalar_apply(j->op, type, operands);
    ig_scalar args[] = {ig_scalar_apply(IG_OP_LT, type, operands), operands[1], operands[0]};
    return ig_scalar_apply(IG_OP_WHERE, type, args);
}

static double allowed_ulps(ig_op op, const ig_scalar *operands, double expected)
{
    if (op == IG_OP_DIV && expected == floor(expected) && fabs(expected) < 0x1p12 &&
        expected * operands[1].real == operands[0].real)
        return 0;
    if (op == IG_OP_POW)
        return 6;
    return ig_op_is_cheap(op) || op == IG_OP_REM ? 0 : 4;
}

static bool agrees(ingot_type type, const job *j, const ig_scalar *operands, ig_scalar actual)
{
    ig_scalar expected = expected_result(type, j, operands);
    if (!ig_type_is_float(j->to))
        return actual.integer == expected.integer;
    double x = actual.real, y = expected.real;
    if (isnan(x) || isnan(y))
        return isnan(x) && isnan(y);
    if (x == 0 && y == 0 && j->op != IG_OP_MIN && j->op != IG_OP_MAX && signbit(x) != signbit(y))
        return false;
    if (x == y || (fabs(x) < FLT_MIN && fabs(y) <= FLT_MIN)) /* subnormals may count as zero */
        return true;
    double ulp = ldexp(1, ilogb(fmax(fabs(y), FLT_MIN)) - 23);
    return isfinite(y) && fabs(x - y) <= allowed_ulps(j->op, operands, y) * ulp;
}

/* A device may take either subnormal operand for zero. */
static bool agrees_after_flushing(ingot_type type, const job *j, const ig_scalar *operands,
                                  ig_scalar actual)
{
    for (unsigned flushed = 0; flushed < (type == INGOT_FLOAT32 ? 4 : 1); flushed++) {
        ig_scalar seen[2] = {operands[0], operands[1]};
        for (int k = 0; k < 2; k++) {
            if (flushed >> k & 1 && fabs(seen[k].real) < FLT_MIN)
                seen[k].real = copysign(0, seen[k].real);
        }
        if (agrees(type, j, seen, actual))
            return true;
    }
    return false;
}

static const char *show(trial *t, ingot_type type, ig_scalar x)
{
    return ig_type_is_float(type) ? ig_format(&t->g->arena, "%.9g", x.real)
                                  : ig_format(&t->g->arena, "%" PRId64, x.integer);
}

static size_t count_mistakes(trial *t, const job *j, const uint64_t *results)
{
    size_t mistakes = 0;
    for (size_t i = 0; i < CASE_COUNT; i++) {
        ig_scalar operands[2] = {t->operands[i][0], t->operands[i][!j->has_twins]};
        if (j->has_constant)
            operands[j->position] = j->constant;
        ig_scalar actual = decode(j->to, results[i]);
        if (!agrees_after_flushing(t->type, j, operands, actual) && mistakes++ < 3)
            print_error("%s %s(%s, %s) gave %s %s, not %s\n", ingot_type_name(t->type),
                        ig_op_name(j->op), show(t, t->type, operands[0]),
                        show(t, t->type, operands[1]), ingot_type_name(j->to),
                        show(t, j->to, actual),
                        show(t, j->to, expected_result(t->type, j, operands)));
    }
    return mistakes;
}

/* ---- Tests ---- */

static trial *start_trial(void **state, ingot_type type)
{
    gpu *g = *state;
    trial *t = IG_NEW(&g->arena, trial, 1);
    t->g = g;
    t->type = type;
    choose_operands(t);
    return t;
}

static job *add_job(trial *t, ig_op op)
{
    assert_true(t->job_count < MAX_JOBS);
    t->jobs[t->job_count] = (job){op, .to = ig_op_gives_bool(op) ? INGOT_BOOL : t->type};
    return &t->jobs[t->job_count++];
}

static void add_job_with_constant(trial *t, ig_op op, int position, double constant)
{
    job *j = add_job(t, op);
    j->has_constant = true;
    j->position = position;
    j->constant = ig_scalar_cast(INGOT_FLOAT64, t->type, (ig_scalar){.real = constant});
}

static void finish_trial(trial *t)
{
    uint64_t *words = IG_NEW(&t->g->arena, uint64_t, 2 * CASE_COUNT);
    for (size_t i = 0; i < 2 * (size_t)CASE_COUNT; i++)
        words[i] = encode(t->type, t->operands[i / 2][i % 2]);
    ig_span spans[] = {gpu_buffer(t->g, words, 2 * sizeof *words * CASE_COUNT),
                       gpu_buffer(t->g, NULL, t->job_count * CASE_COUNT * sizeof *words)};
    ig_step step = gpu_step(t->g, generate(t), spans, NULL);
    step.groups[0] = CASE_COUNT / THREADS;
    gpu_run(t->g, step);
    const uint64_t *results = gpu_read(t->g, spans[1]);
    size_t mistakes = 0;
    for (size_t i = 0; i < t->job_count; i++)
        mistakes += count_mistakes(t, &t->jobs[i], results + i * CASE_COUNT);
    assert_int_equal(mistakes, 0);
}

static void every_operation_and_cast(void **state)
{
    for (ingot_type type = INGOT_FLOAT32; type <= INGOT_UINT64; type++) {
        if (type != ig_compute_type(type) || type == INGOT_FLOAT64)
            continue;
        trial *t = start_trial(state, type);
        for (ig_op op = 0; op < IG_OP_COUNT; op++) {
            if (op != IG_OP_CAST && ig_op_accepts(op, type))
                add_job(t, op);
        }
        for (ingot_type to = INGOT_FLOAT32; to <= INGOT_UINT64; to++) {
            if (to != INGOT_FLOAT64)
                add_job(t, IG_OP_CAST)->to = to;
        }
        finish_trial(t);
    }
}

static void floats_with_a_constant(void **state)
{
    static const double constants[] = {0,   -0.0, 1,  -1,   2,    -2,       3,  4,
                                       0.5, -0.5, 41, -0.1, 1e38, INFINITY, NAN};
    static const ig_op ops[] = {IG_OP_ADD, IG_OP_SUB, IG_OP_MUL, IG_OP_DIV,
                                IG_OP_POW, IG_OP_MIN, IG_OP_MAX, IG_OP_LE};
    for (int position = 0; position < 2; position++) {
        trial *t = start_trial(state, INGOT_FLOAT32);
        for (size_t i = 0; i < IG_COUNT(ops) * IG_COUNT(constants); i++)
            add_job_with_constant(t, ops[i / IG_COUNT(constants)], position,
                                  constants[i % IG_COUNT(constants)]);
        finish_trial(t);
    }
}

/* Drivers like to fold x - x and x / x. */
static void floats_with_themselves(void **state)
{
    trial *t = start_trial(state, INGOT_FLOAT32);
    for (ig_op op = 0; op < IG_OP_COUNT; op++) {
        if (ig_op_arity(op) == 2 && ig_op_accepts(op, t->type))
            add_job(t, op)->has_twins = true;
    }
    finish_trial(t);
}

static void wide_integers_with_a_constant(void **state)
{
    static const double constants[] = {0, -1, 2, 7, 40, 0x1p32};
    static const ig_op ops[] = {IG_OP_MUL, IG_OP_DIV, IG_OP_REM, IG_OP_POW, IG_OP_SHL, IG_OP_SHR};
    trial *t = start_trial(state, INGOT_INT64);
    for (size_t i = 0; i < IG_COUNT(ops) * IG_COUNT(constants); i++)
        add_job_with_constant(t, ops[i / IG_COUNT(constants)], 1,
                              constants[i % IG_COUNT(constants)]);
    finish_trial(t);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_and_cast),
        cmocka_unit_test(floats_with_a_constant),
        cmocka_unit_test(floats_with_themselves),
        cmocka_unit_test(wide_integers_with_a_constant),
    };
    return gpu_run_tests(tests, IG_COUNT(tests));
}
