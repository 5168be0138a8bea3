"""Cancel tokens, timeouts and Ctrl-C. Work that is never stopped here takes many seconds."""

import contextlib
import logging
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import ingot
import numpy as np
import pytest
from checkout import BUILD
from command_line import CLEAN, SANITIZERS
from python_support import layer, layer_of, run_script
from support import Net, assert_agrees, normal

SMALL, HUGE = normal(4, 8), np.zeros((46000, 8), np.float32)
LAYERS = 30


def attention(net, x, layers=LAYERS):
    """Its work grows with the square of the rows, and its memory does not."""
    for _ in range(layers):
        x = net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(x))), x)
    return x


def attention_of(x, layers=LAYERS):
    for _ in range(layers):
        weights = np.exp(x @ x.T)
        x = weights / weights.sum(1, keepdims=True) @ x
    return x


def slow_to_run():
    net = Net()
    return net.model(attention(net, net.input(SMALL, ["rows", 8]))).SerializeToString()


def slow_to_plan():
    """The input's length sets the size of a constant, which planning has to compute."""
    net = Net()
    x = net.input(SMALL, ["rows", 8])
    rows = net.Cast(net.Gather(net.Shape(x), np.int64(0)), to=1)
    ramp = net.Unsqueeze(net.Range(np.float32(0), rows, np.float32(1)), np.int64([1]))
    table = net.Mul(ramp, net.Transpose(ramp))
    for _ in range(LAYERS):
        table = net.Sin(table)
    sums = net.ReduceSum(table, np.int64([1]))
    return net.model(net.Add(x, sums)).SerializeToString()


def planned_of(x):
    ramp = np.arange(len(x), dtype=np.float32)[:, None]
    table = ramp * ramp.T
    for _ in range(LAYERS):
        table = np.sin(table)
    return x + table.sum(1, keepdims=True)


SLOW = {"run": (slow_to_run, attention_of), "plan": (slow_to_plan, planned_of)}


@pytest.fixture(params=SLOW)
def slow(request):
    """A model on the CPU, an input that takes it long, and a check that it still works."""
    make, expected_of = SLOW[request.param]
    model = ingot.load(make(), "cpu")
    yield model, HUGE
    assert_agrees(model(SMALL), expected_of(SMALL))


@contextlib.contextmanager
def soon(action, *arguments):
    timer = threading.Timer(0.1, action, arguments)
    timer.start()
    yield
    timer.join()


def ctrl_c():
    return soon(os.kill, os.getpid(), signal.SIGINT)


def test_another_thread_cancels(slow):
    model, x = slow
    token = ingot.CancelToken()
    assert not token.cancelled
    with soon(token.cancel), token, pytest.raises(ingot.CancelledError, match=r"was cancelled$"):
        model(x)
    assert token.cancelled


def test_a_timeout_cancels_through_an_inner_token(slow):
    model, x = slow
    outer, inner = ingot.CancelToken(timeout=0.05), ingot.CancelToken(timeout=1e300)
    with outer, inner, pytest.raises(ingot.CancelledError, match=r"timeout of 0\.05 s"):
        model(x)
    assert not inner.cancelled


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(ingot.UsageError, match="timeout"):
        ingot.CancelToken(timeout)


def test_terminate_stops_a_session_s_run():
    session, options = ingot.InferenceSession(slow_to_run(), device="cpu"), ingot.RunOptions()
    with soon(setattr, options, "terminate", True), pytest.raises(ingot.CancelledError):
        session.run(None, {"x0": HUGE}, options)
    options.terminate = False
    assert_agrees(session.run(None, {"x0": SMALL}, options)[0], attention_of(SMALL))


def test_ctrl_c_interrupts(slow):
    model, x = slow
    with ctrl_c(), pytest.raises(KeyboardInterrupt):
        model(x)


