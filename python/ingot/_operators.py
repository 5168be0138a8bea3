"""The operators of graph.h, written once for all three of a graph's questions."""

import abc
import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar, get_args, overload

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import type_code
from ._errors import UsageError, choose
from ._tensor import as_array

Result = TypeVar("Result")
Results = TypeVar("Results")  # for operators that have several
Operand = Any  # a Value; or an array or numbers, which become a constant
Pair = int | Sequence[int]
Combining = Literal["overwrite", "add", "mul", "min", "max"]
Layout = Literal["nchw", "nhwc"]
_SAME_EXTENT = -2
Activation = Literal["relu", "leaky_relu", "elu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu",
                     "hard_swish", "softplus", "mish"]  # fmt: skip

# In the order of ingot_arithmetic and of ingot_attribute_kind, from 1.
_ARITHMETIC = ("add", "sub", "mul", "div", "pow", "min", "max")
_INTS, _FLOATS, _STRINGS, _INT, _FLOAT, _STRING, _TENSOR = range(1, 8)


@dataclasses.dataclass(frozen=True)
class Use:
    """Marks an argument as a tensor. Python's numbers take the type of the first `Value`, unless
    the operand has a type of its own, as indices do."""

    operand: Operand
    has_own_type: bool = False


@dataclasses.dataclass(frozen=True)
class Request:
    """An ingot_op_ call: its name, its arguments in order, and the fields of its options."""

    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    result_count: int | None = None  # with a number, the results come as a tuple


