"""Small TFLite models, with NumPy's results for each operator. tests/models runs them on LiteRT."""

import io
import itertools
import math
import zipfile

import numpy as np
from flatbuffers import flexbuffers
from pte_support import flatbuffer
from tflite_files import TYPES, File, Graph, Quantized, ints

CASES = {}
SAME, VALID, RELU, RELU6, TANH = 0, 1, 1, 3, 4
INT32, INT64 = TYPES.index("int32"), TYPES.index("int64")
f32, i32 = np.float32, np.int32


def case(build):
    def make():
        file = File()
        build(file.main)
        return file

    CASES[build.__name__] = make
    return make


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, f32)


def assert_results(graph, run):
    """`run` takes a list of inputs and gives one of outputs. Quantised ones may be a step off."""
    for is_later in False, True:
        results = run([t.later if is_later else t.value for t in graph.inputs])
        for t, actual in zip(graph.outputs or graph.results, results, strict=True):
            expected, name = t.later if is_later else t.value, t.fields[3]
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
            rtol, atol = (1e-5, 1e-5) if actual.dtype.kind == "f" else (0, int(t.is_quantized))
            wide = (x.astype(np.float64) for x in (actual, expected))
            np.testing.assert_allclose(*wide, rtol, atol, err_msg=name)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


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


# ---- Control flow and variables ----


def function(file, *values, body):
    """The number of a subgraph whose inputs are like `values`, and whose outputs `body` gives."""
    g = Graph(file)
    g.outputs = body(g, *[g.input(0, type="resource") if x is None else g.input(x) for x in values])
    return g.number


def add_to(g, handle, amount, like):
    old = g.op("READ_VARIABLE", handle, gives=like)
    g.add("ASSIGN_VARIABLE", [handle, g.op("ADD", old, amount, gives=like)], [])


@case
def branches(g):
    a = normal(3)
    x = g.input(a)
    bodies = [
        function(g.file, a, body=lambda g, x, name=name: [g.op(name, x, gives=a), x])
        for name in ("NEG", "ABS", "EXP")
    ]
    flag = g.input([True], later=[False])
    g.op("IF", flag, x, then=bodies[0], otherwise=bodies[1], gives=(-a, a), later=(abs(a), a))
    index = g.input(1, later=-4)
    g.op("STABLEHLO_CASE", index, x, branches=bodies, gives=(abs(a), a), later=(np.exp(a), a))
    composite = {"name": "a.b", "subgraph": bodies[2], "attributes": list(flexbuffers.Dumps({}))}
    y, _ = g.op("STABLEHLO_COMPOSITE", x, **composite, gives=(np.exp(a), a))
    g.op("STABLEHLO_COMPOSITE", y, **composite, gives=(np.exp(y.value), y.value))


@case
def loops(g):
    a, w = normal(1, 3), normal(3, 3) / 2

    def test(g, i, n, x, w):
        return [g.op("LESS", i, n, gives=True)]

    def step(g, i, n, x, w):
        return [g.op("ADD", i, 1, gives=0), n, g.op("FULLY_CONNECTED", x, w, None, gives=a), w]

    graphs = {
        k: function(g.file, 0, 0, a, w, body=f) for k, f in [("condition", test), ("body", step)]
    }
    gives, later = (4, 4, a @ np.linalg.matrix_power(w.T, 4), w), (0, 0, a, w)
    g.op("WHILE", 0, g.input(4, later=0), g.input(a), w, **graphs, gives=gives, later=later)


