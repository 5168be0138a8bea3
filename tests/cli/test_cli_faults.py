"""The command, with calls failing in turn as tests/faults/command.c arranges.

It must say why and exit with the right status, or else give what it gives without the fault.
"""

import json
import random
import re
import shutil
from pathlib import Path

import metal_stand_in
import numpy as np
import pytest
from checkout import BUILD
from command_line import Shell
from metal_pack_support import FILL, Packer
from support import FULL

MODELS = Path(__file__).parents[1] / "faults" / "models"
PROGRAM = "ingot_with_faults"
LAYER = [MODELS / "layer.onnx", "--shape", "x0=4x16", "--threads", 1]
WRITERS = {
    "run": ["run", "-d", "cpu", MODELS / "layer.onnx", "-i", "x.npy", "-o", "out"],
    "trace": ["bench", "-d", "cpu", *LAYER, "--runs", 1, "--trace", "out/trace.json"],
    "dump": ["inspect", "-d", "cpu", *LAYER, "--dump", "out"],
    "compile": ["compile", *LAYER[:3], "--target", "vulkan", "-o", "out/layer.ingot"],
    "metal-pack": ["metal-pack", "fill.spv", "-o", "out/k.mtl1", "--dump", "out"],
}

pytestmark = pytest.mark.skipif(
    not (BUILD / PROGRAM).exists(), reason="it is built on Linux, with -DINGOT_BUILD_TESTS=ON"
)


@pytest.fixture
def ingot(tmp_path):
    shell = Shell(tmp_path)
    shell.save("x.npy", np.ones((2, 16), np.float32))
    (tmp_path / "out").mkdir()
    return shell


def with_fault(ingot, fault, words, status):
    scratch = ingot.folder / "scratch"
    scratch.mkdir()
    variables = {"INGOT_FAULT": fault, "TMPDIR": "scratch"}
    result = ingot.start(*words, program=PROGRAM, env=variables, status=status)
    scratch.rmdir()  # which fails if anything was left there
    return result


def count_calls(result):
    return int(result.stderr.splitlines()[-1])


def turns(ingot, kind, words, sample, full, spare_last=0):
    """Runs it without a fault, and gives its report and a seeded sample of its calls' numbers."""
    result = with_fault(ingot, kind, words, 0)
    count = count_calls(result) - spare_last
    assert count > 0
    chosen = random.Random(0).sample(range(count), min(count, full if FULL else sample))
    return result.stdout, sorted(chosen)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_names_the_file_and_leaves_none_in_part(ingot, name):
    out = ingot.folder / "out"
    if name == "metal-pack":
        Packer(ingot.folder).shader("fill", FILL)
    _, chosen = turns(ingot, "disk", WRITERS[name], 1 if name == "trace" else 4, 20)
    whole = contents(out)
    for turn in chosen:
        for file in whole:
            (out / file).write_bytes(b"old")
        message = with_fault(ingot, f"disk {turn}+", WRITERS[name], 1).stderr
        left = contents(out)
        assert left.keys() == whole.keys()
        assert all(left[file] in (b"old", whole[file]) for file in left)
        folder, file = re.search(r"cannot write (\w+)/(\S+): No space left", message).groups()
        assert folder == "scratch" or left[file] == b"old"


@pytest.mark.parametrize("words", [["--help"], ["inspect", "-d", "cpu", *LAYER, "--json"]])
def test_a_full_standard_output_is_an_error(ingot, words):
    with open("/dev/full", "w") as full:
        message = ingot.start(*words, stdout=full, status=1).stderr
    assert "cannot write to standard output: No space left" in message


@pytest.mark.parametrize("verb", ["run", "inspect", "verify"])
def test_a_lack_of_memory_never_shortens_a_report(ingot, verb):
    words = [verb, "-d", "cpu", MODELS / "layer.onnx", "-i", "x.npy", "--threads", 1, "--json"]

    def untimed(report):
        return {key: value for key, value in json.loads(report).items() if key[-3:] != "_ms"}

    report, chosen = turns(ingot, "host", words, 5, 100)
    for turn in chosen:
        result = with_fault(ingot, f"host {turn}", words, (0, 1, 3))
        if result.returncode == 0:
            assert untimed(result.stdout) == untimed(report)
        else:
            assert "memory" in result.stderr or "open files" in result.stderr


@pytest.mark.parametrize("verb", ["run", "bench", "verify", "tune"])
def test_a_lost_device_is_a_device_failure(ingot, device_id, verb):
    if device_id == "cpu" or (device_id == "metal" and metal_stand_in.IS_REAL):
        pytest.skip("this device cannot be made to fail")
    more = {"bench": ["--runs", 2], "tune": ["--seconds", 0.1, "--cache", "cache"]}
    words = [verb, "-d", device_id, MODELS / "layer.onnx", "-i", "x.npy", *more.get(verb, [])]
    # When the answer is already out, closing waits for OpenCL's two queues, or for CUDA's uploads.
    closing_waits = {"opencl": 2, "cuda": 3}.get(device_id, 0)
    for turn in turns(ingot, "loss", words, 1, 4, closing_waits)[1]:
        shutil.rmtree(ingot.folder / "cache", ignore_errors=True)
        result = with_fault(ingot, f"loss {turn}+", words, (0, 3))
        # The number of polls and of timed runs varies, so this run may have ended before the turn.
        if result.returncode == 0:
            assert count_calls(result) - closing_waits <= turn
            continue
        assert "the device was lost" in result.stderr
        assert result.stdout == ""
