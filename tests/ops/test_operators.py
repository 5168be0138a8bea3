"""What ONNX's node tests leave out: older opsets, random settings, and nodes that are wrong.

Lowering is the same for every device, so these run on the CPU, against ONNX Runtime or NumPy.
"""

import ingot
import numpy as np
import pytest
from ingot._model import NO_FUSION
from onnx import TensorProto, helper
from support import CPU, Net, assert_agrees, check, normal, seeds

f32, i64 = np.float32, np.int64


def case(opset, op, *operands, **attributes):
    """The first operand is an input, and the others are constants."""
    return pytest.param(opset, op, operands, attributes, id=f"{op}-{opset}")


def one_node(opset, op, operands, attributes):
    net = Net(opset)
    outputs = net.node(op, net.input(operands[0]), *operands[1:], **attributes)
    return net, *([outputs] if isinstance(outputs, str) else outputs)


IMAGE, CUBE, EMPTY = normal(2, 4, 5, 6), normal(2, 3, 4), f32([])
BOXES = f32([[0, 0, 4, 4], [1.5, 0.5, 7, 3], [-3, 2, 2.2, 2.4]])

MEANINGS = [
    case(7, "Softmax", CUBE),
    case(11, "Softmax", CUBE, axis=-2),
    case(13, "Softmax", CUBE, axis=1),
    case(11, "LogSoftmax", CUBE),
    case(11, "Hardmax", CUBE),
    case(7, "Clip", f32([-np.inf, -1, 2]), max=0.5),
    case(13, "Clip", f32([-np.inf, np.inf, 2]), None, f32(0.5)),
    case(7, "Pad", CUBE, pads=[0, 1, -1, 0, 2, 1], value=1.5),
    case(7, "Pad", CUBE, pads=[0, 2, 1, 0, 0, 3], mode="reflect"),
    case(18, "Pad", CUBE, i64([2, -1, 1, 3]), None, i64([-1, 1]), mode="edge"),
    case(19, "Pad", CUBE, i64([0, 1, 3, 0, 2, 4]), mode="wrap"),
    case(7, "Slice", CUBE, starts=[1, -3], ends=[100, -1], axes=[0, 2]),
    case(10, "Slice", CUBE, i64([-1]), i64([-(2**63)]), i64([2]), i64([-2])),
    case(7, "Split", CUBE, axis=2, split=[1, 3], outputs=2),
    case(18, "Split", normal(7), num_outputs=3, outputs=3),
    case(7, "Squeeze", normal(1, 3, 1), axes=[2]),
    case(13, "Squeeze", normal(1, 3, 1)),
    case(11, "Unsqueeze", CUBE, axes=[-1, 0]),
    case(7, "ReduceSum", CUBE, axes=[0, 2], keepdims=0),
    case(17, "ReduceMean", CUBE, axes=[-1]),
    case(13, "ReduceMean", np.int32([[1, 2], [-7, 2]]), axes=[1]),
    case(13, "ReduceL2", np.int32([[3, 4], [5, 12]]), axes=[1]),
    case(7, "Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    case(9, "Upsample", IMAGE, f32([1, 1, 2, 3]), mode="linear"),
    case(10, "Resize", IMAGE, f32([1, 1, 0.6, 1.7])),
    case(
        11,
        "Resize",
        IMAGE,
        EMPTY,
        EMPTY,
        i64([2, 4, 3, 9]),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    case(13, "Resize", normal(1, 1, 10, 10), None, f32([1, 1, 0.7, 1.1]), nearest_mode="floor"),
    case(7, "BatchNormalization", CUBE, *np.abs(normal(4, 3, 4)), spatial=0),
    case(9, "BatchNormalization", CUBE, *np.abs(normal(4, 3))),
    case(15, "BatchNormalization", normal(5), *np.abs(normal(4, 1))),
    case(21, "GroupNormalization", IMAGE, *normal(2, 4), num_groups=2),
    case(7, "LRN", IMAGE, size=3, alpha=0.5),
    case(7, "GlobalLpPool", IMAGE, p=3),
    case(10, "RoiAlign", IMAGE, BOXES, i64([1, 0, 1]), output_height=2, output_width=3),
    case(16, "RoiAlign", IMAGE, BOXES, i64([1, 0, 1]), output_height=2, spatial_scale=0.9),
    case(16, "GridSample", IMAGE, normal(2, 3, 3, 2), mode="bicubic", padding_mode="reflection"),
    case(12, "MaxPool", normal(2, 2, 4, 3, 5), kernel_shape=[2, 2, 2], storage_order=1, outputs=2),
    case(14, "CumSum", normal(2, 9000), i64(1), reverse=1, exclusive=1),
    case(13, "Gather", CUBE, i64([[2, 1], [0, -1]]), axis=2),
    case(13, "Gather", CUBE, i64([[3, 2], [1, 0]]), axis=2),
    case(13, "GatherElements", CUBE, i64([[[1, -1]], [[0, 2]]]), axis=1),
    case(13, "Mod", np.int32([7, -7, 7, -7, 6]), np.int32([3, 3, -3, -3, -3])),
    case(
        13,
        "Gemm",
        normal(3, 2),
        normal(4, 3),
        normal(2, 1),
        transA=1,
        transB=1,
        alpha=0.5,
        beta=2.0,
    ),
    case(9, "TopK", CUBE, k=2, axis=1, outputs=2),
    case(20, "IsInf", f32([np.inf, 1]), detect_negative=0, detect_positive=0),
    case(13, "Resize", np.uint8([[0, 40], [80, 200]]), None, f32([1, 2]), mode="linear"),
    case(17, "DFT", normal(2, 5, 3, 2), i64(8), inverse=1),
    case(17, "STFT", normal(2, 40, 1), i64(6), normal(9)),
]


@pytest.mark.parametrize(("opset", "op", "operands", "attributes"), MEANINGS)
def test_meanings(opset, op, operands, attributes):
    check(CPU, *one_node(opset, op, operands, attributes))


def test_group_normalization_scaled_whole_groups_in_opset_18():
    x, (scale, bias) = IMAGE.reshape(2, 2, -1), normal(2, 2, 1)
    expected = (x - x.mean(2, keepdims=True)) / np.sqrt(
        x.var(2, keepdims=True) + 1e-5
    ) * scale + bias
    net, y = one_node(18, "GroupNormalization", [IMAGE, scale[:, 0], bias[:, 0]], {"num_groups": 2})
    assert_agrees(CPU.run(net.model(y), net.feeds)[0], expected.reshape(IMAGE.shape))


def test_batch_normalization_trains_on_a_list_as_on_one_channel():
    x, (scale, bias, mean, variance) = normal(7), np.abs(normal(4, 1))
    net, *outputs = one_node(
        15,
        "BatchNormalization",
        [x, scale, bias, mean, variance],
        {"training_mode": 1, "outputs": 3},
    )
    y, new_mean, _ = CPU.run(net.model(*outputs), net.feeds)
    assert_agrees(y, (x - x.mean()) / np.sqrt(x.var() + f32(1e-5)) * scale + bias)
    assert_agrees(new_mean, f32(0.9) * mean + f32(0.1) * x.mean())


HALVED = {
    "far mean": (
        "BatchNormalization",
        [[[1000, 1001, 1002]] * 2],
        [[1, 2], [0, 1], [1001, 1000], [0.7, 0.3]],
        {},
    ),
    "huge shift": (
        "BatchNormalization",
        [[[8000, 8004, 8008] * 20] * 2],
        [[1, 2], [0, 1], [8004, 8000], [0.01, 0.02]],
        {},
    ),
    "huge count": (
        "AveragePool",
        np.ones((1, 1, 270, 270)),
        [],
        {"kernel_shape": [260, 260], "pads": [1] * 4, "strides": [6, 6]},
    ),
    "huge sum": ("GlobalAveragePool", np.full((1, 2, 64, 64), 100), [], {}),
    "huge squares": ("LayerNormalization", [[800, -800, 0, 0]], [[1, 2, 3, 4]], {}),
}


@pytest.mark.parametrize("flags", [0, NO_FUSION], ids=["fused", "unfused"])
@pytest.mark.parametrize("dtype", [np.float16, f32])
@pytest.mark.parametrize("name", HALVED)
def test_statistics_stay_out_of_float16(name, dtype, flags):
    """Whether float16 is the model's type or the precision that is asked for."""
    op, x, constants, attributes = HALVED[name]
    net, y = one_node(21, op, [np.array(t, dtype) for t in (x, *constants)], attributes)
    check(CPU.but(flags), net, y, f16=True)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "ReduceLogSumExp", "ReduceMean"])
