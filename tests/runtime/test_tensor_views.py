"""Device tensors that share part of another's memory."""

import c_api
import ingot
import numpy as np
import pytest
from support import Net, assert_agrees, normal, open_device, refusal

TESTS_PER_DEVICE = {"vulkan": 2, "opencl": 1, "metal": 1, "cuda": 2}


def view(tensor, first, like):
    return c_api.create_tensor(tensor.device, "device_tensor_view", tensor, 4 * first, like)


@pytest.mark.parametrize(("first", "count"), [(64, 64), (3, 5)], ids=["aligned", "odd"])
def test_a_run_reads_and_writes_views_and_nothing_around_them(target, first, count):
    net, whole = Net(), normal(320)
    runner = target.runner(net.model(net.Exp(net.input(whole[:count]))))
    tensor = ingot.tensor(whole, runner.device)
    for source in first, 0:
        runner.bind_output(0, view(tensor, 128 + first, whole[:count]))
        runner.run([view(tensor, source, whole[:count])])
        whole[128 + first :][:count] = np.exp(whole[source:][:count])
        assert_agrees(tensor.numpy(), whole)


def test_a_view_keeps_the_memory_alive():
    whole = normal(16)
    tensor = ingot.tensor(whole, open_device("cpu"))
    inner = view(view(tensor, 4, whole[:8]), 2, np.zeros((2, 2), np.int32))
    c_api.release(tensor._handle)
    np.testing.assert_array_equal(np.from_dlpack(inner), whole[6:10].view(np.int32).reshape(2, 2))


def test_a_view_must_fit_and_be_aligned():
    tensor = ingot.tensor(normal(16), open_device("cpu"))
    assert "from offset 60, but the buffer has 64" in refusal(
        ingot.InputError, view, tensor, 15, normal(2)
    )
    assert "not a multiple" in refusal(ingot.InputError, view, tensor, 1, np.zeros(1, np.int64))
