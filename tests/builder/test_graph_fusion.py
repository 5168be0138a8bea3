"""What fuses, and that a graph's answers match the plans that it compiles to."""

import collections
import random

import ingot
import numpy as np
import pytest
from graph_support import (
    ACTIVATIONS,
    NHWC,
    FedGraph,
    check,
    convolve,
    convolve_depthwise,
    graph_on,
    noise,
    op,
    sigmoid,
    softmax,
    wide,
)
from ingot._model import NO_FUSION
from support import TARGETS, seeds


def refusal(question, *args):
    """Why it would not fuse; None if it would."""
    try:
        question(*args)
    except ingot.Error as error:
        assert isinstance(error, ingot.NotFusedError), error
        return str(error)
    return None


def fuse(graph, operator):
    graph.check_fusion(operator)
    return graph.apply(operator)


# ---- Chains. The first five are those that Arm Compute Library's dynamic fusion is tested with.


def pointwise_convolution(graph):
    x, w = noise(1, 12, 12, 384), noise(16, 1, 1, 384)
    return [(graph.conv2d(graph.feed(x), graph.feed(w), layout=NHWC), convolve(x, w))]


def two_sums(graph, shape=(2, 3, 33)):
    a, b, c = (100 * noise(*shape, seed=seed) for seed in range(3))
    first = graph.add(graph.feed(a), graph.feed(b))
    return [(first, a + b), (fuse(graph, op.add(first, graph.feed(c))), a + b + c)]


def sums_and_casts(graph):
    first, (second, total) = two_sums(graph, (5, 8, 3))
    whole = fuse(graph, op.cast(second, np.int32))
    return [first, (fuse(graph, op.cast(whole, np.float32)), np.trunc(total))]


def convolution_and_sigmoid(graph):
    x, w, bias = noise(1, 30, 20, 10), noise(5, 3, 3, 10), noise(5)
    y = graph.conv2d(*map(graph.feed, (x, w, bias)), layout=NHWC)
    return [(fuse(graph, op.activation("sigmoid", y)), sigmoid(convolve(x, w) + bias))]


def depthwise_and_multiply(graph):
    x, w, bias, factor = noise(1, 28, 18, 5), noise(1, 3, 3, 5), noise(5), noise(5, seed=1)
    y = graph.depthwise_conv2d(*map(graph.feed, (x, w, bias)), layout=NHWC)
    y = fuse(graph, op.mul(y, graph.feed(factor)))
    return [(y, (convolve_depthwise(x, w) + bias) * factor)]


def convolution_and_swish(graph):
    x, w = noise(1, 9, 8, 6), noise(7, 3, 3, 6)
    y, expected = (
        graph.conv2d(graph.feed(x), graph.constant(w), layout=NHWC),
        convolve(x, w),
    )
    gate = fuse(graph, op.activation("sigmoid", y))
    return [(fuse(graph, op.mul(y, gate)), expected * sigmoid(expected))]


def casts_and_matmul(graph):
    a, b = noise(20, 24, dtype=np.float16), noise(24, 12, dtype=np.float16)
    operands = [graph.cast(graph.feed(x), np.float32) for x in (a, b)]
    return [(fuse(graph, op.matmul(*operands)), wide(a) @ wide(b))]


def transpose_and_matmul(graph):
    a, b = noise(24, 3, 20), noise(24, 12)
    turned = graph.transpose(graph.feed(a), [1, 2, 0])
    return [(fuse(graph, op.matmul(turned, graph.constant(b))), wide(a).transpose(1, 2, 0) @ b)]


def hundred_operators(graph):
    a, b, shift = noise(20, 24), noise(24, 12), noise(12)
    y, expected = graph.matmul(graph.feed(a), graph.feed(b)), wide(a) @ b
    offset = graph.feed(shift)
    for i in range(33):
        factor = np.float32(0.9 + i / 200)
        y = fuse(graph, op.mul(y, graph.constant(factor)))
        y = fuse(graph, op.add(y, offset))
        y = fuse(graph, op.activation("leaky_relu", y, alpha=0.5))
        expected = expected * factor + shift
        expected = np.where(expected > 0, expected, expected / 2)
    return [(y, expected)]