def test_the_total_of_a_row_that_is_split_stays_out_of_float16(op):
    x = 1 + normal(1, 2**20 + 64) / 8
    check(CPU, *one_node(21, op, [x], {}), f16=True)


def test_a_crop_is_surrounded_by_an_infinite_value():
    operands = [f32([[1, 2], [3, 4]]), f32([0, 0, 2, 1]), None, i64([3, 3])]
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": np.inf}
    check(CPU, *one_node(21, "Resize", operands, {"mode": "linear", **crop}))


@pytest.mark.parametrize(("opset", "keys_seen"), [(23, 3), (24, 1)])
def test_an_attention_mask_of_one_key_broadcasts_until_opset_24(opset, keys_seen):
    zeros, values = np.zeros((1, 1, 3, 2), f32), normal(1, 1, 3, 2)
    mask = np.array([[True], [False], [True]])
    net, y = one_node(opset, "Attention", [zeros, zeros, values, mask], {})
    expected = mask * values[:, :, :keys_seen].mean(2, keepdims=True)
    assert_agrees(CPU.run(net.model(y), net.feeds)[0], expected)


def random_window(rng):
    """Spatial extents, a kernel that fits them, and the attributes that go with it."""
    rank = rng.integers(1, 4)
    kernel, strides, dilations = (rng.integers(1, most + 1, rank) for most in (4, 3, 2))
    attributes = {"strides": strides.tolist()}
    if rng.random() < 0.3:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        kernel = np.maximum(kernel, strides)
    else:
        attributes["dilations"] = dilations.tolist()
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
    extents = (kernel - 1) * dilations + rng.integers(1, 5, rank)
    return extents.tolist(), kernel.tolist(), attributes


