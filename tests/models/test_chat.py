"""SmolLM2-135M-Instruct from both exporters, against Transformers.

The exporters need different versions of Transformers, so each is tested in its own environment.
"""

import importlib.util
import subprocess
import sys

import ingot
import pytest
import transformers
from manual import DOCS, examples
from python_support import environment

NAME, COUNT = "HuggingFaceTB/SmolLM2-135M-Instruct", 24
TURNS = ["What is the capital of France?", "And what is there to see?"]
EXPORTS = {
    "optimum": "optimum.commands.optimum_cli export onnx --task text-generation-with-past "
    f"--model {NAME}",
    "onnxruntime_genai": f"onnxruntime_genai.models.builder -m {NAME} -p fp32 -e cpu "
    "--extra_options hf_token=false -o",
}


@pytest.fixture(scope="module", params=EXPORTS)
def exported(request, folder):
    if not importlib.util.find_spec(request.param):
        pytest.skip(f"{request.param} is in the other environment: see docs/internals/testing.md")
    path = folder / f"smollm2-{request.param}"
    if not (path / "tokenizer.json").exists():
        command = [sys.executable, "-m", *EXPORTS[request.param].split(), path]
        subprocess.run(command, cwd=folder, check=True)
    return path


@pytest.fixture(scope="module")
def turns():
    """For each turn: the conversation so far, its tokens, and the reply's tokens and text."""
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
    tokenizer, messages, turns = transformers.AutoTokenizer.from_pretrained(NAME), [], []
    for question in TURNS:
        messages = [*messages, {"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        prompt = inputs["input_ids"][0].tolist()
        reply = model.generate(**inputs, max_new_tokens=COUNT, do_sample=False)[0, len(prompt) :]
        text = tokenizer.decode(reply, skip_special_tokens=True)
        turns.append((messages, prompt, reply.tolist(), text))
        messages = [*messages, {"role": "assistant", "content": text}]
    return turns


def test_two_turns_have_transformers_tokens(exported, turns, device):
    chat, reused = ingot.Chat(exported, device.device), 0
    for question, (messages, prompt, tokens, text) in zip(TURNS, turns, strict=True):
        assert chat.model.encode(messages) == prompt
        reply = chat.stream(question, max_tokens=COUNT)
        assert ("".join(reply), reply.tokens) == (text, tokens)
        assert chat.model.generator.reused_tokens == reused
        reused = len(prompt) + len(tokens) - 1


def test_both_turns_as_one_batch(exported, turns):
    conversations, _, tokens, _ = zip(*turns, strict=True)
    replies = ingot.TextModel(exported, "cpu").generate(conversations, max_tokens=COUNT)
    assert [reply.tokens for reply in replies] == list(tokens)


def test_the_manual_s_examples(exported, tmp_path):
    (tmp_path / "smollm2").symlink_to(exported)
    codes = [x.code for x in examples(DOCS / "using" / "text.md") if x.language == "python"]
    script = "".join(code for code in codes if "smollm2" in code)
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment(), text=True
    )
    assert "Paris" in printed
