"""The operators of graph.h against NumPy, at the shapes that Arm Compute Library's dynamic fusion
is tested with."""

import itertools
import math

import ingot
import numpy as np
import pytest
from graph_support import (
    ACTIVATIONS,
    FLOATS,
    NCHW,
    NHWC,
    channels_first,
    check,
    convolve,
    convolve_depthwise,
    graph_on,
    noise,
    op,
    sample,
    sigmoid,
    softmax,
    wide,
    windows,
)
from ingot._model import NO_SHARED_TILES
from support import CPU, DTYPES, FULL

BOTH = [False, True]
PARTS = 7 if FULL else 1  # of the longest test, for pytest's workers to share

# As batch axes, M, K, N.
FUSION_MATMULS = [((), 1, 1, 1), ((), 2, 1, 2), ((), 6, 9, 5), ((), 37, 32, 17)]
GENERAL_MATMULS = [((2, 2), 4, 3, 2), ((), 1, 31, 23), ((2,), 4, 8, 16), ((), 2, 32, 17)]
GENERAL_MATMULS += [((2, 3), 13, 21, 33), ((5, 1), 12, 38, 21), ((2, 3), 38, 45, 21)]
GENERAL_MATMULS += [((2, 2, 2, 2), 5, 5, 5)]


def matmul(graph, shape, dtype, adj_lhs, adj_rhs, **block):
    batch, m, k, n = shape
    a, b = noise(*batch, m, k, dtype=dtype), noise(*batch, k, n, dtype=dtype, seed=1)
    lhs = graph.feed(a.swapaxes(-1, -2) if adj_lhs else a)
    rhs = graph.feed(b.swapaxes(-1, -2) if adj_rhs else b)
    y = graph.matmul(lhs, rhs, adj_lhs=adj_lhs, adj_rhs=adj_rhs, **block)
    return y, wide(a) @ wide(b)


def test_matmul(target):
    cases = itertools.product(FUSION_MATMULS + GENERAL_MATMULS, FLOATS, BOTH, BOTH)
    for case in sample(target, cases, 3):
        graph = graph_on(target)
        check(graph, matmul(graph, *case))


@pytest.mark.parametrize("part", range(PARTS))
def test_matmul_blocks(target, part):
    """Every block meets every shape; the types and transposes take turns."""
    blocks = [*itertools.product([1, 2, 3, 4], *[[1, 2, 3, 4, 8]] * 2), (5, 1, 2), (16, 16, 16)]
    forms = itertools.cycle([*itertools.product(FLOATS, BOTH, BOTH), (np.float32, False, True)])
    cases = zip(itertools.product(blocks, FUSION_MATMULS), forms, strict=False)
    for ((m0, n0, k0), shape), form in sample(target, list(cases)[part::PARTS], 4, on_cpu=20):
        graph = graph_on(target)
        check(graph, matmul(graph, shape, *form, m0=m0, n0=n0, k0=k0))


def test_a_block_shapes_the_kernel(gpu):
    for (m0, n0, k0), adjoint in zip([(5, 1, 2), (3, 3, 3), (2, 4, 8)], [0, 1, 0], strict=True):
        graph = graph_on(gpu)
        pair = matmul(graph, ((), 37, 32, 17), np.float32, adjoint, adjoint, m0=m0, n0=n0, k0=k0)
        (kernel,) = check(graph, pair)._last_plan.kernels
        assert kernel.schedule.startswith(f"blocks {m0}x{n0}x{k0}")


def test_matmul_broadcasts_batches(target):
    shapes = [((3, 1, 6, 9), (4, 9, 5)), ((6, 9), (2, 9, 5)), ((2, 3, 6, 9), (9, 5)), ((9,), (9,))]
    for (left, right), m0 in sample(target, itertools.product(shapes, [0, 3]), 2):
        graph, a, b = graph_on(target), noise(*left), noise(*right, seed=1)
        y = graph.matmul(graph.feed(a), graph.constant(b), m0=m0)
        check(graph, (y, wide(a) @ wide(b)))


def in_layout(layout, image):
    return image if layout == NHWC else channels_first(image)


# As an NHWC input, strides, padding, and the kernel's side.
CONVOLUTIONS = [((1, 23, 13, 27), (1, 1), 1, 3), ((4, 16, 5, 19), (3, 3), 3, 8)]
CONVOLUTIONS += [((2, 17, 5, 13), (2, 1), 0, 1), ((1, 13, 37, 32), (1, 1), 4, 9)]


