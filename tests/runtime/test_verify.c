/* Verifying, on a real device whose calls are wrapped: the wrapper spoils what one kernel writes,
 * in the device's memory, so that the kernels after it inherit the error. */
#include <math.h>

#include "gpu.h"
#include "ingot/graph.h"
#include "ingot/verify.h"
#include "runtime/objects.h"

enum { SIDE = 16, MOST_STEPS = 8 };

typedef enum fault { NONE, WRONG, FLAKY } fault;

/* A stand-in takes the driver's own arguments, so it can find this nowhere else. */
static struct {
    const ig_device_ops *real;
    ig_device_ops ops;
    fault fault;
    uint32_t victim; /* a node that its kernel fused */
    size_t launches;
} stage;

/* Each step is a submission of its own, so that the wrapper can come between them. */
typedef struct script {
    size_t count;
    ig_commands *commands[MOST_STEPS];
    ig_span spoiled[MOST_STEPS];
} script;

static ig_span victim_of(const ig_step *step)
{
    bool is_victim = false;
    for (size_t i = 0; step->group && i < step->group->origin_count; i++)
        is_victim |= step->group->origins[i] == stage.victim;
    if (!is_victim)
        return (ig_span){0};
    /* These kernels have a binding for each tensor. */
    ig_span result = step->bindings[step->group->stores[0].tensor];
    return (ig_span){result.buffer, result.offset + 5 * sizeof(float), sizeof(float)};
}

static ingot_status record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                           ingot_error *error)
{
    script *s = calloc(1, sizeof *s);
    assert_true(s && recording->count <= MOST_STEPS);
    *commands = (ig_commands *)s;
    do {
        ig_recording part = *recording;
        part.steps += s->count;
        part.count = recording->count > 0;
        part.before.count *= s->count == 0;
        part.after.count *= s->count + 1 >= recording->count;
        s->spoiled[s->count] = part.count ? victim_of(part.steps) : (ig_span){0};
        IG_TRY(stage.real->record(device, &part, &s->commands[s->count], error));
    } while (++s->count < recording->count);
    return INGOT_OK;
}

static void commands_destroy(ig_device *device, ig_commands *commands)
{
    script *s = (script *)commands;
    for (size_t i = 0; i < s->count; i++)
        stage.real->commands_destroy(device, s->commands[i]);
    free(s);
}

static ingot_status submit(ig_device *device, ig_commands *commands, ingot_error *error)
{
    const script *s = (script *)commands;
    for (size_t i = 0; i < s->count; i++) {
        IG_TRY(stage.real->submit(device, s->commands[i], error));
        IG_TRY(stage.real->wait(device, s->commands[i], error));
        if (stage.fault == NONE || !s->spoiled[i].buffer)
            continue;
        float x;
        IG_TRY(stage.real->read(device, s->spoiled[i], &x, error));
        x = stage.fault == WRONG ? x + 8 : stage.launches++ % 2 ? nextafterf(x, INFINITY) : x;
        IG_TRY(stage.real->write(device, s->spoiled[i], &x, error));
    }
    return INGOT_OK;
}

static ingot_status wait_for_nothing(ig_device *device, ig_commands *commands, ingot_error *error)
{
    (void)device, (void)commands, (void)error;
    return INGOT_OK;
}

typedef struct scene {
    const char *id;
    ingot_device *device;
    ingot_graph *graph;
    ingot_program *program;
    ingot_verify_report *report;
    const char *victim;
    ingot_error error;
} scene;

static const int64_t shape[] = {SIDE, SIDE};

/* Three layers, each one kernel of a product and an addition. The middle one is the victim. */
static void build(scene *s)
{
    ingot_value x, y;
    MUST(s, ingot_graph_create, s->device, NULL, &s->graph);
    MUST(s, ingot_graph_input, s->graph, "x", INGOT_FLOAT32, 2, shape, &x);
    y = x;
    for (int layer = 0; layer < 3; layer++) {
        MUST(s, ingot_graph_add, s->graph, ingot_op_matmul(y, x, NULL), &y);
        MUST(s, ingot_graph_add, s->graph, ingot_op_binary(INGOT_ADD, y, x), &y);
        s->victim = layer == 1 ? ingot_graph_describe(s->graph, y)->name : s->victim;
    }
    MUST(s, ingot_graph_output, s->graph, "y", y);
    MUST(s, ingot_graph_compile, s->graph, &s->program);
    const ig_model *model = s->program->model->model;
    for (stage.victim = 0; strcmp(ig_model_node_name(model, stage.victim), s->victim) != 0;)
        assert_true(++stage.victim < model->nodes.count);
}

static const ingot_verify_report *verify(scene *s, fault planted, uint32_t runs)
{
    float x[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        x[i] = (float)(i * 7 % 13 - 6) / 8;
    stage.fault = planted;
    ingot_verify_report_release(s->report);
    ingot_tensor input = {INGOT_FLOAT32, 2, shape, x, sizeof x};
    ingot_verify_options options = {sizeof options, .runs = runs};
    MUST(s, ingot_verify, s->program, &input, 1, &options, &s->report);
    assert_int_equal(s->report->kernel_count, 3);
    return s->report;
}

static void only_the_planted_kernel_is_blamed(void **state)
{
    scene *s = *state;
    if (!gpu_is_wanted(s->id) ||
        ingot_device_open(s->id, NULL, &s->device, &s->error) != INGOT_OK) {
        print_message("%s is absent, or not among INGOT_TARGETS\n", s->id);
        skip();
    }
    stage.real = s->device->device->ops;
    stage.ops = *stage.real;
    stage.ops.record = record;
    stage.ops.commands_destroy = commands_destroy;
    stage.ops.submit = submit;
    stage.ops.wait = wait_for_nothing;
    stage.ops.commands_bytes = NULL;
    s->device->device->ops = &stage.ops;
    build(s);
    assert_true(verify(s, NONE, 2)->passed);

    const ingot_verify_report *report = verify(s, WRONG, 2);
    assert_false(report->passed || report->outputs[0]->from_cpu.agrees || report->change);
    assert_int_equal(report->wrong_count, 1);
    assert_string_equal(report->wrong->node, s->victim);
    assert_int_equal(report->wrong->dispatch, 1);
    assert_true(report->wrong->node_count >= 2);
    assert_int_equal(report->wrong->difference.index, 5);
    assert_float_equal(report->wrong->difference.actual - report->wrong->difference.expected, 8,
                       1e-4);

    assert_true(verify(s, FLAKY, 1)->passed);
    report = verify(s, FLAKY, 2);
    assert_false(report->passed || report->wrong);
    assert_string_equal(report->change->node, s->victim);

    /* The self-test's kernels share the wrapper, and its first node's is now the victim. */
    stage.fault = WRONG;
    stage.victim = 0;
    ingot_verify_report_release(s->report);
    MUST(s, ingot_device_self_test, s->device, NULL, &s->report);
    assert_false(s->report->passed);
    assert_non_null(s->report->wrong);
}

static int tear_down(void **state)
{
    scene *s = *state;
    ingot_verify_report_release(s->report);
    ingot_program_release(s->program);
    ingot_graph_release(s->graph);
    ingot_device_release(s->device);
    return 0;
}

int main(void)
{
    scene cpu = {.id = "cpu"}, vulkan = {.id = "vulkan"};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate_setup_teardown(only_the_planted_kernel_is_blamed, NULL, tear_down,
                                                 &cpu),
        cmocka_unit_test_prestate_setup_teardown(only_the_planted_kernel_is_blamed, NULL, tear_down,
                                                 &vulkan)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
