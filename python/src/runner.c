/* Runners: inputs, runs, outputs, state, memory and plans. */
#include "core.h"

#define PARSE_RUNNER(format, ...)                                                 \
    handle_argument runner = {module, .kind = RUNNER};                            \
    if (!PyArg_ParseTuple(args, "O&" format, parse_handle, &runner, __VA_ARGS__)) \
    return NULL

static PyObject *runner_create(PyObject *module, PyObject *handle)
{
    ingot_program *program = unwrap(module, PROGRAM, handle);
    ingot_runner *runner;
    if (!program || !CALL(module, ingot_runner_create, program, &runner))
        return NULL;
    return wrap(module, RUNNER, runner, handle);
}

/* ---- Runs. One call does all of a run's work, since a small model takes microseconds. ---- */

/* An array, a tensor on the device, or with neither an input that is left as it is. */
typedef struct input {
    host_tensor host;
    ingot_device_tensor *resident;
    PyObject *converted; /* keeps that alive */
} input;

/* The numbers are known to the Python side. */
typedef enum action { ONLY_SET, RUN, SUBMIT, PREPARE, PROFILE, WAIT, RUN_ONCE } action;

static ingot_status give(ingot_runner *runner, size_t index, const input *given, bool lends,
                         ingot_error *error)
{
    if (given->resident)
        return ingot_runner_bind_input(runner, index, given->resident, error);
    if (!given->host.view.obj)
        return INGOT_OK;
    return (lends ? ingot_runner_lend_input : ingot_runner_set_input)(runner, index,
                                                                      &given->host.tensor, error);
}

/* RUN_ONCE copies no input, and leaves the runner holding none. */
static ingot_status give_and_act(ingot_runner *runner, const input *inputs, size_t count,
                                 action what, ingot_error *error)
{
    static ingot_status (*const calls[])(ingot_runner *, ingot_error *) = {
        [RUN] = ingot_runner_run,         [SUBMIT] = ingot_runner_submit,
        [PREPARE] = ingot_runner_prepare, [PROFILE] = ingot_runner_profile,
        [WAIT] = ingot_runner_wait,       [RUN_ONCE] = ingot_runner_run};
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < count && status == INGOT_OK; i++)
        status = give(runner, i, &inputs[i], what == RUN_ONCE, error);
    if (status == INGOT_OK && calls[what])
        status = calls[what](runner, error);
    for (size_t i = 0; i < count && what == RUN_ONCE; i++) {
        if (inputs[i].resident || status != INGOT_OK)
            ingot_runner_bind_input(runner, i, NULL, NULL);
    }
    return status;
}

/* `convert` makes a dense array or a tensor's handle of whatever else an input may be, or raises.
 */
static bool parse_input(PyObject *module, PyObject *object, PyObject *convert, size_t index,
                        input *result)
{
    if (borrow_if_dense(module, object, &result->host))
        return true;
    if (PyErr_Occurred())
        return false;
    result->converted = PyObject_CallFunction(convert, "nO", (Py_ssize_t)index, object);
    if (!result->converted || result->converted == Py_None)
        return result->converted != NULL;
    if (PyObject_CheckBuffer(result->converted))
        return borrow_array(module, result->converted, &result->host);
    result->resident = unwrap(module, TENSOR, result->converted);
    return result->resident != NULL;
}

static bool act(PyObject *module, ingot_runner *runner, action what, PyObject *values,
                PyObject *convert)
{
    size_t count = (size_t)PyTuple_Size(values);
    input *inputs = PyMem_Calloc(count, sizeof *inputs);
    if (!inputs)
        return PyErr_NoMemory();
    bool is_ok = true;
    for (size_t i = 0; i < count && is_ok; i++)
        is_ok = parse_input(module, PyTuple_GetItem(values, (Py_ssize_t)i), convert, i, &inputs[i]);
    is_ok = is_ok && CALL(module, give_and_act, runner, inputs, count, what);
    for (size_t i = 0; i < count; i++) {
        PyBuffer_Release(&inputs[i].host.view);
        Py_XDECREF(inputs[i].converted);
    }
    PyMem_Free(inputs);
    return is_ok;
}

static PyObject *read_output(PyObject *module, ingot_runner *runner, size_t index)
{
    ingot_tensor form;
    Py_buffer view;
    if (!SHORT_CALL(module, ingot_runner_describe_output, runner, index, &form))
        return NULL;
    PyObject *array = create_array(module, &form, &view);
    if (!array)
        return NULL;
    if (!SHORT_CALL(module, ingot_runner_read_output, runner, index, view.buf, form.bytes))
        Py_CLEAR(array);
    PyBuffer_Release(&view);
    return array;
}

