"""Reading ONNX files: each way of storing a tensor or a graph, and files that are no good."""

import gzip
import io
import os
import random
import struct
import zipfile

import ingot
import numpy as np
import onnx
import pytest
import support
from onnx import TensorProto, helper, numpy_helper
from support import CPU, DTYPES, Net, read, reference, seeds

WEIGHTS = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
X = np.float32([1, 2, 3])
node = helper.make_node


def make_model(nodes, initializers=(), inputs=("x",), outputs=("y",), opset=21, **more):
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in inputs]
    outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **more)


def holding(tensor):
    """A model whose output is the constant 'w'."""
    return make_model([node("Identity", ["w"], ["y"])], [tensor], inputs=())


def refusal(source, status=ingot.ModelError):
    return support.refusal(status, read, source)


def assert_gives(source, expected, inputs=()):
    np.testing.assert_array_equal(CPU.run(source, inputs)[0], expected, strict=True)


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def holding_encoded(tensor_bytes):
    """As `holding`, for encodings that the protobuf library would not write."""
    model = holding(TensorProto())
    model.graph.ClearField("initializer")
    graph = model.graph.SerializeToString() + field(5, tensor_bytes)
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


# ---- Tensors ----


def extremes(kind):
    if kind is np.bool_:
        return np.array([True, False, True])
    if np.dtype(kind).kind in "iu":
        return np.array([np.iinfo(kind).min, np.iinfo(kind).max, 1], kind)
    return np.array([-1.5, np.inf, 0.125], kind)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("kind", DTYPES)
def test_every_type_raw_and_in_its_typed_field(kind, raw):
    array = extremes(kind)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("w", code, array.shape, array.tobytes() if raw else array, raw)
    assert_gives(holding(tensor), array)


def test_numbers_that_are_unpacked_or_packed_in_pieces():
    header = TensorProto(name="w", data_type=TensorProto.FLOAT).SerializeToString()
    shape, flat = field(1, varint(2) + varint(3)), WEIGHTS.ravel()
    unpacked = [varint(4 << 3 | 5) + value.tobytes() for value in flat]
    pieces = field(4, flat[:2].tobytes()) + unpacked[2] + field(4, flat[3:].tobytes())
    for data in b"".join(unpacked), pieces:
        assert_gives(holding_encoded(header + shape + data), WEIGHTS)
    header = TensorProto(name="w", data_type=TensorProto.INT64, dims=[2]).SerializeToString()
    data = b"".join(varint(7 << 3) + varint(value) for value in (-5, 2**40))
    assert_gives(holding_encoded(header + data), np.int64([-5, 2**40]))


@pytest.mark.parametrize("padding", range(4))
def test_weights_at_any_alignment(target, padding):
    weights = np.arange(3 * 400, dtype=np.float32).reshape(3, 400)
    model = make_model([node("MatMul", ["x", "w"], ["y"])], [numpy_helper.from_array(weights, "w")])
    model.producer_name = "p" * (1 + padding)
    np.testing.assert_array_equal(target.run(model, [X])[0], X @ weights)


def test_any_byte_but_zero_is_true():
    tensor = helper.make_tensor("w", TensorProto.BOOL, [3], bytes([0, 1, 7]), raw=True)
    assert CPU.run(holding(tensor), ())[0].tobytes() == bytes([0, 1, 1])


def sparse(indices):
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


def holding_sparse(indices):
    model = make_model([node("Identity", ["w"], ["y"])], inputs=())
    model.graph.sparse_initializer.append(sparse(indices))
    return model


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    assert_gives(holding_sparse(indices), np.float32([[0, 7, 0], [0, 0, 9]]))


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1], [[0], [1]]])
def test_sparse_indices_are_checked(indices):
    assert "sparse tensor 'w'" in refusal(holding_sparse(indices))


