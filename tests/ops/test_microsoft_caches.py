"""The KV caches of Whisper's and GenAI's exports, against ONNX Runtime."""

import ingot
import ml_dtypes
import numpy as np
import pytest
from microsoft_cases import Fed, angles, f32, fed, floats, i8, i32, integers, one_node, u8
from onnx import TensorProto
from support import CPU, FULL, assert_agrees, reference, reference_session, refusal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 1, "opencl": 0, "metal": 0, "cuda": 1}
HEADS = {"num_heads": 4, "kv_num_heads": 2}
ANGLES = angles(32, 8)


def with_float_scores(model, feeds):
    """ONNX Runtime cannot infer the type of the fourth output."""
    for output in model.graph.output[3:]:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    return model, feeds


def check(target, model, feeds, compared=None):
    pairs = zip(target.run(model, feeds), reference(model, feeds), strict=True)
    for actual, expected in list(pairs)[:compared]:
        assert_agrees(actual, expected)


# ---- One buffer for the past and the present ----


def whisper(op, beams=2, length=3, mask=None, score_bias=None, outputs=3):
    new = [fed(2 * beams, 1, 16) for _ in "qkv"]
    past = [fed(2 * beams, 2, 6, 8), fed(2 * beams, 2, 6, 8), Fed(i32([length]))]
    sources = Fed(integers(u8, 2, beams, 6).astype(i32) % beams)
    if op == "MultiHeadAttention":
        operands, attributes = (
            [*new, floats(48), mask, score_bias, *past, sources],
            {"unidirectional": 1},
        )
    else:
        operands = [*new, mask, score_bias, *past, Fed(i32([beams])), sources, floats(48)]
        attributes = {"past_present_share_buffer": 1}
    return with_float_scores(*one_node(op, operands, outputs, num_heads=2, **attributes))


def test_a_beam_search_step(target):
    check(target, *whisper("MultiHeadAttention"))


@pytest.mark.parametrize("op", ["MultiHeadAttention", "DecoderMaskedMultiHeadAttention"])
@pytest.mark.parametrize(("beams", "length"), [(1, 0), (1, 5), (3, 2)])
def test_shared_buffers(cpu, op, beams, length):
    check(cpu, *whisper(op, beams, length))


def test_a_mask_and_a_bias_span_only_the_tokens_so_far(cpu):
    mask = Fed(i32([[1, 0, 1, 1], [0, 1, 1, 1]]))
    check(cpu, *whisper("DecoderMaskedMultiHeadAttention", 1, 3, mask, fed(1, 2, 1, 4)))


def test_a_prompt_in_a_shared_buffer_is_as_one_after_a_past(cpu):
    new, past = [fed(2, 3, 16) for _ in "qkv"], [floats(2, 2, 7, 8) for _ in "kv"]
    common = {"outputs": 4, "num_heads": 2, "unidirectional": 1}
    operands = [*new, None, None, None]
    shared = one_node("MultiHeadAttention", [*operands, *map(Fed, past), Fed(i32([2]))], **common)
    plain = one_node("MultiHeadAttention", [*operands, *(Fed(x[:, :, :2]) for x in past)], **common)
    (y, keys, _, scores), expected = cpu.run(*shared), reference(*with_float_scores(*plain))
    assert_agrees(y, expected[0])
    assert_agrees(keys, np.concatenate([expected[1], past[0][:, :, 5:]], 2))
    is_seen = np.isfinite(scores)
    assert is_seen.sum() == 4 * (3 + 4 + 5)
    assert_agrees(scores[is_seen], expected[3][is_seen])


def test_cross_attention_gives_its_scores(cpu):
    operands = [fed(2, 1, 16), fed(2, 2, 5, 8), fed(2, 2, 5, 8)]
    model, feeds = with_float_scores(
        *one_node("DecoderMaskedMultiHeadAttention", operands, 4, num_heads=2, output_qk=1)
    )
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    check(cpu, model, feeds)


def test_one_plan_serves_every_length_that_fits():
    model, feeds = whisper("MultiHeadAttention")
    runner = CPU.runner(model)
    for length in range(6):
        runner.run(feeds | {"x5": i32([length])})
    assert (runner._last_plan.plans, runner._last_plan.segments) == (1, 1)
    assert "index 6 is out of range" in refusal(ingot.InputError, runner.run, {"x5": i32([6])})


# ---- GroupQueryAttention ----


def step(length, past, totals, *more, keys=None, outputs=3, **attributes):
    batch, keys = len(totals), length if keys is None else keys
    new = [fed(batch, length, 64), fed(batch, keys, 32), fed(batch, keys, 32)]
    lengths = Fed(i32(totals) - 1), Fed(i32(attributes.pop("bound", max(totals))))
    operands = [*new, *map(Fed, past), *lengths, *ANGLES, *more]
    return with_float_scores(
        *one_node("GroupQueryAttention", operands, outputs, do_rotary=1, **HEADS, **attributes)
    )


def cache(rows, batch=1):
    return [floats(batch, 2, rows, 16) for _ in "kv"]


