#include "commands.h"
#include "html.h"
#include "kernels.h"
#include "text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    WARM_UP_MS = 200, /* lets a GPU raise its clock */
    DEFAULT_TIMING_MS = 2000,
    MIN_DEFAULT_RUNS = 3,
    MAX_DEFAULT_RUNS = 1000,
    PROGRESS_INTERVAL_MS = 250,
    MAX_PROFILE_RUNS = 9
};

typedef struct timings {
    double first_ms;
    size_t runs;
    double *sorted_ms;
    double median_ms;
    uint64_t cache_hits, cache_misses; /* of the model's kernels alone */
    profile kernels;                   /* it has no times without --profile */
} timings;

static int compare_numbers(const void *first, const void *second)
{
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

static double sort_for_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_numbers);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Also chooses the number of runs, from how long the last one took. */
static ingot_status warm_up(const options *given, const session *job, timings *measured,
                            ingot_error *error)
{
    TRY(session_run(job, &measured->first_ms, error));
    double last_ms = 0;
    for (const double end = now_ms() + WARM_UP_MS; now_ms() < end;)
        TRY(session_run(job, &last_ms, error));
    const double affordable = fmin(DEFAULT_TIMING_MS / last_ms, MAX_DEFAULT_RUNS);
    measured->runs = (size_t)(given->runs ? given->runs : fmax(affordable, MIN_DEFAULT_RUNS));
    return INGOT_OK;
}

static ingot_status time_runs(const session *job, timings *measured, ingot_error *error)
{
    const bool shows_progress = isatty(STDERR_FILENO);
    double last_shown = now_ms();
    ingot_status status = INGOT_OK;
    measured->sorted_ms = allocate_zeroed(measured->runs, sizeof(double));
    for (size_t i = 0; i < measured->runs && status == INGOT_OK; i++) {
        if (shows_progress && now_ms() - last_shown > PROGRESS_INTERVAL_MS) {
            fprintf(stderr, "\rrun %zu of %zu", i + 1, measured->runs);
            last_shown = now_ms();
        }
        status = session_run(job, &measured->sorted_ms[i], error);
    }
    if (shows_progress)
        fputs("\r\033[K", stderr);
    measured->median_ms = sort_for_median(measured->sorted_ms, measured->runs);
    return status;
}

/* A model's states may send each run down another branch, through other kernels. */
static ingot_status profile_from_the_start(const session *job, ingot_error *error)
{
    TRY(ingot_runner_reset(job->runner, error));
    return ingot_runner_profile(job->runner, error);
}

static ingot_status time_kernels(const session *job, timings *measured, ingot_error *error)
{
    TRY(profile_from_the_start(job, error));
    const size_t kernels = plan_of(job->runner)->dispatches;
    const size_t runs = measured->runs < MAX_PROFILE_RUNS ? measured->runs : MAX_PROFILE_RUNS;
    double *samples = allocate_zeroed(kernels * runs, sizeof *samples);
    ingot_status status = INGOT_OK;
    for (size_t run = 0; run < runs && status == INGOT_OK; run++) {
        status = profile_from_the_start(job, error);
        for (size_t i = 0; i < kernels && status == INGOT_OK; i++)
            samples[i * runs + run] = kernel_of(job->runner, i)->microseconds;
    }
    measured->kernels.microseconds = allocate_zeroed(kernels, sizeof(double));
    for (size_t i = 0; i < kernels; i++)
        measured->kernels.microseconds[i] = sort_for_median(samples + i * runs, runs);
    free(samples);
    return status;
}

static ingot_status profile_kernels(const options *given, const session *job, timings *measured,
                                    ingot_error *error)
{
    TRY(time_kernels(job, measured, error));
    TRY(measure_ceilings(given, job, &measured->kernels.limits, error));
    return given->trace ? write_trace(given->trace, job, &measured->kernels, error) : INGOT_OK;
}

static void print_timings(const options *given, const session *job, const timings *measured)
{
    print_session(given, job);
    print_line("start    load %.1f ms, open the device %.1f, compile %.1f, first run %.3f",
               job->load_ms, job->open_ms, job->compile_ms, measured->first_ms);
    if (measured->cache_hits + measured->cache_misses)
        print_line("cache    %" PRIu64 " hits, %" PRIu64 " misses", measured->cache_hits,
                   measured->cache_misses);
    print_line("time     %.3f ms, the median of %zu runs from %.3f to %.3f", measured->median_ms,
               measured->runs, measured->sorted_ms[0], measured->sorted_ms[measured->runs - 1]);
    if (!measured->kernels.microseconds)
        return;
    const ceilings *limits = &measured->kernels.limits;
    print_line("limits   %.4g GB/s in a copy, %.4g TFLOP/s in a %s matmul",
               limits->gigabytes_per_second, limits->teraflops,
               ingot_type_name(limits->matmul_type));
    print_kernels(job->runner, &measured->kernels);
}

static cJSON *timings_json(const options *given, const session *job, const timings *measured)
{
    cJSON *report = session_json(given, job);
    cJSON_AddNumberToObject(report, "first_run_ms", measured->first_ms);
    json_add_count(report, "cache_hits", measured->cache_hits);
    json_add_count(report, "cache_misses", measured->cache_misses);
    json_add_count(report, "runs", measured->runs);
    cJSON_AddNumberToObject(report, "median_ms", measured->median_ms);
    cJSON_AddNumberToObject(report, "min_ms", measured->sorted_ms[0]);
    cJSON_AddNumberToObject(report, "max_ms", measured->sorted_ms[measured->runs - 1]);
    if (!measured->kernels.microseconds)
        return report;
    const ceilings *limits = &measured->kernels.limits;
    cJSON_AddNumberToObject(report, "copy_gb_per_s", limits->gigabytes_per_second);
    cJSON_AddNumberToObject(report, "product_tflop_per_s", limits->teraflops);
    json_add_text(report, "product_type", ingot_type_name(limits->matmul_type));
    cJSON_AddItemToObject(report, "kernels", kernels_json(job->runner, &measured->kernels));
    return report;
}

ingot_status command_bench(const options *given, const session *job, ingot_error *error)
{
    timings measured = {0};
    TRY(warm_up(given, job, &measured, error));
    ingot_device_cache_counts(job->device, &measured.cache_hits, &measured.cache_misses);
    ingot_status status = time_runs(job, &measured, error);
    if (status == INGOT_OK && (given->profile || given->trace || given->html))
        status = profile_kernels(given, job, &measured, error);
    if (status == INGOT_OK && given->html)
        status = write_html(given->html, job, timings_json(given, job, &measured), error);
    if (status == INGOT_OK && given->json)
        json_print(timings_json(given, job, &measured));
    else if (status == INGOT_OK)
        print_timings(given, job, &measured);
    free(measured.sorted_ms);
    free(measured.kernels.microseconds);
    return status;
}
