"""The execution provider, in the stock ONNX Runtime, beside ONNX Runtime's own kernels."""

import concurrent.futures as futures
import os
import re
import subprocess
import sys

import ingot
import ingot.ort
import numpy as np
import onnx
import onnxruntime
import ort_conformance
import pytest
from checkout import BUILD
from ingot.ort import PROVIDER
from microsoft_cases import FLOAT_CASES, fed, floats, one_node
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, InvalidArgument
from ort_provider import open_session, placement, recording_options, require_provider
from support import FULL, Net, assert_agrees, normal, reference

TESTS_PER_DEVICE = {"vulkan": 3, "opencl": 1, "metal": 1, "cuda": 1}
YES, NO = np.array(True), np.array(False)


@pytest.fixture(autouse=True)
def provider():
    require_provider()


def parse(text):
    """`b = ViaText(a)` stands for two casts, by way of a string, which Ingot does not have."""
    text = re.sub(
        r"(\w+) = ViaText\((\w+)\)", r"text = Cast<to = 8>(\2) \1 = Cast<to = 1>(text)", text
    )
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(header + text)


def check(model, *all_feeds, **options):
    """Returns where the nodes ran."""
    session = open_session(model, **(options or {"device": "cpu"}))
    for feeds in all_feeds:
        for actual, expected in zip(session.run(None, feeds), reference(model, feeds), strict=True):
            assert_agrees(np.asarray(actual), expected)
    return placement(session)


def layer(rows="N"):
    net = Net()
    x = net.input(normal(2, 32), [rows, 32])
    return net.model(net.Relu(net.Add(net.MatMul(x, normal(32, 32)), normal(32))))


# ---- What it takes ----


def test_a_model_runs_whole_with_changing_shapes(device_id):
    feeds = [{"x0": normal(rows, 32)} for rows in (2, 7, 0, 2)]
    assert check(layer(), *feeds, device=device_id) == ([["Add", "MatMul", "Relu"]], [])


def test_the_precision_is_an_option():
    model, feeds = layer(4), {"x0": normal(4, 32)}
    (actual,) = open_session(model, device="cpu", precision="f16").run(None, feeds)
    (own,) = ingot.load(model.SerializeToString(), "cpu", precision="f16").run(feeds)
    assert_agrees(actual, reference(model, feeds)[0], f16=True)
    np.testing.assert_array_equal(actual, own)
    assert not np.array_equal(actual, open_session(model, device="cpu").run(None, feeds)[0])


@pytest.mark.parametrize(("op", "operands", "attributes"), FLOAT_CASES[:: 1 if FULL else 6])
def test_microsoft_operators_are_taken(op, operands, attributes):
    assert check(*one_node(op, operands, **attributes)) == ([[op]], [])


def test_nodes_around_one_that_ingot_lacks_form_two_groups():
    model = parse("""g (float[N, 4] x) => (float[N, 4] y, float[N, 4] z) {
        a = Sigmoid(x)
        b = ViaText(a)
        z = Neg(a)
        c = Add(a, b)
        y = Mul(c, x)
    }""")
    assert check(model, {"x": normal(3, 4)}) == (
        [["Neg", "Sigmoid"], ["Add", "Mul"]],
        ["Cast", "Cast"],
    )


def test_an_option_that_ingot_refuses_is_found_though_shapes_are_dynamic():
    operands = [fed(1, 3, 8), floats(8, 24), floats(24)]
    model, _ = one_node("Attention", operands, num_heads=2, do_rotary=1)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert placement(open_session(model, device="cpu")) == ([], ["Attention"])


def test_a_sequence_may_pass_between_ingot_s_nodes_but_not_to_onnx_runtime():
    body = """{ a = Abs(x)
        s = SequenceConstruct(a, x)
        y = ConcatFromSequence<axis = 0>(s) }"""
    inside = parse("g (float[2] x) => (float[4] y)" + body)
    assert check(inside, {"x": normal(2)})[1] == []
    outside = parse("g (float[2] x) => (float[4] y, seq(float[2]) s)" + body)
    assert check(outside, {"x": normal(2)}) == (
        [["Abs"]],
        ["ConcatFromSequence", "SequenceConstruct"],
    )


