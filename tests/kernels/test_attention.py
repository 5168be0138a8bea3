"""Attention on tensor cores, over layouts, sizes and schedules, against NumPy."""

import dataclasses

import numpy as np
import pytest
from kernel_nets import attend
from support import PARAMETRIC, Net, assert_agrees, normal, seeds


def stored(net, x, transposes):
    """An input, which may lie in memory with its last two axes swapped."""
    if not transposes:
        return net.input(x)
    return net.Transpose(net.input(np.ascontiguousarray(x.swapaxes(1, 2))), perm=[0, 2, 1])


@pytest.mark.parametrize("seed", seeds(8, 200))
def test_any_layout_and_schedule(gpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    dtype = np.float32 if seed % 4 == 3 else np.float16
    queries, keys = rng.choice([3, 16, 40, 64, 130]), rng.choice([7, 64, 128, 197, 520])
    head_size, width = rng.choice([8, 20, 32, 64, 64, 80, 128], 2)
    q, k = (normal(2, n, head_size, seed=i).astype(dtype) for i, n in enumerate([queries, keys]))
    v = normal(2, keys, width, seed=2).astype(dtype)
    swaps = rng.random(3) < (0.5 if seed % 2 else 0)
    keys_across = net.Transpose(stored(net, k, swaps[1]), perm=[0, 2, 1])
    scores = net.Mul(net.MatMul(stored(net, q, swaps[0]), keys_across), dtype(head_size**-0.5))
    bias = np.zeros(1)
    if seed % 3:
        bias = (3 * normal(*[(2, 1, keys), (queries, keys)][seed % 3 - 1])).astype(dtype)
        scores = net.Add(scores, net.input(bias))
    mixed = net.MatMul(net.Softmax(scores), stored(net, v, swaps[2]))
    target = dataclasses.replace(gpu, schedule_rank=int(rng.integers(1000)) if seed else 0)
    target = target.but(PARAMETRIC if seed % 5 == 4 else 0)
    (y,) = target.run(net.model(mixed), net.feeds, f16=True)
    assert_agrees(y, attend(q, k, v, bias).astype(dtype), f16=True)


@pytest.mark.parametrize(("tokens", "head_size"), [(128, 32), (197, 64), (400, 128)])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_grouped_queries(gpu, tokens, head_size, is_causal):
    net = Net(23)
    q, k, v = (
        normal(1, heads, tokens, head_size, seed=i).astype(np.float16)
        for i, heads in enumerate([4, 2, 2])
    )
    mixed = net.Attention(*map(net.input, (q, k, v)), is_causal=is_causal)
    bias = np.triu(np.full((tokens, tokens), -np.inf), 1) if is_causal else 0
    expected = attend(q, k.repeat(2, 1), v.repeat(2, 1), bias)
    assert_agrees(gpu.run(net.model(mixed), net.feeds)[0], expected.astype(np.float16))
