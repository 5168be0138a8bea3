"""Draws the parts of a step: extents, axes, data and second operands. Keeps the list of moves."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from .graph import onnx_type
from .values import count, extent_of, is_dynamic, least, most, require

SMALL = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8]
# On and around the sizes of vectors, tiles and workgroups.
EDGES = [9, 12, 13, 15, 16, 16, 17, 24, 31, 32, 32, 33, 48, 63, 64, 64, 65, 96, 127, 128, 129]
EDGES += [255, 256, 257]
INTEGERS = [np.int64, np.int64, np.int32, np.int32, np.int16, np.int8, np.uint8, np.uint8]
INTEGERS += [np.uint16, np.uint32, np.uint64]
ANY = "fiub"


@dataclasses.dataclass(frozen=True)
class Move:
    """One step, of one or more nodes. `write(g, x)` returns a value or several."""

    write: Callable
    weight: float
    kinds: str = "f"  # NumPy's, of the types that x may have
    rank: int = 1  # the least
    exact: bool = False  # whether x must be
    empty: bool = False  # whether x may be
    heavy: bool = False  # whether a long axis changes how it is planned

    def takes(self, x):
        fits = x.dtype.kind in self.kinds and x.rank >= self.rank
        return fits and x.is_exact >= self.exact and x.is_empty <= self.empty


MOVES = []


def move(weight, **needs):
    def register(write):
        MOVES.append(Move(write, weight, **needs))
        return write

    return register


def extent(g, limit):
    options = EDGES if g.chance(0.4 if g.capacity < 20_000 else 0.75) else SMALL
    options = g.style.extents if g.style.extents and g.chance(0.9) else options
    return g.choice(*[n for n in options if n <= limit] or [1])


def varying(g, n):
    """With several runs, now and then an extent that changes between them. With more than two,
    some of those are 0 in one run and 1 in another."""
    if not g.style.has_dynamic_shapes or g.chance(0.5):
        return n
    edges = [0, 1] if g.runs > 2 and g.chance(0.4) else []
    sizes = [n, *edges]
    if g.runs > 4:  # a plan's last size, and the next plan's first
        bucket = g.choice(*[x for x in (2, 4, 16, 64, 128, 256) if x <= max(2 * n, 4)][-2:])
        sizes += [bucket, bucket + 1][: g.between(0, 2)]
    while len(sizes) < g.runs:
        sizes.append(g.choice(1, n + 1, max(n - 1, 1), g.between(1, n + 3)))
    g.random.shuffle(sizes)
    return extent_of(sizes)


def new_shape(g, rank, capacity):
    shape = []
    for _ in range(rank):
        shape.append(varying(g, extent(g, capacity // count(shape))))
    g.random.shuffle(shape)
    return tuple(shape)


def axis_of(g, x, fixed=False):
    """Mostly the last or the longest. With `fixed`, one whose extent is the same in each run."""
    axes = [axis for axis, n in enumerate(x.shape) if not (fixed and is_dynamic(n))]
    require(axes)
    longest = max(axes, key=lambda axis: most(x.shape[axis]))
    return g.choice(axes[-1], longest, g.choice(*axes), g.choice(*axes))


def signed(g, x, axis):
    return axis - x.rank if g.chance(0.4) else axis


def some_axes(g, x):
    more = {axis for axis in range(x.rank) if g.chance(0.25)}
    axes = sorted(more | {axis_of(g, x)})
    return g.random.sample(axes, len(axes))


def drawn(g, shape, fill, constant=0.5):
    """An input or, with that chance, a constant. `fill` makes an array of a given shape."""
    require(count(shape) <= 4 * g.capacity)
    if g.chance(constant) and not any(map(is_dynamic, shape)):
        return g.constant(fill(shape))
    shapes = ([n[run] if is_dynamic(n) else n for n in shape] for run in range(g.runs))
    return g.source([fill(tuple(sizes)) for sizes in shapes], is_constant=False)


def data(g, shape, dtype, constant=0.5, scale=1.0, quarters=0.35):
    """Floats of both signs, which with the chance `quarters` stay exact in sums and products."""
    dtype, rng = np.dtype(dtype), g.rng
    if dtype.kind == "b":
        share = g.choice(0.1, 0.5, 0.5, 0.9)
        return drawn(g, shape, lambda s: rng.random(s) < share, constant)
    if dtype.kind != "f":
        bound = min(g.choice(3, 10, 100, 100, 1 << 20, 1 << 40), np.iinfo(dtype).max)
        return whole(g, shape, -bound * (dtype.kind == "i"), bound, dtype, constant)
    if g.chance(quarters):
        return drawn(g, shape, lambda s: np.asarray(rng.integers(-6, 7, s) / 4, dtype), constant)
    stored = np.float16 if g.is_half and g.chance(0.6) else dtype

    def normal(sizes):
        return np.asarray(rng.standard_normal(sizes, np.float32) * scale, stored).astype(dtype)

    return drawn(g, shape, normal, constant)


def whole(g, shape, low, high, dtype=np.int64, constant=0.5):
    return drawn(g, shape, lambda s: g.rng.integers(low, high, s, dtype, endpoint=True), constant)


def positive(g, shape, dtype, scale=1.0, constant=1.0):
    return drawn(g, shape, lambda s: np.asarray(g.rng.uniform(0.5, 2, s) * scale, dtype), constant)


def weights(g, shape, x, k):
    """For a sum of `k` products with x."""
    return data(g, shape, x.dtype, 0.85, 1 / math.sqrt(most(k) or 1), 0.5 * x.is_exact)


def number(x, value):
    return np.array(value, x.dtype)


def thinned(g, shape):
    """A shape that broadcasts to this one."""
    if g.chance(0.35):
        return shape
    return tuple(n if g.chance(0.6) else 1 for n in shape[g.between(0, len(shape)) :])


def earlier(g, accepts):
    found = [x for x in g.offered if accepts(x)]
    return g.choice(*found) if found else None


def spreads_to(small, large):
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(m in (1, n) for m, n in pairs)


def partner(g, x, dtype=None, exact=False):
    """An earlier value or new data that broadcasts with x."""
    dtype = dtype or x.dtype

    def fits(y):
        spreads = spreads_to(y.shape, x.shape) or spreads_to(x.shape, y.shape)
        return spreads and y.dtype == dtype and y.is_exact >= exact and (y is not x or is_own)

    is_own = g.chance(0.1)
    if x.size and g.chance(0.1):  # each spreads over the other
        shape = [extent(g, g.capacity // x.size) if n == 1 else 1 for n in x.shape]
        return data(g, tuple(shape), dtype, quarters=1 if exact else 0.35)
    found = g.chance(0.7) and earlier(g, fits)
    return found or data(g, thinned(g, x.shape), dtype, quarters=1 if exact else 0.35)


def shaped(g, shape, dtype):
    """An earlier value or new data, of just this shape."""
    found = g.chance(0.7) and earlier(g, lambda y: (y.shape, y.dtype) == (shape, dtype))
    return found or data(g, shape, dtype, constant=0.25)


def cast(g, x, dtype):
    return x if x.dtype == dtype else g.Cast(x, to=onnx_type(dtype))


def drawn_indices(g, shape, length, dtype=np.int64):
    """Indices into an axis, which may repeat and count from the end."""
    length = least(length)
    require(length > 0)
    found = g.chance(0.6) and earlier(g, lambda y: y.shape == shape and y.dtype == np.int64)
    if found:
        return cast(g, g.Mod(found, np.int64(length)), dtype)
    return whole(g, shape, -length * g.chance(0.6), length - 1, dtype, constant=0.3)


def measured(g, x, axis):
    """An extent of x as a tensor of one element, as exporters write it."""
    axis %= x.rank
    if g.chance(0.5):
        return g.Shape(x, start=axis, end=axis + 1)
    return g.Unsqueeze(g.Gather(g.Shape(x), np.int64(axis)), np.array([0]))


def reshaped(g, x, kept, *tail):
    """Keeps the first `kept` axes, and gives the rest the fixed shape `tail`."""
    if any(map(is_dynamic, x.shape[:kept])) and g.chance(0.5):
        parts = [measured(g, x, axis) for axis in range(kept)]
        return g.Reshape(x, g.Concat(*parts, np.array(tail, np.int64), axis=0))
    return g.Reshape(x, g.integers(*[0] * kept, *tail))


def with_rank(g, x, rank):
    """Joins or splits axes until x has this rank."""
    if x.rank > rank:
        return reshaped(g, x, rank - 1, -1)
    while x.rank < rank:
        last = x.shape[-1]
        factors = (
            [] if is_dynamic(last) else [n for n in range(2, 17) if n < last and last % n == 0]
        )
        if factors and g.chance(0.7):
            x = reshaped(g, x, x.rank - 1, g.choice(*factors), -1)
        else:
            x = g.Unsqueeze(x, g.integers(0))
    return x
