"""Decoders as PyTorch exports them, with the KV cache linked, against ONNX Runtime."""

import decoders
import numpy as np
import onnxruntime
import pytest
import torch
import transformers as hf
from layout import EXPORTERS
from support import assert_agrees

SMALL = {"vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.2}


def decode(device, path, prompt, steps, f16=False, past=None, others=None):
    """Greedy decoding by ONNX Runtime's choices. Returns the last plan."""
    session, runner = onnxruntime.InferenceSession(path), device.runner(path, f16)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    names = [name for name in shapes if name.startswith("past")]
    assert runner.link_cache() == len(names)
    runner.set_inputs(past or {})
    tokens, length = np.array(prompt), 0
    empty = {name: (len(tokens), shapes[name][1], 0, shapes[name][3]) for name in names}
    past = {name: np.zeros(shape, np.float32) for name, shape in empty.items()} | (past or {})
    for _ in range(1 + steps):
        mask = np.ones((len(tokens), length + tokens.shape[1]), np.int64)
        mask[1:, 1] = 0
        positions = np.arange(length, mask.shape[1]) + np.zeros_like(tokens)
        feeds = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        feeds = {name: x for name, x in (feeds | (others or {})).items() if name in shapes}
        logits, *present = session.run(None, feeds | past)
        runner.run(feeds, outputs=())
        assert_agrees(runner._output(0), logits, f16)
        past, length = dict(zip(names, present, strict=True)), mask.shape[1]
        tokens = logits[:, -1:].argmax(-1)
    for index, expected in enumerate(present):
        assert_agrees(runner._output(1 + index), expected, f16)
    return runner._last_plan


@pytest.fixture(scope="module")
def gpt2(folder):
    path, name = folder / "gpt2_past.onnx", "openai-community/gpt2"
    if not path.exists():
        decoders.export(hf.AutoModelForCausalLM.from_pretrained(name), path)
    return path, [hf.AutoTokenizer.from_pretrained(name).encode("The history of the compiler")]


def test_gpt2_decodes_256_tokens_with_three_plans(gpt2, cpu):
    plan = decode(cpu, *gpt2, steps=256)
    assert (plan.plans, plan.segments, plan.state_copied_bytes) == (3, 1, 0)


def test_gpt2(gpt2, device, f16):
    plan = decode(device, *gpt2, steps=3, f16=f16)
    assert (plan.plans, plan.state_copied_bytes) == (2, 0)


@pytest.fixture(scope="module", params=EXPORTERS)
def exporter(request):
    return request.param


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def small(request, exporter, folder):
    """Each model, and each exporter, is tried with positions that are given and that are not."""
    torch.manual_seed(0)
    shape = {"num_hidden_layers": 2, "hidden_size": 48, "num_attention_heads": 6}
    if request.param == "llama":
        shape |= {"num_key_value_heads": 2, "intermediate_size": 64}
    config = hf.AutoConfig.for_model(request.param, **shape, **SMALL)
    path = folder / f"small_{request.param}.{exporter}.onnx"
    takes_positions = (request.param == "gpt2") == (exporter == "script")
    model = hf.AutoModelForCausalLM.from_config(config)
    return decoders.export(model, path, exporter, takes_positions)


def test_a_padded_batch_from_either_exporter(small, device):
    plan = decode(device, small, [[5, 6, 7], [8, 0, 9]], steps=256)
    assert (plan.plans, plan.segments, plan.state_copied_bytes) == (3, 1, 0)


@pytest.fixture(scope="module")
def whisper(exporter, folder):
    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    return decoders.export_whisper(model, folder / f"whisper_past.{exporter}.onnx", exporter)


def test_whisper_passes_its_cross_attention_cache_through(whisper, device):
    random = np.random.default_rng(0)
    names = decoders.cache_names("past_key_values", 4, ("encoder.",))
    past = {name: random.standard_normal((1, 6, 1500, 64), np.float32) for name in names}
    encoded = {"encoder_hidden_states": np.zeros((1, 1500, 384), np.float32)}
    plan = decode(device, whisper, [[50258, 50259, 50359]], 8, past=past, others=encoded)
    assert (plan.plans, plan.state_copied_bytes) == (2, 0)
