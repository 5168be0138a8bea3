"""Devices."""

import dataclasses
import os
import weakref
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._arrays import dtype_of, type_code
from ._errors import choose
from ._verification import Verification, as_verification, check_runs

Precision = Literal["model", "f16", "fp16"]
FilePath = str | os.PathLike[str]


def precision_code(precision: Precision) -> int:
    is_fp16 = isinstance(precision, str) and precision == "fp16"
    return choose("precision", "f16" if is_fp16 else precision, ("model", "f16"))


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """The fields are those of `ingot_device_info`."""

    id: str
    name: str
    driver: str
    is_gpu: bool
    has_matrix_units: bool
    cores: int
    memory_bytes: int
    subgroup_size: int = 0
    max_invocations: int = 0
    max_bindings: int = 0
    max_shared_bytes: int = 0
    max_binding_bytes: int = 0
    features: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()
    quirks: tuple[str, ...] = ()


def _as_info(fields: dict[str, Any]) -> DeviceInfo:
    for key in "features", "disabled", "quirks":
        fields[key] = tuple(filter(None, fields[key].split(",")))
    return DeviceInfo(**fields)


class TypeSupport(NamedTuple):
    stored: np.dtype[Any]
    computed: np.dtype[Any]
    is_on_host: bool


def devices() -> list[DeviceInfo]:
    """What this machine has."""
    return [_as_info(fields) for fields in _core.device_list()]


def _cache_folder(cache: bool | FilePath) -> bytes:
    if isinstance(cache, bool):
        return _core.user_cache_folder() if cache else b""
    return os.fsencode(os.path.abspath(cache))


class Device:
    """An open device: "auto", "cpu", "cuda", "vulkan", "metal", "opencl", or one such as "cuda:1".

    Asking again for a device with the same settings gives the same object, so models share its
    threads and can pass tensors to each other.

    `threads` is for the CPU device and for compiling; 0 means every core. `cache` is the folder for
    compiled kernels: True for the `ingot` command's, or False for none. `limits="phone"` holds a
    GPU to a low-end phone's limits, and the name of a profile, such as "adreno" or "cuda-sm80",
    to that profile. `disable` turns off a GPU's optional features, as `info.features` names them.
    """

    _open: ClassVar["weakref.WeakValueDictionary[object, Device]"] = weakref.WeakValueDictionary()
    _handle: _core.Handle
    _settings: dict[str, Any]
    info: DeviceInfo

    def __new__(
        cls,
        id: str = "auto",
        *,
        threads: int = 0,
        cache: bool | FilePath = True,
        limits: str | None = None,
        disable: str | Iterable[str] = (),
    ) -> "Device":
        disable = disable if isinstance(disable, str) else ",".join(sorted(disable))
        key = os.getpid(), threads, _cache_folder(cache), limits, disable
        device = cls._open.get((id, key))
        if device is None:
            device = cls._open_unshared(
                id, threads=threads, cache=cache, limits=limits, disable=disable
            )
            # "auto" or "vulkan" may turn out to be a device that is open under its full name.
            device = cls._open[id, key] = cls._open.setdefault((device.id, key), device)
        return device

    @classmethod
    def _open_unshared(
        cls,
        id: str,
        *,
        threads: int = 0,
        cache: bool | FilePath = False,
        limits: str | None = None,
        disable: str = "",
        cache_bytes: int = 0,
    ) -> "Device":
        """A device that no other caller is given. `cache_bytes` caps the disk cache."""
        options = {"threads": threads, "limits": limits, "disable": disable}
        disk_cache = {"cache_folder": _cache_folder(cache), "cache_bytes": cache_bytes}
        return cls._from_handle(_core.device_open(id, options | disk_cache), cache=cache, **options)

    @classmethod
    def _from_handle(cls, handle: _core.Handle, **settings: Any) -> "Device":
        device = super().__new__(cls)
        device._handle, device._settings = handle, settings
        device.info = _as_info(_core.device_describe(handle))
        return device

    @property
    def _cache_counts(self) -> tuple[int, int]:
        """The disk cache's hits and misses."""
        return _core.device_cache_counts(self._handle)

    @property
    def id(self) -> str:
        return self.info.id

    def type_support(self, dtype: DTypeLike, precision: Precision = "model") -> TypeSupport:
        """How the device stores a type between kernels, and computes it inside them."""
        stored, computed, is_on_host = _core.device_type_support(
            self._handle, type_code(dtype), precision_code(precision)
        )
        return TypeSupport(dtype_of(stored), dtype_of(computed), is_on_host)

    def self_test(self, *, runs: int = 1) -> Verification:
        """Checks a kernel of each kind against the CPU, in seconds."""
        return as_verification(_core.device_self_test(self._handle, check_runs(runs)))

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self.id, self._settings)

    def __repr__(self) -> str:
        return f"<ingot.Device {self.id}: {self.info.name}>"


def reopen(id: str, settings: dict[str, Any]) -> Device:
    return Device(id, **settings)


def as_device(device: Device | str) -> Device:
    return device if isinstance(device, Device) else Device(device)
