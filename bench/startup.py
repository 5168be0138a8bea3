"""Times a model's first result: from its ONNX file, and from a package with a warm cache.

Each start is a new process, in which the device is open before the clock starts and the driver's
own cache is off. The clock stops when the outputs are on the host. The model's files have been read
before, so they are in the system's page cache.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from built import BUILD
from command import TOLERANCE, CommandError, call
from workloads import Network

DRIVER_CACHES_OFF = {
    "__GL_SHADER_DISK_CACHE": "0",
    "CUDA_CACHE_DISABLE": "1",
    "MESA_SHADER_CACHE_DISABLE": "true",
    "POCL_KERNEL_CACHE": "0",
}
COLUMNS = {
    "load_ms": "Load, ms",
    "compile_ms": "Compile, ms",
    "run_ms": "Run, ms",
    "total_ms": "First result, ms",
    "stored": "Stored kernels",
    "hits": "Cache hits",
    "anonymous_mib": "Anonymous memory, MiB",
    "weights_mib": "Weights, MiB",
}
TIMEOUT = 600


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", default="resnet50,bert_base", help="with commas between")
    add("--device", default="vulkan")
    add("--target", help="a profile to compile for; by default, the device itself")
    add("--precisions", default="f16,fp32")
    add("--repeats", type=int, default=3, help="starts of each kind; the median is shown")
    add("--work", type=Path, default=BUILD / "models", help="keeps the exports between runs")
    return parser.parse_args()


def start(options: argparse.Namespace, net: Network, precision: str, *words: Any) -> dict[str, Any]:
    """One start of `words`, which are a model and a cache folder. Its outputs are checked."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).with_name("startup_once.py")
        settings = [options.device, precision, net.input, folder]
        result: dict[str, Any] = json.loads(
            call([sys.executable, script, *settings, *words], TIMEOUT)
        )
        outputs = [np.load(Path(folder, f"{i}.npy")) for i in range(len(net.expected))]
    if not (error := net.error(outputs)) <= TOLERANCE[precision]:
        raise CommandError(f"{net.name} has a relative error of {error:.2g} in {precision}")
    return result


def print_row(title: str, starts: list[dict[str, Any]]) -> None:
    medians = [statistics.median(each[column] for each in starts) for column in COLUMNS]
    print(f"| {title} | " + " | ".join(f"{median:.0f}" for median in medians) + " |", flush=True)


def measure(options: argparse.Namespace, net: Network, precision: str, folder: Path) -> None:
    package, cache = folder / "model.ingot", folder / "cache"
    words = [BUILD / "ingot", "compile", net.model, "-o", package, "--no-cache", "--precision"]
    words += ["f16" if precision == "f16" else "model"]
    words += ["--target", options.target] if options.target else ["-d", options.device]
    call(words, TIMEOUT)
    repeats = range(options.repeats)
    cold = [start(options, net, precision, net.model, folder / f"empty{i}") for i in repeats]
    print_row(f"{net.name}, {precision}, cold", cold)
    start(options, net, precision, package, cache)
    warm = [start(options, net, precision, package, cache) for _ in repeats]
    print_row(f"{net.name}, {precision}, package and warm cache", warm)


def main() -> None:
    options = parse_options()
    os.environ.update(DRIVER_CACHES_OFF)
    nets = [Network(options.work, name, "dynamo") for name in options.models.split(",")]
    threads = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda net: net.exists() or net.write(TIMEOUT, threads), nets))
    print("| Start | " + " | ".join(COLUMNS.values()) + " |\n|---" + "|---" * len(COLUMNS) + "|")
    for net in nets:
        for precision in options.precisions.split(","):
            with tempfile.TemporaryDirectory() as folder:
                measure(options, net, precision, Path(folder))


if __name__ == "__main__":
    try:
        main()
    except CommandError as failure:
        sys.exit(str(failure))
