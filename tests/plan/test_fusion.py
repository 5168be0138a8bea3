"""What fuses into one kernel, and that fusion never changes an answer."""

import numpy as np
import pytest
from ingot._model import NO_FUSION, PARAMETRIC
from support import Net, check


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape, dtype=np.float32)


def kinds(runner):
    return [kernel.name.split("_")[0] for kernel in runner._last_plan.kernels]


def test_linear_layer_with_bias_gate_and_residual(target, normal):
    net = Net()
    x = net.input(normal(2, 20, 48))
    y = net.Add(net.MatMul(x, normal(48, 48) / 7), normal(48))
    gated = net.Add(net.Mul(y, net.Sigmoid(y)), x)
    assert kinds(check(target, net, gated)) == ["matmul"]
    assert len(kinds(check(target.but(NO_FUSION), net, gated))) == 5


def test_spelled_out_layer_norm(target, normal):
    net, last = Net(), np.array([-1])
    x = net.Add(net.input(normal(3, 10, 96)), net.input(normal(3, 10, 96)))
    centred = net.Sub(x, net.ReduceMean(x, last))
    variance = net.ReduceMean(net.Pow(centred, np.float32(2)), last)
    unit = net.Div(centred, net.Sqrt(net.Add(variance, np.float32(1e-5))))
    assert kinds(check(target, net, net.Add(net.Mul(unit, normal(96)), normal(96)))) == ["reduce"]


def test_projections_join_and_attention_absorbs_its_views(target, normal):
    net, scale = Net(), np.float32(0.5)
    x = net.input(normal(2, 12, 32))

    def heads(order):
        projected = net.Add(net.MatMul(x, normal(32, 32) / 6), normal(32))
        return net.Transpose(net.Reshape(projected, np.array([2, 12, 2, 16])), perm=order)

    scores = net.MatMul(net.Mul(heads([0, 2, 1, 3]), scale), net.Mul(heads([0, 2, 3, 1]), scale))
    p = net.Softmax(net.Add(scores, net.input(normal(2, 1, 1, 12))))
    mixed = net.MatMul(net.Where(net.IsNaN(p), np.float32(0), p), heads([0, 2, 1, 3]))
    merged = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), np.array([2, 12, 32]))
    runner = check(target, net, merged)
    assert kinds(runner) == ["matmul", "attention"]
    joined = runner._last_plan.kernels[0]
    assert joined.node_ops == ["MatMul", "Add"] * 3


def test_softmax_that_is_also_an_output_is_not_hidden_in_attention(target, normal):
    net = Net()
    p = net.Softmax(net.MatMul(net.input(normal(9, 8)), net.input(normal(8, 12))))
    assert "attention" not in kinds(check(target, net, p, net.MatMul(p, net.input(normal(12, 8)))))


def test_convolutions_absorb_batch_norm_and_concatenation(target, normal):
    net = Net()
    x = net.input(normal(1, 4, 9, 9))
    first = net.Conv(x, normal(8, 4, 3, 3), pads=[1] * 4)
    norm = net.BatchNormalization(first, normal(8), normal(8), normal(8), normal(8) ** 2 + 1)
    low, high = net.Split(net.Relu(norm), axis=1, num_outputs=2, outputs=2)
    joined = net.Concat(high, net.Conv(low, normal(8, 4, 1, 1)), x, axis=1)
    assert kinds(check(target, net, net.Conv(joined, normal(5, 16, 3, 3)))) == ["matmul"] * 3


def test_one_kernel_stores_several_results_in_different_orders(target, normal):
    net = Net()
    y = net.MatMul(net.input(normal(24, 16)), normal(16, 40))
    flipped = net.Add(net.Transpose(net.Relu(y)), net.input(normal(40, 24)))
    assert kinds(check(target, net, y, flipped, net.Cast(y, to=10))) == ["matmul"]


