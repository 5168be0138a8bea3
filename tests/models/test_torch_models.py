"""Whole models through torch.compile, with no fallback, and through torch.export."""

import ingot
import ingot.torch
import models
import pytest
import timm
import torch
import torchvision
import transformers as hf
from layout import MAIN_MODELS
from support import assert_agrees
from torch import nn
from torch_support import assert_same

pytestmark = pytest.mark.filterwarnings("error::ingot.torch.FallbackWarning")
TEXT = {"num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 100}
TEXT |= {"hidden_size": 32, "intermediate_size": 48}
T5 = {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
SPEECH = {"d_model": 48, "encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 20}


def pictures(batch, side=64):
    return {"x": torch.randn(batch, 3, side, side)}


def sentences(batch):
    length = 5 + 2 * batch
    mask = torch.arange(length) < torch.randint(3, length, (batch, 1))
    return {"input_ids": torch.randint(3, 100, (batch, length)), "attention_mask": mask.long()}


def with_targets(inputs):
    return lambda batch: {**inputs(batch), "decoder_input_ids": torch.randint(100, (batch, 4))}


def from_torchvision(name):
    return lambda: torchvision.models.get_model(name), pictures


def from_timm(name, **options):
    return lambda: timm.create_model(name, **options), pictures


OTHERS = {
    "mobilenet_v3": from_torchvision("mobilenet_v3_small"),
    "shufflenet": from_torchvision("shufflenet_v2_x0_5"),
    "squeezenet": from_torchvision("squeezenet1_1"),
    "regnet": from_torchvision("regnet_y_400mf"),
    "convnext": from_timm("test_convnext", ls_init_value=1.0),
    "efficientnet": from_timm("test_efficientnet", pad_type="same"),
    "swin": from_timm(
        "swin_tiny_patch4_window7_224", img_size=64, embed_dim=16, depths=(2, 2), num_heads=(2, 4)
    ),
    "llama": (
        lambda: hf.LlamaForCausalLM(hf.LlamaConfig(num_key_value_heads=2, use_cache=False, **TEXT)),
        sentences,
    ),
    "roberta": (lambda: hf.RobertaModel(hf.RobertaConfig(use_cache=False, **TEXT)), sentences),
    "t5": (
        lambda: hf.T5Model(hf.T5Config(use_cache=False, **T5)),
        with_targets(sentences),
    ),
    "whisper": (
        lambda: hf.WhisperModel(hf.WhisperConfig(use_cache=False, **SPEECH)),
        with_targets(lambda batch: {"input_features": torch.randn(batch, 80, 40)}),
    ),
}


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def calibrated(model, inputs):
    """With its batch norms' initial statistics, a network's output hardly depends on its input."""
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
            layer.bias.fill_(models.BATCH_NORM_SHIFT)
    model(**inputs)
    return model.eval()


@pytest.mark.parametrize("name", MAIN_MODELS)
def test_the_benchmark_models(name):
    model, x = models.build(name), models.sample_input(name, 1)
    assert_same(torch.compile(model, backend="ingot", fullgraph=True)(x), model(x))


@pytest.mark.parametrize("name", OTHERS)
def test_other_models(name):
    """A second shape makes PyTorch trace the model again, with dynamic shapes."""
    build, sample = OTHERS[name]
    model = calibrated(build(), sample(8))
    compiled = torch.compile(model, backend="ingot", fullgraph=True)
    for inputs in map(sample, (2, 3, 5)):
        assert_same(compiled(**inputs), model(**inputs))


@pytest.mark.parametrize("name", ["squeezenet", "convnext", "llama"])
def test_exported_models(name):
    build, sample = OTHERS[name]
    model, inputs = calibrated(build(), sample(8)), sample(2)
    shapes = {key: {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO} for key in inputs}
    loaded = ingot.load(torch.export.export(model, (), inputs, dynamic_shapes=shapes))
    for inputs in map(sample, (2, 3)):
        expected = model(**inputs)
        expected = expected if isinstance(expected, torch.Tensor) else expected[0]
        assert_agrees(loaded.run(inputs)[0], expected.numpy())


def test_generating_text_with_a_static_kv_cache():
    config = hf.LlamaConfig(num_key_value_heads=2, initializer_range=0.3, **TEXT)
    model, prompt = hf.LlamaForCausalLM(config).eval(), torch.randint(3, 100, (1, 6))
    options = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(prompt, **options)
    model.forward = torch.compile(model.forward, backend="ingot")
    assert torch.equal(model.generate(prompt, **options), expected)
