"""Outputs that are linked to inputs, against ONNX Runtime with the KV cache passed by hand."""

import logging

import c_api
import decoder_nets as nets
import ingot
import numpy as np
import pytest
from conversation import Conversation
from onnx import helper
from support import FULL, PARAMETRIC, Net, open_device


def start(target, net, f16=False, **options):
    return Conversation(target.runner(net.model(), f16), net, f16=f16, **options)


@pytest.fixture
def notices(caplog):
    """Gives the notices that have been logged, once the device is open."""
    open_device("cpu")
    caplog.set_level(logging.INFO, "ingot")
    caplog.clear()
    return lambda: [x.getMessage() for x in caplog.records if x.levelno == logging.INFO]


FORMS = [nets.Decoder, nets.Dynamo, nets.TorchScript, nets.SlicedTable, nets.Triangles]
FORMS += [nets.SpelledOut, nets.AttentionNode, nets.AttentionAfterConcat]
FORMS += [nets.MultiHead, nets.StackedPast, nets.GroupQuery]


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("form", FORMS)
def test_a_plan_serves_every_length_up_to_its_capacity(cpu, form, batch):
    plan = start(cpu, form(), batch=batch).say(3, *[1] * 15)
    plans = 4 + (form is nets.GroupQuery)  # the prompt, 8, 16 and 32; and where its window fills
    assert (plan.plans, plan.segments, plan.state_copied_bytes) == (plans, 1, 0)


@pytest.mark.parametrize(
    ("form", "f16"), [(nets.TorchScript, False)] + FULL * [(form, True) for form in FORMS[1::3]]
)
def test_attention_over_a_kv_cache_is_one_kernel(target, form, f16):
    conversation = start(target, form(), f16, batch=2, capacity=16)
    plan = conversation.say(2, 1, 1, 1)
    assert (plan.plans, plan.state_copied_bytes) == (4 if target.flags & PARAMETRIC else 2, 0)
    if not target.limits:
        assert (
            sum(k.name.startswith("attention") for k in conversation.runner._last_plan.kernels) == 1
        )


@pytest.mark.parametrize("form", FORMS)
def test_several_tokens_at_a_time(cpu, form):
    conversation = start(cpu, form(), batch=2 if form.has_padding else 1, capacity=64)
    plans = conversation.say(1, 1, 3, 1, 3, 1).plans
    assert conversation.say(3, 1, 1, 3).plans == plans
    assert conversation.say(20, 1).state_copied_bytes == 0


@pytest.mark.parametrize("form", [nets.Window, nets.SlicedTable])
def test_a_bound_that_turns_inside_the_capacity_splits_it(cpu, notices, form):
    conversation = start(cpu, form())
    assert conversation.say(2, *[1] * (nets.POSITIONS - 2)).plans <= 8
    assert not notices()


def test_a_total_length_that_is_an_input_is_only_compared(cpu):
    plan = start(cpu, nets.GivenTotal(), capacity=16).say(7, *[1] * 6)
    assert (plan.plans, plan.segments, plan.state_copied_bytes) == (2, 2, 0)


def test_a_merged_decoder_keeps_its_second_kv_cache(cpu):
    plan = start(cpu, nets.Merged(), capacity=16).say(2, 1, 1, 1, 1)
    assert (plan.plans, plan.state_copied_bytes) == (3, 0)


def test_any_operator_may_read_a_kv_cache(cpu, notices):
    plan = start(cpu, nets.Pooled()).say(2, 1, 1, 1)
    assert (plan.plans, plan.state_copied_bytes, notices()) == (2, 0, [])


@pytest.mark.parametrize("form", [nets.Decoder, nets.Merged, nets.Forgetful])
def test_a_kv_cache_is_float16_under_that_precision(target, form):
    full, half = (start(target, form(), f16, capacity=4).say(3, 1, 1, 1) for f16 in (False, True))
    assert half.state_bytes * 2 == full.state_bytes


