"""ONNX Runtime's interface, so that a script can switch with `import ingot as ort`."""

import contextlib
import dataclasses
import inspect
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._arrays import Array
from ._device import Device, Precision, devices
from ._errors import UsageError
from ._model import Model, Source, load
from ._ort_options import RunOptions, SessionOptions, check_options
from ._ort_values import IOBinding, OrtValue, cuda_device_or_best, tensor_type_name
from ._signature import ValueInfo

Providers = Sequence[Any] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None

PROVIDER = "IngotExecutionProvider"
_PROVIDERS = {
    "metal": "MetalExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "vulkan": "VulkanExecutionProvider",
    "opencl": "OpenCLExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
# As the provider for the stock ONNX Runtime has them.
_OWN_OPTIONS = ("device", "device_id", "max_iterations", "precision", "seed", "threads")

# These only tune ONNX Runtime's own machinery, so no answer depends on them.
_IDLE_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_IDLE_CPU_OPTIONS = ("arena_extend_strategy", "enable_cpu_mem_arena", "use_arena")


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
    kind = tensor_type_name(info.dtype)
    kind = f"seq({kind})" if info.is_sequence else kind
    kind = f"optional({kind})" if info.is_optional else kind
    return NodeArg(info.name, kind, list(info.shape or ()))


def _provider_of(device_id: str) -> str:
    return _PROVIDERS[device_id.partition(":")[0]]


def get_available_providers() -> list[str]:
    """One for each kind of real GPU here, and the CPU's."""
    found = [_provider_of(info.id) for info in devices() if info.is_gpu or info.id == "cpu"]
    return list(dict.fromkeys(found))


def get_all_providers() -> list[str]:
    return [PROVIDER, *_PROVIDERS.values()]


def get_device() -> str:
    return "GPU" if any(info.is_gpu for info in devices()) else "CPU"


def with_options(
    providers: Providers, provider_options: ProviderOptions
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
        return cuda_device_or_best(options.get("device_id"))
    return f"{kind}:{options['device_id']}" if kind != "auto" and "device_id" in options else kind


def _own_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """ONNX Runtime takes any option as text, so the numbers may come that way."""
    settings = {}
    for key, value in options.items():
        if key not in _OWN_OPTIONS:
            raise UsageError(f"{PROVIDER} has no option {key!r}; it has {', '.join(_OWN_OPTIONS)}")
        if key not in ("device", "precision") and not str(value).isdecimal():
            raise UsageError(f"the option {key} is {value!r}, but must be a number from 0 up")
        settings[key] = value if key in ("device", "precision") else int(value)
    if "device_id" in settings:
        gpus = [info.id for info in devices() if info.id != "cpu"]
        number = settings.pop("device_id")
        if number >= len(gpus) or settings.setdefault("device", gpus[number]) != gpus[number]:
            raise UsageError(
                f"device_id {number} is not the device that is asked for, among {gpus}"
            )
    return settings


def _settings_of(provider: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `load` that a provider stands for, and `threads`."""
    return (
        _own_settings(options)
        if provider == PROVIDER
        else {"device": _device_of(provider, options)}
    )


def _with_threads(device: Device | str, threads: int) -> Device | str:
    """A GPU is left as the one that `OrtValue`s are on."""
    if threads <= 0 or isinstance(device, Device):
        return device
    opened = Device(device, threads=threads)
    return opened if opened.id == "cpu" else device


def _stoppable(run_options: RunOptions | None) -> contextlib.AbstractContextManager[object]:
    if run_options is None:
        return contextlib.nullcontext()
    check_options("run_options", run_options, RunOptions)
    return run_options._token


class InferenceSession:
    """As `onnxruntime.InferenceSession`. It also takes each keyword of `ingot.load`, and those
    override `providers`. The underlying `Model` is `model`."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        device: Device | str | None = None,
        precision: Precision | None = None,
        **keywords: Any,
    ) -> None:
        if sess_options is not None:
            check_options("sess_options", sess_options, SessionOptions)
        self._options = sess_options or SessionOptions()
        # Optimum reads this attribute of ONNX Runtime's.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # type: ignore[arg-type]
        keywords = {key: x for key, x in keywords.items() if key not in _IDLE_KEYWORDS}
        keywords |= {key: x for key, x in (("device", device), ("precision", precision)) if x}
        self.model = load(path_or_bytes, **self._choose(providers, provider_options, **keywords))

    def _choose(
        self, providers: Providers, provider_options: ProviderOptions, /, **keywords: Any
    ) -> dict[str, Any]:
        """The first provider counts, but the options of all are checked."""
        settings = [_settings_of(*pair) for pair in with_options(providers, provider_options)]
        chosen = settings[0] if settings else {}
        threads = chosen.pop("threads", self._options.intra_op_num_threads)
        chosen |= keywords
        return chosen | {"device": _with_threads(chosen.get("device", "auto"), threads)}

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Compiles the model again for another device. Its other settings stay, unless given."""
        settings = dataclasses.replace(
            self.model._settings, **self._choose(providers, provider_options)
        )
        self.model = Model(self.model._handle, settings)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """With no names, it returns every output."""
        if run_options is not None:
            with _stoppable(run_options):
                return self.run(output_names, input_feed)
        if OrtValue in map(type, input_feed.values()):
            input_feed = {
                name: x._for_device(self.model.device) if isinstance(x, OrtValue) else x
                for name, x in input_feed.items()
            }
        return list(self.model.run(input_feed, output_names or None))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(x) for x in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, message)`. The
        message is empty unless the run failed."""

        def run_and_report(feed: Mapping[str, Any]) -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or type(error).__name__
            callback(outputs, user_data, message)

        threading.Thread(target=run_and_report, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise UsageError("the IOBinding belongs to another session")
        with _stoppable(run_options):
            iobinding._run()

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

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        kind, _, number = self.model.device.id.partition(":")
        return {_PROVIDERS[kind]: {"device_id": number} if number else {}}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """Has no effect: a session never moves to another provider by itself."""
