"""One process of a portable peer: portable_peer.py JOB, where JOB is a portable.Job in JSON.

Without a setting it converts the model. With one it loads the model, reports its error, reads a
number of runs, and reports their median. A report is a line of JSON.
"""

import importlib
import os
import re
import sys
from pathlib import Path

from command import CommandError
from peers import Report, median_ms, run_as_peer
from portable import Job

SOFTWARE_DRIVERS = ("lvp", "swiftshader")
CHECKED_RUN = 4  # a peer that records its commands is replaying them by then
MAX_TIMING_SECONDS = 1.0


def refuse_software_drivers() -> None:
    """Not every peer names its device, but none can use a driver that it has not loaded."""
    pattern = rf"\S*(?:{'|'.join(SOFTWARE_DRIVERS)})\S*\.so"
    if loaded := re.search(pattern, Path("/proc/self/maps").read_text()):
        raise CommandError(f"it loaded the software driver {loaded[0]}")


def serve(report: Report) -> None:
    job = Job.from_json(sys.argv[1])
    if job.is_gpu and job.peer != "ingot":  # hiding a driver would renumber Ingot's devices
        os.environ["VK_LOADER_DRIVERS_DISABLE"] = ",".join(f"*{d}*" for d in SOFTWARE_DRIVERS)
    module = importlib.import_module(f"{job.peer}_peer")
    if not job.setting:
        module.convert(job)
        return report({})
    loaded = module.load(job)
    for _ in range(CHECKED_RUN):
        loaded.step()
    if job.is_gpu and job.peer != "ingot":
        refuse_software_drivers()
    error = job.export.error(loaded.outputs())
    report({"error": error, "counts_copies": loaded.counts_copies, "on_host": loaded.on_host})
    report({"ms": median_ms(loaded.step, int(input()), MAX_TIMING_SECONDS)})


if __name__ == "__main__":
    run_as_peer(serve)
