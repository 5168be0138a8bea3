"""Runs the ingot command in a folder of its own, as a user would."""

import json
import os
import re
import subprocess

import numpy as np
import onnx
from checkout import BUILD, ROOT
from support import Net

DIGITS = ROOT / "examples" / "digits"
# The sanitizers' usual exit status, 1, would pass for a clean refusal.
SANITIZERS = {"ASAN_OPTIONS": "detect_leaks=1:exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}
# Vulkan's validation layer announces its log file on standard output.
LAYER_GREETING = re.compile(r"^Validation Layer Info - Logging .*\n", re.MULTILINE)
AWKWARD_NAME = 'a"b\\N &lt; \x1b[2J\x9b\n%s é'
# What a user's shell would have: none of the sanitizers' settings, or the tests' paths.
CLEAN = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "PYTHONPATH")}


def call(*words, status=0, cwd=None, **variables):
    """Runs any program outside the tests' settings, and gives all that it printed."""
    environment = CLEAN | {"INGOT_CACHE_DIR": ""} | {k: str(v) for k, v in variables.items()}
    result = subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert result.returncode == status, result.stdout
    return result.stdout


class Shell:
    def __init__(self, folder):
        self.folder = folder

    def start(self, *words, status=0, program="ingot", env=None, **options):
        environment = os.environ | SANITIZERS | (env or {})
        environment.pop("LD_PRELOAD", None)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [BUILD / program, *map(str, words)]
        result = subprocess.run(
            command, cwd=self.folder, env=environment, encoding="utf-8", timeout=120, **options
        )
        assert result.returncode in np.ravel(status), result.stderr
        result.stdout = result.stdout and LAYER_GREETING.sub("", result.stdout)
        return result

    def __call__(self, verb, *words, **options):
        """On the CPU, unless the words name another device."""
        return self.start(verb, "-d", "cpu", *words, **options)

    def json(self, *words):
        return json.loads(self(*words, "--json").stdout)

    def refusal(self, *words, status=1, **options):
        """The one line that says why."""
        result = self(*words, status=status, **options)
        assert result.stdout == ""
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    def save(self, name, content):
        path = self.folder / name
        if isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return name

    def identity(self, shape, dtype=np.float32, inputs=("x",), outputs=("y",)):
        """A model that copies its inputs, so that a test can see what the command fed it."""
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        sources = [inputs[i % len(inputs)] for i in range(len(outputs))]
        nodes = [
            onnx.helper.make_node("Identity", [source], [result])
            for source, result in zip(sources, outputs, strict=True)
        ]
        values = [
            [onnx.helper.make_tensor_value_info(name, kind, shape) for name in names]
            for names in (inputs, outputs)
        ]
        graph = onnx.helper.make_graph(nodes, "copy", *values)
        opsets = [onnx.helper.make_opsetid("", Net().opset)]
        return self.save("copy.onnx", onnx.helper.make_model(graph, opset_imports=opsets))

    def fed(self, model, *words):
        """What an identity model received, and what the command said about it."""
        notices = self("run", model, "-o", "out", *words).stderr
        return np.load(self.folder / "out" / "y.npy"), notices
