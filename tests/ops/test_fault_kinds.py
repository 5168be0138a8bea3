"""Each kind of fault in test_edge_cases.py, hunted across all operators.

The one-node tests of the ONNX suite give a valid use of every operator. Each is changed in one way
and run again. Neither ONNX Runtime nor ONNX's reference evaluator is always right, but where the
two agree, Ingot must too.
"""

import collections
import contextlib
import itertools
import random
import warnings
import zlib

import conformance
import ingot
import numpy as np
import onnx
import pytest
from conformance_failures import EXPECTED_FAILURES
from ingot._model import NO_FUSION
from microsoft_cases import FLOAT_CASES, QUANTIZED_CASES, Fed, one_node
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import DTYPES, FULL, reference, seeds

f16, f32, i64 = np.float16, np.float32, np.int64


def data_bytes(case):
    return sum(path.stat().st_size for path in case.folder.glob("*/input_0.pb"))


def find_uses():
    uses = collections.defaultdict(list)
    for case in conformance.find_cases():
        is_one_node = len(case.operators) == 1 and case.is_node_test
        if is_one_node and case.is_plain and case.name not in EXPECTED_FAILURES:
            uses[min(case.operators)].append(case)
    # The evaluator takes seconds over a large tensor.
    return {op: [x for x in cases if data_bytes(x) < 5000] or cases for op, cases in uses.items()}


USES = find_uses()


def load(case):
    """With any shapes and any output types."""
    model = onnx.load(case.folder / "model.onnx")
    for value in model.graph.output:
        value.ClearField("type")
    return model, conformance.read_tensors(case.folder / "test_data_set_0", "input")


def declare(model, inputs):
    feeds = {}
    for value, x in zip(model.graph.input, inputs, strict=True):
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        value.CopyFrom(helper.make_tensor_value_info(value.name, kind, x.shape))
        feeds[value.name] = x
    return feeds


def in_first(change):
    def apply(inputs, rng):
        if inputs and inputs[0].dtype == f32 and inputs[0].ndim:
            return [np.asarray(change(inputs[0], rng), f32), *inputs[1:]]

    return apply


def with_some_of(*values):
    return in_first(
        lambda x, rng: np.where(rng.random(x.shape) < 0.3, rng.choice(values, x.shape), x)
    )


def emptied(inputs, rng):
    if extents := [extent for x in inputs[:1] for extent in x.shape]:
        gone = rng.choice(extents)
        alike = [x.dtype == inputs[0].dtype for x in inputs]
        cuts = [tuple(slice(0 if n == gone else n) for n in x.shape) for x in inputs]
        return [
            x[(*cut, ...)] if is_data else x
            for x, cut, is_data in zip(inputs, cuts, alike, strict=True)
        ]


def in_int64(inputs, rng):
    """Integers whose low halves say nothing of their order."""
    is_shape = len(inputs) == 1 and inputs[0].dtype == i64
    if inputs and inputs[0].dtype.kind in "fi" and inputs[0].ndim and not is_shape:
        wide = [rng.integers(-3, 4, x.shape) * 2**32 + rng.integers(1, 9, x.shape) for x in inputs]
        return [
            np.asarray(new) if x.dtype == inputs[0].dtype else x
            for x, new in zip(inputs, wide, strict=True)
        ]


def with_negative_indices(inputs, rng):
    if len(inputs) > 1 and inputs[1].dtype.kind == "i":
        return [inputs[0], np.asarray(-1 - inputs[1]), *inputs[2:]]


def with_repeated_indices(inputs, rng):
    if len(inputs) > 1 and inputs[1].dtype.kind == "i":
        return [inputs[0], np.zeros_like(inputs[1]), *inputs[2:]]


CHANGES = {
    "overflow": with_some_of(44, -45, 88, -104, 1000, -1000),
    "infinities": with_some_of(np.inf, -np.inf),
    "nans": with_some_of(np.nan),
    "ties": in_first(lambda x, rng: rng.integers(-5, 6, x.shape) / 2),
    "all_negative": in_first(lambda x, rng: rng.integers(-203, -199, x.shape)),
    "empty": emptied,
    "int64": in_int64,
    "negative_indices": with_negative_indices,
    "repeated_indices": with_repeated_indices,
}


EXEMPT = {
    # docs/reference/onnx.md lists these as differences.
    "Attention": {"infinities"},
    "MaxPool": {"nans"},
    # The specification gives these no meaning.
    "DFT": {"infinities"},
    "DynamicQuantizeLinear": {"infinities", "nans"},
    "MelWeightMatrix": {"repeated_indices"},
    "NegativeLogLikelihoodLoss": {"negative_indices"},
    "OneHot": {"nans", "int64"},  # and a depth of billions, which ONNX Runtime tries to allocate
    "Pow": {"int64"},
    "QuantizeLinear": {"nans"},
    "SoftmaxCrossEntropyLoss": {"negative_indices"},
    # ONNX Runtime aborts.
    "GRU": {"empty"},
    "LSTM": {"empty"},
}


def are_close(first, second, tolerance):
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first.dtype.kind in "iub":
        return np.array_equal(first, second)
    first, second = first.astype(float), second.astype(float)
    size = np.abs(second[np.isfinite(second)]).max(initial=0.1)
    return np.allclose(first, second, tolerance, tolerance * size, equal_nan=True)


def agreed_answers(model, feeds):
    """Null unless both references run it, and agree."""
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        answers = reference(model, feeds)
        evaluated = map(np.asarray, ReferenceEvaluator(model).run(None, feeds))
        if all(are_close(*pair, 1e-5) for pair in zip(evaluated, answers, strict=True)):
            return answers