@pytest.mark.parametrize("seed", seeds(40, 600))
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_random_convolutions(op, seed):
    rng = np.random.default_rng(seed)
    extents, kernel, attributes = random_window(rng)
    batch, groups, inputs, outputs = rng.integers(1, 4, 4).tolist()
    channels = [groups * outputs, inputs] if op == "Conv" else [groups * inputs, outputs]
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    x, weights = normal(batch, groups * inputs, *extents), normal(*channels, *kernel, seed=1)
    operands = [x, weights, normal(groups * outputs)]
    check(CPU, *one_node(21, op, operands, {"group": groups, **attributes}))


@pytest.mark.parametrize("seed", seeds(30, 400))
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_random_pools(op, seed):
    rng = np.random.default_rng(seed)
    extents, kernel, attributes = random_window(rng)
    attributes["kernel_shape"] = kernel
    attributes["ceil_mode"] = int("pads" in attributes and rng.random() < 0.5)
    attributes |= {"outputs": 2} if op == "MaxPool" else {"count_include_pad": seed % 2}
    check(CPU, *one_node(22, op, [normal(2, 3, *extents)], attributes))


@pytest.mark.parametrize("seed", seeds(40, 600))
def test_random_resizes(seed):
    rng = np.random.default_rng(seed)
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": str(rng.choice(["nearest", "linear", "cubic"])),
        "coordinate_transformation_mode": str(rng.choice(modes)),
    }
    x = normal(1, 2, *rng.integers(4, 12, 2))
    scales = f32(
        [1, 1, *rng.choice([0.5, 2, 4] if attributes["mode"] == "nearest" else [0.6, 1.5, 2], 2)]
    )
    check(CPU, *one_node(19, "Resize", [x, None, scales], attributes))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij,ij->j", [(2, 3), (2, 3), (1, 3)]),
        ("...ij, ...jk -> ...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("bA", [(2, 3)]),
        ("i...,i", [(2, 3, 4), (2,)]),
        (",i->", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    net, arrays = Net(), [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    model = net.model(net.Einsum(*map(net.input, arrays), equation=equation))
    assert_agrees(CPU.run(model, arrays)[0], np.einsum(equation, *arrays))


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "activations", "attributes"),
    [
        ("RNN", 1, ["LeakyRelu"], {"activation_alpha": [0.3, 0.6]}),
        ("GRU", 3, ["Sigmoid", "Softsign"], {"linear_before_reset": 1, "clip": 1.5}),
        ("GRU", 3, ["Sigmoid", "Tanh"], {}),
        ("RNN", 1, ["ScaledTanh"], {"activation_alpha": [2.0, 0.6], "activation_beta": [0.4, 1.5]}),
        ("LSTM", 4, ["Sigmoid", "Tanh", "Softsign"], {"clip": 2.0}),
        ("LSTM", 4, ["Sigmoid", "Tanh", "Tanh"], {"input_forget": 1}),
    ],
)
def test_recurrent_layers(op, gates, activations, attributes, direction):
    count, width = 1 + (direction == "bidirectional"), 5
    operands = [
        normal(4, 3, 2),
        normal(count, gates * width, 2),
        normal(count, gates * width, width),
    ]
    operands += [normal(count, 2 * gates * width), np.int32([4, 1, 3]), normal(count, 3, width)]
    if op == "LSTM":
        operands += [normal(count, 3, width, seed=1), normal(count, 3 * width, seed=2)]
    common = {"hidden_size": width, "direction": direction, "outputs": 2 + (op == "LSTM")}
    check(
        CPU, *one_node(14, op, operands, {"activations": activations * count} | common | attributes)
    )


def test_a_batch_first_layer_takes_its_initial_state_batch_first():
    x, state, weights = normal(4, 3, 2), normal(1, 3, 5), (normal(1, 5, 2), normal(1, 5, 5))
    results = []
    for layout in 0, 1:
        operands = [x.swapaxes(0, layout), *weights, None, None, state.swapaxes(0, layout)]
        net, _, last = one_node(14, "RNN", operands, {"layout": layout, "outputs": 2})
        results.append(CPU.run(net.model(last), net.feeds)[0].swapaxes(0, layout))
    assert_agrees(*results)


def test_an_integer_matmul_with_a_zero_point_for_each_row():
    a, zeros, b = (
        np.uint8([[9, 200, 3], [0, 7, 255]]),
        np.uint8([8, 100]),
        np.int8([[1], [-2], [3]]),
    )
    net, y = one_node(21, "MatMulInteger", [a, b, zeros], {})
    assert_agrees(CPU.run(net.model(y), net.feeds)[0], (np.int32(a) - zeros[:, None]) @ b)


def body(inputs, outputs, *nodes):
    """Inputs are names with their types, and nodes are an operator, its inputs and its output."""
    nodes = [helper.make_node(op, operands, [result]) for op, *operands, result in nodes]
    inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()]
    return helper.make_graph(
        nodes, "body", inputs, map(helper.make_empty_tensor_value_info, outputs)
    )


