"""Integers of 4 and 2 bits, and integer matmuls, which must be exact at any K."""

import ingot
import numpy as np
import pytest
from ml_dtypes import iinfo, int2, int4, uint2, uint4
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from support import Net, read

f32, i8, u8, i32, i64 = np.float32, np.int8, np.uint8, np.int32, np.int64
rng = np.random.default_rng(0)
PACKED = [int4, uint4, int2, uint2]


def integers(dtype, *shape):
    return rng.integers(iinfo(dtype).min, iinfo(dtype).max + 1, shape).astype(dtype)


def near_the_ends(dtype, *shape):
    """Sums of these soon pass 2^24, and their low bits vary."""
    offsets = rng.integers(0, 3, shape)
    return (255 - offsets if dtype == u8 else offsets - 128).astype(dtype)


@pytest.mark.parametrize("dtype", PACKED)
@pytest.mark.parametrize("is_raw", [True, False])
def test_packed_weights_in_blocks(cpu, dtype, is_raw):
    net, steps, zeros = Net(25), integers(dtype, 7, 15), integers(dtype, 7, 4)
    scales = rng.uniform(1, 2, (7, 4)).astype(f32)
    y = net.DequantizeLinear(steps, scales, zeros, axis=1, block_size=4)
    if not is_raw:
        stored = net.initializers[0]
        stored.int32_data.extend(stored.raw_data)
        stored.ClearField("raw_data")
    blocks = np.arange(15) // 4
    expected = (steps.astype(f32) - zeros.astype(f32)[:, blocks]) * scales[:, blocks]
    np.testing.assert_array_equal(cpu.run(net.model(y), [])[0], expected, strict=True)


@pytest.mark.parametrize("dtype", PACKED)
@pytest.mark.parametrize("source", ["initializer", "node", "attribute"])
def test_quantizing_saturates_at_the_packed_type(cpu, dtype, source):
    net, x, zero = (
        Net(25),
        np.arange(-20, 20, 0.5, f32),
        np.array(source != "attribute", int).astype(dtype),
    )
    attributes = (
        {"output_dtype": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
        if source == "attribute"
        else {}
    )
    given = {"initializer": zero, "attribute": None}.get(source)
    if source == "node":
        given = net.Identity(net.Constant(value=numpy_helper.from_array(zero)))
    y = net.DequantizeLinear(
        net.QuantizeLinear(net.input(x), f32(1), given, **attributes), f32(1), given
    )
    expected = np.clip(x.round() + int(zero), iinfo(dtype).min, iinfo(dtype).max) - int(zero)
    np.testing.assert_array_equal(cpu.run(net.model(y), net.feeds)[0], expected)


def test_packed_weights_that_are_cut_short_are_refused():
    net = Net()
    model = net.model(net.DequantizeLinear(integers(int4, 9), f32(1)))
    model.graph.initializer[0].raw_data = bytes(4)
    with pytest.raises(ingot.Error, match="takes 5 bytes, but it holds 4"):
        read(model)


def check_exact(target, net, output, expected, f16):
    runner = target.runner(net.model(output), f16)
    np.testing.assert_array_equal(runner.run(net.feeds)[0], expected.astype(i32), strict=True)
    assert any(kernel.name.startswith("matmul") for kernel in runner._last_plan.kernels)


@pytest.mark.parametrize(
    ("k", "right", "f16"),
    [(258, u8, True), (514, i8, False), (1031, u8, False), (1536, i8, True)],
)
def test_integer_matmul_is_exact(target, k, right, f16):
    net, a, b = Net(), near_the_ends(u8, 2, 9, k), near_the_ends(right, k, 24)
    y = net.MatMulInteger(net.input(a), b, net.input(u8(0)))
    check_exact(target, net, y, a.astype(i64) @ b, f16)


@pytest.mark.parametrize(
    "shapes", [((2, 1, 3, 600), (4, 600, 5)), ((600,), (600, 5)), ((3, 0), (0, 2))]
)
def test_integer_matmul_broadcasts(cpu, shapes):
    net, a, b = Net(), integers(i8, *shapes[0]), integers(u8, *shapes[1])
    zeros = integers(u8, b.shape[-1])
    (y,) = cpu.run(
        net.model(net.MatMulInteger(net.input(a), net.input(b), i8(100), zeros)), net.feeds
    )
    np.testing.assert_array_equal(y, (a.astype(i64) - 100) @ (b.astype(i64) - zeros))


@pytest.mark.parametrize(("groups", "channels", "f16"), [(1, 96, True), (2, 67, False)])
def test_integer_convolution_is_exact(target, groups, channels, f16):
    net, x = Net(), near_the_ends(u8, 1, groups * channels, 5, 4)
    w, zeros = near_the_ends(u8, 16, channels, 3, 3), u8(rng.integers(0, 3, 16))
    y = net.ConvInteger(net.input(x), w, u8(1), zeros, group=groups, pads=[1] * 4)
    padded = np.pad(x[0].astype(i64) - 1, [(0, 0), (1, 1), (1, 1)]).reshape(groups, channels, 7, 6)
    filters = (w.astype(i64) - zeros[:, None, None, None]).reshape(groups, -1, channels, 3, 3)
    expected = np.einsum("gcyxij,gfcij->gfyx", sliding_window_view(padded, (3, 3), (2, 3)), filters)
    check_exact(target, net, y, expected.reshape(1, 16, 5, 4), f16)
