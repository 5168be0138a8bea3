"""A sample of the random graphs, and the command that runs them by the thousand."""

import contextlib
import dataclasses
import os
import subprocess
import sys

import compare_graphs
import numpy as np
import onnx
import pytest
from random_graphs.case import Case
from random_graphs.draws import MOVES
from random_graphs.generate import CHANGING, generate, offer
from random_graphs.graph import Graph, Style
from random_graphs.shrink import shrink
from random_graphs.values import Unfit
from support import FULL, Target, seeds

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 4, "opencl": 1, "metal": 1}


def operators(case):
    return [node.op_type for node in case.model.graph.node]


BATCHES = [range(50 * n, 50 * (n + 1)) for n in seeds(2, 30)]
BATCHES += [range(CHANGING + 25 * n, CHANGING + 25 * (n + 1)) for n in seeds(2, 20)]


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch.start)
def test_many_graphs_on_the_cpu(cpu, batch):
    for seed in batch:
        try:
            generate(seed).check(cpu)
        except AssertionError as error:
            pytest.fail(
                f"{error}\nTo shrink it: tests/helpers/compare_graphs.py --targets cpu {seed}"
            )


@pytest.mark.parametrize("seed", seeds(4, 20))
def test_short_graphs(gpu, seed):
    generate(seed, steps=2 + seed % 3).check(gpu)


@pytest.mark.parametrize("seed", seeds(1, 4))
def test_opencl_under_the_phone_limits(seed):
    if "opencl" not in os.environ.get("INGOT_TARGETS", "opencl"):
        pytest.skip("INGOT_TARGETS leaves OpenCL out")
    generate(100 + seed, steps=2).check(compare_graphs.ALL_TARGETS["opencl-phone"])


def test_a_seed_gives_one_valid_graph():
    for seed in range(20):
        model = generate(seed).model
        onnx.checker.check_model(model)
        assert model == generate(seed).model


def small_graph(seed, f16=False):
    return Graph(seed, Style(3000, 1, False, f16, np.float32, []))


@pytest.mark.parametrize("move", MOVES, ids=lambda move: move.write.__name__)
def test_each_move_can_be_made(move):
    """A move that ONNX Runtime had no kernel for would otherwise drop out unseen."""
    dtype = {"f": np.float32, "i": np.int64, "b": np.bool_}[move.kinds[0]]
    for seed in range(20):
        g = small_graph(seed)
        x = g.source([g.rng.integers(-3, 4, (2, 4, 6)).astype(dtype)], is_constant=False)
        with contextlib.suppress(Unfit):
            assert move.takes(x) and move.write(g, x)
            return
    pytest.fail("it was never fit")


def test_only_unrounded_values_are_exact():
    g = small_graph(0, f16=True)
    quarters = g.constant(np.float32([[0.25, -1.5], [1, 0.75]]))
    assert g.Transpose(g.MatMul(quarters, quarters)).is_exact
    assert not g.Transpose(g.Tanh(quarters)).is_exact
    assert not g.Relu(g.constant(np.float32([0.1]))).is_exact


def test_a_difference_of_near_equals_is_refused():
    g = small_graph(0, f16=True)
    x = g.Tanh(g.constant(np.float32([0.5, 1, 2, 3])))
    offer(g, g.Sub(x, g.Mul(x, np.float32(0.5))))
    with pytest.raises(Unfit):
        offer(g, g.Sub(x, g.Mul(x, np.float32(0.99))))


@dataclasses.dataclass(frozen=True)
class WrongTanh(Target):
    def runner(self, model, f16=False):
        wrong = onnx.ModelProto.FromString(model.SerializeToString())
        for node in wrong.graph.node:
            node.op_type = "Softsign" if node.op_type == "Tanh" else node.op_type
        return super().runner(wrong, f16)


def test_a_planted_fault_is_found_shrunk_and_saved(cpu, tmp_path):
    def fails(case):
        try:
            case.check(WrongTanh("cpu"))
        except AssertionError:
            return True
        return False

    cases = (generate(seed) for seed in range(200))
    found = next(x for x in cases if len(operators(x)) > 10 and "Tanh" in operators(x) and fails(x))
    shrink(found, fails).save(tmp_path)
    small = Case.load(tmp_path)
    assert fails(small) and "Tanh" in operators(small) and len(operators(small)) <= 4
    small.check(cpu)


def test_the_command_counts_seeds_and_saved_graphs(tmp_path):
    generate(7).save(tmp_path)
    command = [sys.executable, compare_graphs.__file__, "--targets", "cpu", "--jobs", "1"]
    done = subprocess.run(
        [*command, "1", "2", tmp_path], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1].split()[:5] == ["cpu", "3", "0", "0", "0"]


def test_a_crash_costs_one_graph():
    worker = compare_graphs.Worker()
    assert worker.call(os._exit, 1) == compare_graphs.CRASH
    assert worker.call(abs, -2) == 2
    worker.end()
