"""Vectors and prompts times 4-bit and 8-bit weights, against NumPy in float64."""

import dataclasses

import numpy as np
import pytest
from support import Net, assert_agrees, seeds

TESTS_PER_DEVICE = {"cuda": 24}
ON_TENSOR_CORES = "weights on tensor cores"


def pack(steps, bits):
    if bits == 8:
        return steps
    steps = np.pad(steps, [(0, 0)] * (steps.ndim - 1) + [(0, steps.shape[-1] % 2)])
    return steps[..., 0::2] | steps[..., 1::2] << 4


def layer(net, rng, x, n, k, bits=4, block=32, zero=None, kind=np.float32):
    """The node's output, and the matrix that it multiplies by."""
    blocks = -(-k // block)
    steps = rng.integers(0, 2**bits, (n, blocks, block), np.uint8)
    scales = (rng.uniform(-4, 4, (n, blocks)) / 2**bits / np.sqrt(k)).astype(kind)
    zeros = rng.integers(0, 2**bits, (n, blocks), np.uint8)
    given = {None: None, "packed": pack(zeros, bits), "float": zeros.astype(kind) + kind(0.25)}[
        zero
    ]
    offsets = {None: 2 ** (bits - 1), "packed": zeros, "float": given}[zero] + np.zeros((n, blocks))
    matrix = ((steps - offsets[..., None]) * scales[..., None]).reshape(n, -1)[:, :k]
    sizes = {"domain": "com.microsoft", "K": k, "N": n, "bits": bits, "block_size": block}
    return net.node("MatMulNBits", x, pack(steps, bits), scales, given, **sizes), matrix.T


def run(target, net, expected, *outputs):
    runner = target.runner(net.model(*outputs), True)
    for actual, each in zip(runner.run(net.feeds), expected, strict=True):
        assert_agrees(actual, each.astype(actual.dtype), True)
    return runner._last_plan


def has_kernel(target):
    return target.device == "cuda" and target.limits != "cuda-sm75"


@pytest.mark.parametrize("seed", seeds(10, 120))
def test_a_few_vectors_in_any_schedule(gpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    m = [1, 2, 8, 1, 13, 16][seed % 6]
    n, k = rng.choice([5, 48, 83]), rng.choice([64, 288, 576, 2080])
    bits, block = rng.choice([4, 4, 8]), rng.choice([32, 32, 64, 256])
    zero, kind = rng.choice([None, "packed", "float"]), rng.choice([np.float16, np.float32])
    x, residual = (rng.standard_normal(shape).astype(kind) for shape in [(m, k), (m, n)])
    y, matrix = layer(net, rng, net.input(x), n, k, bits, block, zero, kind)
    ranked = dataclasses.replace(gpu, schedule_rank=int(rng.integers(100)))
    plan = run(ranked, net, [x @ matrix + residual], net.Add(y, net.input(residual)))
    assert not has_kernel(gpu) or [ON_TENSOR_CORES in each.schedule for each in plan.kernels] == [1]


@pytest.mark.parametrize(("m", "bits"), [(1, 4), (3, 4), (1, 8), (9, 8)])
def test_an_infinity_in_a_vector_keeps_its_sign(target, m, bits):
    rng, net = np.random.default_rng(m), Net()
    x = rng.standard_normal((m, 576), np.float32)
    x[m // 2, 70] = -np.inf
    y, matrix = layer(net, rng, net.input(x), 83, 576, bits, zero="packed")
    with np.errstate(invalid="ignore"):
        expected = (x[..., None] * matrix).sum(1)
    assert np.isposinf(expected).any()
    run(target, net, [expected], y)


@pytest.mark.parametrize("m", range(1, 6))
def test_a_few_vectors_on_the_cpu(cpu, m):
    rng, net, k = np.random.default_rng(m), Net(), 2080
    x = rng.standard_normal((m, k), np.float32)
    zeros = [None, "packed", "float"]
    layers = [
        layer(net, rng, net.input(x), 83, k, 4 + 4 * (i == 1), 32, zeros[i]) for i in range(3)
    ]
    results = cpu.runner(net.model(*(y for y, _ in layers))).run(net.feeds)
    for actual, (_, matrix) in zip(results, layers, strict=True):
        assert_agrees(actual, (x @ matrix).astype(np.float32))


def test_a_vector_through_two_large_matrices(gpu):
    rng, net = np.random.default_rng(0), Net()
    x = rng.standard_normal((1, 4096), np.float32)
    y, first = layer(net, rng, net.input(x), 4096, 4096)
    y, second = layer(net, rng, y, 200, 4096)
    run(gpu, net, [x @ first @ second], y)


@pytest.mark.parametrize("norm", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("seed", seeds(1, 8))
def test_a_norm_and_a_gate_share_the_kernel(gpu, norm, seed):
    rng, net, k = np.random.default_rng(seed), Net(23), 800
    x, scale = (rng.standard_normal((1, k), np.float32) + 1) * 300, rng.random(k, np.float32)
    normed = net.node(norm, net.input(x), scale)
    (gate, first), (up, second) = (layer(net, rng, normed, 72, k) for _ in range(2))
    x = x - (x.mean() if norm == "LayerNormalization" else 0)
    x = x / np.sqrt(np.mean(x**2)) * scale
    expected = (x @ second) / (1 + np.exp(-x @ first))
    ranked = dataclasses.replace(gpu, schedule_rank=seed)
    (kernel,) = run(ranked, net, [expected], net.Mul(net.Sigmoid(gate), up)).kernels
    assert not has_kernel(gpu) or ON_TENSOR_CORES in kernel.schedule


@pytest.mark.parametrize(
    ("m", "forms", "matmuls"),
    [
        (1, [{}, {}, {}], 1),
        (5, [{"zero": "packed", "bits": 8}] * 3, 1),
        (1, [{"block": 256, "zero": "float"}] * 2, 1),
        (3, [{}, {"bits": 8}], 2),
        (3, [{}, {"block": 64}], 2),
        (3, [{}, {"zero": "packed"}], 2),
    ],
)
def test_layers_with_one_input_are_joined_if_they_are_alike(gpu, m, forms, matmuls):
    rng, net = np.random.default_rng(0), Net()
    x = rng.standard_normal((m, 256), np.float32)
    given = net.input(x)
    layers = [layer(net, rng, given, 16 + 8 * i, 256, **form) for i, form in enumerate(forms)]
    expected = [np.cumsum(x @ matrix, 1) for _, matrix in layers]
    plan = run(gpu, net, expected, *(net.CumSum(y, np.array(1)) for y, _ in layers))
    assert plan.dispatches == matmuls + len(forms)


def test_a_prompt_expands_each_matrix_into_the_same_scratch_memory(gpu):
    rng, net = np.random.default_rng(0), Net()
    expected = rng.standard_normal((512, 64), np.float32)
    y = net.input(expected)
    for _ in range(3):
        y, matrix = layer(net, rng, y, 64, 64)
        expected = expected @ matrix
    plan = run(gpu, net, [expected], y)
    kinds = [kernel.name.split("_")[0] for kernel in plan.kernels]
    assert kinds in (["map", "matmul"] * 3, ["matmul"] * 3)
    assert not has_kernel(gpu) or "map" in kinds


@pytest.mark.parametrize("m", [1, 4])
def test_a_vector_past_the_range_of_float16(gpu, m):
    rng, net = np.random.default_rng(0), Net()
    x = rng.standard_normal((m, 64), np.float32) * 1e5
    y, matrix = layer(net, rng, net.input(x), 32, 64)
    run(gpu, net, [x @ matrix], y)
