/* The self-test: a model with a kernel from each generator, verified like any other. */
#include <stdlib.h>

#include "devices/probe.h"
#include "ingot/graph.h"
#include "ingot/verify.h"
#include "runtime/objects.h"

/* No tile size divides SIDE, so partial tiles are tested too. The f16 precision is tested only on
 * the first cases, which are those that use tensor cores. */
enum { HEADS = 2, SIDE = 40, COUNT = HEADS * SIDE * SIDE, FILTERS = 8, F16_CASE_COUNT = 3 };

static const int64_t shape[] = {1, HEADS, SIDE, SIDE};

static ingot_status describe_model(ingot_graph *graph, const float *numbers, bool is_f16,
                                   ingot_error *error)
{
    const int64_t filter_shape[] = {FILTERS, HEADS, 3, 3};
    const ingot_tensor filter_tensor = {.type = INGOT_FLOAT32,
                                        .rank = 4,
                                        .shape = filter_shape,
                                        .data = numbers,
                                        .bytes = sizeof *numbers * FILTERS * HEADS * 9};
    ingot_value x, filters, sorted[2], result;
    IG_TRY(ingot_graph_input(graph, "x", INGOT_FLOAT32, 4, shape, &x, error));
    IG_TRY(ingot_graph_constant(graph, &filter_tensor, &filters, error));
    IG_TRY(ingot_graph_add(graph, ingot_op_sort(x, -1, NULL), sorted, error));
    const ingot_matmul_options in_blocks = {
        .size = sizeof in_blocks, .adj_lhs = true, .m0 = 2, .n0 = 4, .k0 = 4};
    const ingot_conv_options padded = {.size = sizeof padded, .padding = {1, 1, 1, 1}};
    const struct {
        const char *name;
        ingot_op op;
    } cases[] = {{"product", ingot_op_matmul(x, x, NULL)},
                 {"convolution", ingot_op_conv2d(x, filters, INGOT_NO_VALUE, &padded)},
                 {"attention", ingot_op_attention(x, x, x, INGOT_NO_VALUE, NULL)},
                 {"blocks", ingot_op_matmul(x, x, &in_blocks)},
                 {"softmax", ingot_op_softmax(x, -1, NULL)},
                 {"gelu", ingot_op_activation(INGOT_GELU, x, NULL)},
                 {"scan", ingot_op_cumsum(x, -1)},
                 {"sort", ingot_op_cast(sorted[0], INGOT_FLOAT16)},
                 {"scatter", ingot_op_scatter(x, sorted[1], x, -1, NULL)}};
    for (size_t i = 0; i < (is_f16 ? F16_CASE_COUNT : IG_COUNT(cases)); i++) {
        IG_TRY(ingot_graph_add(graph, cases[i].op, &result, error));
        IG_TRY(ingot_graph_output(graph, cases[i].name, result, error));
    }
    return INGOT_OK;
}

static ingot_status test(ingot_device *device, const float *numbers, ingot_precision precision,
                         const ingot_verify_options *options, ingot_verify_report **report,
                         ingot_error *error)
{
    const ingot_compile_options compiling = {.size = sizeof compiling, .precision = precision};
    const ingot_graph_options building = {.size = sizeof building, .compile = &compiling};
    const ingot_tensor x = {.type = INGOT_FLOAT32,
                            .rank = 4,
                            .shape = shape,
                            .data = numbers,
                            .bytes = COUNT * sizeof *numbers};
    ingot_graph *graph;
    ingot_program *program = NULL;
    IG_TRY(ingot_graph_create(device, &building, &graph, error));
    ingot_status status = describe_model(graph, numbers, precision == INGOT_PRECISION_F16, error);
    if (status == INGOT_OK)
        status = ingot_graph_compile(graph, &program, error);
    if (status == INGOT_OK)
        status = ingot_verify(program, &x, 1, options, report, error);
    ingot_program_release(program);
    ingot_graph_release(graph);
    return status;
}

ingot_status ingot_device_self_test(ingot_device *device, const ingot_verify_options *options,
                                    ingot_verify_report **report, ingot_error *error)
{
    IG_REQUIRE(report, error);
    *report = NULL;
    IG_REQUIRE(device, error);
    ingot_verify_options own;
    IG_TRY(ig_read_options(&own, sizeof own, options, error));
    own.size = sizeof own;
    own.expected = NULL;
    if (!device->device->properties.limits.is_cpu)
        IG_TRY(ig_device_probe(device->device, error));
    float *numbers = malloc(COUNT * sizeof *numbers);
    if (!numbers)
        return ig_out_of_memory(error);
    /* Irregular but repeatable values from -1 to 1. */
    for (int i = 0; i < COUNT; i++)
        numbers[i] = (float)(i * i % 1009) / 504 - 1;
    ingot_verify_report *f16_report = NULL;
    ingot_status status = test(device, numbers, INGOT_PRECISION_F16, &own, &f16_report, error);
    if (status == INGOT_OK && f16_report->passed) {
        status = test(device, numbers, INGOT_PRECISION_MODEL, &own, report, error);
        if (status == INGOT_OK)
            (*report)->kernel_count += f16_report->kernel_count;
        ingot_verify_report_release(f16_report);
    } else {
        *report = f16_report;
    }
    free(numbers);
    return status;
}
