"""From an FX graph of ATen calls to a model."""

import array
import operator
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx

from .. import _core
from .._errors import LimitError, UnsupportedError
from ._operators import (
    ASSERTIONS,
    NUMBERS,
    TYPE_CODES,
    arguments_of,
    is_number,
    memory_order,
    operator_of,
)

NONE = -1
MAX_RANK = 16
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64,
                 torch.SymBool: torch.bool, torch.SymInt: torch.int64,
                 torch.SymFloat: torch.float64}  # fmt: skip
_PACKINGS = {torch.bool: "?", torch.int64: "q", torch.float64: "d"}

Result = int | list[int]  # a value, or one for each of a node's results


def number_type(number: Any) -> torch.dtype:
    return _NUMBER_TYPES[type(number)]


def host_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A dense copy that the model can keep, whatever becomes of the original."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def _fixed(number: Any) -> Any:
    """A plain number if it has only one value, and otherwise None."""
    if isinstance(number, int | float):
        return number
    expression = number.node.expr
    return None if expression.free_symbols else number.node.pytype(expression)


def _ids(values: Iterable[int]) -> bytes:
    return array.array("i", values).tobytes()


class Translation:
    """Takes the inputs, then the states, and then anything else."""

    def __init__(self) -> None:
        self._values: list[tuple[str, int, Sequence[int], tuple[str, ...], int]] = []
        self._calls: list[tuple[str, str, bytes, int, str | None, bytes]] = []
        self._input_count = 0
        self._owned: list[object] = []
        self._literals: dict[tuple[torch.dtype, int, bytes], int] = {}
        self._axes: dict[Any, tuple[int, int]] = {}  # a value and an axis that has each size
        self.results: dict[fx.Node, Result] = {}

    # ---- Values ----

    def _add_value(self, name: str, code: int, shape: Sequence[Any], address: int = 0) -> int:
        if len(shape) > MAX_RANK:
            raise LimitError(f"{name} has rank {len(shape)}, past the limit of {MAX_RANK}")
        sizes = [_fixed(size) for size in shape]
        names = tuple(map(str, shape)) if None in sizes else ()
        self._values.append((name, code, [-1 if n is None else n for n in sizes], names, address))
        return len(self._values) - 1

    def _declare(self, name: str, example: Any) -> int:
        if not isinstance(example, torch.Tensor):
            return self._add_value(name, 0, ())
        if example.dtype not in TYPE_CODES:
            raise UnsupportedError(f"{name} has the type {example.dtype}, which Ingot lacks")
        return self._add_value(name, TYPE_CODES[example.dtype], example.shape)

    def input(self, name: str, example: Any) -> int:
        self._input_count += 1
        if isinstance(example, NUMBERS):
            return self._add_value(name, TYPE_CODES[number_type(example)], ())
        value = self._declare(name, example)
        for axis, size in enumerate(example.shape):
            if isinstance(size, torch.SymInt):
                self._axes.setdefault(size.node.expr, (value, axis))
        return value

    def constant(self, name: str, copy: torch.Tensor) -> int:
        """Also a state's first value. `copy` comes from `host_copy`."""
        value = self._declare(name, copy)
        memory = copy if copy.numel() else copy.new_empty(1)  # an address marks a constant
        self._owned.append(memory)
        self._values[value] = (*self._values[value][:4], memory.data_ptr())
        return value

    def _literal(self, numbers: Sequence[Any], rank: int) -> int:
        kinds = set(map(type, numbers))
        dtype = torch.float64 if float in kinds else torch.bool if kinds == {bool} else torch.int64
        if dtype == torch.int64 and not all(-(2**63) <= n < 2**63 for n in numbers):
            raise UnsupportedError(f"{max(numbers, key=abs)} does not fit in int64")
        key = dtype, rank, struct.pack(f"{len(numbers)}{_PACKINGS[dtype]}", *numbers)
        if key not in self._literals:
            memory = array.array("B", key[2] or bytes(1))
            self._owned.append(memory)
            shape, address = [len(numbers)] * rank, memory.buffer_info()[0]
            self._literals[key] = self._add_value("", TYPE_CODES[dtype], shape, address)
        return self._literals[key]

    def knows_size(self, number: Any) -> bool:
        return _fixed(number) is not None or number.node.expr in self._axes

    def size_from_inputs(self, number: Any) -> int:
        """A dynamic size as an input's extent, which Ingot follows without reading any tensor."""
        if _fixed(number) is not None:
            return self._literal([_fixed(number)], 0)
        value, axis = self._axes[number.node.expr]
        return self.call("aten::sym_size.int", "", [value, self._literal([axis], 0)], number)

    # ---- Calls ----

    def _add_call(
        self, op: str, name: str, operands: Sequence[int], results: Sequence[int],
        items: Sequence[int] = (), text: str | None = None,
    ) -> None:  # fmt: skip
        self._calls.append((op, name, _ids([*operands, *items]), len(items), text, _ids(results)))

    def call(self, op: str, name: str, operands: Sequence[int], example: Any) -> int:
        result = self._declare(name, example)
        self._add_call(op, name, operands, [result])
        return result

    def permute(self, value: int, order: Sequence[int]) -> int:
        if list(order) == sorted(order):
            return value
        name, code, shape, _, _ = self._values[value]
        self._values.append((name, code, [shape[axis] for axis in order], (), 0))
        result = len(self._values) - 1
        self._add_call("aten::permute_copy.out", "", [value, self._literal(order, 1)], [result])
        return result

    def bounded(self, value: int, bounds: Sequence[int], example: torch.Tensor) -> int:
        return self.call("prim::Bounded", "", [value, self._literal(bounds, 1)], example)

    def operand(self, argument: Any) -> int:
        if isinstance(argument, fx.Node):
            return self.results[argument]  # type: ignore[return-value]
        if isinstance(argument, complex):
            raise UnsupportedError("Ingot has no complex numbers")
        if isinstance(argument, int | float):
            return self._literal([argument], 0)
        if not isinstance(argument, list | tuple):
            return NONE  # None, or what the result's declaration says already, such as a dtype
        if not any(isinstance(item, fx.Node) for item in argument):
            return self._literal(argument, 1)
        result = self._add_value("", TYPE_CODES[torch.int64], [len(argument)])
        self._add_call("prim::ListConstruct", "", [NONE], [result], [*map(self.operand, argument)])
        return result

    def _add_operator(self, node: fx.Node) -> Result:
        found, example = operator_of(node), node.meta["val"]
        assert found, "the caller has asked `obstacle`"
        arguments: Sequence[Any] = node.args
        if found.parameters is not None:
            arguments = [*map(arguments_of(node).get, found.parameters)]
        operands, items, text = [], [], None
        for argument in arguments:
            if _is_tensor_list(argument):
                items, argument = [*map(self.operand, argument)], None
            text = argument if isinstance(argument, str) else text
            operands.append(self.operand(argument))
        if node.target is torch.ops.aten.as_strided.default:
            operands[0] = self.permute(operands[0], memory_order(arguments[0].meta["val"]) or [])
        has_several = isinstance(example, list | tuple)
        examples = example[: found.results] if has_several else [example]
        results = [self._declare(node.name, x) for x in examples]
        self._add_call(found.name, _name_of(node), operands, results, items, text)
        return results if has_several else results[0]

    def _add_cond(self, module: fx.GraphModule, node: fx.Node) -> Result:
        condition, *branches, operands = node.args
        results = [self._declare(node.name, x) for x in node.meta["val"]]
        self._add_call("prim::If", "", [self.operand(condition)], [])
        for branch, end in zip(branches, ("prim::Else", "prim::EndIf"), strict=True):
            inner = getattr(module, branch.target)  # type: ignore[union-attr]
            placeholders = inner.graph.find_nodes(op="placeholder")
            self.results.update(zip(placeholders, map(self.operand, operands), strict=True))  # type: ignore[arg-type]
            outputs = [*map(self.operand, self.add_graph(inner))]
            self._add_call(end, _name_of(node), outputs, results if end == "prim::EndIf" else [])
        return results

    def _add_node(self, module: fx.GraphModule, node: fx.Node) -> Result:
        if is_number(node) and _fixed(node.meta["val"]) is not None:
            return self._literal([_fixed(node.meta["val"])], 0)
        if node.target is operator.getitem:
            results = self.results[node.args[0]]  # type: ignore[index]
            return results[node.args[1]] if node.users else NONE  # type: ignore[index]
        if node.target is torch.ops.higher_order.cond:
            return self._add_cond(module, node)
        if node.target is torch.sym_sum:
            total, *rest = map(self.operand, node.args[0])  # type: ignore[arg-type]
            for term in rest:
                total = self.call("executorch_prim::add.Scalar", "", [total, term], 0)
            return total
        return self._add_operator(node)

    def add_graph(self, module: fx.GraphModule) -> Sequence[Any]:
        """Its placeholders must be in `results`. Returns what the graph does."""
        for node in module.graph.nodes:
            if node.op == "get_attr":
                attribute = operator.attrgetter(node.target)(module)
                if isinstance(attribute, torch.Tensor):
                    self.results[node] = self.constant(node.name, host_copy(attribute))
            elif node.op == "call_function" and node.target not in ASSERTIONS:
                self.results[node] = self._add_node(module, node)
        return module.graph.output_node().args[0]  # type: ignore[return-value]

    def finish(self, outputs: dict[str, int], new_states: Sequence[int] = ()) -> _core.Handle:
        return _core.aten_create_model(
            tuple(self._values),
            self._input_count,
            tuple(self._calls),
            self._owned,
            _ids([*outputs.values(), *new_states]),
            tuple(outputs),
        )


def _is_tensor_list(argument: Any) -> bool:
    return isinstance(argument, list | tuple) and any(
        isinstance(item, fx.Node) and not is_number(item) for item in argument
    )


def _name_of(node: fx.Node) -> str:
    """With the path of the module that it came from, which the user knows."""
    stack = node.meta.get("nn_module_stack")
    path = next(reversed(stack.values()))[0] if stack else ""
    path = path.removeprefix("L['self']").removeprefix(".")
    return f"{path}/{node.name}" if path else node.name
