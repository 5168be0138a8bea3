"""TFLite files: every operator, signatures, states, metadata, and each way of using them."""

import json
import pickle
import re

import ingot as library
import numpy as np
import pytest
from checkout import ROOT
from support import read, refusal
from tflite_cases import CASES, assert_results, classifier, counter, normal
from tflite_files import OPERATORS, File, Quantized

TESTS_PER_DEVICE = {"vulkan": 3, "opencl": 1, "metal": 1, "cuda": 2}


@pytest.mark.parametrize("name", CASES)
def test_operators(target, name):
    file = CASES[name]()
    assert_results(file.main, target.runner(file.bytes()).run)


@pytest.mark.parametrize("name", ["variables", "lstms", "compressed_weights", "sparse_weights"])
def test_package_keeps_the_model(cpu, name, tmp_path):
    file = CASES[name]()
    cpu.load(file.bytes()).save(tmp_path / "m.ingot", targets=[])
    assert_results(file.main, cpu.runner(tmp_path / "m.ingot").run)


def test_weights_after_the_flatbuffer(cpu, tmp_path):
    file, start = CASES["matmuls"](), 1 << 17
    tail = b""
    for buffer in file.buffers[1:]:
        data = buffer.pop(0).tobytes()
        buffer |= {1: np.uint64(start + len(tail)), 2: np.uint64(len(data))}
        tail += data
    (tmp_path / "m.tflite").write_bytes(file.bytes().ljust(start, b"\0") + tail)
    assert_results(file.main, cpu.runner(tmp_path / "m.tflite").run)


def test_old_files_number_their_operators_in_one_byte(cpu):
    file = CASES["matmuls"]()
    for code in file.codes:
        del code[3]
    assert_results(file.main, cpu.runner(file.bytes()).run)


def test_dynamic_dimensions(cpu):
    file = File()
    x = file.main.input(normal(1, 1, 2), name="x", signature=[-1, -1, 2])
    file.main.op("FULLY_CONNECTED", x, normal(3, 2), None, gives=normal(1, 3))
    model = cpu.load(file.bytes())
    for a in normal(2, 5, 2), normal(3, 1, 2):
        np.testing.assert_allclose(model(a), a.reshape(-1, 2) @ normal(3, 2).T, 1e-5)
    assert "'x'" in refusal(library.InputError, model, normal(2, 5, 3))


def test_random_numbers(cpu):
    file, like = File(), np.zeros(4000, np.float32)
    file.main.op("RANDOM_UNIFORM", [4000], gives=like)
    file.main.op("RANDOM_STANDARD_NORMAL", [4000], gives=like)
    file.main.op("MULTINOMIAL", np.log(np.float32([[1, 3]])), 4000, gives=np.int64(like[None]))
    runner = cpu.runner(file.bytes())
    runner.seed(1)
    moments = [(x.mean(), x.var()) for x in runner.run([])]
    np.testing.assert_allclose(moments, [(1 / 2, 1 / 12), (0, 1), (3 / 4, 3 / 16)], 0.1, 0.05)


def test_cache_update_needs_one_plan_for_every_position(cpu):
    file, cache, row = File(), normal(1, 8, 2, 4), normal(1, 1, 2, 4)
    g = file.main
    start = g.op("PACK", 0, g.input(0), 0, 0, count=4, gives=[0] * 4)
    g.outputs = [g.op("DYNAMIC_UPDATE_SLICE", g.input(cache), g.input(row), start, gives=cache)]
    runner = cpu.runner(file.bytes())
    for position in 2, 5:
        (y,) = runner.run([np.int32(position), cache, row])
        assert np.flatnonzero((y != cache).any((0, 2, 3))).tolist() == [position]
    assert (runner.plan().plans, runner.plan().segments) == (1, 1)


def test_application_supplies_a_custom_operator():
    file, x = File(), Quantized.of(normal(5), scale=0.03)
    y = Quantized.of(x.real * 3, scale=0.1, zero=2)
    file.main.op("Times", file.main.input(x), custom=bytes([3]), gives=y)
    times = library.GraphOp("tflite", "Times", lambda _, x, options: x * options[0])
    assert_results(file.main, library.load(file.bytes(), device="cpu", custom_ops=[times]).run)