def test_conv2d(target):
    cases = [*itertools.product(CONVOLUTIONS, [17, 3, 1, 19], FLOATS, [NHWC, NCHW])]
    if FULL:
        cases.append((((1, 800, 800, 3), (1, 1), 1, 9), 3, np.float32, NHWC))
    for i, ((shape, strides, pad, side), filters, dtype, layout) in enumerate(
        sample(target, cases, 2, on_cpu=12)
    ):
        graph = graph_on(target, NO_SHARED_TILES if i % 3 == 1 else 0)
        x, bias = noise(*shape, dtype=dtype), noise(filters, dtype=dtype)
        w, window = noise(filters, side, side, shape[3], dtype=dtype), {"strides": strides}
        window["padding"] = (pad,) * 4
        operands = graph.feed(in_layout(layout, x)), graph.constant(in_layout(layout, w))
        y = graph.conv2d(*operands, graph.constant(bias), layout=layout, **window)
        check(graph, (y, in_layout(layout, convolve(x, w, **window) + bias)))


def test_conv2d_with_groups_dilation_and_uneven_padding():
    graph, x, w = graph_on(CPU), noise(2, 11, 9, 6), noise(4, 3, 2, 3)
    window = {"strides": (2, 1), "dilations": (2, 3), "padding": (1, 0, 2, 3)}
    y = graph.conv2d(graph.feed(x), graph.feed(w), layout=NHWC, groups=2, **window)
    halves = zip(np.split(x, 2, axis=3), np.split(w, 2), strict=True)
    check(graph, (y, np.concatenate([convolve(*half, **window) for half in halves], axis=3)))


def test_depthwise_conv2d(target):
    forms = [{}, {"strides": (2, 1), "padding": (1, 1, 1, 1)}, {"dilations": (2, 2)}]
    cases = itertools.product([1, 2, 4, 5, 8], forms, FLOATS, [NHWC, NCHW])
    for multiplier, window, dtype, layout in sample(target, cases, 1, on_cpu=12):
        graph, x = graph_on(target), noise(2, 13, 9, 7, dtype=dtype)
        w, bias = noise(1, 3, 3, 7 * multiplier, dtype=dtype), noise(7 * multiplier, dtype=dtype)
        weights = graph.constant(w if layout == NHWC else w.transpose(3, 0, 1, 2))
        operands = graph.feed(in_layout(layout, x)), weights, graph.constant(bias)
        y = graph.depthwise_conv2d(*operands, layout=layout, **window)
        check(graph, (y, in_layout(layout, convolve_depthwise(x, w, **window) + bias)))


def test_pool2d(target):
    local = itertools.product([(13, 27)], [(2, 2), (3, 3)], [(1, 1), (1, 2), (7, 5)], [0, 1])
    forms = [*local, ((13, 27), (0, 0), (1, 1), 0), ((37, 79), (0, 0), (1, 1), 0)]
    kinds = [("max", False), ("average", False), ("average", True)]
    cases = itertools.product(forms, kinds, FLOATS, [NHWC, NCHW])
    for form, (kind, counts), dtype, layout in sample(target, cases, 2, on_cpu=24):
        extents, size, strides, pad = form
        graph, x = graph_on(target), noise(2, *extents, 5, dtype=dtype)
        window = {"strides": strides, "padding": (pad,) * 4}
        settings = {"layout": layout, "window": size, "counts_padding": counts, **window}
        y = graph.pool2d(kind, graph.feed(in_layout(layout, x)), **settings)
        patches = windows(x, size if size[0] else extents, fill=0 if counts else np.nan, **window)
        summary = np.nanmax if kind == "max" else np.nanmean
        check(graph, (y, in_layout(layout, summary(patches, axis=(4, 5)))))


def test_pool2d_keeps_a_partial_window():
    graph = graph_on(CPU)
    x = graph.feed(np.arange(1, 6, dtype=np.float32).reshape(1, 1, 1, 5))
    y = graph.pool2d("average", x, window=(1, 2), strides=(1, 2), ceil_mode=True)
    check(graph, (y, [[[[1.5, 3.5, 5]]]]))


INTERPOLATIONS, SAMPLINGS = ["nearest", "linear", "cubic"], ["centers", "top_left", "corners"]


