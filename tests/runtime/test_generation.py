"""Generators, against ONNX Runtime running each whole sequence alone with no KV cache."""

import decoder_nets as nets
import ingot
import numpy as np
import pytest
from command_line import Shell
from decoder_nets import Counted, Lively, reference_of
from support import FULL, Net, normal, refusal

TESTS_PER_DEVICE = {"vulkan": 2, "opencl": 0, "metal": 1, "cuda": 1}
PROMPTS = [[3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5], [2, 7], [8], [1, 6, 1, 8, 3, 3, 9]]


class Masked(Lively, nets.Dynamo):
    """As Optimum exports it: any position may be hidden."""


class OwnLengths(Lively, nets.GroupQuery):
    """As ONNX Runtime GenAI exports it: each sequence starts its row of the KV cache."""

    positions = nets.Dynamo.positions
    extra_feeds = nets.Dynamo.extra_feeds


class Long(OwnLengths):
    def positions(self):
        return self.Mod(super().positions(), np.int64(nets.POSITIONS))


class Merged(Masked):
    """Optimum's merged form, whose first run does not read the past."""

    branch, rename = nets.Merged.branch, nets.Merged.rename

    def append(self, past, new):
        if not hasattr(self, "branches"):
            self.branches, self.flag = 0, self.declare("use_cache_branch", nets.BOOL, [1])
        later = self.branch(lambda: [self.Concat(past, new, axis=2)])
        first = self.branch(lambda: [self.Identity(new)])
        return self.If(self.flag, then_branch=later, else_branch=first)

    def extra_feeds(self, length, new, batch):
        return super().extra_feeds(length, new, batch) | {"use_cache_branch": np.array([False])}


class Recurrent(Masked):
    """Also keeps a running sum, which cannot be cut back as a KV cache can."""

    def layer(self, x):
        before = self.declare("past_sum", nets.FLOAT, ["batch", 1, nets.FEATURES])
        sums = self.Add(before, self.CumSum(x, np.int64(1)))
        self.give("present_sum", self.Slice(sums, nets.ints(-1), nets.ints(nets.END), nets.ints(1)))
        return super().layer(self.Add(x, self.Mul(sums, np.float32(0.3))))


def assert_likeliest(form, prompt, reply, tolerance=1e-4):
    logits = reference_of(form)(prompt + reply[:-1])[len(prompt) - 1 :]
    shortfalls = logits.max(axis=1) - logits[np.arange(len(reply)), reply]
    assert shortfalls.max() <= tolerance * np.abs(logits).max(), (reply, logits.argmax(axis=1))


def generate(generator, prompts, **options):
    replies = [[] for _ in prompts]
    for token in generator.stream(prompts, **options):
        replies[token.sequence].append(token.id)
    return replies


def converse(generator, form, prompts, count=6, tolerance=1e-4):
    """Gives the sequences with their replies."""
    replies = generate(generator, prompts, max_tokens=count)
    for prompt, reply in zip(prompts, replies, strict=True):
        assert len(reply) == count
        assert_likeliest(form, prompt, reply, tolerance)
    return [prompt + reply for prompt, reply in zip(prompts, replies, strict=True)]


def start(target, form, f16=False, **options):
    return target.load(form().model(), f16).generator(**options)


# ---- The tokens ----


@pytest.mark.parametrize("form", [Masked, OwnLengths])
def test_each_device_overlaps_its_steps(target, form):
    generator = start(target, form)
    converse(generator, form, PROMPTS[:2], 12)
    overlaps = target.device != "cpu" and not target.flags  # parametric plans have one length
    assert (generator._counts["overlapped_steps"] > 0) == overlaps
    assert (generator.plan.segments, generator.plan.state_copied_bytes) == (1, 0)


@pytest.mark.parametrize("chunk", [0, 8])
@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("form", [Masked, Counted, OwnLengths, Merged])
def test_each_prompt_of_a_batch_is_continued_as_if_alone(cpu, form, batch, chunk):
    sequences = converse(start(cpu, form, chunk_tokens=chunk), form, PROMPTS[:batch], 20)
    assert len(set(sequences[0][-20:])) > 4


@pytest.mark.parametrize("form", [Masked, OwnLengths, Merged, Recurrent])
def test_a_later_turn_computes_only_what_is_new(cpu, form):
    generator = start(cpu, form)
    (first,) = converse(generator, form, PROMPTS[:1])
    (second,) = converse(generator, form, [[*first, 7, 7, 1]])
    assert generator.reused_tokens == len(first) - 1
    converse(generator, form, [[*second[:5], 20, 21]])
    assert generator.reused_tokens == (0 if form is Recurrent else 5)
    converse(generator, form, [second[:3]])
    assert generator.reused_tokens == (0 if form is Recurrent else 2)


