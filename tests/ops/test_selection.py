"""Operators that choose among their inputs: on the device, or in a step on the host."""

import ingot
import numpy as np
import pytest
from onnx import TensorProto, helper
from support import Net, assert_agrees, check, reference, seeds

f32, i32, i64 = np.float32, np.int32, np.int64


def host_nodes(runner):
    return runner._last_plan.host_nodes


def scene(seed, count=150):
    """Boxes with their corners in any order, and scores with ties."""
    rng = np.random.default_rng(seed)
    centres, sizes = rng.uniform(0, 20, (2, count, 2)), rng.uniform(-6, 6, (2, count, 2))
    boxes = np.concatenate([centres - sizes, centres + sizes], -1)
    return f32(boxes), f32(rng.integers(0, 40, (2, 3, count)) / 40)


@pytest.mark.parametrize("f16", [False, True])
def test_suppression_stays_on_the_device(target, f16):
    net, (boxes, scores) = Net(), scene(0)
    y = net.NonMaxSuppression(
        net.Neg(net.input(boxes)), net.input(scores), i64([2**62]), f32([0.3]), f32([0.25])
    )
    runner = check(target, net, y, f16=f16)
    assert not host_nodes(runner)
    assert runner._last_plan.segments == 2


@pytest.mark.parametrize("most", [2**40, 150])
def test_suppression_across_tiles_with_changing_counts(target, most):
    net, (boxes, scores) = Net(), scene(3, 600)
    given = net.input(boxes, [2, "n", 4]), net.input(scores, [2, 3, "n"])
    model = net.model(net.NonMaxSuppression(*given, i64([most]), f32([0.4])))
    runner = target.runner(model)
    for count in 600, 550, 530:
        feeds = dict(zip(given, (boxes[:, :count].copy(), scores[..., :count].copy()), strict=True))
        assert_agrees(runner.run(feeds)[0], reference(model, feeds)[0])


def test_boxes_that_overlap_by_just_the_limit_are_kept(target):
    net, boxes = Net(), f32([[[0, 0, 1, 10], [0, 0, 1, 3], [0, 0, 1, 4]]])
    given = net.input(boxes), net.input(f32([[[3, 2, 1]]]))
    check(target, net, net.NonMaxSuppression(*given, i64([9]), f32([0.3])))


@pytest.mark.parametrize(
    "bounds",
    [[], [i64([5])], [i64([-1])], [i64([99]), f32([1])], [i64([99]), f32([0.5]), f32([2])]],
)
@pytest.mark.parametrize("is_centred", [0, 1])
def test_suppression_with_each_bound(cpu, bounds, is_centred):
    net = Net()
    check(
        cpu,
        net,
        net.NonMaxSuppression(*map(net.input, [*scene(1), *bounds]), center_point_box=is_centred),
    )


@pytest.mark.parametrize("count", [0, 1, 30])
def test_suppression_of_constants(cpu, count):
    net = Net()
    check(cpu, net, net.NonMaxSuppression(*scene(2, count), i64([9]), f32([0.5])))


@pytest.mark.parametrize("dtype", [np.float16, f32, np.float64])
@pytest.mark.parametrize("side", [4, 7])
def test_determinants(target, dtype, side):
    x = np.random.default_rng(0).standard_normal((2, 3, side, side)).astype(dtype)
    x[0, 0, 0, 0], x[0, 1, 2], x[0, 2, 3, 3] = 0, 0, np.nan
    net = Net()
    (y,) = target.run(net.model(net.Neg(net.Det(net.Neg(net.input(x))))), net.feeds)
    with np.errstate(invalid="ignore"):
        assert_agrees(y, -np.linalg.det(-x.astype(float)).astype(dtype))


def test_a_determinant_does_not_overflow_on_its_way(cpu):
    net = Net()
    (y,) = cpu.run(
        net.model(net.Det(net.input(np.diag([1e200, 1e200, 1e-200, 3e-200])))), net.feeds
    )
    assert_agrees(y, np.float64(3))


