"""Modules that each call a family of operators, and name the results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Inputs = tuple[Any, ...]
Results = dict[str, Tensor]
aten = torch.ops.aten

ANY_REAL = "abs asinh atan ceil cos cosh erf exp floor neg round sigmoid sign sin sinh tan tanh"
POSITIVE = "log log10 log2 reciprocal rsqrt sqrt"
COMPARISONS = "eq ne ge gt le lt"


class Function(nn.Module):
    """A module that calls `body(self, *inputs)`, and holds the given layers and buffers."""

    def __init__(self, body: Callable[..., Any], **members: nn.Module | Tensor) -> None:
        super().__init__()
        self.body = body
        for name, member in members.items():
            if isinstance(member, nn.Module):
                self.add_module(name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, *inputs: Any) -> Any:
        return self.body(self, *inputs)


def call_each(names: str, *arguments: object, suffix: str = "") -> Results:
    return {name + suffix: getattr(torch, name)(*arguments) for name in names.split()}


def element_inputs() -> Inputs:
    """Reals, fractions, a divisor, two kinds of integers, and special values."""
    x = torch.cat([torch.randn(8) * 2, torch.tensor([-1.5, 0.5, 2.5, 0])]).reshape(3, 4)
    y = torch.tensor([-1.25, 0.5, 2.5, 0.75])
    i = torch.randint(-20, 20, (3, 4))
    j = torch.tensor([3, -4, 5, -2], dtype=torch.int32)
    special = torch.tensor([torch.nan, torch.inf, -torch.inf, 0]).repeat(3, 1)
    return x, torch.rand(3, 4) * 0.9 + 0.05, y, i, j, special


def shared_elements(_: nn.Module, *inputs: Tensor) -> Results:
    """These and the other shared families are the operators that the MPS delegate takes."""
    x, p, y, i, j, special = inputs
    return {
        **call_each(ANY_REAL, x),
        **call_each(POSITIVE + " acos asin atanh", p),
        **call_each("add sub mul div minimum fmod remainder " + COMPARISONS, x, y),
        **call_each("bitwise_and bitwise_or bitwise_xor fmod remainder div", i, j, suffix="_int"),
        **call_each("isnan isinf logical_not", special),
        "acosh": (p + 1).acosh(),
        "exp2": x.exp2(),
        "alpha": torch.add(x, y, alpha=2.5) - torch.sub(x, p, alpha=3),
        "pow": p**x,
        "pow_scalar": p**1.5,
        "div_trunc": torch.div(x, y, rounding_mode="trunc"),
        "div_floor": torch.div(i, j, rounding_mode="floor"),
        "int_scalar": (j % 4) & 3,
        "compare_scalar": (i > 2.5) ^ (x <= 0.5),
        "not": ~i,
        "int_sqrt": (i * i).sqrt(),
        "relu": x.relu(),
        "hardtanh": F.hardtanh(x, -0.5, 1.25),
        "leaky_relu": F.leaky_relu(x, 0.2),
        "gelu": F.gelu(x),
        "gelu_tanh": F.gelu(x, approximate="tanh"),
        "clamp": x.clamp(-1, 1) + x.clamp(min=0.25) + x.clamp(max=-0.25),
        "where": torch.where(x > 0, i, p),
        "cast": (x > 0).float() * y,
        "full": torch.full((3, 4), 1.5) * x + torch.full_like(x, 2),
        "arange": torch.arange(2, 14, 3) * i,
    }


def portable_elements(_: nn.Module, *inputs: Tensor) -> Results:
    x, p, y, i, j, special = inputs
    half = x.half()
    return {
        **call_each("expm1 trunc logit log1p", p * 0.9),
        **call_each("atan2 maximum floor_divide", x, y),
        **call_each("logical_and logical_or logical_xor", x, i > 0),
        "trunc_negative": x.trunc(),
        "logit_eps": torch.logit(x, 0.1),
        "elu": F.elu(x, 0.7) + F.selu(x) + F.celu(x, 2),
        "glu": F.glu(x, 1),
        "rsub": torch.rsub(x, 2, alpha=3),
        "scalar_pow": 2.5**x,
        "int_pow": i**3,
        "shifts": (i << j.abs()) + (i >> 2),
        "floor_of_inexact": torch.div(torch.ones_like(p), p * 0 + 0.1, rounding_mode="floor"),
        "clamp_tensor": x.clamp(y - 1, p),
        "masked_fill": x.masked_fill(i > 0, -torch.inf),
        "bool_arithmetic": (x > 0) + (i > 0) * (p > 0.5),
        "wraps": i.to(torch.uint8) + 250,
        "byte_and_char": i.to(torch.uint8) > i.to(torch.int8),
        "half_scalar": half * 0.1,
        "half_compare": half == half.flatten()[0].float(),
        "to_int": (x * 3).to(torch.int16),
        "nan_maximum": torch.maximum(special, y),
        "int_rounding": i.floor() + i.round() + i.sign() + i.relu(),
        "large_int": torch.full_like(i, 2**53 + 1) + i,
        "real_range": torch.arange(0.5, 1.7, 0.35) + y,
        "silu": F.silu(x) + F.hardswish(x) + F.softplus(x),
    }


def layers(body: object) -> Function:
    norm = nn.BatchNorm2d(4)
    for statistic in *norm.parameters(), *norm.buffers():
        statistic.copy_(torch.rand(statistic.shape) + 0.5)
    members = {
        "conv": nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
        "depthwise": nn.Conv2d(4, 8, 3, padding=1, groups=4, bias=False),
        "conv1d": nn.Conv1d(4, 3, 3, 2, 1),
        "linear": nn.Linear(6, 5),
        "norm": norm,
        "scale": torch.randn(6),
    }
    if body is portable_layers:
        members = {
            "transposed": nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
            "conv3d": nn.Conv3d(1, 2, 2),
            "scale": torch.randn(4),
        }
    return Function(body, **members)


def layer_inputs() -> Inputs:
    return (torch.randn(1, 4, 7, 6),)


def shared_layers(m: nn.Module, x: Tensor) -> Results:
    pooled, places = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
    return {
        "conv": m.conv(x),
        "depthwise": m.depthwise(x),
        "conv1d": m.conv1d(x[:, :, 0]),
        "linear": m.linear(x[0, 0]),
        "products": (x[0] @ x[0].transpose(1, 2))[0] @ x[0, 1],
        "batch_norm": m.norm(x),
        "layer_norm": F.layer_norm(x, [6], m.scale, m.scale * 2) + F.layer_norm(x, [7, 6]),
        "softmax": x.softmax(1),
        "log_softmax": (x * 40).log_softmax(-1),
        "mean": x.mean((-1, 1), keepdim=True) + x.mean(2)[0, 0],
        "max_pool": pooled,
        "max_pool_places": places,
        "avg_pool": F.avg_pool2d(x, 3, 2, 1, True, False),
        "avg_pool_divisor": F.avg_pool2d(x, (2, 3), (2, 1), 0, False, True, 5),
        "pixel_shuffle": F.pixel_shuffle(x, 2),
        "pad": F.pad(x, (1, -2, 0, 3), value=1.5),
        "views": x.permute(-1, 1, 0, 2).reshape(6, -1).unsqueeze(0).expand(2, 2, -1, -1),
        "pieces": torch.cat(x.squeeze(0).split([1, 4, 2], -2)[::-1], 1)[..., -5:5:2],
    }


def portable_layers(m: nn.Module, x: Tensor) -> Results:
    grid = x[:, :2].permute(0, 2, 3, 1) * 0.7
    return {
        "transposed": m.transposed(x),
        "conv3d": m.conv3d(x[None]),
        "addmm": torch.addmm(x[0, 0, 0, :4], x[0, 1], x[0, :, 2].T, beta=0.5, alpha=2),
        "group_norm": F.group_norm(x, 2, m.scale, m.scale + 1),
        "instance_norm": F.instance_norm(x),
        "adaptive_pool": F.adaptive_avg_pool2d(x, (3, 4)),
        "even_adaptive_pool": F.adaptive_avg_pool2d(x, (7, 2)),
        "unbatched_pool": F.max_pool2d(x[0], 2, dilation=2),
        "nearest": F.interpolate(x, scale_factor=1.7),
        "bilinear": F.interpolate(x, (9, 4), mode="bilinear"),
        "bilinear_scaled": F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        "bilinear_corners": F.interpolate(x, (3, 11), mode="bilinear", align_corners=True),
        "bilinear_to_one": F.interpolate(x, (1, 2), mode="bilinear"),
        "antialiased": F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        "grid_sample": F.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
        "reflect": aten.reflection_pad2d(x, (1, 2, 3, 0)),
        "replicate": aten.replication_pad1d(x[0], (2, 1)),
        "pixel_unshuffle": F.pixel_unshuffle(x[:, :, 1:], 2),
        "cdist": aten._cdist_forward(x[0, 0], x[0, 1, :3], 3, None),
        "pdist": F.pdist(x[0, 0]),
    }


def shapes_and_reductions(_: nn.Module, x: Tensor, i: Tensor) -> Results:
    return {
        **call_each("sum mean prod amax amin argmax argmin var", x, 1),
        **call_each("max min prod argmax any", x, suffix="_all"),
        **dict(zip(("max", "max_places"), x.max(2), strict=True)),
        **dict(zip(("min", "min_places"), i.min(0, keepdim=True), strict=True)),
        **dict(zip(("top", "top_places"), x.topk(2, 1, largest=False), strict=True)),
        "var_mean": torch.stack(torch.var_mean(x, (0, 2), correction=0)),
        "count": (x > 0).sum(),
        "any": (i > 3).any(1),
        "cumsum": x.cumsum(-1) + (i > 0).cumsum(0),
        "flip_roll": x.flip(0, 2).roll((1, -2), (1, 2)),
        "repeat": i.repeat(2, 1, 2),
        "triangles": x.tril(-1) + 2 * x.triu(1),
        "diagonal": x.diagonal(1, 2, 1),
        "unfold": x.unfold(1, 2, 1),
        "as_strided": x.as_strided((3, 2), (5, 3), 2),
        "chunks": torch.stack(x.chunk(2, 2), -1) + torch.stack(x.unbind(1)).sum(),
        "empty_part": torch.cat([x.new_zeros(0), i, x[0]]),
        "scalar_axis": x[0, 0, 0].sum(0).unsqueeze(-1),
    }


def undecomposed(_: nn.Module, x: Tensor, i: Tensor) -> Results:
    """Operators that only some exports keep whole."""
    volume, grid = x[None], x.reshape(1, 2, 2, 8, 3) * 0.6
    return {
        **call_each("tril triu", x, 1),
        **dict(zip(("sorted", "places"), x.sort(-1, True), strict=True)),
        "stable": i.sort(dim=1, stable=True)[1],
        "cumprod": x.cumprod(1),
        "floor_divide": torch.floor_divide(x, 0.3),
        "logit": torch.logit(x, 0.1),
        "glu": F.glu(x, 2),
        "linear": F.linear(x, x[0, 0], x[0, 1, 0, :4]),
        "roll": x.roll((1, -2), (1, 3)) + x.roll(5),
        "narrow": x.narrow_copy(3, -4, 2),
        "pieces": torch.stack(x.split(3, 3) + x[..., :3].unsqueeze(0).unbind(0), 1),
        "transposes": aten.t_copy(x[0, 0]) + aten.transpose_copy(x[0, 1], 1, 0),
        "select_scatter": x.select_scatter(x[:, :, 0] * 3, 2, -2),
        "shuffles": F.pixel_shuffle(x, 2).flip(2) + 2 * F.pixel_unshuffle(x, 2).reshape(8, 12),
        "pads": aten.reflection_pad2d(x, (2, -1, 0, 3)) + aten.replication_pad2d(x, (0, 1, 2, 1)),
        "pools": F.avg_pool3d(volume, 2, 2, 1) + F.max_pool3d(volume, 2, 2, 1),
        "adaptive": F.adaptive_avg_pool3d(volume, (3, 2, 4)),
        "fold": F.fold(x.reshape(1, 8, 12), (4, 5), 2),
        "bicubic": F.interpolate(x, (3, 4), mode="bicubic", antialias=True),
        "grid_sample": F.grid_sample(volume, grid, padding_mode="border", align_corners=True),
        "scatter_max": x[0].scatter_reduce(0, i, x[0] * 2, "amax", include_self=False),
        "scatter_mean": x[0].scatter_reduce(2, i, x[0] * 2, "mean"),
    }


WHOLE = "tril triu floor_divide logit glu linear roll narrow_copy stack t_copy select_scatter"
WHOLE += " pixel_shuffle pixel_unshuffle reflection_pad2d replication_pad2d"
PRESERVED = [getattr(aten, name).default for name in WHOLE.split()]
PRESERVED += [aten.split_copy.Tensor, aten.unbind_copy.int, aten.transpose_copy.int]


def index_inputs() -> Inputs:
    rows = torch.tensor([2, -1, 0, 2])
    columns = torch.tensor([[1], [-2]], dtype=torch.int32)
    return torch.randn(3, 4, 5), rows, columns, torch.randint(0, 3, (2, 4, 3))


def assigned(x: Tensor, where: object, values: Tensor) -> Tensor:
    x = x.clone()
    x[where] = values
    return x


def shared_indexing(_: nn.Module, x: Tensor, rows: Tensor, columns: Tensor, i: Tensor) -> Results:
    return {
        "index_select": x.index_select(1, rows.abs()),
        "embedding": F.embedding(i, x[1]),
        "one_index": x[:, rows],
        "adjacent": x[:, rows, columns],
        "apart": x[rows, :, columns],
        "all_axes": x[rows, columns, rows],
        "put": assigned(x, (slice(None), rows[:3]), x[0, 0]),
        "put_apart": assigned(x, (rows[1:3], slice(None), columns), x[0, :2, :4]),
        "slice_scatter": x.slice_scatter(x[:, :, :2] * 2, 2, 1, 5, 2),
    }


def portable_indexing(_: nn.Module, x: Tensor, rows: Tensor, columns: Tensor, i: Tensor) -> Results:
    mask = x > 0.3
    return {
        "padding_row": F.embedding(i, x[1], padding_idx=1),
        "accumulate": x.index_put((rows, columns), x[0, 0], accumulate=True),
        "gather": x.gather(0, i),
        "scatter": x.scatter(2, i[:, :, :1], x),
        "scatter_value": x.scatter(1, i, 2.5),
        "scatter_add": x.scatter_add(0, i, x),
        "select_scatter": x.select_scatter(x[:, 0] * 3, 1, -2),
        "masked_scatter": x.masked_scatter(mask, x * 2),
        "put_masked": assigned(x, mask[:, :, 0], x[0, 0]),
        "mask": x[mask[:, :, 0]],
        "masked_select": x.masked_select(mask[0]),
        "nonzero": mask.nonzero(),
        "repeat_interleave": torch.repeat_interleave(rows.abs(), output_size=5),
    }
