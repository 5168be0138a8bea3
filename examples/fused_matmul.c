/* Builds relu(a x b^T + bias) and runs it as one kernel. Usage: fused_matmul [DEVICE] */
#include <ingot/graph.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const float a_data[2][3] = {{1, 2, 3}, {4, 5, 6}}, bias_data[2] = {3, -9};
    const float b_data[2][3] = {{1, 0, -1}, {1, 1, 1}};
    const int64_t shape[] = {2, 3};
    const ingot_tensor a_tensor = {INGOT_FLOAT32, 2, shape, a_data, sizeof a_data};
    const ingot_tensor b_tensor = {INGOT_FLOAT32, 2, shape, b_data, sizeof b_data};
    const ingot_tensor bias_tensor = {INGOT_FLOAT32, 1, shape, bias_data, sizeof bias_data};
    const ingot_graph_options strict = {sizeof strict, .one_kernel = true};
    const ingot_matmul_options blocks = {sizeof blocks, .adj_rhs = true, .m0 = 2, .n0 = 2, .k0 = 4};
    ingot_device *device = NULL;
    ingot_graph *graph = NULL;
    ingot_program *program = NULL;
    ingot_runner *runner = NULL;
    ingot_value a, b, bias, y;
    ingot_tensor result;
    ingot_error error;

    const bool failed =
        ingot_device_open(argc > 1 ? argv[1] : "auto", NULL, &device, &error) ||
        ingot_graph_create(device, &strict, &graph, &error) ||
        ingot_graph_input(graph, "a", INGOT_FLOAT32, 2, shape, &a, &error) ||
        ingot_graph_constant(graph, &b_tensor, &b, &error) ||
        ingot_graph_constant(graph, &bias_tensor, &bias, &error) ||
        ingot_graph_add(graph, ingot_op_matmul(a, b, &blocks), &y, &error) ||
        ingot_graph_add(graph, ingot_op_binary(INGOT_ADD, y, bias), &y, &error) ||
        ingot_graph_add(graph, ingot_op_activation(INGOT_RELU, y, NULL), &y, &error) ||
        ingot_graph_output(graph, "y", y, &error) || ingot_graph_compile(graph, &program, &error) ||
        ingot_runner_create(program, &runner, &error) ||
        ingot_runner_set_input(runner, 0, &a_tensor, &error) || ingot_runner_run(runner, &error) ||
        ingot_runner_get_output(runner, 0, &result, &error);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    } else {
        const float *values = result.data;
        printf("%g %g\n%g %g\n", values[0], values[1], values[2], values[3]);
        printf("%zu kernel\n", ingot_runner_plan(runner)->dispatches);
        /* A second matmul would need a second kernel, and the error says why. */
        if (ingot_graph_check_fusion(graph, ingot_op_matmul(y, b, NULL), &error) != INGOT_OK)
            printf("%s\n", error.message);
    }

    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_graph_release(graph);
    ingot_device_release(device);
    return failed;
}
