/* aten.h, with graphs written by hand. PyTorch's own graphs are tested in tests/models. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "ingot/aten.h"

/* total += x; y = sum(total) > 0 ? total * 2 : -total */
enum { X, TOTAL, TWO, ZERO, NEW_TOTAL, SUM, IS_POSITIVE, DOUBLED, NEGATED, Y, VALUES };
enum { ADD, ADD_UP, COMPARE, IF, MULTIPLY, ELSE, NEGATE, END_IF, CALLS };

typedef struct example {
    ingot_aten_value values[VALUES];
    ingot_aten_call calls[CALLS];
    ingot_aten_id ids[CALLS][3], outputs[2];
    ingot_aten_graph graph;
} example;

static void set_call(example *e, int index, const char *op, ingot_aten_id first,
                     ingot_aten_id second, ingot_aten_id result)
{
    ingot_aten_id *ids = e->ids[index];
    ids[0] = first, ids[1] = second, ids[2] = result;
    e->calls[index] = (ingot_aten_call){.op = op,
                                        .operands = ids,
                                        .operand_count = second == INGOT_ATEN_NONE ? 1 : 2,
                                        .results = ids + 2,
                                        .result_count = result != INGOT_ATEN_NONE};
}

static void write_example(example *e)
{
    static const int64_t pair[] = {2};
    static const float ones[] = {1, 1};
    static const double two = 2, zero = 0;
    static const char *const names[] = {"y"};
    for (int i = 0; i < VALUES; i++)
        e->values[i] = (ingot_aten_value){{"", INGOT_FLOAT32, 1, pair, NULL}, NULL};
    e->values[X].info.name = "x";
    e->values[TOTAL] = (ingot_aten_value){{"total", INGOT_FLOAT32, 1, pair, NULL}, ones};
    e->values[TWO] = (ingot_aten_value){{.type = INGOT_FLOAT64}, &two};
    e->values[ZERO] = (ingot_aten_value){{.type = INGOT_FLOAT64}, &zero};
    e->values[SUM].info.rank = 0;
    e->values[IS_POSITIVE].info = (ingot_value_info){.type = INGOT_BOOL};
    set_call(e, ADD, "aten::add.out", TOTAL, X, NEW_TOTAL);
    set_call(e, ADD_UP, "aten::sum.IntList_out", NEW_TOTAL, INGOT_ATEN_NONE, SUM);
    set_call(e, COMPARE, "aten::gt.Scalar_out", SUM, ZERO, IS_POSITIVE);
    set_call(e, IF, "prim::If", IS_POSITIVE, INGOT_ATEN_NONE, INGOT_ATEN_NONE);
    set_call(e, MULTIPLY, "aten::mul.out", NEW_TOTAL, TWO, DOUBLED);
    set_call(e, ELSE, "prim::Else", DOUBLED, INGOT_ATEN_NONE, INGOT_ATEN_NONE);
    set_call(e, NEGATE, "aten::neg.out", NEW_TOTAL, INGOT_ATEN_NONE, NEGATED);
    set_call(e, END_IF, "prim::EndIf", NEGATED, INGOT_ATEN_NONE, Y);
    e->outputs[0] = Y, e->outputs[1] = NEW_TOTAL;
    e->graph = (ingot_aten_graph){sizeof e->graph, e->values, VALUES,     1,     1,
                                  e->calls,        CALLS,     e->outputs, names, 1};
}

static void expect_run(ingot_runner *runner, float x0, float x1, float y0, float y1)
{
    const float x[] = {x0, x1}, expected[] = {y0, y1};
    ingot_tensor y, input = {INGOT_FLOAT32, 1, (const int64_t[]){2}, x, sizeof x};
    assert_int_equal(ingot_runner_set_input(runner, 0, &input, NULL), INGOT_OK);
    assert_int_equal(ingot_runner_run(runner, NULL), INGOT_OK);
    assert_int_equal(ingot_runner_get_output(runner, 0, &y, NULL), INGOT_OK);
    assert_memory_equal(y.data, expected, sizeof expected);
}

