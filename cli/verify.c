#include "commands.h"
#include "inputs.h"
#include "outputs.h"
#include "text.h"

#include <ingot/verify.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct verdict {
    ingot_verify_report *plan;
    /* Further outputs change what is fused, so they come from a program of their own. */
    ingot_verify_report *exposed;
    bool passed;
    size_t count;
    const ingot_verified_output **outputs;
    output_file *files;
    array *expected;
} verdict;

/* ---- Reporting ---- */

enum { FINDING_KINDS = 4 };

static const struct {
    const char *key, *label;
} kinds[FINDING_KINDS] = {
    {"wrong", "wrong"}, {"overflow", "overflow"}, {"nan", "NaN"}, {"change", "changes"}};

static const ingot_finding *finding_of(const ingot_verify_report *report, size_t kind)
{
    return (const ingot_finding *[]){report->wrong, report->overflow, report->nan,
                                     report->change}[kind];
}

static bool is_of_shapes(const ingot_difference *d)
{
    return isinf(d->relative_error) && d->expected == d->actual;
}

static void print_difference(const char *other, const ingot_difference *d)
{
    if (is_of_shapes(d))
        print_line("         DIFFERS from %s in its shape", other);
    else if (d->agrees)
        print_line("         agrees with %s: relative error %.2g", other, d->relative_error);
    else
        print_line("         DIFFERS from %s: relative error %.3g, where %.3g is allowed; element "
                   "%" PRIu64 " is %.9g, not %.9g",
                   other, d->relative_error, d->tolerance, d->index, d->actual, d->expected);
}

static void print_finding(const ingot_verify_report *report, size_t kind)
{
    const ingot_finding *found = finding_of(report, kind);
    if (!found)
        return;
    print_line("%-8s %s '%s', in kernel %zu (%s; %s)", kinds[kind].label, found->op, found->node,
               found->dispatch, found->kernel, found->schedule);
    for (size_t i = 0; found->node_count > 1 && i < found->node_count; i++)
        print_text("%s%s", i ? ", " : "         which fuses ", found->node_names[i]);
    if (found->node_count > 1)
        print_line("%s", "");
    const ingot_difference *d = &found->difference;
    if (found == report->overflow)
        print_line("         element %" PRIu64 " is %g, and %g in float32; try --fp32 '%s'",
                   d->index, d->actual, d->expected, found->node);
    else if (found != report->nan)
        print_difference(found == report->wrong ? "the CPU" : "its first run", d);
}

static bool has_expectation(const verdict *v, size_t index)
{
    return v->expected && v->expected[index].type;
}

static void print_verdict(const verdict *v)
{
    const ingot_verify_report *report = v->plan;
    print_line("checked  %zu of %zu kernels against the CPU: %zu wrong",
               report->kernel_count - report->unchecked_count, report->kernel_count,
               report->wrong_count);
    for (size_t kind = 0; kind < FINDING_KINDS; kind++)
        print_finding(report, kind);
    for (size_t i = 0; i < v->count; i++) {
        print_output_heading(&v->files[i]);
        print_difference("the CPU", &v->outputs[i]->from_cpu);
        if (has_expectation(v, i))
            print_difference("the file", &v->outputs[i]->from_expected);
        if (v->outputs[i]->changes)
            print_line("         CHANGES between runs");
    }
    print_line("%s", v->passed ? "passed" : "FAILED");
}

static void add_difference(cJSON *parent, const char *key, const ingot_difference *d)
{
    cJSON *object = cJSON_AddObjectToObject(parent, key);
    cJSON_AddBoolToObject(object, "agrees", d->agrees);
    cJSON_AddNumberToObject(object, "tolerance", d->tolerance);
    cJSON_AddNumberToObject(object, "relative_error", d->relative_error);
    json_add_count(object, "index", d->index);
    cJSON_AddNumberToObject(object, "expected", d->expected);
    cJSON_AddNumberToObject(object, "actual", d->actual);
}

static cJSON *finding_json(const ingot_finding *found)
{
    if (!found)
        return cJSON_CreateNull();
    cJSON *object = cJSON_CreateObject();
    json_add_text(object, "node", found->node);
    json_add_text(object, "op", found->op);
    json_add_count(object, "dispatch", found->dispatch);
    json_add_text(object, "kernel", found->kernel);
    json_add_text(object, "schedule", found->schedule);
    json_add_texts(object, "node_names", found->node_names, found->node_count);
    add_difference(object, "difference", &found->difference);
    return object;
}