LOOP_INPUTS = {"i": TensorProto.INT64, "going": TensorProto.BOOL, "value": TensorProto.FLOAT}


def test_a_loop_that_ends_on_its_data(target):
    net = Net()
    x, limit = net.input(f32([1])), net.operand(f32([20]))
    nodes = ("Add", "value", "value", "twice"), ("Less", "twice", limit, "more")
    doubling = body(LOOP_INPUTS, ["more", "twice", "value"], *nodes)
    outputs = net.Loop(None, net.Less(x, limit), x, body=doubling, outputs=2)
    runner = target.runner(net.model(*outputs))
    for start, last, seen in (1, 32, [1, 2, 4, 8, 16]), (6, 24, [6, 12]), (50, 50, []):
        actual = runner.run([f32([start])])
        assert_agrees(actual[0], f32([last]))
        assert_agrees(actual[1], f32(seen).reshape(-1, 1))


def test_a_loop_that_never_ends_is_refused():
    net = Net()
    forever = body(LOOP_INPUTS, ["going", "value"])
    model = net.model(net.Loop(None, np.bool_(True), net.input(f32(1)), body=forever))
    with pytest.raises(ingot.Error, match="limit of 100000 iterations"):
        CPU.run(model, net.feeds)


def test_each_branch_of_a_condition_on_data(target):
    net = Net()
    x = net.input(f32([1, 2]))
    branches = {
        "then_branch": body({}, ["a"], ("Neg", x, "a")),
        "else_branch": body({}, ["b"], ("ReduceMax", x, "b")),
    }
    runner = target.runner(net.model(net.If(net.Less(net.ReduceSum(x), f32(0)), **branches)))
    for given, expected in ([1, 2], [2]), ([-1, -2], [1, 2]), ([3, 1], [3]):
        assert_agrees(runner.run([f32(given)])[0], f32(expected))


