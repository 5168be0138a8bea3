"""The budget for plans, and threads that plan side by side."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

import c_api
import decoder_nets as nets
import ingot
import numpy as np
import pytest
import support
from conversation import Conversation
from ingot._model import PARAMETRIC
from support import Net, assert_agrees, normal, refusal

MIB = 1 << 20
BUDGET = 128 * MIB
W = normal(16, 16) / 4


def load(model, device, **options):
    """With a plan for each shape, which fills the cache soonest."""
    return support.load(model, device, flags=PARAMETRIC, **options)


def layer():
    net = Net()
    return net.model(net.Tanh(net.MatMul(net.input(W, ["rows", 16]), W)))


def check_layer(runner, rows):
    x = normal(rows, 16)
    assert_agrees(runner.run([x])[0], np.tanh(x @ W))
    return runner._last_plan.plans


def masked():
    """Each plan stores a constant whose size is the square of the input's."""
    net = Net()
    x = net.input(normal(3), ["length"])
    length = net.Cast(net.Gather(net.Shape(x), np.int64(0)), to=1)
    ramp = net.Range(np.float32(0), length, np.float32(1))
    distances = net.Abs(net.Sub(net.Unsqueeze(ramp, np.int64([1])), ramp))
    return net.model(net.MatMul(net.CumSum(net.Exp(net.Neg(distances)), np.int64(0)), x))


def check_masked(runner, length):
    x, ramp = normal(length), np.arange(length, dtype=np.float32)
    assert_agrees(runner.run([x])[0][:8], np.exp(-abs(ramp[:8, None] - ramp)).cumsum(0) @ x)
    return runner._last_plan.plans


def test_many_small_plans_stay(opened):
    runner = load(layer(), opened).runner()
    counts = [check_layer(runner, rows) for rows in [*range(1, 41)] * 2]
    assert counts[39] == counts[-1] == 40


def test_small_plans_do_not_pile_up():
    runner = load(layer(), "cpu").runner()
    assert [check_layer(runner, rows) for rows in [*range(1, 601), 100, 1]][-3:] == [600, 600, 601]


def test_large_plans_keep_to_the_budget():
    runner = load(masked(), "cpu").runner()
    lengths = range(2400, 2408)
    for length in lengths:
        plans = check_masked(runner, length)
        assert 4 * length**2 < runner.memory.plans <= min(BUDGET, runner.memory.current)
    assert runner.memory.plans > BUDGET - 25 * MIB
    assert check_masked(runner, lengths[-3]) == plans
    assert check_masked(runner, lengths[0]) == plans + 1


def test_the_model_s_weights_and_declared_shapes_are_not_counted():
    net = Net()
    weights = normal(1024, 1024)
    model = load(net.model(net.MatMul(net.input(weights, ["rows", 1024]), weights)), "cpu")
    model.declare_shapes((5, 1024))
    runner = model.runner()
    runner.plan([weights[:5]])
    assert runner.memory.plans == 0
    for rows in 1, 9:
        runner.plan([weights[:rows]])
    assert 0 < runner.memory.plans < weights.nbytes / 4


def test_a_table_of_positions_is_uploaded_once(opened):
    net, table = Net(), normal(600, 128)
    x = net.input(table, ["length", 128])
    length = net.Gather(net.Shape(x), np.int64(0))
    positions = net.Gather(table, net.Range(np.int64(0), length, np.int64(1)))
    runner = load(net.model(net.Add(x, net.Mul(positions, np.float32(2)))), opened).runner()
    for length in 600, 0, 1, 77, 500:
        rows = normal(length, 128, seed=1)
        assert_agrees(runner.run([rows])[0], rows + 2 * table[:length])
        assert runner._last_plan.weight_bytes == table.nbytes or length == 0
    assert "out of range" in refusal(ingot.Error, runner.run, [normal(601, 128)])


def test_a_function_of_a_table_is_taken_before_rounding(opened):
    net, angles = Net(), 1000 * normal(600, 128)
    x = net.input(angles, ["length", 128])
    rows = net.Slice(angles, np.int64([0]), net.Shape(x, end=1))
    runner = load(net.model(net.Add(x, net.Sin(rows))), opened, f16=True).runner()
    assert_agrees(runner.run([0 * angles[:50]])[0], np.sin(angles[:50]), f16=True)


