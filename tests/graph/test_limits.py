"""Small files that ask for too much are refused, by a process that may have only 1 GB."""

import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import Shell
from onnx import TensorProto, helper, numpy_helper
from support import Net, assert_agrees

# A sanitized build reserves terabytes of addresses, so the cap would stop it from starting.
RELEASE_COMMAND = Path(__file__).parents[2] / "build" / "ingot"
ONE = np.ones(1, np.float32)


def info(name, kind=TensorProto.FLOAT, shape=(1,)):
    return helper.make_tensor_value_info(name, kind, shape)


def model_of(nodes, shape=(1,), constants=(), functions=(), **more):
    constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants]
    inputs, outputs = [info("x", shape=shape)], [info("y", shape=None)]
    graph = helper.make_graph(nodes, "limits", inputs, outputs, constants, **more)
    opsets = [helper.make_opsetid("", Net().opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions)


def node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(","), outputs.split(","), **attributes)


def functions(levels, calls):
    """Each calls the next so many times."""
    names = ["a", *(f"t{i}" for i in range(calls - 1)), "b"]
    bodies = [
        [node(f"F{level + 1}", *names[i : i + 2], domain="local") for i in range(calls)]
        for level in range(levels)
    ] + [[node("Neg", "a", "b")]]
    made = [
        helper.make_function("local", f"F{i}", ["a"], ["b"], body, [])
        for i, body in enumerate(bodies)
    ]
    return model_of([node("F0", "x", "y", domain="local")], functions=made)


def loop(body_nodes, start="x", trip_count="", condition="true", result="go", **more):
    inputs = [
        info("i", TensorProto.INT64, ()),
        info("go", TensorProto.BOOL, ()),
        info("v", shape=None),
    ]
    outputs = [info(result, TensorProto.BOOL, ()), info("w", shape=None)]
    body = helper.make_graph(body_nodes, "body", inputs, outputs)
    constants = {"true": True, "one": ONE, "many": 2**62, "few": 40, "pair": [2], **more}.items()
    return model_of(
        [node("Loop", f"{trip_count},{condition},{start}", "y", body=body)], constants=constants
    )


def nested(nodes, *counts, first=(), **more):
    """Loops around nodes that make w from v, each with its trip count from the tensor of that name.
    The outermost body begins with the nodes `first`, and calls its iteration i0."""
    states = ["x", *(f"v{depth}" for depth in range(len(counts) - 1)), "v"]
    results = ["y", *(f"w{depth}" for depth in range(len(counts) - 1)), "w"]
    for depth, count in reversed(list(enumerate(counts))):
        go = info(f"go{depth}", TensorProto.BOOL, ())
        inputs = [info(f"i{depth}", TensorProto.INT64, ()), go, info(states[depth + 1], shape=None)]
        outputs = [go, info(results[depth + 1], shape=None)]
        body = helper.make_graph(nodes if depth else [*first, *nodes], "body", inputs, outputs)
        nodes = [node("Loop", f"{count},true,{states[depth]}", results[depth], body=body)]
    constants = {"true": True, "one": ONE, "zero": 0, "few": 40, "pair": [2], **more}
    return model_of(nodes, constants=constants.items())


def summed(nodes, constants):
    """The tensor t, which must be stored, decides the output."""
    last = [node("CumSum", "t,axis", "u"), node("ReduceSum", "u", "s"), node("Add", "s,x", "y")]
    return model_of(nodes + last, constants=[("axis", np.int64(0)), *constants])


def scattered(count):
    """At indices that are all known, and all in range."""
    nodes = [node("Range", "zero,n,step", "i"), node("Expand", "x,shape", "t")]
    constants = {"zero": 0, "n": count, "step": 1, "shape": [count]}
    constants = [(name, np.int64(value)) for name, value in constants.items()]
    return model_of([*nodes, node("ScatterElements", "t,i,t", "y")], constants=constants)


def sparse(count):
    values = numpy_helper.from_array(ONE, "t")
    tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0])), [count])
    return model_of([node("Add", "t,x", "y")], sparse_initializer=[tensor])


