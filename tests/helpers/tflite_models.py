"""MediaPipe's models, and LiteRT to run them on. They need downloads."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

KERNEL_SETS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}
# The fourteenth, face_landmark_with_attention, has operators that LiteRT lacks too.
MEDIAPIPE = """face_detection_full_range_sparse face_detection_short_range face_landmark
    hand_landmark_full hand_landmark_lite hand_recrop iris_landmark palm_detection_full
    palm_detection_lite pose_detection pose_landmark_full selfie_segmentation
    selfie_segmentation_landscape"""
MEDIAPIPE = MEDIAPIPE.split()


def mediapipe_model(folder, name):
    """From the last wheel that has them."""
    path = folder / "mediapipe" / f"{name}.tflite"
    if not path.exists():
        wheel = ["--no-deps", "--python-version=3.11", "--platform=manylinux_2_28_x86_64"]
        command = [sys.executable, "-m", "pip", "download", "-q", "-d", path.parent, *wheel]
        subprocess.run([*command, "mediapipe==0.10.21"], check=True)
        with zipfile.ZipFile(next(path.parent.glob("*.whl"))) as archive:
            for member in (x for x in archive.namelist() if x.endswith(".tflite")):
                (path.parent / Path(member).name).write_bytes(archive.read(member))
    return path


def litert(data, kernels, method=None, threads=1):
    """A function from a dict of inputs to a dict of outputs, by the names that Ingot gives them."""
    interpreter = Interpreter(
        model_content=data, experimental_op_resolver_type=KERNEL_SETS[kernels], num_threads=threads
    )
    if signatures := list(interpreter.get_signature_list()):
        runner = interpreter.get_signature_runner(method or signatures[0])
        return lambda feeds: runner(**feeds)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.allocate_tensors()

    def run(feeds):
        for tensor in inputs:
            interpreter.set_tensor(tensor["index"], feeds[tensor["name"]])
        interpreter.invoke()
        return {tensor["name"]: interpreter.get_tensor(tensor["index"]) for tensor in outputs}

    return run


def made_up_inputs(model, seed=0):
    """Noise, and small integers for tokens and positions. A dynamic dimension is 6 or 12."""
    generator, feeds = np.random.default_rng(seed), {}
    for value in model.inputs:
        shape = [n if isinstance(n, int) and n >= 0 else 6 + 6 * seed for n in value.shape]
        if value.dtype.kind == "f":
            x = generator.uniform(-1, 1, shape)
        elif value.dtype.itemsize == 1:
            x = generator.integers(0, 256, shape)
        else:
            x = (np.arange(np.prod(shape)).reshape(shape) + seed) % 8
        feeds[value.name] = x.astype(value.dtype)
    return feeds
