"""From a seed to a case: draws the kind of graph, then takes moves until it is long enough."""

import contextlib
import math
import random

import checkout  # noqa: F401
import numpy as np
from ingot._model import NO_SHARED_TILES, PARAMETRIC

from . import attention, control, indexing, quantized  # noqa: F401 (they add to MOVES)
from .case import Case
from .draws import EDGES, INTEGERS, MOVES, SMALL, data, new_shape, number, varying
from .graph import LARGEST, Graph, Style
from .values import Dynamic, Unfit, count, replaced, require

# Past these, matmuls split along K, KV caches are cut into parts, and sorts, scans and
# reductions take several passes.
LONG = [513, 1025, 2049, 2304, 3072, 4099, 8192, 8193, 12_289, 131_072, 140_001]
SMALL_CAPACITY, MIDDLE_CAPACITY, LARGE_CAPACITY = 3000, 30_000, 150_000
CHANGING = 1_000_000  # from this seed on, each graph runs at six sets of shapes
LARGEST_OFFERED = 100  # so that float16 holds a product of two


def first_shape(g):
    if g.capacity == LARGE_CAPACITY and g.chance(0.7):
        length = g.choice(*LONG)
        shape = new_shape(g, g.between(0, 2), min(g.capacity // length, g.choice(4, 64)))
        axis = g.choice(len(shape), g.between(0, len(shape)))
        return (*shape[:axis], varying(g, length), *shape[axis:])
    shape = new_shape(g, g.choice(1, 2, 2, 3, 3, 3, 4, 4, 4, 5), g.capacity // 2)
    others = (3, 1, 2, 5, 4)[: g.runs - 1]
    changing = Dynamic((0, *others)), Dynamic((*others, 0))
    empty = g.choice(0, *changing) if g.style.has_dynamic_shapes else 0
    return replaced(shape, g.between(0, 4), empty) if g.chance(0.04) else shape


def offer(g, x):
    """Brings a float near unit size, by a power of two, and lets later steps take it."""
    require(x.is_sound(g.is_half))
    if x.is_float:
        typical = x.typical
        if typical > 6 or 0 < typical < 0.05:
            factor = 2.0 ** -round(math.log2(typical))
            require(1 / LARGEST < factor < LARGEST)
            x = g.Mul(x, number(x, factor))
        require(x.peak <= LARGEST_OFFERED)
    return x


def take_step(g, weights):
    """Mostly from a recent value, which makes chains with forks and joins."""
    (move,) = g.random.choices(MOVES, weights)
    takers = [x for x in g.offered if move.takes(x)]
    require(takers)
    x = takers[-1 - int(g.random.expovariate(1.1)) % len(takers)]
    made = move.write(g, x)
    g.offered += [offer(g, y) for y in (made if isinstance(made, list) else [made])]


def write_graph(g, weights, steps):
    shape = first_shape(g)
    while count(shape) > 4 * g.capacity:  # several dynamic extents may each have grown
        shape = first_shape(g)
    if g.chance(0.3):
        g.offered.append(data(g, shape, g.choice(*INTEGERS, np.bool_), constant=0))
    if g.chance(0.15):
        g.offered.append(data(g, shape, g.style.floats, constant=0.7))
    g.offered.append(data(g, shape, g.style.floats, constant=0))
    while steps:
        first = len(g.nodes)
        with contextlib.suppress(Unfit):
            take_step(g, weights)
            steps -= 1
            continue
        del g.nodes[first:]


def choose_outputs(g):
    """Whatever nothing reads, and now and then something that is read as well."""
    read = {name for node in g.nodes for name in node.input}
    made = {name for node in g.nodes for name in node.output}
    offered = [x for x in dict.fromkeys(g.offered) if x.name in made]
    return [x for x in offered if x.name not in read or x is offered[-1] or g.chance(0.1)]


def draw_style(dice, always_changes):
    def weighted(*pairs):
        return dice.choices(*zip(*pairs, strict=True))[0]

    capacity = weighted((SMALL_CAPACITY, 85), (MIDDLE_CAPACITY, 10), (LARGE_CAPACITY, 5))
    runs = weighted(((1, False), 65), ((2, False), 10), ((2, True), 15), ((4, True), 10))
    runs = (6, True) if always_changes else runs
    floats = weighted(((False, np.float32), 6), ((True, np.float32), 3), ((False, np.float16), 1))
    extents = dice.sample(SMALL + EDGES[:14], weighted((0, 6), (1, 2), (2, 2)))
    return Style(capacity, *runs, *floats, extents)


def draw_weights(dice, style):
    """Most graphs keep to a few moves, which then meet far more often than they otherwise would."""
    share = dice.choice([1, 0.3, 0.1])
    favours_heavy = 3 * (style.capacity == LARGE_CAPACITY)
    return [
        (1 + favours_heavy * m.heavy) * (m.weight**0.5 if dice.random() < share else m.weight / 100)
        for m in MOVES
    ]


@np.errstate(all="ignore")
def generate(seed, steps=None):
    dice = random.Random(f"style {seed}")
    style = draw_style(dice, seed >= CHANGING)
    g = Graph(seed, style)
    longest = {
        SMALL_CAPACITY: 40 if dice.random() < 0.04 else 12,
        MIDDLE_CAPACITY: 7,
        LARGE_CAPACITY: 3,
    }
    write_graph(g, draw_weights(dice, style), steps or dice.randint(2, longest[style.capacity]))
    return Case(
        g.model(choose_outputs(g)),
        [{x.name: x.arrays[run] for x in g.inputs} for run in range(style.runs)],
        f16=style.f16,
        is_half=g.is_half,
        flags=dice.choices([0, PARAMETRIC, NO_SHARED_TILES], [8, 1, 1])[0],
        schedule_rank=dice.choice([0, 0, dice.randint(1, 12)]),
        sound=[x.name for x in g.offered],
    ).pruned()
