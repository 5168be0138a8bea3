"""What a model's file carries for applications: in Python, in C, in packages and in the command."""

import ctypes as c
import json
import pickle

import c_api
import ingot
import numpy as np
import onnx
import pytest
from command_line import AWKWARD_NAME, Shell
from pte_support import program
from support import CPU, Net, reference_session

SCORES = np.float32([[0.1, 0.7, 0.2]])
BINARY = b"\xff\0\1\2"


def classifier(**entries):
    net = Net()
    model = net.model(net.Add(net.input(SCORES), SCORES))
    onnx.helper.set_model_props(model, entries)
    return model


def with_binary_entry():
    return classifier(table="#" * 4, empty="").SerializeToString().replace(b"#" * 4, BINARY)


def test_a_session_gives_what_onnx_runtime_s_does():
    model = classifier(character="a\nb\né", empty="")
    model.producer_name, model.producer_version, model.domain = "maker", "2.1", "org.example"
    model.model_version, model.doc_string, model.graph.doc_string = 7, "a model", "a graph"
    session = ingot.InferenceSession(model.SerializeToString(), device="cpu")
    expected = reference_session(model).get_modelmeta()
    assert vars(session.get_modelmeta()) == {
        name: getattr(expected, name) for name in dir(expected) if not name.startswith("_")
    }
    assert session.model.metadata["onnx.producer_version"] == "2.1"


def test_the_last_of_two_entries_with_one_name_counts():
    model = classifier(key="first")
    model.metadata_props.add(key="key", value="second")
    assert CPU.load(model).metadata == {"onnx.graph_name": "test", "key": "second"}


def test_packages_and_pickles_keep_every_byte(tmp_path):
    model = CPU.load(with_binary_entry())
    model.save(tmp_path / "model.ingot")
    expected = [("onnx.graph_name", "test"), ("table", BINARY), ("empty", "")]
    for each in model, CPU.load(tmp_path / "model.ingot"), pickle.loads(pickle.dumps(model)):
        assert list(each.metadata.items()) == expected


def test_c_finds_an_entry_by_name():
    class Entry(c.Structure):
        _fields_ = [("name", c.c_char_p), ("value", c.c_void_p), ("size", c.c_size_t)]

    model = CPU.load(with_binary_entry())
    find = c.CFUNCTYPE(c.POINTER(Entry), c.c_void_p, c.c_char_p)(
        ("ingot_model_find_metadata", c_api.LIBRARY)
    )
    entry = find(c_api.as_argument(model), b"table").contents
    assert c.string_at(entry.value, entry.size + 1) == BINARY + b"\0"
    assert not find(c_api.as_argument(model), b"tabl")


def test_a_program_s_constant_methods_are_its_metadata_unless_they_give_tensors():
    assert CPU.load(program("methods")).metadata == {"get_size": "7"}


def test_inspect_shows_metadata_as_text(tmp_path):
    shell = Shell(tmp_path)
    name = shell.save("m.onnx", classifier(**{AWKWARD_NAME: AWKWARD_NAME, "long": "x" + "é" * 99}))
    shown = shell("inspect", name).stdout
    assert not set(shown) & set("\x1b\x9b")
    assert f"metadata long: x{'é' * 35}... (199 bytes)\n" in shown
    entry = shell.json("inspect", name)["metadata"][1]
    assert entry == {
        "name": AWKWARD_NAME,
        "text": AWKWARD_NAME,
        "bytes": len(AWKWARD_NAME.encode()),
    }
    name = shell.save("binary.onnx", with_binary_entry())
    assert "metadata table: 4 bytes of binary data\n" in shell("inspect", name).stdout
    assert shell.json("inspect", name)["metadata"][1] == {"name": "table", "text": None, "bytes": 4}


LABELS = ["cat", 'potter\'s "wheel" 2', "é, o'clock"]


def ranked_labels(tmp_path, entries, *words):
    shell = Shell(tmp_path)
    files = shell.save("m.onnx", classifier(**entries)), "-i", shell.save("x.npy", SCORES)
    (row,) = shell.json("run", *files, "--top", 3, *words)["top"]
    return [each.get("label") for each in sorted(row, key=lambda each: each["index"])]


@pytest.mark.parametrize(
    "entries",
    [
        {"names": str(dict(enumerate(LABELS)))},
        {"id2label": json.dumps({i: LABELS[i] for i in (2, 0, 1)})},
        {"Classes": json.dumps(LABELS)},
        {"input_names": "x,y", "labels.txt": "\r\n".join(LABELS) + "\n"},
    ],
)
def test_the_command_takes_labels_from_metadata(tmp_path, entries):
    assert ranked_labels(tmp_path, entries) == LABELS


def test_a_label_file_overrides_the_metadata(tmp_path):
    (tmp_path / "own.txt").write_text("x\ny\nz\n")
    assert ranked_labels(tmp_path, {"labels": "a, b, c"}) == ["a", "b", "c"]
    assert ranked_labels(tmp_path, {"labels": "a, b, c"}, "--labels", "own.txt") == ["x", "y", "z"]


def test_entries_that_are_not_one_label_for_each_class_are_passed_over(tmp_path):
    entries = {"labels": "a\nb", "classes": "a,b,c,d", "author": "a, b, c", "class_sizes": "[[1]]"}
    entries |= {"names": "{0: 'a', 1: 'b', 3: 'c'}", "label2id": '{"a": 0, "b": 1, "c": 2}'}
    assert ranked_labels(tmp_path, entries) == [None] * 3