static void test_a_graph_with_a_state_and_branches(void **state)
{
    (void)state;
    example e;
    ingot_model *model;
    ingot_device *device;
    ingot_program *program;
    ingot_runner *runner;
    write_example(&e);
    assert_int_equal(ingot_aten_create_model(&e.graph, &model, NULL), INGOT_OK);
    memset(&e, 0xff, sizeof e);
    assert_string_equal(ingot_model_state(model, 0)->name, "total");
    assert_int_equal(ingot_device_open("cpu", NULL, &device, NULL), INGOT_OK);
    assert_int_equal(ingot_compile(model, device, NULL, &program, NULL), INGOT_OK);
    assert_int_equal(ingot_runner_create(program, &runner, NULL), INGOT_OK);
    expect_run(runner, 1, 2, 4, 6);
    expect_run(runner, -9, 1, 7, -4);
    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_device_release(device);
    ingot_model_release(model);
}

#define EXPECT_REFUSAL(change, expected_status, text)                                         \
    do {                                                                                      \
        example e;                                                                            \
        ingot_model *model;                                                                   \
        ingot_error error;                                                                    \
        write_example(&e);                                                                    \
        change;                                                                               \
        assert_int_equal(ingot_aten_create_model(&e.graph, &model, &error), expected_status); \
        assert_null(model);                                                                   \
        assert_non_null(strstr(error.message, text));                                         \
    } while (0)

static void test_wrong_values_are_refused(void **state)
{
    (void)state;
    const ingot_status wrong = INGOT_INVALID_ARGUMENT;
    EXPECT_REFUSAL(e.ids[ADD][0] = VALUES, wrong, "no value 10");
    EXPECT_REFUSAL(e.ids[ADD][0] = SUM, wrong, "no call has made it");
    EXPECT_REFUSAL(e.ids[NEGATE][0] = DOUBLED, wrong, "no call has made it");
    EXPECT_REFUSAL(e.outputs[0] = NEGATED, wrong, "no call has made it");
    EXPECT_REFUSAL(e.ids[ADD_UP][2] = X, wrong, "made twice");
    EXPECT_REFUSAL(e.values[X].info.name = NULL, wrong, "needs a name");
    EXPECT_REFUSAL(e.values[TWO].info.type = 0, wrong, "needs a type");
    EXPECT_REFUSAL(e.values[SUM].info.rank = 17, INGOT_LIMIT_EXCEEDED, "rank 17");
    EXPECT_REFUSAL(e.graph.state_count = VALUES, wrong, "cannot hold");
}

static void test_wrong_calls_are_refused(void **state)
{
    (void)state;
    const ingot_status wrong = INGOT_INVALID_ARGUMENT;
    EXPECT_REFUSAL(e.calls[ADD].op = "aten::invented.out", INGOT_UNSUPPORTED, "invented");
    EXPECT_REFUSAL(e.calls[ADD].op = "add.out", wrong, "namespace");
    EXPECT_REFUSAL(e.calls[ADD].op = NULL, wrong, "null");
    EXPECT_REFUSAL(e.calls[ADD].item_count = 3, wrong, "item");
    EXPECT_REFUSAL(e.graph.call_count = END_IF, wrong, "must end with prim::EndIf");
    EXPECT_REFUSAL(e.calls[IF].op = "prim::Else", wrong, "follows no prim::If");
    assert_true(ingot_aten_has_operator("aten::add.out"));
    assert_true(ingot_aten_has_operator("executorch_prim::add.Scalar"));
    assert_false(ingot_aten_has_operator("aten::invented.out"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_graph_with_a_state_and_branches),
                                       cmocka_unit_test(test_wrong_values_are_refused),
                                       cmocka_unit_test(test_wrong_calls_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
