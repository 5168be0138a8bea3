"""Times large float16 matmuls and attention on an NVIDIA GPU, beside PyTorch in a CUDA graph.

PyTorch calls cuBLAS and its own scaled_dot_product_attention. Tensors stay on the device, and each
time runs from one submission to the end of its wait.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import built  # noqa: F401
import ingot
import numpy as np
import torch
from command import TOLERANCE, relative_error
from comparison import Row, print_rows
from onnx import NodeProto, TensorProto, helper, numpy_helper
from peers import captured, median_ms

# M, N and K: a square, then the layers of BERT-base and of ViT-B/16 at batch 32.
MATMULS = [(4096, 4096, 4096)] + [
    (m, n, k) for m in (4096, 6304) for n, k in ((2304, 768), (768, 768), (3072, 768), (768, 3072))
]
ATTENTION = (1, 16, 4096, 128)


class Case(NamedTuple):
    name: str
    node: NodeProto
    inputs: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]
    peer: Callable[..., torch.Tensor]


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32).astype(np.float16)

    for m, n, k in MATMULS:
        node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
        linear = torch.nn.functional.linear
        yield Case(f"matmul {m}x{n}x{k}", node, {"x": normal(m, k)}, {"w": normal(n, k)}, linear)
    operands = {name: normal(*ATTENTION) for name in "qkv"}
    for name, is_causal in ("attention", False), ("causal attention", True):
        node = helper.make_node("Attention", list(operands), ["y"], is_causal=int(is_causal))
        attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal)
        yield Case(name, node, operands, {}, attend)


def time_ingot(case: Case, device: ingot.Device, runs: int) -> tuple[float, np.ndarray]:
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT16, x.shape)
        for name, x in case.inputs.items()
    ]
    weights = [numpy_helper.from_array(x, name) for name, x in case.weights.items()]
    outputs = [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph([case.node], "case", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    runner = ingot.load(model.SerializeToString(), device, precision="f16").runner()
    result = runner.run(case.inputs)[0]
    return median_ms(lambda: runner.run(outputs=()), runs), result


def time_torch(case: Case, runs: int) -> tuple[float, np.ndarray]:
    operands = [torch.from_numpy(x).cuda() for x in (case.inputs | case.weights).values()]
    replay = captured(lambda: case.peer(*operands))
    return median_ms(replay, runs), replay().float().cpu().numpy()


def compare(case: Case, device: ingot.Device, runs: int) -> Row:
    ms, result = time_ingot(case, device, runs)
    peer_ms, expected = time_torch(case, runs)
    error = relative_error(result.astype(np.float32), expected)
    return Row(case.name, ms, peer_ms, error <= TOLERANCE["f16"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limits", choices=["cuda-sm75", "cuda-sm80"], help="an older profile")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    device = ingot.Device("cuda", cache=False, limits=options.limits)
    return print_rows(device.info.name, (compare(case, device, options.runs) for case in cases()))


if __name__ == "__main__":
    sys.exit(main())
