"""Matmuls keep float32's answers however a GPU multiplies: on CUDA, as parts on tensor cores."""

import dataclasses
import re

import cuda_stand_in
import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support import PARAMETRIC, Net, Target, assert_agrees, check, normal, seeds

TESTS_PER_DEVICE = {"vulkan": 3, "opencl": 1, "metal": 1, "cuda": 40}
FLOAT_MAX = np.finfo(np.float32).max


def products(gpu, x, y):
    """By the first schedule, and on CUDA by the first of each instruction that it offers."""
    net, results = Net(), {}
    model = net.model(net.MatMul(net.input(x), y))
    for rank in range(32 if (gpu.device, gpu.limits) == ("cuda", None) else 1):
        runner = dataclasses.replace(gpu, schedule_rank=rank).runner(model)
        instruction = runner.plan(net.feeds).kernels[0].schedule.split(",")[0]
        if instruction not in results:
            results[instruction] = runner.run()[0]
        if len(results) == 2:
            break
    return list(results.values())


def exact_product(x, y):
    """Without BLAS, which may skip the zeros that turn an infinity into a NaN."""
    with np.errstate(invalid="ignore", over="ignore"):
        return (x.astype(np.float64)[:, :, None] * y.astype(np.float64)).sum(1).astype(np.float32)


def test_infinities_and_nans_reach_only_their_own_results(gpu):
    x, y = normal(24, 40), normal(40, 24)
    y[:, ::2] = np.round(y[:, ::2])  # zeros, and numbers whose low part is zero
    x[1, 3], x[2, 5], x[3, 7], x[4, :2] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    y[9, 1], y[3, 3], y[11, 5] = -np.inf, np.inf, np.nan
    x[6, 9], x[7, 9] = 0, 2
    x.view(np.uint32)[5, 0] = y.view(np.uint32)[0, 7] = 0x7F800001  # a NaN by its last bit alone
    for actual in products(gpu, x, y):
        assert_agrees(actual, exact_product(x, y))


def test_the_whole_range_of_float32(gpu):
    x, y = normal(16, 32), normal(32, 16) / np.float32(1024)
    x[0], x[1, 4], x[2], x[3] = FLOAT_MAX, -FLOAT_MAX, x[2] * 1e30, x[3] * 1e-25
    for actual in products(gpu, x, y):
        for row, expected in zip(actual, exact_product(x, y), strict=True):
            assert_agrees(row, expected)


def test_whole_numbers_give_exact_sums(gpu):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-20000, 20000, (20, 64)), rng.integers(-9, 9, (64, 24))
    for left, right in (x, y), (y.T, x.T):
        for actual in products(gpu, left.astype(np.float32), right.astype(np.float32)):
            np.testing.assert_array_equal(actual, left @ right)


def test_a_long_sum_of_one_sign_does_not_drift(gpu):
    """Tensor cores round towards zero, which a sum of both signs would hide."""
    x, y = np.abs(normal(16, 3000)), np.abs(normal(3000, 16))
    for actual in products(gpu, x, y):
        np.testing.assert_allclose(actual, exact_product(x, y), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8])
def test_float32_beside_a_narrow_operand(gpu, dtype):
    x, y, net = normal(20, 48), (normal(48, 24) * 30).astype(dtype), Net()
    product = net.MatMul(net.input(x), net.Cast(net.input(y), to=TensorProto.FLOAT))
    assert_agrees(gpu.run(net.model(product), net.feeds)[0], exact_product(x, y))


@pytest.mark.parametrize("k", [64, 37])
def test_bfloat16_keeps_its_range(gpu, k):
    x, y = (
        (normal(33, k) * 1e20).astype(ml_dtypes.bfloat16),
        normal(k, 40).astype(ml_dtypes.bfloat16),
    )
    for actual in products(gpu, x, y):
        assert_agrees(actual, exact_product(x, y).astype(ml_dtypes.bfloat16))


def test_quantised_operands_give_exact_sums(gpu):
    rng, net = np.random.default_rng(1), Net()
    x, y = (
        rng.integers(256, size=(20, 257), dtype=np.uint8),
        rng.integers(-128, 128, (257, 24), np.int8),
    )
    x[0], y[:, 0] = 0, 127  # a sum that needs all 24 bits
    model = net.model(net.MatMulInteger(net.input(x), y, np.uint8(255), np.int8(-128)))
    expected = (x.astype(np.int32) - 255) @ (y.astype(np.int32) + 128)
    assert_agrees(gpu.run(model, net.feeds)[0], expected)


