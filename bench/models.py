"""The benchmark models, with seeded random weights, and their export to ONNX.

PyTorch's own initialisation makes a poor test: activations fade or grow from layer to layer, all
biases are equal, and the output hardly depends on the early layers. Here every parameter is drawn
afresh, and each layer is then fitted to a few inputs so that its output is near unit size.

    python bench/models.py FOLDER [NAME...] [--exporters dynamo,script] [--batch N]
"""

import argparse
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from layout import EXPORTERS, MAIN_MODELS, MODELS, Export
from torch import Tensor, nn

IMAGE_SIZE = 224
TOKENS = 128
SPECTROGRAM = (80, 3000)
FITTING_BATCH = 4

# A batch norm that centres its input on the kink of a ReLU magnifies any error by a fifth. Fifty of
# them make a network chaotic, and float16's rounding would swamp the answer.
BATCH_NORM_SHIFT = 1.0
# Likewise a residual branch as large as its trunk.
BRANCH_SIZE = 0.4
BRANCH_ENDS = ("bn3", "output.dense", "c_proj", "out_proj", "mlp.3")


class TextModel(nn.Module):
    """Gives a transformers model the plain tuple of tensors that the exporters want."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> tuple[Tensor, ...]:
        # Without a mask, a decoder looks for packed sequences in a way TorchScript cannot export.
        needs_mask = torch.jit.is_tracing() and self.model.can_generate()
        mask = torch.ones_like(input_ids) if needs_mask else None
        return tuple(self.model(input_ids=input_ids, attention_mask=mask).to_tuple())


class SpeechEncoder(TextModel):
    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        return (self.model(features).last_hidden_state,)


def architecture(name: str) -> nn.Module:
    # Each library takes seconds to import, and a model needs only one.
    if MODELS[name].input == "image":
        import torchvision

        vision_model: nn.Module = torchvision.models.get_model(name)
        return vision_model

    import transformers as hf

    if name == "gpt2":
        return TextModel(hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)))
    if name == "whisper_tiny_encoder":
        return SpeechEncoder(hf.models.whisper.modeling_whisper.WhisperEncoder(hf.WhisperConfig()))
    config = hf.BertConfig(use_cache=False)
    if name == "minilm_l6":
        config.update({"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536})
    return TextModel(hf.BertModel(config))


def sample_input(name: str, batch: int, seed: int = 1) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    if MODELS[name].input == "input_ids":
        return torch.randint(1000, 20000, (batch, TOKENS), generator=generator)
    if MODELS[name].input == "input_features":
        return torch.randn(batch, *SPECTROGRAM, generator=generator)
    # Detail at every scale, as in a photograph: pooling would average plain noise away.
    scales = [torch.randn(batch, 3, n, n, generator=generator) for n in (2, 7, 28, IMAGE_SIZE)]
    return torch.stack([nn.functional.interpolate(x, IMAGE_SIZE) for x in scales]).sum(0) / 2


def output_size(path: str) -> float:
    if path.endswith("ln_f"):  # GPT-2's logits are this norm's output times the embeddings
        return 768**-0.5
    return BRANCH_SIZE if path.endswith(BRANCH_ENDS) else 1.0


def draw_parameters(model: nn.Module) -> None:
    """No two tensors may be equal, or the TorchScript exporter merges them."""
    # Backwards, so that a head that is tied to the embeddings ends up with their values.
    for path, module in reversed(list(model.named_modules())):
        size = output_size(path)
        is_norm = isinstance(module, nn.BatchNorm2d | nn.LayerNorm)
        for kind, parameter in module.named_parameters(recurse=False):
            if kind.endswith("bias"):
                shift = BATCH_NORM_SHIFT if isinstance(module, nn.BatchNorm2d) and size == 1 else 0
                parameter.normal_(shift, 0.25 * size)
            elif is_norm:
                parameter.uniform_(0.75 * size, 1.25 * size)
            elif kind.endswith("weight") and not isinstance(module, nn.Embedding):
                parameter.normal_(0, size * parameter[0].numel() ** -0.5)
            else:
                parameter.normal_(0, 0.7)


def linear_fitter(size: float) -> Callable[[nn.Module, tuple[Tensor], Tensor], Tensor]:
    """A forward hook that centres each feature on its bias, and scales the rest to `size`."""

    def fit(layer: nn.Module, _: tuple[Tensor], output: Tensor) -> Tensor:
        weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
        product = output - bias
        # With one row for each input there are too few to tell the signal from the mean.
        mean = product.flatten(0, -2).mean(0) if product.ndim > 2 else product.mean(0) * 0.75
        scale = size / (product - mean).std()
        weight *= scale
        bias -= mean * scale
        return product * scale + bias

    return fit


def fit_to_inputs(model: nn.Module, inputs: Tensor) -> None:
    """One pass, in which each layer adjusts itself before the next sees its output."""
    hooks = []
    for path, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
        elif type(module).__name__ in ("Linear", "Conv1D") and module.bias is not None:
            hooks.append(module.register_forward_hook(linear_fitter(output_size(path))))
    model(inputs)
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def build(name: str) -> nn.Module:
    model = architecture(name).eval().requires_grad_(False)
    torch.manual_seed(0)
    draw_parameters(model)
    fit_to_inputs(model, sample_input(name, FITTING_BATCH, seed=0))
    return model.eval()


@torch.no_grad()
def run(model: nn.Module, sample: Tensor) -> tuple[Tensor, ...]:
    outputs = model(sample)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def export(model: nn.Module, target: Export) -> None:
    """Writes the model, its input, and PyTorch's float32 outputs."""
    sample, signature = sample_input(target.name, target.batch), MODELS[target.name]
    target.folder.mkdir(parents=True, exist_ok=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # With gradients on, nn.MultiheadAttention avoids a fused operator that ONNX lacks.
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.requires_grad_(True),
            (sample,),
            target.model,
            input_names=[signature.input],
            output_names=signature.outputs,
            dynamo=target.exporter == "dynamo",
            verbose=False,
        )
    np.save(target.input, sample.numpy())
    for path, output in zip(target.expected.values(), run(model, sample), strict=True):
        np.save(path, output.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the benchmark models to ONNX.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MAIN_MODELS, help=", ".join(MODELS))
    parser.add_argument("--exporters", default=",".join(EXPORTERS))
    parser.add_argument("--batch", type=int, default=1)
    options = parser.parse_args()
    for name in options.names:
        model = build(name)
        for exporter in options.exporters.split(","):
            target = Export(options.folder, name, exporter, options.batch)
            export(model, target)
            print(target.model, flush=True)


if __name__ == "__main__":
    main()
