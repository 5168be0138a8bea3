"""A depthwise convolution that is computed by the pointwise one after it."""

import numpy as np
import pytest
from support import Net, assert_agrees, normal, reference

TESTS_PER_DEVICE = {"vulkan": 3, "metal": 2, "opencl": 0, "cuda": 1}


@pytest.mark.parametrize(("stride", "is_output"), [(1, False), (2, False), (1, True)])
def test_separable_convolution(gpu, stride, is_output):
    net, channels = Net(), 24
    x = net.Transpose(net.input(normal(1, 9, 11, channels)), perm=[0, 3, 1, 2])
    weights = normal(channels, 1, 3, 3), normal(channels)
    x = net.Conv(x, *weights, group=channels, pads=[1] * 4, strides=[stride] * 2)
    x = net.Clip(x, np.float32(0), np.float32(6))
    y = net.Conv(x, normal(16, channels, 1, 1), normal(16))
    model = net.model(y, x) if is_output else net.model(y)
    runner = gpu.runner(model, f16=True)
    for actual, expected in zip(runner.run(net.feeds), reference(model, net.feeds), strict=True):
        assert_agrees(actual, expected, f16=True)
    kernels = runner.plan(net.feeds).kernels
    folds = kernels[-1].schedule.startswith("tensor cores") and not is_output and not gpu.flags
    assert len(kernels) == (1 if folds else 2)