@pytest.mark.parametrize("seed", range(40 if FULL else 4))
@pytest.mark.parametrize("form", [Masked, OwnLengths])
def test_any_change_of_prompts_is_followed(cpu, form, seed):
    random = np.random.default_rng(seed)
    generator = start(cpu, form, chunk_tokens=int(random.integers(1, 20)), context_length=40)
    sequences = [[1]] * 3
    for _ in range(6):
        count = len(sequences) if random.random() < 0.8 else random.integers(1, 4)
        prompts = [
            sequence[: random.integers(1, 25)]
            + random.integers(24, size=random.integers(9)).tolist()
            for sequence in (sequences * 3)[:count]
        ]
        sequences = converse(generator, form, prompts, int(random.integers(1, 7)))


def test_rows_keep_their_own_lengths_between_turns(cpu):
    generator = start(cpu, OwnLengths)
    first = converse(generator, OwnLengths, PROMPTS[:2])
    converse(generator, OwnLengths, [[*first[0], 4], [*first[1], 5, 6, 7, 8]])
    assert generator.reused_tokens == sum(map(len, first)) - 2


def test_the_kv_cache_grows_under_way(target):
    if target.flags or not (FULL or target.device == "cpu"):
        pytest.skip("compiling its plans takes a software driver too long")
    converse(start(target, Long), Long, [PROMPTS[0] * 11], 150)


def test_a_stream_that_is_left_early_leaves_no_trace(target):
    generator = start(target, Masked)
    stream = generator.stream(PROMPTS[:1])
    taken = [next(stream).id for _ in range(5)]
    converse(generator, Masked, [[*PROMPTS[0], *taken, 11]])
    assert generator.reused_tokens == len(PROMPTS[0]) + 4
    assert "a later call has ended this stream" in refusal(ingot.UsageError, next, stream)


class Overflowing(OwnLengths):
    """Its values pass float16's range from the tenth position on."""

    def positions(self):
        self.given_positions = super().positions()
        return self.given_positions

    def project(self, x, heads):
        y = super().project(x, heads)
        self.projections = getattr(self, "projections", 0) + 1
        is_late = self.Greater(self.Unsqueeze(self.given_positions, nets.ints(2)), np.int64(8))
        scale = self.Where(is_late, np.float32(3e4), np.float32(1))
        return self.Mul(y, self.Mul(scale, np.float32(10))) if self.projections == 3 else y


@pytest.mark.parametrize("batch", [1, 2])
def test_a_step_that_overflows_float16_is_run_again(target, batch):
    converse(start(target, Overflowing, True), Overflowing, [[5, 6, 7], [9]][:batch], 12, 1e-2)


# ---- Work and memory ----


def test_the_prompt_needs_no_logits(cpu):
    generator = start(cpu, Masked)
    stream = generator.stream(PROMPTS[:1])
    reading = generator.plan
    next(stream)
    for plan, has_logits in (reading, False), (generator.plan, True):
        assert any(f"x{nets.VOCABULARY}x" in kernel.name for kernel in plan.kernels) == has_logits


def test_chunks_bound_the_scratch_memory(cpu):
    def scratch(length, chunk):
        generator = start(cpu, Long, chunk_tokens=chunk)
        generator.stream([[1] * (length + 1)])
        return generator.plan.io_bytes + generator.plan.scratch_bytes

    assert scratch(960, 32) < 2 * scratch(64, 32) < scratch(960, 1024) / 4


def test_steady_steps_allocate_nothing(target):
    generator = start(target, OwnLengths)
    generate(generator, PROMPTS[:1], max_tokens=25)
    stream = generator.stream(PROMPTS[:1], max_tokens=25)
    for _ in range(4):
        next(stream)
    before = generator.memory.allocations, generator.plan.plans
    assert len(list(stream)) == 21
    assert target.flags or (generator.memory.allocations, generator.plan.plans) == before


def test_generators_share_plans_but_not_kv_caches(cpu):
    model = cpu.load(Masked().model())
    first, second = model.generator(), model.generator()
    sequences = converse(first, Masked, PROMPTS[:1])
    plans = first.plan.plans
    converse(second, Masked, PROMPTS[:2])
    assert second.plan.plans == 2 * plans
    del model
    converse(first, Masked, sequences)
    assert first.reused_tokens == len(sequences[0]) - 1


