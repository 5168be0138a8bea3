/* Verifies a program: its outputs against the CPU's and from run to run, and then each kernel. */
#include <math.h>
#include <stdlib.h>

#include "base/type.h"
#include "runtime/replay/compare.h"
#include "runtime/verify/kernel_check.h"

typedef struct owned_report {
    ingot_verify_report report; /* first, so that its address is this struct's */
    ig_arena arena;
    ingot_model *model; /* which has the names */
} owned_report;

typedef struct verifier {
    ingot_program *program;
    const ingot_tensor *inputs;
    ingot_verify_options options;
    owned_report *owned;
    ingot_verified_output *outputs;
    bool is_rounded;

    ingot_runner *runner;
    ingot_device *cpu;
    ingot_model *plain; /* the model without its package, whose precision would apply */
    ingot_program *reference;
    ingot_error error;
} verifier;

static void check(verifier *v, ingot_status status)
{
    if (status != INGOT_OK)
        ig_raise_error(&v->owned->arena, &v->error);
}

static void use_program(verifier *v, ingot_program *program)
{
    ingot_runner_release(v->runner);
    check(v, ingot_runner_create(program, &v->runner, &v->error));
    ig_runner_pin_random(v->runner, &v->program->options);
    for (size_t i = 0; i < program->model->model->input_count; i++)
        check(v, ingot_runner_set_input(v->runner, i, &v->inputs[i], &v->error));
}

static void run(verifier *v)
{
    check(v, ingot_runner_run(v->runner, &v->error));
}

static void reset(verifier *v)
{
    check(v, ingot_runner_reset(v->runner, &v->error));
    ig_runner_pin_random(v->runner, &v->program->options);
}

static ingot_tensor output(verifier *v, size_t index)
{
    ingot_tensor tensor;
    check(v, ingot_runner_get_output(v->runner, index, &tensor, &v->error));
    return tensor;
}

static ingot_difference compare(ingot_tensor expected, ingot_tensor actual, double tolerance)
{
    if (!ig_have_same_shape(&expected, &actual))
        return (ingot_difference){.tolerance = tolerance, .relative_error = INFINITY};
    return ig_compare((ig_elements){expected.type, expected.data},
                      (ig_elements){actual.type, actual.data},
                      (int64_t)(actual.bytes / ingot_type_size(actual.type)), tolerance);
}

static void keep_outputs(verifier *v)
{
    ig_arena *arena = &v->owned->arena;
    const ig_model *model = v->program->model->model;
    v->outputs = IG_NEW(arena, ingot_verified_output, model->output_count);
    const ingot_verified_output **list =
        IG_NEW(arena, const ingot_verified_output *, model->output_count);
    for (size_t i = 0; i < model->output_count; i++) {
        ingot_tensor tensor = output(v, i);
        tensor.shape = IG_COPY(arena, int64_t, tensor.shape, tensor.rank);
        tensor.data = ig_copy(arena, tensor.data, tensor.bytes, 1);
        v->outputs[i] = (ingot_verified_output){.name = model->outputs[i].name, .tensor = tensor};
        list[i] = &v->outputs[i];
    }
    v->owned->report.outputs = list;
    v->owned->report.output_count = model->output_count;
}

/* The CPU device is checked against its own unfused plan. */
static void run_reference(verifier *v)
{
    ingot_device_options opening = {.size = sizeof opening,
                                    .threads = (uint32_t)ig_pool_size(v->program->device->pool)};
    ingot_compile_options compiling = {.size = sizeof compiling,
                                       .flags =
                                           v->program->limits.is_cpu ? INGOT_COMPILE_NO_FUSION : 0,
                                       .max_iterations = v->program->options.max_iterations};
    check(v, ingot_device_open("cpu", &opening, &v->cpu, &v->error));
    check(v, ingot_model_expose(v->program->model, NULL, 0, &v->plain, &v->error));
    v->plain->model->package = NULL;
    check(v, ingot_compile(v->plain, v->cpu, &compiling, &v->reference, &v->error));
    use_program(v, v->reference);
    run(v);
}

