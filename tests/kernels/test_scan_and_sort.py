"""Scans, sorts and the operators with shapes that depend on a mask, against NumPy."""

import numpy as np
import pytest
import support
from graph_support import check, graph_on, sample
from support import FULL, Net

LONG = 3_000_001 if FULL else 150_001
SCANS = [
    ((5,), 0, np.float32),
    ((37, 3), 1, np.int64),
    ((3, 1000), -1, np.float16),
    ((2, 5000), 1, np.uint8),
    ((2, 50, 12), 1, np.float32),
    ((3, 700, 5), 1, np.int64),
    ((LONG,), 0, np.float32),
    ((2, 9001), 1, np.int64),
    ((0, 4), 1, np.float32),
    ((4, 1), 1, np.int32),
]
SORTS = [
    ((300, 5), 1, np.float32, 0),
    ((2, 100, 3), 1, np.float16, 0),
    ((3, 2048), 1, np.int32, 0),
    ((2, 1500), 1, np.int64, 0),
    ((5000,), 0, np.uint64, 1200),
    ((2, 4500), 1, np.float32, 0),
    ((3000,), 0, np.int8, 0),
    ((70,), 0, np.bool_, 0),
    ((2, LONG), 1, np.float32, 50),
    ((20_000,), 0, np.float32, 0),
    ((3, 0), 1, np.float32, 0),
]


def awkward(shape, dtype):
    """With many ties, and the values at the ends of the type."""
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        pool = [*rng.normal(size=200), 0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf]
    elif dtype is np.bool_:
        pool = [False, True]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [*rng.integers(least, most, 200, dtype), least, most, 0, 1]
    return rng.choice(np.array(pool, dtype), shape)


def test_cumsum(target):
    for shape, axis, dtype in sample(target, SCANS, on_gpu=3):
        graph, is_float = graph_on(target), np.dtype(dtype).kind == "f"
        x = np.random.default_rng(0).random(shape).astype(dtype) if is_float else None
        x = awkward(shape, dtype) if x is None else x
        expected = np.cumsum(x, axis, np.float64 if is_float else dtype)
        check(graph, (graph.cumsum(graph.feed(x), axis), expected))


def test_reversed_and_exclusive_products(target):
    net, x = Net(26), np.random.default_rng(0).uniform(0.9, 1.1, (3, 70)).astype(np.float32)
    model = net.model(net.CumProd(net.input(x), np.int64(1), reverse=1, exclusive=1))
    support.assert_agrees(target.run(model, net.feeds)[0], np.cumprod(x[:, ::-1], 1)[:, ::-1] / x)


def test_maps_fuse_around_a_scan(target):
    graph, x = graph_on(target), awkward((4, 128), np.bool_)
    mask = graph.cast(graph.feed(x), np.int64)
    positions = graph.mul(graph.cumsum(mask, 1), mask)
    assert len(check(graph, (positions, x.cumsum(1) * x))._last_plan.kernels) == 1


def test_sort(target):
    cases = [(*case, descends) for case in SORTS for descends in (False, True)]
    cases = cases if target.device == "cpu" else cases[::4] + cases[3::4]
    for shape, axis, dtype, count, descends in sample(target, cases, on_gpu=2):
        graph, x = graph_on(target), awkward(shape, dtype)
        ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
        order = np.argsort(-ranks if descends else ranks, axis, kind="stable")
        order = order.take(range(count or shape[axis]), axis)
        results = graph.sort(graph.feed(x), axis, descending=descends, count=count or None)
        values, indices = graph.runner(*results).run(graph.feeds)
        np.testing.assert_array_equal(indices, order, strict=True)
        np.testing.assert_array_equal(values, np.take_along_axis(x, order, axis), strict=True)


def test_float64_visits_the_host(target):
    net, x = Net(), np.random.default_rng(0).normal(size=(2, 9000))
    data, rows = net.input(x), net.input(np.array([[1], [1], [0]]))
    total = net.ScatterND(data, rows, net.input(x[[0, 1, 1]]), reduction="add")
    top = net.TopK(data, np.array([3]), outputs=2)
    support.check(target, net, total, net.CumSum(data, np.int64(1)), *top)


@pytest.mark.parametrize("capacity", [4, 40])
def test_nonzero_with_a_capacity(target, capacity):
    graph, x = graph_on(target), np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 3
    found, expected = np.argwhere(x), np.full((capacity, 3), -1)
    expected[: len(found)] = found[:capacity]
    coordinates, count = graph.nonzero(graph.feed(x), capacity)
    check(graph, (coordinates, expected), (count, len(found)))


def test_masks_end_one_segment_each(target):
    net, x = Net(), awkward((3, 4000), np.float32)
    data = net.input(x)
    kept = net.Compress(data, net.input(np.ones(3990, bool)), axis=1)
    runner = target.runner(net.model(net.NonZero(data), kept))
    for share in 0.5, 0, 1:
        mask = np.random.default_rng(0).random(x.shape) < share
        masked = np.where(mask, x, 0)
        coordinates, columns = runner.run([masked, mask[0, :3990]])
        np.testing.assert_array_equal(coordinates, np.array(masked.nonzero()), strict=True)
        np.testing.assert_array_equal(columns, masked.compress(mask[0, :3990], 1), strict=True)
        assert runner._last_plan.segments == 3
