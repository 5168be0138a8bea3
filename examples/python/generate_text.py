"""Continues several texts at once, with an ONNX decoder in a folder or on Hugging Face.

pip install '.[text]' 'optimum-onnx[onnxruntime]'
optimum-cli export onnx --model distilbert/distilgpt2 --task text-generation-with-past distilgpt2
python examples/python/generate_text.py distilgpt2 "The sea is" "Once upon a time"
"""

import argparse

import ingot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="model", choices=["model", "f16"])
    args = parser.parse_args()

    model = ingot.TextModel(args.model, args.device, precision=args.precision)
    replies = model.generate(args.prompts, max_tokens=args.tokens)
    for prompt, reply in zip(args.prompts, replies, strict=True):
        print(prompt + reply.text)


if __name__ == "__main__":
    main()
