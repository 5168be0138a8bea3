/* The search, on a real driver whose calls are wrapped: the wrapper spoils some candidates, and
 * dictates every kernel's time, so that the outcome is known. */
#include <time.h>
#include <unistd.h>

#include "base/output.h"
#include "formats/package/package.h"
#include "gpu.h"
#include "ingot/graph.h"
#include "ingot/package.h"
#include "ingot/tune.h"
#include "runtime/objects.h"

/* The first candidates' parts, in the order of their ranks. All but the default and the rest claim
 * to be fast. */
typedef enum part { DEFAULT, UNCOMPILABLE, WRONG, UNRUNNABLE, FAST, REST } part;

enum { SIDE = 32, MOST = 64 };

/* A stand-in takes the driver's own arguments, so it can find this nowhere else. */
static struct {
    const ig_device_ops *real;
    ig_device_ops ops;
    ig_key sources[REST];
    size_t source_count, live_kernels;
    struct {
        const void *handle;
        part part;
    } known[MOST];
    part last_run;
    bool is_fast_only_alone;
} stage;

static part *part_of(const void *handle)
{
    size_t i = 0;
    while (stage.known[i].handle && stage.known[i].handle != handle)
        assert_true(++i < MOST);
    stage.known[i].handle = handle;
    return &stage.known[i].part;
}

static void forget(const void *handle)
{
    size_t last = 0, at = 0;
    for (; stage.known[last + 1].handle; last++)
        at = stage.known[last + 1].handle == handle ? last + 1 : at;
    if (stage.known[at].handle != handle)
        return;
    stage.known[at] = stage.known[last];
    stage.known[last].handle = NULL;
}

static part cast(const kir_kernel *source)
{
    size_t i = 0;
    while (i < stage.source_count && !ig_key_equal(stage.sources[i], source->key))
        i++;
    if (i == stage.source_count && i < REST)
        stage.sources[stage.source_count++] = source->key;
    return (part)i;
}

static ingot_status compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                            ig_kernel **kernels, ingot_error *error)
{
    bool is_refused = false;
    for (size_t i = 0; i < count; i++)
        is_refused |= cast(sources[i]) == UNCOMPILABLE;
    if (is_refused)
        return ig_fail(error, INGOT_DEVICE_ERROR, "planted");
    IG_TRY(stage.real->compile(device, sources, count, kernels, error));
    for (size_t i = 0; i < count; i++)
        *part_of(kernels[i]) = cast(sources[i]);
    stage.live_kernels += count;
    return INGOT_OK;
}

static void kernel_destroy(ig_device *device, ig_kernel *kernel)
{
    stage.live_kernels--;
    forget(kernel);
    stage.real->kernel_destroy(device, kernel);
}

static ingot_status record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                           ingot_error *error)
{
    IG_TRY(stage.real->record(device, recording, commands, error));
    *part_of(*commands) = recording->count > 0 ? *part_of(recording->steps[0].kernel) : REST;
    return INGOT_OK;
}

static void commands_destroy(ig_device *device, ig_commands *commands)
{
    forget(commands);
    stage.real->commands_destroy(device, commands);
}

static ingot_status submit(ig_device *device, ig_commands *commands, ingot_error *error)
{
    stage.last_run = *part_of(commands);
    if (stage.last_run == UNRUNNABLE)
        return ig_fail(error, INGOT_DEVICE_ERROR, "planted");
    if (stage.last_run == (stage.is_fast_only_alone ? FAST : DEFAULT))
        nanosleep(&(struct timespec){.tv_nsec = 30000000}, NULL);
    return stage.real->submit(device, commands, error);
}

static ingot_status read_span(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    IG_TRY(stage.real->read(device, from, to, error));
    if (stage.last_run == WRONG)
        ((float *)to)[SIDE + 1] += 1;
    return INGOT_OK;
}

static ingot_status read_times(ig_device *device, ig_commands *commands, double *microseconds,
                               ingot_error *error)
{
    (void)device;
    (void)error;
    static const double times[] = {
        [DEFAULT] = 100, [WRONG] = 1, [UNRUNNABLE] = 1, [FAST] = 50, [REST] = 99};
    *microseconds = times[*part_of(commands)];
    return INGOT_OK;
}

