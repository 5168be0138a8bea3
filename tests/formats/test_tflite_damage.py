"""Damaged and unusual TFLite files give errors, never crashes."""

import contextlib
import re

import ingot
import numpy as np
import pytest
from damage import damaged
from pte_support import flatbuffer
from support import read, refusal, seeds
from tflite_cases import CASES, function, in_blocks, normal, sparse
from tflite_files import File, Quantized, ints

A = normal(2, 4)
i32 = np.int32


def test_every_truncation_is_refused():
    data = CASES["matmuls"]().bytes()
    for length in range(8, len(data.rstrip(b"\0"))):
        with pytest.raises(ingot.ModelError, match="truncated"):
            read(data[:length])


@pytest.mark.parametrize("name", CASES)
def test_changed_bytes(cpu, name):
    file = CASES[name]()
    data, inputs = file.bytes(), [t.value for t in file.main.inputs]
    for seed in seeds(12, 300):
        with contextlib.suppress(ingot.Error):
            cpu.run(damaged(data, seed), inputs)


@pytest.mark.parametrize("type", ["float32", "string"])
def test_unsupported_operators_are_all_listed(type):
    """Also in other subgraphs, and even if a type is unsupported too."""
    file = File()
    g, x = file.main, file.main.input(A, type=type)
    inner = function(file, A, body=lambda g, x: [g.op("FlexErf", x, gives=A)])
    for name in "SKIP_GRAM", "SKIP_GRAM", "HASHTABLE_SIZE", "Mine":
        g.op(name, x, gives=A)
    file.codes[-2][3] = i32(999)
    g.op("STABLEHLO_COMPOSITE", A, subgraph=inner, gives=A)
    message = refusal(ingot.UnsupportedError, read, file.bytes())
    assert re.findall(r"tflite\.(\w+)", message) == ["SKIP_GRAM", "OPERATOR_999", "Mine", "FlexErf"]
    assert ("type string" if type == "string" else "SKIP_GRAM (2 nodes)") in message


def changed(t, fields):
    t.fields |= fields
    return t


def recursive(g):
    g.op("STABLEHLO_COMPOSITE", g.input(A), subgraph=0, gives=A)


def doubling(g):
    """Each subgraph calls the one before it twice."""
    callee = function(g.file, A, body=lambda g, x: [g.op("NEG", x, gives=A)])
    for _ in range(25):

        def body(g, x, callee=callee):
            for _ in range(2):
                x = g.op("STABLEHLO_COMPOSITE", x, subgraph=callee, gives=A)
            return [x]

        callee = function(g.file, A, body=body)
    g.op("STABLEHLO_COMPOSITE", A, subgraph=callee, gives=A)


def sparse_with(g, slot, value):
    t = sparse(g, A)
    t.fields[6][2][1][slot] = {0: np.uint8(value)}
    return t


def own_scales(g):
    t, _ = in_blocks(g, np.zeros((2, 4), np.int8), A[:, :2], 2)
    t.fields[4][5][0] = i32(t.index)
    return t


def scaled(g, fields):
    t = g.constant(Quantized.of(A, axis=0))
    t.fields[4] |= fields
    return t


BAD_TENSORS = {
    "needs 36 bytes but has 32": lambda g: changed(g.constant(A), {0: ints([3, 3])}),
    "has the extent -2": lambda g: changed(g.constant(A), {0: ints([-2, 4])}),
    "past the limit of 2147483647": lambda g: changed(g.constant(A), {0: ints([65536] * 4)}),
    "has rank 40": lambda g: changed(g.input(A), {0: ints([1] * 40)}),
    "entry 9 of a list of 2": lambda g: changed(g.constant(A), {2: np.uint32(9)}),
    "in another file": lambda g: changed(g.tensor(A), {10: np.uint32(1)}),
    "the type string": lambda g: g.input(A, type="string"),
    "complex numbers, which cannot be an input": lambda g: g.input(np.complex64(A)),
    "is read before anything has written it": lambda g: g.tensor(A),
    "holds no numbers": lambda g: g.handle("v"),
    "has 2 scales along axis 1": lambda g: scaled(g, {6: i32(1)}),
    "2 scales, but 3 zero points": lambda g: scaled(g, {3: np.int64([0, 0, 0])}),
    "zero point 128 of tensor 't0' does not fit int8": lambda g: scaled(g, {3: np.int64([128])}),
    "a custom quantisation": lambda g: scaled(g, {4: np.uint8(1), 5: {}}),
    "need a constant of shape [2, 2]": own_scales,
    "segments are out of order": lambda g: sparse_with(g, 3, [4, 0, 8]),
    "an index lies outside": lambda g: sparse_with(g, 5, [4] * 8),
    "too few values": lambda g: changed(sparse(g, A), {2: g.file.buffer(bytes(8))}),
}
BAD_OPERATORS = {
    "'ADD_0': input 1 is required": lambda g: g.op("ADD", A, None, gives=A),
    "fused activation 5": lambda g: g.op("ADD", A, A, activation=5, gives=A),
    "only as a constant": lambda g: g.op("TRANSPOSE", A, g.input([1, 0]), gives=A),
    "shuffled": lambda g: g.op("FULLY_CONNECTED", A, A, weights_format=1, gives=A),
    "not a variable's handle": lambda g: g.op("READ_VARIABLE", A, gives=A),
    "soft suppression": lambda g: g.op("NON_MAX_SUPPRESSION_V5", A, A, 1, 0.5, 0.5, 0.5, gives=A),
    "are not a map": lambda g: g.op("TFLite_Detection_PostProcess", A, custom=b"\0\0\1", gives=A),
    "its options (12 bytes": lambda g: g.op("Convolution2DTransposeBias", A, custom=b"1", gives=A),
    "but must have 0 and 1": lambda g: g.op(
        "IF", True, then=function(g.file, body=lambda _: []), gives=A
    ),
    "nested past the limit": recursive,
    "stand for far more than": doubling,
    "it has no outputs": lambda g: None,
}


@pytest.mark.parametrize("message", [*BAD_TENSORS, *BAD_OPERATORS])
def test_refusals(message):
    file = File()
    if message in BAD_TENSORS:
        file.main.op("DEQUANTIZE", BAD_TENSORS[message](file.main), gives=A)
    else:
        BAD_OPERATORS[message](file.main)
    assert message in refusal(ingot.Error, read, file.bytes())


def test_another_version_of_the_schema():
    data = flatbuffer(File().table() | {0: np.uint32(4)}, b"TFL3")
    assert "version 4" in refusal(ingot.UnsupportedError, read, data)


def test_operands_that_do_not_fit_name_the_operator(cpu):
    file = File()
    file.main.op("ADD", file.main.input(A), normal(3), gives=A)
    assert "'ADD_0'" in refusal(ingot.ModelError, cpu.run, file.bytes(), [A])


def test_damaged_zip_archive():
    end = b"PK\5\6" + np.uint16([0, 0, 1, 1, 46, 0, 0, 0, 0]).tobytes()
    data = CASES["matmuls"]().bytes() + end
    assert "zip archive is damaged" in refusal(ingot.ModelError, read, data)