def test_scan_along_other_axes_and_backwards():
    net = Net()
    nodes = ("Add", "total", "item", "next"), ("Neg", "next", "shown")
    summing = body(dict.fromkeys(["total", "item"], TensorProto.FLOAT), ["next", "shown"], *nodes)
    inputs = {"num_scan_inputs": 1, "scan_input_axes": [-1], "scan_input_directions": [1]}
    outputs = {"scan_output_axes": [1], "scan_output_directions": [1], "outputs": 2}
    check(CPU, net, *net.Scan(normal(2, 3), net.input(CUBE), body=summing, **inputs, **outputs))


def test_a_scan_of_nothing_gives_its_state_and_no_slices():
    net, state = Net(), normal(3)
    nodes = ("Add", "total", "item", "next"), ("Neg", "next", "shown")
    summing = body(dict.fromkeys(["total", "item"], TensorProto.FLOAT), ["next", "shown"], *nodes)
    outputs = net.Scan(state, net.input(normal(0, 3)), body=summing, num_scan_inputs=1, outputs=2)
    last, slices = CPU.run(net.model(*outputs), net.feeds)
    assert_agrees(last, state)
    assert slices.shape == (0, 3)


def test_a_sequence_outlives_a_shape_that_is_read_back():
    net = Net()
    pieces = net.SplitToSequence(net.Abs(net.input(normal(7))), i64(3))
    check(CPU, net, net.SequenceAt(pieces, net.input(i64(-1))), net.SequenceAt(pieces, i64(1)))


WRONG_SEQUENCES = {
    "input 0 is a sequence, but must be a tensor": lambda net, x: net.Neg(x),
    "cannot hold a int64 tensor": lambda net, x: net.SequenceLength(net.SequenceInsert(x, i64(1))),
    "position 2 is outside a sequence of 2": lambda net, x: net.SequenceAt(x, i64(2)),
    "the position is a sequence": lambda net, x: net.SequenceAt(x, net.SequenceConstruct(i64(0))),
    "is a tensor, but must be a sequence": lambda net, x: net.SequenceLength(CUBE),
    "the sequence is empty": lambda net, x: net.ConcatFromSequence(net.SequenceEmpty(), axis=0),
}


@pytest.mark.parametrize("words", WRONG_SEQUENCES)
def test_a_wrong_use_of_a_sequence_is_refused(words):
    net = Net()
    y = WRONG_SEQUENCES[words](net, net.SplitToSequence(net.input(CUBE)))
    with pytest.raises(ingot.Error, match=words):
        CPU.run(net.model(net.Size(y)), net.feeds)


def test_sequences():
    net = Net()
    pieces = net.SplitToSequence(net.input(CUBE), axis=1, keepdims=0)
    longer = net.SequenceInsert(pieces, net.SequenceAt(pieces, i64(-2)))
    first, second = (net.SequenceInsert(longer, normal(2, 4, seed=i)) for i in range(2))
    second = net.SequenceErase(net.SequenceInsert(second, normal(2, 4, seed=2), i64(1)), i64(0))
    squaring = body({"item": TensorProto.FLOAT}, ["square"], ("Mul", "item", "item", "square"))
    joined = net.ConcatFromSequence(net.SequenceMap(first, body=squaring), axis=0)
    stacked = net.ConcatFromSequence(second, axis=-1, new_axis=1)
    check(CPU, net, joined, stacked, net.SequenceLength(second))


def test_sequences_that_lose_an_end_stay_apart():
    net = Net()
    whole = net.SplitToSequence(net.input(normal(5)))
    shorter = [net.SequenceErase(whole, *position) for position in ([], [i64(0)], [i64(2)])]
    longer = [net.SequenceInsert(x, f32([i])) for i, x in enumerate(shorter)]
    check(CPU, net, *(net.ConcatFromSequence(x, axis=0) for x in (*longer, *shorter, whole)))


def test_shape_arithmetic_costs_no_kernel_and_no_segment():
    net = Net()
    x = net.input(CUBE, ["batch", 3, 4])
    batch = net.Unsqueeze(net.Gather(net.Shape(x), i64(0)), i64([0]))
    shape = net.Concat(net.Div(net.Mul(batch, i64(6)), i64(2)), i64([-1]), axis=0)
    runner = check(CPU, net, net.Relu(net.Reshape(x, shape)))
    assert (runner._last_plan.dispatches, runner._last_plan.segments) == (1, 1)


