/* Tensors on a device, and DLPack's capsules. */
#include "core.h"

#include <ingot/cuda.h>
#include <ingot/dlpack.h>

static PyObject *tensor_from_array(PyObject *module, PyObject *args)
{
    handle_argument device = {module, .kind = DEVICE};
    PyObject *array;
    host_tensor host;
    if (!PyArg_ParseTuple(args, "O&O", parse_handle, &device, &array) ||
        !borrow_array(module, array, &host))
        return NULL;
    ingot_device_tensor *tensor;
    bool is_made = CALL(module, ingot_device_tensor_create, device.pointer, &host.tensor, &tensor);
    PyBuffer_Release(&host.view);
    return is_made ? wrap(module, TENSOR, tensor, NULL) : NULL;
}

static PyObject *tensor_describe(PyObject *module, PyObject *handle)
{
    const ingot_device_tensor *tensor = unwrap(module, TENSOR, handle);
    if (!tensor)
        return NULL;
    const ingot_tensor *form = &ingot_device_tensor_describe(tensor)->tensor;
    return Py_BuildValue("iN", form->type, from_shape(form->rank, form->shape));
}

static PyObject *tensor_read(PyObject *module, PyObject *handle)
{
    ingot_device_tensor *tensor = unwrap(module, TENSOR, handle);
    Py_buffer view;
    PyObject *array =
        tensor ? create_array(module, &ingot_device_tensor_describe(tensor)->tensor, &view) : NULL;
    if (!array)
        return NULL;
    if (!CALL(module, ingot_device_tensor_read, tensor, view.buf, (size_t)view.len))
        Py_CLEAR(array);
    PyBuffer_Release(&view);
    return array;
}

static PyObject *tensor_write(PyObject *module, PyObject *args)
{
    handle_argument tensor = {module, .kind = TENSOR};
    PyObject *source;
    if (!PyArg_ParseTuple(args, "O&O", parse_handle, &tensor, &source))
        return NULL;
    if (!PyObject_CheckBuffer(source)) {
        ingot_device_tensor *from = unwrap(module, TENSOR, source);
        return none_if(from && CALL(module, ingot_device_tensor_copy, tensor.pointer, from));
    }
    host_tensor host;
    if (!borrow_array(module, source, &host))
        return NULL;
    bool is_written = CALL(module, ingot_device_tensor_write, tensor.pointer, &host.tensor);
    PyBuffer_Release(&host.view);
    return none_if(is_written);
}

/* ---- DLPack. A consumer takes a capsule's tensor over by renaming the capsule. ---- */

#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"

void *take_capsule(PyObject *capsule, bool is_versioned)
{
    void *managed = PyCapsule_GetPointer(capsule, is_versioned ? VERSIONED : LEGACY);
    if (!managed || PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" LEGACY))
        return NULL;
    return managed;
}

static PyObject *tensor_from_capsule(PyObject *module, PyObject *args)
{
    handle_argument device = {module, .kind = DEVICE};
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "O&O", parse_handle, &device, &capsule))
        return NULL;
    bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    void *managed = take_capsule(capsule, is_versioned);
    if (!managed)
        return NULL;
    ingot_device_tensor *tensor;
    bool is_made = is_versioned
                       ? CALL(module, ingot_dlpack_import, device.pointer, managed, &tensor)
                       : CALL(module, ingot_dlpack_import_legacy, device.pointer, managed, &tensor);
    return is_made ? wrap(module, TENSOR, tensor, NULL) : NULL;
}

/* An import with no device fails, and calls the deleter as every import does. That spares this
 * module the layouts of DLPack's structs. */
static void discard(void *managed, bool is_versioned)
{
    ingot_device_tensor *never_made;
    WITHOUT_GIL(is_versioned ? ingot_dlpack_import(NULL, managed, &never_made, NULL)
                             : ingot_dlpack_import_legacy(NULL, managed, &never_made, NULL));
}

