"""What the portable GPU peers share: their settings, and the job that each process is given."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from command import CommandError
from workloads import Network

# Each setting runs in a process of its own, and the fastest counts. A later group is tried only
# when nothing in the earlier ones meets the tolerance.
SETTINGS = {
    "ncnn": [
        ["fp16 arithmetic", "fp16 arithmetic, no Winograd", "fp16 storage"],
        ["fp16 storage, no Winograd", "fp32"],
    ],
    "webgpu": [
        ["fp16, captured", "fp16, captured, NCHW", "fp16, bound"],
        ["fp16, with copies", "fp32, captured", "fp32, captured, NCHW", "fp32, with copies"],
    ],
    "iree": [["fp16"]],
}
CONVOLUTION_SETTINGS = ("Winograd", "NCHW")


@dataclasses.dataclass(frozen=True)
class Job:
    peer: str
    export: Network
    folder: Path  # for the peer's own files
    device_id: str
    device_name: str
    is_gpu: bool
    setting: str = ""  # none for the conversion

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)

    @staticmethod
    def from_json(text: str) -> "Job":
        fields = json.loads(text)
        export = Network(**fields["export"] | {"folder": Path(fields["export"]["folder"])})
        return Job(**fields | {"export": export, "folder": Path(fields["folder"])})

    @property
    def simplified_model(self) -> Path:
        return self.folder / ("fp32.onnx" if self.setting.startswith("fp32") else "fp16.onnx")

    def find_device(self, names: list[str]) -> int:
        for index, name in enumerate(names):
            if name.startswith(self.device_name):  # IREE adds the driver's name
                return index
        raise CommandError(f"it finds {names or 'no device'}, and not {self.device_name}")


@dataclasses.dataclass(frozen=True)
class Loaded:
    step: Callable[[], object]  # one run, to its completion
    outputs: Callable[[], list[np.ndarray]]  # of the last step
    counts_copies: bool  # whether a step uploads the input and downloads the outputs
    on_host: Counter[str]  # the operators that the peer runs on the CPU


def drop_nan_guards(graph: onnx.GraphProto) -> None:
    """PyTorch follows attention's softmax with Where(IsNaN(p), 0, p), for rows that are all masked.

    The benchmark has no such rows, and a peer that lacks IsNaN would visit the CPU in every layer.
    """
    tests = {node.output[0] for node in graph.node if node.op_type == "IsNaN"}
    guarded = {n.output[0]: n.input[2] for n in graph.node if tests & set(n.input[:1])}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        node.input[:] = [guarded.get(name, name) for name in node.input]
        if node.output[0] in tests or node.output[0] in guarded:
            del graph.node[index]


def write_simplified_models(job: Job) -> None:
    """The export in float32 and in float16. Inputs and outputs keep their types, as in Ingot."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load(job.export.model)
    drop_nan_guards(model.graph)
    onnx.save(model, job.folder / "fp32.onnx")
    half = convert_float_to_float16(
        model, keep_io_types=True, disable_shape_infer=bool(model.graph.value_info)
    )
    OnnxModel.graph_topological_sort(half.graph)  # the casts were added at the end
    onnx.save(half, job.folder / "fp16.onnx")
