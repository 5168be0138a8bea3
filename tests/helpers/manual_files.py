"""Small files under the names that the manual's examples use."""

import shutil

import numpy as np
import onnx
import tflite_cases
from command_line import DIGITS
from decoder_nets import Decoder
from manual import ROOT
from metal_pack_support import FILL, SCALE, Packer
from onnx import helper
from PIL import Image
from pte_support import FILES, recorded_runs
from support import Net, reference


def classifier():
    net = Net()
    colours = net.Flatten(net.GlobalAveragePool(net.input(np.zeros((1, 3, 224, 224), np.float32))))
    return net.model(net.MatMul(colours, np.eye(3, 10, dtype=np.float32)))


def head():
    net = Net()
    return net.model(net.Softmax(net.input(np.zeros((1, 10), np.float32))))


def encoder():
    return onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask)
            => (float[batch, length] last_hidden_state) {
            kept = Mul(input_ids, attention_mask)
            last_hidden_state = Cast<to = 1>(kept)
        }""")


def unsupported():
    net = Net()
    x = net.input(np.zeros(3, np.float32))
    model = net.model(net.StringSplit(net.StringSplit(x)))
    model.graph.node.append(helper.make_node("BeamSearch", [x], ["beams"], domain="com.microsoft"))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def write_files(folder):
    shell = Packer(folder)
    for name, source in {
        "model.onnx": DIGITS / "digits.onnx",
        "backbone.onnx": DIGITS / "digits.onnx",
        "imagenet.txt": DIGITS / "labels.txt",
        "model.pte": FILES / "external.pte",
        "llama.pte": FILES / "xnnpack_llama.pte",
        "model.ptd": FILES / "external.ptd",
        "weights.ptd": FILES / "external.ptd",
        "app.c": ROOT / "examples" / "run_model.c",
    }.items():
        shutil.copy(source, folder / name)
    seven = np.asarray(Image.open(DIGITS / "seven.png"), np.float32).reshape(1, 1, 8, 8) / 255
    for name, content in {
        "input.npy": seven,
        "expected.npy": reference(DIGITS / "digits.onnx", {"image": seven})[0],
        "input_0.npy": recorded_runs(FILES / "external.pte")[0][0][0],
        "tokens.npy": np.int64([[3, 9, 5]]),
        "position.npy": np.int64([0]),
        "image.npy": np.uint8([[3, 9, 5]]),
        "resnet50.onnx": classifier(),
        "head.onnx": head(),
        "encoder.onnx": encoder(),
        "decoder.onnx": Decoder().model(),
        "search.onnx": unsupported(),
    }.items():
        shell.save(name, content)
    for name in "input", "expected":
        np.load(folder / f"{name}.npy").tofile(folder / f"{name}.bin")
    (folder / "model.tflite").write_bytes(tflite_cases.classifier())
    Image.new("RGB", (320, 240), "orange").save(folder / "cat.jpg")
    shell.shader("scale", SCALE)
    shell.shader("fill", FILL)
