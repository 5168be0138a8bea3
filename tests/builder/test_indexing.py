"""Indexing and assignment against NumPy, through graph.h and through models with run-time masks."""

import c_api
import ingot
import numpy as np
import pytest
from graph_support import check, graph_on, noise, op, sample
from onnx import helper
from support import Net, assert_agrees, seeds

TYPES = [np.float32, np.float16, np.int64, np.int32, np.int16, np.uint8, np.bool_]
INDEX_TYPES = [np.int64, np.int32, np.int16, np.int8, np.uint8, np.uint32, np.uint64]
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def elements(rng, shape, dtype):
    """Small whole numbers, so that sums are exact in any order, with high words for int64."""
    x = rng.integers(0 if np.dtype(dtype).kind in "ub" else -2, 2, shape).astype(dtype)
    return np.asarray(x * (2**33 + 1) if dtype is np.int64 else x)


def broadcasting_to(rng, shape):
    shape = [extent if rng.random() < 0.75 else 1 for extent in shape]
    return shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.4 else shape


def random_subscript(rng, shape):
    """Integer tensors that broadcast together, whole axes (None), and at most one mask."""
    common, mask, first = list(rng.integers(1, 5, rng.integers(3))), None, rng.integers(len(shape))
    if rng.random() < 0.35:
        mask = np.asarray(rng.random(shape[first : first + rng.integers(1, 3)]) < 0.6)
        common = [*common[:1], int(mask.sum())]
    indices, axis = [], 0
    while axis < len(shape) and (axis <= first or rng.random() < 0.8):
        if axis == first and mask is not None:
            indices.append(mask)
        elif axis == first or rng.random() < 0.5:
            dtype = INDEX_TYPES[rng.integers(len(INDEX_TYPES))]
            least = -shape[axis] if np.dtype(dtype).kind == "i" else 0
            indices.append(rng.integers(least, shape[axis], broadcasting_to(rng, common), dtype))
        else:
            indices.append(None)
        axis += mask.ndim if indices[-1] is mask is not None else 1
    return indices


def as_key(indices):
    return tuple(slice(None) if index is None else index for index in indices)


def assigned(x, key, values, combining="none"):
    """NumPy does not promise which of repeated indices wins, so this assigns them in turn."""
    positions = np.arange(x.size).reshape(x.shape)[key]
    values, flat = np.broadcast_to(values, np.shape(positions)).ravel(), x.flatten()
    if combining != "none":
        UFUNCS[combining].at(flat, np.ravel(positions), values)
        return flat.reshape(x.shape)
    unique, last = np.unique(np.ravel(positions)[::-1], return_index=True)
    flat[unique] = values[::-1][last]
    return flat.reshape(x.shape)


def put_options(reduction):
    """graph.h's name for one of ONNX's reductions."""
    return {"combining": "overwrite" if reduction == "none" else reduction}


def run_own(target, net, *outputs):
    """Runs a net of Ingot's own operators, whose results' types ONNX cannot infer."""
    model = net.model()
    model.opset_import.append(helper.make_opsetid("ingot", 1))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    for node in model.graph.node:
        node.domain = "ingot"
    return target.run(model, net.feeds)


def test_advanced_indexing_and_assignment(target):
    for seed in seeds(120, 1000) if target.device == "cpu" else sample(target, range(24), on_gpu=4):
        rng, net = np.random.default_rng(seed), Net()
        shape = [int(rng.choice([1, 2, 3, 5, 8])) for _ in range(rng.integers(1, 5))]
        x = elements(rng, shape, TYPES[rng.integers(len(TYPES))])
        indices = random_subscript(rng, shape)
        taken = x[as_key(indices)]
        values = elements(rng, broadcasting_to(rng, np.shape(taken)), x.dtype.type)
        combining = str(rng.choice(["none", "none", "add", "add", "mul", "min", "max"]))
        given = net.input if rng.random() < 0.75 else net.operand
        names = [None if index is None else given(index) for index in indices]
        data = net.input(x)
        put = net.IndexPut(data, net.input(values), *names, reduction=combining)
        actual = run_own(target, net, net.Index(data, *names), put)
        np.testing.assert_array_equal(actual[0], taken, f"seed {seed}", strict=True)
        expected = assigned(x, as_key(indices), values, combining)
        np.testing.assert_array_equal(actual[1], expected, f"seed {seed}", strict=True)


