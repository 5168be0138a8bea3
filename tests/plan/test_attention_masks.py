"""Attention skips the keys that its masks hide, and stores no mask that is made from indices."""

import ingot
import numpy as np
import pytest
from onnx import TensorProto
from support import Net, assert_agrees, check, normal, reference, refusal, seeds

LOWEST, HIDDEN, ZERO = np.finfo(np.float32).min, np.float32(-np.inf), np.float32(0)
QUERIES, KEYS, HEAD_SIZE = 150, 1300, 8
# The queries follow a past, and the keys from here on are far beyond the last of them.
PAST, FAR = 600, 1100


def integers(*values):
    return np.array(values, np.int64)


def positions(net, past=None):
    """Of the queries and the keys, as exporters compute them."""
    rows = net.Range(np.int64(0), np.int64(QUERIES), np.int64(1))
    rows = net.Add(rows, np.int64(PAST) if past is None else past)
    return net.Unsqueeze(rows, integers(1)), net.Range(np.int64(0), np.int64(KEYS), np.int64(1))


def band(window=KEYS):
    behind = np.arange(QUERIES)[:, None] + PAST - np.arange(KEYS)
    return (behind >= 0) & (behind < window)


def padding(first=(0, 0), end=(700, 333)):
    keys = np.arange(KEYS)
    return np.stack([(keys >= a) & (keys < b) for a, b in zip(first, end, strict=True)]).astype(
        np.int64
    )


def real_keys(net, **ranges):
    return net.Unsqueeze(
        net.Cast(net.input(padding(**ranges)), to=TensorProto.BOOL), integers(1, 2)
    )


def causal(net, fill):
    rows, keys = positions(net)
    return net.Where(net.LessOrEqual(keys, rows), ZERO, fill)


def causal_after_a_given_past(net, fill):
    rows, keys = positions(net, net.input(np.int64(PAST)))
    return net.Where(net.Greater(keys, rows), fill, ZERO)


def causal_by_given_positions(net, fill):
    rows = net.input(np.random.default_rng(0).integers(-2, 800, (2, 1, QUERIES, 1)))
    return net.Where(net.Less(np.arange(KEYS), rows), ZERO, fill)


def window(net, fill):
    rows, keys = positions(net)
    is_near = net.Greater(keys, net.Sub(rows, np.int64(90)))
    return net.Where(net.And(net.Not(net.Less(rows, keys)), is_near), ZERO, fill)


def triangle(net, fill):
    return net.Trilu(net.Expand(fill, integers(QUERIES, KEYS)), np.int64(PAST + 1))


def constant_window(net, fill):
    return np.where(band(90), ZERO, fill)


def constant_bools(net, fill):
    return net.Where(band(), ZERO, fill)


