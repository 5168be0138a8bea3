/* From the messages of onnx.proto to the structs of syntax.h. Unknown fields are skipped. */
#include <string.h>

#include "base/type.h"
#include "formats/onnx/syntax.h"

enum {
    MODEL_IR_VERSION = 1,
    MODEL_PRODUCER = 2,
    MODEL_PRODUCER_VERSION = 3,
    MODEL_DOMAIN = 4,
    MODEL_VERSION = 5,
    MODEL_DOC = 6,
    MODEL_GRAPH = 7,
    MODEL_OPSET = 8,
    MODEL_METADATA = 14,
    MODEL_FUNCTION = 25
};
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum {
    GRAPH_NODE = 1,
    GRAPH_NAME = 2,
    GRAPH_INITIALIZER = 5,
    GRAPH_DOC = 10,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_SPARSE_INITIALIZER = 15
};
enum {
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_OP = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD = 8
};
enum {
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_GRAPH = 6,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_REFERENCE = 21,
    ATTRIBUTE_SPARSE_TENSOR = 22
};
enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT = 5,
    FUNCTION_NODE = 7,
    FUNCTION_OPSET = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULT = 11,
    FUNCTION_OVERLOAD = 13
};

/* Before this, every initializer had to be listed as an input. */
enum { FIRST_IR_WITH_DEFAULTS = 4 };

static const onnx_graph *read_graph(onnx_file *file, ig_proto message, int depth);

static const char *domain_field(ig_proto message, uint64_t field)
{
    const char *domain = ig_proto_string_field(message, field);
    return strcmp(domain, "ai.onnx") != 0 ? domain : "";
}

static onnx_names names_field(ig_proto message, uint64_t field)
{
    onnx_names names;
    names.items = ig_proto_strings(message, field, &names.count);
    return names;
}

static ig_key callee_key(const char *domain, const char *op, const char *overload)
{
    return ig_key_join(ig_key_join(ig_key_of_text(domain), ig_key_of_text(op)),
                       ig_key_of_text(overload));
}

/* ---- Nodes ---- */

/* The number of the field that holds an attribute's value, or 0. */
static uint64_t attribute_field(ig_proto message)
{
    static const uint8_t by_type[] = {
        [1] = ATTRIBUTE_FLOAT,  [2] = ATTRIBUTE_INT,     [3] = ATTRIBUTE_STRING,
        [4] = ATTRIBUTE_TENSOR, [5] = ATTRIBUTE_GRAPH,   [6] = ATTRIBUTE_FLOATS,
        [7] = ATTRIBUTE_INTS,   [8] = ATTRIBUTE_STRINGS, [11] = ATTRIBUTE_SPARSE_TENSOR};
    uint64_t type = (uint64_t)ig_proto_int_field(message, ATTRIBUTE_TYPE);
    if (type != 0)
        return type < IG_COUNT(by_type) ? by_type[type] : 0;
    /* The earliest exporters wrote no type. */
    while (ig_proto_next(&message)) {
        if (message.field >= ATTRIBUTE_FLOAT && message.field <= ATTRIBUTE_STRINGS)
            return message.field;
    }
    return 0;
}

static ig_attribute read_floats(ig_proto message, uint64_t field)
{
    ig_proto_numbers numbers = ig_proto_repeated(message, field, IG_WIRE_FIXED32);
    size_t count = ig_proto_count(numbers);
    /* One spare, for the zero that an absent single float stands for. */
    double *floats = IG_NEW(message.arena, double, count + 1), *next = floats;
    for (uint64_t bits; ig_proto_next_number(&numbers, &bits);)
        *next++ = ig_bits_float((uint32_t)bits);
    if (field == ATTRIBUTE_FLOAT)
        return (ig_attribute){.kind = IG_ATTRIBUTE_FLOAT, .count = 1, .floats = floats};
    return (ig_attribute){.kind = IG_ATTRIBUTE_FLOATS, .count = count, .floats = floats};
}

/* A graph is left to the caller. `narrow` is set as an initializer's is. */
static ig_attribute read_attribute_value(onnx_file *file, ig_proto message, uint64_t field,
                                         ig_narrow *narrow)
{
    ig_attribute value = {.kind = IG_ATTRIBUTE_OPAQUE, .count = 1};
    switch (field) {
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        return read_floats(message, field);
    case ATTRIBUTE_INT:
        return ig_attribute_of_int(file->arena, NULL, ig_proto_int_field(message, field));
    case ATTRIBUTE_STRING:
        return ig_attribute_of_string(file->arena, NULL, ig_proto_string_field(message, field));
    case ATTRIBUTE_INTS:
        value.kind = IG_ATTRIBUTE_INTS;
        value.ints = ig_proto_ints(message, field, &value.count);
        return value;
    case ATTRIBUTE_STRINGS:
        value.kind = IG_ATTRIBUTE_STRINGS;
        value.strings = ig_proto_strings(message, field, &value.count);
        return value;
    case ATTRIBUTE_TENSOR:
    case ATTRIBUTE_SPARSE_TENSOR: {
        onnx_initializer tensor =
            (field == ATTRIBUTE_TENSOR ? ig_onnx_read_tensor : ig_onnx_read_sparse_tensor)(
                file, ig_proto_message_field(message, field));
        value.kind = IG_ATTRIBUTE_TENSOR;
        value.tensor = tensor.weights;
        *narrow = tensor.narrow;
        return value;
    }
    case ATTRIBUTE_GRAPH:
        value.kind = IG_ATTRIBUTE_GRAPH;
        return value;
    default:
        return value;
    }
}