def chosen(op, count):
    cases = USES[op]
    return random.Random(op).sample(cases, min(count, len(cases)))


def hunt(target, op, changes, count):
    kinds = [kind for kind in changes if kind not in EXEMPT.get(op, ())]
    for case, kind in itertools.product(chosen(op, count), kinds):
        model, inputs = load(case)
        changed = CHANGES[kind](inputs, np.random.default_rng(zlib.crc32(case.name.encode())))
        if not changed or not (answers := agreed_answers(model, feeds := declare(model, changed))):
            continue
        for actual, expected in zip(target.run(model, feeds), answers, strict=True):
            assert are_close(actual, expected, 1e-3), (
                f"{case.name}, {kind}: {changed} {actual} {expected}"
            )


@pytest.mark.parametrize("op", sorted(USES))
def test_unusual_values_and_shapes(cpu, op):
    hunt(cpu, op, CHANGES, 6 if FULL else 1)


@pytest.mark.parametrize("op", sorted(USES)[:: 4 if FULL else 40])
def test_unusual_values_on_a_gpu(gpu, op):
    hunt(gpu, op, ["overflow", "infinities", "nans", "ties", "int64"], 1)


@pytest.mark.parametrize("op", sorted(USES))
@pytest.mark.parametrize("flags", [0, NO_FUSION], ids=["fused", "unfused"])
def test_float16_does_not_overflow_inside(cpu, op, flags):
    """The squares and the sums of these inputs pass 65504. Results that do not must be right."""
    model, inputs = load(chosen(op, 1)[0])
    if not inputs or inputs[0].dtype != f32 or inputs[0].size < 2:
        return
    inputs[0] = f32(np.random.default_rng(0).integers(300, 900, inputs[0].shape) * 16)
    narrow = [f16(x) if x.dtype == f32 else x for x in inputs]
    wide = declare(model, [f32(x) if x.dtype == f16 else x for x in narrow])
    if answers := agreed_answers(model, wide):
        results = cpu.but(flags).run(model, declare(model, narrow))
        for actual, expected in zip(results, answers, strict=True):
            with np.errstate(over="ignore"):
                assert are_close(actual, expected.astype(actual.dtype), 4e-3), (
                    f"{actual} {expected}"
                )


# ---- Nodes that make no sense ----

EXTREMES = [0, -1, 1, 2, 3, -7, 17, 2**31 - 1, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]


def spoil_attribute(node, rng):
    attribute = rng.choice(node.attribute)
    if attribute.type == attribute.INT:
        attribute.i = rng.choice(EXTREMES)
    elif attribute.type == attribute.FLOAT:
        attribute.f = rng.choice([0, -1, 1e30, np.inf, np.nan])
    elif attribute.ints and rng.random() < 0.7:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(EXTREMES)
    elif attribute.ints:
        attribute.ints.pop()
    else:
        node.attribute.remove(attribute)


def spoil_tensor(x, rng):
    how, shape = rng.randrange(5), list(x.shape)
    if how == 0:
        with np.errstate(all="ignore"):
            return x.astype(rng.choice([f32, f16, i64, np.int32, np.uint8, np.bool_]))
    if how == 1 and x.dtype.kind == "i" and x.size:
        x = x.copy()
        x.flat[rng.randrange(x.size)] = i64(rng.choice(EXTREMES)).astype(x.dtype)
        return x
    axis = rng.randrange(len(shape) + 1)
    shape[axis : axis + (how != 2)] = [rng.randrange(4)] * (how != 3)
    return np.resize(x, shape) if x.size else np.zeros(shape, x.dtype)


def spoil(model, inputs, rng):
    node, how = model.graph.node[0], rng.random()
    if how < 0.35 and node.attribute:
        spoil_attribute(node, rng)
    elif how < 0.45 and node.input:
        node.input[rng.randrange(len(node.input))] = ""
    elif inputs:
        which = rng.randrange(len(inputs))
        inputs[which] = spoil_tensor(inputs[which], rng)


def assert_runs_or_is_refused(cpu, model, inputs, rng):
    for _ in range(rng.randint(1, 2)):
        spoil(model, inputs, rng)
    declare(model, inputs)
    try:
        runner = cpu.runner(model)
        plan = runner.plan(inputs)
        if plan.io_bytes + plan.scratch_bytes < 2**24:
            runner.run(inputs)
    except ingot.Error as error:
        assert isinstance(
            error, (ingot.ModelError, ingot.InputError, ingot.UnsupportedError, ingot.LimitError)
        )


@pytest.mark.parametrize("op", sorted(USES))
def test_a_spoiled_node_runs_or_is_refused(cpu, op):
    for seed in seeds(4, 40):
        rng = random.Random(f"{op} {seed}")
        assert_runs_or_is_refused(cpu, *load(rng.choice(USES[op])), rng)


@pytest.mark.parametrize(("op", "operands", "attributes"), FLOAT_CASES + QUANTIZED_CASES)
def test_a_spoiled_microsoft_node_runs_or_is_refused(cpu, request, op, operands, attributes):
    operands = [Fed(x) if getattr(x, "dtype", None) in DTYPES else x for x in operands]
    for seed in seeds(4, 40):
        model, feeds = one_node(op, operands, **attributes)
        assert_runs_or_is_refused(
            cpu, model, list(feeds.values()), random.Random(f"{request.node.name} {seed}")
        )