def test_many_repeated_rows(target):
    cases = [
        (300, 500, 256, np.float32, "none"),
        (50, 70000, 1, np.uint8, "none"),
        (5_000_000, 300, 1, np.uint8, "none"),
        (7, 70001, 1, np.int64, "add"),
        (40, 300, 24, np.float16, "add"),
        (40, 3000, 3, np.int32, "max"),
    ]
    for height, count, width, dtype, combining in sample(target, cases, on_gpu=2):
        rng, graph = np.random.default_rng(count), graph_on(target)
        x, values = elements(rng, (height, width), dtype), elements(rng, (count, width), dtype)
        rows = rng.choice(rng.integers(-height, height, 200), count)
        put = op.index_put(
            graph.feed(x), [graph.feed(rows)], graph.feed(values), **put_options(combining)
        )
        (actual,) = graph.runner(graph.apply(put)).run(graph.feeds)
        np.testing.assert_array_equal(actual, assigned(x, rows, values, combining))


def test_float_sums_repeat_their_bits(target):
    graph, x, updates = graph_on(target), noise(3, 5), noise(3, 4000)
    indices = np.random.default_rng(0).integers(0, 5, updates.shape)
    # The package says this as a scatter that adds, and never calls ingot_op_scatter_add.
    operator = c_api.op("scatter_add", *map(graph.feed, (x, indices, updates)), 1)
    declared = ingot.ValueInfo("", x.dtype, x.shape)
    total = ingot.Value(graph, c_api.result("graph_add", graph, operator), declared)
    key = np.arange(3)[:, None], indices
    runner = check(graph, (total, assigned(x.astype(np.float64), key, updates, "add")))
    assert len({runner.run(graph.feeds)[0].tobytes() for _ in range(3)}) == 1


def test_pytorch_operators(target):
    graph, x, updates = graph_on(target), noise(4, 6), noise(5, 6)
    along, rows = np.array([[3, 0, -1], [0, 0, 1]]), np.array([2, -3, 1, 0], np.int8)
    data, key = graph.feed(x), (along, np.arange(3))
    positions, picks, source = graph.feed(along), graph.feed(rows), graph.feed(updates)
    zeroed = np.where((rows % 4 == 1)[:, None], 0, x[rows])
    pairs = [
        (op.index_select(data, picks, 1), x[:, rows]),
        (op.gather_elements(data, positions, 0), x[key]),
        (op.unchecked("embedding", data, picks, padding_idx=1), x[rows]),
        (op.embedding(data, picks, zeros_at=1), zeroed),
        (op.index(data, [None, positions]), x[:, along]),
        (op.scatter(data, positions, source, 0), assigned(x, key, updates[:2, :3])),
        (op.scatter(data, positions, graph.constant(np.float32(7)), 0), assigned(x, key, 7)),
    ]
    check(graph, *((graph.apply(operator), expected) for operator, expected in pairs))


@pytest.mark.parametrize("shape", [(9, 4), (900, 80)], ids=["as a view", "in place"])
def test_slice_and_select_scatter(target, shape):
    graph, x, pairs = graph_on(target), noise(*shape), []
    data = graph.feed(x)
    for start, end, step in (1, 6, 2), (-2, 2**62, 1), (7, -(2**62), -3), (5, 2, 1):
        updates = -x[start:end:step]
        operator = op.slice_scatter(data, graph.feed(updates), 0, start, end, step)
        pairs.append((graph.apply(operator), assigned(x, slice(start, end, step), updates)))
    operator = op.select_scatter(data, graph.feed(-x[:, 0]), 1, -2)
    check(graph, *pairs, (graph.apply(operator), assigned(x, (slice(None), -2), -x[:, 0])))


def test_an_expanded_index_moves_whole_rows(target):
    graph, x, updates = graph_on(target), noise(6, 16), noise(9, 16)
    rows = np.arange(9)[:, None] * 5 % 6
    expanded = graph.onnx("Expand", graph.feed(rows), graph.constant([9, 16]))
    total = graph.scatter(graph.feed(x), expanded, graph.feed(updates), combining="add")
    runner = check(graph, (total, assigned(x, rows[:, 0], updates, "add")))
    assert runner._last_plan.kernels[-1].name == "scatter_9x16"


