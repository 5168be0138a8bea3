"""Exports the benchmark's models by each route, with the right answers. A route is "portable",
"mps", "mps_fp16", or "xnnpack_" and a form of xnnpack_forms.py. The model "llama" is a small one
from ExecuTorch's own exporter, which has only routes of that last kind.

PYTHONPATH=bench python tests/pte/export_models.py FOLDER MODEL.ROUTE...
"""

import sys
from functools import partial
from pathlib import Path

import models
from exporting import Case, Exported, write_each
from xnnpack_forms import in_form, language_model

LLAMA = {"dim": 256, "n_heads": 8, "n_kv_heads": 2, "n_layers": 2, "vocab_size": 2048}
LLAMA_SETTINGS = {
    "float": "",
    "fused": "model.use_sdpa_with_kv_cache=True",
    "fp16": "model.dtype_override=fp16",
    "dynamic8": "quantization.pt2e_quantize=xnnpack_dynamic",
    "dynamic4": "quantization.pt2e_quantize=xnnpack_dynamic_qc4",
    "blocked4": """quantization.qmode=8da4w quantization.group_size=32
        quantization.embedding_quantize=4,32 model.use_sdpa_with_kv_cache=True
        model.quantize_kv_cache=True""",
}


def model_case(name: str, route: str) -> Case | Exported:
    form = route.removeprefix("xnnpack_")
    if name == "llama":
        return language_model(LLAMA, [24, 1, 1, 1, 1], LLAMA_SETTINGS[form])
    module, runs = models.build(name), [(models.sample_input(name, 1),)]
    if form == route:
        return Case(module, runs, route)
    case = in_form(form, module, runs)
    case.reference = case.module
    return case


if __name__ == "__main__":
    cases = {name: partial(model_case, *name.split(".")) for name in sys.argv[2:]}
    sys.exit(not write_each(cases, [], Path(sys.argv[1])))
