"""Graphs with dynamic dimensions: compiled once, and run at several sizes against NumPy."""

import ingot
import numpy as np
import pytest
from support import Net, assert_agrees, normal, reference, refusal

W = normal(8, 8)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def compiled(graph, *outputs):
    for output in outputs:
        graph.output(output)
    return graph.compile()


def test_masked_attention_at_many_sizes(opened):
    graph = ingot.Graph(opened)
    x = graph.input("x", ("batch", "length", 8))
    mask = graph.input("mask", ("batch", 1, "length", 1))
    heads = graph.transpose(graph.reshape(x @ W, (*x.shape[:2], 2, 4)), (0, 2, 1, 3))
    attended = graph.transpose(graph.attention(heads, heads, heads, mask), (0, 2, 1, 3))
    y = graph.reshape(attended, (*attended.shape[:2], 8)) + x
    assert (heads.shape, y.shape) == (("batch", 2, "length", 4), ("batch", "length", 8))
    model = compiled(graph, y)
    assert model.inputs[0].shape == model.outputs[0].shape == ("batch", "length", 8)
    for batch, length in (2, 5), (1, 1), (0, 3), (3, 0), (24, 40), (1, 67):
        a = normal(batch, length, 8)
        h = (a @ W).reshape(batch, length, 2, 4).transpose(0, 2, 1, 3)
        mixed = softmax(h @ h.transpose(0, 1, 3, 2) / 2) @ h
        expected = mixed.transpose(0, 2, 1, 3).reshape(a.shape) + a
        assert_agrees(model(a, normal(batch, 1, length, 1)), expected)


@pytest.mark.parametrize("pooling", ["max", "average"])
def test_pictures_of_any_size(opened, pooling):
    graph, filters = ingot.Graph(opened), normal(4, 3, 3, 3)
    x = graph.input("x", ("batch", 3, "height", "width"))
    features = graph.group_norm(graph.conv2d(x, filters, strides=2), groups=2)
    whole = graph.pool2d(pooling, features, window=0)
    columns = graph.pool2d(pooling, features, window=(0, 2), strides=1)
    assert features.shape == ("batch", 4, None, None)
    assert (whole.shape, columns.shape) == (("batch", 4, 1, 1), ("batch", 4, 1, None))
    model = compiled(graph, whole, columns)
    reduce = np.max if pooling == "max" else np.mean
    for shape in (1, 3, 3, 5), (2, 3, 17, 12), (1, 3, 50, 61):
        net = Net()
        convolved = net.Conv(net.input(normal(*shape)), filters, strides=[2, 2])
        normed = net.GroupNormalization(
            convolved, np.ones(4, np.float32), np.zeros(4, np.float32), num_groups=2
        )
        (y,) = reference(net.model(normed), net.feeds)
        pairs = np.lib.stride_tricks.sliding_window_view(y, 2, axis=3)
        actual = model(normal(*shape))
        assert_agrees(actual[0], reduce(y, (2, 3), keepdims=True))
        assert_agrees(actual[1], reduce(pairs, (2, 4))[:, :, None])


def test_a_shape_is_read_when_the_model_runs():
    graph = ingot.Graph("cpu")
    x = graph.input("x", (None, "columns"))
    shape = graph.onnx("Shape", x)
    swapped = graph.onnx("Reshape", x, graph.gather(shape, [1, 0]))
    ramp = graph.onnx("Range", np.int64(0), graph.gather(shape, 1), np.int64(1))
    assert (shape.shape, swapped.shape, ramp.shape) == ((2,), ("columns", None), (None,))
    model = compiled(graph, shape, swapped, ramp)
    for a in normal(3, 5), normal(1, 2000):
        actual = model(a)
        assert actual[0].tolist() == list(a.shape)
        assert np.array_equal(actual[1], a.reshape(a.shape[::-1]))
        assert np.array_equal(actual[2], np.arange(a.shape[1]))


def test_an_extent_that_stops_growing_is_dynamic():
    graph = ingot.Graph("cpu")
    x = graph.input("x", ("length",))
    first = graph.onnx("Slice", x, np.int64([0]), np.int64([4]))
    assert first.shape == (None,)
    assert compiled(graph, first)(np.float32([1, 2])).tolist() == [1, 2]


def test_examples_relate_dimensions():
    def build(**examples):
        graph = ingot.Graph("cpu")
        past, new, mask = (graph.input(n, (n, 2), example=examples.get(n)) for n in "abc")
        total = graph.onnx("Concat", past, new, axis=0) * mask
        assert total.shape == (None, 2)
        return compiled(graph, total)

    assert "example sizes" in refusal(ingot.ModelError, build)
    model = build(a=(5, 2), b=(2, 2), c=(7, 2))
    a, b, c = normal(0, 2), normal(3, 2), normal(3, 2, seed=1)
    assert_agrees(model(a, b, c), b * c)
    assert "broadcast" in refusal(ingot.Error, model, b, b, c)


def test_the_questions_are_answered(opened):
    graph = ingot.Graph(opened)
    y = graph.input("x", (None, 8)) @ W
    assert graph.fuses.relu(y) and graph.supports.matmul(y, W)
    assert not graph.fuses.matmul(y, W)
    assert not graph.supports.matmul(y, W[:5])


def test_a_package_keeps_the_dynamic_dimensions(tmp_path):
    graph = ingot.Graph("cpu")
    x = graph.input("x", ("rows", "columns", 8))
    compiled(graph, graph.reshape(x @ W, ("rows", -1))).save(tmp_path / "graph.ingot")
    a = normal(3, 2, 8)
    assert_agrees(ingot.load(tmp_path / "graph.ingot", "cpu")(a), (a @ W).reshape(3, -1))


def picture(graph, *shape):
    return graph.input(None, shape)


REFUSALS = {
    "but was 24 before": lambda g: g.input(None, ("other", "rows"), example=(2, 5)),
    "must be from 1": lambda g: g.input(None, (None,), example=(0,)),
    "does not have the shape [-1, 4]": lambda g: g.input(None, (None, 4), example=(2, 5)),
    "channels is dynamic": lambda g: g.group_norm(picture(g, 1, None, 4, 4), groups=0),
    "must be fixed": lambda g: g.depthwise_conv2d(picture(g, 1, None, 4, 4), normal(16, 1, 1, 1)),
    "no padding": lambda g: g.pool2d("max", picture(g, 1, 2, None, 4), window=0, padding=1),
    "is not the dynamic dimension": lambda g: g.reshape(picture(g, "rows", 4), (4, "rows")),
    "has no such axis": lambda g: g.reshape(picture(g, None), (1, -2)),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals_leave_the_graph_as_it_was(words):
    graph = ingot.Graph("cpu")
    graph.input("x", ("rows",))
    assert words in refusal(ingot.Error, REFUSALS[words], graph)
    assert graph.input("y", ("other",), example=(9,)).shape == ("other",)


def test_an_example_has_the_input_s_rank():
    with pytest.raises(ValueError, match="the example has 1 axes"):
        ingot.Graph("cpu").input(None, (None, 4), example=(2,))


def test_one_kernel_needs_fixed_shapes():
    graph = ingot.Graph("cpu", one_kernel=True)
    assert "fixed shapes" in refusal(ingot.UnsupportedError, graph.input, "x", (None,))
