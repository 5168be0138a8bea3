"""Loading, compiling and calling models."""

import contextlib
import dataclasses
import functools
import itertools
import operator
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core
from ._arrays import Array, from_numbers
from ._custom import CustomOp, for_library
from ._device import Device, FilePath, Precision, as_device, precision_code
from ._errors import FileError, InputError, MissingFileError, ModelError, UsageError
from ._generator import Generator
from ._runner import Action, Runner, check_seed
from ._signature import Inputs, Runnable, ValueInfo, Values, choose_act
from ._tensor import as_array
from ._tuning import Progress, Tuning
from ._verification import Verification, as_verification, check_runs

if TYPE_CHECKING:
    from torch.export import ExportedProgram

Source: TypeAlias = "FilePath | bytes | bytearray | memoryview | ExportedProgram"
Forms = list[tuple[int, tuple[int, ...]]]  # each input's type code and shape

# The INGOT_COMPILE_ flags.
NO_FUSION, PARAMETRIC, POISON, NO_SHARED_TILES, NO_SPLIT_SUMS = 1, 2, 4, 8, 16


@dataclasses.dataclass(frozen=True)
class Settings:
    """As they were asked for, so that "auto" chooses again wherever the model is unpickled."""

    device: Device | str
    precision: Precision
    splits_sums: bool = True
    fp32_nodes: tuple[str, ...] = ()
    seed: int | None = None
    max_iterations: int | None = None
    custom_ops: tuple[CustomOp, ...] = ()
    # Only tests set these two.
    flags: int = 0
    schedule_rank: int = 0

    def options(self) -> dict[str, Any]:
        return {
            "precision": precision_code(self.precision),
            "flags": self.flags | (0 if self.splits_sums else NO_SPLIT_SUMS),
            "schedule_rank": self.schedule_rank,
            "fp32_nodes": self.fp32_nodes,
            "seed": self.seed,
            "max_iterations": self.max_iterations or 0,
        }


