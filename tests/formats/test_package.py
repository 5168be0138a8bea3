"""Packages give their source models' answers, and refuse to load when they are damaged."""

import dataclasses
import random
import shutil
from pathlib import Path

import conformance
import ingot
import numpy as np
import pytest
from conformance_failures import EXPECTED_FAILURES
from package_support import HEADER, checksum, decode_package, mixed_net, reseal, save
from pte_support import check_program, program, recorded_runs
from support import FULL, Net, Target, assert_agrees, open_device, read, reference, seeds

COMMITTED = Path(__file__).parents[1] / "packages"
PROFILES = {"cpu": "cpu", "vulkan": "vulkan-1.1", "opencl": "opencl-1.2", "metal": "apple7"}


def noise(*shape, seed=0):
    """The committed packages hold weights that were drawn in exactly this way."""
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def layers(batch=3):
    net = Net()
    hidden = net.Relu(net.MatMul(net.input(noise(3, 40), [batch, 40]), noise(40, 24) / 6))
    return net, net.model(net.Softmax(net.Add(hidden, noise(24))))


def refusal(data):
    with pytest.raises(ingot.Error) as caught:
        read(bytes(data))
    return caught.value


# ---- Answers ----


@pytest.mark.parametrize("f16", [False, True])
def test_stored_kernels_give_the_source_models_answers(target, tmp_path, f16):
    net, model = layers()
    profile = target.limits or "cuda-sm90" if target.device == "cuda" else PROFILES[target.device]
    path = save(model, tmp_path / "p", profile, f16=f16, flags=target.flags)
    runner = target.runner(path)
    assert_agrees(runner.run(net.feeds)[0], reference(model, net.feeds)[0], f16)
    if not open_device(target.device).info.is_gpu:  # a real one may prefer kernels of its own
        assert runner._last_plan.stored_pipelines == runner._last_plan.pipelines


def test_kernels_made_on_a_device_all_serve_it(gpu, tmp_path):
    net, model = layers()
    device = open_device(gpu.device, gpu.limits)
    runner = gpu.runner(save(model, tmp_path / "p", device=device, flags=gpu.flags))
    np.testing.assert_array_equal(runner.run(net.feeds), gpu.run(model, net.feeds))
    assert runner._last_plan.stored_pipelines == runner._last_plan.pipelines > 0


def test_stored_shapes_count_as_declared_and_others_get_new_kernels(tmp_path):
    _, model = layers("batch")
    sets = [[noise(1, 40)], [noise(5, 40)]]
    path = save(model, tmp_path / "p", device=open_device("vulkan"), input_sets=sets)
    runner = Target("vulkan").runner(path)
    for inputs, is_stored in (sets[1], True), (sets[0], True), ([noise(9, 40)], False):
        assert_agrees(runner.run(inputs)[0], reference(model, {"x0": inputs[0]})[0])
        assert (runner._last_plan.stored_pipelines == runner._last_plan.pipelines) == is_stored


def test_kernels_past_a_devices_limits_are_not_used(tmp_path):
    net, model = layers()
    path = save(model, tmp_path / "p", "nvidia-h100,opencl,metal", f16=True)
    runner = Target("vulkan", limits="phone").runner(path)
    assert_agrees(runner.run(net.feeds)[0], reference(model, net.feeds)[0], f16=True)
    assert runner._last_plan.stored_pipelines == 0


def test_kernels_of_another_convention_are_not_used(tmp_path):
    net, model = layers()
    path = save(model, tmp_path / "p", device=open_device("vulkan"))
    convention = decode_package(path)["targets"][0]["convention"].to_bytes(8, "little")
    runner = Target("vulkan").runner(reseal(path.read_bytes().replace(convention, b"elsewise")))
    assert_agrees(runner.run(net.feeds)[0], reference(model, net.feeds)[0])
    assert runner._last_plan.stored_pipelines == 0


def test_stored_code_is_what_runs(tmp_path):
    net = Net()
    model = net.model(net.Add(net.input(np.zeros(8, np.float32)), np.float32(1234.5)))
    data = save(model, tmp_path / "p", device=open_device("vulkan")).read_bytes()
    end = HEADER.unpack_from(data)[5]
    changed = data[:end].replace(np.float32(1234.5).tobytes(), np.float32(7).tobytes()) + data[end:]
    assert Target("vulkan").run(reseal(changed), net.feeds)[0].tolist() == [7] * 8


@dataclasses.dataclass
class ThroughPackage:
    """A target that saves each model and runs what it loads back."""

    path: Path

    def runner(self, model, f16=False):
        return Target("cpu").runner(save(model, self.path).read_bytes(), f16)


def test_the_onnx_suite_survives_a_package(tmp_path):
    cases = [case for case in conformance.find_cases() if case.name not in EXPECTED_FAILURES]
    with_subgraphs = [case for case in cases if case.operators & {"If", "Loop", "Scan"}]
    for case in cases if FULL else random.Random(0).sample(cases, 100) + with_subgraphs[:12]:
        conformance.check_case(ThroughPackage(tmp_path / "p"), case)


