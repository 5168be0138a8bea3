"""Writes the fuzzers' first inputs into FOLDER/TARGET, all from the project's own tests.

Usage: python tests/fuzz/seeds.py FOLDER
"""

import collections
import contextlib
import hashlib
import io
import logging
import os
import struct
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "helpers"))

import checkout  # noqa: E402, F401
import ingot  # noqa: E402
import metal_pack_support  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
import package_support  # noqa: E402
import pte_support  # noqa: E402
import pytest  # noqa: E402
import slices  # noqa: E402
import tflite_cases  # noqa: E402
import uses  # noqa: E402
from as_onnx import as_onnx  # noqa: E402
from google.protobuf.message import DecodeError  # noqa: E402
from random_graphs.generate import generate  # noqa: E402
from support import DTYPES  # noqa: E402

MAX_BYTES, MAX_CONSTANT_BYTES, MOST_ALIKE, RANDOM_GRAPHS = 8192, 256, 2, 200
BUILDERS = """decoding edge_cases executorch experts fusion graph_operators growing_axes indexing
    interface legacy loading metadata microsoft ml mps_blobs narrow operators primitives
    quantized random scan_and_sort selection states tflite tflite_damage torchao
    xnnpack_blobs"""
PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in DTYPES}


class Seeds:
    def __init__(self, folder):
        self.folder, self.kinds = folder, collections.Counter()
        self.taken = collections.defaultdict(list)

    def add(self, target, data, kind=None):
        """Only a few are kept of each kind."""
        if len(data) > MAX_BYTES or data in self.taken[target]:
            return
        self.kinds[target, kind] += 1
        if kind is None or self.kinds[target, kind] <= MOST_ALIKE:
            self.taken[target].append(data)
            (self.folder / target).mkdir(parents=True, exist_ok=True)
            (self.folder / target / hashlib.sha1(data).hexdigest()).write_bytes(data)


class Harvest:
    """A pytest plugin that ends each test when it loads or builds a model, and keeps the model."""

    def __init__(self, folder):
        self.folder, self.files, self.packages = folder, [], []

    def keep(self, source, is_path, *_):
        self.files.append(Path(os.fsdecode(source)).read_bytes() if is_path else source)
        pytest.skip("only its model is wanted")

    def keep_graph(self, graph):
        model = ingot._core.graph_to_model(graph._handle)
        path = package_support.save(model, self.folder / "graph")
        self.packages.append(path.read_bytes())
        pytest.skip("only its graph is wanted")

    @pytest.fixture(autouse=True)
    def harvest(self, monkeypatch):
        monkeypatch.setattr(ingot._core, "model_load", self.keep)
        monkeypatch.setattr(ingot.Graph, "compile", lambda graph: self.keep_graph(graph))


def harvest_tests(folder):
    os.environ["INGOT_TARGETS"], harvest = "cpu", Harvest(folder)
    files = [str(next(TESTS.glob(f"*/test_{name}.py"))) for name in BUILDERS.split()]
    with contextlib.redirect_stdout(io.StringIO()) as report:
        pytest.main(["-q", "--tb=line", "--assert=plain", *files], [harvest])
    if not harvest.files:
        sys.exit(report.getvalue())
    return harvest


def slim(graph):
    """Leaves what a lowering sees. Large constants become inputs, and plain outputs untyped."""
    for tensor in [x for x in graph.initializer if x.ByteSize() > MAX_CONSTANT_BYTES]:
        name, kind, shape = tensor.name, tensor.data_type, tensor.dims
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        graph.initializer.remove(tensor)
    graph.ClearField("value_info")
    for output in graph.output:
        if output.type.tensor_type.elem_type in PLAIN_TYPES:
            output.ClearField("type")
    for node in graph.node:
        node.ClearField("name")


def add_onnx(seeds, data):
    try:
        model = onnx.load_from_string(data)
    except DecodeError:
        return
    if len(model.graph.node) > 200:
        return
    for tensor in model.graph.initializer:
        fields = tuple(field.name for field, _ in tensor.ListFields())
        seeds.add("pb", tensor.SerializeToString(), (tensor.data_type, fields))
    slim(model.graph)
    nodes = tuple(
        (x.op_type, len(x.input), *(a.name for a in x.attribute)) for x in model.graph.node
    )
    types = tuple(x.type.tensor_type.elem_type for x in model.graph.input)
    seeds.add("onnx", model.SerializeToString(), (nodes, types))


def target_of(program, otherwise="pte"):
    return "xnnpack" if b"XnnpackBackend" in program else otherwise


