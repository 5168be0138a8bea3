"""An argument that could change an answer is honoured or refused, in every interface."""

import ingot
import numpy as np
import onnx
import onnxruntime
import pytest
from command_line import DIGITS, Shell
from python_support import PTE, layer, layer_of, run_script
from support import Net, assert_agrees, normal, read, refusal

CPU = "CPUExecutionProvider"


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def matmul():
    """A model with weights that are transposed before their use, its input and its answer."""
    net, x, weights = Net(), normal(4, 32), normal(16, 32)
    y = net.MatMul(net.input(x), net.Transpose(weights))
    return net.model(net.Relu(y)).SerializeToString(), x, np.maximum(x @ weights.T, 0)


# ---- InferenceSession ----


def test_a_session_honours_fp32_nodes(device_id):
    source, x, expected = matmul()
    session = ingot.InferenceSession(
        source, device=device_id, precision="f16", fp32_nodes=["MatMul"]
    )
    assert_agrees(session.run(None, {"x0": x})[0], expected)


def test_a_session_passes_on_each_keyword_of_load():
    with pytest.raises(ingot.InputError, match="no node or operator named 'absent'"):
        ingot.InferenceSession(layer(), device="cpu", fp32_nodes=["absent"])
    with pytest.raises(ingot.InputError, match="no method 'decode'"):
        ingot.InferenceSession(layer(), device="cpu", method="decode")


@pytest.mark.parametrize("keyword", ["precison", "provider", "fp32_node"])
def test_a_misspelt_keyword_is_an_error(keyword):
    with pytest.raises(TypeError, match=keyword):
        ingot.InferenceSession(layer(), **{keyword: "f16"})


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_take_the_settings_of_onnx_runtime_and_no_others(name):
    theirs, ours = getattr(onnxruntime, name)(), getattr(ingot, name)()
    settings = [key for key, x in vars(type(theirs)).items() if isinstance(x, property)]
    assert "logid" in settings
    for setting in settings:
        setattr(ours, setting, getattr(theirs, setting))
    with pytest.raises(AttributeError, match="precision"):
        ours.precision = "f16"


def test_what_only_tunes_onnx_runtime_is_accepted():
    providers = [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]
    providers += [("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"})]
    session = ingot.InferenceSession(layer(), None, providers, disabled_optimizers=["NchwcT"])
    assert_agrees(session.run(None, {"x0": normal(2, 4)})[0], layer_of(normal(2, 4)))


@pytest.mark.parametrize(
    "key", ["precision", "session.model_external_initializers_file_folder_path"]
)
def test_a_config_entry_that_cannot_be_honoured(key):
    with pytest.raises(ingot.UsageError, match=key):
        ingot.SessionOptions().add_session_config_entry(key, "x")


def test_options_that_may_hide_weights_are_refused():
    with pytest.raises(TypeError, match=r"ingot\.SessionOptions"):
        ingot.InferenceSession(layer(), onnxruntime.SessionOptions())
    session = ingot.InferenceSession(layer(), providers=[CPU])
    with pytest.raises(TypeError, match=r"ingot\.RunOptions"):
        session.run(None, {"x0": normal(2, 4)}, onnxruntime.RunOptions())


def test_a_terminated_run_does_not_start():
    session, options = ingot.InferenceSession(layer(), providers=[CPU]), ingot.RunOptions()
    options.terminate = True
    with pytest.raises(ingot.Error):
        session.run(None, {"x0": normal(2, 4)}, options)


@pytest.mark.parametrize(
    ("providers", "options", "words"),
    [
        ([(CPU, {"threads": 1})], None, "no option 'threads'"),
        ([CPU], [{"precision": "f16"}], "keyword of InferenceSession"),
        ([("CUDAExecutionProvider", {"fp32_nodes": "Conv"})], None, "keyword of InferenceSession"),
        (None, [{"device_id": 1}], "one dict for each"),
    ],
)
def test_provider_options_that_cannot_be_honoured(providers, options, words):
    with pytest.raises(ingot.UsageError, match=words):
        ingot.InferenceSession(layer(), None, providers, options)


@pytest.mark.parametrize("provider", ["VulkanExecutionProvider", "OpenCLExecutionProvider"])
def test_a_provider_takes_the_device_that_it_names(provider):
    with pytest.raises(ingot.DeviceUnavailableError):
        ingot.InferenceSession(layer(), providers=[(provider, {"device_id": 99})])


# ---- Python's numbers, and graphs ----


@pytest.mark.parametrize(("dtype", "large"), [(np.float16, 70000), (np.float32, 1e39)])
def test_a_finite_number_does_not_become_infinite(dtype, large):
    net = Net()
    source = net.model(net.Neg(net.input(np.zeros(2, dtype)))).SerializeToString()
    model = ingot.load(source, "cpu")
    with pytest.raises(ingot.InputError, match="out of range"):
        model([1, large])
    assert model([1, np.inf]).tolist() == [-1, -np.inf]


