"""Choosing tokens, against NumPy. The decoder here looks its logits up in a table."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import FULL, Net

TESTS_PER_DEVICE = {"vulkan": 2, "opencl": 0, "metal": 0, "cuda": 1}


def lookup_decoder(table):
    """Token t is followed by the logits in row t of the table, counted round and round."""
    net = Net(opset=21)
    declare = helper.make_tensor_value_info
    rows = net.Gather(np.asarray(table, np.float32), net.Mod("input_ids", np.int64(len(table))))
    net.nodes.append(helper.make_node("Identity", [rows], ["logits"]))
    net.nodes.append(helper.make_node("Concat", ["past", "input_ids"], ["present"], axis=1))
    inputs = [declare(name, TensorProto.INT64, ["batch", name]) for name in ("input_ids", "past")]
    outputs = [
        declare("logits", TensorProto.FLOAT, ["batch", "input_ids", len(table[0])]),
        declare("present", TensorProto.INT64, ["batch", "total"]),
    ]
    graph = helper.make_graph(net.nodes, "lookup", inputs, outputs, net.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def draw(generator, prompts, steps, **options):
    """[sequence, step]"""
    tokens = [token.id for token in generator.stream(prompts, max_tokens=steps, **options)]
    return np.reshape(tokens, (steps, len(prompts))).T


def penalize(logits, seen, penalty):
    logits = logits.astype(np.float64)
    logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
    return logits


def probabilities(logits, temperature, top_k=0, top_p=1, min_p=0):
    """As Transformers' logits processors define them."""
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    kept = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    kept *= (np.cumsum(kept) - kept < top_p * kept.sum()) & (kept >= min_p)
    result = np.zeros(len(logits))
    result[order] = kept / kept.sum()
    return result


