"""Operators whose meaning changed between opsets, and forms that only old exports hold.

ONNX Runtime runs little before opset 7, so most answers are the specification's, in NumPy.
"""

import ingot
import numpy as np
import pytest
from onnx import TensorProto, helper
from support import Net, assert_agrees, check

f32, i32, i64 = np.float32, np.int32, np.int64
rng = np.random.default_rng(0)
X = rng.standard_normal((2, 3, 4, 3)).astype(f32)
A, B, C, D = rng.uniform(0.5, 2, (4, 3)).astype(f32)


def per_channel(values):
    return values[:, None, None]


def batch_norm(mean, variance):
    return (X - per_channel(mean)) / per_channel(np.sqrt(variance + 1e-5)) * per_channel(
        A
    ) + per_channel(B)


def run(target, opset, op, inputs, outputs=1, **attributes):
    net = Net(opset)
    names = net.node(
        op, *(x if x is None else net.input(x) for x in inputs), outputs=outputs, **attributes
    )
    results = map(helper.make_empty_tensor_value_info, [names] if outputs == 1 else names)
    graph = helper.make_graph(net.nodes, "test", net.inputs, results)
    return target.run(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), net.feeds
    )


def case(opset, op, inputs, expected, **attributes):
    return pytest.param(opset, op, inputs, expected, attributes, id=f"{op}-{opset}")


CASES = [
    case(6, "Add", [X, A], X + per_channel(A), broadcast=1, axis=1),
    case(6, "Sub", [X, A], X - A, broadcast=1),
    case(1, "Mul", [X, f32([[2]])], 2 * X, broadcast=1, axis=3, consumed_inputs=[0, 0]),
    case(1, "Greater", [X, X[:, :, 0, 0]], X[:, :, :1, :1] < X, broadcast=1, axis=0),
    case(1, "Relu", [X], np.maximum(X, 0), consumed_inputs=[1]),
    case(1, "Selu", [f32([-100, 1])], f32([-1.6732 * 1.0507, 1.0507])),
    case(6, "PRelu", [X, A], np.where(X < 0, X * per_channel(A), X)),
    case(7, "PRelu", [X, A], np.where(X < 0, X * A, X)),
    case(1, "Cast", [f32([1.5, -2.5])], i32([1, -2]), to="INT32"),
    case(1, "Concat", [X, X], np.concatenate([X, X], 1)),
    case(1, "Reshape", [X], X.reshape(2, -1), shape=[0, -1]),
    case(1, "Pad", [A], np.pad(A, (1, 2), constant_values=7), paddings=[1, 2], value=7.0),
    case(1, "Tile", [X, f32(2), f32(1)], np.tile(X, (1, 2, 1, 1))),
    case(1, "Split", [X, f32([1, 3])], X[:, :, :1], axis=2, outputs=2),
    case(1, "Upsample", [X], X.repeat(2, 2).repeat(3, 3), height_scale=2.0, width_scale=3.0),
    case(1, "GlobalLpPool", [X], (abs(X) ** 1.5).sum((2, 3), keepdims=True) ** f32(1 / 1.5), p=1.5),
    case(6, "Gemm", [X[0, 0], X[1, 1, :3], A], X[0, 0] @ X[1, 1, :3] + A, broadcast=1),
    case(6, "Dropout", [X], X, is_test=1),
    case(6, "BatchNormalization", [X, A, B, C, D], batch_norm(C, D), is_test=1),
    case(6, "BatchNormalization", [X, A, B, C, D], batch_norm(X.mean((0, 2, 3)), X.var((0, 2, 3)))),
    case(9, "BatchNormalization", [X, A, B, C, D], batch_norm(C, D)),
    case(
        9,
        "BatchNormalization",
        [X, A, B, C, D],
        batch_norm(X.mean((0, 2, 3)), X.var((0, 2, 3))),
        outputs=5,
    ),
]


@pytest.mark.parametrize(("opset", "op", "inputs", "expected", "attributes"), CASES)
def test_each_opset_has_its_own_meaning(cpu, opset, op, inputs, expected, attributes):
    np.testing.assert_allclose(
        run(cpu, opset, op, inputs, **attributes)[0], expected, 1e-5, 1e-6, strict=True
    )


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": 0.5}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 0, 0, 0], "scale": [3, 1]}),
        ("DynamicSlice", [i64([1]), i64([-1]), i64([2])], {}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("LayerNormalization", [A, B], {}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", [], {"alpha": 0.5}),
    ],
)
def test_experimental_operators_agree_with_onnx_runtime(cpu, op, operands, attributes):
    net = Net(8)
    check(cpu, net, net.node(op, net.input(X), *operands, **attributes))


@pytest.mark.parametrize(
    ("attributes", "words"),
    [({}, "without 'broadcast'"), ({"broadcast": 1, "axis": 4}, "does not fit into shape")],
)
def test_old_operators_broadcast_only_as_asked(cpu, attributes, words):
    with pytest.raises(ingot.Error, match=words):
        run(cpu, 6, "Add", [X, A], **attributes)


def test_scan_8_walks_each_entry_for_its_own_length(cpu):
    total, item, new, shown = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "tins"
    )
    nodes = [helper.make_node("Add", ["t", "i"], ["n"]), helper.make_node("Neg", ["n"], ["s"])]
    body = helper.make_graph(nodes, "body", [total, item], [new, shown])
    items, starts = X[:, 0], X[:, 1, 0]
    finals, steps = run(
        cpu,
        8,
        "Scan",
        [i64([4, 2]), starts, items],
        2,
        body=body,
        num_scan_inputs=1,
        directions=[1],
    )
    for entry, length in enumerate([4, 2]):
        sums = starts[entry] + items[entry, :length][::-1].cumsum(0)
        assert_agrees(finals[entry], sums[-1])
        assert_agrees(steps[entry], np.pad(-sums, [(0, 4 - length), (0, 0)]))
