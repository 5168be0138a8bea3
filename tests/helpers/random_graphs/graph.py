"""Writes a graph node by node, and has ONNX Runtime evaluate each node as it is added."""

import dataclasses
import functools
import itertools
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from support import reference_session

from .values import PERTURBATIONS, Unfit, Value, is_dynamic, norm, require

OPSETS = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
LARGEST = 30_000  # float16 ends at 65,504
LONG_SUM, MOST_DRIFT = 10_000, 1e-5

# These never round: they move, choose or jump.
# fmt: off
KEEP_BITS = {
    "Abs", "Ceil", "CenterCropPad", "Clip", "Compress", "Concat", "ConstantOfShape", "DepthToSpace",
    "Expand", "EyeLike", "Flatten", "Floor", "Gather", "GatherElements", "GatherND",
    "GlobalMaxPool", "Hardmax", "Identity", "Max", "MaxPool", "Min", "Mod", "Neg", "OneHot", "Pad",
    "ReduceMax", "ReduceMin", "Relu", "Reshape", "ReverseSequence", "Round", "ScatterElements",
    "ScatterND", "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze", "TensorScatter",
    "ThresholdedRelu", "Tile", "TopK", "Transpose", "Trilu", "Unique", "Unsqueeze", "Where",
}
# These do not round small multiples of a quarter, in whatever order they add.
KEEP_QUARTERS = {
    "Add", "Cast", "CastLike", "Conv", "ConvTranspose", "CumSum", "MatMul", "Mul", "ReduceSum",
    "Sub", "Sum",
}
# fmt: on


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def describe(name, dtype, shape):
    return helper.make_tensor_value_info(name, onnx_type(dtype), shape)


def make_model(nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=OPSETS, ir_version=11)


def names_read(node):
    """With those that its subgraphs take from outside, and some of their own."""
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from names_read(inner)


@functools.lru_cache(512)
def node_session(serialized, types):
    """None if ONNX does not allow these types, or ONNX Runtime has no kernel for them."""
    node = onnx.NodeProto.FromString(serialized)
    inputs = [describe(*port) for port in types]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    try:
        return reference_session(make_model([node], inputs, outputs))
    except errors.NotImplemented:
        return None
    except errors.InvalidGraph as error:
        if "Type Error" not in str(error):
            raise
        return None


@dataclasses.dataclass(frozen=True)
class Style:
    """What holds for a whole graph."""

    capacity: int  # about the most elements in a tensor
    runs: int
    has_dynamic_shapes: bool
    f16: bool  # the precision that it will be compiled with
    floats: type  # of its inputs
    extents: list  # if not empty, nearly all come from here, so that shapes coincide


