/* What devices/device.h promises, of each GPU driver. */
#include <pthread.h>
#include <sched.h>

#include "gpu.h"
#include "words.h"

enum { THREADS = 32, WORD_BYTES = 4 * THREADS };

/* Sets each word to three times itself plus the parameter, so the order of steps shows. */
static kir_builder *build_update(gpu *g, kir_config config)
{
    kir_builder *b = kir_create(&g->arena, &config);
    kir_val at = kir_thread_index(b);
    kir_store(b, 0, at, kir_mad(b, kir_load(b, 0, at, 1), 3, kir_param(b, 0)));
    return b;
}

static ig_step update_step(gpu *g, ig_span words, uint32_t term)
{
    return gpu_step(g, build_update(g, (kir_config){THREADS, .binding_count = 1}), &words, &term);
}

static uint32_t first_word(gpu *g, ig_span span)
{
    return *(uint32_t *)gpu_read(g, span);
}

static void assert_fails(gpu *g, ingot_status actual, ingot_status expected, const char *reason)
{
    assert_int_equal(actual, expected);
    if (!strstr(g->error.message, reason))
        fail_msg("expected \"%s\" in \"%s\"", reason, g->error.message);
}

static void devices_are_listed_and_opened_by_number(void **state)
{
    gpu *g = *state;
    ig_device_properties properties[IG_MAX_DEVICES];
    size_t count;
    assert_int_equal(g->driver->list(properties, &count, NULL), INGOT_OK);
    ig_device *device;
    int opened;
    assert_int_equal(g->driver->open((int)count - 1, &g->config, &device, &opened, NULL), INGOT_OK);
    assert_int_equal(opened, count - 1);
    assert_string_equal(device->properties.name, properties[opened].name);
    device->ops->destroy(device);
    assert_fails(g, g->driver->open((int)count, &g->config, &device, &opened, &g->error),
                 INGOT_DEVICE_UNAVAILABLE, "there is no device");
}

static void transfers_take_any_offset_and_size(void **state)
{
    enum { BYTES = (11 << 20) + 3 }; /* more than is staged at once */
    gpu *g = *state;
    uint8_t *expected = IG_NEW(&g->arena, uint8_t, BYTES),
            *noise = IG_NEW(&g->arena, uint8_t, BYTES);
    uint64_t seed = 1;
    for (size_t i = 0; i < BYTES; i++)
        noise[i] = (uint8_t)random_word(&seed);
    for (ig_memory memory = IG_MEMORY_DEVICE; memory <= IG_MEMORY_HOST; memory++) {
        ig_span whole = gpu_buffer_in(g, memory, noise, BYTES);
        memcpy(expected, noise, BYTES);
        for (int i = 0; i < 100; i++) {
            ig_span part = {whole.buffer, .bytes = awkward_word(&seed) % (i % 10 ? 5000 : BYTES)};
            part.offset = awkward_word(&seed) % (BYTES - part.bytes + 1);
            if (i % 13 == 0) {
                assert_true(!memcmp(gpu_read(g, part), expected + part.offset, part.bytes));
                continue;
            }
            memcpy(expected + part.offset, noise + BYTES - part.bytes, part.bytes);
            GPU_CALL(g, write, part, expected + part.offset);
        }
        assert_true(!memcmp(gpu_read(g, whole), expected, BYTES));
    }
}

static void a_wide_load_may_cover_a_bindings_last_bytes(void **state)
{
    gpu *g = *state;
    uint8_t bytes[IG_ALIGNMENT + 17] = {[IG_ALIGNMENT + 16] = 42};
    ig_span in = gpu_buffer(g, bytes, sizeof bytes), out = gpu_buffer(g, NULL, 16);
    kir_builder *b = kir_create(&g->arena, &(kir_config){1, .binding_count = 2});
    kir_store(b, 1, kir_word(b, 0), kir_load(b, 0, kir_word(b, 1), 4));
    gpu_run(g, gpu_step(g, b, (ig_span[]){{in.buffer, IG_ALIGNMENT, 17}, out}, NULL));
    assert_int_equal(first_word(g, out) & 0xff, 42);
}

static void steps_run_in_order_however_they_are_submitted(void **state)
{
    enum { STEPS = 20 };
    static const uint64_t works[] = {1, 1ULL << 33, 1ULL << 60};
    gpu *g = *state;
    ig_span words = gpu_buffer_in(g, IG_MEMORY_HOST, NULL, WORD_BYTES);
    ig_step first = update_step(g, words, 0), steps[STEPS];
    uint32_t terms[STEPS], expected = 0;
    for (size_t round = 0; round < 2 * IG_COUNT(works); round++) {
        bool is_timed = round % 2;
        for (uint32_t i = 0; i < STEPS; i++) {
            terms[i] = i;
            steps[i] = first;
            steps[i].params = &terms[i];
            steps[i].work = works[round / 2];
        }
        ig_commands *commands = gpu_record(g, steps, STEPS, is_timed);
        memset(terms, 0, sizeof terms); /* they need not outlive the recording */
        for (int replay = 0; replay < 3; replay++) {
            gpu_replay(g, commands);
            for (uint32_t i = 0; i < STEPS; i++)
                expected = expected * 3 + i;
            assert_int_equal(first_word(g, words), expected);
        }
    }
}

