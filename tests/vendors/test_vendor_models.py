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


@pytest.fixture(scope="module")
def onnx_cases():
    """A fake device computes no values, so a case's plan must not depend on any."""
    cases = [x for x in find_cases() if x.is_plain and x.name not in EXPECTED_FAILURES]
    chosen = []
    for case in cases[:: 1 if FULL else 20]:
        runner = CPU.runner(case.folder / "model.onnx")
        runner.run(inputs := read_tensors(case.folder / "test_data_set_0", "input"))
        if runner.plan(inputs).segments == 1:
            chosen.append(case.folder)
    return chosen


@pytest.mark.parametrize("gpu_name", NATIVE_GPUS)
def test_onnx_cases_do_not_spill(gpu_name, onnx_cases, tabulate):
    reports = [GPUS[gpu_name].inspect(folder / "model.onnx") for folder in onnx_cases]
    assert_none_spills(tabulate(f"{len(reports)} ONNX tests", *reports))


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
