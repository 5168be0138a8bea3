"""Prints a table of cases that were each timed in Ingot and in PyTorch."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    name: str
    ms: float
    peer_ms: float
    is_right: bool


def print_rows(title: str, rows: Iterable[Row]) -> int:
    """Prints each row as it is measured. Returns an exit status, which is 1 if any was wrong."""
    print(f"{title}\n\n| Case | Ingot, ms | PyTorch, ms | Ingot's speed |\n|---|---|---|---|")
    status = 0
    for row in rows:
        verdict = f"{row.peer_ms / row.ms:.2f}" if row.is_right else "WRONG"
        print(f"| {row.name} | {row.ms:.3f} | {row.peer_ms:.3f} | {verdict} |", flush=True)
        status |= not row.is_right
    return status
