/* What is Metal's own: stored code, copies that a blit cannot make, and an application's objects.
 * These run on a Mac as they do on the stand-in. */
#include "devices/common.h"
#include "devices/metal/metal.h"
#include "emit/msl.h"
#include "ingot/graph.h"
#include "ingot/metal.h"
#include "metal_app.h"

#define CHECK(call)                        \
    do {                                   \
        if ((call) != INGOT_OK)            \
            fail_msg("%s", error.message); \
    } while (0)

/* ---- Stored code ---- */

static kir_kernel *build_store(gpu *g, uint32_t word)
{
    kir_builder *b = kir_create(&g->arena, &(kir_config){1, .binding_count = 1});
    kir_store(b, 0, kir_word(b, 0), kir_word(b, word));
    return IG_COPY(&g->arena, kir_kernel, kir_finish(b), 1);
}

static ig_bytes bytes_of(const char *text)
{
    return (ig_bytes){(const uint8_t *)text, strlen(text)};
}

/* The kernel would store 1, so any other word shows that the stored code ran. */
static ingot_status run_stored(gpu *g, kir_stored_code stored, uint32_t *word)
{
    kir_kernel *code = build_store(g, 1);
    code->stored = &stored;
    ig_span out = gpu_buffer(g, NULL, 4);
    ig_step step = {.bindings = &out, .binding_count = 1, .groups = {1, 1, 1}};
    IG_TRY(g->ops->compile(g->device, (const kir_kernel *[]){code}, 1, &step.kernel, &g->error));
    IG_PUSH(&g->arena, g->kernels, step.kernel);
    gpu_run(g, step);
    *word = *(uint32_t *)gpu_read(g, out);
    return INGOT_OK;
}

static void assert_stored_gives(gpu *g, const char *source, const char *metallib, uint32_t expected)
{
    uint32_t word = 0;
    kir_stored_code stored = {bytes_of(source), bytes_of(metallib), "kernel1"};
    assert_int_equal(run_stored(g, stored, &word), INGOT_OK);
    assert_int_equal(word, expected);
}

static const char *source_that_stores(gpu *g, uint32_t word)
{
    const kir_kernel *kernels[] = {build_store(g, 0), build_store(g, word)};
    return ig_emit_msl(&g->arena, kernels, IG_COUNT(kernels)).chars;
}

static void a_metallib_comes_first_then_stored_source_then_the_kernel(void **state)
{
    gpu *g = *state;
    const char *source = source_that_stores(g, 2);
#ifdef METAL_STAND_IN
    assert_stored_gives(g, source, ig_format(&g->arena, "MTLB%s", source_that_stores(g, 3)), 3);
#endif
    assert_stored_gives(g, source, "", 2);
    assert_stored_gives(g, source, "not a metallib", 2);
    assert_stored_gives(g, "", "not a metallib", 1);
}

static void bad_stored_code_is_explained(void **state)
{
    gpu *g = *state;
    const char *good = source_that_stores(g, 2);
    const char *const cases[][3] = {
        {good, "absent", "no function 'absent'"},
        {good, "\xff", "no function"},
        {"\xff", "kernel0", "not UTF-8"},
        {ig_format(&g->arena, "%s\nconstant uint x = no_such_name;\n", good), "kernel0",
         "no_such_name"},
    };
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        uint32_t word;
        kir_stored_code stored = {.code = bytes_of(cases[i][0]), .entry_point = cases[i][1]};
        assert_refusal(run_stored(g, stored, &word), &g->error, cases[i][2]);
    }
}

/* ---- Copies ---- */

static void copies_take_any_alignment(void **state)
{
    enum { BYTES = 600000 }; /* more than one for each of the copier's threads */
    static const uint64_t cases[][3] = {{4, 260, 8},      {1, 0, 1},         {0, 3, 4},
                                        {255, 513, 1001}, {BYTES - 1, 0, 1}, {1, 2, BYTES - 2}};
    gpu *g = *state;
    uint8_t *from = IG_NEW(&g->arena, uint8_t, BYTES),
            *expected = IG_NEW(&g->arena, uint8_t, BYTES);
    for (size_t i = 0; i < BYTES; i++)
        from[i] = (uint8_t)(i % 251 + 1);
    ig_span source = gpu_buffer(g, from, BYTES), target = gpu_buffer(g, NULL, BYTES);
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        const uint64_t *c = cases[i];
        ig_transfer copy = {.from = {source.buffer, c[0], c[2]}, .to = {target.buffer, c[1], c[2]}};
        assert_int_equal(ig_device_copy(g->device, copy, NULL), INGOT_OK);
        memcpy(expected + c[1], from + c[0], c[2]);
        assert_true(!memcmp(gpu_read(g, target), expected, BYTES));
    }
}

