"""Moves with subgraphs, and recurrent layers."""

import numpy as np
from onnx import helper

from .draws import ANY, MOVES, cast, data, extent, move, partner, weights, whole, with_rank
from .elementwise import activation
from .matmuls import project
from .reductions import softmax
from .values import PERTURBATIONS, count, is_dynamic, require


def branch(g, x):
    """A subgraph of any one move, and its result."""
    first = len(g.nodes)
    made = g.choice(*(m for m in MOVES if m.takes(x))).write(g, x)
    result = made[0] if isinstance(made, list) else made
    return g.subgraph(first, [], [result])[0], result


@move(2, kinds=ANY)
def if_(g, x):
    if g.chance(0.3):
        condition = g.Greater(g.Size(x), np.int64(g.choice(x.size - 1, x.size)))
    else:
        condition = data(g, (), np.bool_, constant=0.2)
    (then_branch, yes), (else_branch, no) = branch(g, x), branch(g, x)
    require((yes.dtype, yes.rank) == (no.dtype, no.rank))

    def chosen(a, b):
        return [a[run] if taken else b[run] for run, taken in enumerate(condition.arrays)]

    perturbed = [chosen(yes.perturbed_copy(i), no.perturbed_copy(i)) for i in range(PERTURBATIONS)]
    result = g.add(
        "if", chosen(yes.arrays, no.arrays), None if yes.is_exact and no.is_exact else perturbed
    )
    node = helper.make_node("If", [], [], then_branch=then_branch, else_branch=else_branch)
    return g.append(node, [condition], [result])


def stand_in(g, x):
    """An input of a body, with what it holds in the first turn."""
    return g.add("carried", x.arrays, x.perturbed)


def next_state(g, state, addend):
    """Smooth and bounded, so that later turns are as tame as the first."""
    step = g.choice(activation, softmax, lambda g, x: project(g, x, x.shape[-1]))
    result = g.Tanh(g.Add(step(g, state), addend))
    require(result.shape == state.shape)
    return result


@move(1.2)
def loop(g, x):
    """The plan repeats it if its count or its condition depends on the inputs."""
    turns, going = whole(g, (), 1, 4, constant=0.4), g.constant(np.True_)
    other, first = partner(g, x), len(g.nodes)
    inputs = [g.add("turn", [np.array(0)] * g.runs), stand_in(g, going), stand_in(g, x)]
    turn, goes_on, state = inputs
    if g.chance(0.4):
        goes_on = g.Less(turn, whole(g, (), 0, 2))
    result = next_state(g, state, g.Sub(other, cast(g, turn, x.dtype)))
    if g.chance(0.5):
        body, captured = g.subgraph(first, inputs, [goes_on, result])
        return g.Loop(turns, going, x, body=body, captured=captured)
    body, captured = g.subgraph(first, inputs, [goes_on, result, g.Neg(result)])
    return g.Loop(turns, going, x, body=body, captured=captured, outputs=2)[: g.between(1, 2)]


@move(0.7, rank=2)
def scan_rows(g, x):
    require(count(x.shape[:1]) <= 5)
    start, first = data(g, x.shape[1:], x.dtype), len(g.nodes)
    inputs = [stand_in(g, start), stand_in(g, start)]
    result = next_state(g, *inputs)
    body, captured = g.subgraph(first, inputs, [result, result])
    options = {"num_scan_inputs": 1, "scan_input_directions": [g.between(0, 1)]}
    return g.Scan(start, x, body=body, captured=captured, outputs=2, **options)


@move(0.7, rank=2)
def recur(g, x):
    x = with_rank(g, x, 3)
    require(count(x.shape[:1]) <= 4 and not is_dynamic(x.shape[2]))
    op, gates = g.choice(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    require(op != "GRU" or x.dtype != np.float64)  # ONNX Runtime refuses that only in a run
    direction, sides = g.choice(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    hidden = extent(g, 17)
    inward, onward = (weights(g, (sides, gates * hidden, n), x, n) for n in (x.shape[2], hidden))
    bias = data(g, (sides, 2 * gates * hidden), x.dtype, 1)
    options = {"hidden_size": hidden, "direction": direction}
    return g.node(op, x, inward, onward, bias, outputs=2, **options)
