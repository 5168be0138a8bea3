"""Runs the examples of the README and docs/ as a user would, with the release build.

Each page gets a folder that looks like the checkout, with the files of manual_files.py in it. Its
Python runs first, in one process, and then its other examples in order. An example runs unless
NOT_RUN lists it.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import NamedTuple

import cuda_stand_in
import metal_stand_in
from checkout import BUILD
from command_line import call
from manual import ROOT, examples
from manual_files import write_files

CONTEXT = (ROOT / "tests" / "helpers" / "manual_context.c.in").read_text()
END_OF_EXAMPLE = "---- end of example"


class User:
    def __init__(self, folder, prefix):
        self.folder = folder
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        stand_ins = {str(each.LIBRARY.parent) for each in (cuda_stand_in, metal_stand_in)}
        self.variables = {
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": ROOT / "build" / "python",
            "CMAKE_PREFIX_PATH": prefix,
            "PKG_CONFIG_PATH": next(prefix.rglob("pkgconfig")),
            # An example finds a stand-in only if it asks for it.
            "LD_LIBRARY_PATH": os.pathsep.join(path for path in libraries if path not in stand_ins),
            "METAL_STAND_IN_GPUS": "apple7",
            "VK_INSTANCE_LAYERS": "",  # their greeting would go down an example's pipe
            "MAKEFLAGS": "",
        }

    def __call__(self, *words, status=0):
        return call("timeout", 120, *words, status=status, cwd=self.folder, **self.variables)

    def shell(self, script, status=0):
        return self("bash", "-e", "-o", "pipefail", "-c", script, status=status)

    def compile(self, source, *flags):
        (self.folder / "example.c").write_text(source)
        strict = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Werror", "-Wno-unused"]
        self("cc", *strict, "-Iinclude", "example.c", *flags)


# ---- What cannot run, and how it is checked instead ----


def check_scripts(user, line):
    """They exist, and know the options that they are given."""
    source = ""
    for word in shlex.split(line, comments=True):
        if word.endswith((".py", ".sh")):
            source = (ROOT / word).read_text()
        elif word.startswith("-") and "argparse" in source:
            assert f'"{word.partition("=")[0]}"' in source, f"{word} is unknown in: {line}"


def check_recipe(user, line):
    recipe = user.shell(re.sub(r"\bmake\b", "make --dry-run", line, count=1))
    check_scripts(user, recipe.splitlines()[-1])


def check_test_paths(user, line):
    assert all((ROOT / path).exists() for path in re.findall(r"\btests/\S+", line))


def check_build_settings(user, line):
    """The presets and options exist."""
    presets = json.loads((ROOT / "CMakePresets.json").read_text())["buildPresets"]
    assert set(re.findall(r"--preset (\w+)", line)) <= {preset["name"] for preset in presets}
    for option in re.findall(r"-D(\w+)", line):
        assert f"\n{option}:" in (ROOT / "build" / "CMakeCache.txt").read_text()


def check_on_cpu(user, line):
    """The CPU device knows the names of all limits, and ignores them."""
    user.shell(f"{line} --device cpu --runs 1")


def check_chat_options(user, line):
    if line.startswith("python -m ingot"):
        known = user(sys.executable, "-m", "ingot", "chat", "--help")
        assert all(option in known for option in re.findall(r"--[\w-]+", line))


def check_python(user, code):
    compile(code, "example", "exec")


def check_c(user, code):
    user.compile(CONTEXT.replace("@EXAMPLE@", code), "-D__bridge=", "-fsyntax-only")


def check_inner_c(user, code):
    user.compile(code, f"-I{ROOT / 'src'}", "-fsyntax-only")


class NotRun(NamedTuple):
    language: str
    pattern: str  # of one line in a shell example, and of the whole of any other
    reason: str
    check: Callable


NOT_RUN = [
    NotRun("sh", r"-m pytest", "it runs the tests", check_test_paths),
    NotRun("sh", r"\bmake (?!demo)", "it builds, tests or benchmarks everything", check_recipe),
    NotRun("sh", r"\bbench/\w+\.py", "it is a benchmark", check_scripts),
    NotRun("sh", r"\btests/[\w/]+\.py", "it is a long test", check_scripts),
    NotRun("sh", r"\bscripts/", "it installs packages, or makes another build", check_scripts),
    NotRun(
        "sh", r"\b(pip|venv)\b", "it downloads; test_wheel_from_git runs pip", check_build_settings
    ),
    NotRun(
        "sh", r"\bsmollm2\b", "it needs a download; tests/models has the same", check_chat_options
    ),
    NotRun("python", '"smollm2"', "it needs a download; tests/models runs it", check_python),
    NotRun("sh", r"\bcmake -", "it builds the library again, or installs it", check_build_settings),
    NotRun("sh", r"ingot bench .*--limits cuda", "it needs NVIDIA's driver", check_on_cpu),
    NotRun("python", "import torch", "it needs PyTorch; tests/models runs it", check_python),
    NotRun("python", "def test_", "it tests an operator that does not exist", check_python),
    NotRun("c", "__bridge", "it needs Apple's objects", check_c),
    NotRun("c", "ingot_cuda_", "it needs NVIDIA's driver", check_c),
    NotRun("c", '#include "ops/', "it is a part of the library", check_inner_c),
]


def is_only_checked(user, language, code):
    for entry in NOT_RUN:
        if entry.language == language and re.search(entry.pattern, code):
            entry.check(user, code)
            return True
    return False


# ---- Running ----


def assert_shows(printed, shown):
    """A page may leave lines out, and `...` stands for any part of a line."""
    lines = iter(printed.splitlines())
    for wanted in shown.splitlines():
        pattern = re.escape(wanted).replace(re.escape("..."), ".*")
        assert any(re.fullmatch(pattern, line) for line in lines), f"no {wanted!r} in:\n{printed}"


def run_shell(user, example):
    lines = example.code.replace("\\\n", "").splitlines()
    script = "\n".join(line for line in lines if not is_only_checked(user, "sh", line))
    script = script.replace("make demo", "make --old-file=all demo")  # the build is there already
    shows_error = example.output.startswith("ingot: ") and " -v " not in script
    return user.shell(script, status=int(shows_error))


def run_c(user, example):
    """A whole program opens with its file's name, and the page's own commands build it."""
    if named := re.match(r"/\* (\w+\.c):", example.code):
        user.compile(example.code, "-fsyntax-only")
        (user.folder / named[1]).write_text(example.code)
        return ""
    user.compile(
        CONTEXT.replace("@EXAMPLE@", example.code), "build/libingot.a", "-lm", "-ldl", "-pthread"
    )
    return user("./a.out")


def run_cmake(user, example):
    start = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\nadd_executable(app app.c)\n"
    (user.folder / "CMakeLists.txt").write_text(start + example.code)
    return user.shell("cmake -B app -G Ninja; cmake --build app; app/app model.onnx")


def run_python(user, chosen):
    script = "".join(f"{example.code}print({END_OF_EXAMPLE!r})\n" for example in chosen)
    return user(sys.executable, "-c", script).split(END_OF_EXAMPLE)[:-1] if chosen else []


RUNNERS = {"sh": run_shell, "c": run_c, "cmake": run_cmake}


def run_page(user, page):
    python, others = [], []
    for example in examples(page):
        if example.language != "sh" and is_only_checked(user, example.language, example.code):
            assert not example.output, "no test would check this output"
        else:
            (python if example.language == "python" else others).append(example)
    for example, printed in zip(python, run_python(user, python), strict=True):
        assert_shows(printed, example.output)
    for example in others:
        assert example.language in RUNNERS, f"nothing runs a block of {example.language!r}"
        assert_shows(RUNNERS[example.language](user, example), example.output)


def prepare_checkout(tmp_path_factory):
    """Links to the checkout, but a build folder of its own, which an example cannot spoil."""
    folder, prefix = tmp_path_factory.mktemp("checkout"), tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", ROOT / "build", "--prefix", prefix)
    write_files(folder)
    for name in "Makefile", "examples", "include", "schemas":
        (folder / name).symlink_to(ROOT / name)
    (folder / "build" / "sanitize").mkdir(parents=True)
    (folder / "build" / "sanitize" / "metal").symlink_to(BUILD / "metal")
    for path in filter(os.path.isfile, (ROOT / "build").iterdir()):
        (folder / "build" / path.name).symlink_to(path)
    return folder, prefix