@case
def variables(g):
    """One starts from a constant and one from a computation. A branch and a loop add to one."""
    a, start = normal(2), f32([10, 20])

    def initialize(g):
        g.add("ASSIGN_VARIABLE", [g.handle("total"), start], [])
        g.add("ASSIGN_VARIABLE", [g.handle("computed"), g.op("NEG", start, gives=a)], [])
        g.add("ASSIGN_VARIABLE", [g.handle("unused"), start], [])
        return []

    def add(g, x):
        add_to(g, g.handle("total"), x, a)
        return [x]

    def step(g, i, handle):
        add_to(g, handle, f32([1, 1]), a)
        return [g.op("ADD", i, 1, gives=0), handle]

    g.add("CALL_ONCE", [], [], subgraph=function(g.file, body=initialize))
    x, total, computed = g.input(a), g.handle("total"), g.handle("computed")
    sides = {"then": function(g.file, a, body=add)}
    sides["otherwise"] = function(g.file, a, body=lambda g, x: [g.op("NEG", x, gives=a)])
    g.op("IF", g.input(True, later=False), x, **sides, gives=a, later=-a)
    test = function(g.file, 0, None, body=lambda g, i, _: [g.op("LESS", i, 3, gives=True)])
    ends = [g.tensor(3), g.tensor(0, type="resource")]
    g.add("WHILE", [0, total], ends, condition=test, body=function(g.file, 0, None, body=step))
    g.op("READ_VARIABLE", ends[1], gives=start + a + 3, later=start + a + 6)
    add_to(g, computed, x, a)
    del g.results[-2:]
    g.op("READ_VARIABLE", computed, gives=a - start, later=2 * a - start)


@case
def stablehlo(g):
    def body(name):
        return function(
            g.file, 0.0, 0.0, body=lambda g, a, b: [g.op(name, a, b, gives=0.0) if name else b]
        )

    a, starts = normal(4, 5, 3), [[3, 1], [0, 0], [9, 2]]
    x, at = g.input(a), g.input(starts)
    y = np.stack([a[row, column : column + 2] for column, row in [[3, 1], [0, 0], [3, 2]]], 1)
    axes = {"to_operand": [1, 0], "vector_axis": 1}
    g.op("STABLEHLO_GATHER", x, at, offsets=[0, 2], collapsed=[0], sizes=[1, 2, 3], **axes, gives=y)
    at, updates = g.input([[3, 1], [2, 1], [0, 9]]), normal(3, 2, 3)
    for name, join in ("STABLEHLO_ADD", np.add), ("STABLEHLO_MAXIMUM", np.maximum):
        y = a.copy()
        y[1, 3:] = join(y[1, 3:], updates[0])
        y[1, 2:4] = join(y[1, 2:4], updates[1])
        options = axes | {"window": [1, 2], "inserted": [0], "subgraph": body(name)}
        g.op("STABLEHLO_SCATTER", x, at, updates, **options, gives=y)
    y = a.copy()
    y[..., [2, 0]] = updates = normal(4, 5, 2)
    options = {"window": [0, 1], "inserted": [2], "to_operand": [2], "vector_axis": 1}
    g.op("STABLEHLO_SCATTER", x, [[2], [0]], updates, **options, subgraph=body(None), gives=y)
    spread = np.zeros((8, 7, 3), f32)
    spread[1::2, :5] = a
    y = windows(spread[None], (3, 2), (2, 1), VALID, (1, 2))[0].sum((3, 4))
    options = {"sizes": [3, 2, 1], "strides": [2, 1, 1], "base": [2, 1, 1], "dilations": [1, 2, 1]}
    options |= {"padding": [1, 0, 0, 2, 0, 0], "subgraph": body("STABLEHLO_ADD")}
    g.op("STABLEHLO_REDUCE_WINDOW", x, 0.0, **options, gives=y)


# ---- Boxes ----


def suppress(boxes, scores, most, overlap, low):
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        sides = np.minimum(boxes[kept, 2:], boxes[i, 2:]) - np.maximum(
            boxes[kept, :2], boxes[i, :2]
        )
        shared, areas = sides.clip(0).prod(1), (boxes[:, 2:] - boxes[:, :2]).prod(1)
        if scores[i] >= low and (shared / (areas[kept] + areas[i] - shared) <= overlap).all():
            kept.append(i)
    return kept[:most]


@case
def suppression(g):
    """The first two boxes overlap by exactly the threshold, and the last score equals the other."""
    boxes = g.input(f32([[0, 0, 1, 1], [0, 0, 1, 2], [5, 5, 6, 6], [8, 8, 9, 9]]))
    inputs = boxes, g.input(f32([0.6, 0.7, 0.9, 0.25])), 3, 0.5, 0.25
    g.op("NON_MAX_SUPPRESSION_V4", *inputs, gives=([2, 1, 0], 2))
    g.op("NON_MAX_SUPPRESSION_V5", *inputs, 0.0, gives=([2, 1, 0], [0.9, 0.7, 0], 2))


