"""A published encoder at many shapes, against ONNX Runtime."""

import numpy as np
from huggingface_hub import hf_hub_download
from support import assert_agrees, reference


def test_minilm_at_200_shapes_takes_few_plans(device, f16):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rng, runner = np.random.default_rng(0), device.runner(path, f16)
    checked = [(2, 9), (1, 14), (3, 1), (3, 11)]
    others = np.transpose(np.unravel_index(rng.choice(8 * 256, 196, replace=False), (8, 256))) + 1
    for shape in [*checked, *map(tuple, others)]:
        ids = rng.integers(1000, 20000, shape)
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        plans = runner.plan(feeds).plans
        if shape in checked:
            assert_agrees(runner.run()[0], reference(path, feeds)[0], f16)
    assert plans <= 24
