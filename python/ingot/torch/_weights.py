"""Noticing that PyTorch's weights have changed since Ingot packed them.

A tensor's version counter misses writes through `.data`, which is how adapters are merged and
averages are kept. A copy-on-write storage misses none that PyTorch makes. Once its other copy is
gone, a write only clears its flag and moves nothing, so the flag serves as a dirty bit.
"""

import threading
import weakref
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from ._operators import memory_order
from ._translate import host_copy

_SAMPLES = 32  # bytes of each tensor, where there is no dirty bit

_is_clean = torch._C._is_cow_tensor
_storage_address = torch._C._data_address
_offset = Tensor.storage_offset


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).view(torch.uint8)


def _mark_clean(tensor: Tensor) -> bool:
    """False for memory that PyTorch does not own alone: a mapped file's, or NumPy's."""
    if not tensor.untyped_storage().resizable():
        return False
    try:
        tensor.detach()._lazy_clone()
    except RuntimeError:
        return False
    return True


def _sample(tensor: Tensor) -> memoryview:
    """A few bytes of the live tensor. The step is odd, to meet every byte of an element."""
    if not tensor.is_cpu or memory_order(tensor) is None:
        return memoryview(b"")
    memory = _bytes_of(tensor.detach().as_strided([tensor.numel()], [1])).numpy().data
    return memory[:: len(memory) // _SAMPLES | 1]


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Snapshot:
    """Copies of some weights, and a quick test of whether the originals still equal them."""

    # Marking a storage clean hides its past writes from any other snapshot, so that must be told.
    _all: ClassVar["weakref.WeakSet[Snapshot]"] = weakref.WeakSet()
    _lock = threading.RLock()

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._is_suspect: bool = False
        self._watch(weights)
        self.copies = [host_copy(weight) for weight in weights]

    def _watch(self, weights: Sequence[Tensor]) -> None:
        with self._lock:
            self._addresses = [*map(_storage_address, weights)]
            marked = {_storage_address(w) for w in weights if not _is_clean(w) and _mark_clean(w)}
            for other in self._all:
                other._is_suspect |= not marked.isdisjoint(other._addresses)
            self._flags = [*map(_is_clean, weights)]
            self._offsets = [*map(_offset, weights)]
            self._unflagged = [i for i, flag in enumerate(self._flags) if not flag]
            self._versions = [_version(weights[i]) for i in self._unflagged]
            self._samples = [_sample(weights[i]) for i in self._unflagged]
            self._sampled = [memoryview(sample.tobytes()) for sample in self._samples]
            self._is_suspect = False
            self._all.add(self)

    def is_untouched(self, weights: Sequence[Tensor]) -> bool:
        """True only if they are unchanged. This runs in every call, so its loops are in C."""
        return (
            [*map(_is_clean, weights)] == self._flags
            and [*map(_storage_address, weights)] == self._addresses
            and [*map(_offset, weights)] == self._offsets
            and not self._is_suspect
            and (
                not self._unflagged
                or (
                    [_version(weights[i]) for i in self._unflagged] == self._versions
                    and self._samples == self._sampled
                )
            )
        )

    def compare(self, weights: Sequence[Tensor]) -> tuple[list[int], list[int]]:
        """Which were touched, and which of those differ. If none does, all count as untouched."""
        touched = [
            i
            for i, weight in enumerate(weights)
            if self._is_suspect
            or not _is_clean(weight)
            or (_storage_address(weight), _offset(weight)) != (self._addresses[i], self._offsets[i])
        ]
        self._watch(weights)
        changed = [
            i
            for i in touched
            if not torch.equal(_bytes_of(host_copy(weights[i])), _bytes_of(self.copies[i]))
        ]
        self._is_suspect |= bool(changed)
        return touched, changed
