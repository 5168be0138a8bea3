"""Times each family of operators beside a peer and against the roofline, the worst first.

On a GPU the peer is eager PyTorch in a CUDA graph, and on the CPU it is ONNX Runtime with as many
threads. Outputs are checked against the peer's in float32. Shapes and data change with the seed.

    python bench/sweep.py -d cuda,vulkan --seed 5
    python bench/sweep.py -d cpu --threads 1 --kernels pool conv,
"""

import argparse
import dataclasses
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import built  # noqa: F401
import ingot
import interfaces
import numpy as np
from command import TOLERANCE, CommandError, relative_error
from peers import median_ms
from report import markdown
from sweep_case import Case, torch
from sweep_cases import CASES
from sweep_peers import Peer, Timer, peer_for

GROWTH_ALLOWED = 1.6  # for an FFT's or a sort's logarithm, and for outgrowing a cache
WORST_SHOWN = 10
CASES_PER_JOB = 4  # in a batch, so that the jobs end at about the same time


@dataclasses.dataclass
class Result:
    """One case on one device."""

    name: str
    size: str
    device: str
    shapes: str
    flops: int
    bytes: int = 0
    scratch_bytes: int = 0
    ms: float = math.nan
    peer_ms: float = math.nan
    failure: str = ""
    kernels: list[str] = dataclasses.field(default_factory=list)

    @property
    def speed(self) -> float:
        return 0 if self.failure else self.peer_ms / self.ms

    def least_ms(self, rates: interfaces.Rates) -> float:
        return max(self.bytes / rates.bytes_per_ms, self.flops / rates.flops_per_ms)


class Trial:
    """A case on each device. Only `measure` needs the machine to itself."""

    def __init__(self, name: str, size: str, seed: int, devices: list[ingot.Device]) -> None:
        self.case = case = Case(CASES[name], name, size, seed, devices[0].id != "cpu")
        shapes = " ".join("x".join(map(str, x.shape)) for x in case.operands[:2])
        self.results = [Result(name, size, device.id, shapes, case.flops) for device in devices]
        self.runs: list[tuple[Result, ingot.Runner, list[np.ndarray]]] = []
        self.model = case.serialized()
        precision: Any = "f16" if case.dtype == np.float16 else "model"
        for result, device in zip(self.results, devices, strict=True):
            try:
                runner = ingot.load(self.model, device, precision=precision).runner()
                outputs = list(runner.run(case.feeds))
            except ingot.Error as error:
                result.failure = str(error)
                continue
            result.bytes = sum(x.nbytes for x in case.operands + outputs) - case.unread_bytes
            self.runs.append((result, runner, outputs))

    def check(self, expected: list[np.ndarray]) -> None:
        tolerance = TOLERANCE["f16" if self.case.dtype == np.float16 else "fp32"]
        for result, _, outputs in self.runs:
            for actual, wanted in zip(outputs, expected, strict=True):
                try:
                    error = relative_error(actual, wanted)
                except CommandError as mismatch:
                    result.failure = str(mismatch)
                    continue
                if not error <= (tolerance if actual.dtype.kind == "f" else 0):
                    result.failure = f"the error is {error:.1e}"
            outputs.clear()

    def measure(self, timer: Timer, peer: Peer | None, rounds: int, has_profile: bool) -> None:
        """The sides take turns, and each keeps its best round."""
        steps = [partial(runner.run, outputs=()) for _, runner, _ in self.runs]
        times = [
            [peer.time(timer) if peer else math.nan, *map(timer, steps)] for _ in range(rounds)
        ]
        peer_ms, *own_ms = np.min(times, axis=0).tolist()
        for (result, runner, _), ms in zip(self.runs, own_ms, strict=True):
            result.ms, result.peer_ms = ms, peer_ms
            plan = runner.plan(profile=has_profile)
            result.scratch_bytes = plan.scratch_bytes
            if has_profile:
                result.kernels = [
                    f"{k.microseconds:.1f} us, {k.name}: {k.schedule}" for k in plan.kernels
                ]
        self.runs.clear()


def sweep(
    chosen: list[tuple[str, str]], devices: list[ingot.Device], timer: Timer, options: Any
) -> Iterator[Result]:
    """Prepares a batch of cases side by side, and then times each alone."""
    is_gpu = devices[0].id != "cpu"
    batch = CASES_PER_JOB * options.jobs if is_gpu else 1
    with ThreadPoolExecutor(options.jobs) as pool:
        for start in range(0, len(chosen), batch):
            pending = [
                pool.submit(Trial, *which, options.seed, devices)
                for which in chosen[start : start + batch]
            ]
            if is_gpu:
                torch.cuda.is_available()  # the import takes seconds, which the compiles can share
            ready = []
            for trial in (future.result() for future in pending):
                peer = peer_for(trial.case, trial.model, options.threads)
                ready.append((trial, peer, peer and pool.submit(trial.check, peer.expected())))
            for _, _, checked in ready:
                if checked:
                    checked.result()
            while ready:
                trial, peer, _ = ready.pop(0)
                trial.measure(timer, peer, options.rounds, options.kernels)
                yield from trial.results


