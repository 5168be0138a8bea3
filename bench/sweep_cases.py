"""The sweep's cases: each family of operators, at the sizes that real models give it."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from sweep_case import Case, Definition, F, torch, vision

Define = Callable[..., Definition]
CASES: dict[str, Define] = {}


def case(name: str, *arguments: Any, **options: Any) -> Callable[[Define], Define]:
    def register(define: Define) -> Define:
        CASES[name] = lambda c: define(c, *arguments, **options)
        return define

    return register


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


# ---- Element-wise ----


@case("Relu", "Relu", lambda x: x.relu())
@case("Sigmoid", "Sigmoid", lambda x: x.sigmoid())
@case("Tanh", "Tanh", lambda x: x.tanh())
@case("Gelu", "Gelu", lambda x: F.gelu(x))
@case("Mish", "Mish", lambda x: F.mish(x))
@case("Sin", "Sin", lambda x: x.sin())
@case("Cast", "Cast", lambda x: x.int(), to=6)
@case("Trilu", "Trilu", lambda x: x.triu())
def unary(c: Case, op: str, function: Callable[..., Any], **attributes: Any) -> Definition:
    return c.node(op, c.x(*c.rows(3072)), **attributes), function


@case("Add, broadcast")
def add(c: Case) -> Definition:
    shape = c.image(128, 96)
    return c.Add(c.x(*shape), c.x(shape[1], 1, 1)), lambda x, y: x + y


@case("Pow")
def power(c: Case) -> Definition:
    x = c.given(np.abs(c.normal(*c.rows(1024))))
    return c.Pow(x, c.dtype(0.3)), lambda x: x**0.3


@case("Where")
def where(c: Case) -> Definition:
    shape = c.rows(1024)
    mask = c.given(c.normal(*shape) > 0)
    return c.Where(mask, c.x(*shape), c.x(*shape)), lambda *operands: torch.where(*operands)


@case("QuantizeLinear")
def quantize(c: Case) -> Definition:
    y = c.QuantizeLinear(c.x(*c.rows(1024)), c.dtype(1 / 32), np.int8(0))
    return y, lambda x: (x * 32).round().clamp(-128, 127).char()


# ---- Moving data ----


@case("Transpose, matrix", lambda c: c.rows(4096, 1), (1, 0))
@case("Transpose, to channels last", lambda c: c.image(128, 96), (0, 2, 3, 1))
@case("Transpose, heads", lambda c: (c.batch(32), c.growing(128, 512), 12, 64), (0, 2, 1, 3))
def transpose(c: Case, shape: Callable[[Case], Any], order: tuple[int, ...]) -> Definition:
    return c.Transpose(c.x(*shape(c)), perm=order), lambda x: x.permute(order).contiguous()


@case("Concat, channels", 1)
@case("Concat, last axis", 3)
def concat(c: Case, axis: int) -> Definition:
    shape = c.image(64, 80)
    return c.Concat(*(c.x(*shape) for _ in range(3)), axis=axis), lambda *x: torch.cat(x, axis)


@case("Slice, strided")
def strided_slice(c: Case) -> Definition:
    x = c.x(*c.image(64, 160))
    c.unread_bytes = c.operands[0].nbytes // 2
    y = c.Slice(x, ints(0, 1), ints(9999, 9999), ints(2, 3), ints(2, 2))
    return y, lambda x: x[..., ::2, 1::2].contiguous()


@case("Pad, constant", "constant")
@case("Pad, reflect", "reflect")
def pad(c: Case, mode: str) -> Definition:
    y = c.Pad(c.x(*c.image(64, 128)), ints(0, 0, 3, 3, 0, 0, 3, 3), mode=mode)
    return y, lambda x: F.pad(x, (3,) * 4, mode)


@case("Tile")
def tile(c: Case) -> Definition:
    return c.Tile(c.x(*c.image(32, 64)), ints(1, 2, 2, 2)), lambda x: x.repeat(1, 2, 2, 2)


@case("DepthToSpace")
def depth_to_space(c: Case) -> Definition:
    y = c.DepthToSpace(c.x(*c.image(64, 128)), blocksize=2, mode="CRD")
    return y, lambda x: F.pixel_shuffle(x, 2)


@case("Col2Im")
def col2im(c: Case) -> Definition:
    n, channels, *sides = c.image(32, 64)
    x = c.x(n, channels * 9, prod(sides))
    y = c.Col2Im(x, ints(*sides), ints(3, 3), pads=[1] * 4)
    return y, lambda x: F.fold(x, sides, 3, padding=1)


# ---- Indexing ----


@case("Gather, embedding")
def embedding(c: Case) -> Definition:
    count, width = c.rows(768)
    table = c.w(c.n(8000, 30000), width)
    c.unread_bytes = table.nbytes - count * table[0].nbytes
    return c.Gather(table, c.indices(len(table), count)), lambda w, at: F.embedding(at, w)


@case("Gather, last axis")
def gather_columns(c: Case) -> Definition:
    rows, width = c.rows(2048)
    y = c.Gather(c.x(rows, width), c.indices(width, width // 2), axis=1)
    return y, lambda x, at: x.index_select(1, at)


@case("GatherElements")
def gather_elements(c: Case) -> Definition:
    rows, width = c.rows(1024)
    y = c.GatherElements(c.x(rows, width), c.indices(width, rows, width // 4), axis=1)
    return y, lambda x, at: x.gather(1, at)


@case("ScatterND, rows")
def scatter_rows(c: Case) -> Definition:
    rows, width = c.rows(1024)
    x, at = c.x(rows, width), c.given(c.rng.permutation(rows)[: rows // 4, None])
    return c.ScatterND(x, at, c.x(rows // 4, width)), lambda x, at, y: x.index_put((at[:, 0],), y)


@case("ScatterND, adding rows")
def add_rows(c: Case) -> Definition:
    c.in_float32()
    edges, width = c.batch(16) * c.growing(4000, 12000), c.one_of(32, 64, 128)
    x, at = c.x(edges // 8, width), c.indices(edges // 8, edges, 1)
    y = c.ScatterND(x, at, c.x(edges, width), reduction="add")
    return y, lambda x, at, y: x.index_add(0, at[:, 0], y)


@case("ScatterElements, adding", "add", "sum")
@case("ScatterElements, maximum", "max", "amax")
def scatter_elements(c: Case, reduction: str, in_torch: str) -> Definition:
    c.in_float32()
    count = c.batch(16) * c.growing(10000, 60000)
    x, at = c.x(count // 16), c.indices(count // 16, count)
    y = c.ScatterElements(x, at, c.x(count), reduction=reduction)
    return y, lambda x, at, y: x.scatter_reduce(0, at, y, in_torch)


@case("OneHot")
def one_hot(c: Case) -> Definition:
    c.in_float32()
    rows, depth = c.rows(1000, 1)
    y = c.OneHot(c.indices(depth, rows), np.int64(depth), np.array([0, 1], np.float32))
    return y, lambda at: F.one_hot(at, depth).float()


@case("NonZero")
def nonzero(c: Case) -> Definition:
    c.is_capturable = False
    mask = c.given(c.normal(c.batch(2048, 64), c.growing(1024, 2048)) > 1)
    return c.NonZero(mask), lambda x: x.nonzero().T


@case("Unique")
def unique(c: Case) -> Definition:
    c.is_capturable = False
    count = c.batch(16) * c.growing(4000, 40000)
    return c.Unique(c.indices(count // 2, count)), lambda x: x.unique()


# ---- Reductions, norms and scans ----


@case("ReduceSum, rows", "ReduceSum", 1, lambda x: x.sum(1, True))
@case("ReduceSum, columns", "ReduceSum", 0, lambda x: x.sum(0, True))
@case("ReduceMax, rows", "ReduceMax", 1, lambda x: x.amax(1, True))
@case("ReduceLogSumExp", "ReduceLogSumExp", 1, lambda x: x.logsumexp(1, True))
def reduce(c: Case, op: str, axis: int, function: Callable[..., Any]) -> Definition:
    return c.node(op, c.x(*c.rows(1024)), ints(axis)), function


@case("ReduceL2, everything")
def reduce_all(c: Case) -> Definition:
    c.in_float32()
    return c.ReduceL2(c.x(*c.rows(1024)), keepdims=0), lambda x: torch.linalg.vector_norm(x)


@case("ArgMax, vocabulary", lambda c: c.rows(50000, 1))
@case("ArgMax, channels", lambda c: c.image(32, 192))
def argmax(c: Case, shape: Callable[[Case], Any]) -> Definition:
    return c.ArgMax(c.x(*shape(c)), axis=1), lambda x: x.argmax(1, True)


@case("Softmax, short rows", lambda c: c.rows(197, 1))
@case("Softmax, rows", lambda c: c.rows(4096))
@case("Softmax, long rows", lambda c: c.rows(128000, 1))
@case("Softmax, channels", lambda c: c.image(32, 192))
def softmax(c: Case, shape: Callable[[Case], Any]) -> Definition:
    return c.Softmax(c.x(*shape(c)), axis=1), lambda x: x.softmax(1)


@case("SoftmaxCrossEntropyLoss")
def cross_entropy(c: Case) -> Definition:
    rows, classes = c.rows(32000, 1)
    y = c.SoftmaxCrossEntropyLoss(c.x(rows, classes), c.indices(classes, rows), reduction="none")
    return y, lambda x, at: F.cross_entropy(x, at, reduction="none")


@case("LayerNormalization", 768)
@case("LayerNormalization, long rows", 131072)
def layer_norm(c: Case, typical: int) -> Definition:
    rows, width = c.rows(typical)
    y = c.LayerNormalization(c.x(rows, width), c.w(width), c.w(width))
    return y, lambda x, *affine: F.layer_norm(x, (width,), *affine)


@case("RMSNormalization")
def rms_norm(c: Case) -> Definition:
    c.opset = 23
    rows, width = c.rows(4096)
    y = c.RMSNormalization(c.x(rows, width), c.w(width))
    return y, lambda x, scale: F.rms_norm(x, (width,), scale, 1e-5)


@case("GroupNormalization", False)
@case("GroupNormalization, channels last", True)
def group_norm(c: Case, is_channels_last: bool) -> Definition:
    n, channels, *sides = c.image(256, 128, 4)
    x = c.x(n, *sides, channels) if is_channels_last else c.x(n, channels, *sides)
    norm = partial(c.GroupNormalization, num_groups=16)
    if not is_channels_last:
        return norm(x, c.w(channels), c.w(channels)), lambda x, *w: F.group_norm(x, 16, *w)
    y = norm(c.Transpose(x, perm=(0, 3, 1, 2)), c.w(channels), c.w(channels))
    return c.Transpose(y, perm=(0, 2, 3, 1)), lambda x, *w: F.group_norm(
        x.permute(0, 3, 1, 2), 16, *w
    ).permute(0, 2, 3, 1)


@case("InstanceNormalization")
def instance_norm(c: Case) -> Definition:
    shape = c.image(64, 128)
    y = c.InstanceNormalization(c.x(*shape), c.w(shape[1]), c.w(shape[1]))
    return y, lambda x, scale, bias: F.instance_norm(x, weight=scale, bias=bias)


@case("BatchNormalization")
def batch_norm(c: Case) -> Definition:
    shape = c.image(128, 96)
    x, *rest = c.x(*shape), c.w(shape[1]), c.w(shape[1]), c.w(shape[1])
    y = c.BatchNormalization(x, *rest, c.weight(np.abs(c.normal(shape[1])) + 1))
    return y, lambda x, scale, bias, *statistics: F.batch_norm(x, *statistics, scale, bias)


@case("LRN")
def lrn(c: Case) -> Definition:
    y = c.LRN(c.x(*c.image(96, 56)), size=5, alpha=0.1)
    return y, lambda x: F.local_response_norm(x, 5, 0.1)


@case("CumSum, rows", 2048, 1)
@case("CumSum, columns", 2048, 0)
@case("CumSum, long rows", 1_000_000, 1)
def cumsum(c: Case, width: int, axis: int) -> Definition:
    c.in_float32()
    return c.CumSum(c.x(*c.rows(width)), np.int64(axis)), lambda x: x.cumsum(axis)


# ---- Sorting and selecting ----


@case("TopK, experts", lambda c: (c.batch(16384, 128), c.one_of(32, 64, 128)), 8)
@case("TopK, vocabulary", lambda c: (c.batch(32), c.growing(50000, 128000)), 50)
@case("TopK, proposals", lambda c: (c.batch(4), c.growing(25000, 800_000)), 1000)
@case("TopK, sorting rows", lambda c: (c.batch(2048, 16), c.growing(512, 1024)), None)
@case("TopK, sorting long rows", lambda c: (c.batch(16), c.growing(32000, 128000)), None)
def top_k(c: Case, shape: Callable[[Case], Any], k: int | None) -> Definition:
    c.in_float32()
    rows, length = shape(c)
    y = c.TopK(c.given(c.distinct(rows, length)), ints(k or length), outputs=2)
    return y, lambda x: x.topk(k) if k else x.sort(descending=True)


def boxes(c: Case, count: int, side: int, typical: float) -> np.ndarray:
    """Mostly small, as a detector's are."""
    centres = c.rng.uniform(0, side, (count, 2))
    halves = typical / 2 * c.rng.lognormal(0, 0.6, (count, 1)) * c.rng.uniform(0.7, 1.4, (count, 2))
    return np.hstack([centres - halves, centres + halves]).clip(0, side).astype(np.float32)


