"""Control flow and variables."""

import numpy as np
from flatbuffers import flexbuffers
from tflite_files import Graph

from .base import VALID, case, f32, normal
from .layers import windows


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
