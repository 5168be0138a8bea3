"""Scans, sorts and scatters on the CPU, which read a plain operand where it lies."""

import numpy as np
import pytest
from support import Net, assert_agrees


def operand(net, x, form):
    """As a whole input, as part of a wider one, or computed."""
    if form == "slice":
        wider = net.input(np.pad(x, [(1, 0), (2, 3)]))
        return net.Slice(wider, np.array([1, 2]), np.array([len(x) + 1, x.shape[1] + 2]))
    return net.Neg(net.input(-x)) if form == "computed" else net.input(x)


def run(cpu, net, *outputs):
    """Every input starts at an odd address."""
    feeds = {
        name: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
        for name, x in net.feeds.items()
    }
    return cpu.runner(net.model(*outputs)).run(feeds)


FORMS = pytest.mark.parametrize("form", ["whole", "slice", "computed"])


@FORMS
def test_sums_down_columns(cpu, form):
    x, net = np.random.default_rng(0).standard_normal((700, 53), np.float32), Net()
    (sums,) = run(cpu, net, net.CumSum(operand(net, x, form), np.array(0)))
    np.testing.assert_array_equal(sums, np.cumsum(x, 0, np.float64).astype(np.float32))


@FORMS
@pytest.mark.parametrize(("length", "k"), [(300, 5), (9001, 5), (9001, 40)])
@pytest.mark.parametrize(("kind", "largest"), [(np.float32, 1), (np.float32, 0), (np.int64, 1)])
def test_top_k_with_ties_and_nans(cpu, form, length, k, kind, largest):
    x, net = np.random.default_rng(k).integers(-400, 400, (4, length)).astype(kind), Net()
    ranks = x.astype(np.float64)
    if kind == np.float32:
        for row, columns in (1, slice(250, 253)), (2, slice(0, length - 2)):
            x[row, columns], ranks[row, columns] = np.nan, np.inf
    _, indices = net.TopK(operand(net, x, form), np.array([k]), largest=largest, outputs=2)
    expected = np.argsort(-ranks if largest else ranks, 1, kind="stable")[:, :k]
    np.testing.assert_array_equal(run(cpu, net, indices)[0], expected)


@FORMS
@pytest.mark.parametrize("width", [1, 150])
@pytest.mark.parametrize("kind", [np.float32, np.int64])
def test_scattered_sums(cpu, form, width, kind):
    rng, net = np.random.default_rng(width), Net()
    updates, rows = rng.integers(-9, 9, (900, width)).astype(kind), rng.integers(0, 30, (900, 1))
    expected = np.ones((30, width), kind)
    given = net.input(expected.copy()), net.input(rows), operand(net, updates, form)
    np.add.at(expected, rows[:, 0], updates)
    assert_agrees(run(cpu, net, net.ScatterND(*given, reduction="add"))[0], expected)
