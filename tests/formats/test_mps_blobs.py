"""MPS blobs alone: cut from exported programs, or built where no exporter here can write them."""

import ingot
import numpy as np
import pytest
from package_support import save
from pte_support import (
    FILES,
    Blob,
    check_run,
    ints,
    mps_blobs,
    mps_node_tags,
    program,
    recorded_runs,
)
from support import FULL, read

MUL, MIN, MAX, ATAN2, NEG, MATMUL, EMBEDDING, INDEX, INDEX_PUT = 9, 13, 14, 16, 25, 53, 60, 61, 62
ADDMM, PERMUTE, CAST, CONV, GT, DEQUANTIZE = 54, 65, 75, 76, 81, 90
BITWISE_AND, METAL_KERNEL = 17, 1
TESTS_PER_DEVICE = {} if FULL else {"vulkan": 12, "opencl": 2, "metal": 2}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_exported_files_have_every_node_that_linux_can_write():
    blobs = [blob for path in FILES.glob("mps_*.pte") for blob in mps_blobs(path)]
    tags = {tag for blob in blobs for tag in mps_node_tags(blob)}
    assert set(range(1, 91)) - tags == {MIN, MAX, ATAN2, DEQUANTIZE}


@pytest.mark.parametrize("name", ["mps_network", "mps_fp16_network"])
def test_an_exported_blob_runs_alone(target, name):
    (blob,) = mps_blobs(program(name))
    check_run(target.runner(blob), *recorded_runs(program(name))[0], "fp16" in name)


def test_nodes_that_upstream_never_implemented(target, random):
    blob, (a, b) = Blob(), random.standard_normal((2, 5), np.float32)
    operands, results = (blob.input(a), blob.input(b)), [blob.value([5]) for _ in range(3)]
    for tag, result in zip((MIN, MAX, ATAN2), results, strict=True):
        blob.node(tag, *operands, result)
    expected = {"min": np.minimum(a, b), "max": np.maximum(a, b), "atan2": np.arctan2(a, b)}
    check_run(target.runner(blob.file(*results)), blob.feeds, expected)


@pytest.mark.parametrize("is_fp16", [False, True])
def test_int4_weights_stay_packed(target, random, is_fp16):
    rows, columns, group = 64, 256, 32
    steps = random.integers(-8, 8, (rows, columns))
    scales = random.uniform(0.01, 0.1, (rows, columns // group))
    scales = scales.astype(np.float16 if is_fp16 else np.float32)
    x, blob = random.standard_normal((3, columns), np.float32), Blob()
    source = blob.input(x)
    blob.constant(np.int8([1]))  # leaves the constants after it misaligned
    packed = (steps[:, ::2] & 15 | (steps[:, 1::2] & 15) << 4).astype(np.uint8)
    operands = blob.constant(packed, steps.shape, "int4"), blob.constant(scales)
    weights, turned, y = (blob.value(s) for s in (steps.shape, steps.T.shape, (3, rows)))
    if is_fp16:
        blob.node(CAST, source, source, np.int16(1))
    blob.node(DEQUANTIZE, operands[0], weights, operands[1], -1, -8, 7, np.int16(6), group)
    blob.node(PERMUTE, weights, turned, 2, ints(1, 0))
    blob.node(MATMUL, source, turned, y)
    if is_fp16:
        blob.node(CAST, y, y, np.int16(2))
    runner = target.runner(blob.file(y))
    expected = x @ (steps * scales.repeat(group, 1)).T
    check_run(runner, [x], {"y": expected.astype(np.float32)}, is_fp16)
    if target.device != "cpu":
        assert runner._last_plan.weight_bytes < steps.size


@pytest.mark.parametrize("padding", [-1, 0, 2])
def test_embedding_gives_zeros_at_its_padding_index(target, random, padding):
    table, rows, blob = random.standard_normal((4, 3), np.float32), ints(2, 0, 3, 2), Blob()
    y = blob.value([4, 3])
    blob.node(EMBEDDING, blob.constant(table), blob.input(rows), y, padding)
    expected = table[rows] * (rows != padding)[:, None]
    check_run(target.runner(blob.file(y)), blob.feeds, {"y": expected})


def test_metal_kernel_graph_with_a_mask_of_bytes(target, random):
    x, blob = random.standard_normal((3, 4, 5), np.float32), Blob(METAL_KERNEL)
    mask, positions = np.uint8([1, 0, 1]), np.int16([-1, 2])
    source, indices = blob.input(x), ints(blob.input(mask), -1, blob.constant(positions))
    taken, put = blob.value([2, 4]), blob.value(x.shape)
    blob.node(INDEX, source, indices, taken)
    blob.node(INDEX_PUT, source, indices, ints(), blob.constant(x[0, :, 0].copy()), put)
    where, changed = np.s_[mask == 1, :, positions], x.copy()
    changed[where] = x[0, :, 0]
    check_run(target.runner(blob.file(taken, put)), blob.feeds, {"taken": x[where], "put": changed})


def test_matmul_of_mixed_precision(target):
    blob = Blob()
    y, x = blob.value([1, 2]), blob.input(np.ones((1, 2), np.float32))
    bias, weights = blob.constant(np.float16([0.5, 1])), blob.constant(np.ones((2, 2), np.float16))
    blob.node(ADDMM, bias, x, weights, y, np.float32(1), np.float32(1))
    check_run(target.runner(blob.file(y)), blob.feeds, {"y": np.float32([[2.5, 3]])})


def test_negative_indices_and_a_computed_mask(target):
    blob, rows, x = Blob(), np.float32([[1, 2], [3, 4]]), np.float32([1, 2, 3])
    mask, taken, kept = blob.value([3], "bool"), blob.value([3, 2]), blob.value([2])
    blob.node(INDEX, blob.input(rows), ints(blob.input(np.int64([-1, 0, -2]))), taken)
    blob.node(GT, blob.input(np.float32([0.9, 0.1, 0.7])), blob.constant(np.float32([0.5])), mask)
    blob.node(INDEX, blob.input(x), ints(mask), kept)
    expected = {"taken": np.float32([[3, 4], [1, 2], [1, 2]]), "kept": np.float32([1, 3])}
    check_run(target.runner(blob.file(taken, kept)), blob.feeds, expected)


def test_uneven_padding(cpu, random):
    x, blob = random.standard_normal((1, 1, 2, 3), np.float32), Blob()
    y, weights = blob.value([1, 1, 5, 4]), blob.constant(np.ones((1, 1, 1, 1), np.float32))
    blob.node(CONV, blob.input(x), weights, -1, y, 1, 1, 1, 1, 1, 1, 0, 1, 2)
    check_run(cpu.runner(blob.file(y)), [x], {"y": np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 0)])})


