/* From the messages of onnx.proto to the structs of syntax.h. Unknown fields are skipped. */
#include <string.h>

#include "base/checked.h"
#include "base/type.h"
#include "formats/onnx/syntax.h"

enum {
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
enum { VALUE_NAME = 1, VALUE_TYPE = 2 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP = 5, TYPE_SPARSE = 8, TYPE_OPTIONAL = 9 };
enum { TENSOR_TYPE_ELEMENT = 1, TENSOR_TYPE_SHAPE = 2, SHAPE_EXTENT = 1 };
enum { CONTAINER_ELEMENT = 1 };
enum { EXTENT_VALUE = 1, EXTENT_NAME = 2 };

static const onnx_graph *read_graph(onnx_file *file, ig_proto message, int depth);

/* These three give protobuf's defaults for a field that is absent. */
static const char *string_field(ig_proto message, uint64_t field)
{
    return ig_proto_find(&message, field) ? ig_proto_string(&message) : "";
}

static int64_t int_field(ig_proto message, uint64_t field)
{
    return ig_proto_find(&message, field) ? ig_proto_int(&message) : 0;
}

static ig_proto message_field(ig_proto message, uint64_t field)
{
    return ig_proto_find(&message, field) ? ig_proto_message(&message) : message;
}

static const char *domain_field(ig_proto message, uint64_t field)
{
    const char *domain = string_field(message, field);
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
    uint64_t type = (uint64_t)int_field(message, ATTRIBUTE_TYPE);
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

/* A graph is left to the caller. */
static ig_attribute read_attribute_value(onnx_file *file, ig_proto message, uint64_t field)
{
    ig_attribute value = {.kind = IG_ATTRIBUTE_OPAQUE, .count = 1};
    switch (field) {
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        return read_floats(message, field);
    case ATTRIBUTE_INT:
        return ig_attribute_of_int(file->arena, NULL, int_field(message, field));
    case ATTRIBUTE_STRING:
        return ig_attribute_of_string(file->arena, NULL, string_field(message, field));
    case ATTRIBUTE_INTS:
        value.kind = IG_ATTRIBUTE_INTS;
        value.ints = ig_proto_ints(message, field, &value.count);
        return value;
    case ATTRIBUTE_STRINGS:
        value.kind = IG_ATTRIBUTE_STRINGS;
        value.strings = ig_proto_strings(message, field, &value.count);
        return value;
    case ATTRIBUTE_TENSOR:
        value.kind = IG_ATTRIBUTE_TENSOR;
        value.tensor = ig_onnx_read_tensor(file, message_field(message, field)).weights;
        return value;
    case ATTRIBUTE_SPARSE_TENSOR:
        value.kind = IG_ATTRIBUTE_TENSOR;
        value.tensor = ig_onnx_read_sparse_tensor(file, message_field(message, field)).weights;
        return value;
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
        onnx_attribute attribute = {.reference = string_field(message, ATTRIBUTE_REFERENCE)};
        uint64_t field = attribute.reference[0] ? 0 : attribute_field(message);
        attribute.value = read_attribute_value(file, message, field);
        attribute.value.name = string_field(message, ATTRIBUTE_NAME);
        if (field == ATTRIBUTE_GRAPH)
            attribute.graph = read_graph(file, message_field(message, field), depth + 1);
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
        onnx_node node = {.name = string_field(message, NODE_NAME)};
        node.domain = domain_field(message, NODE_DOMAIN);
        node.op = string_field(message, NODE_OP);
        node.callee = callee_key(node.domain, node.op, string_field(message, NODE_OVERLOAD));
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
        const char *name = string_field(ig_proto_message(&graph), VALUE_NAME);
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
    /* Older exporters list every initializer as an input too. */
    graph->inputs = read_value_names(message, GRAPH_INPUT, &constants);
    graph->outputs = read_value_names(message, GRAPH_OUTPUT, &(ig_table){0});
    return graph;
}

static ig_table read_opsets(ig_proto owner, uint64_t list)
{
    ig_table opsets = {0};
    while (ig_proto_find(&owner, list)) {
        ig_proto opset = ig_proto_message(&owner);
        int64_t version = int_field(opset, OPSET_VERSION);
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
    const char *name = string_field(message, FUNCTION_NAME);
    ig_key key = callee_key(domain_field(message, FUNCTION_DOMAIN), name,
                            string_field(message, FUNCTION_OVERLOAD));
    if (ig_table_get(&file->functions, key))
        ig_raise(file->arena, INGOT_INVALID_MODEL, "function '%s' is defined twice", name);
    ig_table_put(file->arena, &file->functions, key, function);
}

/* ---- The model's inputs and outputs ---- */

static void read_declared_shape(ig_proto message, ingot_value_info *info, const char *kind)
{
    size_t rank = 0;
    for (ig_proto p = message; ig_proto_find(&p, SHAPE_EXTENT);)
        rank++;
    ig_onnx_check_rank(message.arena, rank, kind, info->name);
    int64_t *shape = IG_NEW(message.arena, int64_t, rank);
    const char **names = IG_NEW(message.arena, const char *, rank);
    for (size_t axis = 0; ig_proto_find(&message, SHAPE_EXTENT); axis++) {
        ig_proto extent = ig_proto_message(&message), value = extent;
        shape[axis] = ig_proto_find(&value, EXTENT_VALUE) ? ig_max(ig_proto_int(&value), -1) : -1;
        names[axis] = shape[axis] < 0 ? string_field(extent, EXTENT_NAME) : "";
    }
    info->rank = (int)rank;
    info->shape = shape;
    info->shape_names = names;
}

static void read_declared_type(ig_proto type, ingot_value_info *info, const char *kind)
{
    static const char *const containers[] = {[TYPE_SEQUENCE] = "a sequence",
                                             [TYPE_MAP] = "a map",
                                             [TYPE_SPARSE] = "a sparse tensor",
                                             [TYPE_OPTIONAL] = "an optional"};
    ig_proto element = message_field(message_field(type, TYPE_SEQUENCE), CONTAINER_ELEMENT);
    if (ig_proto_find(&element, TYPE_MAP))
        ig_raise(type.arena, INGOT_UNSUPPORTED,
                 "%s '%s' is a sequence of maps, which is not supported; " IG_WITHOUT_MAPS, kind,
                 info->name);
    for (ig_proto p = type; ig_proto_next(&p);) {
        if (p.field < IG_COUNT(containers) && containers[p.field])
            ig_raise(type.arena, INGOT_UNSUPPORTED,
                     "%s '%s' is %s; only tensors are supported as inputs and outputs", kind,
                     info->name, containers[p.field]);
    }
    ig_proto tensor = message_field(type, TYPE_TENSOR);
    int64_t code = int_field(tensor, TENSOR_TYPE_ELEMENT);
    if (code != 0)
        info->type = ig_onnx_type(type.arena, code, kind, info->name);
    if (ig_proto_find(&tensor, TENSOR_TYPE_SHAPE))
        read_declared_shape(ig_proto_message(&tensor), info, kind);
}

/* `names` are some of the list's values, in its order. */
static const ingot_value_info *read_declarations(ig_proto graph, uint64_t list, onnx_names names)
{
    ingot_value_info *infos = IG_NEW(graph.arena, ingot_value_info, names.count);
    const char *kind = list == GRAPH_INPUT ? "input" : "output";
    for (size_t i = 0; i < names.count && ig_proto_find(&graph, list);) {
        ig_proto value = ig_proto_message(&graph);
        if (strcmp(string_field(value, VALUE_NAME), names.items[i]) != 0)
            continue;
        infos[i] = (ingot_value_info){.name = names.items[i], .rank = -1};
        read_declared_type(message_field(value, VALUE_TYPE), &infos[i], kind);
        if (list == GRAPH_INPUT && !infos[i].type)
            ig_raise(graph.arena, INGOT_INVALID_MODEL, "input '%s' has no type", infos[i].name);
        i++;
    }
    return infos;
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
    const char *version = ig_format(&model->arena, "%" PRId64, int_field(message, MODEL_VERSION));
    if (strcmp(version, "0") != 0)
        ig_model_add_metadata(model, "onnx.model_version", version, strlen(version));
    add_metadata(model, "onnx.doc_string", message, MODEL_DOC, false);
    add_metadata(model, "onnx.graph_name", graph, GRAPH_NAME, false);
    add_metadata(model, "onnx.graph_doc_string", graph, GRAPH_DOC, false);
    while (ig_proto_find(&message, MODEL_METADATA)) {
        ig_proto entry = ig_proto_message(&message);
        add_metadata(model, string_field(entry, ENTRY_KEY), entry, ENTRY_VALUE, true);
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
    while (ig_proto_find(&message, MODEL_FUNCTION))
        read_function(&file, ig_proto_message(&message));
    if (file.graph->outputs.count == 0)
        ig_raise(arena, INGOT_INVALID_MODEL, "the graph has no outputs");

    model->inputs = read_declarations(graph, GRAPH_INPUT, file.graph->inputs);
    model->outputs = read_declarations(graph, GRAPH_OUTPUT, file.graph->outputs);
    model->input_count = file.graph->inputs.count;
    model->output_count = file.graph->outputs.count;
    ig_onnx_link(&file);
    /* All but the weights has been copied, and the blocks around it are mostly weights. */
    ig_source_forget(message.source);
}
