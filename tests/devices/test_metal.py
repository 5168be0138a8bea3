"""Each kind of Metal GPU, the self-test, and a second translator; all on the stand-in."""

import ctypes
import functools
import json

import c_api
import metal_stand_in
import pytest
from checkout import BUILD
from command_line import DIGITS, Shell
from ingot import devices
from kernel_nets import NETS
from random_graphs.generate import generate
from support import FULL, Net, assert_agrees, load, new_device, reference, seeds

MODEL = DIGITS / "digits.onnx"
GPUS = ["apple7", "apple6", "simulator", "intel", "amd"]
# By default each network takes one GPU, in turn. All of them take the M1 in float16.
CASES = [
    pytest.param(write, gpus, f16, id=f"{write.__name__}-{gpus}-{'f16' if f16 else 'fp32'}")
    for i, write in enumerate(NETS)
    for k, gpus in enumerate(GPUS)
    for f16 in (False, True)
    if FULL or (gpus == "apple7" if f16 else k == i % len(GPUS))
]


@pytest.fixture
def plug_in(monkeypatch):
    return functools.partial(metal_stand_in.plug_in, monkeypatch)


@pytest.fixture
def translator(plug_in):
    plug_in()
    return ctypes.CDLL(str(BUILD / "libspirv_cross.so"))


def run_and_check(device, model, feeds, f16):
    results = load(model, device, f16).run(feeds)
    for actual, expected in zip(results, reference(model, feeds), strict=True):
        assert_agrees(actual, expected, f16)
    return results


@pytest.mark.parametrize(("write", "gpus", "f16"), CASES)
def test_every_generator_on_every_gpu(plug_in, write, gpus, f16):
    plug_in(gpus)
    device, net = new_device("metal", threads=1), Net()
    assert device.info.has_matrix_units == (gpus == "apple7")
    run_and_check(device, net.model(*write(net)), net.feeds, f16)


def compare_translators(translator, model, feeds, f16):
    own, crossed = (new_device("metal", threads=1) for _ in range(2))
    translator.cross_kernels_of(c_api.as_argument(crossed))
    before = translator.crossed_count()
    results = [run_and_check(device, model, feeds, f16) for device in (own, crossed)]
    for actual, expected in zip(*results, strict=True):
        assert_agrees(actual, expected, f16)
    return translator.crossed_count() - before


@pytest.mark.parametrize("f16", [False, True] if FULL else [False])
@pytest.mark.parametrize("write", NETS)
def test_spirv_cross_gives_the_same_results(translator, write, f16):
    net = Net()
    assert compare_translators(translator, net.model(*write(net)), net.feeds, f16) > 0


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_spirv_cross_on_random_graphs(translator, seed):
    case = generate(seed, steps=2 + seed % 5)
    compare_translators(translator, case.model, case.feeds[0], f16=case.is_half)


def test_matmuls_and_attention_use_tensor_cores_and_reductions_shuffle(plug_in, tmp_path):
    plug_in()
    device = new_device("metal", threads=1)
    for write in NETS[:2]:
        net = Net()
        runner = load(net.model(*write(net)), device, f16=True).runner()
        runner.plan(net.feeds)
        runner._dump(tmp_path)
    for files, call in [
        ("*matmul*Conv*", "simdgroup_multiply_accumulate"),
        ("*matmul*MatMul*", "simdgroup_multiply_accumulate"),
        ("*attention*", "simdgroup_multiply_accumulate"),
        ("*LayerNormalization*", "simd_shuffle_xor"),
    ]:
        sources = [path.read_text() for path in tmp_path.glob(f"{files}.metal")]
        assert sources
        assert all(call in source for source in sources)


def inspect(folder, *words, quirks="", status=0):
    env = {"METAL_STAND_IN_QUIRKS": quirks}
    return Shell(folder).start("inspect", MODEL, "--json", *words, env=env, status=status)


@pytest.mark.parametrize("quirks", ["", "old-system"])
def test_auto_takes_metal_first(plug_in, tmp_path, quirks):
    plug_in()
    assert json.loads(inspect(tmp_path, quirks=quirks).stdout)["device"] == "metal:0"


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        ("always-fast-math", "special floats gave 0x1"),
        ("few-threads", "needs 64 threads in a workgroup, and Metal allows it 32"),
    ],
)
def test_auto_says_why_it_passes_over_a_failed_self_test(plug_in, tmp_path, quirk, reason):
    plug_in()
    result = inspect(tmp_path, quirks=quirk)
    assert not json.loads(result.stdout)["device"].startswith("metal")
    assert "passing over metal: Stand-in for an M1 failed its self-test" in result.stderr
    assert reason in result.stderr
    assert reason in inspect(tmp_path, "-d", "metal", quirks=quirk, status=3).stderr


@pytest.mark.parametrize(
    ("quirk", "notice"),
    [
        ("narrow-simd", "subgroups on Stand-in for an M1: a kernel needs SIMD-groups of 32"),
        ("ignores-barriers", "overlap on Stand-in for an M1: dependent dispatches gave"),
    ],
)
def test_a_feature_that_fails_the_probe_is_turned_off(plug_in, ingot, quirk, notice):
    plug_in()
    result = ingot.start("verify", MODEL, "--json", env={"METAL_STAND_IN_QUIRKS": quirk})
    assert json.loads(result.stdout)["device"] == "metal:0"
    assert f"turned off {notice}" in result.stderr


@pytest.mark.parametrize("gpus", GPUS)
def test_only_apples_gpus_get_a_concurrent_encoder(plug_in, gpus):
    plug_in(gpus)
    (listed,) = [info for info in devices() if info.id == "metal:0"]
    assert ("overlap" in listed.features) == gpus.startswith("apple")
    assert ("metal-concurrency" in listed.quirks) != gpus.startswith("apple")


def test_absent_metal_is_refused_not_replaced(plug_in, tmp_path):
    plug_in("none")
    ingot = Shell(tmp_path)
    assert "Metal reports no device" in ingot.refusal("inspect", MODEL, "-d", "metal", status=3)
    without = {"LD_LIBRARY_PATH": ""}
    assert "not installed" in ingot.refusal("inspect", MODEL, "-d", "metal", status=3, env=without)