def add_models(seeds, folder):
    made = [*uses.models(), *(generate(seed, 1 + seed % 3).model for seed in range(RANDOM_GRAPHS))]
    paths = [*TESTS.glob("faults/models/*.onnx"), TESTS.parent / "examples/digits/digits.onnx"]
    files = [x.SerializeToString() for x in made] + [x.read_bytes() for x in sorted(paths)]
    harvest = harvest_tests(folder)
    for data in harvest.packages:
        add_package(seeds, data)
    for data in files + harvest.files:
        if target := {b"ET": "pte", b"MP": "mps", b"TF": "tflite"}.get(data[4:6]):
            seeds.add(target_of(data, target), data)
        else:
            add_onnx(seeds, data)
    programs = sorted(pte_support.FILES.glob("*.pte"))
    for path in programs:
        seeds.add(target_of(path.read_bytes()), path.read_bytes())
        for kind, data in slices.xnnpack_nodes_of(path.read_bytes()):
            seeds.add("xnnpack", data, kind)
        for operator, data in slices.calls_of(path.read_bytes()):
            seeds.add("pte", data, (operator, len(data)))
    blobs = [blob for path in programs for blob in pte_support.mps_blobs(path)]
    for blob in blobs:
        seeds.add("mps", blob)
    for tag, data in slices.nodes_of(blobs):
        seeds.add("mps", data, (tag, len(data)))
    for make in tflite_cases.CASES.values():
        for data in slices.tflite_operators_of(make()):
            seeds.add("tflite", data)
    seeds.add("ptd", (pte_support.FILES / "external.ptd").read_bytes())


def without_padding(package):
    """The reader takes weights at any offset, and a change to padding would find nothing."""
    *start, offset, size = package_support.HEADER.unpack_from(package)
    description = package[package_support.HEADER.size : offset].rstrip(b"\0")
    description += bytes(-len(description) % 8 + 16)
    header = package_support.HEADER.pack(
        *start, package_support.HEADER.size + len(description), size
    )
    return header + description + package[offset:]


def add_package(seeds, package):
    seeds.add("package", without_padding(package))
    if model := as_onnx(package):
        add_onnx(seeds, model.SerializeToString())


def add_packages(seeds, folder):
    for path in sorted(TESTS.glob("packages/*.ingot")):
        add_package(seeds, path.read_bytes())
    models = seeds.taken["onnx"][::4] + seeds.taken["pte"] + seeds.taken["mps"]
    models += seeds.taken["xnnpack"][::3] + seeds.taken["tflite"][::8]
    for number, model in enumerate(models):
        targets = {0: "vulkan", 3: "opencl", 6: "metal"}.get(number % 10, ())
        with contextlib.suppress(ingot.Error):
            path = package_support.save(model, folder / "seed", targets, f16=number % 9 == 0)
            add_package(seeds, path.read_bytes())


def add_arrays(seeds):
    for number, kind in enumerate(DTYPES * 2):
        array = np.arange(6).astype(kind).reshape([(6,), (2, 3), (1, 3, 2)][number % 3])
        array = np.asfortranarray(array) if number % 2 else array
        array = array.astype(array.dtype.newbyteorder(">")) if number % 5 == 0 else array
        stream = io.BytesIO()
        np.lib.format.write_array(stream, array, (1 + number % 3, 0))
        seeds.add("npy", stream.getvalue())
    for rank in range(4):  # an ig_tuning (see cache.c)
        seeds.add("cache", struct.pack("<4I2If", rank, 0, 0, 1 + rank, rank, 0, 0.5) + bytes(24))


def add_shaders(seeds, folder):
    packer = metal_pack_support.Packer(folder)
    scale = packer.shader("scale", metal_pack_support.SCALE, "-g")
    fill = packer.shader("fill", metal_pack_support.FILL)
    for words in [fill], [scale], [fill, fill], [fill, "--debug-level", "3"]:
        packer.pack(*words, "--no-metallib")
        seeds.add("spirv", (folder / words[0]).read_bytes())
        seeds.add("mtl1", (folder / "k.mtl1").read_bytes())
    for generation in 1, 2, 3:
        seeds.add("mtl1", metal_pack_support.written_by_flatc(packer, generation))


def main():
    logging.getLogger("ingot").setLevel(logging.ERROR)  # many seeds are saved without kernels
    seeds = Seeds(Path(sys.argv[1]))
    add_arrays(seeds)
    with tempfile.TemporaryDirectory() as folder:
        add_models(seeds, Path(folder))
        add_packages(seeds, Path(folder))
        add_shaders(seeds, Path(folder))
    print("seeds:", ", ".join(f"{len(files)} {name}" for name, files in seeds.taken.items()))


if __name__ == "__main__":
    main()
