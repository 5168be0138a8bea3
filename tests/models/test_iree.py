"""`ingot metal-pack` against IREE's own Metal target, on the SPIR-V that IREE's compiler dumps."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from command_line import Shell
from package_support import decode_executable

COMPILER = shutil.which("iree-compile", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
pytestmark = pytest.mark.skipif(not COMPILER, reason="it needs PyPI's iree-base-compiler")

# The arguments, the result's type, and the operations that end in %r.
FUNCTIONS = {
    "abs": (["?xf32"], "?xf32", "%r = math.absf %a0 : {out}"),
    "add": (["?x?xf32"] * 2, "?x?xf32", "%r = arith.addf %a0, %a1 : {out}"),
    "fma": (["100xf16"] * 3, "100xf16", "%r = math.fma %a0, %a1, %a2 : {out}"),
    "square": (["33x7xi32"], "33x7xi32", "%r = arith.muli %a0, %a0 : {out}"),
    "narrow": (["256xi32"], "256xi8", "%r = arith.trunci %a0 : {t0} to {out}"),
    "matmul": (
        ["64x128xf32", "128x32xf32", "64x32xf32"],
        "64x32xf32",
        "%r = linalg.matmul ins(%a0, %a1 : {t0}, {t1}) outs(%a2 : {out}) -> {out}",
    ),
    "free_matmul": (
        ["?x?xf32"] * 3,
        "?x?xf32",
        "%r = linalg.matmul ins(%a0, %a1 : {t0}, {t1}) outs(%a2 : {out}) -> {out}",
    ),
    "batch_matmul": (
        ["4x32x64xf16", "4x64x32xf16", "4x32x32xf16"],
        "4x32x32xf16",
        "%r = linalg.batch_matmul ins(%a0, %a1 : {t0}, {t1}) outs(%a2 : {out}) -> {out}",
    ),
    "convolve": (
        ["1x18x18x8xf32", "3x3x8x16xf32", "1x16x16x16xf32"],
        "1x16x16x16xf32",
        "%r = linalg.conv_2d_nhwc_hwcf ins(%a0, %a1 : {t0}, {t1}) outs(%a2 : {out}) -> {out}",
    ),
    "softmax": (
        ["16x256xf32"],
        "16x256xf32",
        "%e = tensor.empty() : {out}\n"
        "%r = linalg.softmax dimension(1) ins(%a0 : {t0}) outs(%e : {out}) -> {out}",
    ),
    "transpose": (
        ["48x80xf32"],
        "80x48xf32",
        "%e = tensor.empty() : {out}\n"
        "%r = linalg.transpose ins(%a0 : {t0}) outs(%e : {out}) permutation = [1, 0]",
    ),
    "total": (
        ["8x1024xf32", "8xf32"],
        "8xf32",
        "%r = linalg.reduce {{ arith.addf }} ins(%a0 : {t0}) outs(%a1 : {out}) dimensions = [1]",
    ),
}


def function_text(name, arguments, result, body):
    types = {f"t{i}": f"tensor<{shape}>" for i, shape in enumerate(arguments)}
    out = f"tensor<{result}>"
    listed = ", ".join(f"%a{i}: {kind}" for i, kind in enumerate(types.values()))
    body = body.format(out=out, **types)
    return f"func.func @{name}({listed}) -> {out} {{\n{body}\nreturn %r : {out}\n}}\n"


def layout_of(executable):
    """What a dispatch relies on: the pipelines' fields, and where the MSL takes its arguments."""
    for pipeline in executable["pipelines"]:
        source = executable["libraries"][pipeline["library_ordinal"]]["source"]
        yield {
            "fields": {key: value for key, value in pipeline.items() if key != "debug_info"},
            "version": source["version"],
            "places": set(re.findall(r"\[\[((?:id|buffer)\(\d+\))\]\]", source["code"])),
        }


def test_layouts_are_irees(tmp_path):
    ingot = Shell(tmp_path)
    ingot.save("m.mlir", "".join(function_text(k, *v) for k, v in FUNCTIONS.items()).encode())
    words = [COMPILER, "m.mlir", "-o", "m.vmfb", "--iree-hal-target-device=metal"]
    words += ["--iree-metal-compile-to-metallib=false", "--iree-hal-dump-executable-files-to=d"]
    subprocess.run(words, cwd=tmp_path, check=True)
    modules = sorted((tmp_path / "d").glob("*.spv"))
    assert len(modules) >= len(FUNCTIONS)
    for module in modules:
        member = module.stem.removeprefix("module_") + ".fb"
        theirs = zipfile.Path(tmp_path / "m.vmfb", member).read_bytes()
        ingot.start("metal-pack", module, "-o", "ours.mtl1", "--no-metallib")
        ours = (tmp_path / "ours.mtl1").read_bytes()
        layouts = [list(layout_of(decode_executable(data, tmp_path))) for data in (ours, theirs)]
        assert layouts[0] == layouts[1], module.name
        report = ingot.json("inspect", ingot.save("theirs.fb", theirs))
        assert report["pipelines"][0]["entry_point"] == layouts[1][0]["fields"]["entry_point"]
