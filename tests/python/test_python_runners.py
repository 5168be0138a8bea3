"""The Python package: resident tensors, state, memory, threads, forks and lifetimes."""

import gc
import pickle
import random
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ingot
import numpy as np
import onnx
import pytest
from python_support import (
    PTE,
    WEIGHTS,
    Foreign,
    LegacyForeign,
    identity,
    layer,
    layer_of,
    run_script,
    sum_and_difference,
)
from support import Net, assert_agrees, normal, seeds

# ---- Resident tensors ----


def test_tensors_pass_between_models(device_id):
    first, second = (
        ingot.load(layer(), device_id),
        ingot.load(identity(np.float32, [2, 3]), device_id),
    )
    x = ingot.tensor(normal(2, 4), device_id)
    (y,) = second.run(first.run([x], resident=True), resident=True)
    assert (y.shape, y.dtype, y.device) == ((2, 3), np.float32, first.device)
    assert_agrees(np.asarray(y), layer_of(normal(2, 4)))
    assert_agrees(np.from_dlpack(y, device="cpu"), layer_of(normal(2, 4)))
    assert_agrees(pickle.loads(pickle.dumps(y)).numpy(), y.numpy())


def test_a_runner_reads_and_writes_bound_tensors(device_id):
    runner = ingot.load(layer(), device_id).runner()
    x, y = ingot.tensor(normal(2, 4), device_id), ingot.tensor(normal(2, 3), device_id)
    runner.set_inputs({"x0": x})
    runner.bind_output(0, y)
    for source in normal(2, 4, seed=1), ingot.tensor(normal(2, 4, seed=2), device_id):
        x.write(source)
        runner.submit()
        while not runner.poll():
            pass
        assert_agrees(y.numpy(), layer_of(np.asarray(source)))
        assert_agrees(runner.wait()[0], y.numpy())
    with pytest.raises(ingot.InputError):
        x.write(normal(2, 3))


def test_a_tensor_of_another_device_is_refused():
    model = ingot.load(layer(), "cpu")
    with pytest.raises(ingot.InputError, match="another opening of cpu"):
        model(ingot.tensor(normal(2, 4), ingot.Device("cpu", threads=1)))
    assert_agrees(model(normal(2, 4)), layer_of(normal(2, 4)))


@pytest.mark.parametrize("wrap", [Foreign, LegacyForeign])
def test_dlpack_shares_memory_and_gives_it_back(wrap):
    array = normal(2, 4)
    alive = weakref.ref(array)
    tensor = ingot.from_dlpack(wrap(array))
    view, copy = np.from_dlpack(wrap(tensor)), np.from_dlpack(tensor, copy=True)
    assert np.shares_memory(view, array)
    assert not np.shares_memory(copy, array)
    unused = [tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))]
    del array, tensor, view
    assert alive() is not None
    unused.clear()
    assert alive() is None


def test_dlpack_keeps_a_tensor_read_only():
    array = normal(3)
    array.flags.writeable = False
    tensor = ingot.from_dlpack(array)
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(ingot.Error, match="read-only"):
        tensor.write(normal(3))
    with pytest.raises(BufferError):
        tensor.__dlpack__()
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 0))


def test_a_call_keeps_no_input():
    model, array = ingot.load(sum_and_difference(), "cpu"), normal(3)
    references = sys.getrefcount(array)
    model(array, ingot.from_dlpack(array))
    with pytest.raises(ingot.InputError):
        model(ingot.from_dlpack(array), array[None])
    gc.collect()
    assert sys.getrefcount(array) == references


# ---- State and memory ----


def test_a_linked_output_feeds_the_next_run(device_id):
    runner = ingot.load(sum_and_difference(), device_id).runner()
    runner.link("add0_0", "x0")
    runner.set_inputs([[0, 0, 0], [1, 2, 3]])
    assert [runner()[0].tolist() for _ in range(3)] == [[1, 2, 3], [2, 4, 6], [3, 6, 9]]
    runner.reset()
    assert runner()[0].tolist() == [1, 2, 3]


def test_states_last_from_call_to_call(device_id):
    model, eager = ingot.load(PTE / "buffers.pte", device_id), dict(np.load(PTE / "buffers.npz"))
    runner = model.runner()

    def check(runnable, *steps):
        for step in steps:
            assert_agrees(runnable(eager[f"{step}/in/0"]), eager[f"{step}/out/0"])

    check(model, 0, 1)
    check(runner, 0)
    saved = {state.name: runner.get_state(state.name) for state in model.states}
    assert saved["seeded"].tolist() == [2, 4, 6]
    check(model, 2)
    check(pickle.loads(pickle.dumps(model)), 0)
    model.reset()
    check(model, 0)
    runner.reset()
    for name, value in saved.items():
        runner.set_state(name, value)
    check(runner, 1, 2)


