"""A test that takes `target` runs on every target; one that takes `gpu`, on all but the CPU.

INGOT_TARGETS narrows them: INGOT_TARGETS=cpu,phone. PoCL takes seconds to compile a kernel, so
`opencl` gets a fixed sample of each file, unless INGOT_TARGETS names it or INGOT_FULL is set.
"""

import collections
import os
import zlib

import pytest

pytest.register_assert_rewrite("support")

from support import FULL, TARGETS  # noqa: E402

OPENCL_TESTS_PER_FILE = 12
# PoCL 3.1 miscompiles some kernels when it vectorises across work items: see docs/devices.md.
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")
# No test may touch the user's own cache. Those that want one name a folder.
os.environ["INGOT_CACHE_DIR"] = ""


def pytest_generate_tests(metafunc):
    names = os.environ.get("INGOT_TARGETS", ",".join(TARGETS)).split(",")
    for fixture, chosen in ("target", names), ("gpu", [name for name in names if name != "cpu"]):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, [TARGETS[name] for name in chosen], ids=chosen)


def runs_on_opencl(item):
    arguments = item.callspec.params if hasattr(item, "callspec") else {}
    return any(arguments.get(fixture) is TARGETS["opencl"] for fixture in ("target", "gpu"))


def pytest_collection_modifyitems(config, items):
    if FULL or "INGOT_TARGETS" in os.environ:
        return
    taken, dropped = collections.Counter(), set()
    for item in sorted(filter(runs_on_opencl, items), key=lambda x: zlib.crc32(x.name.encode())):
        taken[item.path] += 1
        if taken[item.path] > OPENCL_TESTS_PER_FILE:
            dropped.add(item)
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture
def cpu():
    return TARGETS["cpu"]
