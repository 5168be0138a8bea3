"""Converts PyTorch models to TFLite with litert-torch. The weights are random.

Usage: python tests/tflite/export_torch.py FOLDER [NAME...]
"""

import sys
from pathlib import Path

import litert_torch
import torch
import torchvision
from ai_edge_quantizer import quantizer, recipe
from litert_torch.generative.layers import kv_cache
from litert_torch.generative.layers import model_config as config
from litert_torch.generative.utilities import model_builder
from torch import nn


def shufflenet():
    model = torchvision.models.shufflenet_v2_x0_5(num_classes=10)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model(torch.rand(8, 3, 64, 64) * 2 - 1)  # or else the signal would vanish on its way through
    return litert_torch.convert(model.eval(), (torch.rand(1, 3, 64, 64),))


def encoder():
    layer = nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 64), layer)
    return litert_torch.convert(model.eval(), (torch.zeros(2, 12, dtype=torch.int32),))


class Assorted(nn.Module):
    """Layers that become several operators, or StableHLO's."""

    def __init__(self):
        super().__init__()
        self.up, self.norm = nn.ConvTranspose2d(4, 8, 4, 2, 1), nn.GroupNorm(2, 8)

    def forward(self, x, rows):
        f = nn.functional
        y = f.silu(self.norm(self.up(f.pad(x, (1, 1, 2, 0), "reflect"))))
        y = f.interpolate(f.avg_pool2d(y, 3, 2, 1), scale_factor=2, mode="bilinear")
        y = f.pixel_shuffle(f.max_pool2d(y, 3, 2, ceil_mode=True), 2)
        put = x.clone()
        put[:, :, ::2] = 1
        picked = x[:, :, rows, rows], x.index_select(2, rows), x.index_copy(3, rows, x[..., :3])
        return y, y.cumsum(2).flip(3), put, *picked


def assorted():
    inputs = torch.rand(1, 4, 8, 8), torch.tensor([1, 5, 2], dtype=torch.int32)
    return litert_torch.convert(Assorted().eval(), inputs)


def decoder():
    """As litert-torch writes language models: composites, a KV cache, and two signatures."""
    norm = config.NormalizationConfig(type=config.NormalizationType.RMS_NORM)
    block = config.TransformerBlockConfig(
        attn_config=config.AttentionConfig(
            num_heads=4, head_dim=16, num_query_groups=2, rotary_base=10000, rotary_percentage=1.0
        ),
        ff_config=config.FeedForwardConfig(
            type=config.FeedForwardType.GATED,
            activation=config.ActivationConfig(config.ActivationType.SILU),
            intermediate_size=128,
        ),
        pre_attention_norm_config=norm,
        post_attention_norm_config=norm,
    )
    shape = config.ModelConfig(
        vocab_size=96,
        num_layers=2,
        max_seq_len=32,
        embedding_dim=64,
        block_configs=block,
        final_norm_config=norm,
        lm_head_share_weight_with_embedding=False,
        enable_hlfb=True,
    )
    model = model_builder.DecoderOnlyModel(shape, mask_cache_size=32).eval()
    converter = litert_torch
    for name, count in ("prefill", 8), ("decode", 1):
        inputs = {
            "tokens": torch.zeros(1, count, dtype=torch.int32),
            "input_pos": torch.arange(count, dtype=torch.int32),
            "kv_cache": kv_cache.KVCache.from_model_config(32, shape),
        }
        converter = converter.signature(name, model, sample_kwargs=inputs)
    return converter.convert()


MODELS = {
    "shufflenet": (shufflenet, {}),
    "encoder": (encoder, {"int8weights": recipe.weight_only_wi8_afp32}),
    "assorted": (assorted, {}),
    "decoder": (
        decoder,
        {"int4weights": recipe.weight_only_wi4_afp32, "hybrid": recipe.dynamic_wi4b32_afp32},
    ),
}


def main():
    folder = Path(sys.argv[1])
    for name in sys.argv[2:] or MODELS:
        torch.manual_seed(0)
        make, forms = MODELS[name]
        path = folder / f"torch_{name}_float32.tflite"
        make().export(str(path))
        for form, make_recipe in forms.items():
            result = quantizer.Quantizer(str(path), make_recipe()).quantize()
            (folder / f"torch_{name}_{form}.tflite").write_bytes(result.quantized_model)


if __name__ == "__main__":
    main()
