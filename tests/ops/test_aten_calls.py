"""ATen operators and arguments that the exporter decomposes or seldom writes, against NumPy."""

import ingot
import numpy as np
import pytest
from pte_support import flatbuffer, ints, number, tensor
from support import assert_agrees

f32, i64 = np.float32, np.int64
KINDS = {"uint8": 0, "int16": 2, "int32": 3, "int64": 4, "float16": 5, "float32": 6, "bool": 11}
KINDS["complex64"] = 9
NULL, BOOL, INTEGERS, TENSORS, OPTIONAL_TENSORS = map(np.uint8, (1, 3, 7, 10, 11))
DYNAMISM = 8


class Method:
    """Writes a program call by call. Arrays become its inputs, and lists hold integers."""

    def __init__(self):
        self.values, self.inputs, self.feeds, self.operators, self.instructions = [], [], [], [], []

    def add(self, value):
        self.values.append(value)
        return Slot(len(self.values) - 1)

    def tensor(self, like, is_static=True):
        tag, fields = tensor(4096 * len(self.values), like.shape, kind=KINDS[like.dtype.name])
        return self.add((tag, fields | {DYNAMISM: np.int8(not is_static)}))

    def argument(self, x):
        if isinstance(x, Slot):
            return x
        if isinstance(x, np.ndarray):
            self.feeds.append(x)
            self.inputs.append(self.tensor(x))
            return self.inputs[-1]
        if isinstance(x, list):
            return self.add((INTEGERS, (i64([self.argument(item) for item in x]),)))
        if isinstance(x, tuple):
            return self.add((OPTIONAL_TENSORS, (ints(*map(self.argument, x)),)))
        if isinstance(x, bool):
            return self.add((BOOL, (np.uint8(x),)))
        return self.add((NULL, {}) if x is None else number(x))

    def call(self, name, *arguments):
        """The last argument is the result."""
        name, _, overload = (name if "::" in name else f"aten::{name}").partition(".")
        slots = ints(*map(self.argument, arguments))
        self.instructions.append((np.uint8(1), (len(self.operators), slots)))
        self.operators.append((name, overload))
        return arguments[-1]

    def call_into(self, results, name, *arguments):
        """An out variant is given its results, and returns them too."""
        outs = [self.tensor(like) for like in results]
        out = outs[0] if len(outs) == 1 else self.add((TENSORS, (ints(*outs),)))
        self.call(name, *arguments, out, out)
        return outs

    def program(self, outputs):
        plan = {0: "forward", 2: self.values, 3: ints(*self.inputs), 4: ints(*outputs)}
        plan |= {5: [{2: self.instructions}], 6: self.operators}
        return flatbuffer((0, [plan], []), b"ET12")

    def run(self, target, outputs):
        return target.run(self.program(outputs), self.feeds)


class Slot(int):
    """A value's index in a method."""


def case(name, *arguments, gives):
    results = [np.asarray(x) for x in (gives if isinstance(gives, tuple) else [gives])]
    return pytest.param(name, arguments, results, id=name)


X = np.arange(-2, 4, dtype=f32).reshape(2, 3)
IMAGE = np.arange(16, dtype=f32).reshape(1, 1, 4, 4)
GAPS = np.abs(X[:, None] - X[:, ::-1])
WIDE = np.random.default_rng(0).uniform(1, 2, (1, 1, 3, 5)).astype(np.float16)

CASES = [
    case("zeros.out", [2, 3], gives=np.zeros((2, 3), f32)),
    case("ones.out", [3], gives=np.ones(3, np.int32)),
    case("arange.out", 4, gives=np.arange(4)),
    case("rsub.Scalar_out", X, 1.5, 2, gives=1.5 - 2 * X),
    case("masked_fill.Scalar_out", X, X[0] < -1, 9, gives=np.where(X[0] < -1, 9, X)),
    case("native_dropout.out", X, 0.5, False, gives=(X, np.ones(X.shape, bool))),
    case("native_dropout.out", X, 1.0, True, gives=(0 * X, np.zeros(X.shape, bool))),
    case("isnan.out", i64([1, 2]), gives=[False, False]),
    case("sign.out", X > 0, gives=X > 0),
    case("pow.Tensor_Scalar_out", X + 3, -0.5, gives=(X + 3) ** -0.5),
    case("pow.Tensor_Scalar_out", X + 3, 0.5, gives=np.sqrt(X + 3)),
    case("lt.Tensor_out", np.uint8([200, 7]), np.int16([300, -1]), gives=[True, False]),
    case("elu.out", X, 0.5, 2.0, 3.0, gives=2 * np.where(X < 0, 0.5 * np.expm1(3 * X), X)),
    case("unbind_copy.int_out", X, 1, gives=tuple(X.T)),
    case("triu.out", X, 2**40, gives=np.zeros_like(X)),
    case("tril.out", X, -1, gives=np.tril(X, -1)),
    case("cumsum.out", np.array(f32(3)), 0, None, gives=f32(3)),
    case("as_strided_copy.out", X, [0, 2], [9, 9], gives=np.zeros((0, 2), f32)),
    case("index.Tensor_out", X, (np.array(True),), gives=X[None]),
    case("nonzero.out", np.array(f32(3)), gives=np.zeros((1, 0), i64)),
    case("repeat_interleave.Tensor_out", i64([2, 0, 1]), None, gives=i64([0, 0, 2])),
    case(
        "select_scatter.out", X, f32([7, 8]), 1, np.array(-1), gives=f32([[-2, -1, 7], [1, 2, 8]])
    ),
    case("_cdist_forward.out", X, X[:, ::-1].copy(), 0.0, None, gives=f32((GAPS > 0).sum(2))),
    case("_cdist_forward.out", X, X[:, ::-1].copy(), np.inf, None, gives=GAPS.max(2)),
    case("upsample_nearest2d.vec_out", IMAGE, [8, 4], None, gives=IMAGE.repeat(2, 2)),
    case(
        "col2im.out",
        *(np.ones((4, 6), f32), [3, 6], [2, 2], [1, 1], [0, 0], [1, 2]),
        gives=f32([[[1] * 6, [2] * 6, [1] * 6]]),
    ),
    case(
        "_adaptive_avg_pool2d.out",
        *(WIDE, [1, 2]),
        gives=np.float16([[[[WIDE[..., :3].mean(), WIDE[..., 2:].mean()]]]]),
    ),
    case(
        "_adaptive_avg_pool2d.out",
        *(np.ones((1, 1, 260, 260), np.float16), [1, 1]),
        gives=np.ones((1, 1, 1, 1), np.float16),
    ),
]


