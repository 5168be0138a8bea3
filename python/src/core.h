/* ingot._core: the library's calls, a function for each, over opaque handles. The classes that
 * users see are written in Python, and keep a runner or a graph to one thread at a time.
 *
 * The library is only ever entered without the GIL. It calls DLPack's deleters, which take the GIL,
 * so a thread that held the GIL while it waited for one of the library's locks could deadlock. */
#ifndef PY_INGOT_CORE_H
#define PY_INGOT_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <assert.h>
#include <ingot/cancel.h>
#include <ingot/generate.h>
#include <ingot/graph.h>
#include <ingot/resident.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- The module (module.c) ---- */

typedef struct core_state {
    PyObject *handle_type;
    PyObject *dtype_name;
    /* These come from Python, through _core.connect. */
    PyObject *make_error; /* (status, message) -> exception */
    PyObject *log;        /* (level, message) */
    PyObject *array_type; /* ndarray */
    PyObject *dtypes;     /* a dict, from ingot_type to dtype */
    PyObject *types;      /* and from dtype to ingot_type */
    /* And these through _core.connect_tokens. */
    PyObject *get_tokens; /* () -> a tuple of the handles of the tokens in force */
    unsigned long main_thread;
} core_state;

static inline core_state *state_of(PyObject *module)
{
    return PyModule_GetState(module);
}

/* One call into the library. */
typedef struct call_scope {
    PyObject *module;
    ingot_cancel_token *signals; /* runs Python's signal handlers; null off the main thread */
    size_t pushed;
    PyObject *interrupt; /* an exception that must reach the caller, such as KeyboardInterrupt */
} call_scope;

/* Holds a message until the call ends: a log handler may not run inside the library's locks. */
void hold_message(void *context, ingot_log_level level, const char *message);
void log_held_messages(call_scope *scope);
void raise_error(PyObject *module, ingot_status status, const char *message);

/* ---- Calls, and cancelling them (cancel.c) ---- */

/* Pushes the tokens that may stop the call. If it fails, there is no call to end. */
bool begin_call(PyObject *module, call_scope *scope);
/* Moves the exception that is set into the scope. The first one stays. */
void interrupt_call(call_scope *scope);
/* Logs the messages held by this thread. False, with an exception, unless the status is OK. */
bool end_call(call_scope *scope, ingot_status status, const ingot_error *error);

#define WITHOUT_GIL(expression)                        \
    __extension__({                                    \
        PyThreadState *thread_ = PyEval_SaveThread();  \
        __typeof__(expression) result_ = (expression); \
        PyEval_RestoreThread(thread_);                 \
        result_;                                       \
    })

/* Calls a function whose last argument is an ingot_error. Gives what end_call does. */
#define CALL(module, function, ...)                                                  \
    __extension__({                                                                  \
        ingot_error error_;                                                          \
        call_scope scope_;                                                           \
        begin_call(module, &scope_) &&                                               \
            end_call(&scope_, WITHOUT_GIL(function(__VA_ARGS__, &error_)), &error_); \
    })

/* The same without the tokens, which take time to push, for a call that never looks at them. */
#define SHORT_CALL(module, function, ...)                                                         \
    __extension__({                                                                               \
        ingot_error error_;                                                                       \
        end_call(&(call_scope){module, .pushed = 0}, WITHOUT_GIL(function(__VA_ARGS__, &error_)), \
                 &error_);                                                                        \
    })

static inline PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

/* ---- Handles (handle.c) ---- */

typedef enum handle_kind {
    MODEL,
    DEVICE,
    PROGRAM,
    RUNNER,
    TENSOR,
    GRAPH,
    TOKEN,
    GENERATOR
} handle_kind;

PyObject *create_handle_type(PyObject *module);
/* Takes over the pointer, even if it fails. `lender`, if any, is kept until that is released. */
PyObject *wrap(PyObject *module, handle_kind kind, void *pointer, PyObject *lender);
/* Points a handle at an object that it does not own, until this is called again with null. */
void lend(PyObject *object, void *pointer);
/* Null, with an exception, if it is no such handle or comes from before a fork. */
void *unwrap(PyObject *module, handle_kind kind, PyObject *object);