def constant_blocks(net, fill):
    return np.where(np.arange(QUERIES)[:, None] // 40 == np.arange(KEYS) // 200, ZERO, fill)


def padded(net, fill):
    return net.Where(real_keys(net), ZERO, fill)


def causal_and_padded_on_the_left(net, fill):
    """Some queries of the second sequence see no key at all."""
    rows, keys = positions(net)
    is_real = real_keys(net, first=(300, PAST + 20), end=(KEYS, KEYS))
    return net.Where(net.And(net.LessOrEqual(keys, rows), is_real), ZERO, fill)


def given(net, fill):
    return net.input(np.where(band() & padding().astype(bool)[:, None, None], ZERO, fill))


MASKS = [causal, causal_after_a_given_past, causal_by_given_positions, window, triangle]
MASKS += [
    constant_window,
    constant_bools,
    constant_blocks,
    padded,
    causal_and_padded_on_the_left,
    given,
]


def attention(net, *masks):
    q, k, v = (normal(2, 2, n, HEAD_SIZE, seed=i) for i, n in enumerate([QUERIES, KEYS, KEYS]))
    scores = net.MatMul(net.input(q), net.Transpose(net.input(k), perm=[0, 1, 3, 2]))
    for mask in masks:
        scores = net.Add(scores, mask)
    values = net.input(v)
    return net.MatMul(net.Softmax(scores), values), values


def scratch_bytes(runner):
    return runner._last_plan.scratch_bytes


@pytest.mark.parametrize("fill", [HIDDEN, LOWEST], ids=["infinite", "finite"])
@pytest.mark.parametrize("mask", MASKS)
def test_each_spelling_of_a_mask(target, mask, fill):
    net = Net()
    mixed, _ = attention(net, mask(net, fill))
    runner = check(target, net, mixed)
    assert scratch_bytes(runner) < QUERIES * KEYS // 8


SKIPPING = [(mask, HIDDEN) for mask in MASKS]
SKIPPING += [
    (mask, LOWEST)
    for mask in MASKS
    if mask not in (causal_by_given_positions, causal_and_padded_on_the_left)
]


@pytest.mark.parametrize(("mask", "fill"), SKIPPING)
def test_far_hidden_keys_are_not_read(target, mask, fill):
    """A kernel that visited them would multiply their NaNs by zero."""
    net = Net()
    mixed, values = attention(net, mask(net, fill))
    model = net.model(mixed)
    (expected,) = reference(model, net.feeds)
    net.feeds[values][:, :, FAR:] = np.nan
    if mask in (window, constant_window):
        net.feeds[values][:, :, :200] = np.nan
    assert_agrees(target.run(model, net.feeds, f16=fill == HIDDEN)[0], expected, f16=fill == HIDDEN)


@pytest.mark.parametrize("other", ["hole", "bias", "small"])
def test_a_finite_mask_hides_nothing_from_a_row_with_no_visible_key(target, other):
    """Here a second mask takes away the keys that the first leaves."""
    net, keys = Net(), np.arange(KEYS)
    masks = {
        "hole": np.where((keys > 500) & (keys < 900), HIDDEN, ZERO),
        "bias": np.where(band(90), HIDDEN, ZERO) + np.zeros((2, 2, 1, 1), np.float32),
        "small": np.where(keys < 900, np.float32(-2e9), ZERO),
    }
    first = window(net, np.float32(-1e9) if other == "small" else LOWEST)
    check(target, net, attention(net, first, net.input(masks[other]))[0])


def test_a_moderate_bias_is_no_mask(target):
    net = Net()
    check(target, net, attention(net, causal(net, np.float32(-3)))[0])


@pytest.mark.parametrize("length", [0, 1, 700, 4100])
def test_split_keys_follow_a_length(target, length):
    net, keys = Net(), 4100
    q, k, v = normal(2, 1, 16), normal(2, 16, keys), normal(2, keys, 16)
    is_used = net.Less(
        net.Range(np.int64(0), np.int64(keys), np.int64(1)), net.input(np.int64(length))
    )
    values = net.input(v)
    weights = net.Softmax(net.Where(is_used, net.MatMul(net.input(q), net.input(k)), HIDDEN))
    model = net.model(net.MatMul(net.Where(net.IsNaN(weights), ZERO, weights), values))
    (expected,) = reference(model, net.feeds)
    v[:, 4099:] = np.nan if length < keys else v[:, 4099:]
    assert_agrees(target.run(model, net.feeds)[0], expected)


def random_condition(net, rng, queries, keys, depth=0):
    kind = rng.integers(7 if depth < 2 else 5)
    if kind == 6:
        return net.Not(random_condition(net, rng, queries, keys, depth + 1))
    if kind == 5:
        parts = [random_condition(net, rng, queries, keys, depth + 1) for _ in range(2)]
        return net.node(rng.choice(["And", "And", "Or"]), *parts)
    if kind == 4:
        ends = np.sort(rng.integers(keys + 1, size=(2, 2, 1, rng.choice([1, queries]), 1)), 0)
        is_real = (np.arange(keys) >= ends[0]) & (np.arange(keys) < ends[1])
        return net.input(is_real & (rng.random(keys) < rng.choice([0.9, 1])))
    if kind == 3:
        low, high = np.sort(rng.integers(-queries, keys, 2))
        return np.triu(np.tril(np.ones((queries, keys), bool), high), low)
    dtype = [np.int32, np.int64][rng.integers(2)]
    row, key = (net.Range(dtype(0), dtype(n), dtype(1)) for n in (queries, keys))
    row, shift = net.Unsqueeze(row, integers(1)), dtype(rng.integers(-queries, keys))
    shift = net.input(shift) if rng.random() < 0.5 else shift
    sides = [(key, net.Add(row, shift)), (net.Sub(row, key), net.Neg(shift)), (key, shift)][kind]
    op = rng.choice(["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
    return net.node(op, *sides[:: rng.choice([1, -1])])


@pytest.mark.parametrize("seed", seeds(20, 2000))
def test_random_combinations_of_masks(cpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    queries, keys = int(rng.choice([1, 2, 5, 140])), int(rng.choice([65, 300, 700]))
    scores = net.MatMul(net.input(normal(2, 2, queries, 4)), net.input(normal(2, 2, 4, keys)))
    for _ in range(rng.integers(1, 4)):
        seen = random_condition(net, rng, queries, keys)
        fill, how = np.float32(rng.choice([HIDDEN, HIDDEN, LOWEST, -1e30, -5])), rng.integers(4)
        if how < 2:
            scores = net.Where(seen, *[scores, fill][:: 1 - 2 * how])
        else:
            scores = net.Add(scores, net.Where(seen, ZERO, fill))
        scores = net.Max(scores, LOWEST) if how == 3 else scores
    weights = net.Softmax(scores)
    weights = net.Where(net.IsNaN(weights), ZERO, weights)
    check(cpu, net, net.MatMul(weights, net.input(1 + normal(2, 2, keys, 4))))


def long_window(net, tokens, reach):
    keys = net.Range(np.int64(0), np.int64(tokens), np.int64(1))
    rows = net.Unsqueeze(keys, integers(1))
    is_near = net.And(net.LessOrEqual(keys, rows), net.Less(net.Sub(rows, keys), np.int64(reach)))
    return net.Expand(is_near, integers(1, 1, tokens, tokens))


@pytest.mark.parametrize("is_spelled_out", [False, True])
def test_a_window_over_131072_tokens(cpu, is_spelled_out):
    net, tokens, reach = Net(23), 131072, 32
    x = normal(1, 1, tokens, 4)
    given, is_near = net.input(x), long_window(net, tokens, reach)
    if is_spelled_out:
        scores = net.Mul(
            net.MatMul(given, net.Transpose(given, perm=[0, 1, 3, 2])), np.float32(0.5)
        )
        mixed = net.MatMul(net.Softmax(net.Add(scores, net.Where(is_near, ZERO, LOWEST))), given)
    else:
        mixed = net.Attention(given, given, given, is_near, is_causal=1)
    runner = cpu.runner(net.model(mixed))
    (y,) = runner.run(net.feeds)
    assert scratch_bytes(runner) == 0
    for row in (0, 5, 70000, tokens - 1):
        near = x[0, 0, max(row + 1 - reach, 0) : row + 1]
        weights = np.exp(near @ x[0, 0, row] / 2)
        assert_agrees(y[0, 0, row], weights / weights.sum() @ near)


@pytest.mark.parametrize("use", ["output", "CumSum", "Softmax"])
def test_a_mask_past_the_limit_cannot_be_stored(cpu, use):
    net = Net()
    x = net.input(normal(131072, 1))
    y = net.Where(long_window(net, 131072, 32), x, ZERO)
    if use == "CumSum":
        y = net.CumSum(y, np.int64(3))
    if use == "Softmax":
        y = net.MatMul(net.Softmax(y), net.Concat(*[x] * 16, axis=1))
    assert "past the limit" in refusal(ingot.LimitError, cpu.run, net.model(y), net.feeds)
