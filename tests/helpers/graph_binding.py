"""graph.h through ctypes. Operators are made by the functions here, named as in C."""

import ctypes as c

import binding
import numpy as np
from binding import Shape, Size, Text, as_tensor, call, library, struct

Value = struct(id=c.c_uint64)
Op = struct(opaque=c.c_uint64 * 16)
Int, Bool, Double, Pair = c.c_int, c.c_bool, c.c_double, c.c_int * 2
GraphOptions = struct(size=Size, compile=c.POINTER(binding.CompileOptions), one_kernel=Bool)
Attribute = struct(name=Text, kind=Int, data=c.c_void_p, count=Size)

NCHW, NHWC = 0, 1
POOLINGS = ["max", "average"]
ARITHMETIC = ["add", "sub", "mul", "div", "pow", "min", "max"]
COMBININGS = ["none", "add", "mul", "min", "max"]
ACTIVATIONS = ["relu", "leaky_relu", "elu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu"]
ACTIVATIONS += ["hard_swish", "softplus", "mish"]

WINDOW = {"strides": Pair, "dilations": Pair, "padding": Int * 4}
MatmulOptions = struct(size=Size, adj_lhs=Bool, adj_rhs=Bool, m0=Int, n0=Int, k0=Int)
AttentionOptions = struct(size=Size, scale=Double, softcap=Double, is_causal=Bool)
ConvOptions = struct(size=Size, layout=Int, **WINDOW, groups=Int)
PoolOptions = struct(
    size=Size, layout=Int, window=Pair, **WINDOW, ceil_mode=Bool, counts_padding=Bool
)
ResizeOptions = struct(size=Size, layout=Int, interpolation=Int, sampling=Int)
SoftmaxOptions = struct(size=Size, beta=Double, is_log=Bool)
NormOptions = struct(size=Size, epsilon=Double, layout=Int)
ActivationOptions = struct(size=Size, alpha=Double)
EmbeddingOptions = struct(size=Size, zeroes_padding=Bool, padding_idx=c.c_int64)
PutOptions = struct(size=Size, combining=Int)
SortOptions = struct(size=Size, is_descending=Bool, count=c.c_int64)
OnnxOptions = struct(
    size=Size, attributes=c.POINTER(Attribute), attribute_count=Size, result_count=Size, opset=Int
)


def make_op(name, *args, options=None, **fields):
    """None stands for INGOT_NO_VALUE. The op holds on to all that it borrows."""
    args = [Value() if arg is None else arg for arg in args]
    if options:
        args.append(c.pointer(options(**{"size": c.sizeof(options), **fields})) if fields else None)
    function = getattr(library(), f"ingot_op_{name}")
    function.restype = Op
    op = function(*args)
    op.borrowed, op.result_count = args, fields.get("result_count", 1)
    return op


def number(choice, names):
    return names.index(choice) + 1 if isinstance(choice, str) else choice


def type_number(dtype):
    return dtype if isinstance(dtype, int) else binding.TYPES.index(np.dtype(dtype).type)


def matmul(lhs, rhs, **fields):
    return make_op("matmul", lhs, rhs, options=MatmulOptions, **fields)


def attention(query, key, value, mask=None, **fields):
    return make_op("attention", query, key, value, mask, options=AttentionOptions, **fields)


def conv2d(x, weights, bias=None, **fields):
    return make_op("conv2d", x, weights, bias, options=ConvOptions, **fields)


def depthwise_conv2d(x, weights, bias=None, **fields):
    return make_op("depthwise_conv2d", x, weights, bias, options=ConvOptions, **fields)


def pool2d(pooling, x, **fields):
    return make_op("pool2d", number(pooling, POOLINGS), x, options=PoolOptions, **fields)


def resize2d(x, height, width, **fields):
    extents = c.c_int64(height), c.c_int64(width)
    return make_op("resize2d", x, *extents, options=ResizeOptions, **fields)


def softmax(x, axis, **fields):
    return make_op("softmax", x, axis, options=SoftmaxOptions, **fields)


def norm(kind, *args, **fields):
    return make_op(f"{kind}_norm", *args, options=NormOptions, **fields)


def binary(arithmetic, a, b):
    return make_op("binary", number(arithmetic, ARITHMETIC), a, b)


def activation(function, x, **fields):
    choice = number(function, ACTIVATIONS)
    return make_op("activation", choice, x, options=ActivationOptions, **fields)


def clamp(x, low, high):
    return make_op("clamp", x, Double(low), Double(high))


def cast(x, dtype):
    return make_op("cast", x, type_number(dtype))


def reshape(x, *shape):
    return make_op("reshape", x, len(shape), (c.c_int64 * len(shape))(*shape))


def transpose(x, *permutation):
    return make_op("transpose", x, len(permutation), (Int * len(permutation))(*permutation))


def gather(x, indices, axis):
    return make_op("gather", x, indices, axis)


def index_select(x, indices, axis):
    return make_op("index_select", x, indices, axis)


