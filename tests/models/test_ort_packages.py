"""Published packages that open their own ONNX Runtime sessions, unchanged, on Ingot's provider.

Optimum needs an older Transformers than the other tests, so these have an environment of their own.
"""

import contextlib
import functools
import importlib.util
import inspect
import io
import wave
from pathlib import Path

import ingot.ort
import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download, snapshot_download
from ort_provider import placement, recording_options, require_provider
from PIL import Image, ImageDraw, ImageFont
from support import assert_agrees

if not importlib.util.find_spec("optimum"):
    pytest.skip("`scripts/setup.sh ort-packages` installs what it needs", allow_module_level=True)

SENTENCES = ["The quick brown fox jumps over the lazy dog.", "It rains."]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@contextlib.contextmanager
def watching_sessions():
    """Lists the sessions that are opened, and has each record where its nodes run."""
    sessions, original = [], onnxruntime.InferenceSession.__init__

    @functools.wraps(original)
    def initialise(*args, **keywords):
        call = inspect.signature(original).bind(*args, **keywords)
        call.arguments["sess_options"] = recording_options(call.arguments.get("sess_options"))
        original(*call.args, **call.kwargs)
        sessions.append(call.args[0])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxruntime.InferenceSession, "__init__", initialise)
        yield sessions


@pytest.fixture
def both(device):
    """Gives what a function returns with the provider, and with ONNX Runtime alone."""
    require_provider()

    def run(function):
        with watching_sessions() as sessions, ingot.ort.make_default(device=device.device):
            actual = function()
        assert sessions
        for session in sessions:
            # After a failure, a session would have moved to ONNX Runtime's own provider.
            groups, left = placement(session)
            assert (len(groups), left) == (1, [])
        return actual, function()

    return run


def speak(text):
    """Without its noise, since no two runtimes draw the same numbers."""
    from piper import PiperVoice, SynthesisConfig

    path, settings = (hf_hub_download("rhasspy/piper-voices", x) for x in (VOICE, f"{VOICE}.json"))
    chunks = PiperVoice.load(path, settings).synthesize(
        text, SynthesisConfig(noise_scale=0, noise_w_scale=0)
    )
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


@pytest.fixture(scope="module")
def speech():
    """The first sentence at 16 kHz, between two half seconds of silence."""
    samples = speak(SENTENCES[0])
    samples = np.interp(np.arange(0, len(samples), 22050 / 16000), np.arange(len(samples)), samples)
    return np.pad(samples, 8000).astype(np.float32)


def test_magika(both):
    from magika import Magika

    sound = io.BytesIO()
    with wave.open(sound, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.int16(9000 * np.sin(np.arange(4000) / 5)).tobytes())
    root = Path(__file__).parents[2]
    contents = [(root / x).read_bytes() for x in ("src/base/arena.c", "bench/run.py")]

    def identify():
        results = list(map(Magika().identify_bytes, [*contents, sound.getvalue()]))
        return [str(x.output.label) for x in results], np.array([x.score for x in results])

    actual, expected = both(identify)
    assert actual[0] == expected[0] == ["c", "python", "wav"]
    assert_agrees(actual[1], expected[1])


def test_rapidocr(both):
    from rapidocr import RapidOCR

    lines, picture = (
        ["Fused kernels run faster", "Invoice 20481"],
        Image.new("RGB", (520, 160), "white"),
    )
    for i, line in enumerate(lines):
        ImageDraw.Draw(picture).text((20, 25 + 60 * i), line, "black", ImageFont.load_default(36))
    actual, expected = both(lambda: RapidOCR()(np.asarray(picture)))
    assert list(actual.txts) == list(expected.txts) == lines
    np.testing.assert_array_equal(actual.boxes, expected.boxes)
    assert_agrees(np.array(actual.scores), np.array(expected.scores))


def test_fastembed(both):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    folder = snapshot_download(name, allow_patterns=["*.json", "onnx/model.onnx"])
    if all(model["model"] != name for model in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)

    def embed():
        model = TextEmbedding(name, specific_model_path=folder)
        return np.stack([*model.embed(SENTENCES), *model.embed(SENTENCES[1:])])

    assert_agrees(*both(embed))


def test_silero_vad(both, speech):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    def detect():
        model, samples = load_silero_vad(onnx=True), torch.from_numpy(speech)
        return get_speech_timestamps(samples, model), model.audio_forward(samples, 16000).numpy()

    actual, expected = both(detect)
    assert actual[0] == expected[0] != []
    assert_agrees(actual[1], expected[1])


def test_piper(both):
    assert_agrees(*both(lambda: speak("It rains. We stay at home.")))


def exported(kind, name, folder):
    path = folder / f"optimum-{name.rpartition('/')[2]}"
    if not (path / "config.json").exists():
        kind.from_pretrained(name, export=True).save_pretrained(path)
    return path


def test_optimum_encoder(both, folder):
    from optimum.onnxruntime import ORTModelForSequenceClassification as Classifier
    from transformers import AutoTokenizer

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    path, tokenise = exported(Classifier, name, folder), AutoTokenizer.from_pretrained(name)
    batch = tokenise(["Is it wet outside?"] * 2, SENTENCES, padding=True, return_tensors="pt")
    assert_agrees(*both(lambda: Classifier.from_pretrained(path)(**batch).logits.numpy()))


def test_optimum_whisper(both, folder, speech):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq as Whisper
    from transformers import AutoProcessor

    name = "openai/whisper-tiny"
    path, processor = exported(Whisper, name, folder), AutoProcessor.from_pretrained(name)
    features = processor(speech, sampling_rate=16000, return_tensors="pt").input_features

    def transcribe():
        tokens = Whisper.from_pretrained(path).generate(features, language="en", max_new_tokens=20)
        return processor.batch_decode(tokens, skip_special_tokens=True)[0]

    actual, expected = both(transcribe)
    assert actual == expected and "brown fox" in actual


def test_optimum_decoder(both, folder):
    from optimum.onnxruntime import ORTModelForCausalLM as Decoder
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    path = exported(Decoder, name, folder)
    prompt = AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    settings = {"max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
    actual, expected = both(lambda: Decoder.from_pretrained(path).generate(**prompt, **settings))
    assert actual.sequences.tolist() == expected.sequences.tolist()
    assert_agrees(np.stack(actual.logits), np.stack(expected.logits))
