"""Random operators: the generator's published answers, distributions, and sequences of runs."""

import concurrent.futures
import pickle

import ingot
import ingot as package
import numpy as np
import pytest
from onnx import TensorProto, helper
from support import Net

f32 = np.float32
COUNT = 40_000
MARGIN = 4 / COUNT**0.5  # four standard errors, for a deviation of 1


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
    runner = target.runner(net.model(*np.atleast_1d(names)))
    runner.seed(0)  # so that no test of a distribution fails by chance
    return runner.run(net.feeds)


def test_the_reference_gives_the_published_answer():
    words = threefry((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3))
    assert [int(word[0]) for word in words] == [0xC4923A9C, 0x483DF7A0]


@pytest.mark.parametrize("f16", [False, True])
def test_every_device_draws_the_same_bits(target, f16):
    net = Net()
    runner = target.runner(net.model(net.RandomUniform(shape=[10, 100], seed=1.5)), f16)
    for run in range(3):
        words, _ = threefry((f32(1.5).view(np.uint32), run), (np.arange(1000), 0))
        np.testing.assert_array_equal(runner.run()[0].ravel(), ((words >> 9) + 0.5) / 2**23)


@pytest.mark.parametrize("dtype", [np.float16, f32, np.float64])
def test_uniform(cpu, dtype):
    (y,) = draw(cpu, "RandomUniformLike", np.zeros(COUNT, dtype), low=-1.0, high=3.0)
    assert y.dtype == dtype and y.min() >= -1 and y.max() <= 3
    np.testing.assert_allclose(np.histogram(y, 8, (-1, 3))[0] / COUNT, 1 / 8, atol=MARGIN / 2)


def test_normal(target):
    (y,) = draw(target, "RandomNormal", shape=[COUNT], mean=5.0, scale=2.0)
    z = (y.astype(float) - 5) / 2
    np.testing.assert_allclose(
        [z.mean(), z.std(), (abs(z) < 1).mean()], [0, 1, 0.6827], atol=MARGIN
    )


def test_bernoulli(cpu):
    chances = f32([0, 0.2, 0.9, 1])
    (y,) = draw(cpu, "Bernoulli", np.tile(chances, (COUNT, 1)), dtype=TensorProto.BOOL)
    assert not y[:, 0].any() and y[:, 3].all()
    np.testing.assert_allclose(y.mean(0), chances, atol=MARGIN / 2)


def test_multinomial(cpu):
    logits = f32([[np.log(0.7), -np.inf, np.log(0.3)], [1000, 1000, 1000]])
    (y,) = draw(cpu, "Multinomial", logits, sample_size=COUNT)
    shares = [np.bincount(row, minlength=3) / COUNT for row in y]
    assert y.dtype == np.int32 and shares[0][1] == 0
    np.testing.assert_allclose(shares, [[0.7, 0, 0.3], [1 / 3] * 3], atol=MARGIN / 2)


def test_dropout_in_training(cpu):
    x = np.arange(COUNT, dtype=f32)
    y, mask = draw(cpu, "Dropout", x, f32(0.75), np.True_, outputs=2, seed=3)
    np.testing.assert_array_equal(y, 4 * x * mask)
    assert abs(mask.mean() - 0.25) < MARGIN / 2
    with pytest.raises(ingot.Error, match="the ratio is 1"):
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
    runner = cpu.runner(net.model(rows))
    assert len(np.unique([runner.run(), runner.run()])) == 40


# ---- From run to run ----


def every_operator():
    """Each output has 256 elements. A seed is given to every other node."""
    net, half = Net(22), np.full(256, 0.5, f32)
    outputs = []
    for seed in {}, {"seed": 7.0}:
        outputs += [
            net.RandomUniform(shape=[256], **seed),
            net.RandomNormal(shape=[256], **seed),
            net.RandomUniformLike(half, **seed),
            net.RandomNormalLike(half, **seed),
            net.Bernoulli(half, **seed),
            net.Multinomial(f32([[0, 0, 0, 0]]), sample_size=256, **seed),
            net.Dropout(half, f32(0.5), np.True_, **{k: int(v) for k, v in seed.items()}),
        ]
    return net.model(*outputs)


