/* Between Python's values and the library's. Arrays go through the buffer protocol, so one build
 * serves every version of NumPy. */
#include "core.h"

/* Asking for the format too would fail for bfloat16, which has no letter. */
static bool view_array(PyObject *array, Py_buffer *view)
{
    return PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS) == 0;
}

bool borrow_array(PyObject *module, PyObject *array, host_tensor *host)
{
    const core_state *state = state_of(module);
    PyObject *dtype = PyObject_GetAttr(array, state->dtype_name);
    PyObject *code = dtype ? PyObject_GetItem(state->types, dtype) : NULL;
    long type = code ? PyLong_AsLong(code) : -1;
    Py_XDECREF(dtype);
    Py_XDECREF(code);
    if (type < 0 || !view_array(array, &host->view))
        return false;
    /* The library refuses a rank past its limit before it reads the shape. */
    for (int axis = 0; axis < host->view.ndim && axis < INGOT_MAX_RANK; axis++)
        host->shape[axis] = host->view.shape[axis];
    host->tensor = (ingot_tensor){(ingot_type)type, host->view.ndim, host->shape, host->view.buf,
                                  (size_t)host->view.len};
    return true;
}

bool borrow_if_dense(PyObject *module, PyObject *object, host_tensor *host)
{
    if ((PyObject *)Py_TYPE(object) != state_of(module)->array_type)
        return false;
    if (!borrow_array(module, object, host)) {
        if (PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear();
        return false;
    }
    if ((uintptr_t)host->view.buf % ingot_type_size(host->tensor.type) == 0)
        return true;
    PyBuffer_Release(&host->view);
    return false;
}

PyObject *create_array(PyObject *module, const ingot_tensor *like, Py_buffer *view)
{
    const core_state *state = state_of(module);
    PyObject *code = PyLong_FromLong(like->type);
    PyObject *dtype = code ? PyObject_GetItem(state->dtypes, code) : NULL;
    PyObject *shape = dtype ? from_shape(like->rank, like->shape) : NULL;
    PyObject *array =
        shape ? PyObject_CallFunctionObjArgs(state->array_type, shape, dtype, NULL) : NULL;
    Py_XDECREF(code);
    Py_XDECREF(dtype);
    Py_XDECREF(shape);
    if (array && !view_array(array, view))
        Py_CLEAR(array);
    return array;
}

int parse_extents(PyObject *sequence, void *result)
{
    extents *list = result;
    Py_ssize_t count = PySequence_Size(sequence);
    if (count > INGOT_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "a rank of %zd is past the limit of %d", count,
                     INGOT_MAX_RANK);
    for (list->count = 0; list->count < count && !PyErr_Occurred(); list->count++) {
        PyObject *item = PySequence_GetItem(sequence, list->count);
        list->items[list->count] = item ? PyLong_AsLongLong(item) : 0;
        Py_XDECREF(item);
    }
    return !PyErr_Occurred();
}

/* A model's names need not be UTF-8, and a message may have been cut inside a character. */
PyObject *from_text(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

void append(PyObject **list, PyObject *item)
{
    if (*list && (!item || PyList_Append(*list, item)))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *from_texts(const char *const *texts, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append(&list, from_text(texts[i]));
    return list;
}

PyObject *from_shape(int rank, const int64_t *shape)
{
    PyObject *list = PyList_New(0);
    for (int axis = 0; list && axis < rank; axis++)
        append(&list, PyLong_FromLongLong(shape[axis]));
    return list;
}

PyObject *from_value_info(const ingot_value_info *info)
{
    if (info->rank < 0)
        return Py_BuildValue("NiO()", from_text(info->name), info->type, Py_None);
    return Py_BuildValue("NiNN", from_text(info->name), info->type,
                         from_shape(info->rank, info->shape),
                         from_texts(info->shape_names, (size_t)info->rank));
}

/* ---- Structs and dicts ---- */

static PyObject *read_field(const void *member, char code)
{
    switch (code) {
    case '?':
        return PyBool_FromLong(*(const bool *)member);
    case 'I':
        return PyLong_FromUnsignedLong(*(const uint32_t *)member);
    case 'Q':
        return PyLong_FromUnsignedLongLong(*(const uint64_t *)member);
    case 'd':
        return PyFloat_FromDouble(*(const double *)member);
    default:
        assert(code == 's');
        return from_text(*(const char *const *)member);
    }
}

PyObject *read_fields(const void *source, const field *fields)
{
    PyObject *dict = PyDict_New();
    for (const field *f = fields; dict && f->name; f++) {
        PyObject *value = read_field((const char *)source + f->offset, f->code);
        if (!value || PyDict_SetItemString(dict, f->name, value))
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

static bool write_count(void *member, const field *f, PyObject *value)
{
    long long count;
    if (!PyArg_Parse(value, "L", &count))
        return false;
    if (count < 0 || (f->code == 'I' && count > UINT32_MAX)) {
        PyErr_Format(PyExc_ValueError, "%s cannot be %lld", f->name, count);
        return false;
    }
    if (f->code == 'I')
        *(uint32_t *)member = (uint32_t)count;
    else
        *(uint64_t *)member = (uint64_t)count;
    return true;
}

static bool write_integers(int *member, const field *f, PyObject *value)
{
    if (f->size == sizeof *member)
        return PyArg_Parse(value, "i", member);
    Py_ssize_t count = (Py_ssize_t)(f->size / sizeof *member);
    if (!PyTuple_Check(value) || PyTuple_Size(value) != count) {
        PyErr_Format(PyExc_ValueError, "%s takes %zd integers, not %R", f->name, count, value);
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(value, i), "i", &member[i]))
            return false;
    }
    return true;
}

static bool write_field(void *member, const field *f, PyObject *value)
{
    int truth;
    switch (f->code) {
    case '?':
        truth = PyObject_IsTrue(value);
        *(bool *)member = truth > 0;
        return truth >= 0;
    case 'i':
        return write_integers(member, f, value);
    case 'q':
        return PyArg_Parse(value, "L", member);
    case 'd':
        return PyArg_Parse(value, "d", member);
    case 's':
        return PyArg_Parse(value, PyBytes_Check(value) ? "y" : "z", member);
    default:
        return write_count(member, f, value);
    }
}

bool write_fields(void *target, const field *fields, PyObject *dict)
{
    for (const field *f = fields; f->name; f++) {
        PyObject *value = PyDict_GetItemString(dict, f->name);
        if (value && !write_field((char *)target + f->offset, f, value))
            return false;
    }
    return true;
}

int parse_texts(PyObject *tuple, void *result)
{
    text_list *list = result;
    Py_ssize_t count = PyTuple_Size(tuple);
    list->items = count < 0 ? NULL : PyMem_Calloc((size_t)count, sizeof *list->items);
    if (count >= 0 && !list->items)
        PyErr_NoMemory();
    bool is_ok = list->items;
    for (; is_ok && list->count < (size_t)count; list->count++)
        is_ok = PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)list->count), "s",
                            &list->items[list->count]);
    return is_ok;
}