@pytest.mark.parametrize(("name", "arguments", "results"), CASES)
def test_one_call(cpu, name, arguments, results):
    method = Method()
    outputs = method.call_into(results, name, *arguments)
    for actual, expected in zip(method.run(cpu, outputs), results, strict=True):
        assert_agrees(actual, expected)


def test_a_range_that_counts_down_from_a_computed_number(cpu):
    method, expected = Method(), np.arange(10, 7, -1)
    start = method.call("_local_scalar_dense", np.array(10), method.argument(0))
    end = method.call("executorch_prim::add.Scalar", start, -3, method.argument(0))
    out = method.tensor(expected, is_static=False)
    method.call("arange.start_out", start, end, -1, out, out)
    assert_agrees(method.run(cpu, [out])[0], expected)


def test_random_operators_draw_afresh_in_each_run(target):
    method, ones = Method(), np.ones(40_000, f32)
    outputs = [
        *method.call_into([ones], "rand.out", [ones.size]),
        *method.call_into([np.float16(ones)], "rand.out", [ones.size]),
        *method.call_into([ones], "randn.out", [ones.size]),
        *method.call_into([ones, ones > 0], "native_dropout.out", ones, 0.75, True),
    ]
    runner = target.runner(method.program(outputs))
    runner.seed(1)
    first, second = runner.run(method.feeds), runner.run(method.feeds)
    assert all((a != b).mean() > 0.3 for a, b in zip(first, second, strict=True))
    uniform, half, normal, dropped, mask = second
    assert min(uniform.min(), half.min()) >= 0 and max(uniform.max(), half.max()) < 1
    np.testing.assert_array_equal(dropped, 4 * mask)
    moments = uniform.mean(), uniform.var(), normal.mean(), normal.std(), mask.mean()
    np.testing.assert_allclose(moments, [0.5, 1 / 12, 0, 1, 0.25], atol=0.02)


def test_complex_tensors_pass_between_transforms(target):
    method, x = Method(), np.random.default_rng(0).standard_normal((2, 6, 10), f32)
    z = np.complex64(np.fft.rfft2(x, norm="ortho"))
    (spectrum,) = method.call_into([z], "_fft_r2c.out", x, [1, 2], 1, True)
    (rows,) = method.call_into([z], "_fft_c2c.out", spectrum, [1], 2, False)
    parts = np.stack([z.real, z.imag], -1)
    outputs = method.call_into([parts], "view_as_real_copy.out", spectrum)
    outputs += method.call_into([x], "_fft_c2r.out", rows, [2], 0, 10)
    actual = method.run(target, outputs)
    assert_agrees(actual[0], parts)
    assert_agrees(actual[1], x * f32(10 / 60**0.5))


@pytest.mark.parametrize("place", ["neg.out", "inputs and outputs"])
def test_other_uses_of_complex_tensors_are_refused(cpu, place):
    method, z = Method(), np.complex64(np.fft.rfft(X))
    outputs = method.call_into([z], "_fft_r2c.out", X, [1], 0, True)
    outputs = method.call_into([z], place, *outputs) if place == "neg.out" else outputs
    with pytest.raises(ingot.UnsupportedError, match=f"{place} is complex"):
        method.run(cpu, outputs)


WRONG_CALLS = {
    "along the axes [0, 1, 2]": ("_fft_r2c.out", X, [0, 1, 2], 0, True),
    "the probability is 1.5": ("native_dropout.out", X, 1.5, True),
    "sizes [2, 2] are too few": ("avg_pool3d.out", IMAGE, [2, 2]),
    "cannot be pooled to [0, 1]": ("_adaptive_avg_pool2d.out", IMAGE, [0, 1]),
    "the interpolation 3": ("grid_sampler_2d.out", IMAGE, IMAGE, 3, 0, False),
    "the padding [1] does not fit": ("constant_pad_nd.out", X, [1], 0),
    "not axis 1 twice": ("diagonal_copy.out", X, 0, 1, -1),
    "windows of 4 in steps of 1": ("unfold_copy.out", X, 1, 4, 1),
    "its list of tensors is empty": ("cat.out", (), 0),
    "cannot cover a distance of 5": ("arange.start_out", 0, 5, -1),
}


@pytest.mark.parametrize("words", WRONG_CALLS)
def test_a_wrong_call_is_named_with_its_values(cpu, words):
    method, (name, *arguments) = Method(), WRONG_CALLS[words]
    outputs = method.call_into([X], name, *arguments)
    with pytest.raises(ingot.Error) as caught:
        method.run(cpu, outputs)
    assert name in str(caught.value) and words in str(caught.value)
