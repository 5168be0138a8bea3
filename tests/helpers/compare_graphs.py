"""Runs random graphs on each target, fused and unfused, and compares the answers with each other,
with the CPU's and with ONNX Runtime's. A graph that fails is shrunk and saved.
"""

import argparse
import collections
import concurrent.futures as futures
import contextlib
import dataclasses
import faulthandler
import math
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import checkout  # noqa: F401
import ingot
from checkout import BUILD
from random_graphs.case import Case
from random_graphs.generate import generate
from random_graphs.shrink import shrink
from support import TARGETS, Target, open_device

ALL_TARGETS = TARGETS | {"opencl-phone": Target("opencl", limits="phone")}
DEFAULT_TARGETS = "cpu:10000,vulkan:1000,phone:1000,opencl:1000,opencl-phone:1000"
PATIENCE = 300  # seconds for one graph, after which its process is taken to hang
CRASH = "the process died or hung"


def find_case(source):
    """From a seed, a folder or a case."""
    if isinstance(source, Case):
        return source
    return Case.load(source) if isinstance(source, Path) else generate(source)


def try_case(name, source):
    """What went wrong, or nothing."""
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        find_case(source).check(ALL_TARGETS[name])
        return ""
    except (AssertionError, ingot.Error) as error:
        return " ".join(str(error).split())[:300]
    finally:
        faulthandler.cancel_dump_traceback_later()


def device_name(name):
    target = ALL_TARGETS[name]
    try:
        return open_device(target.device, target.limits).info.name
    except ingot.Error as error:
        sys.exit(f"{name}: {error}")


class Worker(threading.local):
    """A process for each thread, so that a crash is one graph's failure."""

    pool = None

    def call(self, function, *arguments):
        context = multiprocessing.get_context("spawn")
        self.pool = self.pool or futures.ProcessPoolExecutor(1, context)
        try:
            return self.pool.submit(function, *arguments).result()
        except futures.BrokenExecutor:
            self.end()
            return CRASH

    def end(self):
        if self.pool:
            self.pool.shutdown()
        self.pool = None


@dataclasses.dataclass
class Search:
    folder: Path
    deadline: float
    shrinks_left: int
    worker: Worker = dataclasses.field(default_factory=Worker)

    def has_time(self):
        return time.monotonic() < self.deadline

    def examine(self, name, source):
        """The column of the table that the graph counts in."""
        if not self.has_time():
            return "not run"
        try:
            failure = self.worker.call(try_case, name, source)
        except Exception as error:
            print(f"{name} {source}: no reference: {error!r}"[:600], flush=True)
            return "no reference"
        if not failure:
            return "agree"
        print(f"{name} {source}: {failure}", flush=True)
        if isinstance(source, int):
            self.keep(name, source, failure)
        self.worker.end()  # its device may be lost
        return "fail"

    def keep(self, name, seed, failure):
        def fails(smaller):
            with contextlib.suppress(Exception):  # ONNX Runtime may refuse the smaller graph
                again = self.has_time() and self.worker.call(try_case, name, smaller)
                return again and (again == CRASH) == (failure == CRASH)
            return False

        case, folder = self.worker.call(generate, seed), self.folder / f"{name}-{seed}"
        if case == CRASH:
            print(f"{name} {seed}: it was ONNX Runtime that crashed", flush=True)
            return
        self.shrinks_left -= 1
        case = shrink(case, fails) if self.shrinks_left >= 0 else case
        case.save(folder)
        print(f"{folder}:", *(node.op_type for node in case.model.graph.node), flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--targets", default=DEFAULT_TARGETS, help="each NAME or NAME:COUNT (default: %(default)s)")
    add("--count", type=int, default=100, help="graphs for a target that names no count")
    add("--first", type=int, default=0, metavar="SEED")
    add("--jobs", type=int, default=min(os.cpu_count(), 16))
    add("--seconds", type=float, default=math.inf, help="start no graph after this long")
    add("--save", type=Path, default=BUILD / "failed-graphs", metavar="FOLDER")
    add("--shrink", type=int, default=10, metavar="N", help="save later failures as they are")
    add("again", nargs="*", metavar="SEED_OR_FOLDER", help="run only these")
    arguments = parser.parse_args()
    again = [int(word) if word.isdigit() else Path(word) for word in arguments.again]
    arguments.sources = {}
    for name, _, count in (word.partition(":") for word in arguments.targets.split(",")):
        if name not in ALL_TARGETS or not (count or "0").isdigit():
            parser.error(
                f"a target is NAME or NAME:COUNT, and a name one of {', '.join(ALL_TARGETS)}"
            )
        seeds = range(arguments.first, arguments.first + int(count or arguments.count))
        arguments.sources[name] = again or seeds
    return arguments


def main():
    arguments = parse_arguments()
    os.environ["INGOT_CACHE_DIR"], os.environ["OPENBLAS_NUM_THREADS"] = "", "1"
    devices = {name: device_name(name) for name in arguments.sources}
    search = Search(arguments.save, time.monotonic() + arguments.seconds, arguments.shrink)
    # The targets advance together, so that running out of time leaves none untested.
    jobs = [
        (i / len(x), name, x[i]) for name, x in arguments.sources.items() for i in range(len(x))
    ]
    _, names, sources = zip(*sorted(jobs), strict=True)
    with futures.ThreadPoolExecutor(arguments.jobs) as threads:
        outcomes = threads.map(search.examine, names, sources)
        tally = collections.Counter(zip(names, outcomes, strict=True))
    columns = ["agree", "fail", "no reference", "not run"]
    print(f"\n{'target':14}", *(f"{column:>13}" for column in columns), "  device", sep="")
    for name, device in devices.items():
        print(f"{name:14}", *(f"{tally[name, x]:13}" for x in columns), f"  {device}", sep="")
    return int(any(outcome != "agree" for _, outcome in tally))


if __name__ == "__main__":
    sys.exit(main())
