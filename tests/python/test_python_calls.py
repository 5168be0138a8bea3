"""The Python package: loading a model, and calling it with whatever a user has."""

import logging
import pickle
import re

import ingot
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from command_line import DIGITS, Shell
from python_support import (
    PTE,
    Foreign,
    LegacyForeign,
    identity,
    layer,
    layer_of,
    run_script,
    sum_and_difference,
)
from support import DTYPES, Net, assert_agrees, normal, reference


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_a_file_agrees_with_onnx_runtime(device_id, precision):
    x = np.abs(normal(1, 1, 8, 8))
    y = ingot.load(DIGITS / "digits.onnx", device_id, precision=precision)(x)
    assert_agrees(y, reference(DIGITS / "digits.onnx", {"image": x})[0], precision == "f16")


def test_the_model_describes_itself():
    model = ingot.load(layer(), "cpu")
    assert model.inputs == (ingot.ValueInfo("x0", np.dtype("float32"), ("rows", 4)),)
    assert repr(model) == "<ingot.Model (x0) -> (relu1_0) on cpu>"
    assert model.device.info in ingot.devices()


def test_inputs_by_order_name_and_dict():
    model = ingot.load(sum_and_difference(), "cpu")
    a, b = normal(3), normal(3, seed=1)
    calls = [model(a, b), model(a, x1=b), model(x1=b, x0=a), model({"x1": b, "x0": a})]
    for outputs in [*calls, model({"x1": b}, x0=a), model.run([a, b])]:
        np.testing.assert_array_equal(outputs, [a + b, a - b])
        np.testing.assert_array_equal(outputs["sub1_0"], a - b)
        assert list(dict(outputs)) == ["add0_0", "sub1_0"]
    picked = pickle.loads(pickle.dumps(model.run([a, b], ["sub1_0", 0])))
    assert picked.names == ("sub1_0", "add0_0")
    np.testing.assert_array_equal(picked, [a - b, a + b])


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned and read-only": unaligned,
    "lists": lambda x: x.tolist(),
    "buffer": memoryview,
    "dlpack": Foreign,
    "legacy dlpack": LegacyForeign,
    "strided dlpack": lambda x: Foreign(np.asfortranarray(x)),
    "resident": lambda x: ingot.tensor(x, "cpu"),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_input(form):
    x = normal(5, 4)
    assert_agrees(ingot.load(layer(), "cpu")(FORMS[form](x)), layer_of(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_type_and_shape_comes_back(dtype, shape):
    x = np.asarray(np.abs(normal(*shape)) * 9).astype(dtype)
    model = ingot.load(identity(dtype, shape), "cpu")
    for given in x, x[()], Foreign(ingot.tensor(x, "cpu")):
        np.testing.assert_array_equal(model(given), x, strict=True)


def test_outputs_are_the_callers_own(device_id):
    model = ingot.load(layer(), device_id)
    inputs = [normal(rows, 4, seed=seed) for seed, rows in enumerate([2, 2, 2, 7, 2])]
    arrays = [model(x) for x in inputs]
    tensors = [model.run([x], resident=True)[0] for x in inputs]
    del model
    for x, array, tensor in zip(inputs, arrays, tensors, strict=True):
        assert_agrees(array, layer_of(x))
        assert_agrees(tensor.numpy(), layer_of(x))
        assert array.flags.writeable


A = np.ones(3, np.int32)
BAD_CALLS = {
    "input 'x1' is missing": lambda model: model(A),
    "3 inputs were given, but the model has 2": lambda model: model(A, A, A),
    "no input 'y'; it has 'x0', 'x1'": lambda model: model(A, y=A),
    "input 'x0' is given twice": lambda model: model(A, A, x0=A),
    "no output 'z'": lambda model: model.run([A, A], ["z"]),
    "input 'x1' is float64, but the model takes int32": lambda model: model(A, np.ones(3)),
    "input 'x1' has shape [1, 3], but": lambda model: model(A, A[None]),
    "rank 17, past the limit": lambda model: model(A, np.ones((1,) * 17, np.int32)),
    "no type complex64": lambda model: model(A, A.astype(np.complex64)),
    "no type object": lambda model: model(A, A.astype(object)),
    "input 'x1' is a str": lambda model: model(A, "123"),
    "input 'x1' is not a tensor": lambda model: model(A, [[1], [2, 3]]),
    "holds float64 numbers, but must be int32": lambda model: model(A, [1.5, 2, 3]),
    "out of range for int32": lambda model: model(A, [1, 2, 2**31]),
    "[3] and [2]": lambda model: model(A, A[:2]),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_says_why_and_harms_nothing(message):
    model = ingot.load(sum_and_difference(np.int32), "cpu")
    with pytest.raises(ingot.Error, match=re.escape(message)):
        BAD_CALLS[message](model)
    np.testing.assert_array_equal(model(A, [1, 2, 3]), [[2, 3, 4], [0, -1, -2]])


def test_each_failure_has_its_exception(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        ingot.load(tmp_path / "absent.onnx", "cpu")
    with pytest.raises(ingot.FileError, match="a folder"):
        ingot.load(tmp_path, "cpu")
    with pytest.raises(ingot.ModelError):
        ingot.load(layer()[:-9], "cpu")
    with pytest.raises(ingot.DeviceUnavailableError, match="no device 'rocm'"):
        ingot.load(layer(), "rocm")
    with pytest.raises(ingot.UsageError, match="one of model, f16"):
        ingot.load(layer(), "cpu", precision="half")
    with pytest.raises(ValueError, match="threads cannot be -1"):
        ingot.Device("cpu", threads=-1)
    with pytest.raises(ValueError, match="null"):
        ingot.load("model\0.onnx")
    with pytest.raises(ingot.InputError):
        ingot.load(layer(), "cpu")(normal(2, 5))
    strange = onnx.load_from_string(layer())
    strange.graph.node[1].op_type = "Levitate"
    with pytest.raises(ingot.UnsupportedError, match="Levitate"):
        ingot.load(strange.SerializeToString(), "cpu")


def test_messages_go_to_logging(caplog):
    with caplog.at_level(logging.DEBUG, "ingot"):
        ingot.load(layer(), ingot.Device("auto", threads=3))
    levels = {record.getMessage().split()[0]: record.levelno for record in caplog.records}
    assert (levels["using"], levels["the"]) == (logging.INFO, logging.DEBUG)


def test_a_device_is_shared_by_its_settings():
    assert ingot.Device("cpu") is ingot.load(layer(), "cpu").device
    assert ingot.Device("cpu", threads=1).info.cores == 1
    assert ingot.Device("cpu").type_support(ml_dtypes.bfloat16).computed == np.float32


def test_the_disk_cache_is_the_commands(tmp_path):
    script = "import ingot, sys; ingot.load(sys.argv[1], 'vulkan')"
    run_script(script, DIGITS / "digits.onnx", INGOT_CACHE_DIR=str(tmp_path))
    assert any(path.is_file() for path in tmp_path.rglob("*"))


def test_declared_shapes_are_planned_once():
    model = ingot.load(layer(), "cpu")
    model.declare_shapes(x0=(6, 4))
    assert model.runner().plan([normal(6, 4)]).plans == 1
    with pytest.raises(ingot.InputError, match="has shape"):
        model.declare_shapes((6, 5))


@pytest.mark.parametrize("how", ["declare_shapes", "tune"])
def test_a_saved_package_has_kernels_for_the_declared_shapes(how, tmp_path):
    model = ingot.load(layer(), "cpu")
    for rows in 5, 9, 5:
        getattr(model, how)((rows, 4) if how == "declare_shapes" else normal(rows, 4))
    model.save(tmp_path / "layer.ingot", "opencl")
    package = Shell(tmp_path).json("inspect", "layer.ingot")["package"]
    assert [inputs[0]["shape"] for inputs in package["input_sets"]] == [[5, 4], [9, 4]]
    assert package["targets"][0]["kernels"] == 2


def test_an_output_of_no_declared_type_has_no_dtype():
    model = ingot.load(layer(), "cpu").expose("matmul0_0")
    assert model.outputs[1] == ingot.ValueInfo("matmul0_0", None, None)
    assert model.run([normal(2, 4)], [np.int64(1)])[0].dtype == np.float32


def test_a_gpu_takes_a_phone_s_limits():
    device = ingot.Device("vulkan", limits="phone")
    assert (device.info.max_bindings, device.info.max_invocations) == (4, 128)
    assert pickle.loads(pickle.dumps(device)) is device is not ingot.Device("vulkan")
    with pytest.raises(ingot.UsageError, match="no limits named 'watch'"):
        ingot.Device("cpu", limits="watch")


def test_methods_and_data_of_an_executorch_file():
    model = ingot.load(PTE / "methods.pte", "cpu", method="negate")
    assert model.methods == ("forward", "negate", "get_size", "get_table")
    assert pickle.loads(pickle.dumps(model))([1, 2, 3]).tolist() == [-1, -2, -3]
    assert ingot.load(PTE / "methods.pte", "cpu", method="get_size")() == 7
    model = ingot.load((PTE / "external.pte").read_bytes(), "cpu", data=PTE / "external.ptd")
    with np.load(PTE / "external.npz") as eager:
        assert_agrees(model(eager["0/in/0"]), eager["0/out/0"])


# ---- Pickles and packages ----


def from_external_data(folder):
    path = folder / "layer.onnx"
    onnx.save(onnx.load_from_string(layer()), path, save_as_external_data=True, size_threshold=0)
    return ingot.load(path, "cpu")


def from_package(folder):
    ingot.load(layer(), "cpu").save(folder / "layer.ingot", ["vulkan"])
    return ingot.load(folder / "layer.ingot", "cpu")


@pytest.mark.parametrize(
    "make", [lambda _: ingot.load(bytearray(layer()), "cpu"), from_external_data, from_package]
)
def test_a_pickle_needs_no_file(make, tmp_path):
    pickled = pickle.dumps(make(tmp_path))
    for path in tmp_path.iterdir():
        path.unlink()
    x = normal(3, 4)
    again = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert_agrees(again(x), layer_of(x))


def test_a_pickle_keeps_its_settings(device_id):
    model = ingot.load(layer(), ingot.Device(device_id, threads=1), precision="f16")
    model.declare_shapes((3, 4))
    copy = pickle.loads(pickle.dumps(model))
    assert copy.device is model.device
    np.testing.assert_array_equal(copy(normal(3, 4)), model(normal(3, 4)))


# ---- ONNX Runtime's interface ----


def script_for(ort, source, feeds):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_mem_pattern = 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert "CPUExecutionProvider" in ort.get_available_providers()
    session = ort.InferenceSession(source, options, providers=[("CPUExecutionProvider", {})])
    ends = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
    last = session.run([ends[-1][0]], input_feed=feeds, run_options=ort.RunOptions())
    return (ends, session.get_providers()), session.run(None, feeds) + session.run([], feeds) + last


def test_a_script_can_switch_by_its_import():
    net = Net()
    x, y = net.input(normal(2, 3), ["batch", 3]), net.input(np.arange(2), [None])
    model = net.model(net.Cast(x, to=onnx.TensorProto.DOUBLE), net.Equal(y, y), net.Shape(x))
    model.graph.output[1].type.tensor_type.shape.dim[0].Clear()
    expected, actual = (
        script_for(ort, model.SerializeToString(), net.feeds) for ort in (onnxruntime, ingot)
    )
    assert actual[0] == expected[0]
    for ours, theirs in zip(actual[1], expected[1], strict=True):
        assert_agrees(ours, theirs)


def test_a_session_asked_for_cuda_takes_the_best_device():
    session = ingot.InferenceSession(layer(), providers=["CUDAExecutionProvider"])
    assert session.model.device is ingot.Device("auto")
    x = normal(2, 4)
    assert_agrees(pickle.loads(pickle.dumps(session)).run(None, {"x0": x})[0], layer_of(x))
