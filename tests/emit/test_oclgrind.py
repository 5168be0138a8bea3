"""Every generator's kernels under Oclgrind, a simulator that reports races and stray accesses."""

from pathlib import Path

import numpy as np
import pytest
from command_line import Shell
from kernel_nets import NETS
from support import FULL, Net, assert_agrees, reference

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
OPTIONS = {
    "plain": [],
    "phone-f16": ["--limits", "phone", "--precision", "f16"],
    "parametric": ["--parametric"],
}
# By default each network takes one set of options, in turn.
CASES = [
    pytest.param(write, options, id=f"{write.__name__}-{name}")
    for i, write in enumerate(NETS)
    for k, (name, options) in enumerate(OPTIONS.items())
    if FULL or i % len(OPTIONS) == k
]


@pytest.mark.parametrize(("write", "options"), CASES)
def test_no_races_or_stray_accesses(write, options, tmp_path):
    assert DRIVER.exists(), "Debian's oclgrind package is not installed"
    ingot, net = Shell(tmp_path), Net()
    outputs = write(net)
    model = net.model(*outputs)
    words = ["run", ingot.save("model.onnx", model), "-d", "opencl", "-o", "out", *options]
    for name, array in net.feeds.items():
        words += ["-i", ingot.save(f"{name}.npy", array)]
    # The oclgrind command does not reach a program that opens the loader at run time.
    ingot.save("oclgrind.icd", bytes(DRIVER))
    simulator = {
        "OCL_ICD_VENDORS": str(tmp_path),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_CHECK_API": "1",
        "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",  # it cannot run all that its optimiser writes
        "OCLGRIND_LOG": "findings.txt",
    }
    result = ingot.start(*words, env=simulator)

    assert "Oclgrind" in result.stdout
    assert (tmp_path / "findings.txt").read_text() + result.stderr == ""
    for name, expected in zip(outputs, reference(model, net.feeds), strict=True):
        assert_agrees(np.load(tmp_path / "out" / f"{name}.npy"), expected, "f16" in options)
