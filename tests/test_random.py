"""Random operators: the generator's published answers, and each operator's distribution."""

import binding
import numpy as np
import pytest
from onnx import TensorProto, helper
from support import Net

f32 = np.float32
COUNT = 40_000
SLACK = 4 / COUNT**0.5  # four standard errors, for a deviation of 1


def threefry(key, counter):
    """Threefry-2x32 with 20 rounds, from "Parallel random numbers: as easy as 1, 2, 3"."""
    keys = np.uint32([*key, key[0] ^ key[1] ^ 0x1BD11BDA])
    a, b = (np.atleast_1d(np.uint32(word)) + keys[i] for i, word in enumerate(counter))
    for turn in range(20):
        shift = [13, 15, 26, 6, 17, 29, 16, 24][turn % 8]
        a = a + b
        b = (b << shift | b >> 32 - shift) ^ a
        if turn % 4 == 3:
            step = turn // 4 + 1
            a, b = a + keys[step % 3], b + keys[(step + 1) % 3] + np.uint32(step)
    return a, b


def draw(target, op, *inputs, **attributes):
    net = Net(22)
    names = net.node(op, *map(net.input, inputs), **attributes)
    return target.run(net.model(*np.atleast_1d(names)), net.feeds)


def test_the_reference_gives_the_published_answer():
    words = threefry((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3))
    assert [int(word[0]) for word in words] == [0xC4923A9C, 0x483DF7A0]


@pytest.mark.parametrize("f16", [False, True])
def test_every_device_draws_the_same_bits(target, f16):
    net = Net()
    (y,) = target.run(net.model(net.RandomUniform(shape=[10, 100], seed=1.5)), [], f16)
    words, _ = threefry((f32(1.5).view(np.uint32), 0), (np.arange(1000), 0))
    np.testing.assert_array_equal(y.ravel(), ((words >> 9) + 0.5) / 2**23)


@pytest.mark.parametrize("dtype", [np.float16, f32, np.float64])
def test_uniform(cpu, dtype):
    (y,) = draw(cpu, "RandomUniformLike", np.zeros(COUNT, dtype), low=-1.0, high=3.0)
    assert y.dtype == dtype and y.min() >= -1 and y.max() <= 3
    np.testing.assert_allclose(np.histogram(y, 8, (-1, 3))[0] / COUNT, 1 / 8, atol=SLACK / 2)


def test_normal(target):
    (y,) = draw(target, "RandomNormal", shape=[COUNT], mean=5.0, scale=2.0)
    z = (y.astype(float) - 5) / 2
    np.testing.assert_allclose([z.mean(), z.std(), (abs(z) < 1).mean()], [0, 1, 0.6827], atol=SLACK)


def test_bernoulli(cpu):
    chances = f32([0, 0.2, 0.9, 1])
    (y,) = draw(cpu, "Bernoulli", np.tile(chances, (COUNT, 1)), dtype=TensorProto.BOOL)
    assert not y[:, 0].any() and y[:, 3].all()
    np.testing.assert_allclose(y.mean(0), chances, atol=SLACK / 2)


def test_multinomial(cpu):
    logits = f32([[np.log(0.7), -np.inf, np.log(0.3)], [1000, 1000, 1000]])
    (y,) = draw(cpu, "Multinomial", logits, sample_size=COUNT)
    shares = [np.bincount(row, minlength=3) / COUNT for row in y]
    assert y.dtype == np.int32 and shares[0][1] == 0
    np.testing.assert_allclose(shares, [[0.7, 0, 0.3], [1 / 3] * 3], atol=SLACK / 2)


def test_dropout_in_training(cpu):
    x = np.arange(COUNT, dtype=f32)
    y, mask = draw(cpu, "Dropout", x, f32(0.75), np.True_, outputs=2, seed=3)
    np.testing.assert_array_equal(y, 4 * x * mask)
    assert abs(mask.mean() - 0.25) < SLACK / 2
    with pytest.raises(binding.IngotError, match="the ratio is 1"):
        draw(cpu, "Dropout", x, f32(1), np.True_)


def test_nodes_differ_unless_they_share_a_seed(cpu):
    net = Net()
    seeds = {}, {}, {"seed": 1.0}, {"seed": 2.0}, {"seed": 2.0}
    ys = cpu.run(net.model(*(net.RandomNormal(shape=[9], **seed) for seed in seeds)), [])
    assert len({y.tobytes() for y in ys}) == 4 and (ys[3] == ys[4]).all()


def test_each_turn_of_a_loop_draws_anew(cpu):
    turn, go, y = map(helper.make_empty_tensor_value_info, ["turn", "go", "y"])
    drawing = helper.make_node("RandomUniform", [], ["y"], shape=[4], seed=1.0)
    net = Net()
    rows = net.Loop(
        np.int64(5), None, body=helper.make_graph([drawing], "body", [turn, go], [go, y])
    )
    assert len(np.unique(cpu.run(net.model(rows), [])[0])) == 20