@pytest.mark.parametrize("is_set", [False, True])
def test_a_kv_cache_past_float16_stays_float32(cpu, is_set):
    net, rows = Net(), np.float32([[1 + 2**-9, 2]])
    model = net.model(net.Concat(net.input(rows[:0], ["past", 2]), net.input(rows), axis=0))
    model.graph.input[0].name = model.graph.node[0].input[0] = "past"
    model.graph.output[0].name = model.graph.node[-1].output[0] = "present"
    runner, expected = cpu.runner(model, f16=True), np.concatenate([rows, rows * 1e6, rows])
    runner.link_cache()
    if is_set:
        runner.set_inputs({"past": expected[:2]})
    for row in expected[2 * is_set :]:
        (cache,) = runner.run({"x1": row[None]})
    np.testing.assert_array_equal(cache, expected)


def test_a_head_size_that_is_dynamic_is_learnt(cpu):
    """ONNX Runtime GenAI's exports name it alike in the past and the present."""
    net = nets.GroupQuery()
    model = net.model()
    for values, length in (model.graph.input[2:], "past"), (model.graph.output[1:], "total"):
        for value in values:
            shape = ["batch", 2, length, "kv_cache_dim"]
            value.CopyFrom(helper.make_tensor_value_info(value.name, nets.FLOAT, shape))
    conversation = Conversation(cpu.runner(model), net, capacity=16)
    plans = conversation.say(3, 1, 1).plans
    conversation.runner.reset()
    conversation.forget()
    plan = conversation.say(3, 1, 1)
    assert (plan.plans, plan.state_copied_bytes) == (plans, 0)


def test_scratch_memory_follows_the_length_and_not_the_capacity(cpu):
    small, large = (start(cpu, nets.Dynamo(), capacity=n).say(3, 1, 1) for n in (256, 32768))
    assert (small.scratch_bytes, small.dispatches) == (large.scratch_bytes, large.dispatches)


def test_a_kv_cache_that_changes_as_a_whole_is_copied_on_the_device(cpu):
    plan = start(cpu, nets.Forgetful()).say(2, *[1] * 10)
    assert plan.plans == 3
    assert plan.state_copied_bytes == plan.state_bytes > 0


def test_a_kv_cache_may_stop_growing(cpu):
    start(cpu, nets.Sliding()).say(2, *[1] * 6, 3)


def test_a_kv_cache_survives_trimming_and_runs_that_do_not_block(cpu):
    conversation = start(cpu, nets.Decoder())
    runner = conversation.runner

    def submit(feeds):
        runner.set_inputs(feeds)
        runner.trim()
        runner.submit()
        return runner.wait()

    runner.run = submit
    assert conversation.say(3, *[1] * 7).plans == 3


def test_a_linked_output_is_no_device_tensor(cpu):
    conversation = start(cpu, nets.Decoder())
    conversation.say(2)
    with pytest.raises(ingot.Error, match=r"present\.0\.key' is linked"):
        conversation.runner.wait([1], resident=True)


def test_reset_starts_over_with_the_same_plans(cpu):
    conversation = start(cpu, nets.Decoder())
    conversation.say(3, 1, 1, 1)
    conversation.runner.reset()
    conversation.forget()
    assert conversation.say(3, 1, 1).plans == 2
    conversation.runner.reset()
    conversation.batch = 3
    conversation.forget()
    conversation.say(19, 1, 1)


def test_setting_the_past_rewinds_and_reset_returns_there(cpu):
    conversation = start(cpu, nets.Decoder())
    conversation.say(3, 1)
    saved = dict(conversation.past)
    conversation.say(*[1] * 6)
    for rewind in lambda: conversation.runner.set_inputs(saved), conversation.runner.reset:
        rewind()
        conversation.length, conversation.past = 4, dict(saved)
        assert conversation.say(1, 1, 1).state_copied_bytes == 0


