#include "kernels.h"

#include "files.h"
#include "text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_OPERATORS = 10 };

typedef struct rates {
    double gigabytes_per_second, teraflops;
    bool is_compute_bound; /* its operations need longer than its bytes, at the device's limits */
    double share_of_limit; /* that longer time, over its own */
} rates;

static double ratio(double amount, double whole)
{
    return whole > 0 ? amount / whole : 0;
}

static rates rates_of(const ingot_kernel_info *kernel, const profile *times, size_t index)
{
    const double bandwidth = ratio((double)kernel->bytes / 1e3, times->microseconds[index]);
    const double teraflops = ratio((double)kernel->flops / 1e6, times->microseconds[index]);
    const double of_copy = ratio(bandwidth, times->limits.gigabytes_per_second);
    const double of_matmul = ratio(teraflops, times->limits.teraflops);
    return (rates){bandwidth, teraflops, of_matmul > of_copy, fmax(of_copy, of_matmul)};
}

static const char *bound_name(rates reached)
{
    return reached.is_compute_bound ? "compute" : "memory";
}

static void print_rates(const ingot_kernel_info *kernel, const profile *times, size_t index,
                        double total)
{
    const rates reached = rates_of(kernel, times, index);
    print_text(" %9.1f %5.1f%% %8.3f %9.2f %7.1f %8.3f %4.0f%% %-7s", times->microseconds[index],
               100 * ratio(times->microseconds[index], total), (double)kernel->bytes / 1e6,
               (double)kernel->flops / 1e6, reached.gigabytes_per_second, reached.teraflops,
               100 * reached.share_of_limit, bound_name(reached));
}

static void print_operators(const ingot_kernel_info *kernel)
{
    for (size_t i = 0; i < kernel->node_count && i < SHOWN_OPERATORS; i++)
        print_text(" %s", kernel->node_ops[i]);
    if (kernel->node_count > SHOWN_OPERATORS)
        print_text(" and %zu more", kernel->node_count - SHOWN_OPERATORS);
    if (kernel->node_count && *kernel->node_names[0])
        print_text(" (from %s)", kernel->node_names[0]);
    if (kernel->spills)
        print_text(" [spills: %u]", (unsigned)kernel->spills);
    print_line("%s", kernel->is_split_sum ? " [split sum]" : "");
}

static int wider(int width, const char *text)
{
    return (int)strlen(text) > width ? (int)strlen(text) : width;
}

void print_kernels(ingot_runner *runner, const profile *times)
{
    const ingot_kernel_info *kernel = NULL;
    int name_width = wider(0, "kernel"), schedule_width = wider(0, "schedule");
    double total = 0;
    for (size_t i = 0; (kernel = kernel_of(runner, i)); i++) {
        name_width = wider(name_width, kernel->name);
        schedule_width = wider(schedule_width, kernel->schedule);
        total += times ? times->microseconds[i] : 0;
    }
    printf("\n   #%s  %-*s  %-*s  nodes\n",
           times ? "        us  share       MB     MFLOP    GB/s  TFLOP/s of the limit " : "",
           name_width, "kernel", schedule_width, "schedule");
    for (size_t i = 0; (kernel = kernel_of(runner, i)); i++) {
        print_text("%4zu", i);
        if (times)
            print_rates(kernel, times, i, total);
        print_text("  %-*s  %-*s ", name_width, kernel->name, schedule_width, kernel->schedule);
        print_operators(kernel);
    }
    if (times)
        print_line(" all %9.1f", total);
}

static void add_nodes_and_sources(cJSON *object, const ingot_kernel_info *kernel)
{
    cJSON *nodes = cJSON_AddArrayToObject(object, "nodes");
    for (size_t i = 0; i < kernel->node_count; i++) {
        cJSON *node = json_append_object(nodes);
        json_add_text(node, "name", kernel->node_names[i]);
        json_add_text(node, "op", kernel->node_ops[i]);
    }
    cJSON *sources = cJSON_AddArrayToObject(object, "sources");
    for (size_t i = 0; i < kernel->source_count; i++)
        cJSON_AddItemToArray(sources, cJSON_CreateNumber((double)kernel->sources[i]));
}

