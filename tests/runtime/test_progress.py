"""Following a compile: by a token's callback, and on the command's terminal."""

import os
import pty
import re

import ingot
import numpy as np
import pytest
from command_line import Shell
from support import Net, normal

ROWS = np.zeros((4, 8), np.float32)


def slow_to_compile(weights):
    """Its weights are computed when it is compiled, and doubling them doubles the time."""
    net = Net()
    x = net.input(ROWS, ["rows", 8])
    ramp = net.Range(np.float32(0), np.float32(8 * 8 * 4096), np.float32(1))
    for index in range(weights):
        waves = net.Sin(net.Mul(net.Reshape(ramp, np.int64([8, 8, -1])), np.float32(index + 1)))
        x = net.MatMul(x, net.ReduceMean(waves, np.int64([2]), keepdims=0))
    return net.model(net.Add(x, normal(8)))


def first_that_reports(compile_and_report):
    """A quick compile reports nothing, and how quick it is depends on the machine."""
    for weights in (32 << doublings for doublings in range(8)):
        if result := compile_and_report(slow_to_compile(weights)):
            return result
    pytest.fail("no compile reported its weights")


def test_a_callback_follows_the_compile_and_not_the_runs(cpu):
    def attempt(source):
        reports, model = [], cpu.load(source)
        with ingot.CancelToken(progress=lambda *report: reports.append(report)):
            model(ROWS)
            count = len(reports)
            model(ROWS)
        assert len(reports) == count
        return reports if sum(stage == "weights" for stage, _, _ in reports) > 1 else None

    reports = first_that_reports(attempt)
    stages = [stage for stage, _, _ in reports]
    assert stages[-1] == "done" and "done" not in stages[:-1]
    packed = [(done, total) for stage, done, total in reports if stage == "weights"]
    assert packed == sorted(packed) and packed[0] < packed[-1]
    assert all(done <= total for done, total in packed)


def test_a_callback_can_cancel(cpu):
    def attempt(source):
        model, stages = cpu.load(source), []
        token = ingot.CancelToken(progress=lambda stage, *_: (stages.append(stage), token.cancel()))
        try:
            with token:
                model(ROWS)
        except ingot.CancelledError:
            assert model(ROWS).shape == ROWS.shape
            return stages

    assert first_that_reports(attempt)[1:] == ["done"]


def test_the_command_shows_it_only_on_a_terminal(tmp_path):
    def attempt(source):
        words = "inspect", shell.save("slow.onnx", source), "--shape", "4x8"
        screen, terminal = pty.openpty()
        shell(*words, stderr=terminal, env={"TERM": "xterm"})
        os.write(terminal, b"end")
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(screen, 1 << 16)
        os.close(screen)
        os.close(terminal)
        return (shown.decode(), shell(*words).stderr) if b"weights" in shown else None

    shell = Shell(tmp_path)
    shown, piped = first_that_reports(attempt)
    assert re.search(r"\rpacking weights: [\d.]+ \w+ of [\d.]+ \w+", shown)
    assert re.search(r"\r +\rend$", shown), "the line is wiped"
    assert "\r" not in piped
