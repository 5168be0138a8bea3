"""The kernels that a decoder's step and a long sequence call for, against ONNX Runtime."""

import dataclasses

import ingot
import numpy as np
import pytest
from support import PARAMETRIC, Net, assert_agrees, check, load, reference, seeds


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def with_any_schedule(target, rng):
    return dataclasses.replace(target, schedule_rank=int(rng.choice([0, rng.integers(1000)])))


def attention(net, rng, heads, queries, keys, head_size, width, bias):
    q, k = (
        net.input(normal(rng, heads, n, head_size) * float(head_size) ** -0.25)
        for n in (queries, keys)
    )
    scores = net.Add(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), net.input(bias))
    return net.MatMul(net.Softmax(scores), net.input(1 + normal(rng, heads, keys, width) / 2))


@pytest.mark.parametrize("seed", seeds(2, 16))
def test_attention_for_one_or_two_queries(gpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    keys, (head_size, width) = rng.choice([2, 31, 300, 1100]), rng.choice([8, 20, 64, 128], 2)
    bias = np.where(rng.random(keys) < 0.5, -np.inf, 0).astype(np.float32)
    bias[rng.integers(keys)] = 0
    mixed = attention(net, rng, 3, 1 + seed % 2, keys, head_size, width, bias)
    check(with_any_schedule(gpu, rng), net, mixed, f16=seed % 4 == 1)


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_heads_that_share_their_keys_in_any_schedule(gpu, seed):
    rng, net = np.random.default_rng(seed), Net(23)
    batch, sharing, size = rng.choice([1, 3]), rng.choice([2, 3, 4, 8]), rng.choice([16, 64, 128])
    keys = rng.choice([8, 70, 256])
    q = net.input(normal(rng, batch, 2 * sharing, 1, size))
    k, v = (net.input(normal(rng, batch, 2, keys, size)) for _ in range(2))
    mask = np.arange(keys) < rng.integers(1, keys + 1, (batch, 1, 1, 1))
    ranked = dataclasses.replace(gpu, schedule_rank=seed and int(rng.integers(1000)))
    check(ranked, net, net.Attention(q, k, v, net.input(mask)), f16=seed % 2 == 0)


@pytest.mark.parametrize(
    ("sharing", "queries", "rows"), [(3, 1, 3), (4, 2, 8), (12, 1, 6), (5, 2, 2)]
)
def test_the_cpu_makes_rows_of_heads_that_share_their_keys(sharing, queries, rows):
    rng, net = np.random.default_rng(0), Net(23)
    q = net.input(normal(rng, 3, 2 * sharing, queries, 64))
    k, v = (net.input(normal(rng, 3, 2, 300, 64)) for _ in range(2))
    mask = np.arange(300) < rng.integers(1, 301, (3, 2 * sharing, queries, 1))
    model = net.model(net.Attention(q, k, v, net.input(mask)))
    runner = load(model, ingot.Device("cpu", threads=2)).runner()
    assert_agrees(runner.run(net.feeds)[0], reference(model, net.feeds)[0])
    assert any(f"x{rows}x300x" in kernel.name for kernel in runner._last_plan.kernels)


@pytest.mark.parametrize(("second_rows", "kernels"), [("same", 1), ("others", 2)])
def test_writes_to_the_same_rows_of_two_caches_share_a_kernel(target, second_rows, kernels):
    rng, net = np.random.default_rng(0), Net(24)
    rows = [net.input(np.array([3, 30]))] * 2
    if second_rows == "others":
        rows[1] = net.input(np.array([7, 0]))
    caches = [normal(rng, 2, 2, 32, 8) for _ in rows]
    updates = [net.input(normal(rng, 2, 2, 1, 8)) for _ in rows]
    written = list(map(net.TensorScatter, map(net.input, caches), updates, rows))
    plan = check(target, net, *written)._last_plan
    assert sum(kernel.name.startswith("scatter") for kernel in plan.kernels) == kernels


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_attention_whose_largest_score_keeps_rising(gpu, seed):
    """By steps both below and above those at which earlier sums must be scaled."""
    rng, net = np.random.default_rng(seed), Net()
    queries, keys = rng.choice([9, 40, 100]), rng.choice([150, 333])
    head_size, width = rng.choice([16, 24, 64, 80], 2)
    bias = (np.arange(keys) * rng.uniform(-0.05, 0.2, (queries, 1))).astype(np.float32)
    mixed = attention(net, rng, 2, queries, keys, head_size, width, bias)
    check(with_any_schedule(gpu, rng), net, mixed, f16=True)


@pytest.mark.parametrize("norm", ["LayerNormalization", "RMSNormalization"])
def test_a_norm_joins_the_matvecs_behind_it(gpu, norm):
    rng, net = np.random.default_rng(0), Net(23)
    x = net.node(norm, net.input(300 * normal(rng, 1, 1, 200)), normal(rng, 200))
    gate, up = (net.MatMul(x, normal(rng, 200, 72) / 14) for _ in range(2))
    assert check(gpu, net, net.Mul(net.Sigmoid(gate), up), f16=True)._last_plan.dispatches == 1


@pytest.mark.parametrize("seed", seeds(2, 24))
def test_every_schedule_of_a_matvec(gpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    k, n = rng.choice([24, 203, 576, 4096]), rng.choice([7, 64, 301])
    matmul = net.MatMul(net.input(normal(rng, 1, k)), normal(rng, k, n))
    check(dataclasses.replace(gpu, schedule_rank=1 + 3 * seed), net, net.Abs(matmul))


@pytest.mark.parametrize(("keys", "width", "f16"), [(2048, 64, True), (2500, 24, False)])
def test_attention_splits_a_long_kv_cache(gpu, keys, width, f16):
    rng, net = np.random.default_rng(0), Net()
    bias = np.where(np.arange(keys) < 700, -np.inf, np.arange(keys) / 500).astype(np.float32)
    runner = check(gpu, net, attention(net, rng, 1, 1, keys, 16, width, bias), f16=f16)
    assert (runner._last_plan.dispatches, runner._last_plan.split_sums) == (2, 1)


@pytest.mark.parametrize(("queries", "keys"), [(1, 2500), (2, 4096)])
def test_two_attentions_split_the_same_scores(gpu, queries, keys):
    rng, net = np.random.default_rng(0), Net()
    scores = net.MatMul(net.input(normal(rng, 1, queries, 8)), net.input(normal(rng, 1, 8, keys)))
    values = net.input(normal(rng, 1, keys, 8))
    masked = [net.Add(scores, net.input(normal(rng, queries, keys))) for _ in range(2)]
    check(gpu, net, *(net.MatMul(net.Softmax(x), values) for x in masked))


def test_a_layer_has_the_same_parametric_pipelines_at_any_batch_and_length(gpu):
    rng, net = np.random.default_rng(0), Net()
    x = net.input(normal(rng, 2, 5, 32), ["batch", "length", 32])
    heads = net.Reshape(net.MatMul(x, normal(rng, 32, 48) / 6), np.array([0, 0, 3, 16]))
    q, k = (net.Transpose(heads, perm=order) for order in ([0, 2, 1, 3], [0, 2, 3, 1]))
    mixed = net.Transpose(net.MatMul(net.Softmax(net.MatMul(q, k)), q), perm=[0, 2, 1, 3])
    y = net.MatMul(net.Reshape(mixed, np.array([0, 0, 48])), normal(rng, 48, 32) / 7)
    model = net.model(net.LayerNormalization(net.Add(x, y), normal(rng, 32)))
    runner = gpu.but(PARAMETRIC).runner(model)
    for shape in (2, 5), (1, 7), (3, 8), (1, 33), (5, 20):
        feeds = {"x0": normal(rng, *shape, 32)}
        assert_agrees(runner.run(feeds)[0], reference(model, feeds)[0])
        assert runner._last_plan.pipelines == 4


@pytest.mark.parametrize("keys", [1, 20, 2048])
def test_masked_attention_zeroes_a_hidden_row_and_keeps_a_nan(target, keys):
    """As PyTorch's scaled_dot_product_attention does."""
    rng, net = np.random.default_rng(0), Net(23)
    q, k, v = (normal(rng, 1, 1, count, 8) for count in (2, keys, keys))
    q[0, 0, 1, 3] = np.nan
    mask = np.array([[False], [True]]).repeat(keys, 1)
    model = net.model(net.Attention(*map(net.input, (q, k, v, mask))))
    expected = np.array([[0], [np.nan]], np.float32).repeat(8, 1)
    np.testing.assert_array_equal(target.run(model, net.feeds)[0][0, 0], expected)


@pytest.mark.parametrize("opset", [21, 23], ids=["spelled out", "one node"])
def test_a_split_cache_that_is_all_hidden_gives_zeros(gpu, opset):
    rng, net = np.random.default_rng(0), Net(opset)
    q, k, v = (net.input(normal(rng, 1, 1, count, 8)) for count in (1, 2048, 2048))
    bias = net.input(np.full((1, 2048), -np.inf, np.float32))
    if opset == 23:
        y = net.Attention(q, k, v, bias)
    else:
        p = net.Softmax(net.Add(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), bias))
        y = net.MatMul(net.Where(net.IsNaN(p), np.float32(0), p), v)
    runner = gpu.runner(net.model(y))
    np.testing.assert_array_equal(runner.run(net.feeds)[0], 0)
    assert runner._last_plan.split_sums == 1
