/* Runs a list of tests on each GPU driver, with its own limits and with a phone's. The state of
 * each test is a `gpu`, which frees whatever the helpers here have made. */
#ifndef TESTS_UNIT_GPU_H
#define TESTS_UNIT_GPU_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "devices/device.h"
#include "runtime/program/profiles.h"

#if defined(METAL_STAND_IN) || defined(CUDA_STAND_IN)
#include <dlfcn.h>
#endif
#ifdef METAL_STAND_IN
#include "spirv_cross.h"
#endif

typedef struct gpu {
    const ig_driver *driver;
    ig_device_config config;
    ig_device *device;
    const ig_device_ops *ops;
    const ig_limits *limits;
    ig_arena arena;
    IG_LIST(ig_buffer *) buffers;
    IG_LIST(ig_kernel *) kernels;
    IG_LIST(ig_commands *) commands;
    ingot_error error;
} gpu;

/* Calls one of the device's functions, which must succeed. */
#define GPU_CALL(g, function, ...)                                                 \
    do {                                                                           \
        if ((g)->ops->function((g)->device, __VA_ARGS__, &(g)->error) != INGOT_OK) \
            fail_msg("%s", (g)->error.message);                                    \
    } while (0)

/* The same for a public call. `s` points to anything that has an `error`. */
#define MUST(s, function, ...)                              \
    do {                                                    \
        if (function(__VA_ARGS__, &(s)->error) != INGOT_OK) \
            fail_msg("%s", (s)->error.message);             \
    } while (0)

/* Zeros, if `data` is null. */
static inline ig_span gpu_buffer_in(gpu *g, ig_memory memory, const void *data, size_t bytes)
{
    ig_span span = {.bytes = bytes};
    GPU_CALL(g, buffer_create, bytes, memory, &span.buffer);
    IG_PUSH(&g->arena, g->buffers, span.buffer);
    GPU_CALL(g, write, span, data ? data : ig_alloc(&g->arena, bytes, 1));
    return span;
}

static inline ig_span gpu_buffer(gpu *g, const void *data, size_t bytes)
{
    return gpu_buffer_in(g, IG_MEMORY_DEVICE, data, bytes);
}

static inline void *gpu_read(gpu *g, ig_span span)
{
    void *data = ig_alloc(&g->arena, span.bytes, 1);
    GPU_CALL(g, read, span, data);
    return data;
}

/* The validator must be as new as the driver, if that has matrices. */
static inline void gpu_validate(gpu *g, const kir_kernel *code)
{
    if (g->device->properties.code.language != IG_SPIRV)
        return;
    ig_bytes module = ig_emit_code(&g->arena, g->device->properties.code, &code, 1);
    FILE *validator = popen("spirv-val --target-env vulkan1.1 -", "w");
    assert_non_null(validator);
    assert_int_equal(fwrite(module.data, 1, module.size, validator), module.size);
    assert_int_equal(pclose(validator), 0);
}

/* A step of one workgroup, whose parameters are `values` looked up by tag. */
static inline ig_step gpu_step(gpu *g, kir_builder *b, const ig_span *bindings,
                               const uint32_t *values)
{
    const kir_kernel *code = kir_finish(b);
    uint32_t *params = IG_NEW(&g->arena, uint32_t, code->param_count);
    for (uint32_t i = 0; values && i < code->param_count; i++)
        params[i] = values[code->param_tags[i]];
    ig_step step = {.bindings = IG_COPY(&g->arena, ig_span, bindings, code->config.binding_count),
                    .binding_count = code->config.binding_count,
                    .params = params,
                    .param_count = code->param_count,
                    .groups = {1, 1, 1},
                    .waits = true};
    gpu_validate(g, code);
    GPU_CALL(g, compile, &code, 1, &step.kernel);
    IG_PUSH(&g->arena, g->kernels, step.kernel);
    return step;
}

static inline ig_commands *gpu_record(gpu *g, const ig_step *steps, size_t count, bool is_timed)
{
    ig_recording recording = {steps, count, .is_timed = is_timed};
    ig_commands *commands = NULL;
    GPU_CALL(g, record, &recording, &commands);
    IG_PUSH(&g->arena, g->commands, commands);
    return commands;
}

static inline void gpu_replay(gpu *g, ig_commands *commands)
{
    GPU_CALL(g, submit, commands);
    GPU_CALL(g, wait, commands);
}

static inline void gpu_run(gpu *g, ig_step step)
{
    gpu_replay(g, gpu_record(g, &step, 1, false));
}

static inline int gpu_clean_up(void **state)
{
    gpu *g = *state;
    for (size_t i = 0; i < g->commands.count; i++)
        g->ops->commands_destroy(g->device, g->commands.items[i]);
    for (size_t i = 0; i < g->kernels.count; i++)
        g->ops->kernel_destroy(g->device, g->kernels.items[i]);
    for (size_t i = 0; i < g->buffers.count; i++)
        g->ops->buffer_destroy(g->device, g->buffers.items[i]);
    ig_arena_free(&g->arena);
    *g = (gpu){g->driver, g->config, g->device, g->ops, .limits = g->limits};
    return 0;
}