static PyObject *take_output(PyObject *module, ingot_runner *runner, size_t index)
{
    ingot_device_tensor *tensor;
    if (!SHORT_CALL(module, ingot_runner_take_output, runner, index, &tensor))
        return NULL;
    return wrap(module, TENSOR, tensor, NULL);
}

/* Gives the inputs, acts, and returns a list of the outputs that are asked for. */
static PyObject *runner_act(PyObject *module, PyObject *args)
{
    PyObject *values, *convert, *indices;
    int what, is_resident;
    PARSE_RUNNER("iO!OO!p", &what, &PyTuple_Type, &values, &convert, &PyTuple_Type, &indices,
                 &is_resident);
    assert(what >= ONLY_SET && what <= RUN_ONCE);
    if (!act(module, runner.pointer, (action)what, values, convert))
        return NULL;
    PyObject *list = PyList_New(0);
    for (Py_ssize_t i = 0; list && i < PyTuple_Size(indices); i++) {
        size_t index = PyLong_AsSize_t(PyTuple_GetItem(indices, i));
        append(&list, (is_resident ? take_output : read_output)(module, runner.pointer, index));
    }
    return list;
}

static PyObject *runner_poll(PyObject *module, PyObject *handle)
{
    ingot_runner *runner = unwrap(module, RUNNER, handle);
    bool has_finished;
    if (!runner || !CALL(module, ingot_runner_poll, runner, &has_finished))
        return NULL;
    return PyBool_FromLong(has_finished);
}

