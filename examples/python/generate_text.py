"""Continues a text with a decoder from Hugging Face, whose KV cache stays on the device.

The model is an ONNX export with `past_key_values` inputs and `present` outputs:

pip install huggingface_hub tokenizers torch transformers onnxscript
python bench/decoders.py distilbert/distilgpt2 distilgpt2.onnx
python examples/python/generate_text.py distilgpt2.onnx distilbert/distilgpt2 "The sea is"
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import ingot
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer


def generate(model: ingot.Model, prompt: list[int], count: int) -> Iterator[int]:
    """Takes the likeliest token each time. After the prompt, a run sees only the newest token."""
    runner = model.runner()
    runner.link_cache(capacity=len(prompt) + count)
    names = {info.name for info in model.inputs}
    seen, tokens = 0, prompt
    for _ in range(count):
        total = seen + len(tokens)
        inputs = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total, dtype=np.int64)[None],
        }
        (logits,) = runner.run({name: inputs[name] for name in names & inputs.keys()}, ["logits"])
        seen, tokens = total, [int(logits[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="the exported decoder")
    parser.add_argument("repository", help="its name on Hugging Face, for the tokenizer")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="model", choices=["model", "f16"])
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(args.repository, "tokenizer.json"))
    config = json.loads(Path(hf_hub_download(args.repository, "config.json")).read_text())
    model = ingot.load(args.model, args.device, precision=args.precision)

    text = tokenizer.encode(args.prompt).ids
    for token in generate(model, list(text), args.tokens):
        if token in np.ravel(config.get("eos_token_id")):
            break
        text.append(token)
    print(tokenizer.decode(text))


if __name__ == "__main__":
    main()
