"""`ingot compile`, the other commands on its packages, and the disk cache."""

import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import metal_stand_in
import numpy as np
import pytest
from command_line import DIGITS
from package_support import decode_package
from support import Net, assert_agrees, load, new_device
from xcrun_mock import Xcrun

MODEL, SEVEN = DIGITS / "digits.onnx", DIGITS / "seven.png"
NO_TOOLS = {"PATH": "/nonexistent"}


def compile_to(ingot, *words, model=MODEL, **options):
    return ingot.start("compile", model, "-o", "m.ingot", *words, **options)


def free_model(ingot, shape=("batch", 64)):
    net = Net()
    model = net.model(net.Softmax(net.input(np.zeros((2, 64), np.float32), shape)))
    return ingot.save("free.onnx", model)


def test_every_command_takes_a_package(ingot):
    assert "xcrun is not on the PATH" in compile_to(ingot, env=NO_TOOLS).stderr
    ingot("run", MODEL, "-i", SEVEN, "-o", "source")
    ingot("run", "m.ingot", "-i", SEVEN, "-o", "package")
    source, package = (np.load(ingot.folder / x / "logits.npy") for x in ("source", "package"))
    np.testing.assert_array_equal(package, source)
    assert ingot.json("bench", "m.ingot", "--runs", 1)["runs"] == 1
    targets = ingot.json("inspect", "m.ingot")["package"]["targets"]
    assert [target["kind"] for target in targets] == ["vulkan", "opencl", "metal"]


def test_no_driver_is_needed_and_bytes_do_not_depend_on_the_machine(ingot):
    compile_to(ingot, "--precision", "f16", "--no-metallib")
    first = (ingot.folder / "m.ingot").read_bytes()
    bare = {"VK_ICD_FILENAMES": "/nonexistent", "OCL_ICD_VENDORS": "/nonexistent"}
    one_core = lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # noqa: E731
    compile_to(ingot, "--precision", "f16", "--no-metallib", env=bare, preexec_fn=one_core)
    assert (ingot.folder / "m.ingot").read_bytes() == first
    assert ingot.json("inspect", "m.ingot")["precision"] == "f16"


def test_repeated_shapes_are_sets(ingot):
    words = "--shape", "x0=2x64", "--shape", "x0=7x64", "-d", "vulkan", "--json"
    report = json.loads(compile_to(ingot, *words, model=free_model(ingot)).stdout)
    assert [each[0]["shape"] for each in report["package"]["input_sets"]] == [[2, 64], [7, 64]]
    for shape, is_stored in ([], True), (["--shape", "7x64"], True), (["--shape", "3x64"], False):
        report = ingot.json("inspect", "m.ingot", "-d", "vulkan", *shape)
        assert (report["stored_pipelines"] == report["pipelines"]) == is_stored


def test_a_model_with_no_shape_still_makes_a_package(ingot):
    net = Net()
    x = net.input(np.zeros((1, 1, 4, 4), np.float32), [1, 1, "height", "width"])
    model = ingot.save("conv.onnx", net.model(net.Reshape(x, np.array([2, -1]))))
    assert "no kernels are stored" in compile_to(ingot, model=model).stderr
    ingot("inspect", "m.ingot", "--shape", "1x1x4x4")


def test_dump_writes_code_and_its_readable_form(ingot):
    compile_to(ingot, "--dump", "kernels")
    suffixes = {path.suffix for path in (ingot.folder / "kernels").iterdir()}
    assert suffixes == {".spv", ".ir", ".cl", ".metal"}


@pytest.mark.parametrize("level", range(4))
def test_debug_levels(ingot, level):
    compile_to(ingot, "--target", "metal", "--debug-level", level, env=Xcrun(ingot.folder).env)
    (target,) = decode_package(ingot.folder / "m.ingot")["targets"]
    (library,), kernel = target["libraries"], target["kernels"][0]
    assert bytes(library["metallib"]).startswith(b"MTLB")
    kept = "name" in kernel, "source" in library, "ir" in kernel
    assert kept == (level >= 1, level >= 2, level >= 3)


@pytest.mark.parametrize(
    ("platform", "sdk", "profile"),
    [
        ("macos", "macosx", "apple7"),
        ("ios", "iphoneos", "apple7"),
        ("ios-simulator", "iphonesimulator", "metal-common"),
    ],
)
def test_platforms_choose_the_sdk(ingot, platform, sdk, profile):
    xcrun = Xcrun(ingot.folder)
    compile_to(ingot, "--target", "metal", "--metal-platform", platform, env=xcrun.env)
    assert [call.split()[:3] for call in xcrun.calls] == [
        ["-sdk", sdk, tool] for tool in ("metal", "metallib")
    ]
    assert "-fno-fast-math" in xcrun.calls[0]
    assert list(xcrun.scratch.iterdir()) == []
    (target,) = ingot.json("inspect", "m.ingot")["package"]["targets"]
    assert (target["platform"], target["profile"]) == (platform, profile)


@pytest.mark.skipif(metal_stand_in.IS_REAL, reason="Metal would not load the mock's metallib")
def test_a_metallib_alone_runs_on_metal(ingot, monkeypatch):
    metal_stand_in.plug_in(monkeypatch)
    compile_to(ingot, "--target", "metal", "--debug-level", 0, env=Xcrun(ingot.folder).env)
    report = ingot.json("run", "m.ingot", "-i", SEVEN, "-d", "metal", "-o", "metal")
    assert report["stored_pipelines"] == report["pipelines"] > 0
    ingot("run", MODEL, "-i", SEVEN, "-o", "cpu")
    assert_agrees(*(np.load(ingot.folder / x / "logits.npy") for x in ("metal", "cpu")))


