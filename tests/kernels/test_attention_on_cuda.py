"""Long attention in registers: its ring of tensor copies, and its tests of whole blocks of keys."""

import dataclasses

import cuda_stand_in
import numpy as np
import pytest
from kernel_nets import attend
from support import Net, Target, assert_agrees, normal, seeds

TESTS_PER_DEVICE = {"vulkan": 0, "opencl": 0, "metal": 0, "cuda": 12}


@pytest.fixture(autouse=True)
def require_cuda(gpu):
    if gpu.device != "cuda":
        pytest.skip("only the cuda device keeps its scores in registers")


@pytest.mark.parametrize("rank", range(0, 24, 8))
def test_sliding_window(gpu, rank):
    """Workgroups start at different keys, and have different numbers of blocks."""
    net, tokens = Net(23), 600
    q, k, v = (normal(1, 2, tokens, 64, seed=i).astype(np.float16) for i in range(3))
    behind = np.arange(tokens)[:, None] - np.arange(tokens)
    is_visible = (behind >= 0) & (behind < 330)
    model = net.model(net.Attention(*map(net.input, (q, k, v)), is_visible))
    runner = dataclasses.replace(gpu, schedule_rank=rank).runner(model)
    # With a real GPU's many cores, the first choice would split the keys instead.
    if rank == 0 and gpu == Target("cuda") and not cuda_stand_in.IS_REAL:
        assert "by TMA" in runner.plan(net.feeds).kernels[0].schedule
    expected = attend(q, k, v, np.where(is_visible, 0, -np.inf))
    assert_agrees(runner.run(net.feeds)[0], expected.astype(np.float16))


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_masks_that_are_loaded(gpu, seed):
    """Packed sequences with padding. One odd key or query must spoil a block that is visible."""
    rng, net, tokens = np.random.default_rng(seed), Net(23), 700
    q, k, v = (normal(1, 1, tokens, 64, seed=i).astype(np.float16) for i in range(3))
    positions, sequences = np.arange(tokens) - 2**32 - 350, np.arange(tokens) // 450
    positions[rng.integers(tokens)] += 300
    sequences[rng.integers(tokens, size=2)] = 7
    is_padding = np.isin(np.arange(tokens), rng.integers(tokens, size=2))
    rows, keys = (
        [net.input(x.reshape(shape)) for x in (positions, sequences)]
        for shape in ((-1, 1), (1, -1))
    )
    mask = net.And(net.Not(net.Less(rows[0], keys[0])), net.Equal(keys[1], rows[1]))
    mask = net.And(mask, net.Not(net.input(is_padding[None])))
    is_visible = (positions <= positions[:, None]) & (sequences == sequences[:, None]) & ~is_padding
    bias = net.Where(mask, np.float16(0), np.float16(-30000))
    model = net.model(net.Attention(*map(net.input, (q, k, v)), bias))
    target = dataclasses.replace(gpu, schedule_rank=int(rng.integers(100)) if seed else 0)
    (y,), expected = target.run(model, net.feeds), attend(q, k, v, np.where(is_visible, 0, -30000))
    seeing = is_visible.any(1)
    np.testing.assert_allclose(y[0, 0, seeing], expected[0, 0, seeing], rtol=0, atol=4e-3)


def test_narrow_heads_are_stored_as_the_next_matmul_reads_them(gpu):
    net, weights = Net(23), (normal(96, 64) / 10).astype(np.float16)
    q, k, v = (normal(2, 3, 40, 32, seed=i).astype(np.float16) for i in range(3))
    heads = net.Transpose(net.Attention(*map(net.input, (q, k, v))), perm=[0, 2, 1, 3])
    model = net.model(net.MatMul(net.Reshape(heads, np.array([2, 40, 96])), weights))
    runner = gpu.runner(model, f16=True)
    expected = attend(q, k, v, 0).swapaxes(1, 2).reshape(2, 40, 96) @ weights
    assert_agrees(runner.run(net.feeds)[0], expected.astype(np.float16))
    _, projection = runner.plan(net.feeds).kernels
    assert "cp.async and" not in projection.schedule or "wgmma" not in projection.schedule
