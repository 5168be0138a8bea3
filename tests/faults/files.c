/* Scenarios of reading and writing files. The sweep checks whatever lands in the scene's folder. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "ingot/package.h"
#include "ingot/tune.h"
#include "scenarios.h"

/* ---- Loading ---- */

static ingot_status load_by_descriptor(const char *path, ingot_model **model, ingot_error *error)
{
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0)
        return ig_fail(error, INGOT_IO_ERROR, "%s: %s", path, strerror(errno));
    ingot_status status = ingot_model_load_descriptor(descriptor, 0, 0, NULL, model, error);
    close(descriptor);
    return status;
}

static void data_file(scene *s)
{
    start_file(s, PROGRAMS "external.pte");
    run_with(s, 1);
}

static void mps_blob(scene *s)
{
    use_device(s);
    CALL(s, load_by_descriptor, PROGRAMS "mps_network.pte", &s->model);
    compile_model(s);
    run_with(s, 1);
}

/* ---- Saving ---- */

static void saving(scene *s)
{
    const ingot_compile_options halved = {sizeof halved, .precision = INGOT_PRECISION_F16};
    const ingot_package_options options = {sizeof options, .compile = &halved,
                                           .targets = "vulkan,opencl,metal", .debug_level = 3,
                                           .dump_folder = s->folder};
    char path[2 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/layer.ingot", s->folder);
    CALL(s, ingot_model_load_file, MODELS "layer.onnx", NULL, &s->exposed);
    CALL(s, ingot_model_save_package, s->exposed, path, &options);
    start_file(s, path);
    run_with(s, 1);
}

/* Halving has to run this model, to reach the weights after its first segment. */
static void saving_with_data(scene *s)
{
    const ingot_compile_options halved = {sizeof halved, .precision = INGOT_PRECISION_F16};
    char path[2 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/steps.ingot", s->folder);
    CALL(s, ingot_model_load_file, MODELS "steps.onnx", NULL, &s->model);
    made_up x[3];
    ingot_tensor inputs[IG_COUNT(x)];
    for (size_t i = 0; i < IG_COUNT(x); i++) {
        make_up(&x[i], ingot_model_input(s->model, i), 2);
        inputs[i] = x[i].tensor;
    }
    const ingot_package_options options = {sizeof options, .compile = &halved, .input_sets = inputs,
                                           .input_set_count = 1};
    CALL(s, ingot_model_save_package, s->model, path, &options);
}

static void dumping(scene *s)
{
    start_file(s, MODELS "layer.onnx");
    set_input(s, s->runners[0], 0, 2);
    CALL(s, ingot_runner_prepare, s->runners[0]);
    CALL(s, ingot_runner_dump, s->runners[0], s->folder);
}

static void metal_executable(scene *s)
{
    const ingot_mtl1_library library = {.source = "kernel void k() {}", .msl_version = 3 << 16};
    const ingot_mtl1_pipeline pipeline = {"k", "k", .threadgroup_size = {1, 1, 1}};
    const ingot_mtl1 executable = {sizeof executable, 0, &pipeline, 1, &library,
                                   .library_count = 1};
    char path[2 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/k.mtl1", s->folder);
    CALL(s, ingot_mtl1_save, &executable, path);
    static uint64_t bytes[128];
    int descriptor = openat(AT_FDCWD, path, O_RDONLY); /* which, unlike open, is not wrapped */
    ssize_t size = read(descriptor, bytes, sizeof bytes);
    close(descriptor);
    CALL(s, ingot_mtl1_read, bytes, (size_t)size, &s->executable);
    EXPECT(s, strcmp(s->executable->libraries[0].source, library.source) == 0);
}

/* ---- The cache ---- */

/* The second program finds what the first has stored. */
static void caching(scene *s)
{
    open_device(s, s->cache, 1);
    for (int round = 0; round < 2; round++) {
        start_file(s, MODELS "layer.onnx");
        run_with(s, 2);
        release_handles(s);
    }
}

static bool stop_after_a_round(void *context, const ingot_tune_report *report)
{
    (void)context;
    return report->rounds == 0;
}

static void tuning(scene *s)
{
    const ingot_tune_options options = {sizeof options, 0.1, .progress = stop_after_a_round};
    const ingot_tune_report *report;
    open_device(s, s->cache, 1);
    start_file(s, MODELS "layer.onnx");
    set_input(s, s->runners[0], 0, 8);
    CALL(s, ingot_runner_tune, s->runners[0], &options, &report);
    EXPECT(s, report->kernel_count == 1 && report->wrong == 0);
    EXPECT(s, report->is_saved || s->was_told_of_cache);
    run_with(s, 8);
}

const scenario file_scenarios[] = {
    {"data_file", data_file, ON_CPU},
    {"mps_blob", mps_blob, ON_CPU},
    {"saving", saving, ON_CPU | WRITES},
    {"saving_with_data", saving_with_data, ON_CPU | WRITES},
    {"metal_executable", metal_executable, ON_CPU | WRITES},
    {"dumping", dumping, ANYWHERE | WRITES},
    {"caching", caching, ON_GPUS | OPENS_DEVICE | WRITES | SAMPLED},
    {"tuning", tuning, ON_GPUS | OPENS_DEVICE | WRITES | SLOW},
    {0},
};
