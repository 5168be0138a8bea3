#include "ceilings.h"

#include "text.h"

#include <ingot/graph.h>

#include <math.h>
#include <stdlib.h>

enum {
    LONG_ENOUGH_MICROSECONDS = 20000,
    SIZING_MS = 5,
    TIMING_MS = 120, /* includes the time that a GPU's clock takes to rise */
    MIN_RUNS = 3
};

/* Both work on a square matrix. The largest copy, of 250 MB in all, outgrows a GPU's caches. */
typedef struct probe {
    bool is_matmul;
    ingot_type type;
    int64_t first_side, last_side;
} probe;

/* A GPU draws less power on zeros and so runs faster, so these have magnitudes from 1/2 to 1. */
static ingot_tensor make_matrix(ingot_type type, const int64_t *shape)
{
    const size_t size = (size_t)(shape[0] * shape[1]) * ingot_type_size(type);
    const uint32_t varying = type == INGOT_FLOAT16 ? 0x83ff83ff : 0x807fffff;
    const uint32_t exponents = type == INGOT_FLOAT16 ? 0x38003800 : 0x3f000000;
    uint32_t *words = allocate_zeroed(size, 1);
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = ((uint32_t)i * 2654435761U & varying) | exponents;
    return (ingot_tensor){type, 2, shape, words, size};
}

static ingot_status build(ingot_graph *graph, const probe *kind, const ingot_tensor *matrix,
                          ingot_program **program, ingot_error *error)
{
    ingot_value x, weights = INGOT_NO_VALUE, y;
    TRY(ingot_graph_input(graph, NULL, matrix->type, 2, matrix->shape, &x, error));
    if (kind->is_matmul)
        TRY(ingot_graph_constant(graph, matrix, &weights, error));
    TRY(ingot_graph_add(graph,
                        kind->is_matmul ? ingot_op_matmul(x, weights, NULL)
                                        : ingot_op_activation(INGOT_RELU, x, NULL),
                        &y, error));
    TRY(ingot_graph_output(graph, NULL, y, error));
    return ingot_graph_compile(graph, program, error);
}

static ingot_status time_best(ingot_runner *runner, double milliseconds, double *best,
                              ingot_error *error)
{
    const double end = now_ms() + milliseconds;
    for (int run = 0; run < MIN_RUNS || now_ms() < end; run++) {
        TRY(ingot_runner_profile(runner, error));
        double total = 0;
        const ingot_kernel_info *kernel = NULL;
        for (size_t i = 0; (kernel = kernel_of(runner, i)); i++)
            total += kernel->microseconds;
        *best = fmin(*best, total);
    }
    return INGOT_OK;
}

static bool is_last(const probe *kind, int64_t side, double microseconds)
{
    return side >= kind->last_side || microseconds >= LONG_ENOUGH_MICROSECONDS;
}

static ingot_status time_probe(ingot_device *device, const probe *kind, int64_t side,
                               double *microseconds, ingot_error *error)
{
    const ingot_compile_options compile = {
        .size = sizeof compile,
        .precision = kind->type == INGOT_FLOAT16 ? INGOT_PRECISION_F16 : INGOT_PRECISION_MODEL};
    const ingot_graph_options settings = {.size = sizeof settings, .compile = &compile};
    const int64_t shape[] = {side, side};
    const ingot_tensor matrix = make_matrix(kind->type, shape);
    ingot_graph *graph = NULL;
    ingot_program *program = NULL;
    ingot_runner *runner = NULL;
    *microseconds = INFINITY;
    ingot_status status = ingot_graph_create(device, &settings, &graph, error);
    if (status == INGOT_OK)
        status = build(graph, kind, &matrix, &program, error);
    if (status == INGOT_OK)
        status = ingot_runner_create(program, &runner, error);
    if (status == INGOT_OK)
        status = ingot_runner_set_input(runner, 0, &matrix, error);
    if (status == INGOT_OK)
        status = time_best(runner, SIZING_MS, microseconds, error);
    if (status == INGOT_OK && is_last(kind, side, *microseconds))
        status = time_best(runner, TIMING_MS, microseconds, error);
    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_graph_release(graph);
    free((void *)matrix.data);
    return status;
}

/* Gives bytes, or operations, per microsecond. If a size does not fit in the device's memory, the
 * result is the rate of the previous size. */
static ingot_status measure_rate(ingot_device *device, probe kind, double *rate, ingot_error *error)
{
    *rate = 0;
    for (int64_t side = kind.first_side;;) {
        double microseconds = 0;
        const ingot_status status = time_probe(device, &kind, side, &microseconds, error);
        if (status != INGOT_OK)
            return *rate > 0 && status != INGOT_DEVICE_ERROR ? INGOT_OK : status;
        const double per_element = kind.is_matmul ? (double)side : sizeof(float);
        *rate = microseconds > 0 ? 2 * per_element * (double)(side * side) / microseconds : 0;
        if (is_last(&kind, side, microseconds))
            return INGOT_OK;
        for (; !is_last(&kind, side, microseconds); side *= 2)
            microseconds *= kind.is_matmul ? 8 : 4;
    }
}

ingot_status measure_bandwidth(ingot_device *device, double *gigabytes_per_second,
                               ingot_error *error)
{
    TRY(measure_rate(device, (probe){false, INGOT_FLOAT32, 704, 5632}, gigabytes_per_second,
                     error));
    *gigabytes_per_second /= 1e3;
    return INGOT_OK;
}

ingot_status measure_matmul(ingot_device *device, ingot_type type, double *teraflops,
                            ingot_error *error)
{
    TRY(measure_rate(device, (probe){true, type, 256, 4096}, teraflops, error));
    *teraflops /= 1e6;
    return INGOT_OK;
}

static bool computes_in_f16(const options *given, const session *job)
{
    bool is_half = is_in_f16(given, job);
    const ingot_value_info *output = NULL;
    for (size_t i = 0; (output = ingot_model_output(job->model, i)); i++)
        is_half |= output->type == INGOT_FLOAT16;
    return is_half;
}

ingot_status measure_ceilings(const options *given, const session *job, ceilings *measured,
                              ingot_error *error)
{
    measured->matmul_type = computes_in_f16(given, job) ? INGOT_FLOAT16 : INGOT_FLOAT32;
    TRY(measure_bandwidth(job->device, &measured->gigabytes_per_second, error));
    return measure_matmul(job->device, measured->matmul_type, &measured->teraflops, error);
}
