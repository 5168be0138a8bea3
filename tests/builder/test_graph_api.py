"""graph.h's handles, lifetimes and refusals, and its example."""

import ctypes as c
import math
import subprocess

import c_api
import ingot
import numpy as np
import pytest
from checkout import ROOT
from command_line import Shell
from graph_support import check, graph_on, noise, op
from support import CPU, assert_agrees


def value_of_released_graph():
    value = graph_on(CPU).feed(noise(4, 6))
    c_api.release(value.graph._handle)
    return value


def forged():
    return c_api.Op((c.c_uint64 * 16)(*range(16)))


def with_attribute(x, *fields):
    Attribute = c_api.struct(name=c.c_char_p, kind=c.c_int, data=c.c_void_p, count=c.c_size_t)
    Options = c_api.struct(
        size=c.c_size_t,
        attributes=c.POINTER(Attribute),
        count=c.c_size_t,
        result_count=c.c_size_t,
        opset=c.c_int,
    )
    options = Options(c.sizeof(Options), c.pointer(Attribute(*fields)), 1)
    return c_api.op("onnx", "Elu", c.pointer(c_api.as_argument(x)), 1, c.pointer(options))


def unknown_value(x, id):
    return ingot.Value(x.graph, id, ingot.ValueInfo("", x.dtype, x.shape))


def image(g, channels=3):
    return g.constant(noise(1, channels, 4, 4))


