"""Compares src/devices/metal/selectors.h with a description of Apple's Metal headers.

    python3 scripts/check_metal.py METAL.fwinfo[.gz]

The description is PyObjC's: pyobjc-framework-Metal/metadata/raw/arm64-*.fwinfo in its repository.
"""

import argparse
import gzip
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parent.parent / "src" / "devices" / "metal"
Json = dict[str, Any]

ENCODINGS = {
    "void": "v",
    "void *": "^v",
    "ig_objc": "@",
    "ig_objc *": "^@",
    "ig_objc_bool": "Z",
    "int64_t": "q",
    "uint64_t": "Q",
    "double": "d",
}
# The driver needs macOS 12, and asks an object before it sends these.
OLDEST_SYSTEM = 12.0
ASKED_FIRST = {"setMathMode:", "setMathFloatingPointFunctions:"}


def read_definitions(path: Path) -> Json:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    definitions: Json = json.loads(re.sub(rb"(?m)^//.*", b"", data))["definitions"]
    return definitions


def read_structs(header: str) -> dict[str, tuple[str, list[str]]]:
    """Each one's encoding and fields."""
    structs = {}
    for name, kind, names in re.findall(r"typedef struct (\w+) {\s*(\w+) ([\w, ]+);\s*}", header):
        fields = names.split(", ")
        structs[name] = f"{{{name}={ENCODINGS[kind] * len(fields)}}}", fields
    return structs


def read_methods(header: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each one's receiver, selector and types, of which the first is the result's."""
    table = re.sub(r'"\s+"', "", header.replace("\\\n", " "))
    for receiver, selector, types in re.findall(r'X\((\w+), \w+,\s+"([\w:]+)",([^)]+)\)', table):
        yield receiver, selector, [kind.strip() for kind in types.split(",")]


def find_method(definitions: Json, receiver: str, selector: str) -> Json | None:
    owner = definitions["formal_protocols"].get(receiver) or definitions["classes"].get(receiver)
    if owner is None:
        return None
    own = (m for m in owner["methods"] if m["selector"] == selector and not m["class_method"])
    parents = (find_method(definitions, name, selector) for name in owner.get("implements", []))
    return next(own, None) or next(filter(None, parents), None)


def compare(header: str, loader: str, definitions: Json) -> Iterator[tuple[str, object, object]]:
    """Yields a name, what Ingot takes it to be, and what it is."""
    structs = read_structs(header)
    encodings = ENCODINGS | {name: encoding for name, (encoding, _) in structs.items()}
    for name, ours in structs.items():
        struct = definitions["structs"].get(name)
        yield f"struct {name}", ours, struct and (struct["typestr"], struct["fieldnames"])
    for receiver, selector, types in read_methods(header):
        if receiver.startswith("NS"):
            continue
        method = find_method(definitions, receiver, selector)
        theirs = method and [part["typestr"] for part in (method["retval"], *method["args"])]
        if method and selector not in ASKED_FIRST:
            system = float(".".join(method.get("introduced", "10").split(".")[:2]))
            theirs = theirs if system <= OLDEST_SYSTEM else [f"new in macOS {system}"]
        yield f"method [{receiver} {selector}]", [encodings[kind] for kind in types], theirs
    for name, value in re.findall(r"^    (MTL\w+) = (\d+),", header, re.MULTILINE):
        yield f"constant {name}", int(value), definitions["enum"].get(name, {}).get("value")
    for name in sorted(set(re.findall(r'find_class\("(MTL\w+)"\)', loader))):
        yield f"class {name}", True, name in definitions["classes"]
    for name in re.findall(r'"(MTL(?:Create|Copy)\w+)"', loader):
        owned_object = {"already_cfretained": True, "typestr": "@"}
        yield f"function {name}", owned_object, definitions["functions"].get(name, {}).get("retval")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("metadata", type=Path)
    parser.add_argument("--header", type=Path, default=SOURCES / "selectors.h")
    arguments = parser.parse_args()
    try:
        header, definitions = arguments.header.read_text(), read_definitions(arguments.metadata)
    except (OSError, EOFError, ValueError, KeyError) as error:
        parser.error(f"cannot read the header and the metadata: {error}")
    loader = "".join(path.read_text() for path in sorted(SOURCES.glob("*.c")))
    results = list(compare(header, loader, definitions))
    wrong = [(name, ours, theirs) for name, ours, theirs in results if ours != theirs]
    for name, ours, theirs in wrong:
        print(f"{name}: Ingot has {ours}, and Apple {theirs}")
    kinds = [name.split()[0] for name, _, _ in results]
    print("Compared:", ", ".join(f"{kind} {kinds.count(kind)}" for kind in dict.fromkeys(kinds)))
    outside = [name for receiver, name, _ in read_methods(header) if receiver.startswith("NS")]
    print("Foundation's, which the file does not describe:", " ".join(outside))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
