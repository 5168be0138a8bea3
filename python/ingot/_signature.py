"""What a model takes and gives, and how a call's arguments are matched to that."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeGuard

import numpy as np

from . import _core
from ._arrays import dtype_of, ml_dtype
from ._device import Device
from ._errors import InputError, UsageError
from ._packing import Empty, pack_bits, pack_tensors, unpack_tensors
from ._tensor import Tensor, as_operand

Key = str | int
Inputs = Mapping[str, Any] | Sequence[Any]

_SEQUENCES = (tuple, list)


def _is_mapping(value: object) -> TypeGuard[Mapping[str, Any]]:
    """The test that `dict` applies, and quicker than asking the abstract class."""
    return hasattr(value, "keys")


def _names_in(inputs: object) -> Iterable[str]:
    return inputs.keys() if _is_mapping(inputs) else ()


@dataclasses.dataclass(frozen=True)
class ValueInfo:
    """An input, output or state. A dynamic dimension is its name or None. The shape is None if the
    rank is not declared, as is an output's dtype if that is not. So is the shape of
    a sequence or an optional."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = dataclasses.field(default=False, repr=False)
    is_optional: bool = dataclasses.field(default=False, repr=False)


def value_info(name: str, code: int, extents: list[int] | None, names: Sequence[str]) -> ValueInfo:
    dtype = dtype_of(code) if code else None
    if extents is None:
        return ValueInfo(name, dtype, None)
    shape = (n if n >= 0 else label or None for n, label in zip(extents, names, strict=True))
    return ValueInfo(name, dtype, tuple(shape))


class Outputs(tuple[Any, ...]):
    """A tuple of a run's outputs, which their names index too."""

    names: tuple[str, ...]

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"there is no output named {key!r}, only {', '.join(self.names)}")
        return super().__getitem__(self.names.index(key))

    def keys(self) -> tuple[str, ...]:
        """With this, `dict(outputs)` works."""
        return self.names


class Values:
    """A model's inputs, its outputs, its states or its defaults.

    The library has a further tensor, after all these, for the shapes of each sequence and optional.
    """

    def __init__(self, model: _core.Handle, kind: str) -> None:
        self.kind, self._model = kind, model
        values = _core.model_values(model, kind)
        self.type_codes = tuple(code for _, code, _, _ in values)
        infos = [value_info(*fields) for fields in values]
        self.packed: dict[int, int] = {}  # from an index to that of its shapes, or 0
        for index in range(len(infos) if kind in ("input", "output") else 0):
            narrow, is_sequence, is_optional, shapes = _core.model_packing(
                model, kind == "output", index
            )
            if narrow or shapes:
                info, self.packed[index] = infos[index], shapes
                dtype = ml_dtype(narrow) if narrow else info.dtype
                infos[index] = ValueInfo(
                    info.name, dtype, None if shapes else info.shape, is_sequence, is_optional
                )
        self.infos = tuple(infos[: min(filter(None, self.packed.values()), default=len(infos))])
        self.names = tuple(info.name for info in self.infos)
        self.labels = tuple(f"{kind} {name!r}" for name in self.names)
        self.all = tuple(range(len(self.infos)))
        self._indices = {name: index for index, name in enumerate(self.names)}

    def refuse(self, key: object) -> NoReturn:
        if self.kind == "input" and key in Values(self._model, "default").names:
            raise InputError(
                f"input {key!r} has a default; to give it, use model.override({key!r})"
            )
        known = ", ".join(map(repr, self.names)) or "none"
        raise InputError(f"the model has no {self.kind} {key!r}; it has {known}")

    def index(self, key: Key) -> int:
        if isinstance(key, int | np.integer) and 0 <= key < len(self.infos):
            return int(key)
        return self._indices[key] if key in self._indices else self.refuse(key)

    def select(self, keys: Sequence[Key] | None) -> tuple[int, ...]:
        if keys is None:
            return self.all
        return tuple(map(self.index, [keys] if isinstance(keys, str) else keys))

    def arrange(self, values: Inputs) -> tuple[Any, ...]:
        """In the model's order, with None for any that is not given."""
        if self.packed and self.kind == "input":
            values = self._mark_empty(values)
        if isinstance(values, _SEQUENCES):
            spare = len(self.names) - len(values)
            if spare < 0:
                raise InputError(
                    f"{len(values)} {self.kind}s were given, but the model has {len(self.names)}"
                )
            return tuple(values) + (None,) * spare
        if not _is_mapping(values):
            return self.arrange([values])
        if not values.keys() <= self._indices.keys():
            self.refuse(next(name for name in values if name not in self._indices))
        return tuple(map(values.get, self.names))

    def _mark_empty(self, values: Inputs) -> Inputs:
        optional = {
            x for i, info in enumerate(self.infos) if info.is_optional for x in (i, info.name)
        }
        if isinstance(values, _SEQUENCES):
            return [Empty if x is None and i in optional else x for i, x in enumerate(values)]
        if not _is_mapping(values):
            return values
        return {key: Empty if x is None and key in optional else x for key, x in values.items()}

    def pack(self, values: tuple[Any, ...], are_needed: bool) -> tuple[Any, ...]:
        """From what `arrange` gives to the library's tensors."""
        tensors = [*values, *[None] * (len(self.type_codes) - len(values))]
        for index, shapes in self.packed.items():
            value, info, label = tensors[index], self.infos[index], self.labels[index]
            if shapes and (value is not None or are_needed):
                stored = dtype_of(self.type_codes[index] or 1)
                tensors[index], tensors[shapes] = pack_tensors(value, info, stored, label)
            elif value is not None:
                tensors[index] = pack_bits(value, info, label)
        return tuple(tensors)

    def operand(self, device: Device, is_needed: bool, index: int, value: Any) -> Any:
        if value is not None:
            return as_operand(value, self.infos[index].dtype, device, self.labels[index])
        if is_needed:
            raise InputError(f"{self.labels[index]} is missing")
        return None


