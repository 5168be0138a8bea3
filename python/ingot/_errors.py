"""The exceptions, one for each status of the C library, and the way its messages are logged."""

import logging
from collections.abc import Sequence


class Error(Exception):
    """The base of all that Ingot raises. Whatever raised it stays usable."""


class UsageError(Error, ValueError):
    """The call itself is wrong: an unknown option, or a runner that another thread is using."""


class ModelError(Error, ValueError):
    """The model is damaged, or its operands do not fit together."""


class InputError(Error, ValueError):
    """A tensor's name, type, shape, device or contents do not suit the model."""


class UnsupportedError(Error, NotImplementedError):
    """The model needs an operator or a type that Ingot lacks."""


class LimitError(Error):
    """One of Ingot's limits, or a runner's memory cap, would be passed."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no file at the model's path."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has run out of memory."""


class DeviceError(Error, RuntimeError):
    """The device or its driver has failed."""


class DeviceUnavailableError(DeviceError):
    """This machine has no such device."""


class NotFusedError(Error):
    """The operator would take a second kernel, in a graph that promises one."""


class CancelledError(Error):
    """A `CancelToken` stopped the call, or its timeout did."""


# In the order of ingot_status, from 1, and of ingot_log_level.
_BY_STATUS = (UsageError, ModelError, InputError, UnsupportedError, LimitError, FileError,
              OutOfMemoryError, DeviceUnavailableError, DeviceError, NotFusedError,
              CancelledError)  # fmt: skip
_LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG)
_LOGGER = logging.getLogger("ingot")


def make_error(status: int, message: str) -> Error:
    return _BY_STATUS[status - 1](message)


def status_of(kind: type[Error]) -> int:
    return next((1 + _BY_STATUS.index(base) for base in kind.__mro__ if base in _BY_STATUS), 1)


def log(level: int, message: str) -> None:
    _LOGGER.log(_LEVELS[level], "%s", message)


def choose(setting: str, value: object, choices: Sequence[str], first: int = 0) -> int:
    """The number that a C enumeration, which starts at `first`, has for the value."""
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{setting} is {value!r}, but must be one of {', '.join(choices)}")
    return first + choices.index(value)
