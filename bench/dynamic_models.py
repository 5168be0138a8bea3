"""Models with dynamic shapes, and seeded calls for them. All but Piper have random weights."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import decoders
import models
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

Feeds = dict[str, np.ndarray]
PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


class MaskedEncoder(models.TextModel):
    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (self.model(*inputs).last_hidden_state,)


def trace(module: Any, sample: Any, path: Path, axes: dict[str, dict[int, str]]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), sample, path, input_names=list(axes), dynamic_axes=axes, dynamo=False
        )


def export_encoder(name: str, path: Path) -> None:
    ids = models.sample_input(name, 2)
    mask = torch.ones_like(ids)
    mask[0, -1] = 0  # or the mask would be left out
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
    trace(MaskedEncoder(models.build(name).model), (ids, mask), path, axes)


def export_detector(_: str, path: Path) -> None:
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    sizes = {"min_size": 160, "max_size": 256, "rpn_pre_nms_top_n_test": 100}
    model = FasterRCNN(backbone, 3, rpn_post_nms_top_n_test=50, box_score_thresh=0.2, **sizes)
    trace(model, ([torch.rand(3, 200, 300)],), path, {"picture": {1: "height", 2: "width"}})


def export_decoder(_: str, path: Path) -> None:
    decoders.export(decoders.smollm2_shape(layers=4), path, "script")


def export_piper(_: str, path: Path) -> None:
    path.symlink_to(hf_hub_download("rhasspy/piper-voices", PIPER))


def encoder_call(rng: np.random.Generator) -> Feeds:
    shape = rng.integers(1, 17), rng.integers(8, 513)
    mask = np.arange(shape[1]) < rng.integers(shape[1] // 2, shape[1] + 1, (shape[0], 1))
    mask[0] = True
    return {"input_ids": rng.integers(1000, 20000, shape), "attention_mask": mask.astype(np.int64)}


def detector_call(rng: np.random.Generator) -> Feeds:
    return {"picture": rng.random((3, *rng.integers(260, 1000, 2)), np.float32)}


def piper_call(rng: np.random.Generator) -> Feeds:
    """Random phonemes with a pad between them, and no noise, so that runs can be compared."""
    ids = np.zeros((1, 2 * rng.integers(10, 100) + 1), np.int64)
    ids[0, 1::2] = rng.integers(14, 39, ids.size // 2)
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def prompt_call(rng: np.random.Generator) -> Feeds:
    ids = rng.integers(1000, 20000, (1, rng.integers(8, 513)))
    positions = np.arange(ids.size)[None]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}


MODELS: dict[str, tuple[Callable[[str, Path], None], Callable[[np.random.Generator], Feeds]]] = {
    "bert_base": (export_encoder, encoder_call),
    "minilm_l6": (export_encoder, encoder_call),
    "detector": (export_detector, detector_call),
    "piper": (export_piper, piper_call),
    "decoder": (export_decoder, prompt_call),
}


def find(name: str, folder: Path) -> Path:
    path = folder / f"{name}.dynamic.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            MODELS[name][0](name, path)
    return path


def calls(name: str, count: int, seed: int) -> Iterator[Feeds]:
    rng = np.random.default_rng(seed)
    return (MODELS[name][1](rng) for _ in range(count))