def choose_act(inputs: Values, outputs: Values, are_needed: bool) -> Callable[..., list[Any]]:
    """`_core.runner_act`, with packing around it if the model needs any."""
    if not inputs.packed and not outputs.packed:
        return _core.runner_act

    def act(
        runner: _core.Handle,
        action: int,
        values: tuple[Any, ...],
        convert: Any,
        indices: tuple[int, ...],
        resident: bool,
    ) -> list[Any]:
        lists = tuple(filter(None, map(outputs.packed.get, indices)))
        if resident and lists:
            raise UsageError("a sequence or an optional cannot stay on the device")
        tensors = inputs.pack(values, are_needed)
        results = _core.runner_act(runner, action, tensors, convert, indices + lists, resident)
        shapes = dict(zip(lists, results[len(indices) :], strict=True))
        for place, index in enumerate(() if resident else indices):
            info = outputs.infos[index]
            if index in outputs.packed and info.dtype is not None:
                results[place] = results[place].view(info.dtype)
            if outputs.packed.get(index):
                results[place] = unpack_tensors(
                    results[place], shapes[outputs.packed[index]].tolist(), info
                )
        return results[: len(indices)]

    return act


class Runnable(abc.ABC):
    """What a model and a runner have in common: they can be called like a function."""

    device: Device
    _inputs: Values
    _outputs: Values

    @abc.abstractmethod
    def _run(self, inputs: tuple[Any, ...], outputs: tuple[int, ...], resident: bool) -> list[Any]:
        """As `_core.runner_act`."""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Runs on inputs given in order, by name, or as one dict.

        Returns the output as an array if there is one, and otherwise all of them as `Outputs`.
        """
        indices = self._outputs.all
        try:
            inputs = self._merge(args, named)
        except InputError:
            other = self._overridden([*named, *_names_in(args[0] if len(args) == 1 else ())])
            if not other:
                raise
            return other(*args, **named)
        results = self._run(inputs, indices, False)
        return results[0] if len(results) == 1 else self._name(results, indices, False)

    def run(
        self, inputs: Inputs = (), outputs: Sequence[Key] | None = None, *, resident: bool = False
    ) -> Outputs:
        """Runs on a dict of inputs, or a list of them in order.

        `outputs` picks some by name or number. They come as new arrays, or with `resident` as
        `Tensor`s that stay on the device. Later runs change neither.
        """
        indices = self._outputs.select(outputs)
        try:
            arranged = self._inputs.arrange(inputs)
        except InputError:
            other = self._overridden(_names_in(inputs))
            if not other:
                raise
            return other.run(inputs, outputs, resident=resident)
        return self._name(self._run(arranged, indices, resident), indices, resident)

    def _overridden(self, names: Iterable[str]) -> "Runnable | None":
        """What runs in place of this if some of the names are those of defaults."""
        return None

    def _merge(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if not args:
            return self._inputs.arrange(named)
        first = self._inputs.arrange(args[0] if len(args) == 1 and _is_mapping(args[0]) else args)
        if not named:
            return first
        merged = list(first)
        for name, value in named.items():
            index = self._inputs.index(name)
            if merged[index] is not None:
                raise InputError(f"input {name!r} is given twice")
            merged[index] = value
        return tuple(merged)

    def _name(self, results: list[Any], indices: tuple[int, ...], resident: bool) -> Outputs:
        outputs = Outputs([Tensor(h, self.device) for h in results] if resident else results)
        names = self._outputs.names
        outputs.names = names if indices is self._outputs.all else tuple(names[i] for i in indices)
        return outputs
