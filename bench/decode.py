"""Times generation with any ONNX decoder: reading a prompt, and then each step.

    python bench/decode.py MODEL.onnx [-d cuda] [--precision f16] [--prompt 512] [--batch 1 8]
    python bench/decode.py MODEL.onnx -d cpu --prompt 1700 --batch 1 4 --peer

With --peer, ONNX Runtime does the same on the CPU, and the two take turns in fresh processes so
that each one's peak memory is its own. Every token is then checked: ONNX Runtime's logits for it,
in float32, must be close to the greatest.
"""

import argparse
import dataclasses
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import built  # noqa: F401
import ingot
import numpy as np
from report import markdown

# Reads the [batch, length] prompts, and gives an iterator with an array of tokens for each step.
Start = Callable[[np.ndarray, int], Iterator[np.ndarray]]


@dataclasses.dataclass
class Timing:
    first_token: float  # seconds
    step: float
    tokens: np.ndarray  # [batch, steps]
    peak_bytes: int = 0


def ingot_start(generator: ingot.Generator, **settings: Any) -> Start:
    def start(prompts: np.ndarray, steps: int) -> Iterator[np.ndarray]:
        stream = generator.stream(prompts.tolist(), max_tokens=steps, **settings)
        return (np.array([next(stream).id for _ in prompts]) for _ in range(steps))

    return start


def measure(
    start: Start, prompts: np.ndarray, steps: int, clock: Callable[[], float], repeats: int = 2
) -> Timing:
    """The best of the repeats, after one that compiles. Each has other prompts than the last."""
    timings = []
    for repeat in range(repeats, -1, -1):
        times, tokens = [clock()], []
        for chosen in start(np.roll(prompts, repeat, axis=1), steps):
            times.append(clock())
            tokens.append(chosen)
        step = statistics.median(np.diff(times[1:]))
        timings.append(Timing(times[1] - times[0], step, np.stack(tokens, axis=1)))
    first_token = min(timing.first_token for timing in timings[1:])
    return Timing(first_token, min(timing.step for timing in timings[1:]), timings[-1].tokens)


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


def profile(generator: ingot.Generator, prompts: np.ndarray, **settings: Any) -> None:
    """Prints the kernels of the prompts' last chunk, and those of a step."""
    stream = generator.stream((prompts + 1).tolist(), max_tokens=3, profile=True, **settings)
    print_profile(generator.plan)
    for _ in stream:
        pass
    print_profile(generator.plan)


def assert_likeliest(logits: np.ndarray, tokens: np.ndarray, tolerance: float) -> None:
    """`logits` is [batch, steps, vocabulary], from a reference that was fed the same tokens."""
    chosen = np.take_along_axis(logits, tokens[..., None], axis=2)[..., 0]
    shortfall = (logits.max(axis=2) - chosen).max() / np.abs(logits).max()
    if not shortfall <= tolerance:
        sys.exit(f"a token is not the likeliest: its logit falls short by {shortfall:.1e}")


