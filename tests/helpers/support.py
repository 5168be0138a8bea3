"""What the tests share: targets to run on, a way to write models, and comparisons."""

import dataclasses
import functools
import os

import checkout  # noqa: F401
import ingot
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from ingot import _core, _model
from ingot._model import PARAMETRIC, POISON, Settings
from onnx import helper, numpy_helper

FULL = os.environ.get("INGOT_FULL") == "1"
TOLERANCE = {False: 1e-4, True: 1e-2}  # relative L2 error, by whether the precision is f16
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.bool_]
DTYPES += [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def seeds(sample, full):
    """A short seeded sample of a long suite, or all of it under `make test-full`."""
    return range(full if FULL else sample)


def new_device(name, limits=None, **options):
    """One that nothing else has used, with no disk cache unless one is named."""
    return ingot.Device._open_unshared(name, limits=limits, **options)


@functools.cache
def open_device(name, limits=None):
    return new_device(name, limits)


def read(source, **options):
    """Loads a model without compiling it. The source may be an onnx.ModelProto too."""
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    return source if isinstance(source, _core.Handle) else _model.read(source, **options)


def settings(device, f16=False, flags=0, schedule_rank=0):
    """Scratch memory is always poisoned."""
    precision = "f16" if f16 else "model"
    return Settings(device, precision, flags=flags | POISON, schedule_rank=schedule_rank)


def load(source, device, f16=False, flags=0, schedule_rank=0):
    """As `ingot.load`, for anything that `read` takes or gives."""
    return ingot.Model(read(source), settings(device, f16, flags, schedule_rank))


@dataclasses.dataclass(frozen=True)
class Target:
    """A device, and how models are compiled for it."""

    device: str
    limits: str | None = None
    flags: int = 0
    schedule_rank: int = 0

    def but(self, flags):
        return dataclasses.replace(self, flags=self.flags | flags)

    def load(self, model, f16=False):
        device = open_device(self.device, self.limits)
        return load(model, device, f16, self.flags, self.schedule_rank)

    def runner(self, model, f16=False):
        return self.load(model, f16).runner()

    def run(self, model, inputs, f16=False):
        return self.runner(model, f16).run(inputs)


TARGETS = {
    "cpu": Target("cpu"),
    "vulkan": Target("vulkan"),
    "phone": Target("vulkan", limits="phone"),
    "parametric": Target("vulkan", flags=PARAMETRIC),
    "opencl": Target("opencl"),
    "metal": Target("metal"),
    "cuda": Target("cuda"),
    "cuda-sm80": Target("cuda", limits="cuda-sm80"),
    "cuda-sm75": Target("cuda", limits="cuda-sm75"),
}
CPU = TARGETS["cpu"]
# Vulkan, with the schedules of other GPUs. Only INGOT_TARGETS gives these to every test.
FAMILIES = {
    name: Target("vulkan", limits=name)
    for name in ["amd-rdna3", "intel-xe", "intel-xe2", "adreno", "mali"]
}
ALL_TARGETS = TARGETS | FAMILIES


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


class Net:
    """Writes an ONNX model: `net.Add(net.input(x), np.float32(1))` adds a node, returns its output.

    An operand is a name, an array (which becomes an initializer) or None (an omitted input).
    """

    def __init__(self, opset=21):
        self.opset = opset
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}

    def input(self, array, shape=None):
        array, name = np.asarray(array), f"x{len(self.inputs)}"
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = array.shape if shape is None else shape
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.feeds[name] = array
        return name

    def operand(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        name = f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, op, *operands, outputs=1, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        results = [f"{name}_{i}" for i in range(outputs)]
        inputs = [self.operand(value) for value in operands]
        self.nodes.append(helper.make_node(op, inputs, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def model(self, *outputs):
        """The outputs' types come from ONNX's own inference."""
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        others = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(d, 1) for d in others)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


def reference_session(model):
    """ONNX Runtime, with its own rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def reference(model, feeds):
    return reference_session(model).run(None, feeds)


def assert_agrees(actual, expected, f16=False):
    """Integers, NaNs and infinities must be equal, and other floats within the tolerance."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCE[f16 or actual.dtype.itemsize == 2]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    error, size = (np.linalg.norm(x) for x in (actual[finite] - expected[finite], expected[finite]))
    assert error <= tolerance * size, f"relative L2 error {error / max(size, 1e-300):.3g}"


def refusal(kind, action, *args, **options):
    """The message of a call that must raise this kind of error."""
    with pytest.raises(ingot.Error) as caught:
        action(*args, **options)
    assert isinstance(caught.value, kind), caught.value
    return str(caught.value)


def check(target, net, *outputs, f16=False):
    """Runs the net on the target and on ONNX Runtime, compares, and returns the runner."""
    model = net.model(*outputs)
    runner = target.runner(model, f16)
    for actual, expected in zip(runner.run(net.feeds), reference(model, net.feeds), strict=True):
        assert_agrees(actual, expected, f16)
    return runner
