"""Dividing a graph between Ingot and PyTorch."""

import collections
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.multiprocessing.reductions import StorageWeakRef

from ._notices import notice
from ._operators import ASSERTIONS, ATTENTION, is_number, obstacle

aten = torch.ops.aten

MakeRegion = Callable[[fx.GraphModule, list[int], torch.device], Callable[..., Any]]


def _tensor_of(node: fx.Node) -> torch.Tensor | None:
    value = node.meta.get("val")
    first = value[0] if isinstance(value, list | tuple) and value else value
    return first if isinstance(first, torch.Tensor) else None


def _main_device(graph: fx.Graph) -> torch.device:
    devices = [x.device for x in map(_tensor_of, graph.nodes) if x is not None]
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


def _is_size(node: fx.Node) -> bool:
    """Arithmetic on sizes belongs to neither side: each repeats what it needs of it."""
    return (
        node.op == "call_function"
        and is_number(node)
        and node.target not in (aten._local_scalar_dense.default, operator.getitem)
        and not obstacle(node)
    )


def _shared_views(graph: fx.Graph) -> set[fx.Node]:
    """Views that the function returns, of an input or of another result. The caller may write to
    one and read the other, so they must stay views."""
    ends = [*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes]
    tensors = {n: x for n in ends if (x := _tensor_of(n)) is not None and x.layout == torch.strided}
    storages = {node: StorageWeakRef(x.untyped_storage()) for node, x in tensors.items()}
    counts = collections.Counter(storages.values())
    views = set()
    for node in (n for n, storage in storages.items() if counts[storage] > 1):
        while node.target is operator.getitem or getattr(node.target, "is_view", False):
            views.add(node)
            node = node.args[0]  # type: ignore[assignment]
    return {node for node in views if node.target is not operator.getitem}


def _is_work(node: fx.Node, device: torch.device) -> bool:
    """Unlike checks, numbers, and the small tensors that a GPU's graph keeps on the host."""
    if node.op != "call_function" or node.target in ASSERTIONS or is_number(node):
        return False
    tensor = _tensor_of(node)
    return tensor is None or tensor.device == device


def _choose_nodes(graph: fx.Graph, device: torch.device) -> set[fx.Node]:
    """The calls that Ingot runs. Says why it leaves any that do real work."""
    chosen: set[fx.Node] = set()
    reasons: dict[str, None] = {}
    views = _shared_views(graph)
    for node in graph.nodes:
        if node.target is operator.getitem:
            chosen |= {node} if node.args[0] in chosen else set()
        elif node in views or not _is_work(node, device):
            continue
        elif _draws(node):
            reasons["random numbers, which follow PyTorch's seed"] = None
        elif reason := obstacle(node):
            reasons[reason] = None
        else:
            chosen.add(node)
    if reasons:
        notice(", ".join(reasons))
    return chosen


def _draws(node: fx.Node) -> bool:
    """Attention has the tag for its dropout, which is an obstacle of its own."""
    tags = getattr(node.target, "tags", ())
    return torch.Tag.nondeterministic_seeded in tags and node.target not in ATTENTION


def _number_stages(graph: fx.Graph, chosen: set[fx.Node]) -> dict[fx.Node, int]:
    """Each node runs as early as it can: PyTorch's in even stages, and Ingot's in odd ones.
    PyTorch's keep their order, for their side effects."""
    stages: dict[fx.Node, int] = {}
    latest_in_pytorch = 0
    for node in graph.nodes:
        stage = max((stages[source] for source in node.all_input_nodes), default=0)
        if node in chosen:
            stage |= 1
        elif node.op in ("call_function", "output") and not _is_size(node):
            stage = latest_in_pytorch = max(stage + stage % 2, latest_in_pytorch)
        stages[node] = stage
    return stages


def _extract(
    module: fx.GraphModule, members: list[fx.Node], outputs: list[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """Some nodes as a graph of their own, and the nodes that give its arguments."""
    graph, inside = fx.Graph(), set(members)
    copies: dict[fx.Node, fx.Node] = {}
    arguments: list[fx.Node] = []

    def is_repeated(node: fx.Node) -> bool:
        return node.op == "get_attr" or (
            _is_size(node) and all(is_number(n) or n in inside for n in node.all_input_nodes)
        )

    def copy(node: fx.Node) -> fx.Node:
        if node in copies:
            return copies[node]
        if node in inside or is_repeated(node):
            copies[node] = graph.node_copy(node, copy)
            return copies[node]
        with (
            graph.inserting_after(copies[arguments[-1]]) if arguments else graph.inserting_before()
        ):
            copies[node] = graph.placeholder(node.name)
        copies[node].meta["val"] = node.meta["val"]
        arguments.append(node)
        return copies[node]

    for node in members:
        copy(node)
    graph.output([copies[node] for node in outputs])
    return fx.GraphModule(module, graph), arguments


def partition(module: fx.GraphModule, weights: set[int], make_region: MakeRegion) -> fx.GraphModule:
    """The same function, with each stage of Ingot's as one call. `weights` numbers arguments."""
    old = module.graph
    device = _main_device(old)
    chosen = _choose_nodes(old, device) if device.type != "meta" else set()
    stages = _number_stages(old, chosen)
    placeholders = old.find_nodes(op="placeholder")
    frozen = {
        node
        for node in map(placeholders.__getitem__, weights)
        if not is_number(node) and not free_symbols(node.meta["val"])
    }
    by_stage = collections.defaultdict(list)
    for node in old.nodes:
        if node in chosen or not _is_size(node):
            by_stage[stages[node]].append(node)

    # Later stages come first, since they decide which results an earlier one must give.
    regions = {}
    needed: set[fx.Node] = set()

    def need(node: fx.Node) -> None:
        if node not in needed:
            needed.add(node)
            for source in node.all_input_nodes if _is_size(node) else ():
                need(source)

    for stage in sorted(by_stage, reverse=True):
        sources = [source for node in by_stage[stage] for source in node.all_input_nodes]
        if stage % 2:
            outputs = [node for node in by_stage[stage] if node in needed]
            part, sources = _extract(module, by_stage[stage], outputs)
            regions[stage] = part, sources, outputs
        for source in sources if stage % 2 == 0 or outputs else ():
            need(source)

    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for stage in sorted(by_stage):
        if stage % 2 == 0:
            for node in by_stage[stage]:
                copy(node)
            continue
        part, sources, outputs = regions[stage]
        if outputs:
            region = make_region(part, [i for i, n in enumerate(sources) if n in frozen], device)
            call = graph.call_function(region, tuple(map(copy, sources)))
            for index, node in enumerate(outputs):
                copies[node] = graph.call_function(operator.getitem, (call, index))
    return fx.GraphModule(module, graph)
