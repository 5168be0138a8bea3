#include "scene.h"

#include <assert.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/output.h"

/* ---- Targets ---- */

/* With a phone's limits, Vulkan goes through staging buffers as it does on a discrete GPU. */
const target targets[] = {
    {"cpu", "cpu", NULL, true, 1},
#if IG_WITH_VULKAN
    {"phone", "vulkan", "phone", true, 10}, {"vulkan", "vulkan", NULL, false, 1},
#endif
#if IG_WITH_OPENCL
    {"opencl", "opencl", NULL, true, 1},
#endif
#ifdef METAL_STAND_IN
    {"metal", "metal", NULL, true, 10},
#endif
#ifdef CUDA_STAND_IN
    {"cuda", "cuda", NULL, true, 10},
#endif
};
const size_t target_count = IG_COUNT(targets);

bool is_full_run(void)
{
    const char *full = getenv("INGOT_FULL");
    return full && strcmp(full, "1") == 0;
}

bool is_on(const target *t, const char *id)
{
    return strcmp(t->id, id) == 0;
}

bool is_cpu(const target *t)
{
    return is_on(t, "cpu");
}

bool can_use(const target *t)
{
    const char *wanted = getenv("INGOT_TARGETS");
    if (wanted && !strstr(wanted, t->name))
        return false;
#ifdef METAL_STAND_IN
    /* Once it is loaded, a search for its name finds it. */
    if (is_on(t, "metal")) {
        setenv("METAL_STAND_IN_GPUS", "apple7", 1);
        dlopen(METAL_STAND_IN, RTLD_NOW);
    }
#endif
#ifdef CUDA_STAND_IN
    if (is_on(t, "cuda"))
        dlopen(CUDA_STAND_IN, RTLD_NOW);
#endif
    return true;
}

/* ---- A scene's life ---- */

static void make_folder(char *path)
{
    const char *parent = getenv("TMPDIR");
    snprintf(path, PATH_BYTES, "%s/ingot-faults-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(path)) {
        perror(path);
        exit(EXIT_FAILURE);
    }
}

void scene_open(scene *s)
{
    make_folder(s->folder);
    make_folder(s->cache);
}

static void remove_file(void *folder, const char *name)
{
    char path[2 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", (const char *)folder, name);
    unlink(path);
}

void empty_folder(const char *folder)
{
    ig_folder_list(folder, remove_file, (void *)folder);
}

void scene_close(scene *s)
{
    close_device(s);
    empty_folder(s->folder);
    empty_folder(s->cache);
    rmdir(s->folder);
    rmdir(s->cache);
}

#define RELEASE(release, handle) (release(handle), (handle) = NULL)

/* Each goes before those that were made from it, which is the harder order. */
void release_handles(scene *s)
{
    RELEASE(ingot_graph_release, s->graph);
    RELEASE(ingot_model_release, s->model);
    RELEASE(ingot_model_release, s->exposed);
    RELEASE(ingot_program_release, s->program);
    RELEASE(ingot_image_release, s->image);
    for (size_t i = 0; i < RUNNERS; i++)
        RELEASE(ingot_runner_release, s->runners[i]);
    for (size_t i = 0; i < TENSORS; i++)
        RELEASE(ingot_device_tensor_release, s->tensors[i]);
    RELEASE(ingot_image_copier_release, s->copier);
    RELEASE(ingot_verify_report_release, s->report);
    RELEASE(ingot_mtl1_release, s->executable);
}

void close_device(scene *s)
{
    RELEASE(ingot_device_release, s->device);
    if (s->take_back)
        s->take_back(s);
    s->take_back = NULL;
    RELEASE(ingot_device_release, s->lender);
}

bool scene_play(scene *s, void (*scenario)(scene *))
{
    s->seen.count = s->failure_count = 0;
    s->was_told_of_cache = false;
    if (setjmp(s->ending) != 0) {
        release_handles(s);
        return false;
    }
    scenario(s);
    release_handles(s);
    return true;
}

/* ---- Calls and results ---- */

void complain(scene *s, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    s->has_complaint = true;
}

bool must_retry(scene *s, ingot_status status, const char *call)
{
    if (status == INGOT_OK)
        return false;
    s->failure_count++;
    if (!s->on_failure) {
        complain(s, "%s failed: %s", call, s->error.message);
        longjmp(s->ending, 1);
    }
    s->on_failure(s, status, call);
    s->error = (ingot_error){0};
    return true;
}

void see(scene *s, const void *data, size_t bytes)
{
    size_t number = s->seen.count++ % MOST_RESULTS;
    s->seen.keys[number] = ig_key_of(data, bytes);
    if (s->expected && !ig_key_equal(s->seen.keys[number], s->expected->keys[number])) {
        complain(s, "result %zu is not what it is without the fault", number);
        longjmp(s->ending, 1);
    }
}

void see_outputs(scene *s, ingot_runner *runner)
{
    for (size_t i = 0; i < ingot_model_output_count(s->model); i++) {
        ingot_tensor output;
        CALL(s, ingot_runner_get_output, runner, i, &output);
        see(s, output.data, output.bytes);
    }
}

/* ---- What most scenarios do ---- */

static void listen(void *context, ingot_log_level level, const char *message)
{
    scene *s = context;
    s->was_told_of_cache |= level == INGOT_LOG_NOTICE && strstr(message, s->cache);
}

void open_device(scene *s, const char *cache, uint32_t threads)
{
    /* A compile that fails for a fault would otherwise be replaced by another kernel. */
    const ingot_device_options options = {
        sizeof options,       listen, s, threads, s->target->limits, .cache_folder = cache,
        .disable = "fallback"};
    CALL(s, ingot_device_open, s->target->id, &options, &s->device);
}

/* With one thread, calls come in the same order each time. */
void use_device(scene *s)
{
    if (!s->device)
        open_device(s, NULL, 1);
}

void compile_model(scene *s)
{
    CALL(s, ingot_compile, s->model, s->device, NULL, &s->program);
    CALL(s, ingot_runner_create, s->program, &s->runners[0]);
}

void start_file(scene *s, const char *path)
{
    use_device(s);
    CALL(s, ingot_model_load_file, path, NULL, &s->model);
    compile_model(s);
}

void make_up(made_up *x, const ingot_value_info *info, int64_t extent)
{
    size_t count = 1;
    for (int axis = 0; axis < info->rank; axis++) {
        x->shape[axis] = info->shape[axis] < 0 ? extent : info->shape[axis];
        count *= (size_t)x->shape[axis];
    }
    assert(count <= MOST_NUMBERS && (info->type == INGOT_FLOAT32 || info->type == INGOT_INT64));
    for (size_t i = 0; i < count; i++) {
        if (info->type == INGOT_FLOAT32)
            x->floats[i] = (float)((i * i + (size_t)extent) % 7) - 3;
        else
            x->integers[i] = (int64_t)(i * (size_t)extent % 2);
    }
    x->tensor = (ingot_tensor){info->type, info->rank, x->shape, x->floats,
                               count * ingot_type_size(info->type)};
}

void set_input(scene *s, ingot_runner *runner, size_t index, int64_t extent)
{
    made_up x;
    make_up(&x, ingot_model_input(s->model, index), extent);
    CALL(s, ingot_runner_set_input, runner, index, &x.tensor);
}

void run_with(scene *s, int64_t extent)
{
    for (size_t i = 0; i < ingot_model_input_count(s->model); i++)
        set_input(s, s->runners[0], i, extent);
    CALL(s, ingot_runner_run, s->runners[0]);
    see_outputs(s, s->runners[0]);
}
