"""Times decoding and prompts of Llama shapes with random weights, beside llama.cpp.

Ingot generates greedily through `Model.generator`. One float32 pass of PyTorch over the same tokens
checks each choice. llama.cpp runs the same shape in Q4_0, at the best of its batch sizes.

    python bench/llama.py [-d cuda,vulkan] [--shapes 135M,1B,8B,1B-f16] [--llama-bench PATH]
"""

import argparse
import dataclasses
import json
import math
import sys
import time
from pathlib import Path

import built
import ingot
import llama_shapes
import numpy as np
from command import CommandError, call
from llama_shapes import SHAPES, Shape
from report import markdown

CONTEXT, STEPS, PROMPT, ROUNDS = 512, 128, 4096, 3
PEER_SECONDS = 120
# How far a chosen token's logit may be below the best, in standard deviations of the logits. A
# token drawn at random is about 4 below.
MAX_SHORTFALL = 0.1


@dataclasses.dataclass
class Subject:
    shape: Shape
    weights: dict[str, np.ndarray]
    path: Path  # without its suffix


def write(name: str, folder: Path, with_gguf: bool) -> Subject:
    size, _, kind = name.partition("-")
    shape = dataclasses.replace(SHAPES[size], bits=16 if kind == "f16" else 4)
    subject = Subject(shape, llama_shapes.make_weights(shape), folder / f"llama_{name}")
    llama_shapes.write_onnx(shape, subject.weights, subject.path.with_suffix(".onnx"))
    if with_gguf:
        llama_shapes.write_gguf(shape, subject.weights, subject.path.with_suffix(".gguf"))
    return subject


def check(subject: Subject, prompts: np.ndarray, chosen: np.ndarray) -> None:
    tokens = np.concatenate([prompts, chosen[:, :-1]], 1)
    logits = llama_shapes.reference(subject.shape, subject.weights, tokens, chosen.shape[1])
    own = np.take_along_axis(logits, chosen[..., None], -1)[..., 0]
    shortfall = ((logits.max(-1) - own) / logits.std(-1)).max()
    if not shortfall <= MAX_SHORTFALL:
        sys.exit(f"{subject.path.name}: a token is {shortfall:.2f} deviations below the best")


def time_ingot(
    subject: Subject, generator: ingot.Generator, batch: int, length: int, steps: int
) -> float:
    """Tokens a second: those of the steps, or with no steps those of the prompts."""
    rng, seconds = np.random.default_rng(length), []
    for _ in range(ROUNDS + 1):
        prompts = rng.integers(subject.shape.vocabulary, size=(batch, length))
        times, chosen = [time.perf_counter()], []
        for token in generator.stream(prompts.tolist(), max_tokens=steps + 1):
            chosen.append(token.id)
            if token.sequence == batch - 1:
                times.append(time.perf_counter())
        seconds.append(times[-1] - times[1 if steps else 0])
    check(subject, prompts, np.reshape(chosen, (-1, batch)).T)
    return batch * (steps or length) / float(np.median(seconds[1:]))


def time_llama_cpp(subject: Subject, program: Path, *work: object) -> float:
    model = subject.path.with_suffix(".gguf")
    words = [program, "-m", model, "-fa", 1, "-r", ROUNDS, "-o", "json", *work]
    try:
        return float(max(run["avg_ts"] for run in json.loads(call(words, PEER_SECONDS))))
    except CommandError as error:
        print(f"llama.cpp failed on {model.name}: {error}")
        return math.nan


def measure(name: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Tokens a second, by work and then by runtime."""
    has_peer = options.llama_bench and not name.endswith("f16")
    subject = write(name, options.folder, has_peer)
    decoding, prompt = f"{name}: decoding", f"{name}: a prompt of {PROMPT}"
    works = {decoding: (1, CONTEXT, STEPS), prompt: (1, PROMPT, 0)}
    works[f"{name}: decoding {options.batch} sequences"] = options.batch, CONTEXT, STEPS
    rates: dict[str, dict[str, float]] = {work: {} for work in works}
    for device in options.devices.split(","):
        model = ingot.load(subject.path.with_suffix(".onnx"), device)
        for work, sizes in works.items():
            rates[work][device] = time_ingot(subject, model.generator(), *sizes)
        rate = rates[decoding][device] * subject.shape.bytes_per_token
        print(f"{name} on {device} reads its weights at {rate / 1e9:.0f} GB/s")
        del model
    if has_peer:
        steps = "-p", 0, "-n", STEPS, "-d", CONTEXT
        rates[decoding]["llama.cpp"] = time_llama_cpp(subject, options.llama_bench, *steps)
        whole = "-p", PROMPT, "-n", 0, "-ub", "512,2048"
        rates[prompt]["llama.cpp"] = time_llama_cpp(subject, options.llama_bench, *whole)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Llama shapes beside llama.cpp.")
    parser.add_argument("-d", "--devices", default="auto")
    parser.add_argument("--shapes", default="135M,1B,8B,1B-f16")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's program; needs PyPI's gguf")
    parser.add_argument("--folder", type=Path, default=built.BUILD / "models")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.shapes.split(","):
        rates = measure(name, options)
        columns = {"tokens a second": list(rates)}
        for runtime in next(iter(rates.values())):
            columns[runtime] = [f"{r[runtime]:.0f}" if runtime in r else "" for r in rates.values()]
        print(markdown(columns))


if __name__ == "__main__":
    main()
