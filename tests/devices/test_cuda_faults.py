"""What a user sees when NVIDIA's driver or GPU is missing, old or failing.

Each case runs the command, which the sanitized build checks for leaks. tests/faults fails each of
the driver's calls in turn.
"""

import gc
import json
import os
import subprocess
import sys

import cuda_stand_in
import ingot as package
import numpy as np
import pytest
from command_line import CLEAN, DIGITS
from kernel_nets import NETS
from support import Net, assert_agrees, load, new_device, normal, reference, refusal

RUN = "run", DIGITS / "digits.onnx", "-i", DIGITS / "seven.png"
DEVICE_FAILURE = 3  # the exit status
UNUSABLE = {
    "old_driver": ({"CUDA_STAND_IN_VERSION": "11080"}, "driver is too old: it has CUDA 11.8"),
    "old_card": ({"CUDA_STAND_IN_GPUS": "sm_61"}, "compute capability 6.1"),
}


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    cuda_stand_in.plug_in(monkeypatch)


def device_for_auto(ingot, env):
    """The kind of device that ran the model, and what the command said on the way."""
    result = ingot.start(*RUN, "--json", env=env)
    return json.loads(result.stdout)["device"].partition(":")[0], result.stderr


def test_auto_takes_cuda_first(ingot):
    assert device_for_auto(ingot, {})[0] == "cuda"


def test_no_driver(ingot):
    paths = os.environ["LD_LIBRARY_PATH"].split(os.pathsep)
    paths = [path for path in paths if path != str(cuda_stand_in.LIBRARY.parent)]
    env = {"LD_LIBRARY_PATH": os.pathsep.join(paths)}
    probe = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    if subprocess.run(probe, env=CLEAN | env, capture_output=True).returncode == 0:
        pytest.skip("this machine has NVIDIA's driver")
    assert "NVIDIA's driver is not installed" in ingot.refusal(
        *RUN, "-d", "cuda", env=env, status=DEVICE_FAILURE
    )
    kind, notices = device_for_auto(ingot, env)
    assert kind != "cuda" and "cuda" not in notices


def test_no_gpu(ingot):
    env = {"CUDA_STAND_IN_GPUS": "none"}
    assert "CUDA finds no GPU" in ingot.refusal(*RUN, "-d", "cuda", env=env, status=DEVICE_FAILURE)
    kind, notices = device_for_auto(ingot, env)
    assert kind != "cuda" and "cuda" not in notices


@pytest.mark.parametrize("case", UNUSABLE)
def test_auto_says_why_it_passes_over_cuda(ingot, case):
    env, words = UNUSABLE[case]
    assert words in ingot.refusal(*RUN, "-d", "cuda", env=env, status=DEVICE_FAILURE)
    kind, notices = device_for_auto(ingot, env)
    assert kind != "cuda" and "passing over cuda" in notices and words in notices


@pytest.mark.parametrize("quirk", ["rejects-kernels", "loses-context"])
def test_auto_passes_over_a_driver_that_cannot_run_a_kernel(ingot, quirk):
    kind, notices = device_for_auto(ingot, {"CUDA_STAND_IN_QUIRKS": quirk})
    assert kind != "cuda" and "passing over cuda" in notices


def test_an_old_card_beside_a_new_one(monkeypatch):
    monkeypatch.setenv("CUDA_STAND_IN_GPUS", "sm_61,sm_89")
    assert new_device("cuda").id == "cuda:1"
    assert "too old" in refusal(package.DeviceError, new_device, "cuda:0")


def test_a_card_cannot_take_a_newer_profile(monkeypatch):
    monkeypatch.setenv("CUDA_STAND_IN_GPUS", "sm_75")
    assert "cuda-sm80" in refusal(package.UnsupportedError, new_device, "cuda", "cuda-sm80")
    assert "not for the cuda" in refusal(package.UnsupportedError, new_device, "cuda", "adreno")


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"CUDA_STAND_IN_QUIRKS": "rejects-kernels"}, ["compile a kernel", "rejects every kernel"]),
        ({"CUDA_STAND_IN_QUIRKS": "loses-context"}, ["was lost", "ECC"]),
        ({"CUDA_STAND_IN_MEGABYTES": "0"}, ["memory"]),
    ],
    ids=["rejected_kernel", "lost_context", "exhausted_memory"],
)
def test_a_failure_while_running_is_explained(ingot, env, words):
    said = ingot.start(*RUN, "-d", "cuda", env=env, status=DEVICE_FAILURE)
    assert said.stdout == "" and [word for word in words if word not in said.stderr] == []


def doubling(device):
    net = Net()
    x = net.input(normal(1), ["n"])
    return load(net.model(net.Add(x, x)), device).runner()


def test_a_runner_outlives_exhausted_memory(monkeypatch):
    monkeypatch.setenv("CUDA_STAND_IN_GPUS", "sm_89")  # no other test holds any of its memory
    runner, x = doubling(new_device("cuda")), normal(1 << 20)
    monkeypatch.setenv("CUDA_STAND_IN_MEGABYTES", "2")
    assert "out of memory" in refusal(package.OutOfMemoryError, runner.run, [x])
    assert_agrees(runner.run([x[:100]])[0], 2 * x[:100])


def test_a_lost_context_stays_lost_until_the_device_is_opened_again(monkeypatch):
    monkeypatch.setenv("CUDA_STAND_IN_GPUS", "sm_80")  # no other test keeps it open
    runner, x = doubling(new_device("cuda")), normal(100)
    runner.run([x])
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_STAND_IN_QUIRKS", "loses-context")
        assert "was lost" in refusal(package.DeviceError, runner.run, [x])
    assert "was lost" in refusal(package.DeviceError, runner.run, [x])
    del runner
    gc.collect()
    assert_agrees(doubling(new_device("cuda")).run([x])[0], 2 * x)


def test_hopper_multiplies_bytes_on_the_oldest_driver(monkeypatch):
    """Its wgmma takes uint8 by int8 only from PTX 8.4 on."""
    monkeypatch.setenv("CUDA_STAND_IN_VERSION", "12010")
    monkeypatch.setenv("INGOT_DISABLE", "fallback")
    net, x = Net(), np.arange(64 * 128).reshape(64, 128).astype(np.uint8)
    model = net.model(net.MatMulInteger(net.input(x), x.T.view(np.int8)))
    (y,) = load(model, new_device("cuda")).runner().run(net.feeds)
    assert_agrees(y, x.astype(np.int32) @ x.T.view(np.int8))


@pytest.mark.parametrize("card", ["sm_75", "sm_89", "sm_120"])
@pytest.mark.parametrize("write", NETS[:3])
def test_cards_with_less_shared_memory_on_the_oldest_driver(monkeypatch, card, write):
    monkeypatch.setenv("CUDA_STAND_IN_GPUS", card)
    monkeypatch.setenv("CUDA_STAND_IN_VERSION", "12010")
    net, device = Net(), new_device("cuda")
    model = net.model(*write(net))
    for f16 in False, True:
        results = load(model, device, f16).runner().run(net.feeds)
        for actual, expected in zip(results, reference(model, net.feeds), strict=True):
            assert_agrees(actual, expected, f16)
