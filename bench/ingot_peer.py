"""Ingot from host memory to host memory, to set beside the peers that are timed that way."""

from collections import Counter

import built  # noqa: F401
import ingot
import numpy as np
from portable import Job, Loaded


def load(job: Job) -> Loaded:
    device = ingot.Device(job.device_id, cache=job.folder)
    runner = ingot.load(job.export.model, device, precision="f16").runner()
    sample = np.load(job.export.input)
    return Loaded(lambda: runner.run([sample]), lambda: list(runner.wait()), True, Counter())
