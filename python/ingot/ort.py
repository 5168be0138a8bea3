"""Ingot as an execution provider of the stock ONNX Runtime.

ingot.ort.register()
session = onnxruntime.InferenceSession("model.onnx", providers=["IngotExecutionProvider"])
"""

import functools
import inspect
import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

import onnxruntime

from ._device import Device
from ._errors import DeviceUnavailableError, UnsupportedError
from ._session import PROVIDER, with_options

__all__ = ["PROVIDER", "Default", "device_id", "library_path", "make_default", "register"]

_LOGGER = logging.getLogger("ingot")
_LOCK = threading.Lock()


def library_path() -> str:
    """The provider's shared library, which ONNX Runtime can load from any language."""
    for path in Path(__file__).parent.glob("libingot_ort.*"):
        return str(path)
    raise UnsupportedError(
        "this build of Ingot has no ONNX Runtime provider, because ONNX Runtime's C headers were "
        "not found. Install the wheel, or build again with conda-forge's onnxruntime-cpp"
    )


def _entries() -> list[Any]:
    return [entry for entry in onnxruntime.get_ep_devices() if entry.ep_name == PROVIDER]


def register() -> None:
    """Lets sessions ask for "IngotExecutionProvider". Calling it again does nothing."""
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 27):
        raise UnsupportedError(
            f"the provider needs ONNX Runtime 1.27 or later, but this is {onnxruntime.__version__}"
        )
    with _LOCK:
        if not _entries():
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())


def device_id(device: str = "auto") -> int:
    """ONNX Runtime's number for one of Ingot's GPUs.

    Given as the provider's option `device_id`, it keeps the session's tensors on that GPU.
    """
    register()
    wanted = Device(device).id
    for entry in _entries():
        if entry.ep_metadata.get("device") == wanted:
            return int(entry.ep_metadata["cuda_device_id"])
    raise DeviceUnavailableError(f"{wanted} is not among the GPUs that ONNX Runtime can use")


def _put_first(options: Mapping[str, Any], arguments: dict[str, Any]) -> None:
    """Changes the arguments of a session."""
    settings = arguments.get("sess_options")
    if path := getattr(settings, "optimized_model_filepath", ""):
        _LOGGER.warning("not using Ingot for the session that saves its model to %s", path)
        return
    providers = with_options(arguments.get("providers"), arguments.pop("provider_options", None))
    if all(name != PROVIDER for name, _ in providers):
        threads = max(getattr(settings, "intra_op_num_threads", 0), 0)
        providers.insert(0, (PROVIDER, {"threads": threads, **options}))
    arguments["providers"] = providers


class Default:
    """What `make_default` returns. As a context manager, it calls `undo` at the end."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        # Packages often import the class by name, so it is changed in place and not replaced.
        self._original = original = onnxruntime.InferenceSession.__init__
        signature = inspect.signature(original)

        @functools.wraps(original)
        def initialise(*args: Any, **keywords: Any) -> None:
            call = signature.bind(*args, **keywords)
            _put_first(options, call.arguments)
            original(*call.args, **call.kwargs)

        onnxruntime.InferenceSession.__init__ = initialise

    def undo(self) -> None:
        """Later sessions get the providers that they ask for. Those that exist keep Ingot."""
        onnxruntime.InferenceSession.__init__ = self._original

    def __enter__(self) -> "Default":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.undo()


def make_default(**options: Any) -> Default:
    """Puts Ingot first in every session that is opened from now on, whatever package opens it.

    The keywords are the provider's options, such as `device` and `precision`.
    """
    register()
    return Default(options)
