"""Small networks that together use every kernel generator. Each writes itself into a Net."""

import numpy as np
from onnx import TensorProto


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def integers(*values):
    return np.array(values, np.int64)


def convolutions(net):
    x = net.Relu(net.Conv(net.input(floats(1, 3, 20, 20)), floats(32, 3, 3, 3), pads=[1] * 4))
    y = net.Conv(x, floats(32, 1, 3, 3), floats(32), group=32, pads=[1] * 4)
    x = net.MaxPool(net.Add(x, net.Conv(y, floats(32, 32, 1, 1))), kernel_shape=[2, 2])
    return [net.Gemm(net.Flatten(net.GlobalAveragePool(x)), floats(10, 32), transB=1)]


def encoder_layer(net):
    x = net.Gather(floats(50, 64), net.input(np.arange(24).reshape(1, 24)))
    q, k, v = (
        net.Transpose(
            net.Reshape(net.MatMul(x, floats(64, 64) + i), integers(1, 24, 2, 32)), perm=p
        )
        for i, p in enumerate([(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
    )
    scores = net.Add(net.MatMul(q, k), net.input(floats(1, 1, 1, 24)))
    heads = net.Transpose(net.MatMul(net.Softmax(scores), v), perm=(0, 2, 1, 3))
    x = net.Add(x, net.Reshape(heads, integers(1, 24, 64)))
    return [net.Gelu(net.LayerNormalization(x, floats(64), floats(64)))]


def matmuls(net):
    shapes = [(33, 17, 9), (1, 512, 40), (16, 4096, 16)]
    return [net.MatMul(net.input(floats(m, k)), net.input(floats(k, n))) for m, k, n in shapes]


def quantized_layers(net):
    scale = np.float32(0.125)  # a power of two, so that ties round the same way everywhere

    def real(steps):
        return net.DequantizeLinear(steps, scale)

    def convolve(x, *shape, **attributes):
        weights = real((40 * floats(*shape)).clip(-127, 127).astype(np.int8))
        return net.QuantizeLinear(net.Conv(real(x), weights, **attributes), scale)

    x = convolve(net.QuantizeLinear(net.input(floats(1, 3, 20, 20)), scale), 32, 3, 3, 3)
    return [convolve(convolve(x, 32, 1, 3, 3, group=32, pads=[1] * 4), 32, 32, 1, 1)]


def reductions(net):
    x = net.input(floats(5, 700))
    return [net.ArgMax(x, axis=1), net.ReduceMax(x, integers(0)), net.LogSoftmax(x)]


def other_types(net):
    x, n = net.input(floats(7, 3)), net.input(integers(3, -5, 2**40))
    kinds = [TensorProto.FLOAT16, TensorProto.INT8, TensorProto.INT16, TensorProto.BOOL]
    casts = [net.Cast(x, to=kind) for kind in kinds]
    return [*casts, net.Div(net.Mul(n, n), n), net.Pow(net.Sin(x), x)]


def many_inputs(net):
    return [net.Concat(*(net.input(floats(2, i + 1)) for i in range(40)), axis=1)]


def scatters(net):
    x, rows = net.input(floats(9, 6)), net.input(np.arange(140).reshape(-1, 1) % 7)
    updates = net.input(floats(140, 6))
    x = net.ScatterND(net.Tanh(x), rows, updates)
    return [net.ScatterND(x, rows, updates, reduction="add")]


def scans_and_sorts(net):
    x = net.input(np.random.default_rng(0).integers(-(2**40), 2**40, (2, 90)))
    return [*(net.CumSum(x, np.int64(i)) for i in range(2)), *net.TopK(x, integers(60), outputs=2)]


NETS = [convolutions, encoder_layer, matmuls, reductions, other_types, many_inputs]
NETS += [quantized_layers, scatters, scans_and_sorts]


def attend(q, k, v, bias):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v
