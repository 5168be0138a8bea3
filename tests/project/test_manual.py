"""Holds the README and docs/ to the code: what they name exists, and what is public is in them."""

import functools
import re

import ingot
import pytest
from command_line import Shell
from manual import DOCS, PAGES, ROOT, prose, quoted, section

CLI, PYTHON = DOCS / "reference" / "cli.md", DOCS / "using" / "python.md"
CHANGELOG = ROOT / "CHANGELOG.md"
CODE = [
    "bench",
    "cli",
    "cmake",
    "examples",
    "include",
    "plugins",
    "python",
    "scripts",
    "src",
    "tests",
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def text_of(*folders):
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*")]
    return "".join(p.read_text() for p in paths if p.suffix in (".c", ".h", ".py", ".sh", ".cmake"))


def words_in(text):
    return set(re.findall(r"\w+", text))


def links(page):
    return re.findall(r"\]\(([^)]+)\)", prose(page))


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_links_resolve(page):
    assert [link for link in links(page) if "://" not in link and not resolves(page, link)] == []


def test_readme_lists_every_page():
    listed = re.findall(r"\(([\w/-]+\.md)\)", section(PAGES[0], "Manual"))
    assert sorted(ROOT / path for path in listed) == sorted([CHANGELOG, *PAGES[1:]])


def test_pages_that_the_code_names_exist():
    named = re.findall(r"\bdocs/[\w/-]+\.md", text_of(*CODE) + (ROOT / "Makefile").read_text())
    assert [name for name in set(named) if not (ROOT / name).exists()] == []


@each_page
def test_named_files_exist(page):
    """A source file may be named by the end of its path."""
    paths = "".join(
        f"/{p.relative_to(ROOT)}\n" for folder in CODE for p in (ROOT / folder).rglob("*")
    )
    is_path = re.compile(rf"({'|'.join(CODE)})/[\w./-]+|[\w/]+\.(c|h|py|sh)").fullmatch
    named = filter(is_path, quoted(prose(page)))
    assert [name for name in named if f"/{name.rstrip('/')}\n" not in paths] == []


@each_page
def test_named_symbols_exist(page):
    """One that ends in an underscore is a prefix."""
    code = text_of(*CODE) + (ROOT / "CMakeLists.txt").read_text()
    named = re.findall(r"\b(?:ingot|ig|kir)_\w*[^\W_]\b", page.read_text(), re.IGNORECASE)
    assert [name for name in set(named) if not re.search(rf"{name}\b", code)] == []


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


def documented_flags(command, takes_model):
    titles = ["Options of every command", "Options of some commands"]
    titles += ["Options of every command that takes a model", "Inputs"] * takes_model
    flags = set()
    for title in titles:
        for row in re.findall(r"^\| `-.*", section(CLI, title), re.MULTILINE):
            option, *commands, _ = row.strip("| ").split(" | ")
            if not commands or command in quoted(commands[0]):
                flags |= flags_in(option)
    return flags


def test_commands_and_options_are_those_of_the_help(tmp_path):
    shell = Shell(tmp_path)
    commands = re.findall(r"^  ([a-z][\w-]+) +(\S+)", shell.start("--help").stdout, re.MULTILINE)
    rows = re.findall(r"^\| `ingot ([\w-]+)", CLI.read_text(), re.MULTILINE)
    assert rows == [command for command, _ in commands]
    for command, operand in commands:
        text = shell.start(command, "--help").stdout
        offered = flags_in(" ".join(re.findall(r"^ +((?:-\w, )?--[\w-]+)", text, re.MULTILINE)))
        assert documented_flags(command, "MODEL" in operand) == offered, command


def test_json_keys_are_those_of_the_command():
    chrome_trace = {
        "traceEvents",
        "displayTimeUnit",
        "ph",
        "pid",
        "tid",
        "args",
        "cat",
        "ts",
        "dur",
    }
    adding = r'(?:json_add_\w+|cJSON_Add\w+ToObject)\(\s*[^",;]+,\s*"(\w+)"'
    documented = {word for word in quoted(section(CLI, "JSON")) if word.isidentifier()}
    printed = text_of("cli").replace((ROOT / "cli" / "html.c").read_text(), "")  # it writes a page
    assert set(re.findall(adding, printed)) - chrome_trace - documented == set()
    assert documented - set(re.findall(r'"(\w+)"', text_of("cli"))) == {"null"}


def test_variables_and_build_options_are_documented():
    cmake = text_of("cmake") + (ROOT / "CMakeLists.txt").read_text()
    names = re.findall(r"option\((INGOT_\w+)", cmake)
    names += re.findall(r'"((?:INGOT|METAL_STAND_IN|CUDA_STAND_IN)_[A-Z_]+)"', text_of(*CODE))
    names += re.findall(r'getenv\("(\w+)"', text_of("src", "cli", "python"))
    assert set(names) - words_in("".join(page.read_text() for page in PAGES)) == set()


def test_every_make_target_is_listed():
    lines = re.findall(r"^\.PHONY:(.+)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    targets = set(" ".join(lines).split())
    listed = re.findall(r"`make ([\w-]+)", (DOCS / "internals" / "testing.md").read_text())
    assert targets - set(listed) == {"all", "build-tests", "torch"}  # what the others depend on


def test_every_header_is_listed():
    listed = {link.rpartition("/")[2] for link in links(DOCS / "using" / "c-api.md")}
    assert {path.name for path in (ROOT / "include" / "ingot").iterdir()} - listed == set()


def test_python_names_are_documented():
    """The operators of a graph are left to their docstrings, and to graph.h."""
    classes = [
        ingot.Device,
        ingot.Graph,
        ingot.InferenceSession,
        ingot.Model,
        ingot.Runner,
        ingot.Tensor,
    ]
    names = {name for each in classes for name in dir(each) if not name.startswith("_")}
    names = (names - set(dir(ingot.Operators))) | set(ingot.__all__)
    assert names - words_in(" ".join(quoted(PYTHON.read_text().replace("```", "`")))) == set()
