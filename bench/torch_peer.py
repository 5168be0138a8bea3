"""Times one model in one of PyTorch's modes, in float16: torch_peer.py NAME BATCH MODE DEVICE

Every mode is captured in a CUDA graph, which leaves no Python in the timed path. It reports its
error when it is ready, reads a number of runs, and reports their median.
"""

import sys
from collections.abc import Callable
from typing import Any

import models
import numpy as np
import torch
import torch._inductor.config
from command import CommandError, relative_error
from peers import Report, captured, median_ms, run_as_peer

Model = Callable[[torch.Tensor], Any]
# These two leave the capture to us. The other modes' own graphs pay for guards and input copies.
COMPILE_MODES = {"frozen": "default", "autotuned": "max-autotune-no-cudagraphs"}
# Of float16 against float32. PyTorch rounds after every operator, so its margin is wider.
MAX_ERROR = 5e-2


def on_host(result: Any) -> list[np.ndarray]:
    return [x.float().cpu().numpy() for x in (result if isinstance(result, tuple) else (result,))]


def load(name: str, batch: int, device: str) -> tuple[Model, torch.Tensor, list[np.ndarray]]:
    """The model and its input in float16, and its outputs in float32."""
    if name.startswith("matmul_"):
        size = int(name.removeprefix("matmul_"))
        a, b = torch.rand(2, size, size, device=device).half() * 2 - 1
        return lambda x: x @ b.T, a, on_host(a.float() @ b.T.float())
    model, sample = models.build(name).to(device), models.sample_input(name, batch).to(device)
    expected = on_host(model(sample))
    if sample.is_floating_point():
        sample = sample.half()
    if sample.ndim == 4:
        sample = sample.to(memory_format=torch.channels_last)
    return model.half().to(memory_format=torch.channels_last), sample, expected


@torch.no_grad()  # freezing applies only without gradients
def serve(report: Report) -> None:
    name, batch, mode, device = sys.argv[1:]
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    model, sample, expected = load(name, int(batch), device)
    function = torch.compile(model, mode=COMPILE_MODES[mode]) if mode in COMPILE_MODES else model

    def forward() -> Any:
        return function(sample)

    forward()  # compiles
    step = captured(forward) if device == "cuda" else forward
    pairs = zip(on_host(step()), expected, strict=True)
    if not (error := float(np.max([relative_error(*pair) for pair in pairs]))) <= MAX_ERROR:
        raise CommandError(f"the error is {error:.2e}")
    report({"error": error})
    report({"ms": median_ms(step, int(input()))})


if __name__ == "__main__":
    run_as_peer(serve)
