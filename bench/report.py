"""The benchmark's results, and their tables."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass
class Row:
    """One model, on one device, in one precision."""

    name: str
    device: str
    precision: str
    flops: int | None = None
    errors: dict[str, float] = dataclasses.field(default_factory=dict)  # by exporter
    dispatches: dict[str, str] = dataclasses.field(default_factory=dict)
    failures: list[str] = dataclasses.field(default_factory=list)
    bench: dict[str, Any] = dataclasses.field(default_factory=dict)  # from `ingot bench --json`
    peers_ms: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.name} {self.device} {self.precision}"


def ingot_cell(row: Row) -> str:
    if not row.bench:
        return ""
    milliseconds = row.bench["median_ms"]
    rate = f" ({row.flops / milliseconds / 1e9:.3g} TFLOP/s)" if row.flops else ""
    return f"{milliseconds:.3f}{rate}"


def peer_cell(row: Row, peer: str) -> str:
    if peer not in row.peers_ms:
        return ""
    milliseconds = row.peers_ms[peer]
    ratio = f" ({milliseconds / row.bench['median_ms']:.2f}x)" if row.bench else ""
    return f"{milliseconds:.3f}{ratio}"


COLUMNS: dict[str, Callable[[Row], str]] = {
    "model": lambda row: row.name,
    "device": lambda row: row.device,
    "precision": lambda row: row.precision,
    "error": lambda row: "FAILED" if row.failures else f"{max(row.errors.values()):.1e}",
    "dispatches": lambda row: " / ".join(dict.fromkeys(row.dispatches.values())),
    "compile, ms": lambda row: f"{row.bench['compile_ms']:.0f}" if row.bench else "",
    "Ingot, ms": ingot_cell,
    "PyTorch eager": lambda row: peer_cell(row, "eager"),
    "in a CUDA graph": lambda row: peer_cell(row, "graph"),
    "torch.compile": lambda row: peer_cell(row, "compile"),
    "ONNX Runtime": lambda row: peer_cell(row, "onnxruntime"),
    "CLBlast": lambda row: peer_cell(row, "clblast"),
}


def markdown(columns: dict[str, list[str]]) -> str:
    """Leaves out the columns that are empty."""
    padded = []
    for title, cells in columns.items():
        width = max(map(len, [title, *cells]))
        if any(cells):
            padded.append([text.ljust(width) for text in (title, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def results_table(rows: list[Row]) -> str:
    table = markdown({title: [cell(row) for row in rows] for title, cell in COLUMNS.items()})
    return (
        f"{table}\n\nError is relative L2, the worst over outputs and exporters. Dispatches show "
        "split sums after a plus.\nIn brackets: the peer's time over Ingot's."
    )


def profile_table(kernels: list[dict[str, Any]]) -> str:
    formats = {"microseconds": ".1f", "gb_per_s": ".0f", "tflop_per_s": ".3g"}
    formats |= {"name": "", "schedule": ""}
    columns = {key: [format(k[key], spec) for k in kernels] for key, spec in formats.items()}
    columns["nodes"] = [" ".join(node["op"] for node in k["nodes"][:12]) for k in kernels]
    return markdown(columns)
