"""Operators of the application's own, from Python. tests/ops/test_custom_calls.c has C's."""

import concurrent.futures as futures
import gc
import pickle

import ingot
import numpy as np
import onnx
import pytest
from support import DTYPES, Net, assert_agrees, normal, open_device, read, refusal, settings

DOMAIN = "com.example"
TESTS_PER_DEVICE = {"vulkan": 5, "opencl": 2, "metal": 1, "cuda": 2}


def source(net, *outputs):
    """The outputs' types are left out, since ONNX cannot infer them."""
    results = map(onnx.helper.make_empty_tensor_value_info, outputs)
    graph = onnx.helper.make_graph(net.nodes, "test", net.inputs, results, net.initializers)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid(DOMAIN, 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def load(target, model, *ops, f16=False):
    device = open_device(target.device, target.limits)
    return ingot.Model(read(model, custom_ops=ops), settings(device, f16, target.flags))


def one_node(op, *arrays, outputs=1, **attributes):
    net = Net()
    results = net.node(
        op.name, *map(net.input, arrays), outputs=outputs, domain=DOMAIN, **attributes
    )
    model = source(net, *([results] if outputs == 1 else results))
    return ingot.load(model, "cpu", custom_ops=[op])


def layers(name, rows="N", **attributes):
    """The custom node lies between two matmuls."""
    net = Net()
    hidden = net.MatMul(net.input(X, [rows, 16]), W)
    return source(net, net.MatMul(net.node(name, hidden, domain=DOMAIN, **attributes), W))


def build_swish(graph, x, beta=1.0):
    return x * graph.onnx("Sigmoid", x * beta)


def swish(x, beta=1.0):
    return x / (1 + np.exp(-np.float32(beta) * x))


def sort_rows(x):
    return np.sort(x, axis=-1)


X, W = normal(4, 16), normal(16, 16) / 4
SWISH = ingot.GraphOp(DOMAIN, "Swish", build_swish)
SORT = ingot.HostOp(DOMAIN, "Sort", sort_rows)


def test_the_refusal_of_an_unknown_operator_points_to_custom_ones():
    assert "custom operator" in refusal(ingot.UnsupportedError, ingot.load, layers("Swish"), "cpu")


# ---- As a graph ----


def test_a_graph_operator_fuses_with_its_neighbours(target):
    runner = load(target, layers("Swish", 4, beta=1.5), SWISH).runner()
    assert_agrees(runner(X), swish(X @ W, 1.5) @ W)
    assert [kernel.node_ops for kernel in runner.plan().kernels] == [
        ["MatMul", "Swish"],
        ["MatMul"],
    ]


def test_shapes_may_change(cpu):
    for op, function in (SWISH, swish), (SORT, sort_rows):
        model = load(cpu, layers(op.name), op)
        for rows in 3, 1, 0, 9, 3:
            assert_agrees(model(normal(rows, 16)), function(normal(rows, 16) @ W) @ W)


def test_an_inner_dimension_may_change(cpu):
    """Plans for changing shapes leave room at the end of each row."""
    mean = ingot.GraphOp(
        DOMAIN, "Centre", lambda graph, x: x - x @ np.full((x.shape[1], 1), 1 / x.shape[1], "f")
    )
    for op, function in (SORT, sort_rows), (mean, lambda x: x - x.mean(1, keepdims=True)):
        net = Net()
        custom = net.node(op.name, net.Exp(net.input(X, ["N", "M"])), domain=DOMAIN)
        model = load(cpu, source(net, net.Neg(custom)), op)
        for shape in (3, 17), (2, 19), (3, 21), (5, 18), (3, 19):
            assert_agrees(model(normal(*shape)), -function(np.exp(normal(*shape))))


def test_constants_in_a_graph_outlast_it_and_may_differ_by_shape(target):
    def build(graph, x):
        ramp = np.arange(x.shape[0], dtype=np.float32)
        return x * ramp + graph.onnx("Constant", value=ramp[::-1].copy())

    net = Net()
    model = source(net, net.node("Ramp", net.input(X[0], ["N"]), domain=DOMAIN))
    model = load(target, model, ingot.GraphOp(DOMAIN, "Ramp", build))
    for count in 2000, 2001, 2000:
        ramp = np.arange(count, dtype=np.float32)
        assert_agrees(model(normal(count)), normal(count) * ramp + ramp[::-1])


def test_a_graph_takes_constant_and_omitted_inputs_and_gives_several_outputs(cpu):
    def build(graph, x, omitted, shape, weights):
        assert omitted is None
        return graph.onnx("Reshape", x, shape), x @ weights, x

    net, weights = Net(), normal(16, 100)
    operands = net.input(X), None, np.array([8, 8]), weights
    model = source(net, *net.node("Several", *operands, outputs=3, domain=DOMAIN))
    outputs = load(cpu, model, ingot.GraphOp(DOMAIN, "Several", build))(X)
    for actual, expected in zip(outputs, (X.reshape(8, 8), X @ weights, X), strict=True):
        assert_agrees(actual, expected)


def test_random_operators_in_a_graph_draw_apart():
    def build(graph, x):
        return graph.onnx("RandomNormalLike", x), graph.onnx("RandomNormalLike", x)

    model = one_node(ingot.GraphOp(DOMAIN, "Noise", build), X, outputs=2)
    assert len({x.tobytes() for x in (*model(X), *model(X))}) == 4


def test_a_custom_operator_replaces_one_of_ingot_s():
    net = Net()
    model = net.model(net.Relu(net.input(X))).SerializeToString()
    assert_agrees(
        ingot.load(model, "cpu", custom_ops=[ingot.GraphOp("", "Relu", build_swish)])(X), swish(X)
    )


def test_a_graph_that_is_kept_cannot_be_used_later():
    kept = []
    one_node(ingot.GraphOp(DOMAIN, "Keep", lambda graph, x: kept.append(x) or -x), X)
    assert "released" in refusal(ingot.UsageError, lambda: kept[0] + 1)


# ---- On the host ----


@pytest.mark.parametrize("f16", [False, True])
def test_a_host_operator_runs_once_between_kernels(target, f16):
    calls = []
    op = ingot.HostOp(DOMAIN, "Sort", lambda x: calls.append(x.dtype) or sort_rows(x))
    model = load(target, layers("Sort"), op, f16=f16)
    for x in X, -X:
        assert_agrees(model(x), sort_rows(x @ W) @ W, f16)
    assert calls == [np.float32] * 2


def test_outputs_of_several_types_and_shapes(target):
    def infer(x, k, twin, empty):
        return [(x.dtype, (4, int(k))), (np.int64, (4, int(k))), (bool, ()), (x.dtype, empty.shape)]

    def run(x, k, twin, empty):
        return sort_rows(x)[:, :k], np.argsort(twin)[:, :k], x.sum() > 0, empty

    net = Net()
    x = net.input(X)
    outputs = net.node("Least", x, np.array(3), x, net.input(X[:0]), outputs=4, domain=DOMAIN)
    model = load(target, source(net, *outputs), ingot.HostOp(DOMAIN, "Least", run, infer))
    for actual, expected in zip(model(X, X[:0]), run(X, 3, X, X[:0]), strict=True):
        assert_agrees(actual, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_and_failures_pass_in_every_type(dtype):
    def run(x):
        if not x.any():
            raise ValueError("nothing but zéros")
        return x[::-1]

    x = np.array([0, 1, 100]).astype(dtype)
    model = one_node(ingot.HostOp(DOMAIN, "Flip", run), x)
    assert_agrees(model(x), x[::-1])
    assert "ValueError: nothing but zéros" in refusal(ingot.InputError, model, np.zeros_like(x))


def test_attributes_arrive_as_python_values():
    seen = {}
    attributes = {"n": 3, "f": 0.5, "s": "é", "ns": [1, 2], "xs": [0.25], "ss": ["a", "b"]}
    op = ingot.HostOp(DOMAIN, "Look", lambda x, **given: seen.update(given) or x)
    one_node(op, X, t=onnx.numpy_helper.from_array(W), **attributes)(X)
    np.testing.assert_array_equal(seen.pop("t"), W)
    assert seen == attributes


def test_constant_inputs_or_none_at_all(target):
    net, weights = Net(), normal(40, 40)
    ones = net.node("Ones", domain=DOMAIN)
    total = net.Add(net.Add(net.node("Sort", weights, domain=DOMAIN), ones), net.input(weights))
    op = ingot.HostOp(DOMAIN, "Ones", lambda: np.ones(40, "f"), lambda: (np.float32, [40]))
    assert_agrees(
        load(target, source(net, total), SORT, op)(weights), sort_rows(weights) + 1 + weights
    )


def test_both_kinds_work_in_a_loop():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.example": 1]>
    g (float[4, 16] x, int64 n) => (float[4, 16] y) {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[4, 16] s) => (bool on, float[4, 16] t) {
            on = Identity(go)
            a = com.example.Swish(s)
            b = Neg(a)
            t = com.example.Sort(b)
        }>
    }""")
    model, expected = ingot.load(model.SerializeToString(), "cpu", custom_ops=[SWISH, SORT]), X
    for _ in range(20):
        expected = sort_rows(-swish(expected))
    assert_agrees(model(X, 20), expected)


def test_threads_and_submitted_runs_call_back(cpu):
    model = load(cpu, layers("Sort"), ingot.HostOp(DOMAIN, "Sort", lambda x: sort_rows(x)))
    gc.collect()
    inputs = [normal(rows % 5 + 1, 16, seed=rows) for rows in range(40)]
    with futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(model, inputs), strict=True):
            assert_agrees(y, sort_rows(x @ W) @ W)
    runner = model.runner()
    runner.submit([X])
    assert_agrees(runner.wait()[0], sort_rows(X @ W) @ W)


@pytest.mark.parametrize(("op", "function"), [(SWISH, swish), (SORT, sort_rows)])
def test_packages_pickles_and_verifying(op, function, tmp_path):
    model, path = ingot.load(layers(op.name, 4), "cpu", custom_ops=[op]), tmp_path / "model.ingot"
    model.save(path, ["vulkan"])
    assert op.name in refusal(ingot.UnsupportedError, ingot.load, path, "cpu")
    for copy in ingot.load(path, "cpu", custom_ops=[op]), pickle.loads(pickle.dumps(model)):
        assert_agrees(copy(X), function(X @ W) @ W)
    assert model.verify([X])


# ---- Failures ----


def test_a_failure_names_the_node_and_the_line_and_the_model_goes_on(target):
    def run(x):
        if x[0, 0] < 0:
            raise ValueError(f"{x[0, 0]:.0f} is negative")
        return np.sqrt(np.abs(x))

    net = Net()
    model = source(net, net.Neg(net.node("Root", net.Neg(net.input(X)), domain=DOMAIN)))
    model, line = (
        load(target, model, ingot.HostOp(DOMAIN, "Root", run)),
        run.__code__.co_firstlineno + 2,
    )
    for number in 1, 2, 1:
        message = refusal(ingot.InputError, model, np.full_like(X, number))
        assert (
            f"Root 'root1': ValueError: -{number} is negative ({__file__}, line {line})" in message
        )
        assert_agrees(model(np.full_like(X, -4)), np.full_like(X, -2))


def fail(exception):
    raise exception


@pytest.mark.parametrize(
    ("kind", "words", "op"),
    [
        (ingot.ModelError, "KeyError: 'k'", ingot.GraphOp(DOMAIN, "Bad", lambda g, x: {}["k"])),
        (
            ingot.ModelError,
            "custom operator gave 0",
            ingot.GraphOp(DOMAIN, "Bad", lambda g, x: None),
        ),
        (ingot.ModelError, "broadcast", ingot.GraphOp(DOMAIN, "Bad", lambda g, x: x + W[:3, :3])),
        (
            ingot.UsageError,
            "must not add inputs",
            ingot.GraphOp(DOMAIN, "Bad", lambda g, x: g.input("y", [1])),
        ),
        (
            ingot.UsageError,
            "output 0 of",
            ingot.GraphOp(DOMAIN, "Bad", lambda g, x: ingot.Graph("cpu").input("y", [1])),
        ),
        (
            ingot.ModelError,
            "is float64[4, 16], but was planned as float32[4, 16]",
            ingot.HostOp(DOMAIN, "Bad", lambda x: x.astype(float)),
        ),
        (
            ingot.ModelError,
            "negative",
            ingot.HostOp(DOMAIN, "Bad", sort_rows, lambda x: (x.dtype, [-1])),
        ),
        (
            ingot.LimitError,
            "limit",
            ingot.HostOp(DOMAIN, "Bad", sort_rows, lambda x: (x.dtype, [2**20] * 2)),
        ),
        (
            ingot.UsageError,
            "rank of 17",
            ingot.HostOp(DOMAIN, "Bad", sort_rows, lambda x: (x.dtype, [1] * 17)),
        ),
        (
            ingot.InputError,
            "SystemExit",
            ingot.HostOp(DOMAIN, "Bad", lambda x: fail(SystemExit(1))),
        ),
        (
            ingot.UnsupportedError,
            "not yet",
            ingot.HostOp(DOMAIN, "Bad", lambda x: fail(ingot.UnsupportedError("not yet"))),
        ),
    ],
)
def test_a_faulty_operator_is_an_error(kind, words, op):
    assert words in refusal(kind, lambda: one_node(op, X)(X))


def test_ctrl_c_in_a_callback_reaches_the_caller():
    model = one_node(ingot.HostOp(DOMAIN, "Slow", lambda x: fail(KeyboardInterrupt())), X)
    with pytest.raises(KeyboardInterrupt):
        model(X)


def test_the_list_of_operators_is_checked():
    model = layers("Swish")
    assert "two custom operators" in refusal(
        ingot.UsageError, ingot.load, model, custom_ops=[SWISH] * 2
    )
    with pytest.raises(TypeError, match="GraphOp and HostOp"):
        ingot.load(model, custom_ops=[build_swish])
