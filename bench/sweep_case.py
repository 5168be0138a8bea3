"""One case of the sweep: an ONNX model with seeded shapes, and the same function in PyTorch."""

import importlib
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import built  # noqa: F401
import numpy as np
from onnx import helper

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))

from support import Net

PERIOD = 250_007  # a prime, so that rows of repeated data still differ
CPU_SHARE = 16  # a CPU gets this fraction of a GPU's batch
SPREAD = 0.3  # a seed moves each size by up to this power of two


class Lazy:
    """A module that is imported when first used, since a sweep of the CPU needs no PyTorch."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


torch, F, vision = Lazy("torch"), Lazy("torch.nn.functional"), Lazy("torchvision.ops")

# The names of the model's outputs, and a function of its inputs and weights in the order made.
Definition = tuple[str | list[str], Callable[..., Any]]


class Case(Net):
    """`size` is "small", "large" or "tenth", which is "large" with a tenth of its growing axis."""

    def __init__(
        self, define: Callable[["Case"], Definition], name: str, size: str, seed: int, is_gpu: bool
    ) -> None:
        super().__init__(opset=21)
        self.name, self.size, self.is_gpu = name, size, is_gpu
        key = [seed, zlib.crc32(name.encode()), size == "small"]
        self.shapes, self.rng = np.random.default_rng(key), np.random.default_rng([*key, 1])
        self.dtype: Any = np.float16 if is_gpu else np.float32
        self.operands: list[np.ndarray] = []
        self.flops = 0  # of matmuls and windows; other operators are bound by memory
        self.unread_bytes = 0  # of the operands, such as the rows that a lookup passes over
        self.is_capturable = True  # false if PyTorch must wait for the GPU to learn a shape
        outputs, self.in_torch = define(self)
        self.outputs = [outputs] if isinstance(outputs, str) else outputs

    # ---- Sizes ----

    def n(self, small: int, large: int, step: int = 1) -> int:
        typical = small if self.size == "small" else large
        return max(1, round(typical * 2 ** self.shapes.uniform(-SPREAD, SPREAD) / step)) * step

    def growing(self, small: int, large: int, step: int = 1) -> int:
        """The size whose growth could make a wrong algorithm slow."""
        size = self.n(small, large, step)
        return max(1, size // step // 10) * step if self.size == "tenth" else size

    def batch(self, on_gpu: int, small: int = 1) -> int:
        size = self.n(small, on_gpu if self.is_gpu else max(1, on_gpu // CPU_SHARE))
        return small if self.size == "small" else size

    def one_of(self, *options: Any) -> Any:
        return options[self.shapes.integers(len(options))]

    def image(self, channels: int, side: int, batch: int = 16) -> tuple[int, int, int, int]:
        """N, C, H and W, of which a small case has half the channels and half of each side."""
        height, width = self.growing(side // 2, side, 2), self.n(side // 2, side, 2)
        return self.batch(batch), self.n(channels // 2, channels, 16), height, width

    def rows(self, width: int, step: int = 64) -> tuple[int, int]:
        """A matrix of about 100,000 elements if small, and otherwise 16 million on a GPU."""
        small = max(1, 100_000 // width)
        return self.batch(2**24 // width, small), self.growing(width, width, step)

    # ---- Operands ----

    def in_float32(self) -> None:
        """For operators that models do not run in float16."""
        self.dtype = np.float32

    def normal(self, *shape: int, scale: float = 1) -> np.ndarray:
        """Repeating some values is far quicker than drawing them all."""
        values = self.rng.standard_normal(min(PERIOD, int(np.prod(shape))), np.float32) * scale
        return np.resize(values.astype(self.dtype), shape)

    def distinct(self, rows: int, length: int) -> np.ndarray:
        """Rows with no ties, whose order PyTorch would leave open."""
        row = np.sinh(self.rng.permutation(length) * (4 / length) - 2).astype(np.float32)
        return np.stack([np.roll(row, 7 * index) for index in range(rows)])

    def given(self, array: np.ndarray) -> str:
        self.operands.append(array)
        return str(self.input(array))

    def weight(self, array: np.ndarray) -> np.ndarray:
        self.operands.append(array)
        return array

    def x(self, *shape: int, scale: float = 1) -> str:
        return self.given(self.normal(*shape, scale=scale))

    def w(self, *shape: int, scale: float = 1) -> np.ndarray:
        return self.weight(self.normal(*shape, scale=scale))

    def indices(self, below: int, *shape: int) -> str:
        return self.given(self.rng.integers(0, below, shape))

    def serialized(self) -> bytes:
        results = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, self.name, self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())
