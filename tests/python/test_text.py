"""Text, with a small decoder. The expected tokens are ONNX Runtime's, for the whole sequence."""

import http.server
import json
import subprocess
import sys
import threading
from urllib.parse import unquote, urlsplit

import ingot
import numpy as np
import onnx
import pytest
from decoder_nets import VOCABULARY, Counted, likeliest_reply
from python_support import environment, identity
from support import refusal

tokenizers = pytest.importorskip("tokenizers", reason="see tests/python/requirements.txt")

# As in Llama's: a word's space is dropped at the start of a text, and other letters are bytes.
WORDS = ["<s>", "</s>", "<user>", "<system>", "<bot>", "<0xC3>", "<0xA9>", "?"]
WORDS += [f"▁{letter}" for letter in "abcdefghijklmnop"]
TEMPLATE = """{{ bos_token }}{% for message in messages %}
    {% if message.content == 'o p' %}{{ raise_exception('not that') }}{% endif %}
    {%- if message.role == 'assistant' %}<bot>{% generation %}{{ message.content }}
    {%- endgeneration %}{% else %}<{{ message.role }}>{{ message.content }}{% endif %}
{% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"""


def make_tokenizer():
    assert len(WORDS) == VOCABULARY
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.add_special_tokens(WORDS[:5])
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", None, [("<s>", 0)]
    )
    return tokenizer


def write(folder, **files):
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model" / "onnx").mkdir(parents=True)
    folder, tokenizer = tmp_path / "model", make_tokenizer()
    onnx.save(
        Counted().model(),
        folder / "onnx" / "model.onnx",
        save_as_external_data=True,
        location="model.onnx_data",
    )
    tokenizer.enable_truncation(3)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"chat_template": TEMPLATE, "bos_token": {"content": "<s>"}}
    write(folder, config={"max_position_embeddings": 40}, tokenizer_config=config)
    return folder


def ids(text):
    return [WORDS.index(word if word in WORDS else f"▁{word}") for word in text.split()]


def expected(prompt, count):
    return likeliest_reply(Counted, ids(prompt), count)


def test_a_conversation_keeps_its_kv_cache(folder):
    chat = ingot.Chat(folder, "cpu", system="a")
    reply = chat.stream("b c", max_tokens=5)
    pieces = list(reply)
    assert (reply.tokens, reply.finish) == (
        expected("<s> <system> a <user> b c <bot>", 5),
        "max_tokens",
    )
    assert "".join(pieces) == reply.text == make_tokenizer().decode(reply.tokens)
    assert chat.messages[2] == {"role": "assistant", "content": reply.text}
    chat.messages[2]["content"] = "d e"
    tokens = expected("<s> <system> a <user> b c <bot> d e <user> f <bot>", 4)
    assert chat.send("f", max_tokens=4) == make_tokenizer().decode(tokens)
    assert chat.model.generator.reused_tokens >= 7
    chat.reset()
    assert chat.messages == [{"role": "system", "content": "a"}]


def test_a_batch_takes_texts_and_conversations(folder):
    model = ingot.TextModel(folder / "onnx" / "model.onnx", "cpu")
    replies = model.generate(["a b c d e", [{"role": "user", "content": "k"}], "m"], max_tokens=9)
    prompts = ["<s> a b c d e", "<s> <user> k <bot>", "<s> m"]
    assert [reply.tokens for reply in replies] == [expected(prompt, 9) for prompt in prompts]
    assert "m" + replies[2].text == make_tokenizer().decode(ids("m") + replies[2].tokens)


@pytest.mark.parametrize(
    ("tokens", "pieces"),
    [("<0xC3> <0xA9> b", ["é", " b"]), ("b <bot> c", [" b", " c"]), ("b <0xC3>", [" b", "�"])],
)
def test_pieces_are_whole_characters(tokens, pieces):
    *first, last = ids(tokens)
    source = [ingot.Token(0, id, None) for id in first] + [ingot.Token(0, last, "max_tokens")]
    assert list(ingot.Reply(make_tokenizer(), ids("a"), iter(source))) == pieces


@pytest.mark.parametrize(
    "file", ["config", "generation_config", "genai_config", "tokenizer_config"]
)
def test_any_file_can_name_the_stop_token(folder, file):
    tokens = expected("<s> a", 9)
    stop = next(token for token in tokens[2:] if token not in tokens[:2])
    named = {"eos_token_id": [99, stop], "eos_token": WORDS[stop]}
    write(folder, **{file: {"model": named} if file == "genai_config" else named})
    reply = ingot.TextModel(folder, "cpu").stream("a")
    assert "a" + str(reply) == make_tokenizer().decode(ids("a") + tokens[: tokens.index(stop)])
    assert (reply.tokens[-1], reply.finish) == (stop, "stop")


def test_sampling_defaults_to_the_model_s_own(folder):
    write(folder, generation_config={"do_sample": True, "temperature": 9, "top_p": None})
    model = ingot.TextModel(folder, "cpu")
    assert model.settings.items() >= {"temperature": 9, "top_k": 50, "top_p": 1}.items()
    first, again, other = (model.generate(["a"], seed=seed)[0].tokens for seed in (1, 1, 2))
    assert first == again != other
    assert model.generate(["a"], temperature=0)[0].tokens == expected("<s> a", 38)


