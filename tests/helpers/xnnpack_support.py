"""Builds programs around XNNPACK blobs that no exporter of today writes."""

import struct

import numpy as np
from pte_support import flatbuffer, ints, tensor

FP32, FP16, QINT8, QUINT8, QINT32, QCINT8, QCINT32, QCINT4, QDINT8, QBINT4 = range(1, 11)
QPINT8, INT32, PFP32, BF16 = range(11, 15)
PER_CHANNEL, PER_TENSOR, DYNAMIC, PER_BLOCK = range(1, 5)
INPUT, OUTPUT, OMITTED = 1, 2, -1
SCALAR_TYPES = {"uint8": 0, "int8": 1, "int32": 3, "int64": 4, "float16": 5, "float32": 6}


def per_tensor(scale, zero_point):
    return PER_TENSOR, (np.float32(scale), zero_point)


def nibbles(steps):
    """With 8 added, the low one first, and each row in bytes of its own."""
    steps = np.pad(steps, [(0, 0), (0, steps.shape[1] % 2)]) + 8
    return (steps[:, ::2] | steps[:, 1::2] << 4).astype(np.uint8)


def program_around(blob, arguments, input_count, before=(), operators=()):
    """The arguments are values. `before` has instructions for the start of the method."""
    numbers = ints(*range(len(arguments)))
    plan = {0: "forward", 2: arguments, 3: numbers[:input_count], 4: numbers[input_count:]}
    plan |= {5: [{2: [*before, (np.uint8(2), (0, numbers))]}], 6: list(operators)}
    plan |= {7: [("XnnpackBackend", (np.uint8(0), 0))]}
    return flatbuffer({1: [plan], 3: [(np.frombuffer(blob, np.uint8),)]}, b"ET12")


class XnnGraph:
    """Its constants follow the graph, or are in it if there is no header. Add the inputs first."""

    def __init__(self, has_header=True):
        self.has_header, self.values, self.nodes = has_header, [], []
        self.arguments, self.feeds, self.constants = [], [], [np.uint8([])]

    def value(self, shape, kind=FP32, quantization=None, fields=None):
        number = len(self.values)
        table = {0: np.int16(kind), 1: len(shape), 2: ints(*shape), 4: OMITTED, 6: number}
        table |= fields or {}
        if quantization:
            table = table, np.uint8(quantization[0]), quantization[1]
        self.values.append((np.uint8(2 if quantization else 1), table))
        return number

    def argument(self, array, flag, kind, quantization, fields):
        position = len(self.arguments)
        self.arguments.append(tensor(None, array.shape, kind=SCALAR_TYPES[array.dtype.name]))
        return self.value(array.shape, kind, quantization, {4: position, 5: flag} | (fields or {}))

    def input(self, array, kind=FP32, quantization=None, fields=None):
        self.feeds.append(array)
        return self.argument(array, INPUT, kind, quantization, fields)

    def output(self, like, kind=FP32, quantization=None):
        return self.argument(like, OUTPUT, kind, quantization, None)

    def data(self, array):
        self.constants.append(np.frombuffer(array.tobytes(), np.uint8))
        return len(self.constants) - 1

    def constant(self, array, kind=FP32, quantization=None, shape=None):
        return self.value(shape or array.shape, kind, quantization, {3: self.data(array)})

    def node(self, tag, *fields, bounds=None):
        clamp = {3: tuple(map(np.float32, bounds))} if bounds else {}
        self.nodes.append({0: np.uint8(tag), 1: fields} | clamp)

    def blob(self):
        root = {0: "0", 1: self.nodes, 2: self.values, 3: len(self.arguments)}
        if not self.has_header:
            return flatbuffer(root | {6: [(x,) for x in self.constants]}, b"XN00")
        ends = np.cumsum([len(x) for x in self.constants], dtype=np.uint64)
        sizes = [np.uint64(len(x)) for x in self.constants]
        entries = [(end - size, size) for end, size in zip(ends, sizes, strict=True)]
        graph = flatbuffer(root | {8: entries}, b"XN01")
        header = struct.pack(
            "<I4sH3IQH", 0, b"XH00", 30, 32, len(graph), 32 + len(graph), ends[-1], 0
        )
        return header + graph + np.concatenate(self.constants).tobytes()

    def program(self, **options):
        return program_around(self.blob(), self.arguments, len(self.feeds), **options)
