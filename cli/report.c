/* The report that a user pastes into a bug: the self-test and a short benchmark of each device, in
 * Markdown or JSON. It has no file name, user name, host name or serial number. */
#include "ceilings.h"
#include "commands.h"
#include "system.h"
#include "text.h"

#include <ingot/verify.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct reporter {
    const options *given;
    cJSON *object; /* of the current section, under --json */
    cJSON *notices;
    bool has_failed;
} reporter;

/* A driver's message may name a file under the user's home, so no absolute path stays. One with
 * spaces cannot be told from the words after it, so the rest of its line goes too. */
static char *without_paths(const char *text)
{
    text_buffer kept = {0};
    add_text(&kept, "%s", "");
    for (const char *c = text; *c;) {
        const bool starts_word = c == text || strchr(" \t\n\"'`(<=:,", c[-1]);
        const bool is_path = strchr("/\\~", *c) || (c[1] == ':' && c[2] && strchr("/\\", c[2]));
        if (starts_word && is_path) {
            add_text(&kept, "<path>");
            c += strcspn(c, "\n");
        } else {
            add_text(&kept, "%c", *c == '\n' ? ' ' : *c);
            c++;
        }
    }
    return kept.chars;
}

/* Each line is flushed, so that a driver that crashes still leaves a report of how far it got. */
static void print_item(const char *label, const char *text)
{
    print_line("- %s: %s", label, *text ? text : "none");
    fflush(stdout);
}

static void add_words(const reporter *r, const char *key, const char *label, const char *text)
{
    char *clean = without_paths(text);
    if (r->object)
        json_add_text(r->object, key, clean);
    else
        print_item(label, clean);
    free(clean);
}

static void add_number(const reporter *r, const char *key, const char *label, double number,
                       const char *unit)
{
    char *text = format_text("%.*f%s", number < 100 && number != (int)number ? 2 : 0, number, unit);
    if (r->object)
        cJSON_AddNumberToObject(r->object, key, number);
    else
        print_item(label, text);
    free(text);
}

static void add_notice(void *context, ingot_log_level level, const char *message)
{
    const reporter *r = context;
    if (level == INGOT_LOG_TRACE)
        return;
    char *clean = without_paths(message);
    if (r->object)
        cJSON_AddItemToArray(r->notices, json_text(clean));
    else
        print_item("Notice", clean);
    free(clean);
}

/* ---- One device ---- */

static void add_description(const reporter *r, const ingot_device_info *info)
{
    add_words(r, "name", "Name", info->name);
    add_words(r, "driver", "Driver", info->driver);
    add_number(r, "cores", "Cores", info->cores, "");
    if (info->max_invocations == 0)
        return;
    add_number(r, "memory_mib", "Memory", (double)(info->memory_bytes >> 20), " MiB");
    add_number(r, "max_invocations", "Workgroup", info->max_invocations, " threads");
    add_number(r, "subgroup_size", "Subgroup", info->subgroup_size, " threads");
    add_number(r, "max_shared_bytes", "Shared memory", (double)info->max_shared_bytes, " bytes");
    add_words(r, "features", "Features", info->features);
    add_words(r, "disabled", "Disabled", info->disabled);
    add_words(r, "quirks", "Quirks", info->quirks);
}

static char *describe_failure(const ingot_verify_report *report)
{
    const ingot_finding *found = report->wrong ? report->wrong : report->change;
    if (!found)
        return format_text("FAILED: no kernel is wrong alone, but an output differs");
    return format_text("FAILED: %s (%s) %s; element %llu is %.9g, not %.9g", found->kernel,
                       found->schedule, report->wrong ? "is wrong" : "changes between runs",
                       (unsigned long long)found->difference.index, found->difference.actual,
                       found->difference.expected);
}

