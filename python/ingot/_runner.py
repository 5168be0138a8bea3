"""Runners: state, runs that do not block, memory and plans."""

import dataclasses
import enum
import functools
import operator
import os
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from . import _core
from ._arrays import Array
from ._device import Device, FilePath
from ._errors import UsageError
from ._signature import Inputs, Key, Outputs, Runnable, Values, choose_act
from ._tensor import Tensor, as_array
from ._tuning import Progress, Tuning, as_tuning


class Action(enum.IntEnum):
    """What `_core.runner_act` does once it has set the inputs."""

    ONLY_SET = 0
    RUN = 1
    SUBMIT = 2
    PREPARE = 3
    PROFILE = 4
    WAIT = 5
    RUN_ONCE = 6


@dataclasses.dataclass(frozen=True)
class Memory:
    """A runner's bytes, on the host and the device together. Weights are the model's."""

    current: int
    peak: int
    idle: int
    cap: int
    allocations: int
    plans: int


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One dispatch. The fields are those of `ingot_kernel_info`."""

    node_names: list[str]
    node_ops: list[str]
    name: str
    schedule: str
    bytes: int
    flops: int
    microseconds: float
    is_split_sum: bool = False
    sources: list[int] = dataclasses.field(default_factory=list)
    has_spill_count: bool = False
    spills: int = 0
    instructions: int = 0
    compile_milliseconds: float = dataclasses.field(default=0.0, compare=False)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a run is carried out. The fields are those of `ingot_plan_info`."""

    kernels: list[Kernel] = dataclasses.field(repr=False)
    host_nodes: list[str]
    dispatches: int
    split_sums: int
    segments: int
    pipelines: int
    plans: int
    weight_bytes: int
    io_bytes: int
    scratch_bytes: int
    state_bytes: int
    state_copied_bytes: int
    tuned_dispatches: int
    live_scratch_bytes: int
    stored_pipelines: int = 0


def _describe_plan(runner: _core.Handle) -> Plan:
    fields, host_nodes, kernels = _core.runner_plan(runner)
    described = [
        Kernel(names, ops, sources=sources, **rest) for rest, names, ops, sources in kernels
    ]
    return Plan(described, host_nodes, **fields)


def check_seed(seed: int) -> int:
    seed = operator.index(seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"a seed must be from 0 to 2**64 - 1, not {seed}")
    return seed


class _Turn:
    """Lends a runner's handle to one thread, and refuses a second."""

    def __init__(self, handle: _core.Handle, kind: str = "runner") -> None:
        self._handle, self._lock, self._kind = handle, threading.Lock(), kind

    def __enter__(self) -> _core.Handle:
        if not self._lock.acquire(blocking=False):
            otherwise = ", or call the model" if self._kind == "runner" else ""
            raise UsageError(
                f"another thread is using this {self._kind}; give each thread its own{otherwise}"
            )
        return self._handle

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


