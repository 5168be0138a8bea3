"""Valid uses of each com.microsoft operator, as single nodes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from support import Net

f16, f32, i8, u8, i32, i64 = np.float16, np.float32, np.int8, np.uint8, np.int32, np.int64
rng = np.random.default_rng(0)


class Fed:
    """Marks an operand as an input of the model. The others become initializers."""

    def __init__(self, array):
        self.array = array


def floats(*shape, scale=1.0, dtype=f32):
    return (scale * rng.standard_normal(shape)).astype(dtype)


def fed(*shape, dtype=f32):
    return Fed(floats(*shape, dtype=dtype))


def integers(dtype, *shape, most=None):
    limits = ml_dtypes.iinfo(dtype)
    low, high = (max(-most, limits.min), most) if most else (limits.min, limits.max)
    return rng.integers(low, high + 1, shape).astype(dtype)


def weights(*shape):
    """Of 7 bits, since ONNX Runtime's sums saturate on processors without VNNI."""
    return integers(i8, *shape, most=63)


def scales(*shape, dtype=f32):
    return rng.uniform(0.01, 0.03, shape).astype(dtype)


def angles(rows, pairs):
    table = rng.uniform(0, 6, (rows, pairs))
    return np.cos(table).astype(f32), np.sin(table).astype(f32)


