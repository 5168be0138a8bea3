/* Turns names into numbered values, and inlines the model's functions. */
#include <string.h>

#include "formats/onnx/syntax.h"

/* The names that are visible in one graph, or in one call of a function. */
typedef struct scope {
    onnx_file *file;
    const struct scope *outer; /* null in a function, which sees only its own names */
    ig_table values;           /* from a name to its id */
    const ig_table *opsets;
    const ig_table *arguments; /* from a function's attribute to its argument */
    const char *prefix;        /* for the names of nodes and values */
} scope;

typedef struct argument {
    const onnx_attribute *attribute; /* null if the function was not given it */
    const scope *scope;              /* where it was written, which a graph's names refer to */
} argument;

static const ig_subgraph *link_graph(const scope *outer, const onnx_graph *syntax, int depth);
static void link_nodes(scope *s, const onnx_graph *syntax, ig_subgraph *graph, int depth);

/* Counting first refuses a small file whose functions multiply, before memory is spent on it. */
static uint64_t count_inlined(onnx_file *file, const onnx_graph *graph, int depth)
{
    ig_check_nesting(file->arena, depth);
    uint64_t count = graph->nodes.count;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const onnx_node *node = &graph->nodes.items[i];
        for (size_t a = 0; a < node->attributes.count; a++) {
            if (node->attributes.items[a].graph)
                count += count_inlined(file, node->attributes.items[a].graph, depth + 1);
        }
        onnx_function *function = ig_table_get(&file->functions, node->callee);
        if (function && !function->inlined_size)
            function->inlined_size = 1 + count_inlined(file, &function->body, depth + 1);
        count += function ? function->inlined_size - 1 : 0;
        ig_check_node_count(file->arena, count);
    }
    return count;
}

static void bind(scope *s, const char *name, ig_id id)
{
    ig_arena *arena = s->file->arena;
    ig_key key = ig_key_of_text(name);
    if (ig_table_get(&s->values, key))
        ig_raise(arena, INGOT_INVALID_MODEL, "the value '%s' is defined twice", name);
    ig_table_put(arena, &s->values, key, IG_COPY(arena, ig_id, &id, 1));
}

static ig_ids define_values(scope *s, onnx_names names)
{
    ig_id *ids = IG_NEW(s->file->arena, ig_id, names.count);
    for (size_t i = 0; i < names.count; i++) {
        ids[i] = names.items[i][0] ? ig_model_add_value(s->file->model, NULL) : IG_NO_VALUE;
        if (ids[i] == IG_NO_VALUE)
            continue;
        bind(s, names.items[i], ids[i]);
        s->file->model->values.items[ids[i]].name =
            s->prefix ? ig_format(s->file->arena, "%s%s", s->prefix, names.items[i])
                      : names.items[i];
    }
    return (ig_ids){ids, names.count};
}

/* `user` is null for the outputs of a graph, which cannot be omitted. */
static ig_id find_value(const scope *s, const char *name, const onnx_node *user)
{
    if (user && !name[0])
        return IG_NO_VALUE;
    ig_arena *arena = s->file->arena;
    ig_key key = ig_key_of_text(name);
    const ig_id *id = NULL;
    for (; s && !id; s = s->outer)
        id = ig_table_get(&s->values, key);
    if (user && !id)
        ig_raise(arena, INGOT_INVALID_MODEL, "%s '%s' uses the value '%s', which nothing defines",
                 user->op, user->name, name);
    if (!user && (!id || *id == IG_NO_VALUE))
        ig_raise(arena, INGOT_INVALID_MODEL, "nothing defines the output '%s'", name);
    return *id;
}

static ig_ids find_values(const scope *s, onnx_names names, const onnx_node *user)
{
    ig_id *ids = IG_NEW(s->file->arena, ig_id, names.count);
    for (size_t i = 0; i < names.count; i++)
        ids[i] = find_value(s, names.items[i], user);
    return (ig_ids){ids, names.count};
}

static argument resolve_attribute(const scope *s, const onnx_attribute *attribute)
{
    if (!attribute->reference[0])
        return (argument){attribute, s};
    if (!s->arguments)
        ig_raise(s->file->arena, INGOT_INVALID_MODEL,
                 "attribute '%s' refers to '%s' outside a function", attribute->value.name,
                 attribute->reference);
    const argument *given = ig_table_get(s->arguments, ig_key_of_text(attribute->reference));
    return given ? *given : (argument){0};
}

