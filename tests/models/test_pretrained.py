"""Published models with their trained weights, on real inputs, against ONNX Runtime."""

import models
import numpy as np
import pytest
import timm
import torch
import transformers
from command_line import Shell
from huggingface_hub import hf_hub_download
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


def test_minilm_as_published_with_a_padded_batch(device, f16):
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(SENTENCES, padding=True, return_token_type_ids=True)
    feeds = {key: np.array(value, np.int64) for key, value in tokens.items()}
    assert not feeds["attention_mask"].all()
    check(device, hf_hub_download(name, "onnx/model.onnx"), feeds, f16)


def test_distilgpt2(distilgpt2, device, f16):
    path, tokens = distilgpt2
    check(device, path, {"x": tokens}, f16)