/* For PyArg_ParseTuple's "O&", with the first two fields filled in. */
typedef struct handle_argument {
    PyObject *module;
    handle_kind kind;
    PyObject *object;
    void *pointer;
} handle_argument;
int parse_handle(PyObject *object, void *argument);

/* ---- Conversions (convert.c) ---- */

/* A NumPy array's memory, held until PyBuffer_Release(&view). */
typedef struct host_tensor {
    ingot_tensor tensor;
    int64_t shape[INGOT_MAX_RANK];
    Py_buffer view;
} host_tensor;

bool borrow_array(PyObject *module, PyObject *array, host_tensor *host);
/* The same for any object, if it is an array that the library can read in place. It raises only
 * what must not be swallowed, such as KeyboardInterrupt. */
bool borrow_if_dense(PyObject *module, PyObject *object, host_tensor *host);
/* An array of that type and shape, borrowed so that it can be filled. */
PyObject *create_array(PyObject *module, const ingot_tensor *like, Py_buffer *view);

/* For "O&": a sequence of integers. */
typedef struct extents {
    int count;
    int64_t items[INGOT_MAX_RANK];
} extents;
int parse_extents(PyObject *sequence, void *result);

/* For "O&": a tuple of strings, which are borrowed. The caller gives `items` to PyMem_Free. */
typedef struct text_list {
    const char **items;
    size_t count;
} text_list;
int parse_texts(PyObject *tuple, void *result);

/* For "O&": a list of (type, shape) or (type, shape, bytes), whose bytes are borrowed. The caller
 * gives `tensors` to PyMem_Free. */
typedef struct form_list {
    ingot_tensor *tensors;
    size_t count;
} form_list;
int parse_forms(PyObject *list, void *result);

PyObject *from_text(const char *text);
PyObject *from_texts(const char *const *texts, size_t count);
PyObject *from_shape(int rank, const int64_t *shape);
PyObject *from_value_info(const ingot_value_info *info);
/* Appends a new reference, and gives it up. On failure it clears the list. */
void append(PyObject **list, PyObject *item);

/* Describes a struct's field, so that a dict can be read from it or written to it. */
typedef struct field {
    const char *name; /* null ends a list */
    char code;        /* as in Python's struct module, and 's' for a C string */
    size_t offset, size;
} field;

/* clang-format off */
#define FIELD(type, name)                                                                          \
    {#name,                                                                                        \
     _Generic(((type *)0)->name, bool: '?', int: 'i', int *: 'i', uint32_t: 'I', double: 'd',      \
              int64_t: 'q', const char *: 's', default: sizeof ((type *)0)->name == 8 ? 'Q' : 'I'), \
     offsetof(type, name), sizeof ((type *)0)->name}
/* clang-format on */

PyObject *read_fields(const void *source, const field *fields);
/* Writes the fields that the dict names. Strings are borrowed from it. */
bool write_fields(void *target, const field *fields, PyObject *dict);
/* For "O&". The caller gives `fp32_nodes` to PyMem_Free. */
int parse_compile_options(PyObject *dict, void *result);

/* Takes over a DLPack capsule's tensor (tensor.c). Null, with an exception, if it has none. */
void *take_capsule(PyObject *capsule, bool is_versioned);

/* A list of each value's id and description (graph.c). */
PyObject *from_values(const ingot_graph *graph, const ingot_value *values, size_t count);
/* The set borrows the tuple's items, and the caller releases it (custom.c). */
struct ingot_custom_ops *parse_custom_ops(PyObject *module, PyObject *tuple);

/* ---- The functions, by the file that has them ---- */

/* clang-format off */
#define FUNCTION(name, convention) {#name, name, convention, NULL}
/* clang-format on */

extern PyMethodDef model_functions[], runner_functions[], tensor_functions[], graph_functions[],
    tune_functions[], verify_functions[], cancel_functions[], handle_functions[], aten_functions[],
    foreign_functions[], generate_functions[];

#endif