static double tolerance_for(const verifier *v, ingot_type type)
{
    bool is_byte = type == INGOT_INT8 || type == INGOT_UINT8;
    if (!ig_type_is_float(type) && !is_byte)
        return 0;
    if (v->options.tolerance > 0)
        return v->options.tolerance;
    const double rounded_tolerance = 1e-2, float32_tolerance = 1e-4;
    return v->is_rounded || v->program->options.precision == INGOT_PRECISION_F16
               ? rounded_tolerance
               : float32_tolerance;
}

static void verify(void *context)
{
    verifier *v = context;
    ingot_verify_report *report = &v->owned->report;
    use_program(v, v->program);
    run(v);
    keep_outputs(v);
    for (uint32_t runs = 1; runs < v->options.runs; runs++) {
        reset(v);
        run(v);
        for (size_t i = 0; i < report->output_count; i++)
            v->outputs[i].changes |= !compare(v->outputs[i].tensor, output(v, i), 0).agrees;
    }
    reset(v);
    check(v, ig_check_kernels(v->runner, &v->options, &v->owned->arena, report, &v->is_rounded,
                              &v->error));

    run_reference(v);
    report->passed = !report->wrong && !report->change;
    for (size_t i = 0; i < report->output_count; i++) {
        ingot_verified_output *own = &v->outputs[i];
        double tolerance = tolerance_for(v, own->tensor.type);
        bool is_expected = v->options.expected && v->options.expected[i].type;
        own->from_cpu = compare(output(v, i), own->tensor, tolerance);
        own->from_expected =
            compare(is_expected ? v->options.expected[i] : own->tensor, own->tensor, tolerance);
        report->passed &= own->from_cpu.agrees && own->from_expected.agrees && !own->changes;
    }
}

static ingot_status check_expected(const ig_model *model, const ingot_tensor *expected,
                                   ingot_error *error)
{
    for (size_t i = 0, count; expected && i < model->output_count; i++) {
        if (!expected[i].type)
            continue;
        const char *name = model->outputs[i].name;
        size_t size = ingot_type_size(expected[i].type);
        IG_TRY(ig_count_elements("the expected value of", name, &expected[i], &count, error));
        if (size == 0 || expected[i].bytes != count * size || (count > 0 && !expected[i].data))
            return ig_fail(error, INGOT_INVALID_ARGUMENT,
                           "the expected value of '%s' does not hold %zu elements of %s", name,
                           count, ingot_type_name(expected[i].type));
    }
    return INGOT_OK;
}

ingot_status ingot_verify(ingot_program *program, const ingot_tensor *inputs, size_t count,
                          const ingot_verify_options *options, ingot_verify_report **report,
                          ingot_error *error)
{
    IG_REQUIRE(report, error);
    *report = NULL;
    IG_REQUIRE(program, error);
    const ig_model *model = program->model->model;
    verifier v = {.program = program, .inputs = inputs};
    IG_TRY(ig_read_options(&v.options, sizeof v.options, options, error));
    if (!(v.options.tolerance >= 0))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "a tolerance cannot be %g",
                       v.options.tolerance);
    IG_TRY(ig_check_input_count(model, inputs, count, error));
    IG_TRY(check_expected(model, v.options.expected, error));
    v.owned = calloc(1, sizeof *v.owned);
    if (!v.owned)
        return ig_out_of_memory(error);
    v.owned->model = program->model;
    ig_retain(&program->model->references);
    ingot_status status = ig_protect(&v.owned->arena, verify, &v, error);
    ingot_runner_release(v.runner);
    ingot_program_release(v.reference);
    ingot_model_release(v.plain);
    ingot_device_release(v.cpu);
    if (status == INGOT_OK)
        *report = &v.owned->report;
    else
        ingot_verify_report_release(&v.owned->report);
    return status;
}

void ingot_verify_report_release(ingot_verify_report *report)
{
    owned_report *owned = (owned_report *)report;
    if (!owned)
        return;
    ig_arena_free(&owned->arena);
    ingot_model_release(owned->model);
    free(owned);
}