def test_plans_give_way_to_the_cap():
    runner = load(masked(), "cpu").runner()
    for length in range(500, 506):
        plans = check_masked(runner, length)
    assert runner.memory.plans > 5 * MIB
    runner.set_memory_cap(3 * MIB)
    assert runner.memory.current <= 3 * MIB
    assert check_masked(runner, 504) == plans
    assert check_masked(runner, 500) == plans + 1
    assert "memory cap" in refusal(ingot.LimitError, check_masked, runner, 1000)
    for length in range(400, 410):
        check_masked(runner, length)
        assert runner.memory.plans <= runner.memory.current <= 3 * MIB


def test_trimming_frees_all_plans_but_those_in_use(opened):
    model = load(layer(), opened)
    runner, other, gone = model.runner(), model.runner(), model.runner()
    check_layer(gone, 7)
    del gone
    check_layer(other, 3)
    assert [check_layer(runner, rows) for rows in (7, 3, 4, 5)] == [2, 2, 3, 4]
    assert runner.memory.plans > other.memory.plans > 0
    runner.trim()
    assert runner.memory.plans == 0
    assert [check_layer(runner, rows) for rows in (5, 3, 4, 7)] == [4, 4, 5, 6]


@contextlib.contextmanager
def interrupted_cpu():
    """Gives a device and a list. Once the list has a function, the next thread that plans stops in
    the midst, inside the log callback, until another thread has run that function to its end."""
    work, outcomes = [], []

    def on_log():
        if work:
            future = thread.submit(work.pop())
            wait([future], timeout=20)
            outcomes.append((future.done(), future))

    with ThreadPoolExecutor(1) as thread:
        yield c_api.cpu_that_calls(on_log), work
    ((has_finished, future),) = outcomes
    assert has_finished
    future.result()


@pytest.mark.parametrize("rows", [2, 4, 5], ids=["same shape", "earlier shape", "new shape"])
def test_a_runner_goes_on_while_another_thread_plans(rows):
    with interrupted_cpu() as (device, work):
        model = load(layer(), device)
        runner = model.runner()
        check_layer(runner, 4)
        check_layer(runner, 2)
        work.append(lambda: (check_layer(runner, rows), runner.trim()))
        check_layer(model.runner(), 3)


def test_a_decoder_goes_on_while_another_thread_plans_a_prompt():
    with interrupted_cpu() as (device, work):
        net = nets.Decoder()
        model = support.load(net.model(), device)
        first = Conversation(model.runner(), net)
        first.say(3, 1)
        work.append(lambda: first.say(*[1] * 6))  # past the capacity, so it plans too
        Conversation(model.runner(), net).say(5)


def test_a_plan_of_several_segments_goes_on_while_another_thread_adds_a_branch():
    net = Net()
    x = net.input(np.float32([0, 1, 2]))

    def check(runner, values):
        assert runner.run([np.float32(values)])[0].tolist() == [np.flatnonzero(values).tolist()]

    with interrupted_cpu() as (device, work):
        model = load(net.model(net.NonZero(x)), device)
        runner = model.runner()
        check(runner, [0, 1, 2])
        work.append(lambda: check(runner, [3, 0, 2]))
        check(model.runner(), [0, 0, 2])


def test_waiting_for_the_plan_that_another_thread_is_making_is_cancelled():
    def wait_for_the_same_shape():
        with ingot.CancelToken(timeout=0.05):
            refusal(ingot.CancelledError, check_layer, model.runner(), 3)

    with interrupted_cpu() as (device, work):
        model = load(layer(), device)
        work.append(wait_for_the_same_shape)
        assert check_layer(model.runner(), 3) == 1


def test_threads_that_plan_at_once_agree(opened):
    model = support.load(layer(), opened)

    def run(first):
        runner = model.runner()
        for rows in range(first, first + 30):
            check_layer(runner, rows % 23)
            if rows % 7 == 0:
                runner.trim()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(0, 20, 5)))