@pytest.mark.parametrize(
    "name", ["buffers", "control", "dynamic", "external", "quantized", "llama_aten", "mps_layers"]
)
def test_executorch_programs_survive_a_package(tmp_path, name):
    check_program(ThroughPackage(tmp_path / "p"), program(name))


def test_a_graph_built_by_calls_survives_a_package(cpu, tmp_path):
    graph, x, w = ingot.Graph("cpu"), noise(4, 32), noise(32, 16)
    graph.output(graph.matmul(graph.input("x", x.shape), w, m0=2), "y")
    graph.compile().save(path := tmp_path / "p", ["vulkan"])
    assert_agrees(cpu.run(path, [x])[0], x @ w)


def test_version_1_still_loads_with_its_kernels(target):
    """The file is `layers()`, for Vulkan, OpenCL and Metal. No release may write it again."""
    net, model = layers()
    (output,) = target.run(COMMITTED / "version1_kernels.ingot", net.feeds)
    assert_agrees(output, reference(model, net.feeds)[0])


def test_version_1_still_loads_all_that_a_model_holds(cpu):
    """The file is `mixed_net()`, for f16. The outputs are from ONNX's reference evaluator."""
    runner = cpu.runner(COMMITTED / "version1.ingot")
    with np.load(COMMITTED / "version1.npz") as saved:
        outputs = runner.run([saved["x"], np.bool_(True)])
        assert_agrees(outputs[0], saved["chosen"], f16=True)
        assert_agrees(outputs[1], saved["hidden"], f16=True)


def test_version_1_still_keeps_state(cpu):
    check_program(cpu, COMMITTED / "version1_state.ingot")


# ---- Weights rounded to float16 ----


@pytest.mark.parametrize(
    ("large", "bytes_each"), [([6e4, -65504], 2), ([1e6, -3.4e38], 4)], ids=["fit", "overflow"]
)
def test_f16_rounds_the_weights_that_fit_and_changes_no_bit(target, tmp_path, large, bytes_each):
    net, weights = Net(), noise(128, 96) / 11
    weights[:2, :2] = [large, [1e-7, 65519]]
    x = noise(2, 128) * (np.arange(128) > 1) + np.float32(1e-5)
    model = net.model(net.MatMul(net.input(x), weights))
    whole, rounded = save(model, tmp_path / "whole"), save(model, tmp_path / "rounded", f16=True)
    sizes = [HEADER.unpack_from(path.read_bytes())[6] for path in (whole, rounded)]
    assert sizes == [weights.nbytes, weights.size * bytes_each]
    expected = target.run(model, net.feeds, f16=True)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(target.run(rounded, net.feeds), expected)


def test_f16_keeps_infinities_and_nan(cpu, tmp_path):
    net, weights = Net(), noise(512)
    weights[:3] = [np.inf, -np.inf, np.nan]
    model = net.model(net.Add(net.input(noise(512)), weights))
    path = save(model, tmp_path / "p", f16=True)
    assert decode_package(path)["model"]["constants"][0]["is_halved"]
    assert_agrees(cpu.run(path, net.feeds)[0], noise(512) + weights, f16=True)