VECTOR_SIDES = "but must be 1, 2, 3, 4, 8 or 16, or 0 for automatic"
# Each makes an operator from a graph and its float32 [4, 6] input.
BAD_OPERATORS = {
    "matmul: lhs is null": lambda g, x: op.matmul(None, x),
    "rhs is not a value of this graph": lambda g, x: op.matmul(x, value_of_released_graph()),
    "the bias is not a value of": lambda g, x: op.conv2d(
        image(g), image(g), unknown_value(x, x._id + 99)
    ),
    "operand 1 is not a value of": lambda g, x: op.onnx("Add", x, unknown_value(x, 1)),
    "not made by an ingot_op_ call": lambda g, x: forged(),
    "shapes [4, 6] and [4, 6] cannot be multiplied": lambda g, x: op.matmul(x, x),
    "shapes [6, 4] and [6, 4] cannot": lambda g, x: op.matmul(x, x, adj_lhs=True, adj_rhs=True),
    "float32 and float16": lambda g, x: op.matmul(x, g.constant(noise(6, 2, dtype=np.float16))),
    "an operand that is transposed": lambda g, x: op.matmul(x, g.constant(noise(6)), adj_rhs=True),
    "m0 is -1, but must be from 1 to 16": lambda g, x: op.matmul(x, x, adj_rhs=True, m0=-1),
    "m0 is 17, but must be from 1 to 16": lambda g, x: op.matmul(x, x, adj_rhs=True, m0=17),
    f"n0 is 11, {VECTOR_SIDES}": lambda g, x: op.matmul(x, x, adj_rhs=True, m0=3, n0=11, k0=1),
    f"n0 is 7, {VECTOR_SIDES}": lambda g, x: op.matmul(x, x, adj_rhs=True, m0=3, n0=7, k0=1),
    f"k0 is 12, {VECTOR_SIDES}": lambda g, x: op.matmul(x, x, adj_rhs=True, m0=3, n0=3, k0=12),
    f"k0 is 6, {VECTOR_SIDES}": lambda g, x: op.matmul(x, x, adj_rhs=True, m0=3, n0=3, k0=6),
    "`size` is 0": lambda g, x: c_api.op("matmul", x, x, (c.c_size_t * 8)()),
    "int32": lambda g, x: op.softmax(g.constant(np.int32([1, 2])), 0),
    "unknown type number 99": lambda g, x: op.unchecked("cast", x, 99),
    "shape [4, 6], but must have 4 axes": lambda g, x: op.conv2d(x, x),
    "the input has 3 channels": lambda g, x: op.conv2d(image(g), image(g, 2)),
    "strides is [-1, 1]": lambda g, x: op.conv2d(image(g), image(g), strides=(-1, 1)),
    "groups is 2, but must be 0": lambda g, x: op.unchecked(
        "depthwise_conv2d", image(g), image(g), None, groups=2
    ),
    "the layout is 2": lambda g, x: op.unchecked("pool2d", 1, image(g), layout=2),
    "the pooling is 0": lambda g, x: op.unchecked("pool2d", 0, image(g)),
    "the sampling is 3": lambda g, x: op.unchecked("resize2d", image(g), 2, 2, sampling=3),
    "negative": lambda g, x: op.resize2d(image(g), -2, 2),
    "the arithmetic is 8": lambda g, x: op.unchecked("binary", 8, x, x),
    "do not broadcast": lambda g, x: op.add(x, image(g)),
    "the activation is 12": lambda g, x: op.unchecked("activation", 12, x),
    "alpha is 2, but only": lambda g, x: op.activation("relu", x, alpha=2),
    "the bounds are 1 and 0": lambda g, x: op.clamp(x, 1, 0),
    "the bounds are nan and 0": lambda g, x: op.clamp(x, math.nan, 0),
    "epsilon is -1": lambda g, x: op.rms_norm(x, axis=1, epsilon=-1),
    "the mean is null": lambda g, x: op.batch_norm(x, None, None, None, None),
    "axis 2": lambda g, x: op.softmax(x, 2),
    "cannot be reshaped to [5, -1]": lambda g, x: op.reshape(x, [5, -1]),
    "the rank is 17": lambda g, x: op.reshape(x, [1] * 17),
    "the permutation is null": lambda g, x: c_api.op("transpose", x, 2, None),
    "index 9 is out of range": lambda g, x: op.gather(image(g), g.constant([9]), 0),
    "unsupported operators: Teleport": lambda g, x: op.onnx("Teleport", x),
    "opset 99 is not supported": lambda g, x: op.onnx("Relu", x, opset=99),
    "it has 2 input(s)": lambda g, x: op.onnx("Relu", x, x),
    "it has 2 outputs": lambda g, x: op.onnx("Relu", x, results=2),
    "no attribute 'slope'": lambda g, x: op.onnx("Relu", x, slope=1.0),
    "'alpha' is an integer": lambda g, x: op.onnx("Elu", x, alpha=1),
    "attribute 'alpha' is null": lambda g, x: with_attribute(x, b"alpha", 5),
    "kind of attribute 'alpha' is 0": lambda g, x: with_attribute(x, b"alpha"),
    "an attribute's name is null": lambda g, x: with_attribute(x),
    "the operator's name is null": lambda g, x: c_api.op("onnx", None, None, None, None),
    "2 operands is null": lambda g, x: c_api.op("onnx", "Add", None, 2, None),
    "softcap is -1": lambda g, x: op.attention(image(g), image(g), image(g), softcap=-1),
    "the list of indices is null": lambda g, x: c_api.op("index", x, None, 1),
    "the condition is float32": lambda g, x: op.onnx("Where", x, x, x),
    "out of range for an empty axis": lambda g, x: op.gather(
        g.feed(noise(0)), g.feed(np.int64([0])), 0
    ),
    "a shape would depend on": lambda g, x: op.onnx("Reshape", x, g.feed(np.int64([24]))),
}


def assert_usable(graph, x):
    y = graph.activation("relu", x)
    assert y.name == "activation_0"
    assert check(graph, (y, np.maximum(graph.feeds[0], 0)))._last_plan.dispatches == 1


def questions(graph, operator):
    if not isinstance(operator, c_api.Op):
        return graph.check_support, graph.check_fusion, graph.apply
    return (
        lambda x: c_api.call("graph_check_support", graph, x),
        lambda x: c_api.call("graph_check_fusion", graph, x),
        lambda x: c_api.result("graph_add", graph, x),
    )


