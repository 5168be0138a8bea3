"""Under the f16 precision, what overflows float16 stays in float32."""

import logging

import ingot as package
import numpy as np
import pytest
from support import Net, assert_agrees, check, normal, reference

X, W = normal(32, 32), normal(32, 32, seed=1)
LARGE = np.float32(1e5)


def stored_result(net):
    return net.MatMul(net.Mul(net.MatMul(net.input(X), W), LARGE / 10), W)


def before_an_argmax(net):
    x = net.input(np.float32([[7000, 9000, 8000]] * 4))
    tenfold = 10 * np.eye(3, dtype=np.float32)
    scores = net.MatMul(net.MatMul(net.MatMul(x, tenfold), tenfold), tenfold / 10)
    return net.ArgMax(scores, axis=1)


def large_weight(net):
    return net.MatMul(net.MatMul(net.input(X / 1000), W), W * 10 * LARGE)


def large_folded_weight(net):
    return net.MatMul(net.input(X), net.Mul(net.Transpose(W), W * 20000))


def large_input(net):
    return net.Relu(net.MatMul(net.input(X * LARGE), W / 10000))


def large_keys(net):
    q, k, v = (normal(2, 32, 16, seed=seed) for seed in range(3))
    scores = net.MatMul(net.input(q / LARGE), net.input(k.transpose(0, 2, 1) * LARGE))
    return net.MatMul(net.Softmax(scores), net.input(v))


def residual_stream(net):
    x = net.input(X)
    for seed in range(6):
        normed = net.LayerNormalization(x, np.ones(32, np.float32))
        x = net.Add(x, net.MatMul(normed, normal(32, 32, seed=seed) * 10000))
    return net.LayerNormalization(x, np.ones(32, np.float32))


def joined_layers(net):
    x = net.input(X)
    return net.MatMul(net.MatMul(x, W * 8000), net.Transpose(net.MatMul(x, W.T.copy())))


def concatenation(net):
    x = net.input(X)
    parts = net.Concat(net.Relu(net.MatMul(x, W * 8000)), net.Relu(net.MatMul(x, W)), axis=0)
    return net.MatMul(parts, W)


def scattered_sums(net):
    rows = np.zeros((32, 1), np.int64)
    sums = net.ScatterND(net.input(X), rows, net.input(np.abs(X) * 9000), reduction="add")
    return net.MatMul(sums, W)


def before_a_shape(net):
    """The overflow is in a segment before the last, and would change the count."""
    large = net.MatMul(net.input(np.abs(X)), np.abs(W) * 9000)
    count = net.NonZero(net.Less(net.MatMul(large, np.abs(W) / 10), np.float32(1e9)))
    return net.Cast(count, to=1)


CASES = [
    stored_result,
    before_an_argmax,
    large_weight,
    large_folded_weight,
    large_input,
    large_keys,
    residual_stream,
    joined_layers,
    concatenation,
    scattered_sums,
    before_a_shape,
]


@pytest.mark.parametrize("case", CASES)
def test_the_answer_is_the_float32_one(target, case):
    net = Net()
    check(target, net, case(net), f16=True)


def load(case, device="cpu"):
    net = Net()
    model = net.model(case(net))
    loaded = package.load(model.SerializeToString(), device, precision="f16")
    return loaded, net.feeds, reference(model, net.feeds)[0]


def notices(caplog):
    return [record.message for record in caplog.records if "float16" in record.message]


def test_one_notice_names_the_node_and_later_runs_plan_nothing(device_id, caplog):
    caplog.set_level(logging.INFO, "ingot")
    model, feeds, expected = load(residual_stream, device_id)
    runner = model.runner()
    runner.run(feeds)
    plans = runner.plan().plans
    assert plans <= 4  # the additions that follow the first overflow cost no further runs
    for each in runner, model.runner():
        assert_agrees(each.run(feeds)[0], expected, f16=True)
        assert each.plan().plans == plans
    (notice,) = notices(caplog)
    assert "Add 'add2'" in notice


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 65519])
def test_infinities_nans_and_the_largest_half_are_no_overflows(target, special):
    net = Net()
    x = X.copy()
    x[0, 0] = special
    mask = np.where(normal(32, 32, seed=2) > 2, -np.inf, 0).astype(np.float32)
    same = net.Add(net.ReduceMax(net.input(x[..., None].repeat(2, -1)), [2], keepdims=0), mask)
    runner = target.runner(net.model(net.MatMul(same, W / 100)), f16=True)
    runner.run(net.feeds)
    assert runner._last_plan.plans == 1


