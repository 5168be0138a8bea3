"""Traces a model for pnnx, in the forms that it turns into ncnn's fastest layers."""

from pathlib import Path
from typing import Any
from unittest import mock

import models
import numpy as np
import torch
from torch import Tensor, nn

MASKED = -10000.0  # within float16's range


def linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.contiguous().clone(), requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


def restate_layers(model: nn.Module) -> None:
    """The arithmetic stays the same."""
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            kind = type(child).__name__
            if kind == "Conv1D":  # would become InnerProduct, which uses no tensor cores
                setattr(parent, name, linear(child.weight.T, child.bias))
            elif name == "lm_head":  # pnnx miswires a weight that is tied to the embeddings
                setattr(parent, name, linear(child.weight, child.bias))
            elif kind == "NewGELUActivation":  # would become eight layers
                setattr(parent, name, nn.GELU("tanh"))


def trace(name: str, sample: np.ndarray, target: Path) -> None:
    model, attend = models.build(name), nn.functional.scaled_dot_product_attention
    restate_layers(model)

    def attend_with_added_mask(*operands: Any, **options: Any) -> Tensor:
        """ncnn adds its mask to the scores, even when it is of Booleans."""
        if (mask := options.get("attn_mask")) is not None and mask.dtype == torch.bool:
            options["attn_mask"] = (1 - mask.float()) * MASKED
        return attend(*operands, **options)

    with mock.patch.object(nn.functional, "scaled_dot_product_attention", attend_with_added_mask):
        torch.jit.trace(model, torch.from_numpy(sample), check_trace=False).save(target)
