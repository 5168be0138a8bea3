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
def test_extremes_keep_a_nan_from_any_lane(target, seed):
    length, net, rng = LENGTHS[seed % len(LENGTHS)], Net(), np.random.default_rng(seed)
    x = rng.standard_normal((11, length), np.float32)
    x[np.arange(8), rng.integers(length // 8) * 8 + np.arange(8)] = np.nan
    x[8, -1], x[9, 0] = np.inf, -np.inf
    source, axes = net.input(x), np.int64([1])
    model = net.model(*(net.node(op, source, axes) for op in ("ReduceMax", "ReduceMin")))
    greatest, least = scheduled(target, seed).run(model, net.feeds)
    np.testing.assert_array_equal(greatest, x.max(1, keepdims=True))
    np.testing.assert_array_equal(least, x.min(1, keepdims=True))


@pytest.mark.parametrize("length", [100, 20000])
def test_threads_combine_wide_integers_and_booleans(target, length):
    net, axes = Net(), np.int64([1])
    x = np.random.default_rng(length).integers(-(2**45), 2**45, (2, length))
    flags = np.arange(2 * length).reshape(2, length) == length - 3
    model = net.model(net.ReduceSum(net.input(x), axes), net.ReduceMax(net.input(flags), axes))
    sums, found = target.run(model, net.feeds)
    np.testing.assert_array_equal(sums, x.sum(1, keepdims=True))
    np.testing.assert_array_equal(found, [[True], [False]])


def test_exponentials_of_every_float16_are_within_one_place(target):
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
    assert runner.kernels[0].name.startswith(b"contract" if each >= 8 else b"reduce")
