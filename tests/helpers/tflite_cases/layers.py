"""Convolutions, pooling, matmuls and recurrent layers."""

import numpy as np
from tflite_files import ints

from .base import RELU, RELU6, SAME, TANH, VALID, case, f32, normal, sigmoid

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
