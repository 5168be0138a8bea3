"""The run that the PyTorch back end makes, on DLPack tensors that need no PyTorch."""

import sys

import ingot
import numpy as np
import pytest
from ingot import _core
from support import Net, assert_agrees, normal, open_device

TABLE, ROWS = normal(5, 3), np.int64([4, 0, 2, 2])


@pytest.fixture
def lookup(target):
    """Its second output is its input, and the first's size is no multiple of 16 bytes."""
    net = Net()
    rows = net.input(ROWS, ["n"])
    return target.load(net.model(net.ReduceSum(net.Gather(TABLE, rows)), net.Identity(rows)))


def capsules(tensors):
    return [tensor.__dlpack__() for tensor in tensors]


@pytest.mark.parametrize("is_shared", [True, False], ids=["on the device", "on the host"])
def test_outputs_are_allocated_by_shape_or_given(lookup, is_shared):
    def blank(shapes):
        types = np.float32, np.int64
        outputs[:] = [place(np.zeros(*form)) for form in zip(shapes, types, strict=True)]
        return capsules(outputs)

    home = lookup.device if is_shared else open_device("cpu")
    place = (lambda x: ingot.tensor(x, home)) if is_shared else (lambda x: x)
    runner, outputs, calls = lookup._take_runner(), [], []
    for step, rows in enumerate([ROWS, ROWS[::-1].copy(), ROWS[:3], ROWS[1:], ROWS]):
        given = blank([(1, 1), rows.shape]) if step % 2 else blank
        meanwhile = (lambda: calls.append(1)) if step > 2 else None
        inputs = capsules([place(rows)])
        _core.runner_run_foreign(runner, home._handle, is_shared, inputs, given, 2, meanwhile)
        assert_agrees(np.asarray(outputs[0]), TABLE[rows].sum(keepdims=True))
        assert_agrees(np.asarray(outputs[1]), rows)
    assert len(calls) == 2


def test_a_failure_lets_go_of_the_tensors(lookup):
    def run(rows, meanwhile=None):
        home, outputs = open_device("cpu")._handle, capsules([total, copy])
        _core.runner_run_foreign(runner, home, False, capsules([rows]), outputs, 2, meanwhile)

    runner, bad = lookup._take_runner(), ROWS + 3
    total, copy = np.zeros((1, 1), np.float32), np.zeros_like(ROWS)
    references = [*map(sys.getrefcount, (bad, total, copy))]
    with pytest.raises(ingot.InputError, match="index"):
        run(bad)
    with pytest.raises(ZeroDivisionError):
        run(ROWS, lambda: 1 / 0)
    with pytest.raises(ingot.InputError, match="float32"):
        run(total)
    assert [*map(sys.getrefcount, (bad, total, copy))] == references
    run(ROWS)
    assert_agrees(copy, ROWS)
