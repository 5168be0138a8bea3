"""Arithmetic, shapes and indices."""

import itertools
import math

import numpy as np
from tflite_files import ints

from .base import INT32, INT64, RELU, RELU6, case, f32, i32, normal, sigmoid, softmax

# ---- Arithmetic ----


@case
def unary(g):
    x = np.append(normal(9) * 3, f32([0.5, 1.5, -2.5, 0, 7]))
    t, p = g.input(x), g.input(np.abs(x) + 1)
    erf = f32([math.erf(v / 2**0.5) for v in x])
    for name, y in {
        "ABS": np.abs(x),
        "CEIL": np.ceil(x),
        "COS": np.cos(x),
        "ELU": np.where(x > 0, x, np.expm1(x)),
        "EXP": np.exp(x),
        "FLOOR": np.floor(x),
        "GELU": x * (1 + erf) / 2,
        "HARD_SWISH": x * (x + 3).clip(0, 6) / 6,
        "LOGISTIC": sigmoid(x),
        "NEG": -x,
        "RELU": x.clip(0),
        "RELU_0_TO_1": x.clip(0, 1),
        "RELU_N1_TO_1": x.clip(-1, 1),
        "RELU6": x.clip(0, 6),
        "ROUND": np.rint(x),
        "SIGN": np.sign(x),
        "SIN": np.sin(x),
        "SQUARE": x * x,
        "TANH": np.tanh(x),
        "ZEROS_LIKE": x * 0,
    }.items():
        g.op(name, t, gives=y)
    g.op("LOG", p, gives=np.log(p.value))
    g.op("SQRT", p, gives=np.sqrt(p.value))
    g.op("RSQRT", p, gives=p.value**-0.5)
    g.op("LEAKY_RELU", t, alpha=0.25, gives=np.maximum(x, x / 4))
    inner = (2 / math.pi) ** 0.5 * (x + 0.044715 * x**3)
    g.op("GELU", t, approximate=1, gives=x * (1 + np.tanh(inner)) / 2)
    g.op("CAST", t, gives=x.astype(i32))
    g.op("CAST", t, gives=x != 0)
    g.op("BITCAST", t, gives=x.view(i32))
    g.op("BUCKETIZE", t, boundaries=[0, 1.5, 3], gives=i32(np.digitize(x, [0, 1.5, 3])))
    g.op("FAKE_QUANT", t, low=-1.1, high=2.65, bits=4, gives=np.rint(x.clip(-1, 2.75) * 4) / 4)


@case
def binary(g):
    a, b = normal(2, 3, 4) * 4, normal(3, 1)
    x, y = g.input(a), g.input(b)
    g.op("ADD", x, y, activation=RELU6, gives=(a + b).clip(0, 6))
    g.op("SUB", x, y, activation=2, gives=(a - b).clip(-1, 1))
    g.op("MUL", x, y, activation=RELU, gives=(a * b).clip(0))
    for name, function in {
        "DIV": np.divide,
        "FLOOR_DIV": np.floor_divide,
        "FLOOR_MOD": np.mod,
        "MAXIMUM": np.maximum,
        "MINIMUM": np.minimum,
        "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
        "PRELU": lambda a, b: np.where(a < 0, a * b, a),
    }.items():
        g.op(name, x, y, gives=function(a, b))
    z = g.input(normal(2, 3, 4, seed=1))
    g.op("POW", f32(2), z, gives=2**z.value)
    g.op("ADD_N", x, z, x, gives=2 * a + z.value)
    for name, function in {
        "ATAN2": np.arctan2,
        "STABLEHLO_ADD": np.add,
        "STABLEHLO_MULTIPLY": np.multiply,
        "STABLEHLO_MAXIMUM": np.maximum,
        "STABLEHLO_MINIMUM": np.minimum,
    }.items():
        g.op(name, x, z, gives=function(a, z.value))


