#include "commands.h"
#include "interrupt.h"
#include "text.h"

#include <ingot/tune.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void show_progress(const ingot_tune_report *report)
{
    fprintf(stderr,
            "\r%.0f s: %zu schedules tried, %zu kernels improved, about %.3f ms from %.3f\033[K",
            report->seconds, report->tried, report->tuned, report->microseconds / 1e3,
            report->default_microseconds / 1e3);
}

static bool goes_on(void *context, const ingot_tune_report *report)
{
    if (*(const bool *)context)
        show_progress(report);
    return !is_asked_to_wind_up();
}

static void print_tuned_kernels(const ingot_tune_report *report)
{
    int width = (int)strlen("kernel");
    for (size_t i = 0; i < report->kernel_count; i++) {
        const int length = (int)strlen(report->kernels[i]->name);
        width = length > width ? length : width;
    }
    printf("\n%-*s  uses       tried  default us  tuned us  schedule\n", width, "kernel");
    for (size_t i = 0; i < report->kernel_count; i++) {
        const ingot_tuned_kernel *kernel = report->kernels[i];
        print_text("%-*s %5zu %5zu/%-5zu %11.1f %9.1f  %s", width, kernel->name, kernel->dispatches,
                   kernel->tried_count, kernel->schedule_count, kernel->default_microseconds,
                   kernel->microseconds, kernel->schedule);
        print_line("%s", kernel->rank ? "" : " (the default)");
    }
}

static void print_report(const options *given, const session *job, const ingot_tune_report *report)
{
    print_session(given, job);
    if (report->kernel_count == 0) {
        print_line("tuning   nothing to tune: %s",
                   strcmp(ingot_device_describe(job->device)->id, "cpu") == 0
                       ? "the cpu device has no schedules to choose from"
                       : "no kernel has both fixed extents and a choice of schedules");
        return;
    }
    print_line("search   %zu schedules in %.1f s, of which %zu failed and %zu were wrong; %zu left",
               report->tried, report->seconds, report->failed, report->wrong, report->untried);
    print_line("time     %.3f ms, from %.3f untuned", report->microseconds / 1e3,
               report->default_microseconds / 1e3);
    print_tuned_kernels(report);
}

static void add_kernel(cJSON *object, const ingot_tuned_kernel *kernel)
{
    json_add_text(object, "name", kernel->name);
    json_add_count(object, "dispatches", kernel->dispatches);
    json_add_count(object, "schedules", kernel->schedule_count);
    json_add_count(object, "tried", kernel->tried_count);
    json_add_count(object, "rank", kernel->rank);
    json_add_text(object, "default_schedule", kernel->default_schedule);
    json_add_text(object, "schedule", kernel->schedule);
    cJSON_AddNumberToObject(object, "default_microseconds", kernel->default_microseconds);
    cJSON_AddNumberToObject(object, "microseconds", kernel->microseconds);
}

static cJSON *report_json(const options *given, const session *job, const ingot_tune_report *report)
{
    cJSON *object = session_json(given, job);
    cJSON_AddNumberToObject(object, "seconds", report->seconds);
    json_add_count(object, "rounds", report->rounds);
    json_add_count(object, "tried", report->tried);
    json_add_count(object, "failed", report->failed);
    json_add_count(object, "wrong", report->wrong);
    json_add_count(object, "untried", report->untried);
    cJSON_AddBoolToObject(object, "is_saved", report->is_saved);
    cJSON_AddNumberToObject(object, "default_ms", report->default_microseconds / 1e3);
    cJSON_AddNumberToObject(object, "tuned_ms", report->microseconds / 1e3);
    cJSON *kernels = cJSON_AddArrayToObject(object, "kernels");
    for (size_t i = 0; i < report->kernel_count; i++)
        add_kernel(json_append_object(kernels), report->kernels[i]);
    return object;
}

ingot_status command_tune(const options *given, const session *job, ingot_error *error)
{
    bool shows_progress = isatty(STDERR_FILENO) && !given->verbose;
    const ingot_tune_options settings = {sizeof settings, given->seconds, goes_on, &shows_progress};
    const ingot_tune_report *report = NULL;
    soften_interrupt(true);
    const ingot_status status = ingot_runner_tune(job->runner, &settings, &report, error);
    soften_interrupt(false);
    if (shows_progress)
        fputs("\r\033[K", stderr);
    TRY(status);
    if (report->kernel_count > 0 && !report->is_saved)
        print_notice("warning: the results are lost, as there is no cache folder to keep them in");
    if (given->json)
        json_print(report_json(given, job, report));
    else
        print_report(given, job, report);
    return INGOT_OK;
}
