"""Scalars whose ids the MPS exporter took from another partition: read rightly, or refused.

The programs are built as the exporter writes them: values get their ids in order, and a new scalar
gets its own just before the result of its first node.
"""

import ingot
import numpy as np
import pytest
from pte_support import Blob, check_run, flatbuffer, ints, program, tensor
from support import read, refusal

MUL, NEG, SCATTER = 9, 25, 63
X = np.float32([1, 2, 3])
IN_DOUBT = "could mean either partition's value"


def method(name, first_blob, count, specs):
    """Each partition takes the result of the one before."""
    steps = [(np.uint8(2), (i, ints(i, i + 1))) for i in range(count)]
    delegates = [("MPSBackend", (np.int8(0), first_blob + i), specs) for i in range(count)]
    values = [tensor(16 * i) for i in range(count + 1)]
    return {0: name, 2: values, 3: ints(0), 4: ints(count), 5: [{2: steps}], 7: delegates}


def partitioned(forward, other=(), specs=()):
    specs = [(key, np.uint8([1])) for key in specs]
    plans = [method("forward", 0, len(forward), specs)]
    plans += [method("other", len(forward), len(other), specs)] if other else []
    blobs = [(np.frombuffer(blob, np.uint8),) for blob in (*forward, *other)]
    return flatbuffer({0: 0, 1: plans, 3: blobs}, b"ET12")


def apply(blob, tag, *operands):
    result = blob.value([3])
    blob.node(tag, *operands, result)
    return result


def negated_times(number, again=False):
    """-x * number, with the scalar at id 2; `again` multiplies by id 2 once more."""
    blob = Blob()
    negated = apply(blob, NEG, blob.input(X))
    y = apply(blob, MUL, negated, blob.constant(np.float32([number])))
    return blob.file(apply(blob, MUL, y, 2) if again else y)


def negations_times_id_2(count):
    """With no negation, id 2 does not exist. With three, it is the result of the second."""
    blob = Blob()
    y = blob.input(X)
    for _ in range(count):
        y = apply(blob, NEG, y)
    return blob.file(apply(blob, MUL, y, 2))


def test_an_id_with_one_reading_is_taken_from_the_other_partition(target):
    data = partitioned([negated_times(5), negations_times_id_2(0)])
    check_run(target.runner(data), [X], {"y": -X * 25})


def test_it_may_come_from_another_method(cpu):
    data = partitioned([negations_times_id_2(0)], other=[negated_times(5)])
    check_run(cpu.runner(data), [X], {"y": X * 5})


@pytest.mark.parametrize(
    ("forward", "other"),
    [
        ([negated_times(5), negations_times_id_2(3)], []),
        ([negations_times_id_2(3)], [negated_times(5)]),
        ([negated_times(5), negated_times(7, again=True)], []),
        ([negated_times(5), negated_times(7), negations_times_id_2(0)], []),
    ],
    ids=["a tensor", "in another method", "a scalar of its own", "two other scalars"],
)
def test_an_id_with_two_readings_is_refused(forward, other):
    assert IN_DOUBT in refusal(ingot.ModelError, read, partitioned(forward, other))


def test_the_exporters_own_attention_is_refused():
    """The second layer's `scores == -inf` reads as `scores == scores` too."""
    assert IN_DOUBT in refusal(ingot.ModelError, read, program("mps_stale_ids_attention"))


def test_fresh_ids_leave_no_doubt(cpu):
    data = partitioned([negated_times(5), negations_times_id_2(3)], specs=["fresh_ids"])
    check_run(cpu.runner(data), [X], {"y": -((X * 5) ** 2)})


def test_a_tensor_that_nothing_else_reads_is_meant(cpu):
    blob = Blob()
    x = blob.input(X)
    unread = apply(blob, NEG, apply(blob, NEG, x))
    data = partitioned([negated_times(5), blob.file(apply(blob, MUL, x, unread))])
    check_run(cpu.runner(data), [X], {"y": (X * 5) ** 2})


def scatter(has_own_indices):
    """The indices have id 2, which is otherwise a tensor of floats."""
    blob = Blob()
    x = blob.input(X)
    source = x if has_own_indices else apply(blob, NEG, apply(blob, NEG, x))
    y = blob.value([3])
    indices = blob.constant(np.int64([0, 1, 2])) if has_own_indices else 2
    blob.node(SCATTER, x, y, np.int64(0), indices, source)
    return blob.file(y)


def test_a_scatter_with_the_indices_of_another_partition_is_refused(cpu):
    check_run(cpu.runner(partitioned([scatter(True)] * 2)), [X], {"y": X})
    assert IN_DOUBT in refusal(ingot.ModelError, read, partitioned([scatter(True), scatter(False)]))


def integers_times(number):
    blob = Blob()
    steps = blob.constant(ints(1, 2, 3))
    scaled = apply(blob, MUL, steps, blob.constant(number.reshape(1), kind="int32"))
    return partitioned([blob.file(apply(blob, MUL, blob.input(X), scaled))])


def test_a_float_that_is_labelled_int32_is_refused(cpu):
    assert "the float 0.5" in refusal(ingot.ModelError, read, integers_times(np.float32(0.5)))
    for number in np.int32(-2), np.int32(7), np.int64(7):
        check_run(cpu.runner(integers_times(number)), [X], {"y": X * X * int(number)})