WRONG_NODES = {
    "axis 3 does not fit rank 3": case(21, "Softmax", CUBE, axis=3),
    "'axis' is a float, but must be an integer": case(21, "Softmax", CUBE, axis=1.0),
    "'keepdims' is 2, but must be 0 or 1": case(21, "ArgMax", CUBE, keepdims=2),
    "must hold floats, not int64": case(21, "Softplus", i64([1])),
    "[2, 3, 4] and [5] do not broadcast": case(21, "Add", CUBE, normal(5)),
    "float32 and int64": case(21, "Add", CUBE, i64(1)),
    "[2, 3, 4] cannot be reshaped to [5, -1]": case(21, "Reshape", CUBE, i64([5, -1])),
    "name axis 0 twice": case(21, "Transpose", CUBE, perm=[0, 0, 1]),
    "axis 1 of shape [2, 3, 4] cannot be squeezed": case(21, "Squeeze", CUBE, i64([1])),
    "rank 17 is past the limit": case(21, "Unsqueeze", CUBE, np.arange(14)),
    "past the limit of 2147483647 elements": case(21, "Expand", CUBE, i64([2**28, 1, 1, 1])),
    "the step along axis 0 is 0": case(21, "Slice", CUBE, *i64([[0], [1], [0], [0]])),
    "split into the sizes [1, 2]": case(21, "Split", CUBE, i64([1, 2]), outputs=2),
    "pads has 2 values, but must have 6": case(21, "Pad", CUBE, i64([1, 1])),
    "'mirror', but must be one of": case(21, "Pad", CUBE, i64([0] * 6), mode="mirror"),
    "has 4 channels, but weights of shape [2, 3, 1, 1]": case(
        21, "Conv", IMAGE, normal(2, 3, 1, 1)
    ),
    "strides is [0, 1]": case(21, "Conv", IMAGE, normal(2, 4, 1, 1), strides=[0, 1]),
    "spans 9 does not fit axis 2": case(21, "MaxPool", IMAGE, kernel_shape=[9, 1]),
    "'kernel_shape' is required": case(21, "MaxPool", IMAGE),
    "the scale of axis 3 is -1": case(21, "Resize", IMAGE, None, f32([1, 1, 1, -1])),
    "the scale has shape [3], but must have [4]": case(
        21, "InstanceNormalization", IMAGE, *normal(2, 3)
    ),
    "gives 2 axes to an operand of shape [2, 3, 4]": case(21, "Einsum", CUBE, equation="ij->j"),
    "new or repeated index 'x'": case(21, "Einsum", CUBE, equation="ijk->x"),
    "too few terms for 2 operands": case(21, "Einsum", CUBE, CUBE, equation="ijk"),
    "cannot be repeated -1 times": case(21, "Tile", CUBE, i64([1, -1, 1])),
    "no elements to pad with": case(21, "Pad", EMPTY, i64([1, 1]), mode="edge"),
    "the step is 0": case(21, "Range", *i64([0, 5, 0])),
    "larger than data of shape [2, 3, 4]": case(21, "GatherElements", CUBE, i64([[[0] * 5]])),
    "leaves nothing of 5 outputs": case(
        21, "ConvTranspose", IMAGE, normal(4, 1, 1, 1), pads=[3] * 4
    ),
    "exactly one of scales and sizes": case(21, "Resize", IMAGE),
    "past the limit of 67108864 entries": case(17, "DFT", normal(1, 9, 1), i64(2**26)),
    "the ratio is 1.5": case(21, "Dropout", CUBE, f32(1.5), np.bool_(True)),
}


@pytest.mark.parametrize("words", WRONG_NODES)
def test_a_wrong_node_is_named_with_its_values(words):
    opset, op, operands, attributes = WRONG_NODES[words].values
    net, *outputs = one_node(opset, op, operands, attributes)
    with pytest.raises(ingot.Error) as caught:
        CPU.run(net.model(net.Size(outputs[0])), net.feeds)
    assert f"{op} '{op.lower()}0': " in str(caught.value) and words in str(caught.value)