@pytest.mark.parametrize("cause", BAD_OPERATORS)
def test_every_question_refuses_a_bad_operator(cause):
    graph = graph_on(CPU)
    x = graph.feed(noise(4, 6))
    operator = BAD_OPERATORS[cause](graph, x)
    for question in questions(graph, operator):
        with pytest.raises(ingot.Error) as refused:
            question(operator)
        assert cause in str(refused.value)
        assert not isinstance(refused.value, ingot.NotFusedError)
    assert_usable(graph, x)


def test_a_typed_call_takes_no_sequence():
    graph = graph_on(CPU)
    sequence = graph.onnx("SequenceConstruct", graph.feed(noise(4)))
    with pytest.raises(ingot.Error, match="the input is a sequence, but must be a tensor"):
        graph.softmax(sequence, 0)


BAD_CALLS = {
    "the graph has no output": lambda g: g.runner(),
    "the output is null": lambda g: g.output(None),
    "the output is not a value of this graph": lambda g: g.output(value_of_released_graph()),
    "an input named 'input_0' already": lambda g: g.input("input_0", [1]),
    "unknown type number 0": lambda g: c_api.result(
        "graph_input", g, None, 0, 1, (c.c_int64 * 1)(1)
    ),
    "negative extent": lambda g: g.input(None, [2, -2]),
    "has rank 2 and no shape": lambda g: c_api.call(
        "graph_input", g, None, 1, 2, None, c.byref(c.c_uint64())
    ),
    "rank 17": lambda g: c_api.result("graph_input", g, None, 1, 17, (c.c_int64 * 17)(*[1] * 17)),
    "past the limit": lambda g: g.input(None, [1 << 16] * 2),
    "15 bytes of data, but float32 [4] takes 16": lambda g: c_api.result(
        "graph_constant", g, c_api.host_tensor(noise(4), bytes=15)
    ),
    "`results` is null": lambda g: c_api.call("graph_add", g, forged(), None),
    "`tensor` is null": lambda g: c_api.call("graph_constant", g, None, c.byref(c.c_uint64())),
    "`value` is null": lambda g: c_api.call("graph_input", g, None, 1, 0, None, None),
    "`program` is null": lambda g: c_api.call("graph_compile", g, None),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_bad_call_leaves_the_graph_usable(cause):
    graph = graph_on(CPU)
    x = graph.feed(noise(4, 6))
    with pytest.raises(ingot.Error) as refused:
        BAD_CALLS[cause](graph)
    assert cause in str(refused.value)
    assert_usable(graph, x)


def test_null_handles():
    pointer, value = c.byref(c.c_void_p()), 0
    calls = {
        "input": (None, 1, 0, None, pointer),
        "constant": (pointer, pointer),
        "output": (None, value),
    }
    calls |= {"check_support": (forged(),), "check_fusion": (forged(),), "add": (forged(), pointer)}
    calls |= {"compile": (pointer,), "to_model": (pointer,), "create": (None, pointer)}
    for name, args in calls.items():
        with pytest.raises(ingot.Error, match=r"`(graph|device)` is null"):
            c_api.call(f"graph_{name}", None, *args)
    c_api.LIBRARY.ingot_graph_release(None)
    with pytest.raises(ingot.Error, match="unknown compile options"):
        graph_on(CPU, flags=1 << 30)


def test_graphs_tell_their_values_apart():
    graphs = [graph_on(CPU) for _ in range(2)]
    values = [graph.feed(noise(3)) for graph in graphs]
    assert (values[0].dtype, values[0].shape) == (np.float32, (3,))
    describe = c_api.LIBRARY.ingot_graph_describe
    describe.restype = c.c_void_p
    assert describe(*map(c_api.as_argument, (graphs[0], values[1]))) is None
    assert describe(*map(c_api.as_argument, (graphs[0], 0))) is None
    with pytest.raises(ingot.Error, match="another graph's"):
        graphs[0].add(*values)


def test_float64_is_supported_only_on_the_cpu(target):
    graph = graph_on(target)
    x = graph.feed(noise(4, 6))
    if target.device == "cpu":
        graph.check_support(op.cast(x, np.float64))
        return
    for question in graph.check_support, graph.apply:
        with pytest.raises(ingot.Error, match="no kernels for float64") as refused:
            question(op.cast(x, np.float64))
        assert isinstance(refused.value, ingot.UnsupportedError)
    assert_usable(graph, x)


def test_programs_outlive_their_graph_and_its_data(target):
    graph, x, w = graph_on(target), noise(5, 40), noise(40, 8)
    expected = x @ w
    y = graph.matmul(graph.feed(x, "x"), graph.constant(w))
    w[:] = 0
    graph.output(y, "y")
    model = graph.compile()._handle
    graph.output(graph.activation("relu", y))
    with pytest.raises(ingot.Error, match="an output named 'y' already"):
        graph.output(y, "y")
    grown = graph.compile()
    del graph, y
    assert [output.name for output in grown.outputs] == ["y", "output_1"]
    assert_agrees(grown.run({"x": x})[1], np.maximum(expected, 0))
    (actual,) = CPU.run(model, [x])
    assert_agrees(actual, expected)


def test_a_graph_compiles_straight_to_a_program(target):
    """The package goes by way of ingot_graph_to_model instead."""
    graph, x, w = graph_on(target), noise(5, 40), noise(40, 8)
    graph.output(graph.matmul(graph.feed(x), w))
    model = graph.compile()
    model._program = c_api.create("program", "graph_compile", graph)
    del graph
    assert_agrees(model(x), x @ w)


def test_outputs_may_be_inputs_constants_repeats_or_empty():
    graph, x, w, empty = graph_on(CPU), noise(3), noise(4), noise(0, 3)
    value, unused = graph.feed(x), graph.feed(w)
    graph.activation("tanh", unused)
    nothing = graph.add(graph.feed(empty), value)
    runner = check(graph, (value, x), (graph.constant(w), w), (value, x), (nothing, empty))
    assert runner._last_plan.dispatches == 0


def test_intermediates_get_no_memory():
    graph, x = graph_on(CPU), noise(64, 64)
    y = graph.matmul(value := graph.feed(x), value)
    z = graph.activation("tanh", y)
    runner = check(graph, (z, np.tanh(x @ x)))
    (kernel,) = runner._last_plan.kernels
    assert kernel.node_names == [y.name, z.name]
    assert runner._last_plan.scratch_bytes == 0


def test_long_graph():
    """Work for each operator that grew with the graph would make this take minutes."""
    graph, count = graph_on(CPU), 10000
    y, one = graph.feed(np.int32([0, 5])), graph.constant(np.int32(1))
    for _ in range(count):
        y = graph.add(y, one)
    check(graph, (y, [count, count + 5]))


def test_example(tmp_path):
    assert len((ROOT / "examples" / "fused_matmul.c").read_text().splitlines()) < 60
    expected = np.maximum(np.array([[1, 2, 3], [4, 5, 6]]) @ [[1, 1], [0, 1], [-1, 1]] + [3, -9], 0)
    for device in "cpu", "vulkan":
        lines = Shell(tmp_path).start(device, program="fused_matmul").stdout.splitlines()
        np.testing.assert_array_equal(np.loadtxt(lines[:2]), expected)
        assert lines[2] == "1 kernel"
        assert "would not fuse" in lines[3]


@pytest.mark.parametrize("language", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]])
def test_header_is_standard(language):
    source = "#include <ingot/graph.h>\n"
    source += "ingot_op f(ingot_value x) { return ingot_op_conv2d(x, x, INGOT_NO_VALUE, NULL); }\n"
    flags = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{ROOT / 'include'}"]
    subprocess.run([*language, *flags, "-"], input=source, text=True, check=True)