def test_narrow_types_pass_inside_a_group_and_float8_between_groups():
    model = parse("""g (float[N, 4] x) => (float[N, 4] y) <float step = {0.25}> {
        nibbles = QuantizeLinear<output_dtype = 22>(x, step)
        a = DequantizeLinear(nibbles, step)
        bytes = Cast<to = 17>(x)
        b = ViaText(a)
        scale = ReduceMax<keepdims = 0>(b)
        y = DequantizeLinear(bytes, scale)
    }""")
    assert check(model, {"x": normal(3, 4)})[1] == ["Cast", "Cast"]


BRANCHES = """g (float[N, 4] x, bool c) => (float[N, 4] y) <float[4] w = {1, 2, 3, 4}> {
    a = Relu(x)
    y = If(c) <
        then_branch = t () => (float[N, 4] r) <float[1] k = {5}> { p = Add(a, w) r = Mul(p, k) },
        else_branch = e () => (float[N, 4] r) { q = OPERATOR(x) r = Sub(q, a) }>
}"""


def test_subgraphs_are_taken_with_their_node():
    feeds = [{"x": normal(3, 4), "c": c} for c in (YES, NO)]
    assert check(parse(BRANCHES.replace("OPERATOR", "Exp")), *feeds) == ([["If", "Relu"]], [])


def test_subgraphs_of_a_node_that_is_left_are_divided_too():
    feeds = [{"x": normal(3, 4), "c": c} for c in (YES, NO)]
    groups, left = check(parse(BRANCHES.replace("OPERATOR", "ViaText")), *feeds)
    assert (sorted(groups), left) == ([["Add", "Mul"], ["Relu"], ["Sub"]], ["Cast", "Cast", "If"])


def test_nested_subgraphs_see_values_and_constants_two_levels_up():
    model = parse("""g (float[4] x, int64 n, bool c) => (float[4] y) <float[4] w = {1, 2, 3, 4}> {
        a = Tanh(x)
        y = Loop(n, , x) <body = b (int64 i, bool go, float[4] s) => (bool on, float[4] next) {
            on = Identity(go)
            next = If(c) <then_branch = t () => (float[4] r) { r = Mul(s, w) },
                          else_branch = e () => (float[4] r) { r = Add(s, a) }>
        }>
    }""")
    feeds = [{"x": normal(4), "n": np.array(3), "c": c} for c in (YES, NO)]
    assert check(model, *feeds) == ([["Loop", "Tanh"]], [])


def test_an_initializer_that_is_an_input_can_still_be_fed():
    model = parse(
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {y = Add(x, w)}"
    )
    assert check(model, {"x": normal(2)}, {"x": normal(2), "w": normal(2, seed=1)})[1] == []


def test_a_stale_shape_inside_the_model_is_not_trusted():
    model = parse("""g (float[N] x) => (float[N] y) <float[2] b> {
        b = ViaText(x)
        y = Neg(b)
    }""")
    assert check(model, {"x": normal(2)}, {"x": normal(5)}) == ([["Neg"]], ["Cast", "Cast"])


def test_weights_in_external_files_outlast_the_files(tmp_path):
    model, path = layer(), tmp_path / "layer.onnx"
    expected = reference(model, {"x0": normal(2, 32)})[0]
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    session = open_session(path, device="cpu")
    (tmp_path / "weights").write_bytes(b"")
    assert_agrees(session.run(None, {"x0": normal(2, 32)})[0], expected)


def test_the_onnx_suite_passes_as_it_does_alone():
    cases = list(ort_conformance.find_cases())[:: 1 if FULL else 25]
    counts, problems = ort_conformance.run_suite(cases, device="cpu")
    assert problems == []
    assert counts["of those, wholly in Ingot"] > 0.8 * counts["pass alone"]


# ---- Runs ----


def test_threads_share_a_session():
    model, session = layer(), open_session(layer(), device="cpu")
    feeds = [{"x0": normal(rows, 32)} for rows in range(1, 9)]
    expected = [reference(model, x)[0] for x in feeds]
    with futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run(None, x)[0], feeds * 20))
    for actual, wanted in zip(results, expected * 20, strict=True):
        assert_agrees(actual, wanted)