int parse_forms(PyObject *list, void *result)
{
    form_list *forms = result;
    Py_ssize_t count = PyList_Size(list);
    if (count < 0)
        return false;
    forms->tensors = PyMem_Calloc((size_t)count, sizeof(ingot_tensor) + sizeof(extents));
    if (!forms->tensors)
        return PyErr_NoMemory() != NULL;
    extents *shapes = (extents *)(forms->tensors + count);
    for (Py_ssize_t i = 0; i < count; i++) {
        int type;
        const char *data = NULL;
        Py_ssize_t bytes = 0;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "iO&|y#", &type, parse_extents, &shapes[i],
                              &data, &bytes))
            return false;
        forms->tensors[forms->count++] =
            (ingot_tensor){(ingot_type)type, shapes[i].count, .shape = shapes[i].items,
                           .data = data, .bytes = (size_t)bytes};
    }
    return true;
}

int parse_compile_options(PyObject *dict, void *result)
{
    static const field fields[] = {FIELD(ingot_compile_options, precision),
                                   FIELD(ingot_compile_options, flags),
                                   FIELD(ingot_compile_options, schedule_rank),
                                   FIELD(ingot_compile_options, max_iterations),
                                   {0}};
    ingot_compile_options *options = result;
    PyObject *names = PyDict_GetItemString(dict, "fp32_nodes");
    text_list kept = {0};
    bool is_parsed = write_fields(options, fields, dict) && (!names || parse_texts(names, &kept));
    options->size = sizeof *options;
    options->fp32_nodes = kept.items;
    options->fp32_node_count = kept.count;
    PyObject *seed = is_parsed ? PyDict_GetItemString(dict, "seed") : NULL;
    options->has_seed = seed && seed != Py_None;
    if (options->has_seed)
        options->seed = PyLong_AsUnsignedLongLong(seed);
    return is_parsed && !PyErr_Occurred();
}