@pytest.mark.parametrize(
    ("attribute", "value", "expected"),
    [
        ("value", numpy_helper.from_array(WEIGHTS), WEIGHTS),
        ("sparse_value", sparse([0, 2]), np.float32([[7, 0, 9], [0, 0, 0]])),
        ("value_float", 0.1, np.float32(0.1)),
        ("value_floats", [0.5, 2.0], np.float32([0.5, 2])),
        ("value_int", -(2**40), np.int64(-(2**40))),
        ("value_ints", [3], np.int64([3])),
    ],
)
def test_the_forms_of_constant(attribute, value, expected):
    assert_gives(
        make_model([node("Constant", [], ["y"], **{attribute: value})], inputs=()), expected
    )


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"dims": [2], "raw_data": bytes(4)}, ingot.ModelError, "takes 8 bytes, but it holds 4"),
        ({"dims": [2], "float_data": [1, 2, 3]}, ingot.ModelError, "but it holds 12"),
        ({"dims": [2**30]}, ingot.ModelError, "but it holds 0"),
        ({"dims": [-1]}, ingot.ModelError, "negative extent"),
        ({"dims": [2**16, 2**15]}, ingot.LimitError, "2147483647 elements"),
        ({"dims": [0, 2**62, 2**62]}, ingot.LimitError, "2147483647 elements"),
        ({"dims": [1] * 17, "raw_data": bytes(4)}, ingot.LimitError, "rank 17"),
        ({"data_type": TensorProto.STRING}, ingot.UnsupportedError, "type string"),
        ({"data_type": TensorProto.COMPLEX64}, ingot.UnsupportedError, "type complex64"),
        ({"data_type": 99}, ingot.ModelError, "type number 99"),
    ],
)
def test_bad_tensors(fields, status, words):
    message = refusal(holding(TensorProto(name="w", **{"data_type": 1, **fields})), status)
    assert "tensor 'w'" in message and words in message


# ---- External data ----


