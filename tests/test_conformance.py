"""The node tests that the onnx package installs, at their own tolerances.

A test runs if the manual lists its operators and it uses only tensors of supported types.
"""

import functools
import json
import random
from pathlib import Path

import binding
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_manual import OLDEST_OPSET, listed_operators
from support import FULL, TARGETS

SUITE = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
TYPES = {helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in binding.TYPES[1:]}
OPERATORS = listed_operators()
SAMPLE = 12

RANDOM = "Dropout in training mode draws random numbers"
NOISE = "the expected output has rounding noise of 2e-7 where the answer is 0, and 1e-7 is allowed"
FRACTIONAL = (
    "the expected output aligns with a fractional length; the specification's formula, ONNX"
    " Runtime and PyTorch use the whole number"
)
KNOWN_FAILURES = {
    "test_dft_inverse": NOISE,
    "test_dft_inverse_opset19": NOISE,
    "test_resize_downsample_scales_cubic_align_corners": FRACTIONAL,
    "test_resize_downsample_scales_linear_align_corners": FRACTIONAL,
    "test_training_dropout": RANDOM,
    "test_training_dropout_default": RANDOM,
    "test_training_dropout_default_mask": RANDOM,
    "test_training_dropout_mask": RANDOM,
}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_in_scope(model):
    opset = max((entry.version for entry in model.opset_import if not entry.domain), default=0)
    values = [*model.graph.input, *model.graph.output]
    return all(value.type.tensor_type.elem_type in TYPES for value in values) and all(
        not node.domain and OPERATORS.get(node.op_type, 1000) <= max(opset, OLDEST_OPSET)
        for node in nodes_of(model.graph)
    )


@functools.cache
def cases():
    folders = sorted(SUITE.iterdir())
    return [folder.name for folder in folders if is_in_scope(onnx.load(folder / "model.onnx"))]


def read_tensors(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    paths = [folder / f"{kind}_{i}.pb" for i in range(count)]
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def run_case(target, name):
    settings = SUITE / name / "data.json"
    settings = json.loads(settings.read_text()) if settings.exists() else {}
    runner = target.runner(SUITE / name / "model.onnx")
    for folder in (SUITE / name).glob("test_data_set_*"):
        outputs = runner.run(read_tensors(folder, "input"))
        for actual, expected in zip(outputs, read_tensors(folder, "output"), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            relative = settings.get("rtol", 1e-3)
            if expected.dtype.name == "bfloat16":  # the suite's runner allows it two last places
                actual, expected = actual.astype(np.float32), expected.astype(np.float32)
                relative = max(relative, 2**-6)
            np.testing.assert_allclose(actual, expected, relative, settings.get("atol", 1e-7))


def marked(names):
    for name in names:
        reason = KNOWN_FAILURES.get(name)
        yield pytest.param(
            name, marks=[pytest.mark.xfail(reason=reason, strict=True)] * bool(reason)
        )


@pytest.mark.parametrize("name", list(marked(cases())))
def test_on_the_cpu(name):
    run_case(TARGETS["cpu"], name)


SAMPLED = sorted(random.Random(0).sample(cases(), 10 * SAMPLE if FULL else SAMPLE))
REST = sorted(set(cases()) - set(SAMPLED))


@pytest.mark.parametrize("name", list(marked(SAMPLED)))
def test_a_sample_on_each_gpu_target(gpu, name):
    run_case(gpu, name)


@pytest.mark.skipif(not FULL, reason="make test-full runs them")
@pytest.mark.parametrize("name", list(marked(REST)) if FULL else ["all"])
@pytest.mark.parametrize("device", ["vulkan", "opencl"])
def test_the_rest_on_each_kind_of_gpu(device, name):
    run_case(TARGETS[device], name)


def test_the_known_failures_are_tests_that_run():
    assert set(KNOWN_FAILURES) <= set(cases())