static onnx_attributes read_attributes(onnx_file *file, ig_proto owner, uint64_t list, int depth)
{
    onnx_attributes attributes = {0};
    while (ig_proto_find(&owner, list)) {
        ig_proto message = ig_proto_message(&owner);
        onnx_attribute attribute = {.reference =
                                        ig_proto_string_field(message, ATTRIBUTE_REFERENCE)};
        uint64_t field = attribute.reference[0] ? 0 : attribute_field(message);
        attribute.value = read_attribute_value(file, message, field, &attribute.narrow);
        attribute.value.name = ig_proto_string_field(message, ATTRIBUTE_NAME);
        if (field == ATTRIBUTE_GRAPH)
            attribute.graph = read_graph(file, ig_proto_message_field(message, field), depth + 1);
        IG_PUSH(file->arena, attributes, attribute);
    }
    return attributes;
}

static void read_nodes(onnx_file *file, ig_proto owner, uint64_t list, onnx_graph *graph, int depth)
{
    size_t count = 0;
    for (ig_proto p = owner; ig_proto_find(&p, list);)
        ig_check_node_count(file->arena, ++count);
    graph->nodes.items = IG_NEW(file->arena, onnx_node, count);
    while (ig_proto_find(&owner, list)) {
        ig_proto message = ig_proto_message(&owner);
        onnx_node node = {.name = ig_proto_string_field(message, NODE_NAME)};
        node.domain = domain_field(message, NODE_DOMAIN);
        node.op = ig_proto_string_field(message, NODE_OP);
        node.callee =
            callee_key(node.domain, node.op, ig_proto_string_field(message, NODE_OVERLOAD));
        node.inputs = names_field(message, NODE_INPUT);
        node.outputs = names_field(message, NODE_OUTPUT);
        node.attributes = read_attributes(file, message, NODE_ATTRIBUTE, depth);
        graph->nodes.items[graph->nodes.count++] = node;
    }
}

/* ---- Graphs and functions ---- */

/* The names of a graph's inputs or outputs, but for those in `skipped`. */
static onnx_names read_value_names(ig_proto graph, uint64_t list, const ig_table *skipped)
{
    IG_LIST(const char *) names = {0};
    while (ig_proto_find(&graph, list)) {
        const char *name = ig_proto_string_field(ig_proto_message(&graph), VALUE_NAME);
        if (!ig_table_get(skipped, ig_key_of_text(name)))
            IG_PUSH(graph.arena, names, name);
    }
    return (onnx_names){names.items, names.count};
}

static const onnx_graph *read_graph(onnx_file *file, ig_proto message, int depth)
{
    ig_check_nesting(file->arena, depth);
    onnx_graph *graph = IG_NEW(file->arena, onnx_graph, 1);
    read_nodes(file, message, GRAPH_NODE, graph, depth);
    ig_table constants = {0};
    for (ig_proto p = message; ig_proto_next(&p);) {
        if (p.field != GRAPH_INITIALIZER && p.field != GRAPH_SPARSE_INITIALIZER)
            continue;
        onnx_initializer constant = p.field == GRAPH_INITIALIZER
                                        ? ig_onnx_read_tensor(file, ig_proto_message(&p))
                                        : ig_onnx_read_sparse_tensor(file, ig_proto_message(&p));
        IG_PUSH(file->arena, graph->initializers, constant);
        ig_table_put(file->arena, &constants, ig_key_of_text(constant.name), constant.weights);
    }
    /* An input that is also an initializer has that default. */
    graph->inputs = read_value_names(message, GRAPH_INPUT, &constants);
    graph->outputs = read_value_names(message, GRAPH_OUTPUT, &(ig_table){0});
    return graph;
}

static ig_table read_opsets(ig_proto owner, uint64_t list)
{
    ig_table opsets = {0};
    while (ig_proto_find(&owner, list)) {
        ig_proto opset = ig_proto_message(&owner);
        int64_t version = ig_proto_int_field(opset, OPSET_VERSION);
        ig_key domain = ig_key_of_text(domain_field(opset, OPSET_DOMAIN));
        ig_table_put(owner.arena, &opsets, domain, IG_COPY(owner.arena, int64_t, &version, 1));
    }
    return opsets;
}

