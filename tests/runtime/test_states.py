"""States across the calls of a runner, against eager PyTorch's recorded runs."""

import ctypes as c

import c_api
import ingot
import numpy as np
import pytest
from pte_support import check_run, program, recorded_runs

BUFFERS, DECODER = program("buffers"), program("llama_aten")


def states(runner):
    return {name: runner.get_state(name) for name in runner._states.names}


def test_states_start_as_zeros_or_from_the_file_and_follow_the_runs(target):
    runner, runs = target.runner(BUFFERS), recorded_runs(BUFFERS)
    for _ in range(2):
        np.testing.assert_equal(states(runner), {"total": np.zeros(6), "seeded": [1, 2, 3]})
        for run in runs[:2]:
            check_run(runner, *run)
        total = runs[0][0][0] + runs[1][0][0]
        np.testing.assert_equal(states(runner), {"total": total, "seeded": [4, 8, 12]})
        runner.reset()


@pytest.mark.parametrize("path", [BUFFERS, DECODER], ids=lambda path: path.stem)
def test_one_runner_takes_over_from_another(cpu, path):
    model, runs = cpu.load(path), recorded_runs(path)
    first, second = model.runner(), model.runner()
    for run in runs[:2]:
        check_run(first, *run)
    check_run(second, *runs[0])
    for index in range(len(model.states)):
        second.set_state(index, first.get_state(index))
    check_run(second, *runs[2])
    check_run(first, *runs[2])


@pytest.mark.parametrize("path", [BUFFERS, DECODER], ids=lambda path: path.stem)
def test_other_calls_leave_states_alone(cpu, path):
    runner = cpu.runner(path)
    for inputs, expected in recorded_runs(path)[:3]:
        runner.plan(inputs)
        runner.trim()
        with pytest.raises(ingot.Error):
            runner.run([np.zeros((9, 9, 9), np.float32)])
        check_run(runner, inputs, expected)


def test_a_failed_step_can_be_taken_again(cpu):
    runner = cpu.runner(DECODER)
    for (tokens, *others), expected in recorded_runs(DECODER)[:3]:
        with pytest.raises(ingot.Error, match="out of range"):
            runner.run([tokens + 10**6, *others])
        check_run(runner, [tokens, *others], expected)


def test_a_state_that_does_not_fit_is_refused(cpu):
    runner = cpu.runner(BUFFERS)
    before = states(runner)
    for wrong in np.ones(7, np.float32), runner.get_state(0).astype(np.int32):
        with pytest.raises(ingot.Error, match="state '"):
            runner.set_state(0, wrong)
    with pytest.raises(ingot.Error, match="2 states"):
        c_api.call("runner_get_state", runner, 2, c.byref(c_api.HostTensor()))
    np.testing.assert_equal(states(runner), before)
