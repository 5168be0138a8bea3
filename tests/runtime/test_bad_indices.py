"""The error for an index that is out of range gives its value and the bound."""

import ingot
import numpy as np
import pytest
from support import Net, assert_agrees, normal, open_device, refusal

TABLE = normal(50, 8)


def words(value, bound):
    return f"index {value} is out of range for an axis of {bound}"


@pytest.mark.parametrize("f16", [False, True])
def test_an_index_that_earlier_kernels_compute(target, f16):
    """Its memory is scratch, which the later kernels are free to use again."""
    net, weights = Net(), np.ones((40, 24), np.float32)
    sums = net.MatMul(net.input(np.zeros((3, 40), np.float32)), weights)
    y = net.Gather(TABLE, net.CumSum(net.Cast(sums, to=7), np.int64(1)))
    for _ in range(3):
        y = net.Softmax(net.MatMul(y, normal(8, 8)))
    x = np.zeros((3, 40), np.float32)
    x[1, :3] = 1  # so its row of indices is 3, 6, ... 48, 51
    message = refusal(ingot.InputError, target.runner(net.model(y), f16).run, [x])
    assert f"Gather 'gather3': {words(51, 50)}" in message


def test_an_index_that_another_gather_gives(target):
    net = Net()
    rows = net.Gather(np.int64([0, 77, 2]), net.input(np.int64([0, 2])))
    runner = target.runner(net.model(net.Gather(TABLE, rows)))
    assert words(77, 50) in refusal(ingot.InputError, runner.run, [np.int64([0, 1])])
    assert words(-4, 3) in refusal(ingot.InputError, runner.run, [np.int64([-4, 2])])


@pytest.mark.parametrize("op", ["GatherND", "ScatterND"])
def test_the_bound_is_that_of_the_index_s_own_axis(target, op):
    net = Net()
    updates = [np.float32([1, 2])] * (op == "ScatterND")
    y = net.node(op, net.input(TABLE), net.input(np.int64([[0, 0], [1, 1]])), *updates)
    run = target.runner(net.model(y)).run
    assert words(9, 8) in refusal(ingot.InputError, run, [TABLE, np.int64([[9, 0], [1, 9]])])
    assert words(-51, 50) in refusal(ingot.InputError, run, [TABLE, np.int64([[9, 0], [-51, 1]])])


def test_an_index_before_and_after_a_data_dependent_shape(target):
    net = Net()
    shape = net.Gather(np.int64([2, 1, 4]), net.input(np.int64([0, 1])))
    rows = net.Reshape(net.input(np.int64([3, 4])), shape)
    run = target.runner(net.model(net.Gather(TABLE, rows))).run
    assert words(5, 3) in refusal(ingot.InputError, run, [np.int64([0, 5]), np.int64([3, 4])])
    assert words(60, 50) in refusal(ingot.InputError, run, [np.int64([0, 1]), np.int64([3, 60])])


def test_a_submitted_run(target):
    net = Net()
    runner = target.runner(net.model(net.Gather(TABLE, net.input(np.int32([0, 0])))))
    runner.submit([np.int32([1, 99])])
    assert words(99, 50) in refusal(ingot.InputError, runner.wait)


def test_a_constant_index(cpu):
    net = Net()
    rows = net.Gather(normal(1000, 2), np.arange(1, 1001))
    model = net.model(net.Add(net.input(normal(1000, 2)), net.Relu(rows)))
    assert words(1000, 1000) in refusal(ingot.ModelError, cpu.runner, model)


def test_finding_the_value_leaves_a_linked_input_alone(target):
    net, counts = Net(), np.zeros(4, np.float32)
    state, at = net.input(counts), net.input(np.int64([0]))
    added = net.ScatterElements(state, at, np.float32([1]), reduction="add")
    runner = target.runner(net.model(added))
    runner.link(0, 0)
    runner.run({"x1": np.int64([2])})
    assert words(4, 4) in refusal(ingot.InputError, runner.run, {"x1": np.int64([4])})
    (total,) = runner.run({"x1": np.int64([2])}, outputs=[0])
    assert_agrees(total, np.float32([0, 0, 2, 0]))


def test_the_command_gives_them_too(ingot):
    net = Net()
    model = ingot.save("m.onnx", net.model(net.Gather(TABLE, net.input(np.int64([0])))))
    assert words(50, 50) in ingot.refusal("run", model, "-i", ingot.save("i.npy", np.int64([50])))


def test_an_index_in_a_device_tensor(target):
    net, rows = Net(), np.arange(64) % 50
    runner = target.runner(net.model(net.Gather(np.arange(100, 150), net.input(rows))))
    rows[9] = 70
    tensor = ingot.tensor(rows, open_device(target.device, target.limits))
    assert words(70, 50) in refusal(ingot.InputError, runner.run, [tensor])
    # The output now replaces the indices, with numbers that were never used as one.
    runner.bind_output(0, tensor)
    message = refusal(ingot.InputError, runner.run, [tensor], ())
    assert words(70, 50) in message or "an index is out of range" in message
