"""Networks of real sizes, whose schedules ask for many registers. Each writes itself into a Net."""

import numpy as np
from kernel_nets import floats, integers


def weights(*shape):
    return floats(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def convolve(net, x, inputs, outputs, side, stride=1):
    kernel = weights(outputs, inputs, side, side)
    return net.Conv(x, kernel, floats(outputs), strides=[stride] * 2, pads=[side // 2] * 4)


def resnet18(net):
    """With its batch norms folded, as PyTorch exports it."""
    x = net.Relu(convolve(net, net.input(floats(1, 3, 224, 224)), 3, 64, 7, 2))
    x, width = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for channels in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = channels // width
        y = net.Relu(convolve(net, x, width, channels, 3, stride))
        x = x if stride == 1 else convolve(net, x, width, channels, 1, stride)
        x, width = net.Relu(net.Add(x, convolve(net, y, channels, channels, 3))), channels
    return [net.Gemm(net.Flatten(net.GlobalAveragePool(x)), weights(1000, 512), transB=1)]


def attend(net, queries, keys, heads=12, size=64):
    q, k, v = (net.input(floats(heads, length, size) / 2) for length in (queries, keys, keys))
    return net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=(0, 2, 1)))), v)


def heavy_layers(net):
    """One of each kind that holds much in registers."""
    x = net.Reshape(net.Transpose(attend(net, 197, 197), perm=(1, 0, 2)), integers(197, 768))
    x = net.Gelu(net.Gemm(x, weights(768, 768), floats(768), transB=1))
    image = net.Relu(convolve(net, net.input(floats(1, 64, 56, 56)), 64, 64, 3))
    vector = net.Gemm(net.input(floats(1, 1280)), weights(1000, 1280), transB=1)
    return [net.LayerNormalization(x, floats(768), floats(768)), image, vector, attend(net, 1, 512)]


def other_layers(net):
    """Those whose registers depend on more than a tile's size."""
    x = net.input(floats(1, 64, 112, 112))
    x = net.MaxPool(convolve(net, x, 64, 64, 1), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Conv(x, weights(64, 1, 7, 7), group=64, pads=[3] * 4)
    scale, steps = np.float32(0.1), (40 * floats(64, 64, 3, 3)).clip(-127, 127).astype(np.int8)
    x = net.DequantizeLinear(net.QuantizeLinear(x, scale), scale)
    x = net.Conv(x, net.DequantizeLinear(steps, scale), pads=[1] * 4)
    return [net.QuantizeLinear(x, scale), attend(net, 256, 256, heads=8, size=128)]
