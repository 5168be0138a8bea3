"""Ingot from host memory to host memory, to set beside the peers that are timed that way."""

import ctypes
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from portable import Job, Loaded

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))

import binding


def load(job: Job) -> Loaded:
    device = binding.Device(job.device_id, cache=str(job.folder))
    model = binding.Model(job.export.model)
    runner = binding.Runner(binding.Program(model, device, f16=True, flags=0))
    sample, indices = np.load(job.export.input), range(len(job.export.expected))
    on_host = ctypes.byref(binding.Tensor())

    def step() -> None:
        runner.execute([sample])
        for index in indices:
            binding.call("runner_get_output", runner.handle, binding.Size(index), on_host)

    return Loaded(step, lambda: [runner.output(index) for index in indices], True, Counter())
