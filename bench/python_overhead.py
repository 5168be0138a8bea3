"""Times a Python call of a one-operator model, beside the same run from C and in ONNX Runtime.

PYTHONPATH=build/python python bench/python_overhead.py [--device vulkan]
"""

import argparse
import json
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import ingot
import numpy as np
import onnx
import onnxruntime
from command import call

MODEL = """<ir_version: 8, opset_import: ["": 17]>
relu (float[1, 64] x) => (float[1, 64] y) { y = Relu(x) }"""
CALLS, REPEATS = 500, 21


def microseconds(function: Callable[[], object]) -> float:
    """The mean in the quickest batch, which other processes have disturbed least."""
    return min(timeit.repeat(function, number=CALLS, repeat=REPEATS)) / CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--command", default=Path(__file__).parent.parent / "build" / "ingot")
    args = parser.parse_args()

    x = np.ones((1, 64), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "relu.onnx")
        onnx.save(onnx.parser.parse_model(MODEL), path)
        words = [
            args.command,
            "bench",
            path,
            "-d",
            args.device,
            "--runs",
            CALLS * REPEATS,
            "--json",
        ]
        in_c = json.loads(call(words, timeout=600))["median_ms"] * 1e3
        model = ingot.load(path, args.device)
        session = ingot.InferenceSession(path, device=args.device)
        peer = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        runner, resident = model.runner(), ingot.tensor(x, model.device)
        calls = {
            "model(x)": lambda: model(x),
            "model(x=x)": lambda: model(x=x),
            "InferenceSession.run": lambda: session.run(None, {"x": x}),
            "runner.run, resident": lambda: runner.run([resident], resident=True),
        }
        print(f"{'ingot_runner_run, from C':32}{in_c:8.1f} us, on {model.device.info.name}")
        for name, function in calls.items():
            time = microseconds(function)
            print(f"{name:32}{time:8.1f} us, {time - in_c:.1f} more")
        time = microseconds(lambda: peer.run(None, {"x": x}))
        print(f"{'ONNX Runtime, on the CPU':32}{time:8.1f} us")


if __name__ == "__main__":
    main()
