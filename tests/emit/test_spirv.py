"""The SPIR-V of every generator, checked by Khronos's validator."""

import subprocess

import pytest
from kernel_nets import NETS
from support import Net


def dump(target, write, f16, folder):
    net = Net()
    runner = target.runner(net.model(*write(net)), f16)
    runner.plan(net.feeds)
    runner._dump(folder)
    return sorted(folder.glob("*.spv"))


@pytest.mark.parametrize("f16", [False, True], ids=["fp32", "f16"])
@pytest.mark.parametrize("write", NETS)
def test_kernels_are_valid(gpu, write, f16, tmp_path):
    if gpu.device != "vulkan":
        pytest.skip("only Vulkan takes SPIR-V")
    files = dump(gpu, write, f16, tmp_path)
    assert files
    for file in files:
        command = ["spirv-val", "--target-env", "vulkan1.1", file]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, f"{file.name}: {result.stderr}"