def test_a_declared_float16_overflows_as_declared(target):
    net = Net()
    halves = net.Cast(net.MatMul(net.input(np.abs(X)), np.abs(W) * 9000), to=10)
    model = net.model(net.MatMul(halves, np.ones((32, 32), np.float16)))
    assert np.isposinf(target.run(model, net.feeds, f16=True)[0]).all()


def test_a_model_that_overflows_everywhere_gives_up_float16(caplog):
    def case(net):
        x = net.input(X * 30000)
        for _ in range(60):
            x = net.MatMul(x, np.linalg.qr(W)[0])
        return x

    caplog.set_level(logging.INFO, "ingot")
    model, feeds, expected = load(case)
    assert_agrees(model.run(feeds)[0], expected)
    assert "the whole model" in notices(caplog)[0]


def test_a_package_keeps_large_weights(tmp_path, device_id):
    model, feeds, expected = load(large_weight)
    model.save(tmp_path / "m.ingot")
    assert_agrees(package.load(tmp_path / "m.ingot", device_id).run(feeds)[0], expected, f16=True)


def test_a_submitted_run_is_repeated_if_the_runner_has_its_inputs(device_id):
    model, feeds, expected = load(stored_result, device_id)
    runner = model.runner()
    runner.submit(feeds)
    assert_agrees(runner.wait()[0], expected, f16=True)


def test_a_submitted_run_on_the_callers_tensors_fails_once(device_id):
    model, feeds, expected = load(stored_result, device_id)
    runner = model.runner()
    runner.submit([package.tensor(feeds["x0"], model.device)])
    with pytest.raises(package.Error, match=r"Mul 'mul1' overflowed float16.*Submit it again"):
        runner.wait()
    runner.submit()
    assert_agrees(runner.wait()[0], expected, f16=True)


def test_a_run_whose_output_replaced_its_input_fails(device_id):
    model, feeds, _ = load(stored_result, device_id)
    runner, tensor = model.runner(), package.tensor(feeds["x0"], model.device)
    runner.bind_output(0, tensor)
    with pytest.raises(package.Error, match=r"Mul 'mul1' overflowed.*over an input"):
        runner.run([tensor])


def test_a_growing_cache_survives_the_repeat(device_id):
    net = Net()
    past, x = net.input(X[:0], ["past", 32]), net.input(X[:1])
    new = net.MatMul(net.MatMul(x, W * 1000), W / 1000)
    model = net.model(net.Concat(past, new, axis=0))
    runner = package.load(model.SerializeToString(), device_id, precision="f16").runner()
    runner.link(0, 0)
    steps = X[:5] * np.float32([[1], [1], [1], [100], [1]])
    for step in steps:
        cache = runner.run({"x1": step[None]})[0]
    for actual, expected in zip(cache, steps @ W @ W, strict=True):
        assert_agrees(actual, expected, f16=True)


def test_an_overwritten_state_asks_for_a_reset(device_id):
    net = Net()
    state, x = net.input(np.zeros_like(X)), net.input(X[:1])
    new = net.MatMul(net.MatMul(x, W * 1000), W / 1000)
    model = net.model(net.ScatterND(state, net.input(np.int64([[3]])), new, reduction="add"))
    runner = package.load(model.SerializeToString(), device_id, precision="f16").runner()
    runner.link(0, 0)
    runner.run({"x1": X[:1], "x2": np.int64([[3]])})
    with pytest.raises(package.Error, match=r"overflowed float16.*Reset the runner"):
        runner.run({"x1": X[:1] * 100})
    with pytest.raises(package.Error, match="must be reset"):
        runner.run({"x1": X[:1]})
    runner.reset()
    assert_agrees(runner.run({"x1": X[:1] * 100})[0][3], X[0] @ W @ W * 100, f16=True)


def test_the_phase_of_a_weak_bin_is_a_number(target):
    """A signal that float16 would round to a constant, whose other bins are then 0 / 0."""
    net = Net()
    signal = np.float32(1 + 1e-4 * normal(1, 64, 1))
    spectrum = net.STFT(net.Tanh(net.input(signal)), np.int64(4), None, np.int64(4))
    real, imaginary = (net.Gather(spectrum, np.int64(i), axis=3) for i in range(2))
    check(target, net, net.Atan(net.Div(imaginary, real)), f16=True)
