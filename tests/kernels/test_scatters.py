"""Scatters whose updates collide, which a GPU combines by atomics or by sorting."""

import numpy as np
import pytest
from support import FULL, Net, assert_agrees, normal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 3, "opencl": 1, "metal": 1, "cuda": 2}
COMBINERS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def scatter(target, base, rows, updates, reduction):
    net = Net()
    operands = map(net.input, (base, rows[:, None], updates))
    return target.run(net.model(net.ScatterND(*operands, reduction=reduction)), net.feeds)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
@pytest.mark.parametrize("reduction", COMBINERS)
def test_many_updates_for_each_row(target, reduction, dtype):
    rows = np.random.default_rng(0).integers(0, 37, 700)
    base, updates = ((normal(count, 3) * 50).astype(np.int32).astype(dtype) for count in (40, 700))
    if dtype == np.float32:
        updates *= normal(700, 3, seed=1)
        updates[:4, 0], updates[:2, 1] = (np.nan, np.inf, -np.inf, np.inf), (np.inf, -np.inf)
        rows[:4] = 0, 0, 1, 2
    expected = base.copy()
    with np.errstate(invalid="ignore"):
        COMBINERS[reduction].at(expected, rows, updates)
    assert_agrees(scatter(target, base, rows, updates, reduction), expected)


def test_each_sum_keeps_its_own_precision(target):
    """Tiny sums lie beside huge ones."""
    rows = np.arange(600) % 30
    updates = np.abs(normal(600)) * np.float32(10.0 ** (2 * rows - 30))
    actual = scatter(target, np.zeros(30, np.float32), rows, updates, "add")
    np.testing.assert_allclose(actual, np.bincount(rows, updates), rtol=1e-6)


@pytest.mark.parametrize(("count", "width"), [(9000, 1), (4200, 128)])
def test_large_sums(target, count, width):
    """Narrow rows take larger workgroups, and wide ones are sorted."""
    rows = np.random.default_rng(0).integers(0, 300, count)
    base, updates = normal(310, width), normal(count, width)
    expected = base.copy()
    np.add.at(expected, rows, updates)
    assert_agrees(scatter(target, base, rows, updates, "add"), expected)