def quantized_step(bits, kind, length, past, rows=None, **attributes):
    shape = (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)
    scales = [(1 + np.abs(floats(*shape))) * f32(3 / 2**bits) for _ in "kv"]
    cached = [integers(i8 if bits == 8 else u8, 1, 2, rows or past, 2 * bits) for _ in "kv"]
    attributes |= {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    return step(length, cached, [past + length], None, None, None, *scales, **attributes)


def test_an_int8_cache(target):
    check(target, *quantized_step(8, "PER_CHANNEL", 1, 5))


@pytest.mark.parametrize(
    ("bits", "kind"), [(8, "PER_TENSOR"), (4, "PER_TENSOR"), (4, "PER_CHANNEL")]
)
@pytest.mark.parametrize(("length", "past"), [(3, 0), (1, 4), (2, 2)])
def test_quantised_caches(cpu, bits, kind, length, past):
    check(cpu, *quantized_step(bits, kind, length, past))


def test_a_float8_cache_is_a_float_cache_of_its_values(cpu):
    """ONNX Runtime has it only for CUDA."""
    float8, scale = ml_dtypes.float8_e4m3fn, f32([0.25])
    past = [x.astype(float8) for x in cache(3)]
    kinds = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR"}
    model, feeds = step(1, past, [4], None, None, None, scale, scale, **kinds)
    for output in model.graph.output[1:]:
        output.type.tensor_type.elem_type = TensorProto.FLOAT8E4M3FN
    y, *present = cpu.run(model, feeds)
    plain, _ = step(1, cache(3), [4])
    expected = reference(plain, feeds | {"x3": f32(past[0]) * scale, "x4": f32(past[1]) * scale})
    for actual, wide in zip(present, expected[1:], strict=True):
        np.testing.assert_array_equal(f32(actual), f32((wide / scale).astype(float8)))
    shared, others = step(1, [f32(x) * scale for x in present], [4], keys=0)
    assert_agrees(y, reference(shared, others | {"x0": feeds["x0"]})[0])


@pytest.mark.parametrize("capacity", [4, 6])
def test_a_window_over_a_whole_conversation(target, capacity):
    window = {"sliding_window_cache": 1, "local_window_size": 4}
    ours = theirs = [np.zeros_like(x) for x in cache(capacity)]
    total, models = 0, {}
    for length in [7, 1, 1, 1, 1, 7, 1]:
        total += length
        model, feeds = step(length, ours, [total], **window)
        if length not in models:
            models[length] = target.runner(model), reference_session(model)
        y, *ours = models[length][0].run(feeds)
        expected, *theirs = models[length][1].run(None, feeds | {"x3": theirs[0], "x4": theirs[1]})
        assert_agrees(y, expected)
        gap = capacity - 3
        rows = total - gap * -((capacity - total) // gap)
        for actual, wanted in zip(ours, theirs, strict=True):
            assert_agrees(actual[:, :, :rows], wanted[:, :, :rows])
    assert models[1][0]._last_plan.plans == 1


def test_windows_with_a_ragged_batch_a_bias_sinks_and_integers(cpu):
    window = {"sliding_window_cache": 1, "local_window_size": 3}
    check(cpu, *step(1, cache(5, 3), [2, 6, 11], None, fed(1, 4, 1, 11), floats(4), **window), 1)
    check(cpu, *quantized_step(8, "PER_TENSOR", 2, 9, rows=3, **window))


def test_a_linked_window_starts_empty(cpu):
    model, feeds = step(1, cache(3), [1], sliding_window_cache=1, local_window_size=3)
    session, past = reference_session(model), {"x3": feeds.pop("x3"), "x4": feeds.pop("x4")}
    for index in 3, 4:
        model.graph.input[index].type.tensor_type.shape.dim[2].dim_param = "past"
    runner = cpu.runner(model)
    runner.link(1, 3)
    runner.link(2, 4)
    for total in range(1, 7):
        feeds |= {
            "x1": floats(1, 1, 32),
            "x2": floats(1, 1, 32),
            "x5": i32([total - 1]),
            "x6": np.array(total, i32),
        }
        expected, past["x3"], past["x4"] = session.run(None, feeds | past)
        assert_agrees(runner.run(feeds)[0], expected)


def test_a_padded_chunk(cpu):
    counts, totals = i32([3, 1, 0]), [5, 1, 4]
    model, feeds = step(3, cache(8, 3), totals, *[None] * 7, Fed(counts), bound=8)
    for actual, expected, lengths in zip(
        cpu.run(model, feeds), reference(model, feeds), [counts, totals, totals], strict=True
    ):
        for entry, length in enumerate(lengths):
            assert_agrees(actual[entry, ..., :length, :], expected[entry, ..., :length, :])


@pytest.mark.parametrize("length", [1, 3])
def test_a_layer_that_reads_another_s_cache(cpu, length):
    check(cpu, *step(length, cache(5), [5], keys=0, local_window_size=3))


@pytest.mark.parametrize("kind", [1, 2])
def test_the_scores_as_an_output(cpu, kind):
    check(
        cpu,
        *step(
            2, cache(2), [4], None, fed(1, 1, 2, 4), outputs=4, qk_output=kind, local_window_size=3
        ),
    )
