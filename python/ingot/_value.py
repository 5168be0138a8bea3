"""The tensors of a graph that is being built."""

from typing import TYPE_CHECKING, Any

from ._signature import ValueInfo

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._graph import Graph


def _arithmetic(
    method: str,
) -> "tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]":
    """An operator and its reflection."""

    def forward(self: "Value", other: Any) -> Any:
        return getattr(self.graph, method)(self, other)

    def reflected(self: "Value", other: Any) -> Any:
        return getattr(self.graph, method)(other, self)

    return forward, reflected


class Value:
    """It has a type and a shape, but no elements. Python's arithmetic on it adds operators."""

    # So that `array * value` comes here, and NumPy does not loop over the array.
    __array_ufunc__ = None

    def __init__(self, graph: "Graph", id: int, info: ValueInfo) -> None:
        self.graph, self._id = graph, id
        self.name, self.dtype, self.shape = info.name, info.dtype, info.shape

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("sub")
    __mul__, __rmul__ = _arithmetic("mul")
    __truediv__, __rtruediv__ = _arithmetic("div")
    __pow__, __rpow__ = _arithmetic("pow")
    __matmul__, __rmatmul__ = _arithmetic("matmul")

    def __neg__(self) -> "Value":
        return self.graph.onnx("Neg", self)

    def __repr__(self) -> str:
        return f"<ingot.Value {self.name!r}: {self.dtype}{list(self.shape or ())}>"
