"""A small valid model for each operator that the tests' own models leave out."""

import numpy as np
from onnx import TensorProto, helper
from support import Net

f32, i64 = np.float32, np.int64


class Fed:
    """An operand that is an input of the model. Any other array is a constant."""

    def __init__(self, *shape, kind=f32):
        self.array = np.zeros(shape, kind)


def use(names, *operands, opset=27, **attributes):
    return [(name, operands, opset, attributes) for name in names.split()]


def aten(names, *operands, results=1):
    """With float32 results."""
    return use(names, *operands, domain="aten", outputs=results, types=[1] * results)


ROWS, IMAGE, BYTES, FLAGS = Fed(2, 3), Fed(1, 4, 4, 4), Fed(2, 2, kind=np.uint8), Fed(3, kind=bool)
INDICES, QUANTIZED = i64([[1, 0, -1]]), (f32(0.5), np.uint8(3))
USES = [
    *use("Acos Asin Atan Ceil Celu Erf Floor HardSigmoid HardSwish IsInf LeakyRelu", ROWS),
    *use("Reciprocal Shrink Sign Sin Softsign Swish Tan RandomNormalLike", ROWS),
    *use("ArgMin LpNormalization", ROWS, axis=1),
    *use("ReduceLogSum ReduceSumSquare", ROWS, i64([1])),
    *use("GreaterOrEqual Mean", ROWS, f32([1, 2, 3])),
    *use("Or Xor", FLAGS, FLAGS),
    *use("BitwiseAnd BitwiseOr BitwiseXor", BYTES, np.uint8([1, 6])),
    *use("BitwiseNot", BYTES),
    *use("BitShift", BYTES, np.uint8([1, 6]), direction="LEFT"),
    *use("CastLike", ROWS, BYTES),
    *use("EyeLike", ROWS, k=1, dtype=TensorProto.INT32),
    *use("BlackmanWindow HammingWindow HannWindow", i64(8), periodic=0),
    *use("MelWeightMatrix", i64(4), i64(16), i64(8192), f32(0), f32(4096)),
    *use("AffineGrid", Fed(1, 2, 3), i64([1, 1, 3, 2]), align_corners=1),
    *use("AffineGrid", Fed(1, 3, 4), i64([1, 1, 2, 3, 2])),
    *use("CenterCropPad", IMAGE, i64([2, 6]), axes=[2, 3]),
    *use("Col2Im", Fed(1, 4, 4), i64([3, 3]), i64([2, 2]), strides=[1, 1], pads=[0] * 4),
    *use("DeformConv", Fed(1, 1, 3, 3), Fed(1, 1, 2, 2), Fed(1, 8, 2, 2), f32([1]), group=1),
    *use("DepthToSpace SpaceToDepth", IMAGE, blocksize=2),
    *use("GlobalMaxPool MeanVarianceNormalization", IMAGE),
    *use("LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 1], dilations=[1, 2], p=3),
    *use("InstanceNormalization", IMAGE, np.ones(4, f32), np.ones(4, f32)),
    *use("RMSNormalization", ROWS, np.ones(3, f32), axis=-1),
    *use("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", ROWS, i64([2, 0]), Fed(3)),
    *use("ReverseSequence", ROWS, i64([1, 3]), batch_axis=0, time_axis=1),
    *use("ScatterElements", ROWS, INDICES, Fed(1, 3), axis=0, reduction="add"),
    *use("Scatter", ROWS, INDICES, Fed(1, 3), axis=1, opset=10),
    *use("DynamicQuantizeLinear", ROWS, outputs=3),
    *use("QLinearMatMul", BYTES, *QUANTIZED, np.ones((2, 3), np.uint8), *QUANTIZED, *QUANTIZED),
    *use("CausalConvWithState", Fed(1, 2, 4), Fed(2, 1, 3), Fed(2), Fed(1, 2, 2), outputs=2),
    *use(
        "LinearAttention",
        *[Fed(1, 2, 4)] * 3,
        outputs=2,
        q_num_heads=2,
        kv_num_heads=2,
        update_rule="linear",
    ),
    *use("RotaryEmbedding", IMAGE, Fed(3, 2), Fed(3, 2), i64([[0, 1, 2, 1]]), interleaved=1),
    *aten("zeros.out ones.out rand.out randn.out", i64([2, 3])),
    *aten("rsub.Scalar_out", ROWS, f32(2), f32(1)),
    *aten("masked_fill.Scalar_out", ROWS, FLAGS, f32(2)),
    *aten("native_dropout.out", ROWS, f32(0.5), np.False_, results=2),
    *aten("col2im.out", Fed(1, 4, 4), *i64([[3, 3], [2, 2], [1, 1], [0, 0], [1, 1]])),
    *aten("unbind_copy.int_out", ROWS, i64(0), results=2),
]


def containers():
    net = Net()
    x = net.input(ROWS.array)
    held = net.SequenceConstruct(x, net.OptionalGetElement(net.Optional(x)))
    grown = net.SequenceInsert(net.SequenceEmpty(), net.SequenceAt(held, i64(-1)))
    return net.model(net.ConcatFromSequence(grown, axis=0, new_axis=1))


def models():
    for op, operands, opset, attributes in USES:
        net = Net(opset)
        operands = [net.input(x.array) if isinstance(x, Fed) else x for x in operands]
        results = net.node(op, *operands, **attributes)
        names = [results] if isinstance(results, str) else results
        outputs = map(helper.make_empty_tensor_value_info, names)
        graph = helper.make_graph(net.nodes, "", net.inputs, outputs, net.initializers)
        yield helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    yield containers()
