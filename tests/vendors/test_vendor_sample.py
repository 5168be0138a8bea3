"""The few seconds of these tests that CI runs."""

import re

import pytest
from checkout import BUILD
from command_line import call
from vendor_gpus import GPUS, NATIVE_GPUS, SWIFTSHADER, assert_none_spills, precision
from vendor_nets import heavy_layers, other_layers


@pytest.mark.parametrize("write", [heavy_layers, other_layers])
@pytest.mark.parametrize("gpu_name", NATIVE_GPUS)
def test_layers_do_not_spill(gpu_name, write, saved, tabulate):
    report = GPUS[gpu_name].inspect(saved(write), *precision(True))
    assert_none_spills(tabulate(f"{write.__name__} f16", report))


@pytest.mark.parametrize("gpu_name", ["m1"])
def test_reported_spills_are_avoided(gpu_name, saved, tabulate):
    """NVIDIA's schedules are far too large for it, so only the driver's counts can save them."""
    report = GPUS[gpu_name].inspect(saved(heavy_layers), "--limits", "nvidia-h100")
    kernels = tabulate("as NVIDIA's", report)
    assert report["pipelines"] > len(kernels)
    assert_none_spills(kernels)


def test_inspect_shows_the_spills_that_are_left(saved):
    words = saved(heavy_layers), "--limits", "nvidia-h100"
    counts = [x["spills"] for x in GPUS["iris-xe"].inspect(*words)["kernels"] if x["spills"]]
    shown = re.findall(r"\[spills: (\d+)\]", GPUS["iris-xe"].call("inspect", *words))
    assert list(map(int, shown)) == counts


def test_swiftshader_passes_the_self_test():
    printed = call(BUILD / "ingot", "verify", "-d", "vulkan", **SWIFTSHADER)
    assert "SwiftShader" in printed