def speed_table(results: list[Result], rates: interfaces.Rates) -> str:
    rows = sorted(results, key=lambda r: math.inf if math.isnan(r.speed) else r.speed)
    columns = {
        "Case": [r.name for r in rows],
        "Size": [r.size for r in rows],
        "Operands": [r.shapes for r in rows],
        "Ingot, ms": [f"{r.ms:.3f}" for r in rows],
        "Peer, ms": [f"{r.peer_ms:.3f}" for r in rows],
        "Speed": [f"{r.speed:.2f}" for r in rows],
        "Roofline": [f"{r.least_ms(rates) / r.ms:.0%}" for r in rows],
        "Failure": [r.failure for r in rows],
    }
    lines = [markdown(columns), ""]
    lines += [f"{r.name}, {r.size}: {kernel}" for r in rows for kernel in r.kernels[:WORST_SHOWN]]
    for size in "small", "large", "":
        if speeds := [r.speed for r in rows if size in r.size and r.speed > 0]:
            mean = statistics.geometric_mean(speeds)
            lines.append(f"Geometric mean of {len(speeds)} {size or 'in all'}: {mean:.2f}")
    return "\n".join(lines)


def growth_table(results: list[Result], rates: interfaces.Rates) -> str:
    """The job is the roofline's time. Scratch memory is set against the operands and results."""
    tenths = {r.name: r for r in results if r.size == "tenth" and not r.failure}
    rows = []
    for large in results:
        if large.size == "large" and not large.failure and (tenth := tenths.get(large.name)):
            job = large.least_ms(rates) / tenth.least_ms(rates)
            memory = (1 + large.scratch_bytes / large.bytes) / (
                1 + tenth.scratch_bytes / tenth.bytes
            )
            rows.append((large.name, job, large.ms / tenth.ms / job, memory))
    rows.sort(key=lambda row: -max(row[2:]))
    too_fast = sum(max(row[2:]) > GROWTH_ALLOWED for row in rows)
    shown = rows[: max(too_fast, WORST_SHOWN)]
    titles = "Job's growth", "Time's growth over it", "Memory's growth over it"
    columns = {"Case": [row[0] for row in shown]}
    columns |= {title: [f"{row[i]:.2f}" for row in shown] for i, title in enumerate(titles, 1)}
    return (
        f"{markdown(columns)}\n\n{too_fast} of {len(rows)} grow over {GROWTH_ALLOWED} times as fast"
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=[""], help="only cases that contain one of these, in any case")
    add("-d", "--devices", default="cpu", help="cpu, or GPUs with commas between")
    add("--seed", type=int, default=0)
    add("--sizes", default="small,large", help="with tenth,large it also reports the growth")
    add("--threads", type=int, default=os.cpu_count(), help="of the CPU; with 1, CPU time counts")
    add("--jobs", type=int, default=os.cpu_count(), help="cases prepared at once for a GPU")
    add("--milliseconds", type=float, default=20, help="to time each case on each device")
    add("--rounds", type=int, default=1, help="of timing; on a shared machine, take several")
    add("--kernels", action="store_true", help="also time each case's kernels")
    add("--json", type=Path, help="write the results here too, a line for each as it comes")
    options = parser.parse_args()
    options.devices, options.sizes = options.devices.split(","), options.sizes.split(",")
    if "cpu" in options.devices and len(options.devices) > 1:
        parser.error("the CPU has a peer of its own, so sweep it alone")
    if not set(options.sizes) <= {"small", "tenth", "large"}:
        parser.error("the sizes are small, tenth and large")
    known = [*CASES, "interfaces"]
    options.names = [n for n in known if any(part.lower() in n.lower() for part in options.names)]
    if not options.names:
        parser.error(f"no such case; there are: {'; '.join(known)}")
    return options


def main() -> int:
    options = parse_options()
    devices = [ingot.Device(name, threads=options.threads, cache=False) for name in options.devices]
    seconds = options.milliseconds / 1e3
    clock = time.process_time if devices[0].id == "cpu" and options.threads == 1 else None
    timer = partial(
        median_ms,
        runs=1000,
        max_seconds=seconds,
        warm_up=seconds / 4,
        clock=clock or time.perf_counter,
    )
    chosen = [(name, size) for name in options.names if name in CASES for size in options.sizes]
    results = []
    with open(options.json or os.devnull, "w") as log:
        for result in sweep(chosen, devices, timer, options) if chosen else ():
            results.append(result)
            print(json.dumps(dataclasses.asdict(result)), file=log, flush=True)
    for device in devices:
        print(f"\n## {device.id}: {device.info.name}, seed {options.seed}\n")
        if own := [result for result in results if result.device == device.id]:
            rates = interfaces.peak_rates(device, options.threads)
            print(speed_table([r for r in own if r.size != "tenth"], rates))
            if "tenth" in options.sizes:
                print(f"\n{growth_table(own, rates)}")
        if "interfaces" in options.names:
            print(f"\n{interfaces.table(device, options.threads, timer)}")
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