def assert_drawn_from(tokens, expected):
    """A chi-squared test at the level 1e-4, with rare tokens pooled in order of probability."""
    assert expected[tokens].min() > 0
    order = np.argsort(-expected)[: np.count_nonzero(expected)]
    wanted, seen = (
        expected[order] * tokens.size,
        np.bincount(tokens.ravel(), minlength=len(expected)),
    )
    pools = np.unique((np.cumsum(wanted) - wanted) // 20, return_inverse=True)[1]
    pools = np.minimum(pools, pools.max() - (wanted[pools == pools.max()].sum() < 5))
    wanted, seen = np.bincount(pools, wanted), np.bincount(pools, seen[order])
    freedom = len(wanted) - 1
    # Wilson and Hilferty's approximation of the quantile.
    limit = freedom * (1 - 2 / (9 * freedom) + 3.72 * math.sqrt(2 / (9 * freedom))) ** 3
    assert ((seen - wanted) ** 2 / wanted).sum() < limit


def random_logits(*shape, spread=3):
    return (np.random.default_rng(0).standard_normal(shape) * spread).astype(np.float32)


@pytest.mark.parametrize("vocabulary", [7, 1024, 50257])
def test_the_likeliest_token_is_the_first_maximum(target, vocabulary):
    table = random_logits(6, vocabulary)
    table[1, [vocabulary // 3, -1]], table[2, -1], table[3], table[4, 5] = 99, 99, -np.inf, np.nan
    tokens = draw(target.load(lookup_decoder(table)).generator(), [[i] for i in range(6)], 1)
    np.testing.assert_array_equal(tokens[:, 0], table.argmax(axis=1))


def test_the_likeliest_token_takes_two_launches(gpu):
    generator = gpu.load(lookup_decoder(random_logits(1, 128256))).generator()
    draw(generator, [[0]], 1)
    kernels = generator.plan.kernels
    assert any("Gather" in kernel.node_ops for kernel in kernels[-3:])


SETTINGS = [
    {"temperature": 1},
    {"temperature": 0.6, "top_p": 0.9},
    {"temperature": 2, "top_p": 0.3},
    {"temperature": 1.5, "min_p": 0.05},
    {"temperature": 5, "top_k": 5},
    {"temperature": 3, "top_k": 50, "top_p": 0.8},
    {"temperature": 2, "top_k": 40, "top_p": 0.95, "min_p": 0.2},
    {"temperature": 4, "top_k": 700},
    {"temperature": 1, "top_k": 10**6, "top_p": 0.7, "min_p": 0.01},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("vocabulary", [2500] + FULL * [30, 128256])
def test_tokens_are_drawn_with_the_right_frequencies(target, vocabulary, settings):
    logits = random_logits(vocabulary, spread=2)
    generator = target.load(lookup_decoder([logits])).generator()
    tokens = draw(
        generator, [[0]] * 16, 250 if FULL or target.device == "cpu" else 40, seed=1, **settings
    )
    assert_drawn_from(tokens, probabilities(logits, **settings))


@pytest.mark.parametrize("layout", ["spread", "adjacent", "few finite"])
def test_top_k_finds_its_tokens_in_a_large_vocabulary(target, layout):
    logits = random_logits(40001, spread=1)
    if layout == "adjacent":
        logits[-20:] += 10
    if layout == "few finite":
        logits[3:-3] = -np.inf
    generator = target.load(lookup_decoder([logits])).generator()
    tokens = draw(generator, [[0]] * 8, 40, temperature=100, top_k=20, seed=0)
    assert set(tokens.ravel()) == set(np.flatnonzero(probabilities(logits, 100, 20)))


def test_a_repetition_penalty_counts_the_prompt_and_the_reply(target):
    table = random_logits(5, 40) - [[0], [0], [9], [0], [9]]
    prompts = [[int(table[4].argmax()), 4], [int(table[1].argmax()), 7, 1]]
    generator = target.load(lookup_decoder(table)).generator()
    for sequence, reply in zip(
        prompts, draw(generator, prompts, 25, repetition_penalty=1.7), strict=True
    ):
        for token in reply:
            assert token == penalize(table[sequence[-1] % 5], sequence, 1.7).argmax()
            sequence.append(token)


def test_a_penalty_applies_before_sampling(cpu):
    logits, prompt = random_logits(50, spread=1), list(range(0, 50, 2))
    generator = cpu.load(lookup_decoder([logits])).generator()
    tokens = draw(
        generator, [prompt] * 2000, 1, temperature=1, top_k=20, repetition_penalty=3, seed=0
    )
    assert_drawn_from(tokens, probabilities(penalize(logits, prompt, 3), 1, 20))


def test_a_seed_decides_the_tokens(target, cpu):
    model = lookup_decoder(random_logits(9, 100, spread=1))
    generator, options = target.load(model).generator(), {"temperature": 1, "top_k": 30}
    first = draw(generator, [[1], [1]], 16, seed=5, **options)
    assert first[0].tolist() != first[1].tolist()
    np.testing.assert_array_equal(
        first, draw(cpu.load(model).generator(), [[1], [1]], 16, seed=5, **options)
    )
    resumed = draw(generator, [[1, *row[:6]] for row in first], 10, seed=5, **options)
    np.testing.assert_array_equal(resumed, first[:, 6:])
    others = [draw(generator, [[1], [1]], 16, seed=seed, **options) for seed in (6, None, None)]
    assert len({tokens.tobytes() for tokens in [first, *others]}) == 4


@pytest.mark.parametrize("settings", [{}, {"top_k": 20}, {"top_p": 0.5}], ids=str)
def test_extreme_logits_and_temperatures_give_tokens(cpu, settings):
    table = random_logits(4, 3000)
    table[1, 7], table[2], table[3, 9] = np.nan, -np.inf, np.inf
    generator, prompts = cpu.load(lookup_decoder(table)).generator(), [[0], [1], [2], [3]]
    cold = draw(generator, prompts, 1, temperature=1e-300, **settings)
    hot = draw(generator, prompts, 1, temperature=1e300, **settings)
    assert cold[0, 0] == table[0].argmax()
    assert all(0 <= token < 3000 for token in [*cold.ravel(), *hot.ravel()])
