"""How the CPU time to load and compile grows with the number of nodes.

PYTHONPATH=build/python python bench/scaling.py [--device vulkan]
"""

import argparse
import resource
import sys
from collections.abc import Callable, Iterator

import ingot
import numpy as np
import onnx

MOST_RATIO = 15  # for ten times the nodes, with the system's time
WIDTH = 8
Step = tuple[str, list[str]]  # an operator and its inputs; step i gives the tensor "v{i + 1}"


def chain(count: int) -> Iterator[Step]:
    for i in range(count):
        yield ("Softmax" if i % 8 == 7 else "Tanh"), [f"v{i}"]


def constants(count: int) -> Iterator[Step]:
    for i in range(count):
        yield ("Mul" if i % 2 else "Add"), [f"v{i}", f"w{i}"]


def fan_out(count: int) -> Iterator[Step]:
    """Branches from one tensor, all alive at once, and then summed in pairs."""
    branches = count // 3
    for i in range(branches):
        yield "Add", ["v0", f"w{i}"]
    for i in range(branches):
        yield "Softmax", [f"v{i + 1}"]
    for i in range(branches - 1):
        yield "Add", [f"v{branches + 2 * i + 1}", f"v{branches + 2 * i + 2}"]


def tied_weights(count: int) -> Iterator[Step]:
    """A chain of constants, too large to fold as they are built, and each a matmul's weight."""
    weight, state = "matrix", "v0"
    for i in range(0, count // 3 * 3, 3):
        yield "Sin", [weight]
        yield "MatMul", [state, f"v{i + 1}"]
        yield "MatMul", [f"v{i + 1}", f"v{i + 2}"]
        weight, state = f"v{i + 1}", f"v{i + 3}"


def sequence(count: int) -> Iterator[Step]:
    """Each insertion goes before the last element."""
    yield "SequenceConstruct", ["v0"]
    for i in range(1, count // 2 * 2, 2):
        yield "Sin", [f"v{i - 1}"]
        yield "SequenceInsert", [f"v{i}", f"v{i + 1}", "last"]
    yield "SequenceAt", [f"v{count // 2 * 2 + 1}", "first"]


def segments(count: int) -> Iterator[Step]:
    """Each step reads a shape from the state, while a sum of the states waits for the end."""
    state = total = "v0"
    for i in range(0, count // 5 * 5, 5):
        yield "Cos", [state]
        yield "ArgMax", [f"v{i + 1}"]
        yield "Max", [f"v{i + 2}", "size"]
        yield "Expand", [total, f"v{i + 3}"]
        yield "Add", [f"v{i + 4}", f"v{i + 1}"]
        state, total = f"v{i + 1}", f"v{i + 5}"


SHAPES: dict[str, Callable[[int], Iterator[Step]]] = {
    shape.__name__: shape for shape in (chain, constants, fan_out, tied_weights, sequence, segments)
}
SHARED = {
    "matrix": np.eye(WIDTH, 2 * WIDTH, dtype=np.float32),
    "first": np.array(0),
    "last": np.array(-1),
    "size": np.array([WIDTH]),
}


def write_model(steps: Iterator[Step]) -> bytes:
    model = onnx.ModelProto(ir_version=10, opset_import=[onnx.helper.make_opsetid("", 21)])
    graph, kind, rng = model.graph, onnx.TensorProto.FLOAT, np.random.default_rng(0)
    graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in SHARED.items())
    for i, (op, inputs) in enumerate(steps):
        graph.node.add(op_type=op, input=inputs, output=[f"v{i + 1}"])
        if inputs[-1].startswith("w"):
            data = rng.random(WIDTH, np.float32).tobytes()
            graph.initializer.add(name=inputs[-1], data_type=kind, dims=[WIDTH], raw_data=data)
    graph.input.append(onnx.helper.make_tensor_value_info("v0", kind, [WIDTH]))
    graph.output.append(onnx.helper.make_tensor_value_info(f"v{len(graph.node)}", kind, [WIDTH]))
    return bytes(model.SerializeToString())


def cpu_seconds() -> np.ndarray:
    """In the process itself, and with the system's time, which goes on fresh pages."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return np.array([usage.ru_utime, usage.ru_utime + usage.ru_stime])


def compile_seconds(model: bytes, device: ingot.Device, runs: int) -> np.ndarray:
    """The least of some runs, up to a runner that is ready."""
    times = []
    for _ in range(runs):
        start = cpu_seconds()
        runner = ingot.load(model, device).runner()
        runner.submit([np.zeros(WIDTH, np.float32)])
        times.append(cpu_seconds() - start)
        del runner
    return np.asarray(np.min(times, axis=0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller graph")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    given = parser.parse_args()
    device, worst = ingot.Device(given.device, threads=1, cache=False), 0.0
    for name in given.shapes:
        small, large = (
            compile_seconds(write_model(SHAPES[name](count)), device, given.runs)
            for count in (given.nodes, 10 * given.nodes)
        )
        for label, few, many in zip(("user", "all"), small, large, strict=True):
            print(f"{name:12} {label:5} {few:7.3f} s {many:7.3f} s {many / few:5.1f} times")
        worst = max(worst, large[1] / small[1])
    return int(worst > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
