/* Custom operators through the public C calls. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "ingot/custom.h"

/* An ONNX model of one node, y = my.Op<k = 3>(x), where x is float[4] and "my" has version 2. */
static const uint8_t model_bytes[] = {
    8,   10, 58, 48,  10, 24, 10, 1,  120, 18,  1,  121, 34, 2, 79,  112, 42,  8,   10, 1,
    107, 24, 3,  160, 1,  2,  58, 2,  109, 121, 90, 15,  10, 1, 120, 18,  10,  10,  8,  8,
    1,   18, 4,  10,  2,  8,  4,  98, 3,   10,  1,  121, 66, 6, 10,  2,   109, 121, 16, 2};
static const float x[] = {1, -2, 3, -4};

typedef struct outcome {
    ingot_error error;
    float y[4];
    size_t count;
} outcome;

/* Releases the set as soon as the model has loaded. */
static outcome run_with(ingot_custom_ops *ops)
{
    outcome o = {0};
    ingot_load_options options = {.size = sizeof options, .custom_ops = ops};
    ingot_model *model;
    ingot_device *device;
    ingot_program *program = NULL;
    ingot_runner *runner = NULL;
    ingot_tensor input = {INGOT_FLOAT32, 1, (int64_t[]){4}, x, sizeof x}, y;
    assert_int_equal(
        ingot_model_load_bytes(model_bytes, sizeof model_bytes, &options, &model, NULL), INGOT_OK);
    ingot_custom_ops_release(ops);
    assert_int_equal(ingot_device_open("cpu", NULL, &device, NULL), INGOT_OK);
    if (!ingot_compile(model, device, NULL, &program, &o.error) &&
        !ingot_runner_create(program, &runner, &o.error) &&
        !ingot_runner_set_input(runner, 0, &input, &o.error) &&
        !ingot_runner_run(runner, &o.error) && !ingot_runner_get_output(runner, 0, &y, &o.error)) {
        assert_in_range(y.bytes, 1, sizeof o.y);
        memcpy(o.y, y.data, y.bytes);
        o.count = y.bytes / sizeof(float);
    }
    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_device_release(device);
    ingot_model_release(model);
    return o;
}

static outcome run_graph(ingot_custom_build_fn build, void *context)
{
    ingot_custom_ops *ops;
    assert_int_equal(ingot_custom_ops_create(&ops, NULL), INGOT_OK);
    assert_int_equal(ingot_custom_ops_add_graph(ops, "my", "Op", build, context, NULL), INGOT_OK);
    return run_with(ops);
}

static outcome run_host(ingot_custom_infer_fn infer, ingot_custom_run_fn run, void *context)
{
    ingot_custom_ops *ops;
    assert_int_equal(ingot_custom_ops_create(&ops, NULL), INGOT_OK);
    assert_int_equal(ingot_custom_ops_add_host(ops, "my", "Op", infer, run, context, NULL),
                     INGOT_OK);
    return run_with(ops);
}

static int64_t k_of(const ingot_custom_node *node)
{
    return node->attribute_count == 1 ? *(const int64_t *)node->attributes[0].data : 0;
}

static ingot_status build_scaling(void *context, const ingot_custom_node *node, ingot_graph *graph,
                                  const ingot_value *inputs, ingot_value *outputs,
                                  ingot_error *error)
{
    float factor = (float)(k_of(node) * node->version) + *(const float *)context;
    ingot_value operands[2] = {inputs[0]};
    ingot_tensor scalar = {.type = INGOT_FLOAT32, .data = &factor, .bytes = sizeof factor};
    ingot_status status = ingot_graph_constant(graph, &scalar, &operands[1], error);
    return status ? status
                  : ingot_graph_add(graph, ingot_op_onnx("Mul", operands, 2, NULL), outputs, error);
}

static void a_graph_sees_its_node_and_its_context(void **state)
{
    (void)state;
    outcome o = run_graph(build_scaling, &(float){0.5F});
    assert_int_equal(o.count, 4);
    assert_memory_equal(o.y, ((float[]){6.5F, -13, 19.5F, -26}), sizeof o.y);
}

static ingot_status build_nothing(void *context, const ingot_custom_node *node, ingot_graph *graph,
                                  const ingot_value *inputs, ingot_value *outputs,
                                  ingot_error *error)
{
    (void)context, (void)node, (void)graph, (void)inputs, (void)outputs, (void)error;
    return INGOT_OK;
}

static void an_output_that_is_not_set_is_refused(void **state)
{
    (void)state;
    outcome o = run_graph(build_nothing, NULL);
    assert_int_equal(o.error.status, INGOT_INVALID_ARGUMENT);
    assert_non_null(strstr(o.error.message, "output 0 of the custom operator"));
}

/* A context gives the rank instead. */
static ingot_status infer_k_elements(void *context, const ingot_custom_node *node,
                                     ingot_custom_output *outputs, ingot_error *error)
{
    (void)error;
    outputs[0].shape[0] = k_of(node);
    outputs[0].rank = context ? *(const int *)context : outputs[0].rank;
    return INGOT_OK;
}

static ingot_status take_last(void *context, const ingot_custom_node *node,
                              const ingot_custom_output *outputs, ingot_error *error)
{
    (void)context, (void)error;
    const ingot_tensor *input = node->inputs;
    memcpy(outputs->data, (const char *)input->data + input->bytes - outputs->bytes,
           outputs->bytes);
    return INGOT_OK;
}

static void a_host_operator_chooses_its_shape_or_keeps_the_input_s(void **state)
{
    (void)state;
    outcome o = run_host(infer_k_elements, take_last, NULL);
    assert_int_equal(o.count, 3);
    assert_memory_equal(o.y, x + 1, 3 * sizeof(float));
    o = run_host(NULL, take_last, NULL);
    assert_memory_equal(o.y, x, sizeof x);
    o = run_host(infer_k_elements, take_last, &(int){-1});
    assert_non_null(strstr(o.error.message, "the rank -1"));
}

/* With the message full of the context's character, and no terminator. */
static ingot_status fail_carelessly(void *context, const ingot_custom_node *node,
                                    const ingot_custom_output *outputs, ingot_error *error)
{
    (void)node, (void)outputs;
    memset(error->message, *(const char *)context, sizeof error->message);
    return (ingot_status)77;
}

static void a_careless_failure_is_still_a_proper_error(void **state)
{
    (void)state;
    outcome o = run_host(NULL, fail_carelessly, "%");
    assert_int_equal(o.error.status, INGOT_INVALID_ARGUMENT);
    assert_non_null(strstr(o.error.message, "Op 'Op_0': %%%%"));
    o = run_host(NULL, fail_carelessly, "");
    assert_non_null(strstr(o.error.message, "did not say why"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_sees_its_node_and_its_context),
        cmocka_unit_test(an_output_that_is_not_set_is_refused),
        cmocka_unit_test(a_host_operator_chooses_its_shape_or_keeps_the_input_s),
        cmocka_unit_test(a_careless_failure_is_still_a_proper_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
