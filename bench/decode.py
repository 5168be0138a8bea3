"""Times token-by-token decoding, with the KV cache on the device.

The model has the shape of SmolLM2-135M and seeded random weights. A prompt fills that cache to just
short of the context, and each timed step feeds one token and brings the likeliest next one to the
host. The logits are checked against one float32 pass of PyTorch over all the tokens.

    python bench/decode.py [-d vulkan] [--profile] [--context 512] [--layers 30]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import built
import decoders
import ingot
import numpy as np
import torch
import transformers
from command import TOLERANCE, relative_error
from report import markdown

WARM_UP = 4
# Takes the first and the last position of the tokens to feed, and gives the logits of the last.
Step = Callable[[int, int], np.ndarray]


def build(layers: int) -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.75, 1.25)
    return model


def ingot_step(runner: ingot.Runner, tokens: np.ndarray) -> Step:
    mask, positions = np.ones_like(tokens), np.arange(tokens.size)[None]

    def step(start: int, end: int) -> np.ndarray:
        feeds = [tokens[:, start:end], mask[:, :end], positions[:, start:end]]
        return np.asarray(runner.run(feeds, [0])[0][0, -1])

    return step


def measure(name: str, step: Step, prompt: int, expected: np.ndarray, tolerance: float) -> None:
    step(0, prompt)
    seconds, logits = [], []
    for position in range(prompt, prompt + len(expected)):
        start = time.perf_counter()
        result = step(position, position + 1)
        int(result.argmax())
        seconds.append(time.perf_counter() - start)
        logits.append(result)
    error, median = relative_error(np.stack(logits), expected), statistics.median(seconds[WARM_UP:])
    print(f"{name}: {1 / median:.1f} tokens/s, {median * 1e3:.3f} ms a token, error {error:.1e}")
    if not error <= tolerance:
        sys.exit(f"{name}'s logits are wrong")


def print_profile(plan: ingot.Plan) -> None:
    """One step's kernels, with those of one name added up."""
    times: dict[tuple[str, str], list[float]] = {}
    for kernel in plan.kernels:
        key = kernel.name, kernel.schedule
        times.setdefault(key, []).append(kernel.microseconds)
    rows = sorted(times.items(), key=lambda row: -sum(row[1]))
    columns = {
        "microseconds": [f"{sum(each):.1f}" for _, each in rows],
        "count": [str(len(each)) for _, each in rows],
        "name": [name for (name, _), _ in rows],
        "schedule": [schedule for (_, schedule), _ in rows],
    }
    print(markdown(columns))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time token-by-token decoding.")
    parser.add_argument("-d", "--device", default="auto")
    parser.add_argument("--precision", choices=list(TOLERANCE), default="f16")
    parser.add_argument("--exporter", choices=["script", "dynamo"], default="script")
    parser.add_argument("--context", type=int, default=512, help="the final sequence length")
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--profile", action="store_true", help="time the kernels of one step")
    parser.add_argument("--folder", type=Path, default=built.BUILD / "models")
    options = parser.parse_args()
    if not WARM_UP < options.steps < options.context:
        parser.error(f"--steps must be above {WARM_UP} and below the context")
    return options


@torch.no_grad()
def main() -> None:
    options = parse_options()
    model, prompt = build(options.layers), options.context - options.steps
    path = options.folder / f"smollm2_{options.layers}.{options.exporter}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        decoders.export(model, path, options.exporter)
    tokens = torch.randint(49152, (1, options.context), generator=torch.Generator().manual_seed(1))
    expected = model(tokens, logits_to_keep=options.steps).logits[0].numpy()

    device = ingot.Device(options.device, cache=False)
    runner = ingot.load(
        path, device, precision="f16" if options.precision == "f16" else "model"
    ).runner()
    runner.link_cache(options.context)
    step = ingot_step(runner, tokens.numpy())
    name = f"Ingot on {device.info.name}"
    measure(name, step, prompt, expected, TOLERANCE[options.precision])
    plan = runner._last_plan
    print(
        f"{plan.dispatches} dispatches, {plan.plans} plans, {plan.state_copied_bytes} bytes copied"
    )
    if options.profile:
        runner.reset()
        step(0, prompt)
        runner.set_inputs([[[1]], np.ones((1, prompt + 1), np.int64), [[prompt]]])
        print_profile(runner.plan(profile=True))


if __name__ == "__main__":
    main()
