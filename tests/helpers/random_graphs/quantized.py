"""Moves with quantised weights, and with integer matmuls."""

import math

import ml_dtypes
import numpy as np

from .draws import axis_of, cast, data, drawn_indices, extent, move, number, positive, whole
from .matmuls import width
from .values import count, is_dynamic, replaced, require
from .windows import convolution_shape, picture


def codes(g, shape, dtype, constant=1.0):
    return whole(g, shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype, constant)


def dequantized(g, shape, x, k):
    """Weights with one scale, one for each channel, or one for each block."""
    require(not any(map(is_dynamic, shape)))
    file_type = g.choice(np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    axis, block = g.between(0, len(shape) - 1), g.choice(2, 16, 32, 48)
    scales, options = g.choice(
        ((), {}),
        ((shape[axis],), {"axis": axis}),
        (replaced(shape, axis, -(-shape[axis] // block)), {"axis": axis, "block_size": block}),
    )
    # ONNX Runtime takes one scale for the whole tensor's, whatever the attributes say.
    scales, options = (scales, options) if count(scales) > 1 else ((), {})
    low, high = ml_dtypes.iinfo(file_type).min, ml_dtypes.iinfo(file_type).max
    dtype, middle = np.int8 if low else np.uint8, (low + high + 1) // 2
    integers = whole(g, shape, low, high, dtype, 1)
    zeros = whole(g, scales, middle - 2, middle + 2, dtype, 1)
    integers.file_type = zeros.file_type = file_type
    scale = positive(g, scales, x.dtype, 4 / ((high - low) * math.sqrt(k)))
    return g.DequantizeLinear(
        integers, scale, zeros if middle or g.chance(0.5) else None, **options
    )


@move(2.5, heavy=True)
def quantized_linear(g, x):
    k, columns = x.shape[-1], width(g, x, x.shape[-1])
    require(not is_dynamic(k))
    if g.chance(0.3):
        return g.MatMul(x, g.Transpose(dequantized(g, (columns, k), x, k)))
    return g.MatMul(x, dequantized(g, (k, columns), x, k))


@move(1)
def quantized_convolution(g, x):
    x = picture(g, x)
    attributes, shape = convolution_shape(g, x)
    return g.Conv(x, dequantized(g, shape, x, count(shape[1:])), **attributes)


@move(0.7)
def quantized_embedding(g, x):
    rows = extent(g, 129)
    table = dequantized(g, (rows, x.shape[-1]), x, 1)
    return g.Add(x, g.Gather(table, drawn_indices(g, x.shape[:-1], rows)))


@move(2.5, heavy=True)
def matmul_n_bits(g, x):
    k, columns = x.shape[-1], width(g, x, x.shape[-1])
    require(not is_dynamic(k))
    bits, block = g.choice(4, 4, 8), g.choice(16, 32, 32, 64, 128)
    blocks = -(-k // block)
    packed = codes(g, (columns, blocks, block * bits // 8), np.uint8)
    scales = positive(g, (columns, blocks), x.dtype, 2 ** (1 - bits) / math.sqrt(k))
    zeros = codes(g, (columns, -(-blocks * bits // 8)), np.uint8) if g.chance(0.5) else None
    bias = data(g, (columns,), x.dtype, 1) if g.chance(0.3) else None
    sizes = {"K": k, "N": columns, "bits": bits, "block_size": block}
    return g.MatMulNBits(x, packed, scales, zeros, None, bias, domain="com.microsoft", **sizes)


def quantize(g, x, dtype):
    """By a power of two, so that the quotient is exact and its ties are real."""
    scale, zero = number(x, 2.0 ** g.between(-6, -1)), np.array(g.between(0, 127), dtype)
    return g.QuantizeLinear(x, scale, zero), scale, zero


@move(1.2, exact=True)
def quantize_and_back(g, x):
    if g.chance(0.6):
        integers, scale, zero = quantize(g, x, g.choice(np.int8, np.uint8))
        return g.choice(integers, g.DequantizeLinear(integers, scale, zero))
    axis = axis_of(g, x, fixed=True)
    scales = number(x, 2.0 ** g.rng.integers(-6, 0, x.shape[axis]))
    return g.QuantizeLinear(x, scales, codes(g, scales.shape, np.int8), axis=axis)


@move(1.5, exact=True, heavy=True)
def integer_matmul(g, x):
    """Both operands are unsigned: without VNNI, ONNX Runtime saturates sums of mixed signs."""
    convolves = g.chance(0.4)
    integers, _, zero = quantize(g, picture(g, x) if convolves else x, np.uint8)
    zeros = zero, codes(g, (), np.uint8)
    if convolves:
        attributes, shape = convolution_shape(g, integers)
        require(count(shape[1:]) < 2**15)
        sums = g.ConvInteger(integers, codes(g, shape, np.uint8), *zeros, **attributes)
    else:
        shape = x.shape[-1], width(g, x, x.shape[-1])
        require(count(shape[:1]) < 2**15)
        sums = g.MatMulInteger(integers, codes(g, shape, np.uint8, 0.8), *zeros)
    return sums if g.chance(0.5) else cast(g, g.Mod(sums, np.int32(7)), g.style.floats)