@case
def detection(g):
    codes, scores = normal(1, 24, 4), sigmoid(normal(1, 24, 4, seed=1))
    anchors = np.concatenate([normal(24, 2) / 8, np.ones((24, 2), f32)], 1)
    centres = codes[0, :, :2] / f32([10, 8]) + anchors[:, :2]
    halves = np.exp(codes[0, :, 2:] / f32([5, 4])) / 2
    boxes, real = np.concatenate([centres - halves, centres + halves], 1), scores[0, :, 1:]
    low = float(real.max())
    options = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3}
    options |= {"max_detections": 4, "nms_iou_threshold": 0.5, "detections_per_class": 2}
    inputs = g.input(codes), g.input(scores), anchors
    for is_regular, each, threshold in (
        (False, 2, 0.3),
        (True, 1, 0.3),
        (True, 1, low),
        (True, 1, 2.0),
    ):
        if is_regular:
            pairs = [
                (i, c) for c in range(3) for i in suppress(boxes, real[:, c], 2, 0.5, threshold)
            ]
            pairs = sorted(pairs, key=lambda pair: -real[pair])[:4]
        else:
            kept = suppress(boxes, real.max(1), 4, 0.5, threshold)
            pairs = [(i, c) for i in kept for c in np.argsort(-real[i])[:each]]
        rows = np.zeros((1, 4 * each, 6), f32)
        for k, (i, c) in enumerate(pairs):
            rows[0, k] = *boxes[i], c, real[i, c]
        options |= {"use_regular_nms": is_regular, "max_classes_per_detection": each}
        custom = bytes(flexbuffers.Dumps(options | {"nms_score_threshold": threshold}))
        gives = rows[..., :4], rows[..., 4], rows[..., 5], [len(pairs) / each]
        g.op("TFLite_Detection_PostProcess", *inputs, custom=custom, gives=gives)


# ---- Layers ----


