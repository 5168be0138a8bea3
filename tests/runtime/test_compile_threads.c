/* One thread is held inside a real driver's compile call, while another runs the same program. */
#include "gpu.h"
#include "ingot/graph.h"
#include "ingot/resident.h"
#include "runtime/objects.h"

enum { COLUMNS = 4, MOST_ROWS = 64 };

/* The wrapper takes the driver's own arguments, so it can find this nowhere else. */
static struct {
    const ig_device_ops *real;
    ig_device_ops ops;
    ingot_runner *other; /* runs during the next compile, unless null */
    size_t right_answers;
} stage;

/* The program doubles its input. */
static bool runs_right(ingot_runner *runner, int64_t rows)
{
    float x[MOST_ROWS * COLUMNS];
    for (int i = 0; i < MOST_ROWS * COLUMNS; i++)
        x[i] = (float)i;
    ingot_tensor input = {INGOT_FLOAT32, 2, (int64_t[]){rows, COLUMNS}, x,
                          (size_t)rows * COLUMNS * sizeof *x};
    ingot_tensor y;
    bool is_right = ingot_runner_set_input(runner, 0, &input, NULL) == INGOT_OK &&
                    ingot_runner_run(runner, NULL) == INGOT_OK &&
                    ingot_runner_get_output(runner, 0, &y, NULL) == INGOT_OK;
    for (int i = 0; is_right && i < rows * COLUMNS; i++)
        is_right = ((const float *)y.data)[i] == 2 * x[i];
    return is_right;
}

/* The same shape again, an earlier one, and a new one that the compiled kernel serves. If one of
 * them waited for the compile, the token would end the wait. */
static void *run_meanwhile(void *runner)
{
    ingot_cancel_token *token;
    ingot_cancel_options options = {sizeof options, .timeout_seconds = 60};
    if (ingot_cancel_token_create(&options, &token, NULL) != INGOT_OK ||
        ingot_cancel_push(token, NULL) != INGOT_OK)
        return NULL;
    for (int64_t rows = 20; rows <= 40; rows += 10)
        stage.right_answers += runs_right(runner, rows) && ingot_runner_plan(runner);
    stage.right_answers += ingot_runner_trim(runner, NULL) == INGOT_OK;
    ingot_cancel_pop();
    ingot_cancel_token_release(token);
    return NULL;
}

static ingot_status compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                            ig_kernel **kernels, ingot_error *error)
{
    ingot_runner *other = stage.other;
    stage.other = NULL;
    pthread_t thread;
    if (other && pthread_create(&thread, NULL, run_meanwhile, other) == 0)
        pthread_join(thread, NULL);
    return stage.real->compile(device, sources, count, kernels, error);
}

static void runs_go_on_while_another_thread_compiles(void **state)
{
    (void)state;
    const char *api = IG_WITH_VULKAN ? "vulkan" : "opencl";
    if (!(IG_WITH_VULKAN || IG_WITH_OPENCL) || !gpu_is_wanted(api)) {
        print_message("this needs a GPU driver that INGOT_TARGETS allows\n");
        skip();
    }
    struct {
        ingot_error error;
    } scene, *s = &scene;
    ingot_device *device;
    MUST(s, ingot_device_open, api, NULL, &device);
    stage.real = device->device->ops;
    stage.ops = *stage.real;
    stage.ops.compile = compile;
    device->device->ops = &stage.ops;

    ingot_graph *graph;
    ingot_value x, y;
    ingot_program *program;
    ingot_runner *runner;
    MUST(s, ingot_graph_create, device, NULL, &graph);
    MUST(s, ingot_graph_input, graph, "x", INGOT_FLOAT32, 2, (int64_t[]){-1, COLUMNS}, &x);
    MUST(s, ingot_graph_add, graph, ingot_op_binary(INGOT_ADD, x, x), &y);
    MUST(s, ingot_graph_output, graph, "y", y);
    MUST(s, ingot_graph_compile, graph, &program);
    MUST(s, ingot_runner_create, program, &runner);
    assert_true(runs_right(runner, 30) && runs_right(runner, 20));

    stage.other = runner;
    ingot_tensor declared = {.type = INGOT_FLOAT32, .rank = 2, .shape = (int64_t[]){50, COLUMNS}};
    MUST(s, ingot_program_declare_shapes, program, &declared, 1);
    assert_int_equal(stage.right_answers, 4);
    assert_true(runs_right(runner, 50));

    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_graph_release(graph);
    ingot_device_release(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(runs_go_on_while_another_thread_compiles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
