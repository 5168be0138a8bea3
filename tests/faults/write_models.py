"""Writes the ONNX models in models/, which the C programs here load: python write_models.py"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from support import Net

FOLDER = Path(__file__).parent / "models"
RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.integers(-3, 4, shape).astype(np.float32)


def layer():
    """A dynamic batch, and weights in a file of their own that f16 would round to float16."""
    net = Net()
    x = net.input(weights(1, 16), ["batch", 16])
    return net.model(net.Relu(net.Add(net.MatMul(x, weights(16, 16)), weights(16))))


def steps():
    """A determinant on the host, a checked index, and a shape that depends on the data."""
    net = Net()
    x = net.Neg(net.input(weights(2, 2, 2), ["batch", 2, 2]))
    picked = net.Gather(net.Det(x), net.input(np.int64([0, 1])))
    count = net.Add(net.ReduceSum(net.input(np.int64([1, 1])), keepdims=1), np.int64(1))
    return net.model(net.Expand(net.Unsqueeze(picked, np.int64([1])), count))


def cache():
    """Rows join a growing cache, and a total that is replaced whole is kept beside it."""

    def value(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes = [
        helper.make_node("Concat", ["past.rows", "x"], ["present.rows"], axis=0),
        helper.make_node("ReduceSum", ["present.rows"], ["y"]),
        helper.make_node("Add", ["past.total", "y"], ["present.total"]),
    ]
    inputs = [value("x", "new", 4), value("past.rows", "past", 4), value("past.total", 1, 1)]
    outputs = [value("y", 1, 1), value("present.rows", "all", 4), value("present.total", 1, 1)]
    graph = helper.make_graph(nodes, "test", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


if __name__ == "__main__":
    (FOLDER / "layer.data").unlink(missing_ok=True)
    onnx.save(layer(), FOLDER / "layer.onnx", save_as_external_data=True, location="layer.data")
    onnx.save(steps(), FOLDER / "steps.onnx")
    onnx.save(cache(), FOLDER / "cache.onnx")
