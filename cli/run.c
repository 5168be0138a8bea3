#include "classes.h"
#include "commands.h"
#include "npy.h"
#include "text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* MAX_STEM leaves room for suffixes within the 255 bytes that file systems allow a name. */
enum { DEFAULT_TOP = 5, MAX_STEM = 200, SHOWN_VALUES = 6 };

typedef struct output {
    char *name, *stem, *path; /* the last two only with -o */
    ingot_tensor tensor;
} output;

typedef struct results {
    double run_ms;
    size_t count;
    output *outputs;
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

static char *plain_stem(const char *name)
{
    char *stem = allocate_zeroed(MAX_STEM + 1, 1);
    for (size_t length = 0; *name && length < MAX_STEM; name++) {
        const bool continues_character = ((unsigned char)*name & 0xc0) == 0x80 && length;
        if (isalnum((unsigned char)*name) || *name == '-' || *name == '.')
            stem[length++] = *name;
        else if (!continues_character)
            stem[length++] = '_';
    }
    return stem;
}

/* An output whose name needs no change has first claim to it. Some file systems ignore case. */
static bool is_stem_taken(const results *all, size_t index, const char *stem)
{
    const bool is_own_name = strcmp(stem, all->outputs[index].name) == 0;
    for (size_t i = 0; i < all->count; i++) {
        const output *other = &all->outputs[i];
        if (i < index ? strcasecmp(stem, other->stem) == 0
                      : !is_own_name && strcasecmp(stem, other->name) == 0)
            return true;
    }
    return false;
}

static ingot_status save_outputs(const char *folder, results *all, ingot_error *error)
{
    TRY(make_folder(folder, error));
    for (size_t i = 0; i < all->count; i++) {
        output *each = &all->outputs[i];
        char *plain = plain_stem(each->name);
        each->stem = format_text("%s", plain);
        for (size_t suffix = 2; is_stem_taken(all, i, each->stem); suffix++) {
            free(each->stem);
            each->stem = format_text("%s_%zu", plain, suffix);
        }
        free(plain);
        each->path = format_text("%s/%s.npy", folder, each->stem);
        TRY(npy_write(each->path, &each->tensor, error));
    }
    return INGOT_OK;
}

static ingot_status compute(const options *given, const session *job, results *all,
                            ingot_error *error)
{
    TRY(session_run(job, &all->run_ms, error));
    for (size_t i = 0; i < all->count; i++) {
        const char *name = ingot_model_output(job->model, i)->name;
        all->outputs[i].name = *name ? format_text("%s", name) : format_text("output_%zu", i);
        TRY(ingot_runner_get_output(job->runner, i, &all->outputs[i].tensor, error));
    }
    if (all->count && (given->top || given->labels))
        TRY(rank_classes(&all->outputs[0].tensor, (size_t)(given->top ? given->top : DEFAULT_TOP),
                         given->labels, &all->classes, error));
    return given->output ? save_outputs(given->output, all, error) : INGOT_OK;
}

static void print_output(const output *each)
{
    const ingot_tensor *tensor = &each->tensor;
    print_line("output   %s: %s %s%s%s", each->name, ingot_type_name(tensor->type),
               shape_phrase(tensor->rank, tensor->shape, NULL).text, each->path ? " -> " : "",
               each->path ? each->path : "");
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
    for (const output *each = all->outputs; each < all->outputs + all->count; each++) {
        const ingot_tensor *tensor = &each->tensor;
        const summary values = summarise(tensor);
        cJSON *object = json_append_object(outputs);
        json_add_value(object, &(ingot_value_info){each->name, tensor->type, tensor->rank,
                                                   tensor->shape, NULL});
        cJSON_AddNumberToObject(object, "min", values.least);
        cJSON_AddNumberToObject(object, "max", values.most);
        cJSON_AddNumberToObject(object, "mean", values.mean);
        json_add_count(object, "not_finite", values.not_finite);
        if (each->path)
            json_add_text(object, "file", each->path);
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
    for (size_t i = 0; i < all.count; i++) {
        free(all.outputs[i].name);
        free(all.outputs[i].stem);
        free(all.outputs[i].path);
    }
    free(all.outputs);
    ranking_free(&all.classes);
    return status;
}
