"""XNNPACK blobs that are built here: forms that only older or later exporters write, against
XNNPACK's definitions in NumPy, and damaged ones."""

import ingot
import numpy as np
import pytest
import xnnpack_support as xnn
from pte_support import call, check_run, ints
from support import FULL, normal, read, refusal
from xnnpack_support import OMITTED, XnnGraph, nibbles, per_tensor

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 3, "opencl": 1, "metal": 1}

ADD, LINEAR, TRANSPOSE, CLAMP, CONVERT, GLOBAL_POOL, ARGMAX_POOL = 1, 2, 5, 6, 18, 19, 21
NEGATE, CONCATENATE, SLICE, ATTENTION, BATCH_MATMUL = 27, 32, 35, 36, 37


def check(target, graph, *expected):
    runner = target.runner(graph.program())
    check_run(runner, graph.feeds, dict(enumerate(expected)))
    return runner


def rounded_rows(x):
    low, high = np.minimum(x.min(-1), 0)[..., None], np.maximum(x.max(-1), 0)[..., None]
    scale = (high - low) / np.float32(255)
    zero = np.round(-128 - low / scale)
    return (np.clip(np.round(x / scale) + zero, -128, 127) - zero) * scale


def as_bfloat16(x):
    """The bits, and the numbers that they stand for."""
    bits = ((x.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
    return bits, (bits.astype(np.uint32) << 16).view(np.float32)


def test_argmax_pooling(target):
    """Padding repeats the edge, and an index counts down each column of its window in turn."""
    x, graph = normal(2, 5, 8, 3), XnnGraph()
    padded = np.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)], "edge")
    windows = padded.reshape(2, 3, 2, 3, 3, 3).transpose(0, 1, 3, 5, 4, 2).reshape(2, 3, 3, 3, 6)
    values, indices = windows.max(-1), windows.argmax(-1)
    ids = graph.input(x), graph.output(values), graph.output(indices)
    graph.node(ARGMAX_POOL, 1, 1, 0, 0, 2, 3, *ids)
    check(target, graph, values, indices)


@pytest.mark.parametrize("heads", [(3,), ()], ids=["multi_head", "multi_query"])
def test_attention(target, heads):
    random, graph = np.random.default_rng(0), XnnGraph()
    shapes = (2, 3, 16, 8), (2, *heads, 20, 8), (2, *heads, 20, 4), (8,), (16, 20)
    q, k, v, scales, mask = arrays = [random.standard_normal(x, np.float32) for x in shapes]
    k, v = (x if heads else x[:, None] for x in (k, v))
    weights = np.exp(q * scales @ k.swapaxes(-1, -2) + mask)
    y = weights / weights.sum(-1, keepdims=True) @ v
    graph.node(ATTENTION, *map(graph.input, arrays), graph.output(y))
    kernels = check(target, graph, y)._last_plan.kernels
    assert any(kernel.name.startswith("attention") for kernel in kernels)


def test_flags_and_defaults(target):
    x, graph = normal(2, 3, 4, 5), XnnGraph()
    expected = x @ x.swapaxes(-1, -2), x.mean((1, 2)), x.mean((1, 2), keepdims=True), x[1:, :2, 1:]
    source, results = graph.input(x), [graph.output(y) for y in expected]
    graph.node(BATCH_MATMUL, source, source, results[0], 1)
    graph.node(GLOBAL_POOL, source, results[1])
    graph.node(GLOBAL_POOL, source, results[2])
    graph.node(SLICE, 4, ints(1, 0, 1, 0), ints(0, 2, 3, 0), source, results[3])
    check(target, graph, *expected)


def test_bfloat16_between_conversions(target):
    x, graph = as_bfloat16(normal(3, 4))[1], XnnGraph()
    bits, weights = as_bfloat16(np.eye(4, dtype=np.float32)[::-1] * 2)
    source, narrow, product = graph.input(x), *(graph.value(x.shape, xnn.BF16) for _ in range(2))
    graph.node(CONVERT, source, narrow)
    graph.node(LINEAR, narrow, graph.constant(bits, xnn.BF16), OMITTED, product)
    graph.node(CONVERT, product, graph.output(x))
    check(target, graph, x @ weights.T)


