"""Small inputs that runtimes have got wrong, with their answers worked out in advance."""

import functools

import ingot
import numpy as np
import pytest
from support import Net, seeds

f16, f32, i64, inf, nan = np.float16, np.float32, np.int64, np.inf, np.nan


def ones(*shape):
    return np.ones(shape, f32)


def case(op, inputs, expected, opset=21, **attributes):
    return pytest.param(op, inputs, expected, opset, attributes, id=op)


CASES = [
    # A built-in or a naive formula overflows, or is undefined.
    case("Tanh", [f32([44, 45, 1000, -1000])], f32([1, 1, 1, -1])),
    case("Softplus", [f32([100])], f32([100])),
    case("Softplus", [f16([12, 88, 1000])], f16([12, 88, 1000])),
    case("Sinh", [f32([89, -89, 1e-20, 100])], f32([2.2448064e38, -2.2448064e38, 1e-20, inf])),
    case("Cosh", [f32([-89, 0, 100])], f32([2.2448064e38, 1, inf])),
    case("Asinh", [f32([-3e38, 1e-20, inf])], f32([-89.289993, 1e-20, inf])),
    case("Acosh", [f32([3e38, 1, 0.5, -1e30])], f32([89.289993, 0, nan, nan])),
    case("Atanh", [f32([1e-20, -1, 2])], f32([1e-20, -inf, nan])),
    case("Mish", [f32([1000, -1000])], f32([1000, 0])),
    case("Gelu", [f32([1e20, -1e20])], f32([1e20, 0]), approximate="tanh"),
    case("Elu", [f32([-1e-20, 1000])], f32([-1e-20, 1000])),
    case(
        "ReduceLogSumExp", [f32([[1e3, 1e3], [-inf, -inf]]), i64([1])], f32([[1000.6931], [-inf]])
    ),
    case("Pow", [f32([-2, -2, -1.5, -4, 0]), f32([2, 3, 1, 0.5, 0])], f32([4, -8, -1.5, nan, 1])),
    # Repeated indices.
    *(
        case(
            "ScatterND",
            [f32([1, 2, 3, 4]), i64([[1], [1], [3]]), f32([10, 5, 2])],
            f32(x),
            reduction=how,
        )
        for how, x in [
            ("none", [1, 5, 3, 2]),
            ("add", [1, 17, 3, 6]),
            ("mul", [1, 100, 3, 8]),
            ("max", [1, 10, 3, 4]),
            ("min", [1, 2, 3, 2]),
        ]
    ),
    # Ties.
    case("Round", [f32([0.5, 1.5, 2.5, -2.5])], f32([0, 2, 2, -2])),
    case("ArgMax", [f32([[3, 1, 3], [1, nan, nan], [-inf] * 3])], i64([[0], [1], [0]]), axis=1),
    case(
        "Resize",
        [np.arange(20, dtype=f32), None, None, i64([6])],
        f32([1, 5, 8, 11, 15, 18]),
        nearest_mode="round_prefer_ceil",
    ),
    # int64 keeps its upper half.
    case(
        "Clip",
        [i64([2**31, 2**32 + 5, -(2**32) - 5, 7]), i64(-100), i64(100)],
        i64([100, 100, -100, 7]),
    ),
    case("Slice", [np.arange(5, dtype=f32), i64([-2]), i64([2**63 - 1])], f32([3, 4])),
    case("OneHot", [i64([2**32 + 1, -1]), i64(2), f32([0, 1])], f32([[0, 0], [0, 1]])),
    # Norms neither cancel nor overflow.
    case(
        "LayerNormalization",
        [f32([40000, 40001, 40002, 40003]), ones(4)],
        f32([-1.34164, -0.44721, 0.44721, 1.34164]),
    ),
    case("LayerNormalization", [f16([800, -800, 0, 0]), f16([1] * 4)], f16([1.414, -1.414, 0, 0])),
    # Softmax with spare threads, and with infinities.
    case("Softmax", [f32([-200] * 12)], f32([1 / 12] * 12)),
    case("Softmax", [f32([[-inf, -inf], [-inf, 0]])], f32([[nan, nan], [0, 1]])),
    case(
        "Attention",
        [ones(1, 1, 2, 2), ones(1, 1, 2, 2), f32([[[[1, 2], [3, 4]]]]), np.bool_([[1, 1], [0, 0]])],
        f32([[[[2, 3], [0, 0]]]]),
        opset=23,
    ),
    # Negative indices.
    case("Gather", [f32([1, 2, 3, 4, 5]), i64([-1, -3, 0])], f32([5, 3, 1])),
    case(
        "GatherND", [np.arange(12, dtype=f32).reshape(3, 4), i64([[-1, -1], [0, -2]])], f32([11, 2])
    ),
    # Windows at the edge.
    case(
        "AveragePool",
        [f32([[[1, 2, 3, 4, 5]]])],
        f32([[[1.5, 3.5, 5]]]),
        kernel_shape=[2],
        strides=[2],
        ceil_mode=1,
        count_include_pad=1,
    ),
    case(
        "ConvTranspose",
        [ones(1, 1, 2, 2), ones(1, 1, 3, 3)],
        f32([[[[1, 2, 1, 1], [2, 4, 2, 2], [1, 2, 1, 1], [1, 2, 1, 1]]]]),
        strides=[2, 2],
        pads=[1] * 4,
        output_padding=[1, 1],
    ),
    case(
        "ConvTranspose",
        [f32([[[1, inf]]]), ones(1, 1, 3)],
        f32([[[1, 1, inf, inf, inf]]]),
        strides=[2],
    ),
    # Empty tensors.
    case("ReduceSum", [ones(1, 0), i64([1])], f32([0]), keepdims=0),
    case("Concat", [f32([]), f32([1, 2])], f32([1, 2]), axis=0),
    case("Slice", [ones(5), i64([0]), i64([5]), i64([0]), i64([-1])], f32([])),
    # Blocks.
    case(
        "DequantizeLinear",
        [np.arange(10, 90, 10, dtype=np.int8), f32([0.5, 2]), np.int8([0, 10])],
        f32([5, 10, 15, 20, 80, 100, 120, 140]),
        axis=0,
        block_size=4,
    ),
    # More workgroups or bindings than a device has, and a row that does not fill its threads.
    case("MatMul", [ones(70000, 1, 2), ones(70000, 2, 1)], 2 * ones(70000, 1, 1)),
    case("Concat", [f32([i]) for i in range(32)], np.arange(32, dtype=f32), axis=0),
    case("Sum", [f32([i]) for i in range(32)], f32([496])),
    case("ReduceSum", [ones(1, 384)], f32([[384]])),
]


