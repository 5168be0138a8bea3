"""Moves of attention: as exporters spell it out, with each kind of mask, and as one operator."""

import numpy as np

from .draws import cast, data, drawn, extent, move, number, reshaped, varying, with_rank
from .matmuls import project
from .values import count, least, most, require
from .views import positions

HEAD_SIZES = [1, 3, 4, 8, 8, 16, 16, 20, 32, 40, 64]


def heads_of(g, x, heads, size):
    """From [batch, length, width] to [batch, heads, length, size]."""
    split = reshaped(g, project(g, x, heads * size), 2, heads, size)
    return g.Transpose(split, perm=[0, 2, 1, 3])


def draw_operands(g, x):
    """Queries, keys and values. Several heads of queries may share one of the others."""
    x = with_rank(g, x, 3)
    batch, length, _ = x.shape
    shared, group = g.choice(1, 1, 2, 3), g.choice(1, 1, 1, 2)
    size = g.choice(*HEAD_SIZES)
    sizes = size, g.choice(size, size, size, g.choice(*HEAD_SIZES))
    capacity = g.capacity // count([batch, shared, group])
    require(most(length) * max(sizes) <= 2 * capacity)
    if most(length) ** 2 > capacity:  # a few queries of a long KV cache
        q = data(g, (batch, shared * group, g.choice(1, 1, 2, 5), size), x.dtype, 0)
        return q, *(heads_of(g, x, shared, n) for n in sizes)
    q = heads_of(g, x, shared * group, size)
    if g.chance(0.5):
        return q, *(heads_of(g, x, shared, n) for n in sizes)
    keys = varying(g, extent(g, capacity // max(most(length), *sizes)))
    k, v = (data(g, (batch, shared, keys, n), x.dtype, 0.1) for n in sizes)
    if g.chance(0.4):
        k, v = (g.Concat(t, heads_of(g, x, shared, t.shape[3]), axis=2) for t in (k, v))
    return q, k, v


def repeat_heads(g, x, heads):
    if x.shape[1] == heads or (x.shape[1] == 1 and g.chance(0.5)):
        return x
    spread = g.Expand(g.Unsqueeze(x, np.array([2])), np.array([1, 1, heads // x.shape[1], 1, 1]))
    return g.Reshape(spread, np.array([0, heads, -1, x.shape[3]]))


def visible(g, shape, may_hide_rows):
    """Which keys each query sees. Whole runs of them are hidden, as padding is."""
    require(least(shape[3]) > 0)

    def fill(sizes):
        seen = g.rng.random(sizes) < 0.8
        seen[..., : g.between(0, sizes[-1] - 1) * g.chance(0.4)] = False
        seen[..., -1] = g.rng.random(sizes[:-1]) < 0.7 if may_hide_rows else True
        return seen & seen[..., -1:]

    return drawn(g, (*(n if g.chance(0.5) else 1 for n in shape[:3]), shape[3]), fill, 0.2)


def masked(g, scores, may_hide_rows):
    lowest = g.choice(-np.inf, np.finfo(scores.dtype).min, -10_000)
    lowest = number(scores, -np.inf if may_hide_rows else lowest)
    if g.chance(0.35):
        queries = g.Unsqueeze(positions(g, scores, 2), np.array([1]))
        seen = g.LessOrEqual(positions(g, scores, 3), queries)
    else:
        seen = visible(g, scores.shape, may_hide_rows)
    if np.isfinite(lowest) and g.chance(0.4):
        return g.Add(scores, g.Mul(g.Sub(number(scores, 1), cast(g, seen, scores.dtype)), lowest))
    if g.chance(0.5):
        return g.Add(scores, g.Where(seen, number(scores, 0), lowest))
    return g.Where(seen, scores, lowest)


@move(4, heavy=True)
def spelled_out_attention(g, x):
    q, k, v = draw_operands(g, x)
    k, v = (repeat_heads(g, t, q.shape[1]) for t in (k, v))
    scale, scales_first = (
        number(q, q.shape[3] ** -0.5 / max(q.typical * k.typical, 1)),
        g.chance(0.4),
    )
    scores = g.MatMul(g.Mul(q, scale) if scales_first else q, g.Transpose(k, perm=[0, 1, 3, 2]))
    scores = scores if scales_first else g.Mul(scores, scale)
    if g.chance(0.15):
        scores = g.Mul(g.Tanh(scores), number(q, 2))
    if g.chance(0.2):
        scores = g.Add(scores, data(g, scores.shape[1:], q.dtype))
    guards = g.chance(0.25)
    shares = g.Softmax(masked(g, scores, guards) if g.chance(0.7) else scores, axis=-1)
    if guards:
        shares = g.Where(g.IsNaN(shares), number(q, 0), shares)
    mixed = g.MatMul(shares, v)
    if g.chance(0.6):
        mixed = reshaped(g, g.Transpose(mixed, perm=[0, 2, 1, 3]), 2, -1)
    return [shares, mixed] if g.chance(0.1) else mixed


@move(1.5, heavy=True)
def attention(g, x):
    q, k, v = draw_operands(g, x)
    require(count([*q.shape[:3], k.shape[2]]) <= 2 * g.capacity and least(k.shape[2]) > 0)
    if g.chance(0.3):
        q = rotated(g, q)
    options = {"scale": q.shape[3] ** -0.5 / max(q.typical * k.typical, 1)}
    if g.chance(0.2):
        options["softcap"] = 2.0
    if g.chance(0.4):
        return g.Attention(q, k, v, is_causal=g.between(0, 1), **options)
    # ONNX Runtime does not broadcast a mask over the queries.
    plane = q.shape[2], k.shape[2]
    seen = drawn(g, plane, lambda s: (g.rng.random(s) < 0.7) | (np.arange(s[1]) == s[1] - 1))
    return g.Attention(q, k, v, g.choice(seen, data(g, plane, q.dtype)), **options)


def rotated(g, q):
    batch, _, length, size = q.shape
    require(size % 2 == 0)
    cosines, sines = (data(g, (batch, length, size // 2), q.dtype, scale=0.7) for _ in range(2))
    return g.RotaryEmbedding(q, cosines, sines, interleaved=g.between(0, 1))
