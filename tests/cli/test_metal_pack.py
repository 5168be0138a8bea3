"""`ingot metal-pack`, and `inspect` on IREE's Metal executables. flatc decodes what it writes.

tests/models/test_iree.py compares it with IREE's own compiler.
"""

import json
import random
import re
import struct
import subprocess

import pytest
from command_line import DIGITS
from metal_pack_support import FILL, SCALE, Packer, written_by_flatc
from xcrun_mock import Xcrun


@pytest.fixture
def ingot(tmp_path):
    return Packer(tmp_path)


def layout_of(pipeline):
    size = [pipeline["threadgroup_size"][axis] for axis in "xyz"]
    return pipeline["entry_point"], size, pipeline["constant_count"], pipeline["binding_flags"]


def test_modules_go_into_one_executable_by_irees_convention(ingot):
    executable = ingot.pack(
        ingot.shader("scale", SCALE), ingot.shader("fill", FILL), "--no-metallib"
    )
    data = (ingot.folder / "k.mtl1").read_bytes()
    assert data[:64] == struct.pack("<4sIQ48x", b"MTL1", 0, len(data) - 64)
    assert list(map(layout_of, executable["pipelines"])) == [
        ("main0", [8, 4, 2], 4, [1, 1, 0, 0]),
        ("main0", [64, 1, 1], 0, [0]),
    ]
    assert [(p["name"], p["library_ordinal"]) for p in executable["pipelines"]] == [
        ("main", 0),
        ("main", 1),
    ]
    source = executable["libraries"][0]["source"]
    assert source["version"] == 3 << 16
    assert re.findall(r"(\w+)\* \w+ \[\[id\((\d)\)\]\]", source["code"]) == [
        ("In", "0"),
        ("Shift", "1"),
        ("Out", "3"),
    ]
    assert re.search(
        r"main0\(.*\[\[buffer\(0\)\]\].*Constants& \w+ \[\[buffer\(3\)", source["code"]
    )
    assert "function_constant" not in source["code"]


def test_each_entry_point_has_its_own_layout(ingot):
    for name, text in ("abs", SCALE), ("fill", FILL):
        ingot.shader(
            name, text, "-e", name, "--source-entrypoint", "main", "--target-env", "spirv1.6"
        )
    link = ["spirv-link", "abs.spv", "fill.spv", "-o", "both.spv", "--target-env", "spv1.6"]
    subprocess.run(link, cwd=ingot.folder, check=True)
    executable = ingot.pack("both.spv")
    first, second = map(layout_of, executable["pipelines"])
    assert (first[1:], second) == (([8, 4, 2], 4, [1, 1, 0, 0]), ("fill", [64, 1, 1], 0, [0]))
    assert first[0] != "abs"
    assert f"kernel void {first[0]}(" in executable["libraries"][0]["source"]["code"]


def test_variables_that_share_a_binding_share_its_slot_and_its_flag(ingot):
    text = FILL.replace("void", "layout(binding = 0) readonly buffer In { vec4 x[]; };\nvoid")
    executable = ingot.pack(ingot.shader("alias", text.replace("= 7", "= uint(x[0].y)")))
    assert executable["pipelines"][0]["binding_flags"] == [0]
    code = executable["libraries"][0]["source"]["code"]
    assert len(re.findall(r"^ +[^/ ].*\[\[id\(0\)\]\]", code, re.MULTILINE)) == 1


def test_it_packs_ingots_own_kernels(ingot):
    ingot.start("compile", DIGITS / "digits.onnx", "-o", "m", "--target", "vulkan", "--dump", "d")
    modules = sorted((ingot.folder / "d").glob("*.spv"))
    libraries = ingot.pack(*modules, "--no-metallib")["libraries"]
    assert len(libraries) == len(modules) > 1
    for library in libraries:
        ids = re.findall(r"^ +[^/ ].*\[\[id\((\d+)\)\]\]", library["source"]["code"], re.MULTILINE)
        assert len(ids) == len(set(ids))


@pytest.mark.parametrize("level", range(4))
def test_debug_levels(ingot, level):
    xcrun, module = Xcrun(ingot.folder), ingot.shader("fill", FILL, "-g")
    words = "--source", "fill.spv", "--source", "fill.comp", "--metal-platform", "ios"
    executable = ingot.pack(module, "--debug-level", level, *words, env=xcrun.env)
    (library,), debug = executable["libraries"], executable["pipelines"][0].get("debug_info")
    assert [call.split()[1:3] for call in xcrun.calls] == [
        ["iphoneos", "metal"],
        ["iphoneos", "metallib"],
    ]
    assert library["metallib"].startswith("MTLB")
    assert ("source" in library) == (level >= 2)
    if level == 0:
        assert debug is None and "source_files" not in executable
        return
    assert (debug["name"], debug["location"]) == ("main", {"filename": "fill.comp", "line": 4})
    assert ("stage_locations" in debug) == (level == 3)
    assert [file["path"] for file in executable["source_files"]] == ["fill.comp", "fill.spv"]
    assert bytes(executable["source_files"][0]["content"]) == FILL.encode()


def test_dump_and_a_failed_compile(ingot):
    env = Xcrun(ingot.folder).env | {"XCRUN_FAILS": "metallib"}
    message = ingot.why_not(ingot.shader("fill", FILL), "--dump", "d", env=env)
    assert "undeclared identifier 'oops'" in message and "fill.spv" in message
    names = sorted(path.name for path in (ingot.folder / "d").iterdir())
    assert names == ["000_fill.spv", "000_fill.spvasm", "000_fill_0.metal"]


