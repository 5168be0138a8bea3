"""The table of cases, and what they all use."""

import numpy as np
from tflite_files import TYPES, File

CASES = {}
SAME, VALID, RELU, RELU6, TANH = 0, 1, 1, 3, 4
INT32, INT64 = TYPES.index("int32"), TYPES.index("int64")
f32, i32 = np.float32, np.int32


def case(build):
    def make():
        file = File()
        build(file.main)
        return file

    CASES[build.__name__] = make
    return make


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, f32)


def assert_results(graph, run):
    """`run` takes a list of inputs and gives one of outputs. Quantised ones may be a step off."""
    for is_later in False, True:
        results = run([t.later if is_later else t.value for t in graph.inputs])
        for t, actual in zip(graph.outputs or graph.results, results, strict=True):
            expected, name = t.later if is_later else t.value, t.fields[3]
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
            rtol, atol = (1e-5, 1e-5) if actual.dtype.kind == "f" else (0, int(t.is_quantized))
            wide = (x.astype(np.float64) for x in (actual, expected))
            np.testing.assert_allclose(*wide, rtol, atol, err_msg=name)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
