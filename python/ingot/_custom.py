"""Operators of the application's own."""

import dataclasses
import functools
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, dense, dtype_of, type_code
from ._errors import Error, InputError, ModelError, OutOfMemoryError, status_of
from ._signature import ValueInfo, value_info
from ._value import Value

Attributes = list[tuple[str, Any]]
Form = tuple[int, Sequence[int]]  # a type code and a shape


@dataclasses.dataclass(frozen=True)
class GraphOp:
    """An operator that is written with a `Graph`'s, so it runs and fuses on every device.

    `build(graph, *inputs, **attributes)` gets a `Value` for each input, or None if omitted. It
    returns a `Value`, or a tuple of them. It is called whenever the node is planned.
    """

    domain: str
    name: str
    build: Callable[..., Any]

    def _callbacks(self) -> tuple[Any, Any, Any]:
        return _reporting(ModelError, self._build), None, None

    def _build(self, given: tuple[Any, Any], attributes: Attributes, count: int) -> list[int]:
        from ._graph import Graph  # which imports the loader, and so this module

        graph = Graph._borrow(given[0])
        inputs = [Value(graph, x[0][0], value_info(*x[0][1])) if x else None for x in given[1]]
        results = _as_outputs(self.build(graph, *inputs, **dict(attributes)), tuple | list, count)
        return [(x if isinstance(x, Value) else graph.constant(x))._id for x in results]


@dataclasses.dataclass(frozen=True)
class HostOp:
    """An operator that is a Python function of NumPy arrays.

    `run(*inputs, **attributes)` returns an array, or a tuple of them. `infer` takes the same
    arguments when the node is planned, with a `ValueInfo` in place of each input but the small
    constants. It returns `(dtype, shape)`, or a list of those. Without it, every output is like the
    first input.
    """

    domain: str
    name: str
    run: Callable[..., Any]
    infer: Callable[..., Any] | None = None

    def _callbacks(self) -> tuple[Any, Any, Any]:
        infer = self.infer and _reporting(ModelError, functools.partial(_infer, self.infer))
        return None, infer, _reporting(InputError, self._run)

    def _run(
        self, given: tuple[Any, list[Form]], attributes: Attributes, count: int
    ) -> list[Array]:
        inputs, forms = given
        results = _as_outputs(self.run(*inputs, **dict(attributes)), tuple | list, count)
        arrays = [dense(np.asarray(result)) for result in results]
        for index, (array, (code, shape)) in enumerate(zip(arrays, forms, strict=True)):
            if (array.dtype, list(array.shape)) != (dtype_of(code), shape):
                raise ModelError(
                    f"output {index} is {array.dtype}{list(array.shape)}, but was planned as "
                    f"{dtype_of(code)}{shape}; `infer` must give each output's type and shape"
                )
        return arrays


CustomOp = GraphOp | HostOp


def _infer(
    infer: Callable[..., Any], given: list[Any], attributes: Attributes, count: int
) -> list[Form]:
    inputs = [
        ValueInfo(f"input_{i}", dtype_of(x[0]), tuple(x[1])) if isinstance(x, tuple) else x
        for i, x in enumerate(given)
    ]
    forms = _as_outputs(infer(*inputs, **dict(attributes)), list, count)
    return [(type_code(dtype), tuple(map(operator.index, shape))) for dtype, shape in forms]


def _as_outputs(result: Any, several: Any, count: int) -> list[Any]:
    """A node may leave off an operator's last outputs."""
    outputs = list(result) if isinstance(result, several) else [] if result is None else [result]
    if len(outputs) < count:
        raise ModelError(f"it has {count} output(s), but the custom operator gave {len(outputs)}")
    return outputs[:count]


def _describe(exception: BaseException) -> str:
    """The last frame outside this package is the user's."""
    frames = traceback.walk_tb(exception.__traceback__)
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in frames
        if frame.f_globals.get("__package__") != __package__
    ]
    kind = "" if isinstance(exception, Error) else f"{type(exception).__name__}: "
    return f"{kind}{exception}{places[-1] if places else ''}"


def _reporting(blamed: type[Error], function: Callable[..., list[Any]]) -> Callable[..., Any]:
    """An exception cannot pass through the library, so it becomes a status and a message."""

    def call(*arguments: Any) -> list[Any] | tuple[int, bytes]:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as exception:
            kind = type(exception) if isinstance(exception, Error) else blamed
            if isinstance(exception, MemoryError):
                kind = OutOfMemoryError
            message = _describe(exception).encode(errors="replace").replace(b"\0", b" ")
            return status_of(kind), message

    return call


def for_library(custom_ops: Sequence[CustomOp]) -> tuple[tuple[Any, ...], ...]:
    """As `_core.model_load` takes them."""
    for op in custom_ops:
        if not isinstance(op, CustomOp):
            raise TypeError(f"custom_ops must hold GraphOp and HostOp objects, not {op!r}")
    return tuple((_core, op.domain, op.name, *op._callbacks()) for op in custom_ops)
