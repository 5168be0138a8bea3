/* Models from graphs of ATen calls. */
#include "core.h"

#include <ingot/aten.h>

static PyObject *aten_has_operator(PyObject *module, PyObject *args)
{
    (void)module;
    const char *op;
    return PyArg_ParseTuple(args, "s", &op) ? PyBool_FromLong(ingot_aten_has_operator(op)) : NULL;
}

/* For "O&": bytes that hold 32-bit integers, which are borrowed. */
typedef struct id_list {
    const ingot_aten_id *items;
    size_t count;
} id_list;

static int parse_ids(PyObject *bytes, void *result)
{
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size))
        return false;
    *(id_list *)result = (id_list){(void *)data, (size_t)size / sizeof(ingot_aten_id)};
    return true;
}

/* What a value's info points to. */
typedef struct value_form {
    extents shape;
    text_list names;
} value_form;

static bool parse_value(PyObject *tuple, ingot_aten_value *value, value_form *form)
{
    PyObject *address;
    if (!PyArg_ParseTuple(tuple, "siO&O&O", &value->info.name, &value->info.type, parse_extents,
                          &form->shape, parse_texts, &form->names, &address))
        return false;
    value->info.rank = form->shape.count;
    value->info.shape = form->shape.items;
    if (form->names.count == (size_t)form->shape.count)
        value->info.shape_names = form->names.items;
    value->data = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred();
}

static bool parse_call(PyObject *tuple, ingot_aten_call *call)
{
    id_list operands, results;
    Py_ssize_t item_count;
    if (!PyArg_ParseTuple(tuple, "ssO&nzO&", &call->op, &call->name, parse_ids, &operands,
                          &item_count, &call->text, parse_ids, &results))
        return false;
    call->operands = operands.items;
    call->operand_count = operands.count;
    call->item_count = (size_t)item_count;
    call->results = results.items;
    call->result_count = results.count;
    return true;
}

/* A value is (name, type, shape, shape names, address of its data), and a call is (operator, name,
 * operands, item count, text, results). `owner` holds the data, and is kept with the model. */
static PyObject *aten_create_model(PyObject *module, PyObject *args)
{
    PyObject *value_tuples, *call_tuples, *owner;
    Py_ssize_t input_count;
    id_list outputs;
    text_list names = {0};
    if (!PyArg_ParseTuple(args, "O!nO!OO&O&", &PyTuple_Type, &value_tuples, &input_count,
                          &PyTuple_Type, &call_tuples, &owner, parse_ids, &outputs, parse_texts,
                          &names))
        return NULL;
    size_t value_count = (size_t)PyTuple_Size(value_tuples);
    size_t call_count = (size_t)PyTuple_Size(call_tuples);
    ingot_aten_value *values = PyMem_Calloc(value_count, sizeof *values);
    value_form *forms = PyMem_Calloc(value_count, sizeof *forms);
    ingot_aten_call *calls = PyMem_Calloc(call_count, sizeof *calls);
    bool is_ok = values && forms && calls;
    if (!is_ok)
        PyErr_NoMemory();
    for (size_t i = 0; i < value_count && is_ok; i++)
        is_ok = parse_value(PyTuple_GetItem(value_tuples, (Py_ssize_t)i), &values[i], &forms[i]);
    for (size_t i = 0; i < call_count && is_ok; i++)
        is_ok = parse_call(PyTuple_GetItem(call_tuples, (Py_ssize_t)i), &calls[i]);
    ingot_aten_graph graph = {.size = sizeof graph,
                              .values = values,
                              .value_count = value_count,
                              .input_count = (size_t)input_count,
                              .state_count = outputs.count - names.count,
                              .calls = calls,
                              .call_count = call_count,
                              .outputs = outputs.items,
                              .output_names = names.items,
                              .output_count = names.count};
    ingot_model *model;
    is_ok = is_ok && CALL(module, ingot_aten_create_model, &graph, &model);
    for (size_t i = 0; forms && i < value_count; i++)
        PyMem_Free((void *)forms[i].names.items);
    PyMem_Free((void *)names.items);
    PyMem_Free(values);
    PyMem_Free(forms);
    PyMem_Free(calls);
    return is_ok ? wrap(module, MODEL, model, owner) : NULL;
}

PyMethodDef aten_functions[] = {
    FUNCTION(aten_has_operator, METH_VARARGS), FUNCTION(aten_create_model, METH_VARARGS), {0}};
