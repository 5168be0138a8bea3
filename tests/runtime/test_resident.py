"""Device tensors, runs that do not block, and a runner's pool."""

import ctypes as c
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import binding
import numpy as np
import pytest
from binding import Size, as_tensor, call
from command_line import Shell
from resident_binding import TEMPORARY, U64, DeviceTensor, Runner
from support import FULL, Net, assert_agrees, open_device, reference, refusal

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
    return Runner.on(opened, layer_model())


def check_bound(device, net, *outputs):
    """With every input and output bound, and then with every output taken, twice each."""
    model = net.model(*outputs)
    runner, expected = Runner.on(device, model), reference(model, net.feeds)
    inputs = [DeviceTensor.of(device, x) for x in net.feeds.values()]
    results = [DeviceTensor.of(device, np.zeros_like(y)) for y in expected]
    for bound in results, results, [None] * len(results), []:
        runner.bind_all(inputs, bound).do("run")
        for index, answer in enumerate(expected):
            assert_agrees(runner.output(index), answer)
            assert_agrees(runner.take(index).read(), answer)
    for tensor, array in zip(inputs + results, [*net.feeds.values(), *expected], strict=True):
        assert_agrees(tensor.read(), array)


def test_tensors_of_every_type_keep_their_bytes(opened):
    for kind, shape in zip(binding.TYPES[1:], itertools.cycle([(3, 7), (), (0, 2), (1,)])):
        array = np.random.default_rng(0).integers(0, 100, shape).astype(kind)
        copy = DeviceTensor.of(opened, np.zeros_like(array))
        source = DeviceTensor.of(opened, array)
        call("device_tensor_copy", copy.handle, source.handle)
        call("device_tensor_copy", copy.handle, copy.handle)
        assert_agrees(copy.read(), array)


def test_alternating_tensors_neither_plan_nor_allocate(opened, runner):
    pairs = [[DeviceTensor.of(opened, rows(9)) for _ in "xy"] for _ in range(3)]
    for step in range(12):
        x, y = pairs[step % 3]
        x.write(rows(9, step))
        runner.bind_all([x], [y]).do("run")
        assert_agrees(y.read(), layer(rows(9, step)))
        if step == 0:
            first = runner.memory.allocations, runner.plan.pipelines
        assert (runner.memory.allocations, runner.plan.pipelines) == first


def test_more_tensors_than_commands_are_kept_for(opened, runner):
    tensors = [DeviceTensor.of(opened, rows(2, seed)) for seed in range(60)]
    for seed in [*range(60), 0, 59]:
        assert_agrees(runner.bind_all([tensors[seed]]).run()[0], layer(rows(2, seed)))


def test_models_chain_without_waits(opened, runner):
    second, x = Runner.on(opened, layer_model()), DeviceTensor.of(opened, rows(5))
    for _ in range(3):
        between = runner.bind_all([x]).do("submit").take(0)
        expected = layer(layer(x.read()))
        x = second.bind_all([between]).do("submit").take(0)
        assert_agrees(x.read(), expected)


def test_an_output_may_be_the_input(opened):
    net = Net()
    start = np.arange(4096, dtype=np.float32).reshape(64, 64)
    runner = Runner.on(opened, net.model(net.Neg(net.Transpose(net.input(start)))))
    x = DeviceTensor.of(opened, start)
    runner.bind_all([x], [x]).do("run")
    assert_agrees(x.read(), -start.T)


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
    second = Runner.on(opened, layer_model())
    x, y = (DeviceTensor.of(opened, rows(2000)) for _ in "xy")
    second.bind_all([y]).do("prepare")
    for seed in range(3):
        x.write(rows(2000, seed))
        runner.bind_all([x], [y]).do("submit")
        assert_agrees(second.run()[0], layer(layer(rows(2000, seed))))
        runner.do("submit")
        x.write(rows(2000, 9))
        assert_agrees(y.read(), layer(rows(2000, seed)))


def test_a_gpu_s_own_buffer_can_be_wrapped_in_parts(target, opened, runner):
    if target.device == "cpu":
        pytest.skip("the cpu device's memory is shared through DLPack")
    expected, handle = rows(16), U64()
    whole = DeviceTensor.of(opened, expected)
    call(f"{target.device}_buffer_of", whole.handle, c.byref(handle), None)
    size = [U64(expected.nbytes)] if target.device == "vulkan" else []
    for source, destination in (4, 8), (1, 13):
        x, y = (
            DeviceTensor(
                f"{target.device}_wrap_buffer",
                *[opened.handle, handle, *size, U64(64 * row), c.byref(as_tensor(rows(2)))],
            )
            for row in (source, destination)
        )
        runner.bind_all([x], [y]).do("run").bind_all([None], [None])
        expected[destination:][:2] = layer(expected[source:][:2])
        del x, y
    assert_agrees(whole.read(), expected)