static cJSON *verdict_json(cJSON *object, const verdict *v)
{
    cJSON_AddBoolToObject(object, "passed", v->passed);
    json_add_count(object, "kernel_count", v->plan->kernel_count);
    json_add_count(object, "unchecked_count", v->plan->unchecked_count);
    json_add_count(object, "wrong_count", v->plan->wrong_count);
    for (size_t kind = 0; kind < FINDING_KINDS; kind++)
        cJSON_AddItemToObject(object, kinds[kind].key, finding_json(finding_of(v->plan, kind)));
    cJSON *outputs = cJSON_AddArrayToObject(object, "outputs");
    for (size_t i = 0; i < v->count; i++) {
        cJSON *output = json_append_output(outputs, &v->files[i]);
        cJSON_AddBoolToObject(output, "changes", v->outputs[i]->changes);
        add_difference(output, "from_cpu", &v->outputs[i]->from_cpu);
        if (has_expectation(v, i))
            add_difference(output, "from_expected", &v->outputs[i]->from_expected);
    }
    return object;
}

/* ---- Verifying ---- */

static ingot_verify_options settings_of(const options *given)
{
    return (ingot_verify_options){sizeof(ingot_verify_options), (uint32_t)given->runs,
                                  .tolerance = given->tolerance};
}

static ingot_status verify_program(const options *given, const session *job, ingot_program *program,
                                   verdict *v, ingot_verify_report **report, ingot_error *error)
{
    ingot_tensor *inputs = array_tensors(job->inputs, job->input_count);
    ingot_tensor *expected = array_tensors(v->expected, v->count);
    ingot_verify_options settings = settings_of(given);
    settings.expected = expected;
    const ingot_status status =
        ingot_verify(program, inputs, job->input_count, &settings, report, error);
    free(inputs);
    free(expected);
    return status;
}

static ingot_status verify_model(const options *given, const session *job, verdict *v,
                                 ingot_error *error)
{
    const ingot_compile_options compiling = compile_options(given);
    ingot_model *exposed = NULL;
    ingot_program *program = NULL;
    TRY(ingot_model_expose(job->model, given->fetched.items, given->fetched.count, &exposed,
                           error));
    v->count = ingot_model_output_count(exposed);
    v->expected = allocate_zeroed(v->count, sizeof *v->expected);
    ingot_status status = gather_expected(given, exposed, v->expected, error);
    if (status == INGOT_OK)
        status = verify_program(given, job, job->program, v, &v->plan, error);
    if (status == INGOT_OK && given->fetched.count)
        status = ingot_compile(exposed, job->device, &compiling, &program, error);
    if (program)
        status = verify_program(given, job, program, v, &v->exposed, error);
    ingot_program_release(program);
    ingot_model_release(exposed);
    return status;
}

static ingot_status collect_outputs(const options *given, verdict *v, ingot_error *error)
{
    v->passed = v->plan->passed;
    v->outputs = allocate_zeroed(v->count, sizeof(ingot_verified_output *));
    v->files = allocate_zeroed(v->count, sizeof *v->files);
    for (size_t i = 0; i < v->count; i++) {
        const ingot_verified_output *output =
            (i < v->plan->output_count ? v->plan : v->exposed)->outputs[i];
        v->passed &= output->from_cpu.agrees && output->from_expected.agrees && !output->changes;
        v->outputs[i] = output;
        v->files[i] = name_output(output->name, i, output->tensor);
    }
    return given->output ? save_outputs(given->output, v->files, v->count, error) : INGOT_OK;
}

static ingot_status conclude(verdict *v, ingot_status status, ingot_error *error)
{
    free_arrays(v->expected, v->count);
    free(v->outputs);
    free_outputs(v->files, v->files ? v->count : 0);
    ingot_verify_report_release(v->plan);
    ingot_verify_report_release(v->exposed);
    return status != INGOT_OK || v->passed
               ? status
               : FAIL(error, INGOT_INVALID_INPUT, "a comparison failed");
}

ingot_status command_verify(const options *given, const session *job, ingot_error *error)
{
    verdict v = {0};
    ingot_status status = verify_model(given, job, &v, error);
    if (status == INGOT_OK)
        status = collect_outputs(given, &v, error);
    if (status == INGOT_OK && given->json) {
        json_print(verdict_json(session_json(given, job), &v));
    } else if (status == INGOT_OK) {
        print_session(given, job);
        print_verdict(&v);
    }
    return conclude(&v, status, error);
}

ingot_status command_self_test(const options *given, ingot_error *error)
{
    const ingot_verify_options settings = settings_of(given);
    ingot_device *device = NULL;
    verdict v = {0};
    TRY(open_device(given, &device, error));
    const ingot_device_info *info = ingot_device_describe(device);
    ingot_status status = ingot_device_self_test(device, &settings, &v.plan, error);
    if (status == INGOT_OK) {
        v.count = v.plan->output_count;
        status = collect_outputs(given, &v, error);
    }
    if (status == INGOT_OK && given->json) {
        cJSON *report = cJSON_CreateObject();
        json_add_text(report, "device", info->id);
        json_add_text(report, "device_name", info->name);
        json_print(verdict_json(report, &v));
    } else if (status == INGOT_OK) {
        print_line("device   %s (%s)", info->id, info->name);
        print_verdict(&v);
    }
    ingot_device_release(device);
    return conclude(&v, status, error);
}
