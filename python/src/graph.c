/* Graphs built by calls. One function puts any operator to any of graph.h's three questions. */
#include "core.h"

/* ---- An operator's arguments. After a failure, each accessor returns zero. ---- */

typedef struct request {
    PyObject *module;
    PyObject *arguments; /* a tuple */
    PyObject *settings;  /* a dict of the fields of the operator's options */
    PyObject *memory;    /* a list of the blocks that the operator borrows */
} request;

static void *allocate(request *r, size_t count, size_t size)
{
    PyObject *block =
        PyErr_Occurred() ? NULL : PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * size));
    void *start = block ? memset(PyByteArray_AsString(block), 0, count * size) : NULL;
    bool is_kept = block && PyList_Append(r->memory, block) == 0;
    Py_XDECREF(block);
    return is_kept ? start : NULL;
}

static void parse_item(PyObject *tuple, Py_ssize_t index, const char *format, void *result)
{
    PyObject *item = PyErr_Occurred() ? NULL : PyTuple_GetItem(tuple, index);
    if (item)
        PyArg_Parse(item, format, result);
}

#define ARGUMENT(type, format, index)                    \
    __extension__({                                      \
        type item_ = 0;                                  \
        parse_item(r->arguments, index, format, &item_); \
        item_;                                           \
    })
#define VALUE(index) ((ingot_value){ARGUMENT(unsigned long long, "K", index)})
#define INT(index) ARGUMENT(int, "i", index)
#define INT64(index) ARGUMENT(long long, "L", index)
#define REAL(index) ARGUMENT(double, "d", index)
#define TEXT(index) ARGUMENT(const char *, "s", index)
#define TUPLE(index) ARGUMENT(PyObject *, "O", index)

static int length_of(PyObject *tuple)
{
    return PyErr_Occurred() ? 0 : (int)PyTuple_Size(tuple);
}

static void *parse_items(request *r, PyObject *tuple, const char *format, size_t size)
{
    int count = length_of(tuple);
    char *items = allocate(r, (size_t)count, size);
    for (int i = 0; items && i < count; i++)
        parse_item(tuple, i, format, items + (size_t)i * size);
    return items;
}

#define LENGTH(index) length_of(TUPLE(index))
#define LIST(type, format, index) ((type *)parse_items(r, TUPLE(index), format, sizeof(type)))
#define VALUES(index) LIST(ingot_value, "K", index), (size_t)LENGTH(index)

static void *parse_options(request *r, size_t size, const field *fields)
{
    size_t *options = allocate(r, 1, size);
    if (options && write_fields(options, fields, r->settings))
        *options = size;
    return options;
}

#define OPTIONS(name) parse_options(r, sizeof(ingot_##name##_options), name##_fields)

/* ---- The general operator ---- */

static const ingot_tensor *copy_tensor(request *r, PyObject *array)
{
    host_tensor host;
    if (!borrow_array(r->module, array, &host))
        return NULL;
    host_tensor *copy = allocate(r, 1, sizeof host + host.tensor.bytes);
    if (copy) {
        *copy = host;
        copy->tensor.shape = copy->shape;
        copy->tensor.data = memcpy(copy + 1, host.tensor.data, host.tensor.bytes);
    }
    PyBuffer_Release(&host.view);
    return copy ? &copy->tensor : NULL;
}

/* It comes as (name, kind, items), with one item for the kinds that are not lists. */
static ingot_attribute parse_attribute(request *r, PyObject *triple)
{
    ingot_attribute a = {0};
    PyObject *items;
    if (!PyArg_ParseTuple(triple, "siO!", &a.name, &a.kind, &PyTuple_Type, &items))
        return a;
    a.count = (size_t)length_of(items);
    if (a.kind == INGOT_ATTRIBUTE_INT || a.kind == INGOT_ATTRIBUTE_INTS)
        a.data = parse_items(r, items, "L", sizeof(int64_t));
    else if (a.kind == INGOT_ATTRIBUTE_FLOAT || a.kind == INGOT_ATTRIBUTE_FLOATS)
        a.data = parse_items(r, items, "d", sizeof(double));
    else if (a.kind == INGOT_ATTRIBUTE_STRINGS)
        a.data = parse_items(r, items, "s", sizeof(const char *));
    else if (a.kind == INGOT_ATTRIBUTE_STRING)
        parse_item(items, 0, "s", &a.data);
    else
        a.data = copy_tensor(r, PyTuple_GetItem(items, 0));
    return a;
}

