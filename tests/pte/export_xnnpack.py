"""Writes the small programs in files/ that are lowered for XNNPACK, each with the answers of
ExecuTorch's own runtime. Names that end in _1_4 are for the release in requirements.txt, and the
others for that in requirements-current.txt.

python tests/pte/export_xnnpack.py [NAME...]
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401
import torch
from exporting import Case, write_each
from families import Function
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F
from xnnpack_forms import in_form, language_model

Results = tuple[Tensor, ...]


def elements(form: str = "float") -> Case:
    def body(_: nn.Module, x: Tensor, y: Tensor, number: Tensor) -> Results:
        size = x.abs() + 0.5
        return (
            *(x + y, x - y, x * y, x / y, x.minimum(y), x.maximum(y), (x + y * 2).relu()),
            *(x.sigmoid(), x.tanh(), x.exp(), x.sin(), x.cos(), x.floor(), x.ceil(), -x, x**2),
            *(size.sqrt(), size.rsqrt(), size.log(), x.clamp(-0.3, 0.6), x.clamp(max=0.1)),
            *(F.hardswish(x * 3), F.leaky_relu(x, 0.2), F.elu(x, 0.7), F.gelu(x), x.softmax(-1)),
            *(F.gelu(x, approximate="tanh"), x.clone() * number, number * 2 + number),
        )

    return in_form(
        form, Function(body), [(torch.randn(2, 3, 4), torch.randn(3, 1), torch.rand(()))]
    )


def layers(form: str = "float") -> Case:
    def body(m: nn.Module, x: Tensor, rows: Tensor) -> Results:
        parts = x, x * 2, -x, x + 1, x.abs()
        return (
            *(m.conv(x).relu(), m.grouped(x), m.depthwise(x), m.transposed(x), m.line(rows)),
            *(m.prelu(x), m.linear(rows), torch.addmm(m.bias, rows[0], m.matrix)),
            torch.bmm(rows, rows.transpose(1, 2)),
            F.max_pool2d(x, (3, 2), 2, (1, 0), ceil_mode=True),
            F.max_pool2d(x, 2, 1, dilation=(2, 1)),
            F.avg_pool2d(x, (3, 2), (1, 2), 1, count_include_pad=False),
            x.mean((2, 3), keepdim=True),
            F.interpolate(x, (7, 4), mode="bilinear"),
            F.interpolate(x, (3, 9), mode="bilinear", align_corners=True),
            F.pad(x, (1, 2, 0, 1), value=0.5),
            x[:, 1:3, :, -2:].permute(3, 0, 2, 1).reshape(-1, 5),
            *(torch.cat(parts[:count], count % 4)[..., :2] for count in (2, 3, 4, 5)),
        )

    module = Function(
        body,
        conv=nn.Conv2d(4, 3, (3, 2), (2, 1), (1, 0), (1, 2)),
        grouped=nn.Conv2d(4, 6, 2, groups=2, bias=False),
        depthwise=nn.Conv2d(4, 8, (2, 3), padding=(0, 1), groups=4),
        transposed=nn.ConvTranspose2d(4, 6, (3, 2), 2, (1, 0), groups=2),
        line=nn.Conv1d(3, 2, 3, padding=1),
        prelu=nn.PReLU(4),
        linear=nn.Linear(5, 3),
    )
    module.prelu.weight.uniform_(-1, 1)
    module.bias, module.matrix = nn.Parameter(torch.randn(2)), nn.Parameter(torch.randn(5, 2))
    return in_form(form, module, [(torch.randn(1, 4, 5, 7), torch.randn(2, 3, 5))])


class Block(nn.Module):
    """As in MobileNetV2, with a head."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 4, 3, padding=1)
        self.depthwise = nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.up = nn.ConvTranspose2d(8, 2, 2, 2)
        self.head = nn.Linear(8, 5)

    def forward(self, x: Tensor) -> Results:
        x = F.relu6(self.first(x))
        x = F.max_pool2d(torch.cat([x + self.depthwise(x), x * x], 1), 2)
        return self.up(x), self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


def network(form: str, **options: Any) -> Case:
    """The mean is over an odd number of elements, so no rounding of it is a tie."""
    return in_form(form, Block(), [(torch.randn(2, 3, 6, 10),)], **options)


def channels_last() -> Case:
    x = torch.randn(2, 3, 6, 8).to(memory_format=torch.channels_last)
    module = Function(lambda m, x: (m.conv(x).relu(), x * 2), conv=nn.Conv2d(3, 4, 3))
    return in_form("float", module, [(x,)])