/* Before opset 6, a node could say which inputs it was free to overwrite. */
static bool is_memory_hint(const ig_node *node, const onnx_attribute *attribute)
{
    return node->type->version < 6 && !strcmp(attribute->value.name, "consumed_inputs");
}

static void link_attributes(const scope *s, onnx_attributes attributes, ig_node *node, int depth)
{
    ig_attribute *linked = IG_NEW(s->file->arena, ig_attribute, attributes.count);
    for (size_t i = 0; i < attributes.count; i++) {
        argument given = resolve_attribute(s, &attributes.items[i]);
        if (!given.attribute || is_memory_hint(node, &attributes.items[i]))
            continue;
        ig_attribute *next = &linked[node->attribute_count++];
        *next = given.attribute->value;
        next->name = attributes.items[i].value.name;
        if (given.attribute->graph)
            next->graph = link_graph(given.scope, given.attribute->graph, depth + 1);
    }
    node->attributes = linked;
}

static const ig_op_type *find_op_type(const scope *s, const char *domain, const char *op)
{
    ig_key key = ig_key_of_text(domain);
    const int64_t *version = ig_table_get(s->opsets, key);
    version = version ? version : ig_table_get(&s->file->opsets, key);
    if (!version && !domain[0])
        ig_raise(s->file->arena, INGOT_INVALID_MODEL,
                 "the model uses %s but declares no opset for ONNX's own operators", op);
    return ig_model_op_type(s->file->model, domain, op, version ? *version : 1);
}

/* Later attributes replace earlier ones of the same name. */
static void add_arguments(const scope *s, onnx_attributes attributes, ig_table *arguments)
{
    for (size_t i = 0; i < attributes.count; i++) {
        argument given = resolve_attribute(s, &attributes.items[i]);
        ig_key key = ig_key_of_text(attributes.items[i].value.name);
        if (given.attribute)
            ig_table_put(s->file->arena, arguments, key,
                         IG_COPY(s->file->arena, argument, &given, 1));
    }
}

/* `call` has its name, inputs and outputs. Each result reaches its output through an Identity. */
static void inline_function(const scope *caller, const onnx_node *syntax, const ig_node *call,
                            ig_subgraph *graph, int depth)
{
    onnx_file *file = caller->file;
    const onnx_function *function = ig_table_get(&file->functions, syntax->callee);
    const onnx_graph *body = &function->body;
    const char *name = call->name[0] ? call->name : syntax->op;
    if (call->inputs.count > body->inputs.count || call->outputs.count > body->outputs.count)
        ig_raise(file->arena, INGOT_INVALID_MODEL,
                 "%s '%s' has %zu inputs and %zu outputs, but the function has %zu and %zu",
                 syntax->op, name, call->inputs.count, call->outputs.count, body->inputs.count,
                 body->outputs.count);
    ig_table arguments = {0};
    scope s = {.file = file, .opsets = &function->opsets, .arguments = &arguments};
    s.prefix = ig_format(file->arena, "%s/", name);
    add_arguments(&s, function->defaults, &arguments);
    add_arguments(caller, syntax->attributes, &arguments);
    for (size_t i = 0; i < body->inputs.count; i++)
        bind(&s, body->inputs.items[i],
             i < call->inputs.count ? call->inputs.items[i] : IG_NO_VALUE);
    link_nodes(&s, body, graph, depth + 1);
    for (size_t i = 0; i < call->outputs.count; i++) {
        if (call->outputs.items[i] == IG_NO_VALUE)
            continue;
        ig_node identity = {.name = name, .outputs = {&call->outputs.items[i], 1}};
        identity.type = ig_model_op_type(file->model, "", "Identity", 1);
        identity.inputs = find_values(&s, (onnx_names){&body->outputs.items[i], 1}, NULL);
        ig_model_add_node(file->model, graph, &identity);
    }
}

/* Makes `value` the floats whose bits are in the returned id. */
static ig_id add_bits(ig_model *model, ig_subgraph *graph, ig_narrow narrow,
                      const ig_weights *weights, ig_id value)
{
    ig_id bits = ig_model_add_value(model, weights);
    ig_add_packing_node(model, graph, (ig_packed_type){.element = narrow}, true, &bits, value);
    return bits;
}

