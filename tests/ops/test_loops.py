"""What ends a Loop that has no condition input, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import Net, assert_agrees, reference

f32, i64 = np.float32, np.int64


def body(nodes, *results):
    """Takes i, c and v, and gives go and then the float results."""
    info = helper.make_tensor_value_info
    inputs = [info("i", TensorProto.INT64, []), info("c", TensorProto.BOOL, [])]
    inputs.append(info("v", TensorProto.FLOAT, [2]))
    outputs = [info("go", TensorProto.BOOL, [])]
    outputs += [info(name, TensorProto.FLOAT, [2]) for name in results]
    return helper.make_graph(nodes, "body", inputs, outputs)


def halving(net):
    """As ONNX Script writes `v = v / 2; if max(v) < 1: break`. It also gathers each v."""
    nodes = [
        helper.make_node("Mul", ["v", net.operand(f32(0.5))], ["w"]),
        helper.make_node("ReduceMax", ["w"], ["top"], keepdims=0),
        helper.make_node("GreaterOrEqual", ["top", net.operand(f32(1))], ["go"]),
        helper.make_node("Identity", ["w"], ["step"]),
    ]
    return body(nodes, "w", "step")


@pytest.mark.parametrize("trip_count", [i64(10), i64(2), i64(2**62), None])
def test_a_break_that_depends_on_the_input(target, trip_count):
    net = Net()
    model = net.model(
        *net.Loop(trip_count, None, net.input(f32([6, 3])), body=halving(net), outputs=2)
    )
    runner = target.runner(model)
    for x in f32([[6, 3], [0.5, 1], [3, 100], [6, 3]]):
        for actual, expected in zip(runner.run([x]), reference(model, {"x0": x}), strict=True):
            assert_agrees(actual, expected)


@pytest.mark.parametrize("trip_count", [i64(10), i64(2**62), None])
def test_a_break_on_the_counter(target, trip_count):
    net = Net()
    nodes = [
        helper.make_node("Add", ["v", "v"], ["w"]),
        helper.make_node("Less", ["i", net.operand(i64(2))], ["go"]),
    ]
    model = net.model(net.Loop(trip_count, None, net.input(f32([6, 3])), body=body(nodes, "w")))
    (y,) = target.run(model, net.feeds)
    assert_agrees(y, f32([48, 24]))
    assert_agrees(y, reference(model, net.feeds)[0])
