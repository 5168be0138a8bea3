/* A small job that uses all of a device, for tests that make each call to a driver fail in turn. */
#ifndef TESTS_UNIT_FAILURES_H
#define TESTS_UNIT_FAILURES_H

#include <stdatomic.h>

#include "gpu.h"

/* More than any driver passes directly. */
enum { PARAMS = 100 };

/* A stand-in takes the driver's own arguments, so it can find this nowhere else. */
static atomic_int calls_before_failure;

static inline bool is_turn_to_fail(void)
{
    return atomic_fetch_sub(&calls_before_failure, 1) == 0;
}

/* Adds its parameters to a word. */
static inline const kir_kernel *build_kernel(ig_arena *arena)
{
    kir_builder *b = kir_create(arena, &(kir_config){1, .binding_count = 1});
    kir_val zero = kir_word(b, 0), sum = kir_load(b, 0, zero, 1);
    for (uint32_t tag = 0; tag < PARAMS; tag++)
        sum = kir_add(b, sum, kir_param(b, tag));
    kir_store(b, 0, zero, sum);
    return kir_finish(b);
}

typedef struct job {
    ig_memory memory;
    ig_span span;
    ig_kernel *kernel;
    ig_commands *commands;
    uint32_t word;
} job;

/* Two timed steps, each in a submission of its own. */
static inline ingot_status run_job(ig_device *device, const kir_kernel *code, job *j,
                                   ingot_error *error)
{
    const ig_device_ops *ops = device->ops;
    IG_TRY(ops->buffer_create(device, j->span.bytes, j->memory, &j->span.buffer, error));
    IG_TRY(ops->write(device, j->span, &j->word, error));
    IG_TRY(ops->compile(device, &code, 1, &j->kernel, error));
    const uint32_t params[PARAMS] = {1, [PARAMS - 1] = 20};
    ig_step step = {NULL, j->kernel, &j->span, 1, params, PARAMS, {1, 1, 1}, true, 1ULL << 60};
    ig_recording recording = {(ig_step[]){step, step}, 2, .is_timed = true};
    IG_TRY(ops->record(device, &recording, &j->commands, error));
    IG_TRY(ops->submit(device, j->commands, error));
    IG_TRY(ops->wait(device, j->commands, error));
    return ops->read(device, j->span, &j->word, error);
}

/* Returns whether the job ended before that call. */
static inline bool fail_one_call(gpu *g, ig_memory memory, int call)
{
    atomic_store(&calls_before_failure, call);
    job j = {memory, .span.bytes = sizeof j.word};
    ingot_status status = run_job(g->device, build_kernel(&g->arena), &j, &g->error);
    g->ops->commands_destroy(g->device, j.commands);
    g->ops->kernel_destroy(g->device, j.kernel);
    g->ops->buffer_destroy(g->device, j.span.buffer);
    if (atomic_load(&calls_before_failure) >= 0) {
        assert_int_equal(status, INGOT_OK);
        assert_int_equal(j.word, 42);
        return true;
    }
    assert_int_equal(status, INGOT_OUT_OF_MEMORY);
    assert_non_null(strstr(g->error.message, "out of device memory"));
    return false;
}

#endif
