"""One start, for startup.py: BUILD DEVICE PRECISION INPUT.npy OUTPUT_FOLDER MODEL CACHE_FOLDER."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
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
    build, device_name, precision, input_path, folder, model_path, cache = sys.argv[1:]
    os.environ["INGOT_BUILD"] = build
    sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
    import binding

    sample = np.load(input_path)
    device = binding.Device(device_name, cache=cache)
    memory = PeakMemory()
    memory.start()
    times = [time.perf_counter()]
    model = binding.Model(model_path)
    times.append(time.perf_counter())
    runner = binding.Runner(binding.Program(model, device, precision == "f16", flags=0))
    times.append(time.perf_counter())
    outputs = runner.run([sample])
    times.append(time.perf_counter())

    report = dict(zip(("load_ms", "compile_ms", "run_ms"), 1e3 * np.diff(times), strict=True))
    report["total_ms"] = 1e3 * (times[-1] - times[0])
    report["anonymous_mib"] = memory.growth() / MIB
    report["weights_mib"] = runner.plan.weight_bytes / MIB
    report["stored"] = runner.plan.stored_pipelines
    report["hits"] = device.cache_counts[0]
    for number, output in enumerate(outputs):
        np.save(Path(folder, f"{number}.npy"), output)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
