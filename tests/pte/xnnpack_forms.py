"""The forms in which people export for XNNPACK: each way to quantise, and ExecuTorch's own exporter
of language models."""

import dataclasses
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from exporting import Case, Exported, capture
from families import Inputs
from torch import Tensor, nn
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

QUANTIZER_OPTIONS: dict[str, dict[str, Any]] = {
    "int8": {"is_per_channel": True},
    "int8_per_tensor": {},
    "dynamic8": {"is_per_channel": True, "is_dynamic": True},
    "dynamic4": {"is_per_channel": True, "is_dynamic": True, "weight_qmin": -8, "weight_qmax": 7},
}


def cast(inputs: Inputs, dtype: torch.dtype) -> Inputs:
    return tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)


def in_form(form: str, module: nn.Module, runs: Sequence[Inputs], **options: Any) -> Case:
    """`form` is "float", "fp16", "blocked4", or one of the quantiser's."""
    case = Case(module.eval(), runs, "xnnpack", **options)
    if form == "fp16":
        case.module, case.runs = module.half(), [cast(x, torch.float16) for x in runs]
    elif form == "blocked4":
        quantize_(module, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    elif form != "float":
        quantizer = XNNPACKQuantizer()
        quantizer.set_global(get_symmetric_quantization_config(**QUANTIZER_OPTIONS[form]))
        observed = prepare_pt2e(capture(case, module).module(), quantizer)
        for inputs in runs:
            observed(*inputs)
        case = dataclasses.replace(case, module=convert_pt2e(observed))
    return case


def random_checkpoint(parameters: dict[str, Any]) -> dict[str, Tensor]:
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs

    weights = dict(construct_transformer(ModelArgs(**parameters)).named_parameters())
    return {
        name: torch.randn_like(x) / x.shape[-1] ** 0.5 + (x.dim() == 1)
        for name, x in weights.items()
    }


def language_model(parameters: dict[str, Any], lengths: Sequence[int], settings: str) -> Exported:
    """A Llama with a KV cache, which is given this many tokens in each run. The settings are as on
    export_llm's command line."""
    from executorch.examples.models.llama.export_llama_lib import export_llama
    from executorch.extension.llm.export.config.llm_config import LlmConfig
    from omegaconf import OmegaConf

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "params.json").write_text(json.dumps(parameters))
        torch.save(random_checkpoint(parameters), folder / "weights.pth")
        runs = [
            (torch.randint(parameters["vocab_size"], (1, n)), torch.tensor([sum(lengths[:step])]))
            for step, n in enumerate(lengths)
        ]
        settings = f"""base.params={folder}/params.json base.checkpoint={folder}/weights.pth
            export.output_name={folder}/model.pte model.use_kv_cache=True
            backend.xnnpack.enabled=True backend.xnnpack.extended_ops=True {settings}"""
        config = OmegaConf.merge(LlmConfig, OmegaConf.from_dotlist(settings.split()))
        return Exported(Path(export_llama(OmegaConf.to_object(config))).read_bytes(), runs)