def test_manual_lists_the_operators_and_the_cases_use_them_all():
    page = (ROOT / "docs/using/tflite.md").read_text()
    listed = re.findall(r"`(\w+)`", page[page.index("| Not supported") : page.index("These forms")])
    supported = {name for name in OPERATORS if (name in listed) == name.startswith("STABLEHLO_")}
    supported.remove("CUSTOM")
    assert f"Of the {len(OPERATORS)} built-in operators, {len(supported)} are supported" in page
    used = {OPERATORS[code[3]] for make in CASES.values() for code in make().codes}
    random = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
    assert (used | random) - {"CUSTOM"} == supported
    for name in set(OPERATORS) - supported:
        file = File()
        file.main.op(name, gives=0)
        assert "unsupported operators" in refusal(library.UnsupportedError, read, file.bytes())


# ---- Signatures and states ----


def test_signatures_are_methods_with_states():
    model = library.load(counter(), device="cpu", method="add")
    adder = model.runner()
    assert [x.name for x in (*model.inputs, *model.outputs)] == ["amount", "new", "old"]
    assert np.ravel([adder.run([np.float32([2])]) for _ in range(2)]).tolist() == [7, 5, 9, 7]
    default = library.load(counter(), device="cpu")
    assert list(default.methods) == ["add", "serving_default"]
    reader = default.runner()
    reader.set_state("count", adder.get_state("count"))
    assert reader.run([])[0] == 9
    reader.reset()
    assert reader.run([])[0] == 5


def test_wrong_method_and_data_are_refused():
    message = refusal(library.InputError, read, counter(), method="sub")
    assert "no method 'sub'; choose one of 'add', 'serving_default'" in message
    assert "no method 'a'" in refusal(
        library.InputError, read, CASES["matmuls"]().bytes(), method="a"
    )
    assert "would not be used" in refusal(library.InputError, read, counter(), data=["a.ptd"])


def test_reset_starts_the_variables_again(cpu):
    file = CASES["variables"]()
    model = cpu.load(file.bytes())
    runner = model.runner()
    assert [x.name for x in model.states] == ["total", "computed", "tflite.initialized"]
    for _ in range(2):
        assert_results(file.main, runner.run)
        runner.reset()


def test_quantised_state_starts_at_its_zero_point(cpu):
    file, a, w = File(), normal(1, 3), normal(2, 3) / 4
    state, y = (Quantized.of(x, scale=0.01, zero=-20) for x in (normal(1, 2) * 0, a @ w.T))
    inputs = (
        file.main.input(a),
        w,
        np.eye(2, dtype="f"),
        np.zeros(2, "f"),
        file.main.variable(state),
    )
    file.main.op(
        "RNN", *inputs, gives=y, later=Quantized.of(y.real + a @ w.T, scale=0.01, zero=-20)
    )
    assert_results(file.main, cpu.runner(file.bytes()).run)


def test_equal_and_empty_names_are_told_apart(cpu):
    file = File()
    file.main.outputs = [file.main.input([1.0], name=name) for name in ("x", "x", "")]
    model = cpu.load(file.bytes())
    assert [x.name for x in model.inputs] == ["x", "x_1", "tensor_2"]
    assert model.run({"x": [1.0], "x_1": [2.0], "tensor_2": [3.0]})[1] == 2


# ---- Metadata ----


@pytest.mark.parametrize("offsets_from_file", [True, False])
def test_metadata(cpu, offsets_from_file):
    model = cpu.load(classifier(offsets_from_file))
    metadata = pickle.loads(pickle.dumps(model)).metadata
    assert metadata.pop("TFLITE_METADATA")[4:8] == b"M001"
    assert metadata == {
        "min_runtime_version": "1.5.0",
        "tflite.name": "Pets",
        "tflite.license": "MIT",
        "about.txt": b"\xff\0",
        "en.txt": "cat\ndog\nfish\n",
        "tflite.input.image.scale": "0.5",
        "tflite.input.image.zero_point": "128",
        "tflite.input.image.description": "A picture",
        "tflite.input.image.mean": "127.5",
        "tflite.input.image.std": "[1, 2, 4]",
        "tflite.output.scores.labels": "cat\ndog\nfish\n",
    }


def test_command(ingot):
    (ingot.folder / "pets.tflite").write_bytes(classifier())
    np.save(ingot.folder / "x.npy", np.uint8([[3, 9, 5]]))
    ingot.start("compile", "pets.tflite", "-o", "pets.ingot", "--target", "vulkan")
    for model in "pets.tflite", "pets.ingot":
        shown = ingot("run", model, "-i", "x.npy", "--top", "1").stdout
        assert "dog" in shown and "cat" not in shown
    (ingot.folder / "counter.tflite").write_bytes(counter())
    shown = json.dumps(ingot.json("inspect", "counter.tflite", "--method", "add"))
    assert all(f'"{name}"' in shown for name in ("serving_default", "amount", "count"))