def test_the_c_example(tmp_path):
    shell = Shell(tmp_path)
    shell.save("decoder.onnx", Counted().model())
    printed = shell.start("decoder.onnx", 7, *PROMPTS[1], program="generate_tokens").stdout
    assert list(map(int, printed.split())) == nets.likeliest_reply(Counted, PROMPTS[1], 7)
    refused = shell.start("decoder.onnx", 7, 24, program="generate_tokens", status=1)
    assert "has the token 24" in refused.stderr


# ---- Ending ----


def test_each_sequence_ends_for_its_own_reason(cpu):
    generator = start(cpu, Masked, context_length=20)
    long, short = generate(generator, PROMPTS[:2])
    stop = next(token for token in short[1:] if token not in long)
    for options, reason, count in ({}, "context", 9), ({"max_tokens": 8}, "max_tokens", 8):
        tokens = list(generator.stream(PROMPTS[:2], stop_tokens=[23, stop], **options))
        for row, reply, finish in (
            (0, long[:count], reason),
            (1, short[: short.index(stop) + 1], "stop"),
        ):
            own = [token for token in tokens if token.sequence == row]
            assert [token.id for token in own] == reply
            assert [token.finish for token in own] == [None] * (len(reply) - 1) + [finish]


def test_cancelling_keeps_the_kv_cache(target):
    generator, token, taken = start(target, Masked), ingot.CancelToken(), []
    with token, pytest.raises(ingot.CancelledError):
        for new in generator.stream(PROMPTS[:1]):
            taken.append(new.id)
            if len(taken) == 4:
                token.cancel()
    converse(generator, Masked, [PROMPTS[0] + taken])
    assert (len(taken), generator.reused_tokens) == (4, len(PROMPTS[0]) + 3)


# ---- Bad input ----


@pytest.mark.parametrize(
    ("prompts", "options", "kind", "words"),
    [
        ([[1] * 30], {}, ingot.LimitError, "30 tokens, which leaves no room .* of 30; shorten"),
        ([[1], []], {}, ingot.InputError, "prompt 1 is empty"),
        ([[24]], {}, ingot.InputError, "token 24, .* from 0 to 23; use the tokenizer"),
        ([[-1]], {}, ingot.InputError, "token -1"),
        ([[2**40]], {}, ingot.InputError, "sequence of token ids"),
        ([1, 2], {}, ingot.InputError, "each prompt must be a sequence"),
        ([], {}, ingot.UsageError, "0 prompts"),
        ([[1]], {"temperature": -1}, ingot.UsageError, "temperature is -1, but must be positive"),
        ([[1]], {"temperature": np.inf}, ingot.UsageError, "temperature is inf"),
        ([[1]], {"top_p": 1.5}, ingot.UsageError, "top_p is 1.5, but must be from 0 to 1"),
        ([[1]], {"top_p": 0}, ingot.UsageError, "top_p is 0"),
        ([[1]], {"min_p": np.nan}, ingot.UsageError, "min_p is nan"),
        ([[1]], {"top_k": -1}, ingot.UsageError, "top_k is -1"),
        ([[1]], {"max_tokens": 0}, ingot.UsageError, "max_tokens is 0"),
        ([[1]], {"repetition_penalty": -2}, ingot.UsageError, "repetition_penalty is -2"),
    ],
)
def test_a_bad_request_loses_nothing(cpu, prompts, options, kind, words):
    generator = start(cpu, Masked, context_length=30)
    sequences = converse(generator, Masked, [[5]], 2)
    with pytest.raises(kind, match=words):
        generator.stream(prompts, **options)
    converse(generator, Masked, sequences, 1)
    assert generator.reused_tokens == 2


def test_passing_a_context_that_was_not_given_is_an_error(target):
    generator = start(target, Masked)
    assert "out of range" in refusal(ingot.InputError, generate, generator, [[1] * 35])
    converse(generator, Masked, PROMPTS[:1])


def test_a_model_that_is_no_decoder_is_refused(cpu):
    net = Net()
    classifier = cpu.load(net.model(net.Relu(net.input(normal(2, 3)))))
    assert "no input named 'input_ids'. Export it" in refusal(
        ingot.ModelError, classifier.generator
    )
    model = Masked().model()
    del model.graph.output[1:]
    assert "its KV cache as inputs" in refusal(ingot.ModelError, cpu.load(model).generator)
    whisper = cpu.load(nets.Merged().model())
    assert "'encoder_hidden_states'" in refusal(ingot.UnsupportedError, whisper.generator)
