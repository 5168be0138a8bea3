"""Times the kernels that memory bandwidth bounds, beside the rate at which the device copies.

The cases are built side by side, each in a process. Then each is timed alone. Wall time runs from
submission to the end of the wait, and kernel time is from the device's own timestamps.
"""

import argparse
import dataclasses
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import built  # noqa: F401
import ingot
import numpy as np
from command import TOLERANCE, CommandError, relative_error
from onnx import helper
from peers import PeerProcess, median_ms
from report import markdown

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))

from support import Net

PERIOD = 1_000_003  # a prime, so that rows of repeated data still differ
SAMPLED_ROWS = 64
PROFILE_RUNS = 9
BLOCK = 32
ROW_LENGTHS = (128, 768, 1023, 4096, 32768, 65536)
VOCABULARIES = (50257, 128256)
MATRIX = (8192, 28672)
TORCH_COPY, COPY, F16_MATVEC = "copy, PyTorch", "copy", "matrix-vector, fp16"


@dataclasses.dataclass(frozen=True)
class Case:
    net: Net
    output: str
    weight_bytes: int
    expected: Callable[[np.ndarray], np.ndarray]  # the given rows of the output, in float64


def uniform(*shape: int, low: float = -1, high: float = 1, dtype: Any = np.float16) -> np.ndarray:
    """Repeating a million values is far quicker than drawing half a billion."""
    values = np.random.default_rng(shape).uniform(low, high, PERIOD)
    return np.resize(values.astype(dtype), shape)