@case
def integers_and_bools(g):
    a, b, bits = i32([7, -7, 7, -7, 2, 0]), i32([2, 2, -2, -2, 2, 5]), i32([0, 1, 2, 3, 4, 5])
    x, y = g.input(a), g.input(b)
    for name, function in {
        "FLOOR_DIV": np.floor_divide,
        "FLOOR_MOD": np.mod,
        "BITWISE_XOR": np.bitwise_xor,
        "STABLEHLO_AND": np.bitwise_and,
        "EQUAL": np.equal,
        "NOT_EQUAL": np.not_equal,
        "GREATER": np.greater,
        "GREATER_EQUAL": np.greater_equal,
        "LESS_EQUAL": np.less_equal,
    }.items():
        g.op(name, x, y, gives=function(a, b))
    g.op("ADD", x, y, activation=RELU6, gives=(a + b).clip(0, 6))
    g.op("DIV", x, y, gives=i32(a / b))
    g.op("RIGHT_SHIFT", x, bits, gives=a >> bits)
    g.op("STABLEHLO_SHIFT_LEFT", x, bits, gives=a << bits)
    p, q = g.op("LESS", x, y, gives=a < b), g.input(b > 0)
    g.op("LOGICAL_AND", p, q, gives=p.value & q.value)
    g.op("STABLEHLO_AND", p, q, gives=p.value & q.value)
    g.op("LOGICAL_OR", p, q, gives=p.value | q.value)
    g.op("LOGICAL_NOT", p, gives=~p.value)
    u, v = normal(6, 6), normal(6, 6, seed=1)
    g.op("SELECT", p, u, v, gives=np.where(p.value[:, None], u, v))
    g.op("SELECT_V2", p, u, v, gives=np.where(p.value, u, v))
    g.op("REDUCE_ANY", p, 0, gives=np.True_)
    g.op("REDUCE_ALL", p, [0], keep_dims=1, gives=[False])


@case
def reductions(g):
    a = normal(2, 3, 4)
    x = g.input(a)
    g.op("MEAN", x, [1, -1, 1], gives=a.mean((1, 2)))
    g.op("SUM", x, 1, keep_dims=1, gives=a.sum(1, keepdims=True))
    g.op("SUM", x, ints([]), gives=a)
    g.op("REDUCE_MAX", x, [0], gives=a.max(0))
    g.op("REDUCE_MIN", x, [2, 0], gives=a.min((0, 2)))
    g.op("REDUCE_PROD", x, [1], gives=a.prod(1))
    g.op("ARG_MAX", x, -1, output_type=INT32, gives=i32(a.argmax(-1)))
    g.op("ARG_MIN", x, [1], output_type=INT64, gives=a.argmin(1))
    g.op("CUMSUM", x, 1, gives=a.cumsum(1))
    g.op("CUMSUM", x, 2, exclusive=1, reverse=1, gives=a[..., ::-1].cumsum(2)[..., ::-1] - a)
    g.op("SOFTMAX", x, beta=0.5, gives=softmax(a / 2))
    g.op("SOFTMAX", x, gives=softmax(a * 0))
    g.op("LOG_SOFTMAX", x, gives=np.log(softmax(a)))
    g.op("L2_NORMALIZATION", x, gives=a / np.linalg.norm(a, axis=-1, keepdims=True))


@case
def spectra(g):
    for shape, lengths in ((3, 1, 6), (1, 8)), ((4, 8), (4, 4)):
        a = normal(*shape)
        z = np.fft.rfft2(a, lengths).astype(np.complex64)
        t = g.op("RFFT2D", g.input(a), lengths, gives=z)
        t = g.op("RESHAPE", t, [-1], gives=(z := z.reshape(-1)))
        g.op("COMPLEX_ABS", t, gives=np.abs(z))
        g.op("REAL", t, gives=z.real)
        g.op("IMAG", t, gives=z.imag)
        g.op("CAST", t, gives=z.real)


# ---- Shapes and indices ----


