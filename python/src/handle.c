/* One Python type that owns any of the library's objects.
 *
 * It takes no part in garbage collection, so a lender is never cleared before its borrower,
 * whatever cycles the user's objects form. */
#include "core.h"

#include <unistd.h>

typedef struct handle {
    PyObject base;
    handle_kind kind;
    void *pointer;
    PyObject *lender;
    pid_t process;
} handle;

static void release(handle_kind kind, void *pointer)
{
    PyThreadState *thread = PyEval_SaveThread();
    switch (kind) {
    case MODEL:
        ingot_model_release(pointer);
        break;
    case DEVICE:
        ingot_device_release(pointer);
        break;
    case PROGRAM:
        ingot_program_release(pointer);
        break;
    case RUNNER:
        ingot_runner_release(pointer);
        break;
    case TENSOR:
        ingot_device_tensor_release(pointer);
        break;
    case GRAPH:
        ingot_graph_release(pointer);
        break;
    case GENERATOR:
        ingot_generator_release(pointer);
        break;
    case TOKEN:
        ingot_cancel_token_release(pointer);
        break;
    }
    PyEval_RestoreThread(thread);
}

static void destroy(PyObject *object)
{
    handle *self = (handle *)object;
    PyObject *type = (PyObject *)Py_TYPE(object);
    /* A forked child has neither the threads that a release would join nor the GPU's context. */
    if (self->process == getpid())
        release(self->kind, self->pointer);
    Py_XDECREF(self->lender);
    PyObject_Free(object);
    Py_DECREF(type);
}

PyObject *create_handle_type(PyObject *module)
{
    PyType_Spec spec = {"ingot._core.Handle", sizeof(handle),
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        .slots = (PyType_Slot[]){{Py_tp_dealloc, destroy}, {0}}};
    return PyType_FromModuleAndSpec(module, &spec, NULL);
}

PyObject *wrap(PyObject *module, handle_kind kind, void *pointer, PyObject *lender)
{
    handle *self = PyObject_New(handle, (PyTypeObject *)state_of(module)->handle_type);
    if (!self) {
        release(kind, pointer);
        return NULL;
    }
    *self = (handle){self->base, kind, pointer, Py_XNewRef(lender), getpid()};
    return &self->base;
}

void lend(PyObject *object, void *pointer)
{
    ((handle *)object)->pointer = pointer;
}

void *unwrap(PyObject *module, handle_kind kind, PyObject *object)
{
    const handle *self = (handle *)object;
    if ((PyObject *)Py_TYPE(object) != state_of(module)->handle_type || self->kind != kind) {
        PyErr_Format(PyExc_TypeError, "%R is not the handle that this call takes", object);
        return NULL;
    }
    if (!self->pointer) {
        raise_error(module, INGOT_INVALID_ARGUMENT, "this object has been released");
        return NULL;
    }
    /* Models and tokens hold no lock and no thread. */
    if (kind == MODEL || kind == TOKEN || self->process == getpid())
        return self->pointer;
    raise_error(module, INGOT_INVALID_ARGUMENT,
                "this object was made before the process forked; make it in "
                "the child, or use multiprocessing's 'spawn' method");
    return NULL;
}

int parse_handle(PyObject *object, void *argument)
{
    handle_argument *wanted = argument;
    wanted->object = object;
    wanted->pointer = unwrap(wanted->module, wanted->kind, object);
    return wanted->pointer != NULL;
}

/* ---- For the tests that mix this package's objects with C calls that it does not wrap ---- */

static handle *as_handle(PyObject *module, PyObject *object)
{
    if ((PyObject *)Py_TYPE(object) == state_of(module)->handle_type)
        return (handle *)object;
    PyErr_Format(PyExc_TypeError, "%R is not a handle", object);
    return NULL;
}

static PyObject *handle_address(PyObject *module, PyObject *object)
{
    const handle *self = as_handle(module, object);
    return self ? PyLong_FromVoidPtr(self->pointer) : NULL;
}

/* Takes over an object that this module's own copy of the library made. */
static PyObject *handle_adopt(PyObject *module, PyObject *args)
{
    static const char *const kinds[] = {
        [MODEL] = "model",   [DEVICE] = "device", [PROGRAM] = "program", [RUNNER] = "runner",
        [TENSOR] = "tensor", [GRAPH] = "graph",   [TOKEN] = "token",     [GENERATOR] = "generator"};
    const char *kind;
    PyObject *address;
    if (!PyArg_ParseTuple(args, "sO", &kind, &address))
        return NULL;
    void *pointer = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return NULL;
    for (size_t i = 0; i < COUNT(kinds); i++) {
        if (strcmp(kinds[i], kind) == 0)
            return wrap(module, (handle_kind)i, pointer, NULL);
    }
    return PyErr_Format(PyExc_ValueError, "there is no kind of handle named '%s'", kind);
}

/* Releases the object now, whatever still refers to the handle. No call may be using it. */
static PyObject *handle_release(PyObject *module, PyObject *object)
{
    handle *self = as_handle(module, object);
    void *pointer = self ? unwrap(module, self->kind, object) : NULL;
    if (!pointer)
        return NULL;
    self->pointer = NULL;
    release(self->kind, pointer);
    return none_if(true);
}

PyMethodDef handle_functions[] = {FUNCTION(handle_address, METH_O),
                                  FUNCTION(handle_adopt, METH_VARARGS),
                                  FUNCTION(handle_release, METH_O),
                                  {0}};
