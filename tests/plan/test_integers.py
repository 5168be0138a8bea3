"""Quantised operators run on integers, and their activations stay bytes between layers."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import CPU, TARGETS, Net, assert_agrees, reference

f32, i8, u8, i32, i64 = np.float32, np.int8, np.uint8, np.int32, np.int64


def integers(dtype, *shape, seed=0):
    ends = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(ends.min, ends.max + 1, shape, dtype)


def groups_of(runner, folder):
    """The text of each fused group of the last run."""
    runner._dump(folder)
    texts = [path.read_text() for path in sorted(folder.glob("*.ir"))]
    return [text[: text.rindex("store e")] for text in texts]


class Layers:
    """Writes a QDQ network, and works out each layer as LiteRT and ONNX Runtime define it: exact
    sums, one multiplication in float32, and one rounding."""

    def __init__(self, dtype):
        self.net, self.dtype = Net(), dtype

    def zero(self, unsigned):
        return self.dtype(unsigned + np.iinfo(self.dtype).min)

    def input(self, *shape, zero=131):
        x = integers(self.dtype, *shape)
        return self.tensor(self.net.input(x), x, f32(0.02), self.zero(zero))

    def tensor(self, name, steps, scale, zero):
        real = self.net.DequantizeLinear(name, scale, zero)
        return {"name": name, "real": real, "steps": steps.astype(i64) - zero, "scale": scale}

    def output(self, real, scaled, scale, zero):
        ends = np.iinfo(self.dtype)
        steps = np.clip(np.rint(scaled) + zero, ends.min, ends.max).astype(self.dtype)
        name = self.net.QuantizeLinear(real, scale, zero)
        return self.tensor(name, steps, scale, zero) | {"expected": steps}

    def convolve(self, x, filters, size, groups=1, stride=1, zero=0, has_relu=False):
        channels = x["steps"].shape[1] // groups
        w = integers(i8, filters, channels, size, size)
        scales = np.linspace(0.001, 0.002, filters, dtype=f32)
        bias = integers(np.int16, filters).astype(i32) // 8
        y = self.net.Conv(
            x["real"],
            self.net.DequantizeLinear(w, scales, np.zeros(filters, i8), axis=0),
            self.net.DequantizeLinear(bias, scales * x["scale"], axis=0),
            group=groups,
            pads=[size // 2] * 4,
            strides=[stride] * 2,
        )
        padded = np.pad(x["steps"], [(0, 0)] * 2 + [(size // 2,) * 2] * 2)
        windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
        windows = windows.reshape(len(windows), groups, channels, *windows.shape[2:])
        sums = np.einsum("bgcyxij,gfcij->bgfyx", windows, w.reshape(groups, -1, *w.shape[1:]))
        sums = sums.reshape(len(sums), filters, *sums.shape[3:]) + bias[:, None, None]
        scale = f32(sums.std() * x["scale"] * 0.0015 / 50)
        scaled = sums.astype(f32) * (x["scale"] * scales / scale)[:, None, None]
        if has_relu:
            y, scaled = self.net.Relu(y), np.maximum(scaled, 0)
        return self.output(y, scaled, scale, self.zero(zero))

    def max_pool(self, x, zero):
        y = self.net.MaxPool(x["real"], kernel_shape=[3, 3], pads=[1] * 4)
        padded = np.pad(x["steps"], [(0, 0)] * 2 + [(1, 1)] * 2, constant_values=-999)
        scaled = sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))
        return self.output(y, scaled, x["scale"], self.zero(zero))

    def add(self, a, b, zero):
        scale = f32(1.37 * max(a["scale"], b["scale"]))
        scaled = (a["steps"] * float(a["scale"]) + b["steps"] * float(b["scale"])) / float(scale)
        return self.output(self.net.Add(a["real"], b["real"]), scaled, scale, self.zero(zero))

    def check(self, target, y, f16=False):
        runner = target.runner(self.net.model(y["name"]), f16)
        np.testing.assert_array_equal(runner.run(self.net.feeds)[0], y["expected"], strict=True)
        return runner


@pytest.mark.parametrize(("dtype", "f16"), [(u8, False), (i8, True)])
def test_a_network_gives_the_same_bytes_on_every_device(target, dtype, f16, tmp_path):
    layers = Layers(dtype)
    x = layers.convolve(layers.input(2, 3, 9, 8), 32, 3, stride=2, zero=37, has_relu=True)
    x = layers.max_pool(x, zero=37)
    y = layers.convolve(x, 32, 3, groups=32)
    y = layers.convolve(y, 32, 3, zero=120)
    y = layers.convolve(layers.add(x, y, zero=99), 24, 1, zero=128)
    groups = groups_of(layers.check(target, y, f16), tmp_path)
    assert len([text for text in groups if "int32 result" in text]) == 3
    assert len(groups) <= 6, "one for each layer but the sum, and one if the input changes type"
    assert not any(f"{kind}[{2 * 32 * 5 * 4}]" in "".join(groups) for kind in ("32", "16"))


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((1, 128, 12, 11), {"filters": 48, "size": 3}),
        ((3, 64, 6, 6), {"filters": 40, "size": 3, "stride": 2}),
        ((1, 24, 5, 7), {"filters": 18, "size": 3, "groups": 2}),
        ((1, 35, 6, 5), {"filters": 35, "size": 5, "groups": 35, "stride": 2}),
        ((1, 6, 4, 4), {"filters": 12, "size": 3, "groups": 6}),
        ((1, 272, 1, 1), {"filters": 33, "size": 1}),
    ],
)
@pytest.mark.parametrize("zero", [0, 200])
def test_convolutions_round_once(target, shape, layer, zero):
    layers = Layers(u8)
    x = layers.convolve(layers.input(shape[0], 16, *shape[2:]), shape[1], 1, zero=zero)
    layers.check(target, layers.convolve(x, **layer, zero=101))


@pytest.mark.parametrize(
    ("dtype", "shape", "layer"),
    [
        (u8, (1, 3, 75, 74), {"size": 7, "stride": 2}),
        (i8, (2, 3, 52, 53), {"size": 3}),
        (u8, (1, 1, 129, 128), {"size": 4, "stride": 2}),
    ],
)
def test_a_picture_is_copied_so_that_its_windows_are_whole_words(
    target, dtype, shape, layer, tmp_path
):
    layers = Layers(dtype)
    y = layers.convolve(layers.input(*shape), 8, **layer, zero=90)
    (matmul,) = [x for x in groups_of(layers.check(target, y), tmp_path) if "int32 result" in x]
    assert " if " not in matmul, "the copy holds the padding"


@pytest.mark.parametrize(
    ("channels", "filters", "name"), [(24, 16, "4096x64x96"), (48, 24, "4096x96x192")]
)
def test_hopper_takes_several_short_rows_as_one(target, channels, filters, name, tmp_path):
    if target != TARGETS["cuda"]:
        pytest.skip("only the cuda device does")
    layers = Layers(u8)
    x = layers.convolve(layers.input(1, 4, 128, 128), channels, 1)
    runner = layers.check(target, layers.convolve(x, filters, 1, zero=77))
    runner._dump(tmp_path)
    if any("wgmma" in path.read_text() for path in tmp_path.glob("*.ir")):
        assert any(tmp_path.glob(f"*matmul_{name}_*.ir"))


@pytest.mark.parametrize("dtype", [u8, i8])
def test_layers_with_one_input_share_a_matmul_on_a_gpu(target, dtype, tmp_path):
    net, steps, parts, expected = Net(), integers(dtype, 20, 48), [], []
    x = net.DequantizeLinear(net.input(steps), f32(0.02), dtype(9))
    for n in 16, 24, 8:
        w, scales = integers(i8, 48, n), np.linspace(0.01, 0.02, n, dtype=f32)
        y = net.Add(scales * 99, net.MatMul(x, net.DequantizeLinear(w, scales, axis=1)))
        parts.append(net.MatMul(net.input(np.eye(20, dtype=f32)), y))
        expected.append(f32((steps.astype(i64) - 9) @ w) * scales * f32(0.02) + scales * 99)
    runner = target.runner(net.model(*parts))
    for actual, wanted in zip(runner.run(net.feeds), expected, strict=True):
        assert_agrees(actual, wanted)
    matmuls = "".join(groups_of(runner, tmp_path)).count("int32 result")
    assert matmuls == (3 if target.device == "cpu" else 1)


@pytest.mark.parametrize(
    ("left", "right", "shapes"),
    [
        (u8, i8, ((70, 400), (400, 72))),
        (i8, u8, ((2, 19, 37), (2, 37, 21))),
        (i8, i8, ((2, 4100), (4100, 9))),
        (u8, u8, ((17, 3200), (3200, 16))),
    ],
)
@pytest.mark.parametrize("is_constant", [True, False])
def test_zero_points_of_rows_and_columns_are_exact(target, left, right, shapes, is_constant):
    net, a, b = Net(), integers(left, *shapes[0]), integers(right, *shapes[1])
    a_zero, b_zero = integers(left, *a.shape[:-1], 1), integers(right, b.shape[-1])
    weights = (b, b_zero) if is_constant else (net.input(b), net.input(b_zero))
    y = net.MatMulInteger(net.input(a), weights[0], net.input(a_zero), weights[1])
    (y,) = target.run(net.model(y), net.feeds)
    np.testing.assert_array_equal(y, (a.astype(i64) - a_zero) @ (b.astype(i64) - b_zero))


def dynamic_layer(net, x, w, scales):
    steps, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
    sums = net.Cast(net.MatMulInteger(steps, w, zero, np.zeros(len(scales), i8)), to=1)
    return net.Mul(sums, net.Mul(scale, scales))


def test_dynamic_quantisation_follows_a_changing_length(target):
    net, w, scales = Net(), integers(i8, 48, 40), np.linspace(0.01, 0.02, 40, dtype=f32)
    model = net.model(dynamic_layer(net, net.input(f32(0), ["rows", 48]), w, scales))
    runner = target.runner(model)
    for rows in (9, 21, 30, 18):
        feeds = {"x0": integers(u8, rows, 48).astype(f32) / 4 - 20}
        feeds["x0"][0, :2] = -20, 43.75  # so that the scale is exact
        steps = ((feeds["x0"] + 20) * 4).astype(i64) - 80
        assert_agrees(runner.run(feeds)[0], (steps @ w).astype(f32) * (scales / 4))


def test_a_changing_k_is_padded_with_the_zero_point(target):
    net = Net()
    a, b = net.input(u8(0), [20, "k"]), net.input(i8(0), ["k", 24])
    runner = target.runner(net.model(net.MatMulInteger(a, b, u8(77), i8(-5))))
    for k in (5, 19, 30, 17):
        a, b = integers(u8, 20, k), integers(i8, k, 24)
        expected = (a.astype(i64) - 77) @ (b.astype(i64) + 5)
        np.testing.assert_array_equal(runner.run([a, b])[0], expected)


def matmul_is_of_bytes(net, y, folder):
    model = net.model(y)
    runner = CPU.runner(model)
    assert_agrees(runner.run(net.feeds)[0], reference(model, net.feeds)[0])
    return "int32 result" in "".join(groups_of(runner, folder))


@pytest.mark.parametrize(("axis", "is_of_bytes"), [(1, True), (0, False)])
def test_scales_must_not_vary_along_k(axis, is_of_bytes, tmp_path):
    net, scales = Net(), np.linspace(1, 2, 16, dtype=f32)
    x = net.DequantizeLinear(net.input(integers(u8, 8, 16)), f32(0.1), u8(3))
    y = net.MatMul(x, net.DequantizeLinear(integers(i8, 16, 16), scales, axis=axis))
    assert matmul_is_of_bytes(net, y, tmp_path) == is_of_bytes


@pytest.mark.parametrize(("k", "shift"), [(70000, 0), (64, 1e6), (64, 0.5)])
def test_float_sums_that_int32_cannot_hold_stay_floats(k, shift, tmp_path):
    net = Net()
    x = net.Add(net.Cast(net.input(np.full((3, k), 255, u8)), to=1), f32(shift))
    y = net.MatMul(x, net.DequantizeLinear(integers(i8, k, 2) | i8(126), f32(1)))
    y = net.Add(y, net.MatMul(x, net.DequantizeLinear(np.full((k, 2), 127, i8), f32(1))))
    assert not matmul_is_of_bytes(net, y, tmp_path)


def test_int32_operands_that_are_not_bytes_still_multiply(target):
    net, a, b = Net(), integers(i32, 9, 20), integers(i32, 20, 12)
    (y,) = target.run(net.model(net.MatMul(net.input(a), b)), net.feeds)
    np.testing.assert_array_equal(y, a @ b)


ACTIVATIONS = {
    "SiLU": (lambda net, x: net.Sigmoid(x), lambda x: 1 / (1 + np.exp(-x))),
    "hard swish": (lambda net, x: net.HardSigmoid(x), lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
}


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("layer", [(40, 1, 1), (5, 3, 1), (24, 3, 24), "residual"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_between_quantisations(target, name, layer, dtype):
    """The CPU looks these up in a table."""
    layers, (write, compute) = Layers(dtype), ACTIVATIONS[name]
    net, x = layers.net, layers.input(2, 24, 9, 11)
    if layer == "residual":
        x = layers.convolve(x, 24, 1, zero=120)
        x = layers.add(layers.convolve(x, 24, 1, zero=110), x, 140)
    else:
        x = layers.convolve(x, *layer, zero=140)
    real = x["steps"] * float(x["scale"])
    gate = layers.output(write(net, x["real"]), compute(real) * 253, f32(1 / 253), layers.zero(0))
    scale = f32(0.617 * x["scale"])
    scaled = real * gate["steps"] / 253 / scale
    y = layers.output(net.Mul(x["real"], gate["real"]), scaled, scale, layers.zero(30))
    assert len(np.unique(y["expected"])) > 50
    layers.check(target, y)


def test_a_float_bias_and_an_average_pool_stay_within_a_step(target):
    net, w = Net(), integers(i8, 24, 16, 1, 1)
    x = net.DequantizeLinear(net.input(integers(i8, 1, 16, 6, 6)), f32(0.03), i8(4))
    y = net.Conv(x, net.DequantizeLinear(w, f32(0.002)), np.linspace(-1, 1, 24, dtype=f32))
    steps = net.QuantizeLinear(net.Clip(y, f32(-0.5), f32(2)), f32(0.017), i8(-61))
    y = net.DequantizeLinear(steps, f32(0.017), i8(-61))
    y = net.AveragePool(y, kernel_shape=[3, 3], pads=[1] * 4)
    model = net.model(steps, net.QuantizeLinear(y, f32(0.011), i8(-90)))
    for ours, theirs in zip(target.run(model, net.feeds), reference(model, net.feeds), strict=True):
        assert np.abs(ours.astype(int) - theirs).max() <= 1
        assert (ours != theirs).mean() < 0.01


@pytest.mark.parametrize("dtype", [u8, i8])
def test_quantising_rounds_ties_to_even_before_an_odd_zero_point(target, dtype):
    net, x = Net(), np.append(np.arange(-300, 300, 0.25, f32), f32([np.inf, -np.inf, 1e30, -1e30]))
    (y,) = target.run(net.model(net.QuantizeLinear(net.input(x), f32(0.5), dtype(7))), net.feeds)
    ends = np.iinfo(dtype)
    np.testing.assert_array_equal(y, np.clip(np.rint(2 * x) + 7, ends.min, ends.max))


@pytest.mark.parametrize("dtype", [u8, i8])
@pytest.mark.parametrize("axis", [0, 1])
def test_quantising_with_zero_points_that_are_inputs(target, dtype, axis):
    net, x = Net(), np.arange(-330, 330, 0.5, f32).reshape(33, 40)
    zeros, ends = integers(dtype, x.shape[axis]), np.iinfo(dtype)
    y = net.QuantizeLinear(net.input(x), np.ones(len(zeros), f32), net.input(zeros), axis=axis)
    expected = np.clip(np.rint(x) + np.expand_dims(zeros, 1 - axis), ends.min, ends.max)
    np.testing.assert_array_equal(target.run(net.model(y), net.feeds)[0], expected)


def test_a_concatenation_of_different_scales_is_quantised_again(target):
    net, parts = Net(), [integers(u8, 5, n) for n in (24, 40)]
    reals = [net.DequantizeLinear(net.input(x), f32(s)) for x, s in zip(parts, (1, 2), strict=True)]
    y = net.QuantizeLinear(net.Concat(*reals, axis=1), f32(4), u8(3))
    expected = np.rint(np.hstack([parts[0] / 4, parts[1] / 2])) + 3
    np.testing.assert_array_equal(target.run(net.model(y), net.feeds)[0], expected)