@case("NonMaxSuppression", 1, 1000, 6000)
@case("NonMaxSuppression, classes", 20, 300, 2000)
def suppression(c: Case, classes: int, small: int, large: int) -> Definition:
    c.in_float32()
    c.is_capturable = False
    count = c.growing(small, large)
    c.flops = classes * count * count
    corners = c.given(boxes(c, count, 800, 120)[None])
    scores = c.given(c.distinct(classes, count)[None])

    def in_torch(corners: Any, scores: Any) -> Any:
        kept = [vision.nms(corners[0], row, 0.5) for row in scores[0]]
        return torch.cat(kept)

    y = c.NonMaxSuppression(corners, scores, ints(count), np.array([0.5], np.float32))
    return c.Gather(y, np.int64(2), axis=1), in_torch


# ---- Matmuls and attention ----


@case("Gemm", 4096, 128, 3072, 768)
@case("Gemm, long K", 512, 16, 512, 16384)
@case("Gemm, matrix-vector", 1, 1, 8192, 4096)
def linear(c: Case, large_m: int, small_m: int, n: int, k: int) -> Definition:
    m, n, k = c.batch(large_m, small_m), c.n(n // 4, n, 64), c.growing(k // 2, k, 64)
    c.flops = 2 * m * n * k
    y = c.Gemm(c.x(m, k), c.w(n, k, scale=k**-0.5), c.w(n), transB=1)
    return y, lambda *operands: F.linear(*operands)


@case("MatMul, batched", 192, 12, 256)
@case("MatMul, many small", 32768, 256, 12)
def batched_matmul(c: Case, large: int, small: int, side: int) -> Definition:
    batch, m, n, k = c.batch(large, small), c.growing(side, side), c.n(side, side), min(side, 64)
    c.flops = 2 * batch * m * n * k
    return c.MatMul(c.x(batch, m, k), c.x(batch, k, n)), lambda a, b: a @ b


@case("Einsum")
def einsum(c: Case) -> Definition:
    (batch, channels, *sides), queries = c.image(256, 64), c.n(100, 100)
    c.flops = 2 * batch * queries * channels * prod(sides)
    a, b = c.x(batch, queries, channels), c.x(batch, channels, *sides)
    formula = "bqc,bchw->bqhw"
    return c.Einsum(a, b, equation=formula), lambda a, b: torch.einsum(formula, a, b)


@case("MatMulNBits, matrix-vector")
def low_bit_linear(c: Case) -> Definition:
    """PyTorch gets the weights in float16."""
    n, k = c.n(2048, 8192, 64), c.growing(2048, 4096, 64)
    x, scales = c.x(1, k), c.normal(n, k // 32, scale=0.01)
    packed = np.resize(c.rng.integers(0, 256, 100_003, np.uint8), (n, k // 32, 16))
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(n, -1, 32).astype(np.float32) - 8
    weights = c.weight((codes * scales[..., None]).reshape(n, k).astype(c.dtype))
    c.unread_bytes = weights.nbytes - packed.nbytes - scales.nbytes
    sizes = {"K": k, "N": n, "bits": 4, "block_size": 32}
    y = c.MatMulNBits(x, packed, scales, domain="com.microsoft", **sizes)
    return y, lambda x, w: F.linear(x, w)


@case("Attention", False, False)
@case("Attention, causal", True, False)
@case("Attention, one query", False, True)
def attention(c: Case, is_causal: bool, has_one_query: bool) -> Definition:
    c.opset = 23
    keys = c.growing(512, 4096) if has_one_query else c.growing(128, 1024)
    batch, heads, width = c.batch(8), c.n(8, 12), c.one_of(64, 128)
    queries = 1 if has_one_query else keys
    c.flops = (2 if is_causal else 4) * batch * heads * queries * keys * width
    q, k, v = (c.x(batch, heads, length, width) for length in (queries, keys, keys))
    y = c.Attention(q, k, v, is_causal=int(is_causal))
    return y, lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=is_causal)


@case("RotaryEmbedding")
def rotary(c: Case) -> Definition:
    c.opset = 23
    batch, length = c.batch(8), c.growing(128, 1024)
    x, cos, sin = c.x(batch, 16, length, 128), c.x(batch, length, 64), c.x(batch, length, 64)

    def in_torch(x: Any, cos: Any, sin: Any) -> Any:
        (a, b), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    return c.RotaryEmbedding(x, cos, sin), in_torch


@case("LSTM", "LSTM", (0, 2, 3, 1))
@case("GRU", "GRU", (1, 0, 2), linear_before_reset=1)
def recurrent(c: Case, op: str, gates: tuple[int, ...], **attributes: int) -> Definition:
    """`gates` are PyTorch's, as ONNX numbers them."""
    steps, batch, units = c.growing(50, 200), c.batch(16), c.n(128, 256, 32)
    c.flops = 4 * steps * batch * len(gates) * units * units
    x = c.x(steps, batch, units)
    w, r = (c.normal(len(gates), units, units, scale=units**-0.5) for _ in range(2))
    layers: dict[Any, Any] = {}

    def in_torch(x: Any) -> Any:
        if x.dtype not in layers:
            layer = getattr(torch.nn, op)(units, units, bias=False)
            for parameter, value in zip(layer.parameters(), (w, r), strict=True):
                parameter.data.copy_(torch.from_numpy(value[list(gates)]).flatten(0, 1))
            layers[x.dtype] = layer.to(x.device, x.dtype)
        return layers[x.dtype](x)[0][:, None]

    stacked = (array.reshape(1, -1, units) for array in (w, r))
    return c.node(op, x, *stacked, hidden_size=units, **attributes), in_torch


# ---- Sliding windows ----


def sound(c: Case) -> tuple[int, ...]:
    return c.batch(16), c.n(256, 512, 16), c.growing(250, 1000)


def video(c: Case) -> tuple[int, ...]:
    return c.batch(4), c.n(16, 32, 16), c.growing(8, 20), c.n(28, 48), c.n(28, 48)


@case("Conv, 1x1", lambda c: c.image(256, 56), 1)
@case("Conv, 3x3", lambda c: c.image(128, 56), 3)
@case("Conv, 3x3 with a stride", lambda c: c.image(128, 56), 3, stride=2)
@case("Conv, 3x3 with a dilation", lambda c: c.image(128, 56), 3, dilation=4)
@case("Conv, first layer", lambda c: (c.batch(16), 3, *c.image(16, 256)[2:]), 7, 2, outputs=64)
@case("Conv, 1-D", sound, 5)
@case("Conv, 3-D", video, 3)
@case("Conv, grouped", lambda c: c.image(256, 56), 3, group_size=8)
@case("Conv, depthwise 3x3", lambda c: c.image(192, 56), 3, group_size=1)
@case("Conv, depthwise 7x7", lambda c: c.image(192, 56), 7, group_size=1)
@case("Conv, depthwise 31x31", lambda c: c.image(64, 56), 31, group_size=1)
@case("Conv, depthwise 1-D", sound, 31, group_size=1)
@case("Conv, depthwise 1-D, long window", sound, 127, group_size=1)
def convolution(
    c: Case,
    shape: Callable[[Case], Any],
    window: int,
    stride: int = 1,
    dilation: int = 1,
    group_size: int = 0,
    outputs: int = 0,
) -> Definition:
    n, channels, *sides = shape(c)
    rank, padding = len(sides), window // 2 * dilation
    groups = channels // group_size if group_size else 1
    k = channels // groups * window**rank
    x = c.x(n, channels, *sides)
    w = c.w(outputs or channels, channels // groups, *[window] * rank, scale=k**-0.5)
    c.flops = 2 * n * len(w) * k * prod(sides) // stride**rank
    geometry = {"strides": [stride] * rank, "dilations": [dilation] * rank}
    y = c.Conv(x, w, group=groups, pads=[padding] * 2 * rank, **geometry)
    return y, lambda x, w: getattr(F, f"conv{rank}d")(x, w, None, stride, padding, dilation, groups)


@case("ConvTranspose", lambda c: c.image(128, 40), 2)
@case("ConvTranspose, 1-D", lambda c: (c.batch(8), c.n(128, 256, 16), c.growing(200, 800)), 8)
def transposed_convolution(c: Case, shape: Callable[[Case], Any], stride: int) -> Definition:
    n, channels, *sides = shape(c)
    rank = len(sides)
    x, w = c.x(n, channels, *sides), c.w(channels, channels // 2, *[2 * stride] * rank, scale=0.05)
    c.flops = 2 * n * prod(sides) * w.size
    y = c.ConvTranspose(x, w, strides=[stride] * rank, pads=[stride // 2] * 2 * rank)
    return y, lambda x, w: getattr(F, f"conv_transpose{rank}d")(x, w, None, stride, stride // 2)


@case("DeformConv")
def deformable_convolution(c: Case) -> Definition:
    c.in_float32()
    n, channels, *sides = c.image(64, 48, 8)
    x, w = c.x(n, channels, *sides), c.w(channels, channels, 3, 3, scale=0.05)
    c.flops = 2 * n * prod(sides) * w.size
    y = c.DeformConv(x, w, c.x(n, 18, *sides), pads=[1] * 4)
    return y, lambda x, w, offsets: vision.deform_conv2d(x, offsets, w, padding=1)


@case("MaxPool, 3x3 with a stride", "MaxPool", "max_pool2d", 3, 2)
@case("MaxPool, 13x13", "MaxPool", "max_pool2d", 13, 1)
@case("AveragePool, 3x3", "AveragePool", "avg_pool2d", 3, 1, count_include_pad=1)
@case("AveragePool, 31x31", "AveragePool", "avg_pool2d", 31, 1, count_include_pad=1)
def pool(c: Case, op: str, in_torch: str, window: int, stride: int, **rest: int) -> Definition:
    x = c.x(*c.image(64, 112 if window == 3 else 64))
    geometry = {"kernel_shape": [window] * 2, "strides": [stride] * 2, "pads": [window // 2] * 4}
    y = c.node(op, x, **geometry, **rest)
    return y, lambda x: getattr(F, in_torch)(x, window, stride, window // 2)


@case("GlobalAveragePool")
def global_pool(c: Case) -> Definition:
    return c.GlobalAveragePool(c.x(*c.image(1024, 20, 32))), lambda x: F.adaptive_avg_pool2d(x, 1)


# ---- Resampling ----


@case("Resize, nearest", "nearest", "nearest-exact", 2, nearest_mode="round_prefer_ceil")
@case("Resize, linear", "linear", "bilinear", 2)
@case("Resize, cubic", "cubic", "bicubic", 2)
@case("Resize, antialiased", "linear", "bilinear", 0.25, antialias=1, exclude_outside=1)
def resize(c: Case, mode: str, in_torch: str, factor: float, **rest: Any) -> Definition:
    n, channels, *sides = c.image(64, 64) if factor > 1 else c.image(16, 256)
    sizes = [max(1, int(side * factor)) for side in sides]
    y = c.Resize(c.x(n, channels, *sides), None, None, ints(n, channels, *sizes), mode=mode, **rest)
    return y, lambda x: F.interpolate(x, sizes, mode=in_torch, antialias=factor < 1)


@case("GridSample")
def grid_sample(c: Case) -> Definition:
    c.in_float32()
    n, channels, *sides = c.image(64, 96, 8)
    straight = np.stack(np.meshgrid(*(np.linspace(-1, 1, side) for side in sides[::-1])), -1)
    grid = (straight + c.normal(n, *sides, 2, scale=0.03)).astype(np.float32)
    y = c.GridSample(c.x(n, channels, *sides), c.given(grid))
    return y, lambda x, grid: F.grid_sample(x, grid, align_corners=False)


@case("RoiAlign", 2)
@case("RoiAlign, samples by each box's size", 0)
def roi_align(c: Case, ratio: int) -> Definition:
    c.in_float32()
    count, side = c.growing(50, 1000 if c.is_gpu else 300), c.n(50, 200)
    corners = boxes(c, count, side, side / 12)
    corners[0] = 0, 0, side, side
    x = c.x(1, c.n(64, 256, 16), side, side)
    regions = c.given(np.hstack([np.zeros((count, 1), np.float32), corners]))
    sizes = {"output_height": 7, "output_width": 7, "sampling_ratio": ratio}
    without_image = c.Slice(regions, ints(1), ints(5), ints(1))
    y = c.RoiAlign(x, without_image, np.zeros(count, np.int64), **sizes)
    return y, lambda x, regions: vision.roi_align(x, regions, 7, 1, ratio, aligned=True)


# ---- Spectra and linear algebra ----


@case("DFT, power of two", lambda c: (c.batch(4096, 16), c.one_of(512, 1024, 2048)))
@case("DFT, any length", lambda c: (c.batch(1024, 16), c.growing(700, 1500)))
@case("DFT, long", lambda c: (c.batch(16), 1 << c.growing(12000, 100_000).bit_length()))
def dft(c: Case, shape: Callable[[Case], Any]) -> Definition:
    c.in_float32()
    y = c.DFT(c.x(*shape(c), 2), None, np.int64(1))
    return y, lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))


@case("STFT, speech", 400, 160)
@case("STFT, music", 2048, 512)
def stft(c: Case, length: int, hop: int) -> Definition:
    c.in_float32()
    x = c.x(c.batch(16), length + c.growing(48000, 240000), 1)
    window = c.weight(np.hanning(length).astype(np.float32))

    def in_torch(x: Any, window: Any) -> Any:
        y = torch.stft(x[..., 0], length, hop, window=window, center=False, return_complex=True)
        return torch.view_as_real(y).transpose(1, 2)

    return c.STFT(x, np.int64(hop), window, np.int64(length)), in_torch


@case("Det")
def determinant(c: Case) -> Definition:
    c.in_float32()
    c.is_capturable = False
    x = c.x(c.batch(16) * c.growing(100, 1000), *[c.one_of(3, 4)] * 2)
    return c.Det(x), lambda x: x.det()
