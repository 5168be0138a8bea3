"""Quantises three of the benchmark models to int8 with ONNX Runtime's tools, and times them.

On the CPU the peer is ONNX Runtime, on whichever form of the model it runs fastest. On a GPU it is
the float model at Ingot's f16 precision. An error is the relative L2 distance from PyTorch's
float32 output. Ingot's may be at most 1.25 times that of ONNX Runtime on the same file.

    python bench/models.py FOLDER resnet50 mobilenet_v2 minilm_l6 --exporters dynamo [--batch 32]
    python bench/int8.py FOLDER [NAME...] [--devices cuda,vulkan] [--batch 32] [--threads 1]
"""

import argparse
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import built
import ingot
import numpy as np
import onnx
import onnxruntime
from command import Ingot, relative_error
from layout import MODELS, Export
from onnxruntime import quantization

FORMS = {
    "resnet50": ("uint8", "int8"),
    "mobilenet_v2": ("uint8", "int8"),
    "minilm_l6": ("dynamic", "uint8"),
}
MAX_ERROR_RATIO = 1.25
ROUNDS, CALLS = 15, 3
GPU_RUNS = 200

# Ingot's time for each form, the peer's time, and Ingot's first output for each form.
Measured = tuple[list[float], float, list[np.ndarray]]


def feeds_of(export: Export) -> dict[str, np.ndarray]:
    return {MODELS[export.name].input: np.load(export.input)}


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, export: Export) -> None:
        self.batches = iter([feeds_of(export)])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantized(export: Export, form: str) -> Path:
    """Weights are int8, with a scale for each channel. `form` is that of the activations."""
    path = export.path(f"{form}.onnx")
    if path.exists():
        return path
    logging.disable(logging.WARNING)
    model = onnx.load(export.model)
    del model.graph.value_info[:]
    options: dict[str, Any] = {"per_channel": True, "weight_type": quantization.QuantType.QInt8}
    if MODELS[export.name].input == "input_ids":  # as is usual, only the linear layers
        weights = {tensor.name for tensor in model.graph.initializer}
        layers = [n for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
        options["nodes_to_quantize"] = [node.name for node in layers]
        options["extra_options"] = {"OpTypesToExcludeOutputQuantization": ["MatMul"]}
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, **options)
    else:
        kind = quantization.QuantType.QUInt8 if form == "uint8" else quantization.QuantType.QInt8
        calibration = Calibration(export)
        quantization.quantize_static(model, path, calibration, activation_type=kind, **options)
    return path


def peer_of(path: Path, threads: int) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def error_of(export: Export, output: np.ndarray) -> float:
    return relative_error(output, np.load(next(iter(export.expected.values()))))


def median_ms(runs: list[Callable[[], object]], clock: Callable[[], float]) -> list[float]:
    """The runs take turns, so that a busy spell of the machine slows them all."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, taken in zip(runs, times, strict=True):
            for _ in range(CALLS):
                start = clock()
                run()
                taken.append(clock() - start)
    return [1e3 * statistics.median(taken) for taken in times]


def prepare(export: Export, form: str) -> float:
    """Writes the quantised model, and returns ONNX Runtime's error on it."""
    return error_of(export, peer_of(quantized(export, form), 0)(feeds_of(export))[0])


def time_on_cpu(export: Export, paths: list[Path], threads: int) -> Measured:
    feeds, device = feeds_of(export), ingot.Device("cpu", threads=threads)
    models = [partial(ingot.load(path, device).run, feeds) for path in paths]
    peers = [partial(peer_of(path, threads), feeds) for path in paths]
    times = median_ms([*models, *peers], time.process_time if threads == 1 else time.perf_counter)
    return times[: len(paths)], min(times[len(paths) :]), [model()[0] for model in models]


def time_on_gpu(export: Export, paths: list[Path], device: str) -> Measured:
    command = Ingot(
        built.BUILD / "ingot", device, "f16", os.cpu_count() or 1, 300, export.folder / "cache"
    )

    def run(path: Path) -> np.ndarray:
        folder = path.with_suffix(".outputs")
        command.report("run", path, export.input, "-o", f"{folder}/")
        result: np.ndarray = np.load(folder / f"{MODELS[export.name].outputs[0]}.npy")
        return result

    with ThreadPoolExecutor() as pool:  # which also fills the cache of kernels
        *outputs, _ = pool.map(run, [*paths, export.model])
    *ours, theirs = (
        command.report("bench", path, export.input, "--runs", GPU_RUNS)["median_ms"]
        for path in [*paths, export.model]
    )
    return ours, theirs, outputs


def compare(
    export: Export, device: str, threads: int, peer_errors: list[float]
) -> tuple[float, bool]:
    """Prints a row for each form. Returns the best speed-up, and whether all are accurate."""
    forms = FORMS[export.name]
    paths = [quantized(export, form) for form in forms]
    ours, theirs, outputs = (
        time_on_cpu(export, paths, threads)
        if device == "cpu"
        else time_on_gpu(export, paths, device)
    )
    is_accurate = True
    for form, ms, output, peer_error in zip(forms, ours, outputs, peer_errors, strict=True):
        error = error_of(export, output)
        is_accurate &= error <= MAX_ERROR_RATIO * peer_error
        figures = f"{ms:.3g} | {theirs:.3g} | {theirs / ms:.2f} | {error:.4f} | {peer_error:.4f}"
        print(f"| {export.name} | {form} | {figures} |", flush=True)
    return theirs / min(ours), is_accurate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(FORMS), help=", ".join(FORMS))
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    exports = [Export(args.folder, name, "dynamo", args.batch) for name in args.names]
    with ProcessPoolExecutor() as pool:
        jobs = {x: [pool.submit(prepare, x, form) for form in FORMS[x.name]] for x in exports}
        errors = {x: [job.result() for job in jobs[x]] for x in exports}
    status = 0
    for device in args.devices.split(","):
        peer = "ONNX Runtime" if device == "cpu" else "f16"
        print(f"\n{device}, batch {args.batch}\n")
        print(f"| Model | Form | int8, ms | {peer}, ms | Speed-up | Error | ONNX Runtime's error |")
        print("|---|---|---|---|---|---|---|")
        rows = [compare(x, device, args.threads, errors[x]) for x in exports]
        speedups, verdicts = zip(*rows, strict=True)
        print(f"| geometric mean | the best | | | {statistics.geometric_mean(speedups):.2f} | | |")
        status |= not all(verdicts)
    return status


if __name__ == "__main__":
    sys.exit(main())
