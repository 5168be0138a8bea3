"""Small networks of the usual architectures, as both of PyTorch's exporters write them.

Their batch axis is dynamic, so the files hold the exporters' shape arithmetic too.
"""

import warnings

import pytest
import timm
import torch
import transformers as hf
from layout import EXPORTERS
from support import assert_agrees
from torch import nn
from torch.nn import functional


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")
        self.down = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.SiLU()
        )
        self.up = nn.Sequential(
            nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.InstanceNorm2d(8), nn.PReLU()
        )
        self.last = nn.Sequential(nn.Conv2d(32, 8, 1), nn.PixelShuffle(2))

    def forward(self, x):
        skip = self.first(x)
        low = self.down(skip)
        smooth = functional.interpolate(low, size=skip.shape[2:], mode="bilinear")
        return self.last(torch.cat([skip, self.up(low), smooth], 1))


class Detector(nn.Module):
    """A YOLO-style neck, and a head that decodes its boxes against a grid."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 16, 3, 2, 1), nn.Conv2d(16, 18, 1)

    def forward(self, x):
        left, right = functional.silu(self.stem(x)).chunk(2, 1)
        pooled = functional.max_pool2d(right, 5, 1, 2)
        y = self.head(functional.interpolate(torch.cat([left, pooled], 1), scale_factor=2.0))
        grid = torch.meshgrid(torch.arange(y.shape[2]), torch.arange(y.shape[3]), indexing="ij")
        sides, scores = y.flatten(2).split([16, 2], 1)
        sides = (sides.unflatten(1, (2, 8)).softmax(2) * torch.arange(8.0)[:, None]).sum(2)
        return torch.cat([sides + torch.stack(grid).flatten(1), scores.sigmoid()], 1)


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


class Decoder(FirstOutput):
    def forward(self, x):
        return self.model(x, attention_mask=torch.ones_like(x), use_cache=False)[0]


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 100}
    config = hf.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    return Decoder(hf.LlamaForCausalLM(config))


def whisper():
    sizes = {"d_model": 48, "encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 20}
    return FirstOutput(hf.WhisperModel(hf.WhisperConfig(**sizes)).encoder)


def swin():
    sizes = {"embed_dim": 16, "depths": (2, 2), "num_heads": (2, 4), "window_size": 4}
    return timm.models.SwinTransformer(img_size=64, **sizes)


def picture():
    return torch.randn(2, 3, 64, 64)


def tokens():
    return torch.randint(100, (2, 12))


ARCHITECTURES = {
    "convnext": (lambda: timm.create_model("test_convnext", ls_init_value=1.0), picture),
    "detector": (Detector, picture),
    "efficientnet": (lambda: timm.create_model("test_efficientnet", pad_type="same"), picture),
    "llama": (llama, tokens),
    "lstm": (lambda: FirstOutput(nn.LSTM(6, 8, 2, batch_first=True)), lambda: torch.randn(2, 5, 6)),
    "mobilenet_v3": (lambda: timm.create_model("mobilenetv3_small_050"), picture),
    "swin": (swin, picture),
    "unet": (UNet, picture),
    "whisper": (whisper, lambda: torch.randn(2, 80, 40)),
}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def network(request):
    torch.manual_seed(0)
    build, sample = ARCHITECTURES[request.param]
    return build().eval(), sample()


@pytest.fixture(scope="module", params=EXPORTERS)
def exported(request, network, tmp_path_factory):
    (model, sample), path = network, tmp_path_factory.mktemp("export") / "model.onnx"
    options = {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}
    if request.param == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": [{0: torch.export.Dim.AUTO}]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (sample,), path, input_names=["x"], verbose=False, **options)
    return path


@torch.no_grad()
def test_agrees_with_pytorch(network, exported, device):
    (model, sample), runner = network, device.runner(exported)
    for batch in sample, sample[:1]:
        assert_agrees(runner.run([batch.numpy()])[0], model(batch).numpy())
        assert runner._last_plan.segments == 1
