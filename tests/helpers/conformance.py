"""Runs the tests that the onnx package installs, at their own tolerances, on each device.

A test is in scope unless it uses strings, or the operators for training or those in preview.
The run fails if a test that is not in
conformance_failures.py fails, if one that is there passes, if one crashes, or if too many compute
on the host.
"""

import argparse
import concurrent.futures as futures
import dataclasses
import json
import multiprocessing
import os
import re
import sys
from pathlib import Path

import checkout  # noqa: F401
import ingot
import numpy as np
import onnx
import onnx_manual
from conformance_failures import EXPECTED_FAILURES
from onnx import helper, numpy_helper
from support import ALL_TARGETS, DTYPES, Target, new_device

DATA = Path(os.environ.get("INGOT_ONNX_DATA", Path(onnx.__file__).parent / "backend/test/data"))
SUITES = ["node", "pytorch-converted", "pytorch-operator", "simple"]
TYPES = {helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in DTYPES}
DOMAINS = {"", "ai.onnx.ml"}
MOST_ON_THE_HOST = 0.05


@dataclasses.dataclass(frozen=True)
class Case:
    name: str  # with its suite in front, but for the node tests
    folder: Path
    operators: frozenset
    is_plain: bool = True  # it has only the default domain, and tensors of Ingot's own types

    @property
    def is_node_test(self):
        return "/" not in self.name


@dataclasses.dataclass(frozen=True)
class Outcome:
    failure: str = ""
    uses_host: bool = False
    has_crashed: bool = False


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def element_type(kind):
    inner = getattr(kind, kind.WhichOneof("value")).elem_type
    return inner if isinstance(inner, int) else element_type(inner)


def find_cases(data=DATA):
    for suite in SUITES:
        for path in sorted((data / suite).glob("*/model.onnx")):
            graph = onnx.load(path).graph
            nodes, values = list(nodes_of(graph)), [*graph.input, *graph.output]
            has_strings = any(element_type(x.type) == onnx.TensorProto.STRING for x in values)
            if not has_strings and {node.domain for node in nodes} <= DOMAINS:
                name = f"{suite}/{path.parent.name}".removeprefix("node/")
                is_plain = all(x.type.tensor_type.elem_type in TYPES for x in values)
                is_plain &= not any(node.domain for node in nodes)
                yield Case(name, path.parent, frozenset(node.op_type for node in nodes), is_plain)


def read_tensors(folder, kind):
    """For a plain case."""
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return read_values(folder, kind, [ingot.ValueInfo("", None, None)] * count)


def read_value(path, info):
    if info.is_optional:
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    if info.is_sequence:
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def read_values(folder, kind, infos):
    assert len(list(folder.glob(f"{kind}_*.pb"))) == len(infos)
    return [read_value(folder / f"{kind}_{i}.pb", info) for i, info in enumerate(infos)]


def compare(actual, expected, settings):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            compare(*pair, settings)
    elif expected is not None:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        relative = settings.get("rtol", 1e-3)
        if expected.dtype.name == "bfloat16":  # the suite's runner allows it two last places
            relative = max(relative, 2**-6)
        if expected.dtype.isbuiltin != 1:
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(actual, expected, relative, settings.get("atol", 1e-7))


def check_case(target, case):
    """Raises if it fails, and otherwise gives the nodes that computed on the host."""
    settings = case.folder / "data.json"
    settings = json.loads(settings.read_text()) if settings.exists() else {}
    runner = target.runner(case.folder / "model.onnx")
    runner.seed(0)  # or a case that expects NumPy's random numbers could pass by chance
    folders = sorted(case.folder.glob("test_data_set_*"))
    assert folders, "it has no data"
    for folder in folders:
        outputs = runner.run(read_values(folder, "input", runner._inputs.infos))
        compare(list(outputs), read_values(folder, "output", runner._outputs.infos), settings)
    return len(runner._last_plan.host_nodes)


def find_target(name):
    """One of the tests' targets, or any device."""
    return ALL_TARGETS.get(name, Target(name))


def try_case(device, case):
    try:
        return Outcome(uses_host=check_case(find_target(device), case) > 0)
    except (AssertionError, ingot.Error) as error:
        return Outcome(" ".join(str(error).split())[:300] or "the shape or the type is wrong")


def run_until_a_crash(device, cases, jobs):
    """In other processes, so that a crash is one test's failure."""
    with futures.ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        pending = {case: pool.submit(try_case, device, case) for case in cases}
        return {
            case: future.result()
            for case, future in pending.items()
            if not isinstance(future.exception(), futures.BrokenExecutor)
        }


def run_cases(device, cases, jobs):
    outcomes = {}
    while left := [case for case in cases if case not in outcomes]:
        outcomes |= run_until_a_crash(device, left, jobs)
        # Tests start in order, so whichever crashed is among the first that are left.
        for case in [case for case in left if case not in outcomes][:jobs]:
            crash = {case: Outcome("the process died", has_crashed=True)}
            outcomes |= run_until_a_crash(device, [case], 1) or crash
    return outcomes


def find_problems(outcomes):
    for case, outcome in outcomes.items():
        is_listed = case.name in EXPECTED_FAILURES
        if outcome.has_crashed or (outcome.failure and not is_listed):
            yield f"{case.name} fails: {outcome.failure}"
        elif is_listed and not outcome.failure:
            yield f"{case.name} passes: take it out of conformance_failures.py"


def tally(outcomes):
    """The node tests, then the others: how many pass, of how many, and how many use the host."""
    for is_node_test in True, False:
        part = [outcome for case, outcome in outcomes.items() if case.is_node_test == is_node_test]
        yield sum(not x.failure for x in part), len(part), sum(x.uses_host for x in part)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="cpu,vulkan,opencl", help="(default: %(default)s)")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder that holds node/")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 8))
    parser.add_argument("--only", default="", metavar="PATTERN", help="tests whose names match")
    parser.add_argument("--manual", type=Path, metavar="FILE", help="write the operator table")
    arguments = parser.parse_args()
    if arguments.only and arguments.manual:
        parser.error("the operator table needs every test: leave out --only or --manual")
    arguments.cases = [x for x in find_cases(arguments.data) if re.search(arguments.only, x.name)]
    if not arguments.cases:
        parser.error(f"there are no such tests in {arguments.data}")
    return arguments


def main():
    arguments = parse_arguments()
    runs, has_problems = [], False
    for device in arguments.devices.split(","):
        try:
            target = find_target(device)
            name = (opened := new_device(target.device, target.limits)).info.name
        except ingot.Error as error:
            sys.exit(str(error))
        del opened
        outcomes = run_cases(device, arguments.cases, arguments.jobs)
        (passed, total, on_host), others = tally(outcomes)
        problems = list(find_problems(outcomes))
        if not arguments.only and on_host > MOST_ON_THE_HOST * total:
            problems.append(f"more than {MOST_ON_THE_HOST:.0%} of the node tests use the host")
        print(*(f"{device}: {problem}\n" for problem in problems), sep="", end="")
        print(
            f"{device} ({name}): {passed} of {total} node tests pass, and {on_host} use the host;"
            f" {others[0]} of {others[1]} converted and simple models pass",
            flush=True,
        )
        runs.append(onnx_manual.Run(device, name, outcomes, list(tally(outcomes))))
        has_problems |= bool(problems)
    if arguments.manual:
        arguments.manual.write_text(onnx_manual.page(runs))
    return int(has_problems)


if __name__ == "__main__":
    sys.exit(main())
