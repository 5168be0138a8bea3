/* Writes nodes from formulas. These are the reader's own text, and never come from a file. */
#include <assert.h>
#include <stdarg.h>
#include <string.h>

#include "formats/tflite/reader.h"

/* Packages keep these nodes, with this number. */
enum { OPSET = 26 };

typedef struct parser {
    ig_tfl_reader *r;
    const char *next;
    va_list arguments;
} parser;

/* ---- Constants ---- */

ig_id ig_tfl_constant(ig_tfl_reader *r, ingot_type type, const void *items, int64_t count)
{
    ig_weights *w = IG_NEW(r->arena, ig_weights, 1);
    *w = (ig_weights){
        .type = type, .rank = count >= 0, .shape = &w->count, .count = count < 0 ? 1 : count};
    w->data = ig_copy(r->arena, items, (size_t)w->count, ingot_type_size(type));
    return ig_model_add_value(r->model, w);
}

ig_id ig_tfl_list(ig_tfl_reader *r, const int64_t *items, size_t count)
{
    return ig_tfl_constant(r, INGOT_INT64, items, (int64_t)count);
}

int ig_tfl_onnx_type(ingot_type type)
{
    static const uint8_t onnx_numbers[] = {
        [INGOT_FLOAT32] = 1,  [INGOT_UINT8] = 2,    [INGOT_INT8] = 3,    [INGOT_UINT16] = 4,
        [INGOT_INT16] = 5,    [INGOT_INT32] = 6,    [INGOT_INT64] = 7,   [INGOT_BOOL] = 9,
        [INGOT_FLOAT16] = 10, [INGOT_FLOAT64] = 11, [INGOT_UINT32] = 12, [INGOT_UINT64] = 13,
        [INGOT_BFLOAT16] = 16};
    return onnx_numbers[type];
}

ig_id ig_tfl_cast(ig_tfl_reader *r, ig_id value, ingot_type type)
{
    return ig_tfl_emit(r, "Cast<to=%d>(%u)", ig_tfl_onnx_type(type), value);
}

ig_id ig_tfl_extent_of(ig_tfl_reader *r, ig_id value, int axis)
{
    int end = axis == -1 || axis == INT32_MAX ? INT32_MAX : axis + 1;
    return ig_tfl_emit(r, "Shape<start=%d, end=%d>(%u)", axis, end, value);
}

static ig_id number(ig_tfl_reader *r, double x)
{
    float narrow = (float)x;
    ig_id id = ig_tfl_constant(r, INGOT_FLOAT32, &narrow, -1);
    return r->op.type == INGOT_FLOAT32 ? id : ig_tfl_cast(r, id, r->op.type);
}

/* ---- Tokens ---- */

static bool take(parser *p, const char *token)
{
    p->next += strspn(p->next, " ,");
    size_t length = strlen(token);
    bool is_there = strncmp(p->next, token, length) == 0;
    p->next += is_there ? length : 0;
    return is_there;
}

static const char *word(parser *p)
{
    if (take(p, "%s"))
        return va_arg(p->arguments, const char *);
    size_t length = strcspn(p->next, " ,:=<>(");
    assert(length > 0);
    p->next += length;
    return ig_format(p->r->arena, "%.*s", (int)length, p->next - length);
}

static int64_t integer(parser *p)
{
    if (take(p, "%d"))
        return va_arg(p->arguments, int);
    int64_t sign = take(p, "-") ? -1 : 1, x = 0;
    assert(*p->next >= '0' && *p->next <= '9');
    while (*p->next >= '0' && *p->next <= '9')
        x = 10 * x + (*p->next++ - '0');
    return sign * x;
}

static bool is_at_integer(const parser *p)
{
    return strchr("-0123456789", *p->next) || strncmp(p->next, "%d", 2) == 0;
}

/* After its opening bracket. */
static ig_id list(parser *p)
{
    int64_t items[INGOT_MAX_RANK];
    size_t count = 0;
    while (!take(p, "]"))
        items[count++] = integer(p);
    return ig_tfl_list(p->r, items, count);
}

/* ---- Expressions ---- */