def test_f16_leaves_whole_the_floats_that_feed_an_index_or_are_computed_with(cpu, tmp_path):
    net, positions = Net(), np.arange(4001, 4401, dtype=np.float32)
    shared, table = net.operand(positions), net.input(np.arange(5000, dtype=np.int32))
    x = net.input(np.zeros(400, np.float32))
    by_input = net.Gather(table, net.Cast(net.Add(x, positions.copy()), to=7))
    by_constant = net.Gather(table, net.Cast(shared, to=7))
    small_difference = net.Add(x, net.Sub(positions + 1, positions.copy()))
    model = net.model(by_input, by_constant, net.Mul(x, shared), small_difference)
    path = save(model, tmp_path / "p", f16=True)
    for actual, expected in zip(cpu.run(path, net.feeds), reference(model, net.feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_f16_reaches_weights_after_a_branch_when_given_data(cpu, tmp_path):
    net, model = mixed_net()
    path = save(model, tmp_path / "p", f16=True, input_sets=[map(np.asarray, net.feeds.values())])
    nodes = decode_package(path)["model"]["graph"]["nodes"]
    tensors = [a["tensor"] for node in nodes for a in node.get("attributes", []) if "tensor" in a]
    assert [tensor["is_halved"] for tensor in tensors] == [True]
    for actual, expected in zip(
        cpu.run(path, net.feeds), cpu.run(model, net.feeds, f16=True), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


# ---- The file ----


def test_the_file_is_as_its_schema_says(tmp_path):
    _, model = layers()
    path = save(model, tmp_path / "p", "vulkan,opencl,metal")
    data, package = path.read_bytes(), decode_package(path)
    root, tag, version, root_again, stored_sum, offset, size = HEADER.unpack_from(data)
    assert (tag, version, root_again, offset % 4096) == (b"INGT", 1, root, 0)
    assert stored_sum == checksum(data[24:offset])
    assert data[offset + size :] == checksum(data[offset : offset + size]).to_bytes(8, "little")
    for tensor, source in zip(package["model"]["constants"], model.graph.initializer, strict=True):
        assert tensor["offset"] % 64 == 0 and tensor["shape"] == source.dims
        assert data[offset + tensor["offset"] :].startswith(source.raw_data)
    assert [target["language"] for target in package["targets"]] == ["SPIRV", "OpenCLC", "MSL"]
    for target in package["targets"]:
        for kernel in target["kernels"]:
            library, threads = target["libraries"][kernel["library"]], kernel["workgroup_size"]
            code = np.uint32(library.get("spirv", [])).tobytes() or library["source"].encode()
            assert kernel["entry_point"].encode() in code
            assert threads[0] > 0 and threads[1:] == [1, 1]
            assert kernel["binding_flags"][0] == "ReadOnly" and 0 in kernel["binding_flags"]


def test_equal_input_gives_equal_bytes(tmp_path):
    _, model = mixed_net()
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    options = {"targets": "vulkan,opencl,metal", "input_sets": [[noise(2, 32), np.array(True)]]}
    first = save(model, tmp_path / "first", **options)
    second = save(tmp_path / "model.onnx", tmp_path / "second", **options)
    assert first.read_bytes() == second.read_bytes()
    again = save(first, tmp_path / "again", **options)
    assert save(again, again, **options).read_bytes() == save(again, second, **options).read_bytes()


@pytest.mark.skipif(not FULL, reason="it writes 2.3 GB")
def test_weights_may_pass_2_gib(cpu, tmp_path):
    net, rows = Net(), 1_100_000
    index = net.input(np.array([rows - 1]))
    model = net.model(*(net.Gather(np.zeros((1, 1024), np.uint8), index) for _ in range(2)))
    with (tmp_path / "data").open("wb") as data:
        for number, tensor in enumerate(model.graph.initializer):
            tensor.ClearField("raw_data")
            tensor.dims[0], tensor.data_location = rows, tensor.EXTERNAL
            tensor.external_data.add(key="location", value="data")
            tensor.external_data.add(key="offset", value=str(number * rows * 1024))
            data.seek((number + 1) * rows * 1024 - 1)
            data.write(bytes([number + 1]))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    outputs = cpu.run(save(tmp_path / "model.onnx", tmp_path / "p"), net.feeds)
    shutil.rmtree(tmp_path)
    assert [output[0, -1] for output in outputs] == [1, 2]


# ---- Bad input ----


@pytest.fixture
def package(tmp_path):
    return bytearray(save(mixed_net()[1], tmp_path / "p").read_bytes())


def test_a_newer_format_is_refused(package):
    package[8] = 2
    error = refusal(package)
    assert isinstance(error, ingot.UnsupportedError) and "format version 2" in str(error)


def test_any_changed_byte_is_refused(package):
    for offset in [*range(12, 48), *range(48, len(package), 61), len(package) - 1]:
        package[offset] ^= 0x10
        assert "damaged" in str(refusal(package)), offset
        package[offset] ^= 0x10


def test_any_truncation_is_refused(package):
    for size in [*range(8, len(package), 397), len(package) - 1]:
        assert "truncated" in str(refusal(package[:size])), size


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_forged_packages_never_crash(cpu, tmp_path, seed):
    """Their checksums hold, so each reaches the reader's own checks."""
    net, model = mixed_net()
    source, inputs = model, list(net.feeds.values())
    if seed % 2:
        source, inputs = program("buffers"), recorded_runs(program("buffers"))[0][0]
    data, rng = save(source, tmp_path / "p").read_bytes(), random.Random(seed)
    used = len(data[: HEADER.unpack_from(data)[5]].rstrip(b"\0"))
    for _ in range(400):
        forged = bytearray(data)
        for _ in range(rng.choice([1, 1, 3])):
            forged[rng.randrange(40, used)] = rng.choice([0, 1, 2, 4, 255, rng.randrange(256)])
        try:
            cpu.run(reseal(forged), inputs)
        except ingot.Error as error:
            assert str(error)


def test_an_unknown_target_lists_the_known_ones(tmp_path):
    with pytest.raises(ingot.Error, match=r"no target 'rocm'.*nvidia-h100"):
        save(layers()[1], tmp_path / "p", "vulkan,rocm")
    assert list(tmp_path.iterdir()) == []


def test_tensors_that_end_in_different_blocks(cpu, tmp_path):
    """Weights are written, and checksummed, a MiB at a time."""
    rng, net = np.random.default_rng(0), Net()
    tables = [rng.random(size, np.float32) for size in (100_001, 2**18, 5, 300_000)]
    x = net.input(np.float32([1]))
    path = save(net.model(*[net.Add(table, x) for table in tables]), tmp_path / "p", "opencl")
    for actual, table in zip(cpu.run(path, net.feeds), tables, strict=True):
        np.testing.assert_array_equal(actual, table + 1)


def test_a_package_does_not_replace_a_folder(tmp_path):
    net = Net()
    with pytest.raises(ingot.Error, match="it is a folder"):
        save(net.model(net.Neg(net.input(np.float32([1])))), tmp_path, "opencl")
