"""Norms of long rows, and convolutions whose input needs another layout, against NumPy and ONNX
Runtime."""

import ingot
import numpy as np
import pytest
from support import Net, assert_agrees, check, normal, reference

TESTS_PER_DEVICE = {"vulkan": 6, "opencl": 2, "metal": 2, "cuda": 6}


def channels_last(net, x):
    stored = net.input(np.ascontiguousarray(x.transpose(0, 2, 3, 1)))
    return net.Transpose(stored, perm=[0, 3, 1, 2])


def group_norm_as_exported(net, x, shape, groups, dtype=np.float32):
    """PyTorch's exporters write it as an instance norm between two reshapes."""
    rows = net.Reshape(x, np.array([shape[0], groups, -1]))
    rows = net.InstanceNormalization(rows, np.ones(groups, dtype), np.zeros(groups, dtype))
    return net.Reshape(rows, np.array(shape))


def group_norm(x, groups):
    rows = x.astype(np.float64).reshape(len(x), groups, -1)
    centred = rows - rows.mean(-1, keepdims=True)
    return (centred / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)


def kernels_of(target, model, feeds):
    return [kernel.name for kernel in target.runner(model).plan(feeds).kernels]


NORMS = {
    "even_parts": ((1, 32, 48, 48), 8, True),
    "uneven_parts": ((2, 24, 37, 41), 4, True),
    "instances": ((1, 16, 67, 71), 16, True),
    "channels_first": ((1, 8, 91, 93), 1, False),
}


@pytest.mark.parametrize("is_exported", [True, False])
@pytest.mark.parametrize("name", NORMS)
def test_long_rows_with_a_large_mean(target, name, is_exported):
    (shape, groups, is_last), net = NORMS[name], Net(21)
    x = normal(*shape) + 3 * normal(*shape[:2], 1, 1, seed=1) + 100
    scale, shift = normal(shape[1], seed=2), normal(shape[1], seed=3)
    image = channels_last(net, x) if is_last else net.input(x)
    if is_exported:
        y = group_norm_as_exported(net, image, shape, groups)
        y = net.Add(net.Mul(y, scale[:, None, None]), shift[:, None, None])
    else:
        y = net.GroupNormalization(image, scale, shift, num_groups=groups)
    model = net.model(y)
    expected = group_norm(x, groups) * scale[:, None, None] + shift[:, None, None]
    assert_agrees(target.run(model, net.feeds)[0], expected.astype(np.float32))
    assert_agrees(target.run(model, net.feeds, f16=True)[0], expected.astype(np.float32), f16=True)
    if is_last:
        assert len(kernels_of(target, model, net.feeds)) == 3


def test_float16_sums_past_its_range(target):
    shape, net = (1, 16, 67, 71), Net()
    x = (30 * normal(*shape) + 900).astype(np.float16)
    y = group_norm_as_exported(net, channels_last(net, x), shape, 2, np.float16)
    assert_agrees(target.run(net.model(y), net.feeds)[0], group_norm(x, 2).astype(np.float16))


def test_a_norm_between_convolutions_needs_no_copy(target):
    shape, net = (1, 16, 64, 64), Net()
    x = net.Conv(net.input(normal(1, 3, 64, 64)), normal(16, 3, 1, 1))
    y = group_norm_as_exported(net, x, shape, 4)
    y = net.Mul(y, normal(16, 1, 1))
    y = net.Conv(net.Mul(y, net.Sigmoid(y)), normal(8, 16, 3, 3), pads=[1] * 4)
    check(target, net, y)
    assert len(kernels_of(target, net.model(y), net.feeds)) == 5


@pytest.mark.parametrize("shape", [(1, 96, 7, 9), (3, 40, 9, 11)])
def test_a_small_image_as_one_group(target, shape):
    net, x = Net(), normal(*shape) + 10
    y = net.Mul(
        group_norm_as_exported(net, channels_last(net, x), shape, 1), normal(shape[1], 1, 1)
    )
    expected = group_norm(x, 1) * normal(shape[1], 1, 1)
    assert_agrees(target.run(net.model(y), net.feeds)[0], expected.astype(np.float32))


