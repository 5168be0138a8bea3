"""Tuning, the profile and the trace, as users meet them. Which schedule wins depends on timing, so
test_tuning.c covers that, with times of its own."""

import json
import os
import pty
import signal
import subprocess

import decoder_nets
import ingot
import numpy as np
import pytest
from checkout import BUILD
from command_line import AWKWARD_NAME, Shell
from conversation import Conversation
from python_support import layer, layer_of
from support import Net, assert_agrees, load, new_device, normal, reference


@pytest.fixture
def shell(tmp_path):
    """With model.onnx, a small layer whose node has an awkward name."""
    net = Net()
    model = net.model(net.Relu(net.MatMul(net.input(normal(24, 16)), normal(16, 24))))
    model.graph.node[0].name = AWKWARD_NAME
    shell = Shell(tmp_path)
    shell.save("model.onnx", model)
    return shell


@pytest.fixture
def vulkan():
    if "vulkan" not in os.environ.get("INGOT_TARGETS", "vulkan"):
        pytest.skip("Vulkan is not among the targets")
    return ["model.onnx", "-d", "vulkan", "--threads", 2]


def test_a_second_search_goes_on_from_the_first(shell, vulkan):
    words = [*vulkan, "--cache", "cache"]
    first, second = (shell.json("tune", *words, "--seconds", 0.01) for _ in range(2))
    assert first["is_saved"] and first["rounds"] == second["rounds"] == 1
    assert second["untried"] == first["untried"] - second["tried"]
    for report in first, second:
        assert report["failed"] == report["wrong"] == 0
        assert 0 < report["tuned_ms"] <= report["default_ms"]
    (kernel,) = second["kernels"]
    later = shell.json("inspect", *words)
    assert later["tuned_dispatches"] == second["tuned_dispatches"] == (kernel["rank"] != 0)
    assert later["kernels"][0]["schedule"] == kernel["schedule"]
    # The default, at most two winners, and the search's own entry: no other candidate.
    assert len(list((shell.folder / "cache").iterdir())) <= 4


def test_results_with_nowhere_to_go_are_warned_of(shell, vulkan):
    result = shell("tune", *vulkan, "--no-cache", "--seconds", 0.01)
    assert result.stderr.count("\n") == 1 and "results are lost" in result.stderr
    assert "0 failed and 0 were wrong" in result.stdout


def test_a_terminal_sees_progress_and_an_interrupt_ends_the_search(shell, vulkan):
    terminal, end = pty.openpty()
    words = ["tune", *vulkan, "--cache", "cache", "--seconds", 1000, "--json"]
    with subprocess.Popen(
        [BUILD / "ingot", *map(str, words)],
        cwd=shell.folder,
        env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        stdout=subprocess.PIPE,
        stderr=end,
        # A shell's background jobs ignore interrupts, and the command would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(end)
        shown = b""
        while b"schedules tried" not in shown:
            shown += os.read(terminal, 200)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    os.close(terminal)
    report = json.loads(output[output.index(b"{") :])
    assert process.returncode == 0 and report["is_saved"] and report["untried"] > 0


def test_nothing_to_tune(shell):
    assert "nothing to tune: the cpu device" in shell("tune", "model.onnx").stdout
    assert shell.json("tune", "model.onnx")["kernels"] == []
    for seconds in "0", "-1", "nan", "soon":
        assert "above 0" in shell.refusal("tune", "model.onnx", f"--seconds={seconds}", status=2)


def tune_briefly(runner):
    """Gives the counts of candidates that were tried, that failed, and that were wrong."""
    report = runner.tune(seconds=0.01)
    return [report.tried, report.failed, report.wrong]


def private_runner(model):
    """On a device of its own, since what tuning finds must reach no other test."""
    return load(model, new_device("vulkan", threads=2)).runner()


@pytest.mark.usefixtures("vulkan")
def test_tuning_leaves_a_conversation_as_it_was():
    net = decoder_nets.Decoder()
    conversation = Conversation(private_runner(net.model()), net)
    conversation.say(3, 1)
    conversation.runner.set_inputs(conversation.feeds(1))
    assert tune_briefly(conversation.runner) == [2, 0, 0]
    conversation.say(1, 1)


@pytest.mark.usefixtures("vulkan")
def test_a_plan_of_two_segments():
    net = Net()
    y = net.MatMul(net.input(normal(24, 16)), normal(16, 24))
    is_kept = net.Greater(net.ReduceSum(y, np.int64([1]), keepdims=0), np.float32(0))
    model = net.model(net.Softmax(net.Compress(y, is_kept, axis=0)))
    runner = private_runner(model)
    runner.set_inputs(net.feeds)
    assert tune_briefly(runner) == [2, 0, 0]
    assert runner._last_plan.segments == 2
    assert_agrees(runner.run()[0], reference(model, net.feeds)[0])


@pytest.mark.parametrize("is_resident", [False, True])
def test_python(device_id, is_resident):
    device = ingot.Device(device_id, threads=2)
    model, x, seen = ingot.load(layer(), device), normal(40, 4), []

    def progress(report):
        seen.append(report.rounds)
        return report.rounds < 1

    report = model.tune([ingot.tensor(x, device) if is_resident else x], progress=progress)
    assert seen == ([] if device_id == "cpu" else [0, 1])
    assert report.failed == report.wrong == 0
    assert model.runner().plan([x]).tuned_dispatches == report.tuned
    assert_agrees(model(x), layer_of(x))


def test_python_saves_for_its_device(device_id, shell):
    model = ingot.load(shell.folder / "model.onnx", ingot.Device(device_id, threads=2))
    report = model.tune([normal(24, 16)], seconds=0.01)
    model.save(shell.folder / "tuned.ingot", for_device=True)
    later = shell.json("inspect", "tuned.ingot", "-d", device_id)
    assert later["tuned_dispatches"] == report.tuned
    assert later["stored_pipelines"] == later["pipelines"]


def test_python_errors(device_id):
    model = ingot.load(layer(), ingot.Device(device_id, threads=2))
    with pytest.raises(ingot.UsageError, match="-1 seconds"):
        model.tune([normal(40, 4)], seconds=-1)
    with pytest.raises(ingot.InputError, match="not been set"):
        model.runner().tune()
    if device_id != "cpu":
        with pytest.raises(ZeroDivisionError):
            model.tune([normal(40, 4)], progress=lambda report: 1 / 0)


def test_the_profile_and_its_trace(shell):
    report = shell.json("bench", "model.onnx", "--runs", 2, "--trace", "trace.json")
    (kernel,) = report["kernels"]
    assert kernel["bytes"] >= 4 * 24 * (16 + 16 + 24) and kernel["flops"] >= 2 * 24 * 24 * 16
    floors = {
        "memory": kernel["bytes"] / report["copy_gb_per_s"] / 1e3,
        "compute": kernel["flops"] / report["product_tflop_per_s"] / 1e6,
    }
    assert kernel["bound"] == max(floors, key=floors.get)
    assert np.isclose(kernel["share_of_limit"], max(floors.values()) / kernel["microseconds"])

    events = json.loads((shell.folder / "trace.json").read_text("utf-8"))["traceEvents"]
    (event,) = (event for event in events if event["ph"] == "X")
    assert (event["name"], event["args"]) == (kernel["name"], kernel)
    assert event["args"]["nodes"][0]["name"] == AWKWARD_NAME
    assert event["dur"] == pytest.approx(kernel["microseconds"], abs=1e-3)
    assert "absent" in shell.refusal("bench", "model.onnx", "--runs", 1, "--trace", "absent/t.json")
