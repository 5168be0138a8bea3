"""The com.microsoft operators, each against ONNX Runtime."""

import ingot
import numpy as np
import pytest
from microsoft_cases import (
    FLOAT_CASES,
    QUANTIZED_CASES,
    Fed,
    angles,
    bert,
    case,
    f32,
    fed,
    floats,
    group_query,
    i8,
    i32,
    integers,
    n_bits,
    one_node,
    quantized,
    scales,
    u8,
    weights,
)
from support import FULL, Net, assert_agrees, reference


def check_floats(target, op, operands, attributes):
    model, feeds = one_node(op, operands, **attributes)
    for actual, expected in zip(target.run(model, feeds), reference(model, feeds), strict=True):
        assert_agrees(actual, expected)


@pytest.mark.parametrize(("op", "operands", "attributes"), FLOAT_CASES)
def test_float_results(cpu, op, operands, attributes):
    check_floats(cpu, op, operands, attributes)


@pytest.mark.parametrize(("op", "operands", "attributes"), FLOAT_CASES[:: 1 if FULL else 9])
def test_float_results_on_a_gpu(gpu, op, operands, attributes):
    check_floats(gpu, op, operands, attributes)


@pytest.mark.parametrize(("op", "operands", "attributes"), QUANTIZED_CASES)
def test_quantized_results(cpu, op, operands, attributes):
    """ONNX Runtime folds the scales together, so a value near a tie may round the other way."""
    model, feeds = one_node(op, operands, **attributes)
    (actual,), (expected,) = cpu.run(model, feeds), reference(model, feeds)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    differences = np.abs(actual.astype(int) - expected)
    assert differences.max() <= 1 and differences.mean() <= 0.1


def assert_same_result(target, ours, theirs):
    """For a form that ONNX Runtime's CPU lacks, beside an equal one that it has."""
    made = [
        one_node(op, operands, **attributes)
        for op, operands, attributes in (ours.values, theirs.values)
    ]
    assert_agrees(target.run(*made[0])[0], reference(*made[1])[0])


@pytest.mark.parametrize("first_packed", [0, 1])
def test_packed_heads_mean_what_separate_ones_do(cpu, first_packed):
    parts = [fed(2, 3, 16) for _ in range(3)]
    packed = Fed(np.stack([x.array.reshape(2, 3, 2, 8) for x in parts[first_packed:]], 3))
    ours = case("MultiHeadAttention", *parts[:first_packed], packed, num_heads=2)
    assert_same_result(cpu, ours, case("MultiHeadAttention", *parts, num_heads=2))


def test_a_mask_for_the_longest_sequence_is_cut_to_size(cpu):
    mask, operands = i32([[np.tri(5)], [np.eye(5)]]), (fed(2, 3, 16), floats(16, 48), floats(48))
    forms = (case("Attention", *operands, Fed(x), num_heads=2) for x in (mask, mask[:, 0, :3, :3]))
    assert_same_result(cpu, *forms)


def test_grouped_queries_normalise_each_head(cpu):
    op, operands, attributes = group_query(3, None, [3]).values
    weights, normed = floats(2, 16), list(operands)
    for i in range(2):
        x = operands[i].array.reshape(1, 3, -1, 16)
        x = x / np.sqrt((x * x).mean(3, keepdims=True) + f32(1e-6)) * weights[i]
        normed[i] = Fed(x.reshape(1, 3, -1))
    ours = case(op, *operands, *[None] * 7, *weights, **attributes)
    assert_same_result(cpu, ours, case(op, *normed, **attributes))


def test_a_padded_prompt_agrees_where_it_has_tokens(cpu):
    op, operands, attributes = group_query(5, 0, [5, 2], *angles(9, 8), do_rotary=1).values
    model, feeds = one_node(op, operands, **attributes)
    (y, key, _), (wanted, wanted_key, _) = cpu.run(model, feeds), reference(model, feeds)
    for entry, length in enumerate([5, 2]):
        assert_agrees(y[entry, :length], wanted[entry, :length])
        assert_agrees(key[entry, :, :length], wanted_key[entry, :, :length])