def test_quantised_arguments(target):
    """The parts of a concatenation have different scales, and the sum is clamped."""
    a, b = np.uint8([0, 7, 100, 255]), np.int8([-128, -3, 50, 127])
    real = (a - 100.0) * 0.5, (b + 3.0) * 0.25
    total = np.round(np.clip(real[0] + real[1], -20, 60) / 0.7 + 30).astype(np.uint8)
    joined = np.clip(np.round(np.concatenate(real) / 0.25 - 3), -128, 127).astype(np.int8)
    graph, signed = XnnGraph(), (xnn.QINT8, per_tensor(0.25, -3))
    ids = graph.input(a, xnn.QUINT8, per_tensor(0.5, 100)), graph.input(b, *signed)
    graph.node(ADD, *ids, graph.output(total, xnn.QUINT8, per_tensor(0.7, 30)), bounds=(-20, 60))
    graph.node(CONCATENATE, 0, *ids, OMITTED, OMITTED, graph.output(joined, *signed))
    check(target, graph, total, joined)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_clamp_that_alone_reads_a_result_sees_it_unrounded(cpu, is_shared):
    x, graph = np.float32([[0.25, 1.25, -3]]), XnnGraph()
    source, coarse = graph.input(x), graph.value(x.shape, xnn.QINT8, per_tensor(1, 0))
    graph.node(LINEAR, source, graph.constant(np.eye(3, dtype=np.float32)), OMITTED, coarse)
    graph.node(CLAMP, coarse, graph.output(x), bounds=(0, 6))
    if is_shared:
        graph.node(NEGATE, coarse, graph.value(x.shape))
    check(cpu, graph, np.clip(x.round() if is_shared else x, 0, 6))