def test_a_layout_overrides_reflection(ingot):
    modules = ingot.shader("scale", SCALE), ingot.shader("fill", FILL)
    entries = [
        {"name": "main", "binding_flags": [1, 1, "IMMUTABLE", 0, 1]},
        {"entry_point": "main0", "constant_count": 3},
    ]
    layout = ingot.save("layout.json", json.dumps({"pipelines": entries}).encode("utf-8-sig"))
    pipelines = ingot.pack(*modules, "--layout", layout)["pipelines"]
    assert [layout_of(p)[2:] for p in pipelines] == [(4, [1, 1, 1, 0, 1]), (3, [0])]
    ingot.save("report.json", ingot("inspect", "k.mtl1", "--json").stdout.encode())
    assert ingot.pack(*modules, "--layout", "report.json")["pipelines"] == pipelines


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ('{"name": "other"}', "no module has an entry point 'other'"),
        ('{"name": "main", "constant_count": 1}', "the shader has 4"),
        ('{"name": "main", "constant_count": 65}', "from 0 to 64"),
        ('{"name": "main", "binding_flags": [1]}', "has 4 bindings"),
        ('{"name": "main", "binding_flags": [1, 1, 2, 0]}', "binding 2"),
        ('{"name": "main", "constants": 4}', "no field 'constants'"),
        ('{"name": "main",\n}', "line 2"),
        ("7", 'needs a "name"'),
    ],
)
def test_a_bad_layout_is_refused(ingot, entry, reason):
    layout = ingot.save("layout.json", b'{"pipelines": [%b]}' % entry.encode())
    assert reason in ingot.why_not(ingot.shader("scale", SCALE), "--layout", layout)


@pytest.mark.parametrize(
    ("text", "stage", "reason"),
    [
        ("#version 450\nvoid main() {}", "frag", "a fragment shader"),
        (FILL.replace("local_size_x = 64", "local_size_x_id = 1"), "comp", "specialization"),
        (FILL.replace("binding = 0", "binding = 16"), "comp", "binding 16"),
        (FILL.replace("binding = 0", "set = 3, binding = 0"), "comp", "set 3"),
        (FILL + "layout(binding = 1, r32f) uniform image2D picture;", "comp", "image"),
        (FILL.replace("uint y", "double y"), "comp", "double"),
    ],
)
def test_what_iree_cannot_run_is_refused(ingot, text, stage, reason):
    assert reason in ingot.why_not(ingot.shader("s", text, stage=stage))


def test_invalid_spirv_is_refused(ingot):
    sound = (ingot.folder / ingot.shader("scale", SCALE)).read_bytes()
    undefined_result = sound[:12] + struct.pack("<I", 9) + sound[16:]
    for data in b"", SCALE.encode(), sound[:20], sound[:-4], sound[:501], undefined_result:
        assert re.search(r"bad\.spv: .*SPIR-V", ingot.why_not(ingot.save("bad.spv", data)))


def test_no_damage_crashes_it_even_without_a_validator(ingot):
    sound, rng = (ingot.folder / ingot.shader("scale", SCALE)).read_bytes(), random.Random(0)
    for _ in range(20):
        data = bytearray(sound)
        data[rng.randrange(20, len(data), 4)] = rng.randrange(64)
        words = "metal-pack", ingot.save("bad.spv", bytes(data)), "-o", "k.mtl1"
        ingot.start(*words, status=(0, 1), env={"PATH": "/nonexistent"})


@pytest.mark.parametrize("generation", [1, 2, 3])
def test_inspect_reads_each_generation(ingot, generation):
    name = ingot.save("e.fb", written_by_flatc(ingot, generation))
    report = ingot.json("inspect", name)
    (pipeline,), (library,) = report["pipelines"], report["libraries"]
    assert report["generation"] == generation
    assert pipeline["name"] == ("abs" if generation == 3 else "abs0")
    assert (pipeline["threadgroup_size"], pipeline["binding_flags"]) == ([32, 2, 1], [1, 0])
    assert (library["source_bytes"], library["metallib_bytes"]) == (6, 5)
    assert "32x2x1; 2 constants" in ingot("inspect", name).stdout
    assert "only 'ingot inspect' reads" in ingot.refusal("run", name)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"library": {}}, "neither source nor a metallib"),
        ({"entry_point": ""}, "has no entry point"),
        ({"library_ordinal": 1}, "is in library 1, but there are only 1"),
        ({"threadgroup_size": None}, "has no threadgroup size"),
    ],
)
def test_inspect_refuses_incomplete_executables(ingot, changes, words):
    assert words in ingot.refusal("inspect", ingot.save("e", written_by_flatc(ingot, 3, **changes)))


def test_inspect_refuses_damaged_executables(ingot):
    sound, rng = written_by_flatc(ingot, 3), random.Random(0)
    assert "version 1" in ingot.refusal("inspect", ingot.save("e", sound[:4] + b"\1" + sound[5:]))
    for size in 4, 63, 100, len(sound) - 1:
        assert "truncated" in ingot.refusal("inspect", ingot.save("e", sound[:size]))
    for _ in range(20):
        data = bytearray(sound)
        data[rng.randrange(64, len(data))] = rng.randrange(256)
        ingot("inspect", ingot.save("e", bytes(data)), status=(0, 1))
