"""Prints the line coverage of src/ by folder, from a build that was made with --coverage and run.

It leaves the lines that never ran in BUILD/uncovered.txt, and fails if too many did not.
"""

import argparse
import collections
import json
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src"


def count_runs(build: Path) -> dict[tuple[Path, int], int]:
    """By file and line. A header's lines count once, however many files include it."""
    notes = sorted(build.resolve().glob("CMakeFiles/ingot_objects.dir/**/*.gcno"))
    command = ["gcov", "--json-format", "--stdout", *map(str, notes)]
    reports = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    runs: dict[tuple[Path, int], int] = collections.Counter()
    for report in map(json.loads, reports.splitlines()):
        for file in report["files"]:
            path = Path(report["current_working_directory"], file["file"]).resolve()
            for line in file["lines"] if path.is_relative_to(SOURCES) else ():
                runs[path.relative_to(SOURCES), line["line_number"]] += line["count"]
    return runs


def write_uncovered(runs: dict[tuple[Path, int], int], listing: Path) -> None:
    missed = sorted(place for place, count in runs.items() if count == 0)
    texts = {path: (SOURCES / path).read_text().splitlines() for path, _ in missed}
    listing.write_text("".join(f"src/{path}:{n}:{texts[path][n - 1]}\n" for path, n in missed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--at-least", type=float, default=90, help="percent of all lines")
    options = parser.parse_args()
    runs = count_runs(options.build)
    write_uncovered(runs, options.build / "uncovered.txt")

    folders = collections.defaultdict(list)
    for (path, _), count in sorted(runs.items()):
        folders[path.parts[0]].append(count > 0)
    folders["all"] = [count > 0 for count in runs.values()]
    shares = {name: 100 * sum(ran) / len(ran) for name, ran in folders.items()}
    print("| Folder | Lines | Run |\n|---|---|---|")
    for name, share in shares.items():
        print(f"| {name} | {len(folders[name]):,} | {share:.1f}% |")
    return 0 if shares["all"] >= options.at_least else 1


if __name__ == "__main__":
    sys.exit(main())