def test_a_cache_grows():
    net = Net()
    past, new = net.input(normal(1, 2), ["past", 2]), net.input(normal(1, 2), ["new", 2])
    present = net.Concat(past, new, axis=0)
    model = net.model(present, net.ReduceSum(present, np.array([0])))
    text = onnx.printer.to_text(model).replace(past, "past").replace(present, "present")
    runner = ingot.load(onnx.parser.parse_model(text).SerializeToString(), "cpu").runner()
    assert runner.link_cache(capacity=4) == 1
    rows = normal(9, 2)
    for count in range(1, len(rows) + 1):
        (total,) = runner.run({new: rows[count - 1 : count]}, [1])
        assert_agrees(total, rows[:count].sum(0, keepdims=True))


def test_a_cap_refuses_and_the_runner_goes_on():
    runner = ingot.load(layer(), "cpu").runner()
    runner.set_memory_cap(1 << 20)
    with pytest.raises(ingot.LimitError, match="cap"):
        runner(normal(100_000, 4))
    assert_agrees(runner(normal(1000, 4)), layer_of(normal(1000, 4)))
    before = runner.memory
    runner.trim()
    assert runner.memory.current < before.current <= before.peak <= before.cap == 1 << 20


def test_the_plan_names_what_was_fused():
    plan = ingot.load(layer(), "cpu").runner().plan([normal(64, 4)], profile=True)
    assert [kernel.node_ops for kernel in plan.kernels] == [["MatMul", "Relu"]]
    assert (plan.dispatches, plan.host_nodes) == (1, [])


# ---- Threads and processes ----


def test_many_threads_call_one_model(device_id):
    model = ingot.load(layer(), device_id)

    def work(seed):
        # The last row's result cannot cancel to nearly nothing, where no relative error holds.
        x = np.vstack([normal(1 + seed % 2, 4, seed=seed), WEIGHTS[:, 0]])
        assert_agrees(model(x), layer_of(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, seeds(200, 8000)))


def test_a_runner_refuses_a_second_thread():
    runner, x = ingot.load(layer(), "cpu").runner(), normal(2, 4)

    class Slow:
        """While its elements are being fetched, another thread calls the runner."""

        def __array__(self, dtype=None, copy=None):
            with ThreadPoolExecutor(1) as pool:
                self.refusal = pool.submit(runner, x).exception()
            return x

    slow = Slow()
    assert_agrees(runner(slow), layer_of(x))
    assert isinstance(slow.refusal, ingot.UsageError)


def test_a_run_releases_the_gil():
    """With switching off, another thread can only run if the one that has the GIL lets go of it."""
    net = Net()
    x = net.input(normal(256, 256))
    runner = ingot.load(net.model(net.MatMul(x, x)).SerializeToString(), "cpu").runner()
    runner.set_inputs(net.feeds)
    gate, has_run = threading.Event(), []
    other = threading.Thread(target=lambda: has_run.append(gate.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.set()
        assert any(runner.run(outputs=[]) or has_run for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_forked_child_runs_cpu_models(tmp_path):
    (tmp_path / "layer.onnx").write_bytes(layer())
    script = """
        import os, sys, warnings, ingot
        warnings.simplefilter("ignore", DeprecationWarning)
        model = ingot.load(sys.argv[1], ingot.Device("cpu", threads=2))
        x, runner = [[1, 2, 3, 4]], model.runner()
        y = model(x)
        if os.fork():
            sys.exit(os.wait()[1] or bool((model(x) != y).any()))
        assert (model(x) == y).all()
        try:
            runner(x)
        except ingot.UsageError as error:
            print(error)
    """
    assert "before the process forked" in run_script(script, tmp_path / "layer.onnx")


# ---- Lifetimes ----


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_objects_go_in_any_order(seed):
    """The model's bytes, and the device's threads, belong to these objects alone."""
    x = normal(2, 4)
    device = ingot.Device("cpu", threads=2, cache="unused")
    model = ingot.load(layer(), device)
    runner = model.runner()
    tensor = ingot.tensor(x, device)
    (result,) = runner.run([tensor], resident=True)
    checks = [
        (device, lambda device: layer_of(ingot.tensor(x, device).numpy())),
        (model, lambda model: model(x)),
        (runner, lambda runner: runner()),
        (tensor, lambda tensor: layer_of(tensor.numpy())),
        (result, lambda result: result.numpy()),
        (np.from_dlpack(result), lambda view: view),
    ]
    del device, model, runner, tensor, result
    random.Random(seed).shuffle(checks)
    while checks:
        checks.pop()
        for thing, use in checks:
            assert_agrees(use(thing), layer_of(x))
        thing = None


def test_the_interpreter_exits_with_everything_in_use(device_id, tmp_path):
    (tmp_path / "layer.onnx").write_bytes(layer())
    script = """
        import sys, numpy, ingot
        model = ingot.load(open(sys.argv[1], "rb").read(), sys.argv[2])
        model.cycle = runner = model.runner()
        runner.cycle = model
        x = ingot.from_dlpack(numpy.ones((2, 4), "float32"), model.device)
        capsule = x.__dlpack__()
        runner.submit([x])
    """
    run_script(script, tmp_path / "layer.onnx", device_id)
