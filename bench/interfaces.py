"""The sweep's part for interfaces: a one-operator model, called in each way that Ingot offers."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ingot
import numpy as np
from built import BUILD
from command import CommandError, call
from peers import pinned_session
from report import markdown
from sweep_case import Case, torch

# isort: split
from images import Image, bind_image

PICTURES = {"8x8": (8, 8), "1080x1920": (1080, 1920)}
TIMEOUT = 600


class Rates(NamedTuple):
    bytes_per_ms: float
    flops_per_ms: float


def relu(x: np.ndarray) -> bytes:
    return Case(lambda c: (c.Relu(c.given(x)), abs), "relu", "small", 0, False).serialized()


def command(verb: str, model: Path, device: ingot.Device, threads: int, *rest: Any) -> Any:
    words = [BUILD / "ingot", verb, model, "-d", device.id, "--threads", threads, "--json"]
    return json.loads(call([*words, "--no-cache", *rest], TIMEOUT))


def peak_rates(device: ingot.Device, threads: int) -> Rates:
    """Of a large copy and a large matmul, as `ingot bench --profile` measures them."""
    precision = "model" if device.id == "cpu" else "f16"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "relu.onnx")
        path.write_bytes(relu(np.ones(64, np.float32)))
        words = "--runs", 1, "--profile", "--precision", precision
        report = command("bench", path, device, threads, *words)
    return Rates(report["copy_gb_per_s"] * 1e6, report["product_tflop_per_s"] * 1e9)


def from_python(texels: np.ndarray, x: np.ndarray, device: ingot.Device) -> dict[str, Any]:
    source = relu(x)
    model, session = ingot.load(source, device), ingot.InferenceSession(source, device=device)
    graph = ingot.Graph(device)
    graph.output(graph.relu(graph.input("x", x.shape)))
    built, runner, resident = graph.compile(), model.runner(), ingot.tensor(x, device)
    with_image = bind_image(model.runner(), "input", 0, Image.of(device, "rgba8", texels))
    calls: dict[str, Callable[[], Any]] = {
        "Python, resident tensors": lambda: runner.run([resident], resident=True)[0],
        "Python, an RGBA8 image in": lambda: with_image.run(resident=True)[0],
        "Python, host arrays": lambda: model(x),
        "a graph built by calls, host arrays": lambda: built(x),
        "InferenceSession, host arrays": lambda: session.run(None, {"x0": x})[0],
    }
    for name, function in calls.items():
        if not np.allclose(np.asarray(function()), x, atol=1e-6):
            raise CommandError(f"the result is wrong through {name}")
    return calls


def times(
    sides: tuple[int, int], device: ingot.Device, threads: int, timer: Any
) -> dict[str, float]:
    texels = np.random.default_rng(0).integers(0, 256, (1, *sides, 4), np.uint8)
    x = np.ascontiguousarray(texels[..., :3].transpose(0, 3, 1, 2) / np.float32(255))
    with tempfile.TemporaryDirectory() as folder:
        path, sample = Path(folder, "relu.onnx"), Path(folder, "x.npy")
        path.write_bytes(relu(x))
        np.save(sample, x)
        in_c = command("bench", path, device, threads, "-i", sample, "--runs", 200)["median_ms"]
        start = time.perf_counter()
        command("run", path, device, threads, "-i", sample)
        whole = (time.perf_counter() - start) * 1e3
    result = {"C, resident tensors": in_c}
    result |= {name: timer(function) for name, function in from_python(texels, x, device).items()}
    if device.id == "cpu":
        with pinned_session(relu(x), threads) as session:
            result["ONNX Runtime, host arrays"] = timer(lambda: session.run(None, {"x0": x}))
    elif torch.cuda.is_available():
        result["PyTorch, host arrays"] = timer(lambda: torch.from_numpy(x).cuda().relu().cpu())
    return result | {"`ingot run`, the whole process": whole}


def table(device: ingot.Device, threads: int, timer: Any) -> str:
    measured = {name: times(sides, device, threads, timer) for name, sides in PICTURES.items()}
    columns = {"Interface": list(measured["8x8"])}
    for name, result in measured.items():
        columns[f"Relu of 3x{name}, µs"] = [f"{ms * 1e3:,.1f}" for ms in result.values()]
    return markdown(columns)