static ingot_status add_self_test(reporter *r, ingot_device *device, ingot_error *error)
{
    const ingot_verify_options settings = {.size = sizeof settings, .runs = 3};
    ingot_verify_report *report;
    const double start = now_ms();
    TRY(ingot_device_self_test(device, &settings, &report, error));
    char *verdict = report->passed ? format_text("passed") : describe_failure(report);
    r->has_failed |= !report->passed;
    add_words(r, "self_test", "Self-test", verdict);
    add_number(r, "self_test_ms", "Its time, with compiling", now_ms() - start, " ms");
    free(verdict);
    ingot_verify_report_release(report);
    return INGOT_OK;
}

static ingot_status add_benchmark(const reporter *r, ingot_device *device, ingot_error *error)
{
    double rate;
    TRY(measure_bandwidth(device, &rate, error));
    add_number(r, "gigabytes_per_second", "Bandwidth", rate, " GB/s");
    TRY(measure_matmul(device, INGOT_FLOAT32, &rate, error));
    add_number(r, "float32_gflops", "Matmul in float32", 1e3 * rate, " GFLOPS");
    TRY(measure_matmul(device, INGOT_FLOAT16, &rate, error));
    add_number(r, "float16_gflops", "Matmul in float16", 1e3 * rate, " GFLOPS");
    return INGOT_OK;
}

/* With no disk cache, so that the probe runs and the times include compiling. */
static ingot_status examine(reporter *r, const ingot_device_info *listed, const char *id,
                            ingot_error *error)
{
    const ingot_device_options settings = {
        .size = sizeof settings, .log = add_notice, .log_context = r};
    ingot_device *device;
    const double start = now_ms();
    ingot_status status = open_device_with(r->given, id, settings, &device, error);
    const double open_ms = now_ms() - start;
    if (status != INGOT_OK && listed)
        add_description(r, listed);
    TRY(status);
    add_description(r, ingot_device_describe(device));
    add_number(r, "open_ms", "Opening", open_ms, " ms");
    status = add_self_test(r, device, error);
    if (status == INGOT_OK)
        status = add_benchmark(r, device, error);
    ingot_device_release(device);
    return status;
}

/* ---- The whole report ---- */

typedef struct survey {
    reporter reporter;
    cJSON *devices;
    ingot_error misuse; /* of the options, which is no finding about a device */
} survey;

static void add_section(survey *s, const ingot_device_info *listed, const char *id)
{
    reporter *r = &s->reporter;
    if (s->devices) {
        r->object = json_append_object(s->devices);
        json_add_text(r->object, "id", id);
        r->notices = cJSON_AddArrayToObject(r->object, "notices");
    } else {
        print_line("%s", "");
        print_line("#### %s", id);
        fflush(stdout);
    }
    ingot_error error;
    if (examine(r, listed, id, &error) == INGOT_OK)
        return;
    r->has_failed = true;
    if (error.status == INGOT_INVALID_ARGUMENT)
        s->misuse = error;
    add_words(r, "error", "FAILED", error.message);
}

/* Software drivers are slow, and say nothing about the user's hardware. */
static void add_listed(void *context, const ingot_device_info *info)
{
    if (info->is_gpu || info->max_invocations == 0)
        add_section(context, info, info->id);
}

ingot_status command_report(const options *given, ingot_error *error)
{
    cJSON *whole = given->json ? cJSON_CreateObject() : NULL;
    survey s = {.reporter = {.given = given, .object = whole}};
    char *system = describe_system();
    if (!whole)
        print_line("### Ingot report");
    add_words(&s.reporter, "version", "Version", ingot_version());
    add_words(&s.reporter, "system", "System", system);
    free(system);
    s.devices = whole ? cJSON_AddArrayToObject(whole, "devices") : NULL;
    ingot_status status = INGOT_OK;
    if (given->device)
        add_section(&s, NULL, given->device);
    else
        status = ingot_device_list(add_listed, &s, error);
    if (whole)
        json_print(whole);
    TRY(status);
    if (s.misuse.status != INGOT_OK)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "%s", s.misuse.message);
    return s.reporter.has_failed ? FAIL(error, INGOT_DEVICE_ERROR, "a device failed") : INGOT_OK;
}
