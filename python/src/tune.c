/* Tuning, with a progress function in Python. */
#include "core.h"

#include <ingot/tune.h>

static PyObject *describe_report(const ingot_tune_report *report)
{
#define F(name) FIELD(ingot_tune_report, name)
    static const field fields[] = {F(seconds),      F(rounds),   F(tried), F(failed),
                                   F(wrong),        F(untried),  F(tuned), F(default_microseconds),
                                   F(microseconds), F(is_saved), {0}};
#undef F
#define F(name) FIELD(ingot_tuned_kernel, name)
    static const field kernel_fields[] = {F(name),           F(dispatches),
                                          F(schedule_count), F(tried_count),
                                          F(rank),           F(default_schedule),
                                          F(schedule),       F(default_microseconds),
                                          F(microseconds),   {0}};
#undef F
    PyObject *kernels = PyList_New(0);
    for (size_t i = 0; kernels && i < report->kernel_count; i++)
        append(&kernels, read_fields(report->kernels[i], kernel_fields));
    return Py_BuildValue("NN", read_fields(report, fields), kernels);
}

/* The library holds no lock here. An exception, Ctrl-C's too, ends the search and is left set. */
static bool goes_on(void *progress, const ingot_tune_report *report)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer = PyErr_CheckSignals() == 0
                           ? PyObject_CallFunction(progress, "(N)", describe_report(report))
                           : NULL;
    bool wants_more = answer && answer != Py_False;
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return wants_more;
}

static PyObject *runner_tune(PyObject *module, PyObject *args)
{
    handle_argument runner = {module, .kind = RUNNER};
    ingot_tune_options options = {sizeof options, .progress = goes_on};
    PyObject *progress;
    if (!PyArg_ParseTuple(args, "O&dO", parse_handle, &runner, &options.seconds, &progress))
        return NULL;
    options.progress_context = progress;
    const ingot_tune_report *report;
    ingot_error error;
    ingot_status status = WITHOUT_GIL(ingot_runner_tune(runner.pointer, &options, &report, &error));
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool succeeded = conclude(module, status, &error);
    if (!type)
        return succeeded ? describe_report(report) : NULL;
    PyErr_Restore(type, value, traceback);
    return NULL;
}

PyMethodDef tune_functions[] = {FUNCTION(runner_tune, METH_VARARGS), {0}};
