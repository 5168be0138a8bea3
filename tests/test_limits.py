"""Small files that ask for too much are refused, by a process that may have only 1 GB."""

import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import Shell
from onnx import TensorProto, helper, numpy_helper
from support import Net

# A sanitized build reserves terabytes of addresses, so the cap would stop it from starting.
RELEASE_COMMAND = Path(__file__).parent.parent / "build" / "ingot"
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


def loop(body_nodes, start="x", trips="", condition="true", result="go"):
    inputs = [
        info("i", TensorProto.INT64, ()),
        info("go", TensorProto.BOOL, ()),
        info("v", shape=None),
    ]
    outputs = [info(result, TensorProto.BOOL, ()), info("w", shape=None)]
    body = helper.make_graph(body_nodes, "body", inputs, outputs)
    constants = [("true", True), ("one", ONE), ("many", np.int64(2**62)), ("few", np.int64(40))]
    return model_of(
        [node("Loop", f"{trips},{condition},{start}", "y", body=body)], constants=constants
    )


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
    "nesting": (lambda: functions(40, 1), "limit of 32 levels"),
    "inlining": (lambda: functions(7, 8), NODES),
    "endless loop": (lambda: loop(GROWS), NODES),
    "endless constant loop": (lambda: loop(GROWS, start="one"), NODES),
    "loop with no condition": (lambda: loop(GROWS, condition=""), NODES),
    "loop whose condition is computed": (
        lambda: loop([*GROWS, node("Less", "one,w", "on")], "one", result="on"),
        NODES,
    ),
    "long loop": (lambda: loop(GROWS, start="one", trips="many"), NODES),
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


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))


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


LINKS = {
    "maps": [node("Abs", "v", "w")],
    "views": [node("Slice", "v,last,first,axis,last", "t"), node("Sin", "t", "w")],
    "reductions": [node("ReduceMax", "v", "t"), node("Sub", "v,t", "w")],
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("words", ["inspect -d cpu", "compile --target vulkan,opencl -o m.ingot"])
def test_the_longest_kernels_compile_on_a_small_stack(tmp_path, link, words):
    """Three quarters of what macOS gives a thread."""
    model = loop(LINKS[link], trips="steps")
    model.graph.input[0].CopyFrom(info("x", shape=[5]))
    for name, value in {"steps": 1500, "last": [-1], "first": [-9], "axis": [0]}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.int64(value), name))
    Shell(tmp_path).start(
        *words.split(),
        Shell(tmp_path).save("model.onnx", model),
        program=RELEASE_COMMAND,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (384 << 10, 384 << 10)),
    )
