"""States across the calls of a runner, against eager PyTorch's recorded runs."""

import binding
import numpy as np
import pytest
from binding import IngotError
from pte_support import check_run, program, recorded_runs

BUFFERS, DECODER = program("buffers"), program("llama_aten")


def states(runner):
    return {info.name: runner.state(i) for i, info in enumerate(runner.model.states)}


def test_states_start_as_zeros_or_from_the_file_and_follow_the_runs(target):
    runner, runs = target.runner(BUFFERS), recorded_runs(BUFFERS)
    for _ in range(2):
        np.testing.assert_equal(states(runner), {b"total": np.zeros(6), b"seeded": [1, 2, 3]})
        for run in runs[:2]:
            check_run(runner, *run)
        total = runs[0][0][0] + runs[1][0][0]
        np.testing.assert_equal(states(runner), {b"total": total, b"seeded": [4, 8, 12]})
        runner.reset()


@pytest.mark.parametrize("path", [BUFFERS, DECODER], ids=lambda path: path.stem)
def test_one_runner_takes_over_from_another(cpu, path):
    first, runs = cpu.runner(path), recorded_runs(path)
    second = binding.Runner(first.program)
    for run in runs[:2]:
        check_run(first, *run)
    check_run(second, *runs[0])
    for index in range(len(first.model.states)):
        second.set_state(index, first.state(index))
    check_run(second, *runs[2])
    check_run(first, *runs[2])


@pytest.mark.parametrize("path", [BUFFERS, DECODER], ids=lambda path: path.stem)
def test_other_calls_leave_states_alone(cpu, path):
    runner = cpu.runner(path)
    for inputs, expected in recorded_runs(path)[:3]:
        runner.prepare(inputs)
        binding.call("runner_trim", runner.handle)
        with pytest.raises(IngotError):
            runner.run([np.zeros((9, 9, 9), np.float32)])
        check_run(runner, inputs, expected)


def test_a_failed_step_can_be_taken_again(cpu):
    runner = cpu.runner(DECODER)
    for (tokens, *others), expected in recorded_runs(DECODER)[:3]:
        with pytest.raises(IngotError, match="out of range"):
            runner.run([tokens + 10**6, *others])
        check_run(runner, [tokens, *others], expected)


def test_a_state_that_does_not_fit_is_refused(cpu):
    runner = cpu.runner(BUFFERS)
    before = states(runner)
    for wrong in np.ones(7, np.float32), runner.state(0).astype(np.int32):
        with pytest.raises(IngotError, match="state '"):
            runner.set_state(0, wrong)
    with pytest.raises(IngotError, match="2 states"):
        runner.state(2)
    np.testing.assert_equal(states(runner), before)
