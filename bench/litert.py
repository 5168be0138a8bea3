"""Runs TFLite models beside LiteRT: its XNNPACK on the CPU, and its GPU accelerator otherwise.

A time is the median call, from NumPy arrays to NumPy arrays. The two take turns. With one CPU
thread it is CPU time, which other work on the machine disturbs less than the clock.

    python bench/litert.py [--device cuda] [--precision f16] [--threads 1] [FILE...]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import built
import ingot
import numpy as np
from litert_peer import MEDIAPIPE, litert, litert_on_gpu, made_up_inputs, mediapipe_model

ROUNDS, CALLS = 5, 5


def median_ms(runs: list[Callable[[], object]], clock: Callable[[], float]) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, taken in zip(runs, times, strict=True):
            run()
            for _ in range(CALLS):
                start = clock()
                run()
                taken.append(clock() - start)
    return [1e3 * statistics.median(taken) for taken in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="the default is MediaPipe's models")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="model")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    is_cpu, speedups = args.device == "cpu", []
    device = ingot.Device(args.device, threads=args.threads) if is_cpu else args.device
    clock = time.process_time if is_cpu and args.threads == 1 else time.perf_counter
    print("| Model | Ingot, ms | LiteRT, ms | Speed-up | Ingot's error | LiteRT's error |")
    print("|---|---|---|---|---|---|")
    for path in args.files or [mediapipe_model(built.BUILD / "models", x) for x in MEDIAPIPE]:
        model = ingot.load(path, device=device, precision=args.precision)
        feeds = made_up_inputs(model)
        on_cpu = litert(path.read_bytes(), "xnnpack", threads=args.threads)
        by_name = on_cpu(feeds)
        expected = {output.name: by_name[output.name] for output in model.outputs}
        peer = on_cpu if is_cpu else litert_on_gpu(path, expected)
        ours, theirs = median_ms([partial(model.run, feeds), partial(peer, feeds)], clock)
        speedups.append(theirs / ours)
        by_name = peer(feeds)
        exact, *results = (
            np.concatenate([y.ravel() for y in outputs], dtype=np.float64)
            for outputs in (expected.values(), model.run(feeds), [by_name[x] for x in expected])
        )
        errors = [f"{np.linalg.norm(y - exact) / np.linalg.norm(exact):.0e}" for y in results]
        cells = path.stem, f"{ours:.3g}", f"{theirs:.3g}", f"{speedups[-1]:.2f}", *errors
        print("|", " | ".join(cells), "|", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(speedups):.2f} | | |")


if __name__ == "__main__":
    main()