@pytest.mark.parametrize("setting", ["strides", "dilations", "groups"])
def test_a_zero_does_not_stand_for_one(setting):
    graph = ingot.Graph("cpu")
    with pytest.raises(ingot.UsageError, match="cannot be 0"):
        graph.conv2d(graph.input("x", (1, 1, 4, 4)), normal(1, 1, 3, 3), **{setting: 0})


def test_an_embedding_does_not_drop_its_row_of_zeros():
    graph = ingot.Graph("cpu")
    with pytest.raises(ingot.UsageError, match="last row"):
        graph.embedding(graph.input("table", (4, 3)), [3], zeros_at=-1)


# ---- Models and packages ----


def test_an_attribute_that_is_given_twice():
    net = Net()
    model = net.model(net.LeakyRelu(net.input(normal(3)), alpha=0.5))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("alpha", 0.25))
    assert "'alpha' is given twice" in refusal(ingot.ModelError, read, model)


def test_rounded_weights_cannot_be_kept_in_fp32(tmp_path):
    source, x, expected = matmul()
    rounded, whole = tmp_path / "rounded.ingot", tmp_path / "whole.ingot"
    ingot.load(source, "cpu", precision="f16").save(rounded)
    ingot.load(source, "cpu", precision="f16", fp32_nodes="MatMul").save(whole)
    with pytest.raises(ingot.InputError, match="holds its weights as float16"):
        ingot.load(rounded, "cpu", fp32_nodes="MatMul")
    assert_agrees(ingot.load(rounded, "cpu", fp32_nodes="Relu")(x), expected, f16=True)
    assert_agrees(ingot.load(whole, "cpu", fp32_nodes="MatMul")(x), expected)


@pytest.mark.parametrize("model", [DIGITS / "digits.onnx", PTE / "portable_layers.pte"])
def test_a_data_file_that_would_not_be_used(model, tmp_path):
    ingot.load(model, "cpu").save(tmp_path / "model.ingot")
    for source in model, tmp_path / "model.ingot":
        with pytest.raises(ingot.InputError, match="would not be used"):
            ingot.load(source, "cpu", data=PTE / "external.ptd")


def test_data_files_that_disagree(tmp_path):
    data, other = PTE / "external.ptd", tmp_path / "other.ptd"
    contents = data.read_bytes()
    other.write_bytes(contents)
    ingot.load(PTE / "external.pte", "cpu", data=[data, other])
    other.write_bytes(contents[:-256] + bytes(256))
    with pytest.raises(ingot.InputError, match="different values"):
        ingot.load(PTE / "external.pte", "cpu", data=[data, other])


def test_a_package_does_not_run_one_method_for_another(tmp_path):
    ingot.load(PTE / "methods.pte", "cpu", method="negate").save(tmp_path / "negate.ingot")
    with pytest.raises(ingot.InputError, match="the one method"):
        ingot.load(tmp_path / "negate.ingot", "cpu", method="forward")


def test_a_forked_child_does_not_silently_restart_the_states():
    script = """
        import os, sys, warnings, ingot, numpy as np
        warnings.simplefilter("ignore", DeprecationWarning)
        model = ingot.load(sys.argv[1], "cpu")
        inputs = [np.ones(x.shape, x.dtype) for x in model.inputs]
        first = model.run(inputs)
        if os.fork():
            sys.exit(os.wait()[1] != 0)
        try:
            model.run(inputs)
        except ingot.UsageError as error:
            print(error)
        model.reset()
        assert (model.run(inputs)[0] == first[0]).all()
    """
    assert "stayed in the parent" in run_script(script, PTE / "buffers.pte")


# ---- The command ----


@pytest.mark.parametrize(
    "step", ["--imagenet", "--resize=8", "--crop=8", "--scale=2", "--mean=1", "--std=2"]
)
def test_picture_steps_are_refused_for_an_array(shell, step):
    words = "run", DIGITS / "digits.onnx", "-i", shell.save("x.npy", normal(1, 1, 8, 8)), step
    assert "apply to pictures" in shell.refusal(*words, status=2)


def test_a_picture_step_cannot_be_given_twice(shell):
    model, picture = shell.identity((1, 1, 8, 8), inputs=("a", "b")), DIGITS / "seven.png"
    words = "run", model, "-i", picture, "--mean", 0.5, "-i", picture, "--mean", 0.25
    assert "--mean is given twice" in shell.refusal(*words, status=2)


@pytest.mark.parametrize(
    "option", ["--precision=f16", "--no-fusion", "--parametric", "--method=a", "--data=a.ptd"]
)
def test_the_self_test_does_not_vouch_for_options_that_it_lacks(shell, option):
    assert "needs a model" in shell.refusal("verify", option, status=2)
