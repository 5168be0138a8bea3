"""Published models with values beyond float16's range, run in f16 with no other option."""

# ruff: noqa: RUF001 (phonetic letters look like others)

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from support import FULL, assert_agrees, normal, open_device, reference

PROMPTS = [
    "Translate English to German: The train leaves at half past seven, from platform nine.",
    "Answer the question: why is the sky blue?",
]
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# eSpeak NG's American English.
PHONEMES = [
    "həlˈoʊ.",
    "ɪt ɹˈeɪnz.",
    "wˌɛɹ ɪz ðə stˈeɪʃən?",
    "plˈiːz klˈoʊs ðə dˈɔːɹ bᵻhˈaɪnd juː.",
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.",
    "ʃiː sˈɛlz sˈiː ʃˈɛlz baɪ ðə sˈiː ʃˈɔːɹ.",
    "stˈɑːp! ðæt bɹˈɪdʒ ɪz nˌɑːt sˈeɪf.",
    "ðə tɹˈeɪn tə bˈɔstən lˈiːvz æt hˈæf pˈæst sˈɛvən, fɹʌm plˈætfɔːɹm nˈaɪn.",
    "ɐ kəmpˈaɪlɚ fjˈuːzᵻz ˈɑːpɚɹˌeɪɾɚz sˌoʊ ðæt ðɛɹ ɹɪzˈʌlts nˈɛvɚ lˈiːv ðə ɹˈɛdʒɪstɚz.",
    "wʊd juː lˈaɪk tˈiː, kˈɔfi, ɔːɹ dʒˈʌst ɐ ɡlˈæs ʌv kˈoʊld wˈɔːɾɚ?",
    (
        "wˌɛn ðə stˈɔːɹm hæd pˈæst, ðə fˈɪʃɚmˌɛn wˈɔːkt dˌaʊn tə ðə hˈɑːɹbɚ ænd kˈaʊntᵻd ðə bˈoʊts "
        "ðæt wɜː lˈɛft."
    ),
    (
        "ɔːlðˈoʊ ðə lˈaɪbɹɛɹi klˈoʊzᵻz ˈɜːli ˌɔn sˈʌndeɪz, stˈuːdənts mˈeɪ ɹᵻtˈɜːn ðɛɹ bˈʊks θɹuː "
        "ðə slˈɑːt bᵻsˌaɪd ðə mˈeɪn ˈɛntɹəns, ænd nˈoʊbɑːdi wɪl biː tʃˈɑːɹdʒd ɐ fˈaɪn."
    ),
]


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


@pytest.fixture(scope="module")
def flan_t5(folder):
    """The encoder, with dynamic shapes and a padded batch."""
    name, path = "google/flan-t5-small", folder / "flan_t5_small_encoder.onnx"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = dict(tokenizer(PROMPTS, padding=True, return_tensors="pt"))
    if not path.exists():
        # The exporter fails on T5's default attention.
        model = transformers.T5EncoderModel.from_pretrained(name, attn_implementation="eager")
        torch.onnx.export(
            Encoder(model).eval(),
            kwargs=tokens,
            f=path,
            dynamic_shapes={key: {0: "batch", 1: "sequence"} for key in tokens},
            output_names=["last_hidden_state"],
            external_data=False,
            verbose=False,
        )
    return path, {key: value.numpy() for key, value in tokens.items()}


@pytest.fixture(scope="module")
def mel_model(folder):
    """From openWakeWord's wheel. It takes 16 kHz samples at int16's scale, and squares them."""
    path, wheel = folder / "melspectrogram.onnx", folder / "openwakeword-0.4.0-py3-none-any.whl"
    if not path.exists():
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder]
        subprocess.run([*pip, "openwakeword==0.4.0"], check=True)
        with zipfile.ZipFile(wheel) as archive:
            path.write_bytes(archive.read(f"openwakeword/resources/models/{path.name}"))
    seconds = np.arange(16000) / 16000
    pitch = 2 * np.pi * (120 * seconds + 40 * seconds**2)
    vowel = sum(np.sin(harmonic * pitch) / harmonic for harmonic in range(1, 20))
    audio = 12000 * vowel * np.sin(2 * np.pi * seconds) ** 2 + 200 * normal(seconds.size)
    return path, {"input": audio.round().astype(np.float32)[None]}


@pytest.fixture(scope="module")
def kokoro():
    """With one set of inputs for each sentence. A seeded style vector stands in for a voice."""
    tokenizer = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    voice = {"style": 0.15 * normal(1, 256), "speed": np.ones(1, np.float32)}
    tokens = [[vocabulary[letter] for letter in f"${sentence}$"] for sentence in PHONEMES]
    feeds = [{"input_ids": np.array([each], np.int64), **voice} for each in tokens]
    return hf_hub_download(KOKORO, "onnx/model.onnx"), feeds


@pytest.mark.parametrize("name", ["flan_t5", "mel_model"])
def test_agrees_with_onnxruntime(request, device, name):
    path, feeds = request.getfixturevalue(name)
    outputs = device.run(path, feeds, f16=True)
    for actual, expected in zip(outputs, reference(path, feeds), strict=True):
        assert_agrees(actual, expected, f16=True)


@pytest.mark.parametrize("sentence", range(len(PHONEMES)))
def test_kokoro_gives_finite_sound(kokoro, device, f16, sentence):
    """Durations are rounded and phases add up, so two waveforms cannot be compared by sample."""
    if device.device != "cpu" and not open_device(device.device).info.is_gpu and not FULL:
        pytest.skip("it takes minutes on a software driver; INGOT_FULL=1 runs it")
    path, feeds = kokoro
    (waveform,) = device.run(path, feeds[sentence], f16=f16)
    assert np.isfinite(waveform).all()
    assert waveform.std() > 1e-3, "it is silent"
