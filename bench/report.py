"""The benchmark's results and their tables. As a program, it merges the JSON of several runs."""

import argparse
import dataclasses
import itertools
import json
import statistics
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from command import TOLERANCE
from layout import MAIN_MODELS, MODELS
from peers import PORTABLE_PEERS, TORCH_PEERS

PEER_TITLES = {
    "graph": "PyTorch eager",
    "frozen": "PyTorch frozen",
    "autotuned": "PyTorch autotuned",
    "onnxruntime": "ONNX Runtime",
    "clblast": "CLBlast",
    "ncnn": "ncnn",
    "webgpu": "ORT WebGPU",
    "iree": "IREE",
}


@dataclasses.dataclass(frozen=True)
class Match:
    """A peer's time, and Ingot's with the same copies counted."""

    peer: str
    peer_ms: float
    ingot_ms: float
    counts_copies: bool = False
    is_fp32: bool = False  # a portable peer that met the tolerance only so

    @property
    def speed(self) -> float:
        return self.peer_ms / self.ingot_ms


@dataclasses.dataclass
class Row:
    """One model, on one device, in one precision, at one batch size."""

    name: str
    device: str
    precision: str
    flops: int | None = None
    batch: int = 1
    meets_torch: bool = False
    errors: dict[str, float] = dataclasses.field(default_factory=dict)  # by exporter, and tuned
    dispatches: dict[str, str] = dataclasses.field(default_factory=dict)
    failures: list[str] = dataclasses.field(default_factory=list)
    bench: dict[str, Any] = dataclasses.field(default_factory=dict)  # from `ingot bench --json`
    tuned: dict[str, Any] = dataclasses.field(default_factory=dict)  # the same, after `ingot tune`
    with_copies_ms: dict[str, float] = dataclasses.field(default_factory=dict)  # tuned, untuned
    peers_ms: dict[str, float] = dataclasses.field(default_factory=dict)
    portable: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # see contest.py
    absent: dict[str, str] = dataclasses.field(default_factory=dict)  # why a peer did not run

    @property
    def group(self) -> str:
        return f"{self.device} {self.precision}{f' batch {self.batch}' if self.batch > 1 else ''}"

    @property
    def title(self) -> str:
        return f"{self.name} {self.group}"

    @property
    def ms(self) -> float | None:
        return (self.tuned or self.bench).get("median_ms")

    @property
    def copying_ms(self) -> float | None:
        return self.with_copies_ms.get("tuned", self.with_copies_ms.get("untuned"))

    def match(self, peer: str) -> Match | None:
        result = self.portable.get(peer) or {"ms": self.peers_ms.get(peer), "counts_copies": False}
        ours = self.copying_ms if result["counts_copies"] else self.ms
        if ours is None or result["ms"] is None:
            return None
        is_fp32 = result.get("setting", "").startswith("fp32")
        return Match(peer, result["ms"], ours, result["counts_copies"], is_fp32)

    def closest(self, peers: tuple[str, ...]) -> Match | None:
        """The peer against which Ingot does worst."""
        return min(filter(None, map(self.match, peers)), key=lambda m: m.speed, default=None)

    def lacks_a_mode(self, peers: tuple[str, ...]) -> bool:
        """The missing mode of PyTorch may be its fastest, so Ingot's speed is an upper bound."""
        return peers == TORCH_PEERS and not set(peers) <= set(self.peers_ms)

    def absorb(self, later: "Row") -> None:
        for name, value in vars(later).items():
            if isinstance(value, dict):
                getattr(self, name).update(value)
        self.failures += later.failures
        timed = self.portable | self.peers_ms
        self.absent = {peer: why for peer, why in self.absent.items() if peer not in timed}


RIVALS = {
    "the fastest PyTorch mode": TORCH_PEERS,
    "the fastest portable peer": PORTABLE_PEERS,
    "ONNX Runtime": ("onnxruntime",),
}


