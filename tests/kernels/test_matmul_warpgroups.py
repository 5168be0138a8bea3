"""Hopper's matmuls and convolutions, in each way of copying, sharing and splitting their tiles."""

import dataclasses
import re

import cuda_stand_in
import numpy as np
import pytest
from onnx import TensorProto
from support import FULL, Net, assert_agrees, normal, reference, seeds

TESTS_PER_DEVICE = {"vulkan": 0, "opencl": 0, "metal": 0, "cuda": 40}


def halves(*shape, seed=0):
    """Numbers that float16 holds exactly, so that only the result is rounded."""
    return normal(*shape, seed=seed).astype(np.float16)


def matmul(m, n, k, batch=()):
    def write(net):
        product = net.MatMul(net.input(halves(*batch, m, k)), halves(k, n, seed=1))
        return net.Add(net.Add(product, halves(n)), net.input(halves(*batch, m, n, seed=2)))

    return write


def two_inputs(net):
    y = net.Transpose(net.input(halves(3, 72, 136, seed=1)), perm=[0, 2, 1])
    return net.MatMul(net.input(halves(3, 150, 136)), y)


def computed_operand(net):
    y = net.Transpose(net.Cast(net.input(normal(70, 136)), to=TensorProto.FLOAT16))
    return net.MatMul(net.input(halves(200, 136)), y)


def dynamic_rows(net):
    return net.MatMul(net.input(halves(333, 128), ["m", 128]), halves(128, 96))


def convolution(images, size, channels, filters, kernel, **attributes):
    def write(net):
        x = net.Transpose(net.input(halves(images, *size, channels)), perm=[0, 3, 1, 2])
        y = net.Conv(x, halves(filters, channels, *kernel), halves(filters), **attributes)
        return net.Transpose(y, perm=[0, 2, 3, 1])

    return write


# Each has words that some of its schedules must have, on the stand-in's four multiprocessors.
PROBLEMS = {
    "small": (matmul(70, 40, 72), ["TMA and cp.async"]),
    "long": (matmul(50, 64, 1024), ["K in 2", "K in 4"]),
    "many_tiles": (
        matmul(768, 256, 192),
        ["persistent", "alternating", "multicast", " once", "3 consumers"],
    ),
    "ragged": (matmul(130, 203, 200, batch=[3]), ["persistent"]),
    "two_inputs": (two_inputs, ["TMA and TMA"]),
    "computed_operand": (computed_operand, ["and registers"]),
    "dynamic_rows": (dynamic_rows, []),
    "padded": (convolution(2, (13, 11), 64, 72, (3, 3), pads=[1] * 4), ["TMA and TMA"]),
    "strided": (
        convolution(
            3, (17, 20), 128, 32, (2, 3), pads=[0, 2, 1, 1], strides=[2, 3], dilations=[2, 1]
        ),
        ["TMA and TMA"],
    ),
    "few_channels": (convolution(2, (15, 15), 24, 48, (3, 3), pads=[1] * 4), ["cp.async and"]),
}


def require_warpgroups(gpu):
    if gpu.device != "cuda" or gpu.limits:
        pytest.skip("only the cuda device has warpgroups, and not under an older profile")


def runners_by_schedule(gpu, model, feeds):
    """A runner for each kind of schedule: those that differ only in their sizes count as one."""
    kinds = set()
    for rank in range(400 if FULL else 60):
        runner = dataclasses.replace(gpu, schedule_rank=rank).runner(model, f16=True)
        schedule = max(runner.plan(feeds).kernels, key=lambda kernel: kernel.flops).schedule
        kind = schedule if FULL else re.sub(r"tile \d+x\d+|\d+ stages", "", schedule)
        if kind not in kinds:
            kinds.add(kind)
            yield schedule, runner


def assert_each_agrees(actual, expected, schedule):
    """One wrong element among many would hardly move the L2 error."""
    assert_agrees(actual, expected)
    largest = np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=largest / 256, err_msg=schedule)


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_kind_of_schedule(gpu, name):
    require_warpgroups(gpu)
    (write, wanted), net, seen = PROBLEMS[name], Net(), []
    model = net.model(write(net))
    (expected,) = reference(model, net.feeds)
    for schedule, runner in runners_by_schedule(gpu, model, net.feeds):
        assert_each_agrees(runner.run(net.feeds)[0], expected, schedule)
        seen.append(schedule)
    if not cuda_stand_in.IS_REAL:
        assert [word for word in ["wgmma", *wanted] if word not in "\n".join(seen)] == []


def random_problem(rng):
    def pick(*choices):
        return int(rng.choice(choices))

    if rng.random() < 0.5:
        m, n = (pick(9, 24, 64, 65, 128, 136, 250, 384, 512) for _ in "mn")
        return matmul(m, n, pick(16, 40, 64, 77, 128, 200, 256, 512), batch=[2] * pick(0, 0, 1))
    kernel = pick(1, 2, 3), pick(1, 3, 4)
    return convolution(
        pick(1, 2, 5),
        (pick(7, 8, 14), pick(7, 9, 16)),
        pick(3, 8, 40, 64, 64, 128),
        pick(16, 24, 64, 100),
        kernel,
        pads=[pick(0, 1, 2) for _ in range(4)],
        strides=[pick(1, 1, 2, 3) for _ in kernel],
        dilations=[pick(1, 1, 2) for _ in kernel],
    )


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_random_shapes_and_schedules(gpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    if gpu.device != "cuda":
        pytest.skip("these shapes are chosen for the cuda device")
    model = net.model(random_problem(rng)(net))
    runner = dataclasses.replace(gpu, schedule_rank=int(rng.integers(1000))).runner(model, f16=True)
    (actual,), (expected,) = runner.run(net.feeds), reference(model, net.feeds)
    assert_each_agrees(actual, expected, runner._last_plan.kernels[-1].schedule)
