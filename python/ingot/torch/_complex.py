"""Rewrites the complex tensors inside a graph as their real and imaginary parts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten


# These three take and give a complex tensor as `torch.view_as_real` shows it.
def real_to_complex(x: Tensor, *rest: Any) -> Tensor:
    return torch.view_as_real(aten._fft_r2c(x, *rest))


def complex_to_real(x: Tensor, *rest: Any) -> Any:
    return aten._fft_c2r(torch.view_as_complex(x.contiguous()), *rest)


def complex_to_complex(x: Tensor, *rest: Any) -> Tensor:
    return torch.view_as_real(aten._fft_c2c(torch.view_as_complex(x.contiguous()), *rest))


TRANSFORMS: dict[Any, str] = {
    real_to_complex: "aten::_fft_r2c.out",
    complex_to_real: "aten::_fft_c2r.out",
    complex_to_complex: "aten::_fft_c2c.out",
}
# Operators that do the same to each part, and whose only complex argument is the first.
_LINEAR = {aten.alias, aten.cat, aten.clone, aten.cumsum, aten.expand, aten.flip, aten.gather,
           aten.index, aten.index_select, aten.mean, aten.neg, aten.permute, aten.repeat,
           aten.roll, aten.select, aten.slice, aten.squeeze, aten.sum, aten.t,
           aten.transpose, aten.unfold, aten.unsqueeze}  # fmt: skip


@dataclasses.dataclass
class _Parts:
    """Each is a node, or a number if the whole was one."""

    real: Any
    imaginary: Any
    joined: fx.Node | None = None


def _is_complex(x: Any) -> bool:
    value = x.meta.get("val") if isinstance(x, fx.Node) else x
    if isinstance(value, list | tuple):
        return any(map(_is_complex, value))
    return isinstance(value, complex) or (isinstance(value, Tensor) and value.is_complex())


class _Rewriter:
    """Adds the nodes that replace `node` just before it."""

    def __init__(self, node: fx.Node, known: dict[fx.Node, _Parts]) -> None:
        self.node, self.known = node, known

    def call(self, op: Callable[..., Any], *args: Any, **named: Any) -> fx.Node:
        with self.node.graph.inserting_before(self.node):
            made = self.node.graph.call_function(op, args, named)
        values = fx.map_arg(args, lambda source: source.meta["val"])
        made.meta = self.node.meta | {"val": op(*values, **named)}
        return made

    def parts(self, x: Any) -> _Parts:
        if isinstance(x, int | float | complex):
            return _Parts(x.real, x.imag)
        if not isinstance(x.meta["val"], Tensor):
            return _Parts(x, 0)
        return self.known.get(x) or _Parts(x, self.call(aten.full_like.default, x, 0))

    def each(self, op: Any, *operands: Any, rest: Any = (), **named: Any) -> _Parts:
        """`op` of the operands' real parts, and of their imaginary ones."""
        split = [[*map(self.parts, x)] if isinstance(x, list) else self.parts(x) for x in operands]

        def on(part: str) -> fx.Node:
            own = fx.node.map_aggregate(split, lambda z: getattr(z, part))
            return self.call(op, *own, *rest, **named)

        return _Parts(on("real"), on("imaginary"))

    def split(self, x: fx.Node) -> _Parts:
        real, imaginary = (self.call(aten.select.int, x, -1, part) for part in (0, 1))
        return _Parts(real, imaginary, x)

    def join(self, x: fx.Node) -> fx.Node:
        z = self.parts(x)
        if z.joined:
            return z.joined
        columns = [self.call(aten.unsqueeze.default, part, -1) for part in (z.real, z.imaginary)]
        return self.call(aten.cat.default, columns, -1)

    def conjugate(self, x: Any) -> _Parts:
        z = self.parts(x)
        return _Parts(z.real, self.call(aten.mul.Tensor, z.imaginary, -1))

    def product(self, op: Any, x: _Parts, y: _Parts) -> _Parts:
        a, b, c, d = x.real, x.imaginary, y.real, y.imaginary
        real = self.call(aten.sub.Tensor, self.call(op, a, c), self.call(op, b, d))
        return _Parts(real, self.call(aten.add.Tensor, self.call(op, a, d), self.call(op, b, c)))

    def multiply(self, x: Any, y: Any) -> _Parts:
        if not _is_complex(y):
            return self.each(aten.mul.Tensor, x, rest=[y])
        return self.product(aten.mul.Tensor, self.parts(x), self.parts(y))

    def squared_size(self, x: fx.Node) -> Any:
        return self.product(aten.mul.Tensor, self.parts(x), self.conjugate(x)).real

    def divide(self, x: Any, y: Any) -> _Parts:
        if isinstance(y, complex):
            return self.multiply(x, 1 / y if y else complex("nan"))
        z = self.parts(x)
        if _is_complex(y):
            z, y = self.product(aten.mul.Tensor, z, self.conjugate(y)), self.squared_size(y)
        return _Parts(*(self.call(aten.div.Tensor, part, y) for part in (z.real, z.imaginary)))  # type: ignore[arg-type]

    def polar(self, size: fx.Node, angle: fx.Node) -> _Parts:
        real, imaginary = (self.call(op, angle) for op in (aten.cos.default, aten.sin.default))
        return _Parts(*(self.call(aten.mul.Tensor, size, part) for part in (real, imaginary)))

    def exponential(self, x: fx.Node) -> _Parts:
        z = self.parts(x)
        return self.polar(self.call(aten.exp.default, z.real), z.imaginary)

    def angle(self, x: fx.Node) -> fx.Node:
        z = self.parts(x)
        return self.call(aten.atan2.default, z.imaginary, z.real)

    def pair(self, real: fx.Node, imaginary: fx.Node) -> _Parts:
        """Adding the other's zeros broadcasts each part."""
        x, y = self.parts(real), self.parts(imaginary)
        real = self.call(aten.add.Tensor, x.real, y.imaginary)
        return _Parts(real, self.call(aten.sub.Tensor, y.real, x.imaginary))

    def convert(self, x: fx.Node) -> Any:
        dtype = self.node.meta["val"].dtype
        z = self.each(aten._to_copy.default, x, dtype=dtype.to_real())
        return z if dtype.is_complex else z.real

    def where(self, condition: fx.Node, x: fx.Node, y: fx.Node) -> _Parts:
        a, b = self.parts(x), self.parts(y)
        real = self.call(aten.where.self, condition, a.real, b.real)
        return _Parts(real, self.call(aten.where.self, condition, a.imaginary, b.imaginary))


