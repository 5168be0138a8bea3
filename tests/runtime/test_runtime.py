"""Programs and runners: shapes, segments, large tensors, threads and misuse."""

import ctypes as c
import logging
from concurrent.futures import ThreadPoolExecutor

import c_api
import ingot
import numpy as np
import pytest
from python_support import sum_and_difference
from support import (
    FULL,
    TARGETS,
    Net,
    assert_agrees,
    check,
    load,
    new_device,
    open_device,
    read,
    refusal,
)


@pytest.fixture
def layer():
    """tanh(x @ w) for any number of rows, as a model and in NumPy."""
    rng, net = np.random.default_rng(0), Net()
    w = rng.standard_normal((16, 24), dtype=np.float32) / 4
    model = net.model(net.Tanh(net.MatMul(net.input(w[:, :16], ["rows", 16]), w)))
    return model, lambda x: np.tanh(x @ w)


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 16), dtype=np.float32)


def test_changing_shapes_share_kernels_and_come_back(target, layer):
    model, answer = layer
    runner = target.runner(model)
    for count in [*range(33, 60), 33, 0, 59]:
        assert_agrees(runner.run([rows(count)])[0], answer(rows(count)))
    assert runner._last_plan.pipelines <= 3


def test_declared_shapes_get_kernels_of_their_own(layer):
    model, answer = layer
    loaded = TARGETS["vulkan"].load(model)
    runner = loaded.runner()
    runner.run([rows(40)])
    loaded.declare_shapes((41, 16))
    assert_agrees(runner.run([rows(41)])[0], answer(rows(41)))
    assert runner._last_plan.pipelines == 2


def test_a_runner_takes_up_shapes_that_are_declared_after_its_run(layer, tmp_path):
    def kernels_of(runner):
        runner.plan([rows(3)])
        runner._dump(tmp_path)
        return [path.read_bytes() for path in sorted(tmp_path.glob("*.spv"))]

    model = TARGETS["vulkan"].load(layer[0])
    runner = model.runner()
    runner.plan([rows(5)])
    shared = kernels_of(runner)
    model.declare_shapes((3, 16))
    assert shared != kernels_of(runner) == kernels_of(model.runner())


def test_inputs_stay_until_they_are_set_again(target):
    net = Net()
    total = net.Add(net.input(np.float32([0]), ["n"]), net.input(np.float32([0])))
    runner = target.runner(net.model(total))
    assert runner.run([np.float32([1, 2]), np.float32([10])])[0].tolist() == [11, 12]
    assert runner.run()[0].tolist() == [11, 12]
    assert runner.run({"x0": np.ones(5000, np.float32)})[0].tolist() == [11] * 5000


def test_outputs_that_no_kernel_makes(target):
    net = Net()
    x, constant = net.input(np.float32([1, 2])), np.arange(100, dtype=np.float32)
    outputs = net.Identity(x), net.Identity(x), net.Neg(constant), net.Shape(x)
    check(target, net, *outputs, f16=True)


def test_a_shape_that_depends_on_data_makes_segments(target):
    net = Net()
    x, limit = net.input(np.zeros(3000, np.float32)), net.input(np.float32(0))
    doubled = net.Add(x, x)
    count = net.ReduceSum(net.Cast(net.Less(doubled, limit), to=7))
    head = net.Slice(doubled, np.array([0]), count)
    table = net.Mul(net.Unsqueeze(head, np.array([1])), doubled)
    runner, data = target.runner(net.model(table)), np.arange(3000, dtype=np.float32)
    for kept in 2, 300, 2, 0, 5:
        (actual,) = runner.run([data, np.float32(2 * kept)])
        assert_agrees(actual, np.outer(2 * data[:kept], 2 * data))
        assert runner._last_plan.segments == 2


def test_runs_that_fail_past_the_first_segment_do_not_pile_up(caplog):
    """Each leaves its lowering in the plan's memory, until the plan is made afresh."""
    net = Net()
    x = net.input(rows(1))
    for _ in range(2000):
        x = net.Neg(x)
    model = net.model(net.Reshape(x, net.input(np.int64([4, 4]))))
    caplog.set_level(logging.DEBUG, "ingot")
    runner = TARGETS["cpu"].runner(model)
    for _ in range(1000):
        refusal(ingot.ModelError, runner.run, [rows(1), np.int64([5, 5])])
        plans = [text for text in caplog.messages if text.startswith("planned")]
        if len(plans) > 1:
            break
    assert len(plans) > 1
    assert_agrees(runner.run([rows(1), np.int64([4, 4])])[0], rows(1).reshape(4, 4))


def test_a_bad_index_names_its_node_and_the_runner_recovers(target):
    net = Net()
    table = np.arange(400, dtype=np.float32).reshape(50, 8)
    runner = target.runner(net.model(net.Relu(net.Gather(table, net.input(np.array([0, 0]))))))
    for bad in 50, -51, 2**32, -(2**63):
        message = refusal(ingot.InputError, runner.run, [np.array([1, bad])])
        assert f"Gather 'gather0': index {bad} is out of range for an axis of 50" in message
        assert "no outputs" in refusal(ingot.UsageError, runner._output, 0)
    assert_agrees(runner.run([np.array([-50, 49])])[0], table[[0, 49]])


def test_float64_runs_on_the_host_and_is_reported(gpu):
    net = Net()
    x = net.Softmax(net.input(np.float32([[1, 2], [4, 3]])))
    precise = net.Sqrt(net.Cast(net.Tile(x, np.array([2, 1])), to=11))
    runner = check(gpu, net, net.MatMul(net.Cast(precise, to=1), np.float32([[1, 2], [3, 4]])))
    assert "sqrt3" in runner._last_plan.host_nodes