@pytest.mark.parametrize(("bits", "real"), [(np.uint16, np.float16), (np.uint32, f32)])
def test_bit_casts_keep_every_bit(target, bits, real):
    most = np.iinfo(bits).max
    x = bits([[0, 1, most // 2 + 1], [most, most // 2 - 5, np.array(np.inf, real).view(bits) + 1]])
    net, codes = Net(26), [helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in (real, bits)]
    there = net.BitCast(net.Transpose(net.input(x)), to=codes[0])
    (y,) = target.run(net.model(net.BitCast(there, to=codes[1])), net.feeds, f16=True)
    np.testing.assert_array_equal(y, x.T, strict=True)


def check_unique(target, x, axis, is_sorted):
    net = Net()
    attributes = {"sorted": is_sorted} | ({} if axis is None else {"axis": axis})
    runner = target.runner(net.model(*net.Unique(net.input(x), outputs=4, **attributes)))
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis=axis)
    order = np.arange(len(firsts)) if is_sorted else firsts.argsort()
    expected = (
        values.take(order, axis or 0),
        firsts[order],
        order.argsort()[inverse.ravel()],
        counts[order],
    )
    for actual, wanted in zip(runner.run(net.feeds), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    assert not host_nodes(runner)


def test_unique_rows_stay_on_the_device(target):
    check_unique(target, np.random.default_rng(0).integers(0, 2, (300, 3)) << 40, 0, 0)


@pytest.mark.parametrize("seed", seeds(12, 100))
def test_unique(cpu, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-1, 1 + seed % 2, rng.integers(1, 5, 3)).astype([f32, i64, np.int8][seed % 3])
    check_unique(cpu, x, [None, 0, 1, -1][seed % 4], seed // 4 % 2)


@pytest.mark.parametrize("values", [[], [np.nan, 0, np.inf, np.nan, -0.0, -np.inf]])
def test_unique_of_nothing_and_of_special_values(cpu, values):
    check_unique(cpu, f32(values), None, 1)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf(cpu, mode):
    net, rng = Net(), np.random.default_rng(0)
    y = net.TfIdfVectorizer(
        net.input(rng.integers(0, 3, (4, 9))),
        **{"mode": mode, "min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2},
        **{"pool_int64s": [2, 7, 0, 1, 1, 1, 2, 0, 1], "ngram_counts": [0, 2, 6]},
        **{"ngram_indexes": [3, 0, 4, 1, 2], "weights": [0.5, 2.0, 3.0, 4.0, 5.0]},
    )
    check(cpu, net, y)


def test_max_roi_pool(target):
    net, rng = Net(), np.random.default_rng(0)
    boxes = f32(
        [[0, 0, 0, 17, 13], [1, 3, 5, 9, 7], [1, -9, -5, 4, 40], [0, 8, 8, 2, 2], [1, 50, 0, 60, 9]]
    )
    image = net.input(f32(rng.standard_normal((2, 3, 7, 9)) - 3))
    check(
        target, net, net.MaxRoiPool(image, net.input(boxes), pooled_shape=[2, 4], spatial_scale=0.5)
    )


def test_max_unpool_undoes_max_pool(target):
    net, window = Net(), {"kernel_shape": [2, 3], "strides": [2, 3]}
    x = net.input(f32(np.random.default_rng(0).standard_normal((2, 3, 4, 6))))
    check(target, net, net.MaxUnpool(*net.MaxPool(x, outputs=2, **window), **window))


@pytest.mark.parametrize("is_given", [True, False])
def test_optionals_pass_through_branches(cpu, is_given):
    def branch(node):
        return helper.make_graph([node], "branch", [], [helper.make_empty_tensor_value_info("y")])

    net = Net()
    x, kind = net.input(f32([1, 2])), helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    optional = net.If(
        net.input(np.bool_(is_given)),
        then_branch=branch(helper.make_node("Optional", [x], ["y"])),
        else_branch=branch(helper.make_node("Optional", [], ["y"], type=kind)),
    )
    assert cpu.run(net.model(net.OptionalHasElement(optional)), net.feeds) == (is_given,)
    model = net.model(net.OptionalGetElement(optional))
    if is_given:
        assert_agrees(cpu.run(model, net.feeds)[0], f32([1, 2]))
    else:
        with pytest.raises(ingot.Error, match="the optional is empty"):
            cpu.run(model, net.feeds)