static void read_function(onnx_file *file, ig_proto message)
{
    onnx_function *function = IG_NEW(file->arena, onnx_function, 1);
    read_nodes(file, message, FUNCTION_NODE, &function->body, 1);
    function->body.inputs = names_field(message, FUNCTION_INPUT);
    function->body.outputs = names_field(message, FUNCTION_OUTPUT);
    function->defaults = read_attributes(file, message, FUNCTION_DEFAULT, 1);
    function->opsets = read_opsets(message, FUNCTION_OPSET);
    const char *name = ig_proto_string_field(message, FUNCTION_NAME);
    ig_key key = callee_key(domain_field(message, FUNCTION_DOMAIN), name,
                            ig_proto_string_field(message, FUNCTION_OVERLOAD));
    if (ig_table_get(&file->functions, key))
        ig_raise(file->arena, INGOT_INVALID_MODEL, "function '%s' is defined twice", name);
    ig_table_put(file->arena, &file->functions, key, function);
}

/* ---- Metadata ---- */

/* An empty field is no entry, unless `may_be_empty`. */
static void add_metadata(ig_model *model, const char *name, ig_proto message, uint64_t field,
                         bool may_be_empty)
{
    size_t size = ig_proto_find(&message, field) ? ig_proto_bytes(&message).size : 0;
    if (size > 0 || may_be_empty)
        ig_model_add_metadata(model, name, size ? ig_proto_string(&message) : "", size);
}

static void read_metadata(ig_model *model, ig_proto message, ig_proto graph)
{
    add_metadata(model, "onnx.producer_name", message, MODEL_PRODUCER, false);
    add_metadata(model, "onnx.producer_version", message, MODEL_PRODUCER_VERSION, false);
    add_metadata(model, "onnx.domain", message, MODEL_DOMAIN, false);
    const char *version =
        ig_format(&model->arena, "%" PRId64, ig_proto_int_field(message, MODEL_VERSION));
    if (strcmp(version, "0") != 0)
        ig_model_add_metadata(model, "onnx.model_version", version, strlen(version));
    add_metadata(model, "onnx.doc_string", message, MODEL_DOC, false);
    add_metadata(model, "onnx.graph_name", graph, GRAPH_NAME, false);
    add_metadata(model, "onnx.graph_doc_string", graph, GRAPH_DOC, false);
    while (ig_proto_find(&message, MODEL_METADATA)) {
        ig_proto entry = ig_proto_message(&message);
        add_metadata(model, ig_proto_string_field(entry, ENTRY_KEY), entry, ENTRY_VALUE, true);
    }
}

/* Whether the file could begin with a field of ModelProto: a number for the two versions, else a
 * string or a message. This tells a foreign file from a truncated one. */
static bool begins_like_a_model(uint8_t tag)
{
    int field = tag >> 3;
    return field != 0 && (tag & 7) == (field == 1 || field == 5 ? IG_WIRE_VARINT : IG_WIRE_BYTES);
}

void ig_onnx_read(ig_model *model, ig_bytes contents, const char *path)
{
    ig_arena *arena = &model->arena;
    if (!begins_like_a_model(contents.data[0]))
        ig_raise(arena, INGOT_INVALID_MODEL, "not an ONNX model");
    onnx_file file = {.model = model, .arena = arena, .path = path};
    ig_proto message = ig_proto_open(arena, contents);
    message.source = ig_model_file_at(model, contents.data);
    ig_proto graph_field = message;
    if (!ig_proto_find(&graph_field, MODEL_GRAPH))
        ig_raise(arena, INGOT_INVALID_MODEL,
                 "not an ONNX model, or a truncated one: it has no graph");
    file.opsets = read_opsets(message, MODEL_OPSET);
    if (file.opsets.count == 0)
        ig_raise(arena, INGOT_INVALID_MODEL, "the file declares no opset; it may be truncated");
    ig_proto graph = ig_proto_message(&graph_field);
    read_metadata(model, message, graph);
    file.graph = read_graph(&file, graph, 0);
    for (ig_proto p = message; ig_proto_find(&p, MODEL_FUNCTION);)
        read_function(&file, ig_proto_message(&p));
    if (file.graph->outputs.count == 0)
        ig_raise(arena, INGOT_INVALID_MODEL, "the graph has no outputs");

    file.inputs = ig_onnx_read_ports(graph, GRAPH_INPUT, file.graph->inputs, "input");
    file.outputs = ig_onnx_read_ports(graph, GRAPH_OUTPUT, file.graph->outputs, "output");
    model->inputs = file.inputs.infos;
    model->outputs = file.outputs.infos;
    model->input_count = file.inputs.count;
    model->output_count = file.outputs.count;
    for (size_t i = 0; i < model->input_count; i++) {
        if (!model->inputs[i].type)
            ig_raise(arena, INGOT_INVALID_MODEL, "input '%s' has no type", model->inputs[i].name);
    }
    ig_onnx_link(&file);
    if (ig_proto_int_field(message, MODEL_IR_VERSION) >= FIRST_IR_WITH_DEFAULTS)
        ig_onnx_read_defaults(&file, graph, GRAPH_INPUT);
    /* All but the weights has been copied, and the blocks around it are mostly weights. */
    ig_source_forget(message.source);
}
