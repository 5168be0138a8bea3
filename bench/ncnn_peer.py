"""ncnn's Vulkan back end, on a model that pnnx converts from TorchScript.

From TorchScript, unlike from ONNX, pnnx recovers ncnn's own attention and embedding layers. ncnn's
Python API takes and returns host memory only, so every run uploads and downloads.
"""

import subprocess
import sys
from collections import Counter

import numpy as np
from command import CommandError
from portable import Job, Loaded

HOST_THREADS = 4  # they only convert inputs and outputs, and look up embeddings


def convert(job: Job) -> None:
    if job.export.batch != 1:
        raise CommandError("it is converted for one sample at a time")
    import pnnx
    from ncnn_trace import trace

    sample = np.load(job.export.input)
    trace(job.export.name, sample, job.folder / "model.pt")
    shape = f"inputshape={list(sample.shape)}{'i64' if sample.dtype == np.int64 else 'f32'}"
    words = [pnnx.EXEC_PATH, "model.pt", shape.replace(" ", "")]
    subprocess.run(words, cwd=job.folder, stdout=sys.stderr, check=True)
    for path in job.folder.glob("model*"):
        if ".ncnn." not in path.name:  # several more copies of the weights
            path.unlink()


def load(job: Job) -> Loaded:
    import ncnn

    names = [ncnn.get_gpu_info(i).device_name() for i in range(ncnn.get_gpu_count())]
    index = job.find_device(names)
    net = ncnn.Net()
    # Cooperative matrices are on by default, and Python has no switch for them.
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = job.setting != "fp32"
    net.opt.use_fp16_arithmetic = job.setting.startswith("fp16 arithmetic")
    net.opt.use_winograd_convolution = "no Winograd" not in job.setting
    net.opt.num_threads = HOST_THREADS
    net.set_vulkan_device(index)
    if net.load_param(str(job.folder / "model.ncnn.param")):
        raise CommandError("pnnx wrote a layer that ncnn lacks")
    if net.load_model(str(job.folder / "model.ncnn.bin")) or not net.opt.use_vulkan_compute:
        raise CommandError("ncnn could not load the model onto the GPU")
    sample = np.load(job.export.input)[0]
    sample = sample.astype(np.int32) if sample.dtype == np.int64 else sample
    source = ncnn.Mat(sample).clone()
    results = [ncnn.Mat() for _ in job.export.expected]

    def step() -> None:
        with net.create_extractor() as extractor:
            extractor.input("in0", source)
            for i, result in enumerate(results):
                if extractor.extract(f"out{i}", result):
                    raise CommandError("ncnn's extract failed")

    on_host = Counter(layer.type for layer in net.layers() if not layer.support_vulkan)
    return Loaded(step, lambda: [np.array(result)[None] for result in results], True, on_host)
