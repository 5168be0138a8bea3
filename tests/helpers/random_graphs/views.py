"""Moves that only rearrange elements, and arithmetic on shapes."""

import math

import numpy as np
from onnx import numpy_helper

from .draws import (
    ANY,
    axis_of,
    cast,
    data,
    earlier,
    extent,
    measured,
    move,
    number,
    reshaped,
    shaped,
    signed,
    some_axes,
    whole,
    with_rank,
)
from .values import is_dynamic, least, most, replaced, require

FAR = 2**63 - 1


@move(7, kinds=ANY, rank=2, empty=True)
def transpose(g, x):
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


def factorised(g, total):
    extents = []
    for _ in range(g.between(0, 3)):
        extents.append(g.choice(*(n for n in range(1, 130) if total % n == 0)))
        total //= extents[-1]
    return g.random.sample([*extents, total], len(extents) + 1)


@move(6, kinds=ANY)
def reshape(g, x):
    dynamic = [axis for axis, n in enumerate(x.shape) if is_dynamic(n)]
    if dynamic and g.chance(0.4):
        axis = axis_of(g, x)
        parts = g.random.sample([measured(g, x, axis), np.array([-1])], 2)
        return g.Reshape(x, g.Concat(*parts, axis=0))
    first = dynamic[-1] + 1 if dynamic else 0
    kept = g.between(first, max(first, x.rank - 1))
    tail = factorised(g, math.prod(x.shape[kept:]))
    return reshaped(g, x, kept, *replaced(tail, g.between(0, 3), -1) if g.chance(0.4) else tail)


@move(2, kinds=ANY, rank=0, empty=True)
def change_rank(g, x):
    ones = [signed(g, x, axis) for axis, n in enumerate(x.shape) if n == 1]
    if ones and g.chance(0.6):
        return g.Squeeze(x, g.integers(*g.random.sample(ones, g.between(1, len(ones)))))
    if x.rank and g.chance(0.5):
        return g.Flatten(x, axis=g.between(-x.rank, x.rank))
    return g.Unsqueeze(x, g.integers(g.between(-x.rank - 1, x.rank)))