class Runner(Runnable):
    """One line of runs, with its own inputs, state and memory. `Model.runner` makes one.

    An input keeps its value, on the device, and may then be left out. An array is copied when it is
    given, and a `Tensor` is read by each run. A runner belongs to one thread at a time.
    """

    def __init__(self, handle: _core.Handle, device: Device, *values: Values) -> None:
        self._turn = _Turn(handle)
        self._inputs, self._outputs, self._states = values
        self.device = device
        self._convert = functools.partial(self._inputs.operand, device, False)
        self._runner_act = choose_act(self._inputs, self._outputs, False)

    def _act(self, runner: _core.Handle, inputs: Inputs, action: Action) -> None:
        self._runner_act(runner, action, self._inputs.arrange(inputs), self._convert, (), False)

    def _run(self, inputs: tuple[Any, ...], outputs: tuple[int, ...], resident: bool) -> list[Any]:
        with self._turn as runner:
            return self._runner_act(runner, Action.RUN, inputs, self._convert, outputs, resident)

    def set_inputs(self, inputs: Inputs) -> None:
        with self._turn as runner:
            self._act(runner, inputs, Action.ONLY_SET)

    def bind_output(self, output: Key, tensor: Tensor | None) -> None:
        """Later runs write the output into the tensor. None undoes that."""
        handle = None if tensor is None else tensor._handle
        with self._turn as runner:
            _core.runner_bind_output(runner, self._outputs.index(output), handle)

    # ---- Runs that do not block ----

    def submit(self, inputs: Inputs = ()) -> None:
        """Starts a run. On a GPU it returns at once."""
        with self._turn as runner:
            self._act(runner, inputs, Action.SUBMIT)

    def poll(self) -> bool:
        """Whether the submitted run has finished. If it failed, this raises."""
        with self._turn as runner:
            return _core.runner_poll(runner)

    def wait(self, outputs: Sequence[Key] | None = None, *, resident: bool = False) -> Outputs:
        """Waits for the latest run, and returns its outputs."""
        indices = self._outputs.select(outputs)
        with self._turn as runner:
            results = self._runner_act(runner, Action.WAIT, (), self._convert, indices, resident)
        return self._name(results, indices, resident)

    def _output(self, output: Key, *, resident: bool = False) -> Any:
        """An output of the latest run. Unlike `wait`, a resident one lets that run go on."""
        indices = self._outputs.select([output])
        with self._turn as runner:
            results = self._runner_act(
                runner, Action.ONLY_SET, (), self._convert, indices, resident
            )
        return self._name(results, indices, resident)[0]

    # ---- State ----

    def get_state(self, state: Key) -> Array:
        with self._turn as runner:
            return _core.runner_get_state(runner, self._states.index(state))

    def set_state(self, state: Key, value: Any) -> None:
        index = self._states.index(state)
        array = as_array(value, self._states.infos[index].dtype, self._states.labels[index])
        with self._turn as runner:
            _core.runner_set_state(runner, index, array)

    def link(self, output: Key, input: Key) -> None:
        """After each run, the output becomes the input's value without leaving the device."""
        with self._turn as runner:
            _core.runner_link(runner, self._outputs.index(output), self._inputs.index(input))

    def link_cache(self, capacity: int = 0) -> int:
        """Links a KV cache's `present` outputs to its `past` inputs, and returns how many.

        `capacity` is the sequence length to allocate for at first.
        """
        with self._turn as runner:
            return _core.runner_link_cache(runner, {"capacity": capacity})

    def reset(self) -> None:
        """Gives states and linked inputs the values that they started with."""
        with self._turn as runner:
            _core.runner_reset(runner)

    def seed(self, seed: int) -> None:
        """Restarts the random operators: the runs that follow draw the same for the same seed."""
        with self._turn as runner:
            _core.runner_seed(runner, check_seed(seed))

    # ---- Memory and plans ----

    @property
    def memory(self) -> Memory:
        with self._turn as runner:
            return Memory(**_core.runner_memory(runner))

    def set_memory_cap(self, bytes: int) -> None:
        """A call that would take the runner past it raises `LimitError`. 0 means no cap."""
        with self._turn as runner:
            _core.runner_set_memory_cap(runner, bytes)

    def trim(self) -> None:
        """Frees scratch and idle memory. Inputs and state stay."""
        with self._turn as runner:
            _core.runner_trim(runner)

    def plan(self, inputs: Inputs = (), *, profile: bool = False) -> Plan:
        """Plans and compiles for the inputs. `profile` also runs once, timing each kernel."""
        with self._turn as runner:
            self._act(runner, inputs, Action.PROFILE if profile else Action.PREPARE)
            return _describe_plan(runner)

    def _prepare(self, inputs: Inputs = ()) -> None:
        """As `plan`, without the time that describing the plan takes."""
        with self._turn as runner:
            self._act(runner, inputs, Action.PREPARE)

    @property
    def _last_plan(self) -> Plan:
        """The plan of the latest run or `plan` call. Reading it plans nothing for the next run."""
        with self._turn as runner:
            return _describe_plan(runner)

    def _dump(self, folder: FilePath) -> None:
        """Writes the code of the latest plan's kernels."""
        with self._turn as runner:
            _core.runner_dump(runner, os.fsencode(folder))

    def tune(
        self, inputs: Inputs = (), *, seconds: float = 60, progress: Progress | None = None
    ) -> Tuning:
        """Searches for the fastest GPU kernels for the inputs' shapes. The model then uses them.

        `progress` is called before each round, and ends the search if it returns False.
        """
        with self._turn as runner:
            self._act(runner, inputs, Action.ONLY_SET)
            return as_tuning(
                _core.runner_tune(
                    runner, seconds, lambda now: progress and progress(as_tuning(now))
                )
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a runner cannot be pickled; pickle its model")