@pytest.mark.parametrize(
    ("dtype", "schedules"),
    [
        (np.float32, {None: "3xTF32", "cuda-sm80": "registers,", "cuda-sm75": "registers,"}),
        (ml_dtypes.bfloat16, {None: "1xbf16", "cuda-sm80": "1xbf16", "cuda-sm75": "registers,"}),
        (np.float16, {None: "wgmma", "cuda-sm80": "1xf16", "cuda-sm75": "1xf16"}),
    ],
)
def test_each_cuda_profile_uses_the_tensor_cores_that_pay(monkeypatch, dtype, schedules):
    cuda_stand_in.plug_in(monkeypatch)
    net = Net()
    model = net.model(
        net.MatMul(net.input(normal(64, 64).astype(dtype)), normal(64, 32).astype(dtype))
    )
    for limits, expected in schedules.items():
        (kernel,) = Target("cuda", limits).runner(model).plan(net.feeds).kernels
        assert expected in kernel.schedule


def test_a_tiny_matmul_keeps_all_of_float32s_bits(gpu):
    x = normal(12, 12)
    for actual in products(gpu, x, np.eye(12, dtype=np.float32)):
        np.testing.assert_array_equal(actual, x)


def scheduled(gpu, seed):
    """Each seed takes another schedule, and every third takes its sizes as parameters."""
    dtype = (np.float32, np.float16, np.float32, np.float16, ml_dtypes.bfloat16)[seed % 5]
    gpu = gpu.but(PARAMETRIC if seed % 3 == 2 else 0)
    return dataclasses.replace(gpu, schedule_rank=seed * 37), dtype


@pytest.mark.parametrize("seed", seeds(20, 200))
def test_schedules_of_every_layout(gpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    gpu, dtype = scheduled(gpu, seed)
    m, n, k = (int(8 * rng.integers(1, top) + rng.choice([0, 0, 0, 3, 4])) for top in (18, 18, 50))
    x, y, bias = (normal(*shape).astype(dtype) for shape in ((2, m, k), (k, n), (m, n)))

    def operand(array, is_transposed):
        if not is_transposed:
            return net.input(array)
        order = [*range(array.ndim - 2), array.ndim - 1, array.ndim - 2]
        return net.Transpose(net.input(array.transpose(order).copy()), perm=order)

    right = y if rng.random() < 0.4 else operand(y, rng.random() < 0.5)
    result = net.Add(net.MatMul(operand(x, seed // 5 % 2), right), net.input(bias))
    expected = x.astype(np.float64) @ y.astype(np.float64) + bias.astype(np.float64)
    assert_agrees(gpu.run(net.model(result), net.feeds)[0], expected.astype(dtype))


@pytest.mark.parametrize("seed", [seed for seed in seeds(4, 40) if seed % 5 != 4])
def test_schedules_of_convolutions(gpu, seed):
    """The first reads planes through registers, and the second copies whole vectors of channels."""
    gpu, dtype = scheduled(gpu, seed)
    net = Net()
    x = net.input(normal(2, 3, 11, 9, seed=seed).astype(dtype))
    x = net.Relu(net.Conv(x, normal(24, 3, 3, 3).astype(dtype), pads=[1] * 4))
    check(gpu, net, net.Conv(x, normal(20, 24, 3, 3).astype(dtype), pads=[1] * 4, strides=[2, 1]))


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_float32_tiles_of_warpgroups(gpu, seed):
    """A K of one step, of a few, and of more than the ring has stages."""
    rng = np.random.default_rng(seed)
    m, n, k = int(rng.integers(60, 300)), int(rng.integers(20, 270)), (20, 64, 100, 420)[seed % 4]
    x, y = normal(m, k), normal(k, n)
    for actual in products(gpu.but(PARAMETRIC if seed % 3 == 2 else 0), x, y):
        assert_agrees(actual, (x.astype(np.float64) @ y).astype(np.float32))


@pytest.mark.parametrize("along_k", [2, 4])
def test_warpgroups_that_split_k(monkeypatch, along_k):
    cuda_stand_in.plug_in(monkeypatch)
    x, y, net = normal(70, 1000), normal(1000, 44), Net()
    model = net.model(net.MatMul(net.input(x), y))
    runners = (Target("cuda", schedule_rank=rank).runner(model) for rank in range(200))
    wanted = re.compile(rf"wgmma.* 4x1x{along_k} warps")
    runner = next(r for r in runners if wanted.match(r.plan(net.feeds).kernels[0].schedule))
    assert_agrees(runner.run()[0], exact_product(x, y))
