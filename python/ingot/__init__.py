"""Loads a neural network, compiles it for the GPU or the CPU, and runs it.

model = ingot.load("model.onnx")
y = model(x)
"""

from . import _core
from ._cancel import CancelToken
from ._custom import GraphOp, HostOp
from ._device import Device, DeviceInfo, TypeSupport, devices
from ._errors import (
    CancelledError,
    DeviceError,
    DeviceUnavailableError,
    Error,
    FileError,
    InputError,
    LimitError,
    MissingFileError,
    ModelError,
    NotFusedError,
    OutOfMemoryError,
    UnsupportedError,
    UsageError,
)
from ._generator import Generator, Token
from ._graph import Answer, Graph
from ._model import Model, load
from ._operators import Operators
from ._ort_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._ort_values import IOBinding, OrtValue
from ._runner import Kernel, Memory, Plan, Runner
from ._session import (
    InferenceSession,
    ModelMetadata,
    NodeArg,
    get_all_providers,
    get_available_providers,
    get_device,
)
from ._signature import Outputs, ValueInfo
from ._tensor import Tensor, from_dlpack, tensor
from ._text import Chat, Reply, TextModel
from ._tuning import TunedKernel, Tuning
from ._value import Value
from ._verification import Difference, Finding, Verification, VerifiedOutput

__version__: str = _core.version
__all__ = [
    "Answer", "CancelToken", "CancelledError", "Chat", "Device", "DeviceError", "DeviceInfo",
    "DeviceUnavailableError", "Difference", "Error", "ExecutionMode", "ExecutionOrder", "FileError",
    "Finding", "Generator", "Graph", "GraphOp", "GraphOptimizationLevel", "HostOp", "IOBinding",
    "InferenceSession", "InputError", "Kernel", "LimitError", "Memory", "MissingFileError", "Model",
    "ModelError", "ModelMetadata", "NodeArg", "NotFusedError", "Operators", "OrtValue",
    "OutOfMemoryError", "Outputs", "Plan", "Reply", "RunOptions", "Runner", "SessionOptions",
    "Tensor", "TextModel", "Token", "TunedKernel", "Tuning", "TypeSupport", "UnsupportedError",
    "UsageError", "Value", "ValueInfo", "Verification", "VerifiedOutput", "devices",
    "disable_telemetry_events", "from_dlpack", "get_all_providers", "get_available_providers",
    "get_device", "load", "preload_dlls", "set_default_logger_severity",
    "set_default_logger_verbosity", "tensor",
]  # fmt: skip
