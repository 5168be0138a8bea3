"""torchao's low-bit operators. Its packers and kernels are built only for Arm, so files/torchao.npz
records them: random weights as torchao 0.18 and KleidiAI pack them, and what their Arm kernels
computed from those, under QEMU. Each linear layer is 11 x 128, and each table 2 x 224."""

import ingot
import numpy as np
import pytest
from pte_support import FILES, built, call, check_run, number, tensor
from support import FULL

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 2, "opencl": 0, "metal": 1}

RECORDED = dict(np.load(FILES / "torchao.npz"))
X, ALL_BITS = RECORDED["x"], range(1, 9)
INT8, INT64 = 1, 4


def one_call(name, arguments, shape):
    """The program's input is X, which stands for itself. Other arrays become constants."""
    values, buffers, ids = [tensor(4096, shape)], [np.uint8([])], []
    for x in arguments:
        ids.append(0 if x is X else len(values) + 1)
        if isinstance(x, int):
            values.append(number(x))
        elif x is not X:
            kind = {"int8": INT8, "int64": INT64, "float32": 6}[x.dtype.name]
            values.append(tensor(None, x.shape, len(buffers), kind))
            buffers.append(x.ravel().view(np.uint8))
    return built(values, [call(*ids, 1, 1)], 1, buffers, f"torchao::{name}", input_shape=X.shape)


def linear(layout, bits, packed=None, rows=11, group=None):
    packed = RECORDED[f"{layout}/packed"] if packed is None else packed
    group = int(RECORDED[f"{layout}/group"][0]) if group is None else group
    return one_call(f"_linear_8bit_act_{bits}bit_weight", [X, packed, group, rows, 128], (3, rows))


@pytest.mark.parametrize(
    ("layout", "bits"),
    [(f"universal{bits}", bits) for bits in ALL_BITS]
    + [(f"kleidi{tile}", 4) for tile in ("8x16", "4x16", "8x8")],
)
def test_linear(target, layout, bits):
    expected = RECORDED[f"{layout}/y"].reshape(3, 11)
    check_run(target.runner(linear(layout, bits)), [X], {"y": expected})


@pytest.mark.parametrize("bits", ALL_BITS)
def test_embedding(target, bits):
    """A row of 224 has a chunk of each size: 128, 64 and 32."""
    packed, scales, zeros, y = (
        RECORDED[f"table{bits}/{part}"] for part in ("packed", "scales", "zeros", "y")
    )
    arguments = [packed, 2, 224, scales.reshape(2, 7), zeros.reshape(2, 7), np.int64([1])]
    data = one_call(f"_embedding_{bits}bit", arguments, (1, 224))
    check_run(target.runner(data), [X], {"y": y[None]})


def test_an_embedding_in_a_linear_layers_weights(target, tmp_path):
    """From a file, whose packed bytes pass through a buffer."""
    arguments = [RECORDED["universal4/packed"], 16, 11, 128, np.int64([10, 2])]
    (path := tmp_path / "model.pte").write_bytes(
        one_call("_shared_embedding_4bit", arguments, (2, 128))
    )
    check_run(target.runner(path), [X], {"y": RECORDED["shared/y"].reshape(2, 128)})


def changed(word, value):
    packed = RECORDED["universal4/packed"].copy()
    packed.view(np.int32)[word] = value
    return linear("universal4", 4, packed)


REFUSALS = {
    "magic": (changed(0, 1), "lack their header"),
    "layout": (changed(1, 4), "layout 4 that is not supported"),
    "tile": (changed(5, 4), "layout 1 that is not supported"),
    "zero_point": (changed(16 + 16 + 16, 8), "the zero point 8"),
    "bits": (linear("universal4", 3), "128 columns of 3 bits"),
    "group": (linear("universal4", 4, group=48), "in groups of 48"),
    "size": (linear("universal4", 4, group=0), "argument 2 of .* is no fixed size"),
    "rows": (linear("universal4", 4, rows=17), "too few for 17 rows"),
    "input": (linear("universal4", 4, X), "no constant of int8"),
    "arguments": (one_call("_embedding_4bit", [X], X.shape), "has 1 arguments"),
    "name": (linear("universal4", 9), "unsupported operators: torchao._linear_8bit_act_9bit"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(cpu, case):
    data, words = REFUSALS[case]
    with pytest.raises(ingot.Error, match=words):
        cpu.runner(data)
