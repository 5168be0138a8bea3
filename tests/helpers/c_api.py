"""C calls on the Python package's objects, for what Python cannot say.

That is null pointers, wrong struct sizes and numbers, and the few calls that the package does not
wrap. Everything else goes through the package.
"""

import ctypes as c

import checkout  # noqa: F401
import ingot
import numpy as np
from ingot import _core
from ingot._arrays import type_code
from ingot._errors import make_error

# The package's own copy of the library, since that is the one that made its objects.
LIBRARY = c.CDLL(_core.__file__)
PERSISTENT, TEMPORARY = 0, 1


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Shape = c.POINTER(c.c_int64)
Error = struct(status=c.c_int, message=c.c_char * 2044)
HostTensor = struct(type=c.c_int, rank=c.c_int, shape=Shape, data=c.c_void_p, bytes=c.c_size_t)
Op = struct(opaque=c.c_uint64 * 16)


def host_tensor(array, **changes):
    """A pointer to an ingot_tensor that describes the array, but for the changed fields."""
    shape = (c.c_int64 * array.ndim)(*array.shape)
    tensor = HostTensor(type_code(array.dtype), array.ndim, shape, array.ctypes.data, array.nbytes)
    for field, value in changes.items():
        setattr(tensor, field, value)
    tensor.array = array
    return c.pointer(tensor)


def as_argument(value):
    """A model stands for its ingot_model; its ingot_program is `model._program`."""
    if isinstance(value, ingot.Runner):
        value = value._turn._handle
    value = getattr(value, "_handle", value)
    if isinstance(value, _core.Handle):
        return c.c_void_p(_core.handle_address(value))
    if isinstance(value, ingot.Value):
        return c.c_uint64(value._id)
    if isinstance(value, np.ndarray):
        return host_tensor(value)
    if isinstance(value, int):
        return c.c_int64(value)
    return value.encode() if isinstance(value, str) else value


def call(name, *arguments):
    """Calls a function whose last argument is an ingot_error, and raises as the package would."""
    error = Error()
    if status := getattr(LIBRARY, f"ingot_{name}")(*map(as_argument, arguments), c.byref(error)):
        raise make_error(status, error.message.decode(errors="replace"))


def result(name, *arguments):
    """The pointer or size that the function stores through its last argument but one."""
    word = c.c_size_t()
    call(name, *arguments, c.byref(word))
    return word.value


def create(kind, name, *arguments):
    """The package's handle for what the function makes."""
    return _core.handle_adopt(kind, result(name, *arguments))


def release(*handles):
    """In this order, which the package's own references would not allow."""
    for handle in handles:
        _core.handle_release(handle)


def create_device(name, *arguments):
    return ingot.Device._from_handle(create("device", name, *arguments))


def create_tensor(device, name, *arguments):
    return ingot.Tensor(create("tensor", name, *arguments), device)


def op(name, *arguments):
    function = getattr(LIBRARY, f"ingot_op_{name}")
    function.restype = Op
    operator = function(*map(as_argument, arguments))
    operator.borrowed = arguments
    return operator


def cpu_that_calls(function):
    """It calls the function in the midst of its work, where the package would hold a log back."""
    log = c.CFUNCTYPE(None, c.c_void_p, c.c_int, c.c_char_p)(lambda *_: function())
    Options = struct(size=c.c_size_t, log=type(log), log_context=c.c_void_p)
    device = create_device("device_open", "cpu", c.byref(Options(c.sizeof(Options), log)))
    device.log = log
    return device


def pool_tensor(runner, array, lifetime=PERSISTENT):
    """A tensor from the runner's own pool of memory."""
    return create_tensor(runner.device, "runner_create_tensor", runner, array, lifetime)


def lend_input(runner, index, array):
    call("runner_lend_input", runner, index, array)


def unbind_input(runner, index):
    call("runner_bind_input", runner, index, None)
