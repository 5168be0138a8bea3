"""The committed ExecuTorch programs, and a way to build the files that no exporter writes."""

import re
import struct
from pathlib import Path

import flatbuffers
import numpy as np
from support import assert_agrees

FILES = Path(__file__).parents[1] / "pte" / "files"


def program(name):
    return FILES / f"{name}.pte"


def recorded_runs(path, answers="out"):
    """For each run, its inputs in order and its outputs by name: eager PyTorch's, or for XNNPACK
    those of ExecuTorch's runtime. Some of the latter also have PyTorch's, as "torch"."""
    runs = {}
    with np.load(path.with_suffix(".npz")) as arrays:
        for key, array in arrays.items():
            run, kind, name = key.split("/")
            runs.setdefault(run, {"in": {}}).setdefault(kind, {})[name] = array
    return [(list(run["in"].values()), run[answers]) for run in runs.values()]


def check_run(runner, inputs, expected, f16=False):
    wrong = []
    for actual, (name, wanted) in zip(runner.run(inputs), expected.items(), strict=True):
        try:
            assert_agrees(actual, wanted, f16)
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert not wrong, "\n".join(wrong)


def check_program(target, path, f16=False):
    runner = target.runner(path, f16)
    for inputs, expected in recorded_runs(path):
        check_run(runner, inputs, expected, f16 or "fp16" in path.name)
    return runner


class Table:
    """Reads a FlatBuffers table by its slots."""

    def __init__(self, data, position):
        """`position` holds the table's offset."""
        self.data = data
        self.table = flatbuffers.table.Table(
            data, position + struct.unpack_from("<I", data, position)[0]
        )

    def offset(self, slot):
        return self.table.Offset(4 + 2 * slot)

    def number(self, slot, kind=np.int32):
        at = self.offset(slot)
        return np.frombuffer(self.data, kind, 1, self.table.Pos + at)[0] if at else kind(0)

    def numbers(self, slot, kind=np.int32):
        at = self.offset(slot)
        extent = (self.table.VectorLen(at), self.table.Vector(at)) if at else (0, 0)
        return np.frombuffer(self.data, kind, *extent)

    def text(self, slot):
        return self.numbers(slot, np.uint8).tobytes().decode()

    def first_text(self, slot):
        return self.table.String(self.table.Vector(self.offset(slot)))

    def child(self, slot):
        return Table(self.data, self.table.Pos + self.offset(slot))

    def children(self, slot):
        count = len(self.numbers(slot))
        start = count and self.table.Vector(self.offset(slot))
        return [Table(self.data, start + 4 * i) for i in range(count)]


def mps_blobs(path):
    data, blobs = path.read_bytes(), []
    start = data.find(b"\0\0\0\0MP00")
    while start >= 0:
        end = start + sum(struct.unpack_from("<QQ", data, start + 8))
        blobs.append(data[start:end])
        start = data.find(b"\0\0\0\0MP00", end)
    return blobs


def mps_node_tags(blob):
    return [node.number(0, np.uint8) for node in Table(blob, 24).children(1)]


def xnnpack_graphs(data):
    """The root table of each XNNPACK blob, which follows a header of 32 bytes."""
    return [Table(data, found.start() + 32) for found in re.finditer(b"\0\0\0\0XH00", data)]


# ---- Building. A table is a dictionary from slots to fields, or a tuple of them in order. ----


def add_object(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [add_object(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    fields = value if isinstance(value, dict) else dict(enumerate(value))
    numbers = {slot: x for slot, x in fields.items() if isinstance(x, int | np.generic)}
    others = {slot: add_object(builder, x) for slot, x in fields.items() if slot not in numbers}
    builder.StartObject(max(fields, default=0) + 1)
    for slot, offset in others.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in numbers.items():
        kind = "Int32" if isinstance(number, int) else number.dtype.name.capitalize()
        getattr(builder, f"Prepend{kind}Slot")(slot, number, None)
    return builder.EndObject()


def flatbuffer(root, identifier):
    """Python's integers become int32, and NumPy's numbers keep their types."""
    builder = flatbuffers.Builder()
    builder.Finish(add_object(builder, root), identifier)
    return bytes(builder.Output())


def ints(*items):
    return np.array(items, np.int32)


class Blob:
    """Writes an MPS blob."""

    TYPES = ("", "float16", "float32", "float64", "bfloat16", "int4", "int8", "int16", "int32")
    TYPES += ("int64", "uint4", "uint8", "uint16", "uint32", "uint64", "bool")

    def __init__(self, graph_type=0):
        self.graph_type, self.data = graph_type, b""
        self.nodes, self.values, self.inputs, self.constants, self.feeds = [], [], [], [], []

    def value(self, shape, kind="float32"):
        self.values.append({0: np.int16(self.TYPES.index(kind)), 1: len(shape), 2: ints(*shape)})
        return len(self.values) - 1

    def input(self, array):
        self.feeds.append(array)
        self.inputs.append(self.value(array.shape, array.dtype.name))
        return self.inputs[-1]

    def constant(self, array, shape=None, kind=None):
        self.constants.append(self.value(shape or array.shape, kind or array.dtype.name))
        self.values[-1] |= {3: np.uint64(array.nbytes), 5: np.uint64(len(self.data))}
        self.data += array.tobytes()
        return self.constants[-1]

    def node(self, tag, *fields):
        self.nodes.append((np.uint8(tag), fields))

    def graph(self, *outputs):
        ids = (ints(*self.inputs), ints(*outputs), ints(*self.constants))
        return flatbuffer(("0", self.nodes, self.values, *ids, np.int16(self.graph_type)), b"MP00")

    def file(self, *outputs):
        graph = self.graph(*outputs)
        graph += bytes(-(24 + len(graph)) % 16)
        return (
            struct.pack("<I4sQQ", 0, b"MP00", 24 + len(graph), len(self.data)) + graph + self.data
        )


def tensor(offset=None, shape=(3,), buffer=0, kind=6):
    planned = {} if offset is None else {6: (1, offset)}
    return np.uint8(5), {0: np.int8(kind), 2: ints(*shape), 5: buffer} | planned


def call(*arguments):
    return np.uint8(1), (0, ints(*arguments))


def jump(condition, destination):
    return np.uint8(4), (condition, destination)


def built(
    values,
    instructions,
    output=1,
    buffers=(),
    operator="aten::mul",
    overload="out",
    input_shape=(3,),
):
    """With no extended header and no segments. Value 0 is the input."""
    plan = {0: "forward", 2: [tensor(0, input_shape), *values], 3: ints(0), 4: ints(output)}
    plan |= {5: [{2: instructions}], 6: [(operator, overload)]}
    return flatbuffer((0, [plan], [(data,) for data in buffers]), b"ET12")


def number(x):
    return (np.uint8(2), (np.int64(x),)) if isinstance(x, int) else (np.uint8(4), (np.float64(x),))
