"""MoE and QMoE: against ONNX Runtime, and against NumPy for what only its CUDA provider runs."""

import ingot
import numpy as np
import pytest
from microsoft_cases import Fed, one_node
from support import CPU, FULL, Net, assert_agrees, normal, reference, refusal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 1, "opencl": 0, "metal": 0, "cuda": 1}
EXPERTS, WIDTH, HIDDEN = 4, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 0.7}
SWIGLU |= {"activation_alpha": 1.702, "activation_beta": 1.0}


def model_of(op, x, router, *constants, **attributes):
    return one_node(op, [Fed(x), Fed(router), *constants], **attributes)


def layer(rows, columns, seed=0):
    return normal(EXPERTS, rows, columns, seed=seed) / 6, normal(EXPERTS, rows, seed=seed) / 6


def float_experts(shape, k=2, **attributes):
    gates = 2 if attributes.get("swiglu_fusion") else 1
    x = normal(*shape, WIDTH)
    layers = *layer(gates * HIDDEN, WIDTH), *layer(WIDTH, HIDDEN)
    return model_of("MoE", x, normal(x.size // WIDTH, EXPERTS), *layers, k=k, **attributes)


def quantized_experts(
    tokens, bits, block=None, has_zeros=False, experts=EXPERTS, more=(), **attributes
):
    rng, layers, zeros = np.random.default_rng(0), [], []
    gates = 2 if attributes.get("swiglu_fusion") else 1
    for rows, columns in (gates * HIDDEN, WIDTH), (WIDTH, HIDDEN):
        parts = (experts, rows, columns // block) if block else (experts, rows)
        layers += [rng.integers(0, 256, (experts, rows, columns * bits // 8), np.uint8)]
        layers += [np.float32(rng.uniform(0.2, 0.6, parts) / 2**bits), normal(experts, rows) / 6]
        zeros += [rng.integers(0, 256, (*parts[:-1], -(-parts[-1] * bits // 8)), np.uint8)]
    layers += [None] * 3 + (zeros if has_zeros else [None] * 2) + [None, *more]
    attributes |= {"k": 2, "expert_weight_bits": bits, "block_size": block}
    return model_of("QMoE", normal(tokens, WIDTH), normal(tokens, experts), *layers, **attributes)


def check(target, model, feeds, f16=False):
    assert_agrees(target.run(model, feeds, f16)[0], reference(model, feeds)[0], f16)


@pytest.mark.parametrize("tokens", [1, 37])
def test_four_bit_blocks_on_each_device(target, tokens):
    check(target, *quantized_experts(tokens, 4, 16, **SWIGLU))


def test_floats_on_each_device(target):
    check(target, *float_experts((2, 9), normalize_routing_weights=1, **SWIGLU), f16=True)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity"])
@pytest.mark.parametrize(("tokens", "k"), [(3, 1), (8, 4), (300, 2)])
def test_activations(cpu, activation, tokens, k):
    check(cpu, *float_experts((tokens,), k, activation_type=activation))


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"),
    [(8, None, False), (4, None, False), (2, 16, False), (4, 16, True), (4, None, True)],
)
def test_quantised_forms(cpu, bits, block, has_zeros):
    check(cpu, *quantized_experts(5, bits, block, has_zeros, **SWIGLU))


@pytest.mark.parametrize("normalises", [0, 1])
def test_separate_weights_for_mixing(cpu, normalises):
    shares = np.abs(normal(6, EXPERTS, seed=3))
    check(cpu, *quantized_experts(6, 4, more=[shares], normalize_routing_weights=normalises))


def test_prompts_of_similar_lengths_share_a_plan(target):
    model, feeds = quantized_experts(31, 4, 16, **SWIGLU)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "tokens"
    runner = target.runner(model)
    for tokens in 31, 17, 22:
        part = {name: x[:tokens] for name, x in feeds.items()}
        assert_agrees(runner.run(part)[0], reference(model, part)[0])
    # A size becomes dynamic once it has changed, unless the target asks for a plan for each.
    assert runner._last_plan.plans == (3 if target.flags else 2)


def test_every_token_may_choose_one_expert(cpu):
    model, feeds = float_experts((50,), 1)
    feeds["x1"][:, 2] = 9
    check(cpu, model, feeds)


def test_an_expert_that_no_token_chose_is_not_read(target):
    x, router = normal(20, WIDTH), normal(20, EXPERTS) - np.float32([99, 0, 0, 99])
    layers = [*layer(HIDDEN, WIDTH), *layer(WIDTH, HIDDEN)]
    expected = reference(*model_of("MoE", x, router, *layers, k=2))[0]
    for each in layers:
        each[[0, 3]] = np.nan
    assert_agrees(target.run(*model_of("MoE", x, router, *layers, k=2))[0], expected)


def test_the_weights_stay_packed_and_the_work_does_not_grow_with_the_experts(target):
    def plan(experts):
        model, feeds = quantized_experts(1, 4, 32, experts=experts)
        return target.runner(model).plan(feeds)

    few, many = plan(8), plan(64)
    weights = 64 * 2 * WIDTH * HIDDEN
    assert many.weight_bytes < weights
    assert many.scratch_bytes < 2 * WIDTH * HIDDEN
    assert sum(x.flops for x in many.kernels) < 1.5 * sum(x.flops for x in few.kernels)


def sparse_mixer(scores):
    """As Transformers' Phi-3.5-MoE has it, outside training."""
    left = scores.copy()
    for _ in range(2):
        best = left.argmax()
        is_near = (left[best] - scores) / np.maximum(np.abs(scores), left[best]) <= 0.02
        weights = np.exp(left - left[best]) * is_near
        yield best, weights[best] / weights.sum()
        left[best] = -np.inf


def test_a_third_layer_and_the_sparse_mixer(cpu):
    x, router = normal(12, WIDTH), 5 + normal(12, EXPERTS) / 8
    (up, up_bias), down, (side, side_bias) = (
        layer(HIDDEN, WIDTH),
        layer(WIDTH, HIDDEN),
        layer(HIDDEN, WIDTH, 1),
    )
    expected = np.zeros_like(x)
    for token, row in enumerate(x):
        for e, share in sparse_mixer(router[token]):
            gate = up[e] @ row + up_bias[e]
            hidden = gate / (1 + np.exp(-gate)) * (side[e] @ row + side_bias[e])
            expected[token] += share * (down[0][e] @ hidden + down[1][e])
    layers = up, up_bias, *down, side, side_bias
    model = model_of("MoE", x, router, *layers, k=2, activation_type="silu", use_sparse_mixer=1)
    assert_agrees(cpu.run(*model)[0], expected)


def test_gates_in_two_halves(cpu):
    x, router, up, down = (
        normal(3, WIDTH),
        normal(3, EXPERTS),
        layer(2 * HIDDEN, WIDTH),
        layer(WIDTH, HIDDEN),
    )
    expected = reference(*model_of("MoE", x, router, *up, *down, **SWIGLU))[0]
    halves = [np.concatenate([each[:, ::2], each[:, 1::2]], 1) for each in up]
    model = model_of("MoE", x, router, *halves, *down, **SWIGLU | {"swiglu_fusion": 2})
    assert_agrees(cpu.run(*model)[0], expected)


def test_what_does_not_fit_is_refused():
    assert "k is 5, but there are 4" in refusal(
        ingot.ModelError, CPU.load, float_experts((2,), 5)[0]
    )
    model, _ = quantized_experts(2, 4, quant_type="fp4")
    assert "export the model for the CPU" in refusal(ingot.UnsupportedError, CPU.load, model)
    model, _ = quantized_experts(2, 4, fc2_expert_weight_bits=8)
    assert "the weights are uint8 [4, 32, 32]" in refusal(ingot.ModelError, CPU.load, model)


def test_matrices_that_a_model_gathers_itself_are_checked_like_any_index(target):
    net = Net()
    chosen = net.Gather(normal(5, 40, 24), net.input(np.int64([4, -2, 0])))
    model = net.model(
        net.MatMul(net.input(normal(3, 2, 24)), net.Transpose(chosen, perm=[0, 2, 1]))
    )
    check(target, model, net.feeds)
    message = refusal(ingot.InputError, target.run, model, net.feeds | {"x0": np.int64([4, 7, 0])})
    assert "7" in message
