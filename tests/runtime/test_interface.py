"""Inputs with defaults, and sequences and optionals as inputs and outputs."""

import ctypes as c
import pickle

import c_api
import ingot
import numpy as np
import onnx
import pytest
from command_line import Shell
from support import CPU, FULL, normal, reference, reference_session, refusal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 1, "opencl": 0, "metal": 0, "cuda": 1}
X, GAIN = np.float32([1, 2]), np.float32([3, 4])
PARTS = [normal(2, 3), normal(0, 4), np.array(5, np.float32), normal(4)]


def parse(text, ir_version=10):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": 21]> {text}')


def scaled(ir_version=10):
    text = """m (float[2] x, float[n] gain, float[1] bias, float[1] spare) => (float[2] y)
        <float[1] gain = {2}, float[1] bias = {10}, float[1] spare = {0}>
        { t = Mul(x, gain) y = Add(t, bias) }"""
    return parse(text, ir_version)


def appender():
    """Appends `more`, if it is given, and gives it back too."""
    return parse("""m (seq(float[]) xs, optional(float[]) more) => (seq(float[]) ys, optional(float[]) same) {
        is_given = OptionalHasElement(more)
        ys = If(is_given) <
            then_branch = a () => (seq(float[]) z) { e = OptionalGetElement(more) z = SequenceInsert(xs, e) },
            else_branch = b () => (seq(float[]) z) { z = Identity(xs) }>
        same = Identity(more)
    }""")  # fmt: skip  # noqa: E501


def assert_lists_equal(actual, expected):
    assert [x.shape for x in actual] == [x.shape for x in expected]
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


# ---- Defaults ----


def test_a_call_overrides_a_default_for_that_call_alone(target):
    model = target.load(scaled())
    for feeds in {}, {"gain": GAIN}, {"bias": X[:1], "gain": X[1:]}, {}:
        (expected,) = reference(scaled(), {"x": X} | feeds)
        np.testing.assert_array_equal(model.run({"x": X} | feeds)[0], expected)
        np.testing.assert_array_equal(model(X, **feeds), expected)


@pytest.mark.parametrize("ir_version", [3, 10])
def test_a_session_lists_what_onnx_runtime_lists(ir_version):
    sessions = (
        ingot.InferenceSession(scaled(ir_version).SerializeToString(), device="cpu"),
        reference_session(scaled(ir_version)),
    )
    for method in "get_inputs", "get_overridable_initializers":
        ours, theirs = (
            sorted((x.name, x.type, x.shape) for x in getattr(s, method)()) for s in sessions
        )
        assert ours == theirs


def test_a_runner_needs_the_overridden_model():
    model = CPU.load(scaled())
    assert "use model.override('gain')" in refusal(ingot.InputError, model.runner(), X, gain=GAIN)
    assert model.override("gain").runner()(X, GAIN).tolist() == [13, 18]
    assert [x.name for x in model.override("gain").defaults] == ["bias", "spare"]
    for names in ["x"], ["gain", "gain"]:
        assert "with a default" in refusal(ingot.InputError, model.override, *names)
    assert "no input 'gian'" in refusal(ingot.InputError, model, X, gian=GAIN, bias=X[:1])


def test_packages_keep_defaults():
    model = pickle.loads(pickle.dumps(CPU.load(scaled())))
    assert model.defaults == CPU.load(scaled()).defaults
    assert model(X).tolist() == [12, 14]
    assert model(X, gain=GAIN, spare=X[:1]).tolist() == [13, 18]
    assert pickle.loads(pickle.dumps(model.override("gain")))(X, GAIN).tolist() == [13, 18]


def test_the_command_overrides_a_default(tmp_path):
    shell = Shell(tmp_path)
    model, x, gain = (
        shell.save("m.onnx", scaled()),
        shell.save("x.npy", X),
        shell.save("g.npy", GAIN),
    )
    assert "default  gain: float32 <n>\n" in shell("inspect", model).stdout
    assert "[12, 14]" in shell("run", model, "-i", x).stdout
    assert "[13, 18]" in shell("run", model, "-i", f"gain={gain}", "-i", x).stdout


def test_a_package_s_shapes_do_not_cover_an_overridden_input(tmp_path):
    shell = Shell(tmp_path)
    shell.start("compile", shell.save("m.onnx", scaled()), "-o", "m.ingot", "--target", "vulkan")
    report = shell.json("inspect", "m.ingot", "--shape", "gain=2")
    assert [x["name"] for x in report["inputs"]] == ["x", "gain"]
    assert report["kernels"]


