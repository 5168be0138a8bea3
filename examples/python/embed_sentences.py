"""Ranks sentences by their likeness to a query, with all-MiniLM-L6-v2 from Hugging Face.

pip install huggingface_hub tokenizers
python embed_sentences.py "A cat is asleep" "The kitten naps" "Stocks fell today"
"""

import argparse

import ingot
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


def embed(model: ingot.Model, tokenizer: Tokenizer, sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence: the mean over its tokens."""
    encodings = tokenizer.encode_batch(sentences)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    tokens = model(
        input_ids=[encoding.ids for encoding in encodings],
        token_type_ids=[encoding.type_ids for encoding in encodings],
        attention_mask=mask,
    )
    sums = (tokens * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="model", choices=["model", "f16"])
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    model = ingot.load(path, args.device, precision=args.precision)

    vectors = embed(model, tokenizer, [args.query, *args.sentences])
    likeness = vectors[1:] @ vectors[0]
    for i in np.argsort(-likeness):
        print(f"{likeness[i]:.4f}  {args.sentences[i]}")


if __name__ == "__main__":
    main()