NODES, ELEMENTS, MEMORY = "limit of 1000000 nodes", "limit of 2147483647", "memory"
GROWS = [node("Add", "v,one", "w")]
COSTLY = [
    node("Expand", "v,pair", "e"),
    node("LayerNormalization", "e,e", "n"),
    node("Softmax", "n", "w"),
]
ITERATIONS = "limit of 100000 iterations"
CASES = {
    "rank": (lambda: model_of([node("Neg", "x", "y")], shape=[1] * 17), "16"),
    "computed rank": (
        lambda: model_of([node("Reshape", "x,s", "y")], constants=[("s", np.ones(17, np.int64))]),
        "16",
    ),
    "input": (lambda: model_of([node("Neg", "x", "y")], shape=[2**16, 2**15]), ELEMENTS),
    "computed elements": (
        lambda: model_of([node("Expand", "x,s", "y")], constants=[("s", np.int64([2**31]))]),
        ELEMENTS,
    ),
    "window": (
        lambda: model_of(
            [node("MaxPool", "x", "y,indices", kernel_shape=[2**16] * 2, pads=[2**15] * 4)],
            shape=[1, 1, 1, 1],
        ),
        ELEMENTS,
    ),
    "nesting": (lambda: functions(40, 1), "limit of 32 levels"),
    "inlining": (lambda: functions(7, 8), NODES),
    "endless loop": (lambda: loop(GROWS), ITERATIONS),
    "endless constant loop": (lambda: loop(GROWS, start="one"), ITERATIONS),
    "loop with no condition": (lambda: loop(GROWS, condition=""), ITERATIONS),
    "long loop": (lambda: loop(GROWS, start="one", trip_count="many"), ITERATIONS),
    "long loop that must be unrolled": (
        lambda: loop([node("Concat", "v,one", "w", axis=0)], trip_count="long", long=10**8),
        NODES,
    ),
    "endless loop that must be unrolled": (
        lambda: loop([node("Concat", "v,one", "w", axis=0)]),
        "limit of 10000 iterations",
    ),
    "doubling loop": (lambda: loop([node("Concat", "v,v", "w", axis=0)], "one", "few"), ELEMENTS),
    "filled constant": (
        lambda: summed([node("ConstantOfShape", "n", "t")], [("n", np.int64([2**31 - 1]))]),
        MEMORY,
    ),
    "range": (
        lambda: summed([node("Range", "a,b,a", "t")], [("a", ONE[0]), ("b", np.float32(2e9))]),
        MEMORY,
    ),
    "scatter through a range": (lambda: scattered(2**31 - 2), MEMORY),
    "sparse constant": (lambda: sparse(2**31 - 1), MEMORY),
}


def cap_memory(size=2**30):
    resource.setrlimit(resource.RLIMIT_AS, (size, size))


