"""What the tests of the Python package share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from checkout import BUILD
from support import Net, normal

PTE = Path(__file__).parents[1] / "pte" / "files"


WEIGHTS = normal(4, 3)


def layer():
    """relu(x0 @ WEIGHTS), for any number of rows."""
    net = Net()
    x = net.input(normal(2, 4), shape=["rows", 4])
    return net.model(net.Relu(net.MatMul(x, WEIGHTS))).SerializeToString()


def layer_of(x):
    return np.maximum(x @ WEIGHTS, 0)


def sum_and_difference(dtype=np.float32):
    """From x0 and x1, to add0_0 and sub1_0."""
    net = Net()
    a, b = (net.input(np.zeros(3, dtype), shape=[None]) for _ in range(2))
    return net.model(net.Add(a, b), net.Sub(a, b)).SerializeToString()


def identity(dtype, shape):
    net = Net()
    return net.model(net.Identity(net.input(np.zeros(1, dtype), shape=shape))).SerializeToString()


class Foreign:
    """Another library's tensor, which has nothing but DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class LegacyForeign(Foreign):
    def __init__(self, tensor):
        super().__init__(tensor)
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__()


def environment(**variables):
    return os.environ | {"PYTHONPATH": str(BUILD / "python")} | variables


def run_script(script, *arguments, **variables):
    """In a process of its own, which must end cleanly."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout
