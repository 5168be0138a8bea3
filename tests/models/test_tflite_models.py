"""TFLite models against LiteRT: MediaPipe's, and those of Keras's and PyTorch's converters.

The converters run in another environment: the one that TFLITE_PYTHON names, or else
build/venv-tflite.
"""

import os
import subprocess

import ingot
import numpy as np
import pytest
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
OTHERS = ["keras_mobilenet_v2_int16", "keras_transformer_hybrid", "torch_decoder_hybrid"]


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
    picture = Image.fromarray(load_sample_image("china.jpg")).resize((width, height))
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


@pytest.mark.parametrize("name", OTHERS)
def test_other_forms_are_nearer_to_litert_than_it_is_to_the_float_model(folder, name, device):
    """All its kernel sets round where Ingot does not: scales to 16 bits, or float inputs to 8."""
    path, original = (converted(folder, x) for x in (name, name.rpartition("_")[0] + "_float32"))
    model, method = device.load(path), ingot.load(path, device="cpu").methods[0]
    feeds = made_up_inputs(model, seed=1)
    exact, theirs = (litert(x.read_bytes(), "xnnpack", method)(feeds) for x in (original, path))
    for output, actual in run(model, feeds).items():
        assert distance(actual, theirs[output]) <= distance(exact[output], theirs[output])
