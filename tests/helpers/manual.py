"""Reads the README, CONTRIBUTING.md and the pages under docs/ into prose and examples."""

import dataclasses
import re
import textwrap

from checkout import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
# A fenced block, or an indented one after an empty line. The second kind holds shell commands.
BLOCK = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^(?P=indent)```$"
    r"|(?<=\n\n)(?P<indented>(?:    .*\n)+)",
    re.MULTILINE,
)


@dataclasses.dataclass
class Example:
    language: str
    code: str
    output: str = ""  # what the page shows it printing


def prose(page):
    return BLOCK.sub("", page.read_text())


def examples(page):
    found = []
    for match in BLOCK.finditer(page.read_text()):
        language = "sh" if match["indented"] else match["language"]
        code = textwrap.dedent(match["indented"] or match["fenced"])
        if language == "output":
            found[-1].output = code
        elif language != "diagram":
            found.append(Example(language, code))
    return found


def quoted(text):
    """All that stands between backticks."""
    return re.findall(r"`([^`]+)`", text)


def section(page, title):
    return page.read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
