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

void *unwrap(PyObject *module, handle_kind kind, PyObject *object)
{
    const handle *self = (handle *)object;
    if ((PyObject *)Py_TYPE(object) != state_of(module)->handle_type || self->kind != kind) {
        PyErr_Format(PyExc_TypeError, "%R is not the handle that this call takes", object);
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
