#include "html.h"

#include "drawing.h"
#include "text.h"

#include <ingot/inspect.h>

#include <stdlib.h>
#include <string.h>

/* The page's script reads everything from the JSON that takes this mark's place. */
#define DATA_MARK "{\"data\": \"goes here\"}"

static const unsigned char page[] = {
#include "report.inc"
};

/* Layers that repeat have the same code, which the page holds once. Returns its position. */
static size_t add_listing(cJSON *listings, const char *text)
{
    size_t position = 0;
    const cJSON *listing = listings->child;
    for (; listing && strcmp(listing->valuestring, text) != 0; listing = listing->next)
        position++;
    if (!listing)
        cJSON_AddItemToArray(listings, json_text(text));
    return position;
}

static ingot_status add_code(cJSON *kernel, cJSON *listings, ingot_runner *runner, size_t index,
                             ingot_error *error)
{
    const ingot_kernel_code *code = NULL;
    TRY(ingot_runner_kernel_code(runner, index, &code, error));
    json_add_count(kernel, "ir", add_listing(listings, code->ir));
    json_add_text(kernel, "language", code->language);
    if (code->code && strcmp(code->language, "spv") != 0)
        json_add_count(kernel, "code", add_listing(listings, code->code));
    return INGOT_OK;
}

static ingot_status add_results(const cJSON *kernel, ingot_runner *runner, size_t index,
                                ingot_error *error)
{
    size_t position = 0;
    for (cJSON *node = cJSON_GetObjectItem(kernel, "nodes")->child; node; node = node->next) {
        ingot_tensor result;
        TRY(ingot_runner_node_result(runner, index, position++, &result, error));
        if (!result.type)
            continue;
        json_add_text(node, "type", ingot_type_name(result.type));
        json_add_text(node, "shape", shape_phrase(result.rank, result.shape, NULL).text);
    }
    return INGOT_OK;
}

/* The rest of the page is worth having without the graph. */
static void add_graph(cJSON *report, ingot_runner *runner, const block *blocks)
{
    file_contents svg;
    ingot_error error;
    if (draw_folded_graph(runner, blocks, &svg, &error) == INGOT_OK) {
        json_add_text(report, "graph", svg.data);
    } else {
        print_notice("the report has no graph: %s", error.message);
        json_add_text(report, "graph_error", error.message);
    }
    free(svg.data);
}

static ingot_status add_details(cJSON *report, const session *job, ingot_error *error)
{
    block *blocks = find_blocks(job->runner);
    cJSON *listings = cJSON_AddArrayToObject(report, "listings");
    cJSON *kernel = cJSON_GetObjectItem(report, "kernels")->child;
    ingot_status status = INGOT_OK;
    for (size_t i = 0; kernel && status == INGOT_OK; kernel = kernel->next, i++) {
        json_add_count(kernel, "drawn_as", first_alike(blocks, i));
        status = add_results(kernel, job->runner, i, error);
        if (status == INGOT_OK)
            status = add_code(kernel, listings, job->runner, i, error);
    }
    if (status == INGOT_OK)
        add_graph(report, job->runner, blocks);
    free(blocks);
    return status;
}

/* With no "<" in it, no name from a model can end the script element or open a comment. */
static char *as_script_text(const cJSON *report)
{
    char *json = or_exit(cJSON_PrintUnformatted(report));
    text_buffer safe = {0};
    for (const char *rest = json; *rest;) {
        const size_t length = strcspn(rest, "<");
        add_text(&safe, "%.*s%s", (int)length, rest, rest[length] ? "\\u003c" : "");
        rest += length + (rest[length] != '\0');
    }
    cJSON_free(json);
    return safe.chars;
}

ingot_status write_html(const char *path, const session *job, cJSON *report, ingot_error *error)
{
    ingot_status status = add_details(report, job, error);
    if (status == INGOT_OK) {
        char *data = as_script_text(report);
        const char *head = (const char *)page, *mark = strstr(head, DATA_MARK);
        const char *tail = mark + strlen(DATA_MARK);
        const bytes parts[] = {
            {head, (size_t)(mark - head)}, {data, strlen(data)}, {tail, strlen(tail)}};
        status = write_file(path, parts, COUNT_OF(parts), error);
        free(data);
    }
    cJSON_Delete(report);
    return status;
}
