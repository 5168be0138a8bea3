#include "commands.h"
#include "drawing.h"
#include "html.h"
#include "kernels.h"
#include "metadata.h"
#include "package.h"
#include "text.h"

#include <ingot/interface.h>

typedef const ingot_value_info *(*value_getter)(const ingot_model *model, size_t index);

static ingot_packing packing_of(const ingot_model *model, value_getter get, size_t index)
{
    if (get == ingot_model_input)
        return ingot_model_input_packing(model, index);
    return get == ingot_model_output ? ingot_model_output_packing(model, index)
                                     : (ingot_packing){0};
}

static void print_values(const char *title, const ingot_model *model, value_getter get)
{
    const ingot_value_info *value = NULL;
    for (size_t i = 0; (value = get(model, i)); i++) {
        const ingot_packing packing = packing_of(model, get, i);
        print_text("%-8s %s: %s %s", title, value->name, ingot_type_name(value->type),
                   shape_phrase(value->rank, value->shape, value->shape_names).text);
        if (packing.narrow_type)
            print_text(", the bits of %s", packing.narrow_type);
        if (packing.is_sequence || packing.is_optional)
            print_text(", %s %s in the shapes of %s", packing.is_optional ? "an optional" : "a",
                       packing.is_sequence ? "sequence" : "tensor",
                       get(model, packing.shapes_index)->name);
        print_line("%s", "");
    }
}

static cJSON *values_json(const ingot_model *model, value_getter get)
{
    cJSON *values = cJSON_CreateArray();
    const ingot_value_info *value = NULL;
    for (size_t i = 0; (value = get(model, i)); i++) {
        const ingot_packing packing = packing_of(model, get, i);
        cJSON *object = json_append_object(values);
        json_add_value(object, value);
        if (packing.narrow_type)
            json_add_text(object, "narrow_type", packing.narrow_type);
        if (packing.is_sequence)
            cJSON_AddTrueToObject(object, "is_sequence");
        if (packing.is_optional)
            cJSON_AddTrueToObject(object, "is_optional");
    }
    return values;
}

/* What the model declares, which needs no plan. */
static void print_signature(const ingot_model *model)
{
    for (size_t i = 0; ingot_model_method(model, i); i++)
        print_line("method   %s", ingot_model_method(model, i));
    print_package(model);
    print_metadata(model);
    print_values("input", model, ingot_model_input);
    print_values("default", model, ingot_model_default);
    print_values("output", model, ingot_model_output);
    print_values("state", model, ingot_model_state);
}

static void add_signature(cJSON *report, const ingot_model *model)
{
    cJSON *methods = cJSON_AddArrayToObject(report, "methods");
    for (size_t i = 0; ingot_model_method(model, i); i++)
        cJSON_AddItemToArray(methods, json_text(ingot_model_method(model, i)));
    json_add_package(report, model);
    json_add_metadata(report, model);
    cJSON_AddItemToObject(report, "inputs", values_json(model, ingot_model_input));
    cJSON_AddItemToObject(report, "defaults", values_json(model, ingot_model_default));
    cJSON_AddItemToObject(report, "outputs", values_json(model, ingot_model_output));
    cJSON_AddItemToObject(report, "states", values_json(model, ingot_model_state));
}

static void print_plan(const options *given, const session *job)
{
    const ingot_plan_info *plan = plan_of(job->runner);
    print_session(given, job);
    print_signature(job->model);
    print_line("memory   weights %s, inputs and outputs %s, scratch %s for a peak of %s",
               bytes_phrase(plan->weight_bytes).text, bytes_phrase(plan->io_bytes).text,
               bytes_phrase(plan->scratch_bytes).text, bytes_phrase(plan->live_scratch_bytes).text);
    if (plan->state_bytes)
        print_line("         and states %s", bytes_phrase(plan->state_bytes).text);
    if (plan->segments > 1)
        print_line("segments %zu, between which the host reads a value", plan->segments);
    print_kernels(job->runner, NULL);
}

static cJSON *plan_json(const options *given, const session *job)
{
    const ingot_plan_info *plan = plan_of(job->runner);
    cJSON *report = session_json(given, job);
    add_signature(report, job->model);
    json_add_count(report, "segments", plan->segments);
    json_add_count(report, "weight_bytes", plan->weight_bytes);
    json_add_count(report, "io_bytes", plan->io_bytes);
    json_add_count(report, "state_bytes", plan->state_bytes);
    json_add_count(report, "scratch_bytes", plan->scratch_bytes);
    json_add_count(report, "live_scratch_bytes", plan->live_scratch_bytes);
    cJSON_AddItemToObject(report, "kernels", kernels_json(job->runner, NULL));
    return report;
}

ingot_status command_inspect(const options *given, const session *job, ingot_error *error)
{
    if (given->dump_folder) {
        TRY(make_folder(given->dump_folder, error));
        TRY(ingot_runner_dump(job->runner, given->dump_folder, error));
    }
    if (given->html)
        TRY(write_html(given->html, job, plan_json(given, job), error));
    if (given->dot)
        print_kernel_graph(job->runner);
    else if (given->json)
        json_print(plan_json(given, job));
    else
        print_plan(given, job);
    return INGOT_OK;
}

ingot_status inspect_without_plan(const options *given, const session *job, ingot_error *error)
{
    if (given->dot || given->dump_folder || given->html)
        return error->status;
    if (given->json) {
        cJSON *report = cJSON_CreateObject();
        json_add_text(report, "model", given->model);
        add_signature(report, job->model);
        json_add_text(report, "plan_error", error->message);
        json_print(report);
    } else {
        print_line("model    %s", given->model);
        print_signature(job->model);
        print_line("kernels  not planned: %s", error->message);
    }
    return INGOT_OK;
}
