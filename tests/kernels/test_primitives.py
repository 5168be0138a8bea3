"""Each primitive at random shapes, against ONNX Runtime or NumPy."""

import dataclasses

import numpy as np
import pytest
from ingot._model import NO_SHARED_TILES
from support import Net, assert_agrees, check, seeds

# Sizes around the edges of vectors, tensor cores and tiles.
SIZES = [1, 2, 3, 4, 7, 8, 16, 17, 24, 32, 33, 40, 64, 72, 100, 129]
NUMBER_TYPES = [np.float32, np.float16, np.int8, np.uint8, np.int16, np.int32, np.int64]


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def positive(rng, *shape):
    """Sums of these cannot cancel, so even a single one has a meaningful relative error."""
    return rng.uniform(0.25, 1, shape).astype(np.float32)


def numbers(rng, dtype, *shape):
    return rng.uniform(1, 11, shape).astype(dtype)


def random_shape(rng, rank, most=20_000):
    while np.prod(shape := rng.choice(SIZES, rank)) > most:
        pass
    return [int(extent) for extent in shape]


def varied(target, rng):
    """Half of the time, one of the runner-up schedules, which larger shapes would be given."""
    return dataclasses.replace(target, schedule_rank=int(rng.integers(2) * rng.integers(40)))


def expect(target, net, output, expected):
    (actual,) = target.run(net.model(output), net.feeds)
    assert_agrees(actual, expected)


@pytest.mark.parametrize("seed", seeds(7, 28))
def test_map_broadcasts_every_width_of_element(target, seed):
    rng, net, dtype = np.random.default_rng(seed), Net(), NUMBER_TYPES[seed % len(NUMBER_TYPES)]
    shape = random_shape(rng, rng.integers(1, 5))
    x, y, z = (numbers(rng, dtype, *(n if rng.random() < 0.7 else 1 for n in shape)) for _ in "xyz")
    a, b, c = net.input(x), net.input(y), net.input(z)
    expect(target, net, net.Sub(net.Mul(net.Mul(a, b), c), a), x * y * z - x)


def random_view(rng, net, name, x):
    axis = int(rng.integers(x.ndim))
    match rng.integers(6):
        case 0:
            order = rng.permutation(x.ndim).tolist()
            return net.Transpose(name, perm=order), x.transpose(order)
        case 1:
            shape = rng.permutation(x.shape)
            return net.Reshape(name, shape), x.reshape(shape)
        case 2:
            start, step = int(rng.integers(x.shape[axis])), int(rng.choice([1, 1, 2, 3, -1, -2]))
            bounds = (np.array([n]) for n in (start, step * 10**6, axis, step))
            kept = range(x.shape[axis])[start::step]
            return net.Slice(name, *bounds), x.take(kept, axis)
        case 3:
            pads, fill = rng.choice([0, 0, 1, 4], (x.ndim, 2)), x.dtype.type(rng.integers(2) * 7)
            return net.Pad(name, pads.T.ravel(), fill), np.pad(x, pads, constant_values=fill)
        case 4:
            other = numbers(rng, x.dtype, *x.shape[:axis], rng.choice([1, 8]), *x.shape[axis + 1 :])
            joined = net.Concat(name, net.input(other), name, axis=axis)
            return joined, np.concatenate([x, other, x], axis)
        case _:
            repeats = np.where(np.arange(x.ndim) == axis, 2, 1)
            return net.Tile(name, repeats), np.tile(x, repeats)


@pytest.mark.parametrize("seed", seeds(10, 40))
def test_chains_of_views(target, seed):
    rng, net, dtype = np.random.default_rng(seed), Net(), NUMBER_TYPES[seed % len(NUMBER_TYPES)]
    x = numbers(rng, dtype, *random_shape(rng, rng.integers(1, 5), most=2000))
    name = net.input(x)
    for _ in range(rng.integers(1, 6)):
        name, x = random_view(rng, net, name, x)
    (actual,) = target.run(net.model(name), net.feeds)
    np.testing.assert_array_equal(actual, x, strict=True)