typedef struct scene {
    char folder[32], package[64];
    ingot_device *device;
    ingot_model *model;
    ingot_program *program;
    ingot_runner *runner;
    float x[SIDE][SIDE];
    ingot_error error;
} scene;

static void release_program(scene *s)
{
    ingot_runner_release(s->runner);
    ingot_program_release(s->program);
    s->runner = NULL;
    s->program = NULL;
}

static void open_device(scene *s, const char *cache_folder)
{
    release_program(s);
    ingot_device_release(s->device);
    ingot_device_options options = {sizeof options, .threads = 2, .cache_folder = cache_folder};
    MUST(s, ingot_device_open, IG_WITH_VULKAN ? "vulkan" : "opencl", &options, &s->device);
    stage.real = s->device->device->ops;
    stage.ops = *stage.real;
    stage.ops.compile = compile;
    stage.ops.kernel_destroy = kernel_destroy;
    stage.ops.record = record;
    stage.ops.commands_destroy = commands_destroy;
    stage.ops.submit = submit;
    stage.ops.read = read_span;
    stage.ops.read_times = read_times;
    s->device->device->ops = &stage.ops;
}

static void compile_model(scene *s, ingot_model *model)
{
    release_program(s);
    MUST(s, ingot_compile, model, s->device, NULL, &s->program);
    MUST(s, ingot_runner_create, s->program, &s->runner);
    ingot_tensor x = {INGOT_FLOAT32, 2, (int64_t[]){SIDE, SIDE}, s->x, sizeof s->x};
    MUST(s, ingot_runner_set_input, s->runner, 0, &x);
}

/* Runs the model, which squares a matrix of small integers, and tells which kernel did. */
static part run(scene *s)
{
    ingot_tensor y;
    MUST(s, ingot_runner_run, s->runner);
    part ran = stage.last_run;
    MUST(s, ingot_runner_get_output, s->runner, 0, &y);
    for (int i = 0; i < SIDE * SIDE; i++) {
        float sum = 0;
        for (int k = 0; k < SIDE; k++)
            sum += s->x[i / SIDE][k] * s->x[k][i % SIDE];
        assert_true(((const float *)y.data)[i] == sum);
    }
    assert_int_equal(ingot_runner_plan(s->runner)->tuned_dispatches, ran != DEFAULT);
    return ran;
}

static bool goes_on(void *context, const ingot_tune_report *report)
{
    return report->rounds < *(const size_t *)context;
}

static const ingot_tune_report *tune(scene *s, size_t rounds)
{
    const ingot_tune_report *report;
    ingot_tune_options options = {sizeof options, 1e6, goes_on, &rounds};
    MUST(s, ingot_runner_tune, s->runner, &options, &report);
    assert_int_equal(report->rounds, rounds);
    assert_int_equal(report->kernel_count, 1);
    return report;
}

static int set_up(void **state)
{
    if (!(IG_WITH_VULKAN || IG_WITH_OPENCL) || !gpu_is_wanted(IG_WITH_VULKAN ? "vulkan" : "opencl"))
        return 0;
    scene *s = *state = calloc(1, sizeof *s);
    memset(&stage, 0, sizeof stage);
    assert_non_null(mkdtemp(strcpy(s->folder, "tuning-XXXXXX")));
    snprintf(s->package, sizeof s->package, "%s/square.ingot", s->folder);
    for (int i = 0; i < SIDE * SIDE; i++)
        s->x[i / SIDE][i % SIDE] = (float)(i * 7 % 11 - 5);
    open_device(s, NULL);
    ingot_graph *graph;
    ingot_value x, y;
    MUST(s, ingot_graph_create, s->device, NULL, &graph);
    MUST(s, ingot_graph_input, graph, "x", INGOT_FLOAT32, 2, (int64_t[]){SIDE, SIDE}, &x);
    MUST(s, ingot_graph_add, graph, ingot_op_matmul(x, x, NULL), &y);
    MUST(s, ingot_graph_output, graph, "y", y);
    MUST(s, ingot_graph_to_model, graph, &s->model);
    ingot_graph_release(graph);
    return 0;
}

