"""What a model takes and gives, and how a call's arguments are matched to that."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeGuard

import numpy as np

from . import _core
from ._arrays import dtype_of
from ._device import Device
from ._errors import InputError
from ._tensor import Tensor, as_operand

Key = str | int
Inputs = Mapping[str, Any] | Sequence[Any]

_SEQUENCES = (tuple, list)


def _is_mapping(value: object) -> TypeGuard[Mapping[str, Any]]:
    """The test that `dict` applies, and quicker than asking the abstract class."""
    return hasattr(value, "keys")


@dataclasses.dataclass(frozen=True)
class ValueInfo:
    """An input, output or state. A dynamic dimension is its name or None. The shape is None if the
    rank is not declared, as is an output's dtype if that is not."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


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
    """A model's inputs, its outputs or its states."""

    def __init__(self, model: _core.Handle, kind: str) -> None:
        self.kind = kind
        values = _core.model_values(model, kind)
        self.infos = tuple(value_info(*fields) for fields in values)
        self.type_codes = tuple(code for _, code, _, _ in values)
        self.names = tuple(info.name for info in self.infos)
        self.labels = tuple(f"{kind} {name!r}" for name in self.names)
        self.all = tuple(range(len(self.infos)))
        self._indices = {name: index for index, name in enumerate(self.names)}

    def refuse(self, key: object) -> NoReturn:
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

    def operand(self, device: Device, is_needed: bool, index: int, value: Any) -> Any:
        if value is not None:
            return as_operand(value, self.infos[index].dtype, device, self.labels[index])
        if is_needed:
            raise InputError(f"{self.labels[index]} is missing")
        return None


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
        results = self._run(self._merge(args, named), indices, False)
        return results[0] if len(results) == 1 else self._name(results, indices, False)

    def run(
        self, inputs: Inputs = (), outputs: Sequence[Key] | None = None, *, resident: bool = False
    ) -> Outputs:
        """Runs on a dict of inputs, or a list of them in order.

        `outputs` picks some by name or number. They come as new arrays, or with `resident` as
        `Tensor`s that stay on the device. Later runs change neither.
        """
        indices = self._outputs.select(outputs)
        return self._name(
            self._run(self._inputs.arrange(inputs), indices, resident), indices, resident
        )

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