class OnnxRuntime:
    """With the KV cache shared between past and present where the model allows, as GenAI has it."""

    def __init__(self, path: Path, threads: int, is_exact: bool = False) -> None:
        import onnx
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = onnx.load(path, load_external_data=False)
        self.shares_cache = any(node.op_type == "GroupQueryAttention" for node in model.graph.node)
        source: bytes | Path = path
        if is_exact:  # otherwise it may round the activations to 8 bits
            for attribute in (a for node in model.graph.node for a in node.attribute):
                if attribute.name == "accuracy_level":
                    attribute.i = 0
            onnx.load_external_data_for_model(model, str(path.parent))
            source = model.SerializeToString()
        self.head_size = head_size(model)
        del model
        self.session = onnxruntime.InferenceSession(source, options)
        self.wrap = onnxruntime.OrtValue.ortvalue_from_numpy

    def feeds(self, tokens: np.ndarray, past: int) -> dict[str, np.ndarray]:
        batch, new = tokens.shape
        known = {
            "input_ids": tokens,
            "attention_mask": np.ones((batch, past + new), np.int64),
            "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
        }
        return {x.name: known[x.name] for x in self.session.get_inputs() if x.name in known}

    def caches(self, batch: int, length: int) -> dict[str, np.ndarray]:
        return {
            x.name: np.zeros((batch, x.shape[1], length, self.head_size), np.float32)
            for x in self.session.get_inputs()
            if x.name.startswith("past")
        }

    def start(self, prompts: np.ndarray, steps: int) -> Iterator[np.ndarray]:
        return (chosen for _, chosen in self.decode(prompts, steps))

    def decode(
        self, prompts: np.ndarray, steps: int, given: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each step's logits, and the tokens that it goes on with: the likeliest, unless given."""
        binding, tokens, past = self.session.io_binding(), prompts, 0
        capacity = prompts.shape[1] + steps if self.shares_cache else 0
        caches = {name: self.wrap(x) for name, x in self.caches(len(prompts), capacity).items()}
        for step in range(steps):
            for name, value in self.feeds(tokens, past).items():
                binding.bind_cpu_input(name, value)
            binding.bind_output("logits")
            for name, cache in caches.items() if past == 0 or not capacity else ():
                binding.bind_ortvalue_input(name, cache)
                present = name.replace("past_key_values", "present")
                if capacity:
                    binding.bind_ortvalue_output(present, cache)
                else:
                    binding.bind_output(present)
            self.session.run_with_iobinding(binding)
            logits, *presents = binding.get_outputs()
            caches = dict(zip(caches, presents, strict=True))
            past += tokens.shape[1]
            last = logits.numpy()[:, -1].copy()
            tokens = (last.argmax(axis=1) if given is None else given[:, step].copy())[:, None]
            yield last, tokens[:, 0]


def head_size(model: Any) -> int:
    """GenAI leaves it out of the KV cache's shape, but its attention has a scale."""
    past = next(x for x in model.graph.input if x.name.startswith("past"))
    scales = (a.f for node in model.graph.node for a in node.attribute if a.name == "scale")
    return past.type.tensor_type.shape.dim[3].dim_value or round(next(scales) ** -2)


def make_prompts(options: argparse.Namespace, batch: int) -> np.ndarray:
    return np.random.default_rng(0).integers(20, 2000, (batch, options.prompt))


def time_one(options: argparse.Namespace, batch: int, is_peer: bool) -> Timing:
    prompts = make_prompts(options, batch)
    names = "temperature", "top_k", "top_p", "repetition_penalty"
    settings = {name: getattr(options, name) for name in names}
    if is_peer:
        start: Start = OnnxRuntime(options.model, options.threads).start
    else:
        device = ingot.Device(options.device, threads=options.threads)
        model = ingot.load(options.model, device, precision=options.precision)
        generator = model.generator(chunk_tokens=options.chunk)
        start = ingot_start(generator, **settings)
    clock = time.process_time if options.cpu_time else time.perf_counter
    timing = measure(start, prompts, options.steps, clock, options.repeats)
    timing.peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if options.profile and not is_peer:
        profile(generator, prompts, **settings)
    return timing


def check(options: argparse.Namespace, tokens: np.ndarray) -> None:
    reference = OnnxRuntime(options.model, options.threads, is_exact=True)
    steps = reference.decode(make_prompts(options, len(tokens)), options.steps, tokens)
    assert_likeliest(np.stack([logits for logits, _ in steps], axis=1), tokens, options.tolerance)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("-d", "--device", default="auto")
    parser.add_argument("--precision", choices=["model", "f16"], default="model")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--prompt", type=int, default=512, help="its length in tokens")
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--chunk", type=int, default=0, help="prompt tokens in each run")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--top-k", type=int, default=0)
    parser.add_argument("--top-p", type=float, default=1)
    parser.add_argument("--repetition-penalty", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--profile", action="store_true", help="time each kernel")
    parser.add_argument("--peer", action="store_true", help="time ONNX Runtime, and check tokens")
    parser.add_argument("--tolerance", type=float, default=1e-2, help="of the greatest logit")
    options = parser.parse_args()
    if options.peer and (options.temperature or options.repetition_penalty != 1):
        parser.error("--peer takes the likeliest tokens")
    return options


def main() -> None:
    options = parse_options()
    for batch in options.batch:
        for name in ["Ingot", "ONNX Runtime"][: 1 + options.peer]:
            timing = in_new_process(time_one, options, batch, name != "Ingot")
            print(
                f"{name}, batch {batch}: first token in {timing.first_token * 1e3:.1f} ms "
                f"({batch * options.prompt / timing.first_token:.0f} tokens/s), "
                f"{timing.step * 1e3:.3f} ms a step ({batch / timing.step:.1f} tokens/s), "
                f"{timing.peak_bytes >> 20} MiB on the host"
            )
            if options.peer and name == "Ingot":
                in_new_process(check, options, timing.tokens)


if __name__ == "__main__":
    main()
