"""Times timm's convolutional networks on one CPU thread, beside ONNX Runtime.

Each runs in float32 and in int8, at a declared shape and at sizes that change. The weights are
seeded random numbers. In float32 every output must agree with ONNX Runtime's. In int8 it may be
1.25 times as far from the float model's as ONNX Runtime's is.

    python bench/picture_models.py FOLDER [NAME...]
"""

import argparse
import logging
import statistics
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import built  # noqa: F401
import ingot
import numpy as np
import timm
import torch
from command import TOLERANCE, relative_error
from int8 import MAX_ERROR_RATIO, median_ms, peer_of
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

NAMES = """efficientnet_b0 mobilenetv3_large_100 ghostnet_100 fastvit_t8 convnext_atto
    poolformer_s12 hrnet_w18_small dla34"""
DECLARED = (1, 3, 224, 224)
CHANGING = [(1, 3, 192, 288), (1, 3, 160, 224), (1, 3, 352, 288)]


def picture(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.batches = iter([picture(DECLARED)])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def export(folder: Path, name: str) -> tuple[Path, Path]:
    """The float model, and its quantised form with uint8 activations."""
    floats, folded, quantized = (folder / f"{name}{x}.onnx" for x in ("", ".folded", ".uint8"))
    if not quantized.exists():
        torch.manual_seed(0)
        model, axes = timm.create_model(name).eval(), {"x": {2: "height", 3: "width"}}
        sample = (torch.zeros(DECLARED),)
        torch.onnx.export(model, sample, floats, input_names=["x"], dynamic_axes=axes, dynamo=False)
        quant_pre_process(floats, folded, skip_symbolic_shape=True)
        kind = quantization.QuantType.QUInt8
        quantization.quantize_static(
            folded, quantized, Calibration(), per_channel=True, activation_type=kind
        )
    return floats, quantized


def speeds(path: Path, floats: Path) -> list[float]:
    """Against ONNX Runtime: at the declared shape, and over the changing ones."""
    model, peer = ingot.load(path, ingot.Device("cpu", threads=1)), peer_of(path, 1)
    original, result = peer_of(floats, 1), []
    for shapes in [DECLARED], CHANGING:
        times = []
        for feeds in map(picture, shapes):
            exact = original(feeds)[0]
            error, theirs = (relative_error(run(feeds)[0], exact) for run in (model.run, peer))
            if not error <= max(TOLERANCE["fp32"], MAX_ERROR_RATIO * theirs):
                sys.exit(f"{path.name} is {error:.2g} off, and ONNX Runtime {theirs:.2g}")
            times.append(
                median_ms([partial(model.run, feeds), partial(peer, feeds)], time.thread_time)
            )
        ours, peers = np.sum(times, axis=0)
        result.append(float(peers / ours))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the exports")
    parser.add_argument("names", nargs="*", default=NAMES.split())
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print("| Speed against ONNX Runtime | Float32 | At changing sizes | Int8 | At changing sizes |")
    print("|---|---|---|---|---|")
    rows = []
    for name in args.names:
        floats, quantized = export(args.folder, name)
        rows.append(speeds(floats, floats) + speeds(quantized, floats))
        print(f"| `{name}` |", *(f"{speed:.2f} |" for speed in rows[-1]), flush=True)
    means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    print("| Geometric mean |", *(f"{mean:.2f} |" for mean in means))


if __name__ == "__main__":
    main()
