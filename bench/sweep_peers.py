"""What a case of the sweep is checked and timed against."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from peers import captured, pinned_session
from sweep_case import Case, torch

Timer = Callable[[Callable[[], object]], float]


class OnnxRuntime:
    def __init__(self, model: bytes, feeds: dict[str, np.ndarray], threads: int) -> None:
        self.model, self.feeds, self.threads = model, feeds, threads
        with pinned_session(model, 1) as session:  # with more threads, its ScatterND loses sums
            self.outputs = session.run(None, feeds)

    def expected(self) -> list[np.ndarray]:
        return list(self.outputs)

    def time(self, timer: Timer) -> float:
        """With bound tensors, it copies nothing."""
        with pinned_session(self.model, self.threads) as session:
            binding = session.io_binding()
            for name, array in self.feeds.items():
                binding.bind_cpu_input(name, array)
            for output in session.get_outputs():
                binding.bind_output(output.name)
            return timer(partial(session.run_with_iobinding, binding))


class PyTorch:
    """On the CPU where there is no CUDA, which serves only to check a GPU's outputs."""

    def __init__(self, case: Case) -> None:
        self.case, self.device = case, "cuda" if torch.cuda.is_available() else "cpu"
        self.operands = [torch.from_numpy(x).to(self.device) for x in case.operands]
        torch.set_grad_enabled(False)

    def expected(self) -> list[np.ndarray]:
        widened = [x.float() if x.is_floating_point() else x for x in self.operands]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            result = self.case.in_torch(*widened)
        return [x.cpu().numpy() for x in (result if isinstance(result, tuple) else [result])]

    def time(self, timer: Timer) -> float:
        torch.backends.cudnn.benchmark = True
        step: Any = partial(self.case.in_torch, *self.operands)
        if self.device == "cpu":
            return timer(step)
        if self.case.is_capturable:
            return timer(captured(step))
        return timer(lambda: (step(), torch.cuda.synchronize()))


Peer = OnnxRuntime | PyTorch


def peer_for(case: Case, model: bytes, threads: int) -> Peer | None:
    """None if this version of ONNX Runtime lacks the operator."""
    if case.is_gpu:
        return PyTorch(case)
    try:
        return OnnxRuntime(model, case.feeds, threads)
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
        print(f"{case.name} is not checked: {error}", file=sys.stderr)
        return None