def external(folder, **entries):
    tensor = TensorProto(name="w", data_type=1, dims=[2, 3], data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(holding(tensor).SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_writes_it(tmp_path, monkeypatch, one_file):
    net = Net()
    model = net.model(net.Mul(net.Add(net.input(X), WEIGHTS), WEIGHTS + 1))
    options = {"all_tensors_to_one_file": one_file, "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    monkeypatch.chdir(tmp_path)
    for path in tmp_path / "m.onnx", "m.onnx":
        assert_gives(path, (X + WEIGHTS) * (WEIGHTS + 1), [X])


@pytest.mark.parametrize("length", [{}, {"length": 24}, {"length": 0}])
def test_external_data_at_an_odd_offset_in_a_subfolder(tmp_path, length):
    (tmp_path / "dé jà").mkdir()
    (tmp_path / "dé jà" / "w..bin").write_bytes(bytes(3) + WEIGHTS.tobytes() + bytes(5))
    assert_gives(external(tmp_path, location="./dé jà/w..bin", offset=3, **length), WEIGHTS)


def test_a_model_in_a_download_cache(tmp_path):
    """Both files are links into another folder, under other names."""
    blob = external(tmp_path / "blobs", location="model.onnx_data")
    (tmp_path / "blobs" / "5f2a").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to(blob)
    (tmp_path / "snapshot" / "model.onnx_data").symlink_to("../blobs/5f2a")
    assert_gives(tmp_path / "snapshot" / "model.onnx", WEIGHTS)


@pytest.mark.parametrize(
    "location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "C:w.bin", "{}/w.bin"]
)
def test_external_data_stays_in_the_folder(tmp_path, location):
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    path = external(tmp_path / "model", location=location.format(tmp_path))
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize("location", ["w.bin", "up/w.bin", "sibling/w.bin"])
def test_links_do_not_lead_external_data_out_of_the_folder(tmp_path, location):
    path = external(tmp_path / "model", location=location)
    (tmp_path / "model2").mkdir()
    for folder in tmp_path, tmp_path / "model2":
        (folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    for name, target in ("w.bin", "../w.bin"), ("up", ".."), ("sibling", "../model2"):
        (path.parent / name).symlink_to(target)
    assert "outside the model's folder" in refusal(path)


def test_links_within_the_folder_and_to_it(tmp_path):
    path = external(tmp_path / "model", location="w.bin")
    (path.parent / "data").mkdir()
    (path.parent / "data" / "real.bin").write_bytes(WEIGHTS.tobytes())
    (path.parent / "w.bin").symlink_to("data/real.bin")
    (tmp_path / "alias").symlink_to("model")
    assert_gives(tmp_path / "alias" / path.name, WEIGHTS)


def test_a_model_given_as_bytes_reads_no_file(tmp_path, monkeypatch):
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    monkeypatch.chdir(tmp_path)
    assert "given as bytes" in refusal(external(tmp_path, location="w.bin").read_bytes())


@pytest.mark.parametrize(
    ("entries", "status", "words"),
    [
        ({"location": "gone.bin"}, ingot.FileError, "'gone.bin': cannot open"),
        ({"location": ""}, ingot.ModelError, "no location"),
        ({"offset": 1}, ingot.ModelError, "has only 24 bytes"),
        ({"offset": 2**64 - 8}, ingot.ModelError, "has only 24 bytes"),
        ({"offset": -4}, ingot.ModelError, "not a number of bytes"),
        ({"length": "many"}, ingot.ModelError, "not a number of bytes"),
        ({"length": 20}, ingot.ModelError, "takes 24 bytes"),
    ],
)
def test_bad_external_data(tmp_path, entries, status, words):
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    assert words in refusal(external(tmp_path, **{"location": "w.bin", **entries}), status)


# ---- Graphs ----


def test_declarations():
    model = make_model([node("Add", ["x", "w"], ["y"])], inputs=("w", "x"))
    model.graph.initializer.append(numpy_helper.from_array(X, "w"))
    model.graph.input[1].CopyFrom(helper.make_tensor_value_info("x", 1, ["batch", None, 3]))
    loaded = CPU.load(model)
    (x,), (y,) = loaded.inputs, loaded.outputs
    assert (x.name, x.shape) == ("x", ("batch", None, 3))
    assert (y.name, y.dtype, y.shape) == ("y", None, None)


def test_outputs_that_are_inputs_constants_or_repeated():
    weights = numpy_helper.from_array(WEIGHTS, "w")
    model = make_model([node("Neg", ["x"], ["y"])], [weights], outputs=("x", "w", "y", "y"))
    for actual, expected in zip(CPU.run(model, [X]), [X, WEIGHTS, -X, -X], strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_omitted_inputs_and_outputs():
    nodes = [node("Split", ["x"], ["", "part", ""]), node("Clip", ["part", "", ""], ["y"])]
    assert_gives(make_model(nodes, opset=13), X[1:2], [X])


def test_a_long_chain_in_reverse_order():
    count = 50_000
    nodes = [node("Identity", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(count))]
    assert_gives(make_model(nodes, inputs=["v0"], outputs=[f"v{count}"]), X, [X])


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info("z")])


def choose(output, then_branch):
    otherwise = branch(node("Identity", ["x"], ["z"]))
    return node("If", ["yes"], [output], then_branch=then_branch, else_branch=otherwise)


YES = numpy_helper.from_array(np.bool_(True), "yes")


def test_a_subgraph_uses_a_value_that_is_defined_after_it():
    inner = branch(node("Add", ["late", "x"], ["z"]))
    nodes = [choose("y", branch(choose("z", inner))), node("Mul", ["x", "x"], ["late"])]
    assert_gives(make_model(nodes, [YES]), X * X + X, [X])


def function(name, nodes, inputs=("a",), **more):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["b"], nodes, opsets, **more)


def referring(caller, name, to):
    reference = onnx.AttributeProto(name=name, ref_attr_name=to, type=onnx.AttributeProto.FLOAT)
    caller.attribute.append(reference)
    return caller


def test_functions_with_attributes_defaults_and_omitted_inputs():
    leaky = referring(node("LeakyRelu", ["a"], ["t"]), "alpha", "slope")
    body = [leaky, node("Clip", ["t", "low"], ["b"])]
    default = helper.make_attribute("slope", 0.5)
    inner = function("Inner", body, ["a", "low"], attribute_protos=[default])
    call = referring(node("Inner", ["a"], ["b"], domain="local"), "slope", "given")
    outer = function("Outer", [call], attributes=["given"])
    nodes = [
        node("Outer", ["x"], ["t"], domain="local", given=0.25),
        node("Outer", ["t"], ["y"], domain="local"),
    ]
    assert_gives(make_model(nodes, functions=[outer, inner]), -X / 8, [-X])


def test_a_function_with_an_omitted_output_and_a_faulty_node():
    def model(op, inputs):
        body = [node("Neg", ["a"], ["spare"]), node(op, inputs, ["b"], "inner")]
        call = node("F", ["x"], ["", "y"], "outer", domain="local")
        both = function("F", body)
        both.output.insert(0, "spare")
        return make_model([call], functions=[both])

    assert_gives(model("Add", ["a", "a"]), 2 * X, [X])
    assert "Add 'outer/inner'" in refusal(model("Add", ["a"]))


def test_bad_functions():
    negation, call = (
        function("F", [node("Neg", ["a"], ["b"])]),
        node("F", ["x"], ["y"], domain="local"),
    )
    assert "'F' is defined twice" in refusal(make_model([call], functions=[negation] * 2))
    call.input.append("x")
    assert "2 inputs and 1 outputs" in refusal(make_model([call], functions=[negation]))
    stray = referring(node("LeakyRelu", ["x"], ["y"]), "alpha", "slope")
    assert "outside a function" in refusal(make_model([stray]))


def test_bad_declarations():
    def negation():
        return make_model([node("Neg", ["x"], ["y"])])

    untyped, sparse, no_opset = negation(), negation(), negation()
    untyped.graph.input[0].ClearField("type")
    assert "input 'x' has no type" in refusal(untyped)
    sparse.graph.input[0].CopyFrom(helper.make_sparse_tensor_value_info("x", 1, [3]))
    assert "input 'x' holds sparse tensors" in refusal(sparse, ingot.UnsupportedError)
    del no_opset.opset_import[0]
    assert "uses Neg but declares no opset" in refusal(no_opset)
    assert "no outputs" in refusal(make_model([node("Neg", ["x"], ["y"])], outputs=()))
    with pytest.raises(ingot.Error, match="no method 'encode'"):
        read(negation(), method="encode")


def test_overloaded_functions():
    functions = [function("F", [node(op, ["a"], ["b"])], overload=op) for op in ("Neg", "Exp")]
    model = make_model(
        [node("F", ["x"], ["y"], domain="local", overload="Neg")], functions=functions
    )
    assert_gives(model, reference(model, {"x": X})[0], [X])


def test_recursive_and_multiplying_functions_are_refused():
    def call(level, source, result):
        return node(f"F{level}", [source], [result], domain="local")

    recursive = [function("F0", [call(0, "a", "b")])]
    model = make_model([call(0, "x", "y")], functions=recursive)
    assert "limit of 32 levels" in refusal(model, ingot.LimitError)
    doubling = [
        function(f"F{i}", [call(i + 1, "a", "t"), call(i + 1, "t", "b")]) for i in range(30)
    ]
    model = make_model([call(0, "x", "y")], functions=doubling)
    assert "limit of 1000000 nodes" in refusal(model, ingot.LimitError)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Neg", ["t"], ["y"], "n"), node("Neg", ["y"], ["t"])], "cycle through Neg 'n'"),
        ([node("Neg", ["y"], ["y"], "n")], "cycle through Neg 'n'"),
        ([node("Neg", ["q"], ["y"], "n")], "Neg 'n' uses the value 'q'"),
        ([node("Neg", ["x"], ["y"])] * 2, "'y' is defined twice"),
        ([node("Neg", ["x"], ["t"])], "nothing defines the output 'y'"),
        ([node("Add", ["x"], ["y"])], "Add 'Add_0': it has 1 input(s), but takes at least 2"),
        ([node("Add", ["x", ""], ["y"])], "input 1 is required"),
        ([node("Neg", ["x"], ["y", "t"])], "gives at most 1"),
        ([node("ReduceSum", ["x"], ["y"], axes=[0])], "no attribute 'axes' in opset 21"),
    ],
)
def test_bad_graphs(nodes, words):
    assert words in refusal(make_model(nodes))


