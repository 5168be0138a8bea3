"""Moves along rows: reductions, scans, softmax and the norms, whole and spelled out."""

import numpy as np

from .draws import axis_of, data, move, number, positive, shaped, signed, some_axes, with_rank
from .values import count, is_dynamic, require

# fmt: off
OF_FLOATS = [
    "ReduceSum", "ReduceSum", "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1",
    "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ReduceLogSum", "ReduceProd",
]
# fmt: on


def far_from_one(g, x):
    """Now and then so large or small that float16 holds x, but not its squares or its sums."""
    return g.Mul(x, number(x, g.choice(2**8, 2**11, 2**-11))) if g.chance(0.15) else x


def reduced(g, op, x, axes):
    axes = None if len(axes) == x.rank and g.chance(0.5) else [signed(g, x, a) for a in axes]
    return g.node(op, x, axes and g.integers(*axes), keepdims=int(g.chance(0.6)))


@move(7, heavy=True)
def reduce(g, x):
    op, axes = g.choice(*OF_FLOATS), some_axes(g, x)
    if op == "ReduceLogSum":
        x = g.Add(g.Abs(x), number(x, 1.5))
    if op == "ReduceProd":
        require(count([x.shape[axis] for axis in axes]) <= 64)
        x = g.Add(g.Mul(g.Tanh(x), number(x, 0.25)), number(x, 1))
    if op in ("ReduceMean", "ReduceL2", "ReduceLogSum"):
        x = far_from_one(g, x)
    return reduced(g, op, x, axes)


@move(2, kinds="fiub", empty=True, heavy=True)
def reduce_any(g, x):
    # ONNX Runtime reduces int64 through float64.
    require(x.peak < 2**53)
    fits = x.is_float or (x.dtype.kind == "i" and x.peak * x.size < min(2**53, 2**31 - 1))
    op = "ReduceSum" if x.is_empty else g.choice("ReduceSum", "ReduceMax", "ReduceMin")
    require(fits or op != "ReduceSum")
    # It ignores negative axes of an empty tensor.
    if x.is_empty:
        return g.ReduceSum(x, g.integers(*some_axes(g, x)), keepdims=g.between(0, 1))
    return reduced(g, op, x, some_axes(g, x))


@move(2.5, kinds="fiu", exact=True, heavy=True)
def arg_reduce(g, x):
    axis = signed(g, x, axis_of(g, x))
    if x.is_float and g.chance(0.15):
        return g.Hardmax(x, axis=axis)
    options = {name: g.between(0, 1) for name in ("keepdims", "select_last_index")}
    return g.node(g.choice("ArgMax", "ArgMin"), x, axis=axis, **options)


@move(3, kinds="fi", empty=True, heavy=True)
def scan(g, x):
    require(x.is_float or x.peak * x.size < np.iinfo(x.dtype).max)
    options = {name: int(g.chance(0.3)) for name in ("exclusive", "reverse")}
    return g.CumSum(x, np.int64(signed(g, x, axis_of(g, x))), **options)


@move(3.5, heavy=True)
def softmax(g, x):
    axis = signed(g, x, axis_of(g, x))
    if g.chance(0.75):
        return g.node(g.choice("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, np.array([axis]))))
    return g.Div(powers, g.ReduceSum(powers, np.array([axis])))


@move(2.5, heavy=True)
def spelled_out_norm(g, x):
    axes = np.array(some_axes(g, x))
    if g.chance(0.5):
        x = g.Sub(x, g.ReduceMean(x, axes))
    squares = g.Mul(x, x) if g.chance(0.5) else g.Pow(x, number(x, 2))
    size = g.Sqrt(g.Add(g.ReduceMean(squares, axes), number(x, 2**-10)))
    return g.Div(x, size) if g.chance(0.5) else g.Mul(x, g.Reciprocal(size))


@move(3, heavy=True)
def layer_norm(g, x):
    axis = g.choice(x.rank - 1, x.rank - 1, g.between(0, x.rank - 1))
    require(count(x.shape[axis:]) > 2)
    x = far_from_one(g, x)
    scale, bias = (data(g, x.shape[axis:], x.dtype, 0.8) for _ in range(2))
    options = {"axis": signed(g, x, axis), "epsilon": g.choice(1e-5, 0.01)}
    if g.chance(0.4):
        return g.RMSNormalization(x, scale, **options)
    if axis == 2 == x.rank - 1 and g.chance(0.5):
        skip = shaped(g, x.shape, x.dtype)
        return g.SkipLayerNormalization(x, skip, scale, bias, epsilon=0.01, domain="com.microsoft")
    return g.LayerNormalization(x, scale, g.choice(bias, bias, None), **options)


@move(3, rank=2)
def channel_norm(g, x):
    x = far_from_one(g, with_rank(g, x, max(x.rank, 3)))
    channels = x.shape[1]
    require(not is_dynamic(channels))
    scale, bias, mean = (data(g, (channels,), x.dtype, 0.9) for _ in range(3))
    groups = g.choice(*(n for n in range(1, 33) if channels % n == 0))
    return g.choice(
        lambda: g.BatchNormalization(x, scale, bias, mean, positive(g, (channels,), x.dtype)),
        lambda: g.InstanceNormalization(x, scale, bias, epsilon=0.01),
        lambda: g.GroupNormalization(x, scale, bias, num_groups=groups, epsilon=0.01),
        lambda: g.LpNormalization(x, axis=axis_of(g, x), p=g.between(1, 2)),
        lambda: g.LRN(with_rank(g, x, 4), size=g.choice(1, 3, 5), alpha=0.5),
    )()
