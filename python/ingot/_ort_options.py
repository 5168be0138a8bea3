"""ONNX Runtime's option objects, and its settings for the whole process."""

import dataclasses
import enum
import logging
from typing import Any, ClassVar

from ._cancel import CancelToken
from ._errors import UsageError

# These only tune ONNX Runtime's own machinery, so no answer depends on them.
_IDLE_CONFIG_PREFIXES = (
    "session.",
    "optimization.",
    "mlas.",
    "memory.",
    "ep.",
    "gpu_graph_id",
    "disable_synchronize_",
)
# This one has such a prefix, but chooses the weights.
_WEIGHTS_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """Takes its fields and ONNX Runtime's other settings. Python would take any name silently."""

    log_verbosity_level = 0
    logid = ""

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")
        super().__setattr__(name, value)

    def _add_entry(self, key: str, value: str) -> None:
        if key == _WEIGHTS_FOLDER_KEY or not key.startswith(_IDLE_CONFIG_PREFIXES):
            raise UsageError(f"Ingot cannot honour the config entry {key!r}")
        vars(self).setdefault("_entries", {})[key] = value

    def _get_entry(self, key: str) -> str:
        entries: dict[str, str] = vars(self).get("_entries", {})
        if key not in entries:
            raise RuntimeError(f"{type(self).__name__} has no config entry {key!r}")
        return entries[key]


@dataclasses.dataclass
class SessionOptions(_Options):
    """Only `intra_op_num_threads` has an effect. ONNX Runtime's other settings can be set, since
    they only tune its own machinery. Any other name is an error."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1

    enable_cpu_mem_arena = enable_mem_pattern = enable_mem_reuse = use_per_session_threads = True
    enable_profiling = use_deterministic_compute = False
    execution_order = ExecutionOrder.DEFAULT
    optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts the entries that tune ONNX Runtime's own machinery, and refuses any other."""
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._get_entry(key)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Has no effect: Ingot plans for the shapes that each run is given."""


@dataclasses.dataclass
class RunOptions(_Options):
    """While `terminate` is set, the runs that have these options are cancelled, even those under
    way. The other settings have no effect."""

    log_severity_level: int = -1
    terminate: bool = False

    only_execute_path_to_fetches = False
    _token: ClassVar[CancelToken]  # each object has its own, but it is no field

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "terminate":
            return
        if "_token" not in vars(self) or self._token.cancelled:
            vars(self)["_token"] = CancelToken()
        if value:
            self._token.cancel()

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accepts the entries that tune ONNX Runtime's own machinery, and refuses any other."""
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._get_entry(key)


def check_options(name: str, options: object, kind: type) -> None:
    """ONNX Runtime's own objects may hold initializers or adapters, and do not show them."""
    if not isinstance(options, kind):
        given = f"{type(options).__module__}.{type(options).__name__}"
        raise TypeError(f"{name} must be an ingot.{kind.__name__}, not {given}")


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the "ingot" logger, from 0 for everything to 4 for nothing."""
    levels = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
    if severity not in range(len(levels)):
        raise UsageError(f"the severity is {severity!r}, but must be from 0 to 4")
    logging.getLogger("ingot").setLevel(levels[severity])


def set_default_logger_verbosity(level: int) -> None:
    """Has no effect: a severity of 0 shows every message."""


def disable_telemetry_events() -> None:
    """Has no effect: Ingot has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: Ingot needs only the GPU's driver."""
