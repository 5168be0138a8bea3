"""RNN, GRU and LSTM against ONNX Runtime, at the sizes where their kernels change form."""

import numpy as np
import pytest
from support import PARAMETRIC, Net, assert_agrees, check, load, new_device, normal, reference

LAYERS = {
    "rnn": ("RNN", 1, {}),
    "gru": ("GRU", 3, {}),
    "gru that resets last": ("GRU", 3, {"linear_before_reset": 1}),
    "lstm": ("LSTM", 4, {}),
}


def layer(
    kind,
    steps,
    batch,
    units,
    direction="bidirectional",
    is_full=True,
    dtype=np.float32,
    is_dynamic=False,
    **more,
):
    """With `is_full` it has lengths, initial states and peepholes."""
    op, gates, attributes = LAYERS[kind]
    count, net = 1 + (direction == "bidirectional"), Net(opset=14)
    operands = [
        net.input(
            normal(steps, batch, 3).astype(dtype), ["steps", batch, 3] if is_dynamic else None
        ),
        normal(count, gates * units, 3).astype(dtype),
        (normal(count, gates * units, units) * 0.5 * units**-0.5).astype(dtype),
        normal(count, 2 * gates * units).astype(dtype),
    ]
    if is_full:
        operands.append(net.input(np.int32([steps - 2 * i % steps for i in range(batch)])))
        operands.append(net.input(normal(count, batch, units).astype(dtype)))
    if is_full and op == "LSTM":
        operands.append(net.input(normal(count, batch, units, seed=1).astype(dtype)))
        operands.append((normal(count, 3 * units) / 4).astype(dtype))
    attributes = attributes | more | {"hidden_size": units, "direction": direction}
    return net, *net.node(op, *operands, outputs=2 + (op == "LSTM"), **attributes)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("batch", "units"), [(1, 1), (3, 21), (5, 260)])
def test_layers(target, kind, batch, units):
    check(target, *layer(kind, 5, batch, units))


@pytest.mark.parametrize(("batch", "units"), [(2, 32), (33, 264)])
def test_the_f16_precision(target, batch, units):
    check(target, *layer("lstm", 3, batch, units, "reverse"), f16=True)


@pytest.mark.parametrize("f16", [False, True])
def test_a_large_batch_takes_a_matmul_for_each_step(cpu, f16):
    runner = check(cpu, *layer("lstm", 3, 128, 512), f16=f16)
    assert not any(kernel.name.startswith("recurrence") for kernel in runner._last_plan.kernels)


def test_lengths_stay_exact_under_the_f16_precision(cpu):
    """Float16 cannot count past 2,048."""
    check(cpu, *layer("rnn", 4099, 3, 4), f16=True)


def test_each_direction_has_its_own_activations(target):
    names = ["HardSigmoid", "Softplus", "Sigmoid", "Elu"]
    numbers = {"activation_alpha": [0.3, 0.7], "activation_beta": [0.4]}
    check(target, *layer("gru", 4, 2, 6, activations=names, **numbers))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types(cpu, kind, dtype):
    """ONNX Runtime has no float64 layers, so the reference is the layer in float32."""
    net, *outputs = layer(kind, 70, 2, 5, dtype=dtype)
    wide, *wide_outputs = layer(kind, 70, 2, 5)
    expected = reference(wide.model(*wide_outputs), wide.feeds)
    for actual, wanted in zip(cpu.run(net.model(*outputs), net.feeds), expected, strict=True):
        assert actual.dtype == dtype
        assert_agrees(actual.astype(np.float32), wanted, f16=dtype == np.float16)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_threads_share_the_units_of_a_large_layer(kind):
    net, *outputs = layer(kind, 4, 2, 520)
    model = net.model(*outputs)
    actual = load(model, new_device("cpu", threads=6)).runner().run(net.feeds)
    for y, expected in zip(actual, reference(model, net.feeds), strict=True):
        assert_agrees(y, expected)


@pytest.mark.parametrize("is_full", [False, True], ids=["plain", "with lengths"])
@pytest.mark.parametrize(("kind", "units"), [("lstm", 5), ("gru", 260)])
def test_one_plan_serves_the_lengths_of_a_bucket(target, kind, units, is_full):
    net, *outputs = layer(kind, 9, 2, units, is_full=is_full, is_dynamic=True)
    model = net.model(*outputs)
    runner = target.runner(model, f16=is_full)
    for steps in 13, 16, 9, 10:
        feeds = net.feeds | {"x0": normal(steps, 2, 3)}
        for actual, expected in zip(runner.run(feeds), reference(model, feeds), strict=True):
            assert_agrees(actual, expected, f16=is_full)
    # The first call is planned for its exact shape, and so is each one for parametric kernels.
    assert runner._last_plan.plans == (4 if target.flags & PARAMETRIC else 2)


def test_verify_leaves_out_the_steps_past_the_length(gpu):
    net, *outputs = layer("lstm", 11, 2, 6, is_dynamic=True)
    assert gpu.load(net.model(*outputs)).verify(net.feeds).passed


def test_the_plan_does_not_grow_with_the_steps(target):
    """The longest takes several launches on a GPU."""
    net, *outputs = layer("lstm", 1, 1, 4, is_full=False, is_dynamic=True)
    model = net.model(*outputs)
    runner, dispatches = target.runner(model), set()
    for steps in 100, 1, 70_000:
        feeds = {"x0": normal(steps, 1, 3)}
        for actual, expected in zip(runner.run(feeds), reference(model, feeds), strict=True):
            assert_agrees(actual, expected)
        dispatches.add(len(runner.plan(feeds).kernels))
    assert max(dispatches) <= 6