def _repeat(setting: Pair, count: int) -> tuple[int, ...]:
    """One number serves every side, and a pair serves both ends of each axis."""
    given = tuple(np.ravel(setting).tolist())
    return given * (count // len(given)) if len(given) in (1, 2) else given


def _layout(layout: Layout) -> int:
    return choose("layout", layout, get_args(Layout))


def _combining(combining: Combining) -> int:
    return choose("combining", combining, get_args(Combining))


def _index(indices: Operand) -> Use:
    return Use(indices, has_own_type=True)


def _sliding(strides: Pair, padding: Pair, dilations: Pair, layout: Layout) -> dict[str, Any]:
    return {
        "strides": tuple(_nonzero("a stride", x) for x in _repeat(strides, 2)),
        "padding": _repeat(padding, 4),
        "dilations": tuple(_nonzero("a dilation", x) for x in _repeat(dilations, 2)),
        "layout": _layout(layout),
    }


def _nonzero(setting: str, value: float) -> float:
    """To the C library a zero means the default, which is not what a Python caller would mean."""
    if value == 0:
        raise UsageError(f"{setting} cannot be 0")
    return value


def _is_integers(operand: Operand) -> bool:
    if isinstance(operand, list | tuple):
        return all(map(_is_integers, operand))
    return isinstance(operand, int)


def _attribute(name: str, value: Any) -> tuple[str, int, tuple[Any, ...]]:
    """As its name, its kind and its items."""
    if hasattr(value, "__dlpack__"):
        return name, _TENSOR, (as_array(value, None, f"attribute {name!r}"),)
    is_list = isinstance(value, list | tuple)
    items = tuple(value) if is_list else (value,)
    kinds = (_INTS, _FLOATS, _STRINGS) if is_list else (_INT, _FLOAT, _STRING)
    for kind, accepted in zip(kinds, (numbers.Integral, numbers.Real, str), strict=True):
        if all(isinstance(item, accepted) for item in items):
            return name, kind, items
    raise UsageError(f"attribute {name!r} is {value!r}, but must be numbers, text or an array")


class Operators(abc.ABC, Generic[Result, Results]):
    """On a `Graph` each of these adds an operator and returns its `Value`. On `Graph.supports` and
    `Graph.fuses` it returns an `Answer`. An operand is a `Value`, an array or numbers."""

    @abc.abstractmethod
    def _apply(self, request: Request) -> Any: ...

    def _op(self, name: str, /, *arguments: Any, **options: Any) -> Result:
        result: Result = self._apply(Request(name, arguments, options))
        return result

    def _several(self, count: int, name: str, /, *arguments: Any, **options: Any) -> Results:
        results: Results = self._apply(Request(name, arguments, options, count))
        return results

    # ---- Matmuls and attention ----

    def matmul(
        self,
        lhs: Operand,
        rhs: Operand,
        *,
        adj_lhs: bool = False,
        adj_rhs: bool = False,
        m0: int = 0,
        n0: int = 0,
        k0: int = 0,
    ) -> Result:
        """As `np.matmul`. A GPU's work item computes `m0` by `n0` results in steps of `k0`."""
        return self._op(
            "matmul", Use(lhs), Use(rhs), adj_lhs=adj_lhs, adj_rhs=adj_rhs, m0=m0, n0=n0, k0=k0
        )

    def attention(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        mask: Operand = None,
        *,
        scale: float | None = None,
        softcap: float = 0,
        is_causal: bool = False,
    ) -> Result:
        """Over [batch, heads, length, width]. The mask is bool, or is added to the scores."""
        tensors = Use(query), Use(key), Use(value), Use(mask, _is_integers(mask))
        scale = 0 if scale is None else _nonzero("scale", scale)
        return self._op("attention", *tensors, scale=scale, softcap=softcap, is_causal=is_causal)

    # ---- Images. Padding is one number, (height, width) or (top, left, bottom, right). ----

    def conv2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand = None,
        *,
        strides: Pair = 1,
        padding: Pair = 0,
        dilations: Pair = 1,
        groups: int = 1,
        layout: Layout = "nchw",
    ) -> Result:
        """The weights are [filters, C / groups, H, W], or [filters, H, W, C / groups] for NHWC."""
        options = _sliding(strides, padding, dilations, layout)
        options.update(groups=_nonzero("groups", groups))
        return self._op("conv2d", Use(x), Use(weights), Use(bias), **options)

    def depthwise_conv2d(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand = None,
        *,
        strides: Pair = 1,
        padding: Pair = 0,
        dilations: Pair = 1,
        layout: Layout = "nchw",
    ) -> Result:
        """The weights are [C * M, 1, H, W], or [1, H, W, C * M] for NHWC."""
        options = _sliding(strides, padding, dilations, layout)
        return self._op("depthwise_conv2d", Use(x), Use(weights), Use(bias), **options)

    def pool2d(
        self,
        pooling: Literal["max", "average"],
        x: Operand,
        window: Pair = 0,
        *,
        strides: Pair = 1,
        padding: Pair = 0,
        dilations: Pair = 1,
        ceil_mode: bool = False,
        counts_padding: bool = False,
        layout: Layout = "nchw",
    ) -> Result:
        """A window of 0 is the whole axis."""
        options = _sliding(strides, padding, dilations, layout)
        options.update(
            window=_repeat(window, 2), ceil_mode=ceil_mode, counts_padding=counts_padding
        )
        return self._op(
            "pool2d", choose("pooling", pooling, ("max", "average"), 1), Use(x), **options
        )

    def resize2d(
        self,
        x: Operand,
        height: int,
        width: int,
        *,
        interpolation: Literal["nearest", "linear", "cubic"] = "nearest",
        sampling: Literal["centers", "top_left", "corners"] = "centers",
        layout: Layout = "nchw",
    ) -> Result:
        options = {
            "interpolation": choose("interpolation", interpolation, ("nearest", "linear", "cubic")),
            "sampling": choose("sampling", sampling, ("centers", "top_left", "corners")),
        }
        return self._op("resize2d", Use(x), height, width, layout=_layout(layout), **options)

    # ---- Softmax and norms ----

    def softmax(self, x: Operand, axis: int = -1, *, beta: float = 1, log: bool = False) -> Result:
        return self._op("softmax", Use(x), axis, beta=_nonzero("beta", beta), is_log=log)

    def _norm(self, name: str, epsilon: float, layout: Layout, *arguments: Any) -> Result:
        return self._op(
            name, *arguments, epsilon=_nonzero("epsilon", epsilon), layout=_layout(layout)
        )

    def layer_norm(
        self,
        x: Operand,
        scale: Operand = None,
        bias: Operand = None,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
    ) -> Result:
        """Over the axes from `axis` on."""
        return self._norm("layer_norm", epsilon, "nchw", Use(x), Use(scale), Use(bias), axis)

    def rms_norm(
        self, x: Operand, scale: Operand = None, *, axis: int = -1, epsilon: float = 1e-5
    ) -> Result:
        return self._norm("rms_norm", epsilon, "nchw", Use(x), Use(scale), axis)

    def group_norm(
        self,
        x: Operand,
        scale: Operand = None,
        bias: Operand = None,
        *,
        groups: int,
        epsilon: float = 1e-5,
        layout: Layout = "nchw",
    ) -> Result:
        """0 groups means one for each channel: an instance norm."""
        return self._norm("group_norm", epsilon, layout, Use(x), Use(scale), Use(bias), groups)

    def batch_norm(
        self,
        x: Operand,
        scale: Operand,
        bias: Operand,
        mean: Operand,
        variance: Operand,
        *,
        epsilon: float = 1e-5,
        layout: Layout = "nchw",
    ) -> Result:
        return self._norm(
            "batch_norm", epsilon, layout, *map(Use, (x, scale, bias, mean, variance))
        )

    # ---- Element-wise, with NumPy's broadcasting ----

    def _binary(self, arithmetic: str, a: Operand, b: Operand) -> Result:
        return self._op(
            "binary", choose("the arithmetic", arithmetic, _ARITHMETIC, 1), Use(a), Use(b)
        )

    def add(self, a: Operand, b: Operand) -> Result:
        return self._binary("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Result:
        return self._binary("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Result:
        return self._binary("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Result:
        return self._binary("div", a, b)

    def pow(self, a: Operand, b: Operand) -> Result:
        return self._binary("pow", a, b)

    def minimum(self, a: Operand, b: Operand) -> Result:
        return self._binary("min", a, b)

    def maximum(self, a: Operand, b: Operand) -> Result:
        return self._binary("max", a, b)

    def activation(self, kind: Activation, x: Operand, *, alpha: float | None = None) -> Result:
        """`alpha` is for "leaky_relu", where it defaults to 0.01, and "elu", where to 1."""
        code = choose("the activation", kind, get_args(Activation), 1)
        alpha = 0 if alpha is None else _nonzero("alpha", alpha)
        return self._op("activation", code, Use(x), alpha=alpha)

    def relu(self, x: Operand) -> Result:
        return self.activation("relu", x)

    def clamp(self, x: Operand, low: float = -math.inf, high: float = math.inf) -> Result:
        return self._op("clamp", Use(x), low, high)

    def cast(self, x: Operand, dtype: DTypeLike) -> Result:
        return self._op("cast", Use(x), type_code(dtype))

    # ---- Moving elements ----

    def reshape(self, x: Operand, shape: Sequence[int | str | None]) -> Result:
        """One extent may be -1. A dynamic one, as in `x.shape`, must stay on its own axis."""
        own = getattr(x, "shape", None) or ()
        extents = []
        for axis, n in enumerate(shape):
            if n is not None and not isinstance(n, str):
                extents.append(n)
            elif axis < len(own) and own[axis] == n:
                extents.append(_SAME_EXTENT)
            else:
                raise UsageError(
                    f"axis {axis} of {list(own)} is not the dynamic dimension {n!r}; "
                    "use -1, or give the ONNX Reshape a computed shape"
                )
        return self._op("reshape", Use(x), tuple(extents))

    def transpose(self, x: Operand, permutation: Sequence[int]) -> Result:
        return self._op("transpose", Use(x), tuple(permutation))

    def gather(self, x: Operand, indices: Operand, axis: int = 0) -> Result:
        """As `np.take`."""
        return self._op("gather", Use(x), _index(indices), axis)

    # ---- Indexing, as PyTorch's operators of these names ----

    def index_select(self, x: Operand, indices: Operand, axis: int = 0) -> Result:
        return self._op("index_select", Use(x), _index(indices), axis)

    def gather_elements(self, x: Operand, indices: Operand, axis: int = 0) -> Result:
        """As `torch.gather`."""
        return self._op("gather_elements", Use(x), _index(indices), axis)

    def embedding(self, table: Operand, indices: Operand, *, zeros_at: int | None = None) -> Result:
        """The index `zeros_at` gives zeros in the place of its row."""
        if zeros_at == -1:  # which the C library takes for no row at all
            raise UsageError("zeros_at cannot be -1; give the last row's number")
        options = {} if zeros_at is None else {"zeroes_padding": True, "padding_idx": zeros_at}
        return self._op("embedding", Use(table), _index(indices), **options)

    def index(self, x: Operand, indices: Sequence[Operand]) -> Result:
        """`x[indices[0], indices[1], ...]`, where None takes an axis whole."""
        return self._op("index", Use(x), tuple(map(_index, indices)))

    def index_put(
        self,
        x: Operand,
        indices: Sequence[Operand],
        values: Operand,
        *,
        combining: Combining = "overwrite",
    ) -> Result:
        """`x` with `x[indices[0], indices[1], ...] = values`."""
        uses = tuple(map(_index, indices))
        return self._op("index_put", Use(x), uses, Use(values), combining=_combining(combining))

    def scatter(
        self,
        x: Operand,
        indices: Operand,
        updates: Operand,
        axis: int = 0,
        *,
        combining: Combining = "overwrite",
    ) -> Result:
        """The reverse of `gather_elements`. With "add" it is `scatter_add`."""
        tensors = Use(x), _index(indices), Use(updates)
        return self._op("scatter", *tensors, axis, combining=_combining(combining))

    def slice_scatter(
        self, x: Operand, updates: Operand, axis: int, start: int, end: int, step: int = 1
    ) -> Result:
        return self._op("slice_scatter", Use(x), Use(updates), axis, start, end, step)

    def select_scatter(self, x: Operand, updates: Operand, axis: int, index: int) -> Result:
        return self._op("select_scatter", Use(x), Use(updates), axis, index)

    # ---- Scans and sorts ----

    def cumsum(self, x: Operand, axis: int) -> Result:
        return self._op("cumsum", Use(x), axis)

    def sort(
        self, x: Operand, axis: int = -1, *, descending: bool = False, count: int | None = None
    ) -> Results:
        """The sorted values and their indices. A `count` keeps only the first, as top-k does."""
        kept = 0 if count is None else _nonzero("count", count)
        return self._several(2, "sort", Use(x), axis, is_descending=descending, count=kept)

    def nonzero(self, x: Operand, capacity: int) -> Results:
        """The coordinates, as [capacity, rank] with -1 in spare rows, and how many there are."""
        return self._several(2, "nonzero", Use(x), capacity)

    # ---- Any ONNX operator ----

    @overload
    def onnx(
        self,
        name: str,
        /,
        *operands: Operand,
        results: None = None,
        opset: int = 0,
        **attributes: Any,
    ) -> Result: ...
    @overload
    def onnx(
        self, name: str, /, *operands: Operand, results: int, opset: int = 0, **attributes: Any
    ) -> Results: ...
    def onnx(
        self,
        name: str,
        /,
        *operands: Operand,
        results: int | None = None,
        opset: int = 0,
        **attributes: Any,
    ) -> Any:
        """By its name, such as "Erf". None leaves an operand out, and Python's integers are int64.

        With a number of `results`, a graph returns a tuple of values.
        """
        uses = tuple(Use(x, has_own_type=_is_integers(x)) for x in operands)
        triples = tuple(_attribute(*item) for item in attributes.items())
        if results is None:
            return self._op("onnx", name, uses, triples, opset=opset)
        count = _nonzero("results", results)
        return self._several(results, "onnx", name, uses, triples, opset=opset, result_count=count)
