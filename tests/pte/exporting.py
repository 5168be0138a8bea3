"""Exports a module with ExecuTorch, and records eager PyTorch's answers beside it.

This needs the packages of requirements.txt, in an environment of their own.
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
from executorch.backends.apple.mps import mps_preprocess
from executorch.backends.apple.mps.operators.node_visitor import NodeVisitor
from executorch.backends.apple.mps.partition.mps_partitioner import MPSPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge
from executorch.exir.backend.backend_details import CompileSpec
from families import Function, Inputs
from torch import nn


@dataclasses.dataclass
class Case:
    module: nn.Module
    runs: Sequence[Inputs]  # the first is the exporter's example; buffers carry over between them
    route: str = "portable"  # or "mps", or "mps_fp16"
    dynamic: Inputs | None = None
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    other_methods: dict[str, nn.Module] = dataclasses.field(default_factory=dict)
    constant_methods: dict[str, Any] | None = None
    reference: nn.Module | None = None  # gives the answers, where the module cannot run
    preserved: Sequence[Any] = ()  # operators that the exporter must not decompose
    keeps_stale_ids: bool = False  # as the exporter does when left alone


@contextlib.contextmanager
def fresh_ids_for_each_partition() -> Iterator[None]:
    """The MPS exporter remembers its scalars' ids from one partition to the next."""
    original = mps_preprocess.get_node_visitors

    def forgetful(*arguments: Any) -> Any:
        NodeVisitor._tensor_to_id.clear()
        return original(*arguments)

    with mock.patch.object(mps_preprocess, "get_node_visitors", forgetful):
        yield


def to_program(case: Case) -> Any:
    dynamic = case.dynamic
    if dynamic and isinstance(case.module, Function):
        dynamic = (dynamic,)
    methods = {
        name: torch.export.export(module.eval(), case.runs[0], dynamic_shapes=dynamic)
        for name, module in ({"forward": case.module} | case.other_methods).items()
    }
    unchecked = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=list(case.preserved))
    edge = to_edge(methods, constant_methods=case.constant_methods, compile_config=unchecked)
    if case.route != "portable":
        specs = [CompileSpec("use_fp16", bytes([case.route == "mps_fp16"]))]
        specs += [] if case.keeps_stale_ids else [CompileSpec("fresh_ids", bytes([1]))]
        with contextlib.nullcontext() if case.keeps_stale_ids else fresh_ids_for_each_partition():
            edge = edge.to_backend(MPSPartitioner(specs))
    return edge.to_executorch(ExecutorchBackendConfig(**case.config))


def answers(case: Case) -> dict[str, Any]:
    """The arrays are named RUN/in/PLACE and RUN/out/NAME, in order."""
    module, arrays = case.reference or copy.deepcopy(case.module), {}
    for run, inputs in enumerate(case.runs):
        results = module.eval()(*inputs)
        if not isinstance(results, dict):
            results = dict(enumerate(results if isinstance(results, tuple) else (results,)))
        for kind, values in ("in", dict(enumerate(inputs))), ("out", results):
            for name, value in values.items():
                arrays[f"{run}/{kind}/{name}"] = np.asarray(value).copy(order="C")
    return arrays


@torch.no_grad()
def write(make_case: Callable[[], Case], path: Path) -> None:
    warnings.simplefilter("ignore")
    logging.getLogger().setLevel(logging.ERROR)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    case = make_case()
    expected, program = answers(case), to_program(case)
    for contents in program._tensor_data.values():
        path.with_suffix(".ptd").write_bytes(bytes(contents))
    path.write_bytes(program.buffer)
    np.savez_compressed(path.with_suffix(".npz"), **expected)


def write_each(cases: dict[str, Callable[[], Case]], names: Sequence[str], folder: Path) -> bool:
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
