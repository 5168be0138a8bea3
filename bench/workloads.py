"""What the benchmark runs: the exported models, and square matmuls."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import onnx
from command import call, relative_error
from layout import Export
from onnx import helper, numpy_helper

SAMPLED_ENTRIES = 2000


@dataclasses.dataclass(frozen=True)
class Network(Export):
    flops = None

    @property
    def form(self) -> str:
        return self.exporter

    def suits(self, precision: str) -> bool:
        return True

    def write(self, timeout: float, threads: int) -> None:
        """In a process of its own, since an export holds the interpreter for seconds."""
        words = [sys.executable, Path(__file__).with_name("models.py"), self.folder, self.name]
        call([*words, "--exporters", self.exporter, "--batch", self.batch], timeout, threads)

    def error(self, outputs: list[np.ndarray]) -> float:
        pairs = zip(outputs, map(np.load, self.expected.values()), strict=True)
        return float(np.max([relative_error(*pair) for pair in pairs]))


@dataclasses.dataclass(frozen=True)
class Matmul:
    """An input times a weight, both stored in the precision under test."""

    folder: Path
    size: int
    form: str
    batch = 1

    @property
    def name(self) -> str:
        return f"matmul_{self.size}"

    @property
    def flops(self) -> int:
        return 2 * self.size**3

    @property
    def model(self) -> Path:
        return self.folder / f"{self.name}.{self.form}.onnx"

    @property
    def input(self) -> Path:
        return self.model.with_suffix(".input.npy")

    def suits(self, precision: str) -> bool:
        return precision == self.form

    def exists(self) -> bool:
        return self.input.exists()

    def operands(self) -> np.ndarray:
        values = np.random.default_rng(0).random((2, self.size, self.size), np.float32) * 2 - 1
        return values.astype(np.float16 if self.form == "f16" else np.float32)

    def write(self, timeout: float, threads: int) -> None:
        a, b = self.operands()
        kind = helper.np_dtype_to_tensor_dtype(a.dtype)
        source, result = (helper.make_tensor_value_info(name, kind, a.shape) for name in "ac")
        node = helper.make_node("MatMul", ["a", "b"], ["c"])
        weight = numpy_helper.from_array(b, "b")
        graph = helper.make_graph([node], self.name, [source], [result], [weight])
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), self.model)
        np.save(self.input, a)

    def error(self, outputs: list[np.ndarray]) -> float:
        a, b = self.operands()
        rows, columns = np.random.default_rng(1).integers(self.size, size=(2, SAMPLED_ENTRIES))
        expected = (a[rows].astype(np.float64) * b.T[columns]).sum(1)
        return relative_error(outputs[0][rows, columns], expected)


Workload = Network | Matmul
