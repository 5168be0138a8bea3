"""Runs MiniLM at many batch sizes and lengths: the pipelines, the planning time and the memory.

Every tenth result is checked against ONNX Runtime, whose memory is followed in the same way.

    python bench/shapes.py [-d vulkan] [--precision f16] [--shapes 200]
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import built
import ingot
import models
import numpy as np
import onnxruntime
import torch
from command import TOLERANCE, relative_error
from memory import MIB, anonymous_bytes

LARGEST = (16, 128)
Feeds = dict[str, np.ndarray]


class MaskedEncoder(models.TextModel):
    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (self.model(*inputs).last_hidden_state,)


def export(path: Path) -> None:
    ids, names = models.sample_input("minilm_l6", 2), ["input_ids", "attention_mask"]
    mask = torch.ones_like(ids)
    mask[0, -1] = 0  # or the mask would be left out
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            MaskedEncoder(models.build("minilm_l6").model).eval(),
            (ids, mask),
            path,
            input_names=names,
            dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
            dynamo=False,
        )


def draw_inputs(count: int) -> list[Feeds]:
    """The largest shape comes first, so that later growth is not a larger workspace."""
    rng = np.random.default_rng(0)
    indices = [np.prod(LARGEST) - 1, *rng.choice(np.prod(LARGEST) - 1, count - 1, replace=False)]
    feeds = []
    for shape in np.transpose(np.unravel_index(indices, LARGEST)) + 1:
        mask = np.arange(shape[1]) <= rng.integers(shape[1], size=(shape[0], 1))
        ids = rng.integers(1000, 20000, shape)
        feeds.append({"input_ids": ids, "attention_mask": mask.astype(np.int64)})
    return feeds


def follow_memory(name: str, run: Callable[[int], object], count: int) -> None:
    sizes = []
    for number in range(count):
        run(number)
        sizes.append(anonymous_bytes() / MIB)
    growth = sizes[-1] - sizes[count // 2]
    print(f"{name}: host memory grew by {growth:.1f} MiB over the second half of the shapes")


def milliseconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description="Run MiniLM at many shapes.")
    parser.add_argument("-d", "--device", default="auto")
    parser.add_argument("--precision", choices=list(TOLERANCE), default="f16")
    parser.add_argument("--shapes", type=int, default=200)
    parser.add_argument("--model", type=Path, default=built.BUILD / "models/minilm_dynamic.onnx")
    options = parser.parse_args()
    if not options.model.exists():
        options.model.parent.mkdir(parents=True, exist_ok=True)
        export(options.model)
    feeds, device = draw_inputs(options.shapes), ingot.Device(options.device, cache=False)
    runner = ingot.load(
        options.model, device, precision="f16" if options.precision == "f16" else "model"
    ).runner()
    pipelines, planning, first_runs, later_runs = [], [], [], []

    def run_ingot(number: int) -> None:
        runner.set_inputs(feeds[number])
        planning.append(milliseconds(runner._prepare))
        first_runs.append(milliseconds(lambda: runner.run(outputs=())))
        later_runs.append(milliseconds(lambda: runner.run(outputs=())))
        pipelines.append(runner.plan().pipelines)

    follow_memory(f"Ingot on {device.info.name}", run_ingot, len(feeds))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    peer, sample = onnxruntime.InferenceSession(options.model, settings), feeds[::10]
    errors = []

    def run_peer(number: int) -> None:
        expected = peer.run(None, sample[number])[0]
        errors.append(relative_error(runner.run(sample[number])[0], expected))

    follow_memory("ONNX Runtime", run_peer, len(sample))
    error = np.max(errors)
    plans = [ms for ms, new in zip(planning[1:], np.diff(pipelines), strict=True) if not new]
    print(f"Pipelines: {pipelines[0]} for one shape, {pipelines[-1]} for {len(feeds)}")
    print(f"Planning: median {statistics.median(plans):.2f} ms, longest {max(plans):.2f} ms")
    first, later = statistics.median(first_runs), statistics.median(later_runs)
    print(f"Runs: median {first:.2f} ms for a shape's first, {later:.2f} ms for its second")
    print(f"Largest error: {error:.1e}")
    if not error <= TOLERANCE[options.precision]:
        sys.exit("Ingot's results are wrong")


if __name__ == "__main__":
    main()
