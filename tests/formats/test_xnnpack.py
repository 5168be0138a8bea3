"""Programs that are lowered for XNNPACK, against ExecuTorch's own runtime. pte/export_xnnpack.py
writes them."""

import shutil

import ingot
import numpy as np
import pytest
from package_support import save
from pte_support import FILES, check_program, check_run, program, recorded_runs, xnnpack_graphs
from support import FULL, read, refusal

TESTS_PER_DEVICE = {"opencl": 4, "metal": 6} if FULL else {"vulkan": 2, "opencl": 0, "metal": 1}

PROGRAMS = """elements layers layers_1_4 fp16_elements fp16_layers channels_last dynamic_shapes
    external int8 int8_per_tensor dynamic8 dynamic4 blocked4 dynamic_convolution newer_operators"""
DECODERS = ["llama", "llama_blocked4", "llama_blocked4_1_4", "llama_int8_cache"]


def xnnpack(name):
    return program(f"xnnpack_{name}")


@pytest.mark.parametrize("name", PROGRAMS.split())
def test_agrees_with_the_runtime(target, name):
    check_program(target, xnnpack(name))


def test_the_files_have_every_node_that_the_exporter_writes():
    """test_xnnpack_blobs.py builds the others."""
    graphs = [x for path in FILES.glob("xnnpack_*.pte") for x in xnnpack_graphs(path.read_bytes())]
    tags = {node.number(0, np.uint8) for graph in graphs for node in graph.children(1)}
    argmax_pool, attention = 21, 36
    assert set(range(1, 49)) - tags == {argmax_pool, attention}


def test_attention_fuses_across_blobs(target):
    """One query sees no key, and gets zeros."""
    assert len(xnnpack_graphs(xnnpack("attention").read_bytes())) > 2
    kernels = check_program(target, xnnpack("attention"))._last_plan.kernels
    assert [kernel.name.split("_")[0] for kernel in kernels].count("attention") == 2


@pytest.mark.parametrize("name", DECODERS)
def test_a_language_model_has_one_plan_for_its_steps(target, name):
    runner, plans = target.runner(xnnpack(name)), []
    for inputs, expected in recorded_runs(xnnpack(name)):
        check_run(runner, inputs, expected)
        plans.append((runner._last_plan.plans, runner._last_plan.pipelines))
    assert plans[1] == plans[2] == plans[3]
    assert (runner._last_plan.segments, len(runner._last_plan.host_nodes)) == (1, 0)
    assert runner._last_plan.state_copied_bytes == 0


def test_a_language_model_tells_its_limits(cpu):
    metadata = cpu.load(xnnpack("llama")).metadata
    assert (metadata["get_max_seq_len"], metadata["get_vocab_size"]) == ("16", "24")


@pytest.mark.parametrize("name", ["layers", "int8", "blocked4", "dynamic_convolution"])
def test_a_package_agrees(cpu, tmp_path, name):
    runner = cpu.runner(save(xnnpack(name).read_bytes(), tmp_path / "model"))
    for run in recorded_runs(xnnpack(name)):
        check_run(runner, *run)


def test_weights_in_a_data_file(cpu, tmp_path):
    path = shutil.copy(xnnpack("external"), tmp_path / "moved.pte")
    data = xnnpack("external").with_suffix(".ptd")
    assert ".ptd" in refusal(ingot.FileError, read, path)
    check_run(cpu.runner(read(path, data=[data])), *recorded_runs(xnnpack("external"))[0])
    assert "no .ptd data file holds" in refusal(
        ingot.ModelError, read, path, data=[FILES / "external.ptd"]
    )
    assert "would not be used" in refusal(ingot.InputError, read, xnnpack("int8"), data=[data])