/* A queue lends out only 64 command buffers at once. */
static void many_steps_are_timed(void **state)
{
    enum { STEPS = 200 };
    gpu *g = *state;
    kir_builder *b = kir_create(&g->arena, &(kir_config){1, .binding_count = 1});
    kir_val zero = kir_word(b, 0);
    kir_store(b, 0, zero, kir_opk(b, KIR_ADD, kir_load(b, 0, zero, 1), 1));
    ig_span count = gpu_buffer(g, NULL, 4);
    ig_step step = gpu_step(g, b, &count, NULL), steps[STEPS];
    for (size_t i = 0; i < STEPS; i++)
        steps[i] = step;
    steps[7].groups[1] = 0;
    gpu_replay(g, gpu_record(g, steps, STEPS, true));
    assert_int_equal(*(uint32_t *)gpu_read(g, count), STEPS - 1);
}

/* ---- The application's objects ---- */

enum { HEIGHT = 3, WIDTH = 5, TEXELS = HEIGHT * WIDTH };
static const int64_t picture_shape[] = {1, 3, HEIGHT, WIDTH};
static const ingot_tensor picture = {INGOT_FLOAT32, 4, picture_shape, NULL, 4 * 3 * TEXELS};

/* Its model doubles a picture. */
static ingot_runner *new_runner(ingot_device *device)
{
    ingot_error error;
    ingot_graph *graph;
    ingot_program *program;
    ingot_runner *runner;
    ingot_value x, y;
    CHECK(ingot_graph_create(device, NULL, &graph, &error));
    CHECK(ingot_graph_input(graph, "x", picture.type, picture.rank, picture.shape, &x, &error));
    CHECK(ingot_graph_add(graph, ingot_op_binary(INGOT_ADD, x, x), &y, &error));
    CHECK(ingot_graph_output(graph, "y", y, &error));
    CHECK(ingot_graph_compile(graph, &program, &error));
    CHECK(ingot_runner_create(program, &runner, &error));
    ingot_program_release(program);
    ingot_graph_release(graph);
    return runner;
}

/* Commits a copy of a frame into the texture, or else into the buffer, and does not wait for it. */
static void draw(metal_app *app, const uint8_t frame[TEXELS][4], ig_objc texture, ig_objc buffer)
{
    const ig_mtl_api *mtl = &app->mtl;
    ig_objc staged = app_buffer(app, 4 * TEXELS, MTLResourceStorageModeShared);
    memcpy(IG_SEND(mtl, staged, contents), frame, 4 * TEXELS);
    ig_objc commands = IG_SEND(mtl, app->queue, command_buffer);
    ig_objc encoder = IG_SEND(mtl, commands, blit_encoder);
    if (texture)
        IG_SEND(mtl, encoder, copy_to_texture, staged, 0, 4 * WIDTH, 0,
                ((MTLSize){WIDTH, HEIGHT, 1}), texture, 0, 0, (MTLOrigin){0});
    else
        IG_SEND(mtl, encoder, copy_buffer, staged, 0, buffer, 0, 4 * TEXELS);
    IG_SEND(mtl, encoder, end_encoding);
    IG_SEND(mtl, commands, commit);
}

static void run_on_a_frame(uint64_t buffer_options, uint64_t offset)
{
    uint8_t frame[TEXELS][4];
    for (int i = 0; i < 4 * TEXELS; i++)
        frame[i / 4][i % 4] = (uint8_t)(4 * i);
    metal_app app;
    app_start(&app);
    ig_objc texture = app_texture(&app, MTLPixelFormatBGRA8Unorm, WIDTH, HEIGHT);
    ig_objc buffer = app_buffer(&app, offset + picture.bytes, buffer_options);
    ingot_error error;
    ingot_device *device;
    ingot_image *input;
    ingot_device_tensor *output;
    CHECK(ingot_metal_wrap_queue(app.queue, NULL, &device, &error));
    CHECK(ingot_metal_wrap_texture(device, texture, &input, &error));
    CHECK(ingot_metal_wrap_buffer(device, buffer, offset, &picture, &output, &error));
    ingot_runner *runner = new_runner(device);
    CHECK(ingot_runner_bind_input_image(runner, 0, input, NULL, &error));
    CHECK(ingot_runner_bind_output(runner, 0, output, &error));

    draw(&app, frame, texture, NULL);
    CHECK(ingot_runner_submit(runner, &error));
    float result[3][TEXELS];
    CHECK(ingot_device_tensor_read(output, result, sizeof result, &error));
    for (int i = 0; i < 3 * TEXELS; i++) {
        int channel = i / TEXELS, texel = i % TEXELS;
        float expected = 2 * (float)frame[texel][2 - channel] / 255;
        assert_float_equal(result[channel][texel], expected, 1e-6);
    }
    void *behind;
    uint64_t offset_behind;
    CHECK(ingot_metal_buffer_of(output, &behind, &offset_behind, &error));
    assert_true(behind == buffer && offset_behind == offset);
    CHECK(ingot_metal_texture_of(input, &behind, &error));
    assert_ptr_equal(behind, texture);

    /* Ingot has retained what it still needs. */
    app_end(&app);
    CHECK(ingot_runner_run(runner, &error));
    ingot_device_release(device);
    ingot_image_release(input);
    ingot_device_tensor_release(output);
    ingot_runner_release(runner);
}

