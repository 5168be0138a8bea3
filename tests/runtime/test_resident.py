"""Device tensors, runs that do not block, and a runner's pool."""

import ctypes as c
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import c_api
import ingot
import numpy as np
import pytest
from c_api import TEMPORARY, lend_input, pool_tensor, unbind_input
from command_line import Shell
from support import (
    DTYPES,
    FULL,
    Net,
    assert_agrees,
    load,
    new_device,
    open_device,
    reference,
    refusal,
)

W = np.random.default_rng(0).standard_normal((16, 16), dtype=np.float32) / 4


def layer_model():
    net = Net()
    return net.model(net.Tanh(net.MatMul(net.input(W, ["rows", 16]), W)))


def layer(x):
    return np.tanh(x @ W)


def rows(count, seed=0):
    return np.random.default_rng([count, seed]).standard_normal((count, 16), dtype=np.float32)


@pytest.fixture
def runner(opened):
    return load(layer_model(), opened).runner()


def bind(runner, inputs=(), outputs=()):
    """Binds tensors in order. None unbinds."""
    runner.set_inputs(inputs)
    for index in (index for index, tensor in enumerate(inputs) if tensor is None):
        unbind_input(runner, index)
    for index, tensor in enumerate(outputs):
        runner.bind_output(index, tensor)
    return runner


def take(runner, index):
    return runner._output(index, resident=True)


def check_bound(device, net, *outputs):
    """With every input and output bound, and then with every output taken, twice each."""
    model = net.model(*outputs)
    runner, expected = load(model, device).runner(), reference(model, net.feeds)
    inputs = [ingot.tensor(x, device) for x in net.feeds.values()]
    results = [ingot.tensor(np.zeros_like(y), device) for y in expected]
    for bound in results, results, [None] * len(results), []:
        bind(runner, inputs, bound).run(outputs=())
        for index, answer in enumerate(expected):
            assert_agrees(runner._output(index), answer)
            assert_agrees(take(runner, index).numpy(), answer)
    for tensor, array in zip(inputs + results, [*net.feeds.values(), *expected], strict=True):
        assert_agrees(tensor.numpy(), array)


def test_tensors_of_every_type_keep_their_bytes(opened):
    for kind, shape in zip(DTYPES, itertools.cycle([(3, 7), (), (0, 2), (1,)])):
        array = np.random.default_rng(0).integers(0, 100, shape).astype(kind)
        copy = ingot.tensor(np.zeros_like(array), opened)
        source = ingot.tensor(array, opened)
        copy.write(source)
        copy.write(copy)
        assert_agrees(copy.numpy(), array)


def test_alternating_tensors_neither_plan_nor_allocate(opened, runner):
    pairs = [[ingot.tensor(rows(9), opened) for _ in "xy"] for _ in range(3)]
    for step in range(12):
        x, y = pairs[step % 3]
        x.write(rows(9, step))
        bind(runner, [x], [y]).run(outputs=())
        assert_agrees(y.numpy(), layer(rows(9, step)))
        if step == 0:
            first = runner.memory.allocations, runner._last_plan.pipelines
        assert (runner.memory.allocations, runner._last_plan.pipelines) == first


def test_more_tensors_than_commands_are_kept_for(opened, runner):
    tensors = [ingot.tensor(rows(2, seed), opened) for seed in range(60)]
    for seed in [*range(60), 0, 59]:
        assert_agrees(runner.run([tensors[seed]])[0], layer(rows(2, seed)))


def test_models_chain_without_waits(opened, runner):
    second, x = load(layer_model(), opened).runner(), ingot.tensor(rows(5), opened)
    for _ in range(3):
        runner.submit([x])
        between = take(runner, 0)
        expected = layer(layer(x.numpy()))
        second.submit([between])
        x = take(second, 0)
        assert_agrees(x.numpy(), expected)


def test_an_output_may_be_the_input(opened):
    net = Net()
    start = np.arange(4096, dtype=np.float32).reshape(64, 64)
    runner = load(net.model(net.Neg(net.Transpose(net.input(start)))), opened).runner()
    x = ingot.tensor(start, opened)
    bind(runner, [x], [x]).run(outputs=())
    assert_agrees(x.numpy(), -start.T)


