"""A test that takes `target` runs on every target; one that takes `gpu`, on all but the CPU.

INGOT_TARGETS narrows them: INGOT_TARGETS=cpu,phone.
"""

import os

import pytest

pytest.register_assert_rewrite("support")

from support import TARGETS  # noqa: E402


def pytest_generate_tests(metafunc):
    names = os.environ.get("INGOT_TARGETS", ",".join(TARGETS)).split(",")
    for fixture, chosen in ("target", names), ("gpu", [name for name in names if name != "cpu"]):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, [TARGETS[name] for name in chosen], ids=chosen)
