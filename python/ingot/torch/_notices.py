"""What PyTorch's users are told."""

import warnings

import torch

from .._errors import Error, InputError, OutOfMemoryError


class FallbackWarning(UserWarning):
    """Some of a compiled function runs in PyTorch, and not on Ingot."""


def notice(reason: str) -> None:
    warnings.warn(f"Ingot leaves some work to PyTorch: {reason}", FallbackWarning, stacklevel=2)


def as_pytorch_raises(error: Error) -> Exception:
    """The exception that a program written for PyTorch's own operators would catch."""
    if isinstance(error, OutOfMemoryError):
        return torch.OutOfMemoryError(str(error))
    if isinstance(error, InputError) and "index" in str(error):
        return IndexError(str(error))
    return RuntimeError(str(error))
