"""Runs recurrent layers and loops on the CPU beside ONNX Runtime: the time and the peak memory.

Each runtime gets a process of its own for each case, and each call has a new length. The times are
the process's CPU time, which other work on the machine disturbs less than the clock.

    python bench/loops.py [--threads 1] [--only lstm]
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import built  # noqa: F401
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CALLS = 8
Feeds = dict[str, np.ndarray]
Case = tuple[onnx.ModelProto, Callable[[int], Feeds]]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def floats(name: str, *shape: int | str | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def model_of(
    node: onnx.NodeProto,
    inputs: list[onnx.ValueInfoProto],
    outputs: list[onnx.ValueInfoProto],
    **weights: object,
) -> onnx.ModelProto:
    constants = [numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()]
    graph = helper.make_graph([node], "case", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def recurrent(op: str, units: int, steps: int) -> Case:
    rows = units * {"LSTM": 4, "GRU": 3}[op]
    model = model_of(
        helper.make_node(op, ["x", "w", "r", "b"], ["y"], hidden_size=units),
        [floats("x", "steps", 1, units)],
        [floats("y", "steps", 1, 1, units)],
        w=normal(1, rows, units) * units**-0.5,
        r=normal(1, rows, units) * units**-0.5 / 2,
        b=normal(1, 2 * rows) / 4,
    )
    x = normal(steps + CALLS, 1, units)
    return model, lambda call: {"x": x[: steps + call]}


def iteration(units: int, count: int) -> Case:
    """`while n > 0: v = tanh(v @ w + x); n -= 1`, where n is an input."""
    body = onnx.parser.parse_graph(f"""
        body (int64 i, bool c, float[1, {units}] v, float n)
            => (bool go, float[1, {units}] next, float left) {{
            product = MatMul(v, w)
            sum = Add(product, x)
            next = Tanh(sum)
            left = Sub(n, one)
            go = Greater(left, zero)
        }}""")
    model = model_of(
        helper.make_node("Loop", ["", "yes", "x", "count"], ["y", "rest"], body=body),
        [floats("x", 1, units), floats("count")],
        [floats("y", 1, units)],
        w=normal(units, units) * units**-0.5 / 2,
        yes=True,
        one=np.float32(1),
        zero=np.float32(0),
    )
    return model, lambda call: {"x": normal(1, units), "count": np.array(count + call, np.float32)}


SIZES = [(16, 100), (16, 160_000), (64, 100), (64, 20_000), (256, 1000), (512, 100), (512, 2000)]
CASES = {
    f"{op.lower()}, {units} units, {steps} steps": partial(recurrent, op, units, steps)
    for op in ("LSTM", "GRU")
    for units, steps in SIZES
} | {
    f"while, {units} units, 5000 iterations": partial(iteration, units, 5000) for units in (8, 128)
}


def open_ingot(model: bytes, threads: int) -> Callable[[Feeds], np.ndarray]:
    import ingot

    loaded = ingot.load(model, device=ingot.Device("cpu", threads=threads))
    return lambda feeds: loaded(**feeds)


def open_onnxruntime(model: bytes, threads: int) -> Callable[[Feeds], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    return lambda feeds: session.run(None, feeds)[0]


def measure(opener: Callable, name: str, threads: int) -> tuple[float, float, np.ndarray]:
    """The median milliseconds of a call, the process's peak MiB, and the end of the last output."""
    model, feeds_of = CASES[name]()
    run, times = opener(model.SerializeToString(), threads), []
    for feeds in map(feeds_of, range(CALLS)):
        start = time.process_time()
        y = run(feeds)[-16:].copy()
        times.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return 1000 * float(np.median(times)), peak, y


def alone(opener: Callable, name: str, threads: int) -> tuple[float, float, np.ndarray]:
    """Measures in a new process, so that the peak memory is that of one case."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, opener, name, threads).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    args = parser.parse_args()
    print("| Case | Ingot, ms | ONNX Runtime, ms | Ingot, MiB | ONNX Runtime, MiB |")
    print("|---|---|---|---|---|")
    for name in (name for name in CASES if args.only in name):
        ours, theirs = (alone(side, name, args.threads) for side in (open_ingot, open_onnxruntime))
        np.testing.assert_allclose(ours[2], theirs[2], atol=1e-4)
        print(f"| {name} | {ours[0]:.3g} | {theirs[0]:.3g} | {ours[1]:.0f} | {theirs[1]:.0f} |")


if __name__ == "__main__":
    main()
