"""How PyTorch's other operators are rewritten as those that Ingot has."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true as known
from torch.nn import functional

from ._operators import find_operator

aten = torch.ops.aten

# PyTorch counts these among its core operators, or leaves them out of its default table.
_FURTHER = [aten.native_batch_norm, aten._native_batch_norm_legit_functional,
            aten._batch_norm_no_update, aten._batch_norm_with_update_functional,
            aten.linalg_vector_norm, aten.upsample_bicubic2d, aten.upsample_bilinear2d,
            aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d,
            aten._upsample_nearest_exact1d, aten._upsample_nearest_exact2d,
            aten._upsample_nearest_exact3d, aten.adaptive_max_pool2d,
            aten.bucketize]  # fmt: skip


def _attention_mask(mask: Tensor | None, mask_type: int | None, like: Tensor) -> Tensor | None:
    """From nn.MultiheadAttention's mask, which marks the hidden keys, to one that is added."""
    if mask is None:
        return None
    hidden = mask.bool()[:, None, None, :] if mask_type == 1 else mask.bool()
    return torch.where(hidden, -torch.inf, 0.0).to(like.dtype)


def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, qkv_weight: Tensor,
    qkv_bias: Tensor, out_weight: Tensor, out_bias: Tensor, mask: Tensor | None = None,
    need_weights: bool = True, average_attn_weights: bool = True, mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    parts = zip((query, key, value), qkv_weight.split(width), qkv_bias.split(width), strict=True)
    q, k, v = (functional.linear(*p).unflatten(-1, (heads, -1)).transpose(1, 2) for p in parts)
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    bias = _attention_mask(mask, mask_type, q)
    weights = (scores if bias is None else scores + bias).softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return y, query.new_empty(0)
    return y, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(
    x: Tensor, width: int, heads: int, qkv_weight: Tensor, qkv_bias: Tensor, out_weight: Tensor,
    out_bias: Tensor, use_gelu: bool, norm_first: bool, eps: float, scale_1: Tensor,
    shift_1: Tensor, scale_2: Tensor, shift_2: Tensor, up_weight: Tensor, up_bias: Tensor,
    down_weight: Tensor, down_bias: Tensor, mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:  # fmt: skip
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(
            x, x, x, width, heads, *weights, mask, False, False, mask_type
        )[0]

    def feed_forward(x: Tensor) -> Tensor:
        activate = functional.gelu if use_gelu else functional.relu
        hidden = activate(functional.linear(x, up_weight, up_bias))
        return functional.linear(hidden, down_weight, down_bias)

    for block, scale, shift in (attend, scale_1, shift_1), (feed_forward, scale_2, shift_2):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, eps)
    return x


def _round(x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


def _unusual_attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any) -> Any:
    """Ingot's attention takes four axes, and broadcasts only the mask."""
    if (
        all(x.ndim == 4 and known(x.shape[0] == query.shape[0]) for x in (query, key, value))
        and known(key.shape[1] == value.shape[1])
        and known(query.shape[1] >= key.shape[1])
    ):
        return NotImplemented
    return aten._scaled_dot_product_attention_math(query, key, value, *rest, **named)[0]


@functools.cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    table = {**get_decompositions(_FURTHER), **torch.export.default_decompositions().materialize()}
    table = {op: rule for op, rule in table.items() if not find_operator(op)}
    table[aten._native_multi_head_attention.default] = _multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    table[aten.scaled_dot_product_attention.default] = _unusual_attention
    table[aten.empty_strided.default] = lambda size, stride, **options: torch.zeros(size, **options)
    table[aten.empty_permuted.default] = lambda size, order, **options: torch.zeros(size, **options)
    table[aten.round.decimals] = _round
    return table


@functools.cache
def decompositions_after_autograd() -> dict[OpOverload, Callable[..., Any]]:
    """For torch.compile, in which PyTorch has already expanded its composite operators."""
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return {
        op: rule
        for op, rule in decompositions().items()
        if getattr(rule, "func", None) is None or not op.has_kernel_for_dispatch_key(composite)
    }
