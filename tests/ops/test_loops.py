"""Loop and Scan against ONNX Runtime: what ends them, and those that the plan repeats."""

import ingot
import numpy as np
import onnx
import pytest
from command_line import Shell
from onnx import TensorProto, helper, numpy_helper
from support import CPU, Net, assert_agrees, normal, open_device, reference, refusal

f32, i64 = np.float32, np.int64


def body(nodes, *results):
    """Takes i, c and v, and gives go and then the float results."""
    info = helper.make_tensor_value_info
    inputs = [info("i", TensorProto.INT64, []), info("c", TensorProto.BOOL, [])]
    inputs.append(info("v", TensorProto.FLOAT, [2]))
    outputs = [info("go", TensorProto.BOOL, [])]
    outputs += [info(name, TensorProto.FLOAT, [2]) for name in results]
    return helper.make_graph(nodes, "body", inputs, outputs)


def halving(net):
    """As ONNX Script writes `v = v / 2; if max(v) < 1: break`. It also gathers each v."""
    nodes = [
        helper.make_node("Mul", ["v", net.operand(f32(0.5))], ["w"]),
        helper.make_node("ReduceMax", ["w"], ["top"], keepdims=0),
        helper.make_node("GreaterOrEqual", ["top", net.operand(f32(1))], ["go"]),
        helper.make_node("Identity", ["w"], ["step"]),
    ]
    return body(nodes, "w", "step")


@pytest.mark.parametrize("trip_count", [i64(10), i64(2), i64(2**62), None])
def test_a_break_that_depends_on_the_input(target, trip_count):
    net = Net()
    model = net.model(
        *net.Loop(trip_count, None, net.input(f32([6, 3])), body=halving(net), outputs=2)
    )
    runner = target.runner(model)
    for x in f32([[6, 3], [0.5, 1], [3, 100], [6, 3]]):
        for actual, expected in zip(runner.run([x]), reference(model, {"x0": x}), strict=True):
            assert_agrees(actual, expected)


@pytest.mark.parametrize("trip_count", [i64(10), i64(2**62), None])
def test_a_break_on_the_counter(target, trip_count):
    net = Net()
    nodes = [
        helper.make_node("Add", ["v", "v"], ["w"]),
        helper.make_node("Less", ["i", net.operand(i64(2))], ["go"]),
    ]
    model = net.model(net.Loop(trip_count, None, net.input(f32([6, 3])), body=body(nodes, "w")))
    (y,) = target.run(model, net.feeds)
    assert_agrees(y, f32([48, 24]))
    assert_agrees(y, reference(model, net.feeds)[0])


# ---- Loops that the plan repeats ----


def parsed(signature, text, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> test {signature} {{ {text} }}'
    )
    weights |= {"yes": True, "one": f32(1), "zero": f32(0)}
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def agree(runner, model, *inputs, f16=False):
    """Returns the number of kernels in the plan."""
    feeds = {x.name: np.asarray(value) for x, value in zip(model.graph.input, inputs, strict=True)}
    for actual, expected in zip(runner.run(feeds), reference(model, feeds), strict=True):
        assert_agrees(actual, expected, f16)
    return len(runner.plan(feeds).kernels)


def countdown():
    """Its body has weights, reads a tensor from outside, and swaps two states."""
    return parsed(
        "(float[3, 20] x, float n) => (float[3, 20] y, float[3, 20] z)",
        """
        bias = Sin(x)
        y, z, rest = Loop("", yes, x, bias, n) <body = step (
            int64 i, bool c, float[3, 20] u, float[3, 20] v, float k
        ) => (bool go, float[3, 20] same, float[3, 20] next, float left) {
            same = Identity(v)
            product = MatMul(u, w)
            sum = Add(product, bias)
            next = Tanh(sum)
            left = Sub(k, one)
            go = Greater(left, zero)
        }>""",
        w=normal(20, 20) / 8,
    )


@pytest.mark.parametrize("f16", [False, True])
def test_one_plan_serves_every_count_of_iterations(target, f16):
    model = countdown()
    runner = target.runner(model, f16)
    sizes = {agree(runner, model, normal(3, 20), f32(n), f16=f16) for n in (1, 2, 5, 200)}
    assert len(sizes) == 1