def windows(x, sizes, strides, padding, dilations=None, fill=0):
    """[batch, positions..., channels, window...]"""
    dilations = dilations or [1] * len(sizes)
    spans = [(size - 1) * d + 1 for size, d in zip(sizes, dilations, strict=True)]
    if padding == SAME:
        extents = x.shape[1:-1]
        totals = [
            max(w - 1 - (n - 1) % s, 0) for n, s, w in zip(extents, strides, spans, strict=True)
        ]
        x = np.pad(
            x, [(0, 0), *[(t // 2, t - t // 2) for t in totals], (0, 0)], constant_values=fill
        )
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(1, x.ndim - 1)))
    return view[tuple(slice(None, None, step) for step in [1, *strides, 1, *dilations])]


def convolve(x, w, strides=(1, 1), padding=SAME, dilations=None):
    view = windows(x, w.shape[1:3], strides, padding, dilations)
    groups = x.shape[3] // w.shape[3]
    pairs = zip(np.split(view, groups, 3), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nyxcij,oijc->nyxo", *pair) for pair in pairs], 3)


def convolve_transposed(x, w, strides, extents):
    """The weights are [out, window..., in]."""
    sizes = w.shape[1:-1]
    full = [(n - 1) * s + k for n, s, k in zip(x.shape[1:-1], strides, sizes, strict=True)]
    y = np.zeros((len(x), *np.maximum(full, extents), len(w)), f32)
    for tap in np.ndindex(sizes):
        at = [slice(i, i + n * s, s) for i, n, s in zip(tap, x.shape[1:-1], strides, strict=True)]
        y[(slice(None), *at)] += x @ w[(slice(None), *tap)].T
    starts = np.subtract(full, extents).clip(0) // 2
    return y[(slice(None), *map(slice, starts, starts + extents))]


@case
def convolutions(g):
    a, bias = normal(2, 6, 7, 4), normal(8)
    x, w = g.input(a), normal(8, 3, 2, 4)
    y = (convolve(a, w, (2, 3)) + bias).clip(0, 6)
    g.op("CONV_2D", x, w, bias, stride_h=2, stride_w=3, activation=RELU6, gives=y)
    ones, w = {"stride_h": 1, "stride_w": 1}, w[..., :2].copy()
    y = convolve(a, w, padding=VALID, dilations=(1, 3)) + bias
    g.op("CONV_2D", x, w, bias, **ones, padding=VALID, dilation_w=3, gives=y)
    w = normal(1, 3, 3, 8)
    y = convolve(a, w.transpose(3, 1, 2, 0), dilations=(2, 1)) + bias
    g.op("DEPTHWISE_CONV_2D", x, w, bias, **ones, multiplier=2, dilation_h=2, gives=y)
    b, w = normal(1, 3, 4, 5, 2), normal(2, 3, 2, 2, 8)
    y = np.einsum("nzyxckij,kijco->nzyxo", windows(b, w.shape[:3], (1, 2, 3), SAME), w) + bias
    g.op("CONV_3D", g.input(b), w, bias, stride_d=1, stride_h=2, stride_w=3, gives=y)


@case
def transposed_convolutions(g):
    a, w, bias = normal(1, 3, 4, 2), normal(3, 3, 4, 2), normal(3)
    x, strides = g.input(a), {"stride_h": 2, "stride_w": 3}
    for padding, extents in (SAME, (6, 12)), (SAME, (5, 10)), (VALID, (8, 13)):
        y = (convolve_transposed(a, w, (2, 3), extents) + bias).clip(0)
        for shape in y.shape, g.input(y.shape):
            options = strides | {"padding": padding, "activation": RELU}
            g.op("TRANSPOSE_CONV", shape, w, x, bias, **options, gives=y)
    b, w = normal(1, 2, 2, 3, 2), normal(2, 3, 3, 3, 2)
    y = convolve_transposed(b, w.transpose(3, 0, 1, 2, 4), (1, 2, 3), (2, 4, 9)) + bias
    g.op("CONV_3D_TRANSPOSE", y.shape, w, g.input(b), bias, stride_d=1, **strides, gives=y)


@case
def mediapipe_transposed_convolution(g):
    a, w, bias = normal(1, 4, 3, 2), normal(3, 3, 4, 2), normal(3)
    for padding, extents in (1, (8, 9)), (2, (9, 10)):
        y = convolve_transposed(a, w, (2, 3), extents) + bias
        custom = ints([padding, 3, 2]).tobytes()
        g.op("Convolution2DTransposeBias", g.input(a), w, bias, custom=custom, gives=y)


def resized(x, extents, position):
    """`position` gives where an output falls, from its index and the two extents."""
    for axis, n in enumerate(extents, 1):
        at = position(np.arange(n), x.shape[axis], n)
        x = np.apply_along_axis(lambda row, at=at: np.interp(at, range(len(row)), row), axis, x)
    return f32(x)


@case
def pooling_and_resizing(g):
    a = normal(2, 5, 6, 5)
    x, options = g.input(a), {"height": 2, "width": 3, "stride_h": 2, "stride_w": 1}
    view = windows(a, (2, 3), (2, 1), SAME, fill=np.nan)
    g.op("AVERAGE_POOL_2D", x, **options, gives=np.nanmean(view, (4, 5)))
    g.op("MAX_POOL_2D", x, **options, activation=RELU, gives=np.nanmax(view, (4, 5)).clip(0))
    y = np.sqrt((windows(a, (2, 3), (2, 1), VALID) ** 2).mean((4, 5)))
    g.op("L2_POOL_2D", x, **options, padding=VALID, gives=y)
    sums = np.stack([(a[..., max(c - 1, 0) : c + 2] ** 2).sum(3) for c in range(5)], 3)
    y = a / (2 + sums / 4) ** 0.75
    g.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=1, bias=2, alpha=0.25, beta=0.75, gives=y)
    for flags, position, shift in [
        ({}, lambda i, m, n: i * m / n, 0),
        ({"half_pixel": 1}, lambda i, m, n: (i + 0.5) * m / n - 0.5, 0.5),
        ({"align_corners": 1}, lambda i, m, n: i * (m - 1) / (n - 1), 0.5),
    ]:
        g.op("RESIZE_BILINEAR", x, [9, 4], **flags, gives=resized(a, (9, 4), position))
        y = resized(a, (9, 4), lambda *at, f=position, shift=shift: np.floor(f(*at) + shift))
        g.op("RESIZE_NEAREST_NEIGHBOR", x, [9, 4], **flags, gives=y)


@case
def matmuls(g):
    a, w, bias = normal(2, 3, 4), normal(5, 4), normal(5)
    x = g.input(a)
    g.op(
        "FULLY_CONNECTED",
        x,
        w,
        bias,
        keep_num_dims=1,
        activation=RELU,
        gives=(a @ w.T + bias).clip(0),
    )
    g.op("FULLY_CONNECTED", x, normal(2, 6), None, gives=a.reshape(4, 6) @ normal(2, 6).T)
    g.op("BATCH_MATMUL", x, w, adj_y=1, gives=a @ w.T)
    g.op("BATCH_MATMUL", x, x, adj_x=1, gives=a.transpose(0, 2, 1) @ a)


# ---- Recurrent layers ----


class Lstm:
    """The gates are input, forget, cell and output."""

    def __init__(self, seed, coupled=False, peepholes=False, norms=False, projected=False):
        def each(kind, *shape, skip=()):
            skip = (*skip, 0) if coupled else skip
            return [None if i in skip else normal(*shape, seed=seed + kind + i) for i in range(4)]

        self.width = 2 if projected else 4
        self.w, self.r, self.b = each(0, 4, 3), each(10, 4, self.width), each(20, 4)
        self.p = each(30, 4, skip=[2] if peepholes else range(4))
        self.n = each(40, 4, skip=() if norms else range(4))
        self.projection = [normal(2, 4), normal(2)] if projected else [None, None]
        self.h, self.c = np.zeros((2, self.width), f32), np.zeros((2, 4), f32)

    def weights(self):
        return [*self.w, *self.r, *self.p[:2], self.p[3], *self.b, *self.projection]

    def states(self, g):
        return [g.variable(np.zeros_like(x)) for x in (self.h, self.c)]

    def gate(self, i, x):
        y = x @ self.w[i].T + (self.h @ self.r[i].T if self.r[i].ndim == 2 else self.h * self.r[i])
        y = y if self.p[i] is None else y + self.p[i] * self.c
        if self.n[i] is not None:
            y = (y - y.mean(1, keepdims=True)) / y.std(1, keepdims=True) * self.n[i]
        return (np.tanh if i == 2 else sigmoid)(y + self.b[i])

    def step(self, x):
        kept = self.gate(1, x)
        taken = 1 - kept if self.w[0] is None else self.gate(0, x)
        self.c = (kept * self.c + taken * self.gate(2, x)).clip(-0.75, 0.75)
        self.h = self.gate(3, x) * np.tanh(self.c)
        if self.width == 2:
            self.h = (self.h @ self.projection[0].T + self.projection[1]).clip(-1, 1)
        return self.h


def over_time(step, x, axis=0, direction=1):
    return np.stack([step(row) for row in np.moveaxis(x, axis, 0)[::direction]][::direction], axis)


def twice(compute):
    return {"gives": compute(), "later": compute()}


@case
def lstms(g):
    a, options = normal(2, 2, 3), {"activation": TANH, "cell_clip": 0.75, "proj_clip": 1}
    x, diagonal = g.input(a), Lstm(3)
    diagonal.r = [r[0].copy() for r in diagonal.r]
    full = Lstm(1, peepholes=True, norms=True, projected=True)
    for cell, axis in (
        (Lstm(0), 1),
        (full, 0),
        (Lstm(2, coupled=True, peepholes=True), 1),
        (diagonal, 0),
    ):
        inputs = x, *cell.weights(), *cell.states(g), *cell.n
        results = twice(lambda cell=cell, axis=axis: over_time(cell.step, a, axis))
        flags = {"time_major": axis == 0, "diagonal": cell is diagonal}
        g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, **flags, **options, **results)
    cell = Lstm(4)
    inputs = g.input(a[0]), *cell.weights(), *cell.states(g)
    g.op("LSTM", *inputs, **options, **twice(lambda: cell.step(a[0])))
    ahead, back = Lstm(5), Lstm(6)
    inputs = x, *ahead.weights(), *back.weights(), *ahead.states(g), *back.states(g), *[None] * 9
    results = twice(lambda: (over_time(ahead.step, a), over_time(back.step, a, 0, -1)))
    g.op("BIDIRECTIONAL_SEQUENCE_LSTM", *inputs, **options, **results)


