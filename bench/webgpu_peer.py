"""ONNX Runtime's WebGPU provider, from its plug-in package, over Vulkan."""

import os
from collections import Counter
from typing import Any

import numpy as np
import onnxruntime as ort
from command import CommandError
from portable import Job, Loaded, write_simplified_models

PROVIDER = "WebGpuExecutionProvider"
HEAVY_OPERATORS = {"Conv", "FusedConv", "Gemm", "MatMul", "FusedMatMul"}


def convert(job: Job) -> None:
    write_simplified_models(job)


def open_session(job: Job) -> tuple[ort.InferenceSession, Any]:
    # Otherwise the provider is offered only where sysfs lists a GPU, which containers may not.
    # Which Vulkan drivers it may use is settled in portable_peer.py.
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime_ep_webgpu

    ort.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    device = next(device for device in ort.get_ep_devices() if device.ep_name == PROVIDER)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_mem_pattern = 1, False
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings = {
        "enableGraphCapture": str(int("captured" in job.setting)),
        "preferredLayout": "NCHW" if "NCHW" in job.setting else "NHWC",
        "enableInt64": "1",
        "validationMode": "disabled",
        "enableRobustness": "0",
        "powerPreference": "high-performance",
    }
    options.add_provider_for_devices([device], settings)
    session = ort.InferenceSession(job.simplified_model, options, enable_fallback=False)
    return session, device


def operators_on_host(session: ort.InferenceSession) -> Counter[str]:
    parts = [p for p in session.get_provider_graph_assignment_info() if p.ep_name != PROVIDER]
    on_host = Counter(node.op_type for part in parts for node in part.get_nodes())
    if heavy := HEAVY_OPERATORS & set(on_host):
        raise CommandError(f"it left {', '.join(sorted(heavy))} on the CPU")
    return on_host


def load(job: Job) -> Loaded:
    session, device = open_session(job)
    on_host, sample = operators_on_host(session), np.load(job.export.input)
    name = session.get_inputs()[0].name
    if "with copies" in job.setting:
        outputs: list[np.ndarray] = []

        def run() -> None:
            outputs[:] = session.run(None, {name: sample})

        return Loaded(run, lambda: outputs, True, on_host)

    def on_device(like: np.ndarray) -> ort.OrtValue:
        memory = device.memory_info(ort.OrtDeviceMemoryType.DEFAULT)
        value = ort.OrtValue.ortvalue_from_shape_and_type(
            like.shape, like.dtype.type, memory_info=memory
        )
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(like)], [value])
        return value

    binding = session.io_binding()
    binding.bind_ortvalue_input(name, on_device(sample))
    for output, path in job.export.expected.items():
        binding.bind_ortvalue_output(output, on_device(np.zeros_like(np.load(path))))
    word = np.zeros(4, np.float32)
    marker, marker_on_host = on_device(word), ort.OrtValue.ortvalue_from_numpy(word)

    def step() -> None:
        session.run_with_iobinding(binding)
        # The run only submits. Reading 16 bytes back is the provider's one way to wait.
        ort.copy_tensors([marker], [marker_on_host])

    return Loaded(step, binding.copy_outputs_to_cpu, False, on_host)
