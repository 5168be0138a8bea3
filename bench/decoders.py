"""Exports a transformers decoder with its KV cache as inputs and outputs, under Optimum's names."""

import argparse
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn


class CachedDecoder(nn.Module):
    """Takes and gives the KV cache as a flat list: key and value for each layer."""

    def __init__(self, model: Any, takes_positions: bool) -> None:
        super().__init__()
        self.model, self.takes_positions = model, takes_positions

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        tokens, mask, *past = tensors
        positions = past.pop(0) if self.takes_positions else None
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = self.model(
            tokens, attention_mask=mask, position_ids=positions, past_key_values=cache
        )
        return result.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


class CachedWhisperDecoder(nn.Module):
    """Each layer's KV cache has two tensors that grow, and two made from the encoder's."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        tokens, encoded, *past = tensors
        own, cross = (
            transformers.DynamicCache(list(zip(past[i::4], past[i + 1 :: 4], strict=True)))
            for i in (0, 2)
        )
        cache = transformers.EncoderDecoderCache(own, cross)
        result = self.model(
            encoder_outputs=(encoded,), decoder_input_ids=tokens, past_key_values=cache
        )
        layers = [layer for pair in zip(own.layers, cross.layers, strict=True) for layer in pair]
        return result.logits, *(t for layer in layers for t in (layer.keys, layer.values))


def smollm2_shape(layers: int = 30) -> Any:
    """A decoder with the shape of SmolLM2-135M, and seeded random weights."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.75, 1.25)
    return model


def cache_names(prefix: str, layers: int, parts: tuple[str, ...] = ("",)) -> list[str]:
    kinds = [f"{part}{kind}" for part in parts for kind in ("key", "value")]
    return [f"{prefix}.{layer}.{kind}" for layer in range(layers) for kind in kinds]


def write(
    module: nn.Module,
    inputs: dict[str, tuple[Tensor, dict[int, str]]],
    outputs: list[str],
    path: Path,
    exporter: str,
) -> None:
    """Each input has a sample, and a name for each of its dynamic axes."""
    dynamic: dict[str, Any] = {"dynamic_axes": {name: axes for name, (_, axes) in inputs.items()}}
    if exporter == "dynamo":
        dynamic = {"dynamic_shapes": ([axes for _, axes in inputs.values()],)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            ([sample for sample, _ in inputs.values()],),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamo=exporter == "dynamo",
            verbose=False,
            **dynamic,
        )


def export(model: Any, path: Path, exporter: str = "dynamo", takes_positions: bool = True) -> Path:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    batch, new, past = 2, 3, 5
    new_axes = {0: "batch_size", 1: "sequence_length"}
    mask = torch.ones(batch, past + new, dtype=torch.int64)
    inputs = {
        "input_ids": (torch.ones(batch, new, dtype=torch.int64), new_axes),
        "attention_mask": (mask, {0: "batch_size", 1: "total_sequence_length"}),
    }
    if takes_positions:
        inputs["position_ids"] = torch.arange(past, past + new).repeat(batch, 1), new_axes
    for name in cache_names("past_key_values", config.num_hidden_layers):
        sample = torch.zeros(batch, heads, past, width, dtype=model.dtype)
        inputs[name] = sample, {0: "batch_size", 2: "past_sequence_length"}
    outputs = ["logits", *cache_names("present", config.num_hidden_layers)]
    write(CachedDecoder(model, takes_positions), inputs, outputs, path, exporter)
    return path


def export_whisper(model: Any, path: Path, exporter: str = "dynamo") -> Path:
    """The decoder alone, for runs after the first."""
    config, parts = model.config, ("decoder.", "encoder.")
    heads, frames = config.decoder_attention_heads, config.max_source_positions
    inputs = {
        "input_ids": (torch.ones(2, 3, dtype=torch.int64), {0: "batch_size", 1: "sequence_length"}),
        "encoder_hidden_states": (torch.zeros(2, frames, config.d_model), {0: "batch_size"}),
    }
    for name in cache_names("past_key_values", config.decoder_layers, parts):
        length, dynamic = (5, {2: "past_sequence_length"}) if ".decoder." in name else (frames, {})
        sample = torch.zeros(2, heads, length, config.d_model // heads)
        inputs[name] = sample, {0: "batch_size"} | dynamic
    outputs = ["logits", *cache_names("present", config.decoder_layers, parts)]
    write(CachedWhisperDecoder(model), inputs, outputs, path, exporter)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports a decoder from Hugging Face to ONNX.")
    parser.add_argument("repository", help="such as distilbert/distilgpt2")
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(args.repository, dtype=torch.float32)
    export(model, args.path)


if __name__ == "__main__":
    main()