static void polling_alone_sees_a_submission_finish(void **state)
{
    gpu *g = *state;
    ig_span words = gpu_buffer(g, (const char[WORD_BYTES]){0}, WORD_BYTES);
    ig_step step = update_step(g, words, 7);
    ig_commands *commands = gpu_record(g, &step, 1, false);
    GPU_CALL(g, submit, commands);
    while (!g->ops->has_finished(g->device, commands))
        sched_yield();
    GPU_CALL(g, wait, commands);
    assert_int_equal(first_word(g, words), 7);
}

static void each_timed_step_gets_a_time(void **state)
{
    gpu *g = *state;
    ig_step step = update_step(g, gpu_buffer(g, NULL, WORD_BYTES), 1);
    ig_commands *commands = gpu_record(g, (ig_step[]){step, step}, 2, true);
    gpu_replay(g, commands);
    double microseconds[] = {-1, -1, -1};
    GPU_CALL(g, read_times, commands, microseconds);
    assert_true(microseconds[0] >= 0 && microseconds[1] >= 0 && microseconds[2] == -1);
}

static void transfers_are_ordered_with_running_commands(void **state)
{
    gpu *g = *state;
    ig_span words = gpu_buffer(g, NULL, WORD_BYTES), first = {words.buffer, 0, 4};
    ig_step step = update_step(g, words, 1);
    ig_commands *commands = gpu_record(g, &step, 1, false);
    for (uint32_t i = 0; i < 20; i++) {
        GPU_CALL(g, write, first, &i);
        GPU_CALL(g, submit, commands);
        if (i % 2)
            GPU_CALL(g, write, first, &i);
        assert_int_equal(first_word(g, first), i % 2 ? i : 3 * i + 1);
        GPU_CALL(g, wait, commands);
    }
}

typedef struct client {
    ig_device *device;
    ig_step step;
    pthread_t thread;
    bool is_right;
} client;

/* cmocka's assertions work only on the main thread. */
static void *serve_client(void *context)
{
    client *c = context;
    ig_device *device = c->device;
    const ig_device_ops *ops = device->ops;
    ig_span first = {c->step.bindings[0].buffer, 0, 4};
    ig_commands *commands;
    if (ops->record(device, &(ig_recording){&c->step, .count = 1}, &commands, NULL) != INGOT_OK)
        return NULL;
    c->is_right = true;
    for (uint32_t i = 0, result; i < 50 && c->is_right; i++)
        c->is_right = ops->write(device, first, &i, NULL) == INGOT_OK &&
                      ops->submit(device, commands, NULL) == INGOT_OK &&
                      ops->wait(device, commands, NULL) == INGOT_OK &&
                      ops->read(device, first, &result, NULL) == INGOT_OK &&
                      result == 3 * i + c->step.params[0];
    ops->commands_destroy(device, commands);
    return NULL;
}

static void threads_share_a_device(void **state)
{
    gpu *g = *state;
    client clients[4];
    for (uint32_t i = 0; i < IG_COUNT(clients); i++)
        clients[i] =
            (client){g->device, .step = update_step(g, gpu_buffer(g, NULL, WORD_BYTES), i)};
    for (size_t i = 0; i < IG_COUNT(clients); i++)
        assert_int_equal(pthread_create(&clients[i].thread, NULL, serve_client, &clients[i]), 0);
    for (size_t i = 0; i < IG_COUNT(clients); i++)
        pthread_join(clients[i].thread, NULL);
    for (size_t i = 0; i < IG_COUNT(clients); i++)
        assert_true(clients[i].is_right);
}

/* Compiles it amid good kernels, none of which may leak. */
static void assert_refused(gpu *g, kir_builder *b, ingot_status status, const char *reason)
{
    const kir_kernel *code[6];
    ig_kernel *kernels[IG_COUNT(code)];
    for (uint32_t i = 0; i < IG_COUNT(code); i++)
        code[i] = kir_finish(i == 4 ? b : build_update(g, (kir_config){i + 1, .binding_count = 1}));
    assert_fails(g, g->ops->compile(g->device, code, IG_COUNT(code), kernels, &g->error), status,
                 reason);
}