def kinds(runner):
    return [kernel.name.split("_")[0] for kernel in runner._last_plan.kernels]


@pytest.mark.parametrize("f16", [False, True])
def test_a_scatter_writes_in_place_after_earlier_readers(target, f16):
    graph, x, row = graph_on(target, f16=f16), noise(40, 64), noise(64)
    cache, update = graph.softmax(graph.feed(x), 0), graph.feed(row)
    before = graph.onnx("ReduceMax", cache, graph.constant([1]))
    expected = np.exp(x) / np.exp(x).sum(0)
    largest = expected.max(1, keepdims=True)
    for position in 3, -1:
        cache = graph.index_put(cache, [graph.feed(np.array(position))], update)
        expected[position] = row
    runner = check(graph, (before, largest), (cache, expected), f16=f16)
    assert kinds(runner) == ["reduce", "reduce", "scatter", "scatter"]


def test_a_linked_input_is_updated_in_place(target):
    graph, x, values, rows = graph_on(target), noise(40, 64), noise(3, 64), np.array([7, -1, 7])
    put = op.index_put(graph.feed(x), [graph.feed(rows)], graph.feed(values), combining="add")
    runner = graph.runner(graph.apply(put))
    runner.link(0, 0)
    runner.run(graph.feeds)
    assert_agrees(runner.run()[0], assigned(x, rows, 2 * values, "add"))
    assert kinds(runner)[-1] == "scatter"
    assert "map_2560" not in [kernel.name for kernel in runner._last_plan.kernels]


def test_a_later_reader_sees_the_old_value(target):
    graph, x, row = graph_on(target), noise(40, 64), noise(64)
    old = graph.activation("tanh", graph.feed(x))
    new = graph.index_put(old, [graph.feed(np.array(5))], graph.feed(row))
    change = graph.sub(new, old)
    check(graph, (change, assigned(np.tanh(x), 5, row) - np.tanh(x)))


def test_rows_move_within_one_tensor(target):
    graph, x, rows = graph_on(target), noise(6, 8), np.arange(6)
    data = graph.activation("tanh", graph.feed(x))
    moved = graph.index(data, [graph.feed(rows[::-1].copy())])
    check(graph, (graph.index_put(data, [graph.feed(rows)], moved), np.tanh(x)[::-1]))


def test_gathers_and_constant_scatters_fuse(target):
    graph, x, values, rows = graph_on(target), noise(8, 16), noise(3, 16), np.array([5, 0, 5])
    put = graph.index_put(graph.feed(x), [graph.constant(rows)], graph.feed(values))
    taken = graph.embedding(put, graph.feed(rows))
    result = graph.activation("tanh", taken)
    assert kinds(check(graph, (result, np.tanh(assigned(x, rows, values)[rows])))) == ["map"]


@pytest.mark.parametrize("combining", ["none", "add"])
def test_a_bad_index_names_its_node(target, combining):
    graph, x, rows = graph_on(target), noise(4, 8), np.array([1, 2])
    put = op.index_put(
        graph.feed(x), [graph.feed(rows)], graph.feed(x[:2]), **put_options(combining)
    )
    runner = graph.runner(graph.apply(put))
    for bad in 4, -5, 2**32 + 1:
        with pytest.raises(ingot.Error, match=r"'index_put_0'.*out of range"):
            runner.run([x, np.array([1, bad]), x[:2]])
    assert_agrees(runner.run(graph.feeds)[0], assigned(x, rows, x[:2], combining))


@pytest.mark.parametrize("rows", [[1], [0, 1]])
def test_an_index_is_checked_where_every_element_is_alike(target, rows):
    for case in range(3):
        graph = graph_on(target)
        x, index = graph.feed(noise(1)), [graph.feed(np.array(rows))]
        ones = graph.constant(np.ones(1, np.float32))
        choices = op.index(x, index), op.index(ones, index), op.index_put(x, index, x)
        runner = graph.runner(graph.apply(choices[case]))
        with pytest.raises(ingot.Error, match="out of range"):
            runner.run(graph.feeds)


