"""The six benchmark models, as both of PyTorch's exporters write them."""

import models
import numpy as np
import pytest
import torch
from command import relative_error
from layout import EXPORTERS, MAIN_MODELS, Export
from support import FULL, TARGETS, TOLERANCE, assert_agrees, open_device

MAX_DISPATCHES = {"resnet50": 60, "mobilenet_v2": 58, "bert_base": 95}
LARGE = {"vit_b_16", "bert_base", "gpt2"}


@pytest.fixture(params=EXPORTERS)
def export(request, name, folder):
    export = Export(folder, name, request.param)
    if not export.exists():
        models.export(models.build(name), export)
    return export


@pytest.mark.parametrize("name", MAIN_MODELS)
def test_agrees_with_pytorch(export, device, f16):
    is_emulated = device.device != "cpu" and not open_device(device.device).info.is_gpu
    if is_emulated and export.name in LARGE and not FULL:
        pytest.skip("it takes minutes on a software driver; INGOT_FULL=1 runs it")
    outputs = device.run(export.model, [np.load(export.input)], f16)
    for actual, expected in zip(outputs, export.expected.values(), strict=True):
        assert_agrees(actual, np.load(expected), f16)


@pytest.mark.parametrize("name", MAX_DISPATCHES)
def test_dispatches(export, f16):
    plan = TARGETS["vulkan"].runner(export.model, f16).plan([np.load(export.input)])
    assert plan.dispatches - plan.split_sums <= MAX_DISPATCHES[export.name]
    assert not plan.host_nodes


@pytest.mark.parametrize("name", MAIN_MODELS)
@torch.no_grad()
def test_a_wrong_layer_would_show(name):
    """Shifts the bias of an early, a middle and a late layer by one channel."""
    model, sample = models.build(name), models.sample_input(name, 1)
    expected = models.run(model, sample)[0].numpy()
    # A softmax cancels the keys' bias, and the pooler feeds only the second output.
    biases = [
        bias
        for path, bias in model.named_parameters()
        if path.endswith("bias") and "key" not in path and "pooler" not in path
    ]
    for bias in biases[0], biases[len(biases) // 2], biases[-2]:
        bias.copy_(bias.roll(1))
        assert relative_error(models.run(model, sample)[0].numpy(), expected) > 5 * TOLERANCE[True]
        bias.copy_(bias.roll(-1))