class Model(Runnable):
    """A model compiled for a device. `ingot.load` and `Graph.compile` make one.

    Any number of threads may call it at once, each run taking a runner from its pool. A model with
    states or a seed has one runner, so that each call follows from the last, and calls take turns.
    """

    def __init__(self, handle: _core.Handle, settings: Settings) -> None:
        self._handle, self._settings = handle, settings
        self._inputs, self._outputs, self._states = (
            Values(handle, kind) for kind in ("input", "output", "state")
        )
        self.inputs, self.outputs = self._inputs.infos, self._outputs.infos
        self.states = self._states.infos
        self.methods = tuple(_core.model_methods(handle))
        self._runner_act = choose_act(self._inputs, self._outputs, True)
        self._overrides: dict[tuple[str, ...], Model] = {}
        self._declared: list[Forms] = []
        self._has_lost_states = False
        self._compile(as_device(settings.device))

    @functools.cached_property
    def metadata(self) -> dict[str, str | bytes]:
        """What the file carries for applications, such as labels. Only binary values are bytes."""
        return {name: _as_text(value) for name, value in _core.model_metadata(self._handle)}

    @functools.cached_property
    def defaults(self) -> tuple[ValueInfo, ...]:
        """The inputs that have a default, and so are not among `inputs`."""
        return Values(self._handle, "default").infos

    def override(self, *names: str) -> "Model":
        """The same model, with these `defaults` as further inputs. Calls with them use it."""
        if names not in self._overrides:
            self._overrides[names] = Model(
                _core.model_override(self._handle, names), self._settings
            )
        return self._overrides[names]

    def _overridden(self, names: Iterable[str]) -> "Model | None":
        given = set(names)
        chosen = [info.name for info in self.defaults if info.name in given]
        return self.override(*chosen) if chosen else None

    def _compile(self, device: Device) -> None:
        self.device = device
        self._program = _core.program_create(self._handle, device._handle, self._settings.options())
        for forms in self._declared:
            _core.program_declare_shapes(self._program, forms)
        self._convert = functools.partial(self._inputs.operand, device, True)
        self._idle: list[_core.Handle] = []
        self._runner_numbers = itertools.count()
        is_serial = self.states or self._settings.seed is not None
        self._turn = threading.Lock() if is_serial else contextlib.nullcontext()
        self._process = os.getpid()

    def _survive_fork(self) -> None:
        """A forked child cannot use its parent's program, but for the CPU it can make another."""
        if self._process == os.getpid():
            return
        if self.device.id != "cpu":
            raise UsageError(
                f"a model on {self.device.id} cannot be used after a fork; use multiprocessing's "
                "'spawn' method, which pickles it"
            )
        self._has_lost_states |= bool(self.states and self._idle)
        self._compile(Device("cpu", **self.device._settings))

    def _take_runner(self) -> _core.Handle:
        """The caller gives it back to `_idle`."""
        try:
            return self._idle.pop()
        except IndexError:
            return self._add_runner()

    def _add_runner(self) -> _core.Handle:
        runner = _core.runner_create(self._program)
        # Nodes with their own seed would repeat the first runner's numbers in each of the others.
        if next(self._runner_numbers) > 0:
            _core.runner_seed(runner, int.from_bytes(os.urandom(8), "little"))
        return runner

    def _run(self, inputs: tuple[Any, ...], outputs: tuple[int, ...], resident: bool) -> list[Any]:
        self._survive_fork()
        if self._has_lost_states:
            raise UsageError(
                "the model's states stayed in the parent when the process forked; call reset() to "
                "start from their initial values"
            )
        with self._turn:
            runner = self._take_runner()
            try:
                return self._runner_act(
                    runner, Action.RUN_ONCE, inputs, self._convert, outputs, resident
                )
            finally:
                self._idle.append(runner)

    def runner(self) -> Runner:
        """A runner of its own state and memory, which shares the model's weights and kernels."""
        self._survive_fork()
        handle = _core.runner_create(self._program)
        return Runner(handle, self.device, self._inputs, self._outputs, self._states)

    def generator(self, *, context_length: int = 0, chunk_tokens: int = 0) -> Generator:
        """For a decoder: generates token ids, with a KV cache of its own.

        `context_length` is the most tokens that the model allows in a sequence, if that is known.
        Prompts are read `chunk_tokens` at a time, which bounds the memory that they take. The
        default is 512, or up to 2,048 on a large GPU.
        """
        self._survive_fork()
        options = {"context_length": context_length, "chunk_tokens": chunk_tokens}
        return Generator(_core.generator_create(self._program, options))

    def tune(
        self, inputs: Inputs, *, seconds: float = 60, progress: Progress | None = None
    ) -> Tuning:
        """As `Runner.tune`, on a runner of its own. The inputs' shapes become declared."""
        arrays = self._as_arrays(inputs)
        self._declare([array.shape for array in arrays])
        return self.runner().tune(
            inputs if self._inputs.packed else arrays, seconds=seconds, progress=progress
        )

    def _as_arrays(self, inputs: Inputs) -> list[Array]:
        """One for each of the library's tensors."""
        self._survive_fork()
        arrays = list(self._inputs.pack(self._inputs.arrange(inputs), True))
        for index, label in enumerate(self._inputs.labels):
            if arrays[index] is None:
                raise InputError(f"{label} is missing")
            arrays[index] = as_array(arrays[index], self.inputs[index].dtype, label)
        return arrays

    def verify(
        self, inputs: Inputs, *, expected: Inputs = (), runs: int = 1, tolerance: float = 0
    ) -> Verification:
        """Checks each kernel and each output against the CPU, and against any `expected` outputs.

        With several `runs` it also looks for changes between them. A `tolerance` of 0 means 1e-4,
        or 1e-2 where results are rounded to float16.
        """
        arrays: list[Any] = self._as_arrays(inputs)
        count = len(arrays)
        wanted = list(self._outputs.pack(self._outputs.arrange(expected), False))
        for index, label in enumerate(self._outputs.labels):
            if wanted[index] is not None:
                wanted[index] = from_numbers(wanted[index], None, label)
        return as_verification(
            _core.program_verify(
                self._program, (*arrays, *wanted), count, check_runs(runs), tolerance
            )
        )

    def expose(self, *names: str) -> "Model":
        """The same model, with these tensors or these nodes' results as further outputs."""
        return Model(_core.model_expose(self._handle, names), self._settings)

    def reset(self) -> None:
        """Frees the memory that calls have used, and so restarts the states and any seed."""
        self._survive_fork()
        with self._turn:
            self._idle.clear()
            self._overrides.clear()
            self._has_lost_states = False
            self._runner_numbers = itertools.count()

    def declare_shapes(self, /, *shapes: Any, **named: Sequence[int]) -> None:
        """Compiles kernels for exactly these input shapes, ahead of their first run."""
        self._survive_fork()
        arranged = self._merge(shapes, named)
        for label, shape in zip(self._inputs.labels, arranged, strict=True):
            if shape is None:
                raise InputError(f"{label} has no shape")
        if any(self._inputs.packed.values()):
            raise UsageError(
                "a model that takes a sequence or an optional has no shapes to declare"
            )
        self._declare(arranged)

    def _declare(self, shapes: Sequence[Sequence[int]]) -> None:
        codes = self._inputs.type_codes
        forms = [(code, tuple(shape)) for code, shape in zip(codes, shapes, strict=True)]
        _core.program_declare_shapes(self._program, forms)
        if forms not in self._declared:
            self._declared.append(forms)

    def save(
        self, path: FilePath, targets: Sequence[str] = (), *, for_device: bool = False
    ) -> None:
        """Writes an .ingot package, with kernels for the `targets` that `ingot compile` knows.

        They are for the declared shapes, if there are any. `for_device` adds the kernels of the
        model's own device, as tuned.
        """
        device = self.device if for_device else None
        save(self._handle, path, self._settings.options(), self._declared, targets, device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A package holds the weights too, so the pickle needs no file where it arrives."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.ingot")
            save(self._handle, path, {})
            return _unpickle, (path.read_bytes(), self._settings, self._declared)

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self._inputs.names), ", ".join(self._outputs.names)
        return f"<ingot.Model ({inputs}) -> ({outputs}) on {self.device.id}>"