def test_unsupported_operators_are_listed_together():
    nodes = [
        node("StringSplit", ["x"], ["a"]),
        node("Mystery", ["a"], ["b"], domain="com.example"),
        choose("y", branch(node("StringSplit", ["b"], ["z"]))),
    ]
    message = refusal(make_model(nodes, [YES]), ingot.UnsupportedError)
    assert "StringSplit (2 nodes), com.example.Mystery (1 node)" in message


@pytest.mark.parametrize(("opset", "words"), [(6, "Sin in opset 6"), (99, "opset 99 is not")])
def test_opsets_out_of_range(opset, words):
    model = make_model([node("Sin", ["x"], ["y"])], opset=opset)
    assert words in refusal(model, ingot.UnsupportedError)


# ---- Files ----


def zipped():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("model/data.pkl", b"")
    return stream.getvalue()


FOREIGN_FILES = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "TorchScript": zipped(),
    "safetensors": struct.pack("<Q", 8) + b'{"w":{}}',
    "GGUF": b"GGUF" + struct.pack("<IQQ", 3, 0, 0),
    "web page": b"\n\n<!DOCTYPE html>\n<html></html>",
    "gzip": gzip.compress(b"model"),
    "JSON": b'{"error": "not found"}',
    "not an ONNX model": b"Entry not found",
    "has no graph": b"\x08\x01\x12\x02ab",
}


