"""Takes one portable peer through one model: convert, check each setting, and keep the fastest."""

import contextlib
import dataclasses
import math
import re
from typing import Any

from command import TOLERANCE, CommandError
from layout import MODELS
from peers import PeerProcess
from portable import CONVOLUTION_SETTINGS, SETTINGS, Job

Result = dict[str, Any]  # the setting, and what portable_peer.py reports


def is_right(result: Result) -> bool:
    return bool(result["error"] <= TOLERANCE["f16"])


class Contest:
    def __init__(self, job: Job, timeout: float, environment: dict[str, str]) -> None:
        self.job, self.timeout, self.environment = job, timeout, environment
        self.waiting: list[tuple[Result, PeerProcess]] = []
        self.failures: dict[str, str] = {}  # by setting

    def start(self, setting: str) -> PeerProcess:
        job = dataclasses.replace(self.job, setting=setting)
        name = re.sub(r"\W+", "-", f"{job.peer} {setting or 'convert'}")
        log = job.export.path(f"{name}.log")
        return PeerProcess("portable_peer.py", [job.to_json()], log, self.environment)

    def check(self, settings: list[str], deadline: float) -> None:
        for setting, process in {setting: self.start(setting) for setting in settings}.items():
            try:
                self.waiting.append(({"setting": setting} | process.read_by(deadline), process))
            except CommandError as error:
                self.failures[setting] = str(error)

    def prepare(self, deadline: float) -> None:
        """Safe to call beside other contests. Leaves the settings that ran loaded and idle."""
        converted = self.job.folder / "converted"
        if not converted.exists():
            self.job.folder.mkdir(exist_ok=True)
            try:
                with contextlib.closing(self.start("")) as process:
                    process.read_by(deadline)
            except CommandError as error:
                self.failures["conversion"] = str(error)
                return
            converted.touch()
        skipped = () if MODELS[self.job.export.name].input == "image" else CONVOLUTION_SETTINGS
        for settings in SETTINGS[self.job.peer]:
            if not any(is_right(result) for result, _ in self.waiting):
                suitable = [s for s in settings if not any(word in s for word in skipped)]
                self.check(suitable, deadline)

    def measure(self, runs: int) -> Result:
        """The fastest setting that meets the tolerance or, if none does, the most accurate."""
        tried = []
        for result, process in self.waiting:
            try:
                tried.append(result | process.measure(runs, self.timeout))
            except CommandError as error:
                self.failures[result["setting"]] = str(error)
        finite = [result for result in tried if math.isfinite(result["error"])]
        if not finite:
            reasons = [f"{setting}: {why}" for setting, why in self.failures.items()]
            raise CommandError("its outputs are not finite" if tried else reasons[0])
        if right := [result for result in finite if is_right(result)]:
            best = min(right, key=lambda result: result["ms"])
        else:
            best = min(finite, key=lambda result: result["error"])
        return best | {"tried": finite, "failed": self.failures}
