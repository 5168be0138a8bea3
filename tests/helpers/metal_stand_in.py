"""Gives tests a Metal device: the real one on a Mac, and elsewhere the stand-in of metal/.

The stand-in reports no GPU until a test asks for one, so `auto` does not take it in other tests.
"""

import ctypes
import os
import sys

import pytest
from checkout import BUILD

IS_REAL = sys.platform == "darwin"
LIBRARY = BUILD / "metal" / "libMetal.so"


def install():
    if IS_REAL or not LIBRARY.exists():
        return
    os.environ["METAL_STAND_IN_GPUS"] = "none"
    os.environ["METAL_STAND_IN_QUIRKS"] = "open-at-exit"
    # The path serves the commands that tests start. This process finds a loaded library by name.
    paths = [str(LIBRARY.parent), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    ctypes.CDLL(str(LIBRARY))


def plug_in(monkeypatch, gpus="apple7"):
    """Makes the stand-in report these GPUs until the test ends. metal/device.c lists them."""
    if not LIBRARY.exists():
        pytest.skip("the Metal stand-in is built on Linux, with -DINGOT_BUILD_TESTS=ON")
    monkeypatch.setenv("METAL_STAND_IN_GPUS", gpus)
