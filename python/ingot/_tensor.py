"""Tensors that stay on a device, and other libraries' tensors by way of DLPack."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._arrays import Array, dense, dtype_of, from_numbers
from ._device import Device, as_device
from ._errors import Error, InputError

# As DLPack numbers devices, and CUDA's legacy default stream.
_HOST = (1, 0)
_CUDA = 2
_METAL = 8
_DEFAULT_STREAM = 1


class Tensor:
    """A dense tensor in a device's memory, which any model on that device reads in place.

    It comes from `ingot.tensor`, from `ingot.from_dlpack` or from a run with `resident=True`.
    """

    def __init__(self, handle: _core.Handle, device: Device) -> None:
        self._handle = handle
        self.device = device

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(_core.tensor_describe(self._handle)[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(_core.tensor_describe(self._handle)[1])

    def numpy(self) -> Array:
        """A copy on the host, made once the runs submitted so far have finished."""
        return _core.tensor_read(self._handle)

    def write(self, value: Any) -> None:
        """Overwrites the elements with those of a tensor of the same type and shape."""
        _core.tensor_write(self._handle, as_operand(value, self.dtype, self.device, "the value"))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("this takes a copy; np.from_dlpack shares a tensor on the cpu device")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _core.dlpack_device(self.device._handle)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """CUDA's default stream is made to wait for the device. For any other, the host waits."""
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (tuple(dl_device or ()) != _HOST or copy is False):
            raise BufferError(f"a tensor on {self.device.id} can move only to the host, by a copy")
        is_versioned = max_version is not None and max_version[0] >= 1
        try:
            return _core.tensor_to_capsule(
                self._handle, is_versioned, moves, bool(copy), stream in (None, _DEFAULT_STREAM)
            )
        except Error as error:
            raise BufferError(str(error)) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<ingot.Tensor {self.dtype}{list(self.shape)} on {self.device.id}>"


def tensor(value: Any, device: Device | str = "auto") -> Tensor:
    """Copies an array, or anything else that a model takes, to a device."""
    device = as_device(device)
    return Tensor(
        _core.tensor_from_array(device._handle, as_array(value, None, "the value")), device
    )


def _device_type(value: Any) -> int | None:
    return value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None


def is_on_cuda(value: Any) -> bool:
    return _device_type(value) == _CUDA


def from_dlpack(value: Any, device: Device | str = "cpu") -> Tensor:
    """Shares another library's tensor if it is dense and on that device, and else copies it."""
    device = as_device(device)
    # The producer makes the device's stream wait for the work that writes the tensor.
    stream = _core.dlpack_stream(device._handle)
    ordering = {"stream": stream} if stream and is_on_cuda(value) else {}
    # MLX's arrays are on Metal, but the host can see the same memory.
    wants_host = _device_type(value) == _METAL and not device.id.startswith("metal")
    place = {"dl_device": _HOST} if wants_host else {}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **ordering, **place)
    except TypeError:  # the producer predates DLPack 1.0
        capsule = value.__dlpack__(**ordering)
    return Tensor(_core.tensor_from_capsule(device._handle, capsule), device)


def as_operand(
    value: Any, dtype: np.dtype[Any] | None, device: Device | str, what: str
) -> Array | _core.Handle:
    """A dense array, or the handle of a tensor on a device. The library checks its type."""
    if isinstance(value, np.ndarray):
        return dense(value)
    if isinstance(value, Tensor):
        return value._handle
    if not hasattr(value, "__dlpack__"):
        return from_numbers(value, dtype, what)
    if getattr(value, "requires_grad", False):
        value = value.detach()  # PyTorch exports no tensor that it is tracking
    # A view on the host costs no device memory. NumPy has none of bfloat16, or of a GPU's.
    with contextlib.suppress(BufferError, RuntimeError):
        if not is_on_cuda(value):
            return dense(np.from_dlpack(value))
    try:
        return from_dlpack(value, device)._handle
    except (BufferError, Error) as error:
        raise InputError(f"{what}: {error}") from None


def as_array(value: Any, dtype: np.dtype[Any] | None, what: str) -> Array:
    operand = as_operand(value, dtype, "cpu", what)
    return operand if isinstance(operand, np.ndarray) else _core.tensor_read(operand)