def over_rows(
    width: int, size: int, build: Callable[..., str], reference: Callable[..., Any]
) -> Case:
    net, x = Net(), uniform(max(1, size // 2 // width), width, low=-3, high=3)
    return Case(net, build(net, net.input(x)), 0, lambda rows: reference(x[rows].astype(float)))


def copy(size: int) -> Case:
    """A negation, since the planner would remove a plain copy."""
    return over_rows(4096, size, lambda net, x: net.Neg(x), np.negative)


def chain(size: int) -> Case:
    def build(net: Net, x: str) -> str:
        scaled = net.Add(net.Mul(x, np.float16(0.5)), np.float16(0.25))
        return str(net.Add(net.Mul(net.Sigmoid(scaled), scaled), x))

    return over_rows(4096, size, build, lambda x: (y := x / 2 + 0.25) / (1 + np.exp(-y)) + x)


def softmax(width: int, size: int) -> Case:
    def reference(x: np.ndarray) -> Any:
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    return over_rows(width, size, lambda net, x: net.Softmax(x), reference)


def layer_norm(width: int, size: int) -> Case:
    scale, bias = uniform(2, width)

    def reference(x: np.ndarray) -> Any:
        centred = x - x.mean(1, keepdims=True)
        return centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + bias

    return over_rows(width, size, lambda net, x: net.LayerNormalization(x, scale, bias), reference)


def matrix_vector(bits: int, size: int) -> Case:
    """Less than the default size takes rows off the matrix."""
    height, width = max(SAMPLED_ROWS, min(MATRIX[0], MATRIX[0] * size >> 30)), MATRIX[1]
    net, x = Net(), uniform(1, width)
    if bits == 16:
        weights = uniform(height, width)
        output = net.Gemm(net.input(x), weights, transB=1)
        return Case(net, output, weights.nbytes, lambda rows: weights[rows] @ x.T.astype(float))
    blocks = width // BLOCK
    packed = uniform(height, blocks, BLOCK * bits // 8, low=0, high=256, dtype=np.uint8)
    scales = uniform(height, blocks, low=0.5 / 2**bits, high=2 / 2**bits)
    attributes = {"K": width, "N": height, "bits": bits, "block_size": BLOCK}
    output = net.MatMulNBits(net.input(x), packed, scales, domain="com.microsoft", **attributes)

    def expected(rows: np.ndarray) -> Any:
        codes = packed[rows] if bits == 8 else np.stack([packed[rows] & 15, packed[rows] >> 4], -1)
        centred = codes.reshape(len(rows), blocks, BLOCK) - 2.0 ** (bits - 1)
        return (centred * scales[rows, :, None]).reshape(len(rows), width) @ x.T.astype(float)

    return Case(net, output, packed.nbytes + scales.nbytes, expected)


CASES: dict[str, Callable[[int], Case]] = {
    COPY: copy,
    "element-wise chain": chain,
    **{
        f"softmax, rows of {width}": partial(softmax, width) for width in ROW_LENGTHS + VOCABULARIES
    },
    **{f"layer norm, rows of {width}": partial(layer_norm, width) for width in ROW_LENGTHS},
    F16_MATVEC: partial(matrix_vector, 16),
    "matrix-vector, int8": partial(matrix_vector, 8),
    "matrix-vector, 4-bit": partial(matrix_vector, 4),
}


def load(case: Case, device: ingot.Device) -> ingot.Runner:
    net, result = case.net, helper.make_empty_tensor_value_info(case.output)
    graph = helper.make_graph(net.nodes, "case", net.inputs, [result], net.initializers)
    opsets = [helper.make_opsetid("", net.opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return ingot.load(model.SerializeToString(), device, precision="f16").runner()


def serve_ingot(case: Case, device: ingot.Device) -> None:
    runner = load(case, device)
    (output,) = runner.run(case.net.feeds)
    output = output.T if case.weight_bytes else output
    rows = np.linspace(0, len(output) - 1, SAMPLED_ROWS).astype(int)
    error = relative_error(output[rows], case.expected(rows))
    moved = case.weight_bytes + output.nbytes + sum(x.nbytes for x in case.net.feeds.values())
    name = device.info.name
    print(json.dumps({"error": error, "bytes": moved, "device": name}), flush=True)

    def kernel_ms() -> float:
        return sum(kernel.microseconds for kernel in runner.plan(profile=True).kernels) / 1e3

    wall = median_ms(lambda: runner.run(outputs=()), int(input()))
    kernel = statistics.median(kernel_ms() for _ in range(PROFILE_RUNS))
    print(json.dumps({"wall_ms": wall, "kernel_ms": kernel}), flush=True)


def serve_torch(size: int) -> None:
    import torch

    if not torch.cuda.is_available():
        print(json.dumps({"failure": "PyTorch finds no CUDA device"}), flush=True)
        return
    source = torch.rand(size // 2, device="cuda", dtype=torch.float16)
    target = torch.empty_like(source)
    error = float(not torch.equal(target.copy_(source), source))
    name = torch.cuda.get_device_name()
    print(json.dumps({"error": error, "bytes": 2 * size, "device": name}), flush=True)

    def kernel_ms() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        target.copy_(source)  # keeps the device busy while the timed copy is launched
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    wall = median_ms(lambda: (target.copy_(source), torch.cuda.synchronize()), int(input()))
    kernel = statistics.median(kernel_ms() for _ in range(PROFILE_RUNS))
    print(json.dumps({"wall_ms": wall, "kernel_ms": kernel}), flush=True)


def table(results: dict[str, dict[str, Any]]) -> str:
    columns = {"case": list(results), "error": [f"{r['error']:.1e}" for r in results.values()]}
    for clock in ("wall", "kernel"):
        times = {name: result[f"{clock}_ms"] for name, result in results.items()}
        rates = {name: results[name]["bytes"] / ms / 1e6 for name, ms in times.items()}
        best_copy = max(rates.get(TORCH_COPY, 0), rates.get(COPY, 0))
        columns[f"{clock} time, ms"] = [f"{ms:.3f}" for ms in times.values()]
        columns[f"{clock}, GB/s"] = [
            f"{rate:.0f}" + (f" ({rate / best_copy:.0%})" if best_copy else "")
            for rate in rates.values()
        ]
        columns[f"{clock}, against fp16"] = [
            f"{times[F16_MATVEC] / ms:.2f}x" if "vector" in name and F16_MATVEC in times else ""
            for name, ms in times.items()
        ]
    legend = "Rates count bytes read and written. In brackets: the share of the faster copy's rate."
    devices = ", ".join({result["device"] for result in results.values()})
    return f"{markdown(columns)}\n\n{legend}\n{devices}"


def measure(options: argparse.Namespace) -> int:
    names = [n for n in (TORCH_COPY, *CASES) if any(part in n for part in options.cases)]
    words = ["--device", options.device, "--megabytes", str(options.megabytes), "--serve"]
    options.work.mkdir(parents=True, exist_ok=True)
    logs = {name: options.work / f"bandwidth.{index}.log" for index, name in enumerate(names)}
    processes = {name: PeerProcess("bandwidth.py", [*words, name], logs[name]) for name in names}
    checks: dict[str, dict[str, Any]] = {}
    results: dict[str, dict[str, Any]] = {}

    def check(name: str) -> None:
        report = processes[name].read(options.timeout)
        if not report["error"] <= TOLERANCE["f16"]:
            raise CommandError(f"the error is {report['error']:.2e}")
        checks[name] = report

    def time(name: str) -> None:
        results[name] = checks[name] | processes[name].measure(options.runs, options.timeout)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))

    for action, pending in ((check, processes), (time, checks)):
        for name in pending:
            try:
                action(name)
            except CommandError as error:
                print(f"{name} did not run: {error}", flush=True)
    if results:
        print(table(results))
    return 0 if set(names) - {TORCH_COPY} <= set(results) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=[""], help="only those whose names contain one of these")
    add("--device", default="vulkan")
    add(
        "--megabytes", type=int, default=1024, help="of float16 input; less shortens the matrix too"
    )
    add("--runs", type=int, default=50)
    add("--timeout", type=float, default=300, help="seconds to build the cases, or to time one")
    add("--work", type=Path, default=Path(__file__).parent.parent / "build", help="for the logs")
    add("--json", type=Path, help="write the results here too")
    add("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.serve:
        return measure(options)
    if options.serve == TORCH_COPY:
        serve_torch(options.megabytes << 20)
    else:
        serve_ingot(
            CASES[options.serve](options.megabytes << 20), ingot.Device(options.device, cache=False)
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