def test_failures_and_prepare_leave_the_kv_cache_as_it_was(cpu):
    conversation = start(cpu, nets.Decoder(), capacity=16)
    runner, feeds = conversation.runner, conversation.feeds
    conversation.say(3, 1)
    runner.plan(feeds(1))
    with pytest.raises(ingot.Error, match="out of range"):
        runner.run(feeds(1) | {"input_ids": [[nets.VOCABULARY]]})
    with pytest.raises(ingot.Error, match="broadcast"):
        runner.run(feeds(1) | {"attention_mask": np.ones((1, 3), np.int64)})
    with pytest.raises(ingot.Error, match="has shape"):
        runner.set_inputs({"past_key_values.0.key": np.zeros((1, 1, 1, 1), np.float32)})
    assert conversation.say(1, 1).plans == 2


def test_runners_of_one_program_share_plans_but_not_kv_caches(cpu):
    net = nets.Decoder()
    model = cpu.load(net.model())
    first, second = (Conversation(model.runner(), net) for _ in range(2))
    second.random = np.random.default_rng(3)
    first.say(3, 1, 1)
    second.say(3, 1)
    assert first.say(1).plans == second.say(1).plans == 2


def test_an_index_past_the_true_length_is_an_error(cpu):
    net = Net()
    past = net.input(np.zeros(0, np.float32), ["past"])
    present = net.Concat(past, net.input(np.ones(1, np.float32)), axis=0)
    runner = cpu.runner(net.model(present, net.Gather(present, net.input(np.int64(0)))))
    runner.link(0, 0)
    runner.run({"x1": np.float32([1]), "x2": 0})
    for length in range(2, 6):
        for index in length, -length - 1:
            with pytest.raises(ingot.Error, match="out of range"):
                runner.run({"x1": np.float32([length]), "x2": index})
        assert runner.run({"x2": -length})[1] == 1


def test_links_of_a_fixed_shape_swap_and_survive_a_failed_run(target):
    net = Net()
    a, b = net.input(np.zeros(3, np.float32)), net.input(np.zeros(3, np.float32))
    step = net.Gather(np.float32([1, 10]), net.input(np.int64(0)))
    runner = target.runner(net.model(net.Identity(b), net.Add(net.Add(a, b), step)))
    runner.link(0, 0)
    runner.link(1, 1)
    old = new = np.zeros(3, np.float32)
    for index in 0, 1, 1, 0:
        with pytest.raises(ingot.Error, match="out of range"):
            runner.run({"x2": 2})
        old, new = new, old + new + np.float32(10**index)
        np.testing.assert_array_equal(runner.run({"x2": index}), [old, new])


def test_a_static_kv_cache_is_updated_in_place(target):
    net, cache = Net(opset=24), np.zeros((1, 2, 6, 4), np.float32)
    rows = np.ones((1, 2, 1, 4), np.float32)
    updated = net.TensorScatter(net.input(cache), net.input(rows), net.input(np.int64([0])))
    runner = target.runner(net.model(updated, net.ReduceSum(updated, keepdims=0)))
    runner.link(0, 0)
    for position in 0, 4, 2:
        cache[:, :, position] = position + 1
        assert runner.run({"x1": rows * (position + 1), "x2": [position]})[1] == cache.sum()
    np.testing.assert_array_equal(runner._output(0), cache)
    assert (runner._last_plan.state_bytes, runner._last_plan.state_copied_bytes) == (
        cache.nbytes,
        0,
    )


def test_bad_links_are_refused(cpu):
    net = Net()
    x, _ = net.input(np.zeros(2, np.float32)), net.input(np.zeros(2, np.int32))
    runner = cpu.runner(net.model(net.Concat(x, x, axis=0)))
    for output, source, words in (1, 0, "1 outputs"), (0, 2, "2 inputs"), (0, 1, "int32"):
        with pytest.raises(ingot.Error, match=words):
            c_api.call("runner_link", runner, output, source)
    with pytest.raises(ingot.Error, match="no output named present"):
        runner.link_cache()
    runner.link(0, 0)
    runner.run({"x1": np.zeros(2, np.int32)})
    with pytest.raises(ingot.Error, match=r"has shape \[4\]"):
        runner.run()
