"""Saving packages, and reading FlatBuffers with flatc."""

import ctypes as c
import json
import struct
import subprocess

import c_api
import numpy as np
from checkout import ROOT
from ingot import _model
from ingot._arrays import type_code
from onnx import TensorProto, helper
from support import Net, read

SCHEMAS = ROOT / "schemas"
HEADER = struct.Struct("<I4sIIQQQ")


def save(model, path, targets=(), device=None, f16=False, flags=0, input_sets=()):
    """Unlike `ingot.Model.save`, it compiles for no device first, and passes the inputs' data."""
    options = _model.Settings("cpu", "f16" if f16 else "model", flags=flags).options()
    sets = [[(type_code(x.dtype), x.shape, x.tobytes()) for x in arrays] for arrays in input_sets]
    _model.save(read(model), path, options, sets, targets, device)
    return path


def flatc(folder, *words):
    subprocess.run(["flatc", "-o", folder, *words], check=True, capture_output=True)


def decode(schema, data, folder):
    (folder / "decoded.bin").write_bytes(data)
    options = "--json", "--strict-json", "--raw-binary", "--defaults-json"
    flatc(folder, *options, SCHEMAS / schema, "--", folder / "decoded.bin")
    return json.loads((folder / "decoded.json").read_text())


def decode_package(path):
    return decode("package.fbs", path.read_bytes(), path.parent)


def decode_executable(data, folder):
    return decode("mtl1.fbs", data[64:], folder)


def checksum(data):
    """The low half of XXH3's 128-bit hash, by the system's own library."""
    function = c.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = c_api.struct(low=c.c_uint64, high=c.c_uint64)
    return function(bytes(data), c.c_size_t(len(data))).low


def reseal(data):
    """The package with a checksum that covers whatever was done to its description."""
    weights_offset = HEADER.unpack_from(data)[5]
    return bytes(data[:16]) + struct.pack("<Q", checksum(data[24:weights_offset])) + data[24:]


def mixed_net():
    """A little of all that a model can hold: a dynamic shape, a subgraph that captures a value and
    a constant, tensor and string attributes, an omitted input, and 4-bit weights."""
    rng, net = np.random.default_rng(0), Net()

    def weights(*shape):
        return (rng.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)

    x = net.input(rng.standard_normal((2, 32)).astype(np.float32), ["batch", 32])
    hidden = net.Gelu(net.Gemm(x, weights(32, 32), weights(32), alpha=0.5), approximate="tanh")
    nibbles = rng.integers(-8, 8, (32, 16)).astype(
        helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    )
    hidden = net.MatMul(hidden, net.DequantizeLinear(nibbles, np.float32(0.05)))
    hidden = net.Clip(hidden, None, np.float32(1.5))
    table = net.Constant(value=helper.make_tensor("", TensorProto.FLOAT, (16, 16), weights(16, 16)))

    def branch(op, *operands):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, operands, [op])], op, [], [result])

    chosen = net.If(
        net.input(np.bool_(True)),
        then_branch=branch("MatMul", hidden, table),
        else_branch=branch("Neg", hidden),
    )
    return net, net.model(chosen, hidden)