static void destroy_capsule(PyObject *capsule)
{
    bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (is_versioned || PyCapsule_IsValid(capsule, LEGACY))
        discard(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)), is_versioned);
}

static PyObject *tensor_to_capsule(PyObject *module, PyObject *args)
{
    handle_argument tensor = {module, .kind = TENSOR};
    int is_versioned, to_host, copies, is_on_default_stream;
    if (!PyArg_ParseTuple(args, "O&pppp", parse_handle, &tensor, &is_versioned, &to_host, &copies,
                          &is_on_default_stream))
        return NULL;
    uint32_t flags = (to_host ? INGOT_DLPACK_HOST : 0) | (copies ? INGOT_DLPACK_COPY : 0) |
                     (is_on_default_stream ? INGOT_DLPACK_DEFAULT_STREAM : 0);
    struct DLManagedTensorVersioned *versioned = NULL;
    struct DLManagedTensor *legacy = NULL;
    if (!(is_versioned ? CALL(module, ingot_dlpack_export, tensor.pointer, flags, &versioned)
                       : CALL(module, ingot_dlpack_export_legacy, tensor.pointer, flags, &legacy)))
        return NULL;
    void *managed = is_versioned ? (void *)versioned : legacy;
    PyObject *capsule = PyCapsule_New(managed, is_versioned ? VERSIONED : LEGACY, destroy_capsule);
    if (!capsule)
        discard(managed, is_versioned);
    return capsule;
}

static PyObject *dlpack_device(PyObject *module, PyObject *handle)
{
    const ingot_device *device = unwrap(module, DEVICE, handle);
    int32_t type, id;
    if (!device || !CALL(module, ingot_device_to_dlpack, device, &type, &id))
        return NULL;
    return Py_BuildValue("ii", type, id);
}

static PyObject *dlpack_stream(PyObject *module, PyObject *handle)
{
    const ingot_device *device = unwrap(module, DEVICE, handle);
    int64_t stream;
    if (!device || !CALL(module, ingot_device_dlpack_stream, device, &stream))
        return NULL;
    return PyLong_FromLongLong(stream);
}

/* ---- CUDA's addresses ---- */

#if WITH_CUDA
static PyObject *tensor_at_cuda_address(PyObject *module, PyObject *args)
{
    handle_argument device = {module, .kind = DEVICE};
    PyObject *address;
    int type;
    extents shape;
    if (!PyArg_ParseTuple(args, "O&OiO&", parse_handle, &device, &address, &type, parse_extents,
                          &shape))
        return NULL;
    void *pointer = PyLong_AsVoidPtr(address);
    ingot_tensor like = {.type = type, .rank = shape.count, .shape = shape.items};
    ingot_device_tensor *tensor;
    if ((!pointer && PyErr_Occurred()) ||
        !SHORT_CALL(module, ingot_cuda_wrap_pointer, device.pointer, pointer, &like, &tensor))
        return NULL;
    return wrap(module, TENSOR, tensor, NULL);
}

static PyObject *tensor_cuda_address(PyObject *module, PyObject *handle)
{
    ingot_device_tensor *tensor = unwrap(module, TENSOR, handle);
    void *pointer;
    if (!tensor || !SHORT_CALL(module, ingot_cuda_pointer_of, tensor, &pointer))
        return NULL;
    return PyLong_FromVoidPtr(pointer);
}
#endif

PyMethodDef tensor_functions[] = {
#if WITH_CUDA
    FUNCTION(tensor_at_cuda_address, METH_VARARGS),
    FUNCTION(tensor_cuda_address, METH_O),
#endif
    FUNCTION(tensor_from_array, METH_VARARGS),
    FUNCTION(tensor_describe, METH_O),
    FUNCTION(tensor_read, METH_O),
    FUNCTION(tensor_write, METH_VARARGS),
    FUNCTION(tensor_from_capsule, METH_VARARGS),
    FUNCTION(tensor_to_capsule, METH_VARARGS),
    FUNCTION(dlpack_device, METH_O),
    FUNCTION(dlpack_stream, METH_O),
    {0}};
