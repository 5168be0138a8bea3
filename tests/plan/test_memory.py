"""Scratch memory against the peak of the tensors that are live at once."""

import itertools

import numpy as np
import pytest
from random_graphs.generate import generate
from support import Net, check, seeds

ROWS = 8  # makes each tensor a multiple of the 256 bytes that tensors are aligned to


def dense(net, rng, x, inputs, outputs):
    return net.MatMul(x, (rng.standard_normal((inputs, outputs)) / inputs**0.5).astype(np.float32))


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_a_chain_needs_its_two_largest_neighbours(cpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    widths = [int(width) for width in 8 * rng.integers(1, 12, 12)]
    x = net.input(rng.standard_normal((ROWS, widths[0]), np.float32))
    for inputs, outputs in itertools.pairwise(widths):
        x = dense(net, rng, x, inputs, outputs)
    plan = check(cpu, net, x)._last_plan
    assert plan.live_scratch_bytes == 4 * ROWS * max(map(sum, itertools.pairwise(widths[1:-1])))
    assert plan.scratch_bytes <= 1.25 * plan.live_scratch_bytes


@pytest.mark.parametrize("seed", seeds(1, 5))
def test_residual_blocks(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    x = net.input(rng.standard_normal((ROWS, 16), np.float32))
    for width in 8 * rng.choice([2, 6, 8], 5):
        x = net.Add(x, dense(net, rng, dense(net, rng, x, 16, width), width, 16))
    plan = check(target, net, x)._last_plan
    assert plan.live_scratch_bytes <= plan.scratch_bytes <= 1.25 * plan.live_scratch_bytes


@pytest.mark.parametrize("seed", seeds(10, 150))
def test_random_graphs(cpu, seed):
    case = generate(seed, steps=40)
    runner = cpu.runner(case.model)
    case.assert_agree([runner.run(feeds) for feeds in case.feeds], case.expected(), "fused")
    plan = runner._last_plan
    assert plan.live_scratch_bytes <= plan.scratch_bytes <= 1.25 * plan.live_scratch_bytes


def test_too_many_live_tensors_to_compare_in_pairs(cpu):
    """Each of 450 results waits for the last, as activations wait for a backward pass."""
    rng, net = np.random.default_rng(0), Net()
    values = [net.input(rng.standard_normal((ROWS, 8), np.float32))]
    for _ in range(450):
        values.append(net.Tanh(dense(net, rng, values[-1], 8, 8)))
    x = net.Add(dense(net, rng, dense(net, rng, values[-1], 8, 16), 16, 8), np.float32(1))
    for value in reversed(values):
        x = net.Add(value, net.Tanh(dense(net, rng, x, 8, 8)))
    plan = cpu.runner(net.model(x)).plan(net.feeds)
    assert 450 * 256 <= plan.scratch_bytes <= 1.25 * plan.live_scratch_bytes