def test_a_counted_loop_gathers_its_slices_in_place(target):
    model = parsed(
        "(float[1500, 2] x, float[2] start) => (float[2] y, float[1500, 2] sums)",
        """
        y, sums = Loop(count, yes, start) <body = step (int64 i, bool c, float[2] v)
            => (bool go, float[2] next, float[2] sum) {
            go = Identity(c)
            row = Gather(x, i)
            next = Add(v, row)
            sum = Neg(next)
        }>""",
        count=i64(1500),
    )
    assert agree(target.runner(model), model, normal(1500, 2), normal(2)) < 20


def test_nested_loops_whose_counts_are_inputs(target):
    """The inner count is the outer iteration's number."""
    model = parsed(
        "(float[4] x, int64 n) => (float[4] y)",
        """
        y = Loop(n, yes, x) <body = outer (int64 i, bool c, float[4] v)
            => (bool go, float[4] next) {
            go = Identity(c)
            shift = Cos(v)
            next = Loop(i, yes, v) <body = inner (int64 j, bool d, float[4] u)
                => (bool on, float[4] sum) {
                on = Identity(d)
                wave = Sin(u)
                sum = Add(wave, shift)
            }>
        }>""",
    )
    runner = target.runner(model)
    assert max(agree(runner, model, normal(4), i64(n)) for n in (0, 1, 3, 12)) < 30


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_scan(target, axis):
    model = parsed(
        "(float[3] start, float[3, 1200] x) => (float[3] y, float[?, ?] states)",
        f"""
        y, states = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [{axis}],
            scan_output_directions = [{axis}],
            body = step (float[3] v, float[3] row) => (float[3] next, float[3] state) {{
            sum = Add(v, row)
            next = Sin(sum)
            state = Identity(v)
        }}>""",
    )
    assert agree(target.runner(model), model, normal(3), normal(3, 1200)) < 20


@pytest.mark.parametrize(
    "step",
    [
        "next = Concat<axis = 0>(v, x)",
        """odd = Less(left, limit)
        next = If(odd) <then_branch = a () => (float[?] p) { p = Neg(v) },
                        else_branch = b () => (float[?] q) { q = Sin(v) }>""",
    ],
    ids=["grows", "branches"],
)
def test_a_body_that_cannot_be_repeated_is_unrolled(cpu, step):
    model = parsed(
        "(float[2] x, float n) => (float[?] y)",
        f"""
        y, rest = Loop("", yes, x, n) <body = step (int64 i, bool c, float[?] v, float k)
            => (bool go, float[?] next, float left) {{
            left = Sub(k, one)
            go = Greater(left, zero)
            {step}
        }}>""",
        limit=f32(3),
    )
    runner = cpu.runner(model)
    for n in 9, 2, 9:
        agree(runner, model, normal(2), f32(n))
    endless = ingot.load(model.SerializeToString(), "cpu", max_iterations=50)
    assert "limit of 50 iterations" in refusal(ingot.Error, endless, normal(2), f32(np.inf))


def test_a_submitted_loop_with_bound_tensors(target):
    model, x = countdown(), normal(3, 20)
    runner, device = target.runner(model), open_device(target.device, target.limits)
    y = ingot.tensor(np.zeros_like(x), device)
    runner.bind_output(0, y)
    for n in np.array(1, f32), np.array(6, f32):
        runner.submit([ingot.tensor(x, device), n])
        runner.wait([1])
        assert_agrees(y.numpy(), reference(model, {"x": x, "n": n})[0])


@pytest.mark.parametrize("draws", [False, True])
def test_only_a_body_that_draws_is_unrolled_for_its_dropout(cpu, draws):
    model = parsed(
        "(float[64] x, int64 n) => (float[64] y)",
        """
        y = Loop(n, yes, x) <body = step (int64 i, bool c, float[64] v)
            => (bool go, float[64] next) {
            go = Identity(c)
            kept = Dropout(x, half, training)
            next = Add(v, kept)
        }>""",
        half=f32(0.5),
        training=draws,
    )
    runner = cpu.runner(model)
    (y,) = runner.run([np.ones(64, f32), np.array(200)])
    if draws:  # a repeated draw would keep an element nearly always or nearly never
        assert (abs(y - 201) < 100).all() and y.std() > 1
    else:
        assert (y == 201).all() and runner._last_plan.segments <= 2


