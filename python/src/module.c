/* The module itself, and the way from the library's errors and messages to Python's. */
#include "core.h"

typedef struct held_message {
    struct held_message *next;
    ingot_log_level level;
    char text[];
} held_message;

/* The library logs on the thread that called it. The newest comes first. */
static _Thread_local held_message *held_messages;

void hold_message(void *context, ingot_log_level level, const char *message)
{
    (void)context;
    size_t size = strlen(message) + 1;
    held_message *held = malloc(sizeof *held + size);
    if (!held)
        return;
    held->next = held_messages;
    held->level = level;
    memcpy(held->text, message, size);
    held_messages = held;
}

static held_message *take_messages_in_order(void)
{
    held_message *oldest = NULL;
    while (held_messages) {
        held_message *held = held_messages;
        held_messages = held->next;
        held->next = oldest;
        oldest = held;
    }
    return oldest;
}

/* A handler's own failure does not change the call's outcome, but KeyboardInterrupt is no failure.
 * Signals that are waiting go first, so that what they raise is not taken for the handler's. */
static void log_message(call_scope *scope, const held_message *held)
{
    PyObject *log = state_of(scope->module)->log;
    if (PyErr_CheckSignals() != 0)
        interrupt_call(scope);
    PyObject *logged = PyObject_CallFunction(log, "iN", held->level, from_text(held->text));
    if (!logged && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_WriteUnraisable(log);
    else if (!logged)
        interrupt_call(scope);
    Py_XDECREF(logged);
}

void log_held_messages(call_scope *scope)
{
    for (held_message *held = take_messages_in_order(), *next; held; held = next) {
        log_message(scope, held);
        next = held->next;
        free(held);
    }
}

void raise_error(PyObject *module, ingot_status status, const char *message)
{
    PyObject *exception =
        PyObject_CallFunction(state_of(module)->make_error, "iN", status, from_text(message));
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
}

static PyObject *connect_to_python(PyObject *module, PyObject *args)
{
    core_state *state = state_of(module);
    PyObject **members[] = {&state->make_error, &state->log, &state->array_type, &state->dtypes,
                            &state->types};
    for (size_t i = 0; i < COUNT(members); i++) {
        *members[i] = PySequence_GetItem(args, (Py_ssize_t)i);
        if (!*members[i])
            return NULL;
    }
    return none_if(true);
}

static int set_up(PyObject *module)
{
    core_state *state = state_of(module);
    state->handle_type = create_handle_type(module);
    state->dtype_name = state->handle_type ? PyUnicode_InternFromString("dtype") : NULL;
    if (!state->dtype_name || PyModule_AddObjectRef(module, "Handle", state->handle_type) ||
        PyModule_AddStringConstant(module, "version", ingot_version()))
        return -1;
    PyMethodDef *lists[] = {model_functions, runner_functions,  tensor_functions,  graph_functions,
                            tune_functions,  verify_functions,  cancel_functions,  handle_functions,
                            aten_functions,  foreign_functions, generate_functions};
    for (size_t i = 0; i < COUNT(lists); i++) {
        if (PyModule_AddFunctions(module, lists[i]))
            return -1;
    }
    return 0;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "ingot._core", .m_size = sizeof(core_state),
    .m_methods = (PyMethodDef[]){{"connect", connect_to_python, METH_VARARGS, NULL}, {0}},
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, set_up}, {0}}};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModuleDef_Init(&definition);
}
