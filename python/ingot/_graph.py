"""Building a model by calls, and asking how it will fuse."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._arrays import dtype_of, type_code
from ._device import Device, Precision, as_device
from ._errors import CancelledError, DeviceError, Error, OutOfMemoryError
from ._model import Model, Settings
from ._operators import Operators, Request, Use
from ._signature import value_info
from ._tensor import as_array
from ._value import Value


@dataclasses.dataclass(frozen=True)
class Answer:
    """True for a yes. A no has its reason."""

    reason: str | None

    def __bool__(self) -> bool:
        return self.reason is None


class _Question(Operators[Answer, Answer]):
    def __init__(self, graph: "Graph", question: str) -> None:
        self._graph, self._question = graph, question

    def _apply(self, request: Request) -> Answer:
        arguments = self._graph._resolve(request.arguments)
        try:
            self._graph._ask(self._question, request, arguments)
        except (CancelledError, DeviceError, OutOfMemoryError):
            raise
        except Error as error:
            return Answer(str(error))
        return Answer(None)


class Graph(Operators[Value, tuple[Value, ...]]):
    """A model under construction, for one device and precision.

    With `one_kernel`, an operator or an output that would need a second kernel raises
    `NotFusedError`. A call that raises leaves the graph as it was.
    """

    def __init__(
        self,
        device: Device | str = "auto",
        *,
        precision: Precision = "model",
        one_kernel: bool = False,
    ) -> None:
        self._create(Settings(device, precision), one_kernel)

    def _create(self, settings: Settings, one_kernel: bool) -> None:
        self._settings = dataclasses.replace(settings, splits_sums=not one_kernel)
        self.device = as_device(settings.device)
        self._handle = _core.graph_create(self.device._handle, self._settings.options(), one_kernel)
        self._lock = threading.RLock()

    @classmethod
    def _borrow(cls, handle: _core.Handle) -> "Graph":
        """The graph that the library lends to a custom operator. It serves any device."""
        graph = cls.__new__(cls)
        graph.device = Device("cpu", threads=1)
        graph._settings, graph._handle = Settings(graph.device, "model"), handle
        graph._lock = threading.RLock()
        return graph

    @property
    def supports(self) -> Operators[Answer, Answer]:
        """`graph.supports.matmul(a, b)` says whether the device can run that."""
        return _Question(self, "support")

    @property
    def fuses(self) -> Operators[Answer, Answer]:
        """`graph.fuses.relu(x)` says whether that would join the kernel that produces `x`."""
        return _Question(self, "fusion")

    def input(
        self,
        name: str | None,
        shape: Sequence[int | str | None],
        dtype: DTypeLike = np.float32,
        *,
        example: Sequence[int] | None = None,
    ) -> Value:
        """A dynamic dimension is a name, or None. If operators will need particular sizes there,
        such as the sum of two others, `example` is the shape of an input that works."""
        extents = [-1 if n is None or isinstance(n, str) else n for n in shape]
        names = tuple(n if isinstance(n, str) else "" for n in shape)
        return self._values(_core.graph_input, name, type_code(dtype), extents, names, example)[0]

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Value:
        """Copies the value. Python's numbers take `dtype`, or else NumPy's default type."""
        wanted = None if dtype is None else dtype_of(type_code(dtype))
        array = as_array(value, wanted, "the constant")
        return self._values(_core.graph_constant, np.asarray(array, wanted))[0]

    def output(self, value: Value, name: str | None = None) -> None:
        with self._lock:
            _core.graph_output(self._handle, name, self._resolve((Use(value),))[0])

    def compile(self) -> Model:
        """Compiles what the outputs need. The graph can go on growing."""
        with self._lock:
            return Model(_core.graph_to_model(self._handle), self._settings)

    def _values(self, function: Any, *arguments: Any) -> list[Value]:
        with self._lock:
            results = function(self._handle, *arguments) or ()
        return [Value(self, id, value_info(*fields)) for id, fields in results]

    def _resolve(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Replaces each operand with an id, making constants of those that are not values."""
        flat = [x for item in arguments for x in (item if isinstance(item, tuple) else (item,))]
        operands = [x.operand for x in flat if isinstance(x, Use) and not x.has_own_type]
        values = [operand for operand in operands if isinstance(operand, Value)]

        def resolve(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(resolve, item))
            if not isinstance(item, Use):
                return item
            if item.operand is None:
                return 0
            if isinstance(item.operand, Value):
                return item.operand._id
            dtype = values[0].dtype if values and not item.has_own_type else None
            array = as_array(item.operand, dtype, "the operand")
            return self._values(_core.graph_constant, array)[0]._id

        return tuple(map(resolve, arguments))

    def _ask(self, question: str, request: Request, arguments: tuple[Any, ...]) -> list[Value]:
        count = request.result_count or 1
        return self._values(
            _core.graph_ask, question, request.name, arguments, request.options, count
        )

    def _apply(self, request: Request) -> Any:
        values = self._ask("add", request, self._resolve(request.arguments))
        return tuple(values) if request.result_count else values[0]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a graph cannot be pickled; pickle the model that it compiles to")
