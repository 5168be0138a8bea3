"""Files that ONNX Runtime saves, and exports that Ingot refuses with a remedy."""

import ingot
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support import CPU, Net, assert_agrees, normal, read, reference, refusal

LEVELS = onnxruntime.GraphOptimizationLevel


def saved(model, path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    options.log_severity_level = 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return path


def convolution():
    net = Net()
    y = net.Relu(net.Conv(net.input(normal(1, 16, 4, 4)), normal(16, 16, 3, 3)))
    return net.model(y), net.feeds


def test_a_blocked_layout_is_refused_and_the_remedy_works(tmp_path):
    model, feeds = convolution()
    blocked = saved(model, tmp_path / "all.onnx", LEVELS.ORT_ENABLE_ALL)
    if not any("nchwc" in node.domain for node in onnx.load(blocked).graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this processor")
    assert refusal(ingot.UnsupportedError, read, blocked).count("at most ORT_ENABLE_EXTENDED") == 1
    portable = saved(model, tmp_path / "extended.onnx", LEVELS.ORT_ENABLE_EXTENDED)
    assert_agrees(CPU.run(portable, feeds)[0], reference(model, feeds)[0])


def test_its_own_format_is_refused(tmp_path):
    path = saved(convolution()[0], tmp_path / "model.ort", LEVELS.ORT_ENABLE_BASIC)
    assert "use the .onnx file that it came from" in refusal(ingot.ModelError, read, path)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_sparse_indices_of_any_signed_type(dtype):
    def adding(*indices):
        net = Net()
        model = net.model(net.Add(net.input(np.ones(4, np.float32)), "w"))
        values = numpy_helper.from_array(np.float32([5, 7]), "w")
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(dtype(indices)), [4])
        model.graph.sparse_initializer.append(sparse)
        return model, net.feeds

    assert CPU.run(*adding(1, 3))[0].tolist() == [1, 6, 1, 8]
    assert "lies outside the shape" in refusal(ingot.ModelError, read, adding(1, -1)[0])


@pytest.mark.parametrize(
    ("signature", "body", "remedy"),
    [
        ("(string[1] x) => (string[1] y)", "y = Identity(x)", "without strings"),
        ("(float[1] x) => (float[1] y)", "y = StringSplit(x)", "without strings"),
        ("(float[1] x) => (seq(map(int64, float)) y)", "y = ai.onnx.ml.ZipMap(x)", "zipmap=False"),
        ("(float[1] x) => (float[1] y)", "y = ai.onnx.ml.ZipMap(x)", "zipmap=False"),
        ("(map(int64, float) x) => (float[1] y)", "y = Identity(x)", "a tensor of features"),
    ],
)
def test_strings_and_maps(signature, body, remedy):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} m {signature} {{ {body} }}")
    assert remedy in refusal(ingot.UnsupportedError, read, model)