def test_a_seed_repeats_the_random_numbers():
    model = parse("g (float[8] x) => (float[8] y) { y = RandomNormalLike(x) }")

    def draw(seed):
        session = open_session(model, device="cpu", seed=seed)
        return np.stack([session.run(None, {"x": normal(8)})[0] for _ in range(2)])

    assert np.array_equal(draw(1), draw(1)) and not np.array_equal(draw(1), draw(2))


# ---- Tensors on the GPU ----


def test_bound_tensors_stay_on_the_gpu():
    number, model, x = ingot.ort.device_id("vulkan"), layer(), normal(4, 32)
    session = open_session(model, device_id=number)
    name, value = (
        model.graph.output[0].name,
        onnxruntime.OrtValue.ortvalue_from_numpy(x, "gpu", number),
    )
    for _ in range(3):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x0", value)
        binding.bind_output(name, "gpu", number)
        session.run_with_iobinding(binding)
        (value,), (x,) = binding.get_outputs(), reference(model, {"x0": x})
        assert value.device_name() != "cpu"
    del session, binding
    assert_agrees(value.numpy(), x)


def test_groups_on_the_gpu_exchange_tensors_with_each_other_and_the_host():
    """From the second run, ONNX Runtime cuts its tensors from one allocation."""
    model = parse("""g (float[N, 3] x) => (float[N, 3] y, int64[2, M] where) {
        a = Sigmoid(x)
        d = Neg(x)
        b = ViaText(a)
        c = Add(d, b)
        y = Mul(c, a)
        r = Round(b)
        where = NonZero(r)
    }""")
    feeds = [{"x": normal(rows, 3, seed=seed)} for rows in (5, 64, 0) for seed in range(3)]
    assert check(model, *feeds, device_id=ingot.ort.device_id("vulkan"))[1] == ["Cast", "Cast"]


def test_onnx_runtime_s_control_flow_can_hold_groups_on_the_gpu():
    model = parse(BRANCHES.replace("OPERATOR", "ViaText"))
    feeds = [{"x": normal(3, 4), "c": c} for c in (YES, NO)]
    assert "If" in check(model, *feeds, device_id=ingot.ort.device_id("vulkan"))[1]


def run_python(code, **environment):
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


BIND_CUDA_MEMORY = """
import ctypes, ingot.ort, numpy as np
from ort_provider import open_session
from support import Net, assert_agrees, normal
net, x = Net(), normal(64, 4)
model = net.model(net.Exp(net.input(x)))
session = open_session(model, device_id=ingot.ort.device_id("cuda"))
tensors = [ingot.tensor(x, "cuda") for _ in range(2)]
capsules = [tensor.__dlpack__() for tensor in tensors]
pointer_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi))
source, target = (pointer_of(capsule, b"dltensor")[0] for capsule in capsules)
binding = session.io_binding()
binding.bind_input("x0", "cuda", 0, np.float32, x.shape, source)
binding.bind_output(model.graph.output[0].name, "cuda", 0, np.float32, x.shape, target)
session.run_with_iobinding(binding)
assert_agrees(tensors[1].numpy(), np.exp(x))
assert_agrees(session.run(None, net.feeds)[0], np.exp(x))
"""


def test_another_library_s_cuda_memory_can_be_bound():
    """In a new process, since ONNX Runtime lists the devices only once."""
    if os.environ.get("INGOT_REAL_CUDA") != "1" and not (BUILD / "cuda").exists():
        pytest.skip("the CUDA stand-in is built on Linux, with -DINGOT_BUILD_TESTS=ON")
    run_python(BIND_CUDA_MEMORY, CUDA_STAND_IN_GPUS="sm_90")