static const ingot_onnx_options *parse_onnx_options(request *r, PyObject *triples)
{
    static const field onnx_fields[] = {
        FIELD(ingot_onnx_options, result_count), FIELD(ingot_onnx_options, opset), {0}};
    size_t count = (size_t)length_of(triples);
    ingot_attribute *attributes = allocate(r, count, sizeof *attributes);
    for (size_t i = 0; attributes && i < count && !PyErr_Occurred(); i++)
        attributes[i] = parse_attribute(r, PyTuple_GetItem(triples, (Py_ssize_t)i));
    ingot_onnx_options *options = OPTIONS(onnx);
    if (options) {
        options->attributes = attributes;
        options->attribute_count = count;
    }
    return options;
}

/* ---- The operators ---- */

#define F(name) FIELD(ingot_matmul_options, name)
static const field matmul_fields[] = {F(adj_lhs), F(adj_rhs), F(m0), F(n0), F(k0), {0}};
#undef F
#define F(name) FIELD(ingot_attention_options, name)
static const field attention_fields[] = {F(scale), F(softcap), F(is_causal), {0}};
#undef F
#define F(name) FIELD(ingot_conv_options, name)
static const field conv_fields[] = {F(layout),  F(strides), F(dilations),
                                    F(padding), F(groups),  {0}};
#undef F
#define F(name) FIELD(ingot_pool_options, name)
static const field pool_fields[] = {F(layout),  F(window),    F(strides),        F(dilations),
                                    F(padding), F(ceil_mode), F(counts_padding), {0}};
#undef F
#define F(name) FIELD(ingot_resize_options, name)
static const field resize_fields[] = {F(layout), F(interpolation), F(sampling), {0}};
#undef F
static const field softmax_fields[] = {
    FIELD(ingot_softmax_options, beta), FIELD(ingot_softmax_options, is_log), {0}};
static const field norm_fields[] = {
    FIELD(ingot_norm_options, epsilon), FIELD(ingot_norm_options, layout), {0}};
static const field activation_fields[] = {FIELD(ingot_activation_options, alpha), {0}};
static const field embedding_fields[] = {FIELD(ingot_embedding_options, zeroes_padding),
                                         FIELD(ingot_embedding_options, padding_idx),
                                         {0}};
static const field put_fields[] = {FIELD(ingot_put_options, combining), {0}};
static const field sort_fields[] = {
    FIELD(ingot_sort_options, is_descending), FIELD(ingot_sort_options, count), {0}};

