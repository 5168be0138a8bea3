"""Whole models and a sample of ONNX's tests, through each vendor's compiler."""

import sys

import pytest
from checkout import BUILD, ROOT
from command_line import call
from conformance import find_cases, read_tensors
from conformance_failures import EXPECTED_FAILURES
from kernel_nets import floats
from layout import MAIN_MODELS, Export
from support import CPU, FULL, Net
from sweep_case import Case
from sweep_cases import CASES
from vendor_gpus import GPUS, NATIVE_GPUS, assert_none_spills, precision
from vendor_nets import heavy_layers, resnet18, weights


def title(name, f16):
    return f"{name} {'f16' if f16 else 'fp32'}"


@pytest.mark.parametrize("name", MAIN_MODELS)
@pytest.mark.parametrize("gpu_name", NATIVE_GPUS)
def test_benchmark_models_do_not_spill(gpu_name, name, f16, tabulate):
    export = Export(BUILD / "models", name, "dynamo")
    if not export.exists():
        call(sys.executable, ROOT / "bench/models.py", export.folder, name, "--exporters", "dynamo")
    report = GPUS[gpu_name].inspect(export.model, *precision(f16))
    assert_none_spills(tabulate(title(name, f16), report))


@pytest.mark.parametrize("write", [resnet18, heavy_layers])
@pytest.mark.parametrize("gpu_name", ["mali-g610"])
def test_compiles_for_mali(gpu_name, write, f16, saved, tabulate):
    """Emulation makes its compiler many times slower, so its times prove nothing."""
    report = GPUS[gpu_name].inspect(saved(write), *precision(f16))
    kernels = tabulate(title(write.__name__, f16), report)
    assert not report["host_nodes"]
    if write is resnet18:
        assert [x for x in kernels if x["spills"]] == []


def is_planned_at_once(model, inputs):
    """A fake device computes no values, so a plan must not depend on any."""
    runner = CPU.runner(model)
    runner.run(inputs)
    return runner.plan(inputs).segments == 1


@pytest.fixture(scope="module")
def onnx_tests():
    cases = [x for x in find_cases() if x.is_plain and x.name not in EXPECTED_FAILURES]
    inputs = {
        x.folder / "model.onnx": read_tensors(x.folder / "test_data_set_0", "input")
        for x in cases[:: 1 if FULL else 20]
    }
    return [model for model in inputs if is_planned_at_once(model, inputs[model])]


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    """The sweep's cases. ONNX's tests are tiny, and these have the sizes of real models."""
    folder = tmp_path_factory.mktemp("sweep")
    for number, (name, define) in enumerate(CASES.items()):
        case = Case(define, name, "small", seed=0, is_gpu=True)
        model = case.model(*case.outputs)
        if is_planned_at_once(model, case.feeds):
            (folder / f"{number}.onnx").write_bytes(model.SerializeToString())
    return sorted(folder.iterdir())


@pytest.mark.parametrize("kind", ["onnx_tests", "operators"])
@pytest.mark.parametrize("gpu_name", NATIVE_GPUS)
def test_small_models_do_not_spill(gpu_name, kind, request, tabulate):
    reports = [GPUS[gpu_name].inspect(model) for model in request.getfixturevalue(kind)]
    assert_none_spills(tabulate(f"{len(reports)} {kind}", *reports))


@pytest.mark.parametrize("gpu_name", [name for name, gpu in GPUS.items() if gpu.profile])
def test_a_gpu_takes_its_family_s_stored_kernels(gpu_name, f16, tmp_path):
    net, gpu, package = Net(), GPUS[gpu_name], tmp_path / "model.ingot"
    x = net.MatMul(net.input(floats(96, 256)), weights(256, 256))
    (tmp_path / "model.onnx").write_bytes(net.model(net.Softmax(x)).SerializeToString())
    targets = ",".join(["vulkan", "nvidia-h100", *(x.profile for x in GPUS.values() if x.profile)])
    words = tmp_path / "model.onnx", "--target", targets, "-o", package, *precision(f16)
    call(BUILD / "ingot", "compile", *words)
    report = gpu.inspect(package)
    assert report["stored_pipelines"] == report["pipelines"] > 0