/* Constant and ConstantOfShape only repeat their tensor, so its bits are decoded after them. */
static void decode_attribute(const scope *s, const onnx_node *written, ig_node *node,
                             ig_subgraph *graph)
{
    for (size_t i = 0; i < written->attributes.count; i++) {
        const onnx_attribute *given = resolve_attribute(s, &written->attributes.items[i]).attribute;
        if (!given || !given->narrow)
            continue;
        if (strncmp(written->op, "Constant", strlen("Constant")) != 0 || node->outputs.count != 1 ||
            node->outputs.items[0] == IG_NO_VALUE)
            ig_raise(s->file->arena, INGOT_UNSUPPORTED, "%s '%s' cannot take an attribute of %s",
                     written->op, written->name, ig_describe_narrow(given->narrow)->name);
        ig_id bits = add_bits(s->file->model, graph, given->narrow, NULL, node->outputs.items[0]);
        node->outputs.items = IG_COPY(s->file->arena, ig_id, &bits, 1);
    }
}

static void link_nodes(scope *s, const onnx_graph *syntax, ig_subgraph *graph, int depth)
{
    onnx_file *file = s->file;
    ig_check_nesting(file->arena, depth);
    /* Graphs that are passed to functions can multiply in ways that the first count misses. */
    file->linked_nodes += syntax->nodes.count;
    ig_check_node_count(file->arena, file->linked_nodes);
    /* Every output is defined before any input is looked up, since nodes may come in any order. */
    ig_ids *outputs = IG_NEW(file->arena, ig_ids, syntax->nodes.count);
    for (size_t i = 0; i < syntax->nodes.count; i++)
        outputs[i] = define_values(s, syntax->nodes.items[i].outputs);
    for (size_t i = 0; i < syntax->nodes.count; i++) {
        const onnx_node *written = &syntax->nodes.items[i];
        ig_node node = {.name = written->name, .outputs = outputs[i]};
        if (s->prefix && node.name[0])
            node.name = ig_format(file->arena, "%s%s", s->prefix, node.name);
        node.inputs = find_values(s, written->inputs, written);
        if (ig_table_get(&file->functions, written->callee)) {
            inline_function(s, written, &node, graph, depth);
            continue;
        }
        node.type = find_op_type(s, written->domain, written->op);
        link_attributes(s, written->attributes, &node, depth);
        decode_attribute(s, written, &node, graph);
        ig_model_add_node(file->model, graph, &node);
    }
}

static const ig_subgraph *link_graph(const scope *outer, const onnx_graph *syntax, int depth)
{
    ig_model *model = outer->file->model;
    scope s = *outer;
    s.outer = outer;
    s.values = (ig_table){0};
    ig_subgraph *graph = IG_NEW(&model->arena, ig_subgraph, 1);
    graph->first_value = (ig_id)model->values.count;
    graph->inputs = define_values(&s, syntax->inputs);
    if (depth == 0)
        graph->inputs = ig_onnx_pack_ports(model, graph, &s.file->inputs, graph->inputs, true);
    for (size_t i = 0; i < syntax->initializers.count; i++) {
        const onnx_initializer *constant = &syntax->initializers.items[i];
        ig_id id = ig_model_add_value(model, constant->narrow ? NULL : constant->weights);
        bind(&s, constant->name, id);
        ig_key name = ig_key_of_text(constant->name);
        if (constant->narrow)
            add_bits(model, graph, constant->narrow, constant->weights, id);
        else if (depth == 0 && !constant->weights->packed_bits)
            ig_table_put(&model->arena, &s.file->constants, name, ig_table_get(&s.values, name));
    }
    link_nodes(&s, syntax, graph, depth);
    graph->outputs = find_values(&s, syntax->outputs, NULL);
    if (depth == 0)
        graph->outputs = ig_onnx_pack_ports(model, graph, &s.file->outputs, graph->outputs, false);
    ig_subgraph_finish(model, graph);
    return graph;
}

void ig_onnx_link(onnx_file *file)
{
    count_inlined(file, file->graph, 0);
    scope root = {.file = file, .opsets = &file->opsets};
    file->model->graph = link_graph(&root, file->graph, 0);
}