def test_xcrun_runs_only_when_it_is_wanted(ingot):
    xcrun = Xcrun(ingot.folder)
    assert compile_to(ingot, "--no-metallib", env=xcrun.env).stderr == ""
    assert compile_to(ingot, "--target", "vulkan", "--metallib", env=xcrun.env).stderr == ""
    assert xcrun.calls == []
    assert "xcrun" in compile_to(ingot, "--metallib", env=NO_TOOLS, status=1).stderr


def test_a_failure_shows_the_compilers_message_and_leaves_the_old_file(ingot):
    ingot.save("m.ingot", b"old")
    env = Xcrun(ingot.folder).env | {"XCRUN_FAILS": "metal"}
    assert "undeclared identifier 'oops'" in compile_to(ingot, env=env, status=1).stderr
    assert (ingot.folder / "m.ingot").read_bytes() == b"old"


def test_a_full_disk_leaves_the_old_file_and_no_other(ingot):
    ingot.save("m.ingot", b"old")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))  # noqa: E731
    assert "cannot write m.ingot" in compile_to(ingot, status=1, preexec_fn=limit).stderr
    assert [path.read_bytes() for path in ingot.folder.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "words",
    [
        ["--target", "rocm"],
        ["--target", "vulkan,"],
        ["--debug-level", "4"],
        ["--metal-platform", "tvos"],
        ["--metallib", "--no-metallib"],
        ["--limits", "phone"],
    ],
)
def test_wrong_usage(ingot, words):
    compile_to(ingot, *words, status=2)
    assert list(ingot.folder.iterdir()) == []


def test_the_source_model_is_never_replaced(ingot):
    name = ingot.save("digits.onnx", MODEL.read_bytes())
    assert "its own input" in ingot.refusal("compile", name, "-o", f"./{name}", status=2)


# ---- The disk cache ----


def bench(ingot, device, *words, **options):
    """Hits and misses."""
    words = "bench", "free.onnx", "-d", device, "--runs", 1, "--json", *words
    report = json.loads(ingot.start(*words, **options).stdout)
    return report["cache_hits"], report["cache_misses"]


@pytest.mark.parametrize("device", ["vulkan", "opencl"])
def test_the_cache_hits_and_survives_damage(ingot, device):
    free_model(ingot, (2, 64))
    assert bench(ingot, device, "--cache", "a/b") == (0, 1)
    assert bench(ingot, device, "--cache", "a/b") == (1, 0)
    (entry,) = (ingot.folder / "a" / "b").iterdir()
    sound = entry.read_bytes()
    for damaged in sound[:-1] + bytes([sound[-1] ^ 1]), sound[:7]:
        entry.write_bytes(damaged)
        assert bench(ingot, device, "--cache", "a/b") == (0, 1)
    x = ingot.save("x.npy", np.zeros((2, 64), np.float32))
    (output,) = ingot.json("run", "free.onnx", "-i", x, "-d", device, "--cache", "a/b")["outputs"]
    assert output["min"] == output["max"] == pytest.approx(1 / 64)


def test_the_command_uses_the_users_cache_folder(ingot, monkeypatch):
    free_model(ingot, (2, 64))
    monkeypatch.delenv("INGOT_CACHE_DIR")
    home = {"HOME": str(ingot.folder / "home"), "XDG_CACHE_HOME": ""}
    assert bench(ingot, "vulkan", "--no-cache", env=home) == (0, 0)
    assert not list(ingot.folder.rglob("*.entry"))
    bench(ingot, "vulkan", env=home)
    bench(ingot, "vulkan", env=home | {"XDG_CACHE_HOME": str(ingot.folder / "xdg")})
    bench(ingot, "vulkan", env=home | {"INGOT_CACHE_DIR": "own"})
    folders = {str(path.parent.relative_to(ingot.folder)) for path in ingot.folder.rglob("*.entry")}
    assert folders == {"home/.cache/ingot", "xdg/ingot", "own"}


def test_an_unwritable_cache_costs_only_time(ingot):
    free_model(ingot, (2, 64))
    assert bench(ingot, "vulkan", "--cache", "free.onnx/cache") == (0, 1)


def test_processes_share_a_cache(ingot):
    free_model(ingot, (2, 64))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: bench(ingot, "vulkan", "--cache", "shared"), range(4)))
    assert [path.suffix for path in (ingot.folder / "shared").iterdir()] == [".entry"]
    assert bench(ingot, "vulkan", "--cache", "shared") == (1, 0)


def test_the_library_keeps_its_cache_within_the_bound(tmp_path):
    def compile_size(size, **options):
        net = Net()
        device = new_device("vulkan", cache=tmp_path, **options)
        load(net.model(net.Relu(net.input(np.zeros(size, np.float32)))), device)
        return device._cache_counts

    def entries():
        return set(tmp_path.glob("*.entry"))

    (tmp_path / "notes.txt").write_text("not the cache's" * 9999)
    for size in 3, 5, 7:
        compile_size(size)
    old = entries()
    for path in old:
        os.utime(path, (0, 0))
    assert compile_size(3) == (1, 0)
    capacity = 5 * max(path.stat().st_size for path in old) // 2
    assert compile_size(9, cache_bytes=capacity) == (0, 1)
    assert sum(path.stat().st_size for path in entries()) <= capacity
    assert compile_size(3) == compile_size(9) == (1, 0)
    assert (tmp_path / "notes.txt").exists()