# ---- Bad input ----


def test_a_refused_turn_is_not_kept(folder):
    chat = ingot.Chat(folder, "cpu")
    assert "context of 40; shorten" in refusal(ingot.LimitError, chat.send, "a " * 40)
    assert "refuses this conversation: not that" in refusal(ingot.InputError, chat.send, "o p")
    with pytest.raises(ingot.UsageError, match="top_p is 2"):
        chat.send("a", top_p=2)
    assert chat.messages == []
    assert "list of messages" in refusal(ingot.InputError, chat.model.stream, ["a", "b"])
    assert "list of prompts" in refusal(ingot.UsageError, chat.model.generate, "a")


NO_DECODER = identity(np.float32, [2])


@pytest.mark.parametrize(
    ("file", "content", "kind", "words"),
    [
        ("tokenizer.json", None, ingot.MissingFileError, "no tokenizer.json. Copy it"),
        ("tokenizer.json", b"{}", ingot.ModelError, "tokenizer.json cannot be read"),
        ("config.json", b"{", ingot.ModelError, "config.json is damaged"),
        ("tokenizer_config.json", None, ingot.ModelError, "no chat template.* Pass a string"),
        ("onnx/model.onnx", None, ingot.MissingFileError, "no .onnx file. Export"),
        ("model.onnx", NO_DECODER, ingot.ModelError, "not a decoder .* Export"),
        ("chat_template.jinja", b"{% if", ingot.ModelError, "template is damaged"),
        ("chat_template.jinja", b"{{ messages.pop() }}", ingot.ModelError, "failed: .* unsafe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_folder_is_explained(folder, file, content, kind, words):
    (folder / file).write_bytes(content) if content else (folder / file).unlink()
    with pytest.raises(kind, match=words):
        ingot.Chat(folder, "cpu").send("a")


def test_one_of_several_decoders_must_be_chosen(folder):
    (folder / "onnx" / "model.onnx").rename(folder / "onnx" / "q4.onnx")
    ingot.TextModel(folder, "cpu")
    (folder / "q8.onnx").touch()
    assert "one of onnx/q4.onnx, q8.onnx" in refusal(ingot.UsageError, ingot.TextModel, folder)
    ingot.TextModel(folder, "cpu", file="onnx/q4.onnx")
    assert "no folder" in refusal(ingot.MissingFileError, ingot.TextModel, folder / "absent")


def test_a_missing_package_names_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=r"ingot-gpu\[text\]"):
        ingot.TextModel(folder, "cpu")


# ---- The command ----


def chat(model, lines, *options, stderr=subprocess.PIPE, **variables):
    command = [sys.executable, "-m", "ingot", "chat", model, "-d", "cpu", "--max-tokens", "4"]
    return subprocess.run(
        [*command, *options],
        input=lines,
        stdout=subprocess.PIPE,
        stderr=stderr,
        encoding="utf-8",
        timeout=120,
        env=environment(PYTHONUTF8="1", **variables),
    )


def answer_to(line):
    return make_tokenizer().decode(expected(f"<s> <user> {line} <bot>", 4)) + "\n"


def test_the_command_answers_each_line(folder):
    result = chat(folder, "a b\n\n/reset\nc\n" + "d " * 40)
    assert result.stdout == answer_to("a b") + answer_to("c")
    assert (result.returncode, result.stderr.partition(" has")[0]) == (1, "ingot: prompt 0")


class Hub(http.server.BaseHTTPRequestHandler):
    """The few calls of Hugging Face's that a download makes, for the server's one folder."""

    COMMIT = "c" * 40

    def do_GET(self):
        folder, path = self.server.folder, unquote(urlsplit(self.path).path)
        files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
        tags = {name: f"{i:040}" for i, name in enumerate(sorted(files))}
        name = path.partition(f"/resolve/{self.COMMIT}/")[2]
        if name:
            self.server.asked.add(name)
            body = files[name].read_bytes()
        elif "/tree/" in path:
            sizes = {n: file.stat().st_size for n, file in files.items()}
            tree = [{"type": "file", "path": n, "size": sizes[n], "oid": tags[n]} for n in files]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": n} for n in files]
            body = json.dumps(
                {"id": "some/model", "sha": self.COMMIT, "siblings": siblings}
            ).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", self.COMMIT)
        self.send_header("ETag", tags.get(name, ""))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET


def test_a_name_downloads_one_decoder_and_then_works_offline(folder, tmp_path):
    (folder / "onnx" / "model_q4.onnx").write_text("not wanted")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = folder, set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        hub |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache")}
        try:
            result = chat("some/model", "a\n", **hub)
        finally:
            server.shutdown()
    assert result.stdout == answer_to("a"), result.stderr
    assert {name for name in server.asked if "onnx" in name} == {
        "onnx/model.onnx",
        "onnx/model.onnx_data",
    }
    assert chat("some/model", "a\n", HF_HUB_OFFLINE="1", **hub).stdout == answer_to("a")
    assert "not a folder, nor" in chat("some/other", "", HF_HUB_OFFLINE="1", **hub).stderr
