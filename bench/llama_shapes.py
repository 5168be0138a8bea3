"""Llama decoders with seeded random weights: as ONNX Runtime GenAI's builder writes them, as GGUF
for llama.cpp, and as PyTorch arithmetic to check against."""

import dataclasses
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32  # weights that share a scale
CONTEXT = 8192
EPSILON = 1e-5


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    vocabulary: int
    bits: int = 4  # or 16

    @property
    def head(self) -> int:
        return self.width // self.heads

    def matrices(self) -> dict[str, tuple[int, int]]:
        """N and K of each linear layer, under llama.cpp's names."""
        width, keys = self.width, self.kv_heads * self.head
        each = {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
        each |= {"attn_output": (width, width), "ffn_down": (width, self.inner)}
        each |= {"ffn_gate": (self.inner, width), "ffn_up": (self.inner, width)}
        layers = {f"blk.{i}.{name}": nk for i in range(self.layers) for name, nk in each.items()}
        return layers | {"output": (self.vocabulary, width)}

    @property
    def bytes_per_token(self) -> float:
        each = self.bits / 8 + (2 / BLOCK if self.bits == 4 else 0)
        return each * sum(n * k for n, k in self.matrices().values())


SHAPES = {
    "135M": Shape(30, 576, 1536, 9, 3, 49152),
    "1B": Shape(16, 2048, 8192, 32, 8, 128256),
    "8B": Shape(32, 4096, 14336, 32, 8, 128256),
}


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def _nibbles(name: str, n: int, k: int) -> dict[str, np.ndarray]:
    """Scales of either sign, so that the weights' mean is zero."""
    rng = _generator(name)
    steps = rng.bit_generator.random_raw(n * k // 16).view(np.uint8).reshape(n, k // BLOCK, -1)
    scales = (rng.random((n, k // BLOCK), np.float32) - 0.5) * 0.5 / np.float32(np.sqrt(k))
    return {f"{name}.steps": steps, f"{name}.scales": scales.astype(np.float16)}


def _halves(name: str, n: int, k: int) -> dict[str, np.ndarray]:
    """Signs and fractions at random, under an exponent that suits K."""
    bits = _generator(name).bit_generator.random_raw(n * k // 4).view(np.uint16).reshape(n, k)
    exponent = np.float16(0.6 / np.sqrt(k)).view(np.uint16) & 0x7C00
    return {name: (bits & 0x83FF | exponent).view(np.float16)}


def make_weights(shape: Shape) -> dict[str, np.ndarray]:
    make = _nibbles if shape.bits == 4 else _halves
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(make, name, *nk) for name, nk in shape.matrices().items()]
        jobs.append(pool.submit(_halves, "token_embd", shape.vocabulary, shape.width))
        weights = {name: array for job in jobs for name, array in job.result().items()}
    norms = [f"blk.{i}.{part}_norm" for i in range(shape.layers) for part in ("attn", "ffn")]
    for name in [*norms, "output_norm"]:
        weights[name] = _generator(name).uniform(0.75, 1.25, shape.width).astype(np.float16)
    angles = np.outer(np.arange(CONTEXT), 1e4 ** -np.arange(0, 1, 2 / shape.head))
    weights["cos"], weights["sin"] = np.stack([np.cos(angles), np.sin(angles)]).astype(np.float16)
    return weights


class _Writer:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> list[str]:
        is_fused = op in ("MatMulNBits", "GroupQueryAttention") or op.startswith("Skip")
        names = [f"{op}{len(self.nodes)}.{i}" for i in range(outputs)]
        domain = "com.microsoft" if is_fused else ""
        self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        return names

    def number(self, value: Any, kind: type = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, kind)))[0]

    def linear(self, x: str, name: str) -> str:
        if self.shape.bits == 16:
            return self.add("MatMul", x, *self.add("Transpose", name))[0]
        n, k = self.shape.matrices()[name]
        parts = f"{name}.steps", f"{name}.scales"
        return self.add("MatMulNBits", x, *parts, K=k, N=n, bits=4, block_size=BLOCK)[0]

    def add_and_normalise(self, x: str, skip: str, name: str) -> tuple[str, str]:
        op = "SkipSimplifiedLayerNormalization"
        normed, _, _, total = self.add(op, x, skip, name, outputs=4, epsilon=EPSILON)
        self.nodes[-1].output[1:3] = ["", ""]
        return normed, total

    def attend(self, x: str, layer: int, lengths: list[str]) -> str:
        parts = [self.linear(x, f"blk.{layer}.attn_{part}") for part in "qkv"]
        pasts = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        heads: Any = {"num_heads": self.shape.heads, "kv_num_heads": self.shape.kv_heads}
        inputs = *parts, *pasts, *lengths, "cos", "sin"
        (y,) = self.add("GroupQueryAttention", *inputs, do_rotary=1, **heads)
        self.nodes[-1].output.extend(f"present.{layer}.{kind}" for kind in ("key", "value"))
        return self.linear(y, f"blk.{layer}.attn_output")

    def feed_forward(self, x: str, layer: int) -> str:
        gate, up = (self.linear(x, f"blk.{layer}.ffn_{part}") for part in ("gate", "up"))
        (gate,) = self.add("Mul", gate, *self.add("Sigmoid", gate))
        return self.linear(self.add("Mul", gate, up)[0], f"blk.{layer}.ffn_down")

    def decoder(self) -> None:
        """The logits are those of the last token alone, as llama-bench computes them."""
        counts = self.add("ReduceSum", "attention_mask", self.number([1]))
        lasts = self.add("Sub", *counts, self.number([1]))
        total = self.add("Gather", *self.add("Shape", "attention_mask"), self.number(1))
        lengths = [self.add("Cast", *each, to=TensorProto.INT32)[0] for each in (lasts, total)]
        (stream,) = self.add("Gather", "token_embd", "input_ids")
        (x,) = self.add("SimplifiedLayerNormalization", stream, "blk.0.attn_norm", epsilon=EPSILON)
        for i in range(self.shape.layers):
            y = self.attend(x, i, lengths)
            x, stream = self.add_and_normalise(stream, y, f"blk.{i}.ffn_norm")
            norm = f"blk.{i + 1}.attn_norm" if i + 1 < self.shape.layers else "output_norm"
            x, stream = self.add_and_normalise(stream, self.feed_forward(x, i), norm)
        self.linear(self.add("Gather", x, self.number([-1]), axis=1)[0], "output")
        self.nodes[-1].output[0] = "logits"


def write_onnx(shape: Shape, weights: dict[str, np.ndarray], path: Path) -> None:
    writer, stored, data = _Writer(shape), [], path.with_suffix(".data")
    writer.decoder()
    with data.open("wb") as file:
        for name, array in weights.items():
            place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
            tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
            tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            stored.append(tensor)
            array.tofile(file)

    def cache(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        dims: list[str | int] = ["batch_size", shape.kv_heads, length, shape.head]
        names = [f"{prefix}.{i}.{kind}" for i in range(shape.layers) for kind in ("key", "value")]
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT16, dims) for name in names]

    lengths = {"input_ids": "sequence_length", "attention_mask": "total_sequence_length"}
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length])
        for name, length in lengths.items()
    ]
    dims: list[str | int] = ["batch_size", 1, shape.vocabulary]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT16, dims)]
    inputs += cache("past_key_values", "past_sequence_length")
    outputs += cache("present", "total_sequence_length")
    graph = helper.make_graph(writer.nodes, "llama", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def write_gguf(shape: Shape, weights: dict[str, np.ndarray], path: Path) -> None:
    """In Q4_0, for timing only: llama.cpp orders a block's nibbles and a head's pairs otherwise."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("no_vocab")
    writer.add_tensor("token_embd.weight", weights["token_embd"])
    for name in (name for name in weights if name.endswith("_norm")):
        writer.add_tensor(f"{name}.weight", weights[name].astype(np.float32))
    for name, (n, _) in shape.matrices().items():
        parts = [weights[f"{name}.scales"][..., None].view(np.uint8), weights[f"{name}.steps"]]
        blocks = np.concatenate(parts, axis=-1).reshape(n, -1)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def reference(shape: Shape, weights: dict[str, np.ndarray], tokens: np.ndarray, last: int) -> Any:
    """The logits of the last few positions, from one float32 pass of PyTorch."""
    import torch
    from torch.nn import functional

    device = "cuda" if torch.cuda.is_available() else "cpu"

    def tensor(name: str) -> Any:
        return torch.from_numpy(weights[name]).to(device)

    def linear(x: Any, name: str) -> Any:
        if shape.bits == 16:
            return x @ tensor(name).float().T
        packed = tensor(f"{name}.steps")
        steps = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).float()
        return x @ ((steps - 8) * tensor(f"{name}.scales")[..., None]).flatten(1).T

    def normalise(x: Any, name: str) -> Any:
        return functional.rms_norm(x, [shape.width], tensor(name).float(), EPSILON)

    def heads(x: Any, name: str, rotates: bool) -> Any:
        x = linear(x, name).unflatten(-1, (-1, shape.head)).transpose(1, 2)
        (a, b), cos, sin = x.chunk(2, -1), tensor("cos")[: x.size(2)], tensor("sin")[: x.size(2)]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1) if rotates else x

    stream = torch.from_numpy(weights["token_embd"][tokens]).to(device).float()
    for layer in (f"blk.{i}" for i in range(shape.layers)):
        x = normalise(stream, f"{layer}.attn_norm")
        q, k, v = (heads(x, f"{layer}.attn_{part}", part != "v") for part in "qkv")
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        stream += linear(y.transpose(1, 2).flatten(2), f"{layer}.attn_output")
        x = normalise(stream, f"{layer}.ffn_norm")
        x = functional.silu(linear(x, f"{layer}.ffn_gate")) * linear(x, f"{layer}.ffn_up")
        stream += linear(x, f"{layer}.ffn_down")
    return linear(normalise(stream[:, -last:], "output_norm"), "output").cpu().numpy()
