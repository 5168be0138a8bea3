/* Devices, models and programs. */
#include "core.h"

#include <ingot/custom.h>
#include <ingot/interface.h>
#include <ingot/package.h>

/* ---- Devices ---- */

static PyObject *from_device_info(const ingot_device_info *info)
{
#define F(name) FIELD(ingot_device_info, name)
    static const field fields[] = {F(id),
                                   F(name),
                                   F(driver),
                                   F(is_gpu),
                                   F(has_matrix_units),
                                   F(cores),
                                   F(memory_bytes),
                                   F(subgroup_size),
                                   F(max_invocations),
                                   F(max_bindings),
                                   F(max_shared_bytes),
                                   F(max_binding_bytes),
                                   F(features),
                                   F(disabled),
                                   F(quirks),
                                   {0}};
#undef F
    return read_fields(info, fields);
}

static void list_device(void *list, const ingot_device_info *info)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred())
        append(list, from_device_info(info));
    PyGILState_Release(gil);
}

static PyObject *device_list(PyObject *module, PyObject *nothing)
{
    (void)nothing;
    PyObject *list = PyList_New(0);
    if (list && !CALL(module, ingot_device_list, list_device, &list))
        Py_CLEAR(list);
    return list;
}

static PyObject *device_open(PyObject *module, PyObject *args)
{
    static const field fields[] = {
        FIELD(ingot_device_options, threads),      FIELD(ingot_device_options, limits),
        FIELD(ingot_device_options, cache_folder), FIELD(ingot_device_options, cache_bytes),
        FIELD(ingot_device_options, disable),      {0}};
    const char *id;
    PyObject *settings;
    ingot_device_options options = {sizeof options, .log = hold_message};
    ingot_device *device;
    if (!PyArg_ParseTuple(args, "sO", &id, &settings) ||
        !write_fields(&options, fields, settings) ||
        !CALL(module, ingot_device_open, id, &options, &device))
        return NULL;
    return wrap(module, DEVICE, device, NULL);
}

static PyObject *device_describe(PyObject *module, PyObject *handle)
{
    const ingot_device *device = unwrap(module, DEVICE, handle);
    return device ? from_device_info(ingot_device_describe(device)) : NULL;
}

static PyObject *device_cache_counts(PyObject *module, PyObject *handle)
{
    ingot_device *device = unwrap(module, DEVICE, handle);
    if (!device)
        return NULL;
    uint64_t hits, misses;
    PyThreadState *thread = PyEval_SaveThread();
    ingot_device_cache_counts(device, &hits, &misses);
    PyEval_RestoreThread(thread);
    return Py_BuildValue("KK", (unsigned long long)hits, (unsigned long long)misses);
}

static PyObject *device_type_support(PyObject *module, PyObject *args)
{
    handle_argument device = {module, .kind = DEVICE};
    int type, precision;
    ingot_type_support support;
    if (!PyArg_ParseTuple(args, "O&ii", parse_handle, &device, &type, &precision) ||
        !CALL(module, ingot_device_type_support, device.pointer, type, precision, &support))
        return NULL;
    return Py_BuildValue("iiN", support.stored, support.computed,
                         PyBool_FromLong(support.is_on_host));
}

static PyObject *user_cache_folder(PyObject *module, PyObject *nothing)
{
    (void)module, (void)nothing;
    char folder[4096];
    ingot_user_cache_folder(folder, sizeof folder);
    return PyBytes_FromString(folder);
}

/* ---- Models ---- */

static PyObject *load(PyObject *module, PyObject *args, PyObject *source, bool is_path,
                      const ingot_load_options *options)
{
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(source, &bytes, is_path ? NULL : &size))
        return NULL;
    ingot_model *model;
    bool is_loaded =
        is_path ? CALL(module, ingot_model_load_file, bytes, options, &model)
                : CALL(module, ingot_model_load_bytes, bytes, (size_t)size, options, &model);
    /* The arguments hold what the model borrows: its bytes and its custom operators. */
    return is_loaded ? wrap(module, MODEL, model, args) : NULL;
}

/* `source` is a bytes object: the model's path, or with `is_path` false the model itself. */
static PyObject *model_load(PyObject *module, PyObject *args)
{
    PyObject *source, *data, *custom;
    int is_path;
    ingot_load_options options = {sizeof options, .log = hold_message};
    if (!PyArg_ParseTuple(args, "SpzO!O!", &source, &is_path, &options.method, &PyTuple_Type, &data,
                          &PyTuple_Type, &custom))
        return NULL;
    options.data_path_count = (size_t)PyTuple_Size(data);
    const char **paths = PyMem_Calloc(options.data_path_count, sizeof *paths);
    if (!paths)
        return PyErr_NoMemory();
    options.data_paths = paths;
    bool is_ok = true;
    for (size_t i = 0; i < options.data_path_count && is_ok; i++)
        is_ok = PyArg_Parse(PyTuple_GetItem(data, (Py_ssize_t)i), "y", &paths[i]);
    ingot_custom_ops *ops = is_ok ? parse_custom_ops(module, custom) : NULL;
    options.custom_ops = ops;
    PyObject *model = ops ? load(module, args, source, is_path, &options) : NULL;
    ingot_custom_ops_release(ops);
    PyMem_Free(paths);
    return model;
}