def one_node(op, operands, outputs=1, **attributes):
    net = Net()
    operands = [net.input(x.array) if isinstance(x, Fed) else x for x in operands]
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    results = net.node(op, *operands, outputs=outputs, domain=domain, **attributes)
    results = map(helper.make_empty_tensor_value_info, [results] if outputs == 1 else results)
    graph = helper.make_graph(net.nodes, "test", net.inputs, results, net.initializers)
    opsets = [helper.make_opsetid("", net.opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), net.feeds


def case(op, *operands, **attributes):
    return pytest.param(op, operands, attributes, id=op)


def bert(*more, **attributes):
    operands = fed(2, 3, 16), floats(16, 48, scale=0.3), floats(48), *more
    return case("Attention", *operands, num_heads=2, **attributes)


def multi_head(*more, keys=5, **attributes):
    operands = fed(2, 3, 16), fed(2, keys, 16), fed(2, keys, 16), *more
    return case("MultiHeadAttention", *operands, num_heads=2, **attributes)


def group_query(length, past, lengths, *more, is_packed=False, **attributes):
    batch = len(lengths)
    inputs = [fed(batch, length, width) for width in (64, 32, 32)]
    inputs = [fed(batch, length, 128), None, None] if is_packed else inputs
    cache = [fed(batch, 2, past, 16) if past is not None else None for _ in range(2)]
    operands = *inputs, *cache, Fed(i32(lengths) - 1), i32(max(lengths)), *more
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", *operands, outputs=3, **heads, **attributes)


def n_bits(k, bits, block, zero=None, *more, rows=(2, 3), dtype=f32):
    blocks = -(-k // block)
    zeros = {
        None: None,
        "packed": integers(u8, 8, -(-blocks * bits // 8)),
        "float": rng.uniform(6, 9, (8, blocks)).astype(dtype),
    }
    packed = integers(u8, 8, blocks, block * bits // 8), scales(8, blocks, dtype=dtype), zeros[zero]
    sizes = {"K": k, "N": 8, "bits": bits, "block_size": block}
    return case("MatMulNBits", fed(*rows, k, dtype=dtype), *packed, *more, **sizes)


def quantized(*shape, dtype=u8):
    return Fed(integers(dtype, *shape)), f32(0.03), dtype(9 if dtype == i8 else 120)


MASK = Fed(i32([[1, 1, 1], [1, 1, 0]]))
TOKENS = Fed(i32([[4, 0, 2], [1, 1, 3]])), Fed(i32([[0, 0, 1], [0, 1, 1]]))
TABLES = [(5, 8), (6, 8), (2, 8), (8,), (8,)]
ROWS = Fed(i64([[3, -1], [0, 2]]))
UINT8_RESULT = f32(0.05), u8(100)

FLOAT_CASES = [
    case("Gelu", fed(3, 8)),
    case("BiasGelu", fed(3, 8), floats(8)),
    case("FastGelu", fed(3, 8), floats(8)),
    case("QuickGelu", fed(3, 8), alpha=1.3),
    case("FusedMatMul", fed(2, 4, 3), fed(2, 5, 4), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", fed(3, 2, 4), fed(4, 2, 5), transBatchA=1, transBatchB=1),
    case("FusedMatMul", fed(4, 2, 3), fed(2, 4, 5), transA=1, transBatchA=1),
    case("FusedGemm", fed(3, 4), floats(5, 4), floats(5), transB=1, activation="Relu"),
    case("FusedGemm", fed(3, 4), floats(4, 5), activation="LeakyRelu", activation_alpha=0.2),
    case(
        "FusedConv",
        *(fed(1, 3, 5, 5), floats(4, 3, 3, 3), floats(4), fed(1, 4, 3, 3)),
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    case(
        "FusedConv",
        *(fed(1, 3, 5, 5), floats(4, 3, 1, 1)),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    case("Trilu", fed(3, 4), i64(1), upper=0),
    case("SimplifiedLayerNormalization", fed(2, 3, 8), floats(8), epsilon=1e-3),
    case("SkipLayerNormalization", fed(2, 3, 8), fed(3, 8), floats(8), floats(8), floats(8)),
    case("SkipLayerNormalization", fed(2, 3, 8), fed(2, 3, 8), floats(8), outputs=4),
    case("SkipSimplifiedLayerNormalization", fed(3, 8), fed(3, 8), floats(8), floats(8), outputs=4),
    case("EmbedLayerNormalization", *TOKENS, *(floats(*x) for x in TABLES), MASK, outputs=3),
    case(
        "EmbedLayerNormalization",
        *(TOKENS[0], None, floats(5, 8), floats(6, 8), None, floats(8), floats(8)),
        *(None, Fed(i32([[5, 1, 0]]))),
        outputs=2,
    ),
    case(
        "QEmbedLayerNormalization",
        *(*TOKENS, *(integers(u8, *x) for x in TABLES), MASK, *scales(5), *integers(u8, 5)),
        outputs=2,
    ),
    bert(MASK, scale=0.2),
    bert(Fed(i32([3, 1]))),
    bert(Fed(i32([3, 3, 1, 2])), None, fed(1, 2, 3, 3)),
    bert(Fed(i32([np.tri(3), np.eye(3)])), mask_filter_value=-3.0),
    bert(None, fed(2, 2, 2, 4, 8), unidirectional=1, outputs=2),
    case(
        "Attention",
        fed(1, 3, 8),
        floats(8, 20),
        floats(20),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 4],
    ),
    multi_head(floats(48), Fed(i32([5, 2]))),
    multi_head(None, MASK, fed(2, 1, 3, 3), keys=3, unidirectional=1),
    multi_head(floats(48), None, None, fed(2, 2, 4, 8), fed(2, 2, 4, 8), keys=3, outputs=3),
    case(
        "MultiHeadAttention",
        fed(2, 1, 16),
        fed(2, 2, 5, 8),
        fed(2, 2, 5, 8),
        floats(48),
        num_heads=2,
    ),
    case("RotaryEmbedding", fed(2, 3, 16), Fed(i64([4])), *angles(9, 4)),
    case(
        "RotaryEmbedding",
        fed(2, 2, 3, 8),
        Fed(i64([[0, 1, 2], [8, 3, 3]])),
        *angles(9, 4),
        interleaved=1,
    ),
    case(
        "RotaryEmbedding",
        fed(1, 3, 16),
        Fed(i64([[2, 3, 4]])),
        *angles(9, 2),
        num_heads=2,
        rotary_embedding_dim=4,
    ),
    group_query(5, None, [5, 5]),
    group_query(5, 0, [5], *angles(9, 8), do_rotary=1, is_packed=True),
    group_query(1, 6, [7], *angles(9, 8), do_rotary=1, rotary_interleaved=1, softcap=2.0),
    group_query(1, 6, [7, 3], *angles(9, 8), do_rotary=1, scale=0.1),
    group_query(3, 4, [7], local_window_size=2),
    group_query(3, 8, [3, 3]),
    group_query(1, 8, [5], *angles(9, 8), Fed(i64([[2]])), fed(1, 4, 1, 5), do_rotary=1),
    group_query(4, 0, [4], smooth_softmax=1),
    group_query(1, 3, [4], None, None, None, None, floats(4)),
    n_bits(64, 4, 32),
    n_bits(96, 4, 32, "packed", None, floats(8), rows=(1,)),
    n_bits(40, 4, 16, "float"),
    n_bits(64, 4, 16, None, i32(rng.permutation(64) // 16)),
    n_bits(64, 4, 32, "packed", dtype=f16),
    n_bits(64, 8, 32, "packed"),
    n_bits(96, 2, 32, "packed"),
    case(
        "MatMulBnb4",
        fed(2, 16),
        integers(u8, 48),
        scales(3),
        K=16,
        N=6,
        block_size=32,
        quant_type=0,
    ),
    case(
        "MatMulBnb4",
        fed(2, 16),
        integers(u8, 48),
        scales(3),
        K=16,
        N=6,
        block_size=32,
        quant_type=1,
    ),
    case("GatherBlockQuantized", integers(u8, 4, 16), ROWS, scales(4, 2), block_size=16),
    case(
        "GatherBlockQuantized",
        integers(u8, 4, 24),
        ROWS,
        scales(4, 3),
        integers(u8, 4, 2),
        block_size=16,
    ),
    case("GatherBlockQuantized", integers(u8, 4, 32), ROWS, scales(4, 2), block_size=16, bits=8),
    case(
        "GatherBlockQuantized",
        *(integers(ml_dtypes.int4, 20, 5), ROWS, scales(2, 5), integers(ml_dtypes.int4, 2, 5)),
        block_size=16,
        quantize_axis=0,
        gather_axis=1,
    ),
    case(
        "GatherBlockQuantized",
        integers(ml_dtypes.uint4, 4, 32),
        Fed(i64([1, 4])),
        scales(4, 2),
        block_size=16,
    ),
    case(
        "DequantizeLinear", Fed(integers(np.int16, 3, 4)), scales(4), integers(np.int16, 4), axis=1
    ),
    case(
        "DynamicQuantizeMatMul",
        fed(2, 3, 16),
        weights(16, 8),
        scales(8),
        np.zeros(8, i8),
        floats(8),
    ),
    case(
        "MatMulIntegerToFloat",
        *(Fed(integers(u8, 3, 16)), integers(u8, 16, 8), f32(0.1), scales(8)),
        *(u8(7), integers(u8, 8), floats(8)),
    ),
    case(
        "QGemm",
        *quantized(4, 3),
        weights(5, 4),
        scales(5),
        np.zeros(5, i8),
        i32(range(5)),
        transA=1,
        transB=1,
        alpha=0.5,
    ),
    case(
        "QAttention",
        *(Fed(integers(u8, 2, 3, 16)), weights(16, 48), floats(48), f32(0.01), f32(0.005)),
        *(Fed(i32([3, 2])), u8(128), i8(0)),
        num_heads=2,
    ),
]

QUANTIZED_CASES = [
    case("QuantizeLinear", fed(3, 4), f32(0.001), np.int16(5)),
    case("QLinearAdd", *quantized(4, 8), *quantized(8), *UINT8_RESULT),
    case("QLinearMul", *quantized(4, 8, dtype=i8), *quantized(4, 1, dtype=i8), f32(0.1), i8(0)),
    case("QLinearSigmoid", *quantized(4, 8), f32(1 / 256), u8(0)),
    case("QLinearLeakyRelu", *quantized(4, 8), *UINT8_RESULT, alpha=0.2),
    case("QLinearSoftmax", *quantized(2, 3, 4), f32(1 / 256), u8(0), axis=1, opset=13),
    case("QLinearSoftmax", *quantized(2, 3, 4), f32(1 / 256), u8(0), axis=1, opset=12),
    case("QLinearGlobalAveragePool", *quantized(2, 3, 4, 5), f32(0.01), u8(100), channels_last=1),
    case(
        "QLinearAveragePool",
        *quantized(1, 2, 5, 5),
        *UINT8_RESULT,
        kernel_shape=[3, 3],
        pads=[1] * 4,
    ),
    case("QLinearConcat", *UINT8_RESULT, *quantized(2, 3), *quantized(2, 5), axis=1),
    case("QLinearWhere", Fed(floats(3, 4) > 0), *quantized(3, 4), *quantized(4), *UINT8_RESULT),
    case("QGemm", *quantized(3, 4), weights(4, 5), f32(0.01), i8(0), None, *UINT8_RESULT),
    case(
        "QLinearConv",
        *quantized(1, 4, 4, 3),
        weights(2, 3, 3, 3),
        f32(0.005),
        i8(0),
        *UINT8_RESULT,
        channels_last=1,
    ),
    case("NhwcMaxPool", Fed(integers(u8, 1, 4, 4, 3)), kernel_shape=[2, 2], strides=[2, 2]),
]
