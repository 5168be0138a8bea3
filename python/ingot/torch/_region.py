"""Running a part of a compiled function that Ingot supports whole."""

import functools
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

from .. import _core
from .._device import Device
from .._errors import CancelledError, Error, LimitError, ModelError, UnsupportedError
from .._model import Model, Settings
from ._notices import as_pytorch_raises, notice
from ._operators import is_number, memory_order
from ._translate import Translation, number_type
from ._weights import Snapshot

# Packing costs as much as many calls. Weights that are touched more often than this, three times in
# a row, become ordinary inputs.
_CALLS_BETWEEN_CHANGES = 8
_HURRIED_CHANGES = 3
_REMEMBERED_SHAPES = 1024

_to_capsule = torch._C._to_dlpack
_HOST = torch.device("cpu")


class _StaleWeightsError(Exception):
    pass


def _picker(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Unlike a bare itemgetter, it gives a sequence for any number of indices."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _layout(example: Any) -> list[int] | None:
    """The order of a tensor's axes in memory, if it is dense and not row-major."""
    order = memory_order(example) if isinstance(example, Tensor) else None
    return order if order and order != sorted(order) else None


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@functools.cache
def _stream(handle: int, device: int) -> torch.cuda.Stream:
    """Asking PyTorch for the current stream's object takes longer than a small model does."""
    return torch.cuda.current_stream(device)


class _Packed:
    """A region compiled with the weights of one module."""

    def __init__(self, region: "Region", arguments: Sequence[Any], frozen: list[int]) -> None:
        self.frozen, self.pick_weights = frozen, _picker(frozen)
        self.snapshot = Snapshot(self.pick_weights(arguments))
        self.calls = self.hurried_changes = 0
        self._region = region
        self.model = Model(self._translate(), region.settings)
        self._settle_devices()
        self._shapes: dict[object, list[list[int]]] = {}

    def _translate(self) -> _core.Handle:
        """Also decides which of the arguments are the model's inputs."""
        region, frozen, translation = self._region, self.frozen, Translation()
        placeholders = region.module.graph.find_nodes(op="placeholder")
        examples = [node.meta["val"] for node in placeholders]
        numbers = [i for i, node in enumerate(placeholders) if is_number(node)]
        tensors = sorted(set(range(len(examples))) - {*numbers, *frozen})
        self._inputs = [(i, _layout(examples[i])) for i in tensors]
        values = {}
        for i, order in self._inputs:
            example = examples[i].permute(order) if order else examples[i]
            values[i] = translation.input(placeholders[i].name, example)
        sizes = [i for i in numbers if translation.knows_size(examples[i])]
        self._numbers = [i for i in numbers if i not in sizes]
        self._number_types = [number_type(examples[i]) for i in self._numbers]
        values |= {i: translation.input(placeholders[i].name, examples[i]) for i in self._numbers}
        values |= {i: translation.permute(values[i], _inverse(o)) for i, o in self._inputs if o}
        values |= {i: translation.size_from_inputs(examples[i]) for i in sizes}
        for i, copy in zip(frozen, self.snapshot.copies, strict=True):
            values[i] = translation.constant(placeholders[i].name, copy)
        translation.results.update((placeholders[i], value) for i, value in values.items())
        returned = translation.add_graph(region.module)
        outputs = {
            node.name: translation.permute(translation.operand(node), order or [])
            for node, order in zip(returned, region.layouts, strict=True)
        }
        return translation.finish(outputs)

    def _settle_devices(self) -> None:
        device, where = self.model.device, self._region.device
        self._device = device
        is_on_cuda = where.type == "cuda" and device.id == f"cuda:{where.index}"
        self._is_shared = is_on_cuda or device.id == "cpu"
        self._where = where if is_on_cuda else _HOST
        self._home = device if self._is_shared else Device("cpu", threads=1)
        self._cuda_index = where.index if is_on_cuda else None
        # A GPU hides the time that checking the weights takes.
        self._checks_meanwhile = device.id != "cpu" and bool(self.frozen)

    def _gather_inputs(self, arguments: Sequence[Any]) -> list[Tensor]:
        where, inputs = self._where, []
        for index, order in self._inputs:
            x = arguments[index].permute(order) if order else arguments[index]
            inputs.append((x if x.device == where else x.to(where)).contiguous())
        for index, dtype in zip(self._numbers, self._number_types, strict=True):
            inputs.append(torch.tensor(arguments[index], dtype=dtype, device=where))
        return inputs

    def run(self, arguments: Sequence[Any]) -> list[Tensor]:
        def check_weights() -> None:
            if not self.snapshot.is_untouched(self.pick_weights(arguments)):
                raise _StaleWeightsError

        def allocate(shapes: list[list[int]]) -> list[Any]:
            for shape, dtype in zip(shapes, region.dtypes, strict=True):
                outputs.append(torch.empty(shape, dtype=dtype, device=self._where))
            return [*map(_to_capsule, outputs)]

        region, model = self._region, self.model
        outputs: list[Tensor] = []
        model._survive_fork()
        if model.device is not self._device:
            self._settle_devices()
        if self.frozen and not self._checks_meanwhile:
            check_weights()
        inputs = self._gather_inputs(arguments)
        key = region.has_dynamic_shapes and (
            *(x.shape for x in inputs),
            *(arguments[i] for i in self._numbers),
        )
        shapes = self._shapes.get(key)
        capsules = allocate(shapes) if shapes else allocate
        if self._cuda_index is not None:
            # Ingot has a stream of its own, and returns only when that has finished.
            index = self._cuda_index
            _stream(torch._C._cuda_getCurrentRawStream(index), index).synchronize()
        runner = model._take_runner()
        try:
            _core.runner_run_foreign(
                runner,
                self._home._handle,
                self._is_shared,
                [*map(_to_capsule, inputs)],
                capsules,
                len(region.dtypes),
                check_weights if self._checks_meanwhile else None,
            )
        except Error:
            check_weights()  # an index may be out of range only in the old ones
            raise
        finally:
            model._idle.append(runner)
        self.calls += 1
        if not shapes and not region.has_data_dependent_shapes:
            if len(self._shapes) >= _REMEMBERED_SHAPES:
                self._shapes.clear()
            self._shapes[key] = [list(y.shape) for y in outputs]
        if self._where != region.device:
            outputs = [y.to(region.device) for y in outputs]
        for index, order in region.restorers:
            outputs[index] = outputs[index].permute(order)
        return outputs


class Region:
    """Callable as its graph is. `weights` numbers the arguments that are worth packing.

    PyTorch gives one graph the weights of every module that has the same code and shapes, such as
    the blocks of a transformer. So there is a packed model for each module, which goes with it.
    """

    def __init__(
        self, module: fx.GraphModule, weights: list[int], device: torch.device, settings: Settings
    ) -> None:
        self.module, self.device, self.settings = module, device, settings
        self.__name__ = "ingot_region"
        examples = [node.meta["val"] for node in module.graph.output_node().args[0]]  # type: ignore[union-attr]
        self.dtypes = [x.dtype for x in examples]
        # PyTorch has traced the code that follows, such as a view, for its own strides.
        self.layouts = [_layout(x) for x in examples]
        self.restorers = [(i, _inverse(order)) for i, order in enumerate(self.layouts) if order]
        self.has_dynamic_shapes = any(free_symbols(x) for x in examples)
        self.has_data_dependent_shapes = any(free_unbacked_symbols(x) for x in examples)
        self._weights = weights
        self._packed: dict[int, _Packed] = {}  # by the identity of a weight
        self._lock = threading.RLock()
        self._is_refused = False

    def _renew(self, key: int, arguments: Sequence[Any]) -> _Packed:
        old = self._packed.get(key)
        if not old:
            self._packed[key] = _Packed(self, arguments, self._weights)
            if self._weights:
                weakref.finalize(arguments[self._weights[0]], _forget, weakref.ref(self), key)
            return self._packed[key]
        touched, changed = old.snapshot.compare(old.pick_weights(arguments))
        hurried = old.hurried_changes + 1 if old.calls < _CALLS_BETWEEN_CHANGES else 0
        old.calls, old.hurried_changes = 0, hurried
        if hurried >= _HURRIED_CHANGES:
            loose = {old.frozen[i] for i in changed or touched}
            self._packed[key] = _Packed(self, arguments, [i for i in old.frozen if i not in loose])
        elif changed:
            self._packed[key] = _Packed(self, arguments, old.frozen)
            self._packed[key].hurried_changes = hurried
        return self._packed[key]

    def _run(self, arguments: Sequence[Any]) -> list[Tensor]:
        key = id(arguments[self._weights[0]]) if self._weights else 0
        packed = self._packed.get(key)
        while True:
            try:
                if packed:
                    return packed.run(arguments)
            except _StaleWeightsError:
                pass
            with self._lock:
                newer = self._packed.get(key)
                packed = newer if newer and newer is not packed else self._renew(key, arguments)

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        if not self._is_refused:
            try:
                return self._run(arguments)
            except (UnsupportedError, LimitError, ModelError) as error:
                notice(str(error))
                self._is_refused = True
                self._packed.clear()
            except CancelledError:
                raise
            except Error as error:
                raise as_pytorch_raises(error) from error
        # The graph has autocast's casts in it already.
        with torch._C._DisableAutocast(), torch.no_grad():
            return self.module(*arguments)


def _forget(reference: "weakref.ref[Region]", key: int) -> None:
    if region := reference():
        region._packed.pop(key, None)