def noise(**seed):
    net = Net()
    return net.model(net.RandomUniform(shape=[16], **seed))


def differ(first, second):
    return [not np.array_equal(a, b) for a, b in zip(first, second, strict=True)]


def test_each_run_draws_afresh_with_the_same_plan(target):
    runner = target.runner(every_operator())
    first, pipelines = runner.run(), runner._last_plan.pipelines
    runner.reset()
    second, third = runner.run(), runner.run()
    assert all(differ(first, second) + differ(second, third) + differ(first, third))
    assert (runner._last_plan.plans, runner._last_plan.pipelines) == (1, pipelines)
    assert not runner._last_plan.host_nodes


def test_a_thousand_calls_draw_each_class_equally(target):
    net = Net()
    runner = target.runner(net.model(net.Multinomial(net.input(f32([[0, 0, 0, 0]])))))
    draws = [runner.run(net.feeds)[0].item() for _ in range(1000)]
    assert all(150 < count < 350 for count in np.bincount(draws, minlength=4))  # 7 deviations


def test_only_seeded_nodes_repeat_in_another_runner(cpu):
    model = cpu.load(every_operator())
    one, other = model.runner(), model.runner()
    for _ in range(2):
        assert differ(one.run(), other.run()) == [True] * 7 + [False] * 7


def test_a_runners_seed_restarts_the_sequence_on_any_device(cpu, target):
    expected, runner = cpu.runner(noise()), target.runner(noise())
    runner.run()
    for each in expected, runner:
        each.seed(2**64 - 1)
    for _ in range(3):
        np.testing.assert_array_equal(runner.run(), expected.run())


def test_a_runners_seed_changes_every_node(cpu):
    runner, results = cpu.runner(every_operator()), []
    for seed in 0, 1:
        runner.seed(seed)
        results.append(runner.run())
    assert all(differ(*results))


def test_a_failed_run_and_a_dry_run_use_up_no_numbers(target):
    net = Net()
    model = net.model(net.Gather(net.RandomUniform(shape=[4, 8], seed=1.0), net.input([0])))
    steady, troubled = target.runner(model), target.runner(model)
    for _ in range(2):
        with pytest.raises(ingot.Error, match="out of range"):
            troubled.run([[9]])
        troubled.plan([[1]])
        np.testing.assert_array_equal(troubled.run([[1]]), steady.run([[1]]))


def test_a_branch_that_draws_after_a_condition_is_read_back(target):
    def branch(node):
        result = helper.make_tensor_value_info("y", TensorProto.FLOAT, [4])
        return helper.make_graph([node], "branch", [], [result])

    net = Net()
    drawing = branch(helper.make_node("RandomUniform", [], ["y"], shape=[4], seed=1.5))
    plain = branch(helper.make_node("Identity", [net.operand(np.zeros(4, f32))], ["y"]))
    choice = net.If(net.input(np.True_), then_branch=drawing, else_branch=plain)
    runner = target.runner(net.model(choice))
    for run, draws in enumerate([False, True, True, False, True]):
        words, _ = threefry((f32(1.5).view(np.uint32), run), (np.arange(4), 0))
        expected = ((words >> 9) + 0.5) / 2**23 * draws
        np.testing.assert_array_equal(runner.run([np.bool_(draws)])[0], expected)


def test_a_shape_that_is_drawn_agrees_with_the_numbers(target):
    net = Net()
    u = net.RandomUniform(shape=[32], seed=2.0)
    runner = target.runner(net.model(u, net.NonZero(net.Less(u, f32(0.5)))))
    runs = [runner.run() for _ in range(4)]
    assert len({indices.size for _, indices in runs}) > 1
    for numbers, indices in runs:
        np.testing.assert_array_equal(indices, np.nonzero(numbers < 0.5))


