"""The schedules of GPUs with few registers, or with no shared memory, give the same answers."""

import ingot
import pytest
from kernel_nets import NETS, convolutions, encoder_layer, floats, matmuls, reductions
from support import FAMILIES, FULL, Net, check, new_device, refusal

SAMPLE = {
    "amd-rdna3": [matmuls],
    "intel-xe": [encoder_layer, reductions],
    "intel-xe2": [encoder_layer],
    "adreno": [convolutions],
    "mali": [convolutions, matmuls],
}
CASES = [(name, write) for name in FAMILIES for write in (NETS if FULL else SAMPLE[name])]


@pytest.mark.parametrize(("name", "write"), CASES)
def test_agrees_with_onnx_runtime(name, write):
    net = Net()
    check(FAMILIES[name], net, *write(net), f16=write is convolutions)


def test_without_shared_memory_a_matmul_takes_blocks():
    net = Net()
    model = net.model(net.MatMul(net.input(floats(64, 32)), floats(32, 64)))
    for name, start in {"mali": "blocks", "adreno": "registers"}.items():
        (kernel,) = FAMILIES[name].runner(model).plan(net.feeds).kernels
        assert kernel.schedule.startswith(start)


def test_a_profile_lowers_a_device_s_limits():
    own, held = (new_device("vulkan", limits).info for limits in (None, "adreno"))
    assert (held.cores, held.max_binding_bytes, held.has_matrix_units) == (8, 128 << 20, False)
    assert held.subgroup_size == own.subgroup_size
    assert new_device("cpu", "adreno").info.cores == new_device("cpu").info.cores
    assert "phone, vulkan-1.1" in refusal(ingot.UsageError, new_device, "vulkan", "vulkan")
