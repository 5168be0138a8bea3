"""Narrow types, sequences and optionals, which the library takes and gives packed into tensors.

`ingot/interface.h` describes the packing.
"""

import math
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from ._arrays import Array
from ._errors import InputError
from ._tensor import as_array


class Empty:
    """An optional that the caller has emptied, as opposed to one that it has not mentioned."""


class Declared(Protocol):
    @property
    def dtype(self) -> np.dtype[Any] | None: ...
    @property
    def is_sequence(self) -> bool: ...
    @property
    def is_optional(self) -> bool: ...


def _checked(value: Any, declared: Declared, label: str) -> Array:
    """An array that has the declared type, or for a narrow type its bits."""
    if isinstance(value, np.ndarray) and value.dtype == declared.dtype:
        return value
    array = as_array(value, declared.dtype, label)
    if array.dtype != declared.dtype:
        raise InputError(f"{label} is {array.dtype}, but the model takes {declared.dtype}")
    return array


def pack_bits(value: Any, declared: Declared, label: str) -> Any:
    """Anything that is uint8 already, on the host or the device, is taken for the bits."""
    if getattr(value, "dtype", None) == np.uint8:
        return value
    return _checked(value, declared, label).view(np.uint8)


def pack_tensors(value: Any, declared: Declared, stored: Any, label: str) -> tuple[Array, Array]:
    """The elements, as the type `stored`, and the list of shapes."""
    if value is None or value is Empty:
        if not declared.is_optional:
            raise InputError(f"{label} is missing")
        return np.empty(0, stored), np.empty(0, np.int64)
    if declared.is_sequence and not isinstance(value, list | tuple):
        raise InputError(f"{label} is a sequence, so it must be a list of arrays")
    arrays = [_checked(x, declared, label) for x in (value if declared.is_sequence else [value])]
    shapes = [len(arrays), *(n for x in arrays for n in (x.ndim, *x.shape))]
    parts = [np.empty(0, stored), *(x.ravel().view(stored) for x in arrays)]
    return np.concatenate(parts), np.array(shapes, np.int64)


def unpack_tensors(elements: Array, shapes: Iterable[int], declared: Declared) -> Any:
    numbers = iter(shapes)
    length = next(numbers, None)
    if length is None:
        return None
    arrays = []
    for _ in range(length):
        shape = [next(numbers) for _ in range(next(numbers))]
        part, elements = np.split(elements, [math.prod(shape)])
        arrays.append(part.reshape(shape))
    return arrays if declared.is_sequence else arrays[0]