def test_bound_outputs_that_no_kernel_makes_or_that_repeat(opened):
    net = Net()
    x = net.input(rows(3))
    y = net.Neg(x)
    empty = net.Neg(net.input(rows(0)))
    check_bound(opened, net, net.Identity(x), net.Identity(W), y, net.Identity(y), empty)


def test_bound_tensors_with_no_kernel_at_all(opened):
    net = Net()
    check_bound(opened, net, net.Identity(net.input(rows(3))))


def test_more_bound_tensors_than_bindings(opened):
    net = Net()
    inputs = [net.input(rows(3, seed)) for seed in range(7)]
    total = net.Sum(*inputs)
    check_bound(opened, net, total, net.Mul(total, inputs[0]), net.Exp(inputs[3]))


def test_bound_bytes_that_end_inside_a_word(opened):
    net = Net()
    x = net.input(np.arange(7, dtype=np.int8))
    check_bound(opened, net, net.Neg(x), net.Greater(net.Cast(x, to=6), np.int32(2)))


def test_bound_tensors_around_work_on_the_host(opened):
    net = Net()
    x = net.input(rows(3).astype(np.float64))
    check_bound(opened, net, net.Cast(net.Relu(net.Cast(net.Neg(x), to=1)), to=11))


def test_bound_tensors_across_segments(opened):
    net = Net()
    x = net.input(rows(3))
    check_bound(opened, net, net.Reshape(net.Neg(x), net.input(np.int64([6, 8]))))


def test_a_run_sees_what_was_submitted_before_it(opened, runner):
    second = load(layer_model(), opened).runner()
    x, y = (ingot.tensor(rows(2000), opened) for _ in "xy")
    second.plan([y])
    for seed in range(3):
        x.write(rows(2000, seed))
        bind(runner, [x], [y]).submit()
        assert_agrees(second.run()[0], layer(layer(rows(2000, seed))))
        runner.submit()
        x.write(rows(2000, 9))
        assert_agrees(y.numpy(), layer(rows(2000, seed)))


def test_a_gpu_s_own_buffer_can_be_wrapped_in_parts(target, opened, runner):
    if target.device == "cpu":
        pytest.skip("the cpu device's memory is shared through DLPack")
    if target.device == "cuda":
        pytest.skip("CUDA has pointers, not buffers with offsets; test_own_cuda.py wraps those")
    expected, handle = rows(16), c.c_uint64()
    whole = ingot.tensor(expected, opened)
    c_api.call(f"{target.device}_buffer_of", whole, c.byref(handle), None)
    size = [expected.nbytes] if target.device == "vulkan" else []
    wrap = f"{target.device}_wrap_buffer", opened, handle, *size
    for source, destination in (4, 8), (1, 13):
        x, y = (
            c_api.create_tensor(opened, *wrap, 64 * row, rows(2)) for row in (source, destination)
        )
        bind(runner, [x], [y]).run(outputs=())
        bind(runner, [None], [None])
        expected[destination:][:2] = layer(expected[source:][:2])
        del x, y
    assert_agrees(whole.numpy(), expected)


def test_polling_ends_with_the_answer(runner):
    assert runner.poll()
    x = rows(300)
    lend_input(runner, 0, x)
    runner.submit()
    runner.set_inputs([rows(7)])
    x[:] = 0
    while not runner.poll():
        time.sleep(0.001)
    assert_agrees(runner._output(0), layer(rows(300)))
    runner.submit()
    runner.submit()
    assert_agrees(runner._output(0), layer(rows(7)))


def test_waiting_reports_the_run_s_failure_once(opened):
    net = Net()
    runner = load(net.model(net.Gather(W, net.input(np.int64([0])))), opened).runner()
    runner.submit([np.int64([99])])
    assert "out of range" in refusal(ingot.InputError, runner.wait, ())
    runner.wait(())
    refusal(ingot.UsageError, runner.wait)
    assert_agrees(runner.run([np.int64([3])])[0], W[3:4])


def test_a_lent_input_serves_one_run(runner):
    x = rows(4)
    lend_input(runner, 0, x)
    runner.plan()
    described = c_api.HostTensor()
    c_api.call("runner_describe_output", runner, 0, c.byref(described))
    assert (described.shape[:2], described.bytes, described.data) == ([4, 16], 256, None)
    y = np.empty_like(x)
    runner.run(outputs=())
    read_output = "runner_read_output", runner, 0, c.c_void_p(y.ctypes.data)
    assert "256 bytes" in refusal(ingot.UsageError, c_api.call, *read_output, 255)
    c_api.call(*read_output, 256)
    assert_agrees(y, layer(x))
    assert "has not been set" in refusal(ingot.InputError, runner.run)


