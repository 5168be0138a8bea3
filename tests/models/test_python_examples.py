"""The Python examples on published models, and the package with PyTorch's tensors."""

import subprocess
import sys
from pathlib import Path

import decoders
import ingot
import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from command_line import DIGITS
from python_support import environment, identity, layer, layer_of
from sklearn.datasets import load_digits
from support import assert_agrees, reference

EXAMPLES = Path(__file__).parent.parent.parent / "examples" / "python"


def run_example(name, *words):
    command = [sys.executable, EXAMPLES / name, *map(str, words)]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_embed_sentences(device):
    sentences = ["A cat is asleep.", "Stocks fell sharply today in London.", "The kitten naps."]
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = (
        kind.from_pretrained(name) for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    with torch.no_grad():
        means = [model(**tokenizer(s, return_tensors="pt"))[0].mean(1) for s in sentences]
    expected = [torch.cosine_similarity(means[0], means[i]).item() for i in (2, 1)]

    lines = run_example("embed_sentences.py", *sentences, "--device", device.device).splitlines()
    scores, order = zip(*(line.split("  ") for line in lines), strict=True)
    assert order == (sentences[2], sentences[1])
    assert list(map(float, scores)) == pytest.approx(expected, abs=1e-4)


def test_generate_text(tmp_path):
    name, count = "distilbert/distilgpt2", 12
    prompts = ["The best way to learn a language is", "It rains, and"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(name), ""
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False)
        expected += tokenizer.decode(tokens[0]) + "\n"
    decoders.export(model, tmp_path / "model.onnx")
    tokenizer.save_pretrained(tmp_path)
    assert run_example("generate_text.py", tmp_path, *prompts, "--tokens", count) == expected


def test_score_with_ray(tmp_path):
    import pyarrow.parquet

    pictures = (load_digits().images[:300, None] / 16).astype(np.float32)
    for i, part in enumerate(np.split(pictures, 4)):
        np.save(tmp_path / f"{i}.npy", part)
    run_example(
        "score_with_ray.py", DIGITS / "digits.onnx", tmp_path, tmp_path / "scores", "--workers", 2
    )
    rows = pyarrow.parquet.read_table(tmp_path / "scores").sort_by(
        [("file", "ascending"), ("row", "ascending")]
    )
    scores = np.array(rows["scores"].to_pylist(), np.float32)
    assert len(scores) == len(pictures)
    for i in range(0, len(pictures), 13):
        assert_agrees(
            scores[i : i + 1], reference(DIGITS / "digits.onnx", {"image": pictures[i : i + 1]})[0]
        )


def test_pytorch_tensors(device):
    model = ingot.load(layer(), device.device)
    x = torch.randn(4, 5, generator=torch.Generator().manual_seed(0)).requires_grad_().T
    assert_agrees(model(x), layer_of(x.detach().numpy()))
    copier = ingot.load(identity(ml_dtypes.bfloat16, [5, 4]), device.device)
    assert copier(x.bfloat16()).tolist() == x.bfloat16().tolist()
    with pytest.raises(ingot.InputError, match="float64"):
        model(x.double())


def test_pytorch_shares_tensors_on_the_cpu():
    x = torch.zeros(3, dtype=torch.bfloat16)
    assert torch.from_dlpack(ingot.from_dlpack(x)).data_ptr() == x.data_ptr()