def resampling(before, after, interpolation, sampling):
    """The matrix that resizes one axis."""
    i = np.arange(after)
    at = [(i + 0.5) * before / after - 0.5, i * before / after, i * (before - 1) / (after - 1)]
    at, taps = at[SAMPLINGS.index(sampling)][:, None], np.arange(-2, before + 2)
    d = np.abs(at - taps)
    weights = [
        taps == np.floor(at + (0 if sampling == "top_left" else 0.5)),
        np.maximum(1 - d, 0),
        np.where(d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2 * (d < 2)),
    ][INTERPOLATIONS.index(interpolation)]
    return weights @ np.eye(before)[np.clip(taps, 0, before - 1)]


def test_resize2d(target):
    cases = itertools.product(INTERPOLATIONS, SAMPLINGS, [NHWC, NCHW])
    for interpolation, sampling, layout in sample(target, cases, 1):
        graph, x = graph_on(target), noise(2, 7, 10, 3)
        settings = {"interpolation": interpolation, "sampling": sampling}
        image = graph.feed(in_layout(layout, x))
        y = graph.resize2d(image, 13, 4, layout=layout, **settings)
        rows, columns = resampling(7, 13, **settings), resampling(10, 4, **settings)
        check(graph, (y, in_layout(layout, np.einsum("yh,xw,nhwc->nyxc", rows, columns, x))))


def test_attention(target):
    q, k, v = noise(2, 4, 5, 8), noise(2, 2, 7, 8), noise(2, 2, 7, 6)
    seen, added, by_row = noise(5, 7) > -0.6, noise(2, 1, 5, 7), noise(5, 1)
    scores = wide(q) @ np.repeat(k, 2, axis=1).swapaxes(2, 3)
    usual = scores / math.sqrt(8)
    cases = [
        (None, {}, usual),
        (None, {"is_causal": True, "scale": 0.5}, np.where(np.tri(5, 7), scores / 2, -np.inf)),
        (None, {"softcap": 0.25}, np.tanh(usual * 4) / 4),
        (seen, {}, np.where(seen, usual, -np.inf)),
        (added, {}, usual + added),
        (by_row, {}, usual + by_row),
    ]
    for mask, settings, expected in sample(target, cases, 1):
        graph = graph_on(target)
        operands = [graph.feed(x) for x in (q, k, v, mask) if x is not None]
        y = graph.attention(*operands, **settings)
        check(graph, (y, softmax(expected) @ np.repeat(v, 2, axis=1)))


def normalised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def test_softmax_and_norms():
    graph, x = graph_on(CPU), noise(2, 5, 3, 6)
    scale, bias, mean, variance = (noise(6, seed=seed) + 1.5 for seed in range(4))
    last, first = graph.feed(x), graph.feed(channels_first(x))
    s, b, m, v = map(graph.constant, (scale, bias, mean, variance))
    grouped = normalised(x.reshape(2, 15, 2, 3), (1, 3)).reshape(x.shape)
    batched = (x - mean) / np.sqrt(variance + 1e-5)
    cases = [
        (op.softmax(last, 1), softmax(x, 1)),
        (op.softmax(last, -1, beta=2.5, log=True), np.log(softmax(2.5 * x))),
        (op.layer_norm(last, s, b), normalised(x, 3) * scale + bias),
        (op.layer_norm(last, axis=2, epsilon=0.5), normalised(x, (2, 3), 0.5)),
        (op.rms_norm(last, s), x / np.sqrt((x * x).mean(3, keepdims=True) + 1e-5) * scale),
        (op.group_norm(last, s, b, groups=2, layout=NHWC), grouped * scale + bias),
        (op.group_norm(first, groups=0), channels_first(normalised(x, (1, 2)))),
        (op.batch_norm(last, s, b, m, v, layout=NHWC), batched * scale + bias),
        (op.batch_norm(first, None, None, m, v), channels_first(batched)),
    ]
    check(graph, *((graph.apply(operator), expected) for operator, expected in cases))


def test_activations():
    graph, x = graph_on(CPU), noise(50) * 5
    value, softplus = graph.feed(x), np.log1p(np.exp(x))
    expected = {
        "relu": np.maximum(x, 0),
        "leaky_relu": np.where(x > 0, x, 0.01 * x),
        "elu": np.where(x > 0, x, np.expm1(x)),
        "sigmoid": sigmoid(x),
        "tanh": np.tanh(x),
        "gelu": x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
        "gelu_tanh": x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        "silu": x * sigmoid(x),
        "hard_swish": x * np.clip(x / 6 + 0.5, 0, 1),
        "softplus": softplus,
        "mish": x * np.tanh(softplus),
    }
    pairs = [(graph.activation(name, value), expected[name]) for name in ACTIVATIONS]
    steep = graph.activation("leaky_relu", value, alpha=0.3)
    check(graph, *pairs, (steep, np.where(x > 0, x, 0.3 * x)))


