"""The Python package: building graphs. The C calls have their own tests, so these check that each
argument and option arrives."""

import pickle
import re

import ingot
import numpy as np
import pytest
from checkout import ROOT
from support import Net, assert_agrees, normal, reference

X, W, C = normal(1, 4, 6, 5), normal(4, 2, 3, 3), normal(4)
ROW, INDICES = normal(5), np.array([2, 0, 2])
NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def by_onnx_runtime(op, *operands, **attributes):
    net = Net(opset=23)
    result = net.node(op, net.input(operands[0]), *operands[1:], **attributes)
    return reference(net.model(result), net.feeds)[0]


def changed(x, indices, values):
    x = x.copy()
    x[indices] = values
    return x


# Each has what it builds from the value of X, and the answer or how ONNX Runtime finds it.
CASES = {
    "matmul": (lambda g, x: g.matmul(x, x, adj_lhs=True, m0=2), X.swapaxes(2, 3) @ X),
    "operators": (lambda g, x: -(2 - ROW * x / 3 + x**2) @ ROW, -(2 - ROW * X / 3 + X**2) @ ROW),
    "extremes": (lambda g, x: g.minimum(g.maximum(x, 0), ROW), np.minimum(np.maximum(X, 0), ROW)),
    "attention": (
        lambda g, x: g.attention(x, x, x, scale=0.25, softcap=3, is_causal=True),
        ("Attention", X, X, X, dict(scale=0.25, softcap=3.0, is_causal=1)),
    ),
    "conv2d": (
        lambda g, x: g.conv2d(x, W, C, strides=(2, 1), padding=(1, 0, 2, 1), groups=2),
        ("Conv", X, W, C, dict(strides=[2, 1], pads=[1, 0, 2, 1], group=2)),
    ),
    "depthwise_conv2d": (
        lambda g, x: g.depthwise_conv2d(x, W[:, :1], padding=(2, 1), dilations=2),
        ("Conv", X, W[:, :1], dict(pads=[2, 1, 2, 1], dilations=[2, 2], group=4)),
    ),
    "pool2d": (
        lambda g, x: g.pool2d("average", x, 3, strides=2, padding=1, counts_padding=True),
        (
            "AveragePool",
            X,
            dict(kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=1),
        ),
    ),
    "channels last": (
        lambda g, x: g.transpose(g.pool2d("max", g.transpose(x, NHWC), layout="nhwc"), NCHW),
        X.max((2, 3), keepdims=True),
    ),
    "resize2d": (
        lambda g, x: g.resize2d(x, 9, 7, interpolation="linear", sampling="corners"),
        (
            "Resize",
            X,
            None,
            None,
            [1, 4, 9, 7],
            dict(mode="linear", coordinate_transformation_mode="align_corners"),
        ),
    ),
    "softmax": (
        lambda g, x: g.softmax(x, 1, beta=2, log=True),
        ("LogSoftmax", 2 * X, dict(axis=1)),
    ),
    "layer_norm": (
        lambda g, x: g.layer_norm(x, ROW, -ROW, epsilon=0.5),
        ("LayerNormalization", X, ROW, -ROW, dict(epsilon=0.5)),
    ),
    "rms_norm": (
        lambda g, x: g.rms_norm(x, ROW),
        X / np.sqrt((X * X).mean(3, keepdims=True) + 1e-5) * ROW,
    ),
    "group_norm": (
        lambda g, x: g.group_norm(x, C, -C, groups=0),
        ("InstanceNormalization", X, C, -C, {}),
    ),
    "batch_norm": (
        lambda g, x: g.batch_norm(x, C, -C, 2 * C, C * C),
        ("BatchNormalization", X, C, -C, 2 * C, C * C, {}),
    ),
    "activation": (lambda g, x: g.activation("elu", x, alpha=0.5), ("Elu", X, dict(alpha=0.5))),
    "last activation": (lambda g, x: g.activation("mish", x), X * np.tanh(np.log1p(np.exp(X)))),
    "clamp and cast": (
        lambda g, x: g.cast(g.clamp(x * 9, high=4), "int8"),
        np.minimum(X * 9, 4).astype("int8"),
    ),
    "reshape": (lambda g, x: g.reshape(x, (-1, 3)), X.reshape(-1, 3)),
    "gather": (lambda g, x: g.gather(x, [[-1, 0]], 2), np.take(X, [[-1, 0]], 2)),
    "index_select": (lambda g, x: g.index_select(x, INDICES, 3), X[..., INDICES]),
    "gather_elements": (lambda g, x: g.gather_elements(x, X.argsort(2), 2), np.sort(X, 2)),
    "embedding": (
        lambda g, x: g.embedding(g.reshape(x, (-1, 5)), INDICES, zeros_at=2),
        changed(X[0, 0, INDICES], INDICES == 2, 0),
    ),
    "index": (lambda g, x: g.index(x, [None, INDICES, [1]]), X[:, INDICES, [1]]),
    "index_put": (
        lambda g, x: g.index_put(x, [None, [3]], 2, combining="mul"),
        changed(X, np.s_[:, 3], 2 * X[:, 3]),
    ),
    "scatter": (
        lambda g, x: g.scatter(x, X.argsort(3), x, 3, combining="max"),
        ("ScatterElements", X, X.argsort(3), X, dict(axis=3, reduction="max")),
    ),
    "slice_scatter": (
        lambda g, x: g.slice_scatter(x, -X[:, 1::2], 1, 1, 9, 2),
        changed(X, np.s_[:, 1::2], -X[:, 1::2]),
    ),
    "select_scatter": (
        lambda g, x: g.select_scatter(x, X[:, 0], 1, 2),
        changed(X, np.s_[:, 2], X[:, 0]),
    ),
    "cumsum": (lambda g, x: g.cumsum(x, 2), X.cumsum(2)),
    "sort": (lambda g, x: g.sort(x, descending=True, count=2)[1], (-X).argsort()[..., :2]),
    "nonzero": (lambda g, x: g.nonzero(g.relu(x), 7)[0], np.argwhere(X > 0)[:7]),
    "onnx": (lambda g, x: g.onnx("Split", x, [1, 3], axis=1, results=2)[1], X[:, 1:]),
    "onnx text": (lambda g, x: g.onnx("Einsum", x, equation="abcd->db"), X.sum((0, 2)).T),
    "onnx lists": (
        lambda g, x: g.onnx("ReduceMax", x, axes=[1, 3], opset=13),
        X.max((1, 3), keepdims=True),
    ),
    "onnx floats": (lambda g, x: g.onnx("LeakyRelu", x, alpha=0.5), np.maximum(X, X / 2)),
    "onnx tensor": (lambda g, x: x + g.onnx("Constant", value=ROW), X + ROW),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    build, expected = CASES[name]
    if isinstance(expected, tuple):
        expected = by_onnx_runtime(*expected[:-1], **expected[-1])
    graph = ingot.Graph("cpu")
    result = build(graph, graph.input("x", X.shape))
    graph.output(result)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    model = graph.compile()
    assert_agrees(model(X), expected)
    assert_agrees(pickle.loads(pickle.dumps(model))(X), expected)


def test_every_call_of_the_header_is_there():
    header = ROOT / "include" / "ingot" / "graph.h"
    names = re.findall(r"^INGOT_API ingot_op ingot_op_(\w+)", header.read_text(), re.MULTILINE)
    assert {name for name in names if not hasattr(ingot.Graph, name)} == {"binary", "scatter_add"}


def test_questions_and_the_one_kernel_promise(device_id):
    graph, w = ingot.Graph(device_id, one_kernel=True), normal(8, 8)
    y = graph.input("x", (8, 8)) @ w
    assert graph.fuses.relu(y)
    assert graph.supports.matmul(y, w)
    assert "would not fuse" in graph.fuses.matmul(y, w).reason
    assert not graph.supports.matmul(y, normal(7, 8))
    with pytest.raises(ingot.NotFusedError):
        y @ w
    graph.output(graph.relu(y), "y")
    model = graph.compile()
    del graph, y
    assert_agrees(model.run({"x": w})["y"], np.maximum(w @ w, 0))
    assert model.runner().plan([w]).dispatches == 1


BAD_CALLS = [
    (ingot.UsageError, "graph", lambda g, x: x + ingot.Graph("cpu").input("x", (1,))),
    (ingot.UsageError, "'x' already", lambda g, x: g.input("x", (1,))),
    (ingot.UsageError, "one of nchw, nhwc", lambda g, x: g.conv2d(x, W, layout="chw")),
    (ingot.UsageError, "epsilon cannot be 0", lambda g, x: g.layer_norm(x, epsilon=0)),
    (ingot.UsageError, "attribute 'alpha'", lambda g, x: g.onnx("Elu", x, alpha=None)),
    (ingot.ModelError, "no output", lambda g, x: g.compile()),
    (ingot.UnsupportedError, "Levitate", lambda g, x: g.onnx("Levitate", x)),
    (ValueError, "strides takes 2 integers", lambda g, x: g.conv2d(x, W, strides=(1, 1, 1))),
    (ValueError, "rank of 17", lambda g, x: g.input("y", (1,) * 17)),
    (ValueError, "cannot be -1", lambda g, x: g.onnx("Split", x, results=-1)),
    (OverflowError, "integer", lambda g, x: g.softmax(x, 2**40)),
    (TypeError, "integer", lambda g, x: g.reshape(x, (1.5, -1))),
]


@pytest.mark.parametrize(("exception", "message", "call"), BAD_CALLS)
def test_a_bad_call_leaves_the_graph_usable(exception, message, call):
    graph = ingot.Graph("cpu")
    x = graph.input("x", X.shape)
    with pytest.raises(exception, match=message):
        call(graph, x)
    graph.output(x * graph.constant(2, np.float32))
    assert_agrees(graph.compile()(X), X * 2)
