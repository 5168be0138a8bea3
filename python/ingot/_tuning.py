"""What tuning reports."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class TunedKernel:
    """A kernel that has schedules to choose from. The fields are those of `ingot_tuned_kernel`."""

    name: str
    dispatches: int
    schedule_count: int
    tried_count: int
    rank: int
    default_schedule: str
    schedule: str
    default_microseconds: float
    microseconds: float


@dataclasses.dataclass(frozen=True)
class Tuning:
    """A search, so far or in the end. The fields are those of `ingot_tune_report`."""

    kernels: list[TunedKernel] = dataclasses.field(repr=False)
    seconds: float
    rounds: int
    tried: int
    failed: int
    wrong: int
    untried: int
    tuned: int
    default_microseconds: float
    microseconds: float
    is_saved: bool


Progress = Callable[[Tuning], bool | None]


def as_tuning(report: tuple[dict[str, Any], list[dict[str, Any]]]) -> Tuning:
    fields, kernels = report
    return Tuning([TunedKernel(**kernel) for kernel in kernels], **fields)
