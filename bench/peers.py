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
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from command import CommandError

TORCH_PEERS = ("eager", "compile", "graph")
PORTABLE_PEERS = ("ncnn", "webgpu", "iree")
PEERS = (*TORCH_PEERS, *PORTABLE_PEERS, "onnxruntime", "clblast")
WARM_UP_SECONDS = 0.2  # as in `ingot bench`
MIN_RUNS = 5


def median_ms(step: Callable[[], object], runs: int, max_seconds: float = math.inf) -> float:
    step()
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        step()
    times: list[float] = []
    end = time.perf_counter() + max_seconds
    while len(times) < runs and (len(times) < MIN_RUNS or time.perf_counter() < end):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def time_onnxruntime(model: Path, sample: Path, threads: int, runs: int) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = {session.get_inputs()[0].name: np.load(sample)}
    return median_ms(lambda: session.run(None, feeds), runs)


class PeerProcess:
    """A script that gets ready beside the others, then waits for its turn to be timed.

    It reports in lines of JSON, and everything else that it says goes to the log.
    """

    def __init__(
        self, script: str, words: list[str], log: Path, environment: dict[str, str] | None = None
    ) -> None:
        self.log, self.last_request = log, time.monotonic()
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
        assert self.process.stdout
        remaining = max(0, self.last_request + timeout - time.monotonic())
        if not select.select([self.process.stdout], [], [], remaining)[0]:
            report = {"failure": f"no answer in {timeout:g} s"}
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
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