def assert_right(target, net, output, expected):
    (actual,) = target.run(net.model(output), net.feeds)
    tolerance = 1e-3 if expected.dtype == f16 else 2e-5
    np.testing.assert_allclose(actual, expected, tolerance, strict=True)


@pytest.mark.parametrize(("op", "inputs", "expected", "opset", "attributes"), CASES)
def test_one_operator(target, op, inputs, expected, opset, attributes):
    net = Net(opset)
    operands = [None if array is None else net.input(array) for array in inputs]
    assert_right(target, net, net.node(op, *operands, **attributes), expected)


def test_a_float16_norm_that_is_spelled_out(target):
    net = Net(17)
    x = net.input(f16([800, -800, 0, 0]))
    centred = net.Sub(x, net.ReduceMean(x))
    deviation = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, f16(2))), f16(1e-5)))
    assert_right(target, net, net.Div(centred, deviation), f16([1.414, -1.414, 0, 0]))


def test_ties_in_top_k_go_to_the_first(target):
    net = Net()
    _, indices = net.TopK(net.input(f32([3, 1, 3, 3])), i64([2]), outputs=2)
    assert_right(target, net, indices, i64([0, 2]))


def test_a_chain_with_more_inputs_than_bindings(target):
    net = Net()
    total = functools.reduce(net.Add, [net.input(f32([i])) for i in range(32)])
    assert_right(target, net, total, f32([496]))


@pytest.mark.parametrize("is_range", [True, False])
def test_many_transposes_that_do_not_cancel(target, is_range):
    """As one formula, an address would take twice as long to compute after each of them."""
    net, expected = Net(), np.arange(210)
    y = net.Range(i64(0), i64(210), i64(1)) if is_range else net.Abs(net.input(expected))
    for step in range(40):
        shape = [[2, 3, -1], [3, 5, -1], [5, 2, -1], [6, 5, -1]][step % 4]
        order = [[1, 0, 2], [0, 2, 1], [2, 1, 0]][step % 3]
        y = net.Transpose(net.Reshape(y, i64(shape)), perm=order)
        expected = expected.reshape(shape).transpose(order)
    assert_right(target, net, net.Add(y, net.input(i64([1]))), expected + 1)


def test_more_elements_than_one_row_of_workgroups(target):
    net = Net()
    (y,) = target.run(net.model(net.Add(net.input(np.zeros(2**24 + 1, f32)), f32(1))), net.feeds)
    assert y.shape == (2**24 + 1,) and (y == 1).all()


def test_a_table_larger_than_a_texture(target):
    net = Net()
    table = np.repeat(np.arange(16385, dtype=f32)[:, None], 384, axis=1)
    assert_right(target, net, net.Gather(table, net.input(i64([0, 16384]))), table[[0, 16384]])


def test_a_linear_layer_is_exact_every_time(target):
    rng, net = np.random.default_rng(0), Net()
    x, weights = (rng.integers(-3, 4, shape).astype(f32) for shape in ([1, 1500, 384], [384, 384]))
    runner = target.runner(net.model(net.MatMul(net.input(x), weights)))
    for _ in seeds(2, 100):
        np.testing.assert_array_equal(runner.run([x])[0], x @ weights)


def test_each_run_reads_its_own_inputs(target):
    net = Net()
    runner = target.runner(net.model(net.Neg(net.input(ones(3)))))
    first, second = runner.run([f32([1, 2, 3])]), runner.run([f32([4, 5, 6])])
    np.testing.assert_array_equal([first, second], [[[-1, -2, -3]], [[-4, -5, -6]]])


@pytest.mark.parametrize("index", [5, -6, 2**32 + 1])
def test_an_index_out_of_range_names_its_node(target, index):
    net = Net()
    model = net.model(net.Gather(net.input(ones(5)), net.input(i64([0, index]))))
    with pytest.raises(ingot.Error, match="gather0"):
        target.run(model, net.feeds)