def test_an_input_that_is_listed_twice_is_overridden_once():
    model = scaled()
    model.graph.input.append(model.graph.input[1])
    overridden = pickle.loads(pickle.dumps(CPU.load(model).override("gain")))
    assert [x.name for x in overridden.defaults] == ["bias", "spare"]


# ---- Sequences and optionals ----


def test_sequences_of_any_length_and_optionals(target):
    model = target.load(appender())
    for xs, more in (PARTS, X), ([], None), (PARTS[:1], None):
        ys, same = model(xs, more)
        expected = reference(appender(), {"xs": xs} | ({} if more is None else {"more": more}))
        assert_lists_equal(ys, expected[0])
        np.testing.assert_equal(same, expected[1])


def test_a_session_describes_them_as_onnx_runtime_does():
    ours = ingot.InferenceSession(appender().SerializeToString(), device="cpu")
    theirs = reference_session(appender())
    for method in "get_inputs", "get_outputs":
        assert [(x.name, x.type) for x in getattr(ours, method)()] == [
            (x.name, x.type) for x in getattr(theirs, method)()
        ]


def test_a_runner_keeps_an_optional_until_it_is_emptied():
    runner = pickle.loads(pickle.dumps(CPU.load(appender()))).runner()
    lengths = [
        len(runner.run(feeds)["ys"]) for feeds in ({"xs": PARTS}, {"more": X}, {}, {"more": None})
    ]
    assert lengths == [4, 5, 5, 4]


def test_they_can_be_verified_and_their_neighbours_exposed():
    model = CPU.load(appender())
    assert model.verify([PARTS, X], expected={"ys": [*PARTS, X]}).passed
    outputs = model.expose("is_given")(PARTS, X)
    assert outputs.names == ("ys", "same", "is_given")
    assert (len(outputs["ys"]), outputs["is_given"]) == (5, True)


def test_wrong_values_are_refused():
    model = CPU.load(appender())
    assert "input 'xs' is missing" in refusal(ingot.InputError, model, more=X)
    assert "must be a list of arrays" in refusal(ingot.InputError, model, X)
    assert "is int32, but the model takes float32" in refusal(
        ingot.InputError, model, [np.int32([1])]
    )
    assert "cannot stay on the device" in refusal(
        ingot.UsageError, model.run, [PARTS], resident=True
    )


def test_c_sets_and_gets_sequences():
    runner = CPU.runner(appender())
    pointers = [c_api.host_tensor(x) for x in PARTS]
    given = (c_api.HostTensor * len(PARTS))(*(x.contents for x in pointers))
    got = (c_api.HostTensor * 4)()

    def length(output):
        return c.c_int64(c_api.result("runner_get_sequence", runner, output, got, len(got))).value

    c_api.call("runner_set_sequence", runner, 0, given, len(given))
    c_api.call("runner_run", runner)
    assert (length(0), length(1)) == (4, -1)
    c_api.call("runner_set_sequence", runner, 1, given, 1)
    c_api.call("runner_run", runner)
    assert (length(1), length(0)) == (1, 5)
    for tensor, x in zip(got, PARTS, strict=True):
        assert tuple(tensor.shape[: tensor.rank]) == x.shape
        assert c.string_at(tensor.data, tensor.bytes) == x.tobytes()
    for arguments, words in [
        ((0, None, -1), "input 'xs' cannot have the length -1"),
        ((1, given, 2), "input 'more' cannot have the length 2"),
        ((2, given, 1), "input 'xs.shapes' is no sequence"),
        ((0, np.int32([1]), 1), "input 'xs': tensor 0 is int32, but must be float32"),
    ]:
        assert words in refusal(
            ingot.InputError, c_api.call, "runner_set_sequence", runner, *arguments
        )


def test_the_command_takes_the_two_lists_and_checks_them(tmp_path):
    shell = Shell(tmp_path)
    words = (
        "run",
        shell.save("m.onnx", appender()),
        "-i",
        shell.save("xs.npy", normal(6)),
        "-i",
        "xs.shapes=s.npy",
    )
    assert "a sequence in the shapes of xs.shapes" in shell("inspect", words[1]).stdout
    shell.save("s.npy", np.int64([2, 2, 2, 2, 1, 2]))
    shell(*words, "-o", "out")
    assert np.load(tmp_path / "out" / "ys.shapes.npy").tolist() == [2, 2, 2, 2, 1, 2]
    for shapes in [1, 1, 5], [2, 1, 6], [1, 2, 6], [1, 2, -2, -3], [-1], [1, 1, 6, 0], [1, 99], []:
        shell.save("s.npy", np.int64(shapes))
        message = shell.refusal(*words)
        assert "does not describe tensors of 6 elements" in message
