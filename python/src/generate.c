/* Generators: starting from prompts, and taking each step's tokens. */
#include "core.h"

static PyObject *generator_create(PyObject *module, PyObject *args)
{
#define F(name) FIELD(ingot_generator_options, name)
    static const field fields[] = {F(context_length), F(chunk_tokens), {0}};
#undef F
    handle_argument program = {module, .kind = PROGRAM};
    ingot_generator_options options = {.size = sizeof options};
    ingot_generator *generator;
    PyObject *dict;
    if (!PyArg_ParseTuple(args, "O&O!", parse_handle, &program, &PyDict_Type, &dict) ||
        !write_fields(&options, fields, dict) ||
        !CALL(module, ingot_generator_create, program.pointer, &options, &generator))
        return NULL;
    return wrap(module, GENERATOR, generator, program.object);
}

/* Borrows the int32 that a bytes object holds. */
static bool parse_tokens(PyObject *bytes, const int32_t **tokens, size_t *count)
{
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size) != 0)
        return false;
    *tokens = (const void *)data;
    *count = (size_t)size / sizeof **tokens;
    return true;
}

static PyObject *generator_start(PyObject *module, PyObject *args)
{
#define F(name) FIELD(ingot_generate_options, name)
    static const field fields[] = {
        F(max_tokens), F(repetition_penalty), F(temperature), F(top_k), F(top_p),
        F(min_p),      F(has_seed),           F(is_profiled), {0}};
#undef F
    handle_argument generator = {module, .kind = GENERATOR};
    ingot_generate_options options = {.size = sizeof options};
    PyObject *given, *stop_tokens, *dict;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "O&O!OKO!", parse_handle, &generator, &PyTuple_Type, &given,
                          &stop_tokens, &seed, &PyDict_Type, &dict) ||
        !write_fields(&options, fields, dict) ||
        !parse_tokens(stop_tokens, &options.stop_tokens, &options.stop_token_count))
        return NULL;
    options.seed = seed;
    const size_t count = (size_t)PyTuple_Size(given);
    ingot_prompt *prompts = PyMem_Calloc(count + 1, sizeof *prompts);
    if (!prompts)
        return PyErr_NoMemory();
    bool is_ok = true;
    for (size_t i = 0; i < count && is_ok; i++)
        is_ok = parse_tokens(PyTuple_GetItem(given, (Py_ssize_t)i), &prompts[i].tokens,
                             &prompts[i].count);
    is_ok =
        is_ok && CALL(module, ingot_generator_start, generator.pointer, prompts, count, &options);
    PyMem_Free(prompts);
    return none_if(is_ok);
}

static PyObject *generator_next(PyObject *module, PyObject *handle)
{
    ingot_generator *generator = unwrap(module, GENERATOR, handle);
    const ingot_token *tokens;
    size_t count;
    if (!generator || !CALL(module, ingot_generator_next, generator, &tokens, &count))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append(&list, Py_BuildValue("nii", (Py_ssize_t)tokens[i].sequence, (int)tokens[i].id,
                                    (int)tokens[i].finish));
    return list;
}

static PyObject *generator_describe(PyObject *module, PyObject *handle)
{
#define F(name) FIELD(ingot_generator_info, name)
    static const field fields[] = {
        F(vocabulary_size), F(reused_tokens), F(steps), F(overlapped_steps), {0}};
#undef F
    const ingot_generator *generator = unwrap(module, GENERATOR, handle);
    return generator ? read_fields(ingot_generator_describe(generator), fields) : NULL;
}

/* Calls a function with a handle of the generator's runner, which is of no use afterwards. */
static PyObject *generator_with_runner(PyObject *module, PyObject *args)
{
    handle_argument generator = {module, .kind = GENERATOR};
    PyObject *function;
    if (!PyArg_ParseTuple(args, "O&O", parse_handle, &generator, &function))
        return NULL;
    PyObject *runner = wrap(module, RUNNER, NULL, NULL);
    if (!runner)
        return NULL;
    lend(runner, ingot_generator_describe(generator.pointer)->runner);
    PyObject *result = PyObject_CallFunctionObjArgs(function, runner, NULL);
    lend(runner, NULL);
    Py_DECREF(runner);
    return result;
}

PyMethodDef generate_functions[] = {FUNCTION(generator_create, METH_VARARGS),
                                    FUNCTION(generator_start, METH_VARARGS),
                                    FUNCTION(generator_next, METH_O),
                                    FUNCTION(generator_describe, METH_O),
                                    FUNCTION(generator_with_runner, METH_VARARGS),
                                    {0}};