def test_polling_ends_with_the_answer(runner):
    assert runner.poll()
    x = rows(300)
    runner.lend_input(0, x).do("submit").set_inputs([rows(7)])
    x[:] = 0
    while not runner.poll():
        time.sleep(0.001)
    assert_agrees(runner.output(0), layer(rows(300)))
    assert_agrees(runner.do("submit").do("submit").output(0), layer(rows(7)))


def test_waiting_reports_the_run_s_failure_once(opened):
    net = Net()
    runner = Runner.on(opened, net.model(net.Gather(W, net.input(np.int64([0])))))
    runner.set_inputs([np.int64([99])])
    assert "out of range" in refusal("invalid_input", runner.do("submit").do, "wait")
    refusal("invalid_argument", runner.do("wait").output, 0)
    assert_agrees(runner.run([np.int64([3])])[0], W[3:4])


def test_a_lent_input_serves_one_run(runner):
    x = rows(4)
    described = binding.Tensor()
    runner.lend_input(0, x).do("prepare").do("describe_output", Size(0), c.byref(described))
    assert (described.shape[:2], described.bytes, described.data) == ([4, 16], 256, None)
    y = np.empty_like(x)
    read = ["read_output", Size(0), c.c_void_p(y.ctypes.data)]
    assert "256 bytes" in refusal("invalid_argument", runner.do("run").do, *read, Size(255))
    runner.do(*read, Size(256))
    assert_agrees(y, layer(x))
    assert "has not been set" in refusal("invalid_input", runner.run)


def test_taken_outputs_outlast_later_runs_and_are_recycled(runner):
    kept = []
    for seed in range(4):
        runner.set_inputs([rows(6, seed)])
        kept.append(runner.do("run").take(0))
    for seed, tensor in enumerate(kept):
        assert_agrees(tensor.read(), layer(rows(6, seed)))
    before = runner.memory
    del kept, tensor
    assert runner.memory.idle == 3 * rows(6).nbytes
    for _ in range(8):
        latest = runner.do("run").take(0)
    assert runner.memory.allocations == before.allocations
    assert_agrees(latest.read(), layer(rows(6, 3)))


def appending(device):
    """Gives its first input with a row more, and the negation of that."""
    net, row = Net(), np.ones((1, 2), np.float32)
    longer = net.Concat(net.input(row, ["n", 2]), net.input(row), axis=0)
    runner = Runner.on(device, net.model(longer, net.Neg(longer)))
    runner.set_inputs([row, row])
    return runner


def test_an_output_that_was_taken_can_be_linked(opened):
    runner = appending(opened).do("run")
    runner.take(0)
    runner.link(0, 0)
    for length in 2, 3, 4:
        assert runner.run()[0].tolist() == [[1, 1]] * length
    assert "cannot be a device tensor" in refusal("unsupported", runner.take, 0)


@pytest.mark.parametrize("how", ["taken", "bound"])
def test_an_output_that_grows_with_a_link_can_be_a_device_tensor(opened, how):
    runner = appending(opened)
    runner.link(0, 0)
    for length in 2, 3, 4, 5:
        if how == "bound":
            runner.bind("output", 1, DeviceTensor.of(opened, np.zeros((length, 2), np.float32)))
        assert runner.do("submit").take(1).read().tolist() == [[-1, -1]] * length


def test_a_temporary_is_recycled_when_its_run_has_finished(runner):
    for seed in range(4):
        x = runner.tensor(rows(8, seed), TEMPORARY)
        assert runner.bind_all([x]).do("prepare").do("submit").memory.idle == 0
        assert runner.do("wait").memory.idle == rows(8).nbytes
        assert_agrees(runner.output(0), layer(rows(8, seed)))
        if seed == 0:
            first = runner.memory.allocations
    assert runner.memory.allocations == first
    assert "used it up" in refusal("invalid_input", x.read)
    assert "input 'x0'" in refusal("invalid_input", runner.run)


def test_the_cap_holds_and_the_runner_survives_it(runner):
    large = rows(20000)
    runner.run([rows(8)])
    cap = runner.memory.peak + large.nbytes + (1 << 18)
    runner.do("set_memory_cap", U64(cap))
    assert str(cap) in refusal("limit_exceeded", runner.run, [large])
    refusal("limit_exceeded", runner.tensor, large)
    refusal("limit_exceeded", runner.set_inputs, [rows(40000)])
    refusal("limit_exceeded", runner.do, "set_memory_cap", U64(100))
    assert_agrees(runner.run([rows(9)])[0], layer(rows(9)))
    assert runner.memory.current <= runner.memory.peak <= runner.memory.cap == cap
    assert_agrees(runner.do("set_memory_cap", U64(0)).run([large])[0], layer(large))


def test_idle_memory_gives_way_to_the_cap(runner):
    runner.do("set_memory_cap", U64(100_000))
    runner.tensor(rows(1400))
    assert runner.memory.idle == rows(1400).nbytes
    small = runner.tensor(rows(400))
    assert (runner.memory.idle, runner.memory.current) == (0, small.read().nbytes)


