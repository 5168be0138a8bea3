#include "session.h"

#include "inputs.h"
#include "progress.h"
#include "spelling.h"
#include "text.h"

#include <ingot/interface.h>
#include <ingot/package.h>
#include <ingot/verify.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static void log_briefly(void *context, ingot_log_level level, const char *message)
{
    (void)context;
    if (level == INGOT_LOG_TRACE)
        return;
    clear_progress();
    print_notice("%s%s", level == INGOT_LOG_WARNING ? "warning: " : "", message);
}

static void log_everything(void *context, ingot_log_level level, const char *message)
{
    log_briefly(context, level == INGOT_LOG_TRACE ? INGOT_LOG_NOTICE : level, message);
}

static ingot_status declare_shapes(const session *job, ingot_error *error)
{
    ingot_tensor *tensors = array_tensors(job->inputs, job->input_count);
    const ingot_status status =
        ingot_program_declare_shapes(job->program, tensors, job->input_count, error);
    free(tensors);
    return status;
}

ingot_log_fn choose_log(const options *given)
{
    return given->verbose ? log_everything : log_briefly;
}

ingot_compile_options compile_options(const options *given)
{
    return (ingot_compile_options){
        .size = sizeof(ingot_compile_options),
        .precision = given->precision,
        .flags = (given->no_fusion ? INGOT_COMPILE_NO_FUSION : 0) |
                 (given->parametric ? INGOT_COMPILE_PARAMETRIC : 0),
        .fp32_nodes = given->fp32_nodes.items,
        .fp32_node_count = given->fp32_nodes.count,
        .has_seed = given->seed.is_given,
        .seed = given->seed.value,
        .max_iterations = given->max_iterations,
    };
}

/* Makes an input of each default that an argument such as -i NAME=FILE names. */
static ingot_status override_defaults(const text_list *arguments, ingot_model **model,
                                      ingot_error *error)
{
    const ingot_value_info *input = NULL;
    for (size_t i = 0; (input = ingot_model_default(*model, i));) {
        const size_t length = strlen(input->name);
        bool is_named = false;
        for (size_t a = 0; a < arguments->count; a++)
            is_named |= strncmp(arguments->items[a], input->name, length) == 0 &&
                        arguments->items[a][length] == '=';
        i += !is_named;
        if (!is_named)
            continue;
        ingot_model *original = *model;
        const ingot_status status = ingot_model_override(original, &input->name, 1, model, error);
        ingot_model_release(original);
        TRY(status);
    }
    return INGOT_OK;
}

ingot_status load_model(const options *given, ingot_model **model, ingot_error *error)
{
    const ingot_load_options loading = {.size = sizeof loading,
                                        .log = choose_log(given),
                                        .method = given->method,
                                        .data_paths = given->data_files.items,
                                        .data_path_count = given->data_files.count};
    TRY(ingot_model_load_file(given->model, &loading, model, error));
    TRY(override_defaults(&given->inputs, model, error));
    TRY(override_defaults(&given->shapes, model, error));
    if (given->command != RUN || given->fetched.count == 0)
        return INGOT_OK;
    ingot_model *whole = *model;
    const ingot_status status =
        ingot_model_expose(whole, given->fetched.items, given->fetched.count, model, error);
    ingot_model_release(whole);
    return status;
}

static ingot_status suggest_device(const char *id, ingot_error *error)
{
    char *kind = format_text("%.*s", (int)strcspn(id, ":"), id);
    /* "gpu" is one letter from "cpu", but asks for the opposite. */
    const ingot_status status = strcasecmp(kind, "gpu") == 0
                                    ? suggest(&(suggestion){.best = "auto"}, "", error)
                                    : suggest_one_of(device_kinds, kind, error);
    free(kind);
    return status;
}

ingot_status open_device_with(const options *given, const char *id, ingot_device_options settings,
                              ingot_device **device, ingot_error *error)
{
    text_buffer disabled = {0};
    for (size_t i = 0; i < given->disabled.count; i++)
        add_text(&disabled, "%s,", given->disabled.items[i]);
    settings.threads = (uint32_t)given->threads;
    settings.limits = given->limits;
    settings.disable = disabled.chars;
    const ingot_status status = ingot_device_open(id, &settings, device, error);
    free(disabled.chars);
    if (status == INGOT_DEVICE_UNAVAILABLE && id)
        return suggest_device(id, error);
    if (status == INGOT_INVALID_ARGUMENT && given->limits)
        return suggest_one_of(limit_names, given->limits, error);
    return status;
}

ingot_status open_device(const options *given, ingot_device **device, ingot_error *error)
{
    char user_cache[FILENAME_MAX];
    ingot_user_cache_folder(user_cache, sizeof user_cache);
    const char *cache = given->cache_folder ? given->cache_folder : user_cache;
    const ingot_device_options settings = {.size = sizeof settings,
                                           .log = choose_log(given),
                                           .cache_folder = given->no_cache ? NULL : cache};
    return open_device_with(given, given->device, settings, device, error);
}

/* Whether other inputs might have succeeded, as they would not after a device or file error. */
static bool depends_on_inputs(ingot_status status)
{
    return status == INGOT_INVALID_MODEL || status == INGOT_INVALID_INPUT ||
           status == INGOT_UNSUPPORTED || status == INGOT_LIMIT_EXCEEDED;
}

