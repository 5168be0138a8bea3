"""Kernels that share the loads of neighbouring windows, and the pooling of boxes."""

import numpy as np
import pytest
from support import FULL, Net, assert_agrees, check, normal, reference

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 3, "opencl": 1, "metal": 1, "cuda": 2}
f32 = np.float32


def depthwise(net, x, *window, **attributes):
    weights = normal(24, 1, *window)
    return net.Conv(
        x, weights, normal(24), group=24, pads=[w // 2 for w in window] * 2, **attributes
    )


WINDOWS = {
    "5x5": lambda net, x: net.Relu(depthwise(net, x, 5, 5)),
    "19x1": lambda net, x: depthwise(net, x, 19, 1),
    "strided": lambda net, x: depthwise(net, x, 7, 3, strides=[2, 1]),
    "dilated": lambda net, x: depthwise(net, x, 5, 3, dilations=[2, 2]),
    "maximum": lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], pads=[1, 0, 1, 2]),
    "wide maximum": lambda net, x: net.MaxPool(x, kernel_shape=[9, 7], pads=[4, 3, 2, 1]),
    "wide average": lambda net, x: net.AveragePool(x, kernel_shape=[9, 9], pads=[4] * 4),
}


@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize("name", WINDOWS)
def test_windows(target, name, is_channels_last):
    """The image is large enough for a thread to take several windows on the stand-ins."""
    net, x = Net(), normal(1, 24, 61, 52)
    if is_channels_last:
        given = net.Transpose(net.input(x.transpose(0, 2, 3, 1).copy()), perm=[0, 3, 1, 2])
    else:
        given = net.input(x)
    check(target, net, WINDOWS[name](net, given))


@pytest.mark.parametrize("has_branch", [False, True])
@pytest.mark.parametrize(
    ("channels", "multiplier", "side", "stride"),
    [(24, 2, 7, 2), (5, 3, 3, 1), (300, 2, 3, 2), (9, 5, 5, 1), (1, 2, 3, 1)],
)
def test_several_filters_for_each_channel(target, channels, multiplier, side, stride, has_branch):
    net, filters = Net(), channels * multiplier
    x = net.Transpose(net.input(normal(2, 13, 18, channels)), perm=[0, 3, 1, 2])
    common = {"group": channels, "strides": [stride] * 2}
    weights = normal(filters, 1, side, side)
    y = net.Conv(x, weights, normal(filters), pads=[side // 2] * 4, **common)
    if has_branch:
        y = net.Add(y, net.Conv(x, normal(filters, 1, 1, 1, seed=1), **common))
    check(target, net, net.Transpose(net.Relu(y), perm=[0, 2, 3, 1]))


def roi_align(boxes, **attributes):
    net = Net()
    images = net.input(np.arange(len(boxes)) % 2)
    x, sizes = net.input(normal(2, 8, 30, 26)), {"output_height": 3, "output_width": 2}
    return net, net.RoiAlign(x, net.input(f32(boxes)), images, **sizes, **attributes)


@pytest.mark.parametrize("alignment", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("ratio", [0, 3])
def test_boxes_of_very_different_sizes(target, ratio, alignment):
    boxes = [[0, 0, 26, 30], [3.2, 4.1, 5, 4.9], [-6, 9, 12.5, 40], [7, 7, 7.5, 28], [30, 1, 34, 9]]
    net, y = roi_align(boxes, sampling_ratio=ratio, coordinate_transformation_mode=alignment)
    check(target, net, y)


def test_one_large_box_does_not_make_the_others_dearer(cpu):
    def flops(boxes):
        net, y = roi_align(boxes)
        return sum(kernel.flops for kernel in check(cpu, net, y).plan().kernels)

    small = [[1, 1, 3, 4]] * 300
    assert flops([*small, [0, 0, 26, 30]]) < 2 * flops([*small, small[0]])


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_a_changing_number_of_boxes(target, mode):
    net, rng, x = Net(), np.random.default_rng(0), normal(2, 4, 20, 20)
    corners = np.sort(rng.uniform(0, 20, (90, 2, 2)), 1).reshape(90, 4)
    boxes, images = f32(corners), rng.integers(0, 2, 90)
    given = net.input(x), net.input(boxes, ["n", 4]), net.input(images, ["n"])
    model = net.model(net.RoiAlign(*given, output_height=2, output_width=2, mode=mode))
    runner = target.runner(model)
    for count in 90, 70, 0, 81, 1:
        feeds = dict(zip(given, (x, boxes[:count], images[:count]), strict=True))
        assert_agrees(runner.run(feeds)[0], reference(model, feeds)[0])
