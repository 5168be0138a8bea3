"""The runtimes that Ingot is timed against."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from command import CommandError

TORCH_PEERS = ("eager", "compile", "graph")
PEERS = (*TORCH_PEERS, "onnxruntime", "clblast")
WARM_UP_SECONDS = 0.2  # as in `ingot bench`


def median_ms(step: Callable[[], object], runs: int) -> float:
    step()
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        step()
    times = []
    for _ in range(runs):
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


class TorchPeer:
    """A process that builds and compiles one model beside the others, then waits for its turn."""

    def __init__(self, name: str, batch: int, modes: list[str], log: Path) -> None:
        self.log = log
        script = Path(__file__).with_name("torch_peer.py")
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, script, name, str(batch), *modes],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        self.process.stdout.readline()

    def measure(self, runs: int) -> dict[str, float]:
        """Lacks the modes that failed. The process ends, and so frees the GPU."""
        answer, _ = self.process.communicate(f"{runs}\n")
        if self.process.returncode:
            raise CommandError(f"see {self.log}")
        return json.loads(answer)
