"""Runs models at shapes that change with every call, and that are never declared.

An encoder is timed beside itself at declared shapes. For the others, the calls that have to plan
are counted. `capacity` times decoding with a small and a large KV cache. Some calls of each model
are checked against ONNX Runtime.

    python bench/shapes.py [-d cuda] [--precision f16] [bert_base piper capacity ...]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import built
import dynamic_models
import ingot
import numpy as np
import onnxruntime
from command import TOLERANCE, relative_error
from dynamic_models import Feeds

WARM_UP, CHECKED = 30, 4
CAPACITIES, PROMPT, STEPS = (1024, 32768), 600, 200


def load(name: str, options: argparse.Namespace) -> ingot.Model:
    path = dynamic_models.find(name, options.folder)
    return ingot.load(
        path,
        ingot.Device(options.device),
        precision="f16" if options.precision == "f16" else "model",
    )


def seconds(runner: ingot.Runner, feeds: Feeds) -> float:
    start = time.perf_counter()
    runner.run(feeds, [0])
    return time.perf_counter() - start


def check(name: str, runner: ingot.Runner, calls: list[Feeds], options: argparse.Namespace) -> None:
    peer = onnxruntime.InferenceSession(dynamic_models.find(name, options.folder))
    empty = {
        x.name: np.zeros([1, x.shape[1], 0, x.shape[3]], np.float32)
        for x in peer.get_inputs()
        if x.name.startswith("past")
    }
    # Scores that are close may swap their boxes, so a detector's are compared instead.
    output, errors = 2 if name == "detector" else 0, []
    for feeds in calls:
        runner.reset()
        actual, expected = runner.run(feeds, [output])[0], peer.run(None, feeds | empty)[output]
        if name == "detector":
            actual, expected = actual[:10], expected[:10]
        errors.append(
            relative_error(actual, expected) if actual.shape == expected.shape else np.inf
        )
    print(f"  largest error in {len(calls)} calls: {np.max(errors):.1e}")
    if not np.max(errors) <= TOLERANCE[options.precision]:
        sys.exit(f"{name}'s results are wrong")


def time_encoder(name: str, options: argparse.Namespace) -> None:
    """Declaring a shape compiles its kernels, so only a sample of the calls is run that way."""
    calls = list(dynamic_models.calls(name, options.calls or 2000, options.seed))
    runner = load(name, options).runner()
    first = sum(seconds(runner, feeds) for feeds in calls)
    times, plans = [seconds(runner, feeds) for feeds in calls], runner.plan().plans
    print(
        f"{name}: {len(calls)} calls in {sum(times):.2f} s, or {first:.2f} s with compiling; "
        f"{plans} plans"
    )
    model, sample = load(name, options), calls[-options.declared :]
    for feeds in sample:
        model.declare_shapes({key: x.shape for key, x in feeds.items()})
    declared = model.runner()
    rounds = [[seconds(r, feeds) for feeds in sample] for _ in range(7) for r in (runner, declared)]
    changing, fixed = (np.median(rounds[side + 2 :: 2], 0).sum() for side in (0, 1))
    print(
        f"  {len(sample)} of them: {changing * 1e3:.1f} ms, against {fixed * 1e3:.1f} ms at "
        f"declared shapes, or {changing / fixed:.2f} times"
    )
    check(name, runner, calls[-CHECKED:], options)


def count_plans(name: str, options: argparse.Namespace) -> None:
    calls = list(dynamic_models.calls(name, options.calls or 200, options.seed))
    runner, counts, times = load(name, options).runner(), [], []
    if name == "decoder":
        runner.link_cache(1024)
    for feeds in calls:
        runner.reset()
        times.append(seconds(runner, feeds))
        counts.append(runner._last_plan.plans)
    share = np.mean(np.diff(counts[WARM_UP - 1 :]) == 0)
    print(
        f"{name}: {share:.1%} of the calls after the first {WARM_UP} planned nothing; "
        f"{counts[-1]} plans; median call {statistics.median(times) * 1e3:.2f} ms"
    )
    check(name, runner, calls[-CHECKED:], options)


def ingot_step(runner: ingot.Runner, tokens: np.ndarray) -> Callable[[int, int], np.ndarray]:
    """The step takes the range of the tokens to feed, and gives the logits of the last."""
    mask, positions = np.ones_like(tokens), np.arange(tokens.size)[None]

    def step(start: int, end: int) -> np.ndarray:
        feeds = [tokens[:, start:end], mask[:, :end], positions[:, start:end]]
        return np.asarray(runner.run(feeds, [0])[0][0, -1])

    return step


def time_capacities(_: str, options: argparse.Namespace) -> None:
    model = load("decoder", options)
    tokens = np.random.default_rng(options.seed).integers(1000, 20000, (1, PROMPT + STEPS))
    steps, times = [], np.zeros((STEPS, len(CAPACITIES)))
    for capacity in CAPACITIES:
        runner = model.runner()
        runner.link_cache(capacity)
        steps.append(ingot_step(runner, tokens))
        steps[-1](0, PROMPT)
    for position in range(PROMPT, PROMPT + STEPS):
        logits = []
        for side, step in enumerate(steps):
            start = time.perf_counter()
            logits.append(step(position, position + 1))
            times[position - PROMPT, side] = time.perf_counter() - start
        if not relative_error(*logits) <= TOLERANCE[options.precision]:
            sys.exit("the capacity has changed the logits")
    small, large = np.median(times, 0) * 1e3
    print(
        f"capacity: a step takes {small:.3f} ms with {CAPACITIES[0]}, and {large:.3f} ms with "
        f"{CAPACITIES[1]}, or {large / small:.2f} times"
    )


CASES: dict[str, Callable[[str, argparse.Namespace], None]] = {}
CASES |= dict.fromkeys(["bert_base", "minilm_l6"], time_encoder)
CASES |= dict.fromkeys(["detector", "piper", "decoder"], count_plans)
CASES["capacity"] = time_capacities


def main() -> None:
    parser = argparse.ArgumentParser(description="Run models at changing shapes.")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("-d", "--device", default="auto")
    parser.add_argument("--precision", choices=list(TOLERANCE), default="f16")
    parser.add_argument("--calls", type=int, help="2,000 for an encoder, and otherwise 200")
    parser.add_argument("--declared", type=int, default=32, help="shapes to compare at")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=built.BUILD / "models")
    options = parser.parse_args()
    for name in options.cases:
        CASES[name](name, options)


if __name__ == "__main__":
    main()
