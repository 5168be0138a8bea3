"""Moves whose addresses are data: gathers, scatters, sorts and selections."""

import numpy as np

from .draws import (
    ANY,
    axis_of,
    cast,
    data,
    drawn,
    drawn_indices,
    earlier,
    extent,
    move,
    new_shape,
    partner,
    shaped,
    signed,
    spreads_to,
    whole,
)
from .values import count, least, replaced, require


def index_type(g):
    return g.choice(np.int64, np.int64, np.int32)


def rows_of_indices(g, row_size):
    """The shape of a tensor of indices that each stand for `row_size` elements."""
    capacity = max(g.capacity // max(row_size, 1), 1)
    found = earlier(g, lambda y: y.dtype == np.int64 and y.size <= capacity and y.rank <= 2)
    return found.shape if found else new_shape(g, g.choice(0, 1, 1, 1, 2), capacity)


@move(4, kinds=ANY)
def gather(g, x):
    axis = axis_of(g, x)
    shape = rows_of_indices(g, count(replaced(x.shape, axis)))
    return g.Gather(
        x, drawn_indices(g, shape, x.shape[axis], index_type(g)), axis=signed(g, x, axis)
    )


def element_indices(g, x, axis):
    shape = [n if g.chance(0.8) else g.between(1, least(n)) for n in x.shape]
    if g.chance(0.7):
        shape[axis] = extent(g, g.capacity // count(replaced(shape, axis)))
    return drawn_indices(g, tuple(shape), x.shape[axis], index_type(g))


@move(2, kinds=ANY)
def gather_elements(g, x):
    axis = axis_of(g, x)
    return g.GatherElements(x, element_indices(g, x, axis), axis=signed(g, x, axis))


def coordinates(g, rows, lengths):
    lengths = np.array([least(n) for n in lengths])
    low = -lengths * g.chance(0.5)
    return drawn(g, (*rows, len(lengths)), lambda s: g.rng.integers(low, lengths, s), 0.3)


@move(1.5, kinds=ANY)
def gather_nd(g, x):
    batch = g.between(0, x.rank - 1) * g.chance(0.4)
    end = g.between(batch + 1, x.rank)
    rows = rows_of_indices(g, count(x.shape[:batch] + x.shape[end:]))
    return g.GatherND(
        x, coordinates(g, x.shape[:batch] + rows, x.shape[batch:end]), batch_dims=batch
    )


def reduction(g, x, updates):
    """Of repeated indices the last wins, in ONNX Runtime on one thread as in Ingot."""
    # ONNX Runtime has no reductions of float16, and no maximum of booleans.
    if x.dtype in (np.float16, np.bool_):
        return "none"
    fits = x.is_float or x.peak + updates.peak * updates.size < np.iinfo(x.dtype).max
    multiplies = x.is_float and updates.size <= x.size and not g.is_half
    return g.choice("none", "none", "max", "min", *["add"] * 2 * fits, *["mul"] * multiplies)


@move(2.5, kinds=ANY, heavy=True)
def scatter_elements(g, x):
    axis = axis_of(g, x)
    indices = element_indices(g, x, axis)
    updates = shaped(g, indices.shape, x.dtype)
    how = reduction(g, x, updates)
    return g.ScatterElements(x, indices, updates, axis=signed(g, x, axis), reduction=how)


@move(2.5, kinds=ANY)
def scatter_nd(g, x):
    end = g.between(1, x.rank)
    rows = rows_of_indices(g, count(x.shape[end:])) or (1,)
    updates = shaped(g, rows + x.shape[end:], x.dtype)
    indices = coordinates(g, rows, x.shape[:end])
    return g.ScatterND(x, indices, updates, reduction=reduction(g, x, updates))


@move(0.7, rank=3)
def update_cache(g, x):
    axis, mode = g.between(1, x.rank - 1), g.choice("linear", "circular")
    length = least(x.shape[axis])
    new = g.between(1, length)
    starts = whole(g, x.shape[:1], 0, length - new if mode == "linear" else 2 * length)
    update = shaped(g, replaced(x.shape, axis, new), x.dtype)
    return g.TensorScatter(x, update, starts, axis=axis, mode=mode)


@move(3, kinds="fiu", heavy=True)
def top(g, x):
    """Rounding may swap near equals, which moves their indices far but their values little."""
    axis = axis_of(g, x)
    length = least(x.shape[axis])
    k = g.integers(g.choice(1, length, g.between(1, length), extent(g, length)))
    values, indices = g.TopK(x, k, axis=signed(g, x, axis), largest=g.between(0, 1), outputs=2)
    if not x.is_exact:
        return values
    other = g.GatherElements(shaped(g, x.shape, g.style.floats), indices, axis=axis)
    return g.choice(values, indices, [values, indices], [values, other])


@move(0.7, kinds="i")
def one_hot(g, x):
    depth = extent(g, min(g.capacity // x.size, 100))
    indices = g.Mod(x, np.array(depth + 1, x.dtype))  # one past the end sets nothing
    levels = np.array([-0.5, 2], g.style.floats)
    return g.OneHot(indices, np.array(depth, x.dtype), levels, axis=g.between(-1, x.rank))


@move(1, kinds=ANY, heavy=True)
def compress(g, x):
    axis = axis_of(g, x)
    return g.Compress(x, shaped(g, (x.shape[axis],), np.bool_), axis=signed(g, x, axis))


@move(1, kinds=ANY, heavy=True)
def select_by_mask(g, x):
    """x[mask], and x[mask] = y, as PyTorch exports them."""
    mask = partner(g, x, np.bool_)
    require(spreads_to(mask.shape, x.shape))
    found = g.NonZero(g.Expand(mask, g.Shape(x)))
    indices = g.Transpose(found)
    require(not indices.is_empty)
    if g.chance(0.5):
        return g.choice(found, g.GatherND(x, indices))
    return g.ScatterND(x, indices, data(g, indices.shape[:1], x.dtype))


@move(0.5, kinds="fi", exact=True, heavy=True)
def unique(g, x):
    require(x.size <= 20_000)
    results = g.Unique(x, sorted=g.between(0, 1), outputs=4)
    return g.random.sample(results, 2)


@move(2, kinds="iu")
def look_up(g, x):
    """Computed integers as indices."""
    rows = extent(g, 100)
    table = earlier(g, lambda y: y.rank and not y.is_empty) if g.chance(0.5) else None
    table = table or data(g, (rows, extent(g, g.capacity // x.size)), g.style.floats)
    require(x.size * count(table.shape[1:]) <= g.capacity)
    indices = g.Mod(cast(g, x, np.int64), np.int64(least(table.shape[0])))
    return g.Gather(table, indices)