@move(3, kinds=ANY, rank=0, empty=True)
def broadcast(g, x):
    axis = g.between(0, x.rank)
    if axis == x.rank or x.shape[axis] != 1:
        x = g.Unsqueeze(x, g.integers(axis))
    shape = replaced([1] * x.rank, axis, extent(g, g.capacity // (x.size or 1)))
    return g.Expand(x, g.integers(*shape))


@move(1.5, kinds=ANY, empty=True)
def tile(g, x):
    return g.Tile(x, g.integers(*(g.choice(1, 1, 2, 3) for _ in x.shape)))


def bounds_of_slice(g, length):
    step = g.choice(1, 1, 1, 1, 2, 3, -1, -1, -2, -5)
    low, high = g.between(0, length // 3), length - g.between(0, length // 3)
    if g.chance(0.03):
        high = low
    start, end = (low, high) if step > 0 else (high - 1, low - 1)
    if end < 0 or g.chance(0.3):
        end = FAR if step > 0 else -FAR
    elif end < length and g.chance(0.4):
        end -= length
    return start - length * (0 <= start < length and g.chance(0.3)), end, step


@move(6, kinds=ANY, empty=True)
def slice_(g, x):
    axes = some_axes(g, x)
    starts, ends, steps = zip(*(bounds_of_slice(g, least(x.shape[a])) for a in axes), strict=True)
    axes = [signed(g, x, axis) for axis in axes]
    return g.Slice(x, *(g.integers(*numbers) for numbers in (starts, ends, axes, steps)))


@move(4, kinds=ANY, empty=True)
def pad(g, x):
    mode = "constant" if x.is_empty else g.choice("constant", "constant", "edge", "reflect", "wrap")
    axes, pairs = some_axes(g, x), []
    for length in (least(x.shape[axis]) for axis in axes):
        # The specification does not say whether a crop comes before a reflection or after it.
        low = -min(2, (length - 1) // 2) if mode == "constant" and not x.is_empty else 0
        high = {"reflect": length - 1, "wrap": length}.get(mode, 5)
        pairs.append([g.between(low, min(high, 5)) for _ in range(2)])
    fill = g.choice(None, number(x, 1), data(g, (), x.dtype)) if mode == "constant" else None
    pads = g.integers(*(pair[side] for side in range(2) for pair in pairs))
    return g.Pad(x, pads, fill, g.integers(*(signed(g, x, axis) for axis in axes)), mode=mode)


@move(5, kinds=ANY, empty=True)
def concat(g, x):
    axis, parts = axis_of(g, x), [x]

    def fits(y):
        alike = (y.rank, y.dtype) == (x.rank, x.dtype)
        return alike and replaced(y.shape, axis) == replaced(x.shape, axis)

    for _ in range(g.choice(0, 1, 1, 1, 1, 2, 2, 3, 6)):
        length = 0 if g.chance(0.05) else extent(g, most(x.shape[axis]) + 4)
        found = g.chance(0.6) and earlier(g, fits)
        parts.append(found or shaped(g, replaced(x.shape, axis, length), x.dtype))
    return g.Concat(*g.random.sample(parts, len(parts)), axis=signed(g, x, axis))


@move(3, kinds=ANY)
def split(g, x):
    axis, parts = axis_of(g, x, fixed=True), g.between(2, 3)
    length = x.shape[axis]
    require(length > parts)
    if -(-length // parts) * (parts - 1) < length and g.chance(0.5):
        return g.Split(x, axis=signed(g, x, axis), num_outputs=parts, outputs=parts)
    cuts = sorted(g.between(0, length) for _ in range(parts - 1))
    return g.Split(x, g.integers(*np.diff([0, *cuts, length])), axis=axis, outputs=parts)


@move(1, kinds=ANY)
def rotate(g, x):
    """Two slices joined the other way round, as in a roll or a rotary embedding."""
    axis = axis_of(g, x)
    middle, axes = g.Div(measured(g, x, axis), np.array([g.choice(2, 3)])), np.array([axis])
    low, high = g.Slice(x, np.array([0]), middle, axes), g.Slice(x, middle, np.array([FAR]), axes)
    return g.Concat(g.Neg(high) if x.is_float else high, low, axis=axis)


@move(1, kinds="fu", rank=2)
def shuffle_pixels(g, x):
    x = with_rank(g, x, 4)
    require(not any(map(is_dynamic, x.shape[1:])))
    sides = [n for n in (2, 3, 4) if x.shape[1] % n**2 == 0]
    if sides:
        return g.DepthToSpace(x, blocksize=g.choice(*sides), mode=g.choice("DCR", "CRD"))
    side = g.choice(2, 3)
    x = g.Pad(x, g.integers(*[0] * 6, -x.shape[2] % side, -x.shape[3] % side))
    return g.SpaceToDepth(x, blocksize=side)


@move(1, kinds=ANY, rank=2)
def triangle(g, x):
    return g.Trilu(x, whole(g, (), -3, 3, constant=0.8), upper=g.between(0, 1))


@move(0.5, kinds=ANY, rank=2)
def reverse_sequences(g, x):
    time = g.between(0, 1)
    lengths = whole(g, (x.shape[1 - time],), 1, least(x.shape[time]))
    return g.ReverseSequence(x, lengths, time_axis=time, batch_axis=1 - time)


def positions(g, x, axis):
    length = g.Squeeze(measured(g, x, axis), np.array([0]))
    return g.Range(np.int64(0), length, np.int64(1))


@move(2, kinds="fi", empty=True)
def from_shape(g, x):
    """Joins x with something that is computed from its shape alone."""
    axis = axis_of(g, x)
    if g.chance(0.3):
        made = g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(number(x, [2])))
    elif g.chance(0.3):
        made = cast(g, g.Mod(g.Size(x), np.int64(5)), x.dtype)
    else:
        made = g.Mod(positions(g, x, axis), np.int64(g.choice(2, 3, 7)))
        made = cast(g, g.Reshape(made, np.array([-1] + [1] * (x.rank - 1 - axis))), x.dtype)
    return g.Sub(x, made) if x.is_float and g.chance(0.7) else g.Max(x, made)


def rearranged(g, x):
    """The same elements in the same shape, but at other positions."""
    axis, order = axis_of(g, x), g.random.sample(range(x.rank), x.rank)
    if g.chance(0.25):
        return g.Slice(x, *(np.array([n]) for n in (-1, -FAR, axis, -1)))
    if g.chance(0.25):
        shift = g.between(0, least(x.shape[axis]) - 1)
        return g.Pad(
            x, np.array(g.choice([shift, -shift], [-shift, shift])), None, np.array([axis])
        )
    if g.chance(0.25):
        return rotate(g, x)
    if g.chance(0.5):
        return g.Reshape(transpose(g, with_rank(g, reshape(g, x), g.between(2, 4))), g.Shape(x))
    return g.Reshape(g.Transpose(x, perm=order), g.Shape(x))


@move(3)
def meet_itself(g, x):
    """A kernel may take both only if it reads each element where it computes it."""
    other = rearranged(g, g.Tanh(x) if g.chance(0.3) else x)
    return g.node(g.choice("Add", "Mul", "Max"), *g.random.sample([x, other], 2))


@move(1.5, rank=2)
def meet_own_totals(g, x):
    """They spread along the axis that they came from, or along any that happens to fit."""
    axis = axis_of(g, x)
    totals = g.node(g.choice("ReduceMean", "ReduceMax"), x, np.array([axis]), keepdims=0)
    rest = replaced(x.shape, axis)
    fitting = [other for other in range(x.rank) if replaced(x.shape, other) == rest]
    totals = rearranged(g, totals) if g.chance(0.3) else totals
    return g.node(g.choice("Add", "Mul"), x, g.Unsqueeze(totals, np.array([g.choice(*fitting)])))


@move(0.5, kinds=ANY)
def crop_or_pad(g, x):
    axes = some_axes(g, x)
    sizes = [max(most(x.shape[axis]) + g.between(-3, 3), 1) for axis in axes]
    return g.CenterCropPad(x, g.integers(*sizes), axes=axes)


@move(0.3, rank=2)
def add_diagonal(g, x):
    x = with_rank(g, x, 2)
    return g.Add(x, g.EyeLike(x, k=g.between(-2, 2)))
