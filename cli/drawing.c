#include "drawing.h"

#include "session.h"
#include "text.h"
#include "tool.h"

#include <ingot/inspect.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DRAWN_KERNELS = 1500, /* Graphviz would take minutes for more */
    MAX_OPERATOR_COLUMNS = 36
};

/* Inside quotes, Graphviz still expands backslash escapes and HTML entities. */
static void add_escaped(text_buffer *dot, const char *text)
{
    char *printable = format_text("%s", text);
    make_printable(printable);
    for (const char *c = printable; *c; c++)
        add_text(dot, "%s%c%s", *c == '"' || *c == '\\' ? "\\" : "", *c, *c == '&' ? "amp;" : "");
    free(printable);
}

/* The lines end with null. */
static void add_label(text_buffer *dot, const char *const *lines)
{
    for (size_t i = 0; lines[i]; i++) {
        add_text(dot, "%s", i ? "\\n" : "label=\"");
        add_escaped(dot, lines[i]);
    }
    add_text(dot, "\"");
}

/* ---- Every node ---- */

/* The plan does not say how the nodes inside a kernel connect, so they are only stacked. */
static void add_cluster(text_buffer *dot, size_t index, const ingot_kernel_info *kernel)
{
    add_text(dot, "  subgraph cluster_%zu {\n    ", index);
    add_label(dot, (const char *[]){kernel->name, kernel->schedule, NULL});
    add_text(dot, ";\n");
    if (!kernel->node_count)
        add_text(dot, "    k%zu_0 [shape=point];\n", index);
    for (size_t i = 0; i < kernel->node_count; i++) {
        add_text(dot, "    k%zu_%zu [", index, i);
        add_label(dot, (const char *[]){kernel->node_ops[i], kernel->node_names[i], NULL});
        add_text(dot, "];\n");
        if (i)
            add_text(dot, "    k%zu_%zu -> k%zu_%zu [style=invis];\n", index, i - 1, index, i);
    }
    add_text(dot, "  }\n");
}

void print_kernel_graph(ingot_runner *runner)
{
    text_buffer dot = {0};
    add_text(&dot, "digraph kernels {\n  compound=true;\n  node [shape=box, style=rounded];\n");
    const ingot_kernel_info *kernel = NULL;
    for (size_t i = 0; (kernel = kernel_of(runner, i)); i++) {
        add_cluster(&dot, i, kernel);
        for (size_t edge = 0; edge < kernel->source_count; edge++) {
            const size_t source = kernel->sources[edge];
            const size_t nodes = kernel_of(runner, source)->node_count;
            add_text(&dot, "  k%zu_%zu -> k%zu_0 [ltail=cluster_%zu, lhead=cluster_%zu];\n", source,
                     nodes ? nodes - 1 : 0, i, source, i);
        }
    }
    printf("%s}\n", dot.chars);
    free(dot.chars);
}

/* ---- Folded ---- */

/* Its distinct operators, without PyTorch's overloads, as far as they fit a box. */
static char *list_operators(const ingot_kernel_info *kernel)
{
    text_buffer list = {0};
    add_text(&list, "%s", kernel->is_split_sum ? "split-K sum" : "");
    for (size_t i = 0; i < kernel->node_count; i++) {
        const char *op = kernel->node_ops[i];
        size_t earlier = 0, length = strcspn(op, ".");
        while (strcmp(kernel->node_ops[earlier], op) != 0)
            earlier++;
        if (earlier < i)
            continue;
        if (list.length + length > MAX_OPERATOR_COLUMNS) {
            add_text(&list, " ...");
            break;
        }
        add_text(&list, "%s%.*s", list.length ? ", " : "", (int)length, op);
    }
    return list.chars;
}

static ingot_status add_box(text_buffer *dot, ingot_runner *runner, size_t index,
                            ingot_error *error)
{
    const ingot_kernel_info *kernel = kernel_of(runner, index);
    ingot_tensor result = {0};
    if (kernel->node_count)
        TRY(ingot_runner_node_result(runner, index, kernel->node_count - 1, &result, error));
    char *operators = list_operators(kernel);
    char *shape = result.type ? format_text("%s %s", ingot_type_name(result.type),
                                            shape_phrase(result.rank, result.shape, NULL).text)
                              : format_text("-");
    add_text(dot, "k%zu [id=k%zu, ", index, index);
    add_label(dot,
              (const char *[]){kernel->name, operators, shape, "0000 x 000.0 ms, 00.0%", NULL});
    add_text(dot, "];\n");
    free(shape);
    free(operators);
    return INGOT_OK;
}

/* An edge from one repeat of a block to the next runs backwards in the picture. */
static void add_edges(text_buffer *dot, ingot_runner *runner, const block *blocks, size_t index)
{
    const ingot_kernel_info *kernel = kernel_of(runner, index);
    const block own = blocks[index];
    const size_t repeat_start = index - (index - own.first) % own.length;
    for (size_t i = 0; i < kernel->source_count; i++) {
        const size_t source = kernel->sources[i];
        const size_t from = first_alike(blocks, source), to = first_alike(blocks, index);
        const bool is_to_next = source >= own.first && source < repeat_start;
        add_text(dot, "k%zu -> k%zu%s;\n", from, to,
                 is_to_next && from >= to ? " [style=dashed, constraint=false]" : "");
    }
}

static ingot_status add_folded_graph(text_buffer *dot, ingot_runner *runner, const block *blocks,
                                     ingot_error *error)
{
    const size_t count = plan_of(runner)->dispatches;
    add_text(dot, "strict digraph kernels {\n"
                  "graph [bgcolor=transparent, ranksep=0.22, nodesep=0.2, nslimit=4, mclimit=0.5, "
                  "fontname=Helvetica, fontsize=12, labeljust=l, style=rounded];\n"
                  "node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=10, "
                  "margin=\"0.2,0.05\"];\nedge [arrowsize=0.6];\n");
    size_t drawn = 0;
    for (size_t i = 0; i < count; i += blocks[i].length * blocks[i].repeats) {
        if (blocks[i].repeats > 1)
            add_text(dot, "subgraph cluster_%zu {\nlabel=\"%zu times\";\n", i, blocks[i].repeats);
        for (size_t k = 0; k < blocks[i].length; k++, drawn++)
            TRY(add_box(dot, runner, i + k, error));
        add_text(dot, "%s", blocks[i].repeats > 1 ? "}\n" : "");
    }
    if (drawn > MAX_DRAWN_KERNELS)
        return FAIL(error, INGOT_LIMIT_EXCEEDED, "%zu kernels are too many to draw", drawn);
    for (size_t i = 0; i < count; i++)
        add_edges(dot, runner, blocks, i);
    add_text(dot, "}\n");
    return INGOT_OK;
}

ingot_status draw_folded_graph(ingot_runner *runner, const block *blocks, file_contents *svg,
                               ingot_error *error)
{
    *svg = (file_contents){0};
    if (!tool_exists("dot"))
        return FAIL(error, INGOT_UNSUPPORTED, "drawing needs Graphviz's dot on the PATH");
    text_buffer dot = {0};
    ingot_status status = add_folded_graph(&dot, runner, blocks, error);
    if (status == INGOT_OK)
        status = tool_run((const char *[]){"dot", "-Tsvg", INPUT_FILE, "-o", OUTPUT_FILE, NULL},
                          "kernels.dot", (bytes){dot.chars, dot.length}, "kernels.svg", svg, error);
    free(dot.chars);
    return status;
}
