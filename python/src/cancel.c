/* Cancel tokens, and how a call into the library hears of them and of Ctrl-C. */
#include "core.h"

#include <pythread.h>

/* ---- Exceptions that interrupt a call ---- */

void interrupt_call(call_scope *scope)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    if (!scope->interrupt)
        scope->interrupt = Py_NewRef(value);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

/* Takes over the reference. */
static int raise_exception(void *exception)
{
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)exception), exception);
    Py_DECREF((PyObject *)exception);
    return -1;
}

static bool is_main_thread(PyObject *module)
{
    return PyThread_get_thread_ident() == state_of(module)->main_thread;
}

/* A call that succeeded may own something, so its function goes on, and the exception comes as a
 * signal's would: as soon as Python code runs again. */
static void raise_soon(PyObject *module, PyObject *exception)
{
    if (is_main_thread(module) && Py_AddPendingCall(raise_exception, exception) == 0)
        return;
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), (PyObject *)Py_TYPE(exception));
    Py_DECREF(exception);
}

/* ---- A call ---- */

/* Python's own handler only notes a signal. Whether it ends the call is up to the user's. */
static bool run_signal_handlers(void *context)
{
    call_scope *scope = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    bool has_raised = PyErr_CheckSignals() != 0;
    if (has_raised)
        interrupt_call(scope);
    PyGILState_Release(gil);
    return has_raised;
}

static ingot_status push(call_scope *scope, ingot_cancel_token *token, ingot_error *error)
{
    ingot_status status = ingot_cancel_push(token, error);
    scope->pushed += status == INGOT_OK;
    return status;
}

bool begin_call(PyObject *module, call_scope *scope)
{
    *scope = (call_scope){.module = module};
    PyObject *tokens = PyObject_CallNoArgs(state_of(module)->get_tokens);
    if (!tokens)
        return false;
    ingot_error error;
    ingot_status status = INGOT_OK;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tokens) && status == INGOT_OK; i++)
        status = push(scope, unwrap(module, TOKEN, PyTuple_GetItem(tokens, i)), &error);
    Py_DECREF(tokens);
    if (status == INGOT_OK && is_main_thread(module)) {
        ingot_cancel_options options = {sizeof options, .poll = run_signal_handlers,
                                        .poll_context = scope};
        status = ingot_cancel_token_create(&options, &scope->signals, &error);
        if (status == INGOT_OK)
            status = push(scope, scope->signals, &error);
    }
    return status == INGOT_OK || end_call(scope, status, &error);
}

bool end_call(call_scope *scope, ingot_status status, const ingot_error *error)
{
    for (; scope->pushed > 0; scope->pushed--)
        ingot_cancel_pop();
    ingot_cancel_token_release(scope->signals);
    log_held_messages(scope);
    if (status == INGOT_OK && scope->interrupt)
        raise_soon(scope->module, scope->interrupt);
    else if (scope->interrupt)
        raise_exception(scope->interrupt);
    else if (status != INGOT_OK)
        raise_error(scope->module, status, error->message);
    return status == INGOT_OK;
}

/* ---- Tokens. These take no lock, and so keep the GIL. ---- */

static PyObject *connect_tokens(PyObject *module, PyObject *args)
{
    core_state *state = state_of(module);
    PyObject *get_tokens;
    if (!PyArg_ParseTuple(args, "Ok", &get_tokens, &state->main_thread))
        return NULL;
    Py_XDECREF(state->get_tokens);
    state->get_tokens = Py_NewRef(get_tokens);
    return none_if(true);
}

/* An exception has no call to end, since a token may serve many. Ctrl-C is delivered again. */
static void report_progress(void *callback, ingot_stage stage, uint64_t done, uint64_t total)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(callback, "iKK", (int)stage, (unsigned long long)done,
                                             (unsigned long long)total);
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt();
    } else if (!result) {
        PyErr_WriteUnraisable(callback);
    }
    Py_XDECREF(result);
    PyGILState_Release(gil);
}

static PyObject *token_create(PyObject *module, PyObject *args)
{
    ingot_cancel_options options = {.size = sizeof options};
    ingot_cancel_token *token;
    PyObject *progress;
    if (!PyArg_ParseTuple(args, "dO", &options.timeout_seconds, &progress))
        return NULL;
    options.progress = progress == Py_None ? NULL : report_progress;
    options.progress_context = progress;
    if (!CALL(module, ingot_cancel_token_create, &options, &token))
        return NULL;
    return wrap(module, TOKEN, token, progress);
}

static PyObject *token_cancel(PyObject *module, PyObject *handle)
{
    ingot_cancel_token *token = unwrap(module, TOKEN, handle);
    ingot_cancel(token);
    return none_if(token);
}

static PyObject *token_is_cancelled(PyObject *module, PyObject *handle)
{
    const ingot_cancel_token *token = unwrap(module, TOKEN, handle);
    return token ? PyBool_FromLong(ingot_is_cancelled(token)) : NULL;
}

PyMethodDef cancel_functions[] = {FUNCTION(connect_tokens, METH_VARARGS),
                                  FUNCTION(token_create, METH_VARARGS),
                                  FUNCTION(token_cancel, METH_O),
                                  FUNCTION(token_is_cancelled, METH_O),
                                  {0}};
