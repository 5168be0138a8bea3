"""ingot report."""

import getpass
import json
import re
import socket

import mock_drivers
import pytest
from support import FULL

DEVICE_FAILURE = 3  # the exit status


def test_a_report_has_the_self_test_and_a_benchmark(ingot):
    report = ingot.json("report", "--threads=1")
    (device,) = report["devices"]
    assert (device["id"], device["self_test"]) == ("cpu", "passed")
    rates = "gigabytes_per_second", "float32_gflops", "float16_gflops"
    assert all(device[rate] > 0 for rate in rates)
    assert re.fullmatch(r"\w+( [\d.]+)?, \w+", report["system"])


def test_a_report_describes_a_device_that_cannot_be_opened(ingot):
    env = mock_drivers.vulkan("wrong-products")
    words = "report", "--threads=1", *([] if FULL else ["-dvulkan:0"])
    text = ingot.start(*words, env=env, status=DEVICE_FAILURE).stdout
    assert "#### vulkan:0" in text and "- FAILED: Mock GPU failed its self-test" in text
    if FULL:
        assert "- Name: Mock GPU" in text and "#### cpu" in text and "opencl" not in text


def test_a_report_names_no_file_user_or_host(ingot):
    """The system's message about a damaged library has its whole path."""
    home = ingot.folder / "A Person"
    home.mkdir()
    (home / "libvulkan.so.1").write_bytes(b"")
    env = {"LD_LIBRARY_PATH": str(home)}
    assert "A Person" in ingot.refusal("verify", "-dvulkan", env=env, status=DEVICE_FAILURE)
    text = ingot.start("report", "-dvulkan", env=env, status=DEVICE_FAILURE).stdout
    assert "not installed (<path>" in text
    words = set(re.findall(r"[\w.-]+", text))
    assert not words & {"Person", ingot.folder.name, getpass.getuser(), socket.gethostname()}


@pytest.mark.skipif(not FULL, reason="slow on a software driver")
def test_a_report_says_what_the_probe_turned_off(ingot):
    env = mock_drivers.vulkan("wrong-halves")
    result = ingot.start("report", "-dvulkan", "--json", env=env)
    (device,) = json.loads(result.stdout)["devices"]
    assert (device["disabled"], device["self_test"]) == ("float16", "passed")
    assert "turned off float16" in device["notices"][0]
