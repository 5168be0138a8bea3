"""Quantised, float16 and sparse tensors."""

import math

import numpy as np
from tflite_files import Quantized, ints

from .base import RELU6, VALID, case, f32, i32, normal, sigmoid, softmax
from .layers import convolve, convolve_transposed, windows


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