def _as_text(value: bytes) -> str | bytes:
    try:
        return value if b"\0" in value else value.decode()
    except UnicodeDecodeError:
        return value


def _unpickle(package: bytes, settings: Settings, declared: list[Forms]) -> Model:
    model = Model(read(package, custom_ops=settings.custom_ops), settings)
    for forms in declared:
        model._declare([shape for _, shape in forms])
    return model


def save(
    model: _core.Handle,
    path: FilePath,
    options: dict[str, Any],
    input_sets: Sequence[Forms] = (),
    targets: Sequence[str] = (),
    device: Device | None = None,
) -> None:
    """As `Model.save`, which the model need not be compiled for."""
    names = targets if isinstance(targets, str) else ",".join(targets)
    forms = [form for forms in input_sets for form in forms]
    devices = [device._handle] if device else []
    _core.model_save(model, os.fsencode(path), options, forms, names or None, *devices)


def read(
    source: Source,
    method: str | None = None,
    data: FilePath | Sequence[FilePath] = (),
    custom_ops: Sequence[CustomOp] = (),
) -> _core.Handle:
    """The first half of `load`: a model that is not yet compiled."""
    paths = tuple(map(os.fsencode, [data] if isinstance(data, str | os.PathLike) else data))
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.model_load(bytes(source), False, method, paths, for_library(custom_ops))
    # Only a program that has imported PyTorch can have one of its objects.
    if isinstance(source, getattr(sys.modules.get("torch.export"), "ExportedProgram", ())):
        if method not in (None, "forward") or paths or custom_ops:
            raise UsageError("an exported program takes no other method, data or custom_ops")
        from .torch import _exported

        return _exported.read(source)
    if os.fsdecode(source).endswith(".pt2"):
        raise ModelError(
            f"{os.fsdecode(source)}: reading a .pt2 file can run code that it holds; if you trust "
            "it, call ingot.load(torch.export.load(path))"
        )
    try:
        return _core.model_load(os.fsencode(source), True, method, paths, for_library(custom_ops))
    except FileError as error:
        if os.path.exists(source):
            raise
        raise MissingFileError(str(error)) from None


def load(
    source: Source,
    device: Device | str = "auto",
    *,
    precision: Precision = "model",
    fp32_nodes: str | Sequence[str] = (),
    seed: int | None = None,
    max_iterations: int | None = None,
    method: str | None = None,
    data: FilePath | Sequence[FilePath] = (),
    custom_ops: Sequence[CustomOp] = (),
) -> Model:
    """Loads an .onnx, .pte, .tflite or .ingot model from a path or from bytes, and compiles it.

    It also takes what `torch.export.export` returns, and copies its weights.

    With the "f16" precision, floats are stored as float16 and matmuls use tensor cores. Inputs and
    outputs keep the model's types, as do the nodes and operators that `fp32_nodes` names. `method`
    picks a .pte file's method or a .tflite file's signature, and `data` names the former's .ptd
    files. Random operators draw new numbers in each call, and a `seed` makes that sequence of calls
    repeatable. A loop with no trip count fails after `max_iterations`, which is 100,000 by default.
    `custom_ops` are `GraphOp`s and `HostOp`s, for operators that Ingot lacks.
    """
    custom_ops = tuple(custom_ops)
    handle = read(source, method, data, custom_ops)
    names = (fp32_nodes,) if isinstance(fp32_nodes, str) else tuple(fp32_nodes)
    seed = None if seed is None else check_seed(seed)
    if max_iterations is not None and not 0 < operator.index(max_iterations) < 2**63:
        raise ValueError(f"max_iterations must be from 1 to 2**63 - 1, not {max_iterations}")
    settings = Settings(
        device,
        precision,
        fp32_nodes=names,
        seed=seed,
        max_iterations=max_iterations,
        custom_ops=custom_ops,
    )
    return Model(handle, settings)
