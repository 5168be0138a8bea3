"""What verifying reports. The fields are those of the structs in `ingot/verify.h`."""

import dataclasses
from typing import Any

from ._arrays import Array
from ._errors import UsageError


@dataclasses.dataclass(frozen=True)
class Difference:
    agrees: bool
    tolerance: float
    relative_error: float
    index: int
    expected: float
    actual: float


@dataclasses.dataclass(frozen=True)
class Finding:
    """A kernel, and the node whose stored result is amiss."""

    node_names: list[str]
    difference: Difference
    node: str
    op: str
    dispatch: int
    kernel: str
    schedule: str


@dataclasses.dataclass(frozen=True)
class VerifiedOutput:
    name: str
    value: Array = dataclasses.field(repr=False)
    changes: bool
    from_cpu: Difference
    from_expected: Difference


@dataclasses.dataclass(frozen=True)
class Verification:
    """It is true if it passed."""

    wrong: Finding | None
    overflow: Finding | None
    nan: Finding | None
    change: Finding | None
    outputs: list[VerifiedOutput]
    passed: bool
    kernel_count: int
    unchecked_count: int
    wrong_count: int

    def __bool__(self) -> bool:
        return self.passed


def check_runs(runs: int) -> int:
    if not 0 < runs < 2**32:
        raise UsageError(f"cannot compare {runs} runs")
    return runs


def as_verification(report: tuple[Any, ...]) -> Verification:
    fields, findings, outputs = report
    wrong, overflow, nan, change = (
        found and Finding(found[1], Difference(**found[2]), **found[0]) for found in findings
    )
    verified = [
        VerifiedOutput(name, value, changes, Difference(**cpu), Difference(**expected))
        for name, value, changes, cpu, expected in outputs
    ]
    return Verification(wrong, overflow, nan, change, verified, **fields)