@case
def simple_recurrences(g):
    a = normal(2, 4, 3)
    x = g.input(a)

    def rnn(seed):
        w, r, b, h = normal(5, 3, seed=seed), normal(5, 5) / 2, normal(5), np.zeros((2, 5), f32)

        def step(x):
            h[:] = np.tanh(x @ w.T + h @ r.T + b)
            return h.copy()

        return step, (w, r, b, g.variable(h.copy()))

    step, inputs = rnn(0)
    g.op("RNN", g.input(a[:, 0]), *inputs, activation=TANH, **twice(lambda: step(a[:, 0])))
    step, inputs = rnn(1)
    results = twice(lambda: over_time(step, a, 1))
    g.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *inputs, activation=TANH, **results)
    (ahead, first), (back, second) = rnn(2), rnn(3)
    results = twice(lambda: np.dstack([over_time(ahead, a, 1), over_time(back, a, 1, -1)]))
    inputs = x, *first, *second, None, None, None
    g.op("BIDIRECTIONAL_SEQUENCE_RNN", *inputs, activation=TANH, merge=1, **results)

    features, times, bias = normal(6, 3), normal(6, 4), normal(3)
    responses = a[:, 0] @ features.T
    gives, later = (
        ((responses * times[:, -n:].sum(1)).reshape(2, 3, 2).sum(2) + bias).clip(0) for n in (1, 2)
    )
    inputs = g.input(a[:, 0]), features, times, bias, g.variable(np.zeros((2, 24), f32))
    g.op("SVDF", *inputs, rank=2, activation=RELU, gives=gives, later=later)


