"""The list of operators in docs/onnx.md."""

import re
from pathlib import Path

OLDEST_OPSET = 7


def listed_operators():
    """From each operator's name to the first opset that it is supported in, where that is given."""
    page = (Path(__file__).parent.parent / "docs" / "onnx.md").read_text()
    section = page.split("## Operators")[1].split("\n## ")[0]
    cells = re.findall(r"^\| [^|]+ \| ([^|]+) \|$", section, re.MULTILINE)[1:]
    entries = re.findall(r"(\w+)(?: \(from (\d+)\))?", ", ".join(cells))
    return {name: int(first or OLDEST_OPSET) for name, first in entries}