def test_arithmetic_broadcasts_both_operands():
    graph, a, b = graph_on(CPU), noise(2, 1, 3, 1, 4) + 2, noise(5, 1, 6, 1)
    operands = graph.feed(a), graph.feed(b)
    expected = [a + b, a - b, a * b, a / b, a**b, np.minimum(a, b), np.maximum(a, b)]
    names = ["add", "sub", "mul", "div", "pow", "minimum", "maximum"]
    values = [getattr(graph, name)(*operands) for name in names]
    check(graph, *zip(values, expected, strict=True))


def test_clamps_casts_and_moves():
    graph, x, small = graph_on(CPU), noise(3, 4, 5), np.int8([-128, -3, 0, 4, 127])
    value, integers, indices = graph.feed(x), graph.feed(small), np.int64([[3, -1], [0, 2]])
    cases = [
        (op.clamp(value, -0.25, 0.5), np.clip(x, -0.25, 0.5)),
        (op.clamp(value, 0, math.inf), np.maximum(x, 0)),
        (op.clamp(integers, -2.5, math.inf), np.maximum(small, -2)),
        (op.clamp(integers, -1000, 3.5), np.minimum(small, 3)),
        (op.reshape(value, [6, -1]), x.reshape(6, 10)),
        (op.transpose(value, [2, 0, 1]), x.transpose(2, 0, 1)),
        (op.gather(value, graph.feed(indices), -2), np.take(x, indices, 1)),
    ]
    pairs = [(graph.apply(operator), expected) for operator, expected in cases]
    for dtype in DTYPES:
        pairs.append((graph.cast(integers, dtype), small.astype(dtype)))
        assert (pairs[-1][0].dtype, pairs[-1][0].shape) == (dtype, (5,))
    check(graph, *pairs)


def test_general_call_takes_every_kind_of_attribute():
    graph, x = graph_on(CPU), noise(4, 6)
    value, half = graph.feed(x), graph.constant(np.float32(0.5))
    filled = op.onnx("ConstantOfShape", graph.constant(np.int64([2, 3])), value=np.int32([7]))
    w, r, steps = noise(1, 2, 6), noise(1, 2, 2), graph.reshape(value, [1, 4, 6])
    recurrent = op.onnx("RNN", steps, *map(graph.constant, (w, r)), activations=["Relu"])
    cases = [
        (op.onnx("Flatten", value, axis=0), x.reshape(1, 24)),
        (op.onnx("ReduceMax", value, axes=[1], opset=13), x.max(1, keepdims=True)),
        (op.onnx("LeakyRelu", value, alpha=0.5), np.where(x > 0, x, x / 2)),
        (op.onnx("Constant", value_floats=[1.5, 2.5]), [1.5, 2.5]),
        (op.onnx("Einsum", value, value, equation="ij,kj->ik"), x @ x.T),
        (op.onnx("Clip", value, None, half), np.minimum(x, 0.5)),
        (recurrent, np.maximum(x @ w[0].T, 0).reshape(1, 1, 4, 2)),
        (filled, np.full((2, 3), 7)),
    ]
    parts = graph.onnx("Split", value, axis=1, num_outputs=3, results=3)
    pairs = [(graph.apply(operator), expected) for operator, expected in cases]
    check(graph, *pairs, *zip(parts, np.split(x, 3, axis=1), strict=True))


def test_general_call_follows_shape_arithmetic_and_sequences():
    graph, x = graph_on(CPU), noise(4, 6)
    value = graph.activation("relu", graph.feed(x))
    swapped = graph.gather(graph.onnx("Shape", value), graph.constant([1, 0]), 0)
    turned = graph.onnx("Reshape", value, swapped)
    rows = graph.onnx("SplitToSequence", turned)
    assert rows.shape is None
    rows = graph.onnx("SequenceErase", rows)
    joined = graph.onnx("ConcatFromSequence", rows, axis=1)
    with pytest.raises(ingot.Error, match="sequence"):
        graph.output(rows)
    check(graph, (joined, np.maximum(x, 0).reshape(1, 24)[:, :20]))
