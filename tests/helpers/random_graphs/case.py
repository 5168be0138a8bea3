"""A graph with its inputs and options: how it is compared, saved and loaded."""

import dataclasses
import json

import checkout  # noqa: F401
import numpy as np
import onnx
from ingot._model import NO_FUSION
from support import TARGETS, assert_agrees, reference_session

from .graph import make_model, names_read

OPTIONS = ["f16", "is_half", "flags", "schedule_rank", "sound"]


@dataclasses.dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: list  # a dictionary for each run
    f16: bool  # the precision that it is compiled with
    is_half: bool  # whether that, or a type in the model, calls for float16's tolerance
    flags: int
    schedule_rank: int
    sound: list  # the names of values that would be fair outputs

    def pruned(self, inputs=(), outputs=None):
        """Without what no output needs. The given inputs stand in for the nodes that made them."""
        graph, cut = self.model.graph, {x.name for x in inputs}
        outputs = graph.output if outputs is None else outputs
        needed, nodes = {x.name for x in outputs}, []
        for node in reversed(graph.node):
            if (needed - cut).intersection(node.output):
                nodes.append(node)
                needed.update(names_read(node))
        inputs = [x for x in [*graph.input, *inputs] if x.name in needed]
        constants = [x for x in graph.initializer if x.name in needed]
        feeds = [{x.name: feeds[x.name] for x in inputs} for feeds in self.feeds]
        model = make_model(nodes[::-1], inputs, outputs, constants)
        return dataclasses.replace(self, model=model, feeds=feeds)

    def expected(self):
        session = reference_session(self.model)
        return [session.run(None, feeds) for feeds in self.feeds]

    def answers(self, target):
        target = dataclasses.replace(target.but(self.flags), schedule_rank=self.schedule_rank)
        runner = target.runner(self.model, self.f16)
        answers = [runner.run(feeds) for feeds in self.feeds]
        for first, again in zip(answers[0], runner.run(self.feeds[0]), strict=True):
            assert first.tobytes() == again.tobytes(), "the same inputs gave other bits"
        return answers

    def assert_agree(self, actual, expected, what):
        for run, pair in enumerate(zip(actual, expected, strict=True)):
            for output, *arrays in zip(self.model.graph.output, *pair, strict=True):
                try:
                    assert_agrees(*arrays, self.is_half)
                except AssertionError as error:
                    kinds = " and ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
                    message = f"{what}: {output.name} in run {run}, {kinds}: {error}"
                    raise AssertionError(message) from None

    def check(self, target):
        """Fused and unfused, against each other, against the CPU, and against ONNX Runtime."""
        expected, fused = self.expected(), self.answers(target)
        self.assert_agree(fused, expected, "fused against ONNX Runtime")
        unfused = self.answers(target.but(NO_FUSION))
        self.assert_agree(unfused, expected, "unfused against ONNX Runtime")
        self.assert_agree(fused, unfused, "fused against unfused")
        if target.device != "cpu":
            self.assert_agree(fused, self.answers(TARGETS["cpu"]), "fused against the CPU")

    def save(self, folder):
        """As files that the command line takes too."""
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model, folder / "model.onnx")
        (folder / "model.txt").write_text(onnx.printer.to_text(self.outline()))
        options = {name: getattr(self, name) for name in OPTIONS} | {"runs": len(self.feeds)}
        (folder / "options.json").write_text(json.dumps(options))
        for run, feeds in enumerate(self.feeds):
            for name, array in feeds.items():
                np.save(folder / f"{name}.{run}.npy", array)

    def outline(self):
        """The graph with small constants spelled out, and only the shapes of the others."""
        graph = onnx.GraphProto()
        graph.CopyFrom(self.model.graph)
        for tensor in graph.initializer:
            array = onnx.numpy_helper.to_array(tensor)
            tensor.ClearField("raw_data")
            if array.size <= 12:
                tensor.CopyFrom(
                    onnx.helper.make_tensor(
                        tensor.name, tensor.data_type, array.shape, array.ravel()
                    )
                )
        return graph

    @classmethod
    def load(cls, folder):
        model = onnx.load(folder / "model.onnx")
        options = json.loads((folder / "options.json").read_text())
        feeds = [
            {x.name: np.load(folder / f"{x.name}.{run}.npy") for x in model.graph.input}
            for run in range(options.pop("runs"))
        ]
        return cls(model, feeds, **options)