@pytest.mark.parametrize(("shape", "order"), [((40, 96), (1, 0)), ((3, 24, 5, 6), (0, 3, 2, 1))])
def test_transposes_that_move_in_patches(target, shape, order):
    x, net = normal(np.random.default_rng(0), *shape), Net()
    expect(target, net, net.Transpose(net.input(x), perm=order), x.transpose(order))


@pytest.mark.parametrize("seed", seeds(5, 20))
def test_gather_through_a_view(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    x = normal(rng, *random_shape(rng, rng.integers(1, 4), most=2000))
    name, x = random_view(rng, net, net.input(x), x)
    axis = int(rng.integers(x.ndim))
    shape = random_shape(rng, rng.integers(3), most=40)
    indices = rng.integers(-x.shape[axis], x.shape[axis], shape, [np.int32, np.int64][seed % 2])
    expect(target, net, net.Gather(name, net.input(indices), axis=axis), x.take(indices, axis))


@pytest.mark.parametrize("seed", seeds(10, 40))
def test_reduce_over_any_axes(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    op, function = [("Sum", np.sum), ("Max", np.max), ("Min", np.min)][seed % 3]
    dtype = [np.float32, np.float32, np.int32, np.int64][seed % 4]
    x = numbers(rng, dtype, *random_shape(rng, rng.integers(1, 5), most=200_000))
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    total = net.node(f"Reduce{op}", net.input(x), axes, keepdims=0)
    wide = x.astype(np.float64) if dtype is np.float32 else x
    expect(target, net, total, function(wide, tuple(axes)).astype(dtype))


@pytest.mark.parametrize(("shape", "axis"), [((3, 1_300_003), 1), ((300_001, 6), 0)])
def test_long_reductions_are_split(target, shape, axis):
    x, net = positive(np.random.default_rng(0), *shape), Net()
    mean = net.ReduceMean(net.input(x), np.array([axis]), keepdims=0)
    expect(target, net, mean, x.mean(axis, np.float64).astype(np.float32))


@pytest.mark.parametrize("seed", seeds(5, 20))
def test_softmax_and_layer_norm(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    shape = [*random_shape(rng, rng.integers(1, 3), most=100), rng.choice([*SIZES[4:], 768, 5000])]
    x = net.input(normal(rng, *shape))
    softmax = net.Softmax(x, axis=int(rng.integers(len(shape))))
    norm = net.LayerNormalization(x, normal(rng, shape[-1]), normal(rng, shape[-1]))
    check(target, net, softmax, norm, f16=bool(seed % 2))


def operand(rng, net, x, may_be_constant):
    """`x` as an input or a constant, stored either way round."""
    flips = rng.random() < 0.5
    stored = np.swapaxes(x, -1, -2).copy() if flips else x
    name = stored if may_be_constant and rng.random() < 0.5 else net.input(stored)
    order = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    return net.Transpose(name, perm=order) if flips else name


def random_matmul(rng, net):
    m, n, k = (int(size) for size in rng.choice([*SIZES, 200], 3))
    left, right = [([], []), ([3], [3]), ([2, 1], [3]), ([2], [])][rng.integers(4)]
    a = operand(rng, net, positive(rng, *left, m, k), False)
    b = operand(rng, net, positive(rng, *right, k, n), True)
    return net.Add(net.MatMul(a, b), positive(rng, n))


@pytest.mark.parametrize("seed", seeds(12, 48))
def test_matmul(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    check(varied(target, rng), net, random_matmul(rng, net), f16=bool(seed % 2))


def random_convolution(rng, net):
    groups, spatial = int(rng.choice([1, 1, 1, 2, 8, 12])), int(rng.choice([1, 2, 2, 2, 3]))
    inputs, outputs = rng.choice([1, 3, 8, 20], 2) if groups < 8 else (1, rng.integers(1, 3))
    kernel, dilations = rng.integers(1, 4, spatial), rng.integers(1, 3, spatial)
    size = (kernel - 1) * dilations + rng.integers(1, 24 // spatial, spatial)
    x = net.input(positive(rng, rng.integers(1, 3), *size, groups * inputs))
    if rng.random() < 0.7:
        x = net.Transpose(x, perm=[0, spatial + 1, *range(1, spatial + 1)])
    else:
        x = net.Reshape(x, np.array([-1, groups * inputs, *size]))
    weights, bias = (
        positive(rng, groups * outputs, inputs, *kernel),
        positive(rng, groups * outputs),
    )
    pads, strides = rng.integers(0, 3, 2 * spatial).tolist(), rng.integers(1, 3, spatial).tolist()
    return net.Conv(
        x, weights, bias, group=groups, pads=pads, strides=strides, dilations=dilations.tolist()
    )


@pytest.mark.parametrize("seed", seeds(8, 32))
def test_convolution(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    check(varied(target, rng), net, random_convolution(rng, net), f16=bool(seed % 2))


@pytest.mark.parametrize("seed", seeds(4, 16))
def test_matmuls_without_shared_memory(gpu, seed):
    rng, net = np.random.default_rng(seed), Net()
    matmul = [random_matmul, random_convolution][seed % 2](rng, net)
    runner = check(gpu.but(NO_SHARED_TILES), net, matmul, f16=seed % 4 > 1)
    assert not any(
        k.schedule.startswith(("tensor cores", "registers")) for k in runner._last_plan.kernels
    )


@pytest.mark.parametrize("f16", [False, True])
def test_a_matmul_with_large_k_is_split(gpu, f16):
    rng, net = np.random.default_rng(0), Net()
    matmul = net.MatMul(net.input(positive(rng, 9, 150_001)), positive(rng, 150_001, 12) / 64)
    runner = check(gpu, net, net.Relu(net.Add(matmul, normal(rng, 12))), f16=f16)
    assert (runner._last_plan.dispatches, runner._last_plan.split_sums) == (2, 1)


@pytest.mark.parametrize("seed", seeds(6, 24))
def test_attention(target, seed):
    rng, net = np.random.default_rng(seed), Net()
    heads, queries, keys = int(rng.choice([1, 3])), rng.choice(SIZES), rng.choice([*SIZES[1:], 300])
    head_size, width = rng.choice([4, 16, 20, 64, 80], 2)
    q, k = (
        operand(rng, net, normal(rng, heads, *s), False)
        for s in [(queries, head_size), (head_size, keys)]
    )
    scores = net.MatMul(net.Mul(q, np.float32(head_size**-0.5)), k)
    if seed % 3 == 1:
        scores = net.Add(scores, net.input(normal(rng, queries, keys)))
    if seed % 3 == 2:
        hidden = (rng.random((heads, 1, keys)) < 0.7) & (np.arange(keys) != rng.integers(keys))
        scores = net.Where(net.input(hidden), np.float32(-np.inf), net.Tanh(scores))
    mixed = net.MatMul(
        net.Softmax(scores), operand(rng, net, positive(rng, heads, keys, width), False)
    )
    runner = check(varied(target, rng), net, mixed, f16=bool(seed % 2))
    assert [k.name.split("_")[0] for k in runner._last_plan.kernels] == ["attention"]


@pytest.mark.parametrize("zeroes", [False, True])
@pytest.mark.parametrize("f16", [False, True])
def test_attention_over_rows_with_no_softmax(target, zeroes, f16):
    """Rows that are all -inf, or hold +inf or NaN, in the first block of keys or a later one."""
    rng, net = np.random.default_rng(0), Net()
    mask = np.zeros((6, 300), np.float32)
    mask[0], mask[1, :299], mask[2, 3], mask[3, 290], mask[4] = (
        -np.inf,
        -np.inf,
        np.inf,
        np.nan,
        -3e38,
    )
    q, k, v = normal(rng, 6, 8), normal(rng, 8, 300), positive(rng, 300, 8)
    p = net.Softmax(net.Add(net.MatMul(net.input(q), net.input(k)), net.input(mask)))
    mixed = net.MatMul(net.Where(net.IsNaN(p), np.float32(0), p) if zeroes else p, net.input(v))
    with np.errstate(invalid="ignore"):
        scores = q @ k + mask
        weights = np.exp(scores - scores.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
    runner = target.runner(net.model(mixed), f16)
    assert_agrees(
        runner.run(net.feeds)[0], (np.nan_to_num(weights) if zeroes else weights) @ v, f16
    )
    assert runner._last_plan.dispatches == 1
