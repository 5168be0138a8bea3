"""Published models with their trained weights, on real inputs, against ONNX Runtime."""

import models
import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from command_line import Shell
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from PIL import Image
from sklearn.datasets import load_sample_images
from support import assert_agrees, reference
from torchvision.models import ResNet18_Weights

SENTENCES = [
    "A compiler fuses operators so that their results never leave the registers.",
    "It rains.",
    "The quick brown fox jumps over the lazy dog.",
]


def export(model, sample, path):
    torch.onnx.export(model.eval(), (sample,), path, input_names=["x"], verbose=False)
    return path


def check(device, path, feeds, f16):
    outputs = device.run(path, feeds, f16)
    for actual, expected in zip(outputs, reference(path, feeds), strict=True):
        assert_agrees(actual, expected, f16)


@pytest.fixture(scope="module")
def resnet18(folder):
    """With a photograph of a dahlia, prepared as timm does."""
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    picture = next(name for name in load_sample_images().filenames if "flower" in name)
    sample = transform(Image.open(picture))[None]
    return export(model, sample, folder / "resnet18.onnx"), sample.numpy(), picture


@pytest.fixture(scope="module")
def distilgpt2(folder):
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    tokens = torch.tensor([transformers.AutoTokenizer.from_pretrained(name).encode(SENTENCES[0])])
    return export(models.TextModel(model), tokens, folder / "distilgpt2.onnx"), tokens.numpy()


def test_resnet18(resnet18, device, f16):
    path, sample, _ = resnet18
    check(device, path, {"x": sample}, f16)


def test_resnet18_from_a_jpeg_on_the_command_line(resnet18, tmp_path):
    """--imagenet is torchvision's preparation, which crops and filters differently from timm's."""
    path, _, picture = resnet18
    sample = ResNet18_Weights.IMAGENET1K_V1.transforms()(Image.open(picture))[None].numpy()
    report = Shell(tmp_path).json("run", path, "-i", picture, "--imagenet", "--top", 1)
    assert report["top"][0][0]["index"] == reference(path, {"x": sample})[0].argmax()


def operators_of(path):
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def check_quantized(device, path, float_path, feeds, f16):
    """Rounding an activation the other way changes all that follows it. So the measure is the error
    against the float model, which may be a quarter more than ONNX Runtime's."""
    exact, theirs = reference(float_path, feeds)[0], reference(path, feeds)[0]
    ours = device.run(path, feeds, f16)[0]
    assert ours.shape == exact.shape
    assert np.linalg.norm(ours - exact) <= 1.25 * np.linalg.norm(theirs - exact)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize(
    ("form", "operator"), [("QDQ", "DequantizeLinear"), ("QOperator", "QLinearConv")]
)
def test_resnet18_in_static_int8(resnet18, folder, device, f16, form, operator):
    float_path, sample, _ = resnet18
    path = folder / f"resnet18_{form}.onnx"
    if not path.exists():
        samples = Calibration({"x": x} for x in (sample, sample[..., ::-1].copy()))
        quantization.quantize_static(
            float_path, path, samples, quantization.QuantFormat[form], per_channel=True
        )
    assert operator in operators_of(path)
    check_quantized(device, path, float_path, {"x": sample}, f16)


@pytest.fixture(scope="module")
def minilm():
    """As it is published, with a padded batch."""
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(SENTENCES, padding=True, return_token_type_ids=True)
    feeds = {key: np.array(value, np.int64) for key, value in tokens.items()}
    assert not feeds["attention_mask"].all()
    return hf_hub_download(name, "onnx/model.onnx"), feeds


@pytest.fixture(scope="module")
def optimized_minilm(minilm, folder):
    path = folder / "minilm_optimized.onnx"
    if not path.exists():
        optimizer.optimize_model(minilm[0], "bert", 12, 384).save_model_to_file(str(path))
    return path


def test_minilm_as_published(minilm, device, f16):
    check(device, *minilm, f16)


def test_minilm_after_the_transformer_optimizer(minilm, optimized_minilm, device, f16):
    assert {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"} <= operators_of(
        optimized_minilm
    )
    check(device, optimized_minilm, minilm[1], f16)


@pytest.mark.parametrize("operator", ["MatMulInteger", "QAttention"])
def test_minilm_after_dynamic_quantization(minilm, optimized_minilm, folder, device, f16, operator):
    (float_path, feeds), path = minilm, folder / f"minilm_{operator}.onnx"
    if not path.exists():
        source = optimized_minilm if operator == "QAttention" else float_path
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(onnx.load(source), path, extra_options=options)
    assert operator in operators_of(path)
    check_quantized(device, path, float_path, feeds, f16)


def test_distilgpt2(distilgpt2, device, f16):
    path, tokens = distilgpt2
    check(device, path, {"x": tokens}, f16)
