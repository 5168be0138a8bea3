"""Gives tests a CUDA device: the stand-in of cuda/, or with INGOT_REAL_CUDA=1 the machine's own.

The stand-in reports no GPU until a test asks for one, so `auto` does not take it in other tests.
"""

import ctypes
import os

import pytest
from checkout import BUILD

IS_REAL = os.environ.get("INGOT_REAL_CUDA") == "1"
LIBRARY = BUILD / "cuda" / "libcuda.so.1"


def install(gpus="none"):
    if IS_REAL or not LIBRARY.exists():
        return
    os.environ["CUDA_STAND_IN_GPUS"] = gpus
    # The path serves the commands that tests start. This process finds a loaded library by name.
    paths = [str(LIBRARY.parent), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    ctypes.CDLL(str(LIBRARY))


def plug_in(monkeypatch, gpus="sm_90"):
    """Makes the stand-in report these GPUs until the test ends. cuda/devices.c lists them."""
    if IS_REAL:
        pytest.skip("it needs the stand-in, and INGOT_REAL_CUDA asks for the real driver")
    if not LIBRARY.exists():
        pytest.skip("the CUDA stand-in is built on Linux, with -DINGOT_BUILD_TESTS=ON")
    monkeypatch.setenv("CUDA_STAND_IN_GPUS", gpus)