# ---- Errors ----


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "tpu"}, "there is no device 'tpu'"),
        ({"precision": "int8"}, "precision is 'int8', but must be model or f16"),
        ({"threads": -1}, "threads is '-1', but must be a number"),
        ({"seed": 2**64}, "seed is '18446744073709551616', but must be a number"),
        ({"precison": "f16"}, "there is no option 'precison'; the options are device"),
        ({"device": "cpu", "device_id": 0}, "device is 'cpu', but device_id selects"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(RuntimeError, match=words):
        open_session(layer(), **options)


def test_a_bad_input_raises_and_the_session_keeps_ingot():
    model = parse("g (float[4] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }")
    session = open_session(model, device="cpu")
    session.enable_fallback()
    with pytest.raises(InvalidArgument, match=r"Ingot: .*Gather.* 9"):
        session.run(None, {"x": normal(4), "i": np.array([9])})
    assert_agrees(session.run(None, {"x": normal(4), "i": np.array([3])})[0], normal(4)[3:])
    assert session.get_providers()[0] == PROVIDER


def test_a_tensor_that_the_gpu_cannot_hold_is_an_error():
    number = ingot.ort.device_id("vulkan")
    session = open_session(layer(), device_id=number)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
        [2**35, 32], np.float32, "gpu", number
    )
    with pytest.raises(EPFail, match=r"vulkan:. has no memory for a tensor"):
        session.run_with_ort_values(None, {"x0": value})


def test_a_limit_of_ingot_s_lets_onnx_runtime_take_over():
    model = parse("""g (float x) => (float y) <bool yes = {1}, float one = {1}, float end = {50}> {
        y = Loop(, yes, x) <body = b (int64 i, bool go, float s) => (bool on, float next) {
            next = Add(s, one)
            on = Less(next, end)
        }>
    }""")
    session, feeds = open_session(model, device="cpu", max_iterations=5), {"x": np.zeros((), "f")}
    with pytest.raises(EPFail, match=r"Ingot: .*iterations"):
        session.run(None, feeds)
    session.enable_fallback()
    assert session.run(None, feeds) == [50]


def test_a_forked_child_gets_an_error_and_can_open_its_own_session():
    run_python("""
import os, pytest, signal
from ort_provider import open_session
from support import Net, assert_agrees, normal
net = Net()
model = net.model(net.Neg(net.input(normal(512, 512))))
session = open_session(model, device="cpu", threads=2)
session.run(None, net.feeds)
if os.fork() == 0:
    signal.alarm(60)
    with pytest.raises(Exception, match="before the process forked"):
        session.run(None, net.feeds)
    del session
    own = open_session(model, device="cpu", threads=2)
    assert_agrees(own.run(None, net.feeds)[0], -net.feeds["x0"])
    os._exit(0)
assert os.wait()[1] == 0
""")


# ---- ingot.ort ----


def test_make_default_reaches_sessions_that_name_other_providers():
    from onnxruntime import InferenceSession as imported_earlier

    source, cpu = layer().SerializeToString(), "CPUExecutionProvider"
    with ingot.ort.make_default(device="cpu", precision="f16"):
        sessions = [
            imported_earlier(source, recording_options()),
            imported_earlier(source, recording_options(), [cpu], [{}]),
            imported_earlier(source, providers=[(cpu, {})], sess_options=recording_options()),
        ]
        own = imported_earlier(source, providers=[(PROVIDER, {"device": "cpu"})])
    for session in sessions:
        assert placement(session)[1] == []
        assert session.get_provider_options()[PROVIDER]["precision"] == "f16"
    assert "precision" not in own.get_provider_options()[PROVIDER]
    assert imported_earlier(source).get_providers() == [cpu]


def test_make_default_spares_a_session_that_saves_its_model(tmp_path, caplog):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 4
    with ingot.ort.make_default(device="cpu"):
        onnxruntime.InferenceSession(layer().SerializeToString(), options)
    assert onnx.load(tmp_path / "saved.onnx").graph.node and "not using Ingot" in caplog.text


def test_the_cpu_has_no_device_id():
    with pytest.raises(ingot.DeviceUnavailableError, match="cpu is not among the GPUs"):
        ingot.ort.device_id("cpu")


def test_the_library_exports_two_calls_and_links_only_the_c_runtime():
    path = (
        BUILD.parent / "libingot_ort.so" if BUILD.name == "sanitize" else ingot.ort.library_path()
    )
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", path], text=True)
    assert sorted(symbols.split()[2::3]) == ["CreateEpFactories", "ReleaseEpFactory"]
    headers = subprocess.check_output(["objdump", "-p", path], text=True).splitlines()
    needed = {line.split()[1].partition(".")[0] for line in headers if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libdl",
        "libpthread",
    }
