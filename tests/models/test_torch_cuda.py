"""PyTorch's CUDA tensors in and out through DLPack. It needs a real GPU, and INGOT_REAL_CUDA=1.

A stream is held up by a kernel that spins, so a missing wait gives a wrong answer every time.
"""

import contextlib
import threading

import ingot
import numpy as np
import pytest
import torch
from support import Net

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU; set INGOT_REAL_CUDA=1"
)
COUNT = 1 << 16


@pytest.fixture(scope="module")
def negate():
    net = Net()
    model = net.model(net.Neg(net.input(np.float32([0]), ["n"])))
    loaded = ingot.load(model.SerializeToString(), "cuda:0")
    # Compiling, or allocating for the first time, would outlast the spinning kernel.
    warm = [torch.from_dlpack(loaded.run([ramp()], resident=True)[0]).clone() for _ in range(3)]
    assert torch.equal(warm[-1], -ramp())
    return loaded


@pytest.fixture(params=["default stream", "side stream"])
def stream(request):
    is_default = request.param == "default stream"
    with contextlib.nullcontext() if is_default else torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


def ramp(count=COUNT):
    return torch.arange(count, dtype=torch.float32, device="cuda")


def hold_up_the_stream():
    torch.cuda._sleep(200_000_000)  # in clock cycles


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
)
def test_memory_is_shared_both_ways(dtype):
    x = ramp(96).to(dtype).reshape(8, 12)
    for view in x, x[1:], x.flatten()[3:10]:
        tensor = ingot.from_dlpack(view, "cuda:0")
        back = torch.from_dlpack(tensor)
        assert back.data_ptr() == view.data_ptr() and back.device == view.device
        assert torch.equal(back, view)


def test_strided_and_unaligned_inputs(negate):
    x = ramp()
    for view in x[::3], x[1:], x[5:12], x[:0]:
        np.testing.assert_array_equal(negate.run([view])[0], -view.cpu().numpy())


def test_a_run_waits_for_the_kernel_that_writes_its_input(negate, stream):
    x, values = torch.zeros(COUNT, device="cuda"), ramp()
    negate.run([x])
    hold_up_the_stream()
    x.copy_(values)
    np.testing.assert_array_equal(negate.run([x])[0], -np.arange(COUNT, dtype=np.float32))


def test_pytorch_waits_for_a_submitted_run(negate, stream):
    runner, y = negate.runner(), ingot.tensor(np.zeros(COUNT, np.float32), "cuda:0")
    runner.bind_output(0, y)
    x, result = torch.zeros(COUNT, device="cuda"), torch.empty(COUNT, device="cuda")
    runner.run([x], outputs=())
    x.copy_(ramp())
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        hold_up_the_stream()
        runner.submit([x])
    result.copy_(torch.from_dlpack(y))
    assert torch.equal(result, -ramp())


def test_an_output_is_not_reused_while_pytorch_has_yet_to_read_it(negate, stream):
    zeros, result = np.zeros(COUNT, np.float32), torch.empty(COUNT, device="cuda")
    y = torch.from_dlpack(negate.run([ramp()], resident=True)[0])
    hold_up_the_stream()
    result.copy_(y)
    del y
    for _ in range(4):
        negate.run([zeros], resident=True)
    assert torch.equal(result, -ramp())


def test_a_run_writes_into_pytorch_s_tensor(negate):
    runner, y = negate.runner(), torch.zeros(COUNT + 8, device="cuda")
    for start, count in (0, COUNT), (3, 101):
        y.zero_()
        runner.bind_output(0, ingot.from_dlpack(y[start : start + count], "cuda:0"))
        runner.run([ramp(count)], outputs=())
        assert torch.equal(
            y, torch.nn.functional.pad(-ramp(count), (start, len(y) - start - count))
        )


def test_recording_does_not_disturb_pytorch_on_another_thread(negate):
    def run_new_shapes():
        for count in range(1, 200):
            results.append(negate.run([np.ones(count, np.float32)])[0].sum())

    results, thread = [], threading.Thread(target=run_new_shapes)
    thread.start()
    while thread.is_alive():
        torch.cuda.synchronize()
    assert results == [-count for count in range(1, 200)]


def test_another_device_refuses_a_cuda_tensor():
    with pytest.raises(ingot.InputError, match="another device"):
        ingot.from_dlpack(ramp(), "cpu")
