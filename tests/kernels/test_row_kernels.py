"""Reductions that many threads share, and the cheaper functions of kernels that store float16."""

import dataclasses

import numpy as np
import pytest
from support import Net, assert_agrees, check, seeds

LENGTHS = [40, 197, 1023, 4096, 9000, 33000]


def scheduled(target, seed):
    return dataclasses.replace(target, schedule_rank=seed // len(LENGTHS) * 7)


@pytest.mark.parametrize("seed", seeds(6, 18))
def test_softmax_of_long_rows(target, seed):
    length, net = LENGTHS[seed % len(LENGTHS)], Net()
    x = np.random.default_rng(seed).normal(0, 3, (3, length)).astype(np.float16)
    x[1, ::2] = -np.inf
    weights = np.exp(x.astype(np.float64))
    (actual,) = scheduled(target, seed).run(net.model(net.Softmax(net.input(x))), net.feeds)
    assert_agrees(actual, (weights / weights.sum(1, keepdims=True)).astype(np.float16))


@pytest.mark.parametrize("seed", seeds(6, 18))
def test_extremes_keep_a_nan_from_any_element(target, seed):
    length, net, rng = LENGTHS[seed % len(LENGTHS)], Net(), np.random.default_rng(seed)
    x = rng.standard_normal((11, length), np.float32)
    x[np.arange(8), rng.integers(length // 8) * 8 + np.arange(8)] = np.nan
    x[8, -1], x[9, 0] = np.inf, -np.inf
    source, axes = net.input(x), np.int64([1])
    model = net.model(*(net.node(op, source, axes) for op in ("ReduceMax", "ReduceMin")))
    greatest, least = scheduled(target, seed).run(model, net.feeds)
    np.testing.assert_array_equal(greatest, x.max(1, keepdims=True))
    np.testing.assert_array_equal(least, x.min(1, keepdims=True))


@pytest.mark.parametrize(("length", "dtype"), [(70001, np.float16), (66000, np.float32)])
def test_softmax_of_rows_that_no_thread_group_can_hold(target, length, dtype):
    """Each thread's running sum must survive whatever comes before and after the greatest."""
    x = np.random.default_rng(length).normal(0, 3, (8, length))
    x[0] = np.linspace(-200, 20, length)
    x[1, :-5], x[2, 5:], x[3] = -np.inf, -np.inf, -np.inf
    x[4, 1000], x[5, -1], x[6, : length // 2] = np.inf, np.nan, np.finfo(dtype).min
    x = x.astype(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        shifted = x.astype(np.float64) - x.max(1, keepdims=True)
        logarithms = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        expectations = {"Softmax": np.exp(logarithms), "LogSoftmax": logarithms}
        expectations = {op: values.astype(dtype) for op, values in expectations.items()}
    for op, expected in expectations.items():
        net = Net()
        (actual,) = target.run(net.model(net.node(op, net.input(x))), net.feeds)
        for row in range(len(x)):
            assert_agrees(actual[row], expected[row])


@pytest.mark.parametrize("length", [40000, 41003])
def test_norms_of_rows_that_no_thread_group_can_hold(target, length):
    """The running variance must bear a large mean, a drift, an outlier and equal elements."""
    x = np.random.default_rng(length).standard_normal((6, length), np.float32)
    x[0] += 300
    x[1] += np.linspace(-50, 900, length, dtype=np.float32)
    x[2, 0], x[3], x[4, -1] = 1e6, 2, np.nan
    gaps = x - x.mean(1, np.float64, keepdims=True)
    expected = np.float32(gaps / np.sqrt(np.mean(gaps**2, 1, keepdims=True) + 1e-5))
    net = Net()
    y = net.LayerNormalization(net.input(x), np.ones(length, np.float32))
    (actual,) = target.run(net.model(y), net.feeds)
    for row in range(len(x)):
        assert_agrees(actual[row], expected[row])


@pytest.mark.parametrize("seed", seeds(4, 24))
def test_rows_that_start_anywhere_in_a_vector(target, seed):
    """Beside the rows lie a slice, a padded tensor and weights, which are all aligned otherwise."""
    rng, net = np.random.default_rng(seed), Net()
    length = int(rng.choice([192, 256, 1024, 2560]) + rng.integers(1, 8))
    dtype, axes = (np.float16, np.float32)[seed % 2], np.int64([1])
    x, wider, shorter = (
        rng.standard_normal((9, length + more)).astype(dtype) for more in (0, 3, -5)
    )
    scale = rng.standard_normal(length).astype(dtype)
    sliced = net.Slice(net.input(wider), np.int64([3]), np.int64([length + 3]), axes)
    padded = net.Pad(net.input(shorter), np.int64([0, 2, 0, 3]))
    total = net.Add(net.Add(net.input(x), sliced), padded)
    codes = rng.integers(-100, 100, (9, length), np.int8)
    outputs = net.LayerNormalization(total, scale), net.ArgMax(net.input(codes), axis=1)
    target = dataclasses.replace(target, schedule_rank=seed // 2 * 5)
    normalised, positions = target.run(net.model(*outputs), net.feeds)
    exact = x.astype(np.float64) + wider[:, 3:] + np.pad(shorter, [(0, 0), (2, 3)])
    exact = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    assert_agrees(normalised, (exact * scale).astype(dtype))
    np.testing.assert_array_equal(positions, codes.argmax(1, keepdims=True))


@pytest.mark.parametrize("length", [100, 20000])
def test_threads_combine_wide_integers_and_booleans(target, length):
    net, axes = Net(), np.int64([1])
    x = np.random.default_rng(length).integers(-(2**45), 2**45, (2, length))
    flags = np.arange(2 * length).reshape(2, length) == length - 3
    model = net.model(net.ReduceSum(net.input(x), axes), net.ReduceMax(net.input(flags), axes))
    sums, found = target.run(model, net.feeds)
    np.testing.assert_array_equal(sums, x.sum(1, keepdims=True))
    np.testing.assert_array_equal(found, [[True], [False]])


def test_exponentials_of_every_float16_are_within_one_ulp(target):
    net, x = Net(), np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    source = net.input(x)
    results = target.run(net.model(net.Exp(source), net.Sigmoid(source)), net.feeds)
    with np.errstate(over="ignore", invalid="ignore"):
        exact = np.exp(x.astype(np.float64)), 1 / (1 + np.exp(-x.astype(np.float64)))
        for actual, expected in zip(results, exact, strict=True):
            np.testing.assert_allclose(actual, expected.astype(np.float16), 2**-10, 2**-24)


def test_a_quotient_of_exponentials_survives_a_huge_divisor(target):
    net = Net()
    power = net.Exp(net.input(np.float32([-80, -3, 0, 5, 87.5, 88.5])))
    check(target, net, net.Div(power, net.Add(power, np.float32(1))))


def test_softmax_of_one_hidden_element_is_nan(target):
    """A driver without float controls may take x / x for 1."""
    net, x = Net(), np.float16([[-np.inf], [2]])
    (actual,) = target.run(net.model(net.Softmax(net.input(x))), net.feeds)
    np.testing.assert_array_equal(actual, [[np.nan], [1]])


@pytest.mark.parametrize(("groups", "each"), [(1, 40), (3, 8), (2, 7)])
def test_many_filters_of_one_channel(target, groups, each):
    rng, net = np.random.default_rng(each), Net()
    x = net.input(rng.standard_normal((2, groups, 400), np.float32))
    filters = rng.standard_normal((groups * each, 1, 10), np.float32)
    runner = check(target, net, net.Conv(x, filters, strides=[5], group=groups))
    assert runner._last_plan.kernels[0].name.startswith("matmul" if each >= 8 else "reduce")