def test_a_handler_that_returns_cancels_nothing_and_one_may_use_a_token():
    model, token, heard = ingot.load(slow_to_run(), "cpu"), ingot.CancelToken(), []

    def handle(*_):
        heard.append(token.cancelled)
        if len(heard) == 1:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        else:
            token.cancel()

    signal.signal(signal.SIGINT, handle)
    with ctrl_c(), token, pytest.raises(ingot.CancelledError):
        model(HUGE)
    assert heard == [False, False]


def test_a_handler_that_calls_the_model_being_planned_is_refused():
    model = ingot.load(slow_to_plan(), "cpu")
    signal.signal(signal.SIGINT, lambda *_: model(SMALL))
    with ctrl_c(), pytest.raises(ingot.UsageError, match="signal handler"):
        model(HUGE)


@pytest.mark.parametrize("exception", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_inside_a_log_handler_is_not_swallowed(exception, caplog, monkeypatch):
    def emit(record):
        raise exception

    model = ingot.load(layer(), "cpu")
    caplog.set_level(logging.DEBUG, "ingot")
    with monkeypatch.context() as patch, pytest.raises(exception):
        patch.setattr(caplog.handler, "emit", emit)
        model(normal(2, 4))
    assert_agrees(model(normal(2, 4)), layer_of(normal(2, 4)))


def test_rows_that_are_swept_in_parts_are_right():
    net, x = Net(), normal(3, 600_001)
    source = net.input(x)
    outputs = [net.Softmax(source), net.ArgMax(source, axis=1), net.ReduceSumSquare(source)]
    model = ingot.load(net.model(*outputs).SerializeToString(), "cpu")
    weights = np.exp(x.astype(np.float64))
    softmax, largest, squares = model(x)
    assert_agrees(softmax, (weights / weights.sum(1, keepdims=True)).astype(np.float32))
    assert_agrees(largest, x.argmax(1, keepdims=True))
    assert_agrees(squares, np.float32(np.square(x, dtype=np.float64).sum(keepdims=True)))


def test_a_submitted_run_is_cancelled_by_its_wait():
    runner = ingot.load(slow_to_run(), "cpu").runner()
    runner.submit([HUGE])
    with ingot.CancelToken(timeout=0.05), pytest.raises(ingot.CancelledError):
        runner.wait()
    with pytest.raises(ingot.UsageError):
        runner.wait()
    runner.submit([SMALL])
    assert_agrees(runner.wait()[0], attention_of(SMALL))


def test_every_long_call_is_cancelled_and_can_be_repeated(target, tmp_path):
    x, path = normal(5, 4), tmp_path / "layer.ingot"
    model = ingot.load(layer(), target.device)
    path.write_bytes(b"old")
    calls = [
        lambda: model(x),
        lambda: model.declare_shapes(x.shape),
        lambda: model.verify([x]),
        lambda: model.save(path, ["vulkan"]),
        lambda: model.save(path),
    ]
    for call in calls:
        before = path.read_bytes()
        with ingot.CancelToken(timeout=0), pytest.raises(ingot.CancelledError):
            call()
        assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], before)
        call()
    assert_agrees(model(x), layer_of(x))


def counter(in_place):
    """Adds 1 to the first row of x0, and only then does the slow work on x1."""
    net = Net()
    total, x = net.input(np.zeros((2, 8), np.float32)), net.input(SMALL, ["rows", 8])
    if in_place:
        new = net.ScatterND(total, np.int64([[0]]), np.ones((1, 8), np.float32), reduction="add")
    else:
        new = net.Add(total, np.float32([[1], [0]]))
    seen = net.Mul(net.ReduceMax(new), np.float32(0))
    return net.model(new, attention(net, net.Add(x, seen), 1)).SerializeToString()


@pytest.mark.parametrize("in_place", [False, True])
def test_a_state_counts_only_the_runs_that_succeeded(target, in_place):
    """However far each run gets. On a GPU the device is still busy when the call returns."""
    runner = ingot.load(counter(in_place), target.device).runner()
    runner.link(0, 0)
    x, successes = normal(700, 8) / 4, 0
    runner.plan({"x1": x})
    for timeout in [0, 1e-4, 1e-3, 1e-2, None] * 2:
        with contextlib.suppress(ingot.CancelledError), ingot.CancelToken(timeout):
            runner.run({"x1": x}, [1])
            successes += 1
    total, y = runner.run({"x1": x})
    assert 2 <= successes <= 8
    assert total[:, 0].tolist() == [successes + 1, 0]
    assert_agrees(y, attention_of(x, 1))


