#include "kernels.h"

#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_OPERATORS = 10 };

static double gigabytes_per_second(const ingot_kernel_info *kernel, double microseconds)
{
    return microseconds > 0 ? (double)kernel->bytes / microseconds / 1e3 : 0;
}

static double teraflops(const ingot_kernel_info *kernel, double microseconds)
{
    return microseconds > 0 ? (double)kernel->flops / microseconds / 1e6 : 0;
}

static void print_operators(const ingot_kernel_info *kernel)
{
    for (size_t i = 0; i < kernel->node_count && i < SHOWN_OPERATORS; i++)
        print_text(" %s", kernel->node_ops[i]);
    if (kernel->node_count > SHOWN_OPERATORS)
        print_text(" and %zu more", kernel->node_count - SHOWN_OPERATORS);
    if (kernel->node_count && *kernel->node_names[0])
        print_text(" (from %s)", kernel->node_names[0]);
    print_line("%s", kernel->is_split_sum ? " [split sum]" : "");
}

static int wider(int width, const char *text)
{
    return (int)strlen(text) > width ? (int)strlen(text) : width;
}

void print_kernels(ingot_runner *runner, const double *microseconds)
{
    const ingot_kernel_info *kernel = NULL;
    int name_width = wider(0, "kernel"), schedule_width = wider(0, "schedule");
    double total = 0;
    for (size_t i = 0; (kernel = ingot_runner_kernel(runner, i)); i++) {
        name_width = wider(name_width, kernel->name);
        schedule_width = wider(schedule_width, kernel->schedule);
        total += microseconds ? microseconds[i] : 0;
    }
    printf("\n   #%s  %-*s  %-*s  nodes\n",
           microseconds ? "        us  share    GB/s  TFLOP/s" : "", name_width, "kernel",
           schedule_width, "schedule");
    for (size_t i = 0; (kernel = ingot_runner_kernel(runner, i)); i++) {
        print_text("%4zu", i);
        if (microseconds)
            print_text(" %9.1f %5.1f%% %7.1f %8.3f", microseconds[i],
                       total > 0 ? 100 * microseconds[i] / total : 0,
                       gigabytes_per_second(kernel, microseconds[i]),
                       teraflops(kernel, microseconds[i]));
        print_text("  %-*s  %-*s ", name_width, kernel->name, schedule_width, kernel->schedule);
        print_operators(kernel);
    }
    if (microseconds)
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

cJSON *kernels_json(ingot_runner *runner, const double *microseconds)
{
    cJSON *kernels = cJSON_CreateArray();
    const ingot_kernel_info *kernel = NULL;
    for (size_t i = 0; (kernel = ingot_runner_kernel(runner, i)); i++) {
        cJSON *object = json_append_object(kernels);
        json_add_text(object, "name", kernel->name);
        json_add_text(object, "schedule", kernel->schedule);
        cJSON_AddBoolToObject(object, "is_split_sum", kernel->is_split_sum);
        json_add_count(object, "bytes", kernel->bytes);
        json_add_count(object, "flops", kernel->flops);
        if (microseconds) {
            const double time = microseconds[i];
            cJSON_AddNumberToObject(object, "microseconds", time);
            cJSON_AddNumberToObject(object, "gb_per_s", gigabytes_per_second(kernel, time));
            cJSON_AddNumberToObject(object, "tflop_per_s", teraflops(kernel, time));
        }
        add_nodes_and_sources(object, kernel);
    }
    return kernels;
}

/* Inside quotes, Graphviz still expands backslash escapes and HTML entities. */
static void print_escaped(const char *text)
{
    char *printable = format_text("%s", text);
    make_printable(printable);
    for (const char *c = printable; *c; c++) {
        if (*c == '"' || *c == '\\')
            putchar('\\');
        putchar(*c);
        if (*c == '&')
            fputs("amp;", stdout);
    }
    free(printable);
}

static void print_label(const char *first_line, const char *second_line)
{
    fputs("label=\"", stdout);
    print_escaped(first_line);
    fputs("\\n", stdout);
    print_escaped(second_line);
    putchar('"');
}

/* The plan does not say how the nodes inside a kernel connect, so they are only stacked. */
static void print_cluster(size_t index, const ingot_kernel_info *kernel)
{
    printf("  subgraph cluster_%zu {\n    ", index);
    print_label(kernel->name, kernel->schedule);
    puts(";");
    if (!kernel->node_count)
        printf("    k%zu_0 [shape=point];\n", index);
    for (size_t i = 0; i < kernel->node_count; i++) {
        printf("    k%zu_%zu [", index, i);
        print_label(kernel->node_ops[i], kernel->node_names[i]);
        puts("];");
        if (i)
            printf("    k%zu_%zu -> k%zu_%zu [style=invis];\n", index, i - 1, index, i);
    }
    puts("  }");
}

void print_kernel_graph(ingot_runner *runner)
{
    puts("digraph kernels {\n  compound=true;\n  node [shape=box, style=rounded];");
    const ingot_kernel_info *kernel = NULL;
    for (size_t i = 0; (kernel = ingot_runner_kernel(runner, i)); i++) {
        print_cluster(i, kernel);
        for (size_t edge = 0; edge < kernel->source_count; edge++) {
            const size_t source = kernel->sources[edge];
            const size_t nodes = ingot_runner_kernel(runner, source)->node_count;
            printf("  k%zu_%zu -> k%zu_0 [ltail=cluster_%zu, lhead=cluster_%zu];\n", source,
                   nodes ? nodes - 1 : 0, i, source, i);
        }
    }
    puts("}");
}
