"""TFLite models against LiteRT: MediaPipe's, and those of Keras's and PyTorch's converters.

The converters run in another environment: the one that TFLITE_PYTHON names, or else
build/venv-tflite.
"""

import os
import subprocess

import flatbuffers
import ingot
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from checkout import ROOT
from litert_peer import KERNEL_SETS, MEDIAPIPE, litert, made_up_inputs, mediapipe_model
from PIL import Image
from sklearn.datasets import load_sample_image
from support import assert_agrees, read, refusal
from tflite_cases import CASES, assert_results

FLOAT = """keras_mobilenet_v2_float32 keras_mobilenet_v3_float16 keras_unet_float32
    keras_transformer_float32 keras_recurrent_float32 keras_stream_float32
    torch_shufflenet_float32 torch_encoder_float32 torch_encoder_int8weights
    torch_assorted_float32 torch_decoder_float32 torch_decoder_int4weights"""
FLOAT = FLOAT.split()
INT8 = ["keras_mobilenet_v2_int8", "keras_mobilenet_v3_int8"]


def converted(folder, name):
    path, (tool, *words, _) = folder / f"{name}.tflite", name.split("_")
    if not path.exists():
        if not (python := os.environ.get("TFLITE_PYTHON")):
            subprocess.run([ROOT / "scripts" / "setup.sh", "tflite"], check=True)
            python = ROOT / "build" / "venv-tflite" / "bin" / "python"
        script = ROOT / "tests" / "tflite" / f"export_{tool}.py"
        subprocess.run([python, script, folder, "_".join(words)], check=True)
    return path


def run(model, feeds):
    return dict(zip([value.name for value in model.outputs], model.run(feeds), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_litert_gives_the_results_that_the_small_cases_expect(name):
    file = CASES[name]()
    reference = litert(file.bytes(), "xnnpack" if "mediapipe" in name else "builtin")
    names = [t.fields[3] for t in file.main.inputs]
    assert_results(file.main, lambda xs: reference(dict(zip(names, xs, strict=True))).values())


@pytest.mark.parametrize("name", MEDIAPIPE)
def test_mediapipe(folder, name, device):
    path = mediapipe_model(folder, name)
    model = device.load(path)
    _, height, width, _ = model.inputs[0].shape
    # In the landscape the segmenters find nothing, and one ulp moves LiteRT's own mask by 2e-4.
    photograph = load_sample_image("flower.jpg" if "selfie" in name else "china.jpg")
    picture = Image.fromarray(photograph).resize((width, height))
    feeds = {model.inputs[0].name: np.float32(picture)[None] / 255}
    actual = run(model, feeds)
    for output, expected in litert(path.read_bytes(), "xnnpack")(feeds).items():
        assert_agrees(actual[output], expected)


def test_mediapipe_s_own_operators_are_listed(folder):
    message = refusal(ingot.Error, read, mediapipe_model(folder, "face_landmark_with_attention"))
    for operator in "Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks":
        assert operator in message


def test_mediapipe_s_labels(folder, cpu):
    metadata = cpu.load(mediapipe_model(folder, "selfie_segmentation")).metadata
    assert metadata["tflite.output.activation_10.labels"] == metadata["labels.txt"] == "selfie\n"


@pytest.mark.parametrize("name", FLOAT)
def test_converted(folder, name, device):
    """Each signature runs twice, for its state and its dynamic shapes."""
    path = converted(folder, name)
    for method in ingot.load(path, device="cpu").methods:
        model = device.load(read(path, method=method))
        reference = litert(path.read_bytes(), "builtin", method)
        for seed in 0, 1:
            feeds = made_up_inputs(model, seed)
            actual = run(model, feeds)
            for output, expected in reference(feeds).items():
                assert_agrees(actual[output], expected)


def distance(a, b):
    return np.linalg.norm(np.float64(a) - np.float64(b))


@pytest.mark.parametrize("name", INT8)
def test_int8_model_is_as_near_to_litert_as_its_kernel_sets_are_to_each_other(folder, name, device):
    path = converted(folder, name)
    model = device.load(path)
    feeds = made_up_inputs(model, seed=1)
    theirs = [[*litert(path.read_bytes(), kernels)(feeds).values()] for kernels in KERNEL_SETS]
    ours = model.run(feeds)
    spread = max(distance(a, b) for a in theirs for b in theirs)
    assert min(distance(ours, x) for x in theirs) <= spread


def test_int16_model_is_nearer_to_litert_than_that_is_to_the_float_model(folder, device):
    """All its kernel sets round the scales to 16 bits, and Ingot does not."""
    path, original = (converted(folder, f"keras_mobilenet_v2_{x}") for x in ("int16", "float32"))
    model = device.load(path)
    feeds = made_up_inputs(model, seed=1)
    exact, theirs = (litert(x.read_bytes(), "xnnpack")(feeds) for x in (original, path))
    for output, actual in run(model, feeds).items():
        assert distance(actual, theirs[output]) <= distance(exact[output], theirs[output])


def with_float_weights(data):
    """The same model, where each quantised constant holds the floats that it stands for."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for graph, t in ((g, t) for g in model.subgraphs for t in g.tensors):
        q, stored = t.quantization, model.buffers[t.buffer].data
        if t.type not in (schema.TensorType.INT8, schema.TensorType.INT4) or stored is None:
            continue
        steps = stored.view(np.int8)
        if t.type == schema.TensorType.INT4:
            steps = np.stack([steps << 4, steps], 1) >> 4
        scales = q.scale
        if q.details:
            scales = model.buffers[graph.tensors[q.details.scales].buffer].data.view(np.float16)
        real = steps.reshape(len(scales), -1) * np.float32(scales)[:, None]
        t.type, t.quantization, t.buffer = schema.TensorType.FLOAT32, None, len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = real.reshape(-1).view(np.uint8)
    for code in model.operatorCodes:
        if code.builtinCode == schema.BuiltinOperator.DEQUANTIZE:  # now from float32 to float32
            code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize("name", ["keras_transformer_hybrid", "torch_decoder_hybrid"])
def test_integer_weights_beside_float_inputs(folder, name, device):
    """LiteRT would round those inputs to 8 bits, so it is given the weights as floats."""
    path = converted(folder, name)
    model = device.load(path)
    feeds = made_up_inputs(model)
    reference = litert(with_float_weights(path.read_bytes()), "builtin", model.methods[0])
    actual = run(model, feeds)
    for output, expected in reference(feeds).items():
        assert_agrees(actual[output], expected)
