"""One start, for startup.py: DEVICE PRECISION INPUT.npy OUTPUT_FOLDER MODEL CACHE_FOLDER."""

import json
import sys
import threading
import time
from pathlib import Path

import built  # noqa: F401
import ingot
import numpy as np
from ingot._model import Settings, read
from memory import MIB, anonymous_bytes


class PeakMemory(threading.Thread):
    """The library's calls release the interpreter, so this samples while they run."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.base = self.peak = anonymous_bytes()
        self.finished = threading.Event()

    def run(self) -> None:
        while not self.finished.wait(0.005):
            self.peak = max(self.peak, anonymous_bytes())

    def growth(self) -> int:
        self.finished.set()
        self.join()
        return max(self.peak, anonymous_bytes()) - self.base


def main() -> None:
    device_name, precision, input_path, folder, model_path, cache = sys.argv[1:]
    sample = np.load(input_path)
    device = ingot.Device(device_name, cache=cache)
    memory = PeakMemory()
    memory.start()
    times = [time.perf_counter()]
    model = read(model_path)
    times.append(time.perf_counter())
    runner = ingot.Model(model, Settings(device, "f16" if precision == "f16" else "model")).runner()
    times.append(time.perf_counter())
    outputs = runner.run([sample])
    times.append(time.perf_counter())

    report = dict(zip(("load_ms", "compile_ms", "run_ms"), 1e3 * np.diff(times), strict=True))
    report["total_ms"] = 1e3 * (times[-1] - times[0])
    report["anonymous_mib"] = memory.growth() / MIB
    report["weights_mib"] = runner.plan().weight_bytes / MIB
    report["stored"] = runner.plan().stored_pipelines
    report["hits"] = device._cache_counts[0]
    for number, output in enumerate(outputs):
        np.save(Path(folder, f"{number}.npy"), output)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
