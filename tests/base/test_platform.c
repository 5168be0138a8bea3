/* What differs between systems: files, paths and libraries. It also runs on the ports. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/library.h"
#include "base/output.h"

#define FOLDER "platform-\xe6\xa8\xa1\xe5\x9e\x8b"
#define NAME "mod\xc3\xa8le.bin"
#define PATH FOLDER "/" NAME

/* y = Relu(x) over two floats, in ONNX's protobuf. */
static const char relu[] = "\x08\x08\x42\x02\x10\x11\x3a\x30"
                           "\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
                           "\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x02"
                           "\x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x02";
enum { MODEL_BYTES = sizeof relu - 1 };

/* The model among other bytes, as an asset lies in an archive. */
typedef struct layout {
    size_t before, after;
} layout;

static ingot_status fill(void *context, FILE *stream, ingot_error *error)
{
    (void)error;
    const layout *around = context;
    for (size_t i = 0; i < around->before; i++)
        fputc('\n', stream);
    fwrite(relu, 1, MODEL_BYTES, stream);
    for (size_t i = 0; i < around->after; i++)
        fputc(0xff, stream);
    return INGOT_OK;
}

static void write_archive(layout around)
{
    ig_folder_make_private(FOLDER);
    assert_int_equal(ig_file_replace(PATH, fill, &around, true, NULL), INGOT_OK);
    assert_int_equal(ig_file_describe(PATH).bytes, around.before + MODEL_BYTES + around.after);
}

static ingot_status load_part(uint64_t offset, uint64_t size, ingot_model **model,
                              ingot_error *error)
{
    FILE *file = ig_file_open(PATH, "rb");
    assert_non_null(file);
    ingot_status status =
        ingot_model_load_descriptor(fileno(file), offset, size, NULL, model, error);
    fclose(file);
    return status;
}

static void run_and_release(ingot_model *model)
{
    ingot_device *device;
    ingot_program *program;
    ingot_runner *runner;
    const float x[] = {-1, 2}, expected[] = {0, 2};
    ingot_tensor tensor = {INGOT_FLOAT32, 1, (int64_t[]){2}, x, sizeof x};
    assert_int_equal(ingot_device_open("cpu", NULL, &device, NULL), INGOT_OK);
    assert_int_equal(ingot_compile(model, device, NULL, &program, NULL), INGOT_OK);
    ingot_model_release(model);
    assert_int_equal(ingot_runner_create(program, &runner, NULL), INGOT_OK);
    assert_int_equal(ingot_runner_set_input(runner, 0, &tensor, NULL), INGOT_OK);
    assert_int_equal(ingot_runner_run(runner, NULL), INGOT_OK);
    assert_int_equal(ingot_runner_get_output(runner, 0, &tensor, NULL), INGOT_OK);
    assert_memory_equal(tensor.data, expected, sizeof expected);
    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_device_release(device);
}

static void count_name(void *context, const char *name)
{
    *(int *)context += strcmp(name, NAME) == 0;
}

static void paths_are_utf8(void **state)
{
    (void)state;
    write_archive((layout){0});
    ingot_model *model;
    assert_int_equal(ingot_model_load_file(PATH, NULL, &model, NULL), INGOT_OK);
    run_and_release(model);
    int found = 0;
    ig_folder_list(FOLDER, count_name, &found);
    assert_int_equal(found, 1);
    ig_file_remove(PATH);
    assert_int_equal(ingot_model_load_file(PATH, NULL, &model, NULL), INGOT_IO_ERROR);
}

static void models_load_from_any_offset(void **state)
{
    (void)state;
    const layout layouts[] = {{0, 9}, {1, 0}, {4095, 5}, {4096, 0}, {65530, 1}, {70001, 70001}};
    for (size_t i = 0; i < IG_COUNT(layouts); i++) {
        write_archive(layouts[i]);
        ingot_model *model;
        uint64_t size = layouts[i].after ? MODEL_BYTES : 0;
        assert_int_equal(load_part(layouts[i].before, size, &model, NULL), INGOT_OK);
        run_and_release(model);
    }
}

static void ranges_are_checked(void **state)
{
    (void)state;
    write_archive((layout){.before = 100});
    const uint64_t end = 100 + MODEL_BYTES;
    const uint64_t outside[][2] = {
        {end + 1, 0}, {100, MODEL_BYTES + 1}, {100, UINT64_MAX}, {UINT64_MAX, 2}};
    ingot_model *model;
    ingot_error error;
    for (size_t i = 0; i < IG_COUNT(outside); i++) {
        assert_int_equal(load_part(outside[i][0], outside[i][1], &model, &error),
                         INGOT_INVALID_ARGUMENT);
        assert_non_null(strstr(error.message, "do not fit a file of 156"));
    }
    assert_int_equal(load_part(end, 0, &model, NULL), INGOT_INVALID_MODEL);
    assert_int_equal(load_part(100, MODEL_BYTES - 1, &model, NULL), INGOT_INVALID_MODEL);
    assert_int_equal(ingot_model_load_descriptor(-1, 0, 0, NULL, &model, NULL), INGOT_IO_ERROR);
    assert_null(model);
}

static void a_missing_driver_is_named(void **state)
{
    (void)state;
    void *library;
    ingot_error error;
    assert_int_equal(ig_library_open("ingot-absent-driver", "the driver", &library, &error),
                     INGOT_DEVICE_UNAVAILABLE);
    assert_non_null(strstr(error.message, "the driver is not installed"));
    assert_non_null(strstr(error.message, "ingot-absent-driver"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_are_utf8), cmocka_unit_test(models_load_from_any_offset),
        cmocka_unit_test(ranges_are_checked), cmocka_unit_test(a_missing_driver_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