@pytest.mark.parametrize("words", FOREIGN_FILES)
def test_foreign_files_are_named(tmp_path, words):
    path = tmp_path / "m.onnx"
    path.write_bytes(FOREIGN_FILES[words])
    source, reason = refusal(path).split(": ", 1)
    assert source == str(path) and words in reason
    assert refusal(FOREIGN_FILES[words]) == f"the model: {reason}"


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "No such file" in refusal(tmp_path / "missing.onnx", ingot.FileError)
    assert "a folder" in refusal(tmp_path, ingot.FileError)
    assert "a pipe" in refusal(tmp_path / "pipe", ingot.FileError)


def small_network():
    net, ones = Net(), np.ones((2, 2, 2, 2), np.float32)
    y = net.Conv(net.input(ones), ones, pads=[1, 1, 1, 1], strides=[1, 2])
    y = net.Resize(
        net.MaxPool(y, kernel_shape=[2, 1]), None, np.float32([1, 1, 2, 1]), mode="linear"
    )
    y = net.Slice(net.Reshape(y, np.int64([0, -1])), np.int64([1]), np.int64([5]), np.int64([1]))
    y = net.Einsum(net.Gather(y, np.int64([1, 0, 0])), y, equation="ik,jk->ij")
    model = net.model(net.Softmax(net.Transpose(y, perm=[1, 0]), axis=0))
    model.graph.ClearField("value_info")
    return model.SerializeToString(), list(net.feeds.values())


def test_every_truncation_is_reported():
    data, _ = small_network()
    for size in range(1, len(data)):
        assert "truncated" in refusal(data[:size])


@pytest.mark.parametrize("seed", seeds(4, 200))
def test_damaged_files_run_or_are_refused(seed):
    (data, inputs), rng = small_network(), random.Random(seed)
    for _ in range(150):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
        try:
            CPU.runner(bytes(damaged)).plan(inputs)
        except ingot.Error as error:
            assert str(error)
