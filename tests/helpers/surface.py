"""What Ingot offers to other programs, as sets of facts by subject.

Run it to print them as released.txt has them; do that at each release.
"""

import dataclasses
import enum
import inspect
import json
import re
import tempfile
from pathlib import Path

import checkout  # noqa: F401
import ingot
from checkout import ROOT
from command_line import DIGITS, Shell

HEADERS = ROOT / "include" / "ingot"
# Callers allocate these, or step through arrays of them, so they cannot even gain a field.
CLOSED_STRUCTS = {"attribute", "difference", "error", "image_shape", "op", "tensor", "type_support"}
CLOSED_STRUCTS |= {"value", "mtl1_file", "mtl1_library", "mtl1_location", "mtl1_pipeline"}
CONSTRUCTED = {"Device", "Graph", "InferenceSession"}
COMMANDS = ["devices", "run", "bench", "tune", "inspect", "verify", "compile", "metal-pack"]


def header_text():
    text = "".join(path.read_text() for path in sorted(HEADERS.glob("*.h")))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def declarations():
    return " ".join(re.sub(r"(?m)^#.*", "", header_text()).split())


def split_parameters(text):
    """As (type, name). A callback keeps its own parameters in its type."""
    parameters = [] if text == "void" else re.split(r", (?![^(]*\))", text)
    return [re.fullmatch(r"(.*?) ?(\w*)", parameter).groups() for parameter in parameters]


def functions():
    """Each public call's result type and parameters, by its name."""
    found = re.findall(r"INGOT_API ([^(;]*?) ?(ingot_\w+)\((.*?)\);", declarations())
    return {name: (result, split_parameters(listed)) for result, name, listed in found}


def numbered(items):
    return [f"{position}:{item}" for position, item in enumerate(items)]


def c_facts():
    """Types in their order stand for offsets, on every platform at once."""
    text = declarations()
    for name, (result, parameters) in functions().items():
        yield f"call {name}", [f"{result}({', '.join(kind for kind, _ in parameters)})"]
    for result, name, listed in re.findall(r"typedef (\w+) \(\*(\w+)\)\((.*?)\);", text):
        kinds = ", ".join(kind for kind, _ in split_parameters(listed))
        yield f"callback {name}", [f"{result}({kinds})"]
    for name, body in re.findall(r"typedef struct ingot_(\w+) \{ (.*?); \}", text):
        fields = body.split("; ") + ["end"] * (name in CLOSED_STRUCTS)
        yield f"struct ingot_{name}", numbered(fields)
    constants = re.findall(r"(INGOT_\w+) = (\d+)", text)
    constants += re.findall(r"#define (INGOT_\w+) (\d+)", header_text())
    for name, value in constants:
        yield f"constant {name}", [value]


def keys_in(report, path=""):
    if isinstance(report, list):
        return set().union(*(keys_in(item, path) for item in report))
    if not isinstance(report, dict):
        return set()
    below = (keys_in(value, f"{path}{key}.") for key, value in report.items())
    return {path + key for key in report}.union(*below)


def command_facts(folder):
    shell, model = Shell(folder), DIGITS / "digits.onnx"
    for command in COMMANDS:
        rows = re.findall(r"(?m)^ +(?:(-\w), )?(--[\w-]+)", shell.start(command, "--help").stdout)
        yield f"flags {command}", sorted(flag for row in rows for flag in row if flag)
    yield "json devices", sorted(keys_in(json.loads(shell.start("devices", "--json").stdout)))
    reports = {
        "run": [
            model,
            "-i",
            DIGITS / "seven.png",
            "--labels",
            DIGITS / "labels.txt",
            "--top",
            1,
            "-o",
            "out",
        ],
        "bench": [model, "--runs", 1, "--profile"],
        "tune": [model],
        "inspect": [model],
        "verify": [model, "-i", DIGITS / "seven.png", "--expect", "out/logits.npy"],
        "compile": [model, "--target", "opencl", "-o", "digits.ingot"],
    }
    for command, words in reports.items():
        yield f"json {command}", sorted(keys_in(shell.json(command, *words)))


def parameters_of(function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        prefix = "" if parameter.kind == parameter.KEYWORD_ONLY else f"{position}:"
        yield prefix + parameter.name + "=" * (parameter.default is not parameter.empty)


def class_facts(name, kind):
    if issubclass(kind, Exception):
        yield f"python {name}", [base.__name__ for base in kind.__mro__[1:-3]] or ["Exception"]
    elif issubclass(kind, enum.Enum):
        yield f"python {name}", [f"{member.name}={member.value}" for member in kind]
    elif dataclasses.is_dataclass(kind):
        yield f"python {name}", numbered(field.name for field in dataclasses.fields(kind))
    else:
        own = [base for base in kind.__mro__ if base.__module__.startswith("ingot")]
        members = [key for key in dir(kind) if any(key in vars(base) for base in own)]
        public = [key for key in members if not key.startswith("_")]
        yield f"python {name}", public + list(parameters_of(kind) if name in CONSTRUCTED else ())
        for key in public:
            # Graph's operators are listed once, with their own class.
            is_repeated = name == "Graph" and key not in vars(kind)
            if inspect.isfunction(getattr(kind, key)) and not is_repeated:
                yield f"python {name}.{key}", list(parameters_of(getattr(kind, key)))


def python_facts():
    for name in ingot.__all__:
        item = getattr(ingot, name)
        if inspect.isclass(item):
            yield from class_facts(name, item)
        else:
            yield f"python {name}", list(parameters_of(item))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for subject, facts in [*c_facts(), *command_facts(Path(scratch)), *python_facts()]:
            print(f"{subject}: {'; '.join(facts)}".rstrip())
