/* A run whose inputs and outputs are another library's tensors. One call does it all, since a small
 * model takes microseconds. */
#include "core.h"

#include <ingot/dlpack.h>

/* The tensors of some DLPack capsules, which are imported once the GIL is released. */
typedef struct foreign_list {
    struct foreign_tensor {
        struct DLManagedTensor *managed; /* null once it is imported */
        ingot_device_tensor *imported;
    } * items;
    size_t count;
} foreign_list;

typedef struct foreign_run {
    ingot_runner *runner;
    ingot_device *home; /* where the tensors are: the runner's device, or else the cpu device */
    int is_shared;      /* it is the runner's */
    foreign_list inputs, outputs;
    bool has_bound_outputs;
} foreign_run;

static bool take_capsules(PyObject *list, foreign_list *taken)
{
    Py_ssize_t count = PyList_Size(list);
    if (count < 0)
        return false;
    taken->items = PyMem_Calloc((size_t)count, sizeof *taken->items);
    if (!taken->items)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        void *managed = take_capsule(PyList_GetItem(list, i), false);
        if (!managed)
            return false;
        taken->items[taken->count++].managed = managed;
    }
    return true;
}

/* An import lets go of the producer's tensor even when it fails, as one with no device does. */
static ingot_status import(ingot_device *device, struct foreign_tensor *t, ingot_error *error)
{
    struct DLManagedTensor *managed = t->managed;
    t->managed = NULL;
    return ingot_dlpack_import_legacy(device, managed, &t->imported, error);
}

static const ingot_tensor *form_of(const struct foreign_tensor *t)
{
    return &ingot_device_tensor_describe(t->imported)->tensor;
}

static ingot_status start(foreign_run *run, bool waits, ingot_error *error)
{
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < run->inputs.count && status == INGOT_OK; i++) {
        struct foreign_tensor *t = &run->inputs.items[i];
        status = import(run->home, t, error);
        if (status == INGOT_OK)
            status = run->is_shared ? ingot_runner_bind_input(run->runner, i, t->imported, error)
                                    : ingot_runner_lend_input(run->runner, i, form_of(t), error);
    }
    for (size_t i = 0; run->has_bound_outputs && i < run->outputs.count && status == INGOT_OK;
         i++) {
        status = import(run->home, &run->outputs.items[i], error);
        if (status == INGOT_OK)
            status =
                ingot_runner_bind_output(run->runner, i, run->outputs.items[i].imported, error);
    }
    if (status != INGOT_OK)
        return status;
    return (waits ? ingot_runner_run : ingot_runner_submit)(run->runner, error);
}

static ingot_status copy_output(const foreign_run *run, size_t index, ingot_error *error)
{
    struct foreign_tensor *t = &run->outputs.items[index];
    ingot_status status = import(run->home, t, error);
    if (status != INGOT_OK || form_of(t)->bytes == 0)
        return status;
    if (form_of(t)->data)
        return ingot_runner_read_output(run->runner, index, (void *)form_of(t)->data,
                                        form_of(t)->bytes, error);
    ingot_device_tensor *output;
    status = ingot_runner_take_output(run->runner, index, &output, error);
    if (status == INGOT_OK)
        status = ingot_device_tensor_copy(t->imported, output, error);
    ingot_device_tensor_release(output);
    return status;
}

static ingot_status finish(const foreign_run *run, ingot_error *error)
{
    ingot_status status = ingot_runner_wait(run->runner, error);
    for (size_t i = 0; !run->has_bound_outputs && i < run->outputs.count && status == INGOT_OK; i++)
        status = copy_output(run, i, error);
    return status;
}

static void release_tensors(const foreign_list *list)
{
    for (struct foreign_tensor *t = list->items; t && t < list->items + list->count; t++) {
        if (t->managed)
            import(NULL, t, NULL);
        ingot_device_tensor_release(t->imported);
    }
}

/* Leaves the runner holding none of the tensors, and with no run that uses them. */
static void let_go(const foreign_run *run)
{
    PyThreadState *thread = PyEval_SaveThread();
    ingot_runner_wait(run->runner, NULL);
    for (size_t i = 0; i < run->inputs.count; i++)
        ingot_runner_bind_input(run->runner, i, NULL, NULL);
    for (size_t i = 0; run->has_bound_outputs && i < run->outputs.count; i++)
        ingot_runner_bind_output(run->runner, i, NULL, NULL);
    release_tensors(&run->inputs);
    release_tensors(&run->outputs);
    PyEval_RestoreThread(thread);
    PyMem_Free(run->inputs.items);
    PyMem_Free(run->outputs.items);
}

static bool allocate_outputs(PyObject *module, foreign_run *run, size_t count, PyObject *allocate)
{
    PyObject *shapes = PyList_New(0);
    for (size_t i = 0; shapes && i < count; i++) {
        ingot_tensor form;
        bool is_known = SHORT_CALL(module, ingot_runner_describe_output, run->runner, i, &form);
        append(&shapes, is_known ? from_shape(form.rank, form.shape) : NULL);
    }
    PyObject *capsules = shapes ? PyObject_CallFunctionObjArgs(allocate, shapes, NULL) : NULL;
    bool is_ok = capsules && take_capsules(capsules, &run->outputs);
    Py_XDECREF(shapes);
    Py_XDECREF(capsules);
    return is_ok;
}

static bool call_meanwhile(PyObject *meanwhile)
{
    PyObject *result = PyObject_CallNoArgs(meanwhile);
    Py_XDECREF(result);
    return result != NULL;
}

/* `inputs` is a list of legacy capsules. So is `outputs`, or it is a function that makes that list
 * from the outputs' shapes. `meanwhile`, unless None, is called while the device works. */
static PyObject *runner_run_foreign(PyObject *module, PyObject *args)
{
    handle_argument runner = {module, .kind = RUNNER}, home = {module, .kind = DEVICE};
    PyObject *inputs, *outputs, *meanwhile;
    Py_ssize_t output_count;
    foreign_run run = {0};
    if (!PyArg_ParseTuple(args, "O&O&pOOnO", parse_handle, &runner, parse_handle, &home,
                          &run.is_shared, &inputs, &outputs, &output_count, &meanwhile))
        return NULL;
    run.runner = runner.pointer;
    run.home = home.pointer;
    bool has_outputs = PyList_Check(outputs), waits = meanwhile == Py_None;
    run.has_bound_outputs = has_outputs && run.is_shared;
    bool is_ok = take_capsules(inputs, &run.inputs) &&
                 (!has_outputs || take_capsules(outputs, &run.outputs)) &&
                 CALL(module, start, &run, waits) && (waits || call_meanwhile(meanwhile)) &&
                 (has_outputs || allocate_outputs(module, &run, (size_t)output_count, outputs)) &&
                 ((waits && run.has_bound_outputs) || CALL(module, finish, &run));
    let_go(&run);
    return none_if(is_ok);
}

PyMethodDef foreign_functions[] = {FUNCTION(runner_run_foreign, METH_VARARGS), {0}};
