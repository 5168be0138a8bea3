"""Files for the tests of signatures and metadata, and for the manual."""

import io
import zipfile

import numpy as np
from pte_support import flatbuffer
from tflite_files import File, Graph, Quantized

from .control import function


def counter():
    """Two signatures that share a variable. The first lists its outputs in another order."""
    file, zero = File(), np.float32([0])
    start = function(
        file, body=lambda g: g.add("ASSIGN_VARIABLE", [g.handle("count"), [5.0]], []) and []
    )
    for key, g in ("add", file.main), ("serving_default", Graph(file)):
        g.add("CALL_ONCE", [], [], subgraph=start)
        old = g.op("READ_VARIABLE", g.handle("count"), gives=zero)
        if key == "add":
            new = g.op("ADD", old, g.input(zero), gives=zero)
            g.add("ASSIGN_VARIABLE", [g.handle("count"), new], [])
            file.sign(key, g, {"amount": g.inputs[0]}, {"new": new, "old": old})
        else:
            file.sign(key, g, {}, {"count": old})
    return file.bytes()


def classifier(offsets_from_file=True):
    file, x = File(), Quantized(np.uint8([[3, 9, 5]]), np.float32([0.5]), 128)
    y = file.main.op("DEQUANTIZE", file.main.input(x, name="image"), gives=x.real)
    y.fields[3] = "scores"
    normalization = {0: np.uint8(1), 1: {0: np.float32([127.5]), 1: np.float32([1, 2, 4])}}
    files = [{0: "about.txt", 2: np.int8(1)}, {0: "en.txt", 2: np.int8(2)}]
    tensors = {2: [{1: "A picture", 4: [normalization]}], 3: [{6: files}]}
    description = flatbuffer({0: "Pets", 3: [tensors], 5: "MIT"}, b"M001")
    for name, data in ("min_runtime_version", b"1.5.0\0\0\0"), ("TFLITE_METADATA", description):
        file.metadata.append({0: name, 1: file.buffer(data)})
    stream = io.BytesIO(file.bytes() if offsets_from_file else b"")
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("about.txt", b"\xff\0")
        archive.writestr("deflated.txt", "a" * 100, zipfile.ZIP_DEFLATED)
        archive.writestr("en.txt", "cat\ndog\nfish\n")
        archive.comment = b"PK\5\6, in a comment that is long enough for a record"
    return (b"" if offsets_from_file else file.bytes()) + stream.getvalue()