class Graph:
    """`g.Add(x, y)` adds a node and returns its Value. An array as an operand is a setting."""

    def __init__(self, seed, style):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.style, self.runs, self.capacity = style, style.runs, style.capacity
        self.is_half = style.f16 or style.floats == np.float16
        self.nodes, self.inputs, self.constants, self.values = [], [], [], {}
        self.offered = []  # the values that later steps may take
        self.numbers = itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, *options):
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def add(self, stem, arrays, perturbed=None, is_setting=False):
        value = Value(f"{stem}{next(self.numbers)}", arrays, perturbed, is_setting)
        self.values[value.name] = value
        return value

    def source(self, arrays, is_constant, is_setting=False):
        arrays = [np.asarray(array) for array in arrays]
        rounds = self.is_half and arrays[0].dtype.kind == "f" and not is_setting
        rounds = rounds and any((x.astype(np.float16) != x).any() for x in arrays)
        perturbed = [arrays] * PERTURBATIONS if rounds else None
        value = self.add("w" if is_constant else "x", arrays, perturbed, is_setting)
        (self.constants if is_constant else self.inputs).append(value)
        return value

    def constant(self, array):
        return self.source([array] * self.runs, is_constant=True)

    def setting(self, array):
        return self.source([array] * self.runs, is_constant=True, is_setting=True)

    def integers(self, *numbers):
        """Axes, bounds or extents. Now and then they are an input, which the host must read."""
        return self.source([np.array(numbers, np.int64)] * self.runs, not self.chance(0.02))

    def node(self, op, *operands, outputs=1, captured=(), **attributes):
        """`captured` are the values that its subgraphs take from outside."""
        operands = [x if x is None or isinstance(x, Value) else self.setting(x) for x in operands]
        # Names that do not depend on the graph let most nodes share a session.
        slots = [f"in{i}" if x else "" for i, x in enumerate(operands)]
        node = helper.make_node(op, slots, [f"out{i}" for i in range(outputs)], **attributes)
        feeds = {slot: x for slot, x in zip(slots, operands, strict=True) if x}
        feeds |= {x.name: x for x in captured}
        adds_up = attributes.get("reduction") in ("add", "mul")
        results = self.evaluate(node, feeds, op in KEEP_BITS and not adds_up)
        return self.append(node, operands, results)

    def append(self, node, operands, results):
        node.input[:] = [x.name if x else "" for x in operands]
        node.output[:] = [x.name for x in results]
        node.name = results[0].name
        self.nodes.append(node)
        return results[0] if len(results) == 1 else results

    def evaluate(self, node, feeds, keeps_bits):
        def run(arrays):
            return self.run_node(node, feeds, arrays)

        operands, stem = list(feeds.values()), node.op_type.lower()
        results = [self.add(stem, arrays) for arrays in run([x.arrays for x in operands])]
        require(all(x.size <= 2 * self.capacity and x.rank <= 6 for x in results))
        floats = [x for x in results if x.is_float]
        if not keeps_bits and any(x.peak > LARGEST for x in floats):
            require(any(x.is_float and x.peak > LARGEST for x in operands))  # a mask
        if not floats or self.stays_exact(node, operands, floats, keeps_bits):
            return results
        if not keeps_bits and not self.is_half and operands[0].size > LONG_SUM:
            require(not self.drifts(node, feeds, results[0]))
        perturbed = [
            run([x.perturbed_copy(i) if keeps_bits else self.disturb(x, i) for x in operands])
            for i in range(PERTURBATIONS)
        ]
        for place, x in enumerate(results):
            if x.is_float:
                x.perturbed, x.is_exact = [copy[place] for copy in perturbed], False
        return results

    def run_node(self, node, feeds, operands):
        """From the arrays of each operand, one for each run, to those of each result."""
        # MatMulNBits wants to know the shapes of its weights.
        shapes = [x.shape if node.domain and x in self.constants else None for x in feeds.values()]
        types = zip(feeds, (arrays[0].dtype for arrays in operands), shapes, strict=True)
        session = node_session(node.SerializeToString(), tuple(types))
        require(session)
        runs = zip(*operands, strict=True)
        answers = [session.run(None, dict(zip(feeds, run, strict=True))) for run in runs]
        return [list(arrays) for arrays in zip(*answers, strict=True)]

    def drifts(self, node, feeds, result):
        """ONNX Runtime may add one term after another, and stray from its own float64 answer."""
        wide = [[y.astype(float) if x.is_float else y for y in x.arrays] for x in feeds.values()]
        if any(attribute.g.node for attribute in node.attribute):
            return False
        try:
            truths = self.run_node(node, feeds, wide)[0]
        except (Unfit, errors.RuntimeException):  # it lacks float64, and GRU says so only in a run
            return False
        pairs = zip(result.arrays, truths, strict=True)
        return any(norm(x - truth) > MOST_DRIFT * norm(truth) for x, truth in pairs)

    def disturb(self, x, index):
        return x.disturbed(index, self.is_half, self.random)

    @staticmethod
    def stays_exact(node, operands, results, keeps_bits):
        if not all(x.is_exact for x in operands):
            return False
        return keeps_bits or (
            node.op_type in KEEP_QUARTERS
            and all(x.is_multiple_of(1 / 4) for x in operands if x.is_float)
            and all(x.is_multiple_of(1 / 16) for x in results)
        )

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def subgraph(self, first_node, inputs, outputs):
        """Takes the nodes from `first_node` on out of the graph. Also gives what they capture."""
        outputs = [self.Identity(x) for x in outputs]
        nodes, self.nodes[first_node:] = self.nodes[first_node:], []
        own = {x.name for x in inputs} | {name for node in nodes for name in node.output}
        read = dict.fromkeys(name for node in nodes for name in node.input)
        ports = ([describe(x.name, x.dtype, [None] * x.rank) for x in y] for y in (inputs, outputs))
        captured = [self.values[name] for name in read if name and name not in own]
        return helper.make_graph(nodes, "body", *ports), captured

    def model(self, outputs):
        def label(extent):
            return "n" + "_".join(map(str, extent)) if is_dynamic(extent) else extent

        return make_model(
            self.nodes,
            [describe(x.name, x.dtype, list(map(label, x.shape))) for x in self.inputs],
            [describe(x.name, x.dtype, [None] * x.rank) for x in outputs],
            [
                numpy_helper.from_array(x.arrays[0].astype(x.file_type or x.dtype), x.name)
                for x in self.constants
            ],
        )