def test_phone_reads_a_table_past_its_binding_range():
    net, count = Net(), (128 << 20) // 256 + 100
    table = np.arange(count, dtype=np.float32)[:, None] + np.arange(64, dtype=np.float32)
    indices = np.array([0, count - 101, count - 100, -1])
    picked = net.Add(net.Gather(table, net.input(indices)), net.input(table[:4]))
    (actual,) = TARGETS["phone"].run(net.model(picked), net.feeds)
    np.testing.assert_array_equal(actual, table[indices] + table[:4])


@pytest.mark.skipif(not FULL, reason="it moves 2 GB; make test-full runs it")
def test_phone_fuses_less_when_tensors_cannot_share_bindings():
    net, x = Net(), np.arange(18 << 20, dtype=np.int32)
    total = net.input(x)
    for step in range(1, 5):
        total = net.Add(total, net.input(x * step))
    runner = TARGETS["phone"].runner(net.model(total))
    np.testing.assert_array_equal(runner.run(net.feeds)[0], x * 11)
    assert runner._last_plan.dispatches == 2


def test_runners_on_many_threads_share_a_program(target, layer):
    model, answer = layer
    loaded = target.load(model)

    def work(first):
        runner = loaded.runner()
        for count in range(first, first + 20):
            assert_agrees(runner.run([rows(count)])[0], answer(rows(count)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [33, 36, 40, 33]))


def test_a_steady_runner_goes_on_while_another_thread_plans(layer):
    """The log is called in the midst of planning, and waits there for the steady run."""
    steady, answers = [], []

    def run_meanwhile():
        if steady:
            answers.append(threads.submit(steady.pop().run).result(timeout=60)[0])

    model = load(layer[0], c_api.cpu_that_calls(run_meanwhile))
    with ThreadPoolExecutor(1) as threads:
        runner = model.runner()
        runner.run([rows(2)], outputs=())
        steady.append(runner)
        model.runner().run([rows(3)], outputs=())
    assert_agrees(answers[0], layer[1](rows(2)))


def test_a_runner_outlives_the_handles_it_came_from(layer):
    model, answer = layer
    device = new_device("cpu")
    loaded = load(model, device)
    runner = loaded.runner()
    c_api.release(device._handle, loaded._program, loaded._handle)
    assert_agrees(runner.run([rows(3)])[0], answer(rows(3)))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, "input 'x0' has not been set"),
        ({"y": rows(2)}, "no input 'y'; it has 'x0'"),
        ([rows(2)] * 2, "2 inputs were given, but the model has 1"),
        ([rows(2).astype(np.float64)], "input 'x0' is float64, but the model takes float32"),
        ([rows(2)[:, :5]], "has shape [2, 5], but the model takes [rows, 16]"),
        ([rows(2)[0]], "has shape [16], but the model takes [rows, 16]"),
    ],
)
def test_wrong_inputs_are_named_and_lose_nothing(cpu, layer, inputs, words):
    model, answer = layer
    runner = cpu.runner(model)
    assert words in refusal(ingot.InputError, runner.run, inputs)
    assert_agrees(runner.run([rows(2)])[0], answer(rows(2)))


def test_the_library_refuses_what_the_package_would_not_pass_on(cpu, layer):
    model = cpu.load(layer[0])
    runner = model.runner()
    set_input = c_api.call, "runner_set_input", runner
    short = c_api.host_tensor(rows(2), bytes=124)
    assert "has 124 bytes" in refusal(ingot.InputError, *set_input, 0, short)
    assert "has 1 inputs, so none is numbered 1" in refusal(
        ingot.InputError, *set_input, 1, rows(2)
    )
    find = c_api.result, "model_find_input", model
    assert "no input named 'y'; it has 'x0'" in refusal(ingot.InputError, *find, "y")
    assert_agrees(runner.run([rows(2)])[0], layer[1](rows(2)))


def test_null_handles_are_errors():
    assert "`runner` is null" in refusal(ingot.UsageError, c_api.call, "runner_run", None)
    arguments = "compile", None, open_device("cpu"), None, c.byref(c.c_void_p())
    assert "`model` is null" in refusal(ingot.UsageError, c_api.call, *arguments)


def test_outputs_and_states_are_found_by_name():
    def find(model, kind, name):
        return c_api.result(f"model_find_{kind}", model, name)

    model = read(sum_and_difference())
    assert find(model, "output", "sub1_0") == 1
    words = "no output named 'x0'; it has 'add0_0', 'sub1_0'"
    assert words in refusal(ingot.InputError, find, model, "output", "x0")
    assert "it has none" in refusal(ingot.InputError, find, model, "state", "x0")


def test_option_structs_of_other_versions():
    def open_with(*words):
        c_api.create_device("device_open", "cpu", (c.c_size_t * 16)(*words))

    open_with(8, 1, 1, 1, 1)  # an older caller: what follows its struct is not ours to read
    open_with(128)
    assert "does not have" in refusal(ingot.UnsupportedError, open_with, 128, *[0] * 14, 1)
    assert "`size` is 0" in refusal(ingot.UsageError, open_with, 0)


@pytest.mark.parametrize("name", ["rocm", "vulkan:99", "vulkan:", "vulkan:-1", "cpu:1", ""])
def test_absent_devices_are_refused(name):
    refusal(ingot.DeviceUnavailableError, new_device, name)