def test_a_cache_is_as_it_was_after_a_cancelled_run():
    net = Net()
    past, x = net.input(SMALL, ["past", 8]), net.input(SMALL, ["rows", 8])
    model = net.model(net.Concat(past, x, axis=0), attention(net, x))
    runner = ingot.load(model.SerializeToString(), "cpu").runner()
    runner.link(0, 0)
    runner.run([SMALL, SMALL])
    runner.run({"x1": SMALL})
    with ingot.CancelToken(timeout=0.3), pytest.raises(ingot.CancelledError):
        runner.run({"x1": HUGE})
    np.testing.assert_array_equal(runner.run({"x1": SMALL})[0], np.tile(SMALL, (4, 1)))


def test_a_cancelled_search_leaves_the_model_usable(target):
    if target.device == "cpu" or target.limits or target.flags:
        pytest.skip("the CPU has nothing to tune, and one search on each GPU will do")
    model, x, token = ingot.load(layer(), target.device), normal(64, 4), ingot.CancelToken()
    with token, pytest.raises(ingot.CancelledError):
        model.tune([x], seconds=1000, progress=lambda _: token.cancel())
    assert_agrees(model(x), layer_of(x))


def test_ctrl_c_works_in_a_forked_child():
    script = """
        import os, signal, sys, threading, ingot, numpy as np
        def child():
            if os.fork() == 0:
                model = ingot.load(bytes.fromhex(sys.argv[1]), "cpu")
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                try:
                    model(np.zeros((46000, 8), np.float32))
                except KeyboardInterrupt:
                    os._exit(7)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        threading.Thread(target=child).start()
        for thread in threading.enumerate()[1:]:
            thread.join()
    """
    assert run_script(script, slow_to_run().hex(), PYTHONWARNINGS="ignore") == "7\n"


# ---- The command ----


def start(folder, *words):
    command = [BUILD / "ingot", *words]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, env=CLEAN | SANITIZERS, text=True, **pipes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_dies_of_the_signal_during_a_run(tmp_path, number):
    (tmp_path / "model.onnx").write_bytes(slow_to_run())
    np.save(tmp_path / "x.npy", HUGE)
    with start(tmp_path, "run", "-v", "-d", "cpu", "model.onnx", "-i", "x0=x.npy") as process:
        assert any("planned" in line for line in process.stderr)
        process.send_signal(number)
        assert process.wait(timeout=60) == -number


def is_writing(process, folder):
    """On Linux a draft has no name, and shows only among the process's open files."""
    with contextlib.suppress(OSError):
        if any(f"{folder}/#" in os.readlink(x) for x in Path(f"/proc/{process.pid}/fd").iterdir()):
            return True
    return any(folder.glob("*.part"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_compile_leaves_no_draft(tmp_path, number):
    net = Net()
    matmul = net.MatMul(net.input(normal(1, 4096)), np.ones((4096, 4096), np.float32))
    (tmp_path / "model.onnx").write_bytes(net.model(matmul).SerializeToString())
    for _ in range(20):  # the whole file may be written between two looks at the folder
        (tmp_path / "out.ingot").write_bytes(b"old")
        with start(tmp_path, "compile", "model.onnx", "-o", "out.ingot", "--target=cpu") as process:
            while process.poll() is None and not is_writing(process, tmp_path):
                time.sleep(0.001)
            process.send_signal(number)
            process.communicate(timeout=60)
        assert sorted(os.listdir(tmp_path)) == ["model.onnx", "out.ingot"]
        if (tmp_path / "out.ingot").stat().st_size == len(b"old"):
            break
    assert (process.returncode, (tmp_path / "out.ingot").read_bytes()[:9]) == (-number, b"old")
