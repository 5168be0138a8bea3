"""IREE's Vulkan back end, compiled from ONNX at O3."""

import subprocess
import sys
from collections import Counter
from typing import Any

import numpy as np
from portable import Job, Loaded, write_simplified_models

GPU_TARGET = "ampere"  # the newest NVIDIA target that IREE's Vulkan back end knows
SOFTWARE_TARGET = "valhall4"  # float16, and no tensor cores


def convert(job: Job) -> None:
    from iree.compiler import compile_file

    write_simplified_models(job)
    model = job.simplified_model
    importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
    subprocess.run([*importer, model, "-o", model.with_suffix(".mlir")], check=True)
    flags = ["--iree-hal-target-device=vulkan", "--iree-opt-level=O3"]
    flags.append(f"--iree-vulkan-target={GPU_TARGET if job.is_gpu else SOFTWARE_TARGET}")
    program = str(model.with_suffix(".vmfb"))
    compile_file(str(model.with_suffix(".mlir")), output_file=program, extra_args=flags)
    model.with_suffix(".mlir").unlink()


def download(device: Any, array: Any) -> np.ndarray:
    """DeviceArray.to_host fails on Vulkan: it imports host memory that is not aligned to a page."""
    from iree.runtime import BufferUsage, HalFence, MemoryType

    source = array._buffer_view.get_buffer()
    staging = device.allocator.allocate_buffer(
        memory_type=MemoryType.HOST_LOCAL | MemoryType.DEVICE_VISIBLE,
        allowed_usage=BufferUsage.TRANSFER_TARGET | BufferUsage.MAPPING_SCOPED,
        allocation_size=source.byte_length(),
    )
    semaphore = device.create_semaphore(0)
    before, after = (HalFence.create_at(semaphore, value) for value in (0, 1))
    device.queue_copy(source, staging, wait_semaphores=before, signal_semaphores=after)
    after.wait()
    return np.array(staging.map().asarray(array.shape, array.dtype))


def load(job: Job) -> Loaded:
    from iree import runtime

    driver = runtime.get_driver("vulkan")
    found = driver.query_available_devices()
    device = driver.create_device(found[job.find_device([each["name"] for each in found])])
    config = runtime.Config(device=device)
    program = runtime.VmModule.mmap(
        config.vm_instance, str(job.simplified_model.with_suffix(".vmfb"))
    )
    entry = next(name for name in program.function_names if "$" not in name and name[0] != "_")
    function = runtime.load_vm_module(program, config)[entry]
    sample = runtime.asdevicearray(device, np.load(job.export.input))
    outputs: list[Any] = []

    def step() -> None:
        results = function(sample)  # this entry point waits for the device
        outputs[:] = results if isinstance(results, tuple | list) else [results]

    return Loaded(step, lambda: [download(device, each) for each in outputs], False, Counter())