static void add_statistics(cJSON *object, const ingot_kernel_info *kernel)
{
    if (kernel->has_spill_count)
        json_add_count(object, "spills", kernel->spills);
    if (kernel->instructions)
        json_add_count(object, "instructions", kernel->instructions);
    if (kernel->compile_milliseconds > 0)
        cJSON_AddNumberToObject(object, "compile_ms", kernel->compile_milliseconds);
}

cJSON *kernels_json(ingot_runner *runner, const profile *times)
{
    cJSON *kernels = cJSON_CreateArray();
    const ingot_kernel_info *kernel = NULL;
    for (size_t i = 0; (kernel = kernel_of(runner, i)); i++) {
        cJSON *object = json_append_object(kernels);
        json_add_text(object, "name", kernel->name);
        json_add_text(object, "schedule", kernel->schedule);
        cJSON_AddBoolToObject(object, "is_split_sum", kernel->is_split_sum);
        json_add_count(object, "bytes", kernel->bytes);
        json_add_count(object, "flops", kernel->flops);
        add_statistics(object, kernel);
        if (times) {
            const rates reached = rates_of(kernel, times, i);
            cJSON_AddNumberToObject(object, "microseconds", times->microseconds[i]);
            cJSON_AddNumberToObject(object, "gb_per_s", reached.gigabytes_per_second);
            cJSON_AddNumberToObject(object, "tflop_per_s", reached.teraflops);
            cJSON_AddNumberToObject(object, "share_of_limit", reached.share_of_limit);
            json_add_text(object, "bound", bound_name(reached));
        }
        add_nodes_and_sources(object, kernel);
    }
    return kernels;
}

/* Every event is on one track. Takes over `arguments`. */
static cJSON *add_event(cJSON *events, const char *phase, const char *name, cJSON *arguments)
{
    cJSON *event = json_append_object(events);
    json_add_text(event, "ph", phase);
    json_add_text(event, "name", name);
    json_add_count(event, "pid", 1);
    json_add_count(event, "tid", 1);
    cJSON_AddItemToObject(event, "args", arguments);
    return event;
}

static void add_label(cJSON *events, const char *kind, const char *text)
{
    cJSON *arguments = cJSON_CreateObject();
    json_add_text(arguments, "name", text);
    add_event(events, "M", kind, arguments);
}

ingot_status write_trace(const char *path, const session *job, const profile *times,
                         ingot_error *error)
{
    cJSON *trace = cJSON_CreateObject(), *kernels = kernels_json(job->runner, times);
    json_add_text(trace, "displayTimeUnit", "ns");
    cJSON *events = cJSON_AddArrayToObject(trace, "traceEvents");
    add_label(events, "process_name", ingot_device_describe(job->device)->name);
    add_label(events, "thread_name", "kernels");
    double start_ns = 0;
    const ingot_kernel_info *kernel = NULL;
    for (size_t i = 0; (kernel = kernel_of(job->runner, i)); i++) {
        cJSON *event = add_event(events, "X", kernel->name, cJSON_DetachItemFromArray(kernels, 0));
        const double duration_ns = round(times->microseconds[i] * 1e3);
        json_add_text(event, "cat", "kernel");
        cJSON_AddNumberToObject(event, "ts", start_ns / 1e3);
        cJSON_AddNumberToObject(event, "dur", duration_ns / 1e3);
        start_ns += duration_ns + 1; /* so that a viewer's rounding cannot make two overlap */
    }
    char *text = cJSON_PrintUnformatted(trace);
    const ingot_status status = text ? write_file(path, &(bytes){text, strlen(text)}, 1, error)
                                     : FAIL(error, INGOT_OUT_OF_MEMORY, "out of host memory");
    cJSON_free(text);
    cJSON_Delete(kernels);
    cJSON_Delete(trace);
    return status;
}
