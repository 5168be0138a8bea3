"""ONNX Runtime's interface, so that a script can switch with `import ingot as ort`."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

from ._arrays import Array
from ._device import Device, Precision, devices
from ._model import Source, load
from ._signature import ValueInfo

_PROVIDERS = {
    "metal": "MetalExecutionProvider",
    "vulkan": "VulkanExecutionProvider",
    "opencl": "OpenCLExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclasses.dataclass
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. ONNX Runtime's other settings, which tune its own
    machinery, can be set and are ignored."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Ignored."""


@dataclasses.dataclass
class RunOptions:
    """Accepted and ignored."""

    log_severity_level: int = -1


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(info: ValueInfo) -> NodeArg:
    name = "undefined" if info.dtype is None else info.dtype.name
    element = _ONNX_TYPE_NAMES.get(name, name)
    return NodeArg(info.name, f"tensor({element})", list(info.shape or ()))


def _provider_of(device_id: str) -> str:
    return _PROVIDERS[device_id.partition(":")[0]]


def get_available_providers() -> list[str]:
    """One for each kind of real GPU here, and the CPU's."""
    found = [_provider_of(info.id) for info in devices() if info.is_gpu or info.id == "cpu"]
    return list(dict.fromkeys(found))


def get_device() -> str:
    return "GPU" if any(info.is_gpu for info in devices()) else "CPU"


def _device_for(providers: Sequence[Any] | None) -> str:
    """The first provider decides. One that Ingot lacks, such as CUDA's, means the best device."""
    first = providers[0] if providers else None
    name = first[0] if isinstance(first, tuple) else first
    return next((kind for kind, provider in _PROVIDERS.items() if provider == name), "auto")


class InferenceSession:
    """As `onnxruntime.InferenceSession`. `device` and `precision` are Ingot's own, and `device`
    overrides `providers`. The underlying `Model` is `model`."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: Device | str | None = None,
        precision: Precision = "model",
        **ignored: Any,
    ) -> None:
        device = device or _device_for(providers)
        if (
            sess_options is not None
            and sess_options.intra_op_num_threads > 0
            and isinstance(device, str)
        ):
            device = Device(device, threads=sess_options.intra_op_num_threads)
        self.model = load(path_or_bytes, device, precision=precision)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """With no names, it returns every output."""
        return list(self.model.run(input_feed, output_names or None))

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.outputs]

    def get_providers(self) -> list[str]:
        return [_provider_of(self.model.device.id)]
