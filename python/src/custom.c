/* Custom operators whose callbacks are Python's. Each operator comes as a tuple that the model
 * keeps: (module, domain, name, build, infer, run), with None for the callbacks that it lacks.
 *
 * A callback gives a list, or else a tuple of a status and a message. */
#include "core.h"

#include <ingot/custom.h>
#include <stdio.h>

enum { MODULE, DOMAIN_NAME, NAME, BUILD, INFER, RUN };

/* A copy, since Python code could keep a view for longer than the library's memory lasts. */
static PyObject *from_tensor(PyObject *module, const ingot_tensor *tensor)
{
    Py_buffer view;
    PyObject *array = create_array(module, tensor, &view);
    if (!array)
        return NULL;
    if (tensor->bytes > 0)
        memcpy(view.buf, tensor->data, tensor->bytes);
    PyBuffer_Release(&view);
    return array;
}

static PyObject *from_attribute_item(const ingot_attribute *a, size_t index)
{
    switch (a->kind) {
    case INGOT_ATTRIBUTE_INT:
    case INGOT_ATTRIBUTE_INTS:
        return PyLong_FromLongLong(((const int64_t *)a->data)[index]);
    case INGOT_ATTRIBUTE_FLOAT:
    case INGOT_ATTRIBUTE_FLOATS:
        return PyFloat_FromDouble(((const double *)a->data)[index]);
    case INGOT_ATTRIBUTE_STRING:
        return from_text(a->data);
    default:
        return from_text(((const char *const *)a->data)[index]);
    }
}

static PyObject *from_attribute(PyObject *module, const ingot_attribute *a)
{
    if (a->kind == INGOT_ATTRIBUTE_TENSOR)
        return from_tensor(module, a->data);
    if (a->kind >= INGOT_ATTRIBUTE_INT)
        return from_attribute_item(a, 0);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < a->count; i++)
        append(&list, from_attribute_item(a, i));
    return list;
}

/* Pairs of a name and a value. */
static PyObject *from_attributes(PyObject *module, const ingot_custom_node *node)
{
    PyObject *list = PyList_New(0);
    for (const ingot_attribute *a = node->attributes;
         list && a < node->attributes + node->attribute_count; a++)
        append(&list, Py_BuildValue("NN", from_text(a->name), from_attribute(module, a)));
    return list;
}

static PyObject *from_form(ingot_type type, int rank, const int64_t *shape)
{
    return Py_BuildValue("iN", type, from_shape(rank, shape));
}

/* For each input None, an array, or without data its type and shape. */
static PyObject *from_inputs(PyObject *module, const ingot_custom_node *node)
{
    PyObject *list = PyList_New(0);
    for (const ingot_tensor *t = node->inputs; list && t < node->inputs + node->input_count; t++) {
        append(&list, !t->type                   ? Py_NewRef(Py_None)
                      : t->data || t->bytes == 0 ? from_tensor(module, t)
                                                 : from_form(t->type, t->rank, t->shape));
    }
    return list;
}

static PyObject *from_output_forms(const ingot_custom_output *outputs, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append(&list, from_form(outputs[i].type, outputs[i].rank, outputs[i].shape));
    return list;
}

/* Stores one item of a callback's answer. False, with an exception, if it does not fit. */
typedef bool (*item_reader)(PyObject *module, PyObject *item, void *outputs, size_t index);

static bool read_value(PyObject *module, PyObject *item, void *outputs, size_t index)
{
    (void)module;
    ((ingot_value *)outputs)[index].id = PyLong_AsUnsignedLongLong(item);
    return !PyErr_Occurred();
}

static bool read_form(PyObject *module, PyObject *item, void *outputs, size_t index)
{
    (void)module;
    ingot_custom_output *output = (ingot_custom_output *)outputs + index;
    extents shape;
    if (!PyArg_ParseTuple(item, "iO&", &output->type, parse_extents, &shape))
        return false;
    output->rank = shape.count;
    memcpy(output->shape, shape.items, (size_t)shape.count * sizeof *shape.items);
    return true;
}

static bool read_array(PyObject *module, PyObject *item, void *outputs, size_t index)
{
    const ingot_custom_output *output = (ingot_custom_output *)outputs + index;
    host_tensor host;
    if (!borrow_array(module, item, &host))
        return false;
    bool fits = host.tensor.bytes == output->bytes;
    if (fits && output->bytes > 0)
        memcpy(output->data, host.tensor.data, output->bytes);
    PyBuffer_Release(&host.view);
    return fits || PyErr_Format(PyExc_ValueError, "output %zu has changed its size", index);
}

