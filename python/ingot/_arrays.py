"""NumPy's types and arrays, as the C library takes them."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core, _errors
from ._errors import InputError, UnsupportedError

Array = NDArray[Any]

# In the order of ingot_type, from 1.
_TYPE_NAMES = ("float32", "float16", "bfloat16", "float64", "bool", "int8", "uint8", "int16",
               "uint16", "int32", "uint32", "int64", "uint64")  # fmt: skip
# The kinds of Python number that each kind of type can hold. Most of ml_dtypes' have the kind "V".
_HOLDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "V": "biuf"}


def ml_dtype(name: str) -> np.dtype[Any]:
    """One of the types that NumPy itself lacks."""
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError):
        raise UnsupportedError(f"{name} needs a package: pip install ml_dtypes") from None
    return dtype


class _TypeCodes(dict[np.dtype[Any], int]):
    """Fills itself, because reading a dtype's name takes microseconds."""

    def __missing__(self, dtype: np.dtype[Any]) -> int:
        if dtype.name not in _TYPE_NAMES or not dtype.isnative:
            raise InputError(f"Ingot has no type {dtype}; it has {', '.join(_TYPE_NAMES)}")
        return self.setdefault(dtype, _TYPE_NAMES.index(dtype.name) + 1)


class _Dtypes(dict[int, np.dtype[Any]]):
    """Fills itself too, so that only a model with bfloat16 needs ml_dtypes."""

    def __missing__(self, code: int) -> np.dtype[Any]:
        name = _TYPE_NAMES[code - 1]
        return self.setdefault(code, ml_dtype(name) if name == "bfloat16" else np.dtype(name))


_CODES, _DTYPES = _TypeCodes(), _Dtypes()
_core.connect(_errors.make_error, _errors.log, np.ndarray, _DTYPES, _CODES)


def type_code(dtype: DTypeLike) -> int:
    if isinstance(dtype, str) and dtype in _TYPE_NAMES:
        return _TYPE_NAMES.index(dtype) + 1
    return _CODES[np.dtype(dtype)]


def dtype_of(code: int) -> np.dtype[Any]:
    return _DTYPES[code]


def dense(array: Array) -> Array:
    """The array itself if the library can read it in place, and otherwise a copy that it can."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def from_numbers(value: object, dtype: np.dtype[Any] | None, what: str) -> Array:
    """Python's numbers have no type of their own, so they take `dtype` if it can hold them."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{what} is not a tensor: {error}") from None
    if array.dtype.kind in "OSU":
        raise InputError(f"{what} is a {type(value).__name__}, and not a tensor of numbers")
    if dtype is None or not isinstance(value, list | tuple | int | float):
        return dense(array)
    kind = "i" if dtype.kind == "V" and "int" in dtype.name else dtype.kind
    if array.size and array.dtype.kind not in _HOLDS[kind]:
        raise InputError(f"{what} holds {array.dtype} numbers, but must be {dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(dtype, order="C")
    is_lost = converted != array if kind in "iu" else np.isfinite(converted) != np.isfinite(array)
    if is_lost.any():
        raise InputError(f"{what} holds numbers that are out of range for {dtype}")
    return converted
