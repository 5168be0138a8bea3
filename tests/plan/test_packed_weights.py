"""Quantised weights stay packed on the device, and give what their floats would."""

import numpy as np
import onnx
import pytest
from support import TARGETS, Net, assert_agrees

KINDS = {
    "int4": (onnx.TensorProto.INT4, -8, 8),
    "uint4": (onnx.TensorProto.UINT4, 0, 16),
    "int8": (onnx.TensorProto.INT8, -128, 128),
    "uint8": (onnx.TensorProto.UINT8, 0, 256),
}


def dequantized(net, kind, shape, axis, block=0, has_zero_point=True):
    """The node's output, and its value by NumPy."""
    rng = np.random.default_rng(0)
    code, low, high = KINDS[kind]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    spread = [1] * len(shape) if not block else list(shape)
    spread[axis] = -(-shape[axis] // (block or 1))
    integers, zero = (rng.integers(low, high, size) for size in (shape, spread))
    scale = rng.uniform(0.5, 1, spread).astype(np.float32) / (high - low)
    given = [x if block else x.ravel() for x in (scale, zero.astype(dtype))]
    name = net.DequantizeLinear(
        integers.astype(dtype), *given[: 1 + has_zero_point], axis=axis, block_size=block
    )
    scale, zero = (
        np.repeat(x, block or 1, axis).take(range(shape[axis]), axis) for x in (scale, zero)
    )
    return name, (integers - zero * has_zero_point) * scale


@pytest.mark.parametrize(
    ("kind", "rows", "k", "block", "has_zero_point", "f16"),
    [
        ("uint4", 1, 256, 32, True, False),
        ("int4", 1, 1056, 32, True, True),
        ("int4", 20, 256, 32, False, True),
        ("int4", 2, 100, 16, True, False),
        ("int8", 1, 256, 0, True, True),
        ("uint8", 9, 203, 0, True, False),
    ],
)
def test_a_matmul_expands_its_weights(target, kind, rows, k, block, has_zero_point, f16):
    net, columns = Net(), 248
    x = np.random.default_rng(1).standard_normal((rows, k), np.float32)
    name, weights = dequantized(net, kind, (k, columns), int(not block), block, has_zero_point)
    runner = target.runner(net.model(net.MatMul(net.input(x), name)), f16)
    assert_agrees(runner.run(net.feeds)[0], (x @ weights).astype(np.float32), f16)
    assert runner._last_plan.dispatches == 1
    share_of_f16 = runner._last_plan.weight_bytes / (2 * weights.size)
    assert share_of_f16 < (0.35 if block == 32 else 0.6)


@pytest.mark.parametrize("rows", [1, 2, 7])
@pytest.mark.parametrize(
    ("kind", "k", "columns", "block", "has_zero_point"),
    [
        ("uint4", 1600, 37, 64, True),
        ("int4", 1603, 5, 0, True),
        ("int4", 500, 33, 24, False),
        ("uint4", 40, 20, 4, True),
        ("int8", 4100, 18, 2048, True),
        ("uint8", 1601, 70, 32, False),
        ("int8", 3, 40, 0, False),
    ],
)
def test_the_cpu_reads_partial_words_blocks_and_panels(
    kind, rows, k, columns, block, has_zero_point
):
    net = Net()
    x = np.random.default_rng(1).standard_normal((rows, 2, k), np.float32)
    across, weights = dequantized(net, kind, (k, columns), int(not block), block, has_zero_point)
    along, turned = dequantized(
        net, kind, (2, columns, k), 2 if block else 1, block, has_zero_point
    )
    model = net.model(
        net.MatMul(net.input(x[:, 0]), across),
        net.MatMul(net.input(x.swapaxes(0, 1)), net.Transpose(along, perm=[0, 2, 1])),
    )
    first, second = TARGETS["cpu"].run(model, net.feeds)
    assert_agrees(first, (x[:, 0] @ weights).astype(np.float32))
    assert_agrees(second, (x.swapaxes(0, 1) @ turned.swapaxes(1, 2)).astype(np.float32))


def test_a_convolution_expands_its_weights(target):
    net = Net()
    x = np.random.default_rng(1).standard_normal((1, 16, 6, 6), np.float32)
    name, weights = dequantized(net, "int8", (64, 16, 3, 3), 0, has_zero_point=False)
    runner = target.runner(net.model(net.Conv(net.input(x), name)))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, weights).astype(np.float32)
    assert_agrees(runner.run(net.feeds)[0], expected)
    assert runner._last_plan.weight_bytes < 1.1 * weights.size


def test_an_embedding_expands_only_its_rows(target):
    net, ids = Net(), np.array([[5, 0, 299], [5, -1, 17]])
    name, table = dequantized(net, "int4", (300, 64), 1, 32)
    runner = target.runner(net.model(net.Gather(name, net.input(ids))))
    assert_agrees(runner.run(net.feeds)[0], table[ids].astype(np.float32))
    assert runner._last_plan.dispatches == 1
    assert runner._last_plan.weight_bytes < 0.7 * table.size


@pytest.mark.parametrize("is_transposed", [False, True])
def test_rows_of_a_quantised_table_are_both_an_output_and_an_operand(target, is_transposed):
    """They are then stored row by row, which a matmul must not take for its own layout."""
    rng, net = np.random.default_rng(0), Net()
    table, floats = dequantized(net, "int8", (100, 64), 0)
    ids, x = rng.integers(0, 100, 64), rng.standard_normal((40, 64), np.float32)
    rows = net.Gather(table, net.input(ids))
    y = net.MatMul(net.input(x), net.Transpose(rows) if is_transposed else rows)
    actual, _ = target.run(net.model(y, rows), net.feeds)
    assert_agrees(actual, x @ np.float32(floats[ids].T if is_transposed else floats[ids]))
