"""Exports a module with ExecuTorch, and records the right answers beside it: eager PyTorch's, or
for XNNPACK those of ExecuTorch's own runtime.

This needs an environment of its own: that of requirements.txt for MPS, which later releases lack,
or that of requirements-current.txt.
"""

import contextlib
import copy
import dataclasses
import logging
import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import (
    EdgeCompileConfig,
    ExecutorchBackendConfig,
    to_edge,
    to_edge_transform_and_lower,
)
from executorch.exir.backend.backend_details import CompileSpec
from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted
from executorch.runtime import Runtime
from families import Function, Inputs
from torch import Tensor, nn


@dataclasses.dataclass
class Case:
    module: nn.Module
    runs: Sequence[Inputs]  # the first is the exporter's example; buffers carry over between them
    route: str = "portable"  # or "xnnpack", "mps" or "mps_fp16"
    dynamic: Inputs | None = None
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    other_methods: dict[str, nn.Module] = dataclasses.field(default_factory=dict)
    constant_methods: dict[str, Any] | None = None
    # Gives the answers, where the module cannot run. For XNNPACK it gives second ones, which are
    # named RUN/torch/NAME.
    reference: nn.Module | None = None
    preserved: Sequence[Any] = ()  # operators that the exporter must not decompose
    keeps_stale_ids: bool = False  # as the exporter does when left alone


@dataclasses.dataclass
class Exported:
    """A program that another tool has written."""

    buffer: bytes
    runs: Sequence[Inputs]


@contextlib.contextmanager
def fresh_ids_for_each_partition() -> Iterator[None]:
    """The MPS exporter remembers its scalars' ids from one partition to the next."""
    from executorch.backends.apple.mps import mps_preprocess
    from executorch.backends.apple.mps.operators.node_visitor import NodeVisitor

    original = mps_preprocess.get_node_visitors

    def forgetful(*arguments: Any) -> Any:
        NodeVisitor._tensor_to_id.clear()
        return original(*arguments)

    with mock.patch.object(mps_preprocess, "get_node_visitors", forgetful):
        yield


def capture(case: Case, module: nn.Module) -> torch.export.ExportedProgram:
    dynamic = case.dynamic
    if dynamic and isinstance(case.module, Function):
        dynamic = (dynamic,)
    is_captured = isinstance(module, torch.fx.GraphModule)  # and then it has no modes
    module = module if is_captured else module.eval()
    return torch.export.export(module, case.runs[0], dynamic_shapes=dynamic)


def lower_for_xnnpack(case: Case) -> Any:
    program = capture(case, case.module)
    if case.config.get("external_constants"):
        module = program.module()
        delegate_external_constants_pass_unlifted(module, lambda _: "weights")
        program = capture(case, module)
    return to_edge_transform_and_lower(
        program,
        partitioner=[XnnpackPartitioner()],
        constant_methods=case.constant_methods,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )


def to_program(case: Case) -> Any:
    if case.route == "xnnpack":
        return lower_for_xnnpack(case).to_executorch(ExecutorchBackendConfig(**case.config))
    methods = {
        name: capture(case, module)
        for name, module in ({"forward": case.module} | case.other_methods).items()
    }
    unchecked = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=list(case.preserved))
    edge = to_edge(methods, constant_methods=case.constant_methods, compile_config=unchecked)
    if case.route != "portable":
        from executorch.backends.apple.mps.partition.mps_partitioner import MPSPartitioner

        specs = [CompileSpec("use_fp16", bytes([case.route == "mps_fp16"]))]
        specs += [] if case.keeps_stale_ids else [CompileSpec("fresh_ids", bytes([1]))]
        with contextlib.nullcontext() if case.keeps_stale_ids else fresh_ids_for_each_partition():
            edge = edge.to_backend(MPSPartitioner(specs))
    return edge.to_executorch(ExecutorchBackendConfig(**case.config))


def answers(runs: Sequence[Inputs], forward: Callable[..., Any]) -> dict[str, Any]:
    """The arrays are named RUN/in/PLACE and RUN/out/NAME, in order."""
    arrays = {}
    for run, inputs in enumerate(runs):
        results = forward(*inputs)
        if not isinstance(results, dict):
            results = dict(enumerate(results if isinstance(results, tuple | list) else (results,)))
        for kind, values in ("in", dict(enumerate(inputs))), ("out", results):
            for name, value in values.items():
                is_bfloat16 = isinstance(value, Tensor) and value.dtype == torch.bfloat16
                value = value.float() if is_bfloat16 else value
                arrays[f"{run}/{kind}/{name}"] = np.asarray(value).copy(order="C")
    return arrays


def runtime_answers(runs: Sequence[Inputs], path: Path) -> dict[str, Any]:
    data = path.with_suffix(".ptd")
    if data.exists():  # only this older interface takes one
        from executorch.extension.pybindings.portable_lib import _load_for_executorch

        execute = _load_for_executorch(str(path), str(data)).forward
    else:
        execute = Runtime.get().load_program(path).load_method("forward").execute
    return answers(runs, lambda *inputs: execute(inputs))


def save(case: Case, path: Path) -> None:
    program = to_program(case)
    for contents in program._tensor_data.values():
        path.with_suffix(".ptd").write_bytes(bytes(contents))
    path.write_bytes(program.buffer)


@torch.no_grad()
def write(make_case: Callable[[], Case | Exported], path: Path) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    case = make_case()
    if isinstance(case, Exported):
        path.write_bytes(case.buffer)
        expected = runtime_answers(case.runs, path)
    elif case.route == "xnnpack":
        save(case, path)
        expected = runtime_answers(case.runs, path)
        if case.reference:
            second = answers(case.runs, case.reference).items()
            expected |= {k.replace("/out/", "/torch/"): x for k, x in second if "/out/" in k}
    else:
        expected = answers(case.runs, (case.reference or copy.deepcopy(case.module)).eval())
        save(case, path)
    np.savez_compressed(path.with_suffix(".npz"), **expected)


def write_each(cases: dict[str, Callable[[], Any]], names: Sequence[str], folder: Path) -> bool:
    """Each in a process of its own, since the exporter keeps state. False if any failed."""
    folder.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name in names or cases:
        path = folder / f"{name}.pte"
        child = multiprocessing.get_context("fork").Process(target=write, args=(cases[name], path))
        child.start()
        child.join()
        failures += child.exitcode != 0
        print(path, "FAILED" if child.exitcode else "", flush=True)
    return failures == 0