def test_a_quantized_lstm_is_the_lstm_of_its_weights(cpu):
    x, matrices = fed(4, 2, 6), [weights(2, 6, 20), weights(2, 5, 20)]
    steps, zeros = scales(2, 20) / 3, np.zeros((2, 20), i8)
    layer = {"hidden_size": 5, "direction": "bidirectional", "outputs": 3}
    operands = x, *matrices, *[None] * 5, steps, zeros, steps, zeros
    model, feeds = one_node("DynamicQuantizeLSTM", operands, **layer)
    net = Net()
    real = [(matrix * steps[:, None]).transpose(0, 2, 1) for matrix in matrices]
    exact = reference(net.model(*net.LSTM(net.input(x.array), *real, **layer)), feeds)
    for actual, expected, theirs in zip(
        cpu.run(model, feeds), exact, reference(model, feeds), strict=True
    ):
        assert_agrees(actual, expected)
        np.testing.assert_allclose(actual, theirs, atol=0.03)  # it rounds activations to 8 bits


def spelled_group_norm(net, x, scale, shift):
    y = net.GroupNormalization(net.Transpose(x, perm=[0, 3, 1, 2]), scale, shift, num_groups=2)
    y = net.Transpose(y, perm=[0, 2, 3, 1])
    return net.Mul(y, net.Sigmoid(y))


def spelled_split_gelu(net, x, bias):
    left, right = net.Split(net.Add(x, bias), axis=-1, num_outputs=2, outputs=2)
    return net.Mul(left, net.Gelu(right))


def spelled_nhwc_conv(net, *operands):
    y = net.Conv(*(net.Transpose(x, perm=[0, 3, 1, 2]) for x in operands))
    return net.Transpose(y, perm=[0, 2, 3, 1])


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "spell"),
    [
        ("BiasAdd", [(2, 3, 4), (4,), (2, 3, 4)], {}, lambda net, *x: net.Sum(*x)),
        ("BiasSplitGelu", [(2, 3, 8), (8,)], {}, spelled_split_gelu),
        ("NhwcConv", [(1, 5, 4, 3), (2, 3, 2, 3)], {}, spelled_nhwc_conv),
        (
            "GroupNorm",
            [(2, 3, 5, 4), (4,), (4,)],
            {"groups": 2, "activation": 1},
            spelled_group_norm,
        ),
        (
            "SkipGroupNorm",
            [(2, 3, 5, 4), (4,), (4,), (2, 1, 1, 4), (4,)],
            {"groups": 2, "activation": 1},
            lambda net, x, a, b, *more: spelled_group_norm(net, net.Sum(x, *more), a, b),
        ),
        (
            "GemmFastGelu",
            [(3, 4), (4, 5), (5,)],
            {},
            lambda net, x, w, b: net.Gelu(net.Add(net.MatMul(x, w), b), approximate="tanh"),
        ),
    ],
)
def test_operators_that_onnx_runtime_has_only_for_gpus(cpu, op, shapes, attributes, spell):
    net, arrays = Net(), [floats(*shape) for shape in shapes]
    (expected,) = reference(net.model(spell(net, *map(net.input, arrays))), net.feeds)
    assert_agrees(cpu.run(*one_node(op, map(Fed, arrays), **attributes))[0], expected)


@pytest.mark.parametrize(
    ("words", "refused"),
    [
        ("'do_rotary' is supported only as 0", bert(do_rotary=1)),
        ("a mask of 5 lengths does not fit a batch of 2", bert(i32(range(5)))),
        ("input 12 is required", group_query(1, 3, [4], k_quant_type="PER_TENSOR")),
        ("total_sequence_length is 9, but there are 1 new", group_query(1, 3, [9])),
        (r"index -?\d+ is out of range", group_query(1, 3, [4, -5])),
        (r"index -?\d+ is out of range", group_query(1, 3, [4], *angles(3, 8), do_rotary=1)),
        ("weights of 3 bits are not supported", n_bits(64, 3, 32)),
        ("block_size is 24, but must be a power of two", n_bits(48, 4, 24)),
        (
            r"the weights are uint8 \[5\], but must be 32 bytes",
            case("MatMulNBits", fed(1, 32), integers(u8, 5), scales(2), K=32, N=2, block_size=32),
        ),
        ("input 6 is required", case("QLinearAdd", *quantized(2), *quantized(2))),
    ],
)
def test_refusals_give_the_cause(cpu, words, refused):
    op, operands, attributes = refused.values
    with pytest.raises(ingot.Error, match=f"{op} .*{words}"):
        cpu.run(*one_node(op, operands, **attributes))
