"""What the tests of graph.h share: seeded data, samples, and references written in NumPy."""

import random
import typing
import zlib

import checkout  # noqa: F401
import ingot
import numpy as np
from ingot._operators import Activation, Operators, Use
from numpy.lib.stride_tricks import sliding_window_view
from support import FULL, assert_agrees, open_device, settings

FLOATS = [np.float32, np.float16]
NCHW, NHWC = "nchw", "nhwc"
ACTIVATIONS = list(typing.get_args(Activation))


class Describer(Operators):
    """Its methods describe an operator, for `FedGraph.apply` to add later."""

    def _apply(self, request):
        return request

    def unchecked(self, name, *arguments, **options):
        """The ingot_op_ call of this name, with arguments that the package would not let by."""
        uses = (Use(x) if x is None or isinstance(x, ingot.Value) else x for x in arguments)
        return self._op(name, *uses, **options)


op = Describer()


class FedGraph(ingot.Graph):
    """It remembers the arrays that its inputs were declared with, so that it can run on them."""

    def __init__(self, settings, one_kernel):
        self._create(settings, one_kernel)
        self.feeds = []

    def feed(self, array, name=None):
        value = self.input(name, array.shape, array.dtype)
        self.feeds.append(array)
        return value

    def apply(self, operator):
        return self._apply(operator)

    def check_support(self, operator):
        """As `supports`, but a no raises, so that its kind of error can be seen."""
        self._ask("support", operator, self._resolve(operator.arguments))

    def check_fusion(self, operator):
        """The same for `fuses`."""
        self._ask("fusion", operator, self._resolve(operator.arguments))

    def runner(self, *outputs):
        for value in outputs:
            self.output(value)
        return self.compile().runner()


def graph_on(target, flags=0, f16=False, one_kernel=False):
    device = open_device(target.device, target.limits)
    return FedGraph(settings(device, f16, target.flags | flags), one_kernel)


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(dtype)


def sample(target, cases, on_gpu, on_cpu=None):
    """All the cases under `make test-full`; else a few, which differ from target to target."""
    cases = list(cases)
    count = on_gpu if target.device != "cpu" else on_cpu or len(cases)
    seed = zlib.crc32(repr(target).encode())
    return cases if FULL else random.Random(seed).sample(cases, min(count, len(cases)))


def check(graph, *pairs, f16=False):
    """Checks each (value, expected) pair, and its inferred type and shape. Gives the runner."""
    runner = graph.runner(*(value for value, _ in pairs))
    for actual, (value, expected) in zip(runner.run(graph.feeds), pairs, strict=True):
        assert (value.dtype, value.shape) == (actual.dtype, actual.shape)
        assert_agrees(actual, np.asarray(expected).astype(actual.dtype), f16)
    return runner


def wide(array):
    return array.astype(np.float64)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def windows(x, size, strides=(1, 1), dilations=(1, 1), padding=(0, 0, 0, 0), fill=0.0):
    """Of an NHWC image, as [N, H, W, C, window height, window width]."""
    x = np.pad(wide(x), [(0, 0), padding[::2], padding[1::2], (0, 0)], constant_values=fill)
    spans = [(side - 1) * step + 1 for side, step in zip(size, dilations, strict=True)]
    view = sliding_window_view(x, spans, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def convolve(x, weights, **window):
    patches = windows(x, weights.shape[1:3], **window)
    return np.einsum("nyxchw,fhwc->nyxf", patches, wide(weights))


def convolve_depthwise(x, weights, **window):
    spread = np.repeat(x, weights.shape[3] // x.shape[3], axis=3)
    patches = windows(spread, weights.shape[1:3], **window)
    return np.einsum("nyxchw,hwc->nyxc", patches, wide(weights[0]))


def channels_first(x):
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))
