"""The environments in which a command meets the misbehaving drivers of mocks/."""

import os

import pytest
from checkout import BUILD

FOLDER = BUILD / "mock_drivers"


def environment(library, *folders):
    if not (FOLDER / library).exists():
        pytest.skip("the mock drivers are built on Linux, with -DINGOT_BUILD_TESTS=ON")
    paths = [*folders, FOLDER, os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, paths))), "INGOT_DISABLE": ""}


def vulkan(faults=""):
    """The system's Vulkan device as a GPU, with these of the faults in mocks/vulkan.c."""
    # The validation layers lie under the mock, and know that the driver does not list that shape.
    layers = {"VK_INSTANCE_LAYERS": ""} if "int8-matrices" in faults else {}
    return environment("libvulkan.so.1") | {"MOCK_VULKAN": faults} | layers


def opencl(folder):
    """Files that are no libraries hide the system's loader."""
    for name in "libOpenCL.so.1", "libOpenCL.so":
        (folder / name).write_bytes(b"")
    return environment("libOpenCL-pixel.so", folder)