@pytest.mark.parametrize("name", CASES)
def test_refused_under_a_memory_cap(tmp_path, name):
    build, words = CASES[name]
    onnx.save(build(), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 4096
    options = {"program": RELEASE_COMMAND, "preexec_fn": cap_memory}
    status = 3 if words == MEMORY else 1
    assert words in Shell(tmp_path).refusal(
        "inspect", "model.onnx", "--threads", 1, status=status, **options
    )


ENDLESS = {
    "its condition is computed": loop([*GROWS, node("Less", "one,w", "on")], "one", result="on"),
    "it reads its iteration": loop([*COSTLY, node("Less", "i,many", "on")], result="on"),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_a_loop_that_only_a_run_shows_to_be_endless(tmp_path, name):
    shell = Shell(tmp_path)
    assert ITERATIONS in shell.refusal(
        *("run", shell.save("model.onnx", ENDLESS[name]), "-i", shell.save("x.npy", ONE)),
        *("-d", "cpu", "--threads", 1),
        status=1,
        program=RELEASE_COMMAND,
        preexec_fn=lambda: cap_memory(200 << 20),
    )


def four_loops_in_one_another(count):
    return nested(GROWS, *["long"] * 4, long=count)


def shrinking_inner_loop(count):
    first = [node("Equal", "i0,zero", "is_first"), node("Where", "is_first,long,zero", "n")]
    return nested(GROWS, "long", "n", first=first, long=count)


def counting(count):
    steps = [node("Cast", "i", "f", to=TensorProto.FLOAT), node("Max", "v,f", "w")]
    return loop([*steps, node("Less", "i,last", "on")], result="on", last=count)


def constant_condition(count):
    steps = [node("Add", "v,one", "w"), node("ReduceMax", "w", "top", keepdims=0)]
    start, end = np.linspace(0, 1, 100, dtype=np.float32), np.float32(count)
    return loop([*steps, node("Less", "top,end", "on")], "c", result="on", c=start, end=end)


def tied_weights(count):
    """Each link of a chain of constants is a weight too."""
    nodes = [node("Expand", "x,row", "v0")]
    for i in range(count):
        nodes += [node("Neg", f"c{i}", f"c{i + 1}"), node("MatMul", f"v{i},c{i + 1}", f"v{i + 1}")]
    constants = {"row": [1, 10], "c0": np.eye(10, k=1, dtype=np.float32), "ten": np.float32(10)}
    constants["c0"][9, 0] = 1
    return model_of([*nodes, node("Add", f"v{count},ten", "y")], constants=constants.items())


def growing_sequence(count):
    """It grows after its first element."""
    nodes = [node("SequenceConstruct", "x,x", "s0"), node("Identity", "x", "v0")]
    for i in range(count):
        nodes += [
            node("Add", f"v{i},one", f"v{i + 1}"),
            node("SequenceInsert", f"s{i},v{i + 1},position", f"s{i + 1}"),
        ]
    last = node("ConcatFromSequence", f"s{count}", "y", axis=0)
    return model_of([*nodes, last], constants=[("one", ONE), ("position", np.int64(1))])


def segments(count):
    """Each reads a shape from the state, while the sum of all states waits for the end."""
    nodes = [node("Identity", "x", "v0"), node("Identity", "x", "sum0")]
    for i in range(count):
        nodes += [
            node("Neg", f"v{i}", f"v{i + 1}"),
            node("Mul", f"v{i + 1},v{i + 1}", f"square{i}"),
            node("Cast", f"square{i}", f"n{i}", to=TensorProto.INT64),
            node("Expand", f"sum{i},n{i}", f"e{i}"),
            node("Add", f"e{i},square{i}", f"sum{i + 1}"),
        ]
    return model_of([*nodes, node("Identity", f"sum{count}", "y")])


# How long each is, and what it gives for an input of 1.
LONG_GRAPHS = {
    four_loops_in_one_another: (32, ONE + 32**4),
    shrinking_inner_loop: (1000, ONE + 1000),
    counting: (3000, ONE * 3000),
    constant_condition: (3000, np.linspace(2999, 3000, 100, dtype=np.float32)),
    tied_weights: (2000, np.full((1, 10), 11, np.float32)),
    growing_sequence: (8000, np.float32([1, *range(8001, 0, -1)])),
    segments: (3000, ONE + 3000),
}


@pytest.mark.parametrize("build", LONG_GRAPHS)
def test_long_graphs_run_in_little_memory(tmp_path, build):
    """Work that grew with the square of the count would leave far more behind than the cap."""
    count, expected = LONG_GRAPHS[build]
    model, shell = build(count), Shell(tmp_path)
    shell(
        *("run", shell.save("model.onnx", model), "-i", shell.save("x.npy", ONE)),
        *("-o", ".", "--threads", 1),
        program=RELEASE_COMMAND,
        preexec_fn=lambda: cap_memory(200 << 20),
    )
    assert_agrees(np.load(tmp_path / "y.npy"), expected)


LINKS = {
    "maps": [node("Abs", "v", "w")],
    "views": [node("Slice", "v,last,first,axis,last", "t"), node("Sin", "t", "w")],
    "reductions": [node("ReduceMax", "v", "t"), node("Sub", "v,t", "w")],
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("words", ["inspect -d cpu", "compile --target vulkan,opencl -o m.ingot"])
def test_the_longest_kernels_compile_on_a_small_stack(tmp_path, link, words):
    """Three quarters of what macOS gives a thread."""
    model = loop(LINKS[link], trip_count="steps")
    model.graph.input[0].CopyFrom(info("x", shape=[5]))
    for name, value in {"steps": 1500, "last": [-1], "first": [-9], "axis": [0]}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.int64(value), name))
    Shell(tmp_path).start(
        *words.split(),
        Shell(tmp_path).save("model.onnx", model),
        program=RELEASE_COMMAND,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (384 << 10, 384 << 10)),
    )