static ingot_status prepare_runner(session *job, ingot_error *error)
{
    TRY(ingot_runner_create(job->program, &job->runner, error));
    for (size_t i = 0; i < job->input_count; i++) {
        const ingot_tensor tensor = array_tensor(&job->inputs[i]);
        TRY(ingot_runner_set_input(job->runner, i, &tensor, error));
    }
    return ingot_runner_prepare(job->runner, error);
}

static ingot_status compile(const options *given, session *job, guesses guessed, ingot_error *error)
{
    const ingot_compile_options settings = compile_options(given);
    TRY(ingot_compile(job->model, job->device, &settings, &job->program, error));
    ingot_status status = given->parametric ? INGOT_OK : declare_shapes(job, error);
    bool has_used_guess = guessed.shape;
    if (status == INGOT_OK) {
        /* Preparing runs the part of the model that later shapes depend on. */
        has_used_guess |= guessed.values;
        status = prepare_runner(job, error);
    }
    job->has_rejected_guess = has_used_guess && depends_on_inputs(status);
    if (job->has_rejected_guess)
        set_error(error, status, "%s; %s", error->message,
                  guessed.shape ? "the input shapes were a guess, so set them with --shape or -i"
                                : "the input values were made up, so try real ones with -i");
    return status;
}

ingot_status session_open(const options *given, session *job, ingot_error *error)
{
    double start = now_ms();
    TRY(load_model(given, &job->model, error));
    job->load_ms = now_ms() - start;

    /* A bad input is reported before the slow steps. */
    job->input_count = ingot_model_input_count(job->model);
    job->inputs = allocate_zeroed(job->input_count, sizeof *job->inputs);
    guesses guessed;
    const ingot_status status = gather_inputs(given, job->model, job->inputs, &guessed, error);
    job->has_rejected_guess = guessed.lacks_rank;
    TRY(status);

    start = now_ms();
    TRY(open_device(given, &job->device, error));
    job->open_ms = now_ms() - start;

    start = now_ms();
    TRY(compile(given, job, guessed, error));
    job->compile_ms = now_ms() - start;
    return INGOT_OK;
}

void session_close(session *job)
{
    ingot_runner_release(job->runner);
    ingot_program_release(job->program);
    ingot_device_release(job->device);
    ingot_model_release(job->model);
    free_arrays(job->inputs, job->input_count);
}

ingot_status session_run(const session *job, double *milliseconds, ingot_error *error)
{
    const double start = now_ms();
    TRY(ingot_runner_run(job->runner, error));
    *milliseconds = now_ms() - start;
    return INGOT_OK;
}

const ingot_plan_info *plan_of(ingot_runner *runner)
{
    return or_exit(ingot_runner_plan(runner));
}

const ingot_kernel_info *kernel_of(ingot_runner *runner, size_t index)
{
    return index < plan_of(runner)->dispatches ? ingot_runner_kernel(runner, index) : NULL;
}

bool is_in_f16(const options *given, const session *job)
{
    const ingot_package_info *package = ingot_model_package(job->model);
    return given->precision == INGOT_PRECISION_F16 ||
           (package && package->precision == INGOT_PRECISION_F16);
}

void print_session(const options *given, const session *job)
{
    const ingot_device_info *device = ingot_device_describe(job->device);
    const ingot_plan_info *plan = plan_of(job->runner);
    print_line("model    %s%s", given->model, is_in_f16(given, job) ? ", in f16" : "");
    print_line("device   %s (%s)", device->id, device->name);
    if (plan->split_sums)
        print_line("kernels  %zu, of which %zu add up split-K matmuls", plan->dispatches,
                   plan->split_sums);
    else
        print_line("kernels  %zu", plan->dispatches);
    if (plan->tuned_dispatches)
        print_line("tuned    %zu of them", plan->tuned_dispatches);
    if (ingot_model_package(job->model) && plan->pipelines)
        print_line("stored   %zu of %zu pipelines came from the package", plan->stored_pipelines,
                   plan->pipelines);
    for (size_t i = 0; i < plan->host_node_count; i++)
        print_line("on host  %s", plan->host_nodes[i]);
}

cJSON *session_json(const options *given, const session *job)
{
    const ingot_device_info *device = ingot_device_describe(job->device);
    const ingot_plan_info *plan = plan_of(job->runner);
    cJSON *report = cJSON_CreateObject();
    json_add_text(report, "model", given->model);
    json_add_text(report, "device", device->id);
    json_add_text(report, "device_name", device->name);
    json_add_text(report, "precision", is_in_f16(given, job) ? "f16" : "model");
    json_add_count(report, "dispatches", plan->dispatches);
    json_add_count(report, "split_sums", plan->split_sums);
    json_add_count(report, "tuned_dispatches", plan->tuned_dispatches);
    json_add_count(report, "pipelines", plan->pipelines);
    json_add_count(report, "stored_pipelines", plan->stored_pipelines);
    json_add_texts(report, "host_nodes", plan->host_nodes, plan->host_node_count);
    cJSON_AddNumberToObject(report, "load_ms", job->load_ms);
    cJSON_AddNumberToObject(report, "open_ms", job->open_ms);
    cJSON_AddNumberToObject(report, "compile_ms", job->compile_ms);
    return report;
}