#define PLAIN_CALL(name)                                              \
    static PyObject *name(PyObject *module, PyObject *handle)         \
    {                                                                 \
        ingot_runner *runner = unwrap(module, RUNNER, handle);        \
        return none_if(runner && CALL(module, ingot_##name, runner)); \
    }

PLAIN_CALL(runner_reset)
PLAIN_CALL(runner_trim)

static PyObject *runner_bind_output(PyObject *module, PyObject *args)
{
    Py_ssize_t index;
    PyObject *handle;
    PARSE_RUNNER("nO", &index, &handle);
    ingot_device_tensor *tensor = handle == Py_None ? NULL : unwrap(module, TENSOR, handle);
    return none_if(!PyErr_Occurred() &&
                   CALL(module, ingot_runner_bind_output, runner.pointer, (size_t)index, tensor));
}

/* ---- State ---- */

static PyObject *runner_get_state(PyObject *module, PyObject *args)
{
    Py_ssize_t index;
    PARSE_RUNNER("n", &index);
    ingot_tensor state;
    Py_buffer view;
    if (!CALL(module, ingot_runner_get_state, runner.pointer, (size_t)index, &state))
        return NULL;
    PyObject *array = create_array(module, &state, &view);
    if (!array)
        return NULL;
    if (state.bytes > 0)
        memcpy(view.buf, state.data, state.bytes);
    PyBuffer_Release(&view);
    return array;
}

static PyObject *runner_set_state(PyObject *module, PyObject *args)
{
    Py_ssize_t index;
    PyObject *array;
    PARSE_RUNNER("nO", &index, &array);
    host_tensor host;
    if (!borrow_array(module, array, &host))
        return NULL;
    bool is_set = CALL(module, ingot_runner_set_state, runner.pointer, (size_t)index, &host.tensor);
    PyBuffer_Release(&host.view);
    return none_if(is_set);
}

static PyObject *runner_link(PyObject *module, PyObject *args)
{
    Py_ssize_t output, target;
    PARSE_RUNNER("nn", &output, &target);
    return none_if(CALL(module, ingot_runner_link, runner.pointer, (size_t)output, (size_t)target));
}

static PyObject *runner_link_cache(PyObject *module, PyObject *args)
{
    static const field fields[] = {FIELD(ingot_cache_options, capacity), {0}};
    PyObject *settings;
    PARSE_RUNNER("O", &settings);
    ingot_cache_options options = {.size = sizeof options};
    size_t count;
    if (!write_fields(&options, fields, settings) ||
        !CALL(module, ingot_runner_link_cache, runner.pointer, &options, &count))
        return NULL;
    return PyLong_FromSize_t(count);
}

/* ---- Memory and plans ---- */

static PyObject *runner_seed(PyObject *module, PyObject *args)
{
    unsigned long long seed;
    PARSE_RUNNER("K", &seed);
    return none_if(CALL(module, ingot_runner_seed, runner.pointer, seed));
}

static PyObject *runner_set_memory_cap(PyObject *module, PyObject *args)
{
    long long bytes;
    PARSE_RUNNER("L", &bytes);
    if (bytes < 0)
        return PyErr_Format(PyExc_ValueError, "a memory cap cannot be %lld bytes", bytes);
    return none_if(CALL(module, ingot_runner_set_memory_cap, runner.pointer, (uint64_t)bytes));
}

static PyObject *runner_memory(PyObject *module, PyObject *handle)
{
#define F(name) FIELD(ingot_memory_info, name)
    static const field fields[] = {F(current),     F(peak),  F(idle), F(cap),
                                   F(allocations), F(plans), {0}};
#undef F
    ingot_runner *runner = unwrap(module, RUNNER, handle);
    const ingot_memory_info *info;
    if (!runner || !CALL(module, ingot_runner_memory, runner, &info))
        return NULL;
    return read_fields(info, fields);
}

static PyObject *describe_kernel(const ingot_kernel_info *kernel)
{
#define F(name) FIELD(ingot_kernel_info, name)
    static const field fields[] = {F(name),
                                   F(schedule),
                                   F(bytes),
                                   F(flops),
                                   F(microseconds),
                                   F(is_split_sum),
                                   F(has_spill_count),
                                   F(spills),
                                   F(instructions),
                                   F(compile_milliseconds),
                                   {0}};
#undef F
    PyObject *sources = PyList_New(0);
    for (size_t i = 0; sources && i < kernel->source_count; i++)
        append(&sources, PyLong_FromSize_t(kernel->sources[i]));
    return Py_BuildValue("NNNN", read_fields(kernel, fields),
                         from_texts(kernel->node_names, kernel->node_count),
                         from_texts(kernel->node_ops, kernel->node_count), sources);
}

static PyObject *describe_kernels(ingot_runner *runner, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append(&list, describe_kernel(WITHOUT_GIL(ingot_runner_kernel(runner, i))));
    return list;
}

static PyObject *runner_plan(PyObject *module, PyObject *handle)
{
#define F(name) FIELD(ingot_plan_info, name)
    static const field fields[] = {F(dispatches),
                                   F(split_sums),
                                   F(segments),
                                   F(pipelines),
                                   F(plans),
                                   F(weight_bytes),
                                   F(io_bytes),
                                   F(scratch_bytes),
                                   F(state_bytes),
                                   F(state_copied_bytes),
                                   F(tuned_dispatches),
                                   F(live_scratch_bytes),
                                   F(stored_pipelines),
                                   {0}};
#undef F
    ingot_runner *runner = unwrap(module, RUNNER, handle);
    const ingot_plan_info *plan = runner ? WITHOUT_GIL(ingot_runner_plan(runner)) : NULL;
    if (runner && !plan)
        raise_error(module, INGOT_INVALID_ARGUMENT, "there is no plan until a run has succeeded");
    if (!plan)
        return NULL;
    return Py_BuildValue("NNN", read_fields(plan, fields),
                         from_texts(plan->host_nodes, plan->host_node_count),
                         describe_kernels(runner, plan->dispatches));
}

static PyObject *runner_dump(PyObject *module, PyObject *args)
{
    const char *folder;
    PARSE_RUNNER("y", &folder);
    return none_if(CALL(module, ingot_runner_dump, runner.pointer, folder));
}

PyMethodDef runner_functions[] = {FUNCTION(runner_create, METH_O),
                                  FUNCTION(runner_act, METH_VARARGS),
                                  FUNCTION(runner_poll, METH_O),
                                  FUNCTION(runner_reset, METH_O),
                                  FUNCTION(runner_seed, METH_VARARGS),
                                  FUNCTION(runner_trim, METH_O),
                                  FUNCTION(runner_bind_output, METH_VARARGS),
                                  FUNCTION(runner_get_state, METH_VARARGS),
                                  FUNCTION(runner_set_state, METH_VARARGS),
                                  FUNCTION(runner_link, METH_VARARGS),
                                  FUNCTION(runner_link_cache, METH_VARARGS),
                                  FUNCTION(runner_set_memory_cap, METH_VARARGS),
                                  FUNCTION(runner_memory, METH_O),
                                  FUNCTION(runner_plan, METH_O),
                                  FUNCTION(runner_dump, METH_VARARGS),
                                  {0}};
