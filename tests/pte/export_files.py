"""Writes the small programs in files/, each with eager PyTorch's answers.

python tests/pte/export_files.py [NAME...]
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import decoder
import executorch.exir.passes._quant_patterns_and_replacements
import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized  # noqa: F401
import families as ops
import torch
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from exporting import Case, write_each
from families import Function
from torch import Tensor, nn
from torch._higher_order_ops import map as map_over
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.nn import functional as F


def small_network() -> nn.Module:
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)
    return nn.Sequential(*layers)


def one_partition(route: str) -> Case:
    module = nn.Sequential(nn.PixelShuffle(2), small_network())
    shuffle = torch.ops.aten.pixel_shuffle.default
    return Case(module, [(torch.randn(1, 12, 3, 2),)], route, preserved=[shuffle])


def undecomposed() -> Case:
    runs = [(torch.randn(1, 4, 4, 6), torch.randint(0, 4, (2, 4, 3)))]
    return Case(Function(ops.undecomposed), runs, preserved=ops.PRESERVED)


def channels_last() -> Case:
    network = small_network().to(memory_format=torch.channels_last)
    module = Function(lambda m, x: (m.network(x), m.network[0](x)), network=network)
    return Case(module, [(torch.randn(2, 3, 5, 6).to(memory_format=torch.channels_last),)])


def external() -> Case:
    return Case(small_network(), [(torch.randn(1, 3, 5, 6),)], config={"external_constants": True})


def methods() -> Case:
    return Case(
        Function(lambda _, x: x + 1),
        [(torch.randn(3),)],
        other_methods={"negate": Function(lambda _, x: -x)},
        constant_methods={"get_size": 7, "get_table": torch.arange(3.0)},
    )


def dynamic() -> Case:
    def body(m: nn.Module, x: Tensor) -> ops.Results:
        rows, columns = x.shape[1:3]
        return {
            "linear": m.linear(x).reshape(rows * columns, -1),
            "slice": x[:, 1:, : columns // 2 + 1] / rows,
            "range": torch.arange(rows + columns % 3) * 2,
            "rounded": x[:, : math.ceil(rows / 2), : torch.sym_max(columns - 3, rows - 2)],
            "pad": F.pad(x, (0, 0, 0, 9 - columns)) + torch.ones(rows, 1, 1),
        }

    shapes = ({1: Dim("rows", min=3, max=6), 2: Dim.AUTO(min=4, max=8)},)
    runs = [(torch.randn(1, rows, columns, 3),) for rows, columns in ((4, 5), (6, 8), (3, 4))]
    return Case(Function(body, linear=nn.Linear(3, 2)), runs, dynamic=shapes)


def mps_dynamic() -> Case:
    def body(m: nn.Module, x: Tensor) -> ops.Results:
        return {"features": m.conv(x).relu()[:, 1:3].cumsum(1).mean(-1), "last": x[-1:] * 2}

    shapes = ({0: Dim("batch", min=2, max=3), 3: Dim("width", min=4, max=7)},)
    runs = [(torch.randn(3, 2, 4, width),) for width in (5, 7, 4)]
    return Case(Function(body, conv=nn.Conv2d(2, 4, 3)), runs, "mps", shapes)


def mps_mask() -> Case:
    module = Function(lambda _, x, y: (x[y > 0.5] * 2).tanh())
    return Case(module, [(torch.randn(6, 3), torch.rand(6)) for _ in range(3)], "mps")


def positions() -> Case:
    """Places that are read from a tensor. Only the last result's shape depends on them."""

    def body(m: nn.Module, x: Tensor, place: Tensor) -> ops.Results:
        start = place.item()
        torch._check(start >= 0)
        torch._check(start <= 3)
        rows = x[None, :2, None]
        torch.ops.llama.update_cache_with_indices(rows, m.keys, 0, (place + m.steps)[None] % 5)
        mask = x[:2, :1] * torch.arange(5)
        return {
            "slice": x[start : start + 2],
            "select": x[start],
            "put": x.slice_scatter(x[:2] * 2, 0, start, start + 2),
            "attention": torch.ops.llama.custom_sdpa(rows, m.keys, m.keys, 0, mask),
            "prefix": x[: start + 1].sum(0),
        }

    module = Function(body, keys=torch.zeros(1, 5, 1, 4), steps=torch.tensor([3, 0]))
    return Case(module, [(torch.randn(5, 4), torch.tensor(place)) for place in (1, 3, 0)])


def control() -> Case:
    def body(m: nn.Module, x: Tensor) -> ops.Results:
        def inner(x: Tensor) -> Tensor:
            return torch.cond(x.amax() > 5, lambda x: x * m.scale, lambda x: x.sin(), (x,))

        total, running = scan(lambda sum, row: (sum + row, sum * row), m.scale * 2, x)
        return {
            "cond": torch.cond(x.sum() > 0, inner, lambda x: x - m.scale, (x,)) + 1,
            "map": map_over(lambda row, scale: row.cos() * scale, x, m.scale),
            "total": total,
            "running": running,
        }

    runs = [(torch.rand(3, 2) * size,) for size in (1, -1, 50)]
    return Case(Function(body, scale=torch.randn(2)), runs)


def buffers() -> Case:
    def body(m: nn.Module, x: Tensor) -> Tensor:
        before = m.total.view(2, 3) * 2
        m.total.add_(x)
        m.seeded.mul_(2)
        return before + m.total.view(2, 3) + m.seeded

    module = Function(body, total=torch.zeros(6), seeded=torch.tensor([1.0, 2, 3]))
    config = {"passes": [InitializedMutableBufferPass(["seeded"])]}
    runs = [(torch.randn(6),) for _ in range(3)]
    return Case(module, runs, config=config | {"emit_mutable_buffer_names": True})


