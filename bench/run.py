"""Exports the benchmark models, checks Ingot against PyTorch, and times Ingot and its peers.

Exports, checks and PyTorch's compilations run side by side. Each timing then runs alone.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from clblast_peer import CLBlastProduct
from command import TOLERANCE, CommandError, Ingot, list_devices
from layout import EXPORTERS, MAIN_MODELS, MODELS
from peers import PEERS, TORCH_PEERS, TorchPeer, median_ms, time_onnxruntime
from report import Row, profile_table, results_table
from workloads import Network, Product, Workload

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
    add("--products", type=sizes, default=[1024, 4096], help="sizes of square products")
    add("--exporters", type=list_of(EXPORTERS), default=EXPORTERS, help="the first is timed")
    add("--devices", type=list_of(None), help="by default, the CPU and every real GPU")
    add("--precisions", type=list_of(TOLERANCE), default=list(TOLERANCE), help="fp32, f16")
    peers = "eager,graph,onnxruntime" if shutil.which("nvidia-smi") else "onnxruntime"
    add("--peers", type=list_of(PEERS), default=peers, help=f"{', '.join(PEERS)}; here, {peers}")
    add("--batch", type=int, default=1)
    add("--threads", type=int, default=CORES, help="for Ingot and ONNX Runtime alike")
    add("--runs", type=int, help=f"by default {GPU_RUNS} on a GPU, and {CPU_RUNS} elsewhere")
    add("--no-timing", action="store_true", help="only check the outputs")
    add("--jobs", type=int, default=CORES, help="exports and checks at a time")
    add("--timeout", type=float, default=600, help="seconds for each export or ingot command")
    add("--ingot", type=Path, default=BUILD / "ingot", help="the command to measure")
    add("--work", type=Path, default=BUILD / "models", help="keeps the exports between runs")
    add("--json", type=Path, help="write the results here too")
    add("--profiles", type=Path, help="write each kernel's time to this file, in Markdown")
    return parser.parse_args()


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.start = options, time.monotonic()
        self.present = list_devices(options.ingot, options.timeout)
        gpus = [device["id"] for device in self.present if device["is_gpu"]]
        self.gpus = {*gpus, *(gpu.partition(":")[0] for gpu in gpus)}
        self.workloads: list[Workload] = [
            Network(options.work, name, exporter, options.batch)
            for name in options.models
            for exporter in options.exporters
        ]
        self.workloads += [
            Product(options.work, size, precision)
            for size in options.products
            for precision in options.precisions
        ]
        self.rows = [
            Row(name, device, precision, flops)
            for device in options.devices or [*gpus, "cpu"]
            for precision in options.precisions
            for name, flops in {each.name: each.flops for each in self.workloads}.items()
        ]

    def say(self, text: str) -> None:
        sys.stdout.write(f"[{time.monotonic() - self.start:5.1f} s] {text}\n")
        sys.stdout.flush()

    @contextlib.contextmanager
    def step(self, rows: list[Row], what: str) -> Iterator[None]:
        """A failure marks the rows, and the benchmark goes on."""
        try:
            yield
        except CommandError as error:
            for row in rows:
                row.failures.append(f"{what}: {error}")
                self.say(f"FAILED {row.title}, {row.failures[-1]}")

    def ingot(self, row: Row) -> Ingot:
        options = self.options
        return Ingot(options.ingot, row.device, row.precision, options.threads, options.timeout)

    def rows_of(self, workload: Workload) -> list[Row]:
        return [r for r in self.rows if r.name == workload.name and workload.suits(r.precision)]

    def check(self, workload: Workload, row: Row) -> None:
        with self.step([row], workload.variant), tempfile.TemporaryDirectory() as folder:
            report = self.ingot(row).report("run", workload.model, workload.input, "-o", folder)
            error = workload.error([np.load(output["file"]) for output in report["outputs"]])
            sums = report["split_sums"]
            dispatches = f"{report['dispatches'] - sums}{f'+{sums}' if sums else ''}"
            row.dispatches[workload.variant] = dispatches
            if not error <= TOLERANCE[row.precision]:
                raise CommandError(f"the error is {error:.2e}")
            row.errors[workload.variant] = error
            self.say(f"{row.title}, {workload.variant}: error {error:.1e}, {dispatches} dispatches")

    def export_and_check(self) -> None:
        jobs = self.options.jobs
        threads = max(1, CORES // max(1, min(jobs, len(self.workloads))))

        def export(workload: Workload) -> list[Callable[[], None]]:
            with self.step(self.rows_of(workload), f"{workload.variant} export"):
                if not workload.exists():
                    workload.write(self.options.timeout, threads)
                    self.say(f"wrote {workload.model}")
                return [pool.submit(self.check, workload, r).result for r in self.rows_of(workload)]
            return []

        with ThreadPoolExecutor(jobs) as pool:
            for checks in pool.map(export, self.workloads):
                for wait in checks:
                    wait()

    def runs(self, row: Row) -> int:
        return self.options.runs or (GPU_RUNS if row.device in self.gpus else CPU_RUNS)

    def time(self, row: Row) -> None:
        options = self.options
        workload = next(each for each in self.workloads if row in self.rows_of(each))
        if workload.variant not in row.dispatches:  # it did not even run
            return
        with self.step([row], "timing"):
            words = ["--runs", self.runs(row), *(["--profile"] if options.profiles else [])]
            row.bench = self.ingot(row).report("bench", workload.model, workload.input, *words)
            self.say(f"{row.title}: {row.bench['median_ms']:.3f} ms")
        if "onnxruntime" in options.peers and (row.device, row.precision) == ("cpu", "fp32"):
            ms = time_onnxruntime(workload.model, workload.input, options.threads, self.runs(row))
            row.peers_ms["onnxruntime"] = ms
            self.say(f"{row.name} ONNX Runtime: {ms:.3f} ms")
        suits_clblast = row.bench and row.device.startswith("opencl") and row.precision == "fp32"
        if "clblast" in options.peers and suits_clblast and isinstance(workload, Product):
            self.time_clblast(row, workload)

    def time_clblast(self, row: Row, product: Product) -> None:
        with self.step([row], "CLBlast"):
            name = next(d["name"] for d in self.present if d["id"] == row.bench["device"])
            peer = CLBlastProduct(name, *product.operands())
            peer.run()
            if not (error := product.error([peer.read()])) <= TOLERANCE[row.precision]:
                raise CommandError(f"the error is {error:.2e}")
            row.peers_ms["clblast"] = median_ms(peer.run, self.runs(row))
            self.say(f"{row.name} CLBlast: {row.peers_ms['clblast']:.3f} ms")

    def rows_against_torch(self) -> list[Row]:
        return [row for row in self.rows if row.device in self.gpus and row.precision == "f16"]

    def time_torch(self, name: str, peer: TorchPeer, modes: list[str]) -> None:
        rows = [row for row in self.rows_against_torch() if row.name == name]
        with self.step(rows, "PyTorch"):
            times = peer.measure(self.runs(rows[0]))
            for row in rows:
                row.peers_ms |= times
            self.say(f"{name} PyTorch: " + ", ".join(f"{k} {v:.3f} ms" for k, v in times.items()))
            if len(times) < len(modes):
                raise CommandError(f"a mode failed; see {peer.log}")

    def run(self) -> None:
        options = self.options
        options.work.mkdir(parents=True, exist_ok=True)
        modes = [peer for peer in options.peers if peer in TORCH_PEERS and not options.no_timing]
        names = dict.fromkeys(row.name for row in self.rows_against_torch() if modes)
        peers = {n: TorchPeer(n, options.batch, modes, options.work / f"{n}.log") for n in names}
        self.export_and_check()
        for peer in peers.values():
            peer.wait_until_ready()
        for row in [] if options.no_timing else self.rows:
            self.time(row)
            self.save()
        for name, peer in peers.items():
            self.time_torch(name, peer, modes)

    def save(self) -> None:
        """Also called on the way, so that a run that is cut short leaves what it measured."""
        options = self.options
        if options.json:
            rows = [dataclasses.asdict(row) for row in self.rows]
            results = {"devices": self.present, "batch": options.batch, "threads": options.threads}
            options.json.write_text(json.dumps(results | {"rows": rows}, indent=1))
        if options.profiles:
            timed = [row for row in self.rows if row.bench]
            tables = [f"## {r.title}\n\n{profile_table(r.bench['kernels'])}\n\n" for r in timed]
            options.profiles.write_text("".join(tables))


def main() -> int:
    try:
        benchmark = Benchmark(parse_options())
    except CommandError as error:
        sys.exit(f"cannot run ingot: {error}")
    benchmark.run()
    benchmark.save()
    print(f"\n{results_table(benchmark.rows)}")
    for device in benchmark.present:
        print(f"{device['id']}: {device['name']}, {device['driver']}")
    print(f"Batch {benchmark.options.batch}, {benchmark.options.threads} CPU threads.")
    failures = [f"FAILED {row.title}, {text}" for row in benchmark.rows for text in row.failures]
    print("\n".join(failures))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