# ---- Quantised, float16 and sparse tensors ----


def quantized_layers(g, dtype, zero, per_channel):
    size = 256 if dtype == np.int16 else 1

    def result(real, scale=0.08):
        return Quantized.of(real, dtype, scale / size, zero)

    def layer(*shape, axis=0):
        if dtype == np.uint8:
            w = Quantized.of(normal(*shape) / 3, dtype, 0.01, 120)
        else:
            w = Quantized.of(normal(*shape) / 3, axis=axis if per_channel else None)
        wide = np.int64 if dtype == np.int16 else i32
        return w, Quantized.of(normal(shape[axis]), wide, a.scale * w.scale)

    a, ones = result(normal(1, 4, 4, 3), 0.03), {"stride_h": 1, "stride_w": 1}
    x = g.input(a)
    w, b = layer(4, 3, 3, 3)
    y = result((convolve(a.real, w.real) + b.real).clip(0, 6))
    g.op("CONV_2D", x, w, b, **ones, activation=RELU6, gives=y)
    y = result(convolve_transposed(a.real, w.real, (2, 2), (8, 8)) + b.real)
    g.op("TRANSPOSE_CONV", y.stored.shape, w, x, b, stride_h=2, stride_w=2, gives=y)
    w, b = layer(1, 3, 3, 3, axis=3)
    y = result(convolve(a.real, w.real.transpose(3, 1, 2, 0)) + b.real)
    g.op("DEPTHWISE_CONV_2D", x, w, b, **ones, multiplier=1, gives=y)
    w, b = layer(5, 3)
    g.op("FULLY_CONNECTED", x, w, b, keep_num_dims=1, gives=result(a.real @ w.real.T + b.real))
    g.op("FULLY_CONNECTED", x, w, b, gives=result(a.real.reshape(-1, 3) @ w.real.T + b.real))
    other = result(normal(3), 0.0213)
    g.op("ADD", x, other, gives=result(a.real + other.real))
    g.op("MUL", x, other, gives=result(a.real * other.real))
    g.op("MEAN", x, [1, 2], gives=result(a.real.mean((1, 2)), 0.01))
    y = result(windows(a.real, (2, 2), (1, 1), VALID).mean((4, 5)), 0.03)
    g.op("AVERAGE_POOL_2D", x, **ones, height=2, width=2, padding=VALID, gives=y)
    g.op("PAD", x, [[1, 0]] * 4, gives=result(np.pad(a.real, [[1, 0]] * 4), 0.03))
    g.op("TRANSPOSE", x, [3, 2, 1, 0], gives=result(a.real.T, 0.03))
    g.op("QUANTIZE", x, gives=result(a.real))
    g.op("QUANTIZE", g.input(a.real * 9), gives=result(a.real * 9))
    g.op("DEQUANTIZE", x, gives=a.real)
    if size > 1:
        g.op("QUANTIZE", x, gives=Quantized.of(a.real, i32, 1e-5))
    else:
        g.op("GREATER", x, other, gives=a.real > other.real)
        lowest = np.iinfo(dtype).min
        g.op("SOFTMAX", x, beta=1, gives=Quantized.of(softmax(a.real), dtype, 1 / 256, lowest))
        g.op("LOGISTIC", x, gives=Quantized.of(sigmoid(a.real), dtype, 1 / 256, lowest))