/* Each ingot_op_ call, and where its arguments are in the request. */
#define OPERATORS(X)                                                               \
    X(matmul, VALUE(0), VALUE(1), OPTIONS(matmul))                                 \
    X(attention, VALUE(0), VALUE(1), VALUE(2), VALUE(3), OPTIONS(attention))       \
    X(conv2d, VALUE(0), VALUE(1), VALUE(2), OPTIONS(conv))                         \
    X(depthwise_conv2d, VALUE(0), VALUE(1), VALUE(2), OPTIONS(conv))               \
    X(pool2d, INT(0), VALUE(1), OPTIONS(pool))                                     \
    X(resize2d, VALUE(0), INT64(1), INT64(2), OPTIONS(resize))                     \
    X(softmax, VALUE(0), INT(1), OPTIONS(softmax))                                 \
    X(layer_norm, VALUE(0), VALUE(1), VALUE(2), INT(3), OPTIONS(norm))             \
    X(rms_norm, VALUE(0), VALUE(1), INT(2), OPTIONS(norm))                         \
    X(group_norm, VALUE(0), VALUE(1), VALUE(2), INT(3), OPTIONS(norm))             \
    X(batch_norm, VALUE(0), VALUE(1), VALUE(2), VALUE(3), VALUE(4), OPTIONS(norm)) \
    X(binary, INT(0), VALUE(1), VALUE(2))                                          \
    X(activation, INT(0), VALUE(1), OPTIONS(activation))                           \
    X(clamp, VALUE(0), REAL(1), REAL(2))                                           \
    X(cast, VALUE(0), INT(1))                                                      \
    X(reshape, VALUE(0), LENGTH(1), LIST(int64_t, "L", 1))                         \
    X(transpose, VALUE(0), LENGTH(1), LIST(int, "i", 1))                           \
    X(gather, VALUE(0), VALUE(1), INT(2))                                          \
    X(index_select, VALUE(0), VALUE(1), INT(2))                                    \
    X(gather_elements, VALUE(0), VALUE(1), INT(2))                                 \
    X(embedding, VALUE(0), VALUE(1), OPTIONS(embedding))                           \
    X(index, VALUE(0), VALUES(1))                                                  \
    X(index_put, VALUE(0), VALUES(1), VALUE(2), OPTIONS(put))                      \
    X(scatter, VALUE(0), VALUE(1), VALUE(2), INT(3), OPTIONS(put))                 \
    X(slice_scatter, VALUE(0), VALUE(1), INT(2), INT64(3), INT64(4), INT64(5))     \
    X(select_scatter, VALUE(0), VALUE(1), INT(2), INT64(3))                        \
    X(cumsum, VALUE(0), INT(1))                                                    \
    X(sort, VALUE(0), INT(1), OPTIONS(sort))                                       \
    X(nonzero, VALUE(0), INT64(1))                                                 \
    X(onnx, TEXT(0), VALUES(1), parse_onnx_options(r, TUPLE(2)))

#define DEFINE(name, ...)                       \
    static ingot_op describe_##name(request *r) \
    {                                           \
        return ingot_op_##name(__VA_ARGS__);    \
    }
OPERATORS(DEFINE)

static bool describe(request *r, const char *name, ingot_op *op)
{
#define ROW(name, ...) {#name, describe_##name},
    static const struct {
        const char *name;
        ingot_op (*describe)(request *);
    } operators[] = {OPERATORS(ROW)};
    for (size_t i = 0; i < COUNT(operators); i++) {
        if (strcmp(operators[i].name, name) == 0) {
            *op = operators[i].describe(r);
            return !PyErr_Occurred();
        }
    }
    PyErr_Format(PyExc_ValueError, "there is no operator '%s'", name);
    return false;
}

/* ---- Graphs ---- */

PyObject *from_values(const ingot_graph *graph, const ingot_value *values, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append(&list, Py_BuildValue("KN", (unsigned long long)values[i].id,
                                    from_value_info(ingot_graph_describe(graph, values[i]))));
    return list;
}

static PyObject *ask(request *r, ingot_graph *graph, const char *question, ingot_op op,
                     size_t count)
{
    if (strcmp(question, "support") == 0)
        return none_if(CALL(r->module, ingot_graph_check_support, graph, op));
    if (strcmp(question, "fusion") == 0)
        return none_if(CALL(r->module, ingot_graph_check_fusion, graph, op));
    ingot_value *results = allocate(r, count, sizeof *results);
    if (!results || !CALL(r->module, ingot_graph_add, graph, op, results))
        return NULL;
    return from_values(graph, results, count);
}

static PyObject *graph_ask(PyObject *module, PyObject *args)
{
    handle_argument graph = {module, .kind = GRAPH};
    const char *question, *name;
    int result_count;
    request r = {.module = module};
    if (!PyArg_ParseTuple(args, "O&ssO!O!i", parse_handle, &graph, &question, &name, &PyTuple_Type,
                          &r.arguments, &PyDict_Type, &r.settings, &result_count))
        return NULL;
    r.memory = PyList_New(0);
    ingot_op op;
    PyObject *answer = r.memory && describe(&r, name, &op)
                           ? ask(&r, graph.pointer, question, op, (size_t)result_count)
                           : NULL;
    Py_XDECREF(r.memory);
    return answer;
}

