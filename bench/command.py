"""Runs the ingot command and other programs for the benchmark."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = {"fp32": 1e-4, "f16": 1e-2}  # relative L2 error


class CommandError(Exception):
    """Carries the last thing that the program said."""


def call(words: list[Any], timeout: float, threads: int | None = None) -> str:
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    try:
        result = subprocess.run(
            list(map(str, words)),
            capture_output=True,
            errors="replace",
            timeout=timeout,
            env=environment,
        )
    except subprocess.TimeoutExpired:
        raise CommandError(f"no answer in {timeout:g} s") from None
    except OSError as error:
        raise CommandError(error) from None
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise CommandError(f"exit status {result.returncode}: {last_line}")
    return result.stdout


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        raise CommandError(f"the output has shape {actual.shape}, not {expected.shape}")
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@dataclasses.dataclass(frozen=True)
class Ingot:
    """The command, set to one device and one precision."""

    binary: Path
    device: str
    precision: str
    threads: int
    timeout: float
    cache: Path

    def report(self, verb: str, model: Path, sample: Path, *options: Any) -> dict[str, Any]:
        precision = "f16" if self.precision == "f16" else "model"
        words = [self.binary, verb, model, "-i", sample, "-d", self.device, "--json", *options]
        words += ["--precision", precision, "--threads", self.threads, "--cache", self.cache]
        return json.loads(call(words, self.timeout))


def list_devices(binary: Path, timeout: float) -> list[dict[str, Any]]:
    return json.loads(call([binary, "devices", "--json"], timeout))["devices"]
