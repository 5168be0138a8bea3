"""MobileNetV2 and BERT encoders as ExecuTorch programs, portable and lowered for MPS.

ExecuTorch needs its own version of PyTorch, so the exports run in another environment: the one
that EXECUTORCH_PYTHON names, or else build/venv-executorch.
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
ROUTES = ["portable", "mps", "mps_fp16"]


def executorch_python():
    if python := os.environ.get("EXECUTORCH_PYTHON"):
        return Path(python)
    subprocess.run([ROOT / "scripts" / "setup.sh", "executorch"], check=True)
    return ROOT / "build" / "venv-executorch" / "bin" / "python"


@pytest.fixture(params=ROUTES)
def program(request, name, folder):
    """The answers are written last, so an interrupted export does not count."""
    wanted = [f"{name}.{route}" for route in ROUTES]
    if missing := [stem for stem in wanted if not (folder / f"{stem}.npz").exists()]:
        command = [executorch_python(), ROOT / "tests/pte/export_models.py", folder, *missing]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT / "bench")})
    return folder / f"{name}.{request.param}.pte"


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_pytorch(program, device, f16):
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


@pytest.mark.parametrize("code", EXPORTS, ids=["portable", "mps"])
@pytest.mark.parametrize("model", [LINEAR, CHANGED_BY_THE_EXPORTER], ids=["linear", "lossy"])
def test_the_manuals_exports(model, code, tmp_path):
    subprocess.run([executorch_python(), "-c", model + code], cwd=tmp_path, check=True)
    run = np.load(tmp_path / "run.npz")
    assert_agrees(TARGETS["cpu"].run(tmp_path / "model.pte", [run["x"]])[0], run["y"])
