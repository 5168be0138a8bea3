"""What helps a newcomer: the help, spelling suggestions, -o FILE.npy, and inspect with no plan."""

import re
import shlex

import ingot as package
import numpy as np
import onnx
import pytest
from command_line import DIGITS

MODEL, SEVEN = DIGITS / "digits.onnx", DIGITS / "seven.png"
COMMANDS = ["devices", "run", "bench", "tune", "inspect", "verify", "compile", "metal-pack"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_examples_that_parse(ingot, command):
    assert f"\n    ingot {command}" in ingot.start("--help").stdout
    text = ingot.start(command, "--help").stdout
    examples = re.findall(rf"(?m)^    ingot ({command}\b.*)", text)
    assert examples
    for example in examples:
        if "." in example:  # it names files, whose absence must be the only complaint
            message = ingot.start(*shlex.split(example), status=1).stderr
            assert "No such file" in message or "built without" in message
        else:
            assert ingot.start(*shlex.split(example), "--help").stdout == text


def test_options_are_in_groups(ingot):
    paragraphs = ingot.start("run", "--help").stdout.split("\n\n")
    groups = {text.split("\n")[0]: re.findall(r"(?m)^.{6}(--[\w-]+)", text) for text in paragraphs}
    assert groups["Inputs:"] == ["--input", "--shape", "--seed"]
    assert "--precision" in groups["Device and precision:"]
    assert "Packaging:" not in groups


@pytest.mark.parametrize(
    ("words", "status", "meant"),
    [
        ("bnech", 2, "bench"),
        ("benchmark", 2, "bench"),
        ("Inspect", 2, "inspect"),
        ("walk", 2, None),
        ("run M --precison f16", 2, "--precision"),
        ("run M -precision f16", 2, "--precision"),
        ("run M --ouput=x", 2, "--output"),
        ("run M --rnus 3", 2, None),  # only bench and verify have --runs
        ("bench M --rnus 3", 2, "--runs"),
        ("run M --precision f61", 2, "f16"),
        ("run M --precision int8", 2, None),
        ("compile M -o m.ingot --metal-platform macso", 2, "macos"),
        ("compile M -o m.ingot --target opencl,vulcan", 2, "vulkan"),
        ("inspect M -d vulkna:0", 3, "vulkan"),
        ("inspect M -d gpu", 3, "auto"),
        ("inspect M -d vulkan:99", 3, None),
        ("inspect M -d cpu --limits phoen", 2, "phone"),
        ("run M -i imgae=x.npy", 1, "image"),
        ("verify M -d cpu --expect logit=y.npy", 1, "logits"),
    ],
)
def test_a_misspelt_word_gets_a_suggestion(ingot, words, status, meant):
    result = ingot.start(*(MODEL if w == "M" else w for w in words.split()), status=status)
    assert re.findall(r"did you mean '(.*?)'\?", result.stderr) == ([meant] if meant else [])


def test_fp16_means_f16(ingot):
    assert ingot.json("inspect", MODEL, "--precision", "fp16")["precision"] == "f16"
    package.load(MODEL, "cpu", precision="fp16").save(ingot.folder / "m.ingot")
    assert ingot.json("inspect", "m.ingot")["package"]["precision"] == "f16"


X = np.float32([1, 2, 3])


@pytest.mark.parametrize("verb", ["run", "verify"])
@pytest.mark.parametrize("path", ["out.npy", "new/folder/out.npy"])
def test_a_single_output_goes_to_the_named_file(ingot, verb, path):
    report = ingot.json(verb, ingot.identity([3]), "-i", ingot.save("x.npy", X), "-o", path)
    assert report["outputs"][0]["file"] == path
    np.testing.assert_array_equal(np.load(ingot.folder / path), X)


def test_several_outputs_or_an_existing_folder_still_mean_a_folder(ingot):
    words = ["-i", ingot.save("x.npy", X), "-o", "out.npy"]
    assert "2 outputs" in ingot("run", ingot.identity([3], outputs="ab"), *words).stderr
    assert ingot("run", ingot.identity([3]), *words).stderr == ""
    written = sorted(path.name for path in (ingot.folder / "out.npy").iterdir())
    assert written == ["a.npy", "b.npy", "y.npy"]


def test_the_output_file_never_replaces_an_input_or_an_expected_file(ingot):
    model, x, y = ingot.identity([3]), ingot.save("x.npy", X), ingot.save("y.npy", -X)
    assert "its own input" in ingot.refusal("run", model, "-i", f"x={x}", "-o", x, status=2)
    words = ["-i", x, "--expect", y, "-o", "./y.npy"]
    assert "its own input" in ingot.refusal("verify", model, *words, status=2)
    np.testing.assert_array_equal(np.load(ingot.folder / y), -X)


def pooling(ingot, shape):
    """It needs at least 5 samples."""
    node = onnx.helper.make_node("MaxPool", ["audio"], ["peaks"], kernel_shape=[5])
    audio = onnx.helper.make_tensor_value_info("audio", onnx.TensorProto.FLOAT, shape)
    peaks = onnx.helper.make_tensor_value_info("peaks", onnx.TensorProto.FLOAT, [1, 1, "frames"])
    graph = onnx.helper.make_graph([node], "pool", [audio], [peaks])
    opsets = [onnx.helper.make_opsetid("", 18)]
    return ingot.save("pool.onnx", onnx.helper.make_model(graph, opset_imports=opsets))


@pytest.mark.parametrize("shape", [[1, 1, "samples"], None])
@pytest.mark.parametrize("words", [[], ["--parametric"]])
def test_inspect_lists_inputs_and_outputs_when_it_cannot_guess_a_shape(ingot, shape, words):
    model = pooling(ingot, shape)
    text = ingot("inspect", model, *words).stdout
    assert "input    audio: float32" in text
    assert "output   peaks: float32 1x1x<frames>" in text
    assert re.search("not planned: .*--shape", text)
    report = ingot.json("inspect", model, *words)
    assert [value["name"] for value in report["inputs"] + report["outputs"]] == ["audio", "peaks"]
    assert "--shape" in report["plan_error"]
    planned = ingot.json("inspect", model, "--shape", "1x1x8", *words)
    assert planned["kernels"]
    assert "plan_error" not in planned


def test_a_plan_that_was_asked_for_must_succeed(ingot):
    model = pooling(ingot, [1, 1, "samples"])
    assert "guess" not in ingot.refusal("inspect", model, "--shape", "1x1x2")
    for words in ["inspect", "--dot"], ["inspect", "--dump", "out"], ["bench"]:
        assert "were a guess" in ingot(words[0], model, *words[1:], status=1).stderr
