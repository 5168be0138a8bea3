"""Exports the benchmark models, checks Ingot against PyTorch, and times Ingot and its peers.

Exports, checks and the peers' preparations run side by side. Each timing then runs alone.
"""

import argparse
import contextlib
import itertools
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from clblast_peer import CLBlastMatmul
from command import TOLERANCE, CommandError, Ingot, list_devices
from contest import Contest, is_right
from layout import EXPORTERS, MAIN_MODELS, MODELS
from peers import PEERS, PORTABLE_PEERS, TORCH_PEERS, PeerProcess, median_ms, time_onnxruntime
from portable import Job
from report import PEER_TITLES, Results, Row, profile_table
from workloads import Matmul, Network, Workload

BUILD = Path(__file__).parent.parent / "build"
CORES = len(os.sched_getaffinity(0))
GPU_RUNS, CPU_RUNS = 100, 10


def list_of(choices: Collection[str] | None) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        items = [] if text == "none" else text.split(",")
        if choices and not set(items) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}, or none")
        return items

    return parse


def sizes(text: str) -> list[int]:
    return [int(size) for size in list_of(None)(text)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Lists take commas, or 'none'.")
    add = parser.add_argument
    add("--models", type=list_of(MODELS), default=MAIN_MODELS, help=", ".join(MODELS))
    add("--matmuls", type=sizes, default=[1024, 4096], help="sizes of square matmuls")
    add("--exporters", type=list_of(EXPORTERS), default=EXPORTERS, help="the first is timed")
    add(
        "--devices",
        type=list_of(None),
        help="by default, the CPU and every real GPU; none only exports",
    )
    add("--precisions", type=list_of(TOLERANCE), default=list(TOLERANCE), help="fp32, f16")
    peers = ",".join(
        [*(TORCH_PEERS if shutil.which("nvidia-smi") else ()), "ncnn,webgpu,onnxruntime"]
    )
    add("--peers", type=list_of(PEERS), default=peers, help=f"{', '.join(PEERS)}; here, {peers}")
    add("--allow-software", action="store_true", help="try the GPU peers without a GPU")
    add("--tune", type=float, metavar="SECONDS", help="tune each GPU row, and time it again")
    add("--batch", type=sizes, default=[1], help="batch sizes")
    add("--threads", type=int, default=CORES, help="for Ingot and ONNX Runtime alike")
    add("--runs", type=int, help=f"by default {GPU_RUNS} on a GPU, and {CPU_RUNS} elsewhere")
    add("--no-timing", action="store_true", help="only check the outputs")
    add("--jobs", type=int, default=CORES, help="exports and checks at a time")
    add("--timeout", type=float, default=600, help="seconds for each export or command")
    add("--peer-timeout", type=float, default=600, help="seconds for all peers to get ready")
    add("--ingot", type=Path, default=BUILD / "ingot", help="the command to measure")
    add("--work", type=Path, default=BUILD / "models", help="keeps exports and compiled peers")
    add("--json", type=Path, help="write the results here as they come")
    add("--resume", action="store_true", help="add to that file, and reuse its GPU peers' times")
    add("--profiles", type=Path, help="write each kernel's time to this file, in Markdown")
    options = parser.parse_args()
    if options.resume and not options.json:
        parser.error("--resume needs --json")
    return options


class TorchEntry(NamedTuple):
    """One mode of PyTorch on one model, and the rows that its time is set against."""

    mode: str
    rows: list[Row]
    process: PeerProcess

    @property
    def title(self) -> str:
        return f"{self.rows[0].name} batch {self.rows[0].batch}, {PEER_TITLES[self.mode]}"


class Benchmark:
    def __init__(self, options: argparse.Namespace, cache: Path) -> None:
        """The cache starts empty, so that no earlier tuning reaches the untuned times."""
        self.options, self.cache, self.start = options, cache, time.monotonic()
        self.deadline, self.has_failed = self.start + options.peer_timeout, False
        self.present = [] if options.devices == [] else list_devices(options.ingot, options.timeout)
        gpus = [device["id"] for device in self.present if device["is_gpu"]]
        self.gpus = {*gpus, *(gpu.partition(":")[0] for gpu in gpus)}
        self.workloads: list[Workload] = [
            Network(options.work, name, exporter, batch)
            for batch in options.batch
            for name in options.models
            for exporter in options.exporters
        ]
        self.workloads += [
            Matmul(options.work, size, precision)
            for size in options.matmuls
            for precision in options.precisions
        ]
        flops = {(each.name, each.batch): each.flops for each in self.workloads}
        self.rows = [
            Row(name, device, precision, count, batch, self.meets_torch(device, precision))
            for device in ([*gpus, "cpu"] if options.devices is None else options.devices)
            for precision in options.precisions
            for (name, batch), count in flops.items()
        ]
        self.contests: list[tuple[Row, Contest]] = []
        self.results = Results(self.present, options.threads, self.rows)

    def meets_torch(self, device: str, precision: str) -> bool:
        is_stand_in = self.options.allow_software and device != "cpu"
        return precision == "f16" and (device in self.gpus or is_stand_in)

    def say(self, text: str) -> None:
        sys.stdout.write(f"[{time.monotonic() - self.start:5.1f} s] {text}\n")
        sys.stdout.flush()

    @contextlib.contextmanager
    def step(self, rows: list[Row], what: str) -> Iterator[None]:
        """A failure marks the rows, and the benchmark goes on."""
        try:
            yield
        except CommandError as error:
            self.has_failed = True
            for row in rows:
                row.failures.append(f"{what}: {error}")
            self.say(f"FAILED {', '.join([*(row.title for row in rows), what])}: {error}")

    def ingot(self, row: Row) -> Ingot:
        options = self.options
        timeout = options.timeout + (options.tune or 0)
        return Ingot(options.ingot, row.device, row.precision, options.threads, timeout, self.cache)

    def rows_of(self, workload: Workload) -> list[Row]:
        rows = [r for r in self.rows if (r.name, r.batch) == (workload.name, workload.batch)]
        return [row for row in rows if workload.suits(row.precision)]

    def timed_workload(self, row: Row) -> Workload:
        return next(each for each in self.workloads if row in self.rows_of(each))

    def check(self, workload: Workload, row: Row, label: str) -> None:
        with self.step([row], label), tempfile.TemporaryDirectory() as folder:
            report = self.ingot(row).report("run", workload.model, workload.input, "-o", folder)
            error = workload.error([np.load(output["file"]) for output in report["outputs"]])
            sums = report["split_sums"]
            dispatches = f"{report['dispatches'] - sums}{f'+{sums}' if sums else ''}"
            row.dispatches[label] = dispatches
            if not error <= TOLERANCE[row.precision]:
                raise CommandError(f"the error is {error:.2e}")
            row.errors[label] = error
            self.say(f"{row.title}, {label}: error {error:.1e}, {dispatches} dispatches")

    def contest(self, peer: str, row: Row) -> Contest | None:
        """Portable peers meet Ingot on its own Vulkan device, in f16."""
        network = self.timed_workload(row)
        found = [d for d in self.present if row.device in (d["id"], d["id"].partition(":")[0])]
        devices = [d for d in found if d["is_gpu"] or self.options.allow_software]
        suits = row.device.startswith("vulkan") and row.precision == "f16" and devices
        if not suits or not isinstance(network, Network):
            return None
        device = max(devices, key=lambda each: each["is_gpu"])
        folder = self.cache if peer == "ingot" else network.path(peer)
        job = Job(peer, network, folder, device["id"], device["name"], device["is_gpu"])
        environment = {"INGOT_BUILD": str(self.options.ingot.parent.resolve())}
        environment["OMP_NUM_THREADS"] = str(max(1, CORES // len(self.options.models)))
        return Contest(job, self.options.timeout, environment)

    def prepare(self, contest: Contest) -> None:
        contest.prepare(self.deadline)
        errors = [f"{result['setting']}: {result['error']:.1e}" for result, _ in contest.waiting]
        errors += [f"{setting}: {why}" for setting, why in contest.failures.items()]
        self.say(f"{contest.job.export.name} {contest.job.peer}, {'; '.join(errors)}")

    def export_and_check(self) -> None:
        options = self.options
        threads = max(1, CORES // max(1, min(options.jobs, len(self.workloads))))
        peers = [peer for peer in options.peers if peer in PORTABLE_PEERS]

        def export(workload: Workload) -> list[Future[None]]:
            rows = self.rows_of(workload)
            with self.step(rows, f"writing {workload.model.name}"):
                if not workload.exists():
                    workload.write(options.timeout, threads)
                    self.say(f"wrote {workload.model}")
                started = [pool.submit(self.check, workload, r, workload.form) for r in rows]
                for row, peer in itertools.product(rows, peers):
                    is_wanted = workload is self.timed_workload(row) and peer not in row.portable
                    if is_wanted and (one := self.contest(peer, row)):
                        self.contests.append((row, one))
                        started.append(pool.submit(self.prepare, one))
                return started
            return []

        with ThreadPoolExecutor(options.jobs) as pool:
            for started in pool.map(export, self.workloads):
                for future in started:
                    future.result()

    def runs(self, row: Row) -> int:
        return self.options.runs or (GPU_RUNS if row.device in self.gpus else CPU_RUNS)

    def bench(self, row: Row) -> dict[str, Any]:
        workload = self.timed_workload(row)
        words = ["--runs", self.runs(row), *(["--profile"] if self.options.profiles else [])]
        return self.ingot(row).report("bench", workload.model, workload.input, *words)

    def time(self, row: Row) -> None:
        options, workload = self.options, self.timed_workload(row)
        if workload.form not in row.errors:  # a wrong answer has no time
            return
        with self.step([row], "timing"):
            row.bench = self.bench(row)
            self.say(f"{row.title}: {row.bench['median_ms']:.3f} ms")
        if "onnxruntime" in options.peers and (row.device, row.precision) == ("cpu", "fp32"):
            ms = time_onnxruntime(workload.model, workload.input, options.threads, self.runs(row))
            row.peers_ms["onnxruntime"] = ms
            self.say(f"{row.name} ONNX Runtime: {ms:.3f} ms")
        suits_clblast = row.bench and row.device.startswith("opencl") and row.precision == "fp32"
        if "clblast" in options.peers and suits_clblast and isinstance(workload, Matmul):
            self.time_clblast(row, workload)

    def time_clblast(self, row: Row, matmul: Matmul) -> None:
        with self.step([row], "CLBlast"):
            name = next(d["name"] for d in self.present if d["id"] == row.bench["device"])
            peer = CLBlastMatmul(name, *matmul.operands())
            peer.run()
            if not (error := matmul.error([peer.read()])) <= TOLERANCE[row.precision]:
                raise CommandError(f"the error is {error:.2e}")
            row.peers_ms["clblast"] = median_ms(peer.run, self.runs(row))
            self.say(f"{row.name} CLBlast: {row.peers_ms['clblast']:.3f} ms")

    def start_torch(self) -> list[TorchEntry]:
        """A process for each model, batch size and mode that has no time yet."""
        options = self.options
        wanted: dict[tuple[str, int, str], list[Row]] = {}
        for row, mode in itertools.product(self.rows, options.peers):
            if row.meets_torch and mode in TORCH_PEERS and mode not in row.peers_ms:
                wanted.setdefault((row.name, row.batch, mode), []).append(row)
        compiles = max(1, sum(mode != "graph" for _, _, mode in wanted))
        # More workers than cores, so that the slowest compile has plenty once the others end.
        workers = min(CORES, math.ceil(4 * CORES / compiles))
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str((options.work / "inductor").resolve()),
            "TORCHINDUCTOR_COMPILE_THREADS": str(workers),
        }
        entries = []
        for (name, batch, mode), rows in wanted.items():
            words = [name, str(batch), mode, "cuda" if self.gpus else "cpu"]
            log = options.work / f"{name}.batch{batch}.{mode}.log"
            process = PeerProcess("torch_peer.py", words, log, environment)
            entries.append(TorchEntry(mode, rows, process))
        return entries

    def give_up(self, entry: TorchEntry, error: CommandError) -> None:
        for row in entry.rows:
            row.absent[entry.mode] = str(error)
        self.say(f"{entry.title} is missing: {error}")

    def await_torch(self, entry: TorchEntry) -> bool:
        """A late process is ended, so that it cannot use the GPU while others are timed."""
        try:
            self.say(f"{entry.title}: error {entry.process.read_by(self.deadline)['error']:.1e}")
        except CommandError as error:
            self.give_up(entry, error)
            return False
        return True

    def time_torch(self, entry: TorchEntry) -> None:
        try:
            ms = entry.process.measure(self.runs(entry.rows[0]), self.options.timeout)["ms"]
        except CommandError as error:
            return self.give_up(entry, error)
        for row in entry.rows:
            row.peers_ms[entry.mode] = ms
        self.say(f"{entry.title}: {ms:.3f} ms")

    def time_portable(self, row: Row, contest: Contest) -> None:
        """A peer that cannot run a model is a finding, not a failure."""
        peer = contest.job.peer
        try:
            best = row.portable[peer] = contest.measure(self.runs(row))
            times = [f"{result['setting']}: {result['ms']:.3f} ms" for result in best["tried"]]
            self.say(f"{row.name} {peer}, {'; '.join(times)}")
        except CommandError as error:
            row.absent[peer] = str(error)

    def time_with_copies(self) -> None:
        rows = [r for r in self.rows if any(p["counts_copies"] for p in r.portable.values())]
        contests = [(row, one) for row in rows if (one := self.contest("ingot", row))]
        deadline = time.monotonic() + self.options.timeout
        with ThreadPoolExecutor(self.options.jobs) as pool:
            list(pool.map(lambda pair: pair[1].check(["f16"], deadline), contests))
        for row, contest in contests:
            with self.step([row], "with copies"):
                result = contest.measure(self.runs(row))
                if not is_right(result):
                    raise CommandError(f"the error is {result['error']:.2e}")
                row.with_copies_ms["tuned" if row.tuned else "untuned"] = result["ms"]
                self.say(f"{row.title}, with copies: {result['ms']:.3f} ms")
            self.save()

    def tune(self, row: Row) -> None:
        workload = self.timed_workload(row)
        with self.step([row], "tuning"):
            budget = ["--seconds", self.options.tune]
            search = self.ingot(row).report("tune", workload.model, workload.input, *budget)
            self.check(workload, row, "tuned")
            if "tuned" in row.errors:
                row.tuned = self.bench(row) | {"search": search}
                self.say(f"{row.title}, tuned: {row.tuned['median_ms']:.3f} ms")

    def run(self) -> None:
        options = self.options
        options.work.mkdir(parents=True, exist_ok=True)
        started = [] if options.no_timing else self.start_torch()
        self.export_and_check()
        if options.no_timing:
            return
        self.save()
        ready = [entry for entry in started if self.await_torch(entry)]
        timings = [partial(self.time, row) for row in self.rows]
        timings += [partial(self.time_torch, entry) for entry in ready]
        timings += [partial(self.time_portable, *pair) for pair in self.contests]
        # Models share kernels, so nothing is tuned until every untuned time is taken.
        tunable = [row for row in self.rows if options.tune and row.device != "cpu"]
        timings += [partial(self.tune, row) for row in tunable if row.errors]
        for timing in timings:
            timing()
            self.save()
        self.time_with_copies()

    def save(self) -> None:
        """Also called on the way, so that a run that is cut short leaves what it measured."""
        options = self.options
        if options.json:
            self.results.write(options.json)
        if options.profiles:
            timed = {row.title: row.tuned or row.bench for row in self.rows if row.bench}
            tables = [f"## {t}\n\n{profile_table(b['kernels'])}\n\n" for t, b in timed.items()]
            options.profiles.write_text("".join(tables))


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the peers' processes end with us
    with tempfile.TemporaryDirectory() as cache:
        try:
            benchmark = Benchmark(options, Path(cache))
        except CommandError as error:
            sys.exit(f"cannot run ingot: {error}")
        if options.resume and options.json.exists():
            try:
                benchmark.results.resume(Results.read([options.json]))
            except (OSError, ValueError, KeyError, TypeError) as error:
                sys.exit(f"cannot resume from {options.json}: {error}")
        benchmark.run()
    benchmark.save()
    if benchmark.rows:
        print(f"\n{benchmark.results.text()}")
    return int(benchmark.has_failed)


if __name__ == "__main__":
    sys.exit(main())