@pytest.mark.parametrize(
    ("label", "number"), [("int32", np.int64(-3)), ("float16", np.float32(2.5))]
)
def test_a_scalar_whose_bytes_differ_from_its_label(cpu, label, number):
    x, blob = np.arange(4).astype(label), Blob()
    y = blob.value([4], label)
    blob.node(MUL, blob.input(x), blob.constant(number.reshape(1), kind=label), y)
    check_run(cpu.runner(blob.file(y)), [x], {"y": (x * number).astype(label)})


# ---- Refusals ----


def one_node(*node, graph_type=0, output=1):
    blob = Blob(graph_type)
    blob.input(np.zeros(3, np.float32))
    blob.value([3])
    blob.value([3])
    blob.node(*node or (NEG, 0, 1))
    return blob, output


def file_of(*node, **options):
    blob, output = one_node(*node, **options)
    return blob.file(output)


def changed(offset, replacement):
    data = file_of()
    return data[:offset] + replacement + data[offset + len(replacement) :]


def short_constant():
    blob, _ = one_node(NEG, 3, 1)
    blob.constant(np.zeros(2, np.float32), [3])
    return blob.file(1)


REFUSALS = {
    "version": (changed(4, b"MP01"), ingot.UnsupportedError, "'MP01', a version"),
    "graph_version": (changed(28, b"MP07"), ingot.UnsupportedError, "'MP07', a version"),
    "identifier": (changed(4, b"M\xff00"), ingot.ModelError, "blob's identifier is corrupt"),
    "graph_identifier": (changed(28, b"\0\0\0\0"), ingot.ModelError, "identifier is corrupt"),
    "leading_zeros": (changed(1, b"\7"), ingot.ModelError, "header is corrupt"),
    "old_release": (one_node()[0].graph(1), ingot.UnsupportedError, "ExecuTorch 0.3 or older"),
    "constants_start": (changed(8, b"\xff" * 8), ingot.ModelError, "constant data"),
    "constants_size": (changed(16, b"\1"), ingot.ModelError, "constant data"),
    "short_constant": (short_constant(), ingot.ModelError, "needs 12 bytes but has 8"),
    "truncated": (file_of()[:20], ingot.ModelError, "truncated"),
    "graph_type": (file_of(graph_type=2), ingot.ModelError, "graph type 2 is unknown"),
    "node_type": (file_of(91, 0, 1), ingot.ModelError, "unknown node type 91"),
    "no_node_type": (file_of(0, 0, 1), ingot.ModelError, "unknown node type 0"),
    "no_index": (file_of(INDEX, 0, ints(), 1), ingot.ModelError, "no index"),
    "skipped_index": (file_of(INDEX_PUT, 0, ints(-1), ints(), 0, 1), ingot.ModelError, "no index"),
    "unproduced": (file_of(output=2), ingot.ModelError, "no node produces output 0"),
    "output_id": (file_of(output=9), ingot.ModelError, "an output has the id 9"),
    "result_id": (file_of(NEG, 0, -5), ingot.ModelError, r"\(Neg\) has the id -5"),
    "unbound_operand": (file_of(NEG, 2, 1), ingot.ModelError, r"\(Neg\) reads id 2"),
    "no_operand": (file_of(NEG, -1, 1), ingot.ModelError, "argument 0 is required"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(cpu, case):
    data, status, words = REFUSALS[case]
    with pytest.raises(ingot.Error, match=words) as caught:
        cpu.runner(read(data))
    assert isinstance(caught.value, status)


def test_any_byte_but_zero_is_true_in_a_package_too(cpu, tmp_path):
    blob, stored = Blob(), np.arange(100, dtype=np.uint8) % 5
    flags, result = blob.constant(stored, kind="bool"), blob.value([100], "bool")
    blob.node(BITWISE_AND, blob.input(np.ones(100, bool)), flags, result)
    save(blob.file(result), tmp_path / "p.ingot", "vulkan")
    (y,) = cpu.run(tmp_path / "p.ingot", blob.feeds)
    assert y.tobytes() == (stored != 0).tobytes()


def test_a_float64_constant_that_is_labelled_float32(cpu):
    blob, x, factors = Blob(), np.float32([1, 2, 3]), np.float64([0.5, 4, -1])
    operands = blob.input(x), blob.constant(factors, kind="float32")
    blob.node(MUL, *operands, result := blob.value([3]))
    np.testing.assert_array_equal(cpu.run(blob.file(result), [x])[0], x * factors)
