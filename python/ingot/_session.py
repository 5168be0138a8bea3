"""ONNX Runtime's interface, so that a script can switch with `import ingot as ort`."""

import dataclasses
import enum
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ._arrays import Array
from ._cancel import CancelToken
from ._device import Device, Precision, devices
from ._errors import UsageError
from ._model import Source, load
from ._signature import ValueInfo

_PROVIDERS = {
    "metal": "MetalExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "vulkan": "VulkanExecutionProvider",
    "opencl": "OpenCLExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}
_ONNX_TYPE_NAMES |= {"float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}

# These only tune ONNX Runtime's own machinery, so no answer depends on them.
_IDLE_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_IDLE_CPU_OPTIONS = ("arena_extend_strategy", "enable_cpu_mem_arena", "use_arena")
_IDLE_CONFIG_PREFIXES = ("session.", "optimization.", "mlas.", "memory.", "ep.")
# This one has such a prefix, but chooses the weights.
_WEIGHTS_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class _Options:
    """Takes its fields and ONNX Runtime's other settings. Python would take any name silently."""

    _idle_settings: ClassVar[tuple[str, ...]] = ("log_verbosity_level", "logid")

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name) and name not in self._idle_settings:
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")
        super().__setattr__(name, value)


@dataclasses.dataclass
class SessionOptions(_Options):
    """Only `intra_op_num_threads` has an effect. ONNX Runtime's other settings can be set, since
    they only tune its own machinery. Any other name is an error."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1

    _idle_settings = (
        *_Options._idle_settings,
        *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse", "enable_profiling"),
        *("execution_order", "optimized_model_filepath", "profile_file_prefix"),
        *("use_deterministic_compute", "use_per_session_threads"),
    )

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts the entries that tune ONNX Runtime's own machinery, and refuses any other."""
        if key == _WEIGHTS_FOLDER_KEY or not key.startswith(_IDLE_CONFIG_PREFIXES):
            raise UsageError(f"Ingot cannot honour the session config entry {key!r}")


@dataclasses.dataclass
class RunOptions(_Options):
    """While `terminate` is set, the runs that have these options are cancelled, even those under
    way. The other settings have no effect."""

    log_severity_level: int = -1
    terminate: bool = False

    _idle_settings = (*_Options._idle_settings, "only_execute_path_to_fetches")
    _token: ClassVar[CancelToken]  # each object has its own, but it is no field

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "terminate":
            return
        if "_token" not in vars(self) or self._token.cancelled:
            vars(self)["_token"] = CancelToken()
        if value:
            self._token.cancel()


def _check_options(name: str, options: object, kind: type) -> None:
    """ONNX Runtime's own objects may hold initializers or adapters, and do not show them."""
    if not isinstance(options, kind):
        given = f"{type(options).__module__}.{type(options).__name__}"
        raise TypeError(f"{name} must be an ingot.{kind.__name__}, not {given}")


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str | bytes]


def _node_arg(info: ValueInfo) -> NodeArg:
    name = "undefined" if info.dtype is None else info.dtype.name
    kind = f"tensor({_ONNX_TYPE_NAMES.get(name, name.replace('_', ''))})"
    kind = f"seq({kind})" if info.is_sequence else kind
    kind = f"optional({kind})" if info.is_optional else kind
    return NodeArg(info.name, kind, list(info.shape or ()))


def _provider_of(device_id: str) -> str:
    return _PROVIDERS[device_id.partition(":")[0]]


def get_available_providers() -> list[str]:
    """One for each kind of real GPU here, and the CPU's."""
    found = [_provider_of(info.id) for info in devices() if info.is_gpu or info.id == "cpu"]
    return list(dict.fromkeys(found))


def get_device() -> str:
    return "GPU" if any(info.is_gpu for info in devices()) else "CPU"


def _with_options(
    providers: Sequence[Any] | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> list[tuple[str, Mapping[str, Any]]]:
    """Each provider's name and options, from either of ONNX Runtime's two forms."""
    given = [providers] if isinstance(providers, str) else list(providers or ())
    if not provider_options:
        return [(x, {}) if isinstance(x, str) else (x[0], x[1]) for x in given]
    if len(provider_options) != len(given) or not all(isinstance(x, str) for x in given):
        raise UsageError("provider_options must hold one dict for each name in providers")
    return list(zip(given, provider_options, strict=True))


def _device_of(provider: str, options: Mapping[str, Any]) -> str:
    """A provider that Ingot lacks, such as TensorRT's, means the best device. Its options describe
    machinery that is not here, unless they are Ingot's keywords in the wrong place. The same goes
    for CUDA's, except that its `device_id` counts if there is such a CUDA device."""
    kind = next((kind for kind, name in _PROVIDERS.items() if name == provider), "auto")
    known = _IDLE_CPU_OPTIONS if kind == "cpu" else ("device_id",)
    for key in options:
        if key in inspect.signature(load).parameters:
            raise UsageError(f"{key!r} is a keyword of InferenceSession, not a provider's option")
        if kind not in ("auto", "cuda") and key not in known:
            raise UsageError(f"{provider} has no option {key!r}; it has {', '.join(known)}")
    if kind == "cuda":
        wanted = f"cuda:{options.get('device_id')}"
        return wanted if any(info.id == wanted for info in devices()) else "auto"
    return f"{kind}:{options['device_id']}" if kind != "auto" and "device_id" in options else kind


class InferenceSession:
    """As `onnxruntime.InferenceSession`. It also takes each keyword of `ingot.load`, and `device`
    overrides `providers`. The underlying `Model` is `model`."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: Device | str | None = None,
        precision: Precision = "model",
        **keywords: Any,
    ) -> None:
        wanted = [_device_of(*pair) for pair in _with_options(providers, provider_options)]
        device = device or (wanted[0] if wanted else "auto")
        if sess_options is not None:
            _check_options("sess_options", sess_options, SessionOptions)
            if sess_options.intra_op_num_threads > 0 and isinstance(device, str):
                device = Device(device, threads=sess_options.intra_op_num_threads)
        keywords = {key: x for key, x in keywords.items() if key not in _IDLE_KEYWORDS}
        self.model = load(path_or_bytes, device, precision=precision, **keywords)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """With no names, it returns every output."""
        if run_options is None:
            return list(self.model.run(input_feed, output_names or None))
        _check_options("run_options", run_options, RunOptions)
        with run_options._token:
            return self.run(output_names, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.defaults]

    def get_modelmeta(self) -> ModelMetadata:
        custom = dict(self.model.metadata)
        fields = ("producer_name", "graph_name", "domain", "doc_string", "graph_doc_string")
        producer, graph, domain, doc, graph_doc = (str(custom.pop(f"onnx.{x}", "")) for x in fields)
        version = int(custom.pop("onnx.model_version", 0))
        custom.pop("onnx.producer_version", None)
        return ModelMetadata(producer, graph, domain, doc, graph_doc, version, custom)

    def get_providers(self) -> list[str]:
        return [_provider_of(self.model.device.id)]