@case
def int8(g):
    quantized_layers(g, np.int8, -9, per_channel=True)


@case
def uint8(g):
    quantized_layers(g, np.uint8, 131, per_channel=False)


@case
def int16(g):
    quantized_layers(g, np.int16, 0, per_channel=True)


def in_blocks(g, stored, scales, size):
    t = g.constant(stored, type="int4")
    details = {0: i32(g.constant(scales).index), 1: i32(-1), 2: i32(size)}
    t.fields[4] = {4: np.uint8(2), 5: details}
    return t, stored * f32(scales).repeat(size, 1)


@case
def compressed_weights(g):
    """Beside integer weights LiteRT rounds an input to 8 bits, which leaves this one as it is."""
    a = f32(np.random.default_rng(0).choice([-127, -64, 0, 33, 127], (2, 64))) / 128
    a[:, :2] = 127 / 128, -127 / 128
    x, rows, real = g.input(a), g.input([3, 0, 3]), normal(4, 64)
    half = real.astype(np.float16)
    g.op(
        "FULLY_CONNECTED", x, g.op("DEQUANTIZE", half, gives=f32(half)), None, gives=a @ f32(half).T
    )
    for bits in 8, 4, 2:
        w = Quantized.of(real, axis=0, bits=bits)
        g.op("DEQUANTIZE", w, gives=w.real)
        g.op("EMBEDDING_LOOKUP", rows, w, gives=w.real[rows.value])
    w = Quantized.of(real, axis=0)
    g.op("FULLY_CONNECTED", x, w, normal(4), gives=a @ w.real.T + normal(4))
    w = Quantized.of(real)
    relabelled = Quantized(w.stored.view(np.uint8), w.scale)
    g.op("FULLY_CONNECTED", x, relabelled, None, gives=a @ w.real.T)
    stored = np.random.default_rng(1).integers(-8, 8, (4, 64), np.int8)
    t, real = in_blocks(g, stored, np.float16([[0.5, 0.25], [1, 2], [0.125, 1], [3, 0.75]]), 32)
    g.op("EMBEDDING_LOOKUP", rows, t, gives=real[rows.value])
    a = np.where(a == -127 / 128, f32(-1), a)  # beside blocks, that rounding is asymmetric
    g.op("FULLY_CONNECTED", g.input(a), t, None, gives=a @ real.T)