static PyObject *model_methods(PyObject *module, PyObject *handle)
{
    const ingot_model *model = unwrap(module, MODEL, handle);
    PyObject *list = model ? PyList_New(0) : NULL;
    for (size_t i = 0; list && ingot_model_method(model, i); i++)
        append(&list, from_text(ingot_model_method(model, i)));
    return list;
}

static PyObject *model_metadata(PyObject *module, PyObject *handle)
{
    const ingot_model *model = unwrap(module, MODEL, handle);
    PyObject *list = model ? PyList_New(0) : NULL;
    const ingot_metadata *entry;
    for (size_t i = 0; list && (entry = ingot_model_metadata(model, i)); i++)
        append(&list,
               Py_BuildValue("NN", from_text(entry->name),
                             PyBytes_FromStringAndSize(entry->value, (Py_ssize_t)entry->size)));
    return list;
}

static PyObject *model_save(PyObject *module, PyObject *args)
{
    handle_argument model = {module, .kind = MODEL}, device = {module, .kind = DEVICE};
    const char *path;
    ingot_compile_options compile = {0};
    form_list inputs = {0};
    ingot_package_options options = {sizeof options, .log = hold_message, .compile = &compile};
    bool is_ok =
        PyArg_ParseTuple(args, "O&yO&O&z|O&", parse_handle, &model, &path, parse_compile_options,
                         &compile, parse_forms, &inputs, &options.targets, parse_handle, &device);
    options.device = device.pointer;
    options.input_sets = inputs.tensors;
    if (is_ok && inputs.count > 0)
        options.input_set_count = inputs.count / ingot_model_input_count(model.pointer);
    is_ok = is_ok && CALL(module, ingot_model_save_package, model.pointer, path, &options);
    PyMem_Free((void *)compile.fp32_nodes);
    PyMem_Free(inputs.tensors);
    return none_if(is_ok);
}

static PyObject *model_values(PyObject *module, PyObject *args)
{
    handle_argument model = {module, .kind = MODEL};
    const char *kind;
    if (!PyArg_ParseTuple(args, "O&s", parse_handle, &model, &kind))
        return NULL;
    const ingot_value_info *(*get)(const ingot_model *, size_t) =
        strcmp(kind, "input") == 0     ? ingot_model_input
        : strcmp(kind, "output") == 0  ? ingot_model_output
        : strcmp(kind, "default") == 0 ? ingot_model_default
                                       : ingot_model_state;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && get(model.pointer, i); i++)
        append(&list, from_value_info(get(model.pointer, i)));
    return list;
}

static PyObject *model_packing(PyObject *module, PyObject *args)
{
    handle_argument model = {module, .kind = MODEL};
    int is_output;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O&pn", parse_handle, &model, &is_output, &index))
        return NULL;
    ingot_packing packing = (is_output ? ingot_model_output_packing
                                       : ingot_model_input_packing)(model.pointer, (size_t)index);
    return Py_BuildValue("zNNn", packing.narrow_type, PyBool_FromLong(packing.is_sequence),
                         PyBool_FromLong(packing.is_optional), (Py_ssize_t)packing.shapes_index);
}

/* ---- Programs ---- */

static PyObject *program_create(PyObject *module, PyObject *args)
{
    handle_argument model = {module, .kind = MODEL}, device = {module, .kind = DEVICE};
    ingot_compile_options options = {0};
    ingot_program *program;
    bool is_ok = PyArg_ParseTuple(args, "O&O&O&", parse_handle, &model, parse_handle, &device,
                                  parse_compile_options, &options) &&
                 CALL(module, ingot_compile, model.pointer, device.pointer, &options, &program);
    PyMem_Free((void *)options.fp32_nodes);
    return is_ok ? wrap(module, PROGRAM, program, model.object) : NULL;
}

static PyObject *program_declare_shapes(PyObject *module, PyObject *args)
{
    handle_argument program = {module, .kind = PROGRAM};
    form_list inputs = {0};
    bool is_ok =
        PyArg_ParseTuple(args, "O&O&", parse_handle, &program, parse_forms, &inputs) &&
        CALL(module, ingot_program_declare_shapes, program.pointer, inputs.tensors, inputs.count);
    PyMem_Free(inputs.tensors);
    return none_if(is_ok);
}

PyMethodDef model_functions[] = {FUNCTION(device_list, METH_NOARGS),
                                 FUNCTION(device_open, METH_VARARGS),
                                 FUNCTION(device_describe, METH_O),
                                 FUNCTION(device_cache_counts, METH_O),
                                 FUNCTION(device_type_support, METH_VARARGS),
                                 FUNCTION(user_cache_folder, METH_NOARGS),
                                 FUNCTION(model_load, METH_VARARGS),
                                 FUNCTION(model_metadata, METH_O),
                                 FUNCTION(model_methods, METH_O),
                                 FUNCTION(model_packing, METH_VARARGS),
                                 FUNCTION(model_save, METH_VARARGS),
                                 FUNCTION(model_values, METH_VARARGS),
                                 FUNCTION(program_create, METH_VARARGS),
                                 FUNCTION(program_declare_shapes, METH_VARARGS),
                                 {0}};
