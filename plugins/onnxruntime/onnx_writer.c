#include "onnx_writer.h"

#include <stdlib.h>

/* The fields of onnx.proto. */
enum { MODEL_IR_VERSION = 1, MODEL_PRODUCER = 2, MODEL_GRAPH = 7, MODEL_OPSET = 8 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TYPE = 20 };
enum { TENSOR_DIMS = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_RAW = 9 };
enum { VALUE_NAME = 1, VALUE_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_DIMENSION = 1, DIMENSION_VALUE = 1, DIMENSION_NAME = 2 };

/* For each kind of attribute, ONNX's number for it and the field that holds its value. */
static const struct {
    int type, field;
} attribute_kinds[] = {
    [ORT_OP_ATTR_FLOAT] = {1, 2},  [ORT_OP_ATTR_INT] = {2, 3},    [ORT_OP_ATTR_STRING] = {3, 4},
    [ORT_OP_ATTR_TENSOR] = {4, 5}, [ORT_OP_ATTR_GRAPH] = {5, 6},  [ORT_OP_ATTR_FLOATS] = {6, 7},
    [ORT_OP_ATTR_INTS] = {7, 8},   [ORT_OP_ATTR_STRINGS] = {8, 9}};

enum { WIRE_VARINT = 0, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* A message's length is written after its contents, as a varint that is padded to this size. */
enum { LENGTH_BYTES = 6 };

typedef struct writer {
    task *t;
    onnx_file file;
} writer;

/* ---- The wire format ---- */

static void put_raw(writer *w, const void *bytes, size_t size)
{
    onnx_file *file = &w->file;
    if (w->t->status || size == 0)
        return;
    if (size > file->capacity - file->size) {
        size_t capacity = file->size + size + file->size / 2 + 1024;
        uint8_t *data = realloc(file->data, capacity);
        task_check_memory(w->t, data);
        if (!data)
            return;
        file->data = data;
        file->capacity = capacity;
    }
    memcpy(file->data + file->size, bytes, size);
    file->size += size;
}

static void put_varint(writer *w, uint64_t x)
{
    uint8_t bytes[10];
    size_t count = 0;
    for (; x >= 0x80; x >>= 7)
        bytes[count++] = (uint8_t)(x | 0x80);
    bytes[count++] = (uint8_t)x;
    put_raw(w, bytes, count);
}

static void put_tag(writer *w, int field, int wire)
{
    put_varint(w, (uint64_t)(field << 3 | wire));
}

static void put_int(writer *w, int field, int64_t x)
{
    put_tag(w, field, WIRE_VARINT);
    put_varint(w, (uint64_t)x);
}

static void put_bytes(writer *w, int field, const void *bytes, size_t size)
{
    put_tag(w, field, WIRE_BYTES);
    put_varint(w, size);
    put_raw(w, bytes, size);
}

static void put_text(writer *w, int field, const char *text)
{
    put_bytes(w, field, text, strlen(text));
}

/* Returns where the contents start, for end_message. */
static size_t begin_message(writer *w, int field)
{
    put_tag(w, field, WIRE_BYTES);
    put_raw(w, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES);
    return w->file.size;
}

static void end_message(writer *w, size_t start)
{
    uint64_t length = w->file.size - start;
    for (size_t i = 0; i < LENGTH_BYTES && !w->t->status; i++, length >>= 7)
        w->file.data[start - LENGTH_BYTES + i] = (length & 0x7f) | (i + 1 < LENGTH_BYTES) << 7;
}

/* ---- Values ---- */

static void put_tensor(writer *w, int field, const char *name, const OrtValue *value)
{
    ONNXTensorElementDataType element;
    ingot_tensor tensor = read_tensor(w->t, value, &element);
    size_t start = begin_message(w, field);
    for (int axis = 0; axis < tensor.rank; axis++)
        put_int(w, TENSOR_DIMS, tensor.shape[axis]);
    put_int(w, TENSOR_TYPE, element);
    put_text(w, TENSOR_NAME, name);
    /* Ingot refuses strings by their type. Their data here is C++ objects. */
    if (element != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
        put_bytes(w, TENSOR_RAW, tensor.data, tensor.bytes);
    end_message(w, start);
}

static void put_shape(writer *w, const value_type *type)
{
    size_t shape = begin_message(w, TYPE_SHAPE);
    for (int axis = 0; axis < type->rank; axis++) {
        size_t dimension = begin_message(w, SHAPE_DIMENSION);
        if (type->shape[axis] >= 0)
            put_int(w, DIMENSION_VALUE, type->shape[axis]);
        else if (type->shape_names[axis])
            put_text(w, DIMENSION_NAME, type->shape_names[axis]);
        end_message(w, dimension);
    }
    end_message(w, shape);
}

static void put_declaration(writer *w, int field, const declaration *d)
{
    if (d->constant) {
        put_tensor(w, GRAPH_INITIALIZER, d->name, d->constant);
        return;
    }
    size_t value = begin_message(w, field);
    put_text(w, VALUE_NAME, d->name);
    if (d->type.element) {
        size_t type = begin_message(w, VALUE_TYPE), tensor = begin_message(w, TYPE_TENSOR);
        put_int(w, TYPE_ELEMENT, d->type.element);
        if (d->type.rank >= 0)
            put_shape(w, &d->type);
        end_message(w, tensor);
        end_message(w, type);
    }
    end_message(w, value);
}

/* ---- Nodes ---- */

static void put_nodes(writer *w, node_list nodes);

static size_t begin_attribute(writer *w, const char *name, OrtOpAttrType kind)
{
    size_t start = begin_message(w, NODE_ATTRIBUTE);
    put_text(w, ATTRIBUTE_NAME, name);
    put_int(w, ATTRIBUTE_TYPE, attribute_kinds[kind].type);
    return start;
}

/* Numbers, or strings. */
static void put_attribute_items(writer *w, const OrtOpAttr *attribute, OrtOpAttrType kind)
{
    /* With no buffer, the call gives the size and may count as a failure. */
    task query = {.api = w->t->api};
    size_t size = 0;
    ORT(&query, ReadOpAttr, attribute, kind, NULL, 0, &size);
    task_end_quietly(&query);
    char *data = TASK_NEW(w->t, char, size + 1);
    if (size > 0)
        ORT(w->t, ReadOpAttr, attribute, kind, data, size, &size);
    if (w->t->status)
        return;
    int field = attribute_kinds[kind].field;
    if (kind == ORT_OP_ATTR_STRING) {
        put_bytes(w, field, data, size);
    } else if (kind == ORT_OP_ATTR_STRINGS) {
        for (const char *text = data; text < data + size; text += strlen(text) + 1)
            put_text(w, field, text);
    } else if (kind == ORT_OP_ATTR_INT || kind == ORT_OP_ATTR_INTS) {
        for (size_t i = 0; i < size / sizeof(int64_t); i++)
            put_int(w, field, ((const int64_t *)data)[i]);
    } else {
        for (size_t at = 0; at < size; at += sizeof(float)) {
            put_tag(w, field, WIRE_FIXED32);
            put_raw(w, data + at, sizeof(float));
        }
    }
}

static void put_attribute(writer *w, const OrtOpAttr *attribute)
{
    const char *name = "";
    OrtOpAttrType kind = ORT_OP_ATTR_UNDEFINED;
    ORT(w->t, OpAttr_GetName, attribute, &name);
    ORT(w->t, OpAttr_GetType, attribute, &kind);
    if (kind == ORT_OP_ATTR_UNDEFINED || kind > ORT_OP_ATTR_TENSOR)
        task_fail(w->t, ORT_NOT_IMPLEMENTED, "attribute '%s' is of an unsupported kind", name);
    if (w->t->status || kind == ORT_OP_ATTR_GRAPH)
        return;
    size_t start = begin_attribute(w, name, kind);
    if (kind == ORT_OP_ATTR_TENSOR) {
        OrtValue *tensor = NULL;
        ORT(w->t, OpAttr_GetTensorAttributeAsOrtValue, attribute, &tensor);
        put_tensor(w, attribute_kinds[kind].field, name, tensor);
        w->t->api->ReleaseValue(tensor);
    } else {
        put_attribute_items(w, attribute, kind);
    }
    end_message(w, start);
}

static void put_names(writer *w, int field, value_list values)
{
    for (size_t i = 0; i < values.count; i++)
        put_declaration(w, field, &(declaration){.name = value_name(w->t, values.items[i])});
}

static void put_subgraph(writer *w, const char *name, const OrtGraph *graph)
{
    size_t attribute = begin_attribute(w, name, ORT_OP_ATTR_GRAPH);
    size_t start = begin_message(w, attribute_kinds[ORT_OP_ATTR_GRAPH].field);
    put_nodes(w, graph_nodes(w->t, graph));
    value_list initializers = graph_initializers(w->t, graph);
    for (size_t i = 0; i < initializers.count; i++) {
        const OrtValue *value = NULL;
        ORT(w->t, ValueInfo_GetInitializerValue, initializers.items[i], &value);
        put_tensor(w, GRAPH_INITIALIZER, value_name(w->t, initializers.items[i]), value);
    }
    put_names(w, GRAPH_INPUT, graph_inputs(w->t, graph));
    put_names(w, GRAPH_OUTPUT, graph_outputs(w->t, graph));
    end_message(w, start);
    end_message(w, attribute);
}

static void put_node(writer *w, const node *n)
{
    size_t start = begin_message(w, GRAPH_NODE);
    for (size_t i = 0; i < n->inputs.count; i++)
        put_text(w, NODE_INPUT, value_name(w->t, n->inputs.items[i]));
    for (size_t i = 0; i < n->outputs.count; i++)
        put_text(w, NODE_OUTPUT, value_name(w->t, n->outputs.items[i]));
    put_text(w, NODE_NAME, n->name);
    put_text(w, NODE_OP, n->op);
    put_text(w, NODE_DOMAIN, n->domain);
    attribute_list attributes = node_attributes(w->t, n->handle);
    for (size_t i = 0; i < attributes.count; i++)
        put_attribute(w, attributes.items[i]);
    for (size_t i = 0; i < n->subgraph_count; i++)
        put_subgraph(w, n->subgraph_names[i], n->subgraphs[i]);
    end_message(w, start);
}

static void put_nodes(writer *w, node_list nodes)
{
    for (size_t i = 0; i < nodes.count; i++) {
        node n = read_node(w->t, nodes.items[i]);
        put_node(w, &n);
    }
}

/* ---- Models ---- */

static void put_opsets(writer *w, const OrtGraph *graph)
{
    size_t count = 0;
    ORT(w->t, Graph_GetNumOperatorSets, graph, &count);
    const char **domains = TASK_NEW(w->t, const char *, count);
    int64_t *versions = TASK_NEW(w->t, int64_t, count);
    ORT(w->t, Graph_GetOperatorSets, graph, domains, versions, count);
    for (size_t i = 0; i < count && !w->t->status; i++) {
        size_t start = begin_message(w, MODEL_OPSET);
        put_text(w, OPSET_DOMAIN, domains[i]);
        put_int(w, OPSET_VERSION, versions[i]);
        end_message(w, start);
    }
}

onnx_file write_model(task *t, const model_parts *parts)
{
    writer w = {.t = t};
    int64_t ir_version = 0;
    ORT(t, Graph_GetOnnxIRVersion, parts->graph, &ir_version);
    put_int(&w, MODEL_IR_VERSION, ir_version);
    put_text(&w, MODEL_PRODUCER, PROVIDER_NAME);
    put_opsets(&w, parts->graph);
    size_t graph = begin_message(&w, MODEL_GRAPH);
    put_nodes(&w, parts->nodes);
    for (size_t i = 0; i < parts->inputs.count; i++)
        put_declaration(&w, GRAPH_INPUT, &parts->inputs.items[i]);
    for (size_t i = 0; i < parts->outputs.count; i++)
        put_declaration(&w, GRAPH_OUTPUT, &parts->outputs.items[i]);
    end_message(&w, graph);
    return w.file;
}