def sparse(g, dense, block=(), order=None, index_type=np.uint8):
    """The last axis of the walk over blocks is compressed. `block` has a size for each axis."""
    rank, block = dense.ndim, list(block)
    order = order or list(range(rank))
    tiles = dense
    if block:
        split = [n for extent, b in zip(dense.shape, block, strict=True) for n in (extent // b, b)]
        tiles = dense.reshape(split).transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
    order += range(rank, tiles.ndim)
    tiles = tiles.transpose(order)
    is_kept = tiles.reshape(-1, tiles.shape[rank - 1], math.prod(block)).any(2)
    segments, indices = np.cumsum([0, *is_kept.sum(1)]), is_kept.nonzero()[1]
    kind = np.uint8([np.int32, np.uint16, np.uint8].index(index_type) + 1)
    levels = [{1: i32(extent)} for extent in tiles.shape]
    levels[rank - 1] = {0: np.int8(1), 2: kind, 3: {0: segments.astype(index_type)}}
    levels[rank - 1] |= {4: kind, 5: {0: indices.astype(index_type)}}
    t = g.constant(tiles.reshape(*is_kept.shape, -1)[is_kept])
    t.fields |= {0: ints(dense.shape), 6: {0: ints(order), 1: ints(range(len(block))), 2: levels}}
    return t


@case
def sparse_weights(g):
    w = normal(4, 8) * (normal(4, 8, seed=1) > 0.7)
    g.op("DENSIFY", sparse(g, w, order=[1, 0], index_type=np.uint16), gives=w)
    g.op("DENSIFY", sparse(g, w, block=(2, 2), index_type=np.int32), gives=w)
    half = w.astype(np.float16).reshape(4, 1, 2, 4)
    t = g.op("DENSIFY", sparse(g, half), gives=half)
    g.op("DEQUANTIZE", t, gives=f32(half))
    a = normal(3, 8)
    g.op("FULLY_CONNECTED", g.input(a), sparse(g, w, index_type=np.int32), None, gives=a @ w.T)


# ---- Whole files, for the tests of signatures and metadata and for the manual ----


def counter():
    """Two signatures that share a variable. The first lists its outputs in another order."""
    file, zero = File(), np.float32([0])
    start = function(
        file, body=lambda g: g.add("ASSIGN_VARIABLE", [g.handle("count"), [5.0]], []) and []
    )
    for key, g in ("add", file.main), ("serving_default", Graph(file)):
        g.add("CALL_ONCE", [], [], subgraph=start)
        old = g.op("READ_VARIABLE", g.handle("count"), gives=zero)
        if key == "add":
            new = g.op("ADD", old, g.input(zero), gives=zero)
            g.add("ASSIGN_VARIABLE", [g.handle("count"), new], [])
            file.sign(key, g, {"amount": g.inputs[0]}, {"new": new, "old": old})
        else:
            file.sign(key, g, {}, {"count": old})
    return file.bytes()


def classifier(offsets_from_file=True):
    file, x = File(), Quantized(np.uint8([[3, 9, 5]]), np.float32([0.5]), 128)
    y = file.main.op("DEQUANTIZE", file.main.input(x, name="image"), gives=x.real)
    y.fields[3] = "scores"
    normalization = {0: np.uint8(1), 1: {0: np.float32([127.5]), 1: np.float32([1, 2, 4])}}
    files = [{0: "about.txt", 2: np.int8(1)}, {0: "en.txt", 2: np.int8(2)}]
    tensors = {2: [{1: "A picture", 4: [normalization]}], 3: [{6: files}]}
    description = flatbuffer({0: "Pets", 3: [tensors], 5: "MIT"}, b"M001")
    for name, data in ("min_runtime_version", b"1.5.0\0\0\0"), ("TFLITE_METADATA", description):
        file.metadata.append({0: name, 1: file.buffer(data)})
    stream = io.BytesIO(file.bytes() if offsets_from_file else b"")
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("about.txt", b"\xff\0")
        archive.writestr("deflated.txt", "a" * 100, zipfile.ZIP_DEFLATED)
        archive.writestr("en.txt", "cat\ndog\nfish\n")
        archive.comment = b"PK\5\6, in a comment that is long enough for a record"
    return (b"" if offsets_from_file else file.bytes()) + stream.getvalue()