/* For what the Python side does not report itself. Ctrl-C is raised again once the call ends. */
static ingot_status report_exception(ingot_error *error)
{
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt();
        snprintf(error->message, sizeof error->message, "it was interrupted");
        return INGOT_CANCELLED;
    }
    ingot_status status =
        PyErr_ExceptionMatches(PyExc_MemoryError) ? INGOT_OUT_OF_MEMORY : INGOT_INVALID_ARGUMENT;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *text = value ? PyObject_Str(value) : NULL;
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    snprintf(error->message, sizeof error->message, "%s", message ? message : "");
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return status;
}

/* With the GIL. It takes over `given`, the callback's first argument. */
static ingot_status ask(PyObject *op, int callback, const ingot_custom_node *node, PyObject *given,
                        item_reader read, void *outputs, ingot_error *error)
{
    PyObject *module = PyTuple_GetItem(op, MODULE);
    PyObject *answer =
        given ? PyObject_CallFunction(PyTuple_GetItem(op, callback), "NNn", given,
                                      from_attributes(module, node), (Py_ssize_t)node->output_count)
              : NULL;
    int status = INGOT_OK;
    const char *message;
    if (answer && PyTuple_Check(answer)) {
        if (PyArg_ParseTuple(answer, "iy", &status, &message))
            snprintf(error->message, sizeof error->message, "%s", message);
    } else {
        for (size_t i = 0; i < node->output_count && !PyErr_Occurred(); i++) {
            PyObject *item = PyList_GetItem(answer, (Py_ssize_t)i);
            if (item)
                read(module, item, outputs, i);
        }
    }
    Py_XDECREF(answer);
    return PyErr_Occurred() ? report_exception(error) : (ingot_status)status;
}

static ingot_status build(void *op, const ingot_custom_node *node, ingot_graph *graph,
                          const ingot_value *inputs, ingot_value *outputs, ingot_error *error)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *handle = wrap(PyTuple_GetItem(op, MODULE), GRAPH, NULL, NULL);
    PyObject *values = handle ? PyList_New(0) : NULL;
    for (size_t i = 0; values && i < node->input_count; i++)
        append(&values, inputs[i].id ? from_values(graph, &inputs[i], 1) : PyList_New(0));
    if (handle)
        lend(handle, graph);
    ingot_status status = ask(op, BUILD, node, values ? Py_BuildValue("ON", handle, values) : NULL,
                              read_value, outputs, error);
    if (handle)
        lend(handle, NULL);
    Py_XDECREF(handle);
    PyGILState_Release(gil);
    return status;
}

static ingot_status infer(void *op, const ingot_custom_node *node, ingot_custom_output *outputs,
                          ingot_error *error)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *inputs = from_inputs(PyTuple_GetItem(op, MODULE), node);
    ingot_status status = ask(op, INFER, node, inputs, read_form, outputs, error);
    PyGILState_Release(gil);
    return status;
}

static ingot_status run(void *op, const ingot_custom_node *node, const ingot_custom_output *outputs,
                        ingot_error *error)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *inputs = from_inputs(PyTuple_GetItem(op, MODULE), node);
    PyObject *given =
        inputs ? Py_BuildValue("NN", inputs, from_output_forms(outputs, node->output_count)) : NULL;
    ingot_status status = ask(op, RUN, node, given, read_array, (void *)outputs, error);
    PyGILState_Release(gil);
    return status;
}

static bool add_operator(PyObject *module, ingot_custom_ops *ops, PyObject *op)
{
    PyObject *owner, *callbacks[3];
    const char *domain, *name;
    if (!PyArg_ParseTuple(op, "OssOOO", &owner, &domain, &name, &callbacks[0], &callbacks[1],
                          &callbacks[2]))
        return false;
    if (callbacks[0] != Py_None)
        return SHORT_CALL(module, ingot_custom_ops_add_graph, ops, domain, name, build, op);
    return SHORT_CALL(module, ingot_custom_ops_add_host, ops, domain, name,
                      callbacks[1] == Py_None ? NULL : infer, run, op);
}

ingot_custom_ops *parse_custom_ops(PyObject *module, PyObject *tuple)
{
    ingot_custom_ops *ops;
    if (!SHORT_CALL(module, ingot_custom_ops_create, &ops))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        if (!add_operator(module, ops, PyTuple_GetItem(tuple, i))) {
            ingot_custom_ops_release(ops);
            return NULL;
        }
    }
    return ops;
}
