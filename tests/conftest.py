"""A test that takes `target` runs on every target; one that takes `gpu`, on all but the CPU.
One that takes `device_id` gets the name of each kind of device.

INGOT_TARGETS narrows them: INGOT_TARGETS=cpu,phone. Software drivers compile slowly, so each gets a
fixed sample of each file, unless INGOT_TARGETS names its targets. A file of large tests sets
smaller samples in its TESTS_PER_DEVICE.
"""

import collections
import math
import os
import signal
import zlib

import pytest

pytest.register_assert_rewrite("support", "command_line")

import cuda_stand_in  # noqa: E402
import metal_stand_in  # noqa: E402
from command_line import Shell  # noqa: E402
from support import ALL_TARGETS, CPU, FULL, TARGETS, open_device  # noqa: E402

TESTS_PER_FILE = {"metal": 40} if FULL else {"vulkan": 7, "opencl": 3, "metal": 2, "cuda": 5}
# No test may touch the user's own cache. Those that want one name a folder.
os.environ["INGOT_CACHE_DIR"] = ""
# A kernel that a driver refuses is our mistake here, and a simpler one in its place would hide it.
os.environ.setdefault("INGOT_DISABLE", "fallback")
metal_stand_in.install()
cuda_stand_in.install()


def pytest_generate_tests(metafunc):
    names = os.environ.get("INGOT_TARGETS", ",".join(TARGETS)).split(",")
    if "opened" in metafunc.fixturenames:  # a device is the same whatever the flags
        names = [name for name in names if not ALL_TARGETS[name].flags]
    for fixture, chosen in ("target", names), ("gpu", [name for name in names if name != "cpu"]):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, [ALL_TARGETS[name] for name in chosen], ids=chosen)
    if "device_id" in metafunc.fixturenames:
        metafunc.parametrize("device_id", [x for x in names if ALL_TARGETS[x].device == x])


def device_of(item):
    arguments = item.callspec.params if hasattr(item, "callspec") else {}
    target = arguments.get("target", arguments.get("gpu"))
    return getattr(target, "device", arguments.get("device_id"))


def pytest_collection_modifyitems(config, items):
    if "INGOT_TARGETS" in os.environ:
        return
    taken, dropped = collections.Counter(), set()
    for item in sorted(items, key=lambda x: zlib.crc32(x.name.encode())):
        device = device_of(item)
        taken[item.path, device] += 1
        limits = TESTS_PER_FILE | getattr(item.module, "TESTS_PER_DEVICE", {})
        if taken[item.path, device] > limits.get(device, math.inf):
            dropped.add(item)
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_exception_interact():
    """A test that failed may have lost its device, and the later ones should not fail for that."""
    open_device.cache_clear()


@pytest.fixture(autouse=True)
def stand_in_gpu(request, monkeypatch):
    if device_of(request.node) == "cuda" and not cuda_stand_in.IS_REAL:
        cuda_stand_in.plug_in(monkeypatch)
    if device_of(request.node) == "metal" and not metal_stand_in.IS_REAL:
        metal_stand_in.plug_in(monkeypatch)


@pytest.fixture(autouse=True)
def default_interrupt_handler():
    """A shell makes background jobs ignore SIGINT."""
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, old)


@pytest.fixture
def cpu():
    return CPU


@pytest.fixture
def ingot(tmp_path):
    """The command, in an empty folder."""
    return Shell(tmp_path)


@pytest.fixture
def opened(target):
    """The target's device."""
    return open_device(target.device, target.limits)
