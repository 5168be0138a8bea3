"""One plan for a range of shapes, against NumPy and ONNX Runtime. Padding is filled with NaNs."""

import ingot
import numpy as np
import pytest
from support import PARAMETRIC, Net, assert_agrees, load, normal, reference, refusal

W = normal(16, 16) / 4


def layer():
    net = Net()
    return net.model(net.Tanh(net.MatMul(net.input(W[None], ["batch", "length", 16]), W)))


def check_layer(runner, *shape):
    x = normal(*shape, 16)
    assert_agrees(runner.run([x])[0], np.tanh(x @ W))
    return runner._last_plan.plans


def check_each(runner, model, feeds, f16=False):
    for feed in feeds:
        for actual, expected in zip(runner.run(feed), reference(model, feed), strict=True):
            assert_agrees(actual, expected, f16)
    return runner._last_plan


def test_each_bucket_takes_one_plan(cpu):
    runner = cpu.runner(layer())
    lengths = [7, 8, 16, 5, 17, 64, 65, 128, 129, 4, 2, 1, 0, 7, 100]
    plans = [1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 8, 8]
    assert [check_layer(runner, 2, length) for length in lengths] == plans


def test_dimensions_that_were_equal_may_part(cpu):
    runner = cpu.runner(layer())
    shapes = [(5, 5), (6, 6), (9, 9), (9, 6), (6, 6), (7, 12)]
    assert [check_layer(runner, *shape) for shape in shapes] == [1, 2, 2, 3, 3, 3]


def test_sizes_that_stop_fitting_each_other_are_refused(cpu):
    net = Net()
    model = net.model(net.Add(net.input(normal(3), ["a"]), net.input(normal(3), ["b"])))
    runner = cpu.runner(model)
    sizes = [(5, 5), (1, 7), (7, 7), (6, 6), (6, 1)]
    check_each(runner, model, [{"x0": normal(a), "x1": normal(b, seed=1)} for a, b in sizes])
    assert "[6] and [7]" in refusal(ingot.Error, runner.run, [normal(6), normal(7)])


def test_an_index_into_the_padding_is_out_of_range(target):
    net = Net()
    runner = target.runner(
        net.model(net.Gather(net.input(normal(3), ["n"]), net.input(np.int64(0))))
    )
    for length in 3, 5, 9:
        assert runner.run([normal(length), -length])[0] == normal(length)[0]
    assert "out of range" in refusal(ingot.Error, runner.run, [normal(9), 9])


def test_an_encoder_layer(target):
    net = Net()
    x = net.input(W[None], ["batch", "length", 16])
    heads = net.Transpose(net.Reshape(net.MatMul(x, W), np.int64([0, 0, 2, 8])), perm=[0, 2, 1, 3])
    weights = net.Softmax(net.MatMul(heads, net.Transpose(heads, perm=[0, 1, 3, 2])))
    y = net.Transpose(net.MatMul(weights, heads), perm=[0, 2, 1, 3])
    y = net.LayerNormalization(net.Add(x, net.Reshape(y, net.Shape(x))), W[0])
    model = net.model(y, net.ReduceMean(y, np.int64([1])))
    feeds = [{"x0": normal(*shape, 16)} for shape in [(2, 3), (3, 5), (4, 16), (2, 11)]]
    plan = check_each(target.runner(model), model, feeds)
    assert plan.plans == (4 if target.flags & PARAMETRIC else 2)
    assert target.limits or any(k.name.startswith("attention") for k in plan.kernels)


def test_a_picture_of_any_size(cpu):
    net = Net()
    x = net.input(normal(1, 3, 9, 9), [1, 3, "height", "width"])
    y = net.Conv(x, normal(8, 3, 3, 3), pads=[1] * 4, strides=[2, 2])
    y = net.AveragePool(net.MaxPool(y, kernel_shape=[2, 2]), kernel_shape=[3, 3], pads=[1] * 4)
    y = net.Resize(
        y, "", "", net.Concat(np.int64([1, 8]), net.Shape(x, start=2), axis=0), mode="linear"
    )
    model = net.model(y, net.GlobalAveragePool(y))
    feeds = [{"x0": normal(1, 3, *shape)} for shape in [(9, 9), (17, 30), (64, 21), (33, 48)]]
    assert check_each(cpu.runner(model), model, feeds).plans == 2


def test_a_count_that_depends_on_the_data(cpu):
    net = Net()
    x = net.input(normal(200))
    kept = net.Compress(x, net.Greater(x, np.float32(0)))
    model = net.model(net.Softmax(kept), net.NonZero(net.Relu(x)))
    counts = [20, 30, 2, 64, 41, 0, 1, 65, 128, 3]
    feeds = [{"x0": np.float32(np.arange(200) < count) * abs(normal(200))} for count in counts]
    assert check_each(cpu.runner(model), model, feeds).plans == 4


@pytest.mark.parametrize("is_submitted", [False, True])
def test_device_tensors_of_changing_shapes(opened, is_submitted):
    runner = load(layer(), opened).runner()
    for shape in (2, 3), (3, 5), (2, 7), (4, 16), (3, 6):
        x = normal(*shape, 16)
        inputs = [ingot.Tensor(x, opened)]
        if is_submitted:
            runner.submit(inputs)
        (y,) = runner.wait(resident=True) if is_submitted else runner.run(inputs, resident=True)
        assert_agrees(y.numpy(), np.tanh(x @ W))


def test_a_bucket_that_is_past_the_memory_cap_gives_way_to_exact_shapes(cpu):
    runner = cpu.runner(layer())
    check_layer(runner, 2, 2)
    runner.set_memory_cap(1 << 20)
    check_layer(runner, 17, 129)  # 140 KB, in a bucket of 1 MiB
