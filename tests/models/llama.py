"""Writes a Llama-style checkpoint with ONNX Runtime's decoder operators, in the layout of the
models that are published for it, and quantises that to 4 bits with ONNX Runtime's own tool."""

import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from safetensors.torch import load_file
from support import Net

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_TOKENS = 2048


def read_config():
    return json.loads(Path(hf_hub_download(NAME, "config.json")).read_text())


class Writer(Net):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.config, self.outputs = dtype, read_config(), []
        self.checkpoint = load_file(hf_hub_download(NAME, "model.safetensors"))
        self.width = self.config["hidden_size"] // self.config["num_attention_heads"]

    def declare(self, values, name, dtype, shape):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        values.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def weight(self, name):
        return self.checkpoint[f"model.{name}.weight"].float().numpy().astype(self.dtype)

    def linear(self, x, name):
        return self.MatMul(x, self.weight(name).T)

    def add_and_normalise(self, x, residual, name):
        """Gives the normalised sum, and the sum."""
        y, _, _, total = self.SkipSimplifiedLayerNormalization(
            *(x, residual, self.weight(name)),
            epsilon=self.config["rms_norm_eps"],
            outputs=4,
            domain="com.microsoft",
        )
        self.nodes[-1].output[1:3] = "", ""
        return y, total

    def positions(self, mask):
        """The inputs that every layer's attention shares."""
        lasts = self.Sub(self.ReduceSum(mask, np.int64([1]), keepdims=0), np.int64(1))
        total = self.Gather(self.Shape(mask), np.int64(1))
        rates = self.config["rope_theta"] ** -(np.arange(0, self.width, 2) / self.width)
        angles = np.outer(np.arange(MOST_TOKENS), rates)
        tables = [self.operand(f(angles).astype(self.dtype)) for f in (np.cos, np.sin)]
        return [self.Cast(x, to=onnx.TensorProto.INT32) for x in (lasts, total)] + tables

    def attend(self, x, layer, positions):
        prefix, heads = f"layers.{layer}.self_attn", self.config["num_key_value_heads"]
        pasts, presents = (
            [
                self.declare(
                    values,
                    f"{name}.{layer}.{kind}",
                    self.dtype,
                    ["batch", heads, length, self.width],
                )
                for kind in ("key", "value")
            ]
            for values, name, length in [
                (self.inputs, "past_key_values", "past"),
                (self.outputs, "present", "total"),
            ]
        )
        y = self.GroupQueryAttention(
            *[self.linear(x, f"{prefix}.{part}_proj") for part in "qkv"],
            *pasts,
            *positions,
            num_heads=self.config["num_attention_heads"],
            kv_num_heads=heads,
            do_rotary=1,
            domain="com.microsoft",
        )
        self.nodes[-1].output.extend(presents)
        return self.linear(y, f"{prefix}.o_proj")

    def feed_forward(self, x, layer):
        gate, up = (self.linear(x, f"layers.{layer}.mlp.{part}_proj") for part in ("gate", "up"))
        hidden = self.Mul(self.Mul(gate, self.Sigmoid(gate)), up)
        return self.linear(hidden, f"layers.{layer}.mlp.down_proj")

    def write(self):
        config, layers = self.config, self.config["num_hidden_layers"]
        tokens = self.declare(self.inputs, "input_ids", np.int64, ["batch", "new"])
        mask = self.declare(self.inputs, "attention_mask", np.int64, ["batch", "total"])
        self.declare(self.outputs, "logits", self.dtype, ["batch", "new", config["vocab_size"]])
        positions, residual = self.positions(mask), self.Gather(self.weight("embed_tokens"), tokens)
        norms = [f"layers.{layer}.input_layernorm" for layer in range(layers)] + ["norm"]
        x = self.SimplifiedLayerNormalization(
            residual, self.weight(norms[0]), epsilon=config["rms_norm_eps"]
        )
        for layer in range(layers):
            x = self.attend(x, layer, positions)
            x, residual = self.add_and_normalise(
                x, residual, f"layers.{layer}.post_attention_layernorm"
            )
            x, residual = self.add_and_normalise(
                self.feed_forward(x, layer), residual, norms[layer + 1]
            )
        self.linear(x, "embed_tokens")
        self.nodes[-1].output[0] = "logits"
        graph = helper.make_graph(self.nodes, "llama", self.inputs, self.outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def in_float16(path):
    if not path.exists():
        onnx.save(Writer(np.float16).write(), path)
    return path


def in_4_bits(path):
    """With float32 activations, and a scale for each 32 weights."""
    if not path.exists():
        quantizer = MatMulNBitsQuantizer(
            Writer(np.float32).write(), block_size=32, is_symmetric=True
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    return path


def first_feeds(tokens):
    config = read_config()
    width = config["hidden_size"] // config["num_attention_heads"]
    feeds = {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
    empty = np.zeros((1, config["num_key_value_heads"], 0, width), np.float32)
    for layer in range(config["num_hidden_layers"]):
        feeds |= {f"past_key_values.{layer}.{kind}": empty for kind in ("key", "value")}
    return feeds