static void a_model_reads_the_apps_texture_and_writes_its_buffer(void **state)
{
    (void)state;
    run_on_a_frame(MTLResourceStorageModeShared, 256);
    run_on_a_frame(MTLResourceStorageModePrivate, 4);
}

static void a_read_waits_for_the_apps_own_work(void **state)
{
    (void)state;
    const uint8_t frame[TEXELS][4] = {{1}, [TEXELS - 1] = {2, 3, 4, 5}};
    const ingot_tensor like = {INGOT_UINT8, 1, (int64_t[]){sizeof frame}, NULL, sizeof frame};
    metal_app app;
    app_start(&app);
    ig_objc buffer = app_buffer(&app, sizeof frame, MTLResourceStorageModeShared);
    ingot_error error;
    ingot_device *device;
    ingot_device_tensor *tensor;
    CHECK(ingot_metal_wrap_queue(app.queue, NULL, &device, &error));
    CHECK(ingot_metal_wrap_buffer(device, buffer, 0, &like, &tensor, &error));
    draw(&app, frame, NULL, buffer);
    uint8_t seen[sizeof frame];
    CHECK(ingot_device_tensor_read(tensor, seen, sizeof seen, &error));
    assert_memory_equal(seen, frame, sizeof frame);
    ingot_device_tensor_release(tensor);
    ingot_device_release(device);
    app_end(&app);
}

enum { UNTRACKED = 256 };

/* As MLX's are. The stand-in requires a fence around each use of one. */
static void untracked_buffers_work_on_a_queue_of_ingots_own(void **state)
{
    gpu *g = *state;
    ig_mtl_device *d = (ig_mtl_device *)g->device;
    const uint32_t words[] = {3, 1, 4, 1};
    void *pool = d->mtl.push_pool();
    ig_objc own = IG_SEND(&d->mtl, d->gpu, new_buffer, sizeof words, UNTRACKED);
    ig_span untracked = {0}, copy = gpu_buffer(g, NULL, sizeof words);
    GPU_CALL(g, buffer_adopt, (uintptr_t)own, &untracked.bytes, &untracked.buffer);
    IG_PUSH(&g->arena, g->buffers, untracked.buffer);
    d->mtl.release(own);
    d->mtl.pop_pool(pool);
    GPU_CALL(g, write, untracked, words);
    kir_builder *b = kir_create(&g->arena, &(kir_config){4, .binding_count = 1});
    kir_val at = kir_thread_index(b);
    kir_store(b, 0, at, kir_opk(b, KIR_MUL, kir_load(b, 0, at, 1), 2));
    gpu_run(g, gpu_step(g, b, &untracked, NULL));
    MUST(g, ig_device_copy, g->device, ((ig_transfer){.from = untracked, .to = copy}));
    assert_memory_equal(gpu_read(g, copy), ((uint32_t[]){6, 2, 8, 2}), sizeof words);
}

static void unfit_objects_are_refused(void **state)
{
    enum { R32_FLOAT = 55 };
    (void)state;
    metal_app app;
    app_start(&app);
    ig_objc small = app_buffer(&app, 16, MTLResourceStorageModeShared);
    ig_objc untracked = app_buffer(&app, picture.bytes, UNTRACKED);
    ig_objc grey = app_texture(&app, R32_FLOAT, WIDTH, HEIGHT);
    ingot_error error;
    ingot_device *device;
    ingot_device_tensor *tensor;
    ingot_image *image;
    assert_refusal(ingot_metal_wrap_queue(app.gpu, NULL, &device, &error), &error,
                   "not an MTLCommandQueue");
    CHECK(ingot_metal_wrap_queue(app.queue, NULL, &device, &error));
    assert_refusal(ingot_metal_wrap_buffer(device, small, 0, &picture, &tensor, &error), &error,
                   "16");
    assert_refusal(ingot_metal_wrap_buffer(device, untracked, 0, &picture, &tensor, &error), &error,
                   "untracked");
    assert_refusal(ingot_metal_wrap_buffer(device, grey, 0, &picture, &tensor, &error), &error,
                   "not an MTLBuffer");
    assert_refusal(ingot_metal_wrap_texture(device, small, &image, &error), &error,
                   "not an MTLTexture");
    assert_refusal(ingot_metal_wrap_texture(device, grey, &image, &error), &error,
                   "MTLPixelFormat is 55");
    const ingot_image_shape wide = {INGOT_RGBA8, 16385, 1, 1};
    assert_refusal(ingot_image_create(device, &wide, &image, &error), &error, "16384");
    ingot_device_release(device);
    app_end(&app);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_metallib_comes_first_then_stored_source_then_the_kernel),
        cmocka_unit_test(bad_stored_code_is_explained),
        cmocka_unit_test(copies_take_any_alignment),
        cmocka_unit_test(many_steps_are_timed),
        cmocka_unit_test(a_model_reads_the_apps_texture_and_writes_its_buffer),
        cmocka_unit_test(a_read_waits_for_the_apps_own_work),
        cmocka_unit_test(untracked_buffers_work_on_a_queue_of_ingots_own),
        cmocka_unit_test(unfit_objects_are_refused),
    };
    return gpu_run_metal(tests, IG_COUNT(tests));
}
