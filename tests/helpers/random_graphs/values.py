"""What is known of a tensor while a graph is being written, and how rounding is imitated.

A value is exact if every correct runtime gives the same bits for it. Only those may meet an
operator that jumps, such as Floor or ArgMax. Any other value has perturbed copies: the same
computation, with each operand disturbed by a rounding error. Where the copies stray, the value is
ill-conditioned.
"""

import dataclasses
import functools
import math

import numpy as np
from support import TOLERANCE

PERTURBATIONS = 3
# By whether anything is stored as float16. In float32, functions are good to a few last places.
RELATIVE_NOISE = {False: 1e-6, True: 2**-11}
ABSOLUTE_NOISE = {False: 2e-7, True: 2**-24}
SHARE_OF_TOLERANCE = 0.2
NOISE = np.random.default_rng(0).uniform(-1, 1, 1 << 21).astype(np.float32)


class Unfit(Exception):
    """The step cannot be taken from here, or would be too large or ill-conditioned."""


def require(condition):
    if not condition:
        raise Unfit


class Dynamic(tuple):
    """An extent that differs between the runs."""


def extent_of(sizes):
    return Dynamic(sizes) if len(set(sizes)) > 1 else sizes[0]


def is_dynamic(extent):
    return isinstance(extent, Dynamic)


def least(extent):
    return min(extent) if is_dynamic(extent) else extent


def most(extent):
    return max(extent) if is_dynamic(extent) else extent


def count(shape):
    return math.prod(map(most, shape))


def replaced(shape, axis, *extents):
    axis %= len(shape)
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def norm(array):
    flat = array.ravel().astype(np.float32, copy=False)
    return math.sqrt(np.einsum("i,i", flat, flat))


@dataclasses.dataclass(eq=False)
class Value:
    name: str
    arrays: list  # one for each run
    perturbed: list | None = None  # PERTURBATIONS lists like `arrays`
    is_setting: bool = False  # such as a scale or a bound, which rounding does not touch
    file_type: type | None = None  # of a constant of 4 bits, which ONNX Runtime cannot be fed

    def __post_init__(self):
        self.dtype, self.rank = self.arrays[0].dtype, self.arrays[0].ndim
        self.is_float, self.is_exact = self.dtype.kind == "f", self.perturbed is None
        self.shape = tuple(map(extent_of, zip(*(x.shape for x in self.arrays), strict=True)))
        self.size = max(x.size for x in self.arrays)
        self.is_empty = any(x.size == 0 for x in self.arrays)

    @functools.cached_property
    def peak(self):
        """The greatest magnitude. NaNs do not count."""
        sizes = (np.abs(x, dtype=np.float64) for x in self.arrays)
        return max(float(np.fmax.reduce(x, axis=None, initial=0)) for x in sizes)

    @property
    def typical(self):
        return max(norm(x) / math.sqrt(x.size or 1) for x in self.arrays)

    def is_multiple_of(self, step):
        """And small enough that float16 holds it, and the sum of two such."""
        return self.peak <= 64 and not any(np.fmod(x, step).any() for x in self.arrays)

    def perturbed_copy(self, index):
        return self.perturbed[index] if self.perturbed else self.arrays

    def disturbed(self, index, is_half, random):
        if not self.is_float or self.is_setting:
            return self.perturbed_copy(index)
        results = []
        for array in self.perturbed_copy(index):
            start = random.randrange(len(NOISE) - array.size)
            noise = NOISE[start : start + array.size].reshape(array.shape)
            # Half a last place would be rounded away again.
            reach = np.abs(array, dtype=np.float32) * (2 if array.itemsize == 2 else 1)
            reach = reach * RELATIVE_NOISE[is_half] + (not self.is_exact) * ABSOLUTE_NOISE[is_half]
            results.append(np.asarray(array + noise * np.minimum(reach, 64), array.dtype))
        return results

    def is_sound(self, is_half):
        """Whether runtimes must agree on it, with a margin."""
        if not self.is_float:
            return True
        for run, array in enumerate(self.arrays):
            allowed = SHARE_OF_TOLERANCE * TOLERANCE[is_half] * norm(array)
            if not math.isfinite(allowed):
                return False
            errors = (norm(copy[run] - array) for copy in self.perturbed or [])
            if array.size and not all(error < allowed for error in errors):
                return False
        return True