@case
def shapes(g):
    a = normal(2, 1, 3, 4)
    x = g.input(a)
    g.op("RESHAPE", x, [4, -1], gives=a.reshape(4, 6))
    g.op("RESHAPE", x, new_shape=[-1, 8], gives=a.reshape(3, 8))
    g.op("RESHAPE", g.input([2.5]), ints([]), gives=2.5)
    g.op("RESHAPE", g.input([3.5]), new_shape=[0], gives=3.5)
    g.op("SQUEEZE", x, gives=a[:, 0])
    g.op("SQUEEZE", x, axes=[-3], gives=a[:, 0])
    g.op("EXPAND_DIMS", x, -1, gives=a[..., None])
    g.op("TRANSPOSE", x, [3, 0, 2, 1], gives=a.transpose(3, 0, 2, 1))
    g.op("TILE", x, [1, 2, 1, 2], gives=np.tile(a, [1, 2, 1, 2]))
    g.op("BROADCAST_TO", x, [2, 2, 3, 4], gives=np.tile(a, [1, 2, 1, 1]))
    g.op("CONCATENATION", x, -a, axis=-2, gives=np.concatenate([a, -a], 2))
    g.op("PACK", x, -a, count=2, axis=-1, gives=np.stack([a, -a], -1))
    g.op("UNPACK", x, count=3, axis=2, gives=tuple(np.moveaxis(a, 2, 0)))
    g.op("SPLIT", -1, x, count=2, gives=tuple(np.split(a, 2, 3)))
    for sizes in [1, 3], [-1, 3]:
        g.op("SPLIT_V", x, sizes, -1, count=2, gives=tuple(np.split(a, [1], 3)))
    shape = g.op("SHAPE", x, output_type=INT32, gives=list(a.shape))
    g.op("RANK", x, gives=4)
    g.op("FILL", shape, g.input(1.5), gives=np.full_like(a, 1.5))
    g.op("BROADCAST_ARGS", shape, [5, 1, 1], gives=[2, 5, 3, 4])
    g.op("RANGE", 7, g.input(0), -3, gives=[7, 4, 1])
    g.op("MATRIX_DIAG", x, gives=a[..., None] * np.eye(4, dtype=f32))
    diagonal, changed = normal(2, 1, 3), a.copy()
    changed[..., range(3), range(3)] = diagonal
    g.op("MATRIX_SET_DIAG", x, diagonal, gives=changed)


def phases(x, block):
    steps = [[slice(i, None, b) for i in range(b)] for b in block]
    return np.concatenate([x[(slice(None), *at)] for at in itertools.product(*steps)])


