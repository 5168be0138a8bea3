"""Floats of 8 and 4 bits and integers of 4 and 2, against ml_dtypes."""

import ingot
import ml_dtypes as ml
import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import CPU, FULL, Net, normal, refusal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 1, "opencl": 0, "metal": 0, "cuda": 1}
FLOATS = [
    ml.float8_e4m3fn,
    ml.float8_e5m2fnuz,
    ml.float8_e5m2,
    ml.float8_e4m3fnuz,
    ml.float4_e2m1fn,
]
INTEGERS = [ml.int4, ml.uint4, ml.int2, ml.uint2]
POWERS = ml.float8_e8m0fnu


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(dtype):
    bits = (ml.iinfo if dtype in INTEGERS else ml.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def around_every_tie(dtype):
    values = np.unique(np.float32(every_value(dtype)))
    values = np.float64(values[np.isfinite(values)])
    past = 2 * values[-1] - values[-2]
    values = np.concatenate([[-past], values, [past]])
    ties = np.float32([*values, *(values[1:] + values[:-1]) / 2])
    ties = ties[ties != 0]
    ends = np.float32([0, -0.0, 1e-30, -1e-30, 3e38, np.inf, -np.inf, np.nan])
    return np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), ends])


def assert_same(actual, expected):
    """The signs of zeros too."""
    assert actual.dtype == expected.dtype
    actual, expected = np.float32(actual), np.float32(expected)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_float_is_decoded_and_every_tie_goes_to_even(target, dtype):
    x, net, most = around_every_tie(dtype), Net(25), float(ml.finfo(dtype).max)
    casts = [net.Cast(net.input(x), to=code(dtype), saturate=flag) for flag in (0, 1)]
    model = net.model(*casts, net.Cast(net.input(every_value(dtype)), to=1))
    plain, saturated, decoded = target.run(model, net.feeds, f16=dtype is FLOATS[0])
    assert_same(plain, x.astype(dtype))
    assert_same(saturated, x.clip(-most, most).astype(dtype))
    assert_same(decoded, np.float32(every_value(dtype)))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two(target, mode):
    powers = np.float32(2) ** np.arange(-125, 127, dtype=np.float32)
    x = np.concatenate([powers, 1.5 * powers])
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf), np.float32([0, np.nan])])
    net = Net(25)
    (y,) = target.run(
        net.model(net.Cast(net.input(x), to=code(POWERS), round_mode=mode)), net.feeds
    )
    assert y.tobytes() == numpy_helper.to_float8e8m0(x, round_mode=mode).tobytes()


def test_powers_past_the_range(cpu):
    """The specification's table, which its reference does not follow for these."""
    x, net = np.float32([0, np.inf, 3e38, 4]), Net(25)
    casts = [net.Cast(net.input(x), to=code(POWERS), saturate=flag) for flag in (1, 0)]
    bits = [y.view(np.uint8).tolist() for y in cpu.run(net.model(*casts), net.feeds)]
    assert bits == [[0, 254, 254, 129], [255, 255, 255, 129]]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(cpu, dtype):
    x, net = np.arange(-20, 20, dtype=np.float32), Net(25)
    like = net.Transpose(net.input(every_value(dtype)))
    wrapped, same = cpu.run(net.model(net.CastLike(net.input(x), like), like), net.feeds)
    assert wrapped.tobytes() == np.int32(x).astype(dtype).tobytes()
    assert_same(same, every_value(dtype))


@pytest.mark.parametrize(("dtype", "scale_type"), [(FLOATS[0], np.float16), (FLOATS[-1], POWERS)])
def test_weights_with_a_scale_for_each_block(cpu, dtype, scale_type, tmp_path):
    weights, scales = (2 * normal(8, 6)).astype(dtype), np.exp(normal(2, 6)).astype(scale_type)
    x, net = normal(3, 8), Net(25)
    constant = net.Constant(value=numpy_helper.from_array(scales))
    wide = net.DequantizeLinear(weights, constant, axis=0, block_size=4, output_dtype=1)
    cpu.load(net.model(net.MatMul(net.input(x), wide))).save(tmp_path / "m.ingot")
    expected = x @ (np.float32(weights) * np.float32(scales).repeat(4, 0))
    np.testing.assert_allclose(cpu.load(tmp_path / "m.ingot")(x), expected, 1e-5, 1e-5)


def test_bit_casts(cpu):
    bits, net = np.arange(0, 256, 5, dtype=np.uint8)[:-1], Net(26)
    floats = net.BitCast(net.input(bits), to=code(FLOATS[0]))
    values, back = cpu.run(net.model(net.Cast(floats, to=1), net.BitCast(floats, to=2)), net.feeds)
    assert_same(values, np.float32(bits.view(FLOATS[0])))
    np.testing.assert_array_equal(back, bits)


def test_an_input_may_be_values_numbers_or_bits():
    net = Net(25)
    model = CPU.load(net.model(net.Cast(net.input(np.zeros(2, ml.int4)), to=6)))
    assert model.inputs[0].dtype == ml.int4
    for x in np.array([-8, 7], ml.int4), [-8, 7], np.uint8([0xF8, 7]):
        assert model(x).tolist() == [-8, 7]
    assert "out of range for int4" in refusal(ingot.InputError, model, [8, 0])
    assert "is float32, but the model takes int4" in refusal(ingot.InputError, model, normal(2))