def dynamic_shapes() -> Case:
    shapes = ({0: Dim("batch", max=3), 3: 2 * Dim("half", min=2, max=6)},)
    runs = [(torch.randn(batch, 3, 4, width),) for batch, width in ((2, 6), (3, 12), (1, 4))]
    return in_form("float", Block(), runs, dynamic=shapes)


def attention() -> Case:
    """Two layers, and a mask that hides every key from one query."""

    def body(_: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
        y = F.scaled_dot_product_attention(x, x, x, mask)
        return F.scaled_dot_product_attention(y, x, x, mask)

    runs = [(torch.randn(1, 2, 16, 8), torch.ones(16, 16).tril(-1).bool())]
    return in_form("float", Function(body), runs)


def linear(form: str, width: int) -> Case:
    """The rows differ in size and in sign. One is zero, and one is below PyTorch's least scale.
    The width must be even: for 4-bit weights the runtime's answers are wrong where it is odd."""
    sizes = torch.tensor([1, 30, 0, 1e-7, 0.1])[:, None]
    runs = [(torch.randn(2, rows, width) * sizes[:rows],) for rows in (5, 2)]
    runs[0][0][0, 1].abs_()
    module = Function(
        lambda m, x: (m.plain(x), m.biased(x).relu()),
        plain=nn.Linear(width, 16, bias=False),
        biased=nn.Linear(width, 7),
    )
    return in_form(form, module, runs, dynamic=({1: Dim("rows", max=8)},))


def dynamic_convolution() -> Case:
    x = torch.randn(2, 3, 5, 6) * torch.tensor([1, 20]).view(2, 1, 1, 1)
    return in_form("dynamic8", nn.Sequential(nn.Conv2d(3, 4, 3, padding=1)), [(x,)])


def newer_operators() -> Case:
    """Those that run beside the delegate, and that no file of export_files.py has."""

    def body(m: nn.Module, x: Tensor, y: Tensor) -> Results:
        llama, whole = torch.ops.llama, x.round()
        q, k, v = (y[..., i : i + 4].contiguous() for i in (0, 4, 8))
        k, v, gates = k[:, :2] / 3, v[:, :2, :, :3].contiguous(), y[:, :2, :, 12:16].sigmoid()
        return (
            *whole.cummin(1),
            torch.bucketize(whole, m.edges),
            torch.bucketize(whole, m.edges, right=True, out_int32=True),
            llama.fast_hadamard_transform(x),
            llama.fast_hadamard_transform(y),
            *llama.gated_delta_rule(q, k, v, gates, gates[..., 0].contiguous(), m.state),
            *llama.gated_delta_rule(q, k, v, gates[..., 1] * 1, gates[..., 0] * 1, m.state),
        )

    module = Function(body, edges=torch.tensor([-1.0, 0, 0, 1.5]), state=torch.randn(1, 2, 4, 3))
    return in_form("float", module, [(torch.randn(3, 16), torch.randn(1, 4, 3, 56))])


def llama(settings: str) -> Callable[[], Any]:
    sizes = {"dim": 32, "hidden_dim": 32, "n_heads": 4, "n_kv_heads": 2, "n_layers": 1}
    settings += " export.max_seq_length=16 export.max_context_length=16"
    return partial(language_model, sizes | {"vocab_size": 24}, [4, 1, 1, 1], settings)


FUSED = "model.use_sdpa_with_kv_cache=True "
BLOCKED = (
    "quantization.qmode=8da4w quantization.group_size=32 quantization.embedding_quantize=4,32 "
)

CASES: dict[str, Callable[[], Any]] = {
    **{case.__name__: case for case in (elements, layers, channels_last, dynamic_shapes)},
    **{case.__name__: case for case in (attention, dynamic_convolution, newer_operators)},
    "fp16_elements": partial(elements, "fp16"),
    "fp16_layers": partial(layers, "fp16"),
    "external": partial(network, "float", config={"external_constants": lambda _: "weights"}),
    "int8": partial(network, "int8"),
    "int8_per_tensor": partial(network, "int8_per_tensor"),
    "dynamic8": partial(linear, "dynamic8", 24),
    "dynamic4": partial(linear, "dynamic4", 34),
    "blocked4": partial(linear, "blocked4", 64),
    "llama": llama(""),
    "llama_blocked4": llama(FUSED + BLOCKED),
    "llama_int8_cache": llama(FUSED + "model.quantize_kv_cache=True"),
    "layers_1_4": layers,
    "llama_blocked4_1_4": llama(FUSED + BLOCKED),
}

if __name__ == "__main__":
    is_old = version("executorch").startswith("1.4")
    cases = {f"xnnpack_{x}": case for x, case in CASES.items() if x.endswith("_1_4") == is_old}
    sys.exit(not write_each(cases, sys.argv[1:], Path(__file__).parent / "files"))
