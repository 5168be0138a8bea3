"""Moves of element-wise operators. Each function is kept inside its domain, away from poles."""

import numpy as np

from .draws import ANY, INTEGERS, cast, data, move, number, partner, thinned, whole
from .graph import onnx_type
from .values import require

# fmt: off
ANYWHERE = [
    "Abs", "Asinh", "Atan", "Celu", "Cos", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish",
    "Identity", "LeakyRelu", "Mish", "Neg", "Relu", "Relu", "Selu", "Sigmoid", "Sin", "Softplus",
    "Softsign", "Swish", "Tanh",
]
# fmt: on
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]


def above(g, x, floor):
    return g.Add(g.Abs(x), number(x, floor)) if g.chance(0.7) else g.Max(x, number(x, floor))


def within(g, x, bound):
    return x if x.peak <= bound else g.Clip(x, number(x, -bound), number(x, bound))


def swapped(g, *operands):
    return operands if g.chance(0.6) else operands[::-1]


@move(8, rank=0, empty=True)
def activation(g, x):
    return g.node(g.choice(*ANYWHERE), x)


@move(3, rank=0, empty=True)
def partial_function(g, x):
    return g.choice(
        lambda: g.node(g.choice("Sqrt", "Log", "Reciprocal"), above(g, x, 0.5)),
        lambda: g.node(g.choice("Exp", "Exp", "Sinh", "Cosh"), within(g, x, 3)),
        lambda: g.node(g.choice("Asin", "Acos", "Atanh", "Tan"), within(g, x, 0.75)),
        lambda: g.Acosh(above(g, x, 1.5)),
        lambda: g.Pow(within(g, x, 8), g.choice(number(x, 2), number(x, 3), np.int64(2))),
        lambda: g.Pow(above(g, within(g, x, 4), 0.5), within(g, partner(g, x), 2)),
        lambda: g.Clip(x, g.choice(None, number(x, -0.5)), g.choice(None, number(x, 1.25))),
        lambda: g.PRelu(x, data(g, thinned(g, x.shape), x.dtype)),
        lambda: g.Mul(x, g.Sigmoid(x)),
    )()


@move(12, rank=0, empty=True)
def arithmetic(g, x):
    op, y = g.choice("Add", "Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"), partner(g, x)
    x, y = swapped(g, x, y)
    return g.node(op, x, above(g, y, 0.5) if op == "Div" else y)


@move(1.5, rank=0)
def many_operands(g, x):
    """More than a phone has bindings."""
    others = [data(g, thinned(g, x.shape), x.dtype) for _ in range(g.between(0, 5))]
    return g.node(g.choice("Sum", "Mean", "Max", "Min"), x, *others)


@move(1.5, rank=0, exact=True, empty=True)
def jump(g, x):
    op = g.choice("Floor", "Ceil", "Round", "Sign", "ThresholdedRelu", "Mod")
    return g.Mod(x, number(x, g.choice(0.75, -1.5)), fmod=1) if op == "Mod" else g.node(op, x)


@move(3, kinds="fiu", rank=0, exact=True, empty=True)
def compare(g, x):
    return g.node(g.choice(*COMPARISONS), *swapped(g, x, partner(g, x, exact=True)))


@move(1.5, rank=0)
def threshold(g, x):
    """Any value may be compared with a number that no element comes near."""
    ordered = np.sort(np.concatenate([array.ravel() for array in x.arrays]).astype(float))
    middle = ordered[len(ordered) // 10 : len(ordered) - len(ordered) // 10]
    require(len(middle) > 1)
    widest = np.diff(middle).argmax()
    bound = np.float16(middle[widest : widest + 2].mean())
    require(np.abs(ordered - bound).min() > (0.03 if g.is_half else 3e-4) * x.peak)
    return g.node(g.choice(*COMPARISONS[1:]), x, number(x, bound))


@move(3, kinds=ANY, rank=0, empty=True)
def where(g, x):
    other = data(g, thinned(g, x.shape), x.dtype)
    return g.Where(partner(g, x, np.bool_), *swapped(g, x, other))


@move(2, kinds="b", rank=0, empty=True)
def logic(g, x):
    op = g.choice("And", "Or", "Xor", "Equal", "Not", "Where", "Where")
    if op == "Where":
        return g.Where(
            x, partner(g, x, g.style.floats), data(g, thinned(g, x.shape), g.style.floats)
        )
    return g.Not(x) if op == "Not" else g.node(op, x, partner(g, x))


@move(4, kinds="iu", rank=0, empty=True)
def integer_arithmetic(g, x):
    """ONNX does not say what an overflow gives, so there is none."""
    op, y = g.choice("Add", "Sub", "Mul", "Max", "Min", "Div", "Mod", "Neg", "Abs"), partner(g, x)
    is_signed, top = x.dtype.kind == "i", np.iinfo(x.dtype).max
    require(max(x.peak, y.peak) < top / 2 or op in ("Max", "Min"))
    require(is_signed or op not in ("Sub", "Neg"))
    require(op != "Mul" or x.peak * y.peak < top / 2)
    if op in ("Neg", "Abs"):
        return g.node(g.choice(op, op, "Sign"), x)
    if op in ("Div", "Mod"):
        divisor = g.choice(1, 2, 3, 7, 16, 100) * g.choice(1, -1 if is_signed else 1)
        y = g.choice(number(x, divisor), g.BitwiseOr(y, number(x, 1)))
    # ONNX Runtime takes the C remainder of integers in float64.
    truncates = op == "Mod" and x.peak < 2**53 and g.chance(0.4)
    return g.node(op, x, y, **{"fmod": 1} if truncates else {})


@move(1.5, kinds="iu", rank=0, empty=True)
def bits(g, x):
    op = g.choice("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift")
    if op == "BitShift":
        require(x.dtype.kind == "u")
        distance = whole(g, thinned(g, x.shape), 0, 8 * x.dtype.itemsize - 1, x.dtype)
        return g.BitShift(x, distance, direction=g.choice("LEFT", "RIGHT"))
    return g.BitwiseNot(x) if op == "BitwiseNot" else g.node(op, x, partner(g, x))


@move(4, kinds=ANY, rank=0, empty=True)
def to_float(g, x):
    if x.dtype.kind in "iu" and x.peak > 100:
        x = g.Mod(x, number(x, 13))
    others = [np.float32, np.float16] if g.is_half else [np.float32] * 3 + [np.float64]
    dtype = g.choice(*others) if x.is_float else g.style.floats
    # ONNX Runtime 1.30 refuses a cast from float16 to itself between nodes that it widens.
    require(not x.dtype == dtype == np.float16)
    if g.chance(0.2):
        return g.CastLike(x, data(g, (1,), dtype))
    return g.Cast(x, to=onnx_type(dtype))


@move(2.5, kinds=ANY, rank=0, exact=True, empty=True)
def to_integer(g, x):
    """Integers wrap, as the specification says. A float must be in range."""
    dtype = np.dtype(g.choice(*INTEGERS, np.bool_))
    require(dtype != x.dtype)
    return cast(g, g.Abs(x) if x.is_float and dtype.kind == "u" else x, dtype)


@move(1, rank=1)
def fused_activation(g, x):
    """As ONNX Runtime's optimiser writes them."""
    op = g.choice("BiasGelu", "FastGelu", "QuickGelu")
    biases = [] if op == "QuickGelu" else [data(g, x.shape[-1:], x.dtype)]
    y = g.node(op, x, *biases, domain="com.microsoft")
    # Far below zero, float32 leaves only a few digits of 1 + erf(x).
    require(all(abs(run).max() > 0.01 for run in y.arrays if run.size))
    return y
