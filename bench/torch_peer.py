"""Times one model in PyTorch, in float16 on CUDA: torch_peer.py NAME BATCH MODE...

It prints a line when it is ready, reads a number of runs, and prints each mode's median in JSON.
"""

import contextlib
import json
import sys
import traceback
from collections.abc import Callable
from typing import Any

import models
import numpy as np
import torch
from command import relative_error
from peers import TORCH_PEERS, median_ms

Step = Callable[[], Any]
# Of float16 against float32. PyTorch rounds after every operator, so it gets more room than Ingot.
MAX_ERROR = 5e-2


def first_output(result: Any) -> np.ndarray:
    return np.asarray((result[0] if isinstance(result, tuple) else result).float().cpu())


def load(name: str, batch: int) -> tuple[Callable[[torch.Tensor], Any], torch.Tensor, np.ndarray]:
    """The model and its input in float16, and its answer in float32."""
    if name.startswith("product_"):
        size = int(name.removeprefix("product_"))
        a, b = torch.rand(2, size, size, device="cuda").half() * 2 - 1
        return lambda x: x @ b.T, a, first_output(a.float() @ b.T.float())
    model, sample = models.build(name).cuda(), models.sample_input(name, batch).cuda()
    expected = first_output(model(sample))
    if sample.is_floating_point():
        sample = sample.half()
    if sample.ndim == 4:
        sample = sample.to(memory_format=torch.channels_last)
    return model.half().to(memory_format=torch.channels_last), sample, expected


def captured(step: Step) -> Step:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def prepare(
    mode: str, model: Callable[[torch.Tensor], Any], sample: torch.Tensor, expected: np.ndarray
) -> Step:
    function = torch.compile(model, mode="reduce-overhead") if mode == "compile" else model
    step = captured(lambda: function(sample)) if mode == "graph" else lambda: function(sample)

    def step_and_wait() -> None:
        step()
        torch.cuda.synchronize()

    for _ in range(3):  # torch.compile records its graphs in the first calls
        step_and_wait()
    if not (error := relative_error(first_output(step()), expected)) <= MAX_ERROR:
        raise ArithmeticError(f"the error of {mode} is {error:.2e}")
    return step_and_wait


@torch.no_grad()
def main() -> None:
    name, batch, *modes = sys.argv[1:]
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    steps = {}
    with contextlib.redirect_stdout(sys.stderr):
        model, sample, expected = load(name, int(batch))
        for mode in sorted(modes, key=TORCH_PEERS.index):
            try:
                steps[mode] = prepare(mode, model, sample, expected)
            except Exception:  # the other modes are still worth timing
                traceback.print_exc()
    print(json.dumps({"modes": list(steps)}), flush=True)
    runs = int(input())
    print(json.dumps({mode: median_ms(step, runs) for mode, step in steps.items()}), flush=True)


if __name__ == "__main__":
    main()