static PyObject *graph_create(PyObject *module, PyObject *args)
{
    handle_argument device = {module, .kind = DEVICE};
    int one_kernel = false;
    ingot_compile_options compile = {0};
    bool is_ok = PyArg_ParseTuple(args, "O&O&p", parse_handle, &device, parse_compile_options,
                                  &compile, &one_kernel);
    const ingot_graph_options options = {sizeof options, &compile, .one_kernel = one_kernel};
    ingot_graph *graph;
    is_ok = is_ok && CALL(module, ingot_graph_create, device.pointer, &options, &graph);
    PyMem_Free((void *)compile.fp32_nodes);
    return is_ok ? wrap(module, GRAPH, graph, NULL) : NULL;
}

static PyObject *graph_input(PyObject *module, PyObject *args)
{
    handle_argument graph = {module, .kind = GRAPH};
    ingot_value_info input = {0};
    int type;
    extents shape, example = {0};
    PyObject *labels, *given;
    if (!PyArg_ParseTuple(args, "O&ziO&O!O", parse_handle, &graph, &input.name, &type,
                          parse_extents, &shape, &PyTuple_Type, &labels, &given) ||
        (given != Py_None && !parse_extents(given, &example)))
        return NULL;
    if (given != Py_None && example.count != shape.count)
        return PyErr_Format(PyExc_ValueError, "the example has %d axes, but the shape has %d",
                            example.count, shape.count);
    const char *names[INGOT_MAX_RANK];
    for (int axis = 0; axis < shape.count; axis++)
        parse_item(labels, axis, "s", &names[axis]);
    input = (ingot_value_info){input.name, type, shape.count, shape.items, names};
    ingot_value value;
    if (PyErr_Occurred() || !CALL(module, ingot_graph_dynamic_input, graph.pointer, &input,
                                  given == Py_None ? NULL : example.items, &value))
        return NULL;
    return from_values(graph.pointer, &value, 1);
}

static PyObject *graph_constant(PyObject *module, PyObject *args)
{
    handle_argument graph = {module, .kind = GRAPH};
    PyObject *array;
    host_tensor host;
    if (!PyArg_ParseTuple(args, "O&O", parse_handle, &graph, &array) ||
        !borrow_array(module, array, &host))
        return NULL;
    ingot_value value;
    bool is_made = CALL(module, ingot_graph_constant, graph.pointer, &host.tensor, &value);
    PyBuffer_Release(&host.view);
    return is_made ? from_values(graph.pointer, &value, 1) : NULL;
}

static PyObject *graph_output(PyObject *module, PyObject *args)
{
    handle_argument graph = {module, .kind = GRAPH};
    const char *name;
    unsigned long long id;
    return none_if(PyArg_ParseTuple(args, "O&zK", parse_handle, &graph, &name, &id) &&
                   CALL(module, ingot_graph_output, graph.pointer, name, (ingot_value){id}));
}

static PyObject *graph_to_model(PyObject *module, PyObject *handle)
{
    const ingot_graph *graph = unwrap(module, GRAPH, handle);
    ingot_model *model;
    if (!graph || !CALL(module, ingot_graph_to_model, graph, &model))
        return NULL;
    return wrap(module, MODEL, model, NULL);
}

PyMethodDef graph_functions[] = {FUNCTION(graph_create, METH_VARARGS),
                                 FUNCTION(graph_input, METH_VARARGS),
                                 FUNCTION(graph_constant, METH_VARARGS),
                                 FUNCTION(graph_output, METH_VARARGS),
                                 FUNCTION(graph_ask, METH_VARARGS),
                                 FUNCTION(graph_to_model, METH_O),
                                 {0}};