def ingot_cell(row: Row, milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    rate = f" ({row.flops / milliseconds / 1e9:.3g} TFLOP/s)" if row.flops else ""
    return f"{milliseconds:.3f}{rate}"


def copying_cell(row: Row) -> str:
    is_behind = row.tuned and list(row.with_copies_ms) == ["untuned"]
    return ingot_cell(row, row.copying_ms) + (" untuned" if is_behind else "")


def peer_cell(row: Row, peer: str) -> str:
    result, match = row.portable.get(peer, {}), row.match(peer)
    if (milliseconds := result.get("ms", row.peers_ms.get(peer))) is None:
        return "missing" if peer in row.absent else ""
    text = f"{milliseconds:.3f}{'*' if result.get('counts_copies') else ''}"
    text += f" ({match.speed:.2f}x)" if match else ""
    return text + (
        f", error {result['error']:.1e}" if result.get("error", 0) > TOLERANCE["f16"] else ""
    )


def error_cell(row: Row) -> str:
    return "FAILED" if row.failures else f"{max(row.errors.values()):.1e}" if row.errors else ""


COLUMNS: dict[str, Callable[[Row], str]] = {
    "model": lambda row: row.name,
    "on": lambda row: row.group,
    "error": error_cell,
    "dispatches": lambda row: " / ".join(dict.fromkeys(row.dispatches.values())),
    "compile, ms": lambda row: f"{row.bench['compile_ms']:.0f}" if row.bench else "",
    "Ingot, ms": lambda row: ingot_cell(row, row.bench.get("median_ms")),
    "tuned": lambda row: ingot_cell(row, row.tuned.get("median_ms")),
    "with copies": copying_cell,
}
LEGEND = """\
Error is relative L2, the worst over outputs and exporters. Dispatches show split sums after a plus.
In brackets: the peer's time over Ingot's, which is the tuned time where there is one.
A time with a * counts an upload and a download, and is set against Ingot's with copies.
Each mode of PyTorch is in a CUDA graph. A speed after <= is against fewer than all three."""


def markdown(columns: dict[str, list[str]]) -> str:
    """Leaves out the columns that are empty."""
    padded = []
    for title, cells in columns.items():
        width = max(map(len, [title, *cells]))
        if any(cells):
            padded.append([text.ljust(width) for text in (title, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def results_table(rows: list[Row]) -> str:
    columns = {title: [cell(row) for row in rows] for title, cell in COLUMNS.items()}
    columns |= {
        title: [peer_cell(row, peer) for row in rows] for peer, title in PEER_TITLES.items()
    }
    return markdown(columns)


def speed_column(speeds: dict[str, float | None], bounds: Collection[str] = ()) -> list[str]:
    """Ends with the geometric mean over the main models, so that it means the same in every run.

    `bounds` names the speeds that are only upper bounds.
    """
    main = {name: speed for name, speed in speeds.items() if speed and name in MAIN_MODELS}
    count = "" if len(main) == len(MAIN_MODELS) else f" ({len(main)} of {len(MAIN_MODELS)})"
    mark = "<= " * any(name in bounds for name in main)
    mean = f"{mark}{statistics.geometric_mean(main.values()):.2f}{count}" if main else ""
    return [*(f"{'<= ' * (n in bounds)}{s:.2f}" if s else "" for n, s in speeds.items()), mean]


def speed_table(rows: list[Row]) -> str:
    """For the rows of one group. It is empty when they have nothing to be compared with."""
    columns = {}
    for title, peers in RIVALS.items():
        matches = {row.name: row.closest(peers) for row in rows}
        speeds = {name: match.speed if match else None for name, match in matches.items()}
        bounds = [row.name for row in rows if row.lacks_a_mode(peers)]
        columns[f"against {title}"] = speed_column(speeds, bounds)
    gains = {
        r.name: r.bench["median_ms"] / r.tuned["median_ms"] if r.tuned and r.bench else None
        for r in rows
    }
    columns["against itself untuned"] = speed_column(gains)
    if not any(map(any, columns.values())):
        return ""
    names = [*(row.name for row in rows), "geometric mean, main models"]
    return markdown({f"Ingot's speed on {rows[0].group}": names} | columns)


def remarks(row: Row) -> list[str]:
    lines = []
    for peer, result in row.portable.items():
        on_host = ", ".join(f"{count} {kind}" for kind, count in result["on_host"].items())
        notes = f"{result['setting']}; error {result['error']:.1e}"
        notes += f"; on the CPU, {on_host}" if on_host else ""
        if (fastest := min(result["tried"], key=lambda each: each["ms"]))["ms"] < result["ms"]:
            notes += (
                f" ({fastest['setting']}: {fastest['ms']:.3f} ms, error {fastest['error']:.1e})"
            )
        lines.append(f"{row.title}, {peer}: {notes}")
    lines += [f"{row.title}, {peer} is missing: {why}" for peer, why in row.absent.items()]
    return lines + [f"FAILED {row.title}, {text}" for text in row.failures]


def check_same_machine(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> None:
    for a, b in itertools.product(first, second):
        if a["id"] == b["id"] and a["name"] != b["name"]:
            raise ValueError(f"one run was on {a['name']}, and another on {b['name']}")


@dataclasses.dataclass
class Results:
    devices: list[dict[str, Any]]
    threads: int
    rows: list[Row]

    @staticmethod
    def read(paths: list[Path]) -> "Results":
        """Where two files measure the same thing, the later one counts."""
        devices: dict[str, dict[str, Any]] = {}
        rows: dict[str, Row] = {}
        threads = 0
        for path in paths:
            run = json.loads(path.read_text())
            check_same_machine(list(devices.values()), run["devices"])
            devices |= {device["id"]: device for device in run["devices"]}
            for row in (Row(**fields) for fields in run["rows"]):
                if (earlier := rows.setdefault(row.title, row)) is not row:
                    earlier.absorb(row)
                threads = run["threads"] if row.device == "cpu" or not threads else threads
        return Results(list(devices.values()), threads, list(rows.values()))

    def resume(self, earlier: "Results") -> None:
        """Takes over the other rows, and the GPU peers' times. Ingot's own are measured again."""
        check_same_machine(earlier.devices, self.devices)
        for row, old in itertools.product(self.rows, earlier.rows):
            if row.title == old.title:
                row.portable |= old.portable
            if row.meets_torch and (row.name, row.batch) == (old.name, old.batch):
                row.peers_ms |= {p: ms for p, ms in old.peers_ms.items() if p in TORCH_PEERS}
        titles = {row.title for row in self.rows}
        if not any(row.device == "cpu" for row in self.rows):
            self.threads = earlier.threads
        self.devices = list({each["id"]: each for each in earlier.devices + self.devices}.values())
        self.rows = [row for row in earlier.rows if row.title not in titles] + self.rows

    def write(self, path: Path) -> None:
        """Through a rename, so that a kill leaves the last whole file."""
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(dataclasses.asdict(self), indent=1))
        draft.replace(path)

    def groups(self) -> dict[str, list[Row]]:
        networks = [row for row in self.rows if row.name in MODELS]
        return {row.group: [r for r in networks if r.group == row.group] for row in networks}

    def text(self) -> str:
        hardware = [f"{each['id']}: {each['name']}, {each['driver']}" for each in self.devices]
        parts = [results_table(self.rows), LEGEND, *map(speed_table, self.groups().values())]
        parts.append("\n".join([*hardware, f"{self.threads} CPU threads."]))
        parts.append("\n".join(line for row in self.rows for line in remarks(row)))
        return "\n\n".join(filter(None, parts))


def profile_table(kernels: list[dict[str, Any]]) -> str:
    formats = {"microseconds": ".1f", "gb_per_s": ".0f", "tflop_per_s": ".3g"}
    formats |= {"name": "", "schedule": ""}
    columns = {key: [format(k[key], spec) for k in kernels] for key, spec in formats.items()}
    columns["nodes"] = [" ".join(node["op"] for node in k["nodes"][:12]) for k in kernels]
    return markdown(columns)


def read_results(parser: argparse.ArgumentParser, paths: list[Path]) -> Results:
    try:
        return Results.read(paths)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the results: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Merge benchmark runs, and print their tables.")
    parser.add_argument("results", type=Path, nargs="+", help="from run.py --json; later ones win")
    parser.add_argument("--json", type=Path, help="write the merged results here")
    options = parser.parse_args()
    results = read_results(parser, options.results)
    if options.json:
        results.write(options.json)
    print(results.text())


if __name__ == "__main__":
    main()
