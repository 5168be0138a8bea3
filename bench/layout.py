"""The benchmark's models and where their files go. Quick to import: it needs no PyTorch."""

import dataclasses
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Signature:
    input: str
    outputs: tuple[str, ...]


CLASSIFIER = Signature("image", ("logits",))
ENCODER = Signature("input_ids", ("last_hidden_state", "pooler_output"))
MODELS = {
    "mobilenet_v2": CLASSIFIER,
    "minilm_l6": ENCODER,
    "resnet50": CLASSIFIER,
    "vit_b_16": CLASSIFIER,
    "bert_base": ENCODER,
    "gpt2": Signature("input_ids", ("logits",)),
    "efficientnet_b0": CLASSIFIER,
    "convnext_tiny": CLASSIFIER,
    "whisper_tiny_encoder": Signature("input_features", ("last_hidden_state",)),
    "squeezenet1_1": CLASSIFIER,
    "shufflenet_v2_x1_0": CLASSIFIER,
    "densenet121": CLASSIFIER,
    "regnet_y_800mf": CLASSIFIER,
    "googlenet": CLASSIFIER,
    "vgg11": CLASSIFIER,
}
MAIN_MODELS = list(MODELS)[:6]
EXPORTERS = ("dynamo", "script")


@dataclasses.dataclass(frozen=True)
class Export:
    """One model as one exporter writes it, with an input and PyTorch's outputs beside it."""

    folder: Path
    name: str
    exporter: str
    batch: int = 1

    def path(self, suffix: str) -> Path:
        batch = f".batch{self.batch}" if self.batch > 1 else ""
        return self.folder / f"{self.name}{batch}.{self.exporter}.{suffix}"

    @property
    def model(self) -> Path:
        return self.path("onnx")

    @property
    def input(self) -> Path:
        return self.path("input.npy")

    @property
    def expected(self) -> dict[str, Path]:
        return {output: self.path(f"{output}.npy") for output in MODELS[self.name].outputs}

    def exists(self) -> bool:
        """The outputs are written last, so an interrupted export does not count."""
        return all(path.exists() for path in self.expected.values())
