"""Promises about the project as a whole: a small library, layered sources, a tested driver."""

import os
import re
import subprocess

import pytest
import support
from checkout import ROOT

# Not checkout.BUILD: a sanitized library is larger, and links the sanitizers.
RELEASE_LIBRARY = ROOT / "build" / "libingot.so"
LAYERS = ["base", "model", "formats", "graph", "cpu", "ops", "plan"]
LAYERS += ["kir", "kernels", "emit", "devices", "runtime", "builder"]


def output_of(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def quoted_includes(folder):
    for path in sorted(folder.rglob("*.[ch]")):
        for header in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            yield path, header


def test_stripped_library_is_small(tmp_path):
    output_of("strip", "-o", tmp_path / "stripped.so", RELEASE_LIBRARY)
    assert (tmp_path / "stripped.so").stat().st_size < 2_000_000


def test_library_links_only_the_c_runtime():
    needed = re.findall(r"NEEDED\s+(\S+)", output_of("objdump", "-p", RELEASE_LIBRARY))
    assert "libc.so.6" in needed
    assert [n for n in needed if not re.match(r"lib(c|m|dl|pthread)\.so|ld-linux", n)] == []


def test_library_exports_exactly_the_public_calls():
    headers = "".join(path.read_text() for path in (ROOT / "include" / "ingot").glob("*.h"))
    declared = re.findall(r"^INGOT_API [^(]*?(ingot_\w+)\(", headers, re.MULTILINE)
    symbols = output_of("nm", "--dynamic", "--defined-only", RELEASE_LIBRARY).splitlines()
    assert sorted(line.split()[-1] for line in symbols) == sorted(declared)


def test_includes_point_one_way():
    source = ROOT / "src"
    assert {path.name for path in source.iterdir()} <= set(LAYERS)
    backwards = [
        f"{path.relative_to(ROOT)} includes {header}"
        for rank, layer in enumerate(LAYERS)
        for path, header in quoted_includes(source / layer)
        if header.split("/")[0] not in ["ingot", *LAYERS[: rank + 1]]
    ]
    assert backwards == []


def test_includes_point_one_way_inside_the_runtime():
    parts = ["program", "tensors", "runner", "generate", "replay", "tune", "verify", "save"]
    backwards = [
        f"{path.relative_to(ROOT)} includes {header}"
        for rank, part in enumerate(parts)
        for path, header in quoted_includes(ROOT / "src" / "runtime" / part)
        if header.startswith(tuple(f"runtime/{later}/" for later in parts[rank + 1 :]))
    ]
    assert backwards == []


def test_no_two_types_share_a_name():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]"))
    names = re.findall(r"^(?:typedef )?(?:struct|union|enum) (ig_\w+) \{", sources, re.MULTILINE)
    assert sorted(name for name in set(names) if names.count(name) > 1) == []


def test_no_function_has_a_type_s_name():
    headers = "".join(path.read_text() for path in (ROOT / "src").rglob("*.h"))
    types = re.findall(r"^(?:}|typedef [^(\n]*) (\w+);", headers, re.MULTILINE)
    functions = re.findall(r"^\w[^(\n]*[ *](\w+)\(", headers, re.MULTILINE)
    assert set(types) & set(functions) == set()


def test_no_test_file_is_imported():
    """What two files share belongs in a module that holds no tests."""
    importers = [
        path.name
        for path in (ROOT / "tests").rglob("*.py")
        if re.search(r"^ *(from|import) test_", path.read_text(), re.MULTILINE)
    ]
    assert importers == []


def test_command_line_uses_only_the_public_header():
    assert [header for _, header in quoted_includes(ROOT / "cli") if "/" in header] == []


@pytest.mark.skipif(
    not os.environ.get("INGOT_EXPECT_MATRIX_UNITS"),
    reason="only `make test` with micromamba provides a lavapipe with cooperative matrices",
)
def test_vulkan_driver_has_tensor_cores():
    """Otherwise every test of the cooperative-matrix kernels would pass on other kernels."""
    assert support.open_device("vulkan").info.has_matrix_units