def test_a_bad_constant_index_names_its_node(cpu):
    net, points = Net(), np.stack([np.arange(100), np.arange(100) % 9], 1)
    model = net.model(net.ScatterND(net.input(noise(100, 8)), points, net.input(noise(100))))
    with pytest.raises(ingot.Error, match=r"ScatterND 'scatternd0'.*out of range"):
        cpu.run(model, net.feeds)


def test_refusals(cpu):
    graph = graph_on(cpu)
    x, rows = graph.feed(noise(4, 8)), graph.feed(np.array([1, 2]))
    for operator, message in [
        (op.index(x, []), "the number of indices"),
        (op.index(x, [rows] * 3), "too many indices"),
        (op.index(x, [x]), "must hold integers"),
        (op.index(x, [rows, graph.feed(np.arange(3))]), "do not broadcast"),
        (op.index(x, [graph.constant(np.ones(3, bool))]), "the mask has shape"),
        (op.index(x, [graph.feed(np.ones(4, bool))]), "a shape would depend"),
        (op.index_put(x, [rows], x), "does not broadcast"),
        (op.index_put(x, [rows], rows), "types differ"),
        (op.index_put(x, [graph.constant([0, 4])], graph.constant(noise(8))), "index 4 is out"),
        (op.select_scatter(x, graph.feed(noise(8)), 0, 4), "index 4 is out"),
        (op.slice_scatter(x, x, 0, 0, 4, 0), "step along axis 0 is 0"),
        (op.sort(x, 0, count=5), "k is 5"),
        (op.nonzero(x, -1), "negative"),
    ]:
        with pytest.raises(ingot.Error, match=message):
            graph.apply(operator)


def test_a_kv_cache_update_is_one_scatter(target):
    for count, mode, starts in (
        (1, "linear", [4, 0]),
        (3, "linear", [2, 5]),
        (3, "circular", [7, -1]),
    ):
        net, cache, rows = Net(24), noise(2, 3, 8, 16), noise(2, 3, count, 16)
        operands = map(net.input, (cache, rows, np.array(starts)))
        runner = target.runner(net.model(net.TensorScatter(*operands, mode=mode)))
        (actual,) = runner.run(net.feeds)
        for batch, start in enumerate(starts):
            cache[batch][:, (start + np.arange(count)) % 8] = rows[batch]
        np.testing.assert_array_equal(actual, cache)
        assert kinds(runner) == ["map", "scatter"]


def grow(rng, graph, a, b):
    """One more (value, expected) pair of shape [6, 6], from two others."""
    rows = rng.integers(-6, 6, 6)
    index = (graph.feed if rng.random() < 0.8 else graph.constant)(rows)
    axis, combining = int(rng.integers(2)), str(rng.choice(["none", "none", "add", "max"]))
    indices = [None] * axis + [index]
    key = (slice(None),) * axis + (rows,)
    choices = [
        (
            op.index_put(a[0], indices, b[0], **put_options(combining)),
            assigned(a[1], key, b[1], combining),
        ),
        (op.index(a[0], indices), a[1][key]),
        (op.sub(a[0], b[0]), a[1] - b[1]),
        (op.transpose(a[0], [1, 0]), a[1].T),
        (op.cumsum(a[0], axis), a[1].cumsum(axis)),
        (op.sort(a[0], axis), np.sort(a[1], axis)),
    ]
    operator, expected = choices[rng.choice([0, 0, 0, 1, 2, 2, 3, 4, 5])]
    added = graph.apply(operator)
    return added[0] if operator.result_count else added, expected


def test_random_chains_never_lose_a_value_that_is_still_needed(target):
    for seed in seeds(30, 300) if target.device == "cpu" else sample(target, range(6), on_gpu=1):
        rng, graph = np.random.default_rng(seed), graph_on(target)
        arrays = rng.integers(-9, 9, (2, 6, 6), np.int32)
        pairs = [(graph.feed(array), array) for array in arrays]
        for _ in range(9):
            a, b = pairs[-rng.integers(1, 3)], pairs[rng.integers(len(pairs))]
            pairs.append(grow(rng, graph, a, b))
        check(graph, pairs[-1], *(pair for pair in pairs[:-1] if rng.random() < 0.2))