def test_taken_outputs_outlast_later_runs_and_are_recycled(runner):
    kept = []
    for seed in range(4):
        kept.extend(runner.run([rows(6, seed)], resident=True))
    for seed, tensor in enumerate(kept):
        assert_agrees(tensor.numpy(), layer(rows(6, seed)))
    before = runner.memory
    del kept, tensor
    assert runner.memory.idle == 3 * rows(6).nbytes
    for _ in range(8):
        (latest,) = runner.run(resident=True)
    assert runner.memory.allocations == before.allocations
    assert_agrees(latest.numpy(), layer(rows(6, 3)))


def appending(device):
    """Gives its first input with a row more, and the negation of that."""
    net, row = Net(), np.ones((1, 2), np.float32)
    longer = net.Concat(net.input(row, ["n", 2]), net.input(row), axis=0)
    runner = load(net.model(longer, net.Neg(longer)), device).runner()
    runner.set_inputs([row, row])
    return runner


def test_an_output_that_was_taken_can_be_linked(opened):
    runner = appending(opened)
    runner.run(outputs=[0], resident=True)
    runner.link(0, 0)
    for length in 2, 3, 4:
        assert runner.run()[0].tolist() == [[1, 1]] * length
    assert "cannot be a device tensor" in refusal(ingot.UnsupportedError, take, runner, 0)


@pytest.mark.parametrize("how", ["taken", "bound"])
def test_an_output_that_grows_with_a_link_can_be_a_device_tensor(opened, how):
    runner = appending(opened)
    runner.link(0, 0)
    for length in 2, 3, 4, 5:
        if how == "bound":
            runner.bind_output(1, ingot.tensor(np.zeros((length, 2), np.float32), opened))
        runner.submit()
        assert take(runner, 1).numpy().tolist() == [[-1, -1]] * length


def test_a_temporary_is_recycled_when_its_run_has_finished(runner):
    for seed in range(4):
        x = pool_tensor(runner, rows(8, seed), TEMPORARY)
        runner.plan([x])
        runner.submit()
        assert runner.memory.idle == 0
        runner.wait(())
        assert runner.memory.idle == rows(8).nbytes
        assert_agrees(runner._output(0), layer(rows(8, seed)))
        if seed == 0:
            first = runner.memory.allocations
    assert runner.memory.allocations == first
    assert "used it up" in refusal(ingot.InputError, x.numpy)
    assert "input 'x0'" in refusal(ingot.InputError, runner.run)


def test_the_cap_holds_and_the_runner_survives_it(runner):
    large = rows(20000)
    runner.run([rows(8)])
    cap = runner.memory.peak + large.nbytes + (1 << 18)
    runner.set_memory_cap(cap)
    assert str(cap) in refusal(ingot.LimitError, runner.run, [large])
    refusal(ingot.LimitError, pool_tensor, runner, large)
    refusal(ingot.LimitError, runner.set_inputs, [rows(40000)])
    refusal(ingot.LimitError, runner.set_memory_cap, 100)
    assert_agrees(runner.run([rows(9)])[0], layer(rows(9)))
    assert runner.memory.current <= runner.memory.peak <= runner.memory.cap == cap
    runner.set_memory_cap(0)
    assert_agrees(runner.run([large])[0], layer(large))


def test_idle_memory_gives_way_to_the_cap(runner):
    runner.set_memory_cap(100_000)
    pool_tensor(runner, rows(1400))
    assert runner.memory.idle == rows(1400).nbytes
    small = pool_tensor(runner, rows(400))
    assert (runner.memory.idle, runner.memory.current) == (0, small.numpy().nbytes)


def test_trimming_keeps_the_inputs_alone(runner):
    x = rows(5000)
    runner.run([x])
    take(runner, 0)
    pool_tensor(runner, x)
    peak = runner.memory.peak
    runner.trim()
    memory = runner.memory
    assert (memory.idle, memory.peak) == (0, peak)
    assert x.nbytes <= memory.current < x.nbytes + 1000
    refusal(ingot.UsageError, runner._output, 0)
    assert_agrees(runner.run()[0], layer(x))


