/* A check of the things that differ between GPUs and compilers, and would otherwise give
 * wrong answers in silence: barriers, float16, infinities, and how threads fall into subgroups. */
#include "devices/probe.h"

#include <math.h>

#include "base/type.h"
#include "emit/msl.h"

enum {
    THREADS = 64,
    SIDE = IG_MSL_MATRIX_SIDE,
    VECTORS_PER_ROW = SIDE / 4, /* of a matmul's result */
    CHECKS = 4
};

static const char *const check_names[CHECKS] = {"shared memory", "special floats", "shuffles",
                                                "matrices"};

typedef struct probe {
    ig_device *device;
    ig_arena arena;
    const kir_kernel *code;
    ig_span memory;
    ig_kernel *kernel;
    ig_commands *commands;
} probe;

/* The input is a matrix of float16 with a row for each thread. */
static float input_element(uint32_t row, uint32_t column)
{
    return (float)((row * 5 + column * 3) % 17);
}

/* Other shapes of matrices are left to the rest of the self-test. */
static bool tests_matrices(const ig_limits *l)
{
    return l->mma_m == SIDE && l->mma_n == SIDE && l->mma_k == SIDE &&
           l->subgroup_size == IG_MSL_SIMD_WIDTH;
}

static bool tests_shuffles(const ig_limits *l)
{
    return l->subgroup_size > 0 && l->subgroup_size <= THREADS;
}

/* Subgroup s multiplies rows 8s to 8s + 7 by the transpose of the first eight. Thread t returns
 * element 2t of the results. */
static kir_val build_matmul(kir_builder *b, kir_shared rows)
{
    kir_val subgroup = kir_subgroup_index(b);
    kir_shared accumulators =
        kir_shared_array(b, 4, THREADS / IG_MSL_SIMD_WIDTH * SIDE * VECTORS_PER_ROW);
    kir_val x =
        kir_matrix_load(b, KIR_MATRIX_A, rows, kir_opk(b, KIR_MUL, subgroup, SIDE), 1, false);
    kir_val y = kir_matrix_load(b, KIR_MATRIX_B, rows, kir_word(b, 0), 1, true);
    kir_val result = kir_matrix_mul_add(b, x, y, kir_zero(b, KIR_MATRIX_SUM));
    kir_matrix_store(b, accumulators, kir_opk(b, KIR_MUL, subgroup, SIDE * VECTORS_PER_ROW),
                     VECTORS_PER_ROW, result);
    kir_barrier(b);
    return kir_shared_load_word(b, accumulators, kir_opk(b, KIR_MUL, kir_thread_index(b), 2));
}

/* Each thread overwrites its row with one answer for each check. */
static void build_kernel(void *context)
{
    probe *t = context;
    const ig_limits *l = &t->device->properties.limits;
    kir_builder *b = kir_create(&t->arena, &(kir_config){.threads = THREADS,
                                                         .subgroup_size = l->subgroup_size,
                                                         .mma_m = l->mma_m,
                                                         .mma_n = l->mma_n,
                                                         .mma_k = l->mma_k,
                                                         .binding_count = 1});
    kir_val thread = kir_thread_index(b), answers[CHECKS];
    kir_shared rows = kir_shared_array(b, 4, THREADS);
    kir_shared_store(b, rows, thread, kir_load(b, 0, thread, 4));
    kir_barrier(b);
    kir_val mirror = kir_shared_load(b, rows, kir_opk(b, KIR_XOR, thread, THREADS - 1));
    answers[0] =
        kir_op1(b, KIR_FLOAT_TO_BITS, kir_op1(b, KIR_HIGH_HALF, kir_extract(b, mirror, 0)));
    kir_val infinity = kir_op1(b, KIR_BITS_TO_FLOAT, kir_param(b, 0));
    kir_val is_nan = kir_op1(b, KIR_IS_NAN, kir_op2(b, KIR_FSUB, infinity, infinity));
    answers[1] = kir_select(b, is_nan, kir_word(b, 1), kir_word(b, 0));
    answers[2] = tests_shuffles(l) ? kir_shuffle_xor(b, thread, l->subgroup_size - 1) : thread;
    answers[3] = tests_matrices(l) ? build_matmul(b, rows) : kir_word(b, 0);
    kir_store(b, 0, thread, kir_vector(b, answers, CHECKS));
    t->code = kir_finish(b);
}

static ingot_status check_answers(const ig_limits *limits, uint32_t thread, const uint32_t *answers,
                                  ingot_error *error)
{
    float sum = 0;
    for (uint32_t k = 0; tests_matrices(limits) && k < SIDE; k++)
        sum += input_element(2 * thread / SIDE, k) * input_element(2 * thread % SIDE, k);
    const uint32_t expected[CHECKS] = {
        ig_float_bits(input_element(THREADS - 1 - thread, 1)), 1,
        tests_shuffles(limits) ? thread ^ (limits->subgroup_size - 1) : thread, ig_float_bits(sum)};
    for (int i = 0; i < CHECKS; i++) {
        if (answers[i] != expected[i])
            return ig_fail(error, INGOT_DEVICE_ERROR, "%s gave %#x in thread %u, not %#x",
                           check_names[i], answers[i], thread, expected[i]);
    }
    return INGOT_OK;
}

static ingot_status run_probe(probe *t, ingot_error *error)
{
    ig_device *device = t->device;
    uint16_t halves[THREADS][SIDE];
    uint32_t answers[THREADS][CHECKS], infinity = ig_float_bits(INFINITY);
    for (uint32_t i = 0; i < THREADS * SIDE; i++)
        halves[i / SIDE][i % SIDE] = ig_float_to_half(input_element(i / SIDE, i % SIDE));
    t->memory.bytes = sizeof halves;
    IG_TRY(ig_protect(&t->arena, build_kernel, t, error));
    IG_TRY(device->ops->compile(device, &t->code, 1, &t->kernel, error));
    IG_TRY(device->ops->buffer_create(device, t->memory.bytes, IG_MEMORY_HOST, &t->memory.buffer,
                                      error));
    IG_TRY(device->ops->write(device, t->memory, halves, error));
    ig_step step = {.kernel = t->kernel,
                    .bindings = &t->memory,
                    .binding_count = 1,
                    .params = &infinity,
                    .param_count = 1,
                    .groups = {1, 1, 1}};
    IG_TRY(device->ops->record(device, &(ig_recording){.steps = &step, .count = 1}, &t->commands,
                               error));
    IG_TRY(device->ops->submit(device, t->commands, error));
    IG_TRY(device->ops->wait(device, t->commands, error));
    IG_TRY(device->ops->read(device, t->memory, answers, error));
    for (uint32_t thread = 0; thread < THREADS; thread++)
        IG_TRY(check_answers(&device->properties.limits, thread, answers[thread], error));
    return INGOT_OK;
}

ingot_status ig_device_probe(ig_device *device, ingot_error *error)
{
    probe t = {.device = device};
    ingot_status status = run_probe(&t, error);
    if (t.commands)
        device->ops->commands_destroy(device, t.commands);
    if (t.memory.buffer)
        device->ops->buffer_destroy(device, t.memory.buffer);
    if (t.kernel)
        device->ops->kernel_destroy(device, t.kernel);
    ig_arena_free(&t.arena);
    if (status != INGOT_OK)
        ig_error_context(error, "%s failed its self-test", device->properties.name);
    return status;
}