/* `profile` is one to hold the device to, or null. */
static inline int gpu_run_group(const ig_driver *driver, ig_device_config config,
                                const char *profile, struct CMUnitTest *tests, size_t count)
{
    gpu g = {driver, .config = config};
    int index;
    if (driver->open(-1, &config, &g.device, &index, &g.error) != INGOT_OK) {
        print_error("%s\n", g.error.message);
        return 1;
    }
    g.ops = g.device->ops;
    g.limits = &g.device->properties.limits;
    ig_device_properties lesser;
    if (profile && ig_profile_properties(profile, &lesser))
        ig_limits_hold_to(&g.device->properties.limits, &lesser.limits);
    const char *held_to = config.limits == IG_PHONE_LIMITS ? "a phone" : profile;
    print_message("%s, as %s\n", g.device->properties.driver, held_to ? held_to : "itself");
    for (size_t i = 0; i < count; i++) {
        tests[i].initial_state = &g;
        tests[i].teardown_func = gpu_clean_up;
    }
    int failures = _cmocka_run_group_tests(driver->name, tests, count, NULL, NULL);
    g.ops->destroy(g.device);
    return failures;
}

/* INGOT_TARGETS narrows the drivers, as it does for the Python tests. */
static inline bool gpu_is_wanted(const char *driver)
{
    const char *wanted = getenv("INGOT_TARGETS");
    return !wanted || strstr(wanted, driver);
}

/* A driver is held to one of its profiles only if INGOT_TARGETS names that. */
static inline bool gpu_wants_profile(const ig_driver *driver, const ingot_profile_info *profile)
{
    const char *wanted = getenv("INGOT_TARGETS");
    const char *found = wanted ? strstr(wanted, profile->name) : NULL;
    return found && strchr(",", found[strlen(profile->name)]) &&
           strcmp(profile->kind, "vulkan") == 0 && strcmp(driver->name, "vulkan") == 0;
}

static inline int gpu_run_driver(const ig_driver *driver, struct CMUnitTest *tests, size_t count)
{
    ig_device_config config = {0};
    if (ig_pool_create(3, &config.pool, NULL) != INGOT_OK)
        return 1;
    int failures = 0;
    const ingot_profile_info *profile;
    for (size_t i = 0; (profile = ingot_package_profile(i)); i++) {
        if (gpu_wants_profile(driver, profile))
            failures += gpu_run_group(driver, config, profile->name, tests, count);
    }
    for (; gpu_is_wanted(driver->name) && config.limits <= IG_PHONE_LIMITS; config.limits++)
        failures += gpu_run_group(driver, config, NULL, tests, count);
    ig_pool_destroy(config.pool);
    return failures;
}

#ifdef METAL_STAND_IN
/* The phone's limits go with a discrete GPU, whose buffers the host cannot reach. */
static inline ingot_status gpu_open_stand_in(int index, const ig_device_config *config,
                                             ig_device **device, int *opened, ingot_error *error)
{
    setenv("METAL_STAND_IN_GPUS", config->limits == IG_PHONE_LIMITS ? "amd" : "apple7", 1);
    return ig_metal_driver.open(index, config, device, opened, error);
}

static inline ingot_status gpu_open_crossed(int index, const ig_device_config *config,
                                            ig_device **device, int *opened, ingot_error *error)
{
    IG_TRY(gpu_open_stand_in(index, config, device, opened, error));
    cross_kernels(*device);
    return INGOT_OK;
}
#endif

static inline int gpu_run_metal(struct CMUnitTest *tests, size_t count)
{
#if defined(METAL_STAND_IN)
    /* Once it is loaded, a search for its name finds it. */
    if (!dlopen(METAL_STAND_IN, RTLD_NOW))
        return 1;
    ig_driver driver = ig_metal_driver;
    driver.open = gpu_open_stand_in;
    return gpu_run_driver(&driver, tests, count);
#elif defined(__APPLE__) && IG_WITH_METAL
    return gpu_run_driver(&ig_metal_driver, tests, count);
#else
    print_message("skipped: %zu tests on Metal, from %s on\n", count, tests->name);
    return 0;
#endif
}

/* On the stand-in, unless INGOT_REAL_CUDA asks for the machine's own driver. */
static inline int gpu_run_cuda(struct CMUnitTest *tests, size_t count)
{
#if IG_WITH_CUDA
    const char *real = getenv("INGOT_REAL_CUDA");
    if (real && strcmp(real, "1") == 0)
        return gpu_run_driver(&ig_cuda_driver, tests, count);
#endif
#ifdef CUDA_STAND_IN
    return dlopen(CUDA_STAND_IN, RTLD_NOW) ? gpu_run_driver(&ig_cuda_driver, tests, count) : 1;
#else
    print_message("skipped: %zu tests on CUDA, from %s on\n", count, tests->name);
    return 0;
#endif
}

static inline int gpu_run_tests(struct CMUnitTest *tests, size_t count)
{
    int failures = 0;
#if IG_WITH_VULKAN
    failures += gpu_run_driver(&ig_vulkan_driver, tests, count);
#endif
#if IG_WITH_OPENCL
    failures += gpu_run_driver(&ig_opencl_driver, tests, count);
#endif
    failures += gpu_run_metal(tests, count);
#ifdef METAL_STAND_IN
    const ig_driver crossed = {"crossed", ig_metal_driver.list, .open = gpu_open_crossed};
    failures += gpu_run_driver(&crossed, tests, count);
#endif
    return failures + gpu_run_cuda(tests, count);
}

#endif
