"""The runtimes that Ingot is timed against."""

import atexit
import contextlib
import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from command import CommandError

TORCH_PEERS = ("graph", "frozen", "autotuned")
PORTABLE_PEERS = ("ncnn", "webgpu", "iree")
PEERS = (*TORCH_PEERS, *PORTABLE_PEERS, "onnxruntime", "clblast")
WARM_UP_SECONDS = 0.2  # as in `ingot bench`
MIN_RUNS = 5
MAX_MESSAGE = 160

Report = Callable[[dict[str, Any]], None]


def median_ms(
    step: Callable[[], object],
    runs: int,
    max_seconds: float = math.inf,
    warm_up: float = WARM_UP_SECONDS,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    step()
    warm = clock() + warm_up
    while clock() < warm:
        step()
    times: list[float] = []
    end = clock() + max_seconds
    while len(times) < runs and (len(times) < MIN_RUNS or clock() < end):
        start = clock()
        step()
        times.append(clock() - start)
    return statistics.median(times) * 1e3


def captured(step: Callable[[], Any]) -> Callable[[], Any]:
    """Replays the step and waits for it. The caller keeps alive the tensors that it reads."""
    import torch

    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):  # torch.cuda.graph would also empty the allocator's cache
        graph.capture_begin()
        result = step()
        graph.capture_end()

    def replay() -> Any:
        graph.replay()
        torch.cuda.synchronize()
        return result

    return replay


@contextlib.contextmanager
def pinned_session(model: Path | bytes, threads: int) -> Iterator[Any]:
    """ONNX Runtime with a core for each thread, the caller included.

    Linux may otherwise leave two on one core. They spin between runs, so drop the session before
    timing anything else.
    """
    import onnxruntime

    cores = sorted(os.sched_getaffinity(0))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if 1 < threads <= len(cores):
        numbers = ";".join(str(core + 1) for core in cores[1:threads])
        options.add_session_config_entry("session.intra_op_thread_affinities", numbers)
        os.sched_setaffinity(0, cores[:1])
    try:
        yield onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    finally:
        os.sched_setaffinity(0, cores)


def time_onnxruntime(model: Path, sample: Path, threads: int, runs: int) -> float:
    with pinned_session(model, threads) as session:
        feeds = {session.get_inputs()[0].name: np.load(sample)}
        return median_ms(lambda: session.run(None, feeds), runs)


def run_as_peer(serve: Callable[[Report], None]) -> None:
    """The other end of a PeerProcess. An exception becomes a report of failure."""
    # The runtimes print from C, so only a descriptor of our own keeps the reports apart.
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(fields: dict[str, Any]) -> None:
        print(json.dumps(fields), file=reports, flush=True)

    try:
        serve(report)
    except Exception as error:  # each runtime has exceptions of its own
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0] or repr(error)
        report({"failure": first_line[-MAX_MESSAGE:]})  # the cause follows the source locations
    sys.stderr.flush()
    os._exit(0)  # several of the runtimes crash in their static destructors


class PeerProcess:
    """A script that gets ready beside the others, then waits for its turn to be timed.

    It reports in lines of JSON, and everything else that it says goes to the log.
    """

    def __init__(
        self, script: str, words: list[str], log: Path, environment: dict[str, str] | None = None
    ) -> None:
        self.log, self.last_request, self.is_closed = log, time.monotonic(), False
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name(script), *words],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | (environment or {}),
                start_new_session=True,  # so that its converters and compilers can be ended too
            )
        atexit.register(self.close)

    def read(self, timeout: float) -> dict[str, Any]:
        """The next report. The timeout counts from the process's start, or from `measure`."""
        return self.read_by(self.last_request + timeout)

    def read_by(self, deadline: float) -> dict[str, Any]:
        """The next report, if it comes before this moment of time.monotonic()."""
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
            report = {"failure": f"no answer in {max(0, deadline - self.last_request):.0f} s"}
        elif line := self.process.stdout.readline():
            report = json.loads(line)
        else:
            report = {"failure": f"exit status {self.process.wait()}"}
        if "failure" in report:
            self.close()
            raise CommandError(f"{report['failure']} (see {self.log.name})")
        return report

    def measure(self, runs: int, timeout: float) -> dict[str, Any]:
        """The process then ends, and so frees the GPU."""
        assert self.process.stdin
        self.last_request = time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # reading tells how it ended
            self.process.stdin.write(f"{runs}\n".encode())
        with contextlib.closing(self):
            return self.read(timeout)

    def close(self) -> None:
        """Also ends what the script started, which may have outlived it."""
        if not self.is_closed:
            self.is_closed = True
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
