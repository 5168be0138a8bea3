"""Damaged and unusual .pte and .ptd files give errors, never crashes."""

import contextlib

import ingot
import numpy as np
import pytest
from damage import damaged
from pte_support import FILES, built, call, flatbuffer, jump, number, program, recorded_runs, tensor
from support import read, seeds

SMALL = ["buffers", "channels_last", "control", "dynamic", "mps_fp16_attention", "mps_indexing"]
LARGE = ["llama_custom_sdpa", "more_indexing", "more_layers", "mps_layers", "quantized"]
LARGE += ["reductions", "more_elements", "xnnpack_layers", "xnnpack_int8", "xnnpack_blocked4"]


@pytest.mark.parametrize("name", ["channels_last", "mps_indexing"])
def test_every_truncation_is_refused(name):
    data = program(name).read_bytes()
    for length in range(8, len(data)):
        with pytest.raises(ingot.Error, match="truncated"):
            read(data[:length])


@pytest.mark.parametrize("name", SMALL + LARGE)
def test_changed_bytes(cpu, name):
    data, (inputs, _) = program(name).read_bytes(), recorded_runs(program(name))[0]
    for seed in seeds(*((120, 1500) if name in SMALL else (40, 500))):
        with contextlib.suppress(ingot.Error):
            cpu.run(damaged(data, seed), inputs)


def test_damaged_data_file(tmp_path):
    data, path = (FILES / "external.ptd").read_bytes(), tmp_path / "damaged.ptd"
    for length in range(0, len(data), 7):
        path.write_bytes(data[:length])
        with pytest.raises(ingot.Error):
            read(program("external"), data=[path])
    for seed in seeds(200, 2000):
        path.write_bytes(damaged(data, seed))
        with contextlib.suppress(ingot.Error):
            read(program("external"), data=[path])


# ---- Built programs ----


def shared_arguments():
    """A call with one long list of integers for each of many arguments."""
    integers = np.uint8(7), (np.full(500, 3, np.int64),)
    return built([tensor(16), integers, number(1)], [call(0, *[2] * 500, 1, 1)])


BYTE = np.uint8([0])
FALSE, SQUARE = (np.uint8(3), {}), call(0, 0, 1, 1)
REFUSALS = {
    "version": (built([tensor(16)], [SQUARE]).replace(b"ET12", b"ET13"), "version 'ET13'"),
    "unproduced": (built([tensor(16)], []), "value 1 is read, but no instruction"),
    "false_view": (built([tensor(0, [4])], []), "no instruction produces value 1"),
    "value_index": (built([tensor(16)], [call(0, 7, 1, 1)]), "value 7, but has 2 values"),
    "instruction": (built([tensor(16)], [(np.uint8(9), {})]), "unknown kind 9"),
    "value_kind": (built([(np.uint8(12), {})], []), "unknown kind 12"),
    "float8": (built([tensor(16, kind=24)], [SQUARE]), "8-bit float"),
    "rank": (built([tensor(16, [1] * 17)], [SQUARE]), "rank 17, past the limit"),
    "extent": (built([tensor(16, [-2])], [SQUARE]), "negative extent"),
    "shape": (built([tensor(16, [4])], [SQUARE]), r"shape \[3\], but the file declares \[4\]"),
    "buffer": (built([tensor(buffer=5)], []), "entry 5 of a list of 0"),
    "stray_jump": (built([tensor(16), FALSE], [jump(2, 9), SQUARE]), "jumps to 9"),
    "endless_loop": (built([tensor(16), FALSE], [SQUARE, jump(2, 1)]), "jumps to 1"),
    "no_methods": (flatbuffer({1: []}, b"ET12"), "has no methods"),
    "schema": (flatbuffer({0: 1}, b"ET12"), "schema has version 1"),
    "no_outputs": (built([(np.uint8(1), {})], []), "has no outputs"),
    "huge_constant": (built([tensor(None, [2**16] * 2, 1)], [], 1, [BYTE] * 2), "past the limit"),
    "not_a_tensor": (built([number(1)], [call(1, 0, 1)], operator="aten::mul_"), "is no tensor"),
    "gather_without_a_loop": (
        built([tensor(16)], [call(1, 0, 0)], 0, (), "executorch_prim::et_copy_index", "tensor"),
        "is in no loop",
    ),
    "shared_lists": (shared_arguments(), "reuses its lists"),
    "arguments": (built([tensor(16)], [call(*[0] * 40, 1, 1)]), "40 arguments"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(cpu, case):
    data, words = REFUSALS[case]
    with pytest.raises(ingot.Error, match=words):
        cpu.runner(data)