_Rule = Callable[..., Any]
_RULES: dict[Any, _Rule] = {
    aten._fft_r2c: lambda r, *args: r.split(r.call(real_to_complex, *args)),
    aten._fft_c2r: lambda r, x, *rest: r.call(complex_to_real, r.join(x), *rest),
    aten._fft_c2c: lambda r, x, *rest: r.split(r.call(complex_to_complex, r.join(x), *rest)),
    aten.view_as_real: _Rewriter.join,
    aten.view_as_complex: _Rewriter.split,
    aten.complex: _Rewriter.pair,
    aten.polar: _Rewriter.polar,
    aten.exp: _Rewriter.exponential,
    aten.angle: _Rewriter.angle,
    aten.abs: lambda r, x: r.call(aten.sqrt.default, r.squared_size(x)),
    aten.mul: _Rewriter.multiply,
    aten.div: _Rewriter.divide,
    aten.where: _Rewriter.where,
    aten.add: lambda r, x, y: r.each(aten.add.Tensor, x, y),
    aten.sub: lambda r, x, y: r.each(aten.sub.Tensor, x, y),
    aten.rsub: lambda r, x, y: r.each(aten.sub.Tensor, y, x),
    aten.sym_size: lambda r, x, axis: r.call(aten.sym_size.int, r.parts(x).real, axis),
    aten.constant_pad_nd: lambda r, x, pads, *_: r.each(r.node.target, x, rest=[pads]),
    **dict.fromkeys((aten.mm, aten.bmm), lambda r, *x: r.product(r.node.target, *map(r.parts, x))),
    **dict.fromkeys((aten._conj, aten._conj_physical, aten.conj_physical), _Rewriter.conjugate),
    **dict.fromkeys(
        (aten._to_copy, torch.ops.prims.convert_element_type), lambda r, x, *_: r.convert(x)
    ),
    # A part's strides are not those of the whole, so a view of it may have to copy.
    **dict.fromkeys(
        (aten.view, aten._unsafe_view),
        lambda r, x, to: r.each(aten.view_copy.default, x, rest=[to]),
    ),
    **dict.fromkeys(_LINEAR, lambda r, x, *rest: r.each(r.node.target, x, rest=rest)),
}


def _rule_for(node: fx.Node) -> _Rule | None:
    packet = getattr(node.target, "overloadpacket", None)
    options = {name for name, x in node.kwargs.items() if x is not None} - {"memory_format"}
    if packet is aten._to_copy:
        source, result = node.all_input_nodes[0].meta["val"], node.meta["val"]
        is_plain = source.device == result.device and result.dtype != torch.bool
        return _RULES[packet] if is_plain else None
    # A fill or a factor other than the default would need rules of its own.
    has_more = packet is aten.constant_pad_nd and any(node.args[2:])
    has_more |= packet in (aten.add, aten.sub, aten.rsub) and len(node.args) > 2
    return None if options or has_more or node.target is aten.view.dtype else _RULES.get(packet)


def split_complex_tensors(module: fx.GraphModule) -> None:
    """It changes nothing unless it can remove them all, so none may be an input or a result."""
    graph = module.graph
    nodes = [n for n in graph.nodes if _is_complex([n, *n.all_input_nodes])]
    checks = [n for n in nodes if n.target is aten._assert_tensor_metadata.default]
    rules = {node: _rule_for(node) for node in nodes if node not in checks}
    if not rules or not all(rules.values()):
        return
    known: dict[fx.Node, _Parts] = {}
    for node, rule in rules.items():
        assert rule
        result = rule(_Rewriter(node, known), *node.args)
        if isinstance(result, _Parts):
            known[node] = result
            continue
        # The copy has the strides that later nodes expect.
        if isinstance(node.meta["val"], Tensor):
            result = _Rewriter(node, known).call(aten.clone.default, result)
            result.meta["val"] = node.meta["val"]
        node.replace_all_uses_with(result)
    for node in reversed(nodes):
        graph.erase_node(node)
    module.recompile()
