"""ONNX Runtime's `OrtValue` and `IOBinding`, over NumPy's arrays and Ingot's tensors."""

import ctypes
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._arrays import Array, dense, dtype_of, type_code
from ._device import Device, devices
from ._errors import InputError, UsageError
from ._model import Model
from ._tensor import Tensor, from_dlpack, is_on_cuda, tensor

# By ONNX's numbers.
_ELEMENT_TYPES = {1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32",
                  7: "int64", 9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
                  16: "bfloat16"}  # fmt: skip
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_TYPE_NAMES |= {"float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}
# DLPack's number for a stream that is not CUDA's legacy default one.
_OTHER_STREAM = 2


def tensor_type_name(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return f"tensor({_TYPE_NAMES.get(name, name.replace('_', ''))})"


def cuda_device_or_best(device_id: object) -> str:
    """Code that was written for CUDA gets whatever GPU there is."""
    wanted = f"cuda:{device_id}"
    return wanted if any(info.id == wanted for info in devices()) else "auto"


def _gpu_of(device_type: str, device_id: int) -> Device | None:
    """None for the host."""
    kind = device_type.lower()
    if kind in ("cuda", "gpu"):
        return Device(cuda_device_or_best(device_id))
    return None if kind == "cpu" else Device(f"{kind}:{device_id}")


def _dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return dtype_of(type_code(element_type))
    if element_type not in _ELEMENT_TYPES:
        raise InputError(f"Ingot has no type with ONNX's number {element_type}")
    return dtype_of(type_code(_ELEMENT_TYPES[element_type]))


class OrtValue:
    """As `onnxruntime.OrtValue`. It holds a NumPy array or a `Tensor`, which is its `value`."""

    def __init__(self, value: Array | Tensor) -> None:
        self.value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """On the host it shares a dense array."""
        gpu = _gpu_of(device_type, device_id)
        return cls(dense(np.asarray(numpy_obj)) if gpu is None else tensor(numpy_obj, gpu))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        zeros = np.zeros(shape, _dtype_of(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        if is_on_cuda(data):
            return cls(from_dlpack(data, f"cuda:{data.__dlpack_device__()[1]}"))
        return cls(np.from_dlpack(data))

    def shape(self) -> list[int]:
        return list(self.value.shape)

    def data_type(self) -> str:
        return tensor_type_name(self.value.dtype)

    def element_type(self) -> int:
        return next(code for code, name in _ELEMENT_TYPES.items() if name == self.value.dtype.name)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.value.shape) * self.value.dtype.itemsize

    def device_name(self) -> str:
        return self.value.device.id.partition(":")[0] if isinstance(self.value, Tensor) else "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def data_ptr(self) -> int:
        """Only the host's memory and CUDA's have addresses."""
        if isinstance(self.value, Tensor) and self.device_name() == "cuda":
            return _core.tensor_cuda_address(self.value._handle)
        if self.device_name() != "cpu":
            raise UsageError(f"memory on {self.device_name()} has no address")
        array = np.from_dlpack(self.value) if isinstance(self.value, Tensor) else self.value
        return int(array.ctypes.data)

    def numpy(self) -> Array:
        return np.asarray(self.value)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrites the elements with those of a tensor of the same type and shape."""
        given = data.value if isinstance(data, OrtValue) else data
        if (given.dtype, given.shape) != (self.value.dtype, self.value.shape):
            raise InputError(
                f"the data is {given.dtype}{list(given.shape)}, but the OrtValue is "
                f"{self.value.dtype}{self.shape()}"
            )
        if isinstance(self.value, Tensor):
            self.value.write(OrtValue(given)._for_device(self.value.device))
        else:
            self.value[...] = given

    def _for_device(self, device: Device) -> Array | Tensor:
        """A tensor that is on another device goes by way of the host."""
        is_elsewhere = isinstance(self.value, Tensor) and self.value.device is not device
        return self.numpy() if is_elsewhere else self.value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype) if copy else np.asarray(self.value, dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.value.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, number = self.value.__dlpack_device__()
        return int(kind), number


def _at_address(
    device_type: str,
    device_id: int,
    element_type: DTypeLike | int,
    shape: Sequence[int],
    address: int,
) -> OrtValue:
    dtype = _dtype_of(element_type)
    if math.prod(shape) == 0:
        return OrtValue(np.empty(shape, dtype))
    if not address:
        raise UsageError("buffer_ptr is null")
    if device_type.lower() == "cpu":
        memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))
    if device_type.lower() != "cuda":
        raise UsageError(f"memory on {device_type!r} has no address; bind an OrtValue instead")
    device = Device(f"cuda:{device_id}")
    handle = _core.tensor_at_cuda_address(device._handle, address, type_code(dtype), shape)
    return OrtValue(Tensor(handle, device))


@dataclasses.dataclass(frozen=True)
class _Output:
    target: OrtValue | None = None  # without one, each run makes a new value
    is_on_host: bool = False


class IOBinding:
    """As `onnxruntime.IOBinding`: the inputs and outputs of `run_with_iobinding`.

    Each run reads the inputs' current contents. A tensor on the session's GPU stays there.
    """

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, _Output] = {}
        self._results: list[OrtValue] | None = None

    @property
    def _model(self) -> Model:
        model: Model = self._session.model
        return model

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._model._inputs.index(name)
        self._inputs[name] = _checked(ortvalue)

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue(np.asarray(arr_on_cpu)))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        value = _at_address(device_type, device_id, element_type, shape, buffer_ptr)
        self.bind_ortvalue_input(name, value)

    def _bind_output(self, name: str, output: _Output) -> None:
        self._model._outputs.index(name)
        self._outputs[name] = output

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, _Output(_checked(ortvalue), isinstance(ortvalue.value, np.ndarray)))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no buffer, any device but "cpu" means the session's own."""
        if buffer_ptr is None:
            self._bind_output(name, _Output(is_on_host=device_type.lower() == "cpu"))
        elif element_type is None or shape is None:
            raise UsageError("an output's buffer needs an element_type and a shape")
        else:
            value = _at_address(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = None

    def _wait_for_cuda(self, stream: int | None) -> None:
        """Dropping an export makes the device wait for the default stream, or for all streams."""
        values = (*self._inputs.values(), *(x.target for x in self._outputs.values() if x.target))
        for value in values:
            if value.device_name() == "cuda":
                value.__dlpack__(stream=stream, max_version=(1, 0))
                return

    def synchronize_inputs(self) -> None:
        """Waits for all CUDA's streams. A run waits for the default stream without this."""
        self._wait_for_cuda(_OTHER_STREAM)

    def synchronize_outputs(self) -> None:
        """A run has finished when it returns, so there is nothing to wait for."""

    def _run(self) -> None:
        if not self._outputs:
            raise UsageError("no output is bound")
        model, self._results = self._model, None
        self._wait_for_cuda(None)
        inputs = {name: value._for_device(model.device) for name, value in self._inputs.items()}
        is_resident = not all(output.is_on_host for output in self._outputs.values())
        results = model.run(inputs, list(self._outputs), resident=is_resident)
        self._results = list(map(_deliver, self._outputs.items(), results))

    def get_outputs(self) -> list[OrtValue]:
        """Of the latest run, in the order that they were bound."""
        if self._results is None:
            raise UsageError("there are no outputs until a run succeeds")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value.value) for value in self.get_outputs()]


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        given = f"{type(value).__module__}.{type(value).__name__}"
        raise TypeError(f"the value must be an ingot.OrtValue, not {given}")
    return value


def _deliver(bound: tuple[str, _Output], result: Array | Tensor) -> OrtValue:
    name, output = bound
    if output.target is None:
        return OrtValue(np.asarray(result) if output.is_on_host else result)
    try:
        output.target.update_inplace(OrtValue(result))
    except InputError as error:
        raise InputError(f"output {name!r}: {error}") from None
    return output.target
