/* Verifying a program or a device, and exposing a model's tensors. */
#include "core.h"

#include <ingot/interface.h>
#include <ingot/verify.h>

static PyObject *from_difference(const ingot_difference *difference)
{
#define F(name) FIELD(ingot_difference, name)
    static const field fields[] = {
        F(agrees), F(tolerance), F(relative_error), F(index), F(expected), F(actual), {0}};
#undef F
    return read_fields(difference, fields);
}

static PyObject *from_finding(const ingot_finding *found)
{
#define F(name) FIELD(ingot_finding, name)
    static const field fields[] = {F(dispatch), F(kernel), F(schedule), F(node), F(op), {0}};
#undef F
    if (!found)
        return none_if(true);
    return Py_BuildValue("NNN", read_fields(found, fields),
                         from_texts(found->node_names, found->node_count),
                         from_difference(&found->difference));
}

static PyObject *from_output(PyObject *module, const ingot_verified_output *output)
{
    Py_buffer view;
    PyObject *array = create_array(module, &output->tensor, &view);
    if (!array)
        return NULL;
    memcpy(view.buf, output->tensor.data, output->tensor.bytes);
    PyBuffer_Release(&view);
    return Py_BuildValue("NNNNN", from_text(output->name), array, PyBool_FromLong(output->changes),
                         from_difference(&output->from_cpu),
                         from_difference(&output->from_expected));
}

/* Releases the report. */
static PyObject *from_report(PyObject *module, ingot_verify_report *report)
{
#define F(name) FIELD(ingot_verify_report, name)
    static const field fields[] = {
        F(passed), F(kernel_count), F(unchecked_count), F(wrong_count), {0}};
#undef F
    PyObject *outputs = PyList_New(0);
    for (size_t i = 0; outputs && i < report->output_count; i++)
        append(&outputs, from_output(module, report->outputs[i]));
    PyObject *result =
        outputs ? Py_BuildValue("N(NNNN)N", read_fields(report, fields),
                                from_finding(report->wrong), from_finding(report->overflow),
                                from_finding(report->nan), from_finding(report->change), outputs)
                : NULL;
    ingot_verify_report_release(report);
    return result;
}

/* `arrays` has the inputs, and then an array or None for each output. */
static PyObject *program_verify(PyObject *module, PyObject *args)
{
    handle_argument program = {module, .kind = PROGRAM};
    ingot_verify_options options = {.size = sizeof options};
    PyObject *arrays;
    Py_ssize_t input_count;
    if (!PyArg_ParseTuple(args, "O&O!nId", parse_handle, &program, &PyTuple_Type, &arrays,
                          &input_count, &options.runs, &options.tolerance))
        return NULL;
    size_t count = (size_t)PyTuple_Size(arrays);
    host_tensor *hosts = PyMem_Calloc(count, sizeof *hosts);
    ingot_tensor *tensors = PyMem_Calloc(count, sizeof *tensors);
    bool is_ok = hosts && tensors;
    if (!is_ok)
        PyErr_NoMemory();
    for (size_t i = 0; i < count && is_ok; i++) {
        PyObject *array = PyTuple_GetItem(arrays, (Py_ssize_t)i);
        is_ok = array == Py_None || borrow_array(module, array, &hosts[i]);
        tensors[i] = is_ok ? hosts[i].tensor : tensors[i];
    }
    ingot_verify_report *report = NULL;
    options.expected = is_ok ? tensors + input_count : NULL;
    is_ok = is_ok && CALL(module, ingot_verify, program.pointer, tensors, (size_t)input_count,
                          &options, &report);
    for (size_t i = 0; tensors && i < count; i++) {
        if (tensors[i].type)
            PyBuffer_Release(&hosts[i].view);
    }
    PyMem_Free(hosts);
    PyMem_Free(tensors);
    return is_ok ? from_report(module, report) : NULL;
}

static PyObject *device_self_test(PyObject *module, PyObject *args)
{
    handle_argument device = {module, .kind = DEVICE};
    ingot_verify_options options = {.size = sizeof options};
    ingot_verify_report *report;
    if (!PyArg_ParseTuple(args, "O&I", parse_handle, &device, &options.runs) ||
        !CALL(module, ingot_device_self_test, device.pointer, &options, &report))
        return NULL;
    return from_report(module, report);
}

typedef ingot_status (*derive_fn)(ingot_model *, const char *const *, size_t, ingot_model **,
                                  ingot_error *);

static PyObject *derive_model(PyObject *module, PyObject *args, derive_fn derive)
{
    handle_argument model = {module, .kind = MODEL};
    text_list names = {0};
    ingot_model *derived;
    bool is_ok = PyArg_ParseTuple(args, "O&O&", parse_handle, &model, parse_texts, &names) &&
                 CALL(module, derive, model.pointer, names.items, names.count, &derived);
    PyMem_Free(names.items);
    return is_ok ? wrap(module, MODEL, derived, model.object) : NULL;
}

static PyObject *model_expose(PyObject *module, PyObject *args)
{
    return derive_model(module, args, ingot_model_expose);
}

static PyObject *model_override(PyObject *module, PyObject *args)
{
    return derive_model(module, args, ingot_model_override);
}

PyMethodDef verify_functions[] = {FUNCTION(program_verify, METH_VARARGS),
                                  FUNCTION(device_self_test, METH_VARARGS),
                                  FUNCTION(model_expose, METH_VARARGS),
                                  FUNCTION(model_override, METH_VARARGS),
                                  {0}};