def quantized() -> Case:
    q, int8 = torch.ops.quantized_decomposed, (-128, 127, torch.int8)

    def body(m: nn.Module, x: Tensor, rows: Tensor) -> ops.Results:
        whole = q.quantize_per_tensor(x, 0.02, 3, -100, 100, torch.int8)
        channels = q.quantize_per_channel(x, m.scales, m.zeros, 0, *int8)
        chosen = q.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8)
        tokens = q.choose_qparams_per_token_asymmetric(x, torch.int8)
        terms = [q.dequantize_per_tensor(whole, *how, *int8) for how in ((0.03, 2), (0.05, -9))]
        by_token = q.quantize_per_token(x, *tokens, *int8)
        return {
            "quantize": whole,
            "dequantize": q.dequantize_per_tensor(whole, 0.02, 3, *int8),
            "channels": q.dequantize_per_channel(channels, m.scales, m.zeros, 0, *int8).float(),
            "chosen": q.quantize_per_tensor.tensor(x, *chosen, 0, 255, torch.uint8),
            "tokens": q.dequantize_per_token(by_token, *tokens, *int8, torch.float32),
            "sum": q.quantize_per_tensor(terms[0] + terms[1], 0.073, 1, *int8),
            "bytes": q.embedding_byte(m.table, m.groups, m.groups * 9, -128, 127, rows),
            "nibbles": q.embedding_4bit(m.packed, m.groups, None, -8, 7, rows),
            "pairs": q.embedding_2bit(m.packed, m.groups, None, -2, 1, rows),
        }

    members = {
        "scales": torch.rand(3).double() / 20 + 0.01,
        "zeros": torch.tensor([1, -5, 0]),
        "table": torch.randint(-128, 127, (5, 8), dtype=torch.int8),
        "packed": torch.randint(0, 255, (5, 4), dtype=torch.uint8),
        "groups": torch.rand(5, 2),
    }
    runs = [(torch.randn(3, 8), torch.tensor([4, 0, 2]))]
    return Case(Function(body, **members), runs, config={"do_quant_fusion_and_const_prop": True})


def attention(route: str, keeps_stale_ids: bool = False) -> Case:
    """Two layers, and a mask that hides every key from one query."""

    def body(_: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
        y = F.scaled_dot_product_attention(x, x, x, mask)
        return F.scaled_dot_product_attention(y, x, x, mask)

    runs = [(torch.randn(1, 2, 16, 8), torch.ones(16, 16).tril(-1).bool())]
    return Case(Function(body), runs, route, keeps_stale_ids=keeps_stale_ids)


def llama(form: str, route: str = "portable", has_prompt: bool = False) -> Case:
    """The answers always come from the form that is plain PyTorch."""
    module, reference = decoder.Decoder(form), decoder.Decoder("aten")
    reference.load_state_dict(module.state_dict())
    shapes = ({1: Dim("tokens", max=8)}, None) if has_prompt else None
    runs = decoder.steps([5] * has_prompt + [1] * 32)
    return Case(module, runs, route, shapes, reference=reference)


def lost(layer: Callable[[], nn.Module]) -> Case:
    return Case(layer(), [(torch.randn(1, 2, 4, 4),)], "mps")


def shared_cases(route: str) -> dict[str, Callable[[], Case]]:
    return {
        f"{route}_elements": lambda: Case(
            Function(ops.shared_elements), [ops.element_inputs()], route
        ),
        f"{route}_layers": lambda: Case(ops.layers(ops.shared_layers), [ops.layer_inputs()], route),
        f"{route}_indexing": lambda: Case(
            Function(ops.shared_indexing), [ops.index_inputs()], route
        ),
        f"{route}_attention": partial(attention, route),
    }


CASES: dict[str, Callable[[], Case]] = {
    **shared_cases("portable"),
    **shared_cases("mps"),
    **shared_cases("mps_fp16"),
    "more_elements": lambda: Case(Function(ops.portable_elements), [ops.element_inputs()]),
    "more_layers": lambda: Case(ops.layers(ops.portable_layers), [ops.layer_inputs()]),
    "more_indexing": lambda: Case(Function(ops.portable_indexing), [ops.index_inputs()]),
    "reductions": lambda: Case(
        Function(ops.shapes_and_reductions), [(torch.randn(2, 3, 4), torch.randint(-2, 5, (3, 4)))]
    ),
    **{case.__name__: case for case in (channels_last, external, methods, dynamic, control)},
    **{case.__name__: case for case in (buffers, quantized, undecomposed, positions)},
    **{case.__name__: case for case in (mps_dynamic, mps_mask)},
    "mps_network": partial(one_partition, "mps"),
    "mps_fp16_network": partial(one_partition, "mps_fp16"),
    "llama_aten": partial(llama, "aten"),
    "llama_mps": partial(llama, "aten", "mps"),
    "llama_custom_sdpa": partial(llama, "custom_sdpa", has_prompt=True),
    "llama_sdpa_with_kv_cache": partial(llama, "sdpa_with_kv_cache"),
    "refused_transposed": partial(lost, lambda: nn.ConvTranspose2d(2, 2, 2, 2)),
    "mps_stale_ids_attention": partial(attention, "mps", keeps_stale_ids=True),
}

if __name__ == "__main__":
    sys.exit(not write_each(CASES, sys.argv[1:], Path(__file__).parent / "files"))