static void kernels_beyond_the_limits_are_refused(void **state)
{
    gpu *g = *state;
    const ig_limits *limits = g->limits;
    assert_refused(g,
                   build_update(g, (kir_config){limits->max_invocations + 1, .binding_count = 1}),
                   INGOT_LIMIT_EXCEEDED, "threads in a workgroup");
    assert_refused(g, build_update(g, (kir_config){1, .binding_count = limits->max_bindings + 1}),
                   INGOT_LIMIT_EXCEEDED, "bindings");
    assert_refused(g, build_update(g, (kir_config){6, 3, .binding_count = 1}), INGOT_LIMIT_EXCEEDED,
                   "subgroup size");
    assert_refused(g, build_update(g, (kir_config){.threads = 1}), INGOT_DEVICE_ERROR, "malformed");
    kir_builder *b = build_update(g, (kir_config){1, .binding_count = 1});
    kir_shared array = kir_shared_array(b, 1, limits->max_shared_bytes / 4 + 1);
    kir_store(b, 0, kir_word(b, 0), kir_shared_load(b, array, kir_word(b, 0)));
    assert_refused(g, b, INGOT_LIMIT_EXCEEDED, "shared memory");
}

typedef enum loop_end { LITERAL, PARAMETER, CLAMPED_LOAD, LOOP_END_COUNT } loop_end;

/* Adds 200 to the first word, one at a time, `outer` times. The parameter is 3 * outer. */
static kir_builder *build_long_loop(gpu *g, loop_end kind, uint32_t outer)
{
    kir_builder *b = kir_create(&g->arena, &(kir_config){1, .binding_count = 1});
    kir_val zero = kir_word(b, 0), one = kir_word(b, 1);
    kir_val end = kind == LITERAL ? kir_word(b, outer) : kir_opk(b, KIR_UDIV, kir_param(b, 0), 3);
    if (kind == CLAMPED_LOAD)
        end = kir_op2(b, KIR_UMIN, end, kir_load(b, 0, one, 1));
    KIR_FOR (b, i, zero, end, one) {
        KIR_FOR (b, j, zero, kir_word(b, 200), one)
            kir_store(b, 0, zero, kir_add(b, kir_load(b, 0, zero, 1), one));
    }
    return b;
}

/* Some drivers cut long loops short. */
static void a_long_loop_finishes_or_is_refused(void **state)
{
    gpu *g = *state;
    for (loop_end kind = 0; kind < LOOP_END_COUNT; kind++) {
        for (uint32_t outer = 324; outer <= 325; outer++) {
            uint32_t param = 3 * outer, words[] = {0, 1000};
            ig_span count = gpu_buffer(g, words, sizeof words);
            ig_step step = gpu_step(g, build_long_loop(g, kind, outer), &count, &param);
            ig_commands *commands;
            ingot_status status =
                g->ops->record(g->device, &(ig_recording){&step, .count = 1}, &commands, &g->error);
            if (status != INGOT_OK && outer * 202 > 65535) {
                assert_fails(g, status, INGOT_LIMIT_EXCEEDED, "loops");
                continue;
            }
            assert_int_equal(status, INGOT_OK);
            g->ops->commands_destroy(g->device, commands);
            gpu_run(g, step);
            assert_int_equal(first_word(g, count), outer * 200);
        }
    }
}

static void buffers_and_grids_beyond_the_limits_are_refused(void **state)
{
    gpu *g = *state;
    ig_buffer *buffer;
    assert_fails(g,
                 g->ops->buffer_create(g->device, g->limits->max_buffer_bytes + 1, IG_MEMORY_DEVICE,
                                       &buffer, &g->error),
                 INGOT_LIMIT_EXCEEDED, "a buffer of");
    ig_step step = update_step(g, gpu_buffer(g, NULL, WORD_BYTES), 1);
    step.groups[1] = g->limits->max_groups + 1;
    ig_commands *commands;
    assert_fails(
        g, g->ops->record(g->device, &(ig_recording){&step, .count = 1}, &commands, &g->error),
        INGOT_LIMIT_EXCEEDED, "workgroups");
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_are_listed_and_opened_by_number),
        cmocka_unit_test(transfers_take_any_offset_and_size),
        cmocka_unit_test(a_wide_load_may_cover_a_bindings_last_bytes),
        cmocka_unit_test(steps_run_in_order_however_they_are_submitted),
        cmocka_unit_test(polling_alone_sees_a_submission_finish),
        cmocka_unit_test(each_timed_step_gets_a_time),
        cmocka_unit_test(transfers_are_ordered_with_running_commands),
        cmocka_unit_test(threads_share_a_device),
        cmocka_unit_test(kernels_beyond_the_limits_are_refused),
        cmocka_unit_test(a_long_loop_finishes_or_is_refused),
        cmocka_unit_test(buffers_and_grids_beyond_the_limits_are_refused),
    };
    return gpu_run_tests(tests, IG_COUNT(tests));
}