def scaled_softmax(graph):
    x = noise(6, 40)
    y = graph.clamp(graph.feed(x), -0.5, 0.5)
    return [(fuse(graph, op.softmax(y, -1, beta=3)), softmax(3 * np.clip(x, -0.5, 0.5)))]


def matmul_with_large_k(graph):
    """A GPU with cores to spare would split this one along K, were one kernel not promised."""
    a, b = noise(8, 8192), noise(8192, 8)
    return [(graph.matmul(graph.feed(a), graph.feed(b)), wide(a) @ b)]


CHAINS = [pointwise_convolution, two_sums, sums_and_casts, convolution_and_sigmoid]
CHAINS += [depthwise_and_multiply, convolution_and_swish, casts_and_matmul, transpose_and_matmul]
CHAINS += [hundred_operators, scaled_softmax, matmul_with_large_k]


@pytest.mark.parametrize("chain", CHAINS)
def test_chain_is_one_kernel(target, chain):
    graph = graph_on(target, one_kernel=True)
    assert check(graph, *chain(graph))._last_plan.dispatches == 1


def test_second_convolution_takes_a_second_kernel(target):
    x, w = noise(1, 9, 8, 6), noise(6, 3, 3, 6)
    for one_kernel in False, True:
        graph = graph_on(target, one_kernel=one_kernel)
        weights = graph.constant(w)
        y = graph.conv2d(graph.feed(x), weights, layout=NHWC)
        again = op.conv2d(y, weights, layout=NHWC)
        graph.check_support(again)
        assert "a matmul starts a kernel" in refusal(graph.check_fusion, again)
        if one_kernel:
            assert "promises one kernel" in refusal(graph.apply, again)
        pair = (
            (y, convolve(x, w)) if one_kernel else (graph.apply(again), convolve(convolve(x, w), w))
        )
        assert check(graph, pair)._last_plan.dispatches == (1 if one_kernel else 2)


def test_one_kernel_refuses_an_output():
    graph, a, b = graph_on(TARGETS["cpu"], one_kernel=True), noise(4, 5), noise(7)
    first, second = (graph.activation("tanh", graph.feed(x)) for x in (a, b))
    graph.output(first)
    assert "'other'" in refusal(graph.output, second, "other")
    runner = graph.runner()
    (y,) = runner.run(graph.feeds)
    np.testing.assert_allclose(y, np.tanh(a), rtol=1e-5)
    assert runner._last_plan.dispatches == 1


def test_answers_follow_the_compile_options():
    graph = graph_on(TARGETS["cpu"], NO_FUSION)
    x = graph.feed(noise(8))
    assert "nothing to fuse with" in refusal(graph.check_fusion, op.activation("tanh", x))
    y = graph.activation("tanh", x)
    assert "fusion is turned off" in refusal(graph.check_fusion, op.activation("tanh", y))


@pytest.mark.parametrize("name", ["cpu", "phone"])
def test_answers_follow_the_binding_limits(name):
    """No two of these tensors fit one of a phone's four bindings. None is ever allocated."""
    graph, shape = graph_on(TARGETS[name]), (24 << 20,)
    y, answers = graph.activation("relu", graph.input(None, shape)), []
    for _ in range(3):
        operator = op.add(y, graph.input(None, shape))
        answers.append(refusal(graph.check_fusion, operator) is None)
        y = graph.apply(operator)
    assert answers == [True, True, name == "cpu"]


# ---- Random graphs