static ig_attribute attribute(parser *p)
{
    ig_arena *arena = p->r->arena;
    const char *name = word(p);
    take(p, "=");
    if (take(p, "%g"))
        return ig_attribute_of_float(arena, name, va_arg(p->arguments, double));
    if (take(p, "%p"))
        return (ig_attribute){name, IG_ATTRIBUTE_GRAPH, 1, .graph = va_arg(p->arguments, void *)};
    if (is_at_integer(p))
        return ig_attribute_of_int(arena, name, integer(p));
    ig_id id = take(p, "[") ? list(p) : take(p, "%u") ? va_arg(p->arguments, ig_id) : IG_NO_VALUE;
    if (id == IG_NO_VALUE)
        return ig_attribute_of_string(arena, name, word(p));
    const ig_weights *items = p->r->model->values.items[id].weights;
    return (ig_attribute){name, IG_ATTRIBUTE_INTS, (size_t)items->count, .ints = items->data};
}

static ig_id operand(parser *p);

static const ig_id *node(parser *p, size_t output_count)
{
    enum { MAX_ATTRIBUTES = 6 };
    ig_tfl_reader *r = p->r;
    const char *domain = "", *name = word(p);
    if (take(p, "::")) {
        domain = name;
        name = word(p);
    }
    ig_attribute attributes[MAX_ATTRIBUTES];
    size_t count = 0;
    for (bool has_any = take(p, "<"); has_any && !take(p, ">");)
        attributes[count++] = attribute(p);
    ig_id_list inputs = {0};
    for (take(p, "("); !take(p, ")");) {
        ig_id one;
        ig_id_list some = {&one, 1, 1};
        if (take(p, "%p"))
            some = *(const ig_id_list *)va_arg(p->arguments, void *);
        else
            one = operand(p);
        for (size_t i = 0; i < some.count; i++)
            IG_PUSH(r->arena, inputs, some.items[i]);
    }
    ig_tfl_spend(r, output_count);
    ig_id *outputs = IG_NEW(r->arena, ig_id, output_count);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = ig_model_add_value(r->model, NULL);
    const ig_node made = {.name = r->op.name,
                          .type = ig_model_op_type(r->model, domain, name, *domain ? 1 : OPSET),
                          .inputs = {inputs.items, inputs.count},
                          .outputs = {outputs, output_count},
                          .attributes = IG_COPY(r->arena, ig_attribute, attributes, count),
                          .attribute_count = count};
    ig_model_add_node(r->model, r->graph, &made);
    return outputs;
}

static ig_id operand(parser *p)
{
    ig_tfl_reader *r = p->r;
    if (take(p, "%u"))
        return va_arg(p->arguments, ig_id);
    if (take(p, "%g"))
        return number(r, va_arg(p->arguments, double));
    if (take(p, "$"))
        return ig_tfl_value(r, (size_t)integer(p));
    if (take(p, "#"))
        return ig_tfl_cast(r, ig_tfl_stored(r, (size_t)integer(p)), INGOT_INT64);
    if (take(p, "["))
        return list(p);
    if (take(p, "_"))
        return IG_NO_VALUE;
    if (!is_at_integer(p))
        return node(p, 1)[0];
    int64_t x = integer(p);
    return take(p, ".0") ? number(r, (double)x) : ig_tfl_constant(r, INGOT_INT64, &x, -1);
}

ig_id ig_tfl_emit(ig_tfl_reader *r, const char *formula, ...)
{
    parser p = {.r = r, .next = formula};
    va_start(p.arguments, formula);
    ig_id result = operand(&p);
    va_end(p.arguments);
    assert(!*p.next);
    return result;
}

const ig_id *ig_tfl_emit_many(ig_tfl_reader *r, size_t count, const char *formula, ...)
{
    parser p = {.r = r, .next = formula};
    va_start(p.arguments, formula);
    const ig_id *results = node(&p, count);
    va_end(p.arguments);
    assert(!*p.next);
    return results;
}

/* ---- Subgraphs ---- */

ig_subgraph *ig_tfl_begin_graph(ig_tfl_reader *r)
{
    ig_check_nesting(r->arena, ++r->depth);
    ig_subgraph *outer = r->graph;
    r->graph = IG_NEW(r->arena, ig_subgraph, 1);
    r->graph->first_value = (ig_id)r->model->values.count;
    return outer;
}

ig_subgraph *ig_tfl_leave_graph(ig_tfl_reader *r, ig_subgraph *outer)
{
    ig_subgraph *graph = r->graph;
    r->graph = outer;
    r->depth--;
    return graph;
}

void ig_tfl_finish_graph(ig_tfl_reader *r, ig_subgraph *graph, ig_id_list inputs,
                         ig_id_list outputs)
{
    graph->inputs = (ig_ids){inputs.items, inputs.count};
    graph->outputs = (ig_ids){outputs.items, outputs.count};
    ig_subgraph_finish(r->model, graph);
}
