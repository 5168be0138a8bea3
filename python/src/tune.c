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

typedef struct search {
    call_scope scope;
    PyObject *progress;
} search;

/* The library holds no lock here. After an error the search confirms what it has found, but
 * KeyboardInterrupt cancels it. */
static bool goes_on(void *context, const ingot_tune_report *report)
{
    search *s = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer = PyObject_CallFunction(s->progress, "(N)", describe_report(report));
    if (!answer && !PyErr_ExceptionMatches(PyExc_Exception))
        ingot_cancel(s->scope.signals);
    if (!answer)
        interrupt_call(&s->scope);
    bool wants_more = answer && answer != Py_False;
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return wants_more;
}

static PyObject *runner_tune(PyObject *module, PyObject *args)
{
    handle_argument runner = {module, .kind = RUNNER};
    search s;
    ingot_tune_options options = {sizeof options, .progress = goes_on, .progress_context = &s};
    if (!PyArg_ParseTuple(args, "O&dO", parse_handle, &runner, &options.seconds, &s.progress) ||
        !begin_call(module, &s.scope))
        return NULL;
    const ingot_tune_report *report;
    ingot_error error;
    ingot_status status = WITHOUT_GIL(ingot_runner_tune(runner.pointer, &options, &report, &error));
    /* The report is the runner's, so nothing is lost if the exception takes its place. */
    if (s.scope.interrupt)
        status = INGOT_CANCELLED;
    return end_call(&s.scope, status, &error) ? describe_report(report) : NULL;
}

PyMethodDef tune_functions[] = {FUNCTION(runner_tune, METH_VARARGS), {0}};
