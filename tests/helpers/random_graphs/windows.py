"""Moves over pictures of 1 to 3 dimensions: convolutions, pooling and resizing."""

import math

import numpy as np

from .draws import data, extent, move, weights, with_rank
from .matmuls import MOST_WORK
from .reductions import far_from_one
from .values import count, is_dynamic, least, require


def picture(g, x):
    """[batch, channels, ...], with a fixed number of channels."""
    x = with_rank(g, x, x.rank if 3 <= x.rank <= 5 and g.chance(0.8) else g.choice(3, 4, 4, 5))
    require(not is_dynamic(x.shape[1]))
    return x


def window(g, x, dilates=True):
    """Attributes of a window that fits at least once, and always covers an element."""
    axes = []
    for length in map(least, x.shape[2:]):
        side = g.choice(1, 2, 3, 3, 3, 5, 7) if x.rank < 5 else g.between(1, 3)
        dilation = g.choice(1, 1, 1, 2, 3) if dilates and length > 2 else 1
        pads = [g.choice(0, side // 2, side // 2, g.between(0, side - 1)) for _ in range(2)]
        if (side - 1) * dilation >= length + sum(pads):
            side, pads = 1, [0, 0]
        axes.append((side, g.choice(1, 1, 1, 2, 2, 3), dilation, *pads))
    sides, strides, dilations, before, after = zip(*axes, strict=True)
    attributes = {"kernel_shape": sides, "strides": strides, "pads": before + after}
    return attributes | {"dilations": dilations} if max(dilations) > 1 else attributes


def grouping(g, x, taps):
    """The number of groups, and of output channels in each."""
    channels = x.shape[1]
    divisors = [n for n in range(1, 9) if channels % n == 0]
    groups = g.choice(1, 1, 1, channels, g.choice(*divisors))
    limit = min(g.capacity * channels // count(x.shape) // groups, MOST_WORK // (x.size * taps))
    return groups, g.choice(1, 1, 2) if groups == channels > 1 else extent(g, limit)


def convolution_shape(g, x):
    """Its attributes, and the shape of its weights."""
    attributes = window(g, x)
    sides = attributes["kernel_shape"]
    groups, outputs = grouping(g, x, math.prod(sides))
    return attributes | {"group": groups}, (groups * outputs, x.shape[1] // groups, *sides)


@move(7, heavy=True)
def convolve(g, x):
    x = picture(g, x)
    attributes, shape = convolution_shape(g, x)
    # ONNX Runtime refuses automatic padding with dilations.
    if "dilations" not in attributes and g.chance(0.15):
        del attributes["pads"]
        attributes["auto_pad"] = g.choice("SAME_UPPER", "SAME_LOWER")
    bias = data(g, shape[:1], x.dtype, 0.9) if g.chance(0.6) else None
    return g.Conv(x, weights(g, shape, x, count(shape[1:])), bias, **attributes)


@move(2.5)
def convolve_transposed(g, x):
    x = picture(g, x)
    attributes = window(g, x)
    sides, strides, pads = (attributes[name] for name in ("kernel_shape", "strides", "pads"))
    require(x.size * math.prod(strides) <= 4 * g.capacity)
    attributes["pads"] = [min(n, (side - 1) // 2) for n, side in zip(pads, sides * 2, strict=True)]
    attributes["output_padding"] = [g.between(0, stride - 1) for stride in strides]
    groups, outputs = grouping(g, x, math.prod(sides) * math.prod(strides))
    outputs = max(outputs // math.prod(strides), 1)
    kernel = weights(g, (x.shape[1], outputs, *sides), x, x.shape[1] // groups * math.prod(sides))
    bias = data(g, (groups * outputs,), x.dtype, 0.9) if g.chance(0.6) else None
    return g.ConvTranspose(x, kernel, bias, group=groups, **attributes)


@move(4)
def pool(g, x):
    x, op = picture(g, x), g.choice("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    x = far_from_one(g, x)
    if g.chance(0.15):
        return g.node(g.choice("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), x)
    attributes = window(g, x) | {"ceil_mode": int(g.chance(0.25))}
    if op == "AveragePool":
        attributes["count_include_pad"] = g.between(0, 1)
    if op == "MaxPool" and x.is_exact and g.chance(0.4):
        return g.MaxPool(x, outputs=2, **attributes)
    return g.node(op, x, **attributes)


@move(2.5)
def resize(g, x):
    """Scales are powers of two where a coordinate is rounded, so that it is computed exactly."""
    x, mode = picture(g, x), g.choice("nearest", "nearest", "linear", "linear", "cubic")
    # ONNX Runtime interpolates only two or three axes, and cubically only two.
    x = x if mode == "nearest" or (mode, x.rank) == ("linear", 5) else with_rank(g, x, 4)
    require(max(count([n]) for n in x.shape[2:]) <= 64 or mode == "nearest")
    options = {"mode": mode}
    transforms = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
    if mode == "nearest":
        options["nearest_mode"] = g.choice(
            "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
        )
    elif g.chance(0.5):
        sizes = [g.between(2, 2 * least(n) + 1) for n in x.shape[2:]]
        options["coordinate_transformation_mode"] = g.choice(*transforms, "align_corners")
        options["exclude_outside"] = int(mode == "cubic" and g.chance(0.3))
        return g.Resize(x, None, None, g.integers(*sizes), axes=range(2, x.rank), **options)
    scales = [g.choice(1, 2, 2, 4, 0.5 if least(n) > 3 else 1) for n in x.shape[2:]]
    require(x.size * math.prod(scales) <= 2 * g.capacity)
    options["coordinate_transformation_mode"] = g.choice(*transforms)
    return g.Resize(x, None, np.float32([1, 1, *scales]), **options)


@move(0.7)
def sample(g, x):
    x = with_rank(g, x, 4)
    require(count(x.shape[2:]) <= 64)
    side = extent(g, math.isqrt(g.capacity // count(x.shape[:2])))
    grid = data(g, (x.shape[0], side, extent(g, side), 2), x.dtype, scale=0.7, quarters=0)
    padding = g.choice("zeros", "border", "reflection")
    return g.GridSample(x, grid, padding_mode=padding, align_corners=g.between(0, 1))


@move(0.5)
def fold_columns(g, x):
    """Col2Im, with a row of windows."""
    x = with_rank(g, x, 3)
    require(not any(map(is_dynamic, x.shape[1:])))
    side = g.choice(*(n for n in range(1, 5) if x.shape[1] % n == 0))
    stride, dilation = g.between(1, 3), g.between(1, 2)
    length = (x.shape[2] - 1) * stride + (side - 1) * dilation + 1
    shapes = np.array([1, length]), np.array([1, side])
    return g.Col2Im(x, *shapes, strides=[1, stride], dilations=[1, dilation])
