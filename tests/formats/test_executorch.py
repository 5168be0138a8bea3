"""Programs from ExecuTorch's exporter, against eager PyTorch. pte/export_files.py writes them."""

import shutil

import ingot
import numpy as np
import pytest
from command_line import Shell
from pte_support import (
    FILES,
    built,
    call,
    check_program,
    check_run,
    number,
    program,
    recorded_runs,
    tensor,
)
from support import FULL, Net, assert_agrees, read, refusal

# Each program is dozens of kernels, which software drivers are slow to compile.
TESTS_PER_DEVICE = {"opencl": 4, "metal": 6} if FULL else {"vulkan": 8, "opencl": 1, "metal": 1}

ROUTES = ("portable", "mps", "mps_fp16")
PROGRAMS = [
    f"{route}_{family}" for route in ROUTES for family in ("elements", "layers", "indexing")
]
PROGRAMS += ["more_elements", "more_layers", "more_indexing", "reductions", "quantized"]
PROGRAMS += ["channels_last", "external", "dynamic", "control", "positions", "undecomposed"]
PROGRAMS += ["mps_dynamic", "mps_mask"]
DECODERS = ["llama_aten", "llama_mps", "llama_custom_sdpa", "llama_sdpa_with_kv_cache"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_pytorch(target, name):
    check_program(target, program(name))


@pytest.mark.parametrize("route", ROUTES)
def test_attention_fuses_across_partitions(target, route):
    """One query sees no key, and gets zeros."""
    runner = check_program(target, program(f"{route}_attention"))
    assert [kernel.name.split("_")[0] for kernel in runner._last_plan.kernels].count(
        "attention"
    ) == 2


@pytest.mark.parametrize("name", DECODERS)
def test_decoder_compiles_nothing_after_its_first_step(target, name):
    runner, plans = target.runner(program(name)), []
    for inputs, expected in recorded_runs(program(name)):
        check_run(runner, inputs, expected)
        if inputs[0].size == 1:
            plans.append((runner._last_plan.plans, runner._last_plan.pipelines))
    assert plans == plans[:1] * 32
    assert (runner._last_plan.segments, len(runner._last_plan.host_nodes)) == (1, 0)
    assert runner._last_plan.state_copied_bytes == 0


def test_position_past_the_kv_cache_is_an_error(target):
    runner = target.runner(program("llama_sdpa_with_kv_cache"))
    message = refusal(ingot.InputError, lambda: runner.run([np.array([[1]]), np.array([40])]))
    assert "out of range" in message


def test_buffers_persist_and_reset(target):
    runner = check_program(target, program("buffers"))
    assert set(runner._states.names) == {"total", "seeded"}
    runner.reset()
    check_run(runner, *recorded_runs(program("buffers"))[0])


@pytest.mark.parametrize("route", ["portable", "mps"])
def test_index_out_of_range_names_its_node(target, route):
    path = program(f"{route}_indexing")
    inputs, _ = recorded_runs(path)[0]
    inputs[3][1, 2, 0] = 4
    message = refusal(ingot.InputError, lambda: target.run(path, inputs))
    assert "embedding" in message.lower()


def test_quantised_activations_stay_on_the_gpu(gpu):
    inputs, _ = recorded_runs(program("quantized"))[0]
    assert not gpu.runner(program("quantized")).plan(inputs).host_nodes


def test_dynamic_shapes_vary_up_to_their_bounds(cpu):
    runner = (model := cpu.load(program("dynamic"))).runner()
    assert model.inputs[0].shape[0] == 1
    assert model.inputs[0].shape[1:] == ("<=6", "<=8", "<=3")
    message = refusal(ingot.InputError, lambda: runner.run([np.zeros((1, 7, 8, 3), np.float32)]))
    assert "[1, 7, 8, 3]" in message
    assert "at most [1, 6, 8, 3]" in message


def test_an_mps_slice_along_a_dynamic_axis_needs_the_bound(cpu):
    """The exporter has turned x[-1:] into x[2:3]."""
    inputs = [np.zeros((2, 2, 4, 5), np.float32)]
    assert "exported for 3" in refusal(
        ingot.InputError, lambda: cpu.run(program("mps_dynamic"), inputs)
    )


def test_methods(cpu):
    path, x = program("methods"), np.float32([1, 2, 3])
    assert sorted(cpu.load(path).methods) == ["forward", "get_size", "get_table", "negate"]
    for method, inputs, expected in [
        (None, [x], x + 1),
        ("negate", [x], -x),
        ("get_size", [], np.int64(7)),
        ("get_table", [], x - 1),
    ]:
        assert_agrees(cpu.run(read(path, method=method), inputs)[0], expected)
    message = refusal(ingot.InputError, read, path, method="decode")
    assert "no method 'decode'" in message
    assert "'negate'" in message


def test_data_files(cpu, tmp_path):
    path, data = shutil.copy(program("external"), tmp_path / "moved.pte"), FILES / "external.ptd"
    run = recorded_runs(program("external"))[0]
    assert ".ptd" in refusal(ingot.FileError, read, path)
    check_run(cpu.runner(read(path, data=[data])), *run)
    check_run(cpu.runner(read(path.read_bytes(), data=[data])), *run)
    (tmp_path / "moved.ptd").symlink_to(data)
    assert "outside the program's folder" in refusal(ingot.ModelError, read, path)
    read(path, data=[tmp_path / "moved.ptd"])
    (tmp_path / "linked.pte").symlink_to(program("external"))  # both links, as in a download cache
    (tmp_path / "moved.ptd").rename(tmp_path / "linked.ptd")
    read(tmp_path / "linked.pte")
    shutil.copy(data, tmp_path / "_default_external_constant.ptd")
    check_run(cpu.runner(path), *run)

    assert "is not a .ptd file" in refusal(ingot.ModelError, read, path, data=[path])
    other = tmp_path / "other.ptd"
    other.write_bytes(data.read_bytes().replace(b"4.bias", b"5.bias"))
    assert "holds the tensor '4.bias'" in refusal(ingot.ModelError, read, path, data=[other])


def test_command_line(tmp_path):
    shell, x = Shell(tmp_path), np.float32([1, 2, 3])
    shell("run", program("methods"), "--method", "negate", "-i", shell.save("x.npy", x), "-o", ".")
    assert_agrees(np.load(tmp_path / "output_0.npy"), -x)
    assert "get_size" in shell.json("inspect", program("methods"))["methods"]
    assert "choose one of" in shell.refusal("inspect", program("methods"), "--method", "other")
    assert shell.json("inspect", program("dynamic"))["dispatches"] > 0  # at its bounds
    moved = shell.save("moved.pte", program("external").read_bytes())
    shell("inspect", moved, "--data", FILES / "external.ptd")


@pytest.mark.parametrize("name", ["control", "buffers", "mps_fp16_layers", "external"])
def test_a_package_of_a_program_agrees(cpu, tmp_path, name):
    Shell(tmp_path).start("compile", program(name), "-o", "model.ingot")
    runner = cpu.runner(tmp_path / "model.ingot")
    for run in recorded_runs(program(name)):
        check_run(runner, *run, "fp16" in name)


def test_other_delegates_are_refused_by_name():
    data = program("mps_layers").read_bytes().replace(b"MPSBackend", b"QnnBackend")
    message = refusal(ingot.UnsupportedError, read, data)
    assert "'QnnBackend'" in message
    assert "no partitioner" in message


@pytest.mark.parametrize("identifier", ["ET12", "MP00", "INGT"])
def test_an_onnx_model_may_hold_the_identifier_by_chance(identifier):
    net = Net()
    model = net.model(net.Neg(net.input(np.float32([1]))))
    model.producer_name = identifier
    assert model.SerializeToString()[4:8] == identifier.encode()
    loaded = ingot.load(model.SerializeToString(), "cpu")
    assert loaded.inputs[0].name == "x0"


def test_unknown_operators_are_listed():
    data = program("portable_elements").read_bytes().replace(b"aten::erf", b"mine::erf")
    assert "mine.erf.out (1 node)" in refusal(ingot.UnsupportedError, read, data)


@pytest.mark.parametrize("address", [0, 32], ids=["reused", "fresh"])
def test_operators_with_scratch_tensors_are_listed(address):
    """Nothing writes a cortex_m kernel's scratch, which may have another tensor's address."""
    values = [tensor(32), tensor(16), tensor(address, (100,), kind=0)]
    calls = [call(0, 3, 2, 2), call(2, 3, 1, 1)]
    data = built(values, calls, operator="cortex_m::quantized_conv2d")
    assert "cortex_m.quantized_conv2d.out (2 nodes)" in refusal(ingot.UnsupportedError, read, data)


def test_a_transposed_convolution_in_mps_is_refused(cpu):
    assert "transposed" in refusal(
        ingot.ModelError, lambda: cpu.runner(program("refused_transposed"))
    )


# ---- Built programs ----


def test_constants_inside_the_flatbuffer(cpu):
    """Older releases keep them there."""
    x = np.float32([1, 2, 3])
    buffers = np.uint8([]), x.view(np.uint8)
    data = built([tensor(16), tensor(buffer=1)], [call(0, 2, 1, 1)], buffers=buffers)
    check_run(cpu.runner(data), [x], {"y": x * x})


def test_quantised_sum(target):
    """PyTorch has no eager form of this operator or of the next two."""
    x, arguments = np.float32([-70, 3, 120]), [0.03, 2, 0, 0, 0.05, -9, 0, 0, 0.073, 1, -128, 127]
    values = [tensor(16, kind=1), *map(number, arguments)]
    step = call(0, 2, 3, 4, 5, 0, *range(6, 14), 1, 1)
    data = built(values, [step], operator="quantized_decomposed::add")
    total = ((x - 2) * 0.03 + (x + 9) * 0.05) / 0.073
    check_run(target.runner(data), [x], {"y": np.clip(total.round() + 1, -128, 127).astype("i1")})


@pytest.mark.parametrize("name", ["mixed_mm", "mixed_linear"])
def test_matmuls_with_quantised_weights(target, name):
    x, scales = np.float32([1, -2, 3]), np.float32([0.5, 0.25, 2])
    steps = np.arange(-4, 5, dtype=np.int8).reshape(3, 3)
    values = [tensor(16), tensor(None, (3, 3), 1, kind=1), tensor(buffer=2), (np.uint8(1), {})]
    buffers = np.uint8([]), steps.ravel().view(np.uint8), scales.view(np.uint8)
    data = built(values, [call(0, 2, 3, 4, 1, 1)], 1, buffers, f"quantized_decomposed::{name}")
    weights = steps * scales[:, None]
    check_run(target.runner(data), [x], {"y": x @ (weights if name == "mixed_mm" else weights.T)})
