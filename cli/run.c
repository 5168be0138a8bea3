#include "classes.h"
#include "commands.h"
#include "outputs.h"
#include "text.h"

#include <math.h>
#include <stdlib.h>

enum { DEFAULT_TOP = 5, SHOWN_VALUES = 6 };

typedef struct results {
    double run_ms;
    size_t count;
    output_file *outputs;
    ranking classes;
} results;

/* Of the finite values only. */
typedef struct summary {
    double least, most, mean;
    size_t not_finite;
} summary;

static summary summarise(const ingot_tensor *tensor)
{
    summary result = {.least = NAN, .most = NAN};
    const size_t count = tensor_count(tensor);
    for (size_t i = 0; i < count; i++) {
        const double value = tensor_get(tensor, i);
        if (isfinite(value)) {
            result.least = fmin(result.least, value);
            result.most = fmax(result.most, value);
            result.mean += value;
        } else {
            result.not_finite++;
        }
    }
    result.mean /= (double)(count - result.not_finite);
    return result;
}

static ingot_status compute(const options *given, const session *job, results *all,
                            ingot_error *error)
{
    TRY(session_run(job, &all->run_ms, error));
    for (size_t i = 0; i < all->count; i++) {
        ingot_tensor tensor;
        TRY(ingot_runner_get_output(job->runner, i, &tensor, error));
        all->outputs[i] = name_output(ingot_model_output(job->model, i)->name, i, tensor);
    }
    if (all->count && (given->top || given->labels))
        TRY(rank_classes(job->model, &all->outputs[0].tensor,
                         (size_t)(given->top ? given->top : DEFAULT_TOP), given->labels,
                         &all->classes, error));
    return given->output ? save_outputs(given->output, all->outputs, all->count, error) : INGOT_OK;
}

static void print_output(const output_file *each)
{
    const ingot_tensor *tensor = &each->tensor;
    print_output_heading(each);
    const size_t count = tensor_count(tensor);
    const int digits = is_float_type(tensor->type) ? 5 : 15;
    print_text("         [");
    for (size_t i = 0; i < count && i < SHOWN_VALUES; i++)
        print_text("%s%.*g", i ? ", " : "", digits, tensor_get(tensor, i));
    print_line("%s]", count > SHOWN_VALUES ? ", ..." : "");
    if (count <= SHOWN_VALUES)
        return;
    const summary values = summarise(tensor);
    if (values.not_finite < count)
        print_line("         from %.*g to %.*g, mean %.5g", digits, values.least, digits,
                   values.most, values.mean);
    if (values.not_finite)
        print_line("         NaN or infinite: %zu of %zu", values.not_finite, count);
}

static void print_results(const options *given, const session *job, const results *all)
{
    print_session(given, job);
    print_line("time     %.3f ms, after %.0f ms to load and compile", all->run_ms,
               job->load_ms + job->open_ms + job->compile_ms);
    for (size_t i = 0; i < all->count; i++)
        print_output(&all->outputs[i]);
    print_ranking(&all->classes);
}

static cJSON *results_json(const options *given, const session *job, const results *all)
{
    cJSON *report = session_json(given, job);
    cJSON_AddNumberToObject(report, "run_ms", all->run_ms);
    cJSON *outputs = cJSON_AddArrayToObject(report, "outputs");
    for (const output_file *each = all->outputs; each < all->outputs + all->count; each++) {
        const ingot_tensor *tensor = &each->tensor;
        const summary values = summarise(tensor);
        cJSON *object = json_append_output(outputs, each);
        cJSON_AddNumberToObject(object, "min", values.least);
        cJSON_AddNumberToObject(object, "max", values.most);
        cJSON_AddNumberToObject(object, "mean", values.mean);
        json_add_count(object, "not_finite", values.not_finite);
    }
    if (all->classes.best)
        cJSON_AddItemToObject(report, "top", ranking_json(&all->classes));
    return report;
}

ingot_status command_run(const options *given, const session *job, ingot_error *error)
{
    results all = {.count = ingot_model_output_count(job->model)};
    all.outputs = allocate_zeroed(all.count, sizeof *all.outputs);
    const ingot_status status = compute(given, job, &all, error);
    if (status == INGOT_OK && given->json)
        json_print(results_json(given, job, &all));
    else if (status == INGOT_OK)
        print_results(given, job, &all);
    free_outputs(all.outputs, all.count);
    ranking_free(&all.classes);
    return status;
}
