"""Published models that decode with a KV cache, a token at a time, against ONNX Runtime."""

import llama
import numpy as np
import pytest
import torch
import transformers
from support import assert_agrees, reference

STEPS = 3


def check_step(runner, path, feeds, f16):
    """Gives ONNX Runtime's outputs."""
    expected = reference(path, feeds)
    for actual, wanted in zip(runner.run(feeds), expected, strict=True):
        assert_agrees(actual, wanted, f16)
    return expected


@pytest.fixture(scope="module")
def decoder_4bit(folder):
    return llama.in_4_bits(folder / "decoder_4bit.onnx")


def test_a_decoder_with_4_bit_weights(decoder_4bit, device, f16):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama.NAME)
    feeds = llama.first_feeds(tokenizer.encode("The capital of France is"))
    runner = device.runner(decoder_4bit, f16)
    for _ in range(STEPS):
        logits, *cache = check_step(runner, decoder_4bit, feeds, f16)
        token = logits[:, -1:].argmax(-1)
        mask = np.ones((1, cache[0].shape[2] + 1), np.int64)
        feeds = dict(zip(feeds, [token, mask, *cache], strict=True))


def test_4_bit_weights_take_a_third_of_the_memory_of_float16(decoder_4bit, folder, device):
    config, feeds, sizes = llama.read_config(), llama.first_feeds([1]), []
    for path, dtype in (
        (decoder_4bit, np.float32),
        (llama.in_float16(folder / "decoder_f16.onnx"), np.float16),
    ):
        typed = {name: x if x.size else x.astype(dtype) for name, x in feeds.items()}
        embeddings = config["vocab_size"] * config["hidden_size"] * np.dtype(dtype).itemsize
        sizes.append(device.runner(path).plan(typed).weight_bytes - embeddings)
    assert sizes[0] < 0.35 * sizes[1]


class WhisperEncoder(torch.nn.Module):
    """Also gives the keys and values that each layer of the decoder takes from it."""

    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, features):
        hidden = self.whisper.model.encoder(features).last_hidden_state
        return hidden, *(
            project(hidden).view(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)
            for attention in (layer.encoder_attn for layer in self.whisper.model.decoder.layers)
            for project in (attention.k_proj, attention.v_proj)
        )


class WhisperDecoder(torch.nn.Module):
    """Takes the encoder's outputs, and then its own past keys and values."""

    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, tokens, hidden, *tensors):
        pairs = list(zip(tensors[::2], tensors[1::2], strict=True))
        heard, past = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
        cache = transformers.EncoderDecoderCache(*map(transformers.DynamicCache, (past, heard)))
        logits = self.whisper(
            encoder_outputs=(hidden,), decoder_input_ids=tokens, past_key_values=cache
        ).logits
        layers = cache.self_attention_cache.layers
        return logits, *(x for layer in layers for x in (layer.keys, layer.values))


def export_whisper(encoder_path, decoder_path):
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", attn_implementation="eager"
    ).eval()
    features, heard = torch.zeros(1, 80, 3000), [torch.zeros(1, 6, 1500, 64) for _ in range(8)]
    past = {f"past{i}": torch.zeros(1, 6, 2, 64) for i in range(8)}
    torch.onnx.export(
        WhisperEncoder(whisper), (features,), encoder_path, input_names=["features"], dynamo=False
    )
    torch.onnx.export(
        WhisperDecoder(whisper),
        (torch.tensor([[0]]), torch.zeros(1, 1500, 384), *heard, *past.values()),
        decoder_path,
        input_names=["tokens", "hidden", *(f"heard{i}" for i in range(8)), *past],
        dynamic_axes={name: {2: "past"} for name in past},
        dynamo=False,
    )


@pytest.fixture(scope="module")
def whisper(folder):
    """The two files, the spectrogram of a rising tone, and the encoder's outputs for it."""
    encoder, decoder = folder / "whisper_encoder.onnx", folder / "whisper_decoder.onnx"
    if not decoder.exists():
        export_whisper(encoder, decoder)
    seconds = np.arange(5 * 16000) / 16000
    sound = np.sin(2 * np.pi * 200 * seconds**2)
    features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000).input_features
    feeds = {"features": np.float32(features)}
    return encoder, decoder, feeds, reference(encoder, feeds)


def test_whisper_encoder(whisper, device, f16):
    path, _, feeds, expected = whisper
    for actual, wanted in zip(device.run(path, feeds, f16), expected, strict=True):
        assert_agrees(actual, wanted, f16)


def test_whisper_decoder_with_its_kv_cache(whisper, device, f16):
    _, path, _, (_, *heard) = whisper
    model = device.load(path, f16)
    runner, names = model.runner(), [value.name for value in model.inputs]
    token, cache = np.int64([[50258]]), [np.zeros((1, 6, 0, 64), np.float32)] * 8  # start of text
    for _ in range(STEPS):
        feeds = dict(zip(names, [token, *heard, *cache], strict=True))
        logits, *cache = check_step(runner, path, feeds, f16)
        token = logits.argmax(-1)
