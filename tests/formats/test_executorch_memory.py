"""Built programs that use memory and values in ways that the committed ones do not."""

import numpy as np
from pte_support import Blob, built, call, flatbuffer, ints, number, tensor

X = np.float32([1, 2, 3])
NEG = 25


def test_a_channels_last_buffer_starts_from_its_stored_value(target):
    start = np.arange(12, dtype=np.float32).reshape(1, 2, 2, 3)
    kind, fields = tensor(shape=start.shape, buffer=1)
    buffer = kind, fields | {3: np.uint8([0, 2, 3, 1])}
    stored = np.frombuffer(start.transpose(0, 2, 3, 1).tobytes(), np.uint8)
    steps = [call(0, 2, 1, 1), call(0, 1, 2, 2)]
    runner = target.runner(built([tensor(16, start.shape), buffer], steps, 1, [stored, stored]))
    np.testing.assert_array_equal(runner.run([X])[0], start * X)
    np.testing.assert_array_equal(runner.run([X])[0], start * X**3)


def test_a_write_through_a_view_changes_the_buffer(cpu):
    buffer, view = tensor(32), tensor(32, [1, 3])
    steps = [call(2, 0, 4, 1, 1), call(5, 0, 4, 3, 3)]
    values = [tensor(16), buffer, view, number(1), tensor(16, [1, 3])]
    runner = cpu.runner(built(values, steps, operator="aten::add"))
    for run in range(3):
        np.testing.assert_array_equal(runner.run([X])[0], (2 * run + 1) * X)


def test_the_result_of_an_in_place_call_is_its_first_argument(cpu):
    values = [tensor(), tensor(16), (np.uint8(3), {})]
    program = built(values, [call(2, 0, 3, 1)], operator="aten::copy_", overload="")
    np.testing.assert_array_equal(cpu.run(program, [X])[0], X)


def test_outputs_that_are_lists(cpu):
    reals, flags = (np.uint8(8), (np.float64([0.5, 2]),)), (np.uint8(9), (np.uint8([0, 1, 9]),))
    np.testing.assert_array_equal(cpu.run(built([reals], []), [X])[0], [0.5, 2], strict=True)
    assert cpu.run(built([flags], []), [X])[0].tobytes() == bytes([0, 1, 1])


def test_a_blob_inside_the_flatbuffer(cpu):
    blob = Blob()
    blob.node(NEG, blob.input(X), result := blob.value([3]))
    plan = {0: "forward", 2: [tensor(0), tensor(16)], 3: ints(0), 4: ints(1)}
    plan |= {5: [{2: [(np.uint8(2), (0, ints(0, 1)))]}], 7: [("MPSBackend", {})]}
    blobs = [(np.frombuffer(blob.file(result), np.uint8),)]
    program = flatbuffer({1: [plan], 3: blobs}, b"ET12")
    np.testing.assert_array_equal(cpu.run(program, [X])[0], -X)
