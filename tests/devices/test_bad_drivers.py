"""Drivers that miscompute or refuse kernels, and the features that a user can turn off."""

import json
import os
import re
from pathlib import Path

import cuda_stand_in
import ingot as package
import mock_drivers
import numpy as np
import pytest
from kernel_nets import NETS, floats, scans_and_sorts
from support import FULL, Net, assert_agrees, load, new_device, normal, reference, refusal

DEVICE_FAILURE = 3  # the exit status


def product(net):
    return [net.MatMul(net.input(normal(32, 32)), normal(32, 32, seed=1))]


def byte_product(net):
    x, w = (np.random.default_rng(0).integers(0, 256, (32, 64), np.uint8) for _ in range(2))
    return [net.MatMulInteger(net.input(x), (w.T.view(np.int8) // 2).copy())]


def attention(net):
    q, k, v = (net.input(normal(1, 1, 64, 64, seed=seed)) for seed in range(3))
    return [net.Attention(q, k, v)]


def row_sums(net):
    return [net.ReduceSum(net.input(normal(2, 4000)), np.int64([1]))]


def roots(net):
    x = net.Sqrt(net.ReduceSumSquare(net.input(normal(3, 8)), np.int64([1])))
    return [net.Add(x, net.input(floats(3, 5)))]


def long_sort(net):
    return net.TopK(net.input(floats(1, 800)), np.int64([700]), outputs=2)


def spectrum(net):
    return [net.DFT(net.input(normal(1, 2048, 1)))]


def windows(net):
    return [net.MaxPool(net.input(normal(1, 8, 64, 64)), kernel_shape=[3, 3])]


def recurrence(net):
    w, r = normal(1, 300, 4) / 4, normal(1, 300, 300, seed=1) / 32
    return [net.RNN(net.input(normal(3, 1, 4)), w, r, hidden_size=300)]


def run(ingot, write, env, *words):
    """Checks a run in f16 against ONNX Runtime. Gives its device, and what the command said."""
    net = Net(opset=23)
    outputs = write(net)
    model = net.model(*outputs)
    inputs = [f"-i{name}={ingot.save(f'{name}.npy', x)}" for name, x in net.feeds.items()]
    words = ingot.save("m.onnx", model), *inputs, "--precision=f16", "-oout", "--json", *words
    result = ingot.start("run", *words, env=env)
    for name, expected in zip(outputs, reference(model, net.feeds), strict=True):
        assert_agrees(np.load(ingot.folder / "out" / f"{name}.npy"), expected, f16=True)
    return json.loads(result.stdout)["device"], result.stderr


def run_on_mock(ingot, write, faults, *words):
    """Under `auto`."""
    device, said = run(ingot, write, mock_drivers.vulkan(faults), *words)
    assert device == "vulkan:0"
    return said


def listed(ingot, env):
    devices = json.loads(ingot.start("devices", "--json", env=env).stdout)["devices"]
    return next(device for device in devices if device["id"] == "vulkan:0")


def count(what, said):
    return int(re.search(rf"(\d+) {what}", said)[1])


@pytest.fixture
def with_matrices(ingot):
    if not listed(ingot, mock_drivers.vulkan())["has_matrix_units"]:
        pytest.skip("the Vulkan driver under the mock has no matrices")


# ---- The probe ----


@pytest.mark.usefixtures("with_matrices")
@pytest.mark.parametrize(
    ("fault", "write", "feature"),
    [
        ("wrong-matrices", product, "matrices"),
        ("wrong-shuffles", row_sums, "subgroups"),
        ("wrong-halves", product, "float16"),
        ("wrong-dots", byte_product, "int8-dot"),
        ("wrong-int8-matrices", byte_product, "int8-matrices"),
        ("64x64x16", attention, "matrices"),
    ],
)
def test_auto_turns_off_what_a_driver_gets_wrong(ingot, fault, write, feature):
    said = run_on_mock(ingot, write, fault)
    assert re.findall(r"turned off (\S+) on Mock GPU", said) == [feature]


@pytest.mark.usefixtures("with_matrices")
def test_a_sound_driver_keeps_every_feature(ingot):
    assert "turned off" not in run_on_mock(ingot, byte_product, "int8-matrices")


@pytest.mark.usefixtures("with_matrices")
@pytest.mark.parametrize(
    ("fault", "write"), [("wrong-matrices", product), ("wrong-shuffles", row_sums)]
)
def test_those_faults_spoil_results_without_the_probe(ingot, fault, write):
    with pytest.raises(AssertionError, match=r"relative L2 error|Arrays are not equal"):
        run_on_mock(ingot, write, fault, "--disable=probe")


def test_a_driver_that_is_wrong_without_any_feature_is_passed_over(ingot):
    env = mock_drivers.vulkan("wrong-products")
    device, said = run(ingot, roots, env)
    assert device == "cpu" and "passing over vulkan: Mock GPU failed its self-test" in said
    ingot.start("inspect", "m.onnx", "-dvulkan", env=env, status=DEVICE_FAILURE)


def test_a_verdict_is_cached_until_the_driver_changes(ingot):
    first, second, updated = (
        run_on_mock(ingot, roots, faults, "--cache=cache", "-v")
        for faults in ("wrong-halves", "wrong-halves", "updated")
    )
    assert "probed Mock GPU" in first and "probed" not in second and "probed" in updated
    assert "turned off float16 on Mock GPU: it failed the probe earlier" in second
    assert "turned off" not in updated
    assert count("pipelines", updated) > count("pipelines", second)


def test_a_process_remembers_a_verdict(monkeypatch):
    cuda_stand_in.plug_in(monkeypatch)
    new_device("cuda")
    monkeypatch.setenv("CUDA_STAND_IN_QUIRKS", "rejects-kernels")
    assert "rejects every kernel" in refusal(package.DeviceError, new_device("cuda").self_test)


@pytest.mark.usefixtures("with_matrices")
def test_a_quirk_turns_off_a_feature_before_any_probe(ingot):
    device = listed(ingot, mock_drivers.vulkan("arm"))
    assert (device["quirks"], device["disabled"]) == ("arm-matrix-stride", "matrices")
    assert not device["has_matrix_units"] and "subgroups" in device["features"]


# ---- Kernels that a driver refuses ----


@pytest.mark.usefixtures("with_matrices")
def test_a_refused_kernel_is_planned_again_without_matrices(ingot):
    said = run_on_mock(ingot, product, "refuses-matrices")
    assert "runs without matrices, because the driver refused matmul_32x32x32" in said
    assert "VkResult -13" in said and "turned off" not in said
    words = "inspect", "m.onnx", "--precision=f16", "--disable=fallback"
    env = mock_drivers.vulkan("refuses-matrices")
    assert "refused matmul_32x32x32" in ingot.start(*words, env=env, status=DEVICE_FAILURE).stderr


@pytest.mark.usefixtures("with_matrices")
def test_attention_falls_back_when_no_schedule_fits_its_matrices(ingot):
    said = run_on_mock(ingot, attention, "64x64x16", "--disable=probe")
    assert "runs without matrices" in said and "on the CPU" not in said


def test_the_cpu_runs_a_kernel_that_is_refused_in_every_form(ingot):
    said = run_on_mock(ingot, roots, "refuses-roots")
    assert re.search(r"warning: \S+ runs on the CPU, because the driver refused", said)


OTHER_GENERATORS = [*NETS, attention, spectrum, windows, recurrence]


@pytest.mark.parametrize("write", OTHER_GENERATORS if FULL else [row_sums, scans_and_sorts])
def test_every_generator_fits_workgroups_of_64(ingot, write):
    assert "on the CPU" not in run_on_mock(ingot, write, "refuses-large-groups")


def test_the_cpu_sorts_a_row_that_was_planned_for_a_larger_workgroup(ingot):
    assert "runs on the CPU" in run_on_mock(ingot, long_sort, "refuses-large-groups")


def test_a_phones_opencl_is_found_and_asked_about_each_workgroup(ingot):
    _, said = run(ingot, row_sums, mock_drivers.opencl(ingot.folder), "-dopencl")
    assert "in workgroups of up to 64" in said and "OpenCL allows it 64" in said


# ---- Manners ----


@pytest.mark.parametrize(
    ("faults", "words", "may_poll"),
    [("", [], False), ("discrete", [], True), ("discrete", ["--disable=polling"], False)],
)
def test_only_a_discrete_gpu_is_polled(ingot, faults, words, may_poll):
    statuses = Path("/sys/class/power_supply").glob("*/status")
    if may_poll and any("Discharging" in path.read_text() for path in statuses):
        pytest.skip("this machine is on its battery")
    net = Net()
    model = ingot.save("m.onnx", net.model(net.Neg(net.input(floats(3)))))
    # The one wait is the probe's. A run that can be cancelled also polls, with sleeps between.
    result = ingot.start("inspect", model, *words, env=mock_drivers.vulkan(faults))
    assert (count("polls", result.stderr) > 0) == may_poll


def test_cuda_cuts_a_long_kernel_only_under_a_watchdog(ingot, monkeypatch):
    cuda_stand_in.plug_in(monkeypatch)
    net = Net()
    x = net.input(normal(1, 1), ["n", "n"])
    model = ingot.save("m.onnx", net.model(net.MatMul(x, x)))
    for quirk in "", "has-watchdog":
        env = {"CUDA_STAND_IN_QUIRKS": quirk}
        listing = ingot.start("inspect", model, "-dcuda", "--shape=4096x4096", env=env).stdout
        assert ("cut into" in listing) == bool(quirk)


def test_only_an_integrated_gpu_goes_on_to_the_hosts_memory(ingot):
    run_on_mock(ingot, roots, "full-heap")
    env = mock_drivers.vulkan("full-heap,discrete")
    result = ingot.start("inspect", "m.onnx", "-dvulkan", env=env, status=DEVICE_FAILURE)
    assert "out of device memory" in result.stderr


def test_a_portability_driver_is_listed(ingot):
    """MoltenVK is one."""
    named = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
    if not named:
        pytest.skip("no variable names the Vulkan driver's manifest")
    path = Path(named.split(os.pathsep)[0])
    manifest = json.loads(path.read_text()) | {"file_format_version": "1.0.1"}
    driver = manifest["ICD"]
    driver["is_portability_driver"] = True
    if "/" in driver["library_path"]:
        driver["library_path"] = str(path.parent / driver["library_path"])
    copy = ingot.folder / ingot.save("driver.json", json.dumps(manifest).encode())
    assert listed(ingot, {"VK_DRIVER_FILES": str(copy), "VK_ICD_FILENAMES": str(copy)})


# ---- Turning features off ----

HOPPER = [
    "overlap",
    "narrow-stores",
    "subgroups",
    "matrices",
    "async-copy",
    "tf32",
    "warpgroups",
    "int8-dot",
]


@pytest.mark.parametrize("feature", HOPPER)
def test_hopper_is_right_without_each_feature(monkeypatch, feature):
    if not cuda_stand_in.IS_REAL:
        cuda_stand_in.plug_in(monkeypatch)
    device = new_device("cuda", disable=feature)
    assert feature in device.info.disabled and feature not in device.info.features
    assert device.info.has_matrix_units == (feature not in ("subgroups", "matrices"))
    for write in [*NETS[:3], attention] if FULL else [product, byte_product]:
        net = Net(opset=23)
        model = net.model(*write(net))
        for f16 in False, True:
            results = load(model, device, f16).run(net.feeds)
            for actual, expected in zip(results, reference(model, net.feeds), strict=True):
                assert_agrees(actual, expected, f16)


def test_float16_converts_exactly_without_the_drivers_help():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        between = halves.astype(np.float32) * np.float32(1 + 2**-11)
        expected = halves.astype(np.float32), between.astype(np.float16)
    net = Net()
    model = net.model(net.Cast(net.input(halves), to=1), net.Cast(net.input(between), to=10))
    results = load(model, new_device("vulkan", disable="float16")).run(net.feeds)
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_features_are_named_in_an_option_or_a_variable(ingot, monkeypatch):
    monkeypatch.setenv("INGOT_DISABLE", "overlap")
    device = package.Device("vulkan", cache=False, disable=["float16", "narrow-stores"])
    assert device.info.disabled == ("overlap", "float16", "narrow-stores")
    assert package.Device("vulkan", cache=False) is not device
    message = refusal(package.Error, new_device, "cpu", disable="matrixes")
    assert "no feature 'matrixes'" in message
    known = message.partition("there are ")[2].split(", ")
    assert " ".join(known) in ingot.start("completion", "bash").stdout
    monkeypatch.setenv("INGOT_DISABLE", "everything")
    assert "INGOT_DISABLE" in refusal(package.Error, new_device, "cpu")