def test_trimming_keeps_the_inputs_alone(runner):
    x = rows(5000)
    runner.run([x])
    runner.take(0)
    runner.tensor(x)
    peak = runner.memory.peak
    memory = runner.do("trim").memory
    assert (memory.idle, memory.peak) == (0, peak)
    assert x.nbytes <= memory.current < x.nbytes + 1000
    refusal("invalid_argument", runner.output, 0)
    assert_agrees(runner.run()[0], layer(x))


def test_wrong_tensors_are_refused_and_change_nothing(opened, runner):
    good = DeviceTensor.of(opened, rows(3))
    runner.bind_all([good])
    for side, array, place, words in [
        ("input", rows(3).astype(np.int32), opened, "is int32"),
        ("input", rows(3).T.copy(), opened, "[16, 3]"),
        ("input", rows(3), binding.Device("cpu", threads=1), "cpu, but is used on"),
        ("output", rows(3).astype(np.int32), opened, "is int32"),
    ]:
        tensor = DeviceTensor.of(place, array)
        assert words in refusal("invalid_input", runner.bind, side, 0, tensor)
    refusal("invalid_input", runner.bind, "input", 1, good)
    refusal("invalid_argument", runner.bind, "output", 1, good)
    assert "192 bytes" in refusal("invalid_argument", good.read, capacity=191)
    assert "float32 [4, 16]" in refusal("invalid_input", good.write, rows(4))

    runner.bind("output", 0, DeviceTensor.of(opened, rows(2)))
    assert "is float32 [3, 16], but the tensor bound" in refusal("invalid_input", runner.run)
    runner.bind("output", 0, DeviceTensor.of(opened, rows(3))).do("run").bind("output", 0, None)
    assert "no longer bound" in refusal("invalid_argument", runner.output, 0)
    assert_agrees(runner.run()[0], layer(rows(3)))
    assert "has not been set" in refusal("invalid_input", runner.bind("input", 0, None).run)


@pytest.mark.parametrize(
    "change, status",
    [
        ({"type": 99}, "invalid_argument"),
        ({"rank": 17}, "limit_exceeded"),
        ({"shape": (c.c_int64 * 2)(1 << 40, 1 << 40)}, "limit_exceeded"),
        ({"shape": (c.c_int64 * 2)(-1, 1)}, "invalid_input"),
        ({"bytes": 3}, "invalid_input"),
    ],
)
def test_malformed_tensors_are_refused(change, status):
    like = as_tensor(W)
    for field, value in change.items():
        setattr(like, field, value)
    refusal(status, DeviceTensor, "device_tensor_create", open_device("cpu").handle, c.byref(like))


def test_anything_may_be_released_with_a_run_in_flight(target):
    for first in range(4):
        device = binding.Device(target.device, target.limits, threads=1)
        runner = Runner.on(device, layer_model())
        x, y = runner.tensor(rows(500)), runner.tensor(rows(500))
        runner.bind_all([x], [y]).do("submit").bind_all([None], [None])
        owned = [device, runner.program, x, runner]
        for each in owned[first:] + owned[:first]:
            each.release(each.handle)
            each.handle = None
        assert_agrees(y.read(), layer(rows(500)))


def test_a_runner_refuses_a_second_thread():
    """The log is called from inside a run, which holds the runner there while the other tries."""
    attempts, runners = [], []

    @binding.Log
    def log(*_):
        for runner in runners:
            with ThreadPoolExecutor(1) as other:
                attempts.append(other.submit(refusal, "invalid_argument", runner.run, [rows(1)]))

    runners.append(Runner.on(binding.Device("cpu", log=log), layer_model()))
    assert_agrees(runners[0].run([rows(3)])[0], layer(rows(3)))
    assert attempts and all("another thread" in attempt.result() for attempt in attempts)
    runners.clear()


def test_eight_threads_share_a_program(target, opened, tmp_path):
    if target.limits:
        pytest.skip("the example takes a device with its own limits")
    runs = 1000 if FULL or target.device == "cpu" else 50
    report = Shell(tmp_path).start(opened.info.id.decode(), runs, program="many_threads").stdout
    assert f"8 threads made {runs} runs each: 0 wrong, 0 late allocations" in report


def test_type_support_is_what_runs_do(opened):
    Support = binding.struct(stored=c.c_int, computed=c.c_int, is_on_host=c.c_bool)

    def ask(kind, f16=False):
        found = Support()
        call("device_type_support", opened.handle, binding.TYPES.index(kind), f16, c.byref(found))
        return binding.TYPES[found.stored], binding.TYPES[found.computed], found.is_on_host

    assert ask(np.float32, f16=True) == (np.float16, np.float32, False)
    assert ask(np.int8) == (np.int8, np.int32, False)
    net = Net()
    runner = Runner.on(opened, net.model(net.Neg(net.input(np.float64([1])))))
    assert ask(np.float64)[2] == bool(runner.prepare(net.feeds).plan.host_node_count)
