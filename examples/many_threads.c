/* Eight threads share one compiled model, each with a runner and a pool of its own. They check
 * every answer, and that memory stops growing: many_threads [DEVICE [RUNS]] */
#include <ingot/graph.h>
#include <ingot/resident.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8, ROWS = 4, WIDTH = 32, WARM_UP = 8 };

static const int64_t input_shape[] = {ROWS, WIDTH};

typedef struct worker {
    ingot_program *program;
    ingot_runner *runner;
    long number, runs, wrong;
    uint64_t early_allocations;
    ingot_memory_info memory;
    ingot_error error;
    float x[ROWS][WIDTH], y[ROWS][WIDTH];
} worker;

/* Small integers, so that every device's answer is exact. */
static float weight(int row, int column)
{
    return (float)((3 * row + 7 * column) % 5 - 2);
}

/* relu(x @ w) @ w */
static bool compile_model(ingot_device *device, ingot_program **program, ingot_error *error)
{
    float matrix[WIDTH][WIDTH];
    for (int i = 0; i < WIDTH * WIDTH; i++)
        matrix[i / WIDTH][i % WIDTH] = weight(i / WIDTH, i % WIDTH);
    const ingot_tensor weights = {INGOT_FLOAT32, 2, (int64_t[]){WIDTH, WIDTH}, matrix,
                                  sizeof matrix};
    ingot_graph *graph = NULL;
    ingot_value x, w;
    const bool failed =
        ingot_graph_create(device, NULL, &graph, error) ||
        ingot_graph_input(graph, "x", INGOT_FLOAT32, 2, input_shape, &x, error) ||
        ingot_graph_constant(graph, &weights, &w, error) ||
        ingot_graph_add(graph, ingot_op_matmul(x, w, NULL), &x, error) ||
        ingot_graph_add(graph, ingot_op_activation(INGOT_RELU, x, NULL), &x, error) ||
        ingot_graph_add(graph, ingot_op_matmul(x, w, NULL), &x, error) ||
        ingot_graph_output(graph, "y", x, error) || ingot_graph_compile(graph, program, error);
    ingot_graph_release(graph);
    return !failed;
}

static bool is_right(const float x[WIDTH], const float y[WIDTH])
{
    float hidden[WIDTH] = {0}, expected[WIDTH] = {0};
    for (int i = 0; i < WIDTH * WIDTH; i++)
        hidden[i % WIDTH] += x[i / WIDTH] * weight(i / WIDTH, i % WIDTH);
    for (int i = 0; i < WIDTH * WIDTH; i++)
        expected[i % WIDTH] +=
            hidden[i / WIDTH] > 0 ? hidden[i / WIDTH] * weight(i / WIDTH, i % WIDTH) : 0;
    for (int i = 0; i < WIDTH; i++) {
        if (y[i] != expected[i])
            return false;
    }
    return true;
}

static bool run_from_host(worker *w, const ingot_tensor *x)
{
    return !(ingot_runner_lend_input(w->runner, 0, x, &w->error) ||
             ingot_runner_run(w->runner, &w->error) ||
             ingot_runner_read_output(w->runner, 0, w->y, sizeof w->y, &w->error));
}

static bool run_from_pool(worker *w, const ingot_tensor *x)
{
    ingot_device_tensor *input = NULL, *output = NULL;
    const bool failed =
        ingot_runner_create_tensor(w->runner, x, INGOT_TEMPORARY, &input, &w->error) ||
        ingot_runner_bind_input(w->runner, 0, input, &w->error) ||
        ingot_runner_submit(w->runner, &w->error) ||
        ingot_runner_take_output(w->runner, 0, &output, &w->error) ||
        ingot_runner_wait(w->runner, &w->error) ||
        ingot_device_tensor_read(output, w->y, sizeof w->y, &w->error);
    ingot_device_tensor_release(input);
    ingot_device_tensor_release(output);
    return !failed;
}

static void *work(void *context)
{
    worker *w = context;
    const ingot_tensor x = {INGOT_FLOAT32, 2, input_shape, w->x, sizeof w->x};
    const ingot_memory_info *memory;
    uint32_t random = (uint32_t)w->number;
    if (ingot_runner_create(w->program, &w->runner, &w->error))
        return NULL;
    for (long run = 0; run < w->runs; run++) {
        for (int i = 0; i < ROWS * WIDTH; i++) {
            random = 1664525 * random + 1013904223;
            w->x[i / WIDTH][i % WIDTH] = (float)(random >> 29) - 4;
        }
        if (!(run % 2 ? run_from_pool : run_from_host)(w, &x) ||
            ingot_runner_memory(w->runner, &memory, &w->error))
            break;
        bool has_right_rows = true;
        for (int row = 0; row < ROWS; row++)
            has_right_rows &= is_right(w->x[row], w->y[row]);
        w->wrong += !has_right_rows;
        w->memory = *memory;
        if (run < WARM_UP)
            w->early_allocations = memory->allocations;
    }
    ingot_runner_release(w->runner);
    return NULL;
}

static bool run_threads(ingot_program *program, long runs)
{
    static worker workers[THREADS];
    pthread_t threads[THREADS];
    int started = 0;
    for (; started < THREADS; started++) {
        workers[started] = (worker){program, .number = started, .runs = runs};
        if (pthread_create(&threads[started], NULL, work, &workers[started]) != 0)
            break;
    }
    bool has_failed = started < THREADS;
    unsigned long long wrong = 0, late = 0, peak = 0;
    for (const worker *w = workers; w < workers + started; w++) {
        pthread_join(threads[w->number], NULL);
        if (w->error.status != INGOT_OK)
            fprintf(stderr, "thread %ld: %s\n", w->number, w->error.message);
        has_failed |= w->error.status != INGOT_OK;
        wrong += (unsigned long long)w->wrong;
        late += w->memory.allocations - w->early_allocations;
        peak += w->memory.peak;
    }
    if (!has_failed)
        printf("%d threads made %ld runs each: %llu wrong, %llu late allocations, %llu bytes at "
               "most\n",
               started, runs, wrong, late, peak);
    return !has_failed && wrong == 0 && late == 0;
}

int main(int argc, char **argv)
{
    ingot_device *device = NULL;
    ingot_program *program = NULL;
    ingot_error error;
    const bool is_ready = !ingot_device_open(argc > 1 ? argv[1] : "auto", NULL, &device, &error) &&
                          compile_model(device, &program, &error);
    if (!is_ready)
        fprintf(stderr, "%s\n", error.message);
    const bool has_worked =
        is_ready && run_threads(program, argc > 2 ? strtol(argv[2], NULL, 10) : 1000);
    ingot_program_release(program);
    ingot_device_release(device);
    return !has_worked;
}