def random_step(rng, shapes):
    """A function that describes an operator in any graph, and the indices of its operands."""
    last = len(shapes) - 1
    at = last if rng.random() < 0.7 else rng.randint(0, last)
    shape, axis = shapes[at], rng.randrange(4)
    other = rng.choice([i for i, candidate in enumerate(shapes) if candidate == shape])
    name, arithmetic = rng.choice(ACTIVATIONS), rng.choice([op.add, op.mul, op.maximum])
    order, width = rng.sample(range(4), 4), rng.choice([1, 4, 8])
    leaf = rng.choice([FedGraph.feed, FedGraph.constant])
    window = {"layout": NHWC, "padding": (1, 1, 1, 1)}
    joins = [
        lambda g, v: arithmetic(v[at], v[other]),
        lambda g, v: op.matmul(v[at], v[other], adj_rhs=True),
        lambda g, v: op.attention(v[at], v[other], v[other]),
        lambda g, v: op.onnx("Concat", v[at], v[other], axis=axis),
    ]
    if rng.random() < 0.25:
        return rng.choice(joins), [at, other]
    steps = [
        lambda g, v: op.activation(name, v[at]),
        lambda g, v: arithmetic(v[at], leaf(g, noise(*shape[axis:]))),
        lambda g, v: op.matmul(v[at], leaf(g, noise(shape[3], width)), m0=width // 4),
        lambda g, v: op.conv2d(v[at], leaf(g, noise(width, 3, 3, shape[3])), **window),
        lambda g, v: op.depthwise_conv2d(v[at], leaf(g, noise(1, 3, 3, shape[3])), **window),
        lambda g, v: op.pool2d("max", v[at], window=(2, 2), strides=(2, 2), **window),
        lambda g, v: op.resize2d(v[at], 4, 6, layout=NHWC),
        lambda g, v: op.softmax(v[at], axis),
        lambda g, v: op.layer_norm(v[at], axis=axis),
        lambda g, v: op.transpose(v[at], order),
        lambda g, v: op.reshape(v[at], [shape[i] for i in order]),
        lambda g, v: op.gather(v[at], leaf(g, np.int32([0, -1])), axis),
        lambda g, v: op.onnx("ReduceSum", v[at], g.constant([axis])),
    ]
    return rng.choice(steps), [at]


def replay(target, history, **options):
    """A fresh graph of the steps so far. An integer among them marks that value as an output."""
    graph = graph_on(target, **options)
    values = [graph.feed(noise(2, 4, 6, 8))]
    for step in history:
        if isinstance(step, int):
            graph.output(values[step])
        else:
            values.append(graph.apply(step(graph, values)))
    return graph, values


def compiled_dispatches(target, history, **options):
    graph, _ = replay(target, history, **options)
    return graph.runner().plan(graph.feeds).dispatches


def walk(target, seed):
    """Yields the answer to each step of a random graph, each checked by compiling."""
    rng, history = random.Random(seed), []
    options = {"f16": rng.random() < 0.2}
    graph, values = replay(target, history, **options)
    for _ in range(8):
        step, operands = random_step(rng, [value.shape for value in values])
        operator, computed = step(graph, values), [at for at in operands if at > 0]
        if computed:
            fuses = refusal(graph.check_fusion, operator) is None
            before = compiled_dispatches(target, history + computed, **options)
            after = compiled_dispatches(target, [*history, step, len(values)], **options)
            assert fuses == (after <= before), f"seed {seed}: from {before} to {after} dispatches"
            yield fuses
        history.append(step)
        values.append(graph.apply(operator))
        if rng.random() < 0.15:
            history.append(rng.randrange(len(values)))
            graph.output(values[history[-1]])


@pytest.mark.parametrize("name", ["cpu", "vulkan", "phone"])
def test_would_it_fuse_matches_the_compiled_plan(name):
    answers = collections.Counter()
    for seed in seeds(40, 2000) if name == "cpu" else seeds(6, 100):
        answers.update(walk(TARGETS[name], f"{name} {seed}"))
    assert answers[True] > 0
    assert answers[False] > 0


def test_one_kernel_accepts_exactly_what_compiles_to_one():
    target = TARGETS["cpu"]
    for seed in seeds(20, 1000):
        rng, history = random.Random(seed), []
        for _ in range(8):
            graph, values = replay(target, history, one_kernel=True)
            step, _ = random_step(rng, [value.shape for value in values])
            is_accepted = refusal(graph.apply, step(graph, values)) is None
            assert is_accepted == (compiled_dispatches(target, [*history, step, len(values)]) <= 1)
            if is_accepted:
                history += [step, len(values)] if rng.random() < 0.2 else [step]
