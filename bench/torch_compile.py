"""Times torch.compile(backend="ingot"): what it adds to each call, and its first result.

    python bench/torch_compile.py [MODEL...] [--measure calls,first] [--tensors cpu]

A first result is timed in a new process with empty caches, beside Inductor's.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import built  # noqa: F401
import ingot
import ingot.torch
import models
import torch
from layout import MAIN_MODELS
from torch import Tensor, nn

SMALL = "linear"  # one layer, whose time is nearly all overhead
BATCH_SECONDS = 0.0005  # short enough that some batches meet no other process


def prepare(name: str, tensors: str) -> tuple[nn.Module, Tensor]:
    """In float16 on a GPU. The weights are PyTorch's initial ones, since only times matter."""
    model = nn.Linear(64, 64) if name == SMALL else models.architecture(name)
    x = torch.randn(1, 64) if name == SMALL else models.sample_input(name, 1)
    dtype = torch.float16 if tensors == "cuda" else torch.float32
    return model.eval().to(tensors, dtype), x.to(tensors, dtype if x.is_floating_point() else None)


def quickest(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    """Microseconds for each, in its quickest batch. They take turns, to meet the same noise."""
    best = [float("inf")] * len(calls)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for index, call in enumerate(calls):
            call()
            count, elapsed, start = 0, 0.0, time.perf_counter()
            while elapsed < BATCH_SECONDS:
                call()
                count, elapsed = count + 1, time.perf_counter() - start
            best[index] = min(best[index], elapsed / count * 1e6)
    return best


def time_calls(name: str, options: argparse.Namespace) -> None:
    """Ingot's own time is a runner's for the same model, with its input already on the device."""

    def noting(module: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        noted.append((ingot.torch.backend(module, examples, options=settings), list(examples)))
        return noted[-1][0]

    noted: list[tuple[Callable[..., Any], list[Any]]] = []
    settings = {"device": options.device}
    torch.compiler.reset()
    gc.collect()
    model, x = prepare(name, options.tensors)
    compiled = torch.compile(model, backend=noting, fullgraph=True)
    compiled(x)
    ((function, arguments),) = noted
    (inner,) = (each for each in gc.get_objects() if type(each) is ingot.Model)
    runner = inner.runner()
    runner.set_inputs([x.cpu()])
    calls: list[Callable[[], object]] = [
        lambda: runner.run(outputs=()),
        lambda: function(*arguments),
        lambda: compiled(x),
    ]
    own, back_end, whole = quickest(calls, options.seconds)
    print(
        f"{name:14}Ingot alone {own:9.1f} us on {inner.device.id}; the back end adds "
        f"{back_end - own:6.1f}, and Dynamo's guards and frame {whole - back_end:6.1f}",
        flush=True,
    )


def print_first_result(name: str, backend: str, options: argparse.Namespace) -> None:
    model, x = prepare(name, options.tensors)
    settings = {"device": options.device} if backend == "ingot" else None
    start = time.perf_counter()
    result = torch.compile(model, backend=backend, options=settings)(x)
    (result[0] if isinstance(result, tuple) else result).cpu()
    print(time.perf_counter() - start)


def time_first_result(name: str, backend: str, options: argparse.Namespace) -> float:
    words = [name, "--only", backend, "--tensors", options.tensors, "--device", options.device]
    with tempfile.TemporaryDirectory() as folder:
        caches = "INGOT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"
        environment = os.environ | {cache: f"{folder}/{cache}" for cache in caches}
        printed = subprocess.check_output([sys.executable, __file__, *words], env=environment)
    return float(printed.split()[-1])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[SMALL, *MAIN_MODELS])
    parser.add_argument("--measure", default="calls,first")
    parser.add_argument("--tensors", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--device", default="auto", help="Ingot's")
    parser.add_argument("--seconds", type=float, default=3, help="to time each model's calls for")
    parser.add_argument("--only", help="print this back end's seconds to a first result, here")
    options = parser.parse_args()
    if options.only:
        return print_first_result(options.names[0], options.only, options)
    for name in options.names if "calls" in options.measure else ():
        time_calls(name, options)
    for name in options.names if "first" in options.measure else ():
        ours, theirs = (time_first_result(name, each, options) for each in ("ingot", "inductor"))
        print(
            f"{name:14}first result in {ours:5.1f} s, and Inductor's in {theirs:5.1f} s: "
            f"{ours / theirs:.2f} of its time",
            flush=True,
        )


if __name__ == "__main__":
    main()
