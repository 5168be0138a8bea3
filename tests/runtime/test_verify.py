"""ingot verify, and its Python forms. test_verify.c plants the wrong kernels."""

import json

import ingot as package
import numpy as np
import pytest
from command_line import Shell
from python_support import PTE
from support import Net, assert_agrees, normal, reference

TESTS_PER_DEVICE = {"opencl": 2, "metal": 2}
X, W = normal(32, 32), normal(32, 32, seed=1)


@pytest.fixture
def ingot(tmp_path):
    shell = Shell(tmp_path)
    shell.save("x.npy", X)
    return shell


def layers(gain=1.0):
    """The second layer stores values as large as the gain, and the third scales them back."""
    net = Net()
    first = net.Relu(net.MatMul(net.input(X), W))
    second = net.Mul(net.MatMul(first, W), np.float32(gain))
    return net.model(net.Div(net.MatMul(second, W), np.float32(gain)))


def verify(ingot, *words, status=0):
    return json.loads(ingot("verify", *words, "--json", status=status).stdout)


def test_the_self_test_has_a_kernel_from_each_generator(ingot, device_id):
    report = verify(ingot, "-d", device_id, "--runs", 2)
    assert report["passed"]
    names = {output["name"] for output in report["outputs"]}
    assert names >= {"product", "blocks", "attention", "softmax", "scan", "sort", "scatter"}


def test_an_overflow_of_a_declared_float16_is_named(ingot, device_id):
    net = Net()
    first = net.Relu(net.MatMul(net.input(X), W))
    second = net.Cast(net.Mul(net.MatMul(first, W), np.float32(1e4)), to=10)
    model = net.model(net.MatMul(second, W.astype(np.float16)))
    words = [ingot.save("m.onnx", model), "-i", "x.npy", "-d", device_id]
    report = verify(ingot, *words)
    assert (report["overflow"]["node"], report["wrong"]) == ("cast4", None)
    assert report["overflow"]["node_names"] == ["matmul2", "mul3", "cast4"]
    stored = (np.maximum(X @ W, 0) @ W * 1e4).ravel()[report["overflow"]["difference"]["index"]]
    assert abs(stored) > 65504
    assert report["overflow"]["difference"]["expected"] == pytest.approx(stored, rel=0.02)
    assert "matmul5" in report["nan"]["node_names"]


@pytest.mark.parametrize("named", [[], ["--fp32", "matmul4"]])
def test_a_model_that_overflows_the_f16_precision_passes(ingot, device_id, named):
    model = layers(1e4)
    words = [ingot.save("m.onnx", model), "-i", "x.npy", "-d", device_id, "--precision", "f16"]
    ingot.save("y.npy", reference(model, {"x0": X})[0])
    report = verify(ingot, *words, *named, "--expect", "y.npy")
    assert (report["overflow"], report["nan"]) == (None, None)


def test_fp32_nodes_and_tensor_names_survive_in_packages(ingot):
    model = ingot.save("m.onnx", layers(1e4))
    ingot("compile", model, "--precision", "f16", "--fp32", "matmul4", "-o", "a.ingot")
    ingot("compile", "a.ingot", "-o", "b.ingot")
    assert verify(ingot, "b.ingot", "-i", "x.npy", "--fetch", "relu1_0")["passed"]
    assert "no node or operator named 'x'" in ingot.refusal("inspect", model, "--fp32", "x")
    assert "named 'x'" in ingot.refusal("compile", model, "--fp32", "x", "-o", "c.ingot")


def test_fp32_nodes_keep_their_weights_and_results_whole(device_id):
    model = layers()
    loaded = package.load(
        model.SerializeToString(), device_id, precision="f16", fp32_nodes="MatMul"
    )
    assert_agrees(loaded(X), reference(model, {"x0": X})[0])


@pytest.mark.parametrize("verb", ["run", "verify"])
def test_fetching_by_a_tensors_name_or_a_nodes(ingot, verb):
    words = [verb, ingot.save("m.onnx", layers()), "-i", "x.npy", "-o", "out"]
    ingot(*words, "--fetch", "matmul0_0", "--fetch", "relu1")
    assert_agrees(np.load(ingot.folder / "out" / "matmul0_0.npy"), X @ W)
    assert_agrees(np.load(ingot.folder / "out" / "relu1.npy"), np.maximum(X @ W, 0))
    assert "no tensor named 'other'" in ingot.refusal(*words, "--fetch", "other")


def test_expected_files(ingot):
    words = [ingot.save("m.onnx", layers()), "-i", "x.npy", "--fetch", "matmul0", "--expect"]
    expected_matmul = X.astype(np.float64) @ W
    assert verify(ingot, *words, "matmul0=" + ingot.save("good.npy", expected_matmul))["passed"]
    expected_matmul[1, 2] += 1
    words.append("matmul0=" + ingot.save("bad.npy", expected_matmul))
    difference = verify(ingot, *words, status=1)["outputs"][1]["from_expected"]
    assert difference["index"] == 34
    assert difference["relative_error"] == pytest.approx(
        1 / np.linalg.norm(expected_matmul), rel=1e-3
    )
    assert verify(ingot, *words, "--tolerance", 0.1)["passed"]
    assert (
        "in its shape"
        in ingot("verify", *words, "--expect", ingot.save("row.npy", X[0]), status=1).stdout
    )
    assert "no output named 'y'" in ingot.refusal("verify", *words, "--expect", "y=good.npy")
    assert "needs a model" in ingot.refusal("verify", "--expect", "good.npy", status=2)


def test_a_nan_that_the_model_itself_makes_is_only_reported():
    net = Net()
    model = net.model(net.MatMul(net.Sqrt(net.MatMul(net.input(X), W)), W))
    report = package.load(model.SerializeToString(), "cpu").verify([X])
    assert report
    assert (report.nan.node, report.overflow) == ("sqrt1", None)


def test_plans_of_several_segments_and_with_states(ingot, device_id):
    net = Net()
    indices = net.NonZero(net.Greater(net.input(X), np.float32(1)))
    model = ingot.save("m.onnx", net.model(net.Add(indices, indices)))
    assert verify(ingot, model, "-i", "x.npy", "-d", device_id, "--runs", 2)["passed"]
    assert verify(ingot, PTE / "buffers.pte", "-d", device_id, "--runs", 3)["passed"]


def test_an_attention_that_is_split_over_its_keys(ingot, device_id):
    net = Net()
    scores = net.MatMul(net.input(normal(1, 16)), net.input(normal(16, 2048)))
    model = net.model(net.MatMul(net.Softmax(scores), net.input(normal(2048, 16))))
    report = verify(ingot, ingot.save("m.onnx", model), "-d", device_id)
    assert (report["passed"], report["unchecked_count"]) == (True, 0)


def test_from_python():
    model = package.load(layers().SerializeToString(), "cpu").expose("matmul0_0")
    report = model.verify({"x0": X}, expected={"matmul0_0": X @ W}, runs=2)
    assert (report.passed, report.wrong) == (True, None)
    assert_agrees(report.outputs[1].value, X @ W)
    assert not model.verify([X], expected={"matmul0_0": X})
    with pytest.raises(package.InputError, match="input 'x0' is missing"):
        model.verify({})
    assert model.device.self_test()