def test_a_bad_index_ends_a_loop(target):
    model = parsed(
        "(float[5] x) => (float y)",
        """
        y = Loop("", yes, zero) <body = step (int64 i, bool c, float v) => (bool go, float next) {
            next = Gather(x, i)
            go = Greater(next, zero)
        }>""",
    )
    runner = target.runner(model)
    assert "out of range" in refusal(ingot.Error, runner.run, [np.ones(5, f32)])
    agree(runner, model, f32([1, 2, 3, -4, 5]))


def test_an_endless_loop_meets_the_limit_which_can_be_raised(tmp_path):
    model, x = countdown(), normal(3, 20)
    usual = ingot.load(model.SerializeToString(), "cpu")
    assert "limit of 100000 iterations" in refusal(ingot.Error, usual, x, f32(np.inf))
    assert_agrees(usual(x, f32(3))[0], reference(model, {"x": x, "n": np.array(3, f32)})[0])
    for limit, count in (40, 40), (100_001, 100_001):
        raised = ingot.load(model.SerializeToString(), "cpu", max_iterations=limit)
        expected = reference(model, {"x": x, "n": np.array(count, f32)})
        assert_agrees(raised(x, f32(count))[0], expected[0])
        assert f"limit of {limit} " in refusal(ingot.Error, raised, x, f32(count + 1))
    shell = Shell(tmp_path)
    inputs = "-i", shell.save("x.npy", x), "-i", shell.save("n.npy", np.array(9, f32))
    words = "run", shell.save("model.onnx", model), *inputs, "-d", "cpu", "--max-iterations"
    assert "limit of 8 iterations" in shell.refusal(*words, 8, status=1)
    shell(*words, 9)


def test_a_long_linear_attention_is_the_sum_of_its_parts(target):
    """The two halves are short enough to be unrolled, which ONNX's own tests check."""

    def attend(steps, state):
        net = Net(opset=27)
        query, key, value = (normal(2, 100, 8, seed=i)[:, steps] / 3 for i in range(3))
        decay, rate = -abs(normal(2, 100, 8)[:, steps]), normal(2, 100, 2)[:, steps] / 4
        operands = map(net.input, (query, key, value, state, decay, rate))
        outputs = net.LinearAttention(*operands, q_num_heads=2, kv_num_heads=2, outputs=2)
        return net.model(*outputs), net.feeds

    first, middle = CPU.run(*attend(slice(50), normal(2, 2, 4, 4)))
    second, last = CPU.run(*attend(slice(50, 100), middle))
    y, state = target.run(*attend(slice(100), normal(2, 2, 4, 4)))
    assert_agrees(y, np.concatenate([first, second], axis=1))
    assert_agrees(state, last)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_the_tools_follow_loops_and_recurrences(tmp_path, device):
    open_device(device)
    model = parsed(
        "(float[6, 1, 3] x, float n) => (float[6, 1, 1, 200] y)",
        """
        h = GRU<hidden_size = 200>(x, w, r)
        y, rest = Loop("", yes, h, n) <body = step (int64 i, bool c, float[6, 1, 1, 200] v, float k)
            => (bool go, float[6, 1, 1, 200] next, float left) {
            next = Sin(v)
            left = Sub(k, one)
            go = Greater(left, zero)
        }>""",
        w=normal(1, 600, 3),
        r=normal(1, 600, 200) / 30,
    )
    feeds, shell = {"x": normal(6, 1, 3), "n": np.array(7, f32)}, Shell(tmp_path)
    inputs = [word for name, x in feeds.items() for word in ("-i", shell.save(f"{name}.npy", x))]
    shell("verify", shell.save("model.onnx", model), *inputs, "-d", device)
    shell("compile", "model.onnx", "-o", "model.ingot", "--target", device)
    runner = ingot.load(tmp_path / "model.ingot", device).runner()
    agree(runner, model, *feeds.values())
    assert all(k.microseconds > 0 for k in runner.plan(feeds, profile=True).kernels)
    if device != "cpu":
        shell("tune", "model.onnx", *inputs, "-d", device, "--seconds", 1, "--no-cache")
