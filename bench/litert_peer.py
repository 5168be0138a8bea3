"""MediaPipe's models, and LiteRT to run them on. They need downloads."""

import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]

KERNEL_SETS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}
# The fourteenth, face_landmark_with_attention, has operators that LiteRT lacks too.
MEDIAPIPE = [
    "face_detection_full_range_sparse",
    "face_detection_short_range",
    "face_landmark",
    "hand_landmark_full",
    "hand_landmark_lite",
    "hand_recrop",
    "iris_landmark",
    "palm_detection_full",
    "palm_detection_lite",
    "pose_detection",
    "pose_landmark_full",
    "selfie_segmentation",
    "selfie_segmentation_landscape",
]


def mediapipe_model(folder: Path, name: str) -> Path:
    """From the last wheel that has them."""
    path = folder / "mediapipe" / f"{name}.tflite"
    if not path.exists():
        wheel = ["--no-deps", "--python-version=3.11", "--platform=manylinux_2_28_x86_64"]
        command = [sys.executable, "-m", "pip", "download", "-q", "-d", str(path.parent), *wheel]
        subprocess.run([*command, "mediapipe==0.10.21"], check=True)
        with zipfile.ZipFile(next(path.parent.glob("*.whl"))) as archive:
            for member in (x for x in archive.namelist() if x.endswith(".tflite")):
                (path.parent / Path(member).name).write_bytes(archive.read(member))
    return path


def litert(data: bytes, kernels: str, method: str | None = None, threads: int = 1) -> Run:
    """A function from a dict of inputs to a dict of outputs, by the names that Ingot gives them."""
    interpreter = Interpreter(
        model_content=data, experimental_op_resolver_type=KERNEL_SETS[kernels], num_threads=threads
    )
    if signatures := list(interpreter.get_signature_list()):
        runner = interpreter.get_signature_runner(method or signatures[0])
        return lambda feeds: runner(**feeds)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.allocate_tensors()

    def run(feeds: Arrays) -> Arrays:
        for tensor in inputs:
            interpreter.set_tensor(tensor["index"], feeds[tensor["name"]])
        interpreter.invoke()
        return {tensor["name"]: interpreter.get_tensor(tensor["index"]) for tensor in outputs}

    return run


def litert_on_gpu(path: Path, like: Arrays) -> Run:
    """LiteRT's GPU accelerator, with its default options. `like` has the outputs, in order."""
    model = CompiledModel.from_file(str(path), HardwareAccelerator.GPU | HardwareAccelerator.CPU)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)

    def run(feeds: Arrays) -> Arrays:
        for buffer, x in zip(inputs, feeds.values(), strict=True):
            buffer.write(x)
        model.run_by_index(0, inputs, outputs)
        pairs = zip(outputs, like.items(), strict=True)
        return {
            name: buffer.read(y.size, y.dtype.type).reshape(y.shape) for buffer, (name, y) in pairs
        }

    return run


def made_up_inputs(model: Any, seed: int = 0) -> Arrays:
    """Noise, and small integers for tokens and positions. A dynamic dimension is 6 or 12."""
    generator, feeds = np.random.default_rng(seed), {}
    for value in model.inputs:
        shape = [n if isinstance(n, int) and n >= 0 else 6 + 6 * seed for n in value.shape]
        x: np.ndarray
        if value.dtype.kind == "f":
            x = generator.uniform(-1, 1, shape)
        elif value.dtype.itemsize == 1:
            x = generator.integers(0, 256, shape)
        else:
            x = (np.arange(np.prod(shape)).reshape(shape) + seed) % 8
        feeds[value.name] = x.astype(value.dtype)
    return feeds