def gather_elements(x, indices, axis):
    return make_op("gather_elements", x, indices, axis)


def embedding(table, indices, **fields):
    return make_op("embedding", table, indices, options=EmbeddingOptions, **fields)


def value_list(values):
    return (Value * len(values))(*(value or Value() for value in values)), Size(len(values))


def index(x, indices):
    return make_op("index", x, *value_list(indices))


def index_put(x, indices, values, combining="none"):
    fields = {"options": PutOptions, "combining": COMBININGS.index(combining)}
    return make_op("index_put", x, *value_list(indices), values, **fields)


def scatter(x, indices, updates, axis):
    return make_op("scatter", x, indices, updates, axis, options=PutOptions)


def scatter_add(x, indices, updates, axis):
    return make_op("scatter_add", x, indices, updates, axis)


def slice_scatter(x, updates, axis, *steps):
    return make_op("slice_scatter", x, updates, axis, *map(c.c_int64, steps))


def select_scatter(x, updates, axis, place):
    return make_op("select_scatter", x, updates, axis, c.c_int64(place))


def cumsum(x, axis):
    return make_op("cumsum", x, axis)


def with_two_results(op):
    op.result_count = 2
    return op


def sort(x, axis, **fields):
    return with_two_results(make_op("sort", x, axis, options=SortOptions, **fields))


def nonzero(x, capacity):
    return with_two_results(make_op("nonzero", x, c.c_int64(capacity)))


def as_attribute(name, value):
    if isinstance(value, np.ndarray):
        kind, count, data = 7, 0, c.pointer(as_tensor(value))
    elif isinstance(value, str):
        kind, count, data = 6, 0, c.create_string_buffer(value.encode())
    else:
        items = value if isinstance(value, list) else [value]
        items = [item.encode() if isinstance(item, str) else item for item in items]
        kind, element = {int: (1, c.c_int64), float: (2, Double), bytes: (3, Text)}[type(items[0])]
        kind += 0 if isinstance(value, list) else 3
        count, data = len(items), (element * len(items))(*items)
    attribute = Attribute(name.encode(), kind, c.cast(data, c.c_void_p), count)
    attribute.borrowed = data, value
    return attribute


def onnx(name, *operands, result_count=1, opset=0, **attributes):
    given = [as_attribute(*item) for item in attributes.items()]
    fields = {"attributes": (Attribute * len(given))(*given), "attribute_count": len(given)}
    fields |= {"result_count": result_count, "opset": opset}
    op = make_op("onnx", name.encode(), *value_list(operands), options=OnnxOptions, **fields)
    op.borrowed.append(given)
    return op


class GraphModel(binding.Model):
    def __init__(self, graph):
        self.create("graph_to_model", graph.handle)
        self.inputs = binding.listed("model_input", self.handle)
        self.outputs = binding.listed("model_output", self.handle)


class GraphProgram(binding.Program):
    def __init__(self, graph):
        self.create("graph_compile", graph.handle)
        self.model = GraphModel(graph)


class Graph(binding.Handle):
    """It remembers the arrays that its inputs were declared with, and runs on them."""

    kind = "graph"

    def __init__(self, device, flags=0, f16=False, one_kernel=False, poisons=True):
        settings = binding.CompileOptions(c.sizeof(binding.CompileOptions), int(f16))
        settings.flags = flags | (binding.POISON if poisons else 0)
        options = GraphOptions(c.sizeof(GraphOptions), c.pointer(settings), one_kernel)
        self.create("graph_create", device.handle, c.byref(options))
        self.feeds = []

    def declare(self, dtype, shape, name=None):
        value, extents = Value(), c.cast((c.c_int64 * len(shape))(*shape), Shape)
        form = type_number(dtype), len(shape), extents
        call("graph_input", self.handle, name and name.encode(), *form, c.byref(value))
        return value

    def input(self, array, name=None):
        value = self.declare(array.dtype, array.shape, name)
        self.feeds.append(array)
        return value

    def constant(self, array):
        value, array = Value(), np.asarray(array, order="C")
        call("graph_constant", self.handle, c.byref(as_tensor(array)), c.byref(value))
        return value

    def output(self, value, name=None):
        call("graph_output", self.handle, name and name.encode(), value)

    def describe(self, value):
        function = library().ingot_graph_describe
        function.restype = c.POINTER(binding.ValueInfo)
        info = function(self.handle, value)
        return self.lend(info.contents) if info else None

    def form(self, value):
        info = self.describe(value)
        return binding.TYPES[info.type], tuple(info.shape[: info.rank])

    def check_support(self, op):
        call("graph_check_support", self.handle, op)

    def check_fusion(self, op):
        call("graph_check_fusion", self.handle, op)

    def add(self, op):
        results = (Value * op.result_count)()
        call("graph_add", self.handle, op, results)
        return results[0] if op.result_count == 1 else list(results)

    def runner(self, *outputs):
        for value in outputs:
            self.output(value)
        return binding.Runner(GraphProgram(self))