def test_producers_write_the_slices_of_a_concatenated_output(target, normal):
    net = Net()
    x = net.Conv(net.input(normal(2, 4, 6, 5)), normal(8, 4, 1, 1))
    parts = net.Relu(net.Conv(x, normal(3, 8, 3, 3), pads=[1] * 4)), x, net.Softmax(x, axis=1)
    assert kinds(check(target, net, net.Concat(*parts, axis=1))) == ["matmul"] * 2 + ["reduce"]


def test_the_parts_of_a_split_share_a_kernel(target, normal):
    net = Net()
    parts = net.Split(net.input(normal(5, 24)), axis=1, num_outputs=3, outputs=3)
    assert kinds(check(target, net, *parts)) == ["map"]


def test_two_long_reductions_share_both_of_their_passes(target, normal):
    net = Net()
    x = net.input(normal(1_100_000))
    assert kinds(check(target, net, net.ReduceMin(x), net.ReduceMax(x))) == ["reduce"] * 2


def test_a_value_read_in_two_orders_is_stored_first(target, normal):
    net = Net()
    y = net.MatMul(net.input(normal(16, 16)), normal(16, 16))
    assert kinds(check(target, net, net.Add(y, net.Transpose(y)))) == ["matmul", "map"]


def test_a_long_chain_is_cut_into_few_kernels(cpu, normal):
    net = Net()
    x = net.input(normal(50))
    for step in range(5000):
        x = net.Add(x, np.float32(0.25)) if step % 2 else net.Mul(x, np.float32(0.5))
    assert check(cpu, net, x)._last_plan.dispatches <= 12


def test_scratch_memory_is_reused(target, normal):
    net = Net()
    x = net.input(normal(64, 32))
    for _ in range(10):
        x = net.Tanh(net.MatMul(x, normal(32, 32) / 6))
    assert check(target, net, x)._last_plan.scratch_bytes == 2 * 64 * 32 * 4


def test_half_precision_keeps_masks_finite(target, normal):
    net, lowest = Net(), np.finfo(np.float32).min
    keep = net.input(np.array([[1, 0, 1, 1] * 30, [0] * 120], np.float32))
    computed = net.Mul(net.Sub(np.float32(1), keep), lowest)
    stored = np.where(np.arange(120) % 3, lowest, normal(2, 120))
    stored[1] = lowest
    results = net.Softmax(computed), net.Softmax(net.Add(net.Mul(keep, keep), stored))
    check(target.but(NO_FUSION), net, *results, f16=True)


def test_half_precision_keeps_floats_that_become_indices(target):
    net = Net()
    positions = net.Add(
        net.Mul(net.input(np.arange(100, dtype=np.float32)), np.float32(41)), np.float32(2)
    )
    picked = net.Gather(net.input(np.arange(5000)), net.Cast(positions, to=7))
    check(target.but(NO_FUSION), net, picked, f16=True)


STATISTICS = {
    "mean": lambda net, x, ones: net.ReduceMean(net.Abs(x), np.array([-1])),
    "l2": lambda net, x, ones: net.ReduceL2(x, np.array([1])),
    "l2 of one": lambda net, x, ones: net.ReduceL2(x, np.array([0])),
    "layer norm": lambda net, x, ones: net.LayerNormalization(x, ones, epsilon=1e-12),
    "average pool": lambda net, x, ones: net.AveragePool(net.Abs(x), kernel_shape=[100]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("size", [2**11, 2**-13])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_half_precision_keeps_the_sums_and_squares_inside_an_operator(
    cpu, normal, statistic, size, dtype
):
    """Float16 holds the input and the result, but not what lies between."""
    net = Net()
    x = net.input((normal(1, 3, 200) * size).astype(dtype))
    result = STATISTICS[statistic](net, x, np.ones(200, dtype))
    check(cpu.but(NO_FUSION), net, result, f16=dtype == np.float32)


def test_half_precision_keeps_squares_that_a_kernel_stores(target, normal):
    """Overlapping windows read each square several times, so a shared kernel stores them."""
    net = Net()
    x = net.Mul(net.input(normal(6, 6, 6, 6)), np.float32(256))
    check(target.but(PARAMETRIC), net, net.LRN(x, size=5, alpha=0.5), f16=True)
