"""Times what ONNX Runtime and the execution provider add to each of Ingot's calls.

python bench/ort_provider.py [--device cuda] [--precision f16]
"""

import argparse
import timeit
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import built  # noqa: F401
import ingot
import ingot.ort
import numpy as np
import onnx
import onnxruntime

Call = Callable[[], object]
ROUNDS = 25


def layers(count: int, width: int, inputs: int) -> bytes:
    """The sum of the inputs, through some linear layers."""
    rng, nodes = np.random.default_rng(0), []
    names = [f"x{i}" for i in range(inputs)]
    weights = [rng.standard_normal((width, width), np.float32) / width**0.5 for _ in range(count)]
    for i in range(count):
        nodes += [f"p{i} = MatMul(h{i}, w{i})", f"h{i + 1} = Tanh(p{i})"]
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        layers ({", ".join(f"float[1, {width}] {x}" for x in names)}) => (float[1, {width}] y) {{
            h0 = Sum({", ".join(names)}) {" ".join(nodes)} y = Relu(h{count}) }}""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights)
    )
    return bytes(model.SerializeToString())


def microseconds(own: Call, provided: Call, calls: int) -> tuple[float, float]:
    """They take turns, and each gets the mean of its quickest batch."""
    rounds = [[timeit.timeit(f, number=calls) for f in (own, provided)] for _ in range(ROUNDS)]
    first, second = np.min(rounds, axis=0) / calls * 1e6
    return first, second


def open_session(source: bytes, **options: Any) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [(ingot.ort.PROVIDER, options)]
    return onnxruntime.InferenceSession(source, settings, providers, enable_fallback=False)


def pairs_of_calls(
    source: bytes, model: ingot.Model, feeds: Mapping[str, Any], precision: str
) -> Iterator[tuple[str, Call, Call]]:
    """Each is checked against Ingot's own answer before it is timed."""
    device, (expected,) = model.device, model.run(feeds)
    session = open_session(source, device=device.id, precision=precision, threads=1)
    np.testing.assert_array_equal(session.run(None, feeds)[0], expected)
    yield "arrays", lambda: model.run(feeds), lambda: session.run(None, feeds)
    if device.id == "cpu":
        return

    number, kind = ingot.ort.device_id(device.id), "cuda" if "cuda" in device.id else "gpu"
    resident = open_session(source, device_id=number, precision=precision)
    runner, binding = model.runner(), resident.io_binding()
    runner.set_inputs({name: ingot.tensor(x, device) for name, x in feeds.items()})
    runner.bind_output("y", ingot.tensor(expected, device))
    for name, x in feeds.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(x, kind, number))
    binding.bind_output("y", kind, number)
    resident.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], expected)
    yield "bound", lambda: runner.run(outputs=[]), lambda: resident.run_with_iobinding(binding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="model", choices=["model", "f16"])
    parser.add_argument("--calls", type=int, default=200, help="in each timed batch")
    args = parser.parse_args()

    ingot.ort.register()
    device = ingot.Device(args.device, threads=1)
    print(f"{device.id} ({device.info.name}), ONNX Runtime {onnxruntime.__version__}, in us")
    print(f"{'model':24}{'tensors':10}{'Ingot':>9}{'provider':>10}{'added':>8}")
    cases = {"1 operator": (0, 64, 1), "8 layers": (8, 256, 1), "8 layers, 16 inputs": (8, 256, 16)}
    for name, (count, width, inputs) in cases.items():
        source = layers(count, width, inputs)
        model = ingot.load(source, device, precision=args.precision)
        feeds = {f"x{i}": np.full((1, width), 0.1 * i + 0.1, np.float32) for i in range(inputs)}
        for tensors, *calls in pairs_of_calls(source, model, feeds, args.precision):
            own, provided = microseconds(calls[0], calls[1], args.calls)
            print(
                f"{name:24}{tensors:10}{own:9.1f}{provided:10.1f}{provided - own:8.1f}", flush=True
            )


if __name__ == "__main__":
    main()