@case
def padding(g):
    a, amounts = normal(2, 3, 4, 2), [[0, 0], [1, 2], [2, 0], [0, 1]]
    x = g.input(a)
    g.op("PAD", x, amounts, gives=np.pad(a, amounts))
    g.op("PADV2", x, amounts, [1.5], gives=np.pad(a, amounts, constant_values=1.5))
    g.op("MIRROR_PAD", x, amounts, gives=np.pad(a, amounts, "reflect"))
    g.op("MIRROR_PAD", x, amounts, symmetric=1, gives=np.pad(a, amounts, "symmetric"))
    spread = np.full((2, 5, 10, 2), 7, f32)
    spread[:, ::2, ::3] = a
    g.op("DILATE", x, [1, 2, 3, 1], 7.0, gives=spread)
    edges = {"low": [0, 1, -2, 0], "high": [0, 0, 0, 1], "interior": [0, 1, 2, 0]}
    padded = np.pad(spread[:, :, 2:], [[0, 0], [1, 0], [0, 0], [0, 1]], constant_values=7)
    g.op("STABLEHLO_PAD", x, 7.0, **edges, gives=padded)
    for b, block, pads in (a, [2, 3], [[1, 0], [1, 1]]), (a[:, 0], [3], [[0, 2]]):
        batch = phases(np.pad(b, [[0, 0], *pads, [0, 0]]), block)
        t = g.op("SPACE_TO_BATCH_ND", g.input(b), block, pads, gives=batch)
        g.op("BATCH_TO_SPACE_ND", t, block, pads, gives=b)
    b = normal(1, 4, 6, 3)
    deep = np.concatenate([b[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], 3)
    g.op(
        "DEPTH_TO_SPACE", g.op("SPACE_TO_DEPTH", g.input(b), block=2, gives=deep), block=2, gives=b
    )


@case
def slices(g):
    a = normal(4, 5, 6)
    x = g.input(a)
    g.op("SLICE", x, [1, 0, 2], [2, -1, 3], gives=a[1:3, :, 2:5])
    start = g.input([0, 3, 1], later=[0, 1, 2])
    g.op("SLICE", x, start, [4, 2, 3], gives=a[:, 3:, 1:4], later=a[:, 1:3, 2:5])
    g.op("SLICE", x, [1, 1, 1], g.input([1, -1, 2]), gives=a[1:2, 1:, 1:3])

    def strided(starts, ends, steps, gives, later=None, **masks):
        g.op("STRIDED_SLICE", x, starts, ends, steps, gives=gives, later=later, **masks)

    strided([1, -1, 0], [9, 0, -1], [2, -2, 1], a[1:9:2, -1:0:-2, :-1])
    strided([2, 2, 2], [3, 3, 3], [-1, -1, 2], a[::-1, 2::-1, :3:2], begin=5, end=3)
    strided([-1, 1], [0, 3], [1, 1], a[-1, 1:3], shrink=1)
    strided([0, 1, 0], [0, 2, 0], [1, 1, 1], a[..., 1, None], ellipsis=1, shrink=2, new_axis=4)
    strided([0, 1, 0, 2], [0, 3, 0, 4], [1] * 4, a[None, 1:3, ..., 2:4], new_axis=1, ellipsis=4)
    strided([1, -3, 0], [2, 2, 3], [1, 1, 1], a[1:3, 2:4, :3], offset=1)
    strided(start, [0, 0, 0], [1, 1, 1], a[:, 3, 1], a[:, 1, 2], begin=1, end=1, shrink=6)
    g.op("REVERSE_V2", x, [1, 2], gives=a[:, ::-1, ::-1])
    for part in normal(4, 2, 6), normal(2, 3, 2):
        results = a.copy(), a.copy()
        for y, at in zip(results, (start.value, start.later), strict=True):
            at = np.minimum(at, np.subtract(a.shape, part.shape))
            y[tuple(map(slice, at, at + part.shape))] = part
        g.op("DYNAMIC_UPDATE_SLICE", x, part, start, gives=results[0], later=results[1])


@case
def gathers(g):
    a, picks = normal(2, 3, 4), i32([[2, 0], [1, 1]])
    x, at = g.input(a), g.input(picks)
    g.op("GATHER", x, at, axis=-1, gives=a[..., picks])
    for axis in 1, 2:
        y = np.stack([np.take(a[i], picks[i], axis - 1) for i in (0, 1)])
        g.op("GATHER", x, at, axis=axis, batch_dims=1, gives=y)
    g.op("GATHER_ND", x, [[1, 2], [0, 0]], gives=a[[1, 0], [2, 0]])
    g.op("EMBEDDING_LOOKUP", g.input([2, 0]), a[0], gives=a[0, [2, 0]])
    hot = f32([[-1, -1, 5], [-1, -1, -1], [5, -1, -1]])
    g.op("ONE_HOT", g.input([2, -1, 0]), 3, 5.0, -1.0, axis=0, gives=hot)
    lengths, y = [4, 2, 3], a.copy()
    for i, n in enumerate(lengths):
        y[:, i, :n] = a[:, i, :n][:, ::-1]
    g.op("REVERSE_SEQUENCE", x, lengths, time_axis=2, batch_axis=1, gives=y)
    g.op("TOPK_V2", x, 2, gives=(-np.sort(-a)[..., :2], i32(np.argsort(-a)[..., :2])))
    g.op("UNIQUE", g.input([5, 2, 5, 9]), index_type=INT32, gives=([5, 2, 9], [0, 1, 0, 2]))
    g.op("WHERE", g.input(a > 1), gives=np.argwhere(a > 1))


@case
def scatters(g):
    a = normal(4, 2)
    x, zeros = g.input(a), f32([0, 0])
    g.op(
        "SCATTER_ND", [[2], [0], [2], [0]], x, [3, 2], gives=f32([a[1] + a[3], zeros, a[0] + a[2]])
    )
    dense = f32([[9, 1, 9], [9, 9, 2]])
    g.op("SPARSE_TO_DENSE", g.input([[0, 1], [1, 2]]), [2, 3], [1.0, 2.0], 9.0, gives=dense)
    g.op("SPARSE_TO_DENSE", g.input([0, 2]), [3], 1.0, 0.0, gives=[1.0, 0, 1])
    g.op("SEGMENT_SUM", x, g.input([0, 0, 1, 1]), gives=f32([a[0] + a[1], a[2] + a[3]]))
    ids, top = g.input([2, -1, 0, 2]), np.finfo(f32).max
    kinds = ("SUM", np.add, 0), ("PROD", np.multiply, 1), ("MAX", np.maximum, -top)
    for name, join, empty in (*kinds, ("MIN", np.minimum, top)):
        y = f32([a[2], zeros + empty, join(a[0], a[3])])
        g.op(f"UNSORTED_SEGMENT_{name}", x, ids, [3], gives=y)
    g.op("UNSORTED_SEGMENT_MIN", ids, ids, [3], gives=[0, 2**31 - 1, 2])