static void remove_file(void *context, const char *name)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", (const char *)context, name);
    if (*name != '.')
        ig_file_remove(path);
}

static int tear_down(void **state)
{
    scene *s = *state;
    if (!s)
        return 0;
    release_program(s);
    ingot_model_release(s->model);
    ingot_device_release(s->device);
    ig_folder_list(s->folder, remove_file, s->folder);
    rmdir(s->folder);
    free(s);
    return stage.live_kernels != 0;
}

static scene *scene_of(void **state)
{
    if (!*state) {
        print_message("skipped: no GPU driver is among the targets\n");
        skip();
    }
    return *state;
}

static void only_the_culprits_are_dropped_and_the_winner_travels(void **state)
{
    scene *s = scene_of(state);
    compile_model(s, s->model);
    assert_int_equal(run(s), DEFAULT);
    const ingot_tune_report *report = tune(s, 2);
    assert_int_equal(report->failed, 2);
    assert_int_equal(report->wrong, 1);
    assert_int_equal(report->kernels[0]->rank, FAST);
    assert_false(report->is_saved);
    assert_int_equal(stage.live_kernels, 2);
    assert_int_equal(run(s), FAST);

    ingot_package_options options = {sizeof options, .device = s->device};
    MUST(s, ingot_model_save_package, s->model, s->package, &options);
    open_device(s, NULL);
    compile_model(s, s->model);
    assert_int_equal(run(s), DEFAULT);
    ingot_model *packaged;
    MUST(s, ingot_model_load_file, s->package, NULL, &packaged);
    compile_model(s, packaged);
    assert_int_equal(run(s), FAST);
    assert_int_equal(ingot_runner_plan(s->runner)->stored_pipelines, 1);

    /* A rank that names some other schedule, or none, is passed over. */
    int32_t *choices = (int32_t *)packaged->model->package->targets.items->schedules.items->choices;
    const int32_t ranks[] = {WRONG, -1, INT32_MAX};
    for (size_t i = 0; i < IG_COUNT(ranks); i++) {
        choices[0] = ranks[i];
        compile_model(s, packaged);
        assert_int_equal(run(s), DEFAULT);
    }
    ingot_model_release(packaged);
}

/* Sees what a process would, if it started just after this one was killed. */
static bool look_from_outside(void *context, const ingot_tune_report *report)
{
    if (report->kernels[0]->tried_count <= FAST)
        return true;
    scene *s = context, other = *s;
    other.device = NULL;
    other.program = NULL;
    other.runner = NULL;
    open_device(&other, s->folder);
    compile_model(&other, s->model);
    assert_int_equal(run(&other), FAST);
    release_program(&other);
    ingot_device_release(other.device);
    return false;
}

static void a_search_is_kept_after_each_round_and_resumed(void **state)
{
    scene *s = scene_of(state);
    open_device(s, s->folder);
    compile_model(s, s->model);
    const ingot_tune_report *report = tune(s, 1);
    size_t tried = report->kernels[0]->tried_count;
    assert_true(report->is_saved && tried <= FAST && report->tuned == 0);

    open_device(s, s->folder);
    compile_model(s, s->model);
    ingot_tune_options options = {sizeof options, 1e6, look_from_outside, s};
    MUST(s, ingot_runner_tune, s->runner, &options, &report);
    assert_int_equal(report->kernels[0]->tried_count, tried + report->tried);
    assert_int_equal(report->wrong, 0);

    /* The winner is compared with the default again, and not with itself. */
    report = tune(s, 0);
    assert_true(report->kernels[0]->default_microseconds == 100);
    assert_int_equal(run(s), FAST);
}

static void a_winner_that_slows_the_whole_run_is_not_used(void **state)
{
    scene *s = scene_of(state);
    stage.is_fast_only_alone = true;
    compile_model(s, s->model);
    assert_int_equal(tune(s, 2)->tuned, 0);
    assert_int_equal(run(s), DEFAULT);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {TEST(only_the_culprits_are_dropped_and_the_winner_travels),
                                       TEST(a_search_is_kept_after_each_round_and_resumed),
                                       TEST(a_winner_that_slows_the_whole_run_is_not_used)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