INPUTS = {
    "channels_first": lambda net, x: net.input(x),
    "upsampled": lambda net, x: net.Resize(channels_last(net, x), "", np.float32([1, 1, 2, 2])),
    "shuffled": lambda net, x: net.DepthToSpace(
        channels_last(net, np.tile(x, (1, 4, 1, 1))), blocksize=2, mode="CRD"
    ),
    "joined": lambda net, x: net.Concat(
        channels_last(net, x[:, :8]), channels_last(net, x[:, 8:]), axis=1
    ),
    "reflected": lambda net, x: net.Pad(
        channels_last(net, x), np.array([0, 0, 1, 1] * 2), mode="reflect"
    ),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_convolution_reads_a_copy(target, name):
    net = Net()
    y = net.Conv(INPUTS[name](net, normal(2, 16, 21, 25)), normal(8, 16, 3, 3), pads=[1] * 4)
    check(target, net, y)
    assert len(kernels_of(target, net.model(y), net.feeds)) == 2


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("pads", [0, 1])
def test_small_images_share_a_3x3_convolution(target, groups, pads):
    """On the CPU these take Winograd's tiles, which overhang both edges."""
    net = Net(21)
    weights = normal(40, 48 // groups, 3, 3, seed=1) / 16
    x = channels_last(net, normal(3, 48, 9, 13))
    check(target, net, net.Conv(x, weights, normal(40, seed=2), group=groups, pads=[pads] * 4))


def test_two_windows_over_shuffled_channels(target):
    net = Net(21)
    parts = [net.Relu(channels_last(net, normal(1, 10, 30, 29, seed=seed))) for seed in (0, 1)]
    halves = net.Reshape(net.Concat(*parts, axis=1), np.array([1, 2, 10, 30, 29]))
    x = net.Reshape(net.Transpose(halves, perm=[0, 2, 1, 3, 4]), np.array([1, 20, 30, 29]))
    windows = [net.Conv(x, normal(20, 1, 5, 5, seed=s), group=20, pads=[2] * 4) for s in (2, 3)]
    check(target, net, net.Add(*windows), net.Concat(*parts, axis=1))


ENDINGS = {
    "plain": lambda net, y: [net.Relu(y)],
    "shuffled": lambda net, y: [net.DepthToSpace(y, blocksize=2, mode="CRD")],
    "flattened": lambda net, y: [net.Reshape(y, np.array([0, 0, -1]))],
    "two results": lambda net, y: [net.Tanh(y), net.Transpose(y, perm=[3, 2, 1, 0])],
    "pooled": lambda net, y: [net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])],
}


@pytest.mark.parametrize("pads", [0, 1])
@pytest.mark.parametrize("ending", ENDINGS)
def test_3x3_convolutions_of_changing_pictures(ending, pads):
    """A larger picture leaves huge numbers in the padding, which Winograd's tiles must not mix in.
    The targets would poison it with NaNs instead, which only make the CPU convolve plainly."""
    net = Net()
    y = net.input(normal(2, 16, 20, 20), ["n", 16, "h", "w"])
    y = net.Conv(y, normal(32, 16, 1, 1))
    y = net.Conv(y, normal(32, 32, 3, 3) / 16, normal(32), pads=[pads] * 4)
    model = net.model(*ENDINGS[ending](net, y))
    runner = ingot.load(model.SerializeToString(), "cpu").runner()
    runner.run(net.feeds)
    for shape in (3, 16, 30, 41), (2, 16, 33, 19), (4, 16, 63, 64), (2, 16, 18, 55):
        runner.run([1e12 * normal(4, 16, 64, 64)])
        feeds = {"x0": normal(*shape)}
        for actual, expected in zip(runner.run(feeds), reference(model, feeds), strict=True):
            assert_agrees(actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_a_picture_of_changing_size_comes_back_dense(target, order, dtype):
    def picture(*shape):
        return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)

    net = Net()
    x = net.input(picture(2, 3, 5, 7), ["n", 3, "h", "w"])
    runner = target.runner(net.model(net.Transpose(net.Add(x, x), perm=order)))
    for n, h, w in (2, 5, 7), (3, 150, 201), (4, 256, 129), (2, 131, 256), (3, 0, 140), (3, 33, 1):
        given = picture(n, 3, h, w)
        expected = (given + given).transpose(order)
        np.testing.assert_array_equal(runner.run([given])[0], expected, strict=True)


@pytest.mark.parametrize("groups", [1, 4, 16])
def test_an_exported_group_norm_of_changing_pictures(target, groups):
    """With 16 groups, a group ends inside one of the 24 channels."""
    net = Net()
    x = net.input(normal(2, 24, 6, 8), ["n", 24, "h", "w"])
    rows = net.Reshape(net.Relu(x), np.array([0, groups, -1]))
    rows = net.InstanceNormalization(rows, normal(groups), normal(groups, seed=1))
    model = net.model(net.Reshape(rows, net.Shape(x)), net.ReduceMax(rows, np.array([2])))
    runner = target.runner(model)
    for n, h, w in (2, 6, 8), (3, 10, 12), (2, 16, 7), (4, 10, 10):
        feeds = {"x0": normal(n, 24, h, w)}
        for actual, expected in zip(runner.run(feeds), reference(model, feeds), strict=True):
            assert_agrees(actual, expected)
