"""MobileNetV2, BERT encoders and a small Llama as ExecuTorch programs: portable, and lowered for
MPS and for XNNPACK.

ExecuTorch needs its own version of PyTorch, so the exports run in other environments. Those for
XNNPACK use the current release: EXECUTORCH_CURRENT_PYTHON, or else build/venv-executorch-current.
The others use the last release with MPS: EXECUTORCH_PYTHON, or else build/venv-executorch.
"""

import os
import subprocess
from pathlib import Path

import models
import numpy as np
import pytest
from layout import Export
from manual import examples
from pte_support import check_program, recorded_runs
from support import FULL, TARGETS, assert_agrees

ROOT = Path(__file__).parents[2]
NAMES = ["mobilenet_v2", "minilm_l6"] + ["bert_base"] * FULL
ROUTES = ["portable", "mps", "mps_fp16", "xnnpack_float"]


def executorch_python(is_current):
    name = "executorch-current" if is_current else "executorch"
    if python := os.environ.get(f"{name.upper().replace('-', '_')}_PYTHON"):
        return Path(python)
    subprocess.run([ROOT / "scripts" / "setup.sh", name], check=True)
    return ROOT / "build" / f"venv-{name}" / "bin" / "python"


def exported(folder, name, route):
    """The answers are written last, so an interrupted export does not count."""
    stem = f"{name}.{route}"
    if not (folder / f"{stem}.npz").exists():
        python = executorch_python("xnnpack" in route)
        command = [python, ROOT / "tests/pte/export_models.py", folder, stem]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT / "bench")})
    return folder / f"{stem}.pte"


@pytest.fixture(params=ROUTES)
def program(request, name, folder):
    return exported(folder, name, request.param)


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_the_recorded_answers(program, device, f16):
    check_program(device, program, f16)


@pytest.mark.parametrize("name", NAMES)
def test_dispatches_are_within_a_tenth_of_onnx(name, program, folder, f16):
    onnx = Export(folder, name, "dynamo")
    if not onnx.exists():
        models.export(models.build(name), onnx)
    # An fp16 program is held to what float16 does for the ONNX form.
    runner = TARGETS["vulkan"].runner(onnx.model, f16 or "fp16" in program.name)
    theirs = runner.plan([np.load(onnx.input)])
    ours = TARGETS["vulkan"].runner(program, f16).plan(recorded_runs(program)[0][0])
    print(f"{program.name}: {ours.dispatches} dispatches; ONNX {theirs.dispatches}")
    assert ours.dispatches <= 1.1 * theirs.dispatches
    assert (ours.segments, ours.host_nodes) == (1, [])


def distance(outputs, others):
    """The relative L2 error over all of them."""
    a, b = (
        np.concatenate([x.ravel() for x in arrays], dtype=float) for arrays in (outputs, others)
    )
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def recorded_outputs(path, answers="out"):
    return [y for _, outputs in recorded_runs(path, answers) for y in outputs.values()]


def distance_from_the_runtime(device, path):
    runner = device.runner(path)
    ours = [y.copy() for inputs, _ in recorded_runs(path) for y in runner.run(inputs)]
    return distance(ours, recorded_outputs(path))


QUANTISED = [("mobilenet_v2", form) for form in ("fp16", "int8")]
QUANTISED += [("minilm_l6", form) for form in ("dynamic8", "blocked4")]


@pytest.mark.parametrize(("name", "form"), QUANTISED)
def test_quantised_answers_are_as_near_the_runtime_as_pytorchs(name, form, folder, device):
    """One number that rounds the other way changes many in later layers, so no two ways to sum
    agree more closely."""
    path = exported(folder, name, f"xnnpack_{form}")
    theirs = distance(recorded_outputs(path, "torch"), recorded_outputs(path))
    assert distance_from_the_runtime(device, path) <= 1.5 * theirs


@pytest.mark.parametrize("form", ["float", "fused"])
def test_llama_agrees_with_the_runtime(form, folder, device):
    check_program(device, exported(folder, "llama", f"xnnpack_{form}"))


def test_quantised_llama_is_nearer_the_runtime_than_the_float_one_is(folder, device):
    path, exact = (exported(folder, "llama", f"xnnpack_{x}") for x in ("blocked4", "fused"))
    lost = distance(recorded_outputs(exact), recorded_outputs(path))
    assert distance_from_the_runtime(device, path) <= lost / 2


LINEAR = """
import numpy, torch
torch.manual_seed(0)
model, example_inputs = torch.nn.Linear(4, 3), (torch.randn(2, 4),)
numpy.savez("run.npz", x=example_inputs[0], y=model(*example_inputs).detach())
"""
EXPORTS = [
    x.code for x in examples(ROOT / "docs" / "using" / "executorch.md") if x.language == "python"
]
CHANGED_BY_THE_EXPORTER = """
import numpy, torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.transposed = torch.nn.ConvTranspose2d(2, 2, 3, padding=1)

    def forward(self, x):
        m, i = x[0, 0], (x[0, 1, 0, :2] > 9).int() + torch.arange(2, dtype=torch.int32)
        results = self.transposed(x), (x * 3).long().float() * 3, torch.floor_divide(x, 0.3)
        results += torch.addmm(m, m, m, alpha=2, beta=3), i * 0.5, (x * 3).int() > 0, m[1:] * 3
        results += (m.index_put((i.long(),), m[:2], accumulate=True),)
        return torch.cat([result.flatten().float() for result in results])

torch.manual_seed(0)
model, example_inputs = Model(), (torch.randn(1, 2, 4, 4),)
numpy.savez("run.npz", x=example_inputs[0], y=model(*example_inputs).detach())
"""


@pytest.mark.parametrize("code", EXPORTS, ids=["portable", "xnnpack", "mps"])
@pytest.mark.parametrize("model", [LINEAR, CHANGED_BY_THE_EXPORTER], ids=["linear", "lossy"])
def test_the_manuals_exports(model, code, tmp_path):
    python = executorch_python("MPS" not in code)
    subprocess.run([python, "-c", model + code], cwd=tmp_path, check=True)
    run = np.load(tmp_path / "run.npz")
    assert_agrees(TARGETS["cpu"].run(tmp_path / "model.pte", [run["x"]])[0], run["y"])
