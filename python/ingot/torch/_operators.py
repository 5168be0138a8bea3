"""Which of Ingot's ATen operators a node of an FX graph calls.

Ingot knows them as ExecuTorch does: by their `out` overloads, with a view as its `_copy` form.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true as known

from .. import _core
from .._arrays import type_code
from ._complex import TRANSFORMS

aten = torch.ops.aten

NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float, bool)
TYPE_CODES = {
    getattr(torch, name): type_code(name)
    for name in ("float32", "float16", "bfloat16", "float64", "bool", "int8", "uint8", "int16",
                 "uint16", "int32", "uint32", "int64", "uint64")
}  # fmt: skip


class Operator(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None  # which of the node's arguments it takes; None for all
    results: int | None = None  # how many of the node's results it gives; None for all


_ON_NUMBERS = {
    **{getattr(operator, name): name for name in
       ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg",
        "eq", "ne", "lt", "le", "gt", "ge")},
    **{getattr(torch, name): name for name in
       ("sym_float", "sym_int", "sym_max", "sym_min", "sym_not", "sym_ite")},
    math.ceil: "ceil", math.trunc: "trunc", round: "round",
}  # fmt: skip
_ARITHMETIC = {target: f"executorch_prim::{name}.Scalar" for target, name in _ON_NUMBERS.items()}
_ARITHMETIC |= {
    operator.and_: "aten::logical_and.out",
    operator.or_: "aten::logical_or.out",
    operator.pow: "aten::pow.Tensor_Tensor_out",
    math.floor: "aten::floor.out",
    torch._sym_sqrt: "aten::sqrt.out",
}

# Arguments that only say what the result's type is or where it lies.
_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format"}
_SAME_AS = {aten._unsafe_view.default: aten.view.default,
            aten._unsafe_index.Tensor: aten.index.Tensor,
            aten._unsafe_index_put.default: aten.index_put.default}  # fmt: skip
# PyTorch has chosen one of its own kernels by the time that the graph arrives.
ATTENTION = {
    aten.scaled_dot_product_attention.default: "attn_mask",
    aten._scaled_dot_product_flash_attention_for_cpu.default: "attn_mask",
    aten._scaled_dot_product_flash_attention.default: "attn_mask",
    aten._scaled_dot_product_efficient_attention.default: "attn_bias",
    aten._scaled_dot_product_cudnn_attention.default: "attn_bias",
}
ASSERTIONS = {aten._assert_scalar.default, aten._assert_async.default, aten._assert_async.msg,
              aten._assert_tensor_metadata.default, aten.sym_constrain_range.default,
              aten.sym_constrain_range_for_size.default}  # fmt: skip


def _inputs_of(op: OpOverload) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in op._schema.arguments if not a.is_out]


def _stands_for(candidate: OpOverload, op: OpOverload) -> bool:
    taken = _inputs_of(candidate)
    return taken == [a for a in _inputs_of(op) if a in taken or a[0] not in _TENSOR_OPTIONS]


def _spell(op: OpOverload) -> str:
    return f"{op._schema.name}.{op._schema.overload_name}".removesuffix(".")


@functools.cache
def find_operator(op: OpOverload) -> Operator | None:
    op = _SAME_AS.get(op, op)
    if op in ATTENTION:
        parameters = ("query", "key", "value", ATTENTION[op], "dropout_p", "is_causal", "scale")
        return Operator("aten::scaled_dot_product_attention", parameters, 1)
    if op is torch.ops.prims.convert_element_type.default:
        return Operator("aten::_to_copy.out", ("a",))
    if op._schema.is_mutable:
        return None
    namespace, name = op._schema.name.split("::")
    for spelling in name, f"{name}_copy":
        packet = getattr(getattr(torch.ops, namespace), spelling, None)
        for overload in packet.overloads() if packet else ():
            candidate = getattr(packet, overload)
            if _core.aten_has_operator(_spell(candidate)) and _stands_for(candidate, op):
                return Operator(_spell(candidate), tuple(a for a, _ in _inputs_of(candidate)))
    # ExecuTorch adds these two overloads itself.
    if op in (aten.upsample_nearest2d.vec, aten.upsample_bilinear2d.vec):
        return Operator(f"{_spell(op)}_out", tuple(a for a, _ in _inputs_of(op)))
    return None


def operator_of(node: fx.Node) -> Operator | None:
    if isinstance(node.target, OpOverload):
        return find_operator(node.target)
    if node.target in TRANSFORMS:
        return Operator(TRANSFORMS[node.target], None)
    if node.target in _ARITHMETIC and is_number(node):
        return Operator(_ARITHMETIC[node.target], None)
    return None


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """By name, with the defaults filled in."""
    declared = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {a.name: a.default_value for a in declared}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), NUMBERS)


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in memory, or None if the elements overlap or leave gaps."""
    order: list[int] = []
    stride: Any = 1
    left = list(range(tensor.ndim))
    while left:
        fits = [a for a in left if known(tensor.shape[a] == 1) or known(tensor.stride(a) == stride)]
        if not fits:
            return None
        order.insert(0, fits[-1])
        left.remove(fits[-1])
        stride = stride * tensor.shape[fits[-1]]
    return order


def _tensors_of(node: fx.Node) -> list[torch.Tensor]:
    values = [n.meta.get("val") for n in (node, *node.all_input_nodes)]
    flat = [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]
    return [x for x in flat if isinstance(x, torch.Tensor)]


def obstacle(node: fx.Node) -> str | None:
    """Why Ingot cannot run a call, if it cannot."""
    name = getattr(node.target, "__name__", str(node.target))
    for tensor in _tensors_of(node) if node.target not in ATTENTION else ():
        if tensor.dtype not in TYPE_CODES:
            return f"the type {tensor.dtype}"
        if tensor.layout != torch.strided:
            return f"the layout {tensor.layout}"
    if node.target is torch.ops.higher_order.cond:
        branches = (getattr(node.graph.owning_module, b.target) for b in node.args[1:3])  # type: ignore[union-attr]
        calls = (n for b in branches for n in b.graph.nodes if n.op == "call_function")
        inner = (obstacle(n) for n in calls if n.target not in ASSERTIONS)
        return next(filter(None, inner), None)
    if node.target is operator.getitem or node.target is torch.sym_sum:
        return None
    found = operator_of(node)
    if not found:
        return str(node.target) if isinstance(node.target, OpOverload) else name
    if node.target in ATTENTION:
        if arguments_of(node)["dropout_p"]:
            return "attention with dropout"
        if any(u.target is operator.getitem and u.args[1] != 0 and u.users for u in node.users):
            return f"the further results of {name}"
    if node.target is aten.as_strided.default:
        source = node.args[0].meta["val"]  # type: ignore[union-attr]
        if memory_order(source) is None or source.storage_offset() != 0:
            return "as_strided of a tensor that is not dense"
    return None
