/* Metal going wrong, which takes the stand-in; and proof that the stand-in catches our mistakes. */
#include "metal_app.h"

#ifdef METAL_STAND_IN
#include <sys/wait.h>
#include <unistd.h>

#include "devices/features.h"
#include "ingot/metal.h"
#include "sum_kernel.h"

static void another_gpus_objects_and_a_framebuffer_are_refused(void **state)
{
    (void)state;
    setenv("METAL_STAND_IN_GPUS", "intel,amd", 1);
    metal_app app;
    app_start(&app);
    ig_objc texture = app_texture(&app, MTLPixelFormatBGRA8Unorm, 1, 1);
    ingot_error error;
    ingot_device *best, *own;
    ingot_image *image;
    assert_int_equal(ingot_device_open("metal", NULL, &best, NULL), INGOT_OK);
    assert_int_equal(ingot_metal_wrap_queue(app.queue, NULL, &own, NULL), INGOT_OK);
    assert_string_equal(ingot_device_describe(best)->id, "metal:1");
    assert_string_equal(ingot_device_describe(own)->id, "metal:0");
    assert_refusal(ingot_metal_wrap_texture(best, texture, &image, &error), &error,
                   "belongs to Stand-in for an Intel GPU");
    setenv("METAL_STAND_IN_QUIRKS", "framebuffer-only", 1);
    assert_refusal(ingot_metal_wrap_texture(own, texture, &image, &error), &error,
                   "framebufferOnly");
    unsetenv("METAL_STAND_IN_QUIRKS");
    ingot_device_release(best);
    ingot_device_release(own);
    app_end(&app);
}

/* ---- The stand-in's own strictness ---- */

static void send_an_unknown_selector(metal_app *app)
{
    IG_SEND(&app->mtl, app->queue, length);
}

static void leak(metal_app *app)
{
    app->mtl.retain(app->gpu);
}

static void release_twice(metal_app *app)
{
    app->mtl.release(IG_SEND(&app->mtl, app->queue, command_buffer));
}

static void work_without_a_pool(metal_app *app)
{
    app->mtl.pop_pool(app->pool);
    IG_SEND(&app->mtl, app->gpu, name);
}

static void assert_fatal(void (*mistake)(metal_app *), const char *reason)
{
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        metal_app app;
        app_start(&app);
        mistake(&app);
        app_end(&app);
        exit(0);
    }
    close(ends[1]);
    char message[256] = "";
    waitpid(child, &status, 0);
    assert_true(read(ends[0], message, sizeof message - 1) > 0);
    close(ends[0]);
    assert_int_not_equal(status, 0);
    if (!strstr(message, reason))
        fail_msg("expected \"%s\" in \"%s\"", reason, message);
}

static void misuse_of_objects_is_fatal(void **state)
{
    (void)state;
    assert_fatal(send_an_unknown_selector, "unrecognized selector length");
    assert_fatal(leak, "leaked 1 of MTLDevice");
    assert_fatal(release_twice, "after its last release");
    assert_fatal(work_without_a_pool, "no autorelease pool");
}

static void what_metal_forbids_does_not_compile(void **state)
{
    static const char *const cases[][2] = {
        {"threadgroup uint *p = (threadgroup uint *)words;", "address space"},
        {"uint *p = words;", "cannot initialize"},
        {"device uint *p = (device uint *)params;", "address space"},
        {"params[0] = 1;", "not assignable"},
        {"half2 h = float2(1.0f, 2.0f);", "cannot initialize"},
        {"words[0] = min(words[0], 1);", "ambiguous"},
        {"double x;", "double"},
    };
    gpu *g = *state;
    kir_kernel code = *build_sum_kernel(&g->arena);
    for (size_t i = 0; i < IG_COUNT(cases) && g->config.limits == IG_OWN_LIMITS; i++) {
        const char *source = ig_format(&g->arena,
                                       "#include <metal_stdlib>\nusing namespace metal;\n"
                                       "kernel void bad(device uint *words [[buffer(0)]], "
                                       "constant uint *params [[buffer(30)]])\n{\n%s\n}\n",
                                       cases[i][0]);
        code.stored = &(kir_stored_code){.code = {(const uint8_t *)source, strlen(source)},
                                         .entry_point = "bad"};
        ig_kernel *kernel;
        assert_refusal(
            g->ops->compile(g->device, (const kir_kernel *[]){&code}, 1, &kernel, &g->error),
            &g->error, cases[i][1]);
    }
}

static void a_missing_barrier_changes_a_concurrent_encoders_answer(void **state)
{
    gpu *g = *state;
    ig_span word = gpu_buffer(g, NULL, 4);
    kir_builder *b = kir_create(&g->arena, &(kir_config){1, .binding_count = 1});
    kir_store(b, 0, kir_word(b, 0), kir_param(b, 0));
    ig_step steps[2];
    steps[0] = steps[1] = gpu_step(g, b, &word, (uint32_t[]){1});
    steps[1].params = (uint32_t[]){2};
    bool is_serial = g->device->properties.turned_off & IG_OPTIONAL_OVERLAP;
    for (int waits = 0; waits < 2; waits++) {
        steps[1].waits = waits;
        gpu_replay(g, gpu_record(g, steps, 2, false));
        assert_int_equal(*(uint32_t *)gpu_read(g, word), waits || is_serial ? 2 : 1);
    }
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(another_gpus_objects_and_a_framebuffer_are_refused),
        cmocka_unit_test(what_metal_forbids_does_not_compile),
        cmocka_unit_test(a_missing_barrier_changes_a_concurrent_encoders_answer),
    };
    /* With no device open, so that a child has only the objects that it makes. */
    const struct CMUnitTest forking[] = {cmocka_unit_test(misuse_of_objects_is_fatal)};
    return gpu_run_metal(tests, IG_COUNT(tests)) + cmocka_run_group_tests(forking, NULL, NULL);
}

#else
int main(void)
{
    print_message("skipped: these tests need the Metal stand-in\n");
    return 0;
}
#endif
