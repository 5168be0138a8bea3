"""From torch.export's programs to models."""

import collections
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree

from .. import _core
from .._errors import ModelError, UnsupportedError
from ._complex import split_complex_tensors
from ._decompose import decompositions
from ._operators import ASSERTIONS, obstacle
from ._translate import Translation, host_copy

_NO_BOUND = 2**63 - 1


def _check_operators(program: torch.export.ExportedProgram) -> None:
    calls = (n for n in program.graph.nodes if n.op == "call_function")
    lacking = collections.Counter(obstacle(n) for n in calls if n.target not in ASSERTIONS)
    del lacking[None]
    if lacking:
        listed = (f"{what} ({n} node{'s' * (n != 1)})" for what, n in lacking.items())
        raise UnsupportedError(
            f"the exported program has unsupported operators: {', '.join(listed)}; "
            'torch.compile(backend="ingot") would leave those to PyTorch'
        )


def _upper_bound(program: torch.export.ExportedProgram, size: Any) -> int:
    limits = isinstance(size, torch.SymInt) and program.range_constraints.get(size.node.expr)
    return int(min(limits.upper, _NO_BOUND)) if limits else _NO_BOUND


def _output_names(program: torch.export.ExportedProgram) -> list[str]:
    """A dict's keys or a named tuple's fields, and otherwise output_0 and so on."""
    layout = program.call_spec.out_spec
    numbered = _pytree.tree_unflatten(list(range(layout.num_leaves)), layout)
    names = []
    for path, number in _pytree.tree_flatten_with_path(numbered)[0]:
        keys = [getattr(step, "key", getattr(step, "name", None)) for step in path]
        names.append(keys[0] if len(keys) == 1 and isinstance(keys[0], str) else f"output_{number}")
    return names


def read(exported: torch.export.ExportedProgram) -> _core.Handle:
    try:
        # An export is neither functional nor decomposed until it is asked to be.
        program = exported.run_decompositions(dict(decompositions()))
    except RuntimeError as error:
        raise ModelError(f"PyTorch cannot decompose the exported program: {error}") from error
    split_complex_tensors(program.graph_module)
    _check_operators(program)
    signature = program.graph_signature
    if changed := [
        s.target for s in signature.output_specs if s.kind == OutputKind.USER_INPUT_MUTATION
    ]:
        raise UnsupportedError(
            f"the exported program changes its input {changed[0]!r}; return the new value instead"
        )
    mutated = [s.target for s in signature.output_specs if s.kind != OutputKind.USER_OUTPUT]
    placeholders = program.graph.find_nodes(op="placeholder")
    given = [
        (node, spec)
        for node, spec in zip(placeholders, signature.input_specs, strict=True)
        if not isinstance(spec.arg, ConstantArgument)
    ]
    inputs = [node for node, spec in given if spec.kind == InputKind.USER_INPUT]
    held = [(node, spec.target) for node, spec in given if spec.kind != InputKind.USER_INPUT]
    states = [pair for name in mutated for pair in held if pair[1] == name]
    tensors = {**program.constants, **program.state_dict}

    translation = Translation()
    results: dict[torch.fx.Node, Any] = translation.results
    for node in inputs:
        results[node] = translation.input(node.name, node.meta["val"])
    for node, name in states + [(n, name) for n, name in held if n.users and name not in mutated]:
        tensor = tensors.get(name)
        if not isinstance(tensor, torch.Tensor) or tensor.is_meta:
            raise UnsupportedError(f"{name or node.name} of the exported program has no elements")
        results[node] = translation.constant(name, host_copy(tensor))
    # The exporter's assumptions hold only up to its bounds.
    for node in inputs:
        example = node.meta["val"]
        bounds = [_upper_bound(program, size) for size in getattr(example, "shape", ())]
        if any(bound != _NO_BOUND for bound in bounds):
            results[node] = translation.bounded(results[node], bounds, example)

    returned = translation.add_graph(program.graph_module)
    new_states, outputs = returned[: len(mutated)], returned[len(mutated) :]
    named = zip(_output_names(program), outputs, strict=True)
    values = {name: translation.operand(x) for name, x in named if x is not None}
    if not values:
        raise ModelError("the exported program returns no tensor")
    return translation.finish(values, [*map(translation.operand, new_states)])
