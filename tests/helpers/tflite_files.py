"""Writes TFLite files. An operator is given with the result that it should have."""

import dataclasses
import re

import numpy as np
from checkout import ROOT
from pte_support import flatbuffer

OPERATORS = re.findall(r"X\((\w+)\)", (ROOT / "src/formats/tflite/schema.h").read_text())
TYPES = """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128
    uint64 resource variant uint32 uint16 int4 bfloat16 int2 uint4"""
TYPES = TYPES.split()
FIELD_TYPES = {"b": np.int8, "i": np.int32, "f": np.float32, "l": np.int64}
WINDOW = "padding:b stride_w:i stride_h:i"
LSTM = "activation:b cell_clip:f proj_clip:f"

# Operators, the number of their options in the schema's union, and the fields. The second union's
# numbers are negative here.
OPTIONS = [
    ("CONV_2D", 1, f"{WINDOW} activation:b dilation_w:i dilation_h:i"),
    ("DEPTHWISE_CONV_2D", 2, f"{WINDOW} multiplier:i activation:b dilation_w:i dilation_h:i"),
    ("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", 5, f"{WINDOW} width:i height:i activation:b"),
    ("SVDF", 6, "rank:i activation:b"),
    ("RNN", 7, "activation:b"),
    ("FULLY_CONNECTED", 8, "activation:b weights_format:b keep_num_dims:b"),
    ("SOFTMAX", 9, "beta:f"),
    ("CONCATENATION", 10, "axis:i activation:b"),
    ("ADD", 11, "activation:b"),
    ("LOCAL_RESPONSE_NORMALIZATION", 13, "radius:i bias:f alpha:f beta:f"),
    ("LSTM", 14, LSTM),
    ("RESIZE_BILINEAR", 15, "_:i _:i align_corners:b half_pixel:b"),
    ("RESHAPE", 17, "new_shape:i"),
    ("SPACE_TO_DEPTH", 19, "block:i"),
    ("MUL", 21, "activation:b"),
    ("GATHER", 23, "axis:i batch_dims:i"),
    ("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL", 27, "keep_dims:b"),
    ("SUB", 28, "activation:b"),
    ("DIV", 29, "activation:b"),
    ("SQUEEZE", 30, "axes:i"),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", 31, "time_major:b activation:b"),
    ("STRIDED_SLICE", 32, "begin:i end:i ellipsis:i new_axis:i shrink:i offset:b"),
    ("SPLIT", 35, "count:i"),
    ("ARG_MAX", 40, "output_type:b"),
    ("TRANSPOSE_CONV", 49, f"{WINDOW} activation:b"),
    ("SHAPE", 55, "output_type:b"),
    ("ARG_MIN", 57, "output_type:b"),
    ("FAKE_QUANT", 58, "low:f high:f bits:i"),
    ("PACK", 59, "count:i axis:i"),
    ("ONE_HOT", 61, "axis:i"),
    ("UNPACK", 64, "count:i axis:i"),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", 69, f"{LSTM} merge:b time_major:b"),
    ("BIDIRECTIONAL_SEQUENCE_RNN", 70, "time_major:b activation:b merge:b"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", 71, f"{LSTM} time_major:b _:b diagonal:b"),
    ("RESIZE_NEAREST_NEIGHBOR", 74, "align_corners:b half_pixel:b"),
    ("LEAKY_RELU", 75, "alpha:f"),
    ("MIRROR_PAD", 77, "symmetric:b"),
    ("SPLIT_V", 79, "count:i"),
    ("UNIQUE", 80, "index_type:b"),
    ("REVERSE_SEQUENCE", 87, "time_axis:i batch_axis:i"),
    ("IF", 92, "then:i otherwise:i"),
    ("WHILE", 93, "condition:i body:i"),
    ("DEPTH_TO_SPACE", 94, "block:i"),
    ("BATCH_MATMUL", 101, "adj_x:b adj_y:b"),
    ("CUMSUM", 102, "exclusive:b reverse:b"),
    ("CALL_ONCE", 103, "subgraph:i"),
    ("CONV_3D CONV_3D_TRANSPOSE", 106, "padding:b stride_d:i stride_w:i stride_h:i activation:b"),
    ("VAR_HANDLE", 111, "container:s name:s"),
    ("BUCKETIZE", 115, "boundaries:f"),
    ("GELU", 116, "approximate:b"),
    ("STABLEHLO_PAD", -10, "low:l high:l interior:l"),
    ("STABLEHLO_SCATTER", -7, "_:b window:l inserted:l to_operand:l vector_axis:l _:b subgraph:i"),
    ("STABLEHLO_GATHER", -16, "offsets:l collapsed:l to_operand:l vector_axis:l sizes:l"),
    ("STABLEHLO_REDUCE_WINDOW", -13, "sizes:l strides:l base:l dilations:l padding:l subgraph:i"),
    ("STABLEHLO_COMPOSITE", -21, "name:s subgraph:i attributes:b"),
    ("STABLEHLO_CASE", -23, "branches:i"),
]
OPTIONS = {
    name: (kind, fields.split()) for names, kind, fields in OPTIONS for name in names.split()
}


def ints(items):
    return np.array(items, np.int32).reshape(-1)


def array(value):
    """Python's numbers become 32 bits wide."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    value = np.asarray(value)
    return value.astype({"i": np.int32, "f": np.float32}.get(value.dtype.kind, value.dtype))


@dataclasses.dataclass
class Quantized:
    """Integers, and the real numbers that they stand for."""

    stored: np.ndarray
    scale: np.ndarray
    zero: int = 0
    axis: int = 0
    type: str | None = None

    @classmethod
    def of(cls, real, dtype=np.int8, scale=None, zero=0, axis=None, bits=None):
        """Without a scale it is symmetric, over the whole tensor or along one axis."""
        top = 2 ** (bits - 1) - 1 if bits else np.iinfo(dtype).max
        if scale is None:
            others = tuple(i for i in range(real.ndim) if i != axis)
            scale = np.abs(real).max(others) / top
        made = cls(real, np.float32(scale).reshape(-1), zero, axis or 0, bits and f"int{bits}")
        steps = np.rint(real / made.spread_scale) + zero
        made.stored = steps.clip(-top - 1 if np.iinfo(dtype).min else 0, top).astype(dtype)
        return made

    @property
    def spread_scale(self):
        return self.scale.reshape(-1, *[1] * (self.stored.ndim - 1 - self.axis))

    @property
    def real(self):
        return ((self.stored.astype(np.float64) - self.zero) * self.spread_scale).astype(np.float32)


@dataclasses.dataclass
class Tensor:
    index: int
    value: np.ndarray  # as it is stored, in the first run
    later: np.ndarray  # in the second
    fields: dict  # its table, which a test may change
    is_quantized: bool


class Graph:
    """A subgraph. Each result of the first one becomes an output, unless `outputs` is set."""

    def __init__(self, file):
        self.file, self.number = file, np.int32(len(file.graphs))
        self.tensors, self.operators, self.inputs, self.results = [], [], [], []
        self.outputs = None
        file.graphs.append(self)

    def tensor(self, value, later=None, type=None, name=None, signature=None):
        q = value if isinstance(value, Quantized) else None
        value = q.stored if q else array(value)
        type = type or (q and q.type) or value.dtype.name
        name = f"t{len(self.tensors)}" if name is None else name
        fields = {0: ints(value.shape), 1: np.int8(TYPES.index(type)), 3: name, 8: np.int8(1)}
        if q:
            fields[4] = {2: q.scale, 3: np.full(len(q.scale), q.zero), 6: np.int32(q.axis)}
        if signature:
            fields[7] = ints(signature)
        later = later.stored if isinstance(later, Quantized) else later
        later = value if later is None else array(later)
        self.tensors.append(Tensor(len(self.tensors), value, later, fields, bool(q)))
        return self.tensors[-1]

    def input(self, value, **options):
        self.inputs.append(self.tensor(value, **options))
        return self.inputs[-1]

    def constant(self, value, **options):
        t = self.tensor(value, **options)
        data = np.frombuffer(t.value.tobytes(), np.uint8)
        if bits := {"int4": 4, "int2": 2}.get(TYPES[t.fields[1]]):
            data = np.pad(data & (2**bits - 1), (0, -len(data) % (8 // bits)))
            data = (data.reshape(-1, 8 // bits) << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
        t.fields[2] = self.file.buffer(data)
        return t

    def variable(self, value, **options):
        t = self.tensor(value, **options)
        t.fields[5] = np.int8(1)
        return t

    def handle(self, name):
        t = self.tensor(0, type="resource")
        self.add("VAR_HANDLE", [], [t], container="", name=name)
        return t

    def add(self, operator, inputs, outputs, custom=None, **options):
        """An input is a tensor, None, or what a constant should hold."""
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        table = {0: self.file.code(operator), 1: ints([x.index if x else -1 for x in inputs])}
        table[2] = ints([x.index for x in outputs])
        if custom is not None:
            table[5] = np.frombuffer(custom, np.uint8)
        if operator in OPTIONS:
            kind, fields = OPTIONS[operator]
            given = {}
            for slot, (name, letter) in enumerate(field.split(":") for field in fields):
                if name in options:
                    x = options.pop(name)
                    given[slot] = x if letter == "s" else np.array(x, FIELD_TYPES[letter])[()]
            table |= {3: np.uint8(kind), 4: given} if kind > 0 else {11: np.uint8(-kind), 12: given}
        assert not options, options
        self.operators.append(table)
        return table

    def op(self, operator, *inputs, gives, later=None, **options):
        """`gives` is the result, or a tuple of them. `later` is the second run's, if it differs."""
        is_one = not isinstance(gives, tuple)
        gives, later = ((gives,), (later,)) if is_one else (gives, later or [None] * len(gives))
        outputs = [self.tensor(*pair) for pair in zip(gives, later, strict=True)]
        for t in outputs:
            t.fields[3] = f"{operator.lower()}_{t.index}"
        self.add(operator, inputs, outputs, **options)
        self.results += [t for t in outputs if t.value.dtype.kind != "c"]
        return outputs[0] if is_one else outputs

    def table(self):
        lists = self.inputs, self.results if self.outputs is None else self.outputs
        inputs, outputs = (ints([t.index for t in tensors]) for tensors in lists)
        return {0: [t.fields for t in self.tensors], 1: inputs, 2: outputs, 3: self.operators}


class File:
    def __init__(self):
        self.graphs, self.codes, self.buffers, self.signatures, self.metadata = [], [], [{}], [], []
        self.main = Graph(self)

    def buffer(self, data):
        self.buffers.append({0: np.frombuffer(data, np.uint8)})
        return np.uint32(len(self.buffers) - 1)

    def code(self, operator):
        number = OPERATORS.index(operator if operator in OPERATORS else "CUSTOM")
        code = {0: np.int8(min(number, 127)), 3: np.int32(number)}
        code |= {2: np.int32(2)} if operator == "BROADCAST_TO" else {}  # its first version
        code |= {} if operator in OPERATORS else {1: operator}
        self.codes += [] if code in self.codes else [code]
        return np.uint32(self.codes.index(code))

    def sign(self, key, graph, inputs, outputs):
        """The inputs and the outputs are dicts from names to tensors."""
        maps = [[{0: k, 1: np.uint32(t.index)} for k, t in x.items()] for x in (inputs, outputs)]
        self.signatures.append({0: maps[0], 1: maps[1], 2: key, 4: np.uint32(graph.number)})

    def table(self):
        graphs = [graph.table() for graph in self.graphs]
        root = {0: np.uint32(3), 1: self.codes, 2: graphs, 4: self.buffers}
        return root | {6: self.metadata, 7: self.signatures}

    def bytes(self):
        return flatbuffer(self.table(), b"TFL3")
