"""Moves of matmuls."""

from .draws import data, earlier, extent, move, shaped, thinned, varying, weights, with_rank
from .values import count, most, require

MOST_WORK = 1 << 24


def width(g, x, k):
    """For a matmul that turns each `k` elements of x into this many."""
    rows = max(count(x.shape) // max(most(k), 1), 1)
    return extent(
        g, min(g.capacity // rows, 4 * g.capacity // max(most(k), 1), MOST_WORK // (x.size or 1))
    )


def project(g, x, columns):
    y = g.MatMul(x, weights(g, (x.shape[-1], columns), x, x.shape[-1]))
    return g.Add(y, data(g, (columns,), x.dtype, 0.9)) if g.chance(0.6) else y


@move(6, heavy=True)
def linear(g, x):
    return project(g, x, width(g, x, x.shape[-1]))


@move(2, heavy=True)
def siblings(g, x):
    """Layers with one input, which are planned as one matmul."""
    columns = width(g, x, x.shape[-1])
    if g.chance(0.4):
        gate = project(g, x, columns)
        return g.Mul(g.Mul(gate, g.Sigmoid(gate)), project(g, x, columns))
    return [project(g, x, g.choice(columns, extent(g, columns))) for _ in range(g.between(2, 3))]


@move(4, empty=True, heavy=True)
def matmul(g, x):
    """Batches that broadcast, vectors on either side, and operands that are both computed."""
    if g.chance(0.15):
        vector = weights(g, x.shape[-1:], x, x.shape[-1])
        return g.MatMul(x, vector)
    require(x.rank >= 2)
    *batch, rows, k = x.shape
    if g.chance(0.3):
        shape = (*thinned(g, tuple(batch)), width(g, x, rows), rows)
        return g.MatMul(weights(g, g.choice(shape, shape, (rows,)), x, rows), x)
    other = earlier(
        g, lambda y: (y.dtype, y.shape[:-2], y.shape[-1:]) == (x.dtype, x.shape[:-2], (k,))
    )
    if other and other.rank == x.rank and g.chance(0.5):
        require(count([*batch, rows, other.shape[-2]]) <= g.capacity)
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        return g.MatMul(x, g.Transpose(other, perm=order))
    shape = (*thinned(g, tuple(batch)), k, varying(g, width(g, x, k)))
    return g.MatMul(x, shaped(g, shape, x.dtype))


@move(0.5, kinds="i")
def integer_matmul(g, x):
    other = data(g, (x.shape[-1], width(g, x, x.shape[-1])), x.dtype)
    require(x.peak * other.peak * most(x.shape[-1]) < 2 ** (8 * x.dtype.itemsize - 1))
    return g.MatMul(x, other)


@move(2, heavy=True)
def gemm(g, x):
    x, flips_a, flips_b = with_rank(g, x, 2), g.chance(0.3), g.chance(0.5)
    rows, k = x.shape[::-1] if flips_a else x.shape
    columns = width(g, x, k)
    other = weights(g, (columns, k) if flips_b else (k, columns), x, k)
    bias = data(g, thinned(g, (rows, columns)), x.dtype) if g.chance(0.7) else None
    scales = {name: g.choice(1.0, 1.0, -0.5, 1.75) for name in ("alpha", "beta")}
    return g.Gemm(x, other, bias, transA=int(flips_a), transB=int(flips_b), **scales)


@move(2.5, heavy=True)
def einsum(g, x):
    extents = dict(zip("abcdef", x.shape, strict=False))
    terms, operands = ["".join(extents)], [x]
    for letter in "yz"[: g.choice(0, 1, 1, 1, 1, 2)]:
        shared = [name for name in extents if g.chance(0.5)]
        extents[letter] = extent(g, min(33, 8 * g.capacity // count(extents.values())))
        term = g.random.sample([*shared, letter], len(shared) + 1)
        terms.append("".join(term))
        operands.append(shaped(g, tuple(extents[name] for name in term), x.dtype))
    kept = [name for name in extents if g.chance(0.65)]
    result = "".join(g.random.sample(kept, len(kept)))
    return g.Einsum(*operands, equation=f"{','.join(terms)}->{result}")