def test_drawing_beside_a_kv_cache(target):
    net = Net()
    past = net.input(np.zeros((0, 4), f32), ["length", 4])
    runner = target.runner(
        net.model(net.Concat(past, net.RandomUniform(shape=[1, 4], seed=1.5), axis=0))
    )
    runner.set_inputs(net.feeds)
    runner.link(0, 0)
    rows = [runner.run()[0] for _ in range(5)][-1]
    words = [threefry((f32(1.5).view(np.uint32), run), (np.arange(4), 0))[0] for run in range(5)]
    np.testing.assert_array_equal(rows, ((np.array(words) >> 9) + 0.5) / 2**23)


# ---- The seed option ----


def calls(model, count=3):
    return np.array([model() for _ in range(count)])


def test_pythons_seed_makes_the_calls_repeatable():
    source = noise().SerializeToString()
    model = package.load(source, "cpu", seed=0)
    sequence = calls(model)
    assert len(np.unique(sequence, axis=0)) == 3
    model.reset()
    runner = package.load(source, "cpu").runner()
    runner.seed(0)
    for again in model, runner, model.runner(), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(calls(again), sequence)
    session = package.InferenceSession(source, device="cpu", seed=0)
    np.testing.assert_array_equal([session.run(None, {})[0] for _ in range(3)], sequence)
    others = [calls(package.load(source, "cpu", seed=s)) for s in (2**64 - 1, None, None)]
    assert len(np.unique(np.concatenate([sequence, *others]), axis=0)) == 12


@pytest.mark.parametrize(
    ("seed", "error"), [(-1, ValueError), (2**64, ValueError), (1.5, TypeError)]
)
def test_python_refuses_a_bad_seed(seed, error):
    with pytest.raises(error):
        package.load(noise().SerializeToString(), "cpu", seed=seed)


@pytest.mark.parametrize("seed", [None, 3])
def test_threads_that_share_a_model_never_get_the_same_draw(seed):
    net = Net()
    source = net.model(net.RandomUniform(shape=[100_000], seed=1.0)).SerializeToString()
    model = package.load(source, "cpu", seed=seed)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: model()[:8].tobytes(), range(40)))) == 40


def test_the_commands_seed(ingot):
    def drawn(*words):
        ingot("run", model, "-o", "out", *words)
        return np.load(next((ingot.folder / "out").iterdir()))

    model = ingot.save("noise.onnx", noise())
    draws = [drawn(), drawn(), drawn("--seed", 0), drawn("--seed", 0)]
    assert len(np.unique(draws, axis=0)) == 3
    np.testing.assert_array_equal(draws[2], package.load(ingot.folder / model, "cpu", seed=0)())
    ingot("verify", model, "--seed", 0, "--expect", ingot.save("expected.npy", draws[2]))
    for bad in "-1", "1.5", str(2**64):
        assert "--seed" in ingot.refusal("run", model, f"--seed={bad}", status=2)


def test_a_graph_does_not_take_a_draw_for_a_constant():
    graph = package.Graph("cpu")
    u = graph.onnx("RandomUniform", shape=[8])
    graph.output(u - u)
    graph.output(u)
    model = graph.compile()
    (zeros, first), (_, second) = model(), model()
    assert not zeros.any() and (first != second).all()


def test_verifying_and_tuning_pin_the_numbers(device_id):
    net = Net()
    noisy = net.Add(net.input(np.ones((8, 16), f32)), net.RandomNormal(shape=[8, 16]))
    source = net.model(net.MatMul(noisy, np.eye(16, dtype=f32))).SerializeToString()
    model = package.load(source, device_id, seed=5)
    assert package.load(source, device_id).verify(net.feeds, runs=3).passed
    runner = model.runner()
    runner.tune(net.feeds, seconds=0.1)
    np.testing.assert_allclose(runner(net.feeds), model(net.feeds), atol=1e-5)