def quantised_linear(graph, rows, width, form, has_listed_scales=False):
    """Adds the weights, and returns their id and their numbers."""
    random, block = np.random.default_rng(1), 32 if form == xnn.QBINT4 else width
    limit = 128 if form == xnn.QCINT8 else 8
    steps = random.integers(-limit, limit, (rows, width))
    stored = scales = random.uniform(0.01, 0.1, (rows, width // block)).astype(np.float32)
    listed = scales.ravel() if has_listed_scales else np.float32([])
    if form == xnn.QBINT4:
        stored, scales = as_bfloat16(scales)
    index = 0 if has_listed_scales else graph.data(stored)
    quantization = xnn.PER_CHANNEL, (listed, 0, index)
    if form == xnn.QBINT4:
        quantization = xnn.PER_BLOCK, {0: listed, 2: block, 4: index}
    data = steps.astype(np.int8) if form == xnn.QCINT8 else nibbles(steps)
    weights = (steps * np.repeat(scales, block, 1)).astype(np.float32)
    return graph.constant(data, form, quantization, steps.shape), weights


@pytest.mark.parametrize(
    ("form", "width", "bits"),
    [(xnn.QCINT8, 256, 8), (xnn.QCINT4, 256, 4), (xnn.QCINT4, 255, 4), (xnn.QBINT4, 256, 5)],
)
@pytest.mark.parametrize("rows", [1, 9])
def test_quantised_weights_stay_packed(target, form, width, bits, rows):
    """`bits` allows for a block's scale."""
    x, graph = normal(rows, width), XnnGraph()
    source, rounded = graph.input(x), graph.value(x.shape, xnn.QDINT8, (xnn.DYNAMIC, (1,)))
    weights, numbers = quantised_linear(graph, 192, width, form)
    y = rounded_rows(x) @ numbers.T
    graph.node(CONVERT, source, rounded)
    graph.node(LINEAR, rounded, weights, OMITTED, graph.output(y))
    assert check(target, graph, y)._last_plan.weight_bytes * 8 < (bits + 0.5) * numbers.size


@pytest.mark.parametrize("form", [xnn.QCINT8, xnn.QBINT4])
def test_the_oldest_form(cpu, form):
    """It has no header, lists its scales as float32, and marks an input to have it quantised."""
    x, graph = normal(2, 3, 64), XnnGraph(has_header=False)
    source = graph.input(x, fields={7: np.int16(xnn.QINT8)})
    weights, numbers = quantised_linear(graph, 5, 64, form, has_listed_scales=True)
    y = rounded_rows(x) @ numbers.T
    graph.node(LINEAR, source, weights, OMITTED, graph.output(y))
    check(cpu, graph, y)


# ---- Refusals ----

X = np.float32([[1, 2, 3, 4]])


def test_later_kinds_of_node_are_listed_with_other_operators():
    graph = XnnGraph()
    ids = graph.input(X), graph.output(X)
    for tag in 49, NEGATE, 60, 49:
        graph.node(tag, *ids)
    data = graph.program(before=[call(0, 1, 1)], operators=[("mine::twist", "out")])
    message = refusal(ingot.UnsupportedError, read, data)
    assert (
        "mine.twist.out (1 node), xnnpack.node_type_49 (2 nodes), xnnpack.node_type_60" in message
    )


def broken(change):
    """`change` adds to a graph that has input 0 and output 1."""
    graph = XnnGraph()
    graph.input(X)
    graph.output(X)
    change(graph)
    return graph.program()


def negating(make_value):
    return broken(lambda g: g.node(NEGATE, make_value(g), 1))


def channels(*fields, kind=xnn.QCINT8, scheme=xnn.PER_CHANNEL):
    return negating(lambda g: g.constant(X.astype(np.int8), kind, (scheme, fields)))


def scaled(scale, zero_point):
    return negating(lambda g: g.constant(X, xnn.QINT8, per_tensor(scale, zero_point)))


GOOD, ONE = negating(lambda _: 0), np.float32([1])
REFUSALS = {
    "header": (GOOD.replace(b"XH00", b"XH07"), "version 'XH07'"),
    "version": (GOOD.replace(b"XN01", b"XN02"), "version 'XN02'"),
    "identifier": (GOOD.replace(b"XN01", b"ABCD"), "lacks its identifier"),
    "no_outputs": (XnnGraph().program(), "has no outputs"),
    "unproduced": (broken(lambda _: None), "output needs value 1, which is no input"),
    "absent": (negating(lambda _: 9), r"node 0 \(Negate\) refers to value 9"),
    "twice": (broken(lambda g: g.node(NEGATE, 0, 0)), "has its contents already"),
    "same_id": (negating(lambda g: g.value([1], fields={6: 0})), "two values with the id 0"),
    "argument": (negating(lambda g: g.value([1], fields={4: 2, 5: 1})), "is argument 2"),
    "empty": (broken(lambda g: g.node(0, 0, 1)), "node 0 is empty"),
    "flags": (broken(lambda g: g.node(BATCH_MATMUL, 0, 0, 1, 2)), "flags 0x2"),
    "type": (negating(lambda g: g.value([1], 15)), "unknown type 15"),
    "unquantised": (negating(lambda g: g.value([1], xnn.QINT8)), "does not go with"),
    "short": (negating(lambda g: g.constant(ONE, shape=[4])), "needs 16 bytes but has 4"),
    "constant": (negating(lambda g: g.value([1], fields={3: 5})), "entry 5 of a list of 1"),
    "scale": (scaled(0, 0), "the scale 0 "),
    "zero_point": (scaled(1, 128), "the zero point 128"),
    "axis": (channels(ONE, 2), "along axis 2"),
    "scales": (channels(ONE, 1), "needs 16 bytes but has 4"),
    "block": (channels(ONE, 0, 3, kind=xnn.QBINT4, scheme=xnn.PER_BLOCK), "blocks of 3"),
    "rows": (negating(lambda g: g.constant(X, xnn.QDINT8, (xnn.DYNAMIC, (3,)))), "over 3"),
    "lists": (broken(lambda g: g.node(SLICE, 2, ints(0, 0), ints(1), 0, 1)), "one for each axis"),
    "shape": (broken(lambda g: g.node(TRANSPOSE, 2, ints(1, 0), 0, 1)), r"declares \[1, 4\]"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(cpu, case):
    data, words = REFUSALS[case]
    with pytest.raises(ingot.Error, match=words):
        cpu.runner(data)