def test_wrong_tensors_are_refused_and_change_nothing(opened, runner):
    good = ingot.tensor(rows(3), opened)
    runner.set_inputs([good])
    for side, array, device, words in [
        ("inputs", rows(3).astype(np.int32), opened, "is int32"),
        ("inputs", rows(3).T.copy(), opened, "[16, 3]"),
        ("inputs", rows(3), new_device("cpu", threads=1), "cpu, but is used on"),
        ("outputs", rows(3).astype(np.int32), opened, "is int32"),
    ]:
        tensors = {side: [ingot.tensor(array, device)]}
        assert words in refusal(ingot.InputError, bind, runner, **tensors)
    refusal(ingot.InputError, c_api.call, "runner_bind_input", runner, 1, good)
    refusal(ingot.UsageError, c_api.call, "runner_bind_output", runner, 1, good)
    too_short = "device_tensor_read", good, c.create_string_buffer(191), 191
    assert "192 bytes" in refusal(ingot.UsageError, c_api.call, *too_short)
    assert "float32 [4, 16]" in refusal(ingot.InputError, good.write, rows(4))

    runner.bind_output(0, ingot.tensor(rows(2), opened))
    assert "is float32 [3, 16], but the tensor bound" in refusal(ingot.InputError, runner.run)
    runner.bind_output(0, ingot.tensor(rows(3), opened))
    runner.run(outputs=())
    runner.bind_output(0, None)
    assert "no longer bound" in refusal(ingot.UsageError, runner._output, 0)
    assert_agrees(runner.run()[0], layer(rows(3)))
    assert "has not been set" in refusal(ingot.InputError, bind(runner, [None]).run)


@pytest.mark.parametrize(
    "change, status",
    [
        ({"type": 99}, ingot.UsageError),
        ({"rank": 17}, ingot.LimitError),
        ({"shape": (c.c_int64 * 2)(1 << 40, 1 << 40)}, ingot.LimitError),
        ({"shape": (c.c_int64 * 2)(-1, 1)}, ingot.InputError),
        ({"bytes": 3}, ingot.InputError),
    ],
)
def test_malformed_tensors_are_refused(change, status):
    like = c_api.host_tensor(W, **change)
    refusal(status, c_api.result, "device_tensor_create", open_device("cpu"), like)


def test_anything_may_be_released_with_a_run_in_flight(target):
    for first in range(4):
        device = new_device(target.device, target.limits, threads=1)
        model = load(layer_model(), device)
        runner = model.runner()
        x, y = pool_tensor(runner, rows(500)), pool_tensor(runner, rows(500))
        bind(runner, [x], [y]).submit()
        bind(runner, [None], [None])
        handles = [device._handle, model._program, x._handle, runner._turn._handle]
        c_api.release(*handles[first:], *handles[:first])
        assert_agrees(y.numpy(), layer(rows(500)))


def test_a_runner_refuses_a_second_thread():
    """The log is called from inside a run, which holds the runner there while the other tries."""
    attempts, runners = [], []

    def try_meanwhile():
        for runner in runners:
            # Straight to the library, since the package has a guard of its own.
            attempt = ingot.UsageError, c_api.call, "runner_run", runner
            with ThreadPoolExecutor(1) as other:
                attempts.append(other.submit(refusal, *attempt))

    runners.append(load(layer_model(), c_api.cpu_that_calls(try_meanwhile)).runner())
    assert_agrees(runners[0].run([rows(3)])[0], layer(rows(3)))
    assert attempts and all("another thread" in attempt.result() for attempt in attempts)
    runners.clear()


def test_eight_threads_share_a_program(target, opened, tmp_path):
    if target.limits:
        pytest.skip("the example takes a device with its own limits")
    runs = 1000 if FULL or target.device == "cpu" else 50
    report = Shell(tmp_path).start(opened.id, runs, program="many_threads").stdout
    assert f"8 threads made {runs} runs each: 0 wrong, 0 late allocations" in report


def test_type_support_is_what_runs_do(opened):
    assert opened.type_support(np.float32, "f16") == (np.float16, np.float32, False)
    assert opened.type_support(np.int8) == (np.int8, np.int32, False)
    net = Net()
    runner = load(net.model(net.Neg(net.input(np.float64([1])))), opened).runner()
    assert opened.type_support(np.float64).is_on_host == bool(runner.plan(net.feeds).host_nodes)
