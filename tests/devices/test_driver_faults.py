"""Models that software drivers get wrong unless Ingot steps in: see docs/reference/devices.md."""

import conformance
import ingot
import numpy as np
import pytest
from support import FULL, Net, assert_agrees, check, normal


def test_attention_over_very_many_keys_is_right_or_refused(target):
    """Old lavapipes leave a loop after 65,535 iterations, and here its end is a parameter."""
    if not FULL and target.limits != "phone":
        pytest.skip("slow; only the phone target runs on an old lavapipe")
    keys, queries, width = 700_000, 4, 4
    values = np.zeros((1, 1, keys, width), np.float32)
    values[:, :, keys // 2 :] = 1
    net = Net(opset=23)
    q = net.input(np.zeros((1, 1, queries, width), np.float32))
    k, v = (net.input(x, [1, 1, "keys", width]) for x in (np.zeros_like(values), values))
    runner = target.runner(net.model(net.Attention(q, k, v)))
    try:
        (actual,) = runner.run(net.feeds)
    except ingot.Error as error:
        assert isinstance(error, ingot.LimitError) and "stops after 65535" in str(error)
    else:
        assert_agrees(actual, np.full((1, 1, queries, width), 0.5, np.float32))


def test_loops_that_depend_on_data_are_not_refused(target):
    """A float remainder and an integer power loop for as long as their operands need."""
    net = Net()
    x = net.input(normal(3, 40) * np.float32(1e30), ["n", 40])
    y = net.input(normal(3, 40, seed=1), ["n", 40])
    powers = net.input(np.int64([0, 1, 7, 30]), ["m"])
    check(target, net, net.Mod(x, y, fmod=1), net.Pow(np.int64(3), powers))


@pytest.mark.parametrize("name", ["prefill_with_past", "no_past_explicit_zeros"])
def test_comparisons_survive_barriers(target, name):
    """PoCL packs the comparisons inside these kernels' exponentials, and reads them back wrong."""
    folder = conformance.DATA / "node" / f"test_linear_attention_{name}"
    conformance.check_case(target, conformance.Case(folder.name, folder, frozenset()))
