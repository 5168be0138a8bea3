"""Generating text: a generator, with the tokenizer and the chat template that came with it."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ._chat_template import ChatTemplate, Message
from ._device import Device, FilePath, Precision
from ._errors import InputError, ModelError, UsageError
from ._generator import Finish, Token
from ._model import load
from ._text_files import TextFiles, require

# A text to continue, or a conversation to answer.
Prompt = str | Sequence[Message]


class Reply:
    """What a model writes. Iterating over it gives each piece of the text as it comes.

    `text` and `tokens` are what has come so far, and `str(reply)` waits for the rest. Then `finish`
    says why it ended. A stop token is in `tokens`, but not in `text`.
    """

    def __init__(self, tokenizer: Any, preceding: list[int], source: Iterator[Token]) -> None:
        self.text = ""
        self.tokens: list[int] = []
        self.finish: Finish | None = None
        self._tokenizer, self._source = tokenizer, source
        # A token's text can depend on those before it, as with a leading space.
        self._decoder = require("tokenizers.decoders").DecodeStream(preceding, True)
        self._pending: list[int] = []  # tokens that do not yet make a whole character
        self._message = {"role": "assistant", "content": ""}  # for a Chat

    def _add(self, token: Token) -> str:
        self.tokens.append(token.id)
        self.finish, piece = token.finish, None
        if token.finish != "stop":
            piece = self._decoder.step(self._tokenizer, token.id)
            self._pending = [] if piece else [*self._pending, token.id]
        piece = piece or (self._tokenizer.decode(self._pending) if token.finish else "")
        self.text = self._message["content"] = self.text + piece
        return piece

    def __iter__(self) -> Iterator[str]:
        while token := next(self._source, None):
            if piece := self._add(token):
                yield piece

    def __str__(self) -> str:
        for _ in self:
            pass
        return self.text

    def __repr__(self) -> str:
        return f"<ingot.Reply {self.text!r}, finish={self.finish!r}>"


class TextModel:
    """An ONNX decoder with its tokenizer, as Optimum or ONNX Runtime GenAI exports them.

    `source` is a folder, a decoder's file, or a name on Hugging Face with an optional `revision`.
    Where there are several decoders, `file` chooses one, such as "onnx/model_q4.onnx".

    It keeps its KV cache from call to call, and belongs to one thread at a time. `settings` has the
    model's own defaults for the keywords of `Generator.stream`, which each call can override.
    """

    def __init__(
        self,
        source: FilePath,
        device: Device | str = "auto",
        *,
        precision: Precision = "model",
        file: str | None = None,
        revision: str | None = None,
    ) -> None:
        self._files = files = TextFiles(source, file, revision)
        self.tokenizer = files.tokenizer()
        self.settings = files.sampling()
        self.settings["stop_tokens"] = files.stop_tokens(self.tokenizer)
        self.model = load(files.decoder, device, precision=precision)
        self.generator = self.model.generator(context_length=files.context_length())

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        source = self._files.chat_template()
        if not source:
            raise ModelError(
                f"{self._files.name} has no chat template, so it can only continue a text. Pass a "
                "string to TextModel.stream, or choose a model that was tuned for chat"
            )
        return ChatTemplate(source, self._files.special_tokens())

    def encode(self, prompt: Prompt) -> list[int]:
        """The token ids that the model is given for a text or a conversation."""
        if isinstance(prompt, str):
            return list(self.tokenizer.encode(prompt).ids)
        is_conversation = isinstance(prompt, Sequence) and len(prompt) > 0
        if not is_conversation or not all(isinstance(x, Mapping) and "role" in x for x in prompt):
            raise InputError(
                "a prompt is a string, or a list of messages such as "
                "{'role': 'user', 'content': 'Hello'}; TextModel.generate takes a list of prompts"
            )
        text = self._template.render(prompt)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def _start(self, prompts: list[Prompt], settings: dict[str, Any]) -> list[Reply]:
        encoded = [self.encode(prompt) for prompt in prompts]
        tokens = self.generator.stream(encoded, **self.settings | settings)
        return [
            Reply(self.tokenizer, ids if isinstance(prompt, str) else [], tokens)
            for prompt, ids in zip(prompts, encoded, strict=True)
        ]

    def stream(self, prompt: Prompt, **settings: Any) -> Reply:
        """Reads the prompt. The reply is generated as you iterate over it, until the next call."""
        return self._start([prompt], settings)[0]

    def generate(self, prompts: Iterable[Prompt], **settings: Any) -> list[Reply]:
        """Runs the prompts as one batch, and returns their finished replies."""
        if isinstance(prompts, str):
            raise UsageError("generate takes a list of prompts; for one, use str(stream(prompt))")
        replies = self._start(list(prompts), settings)
        for token in replies[0]._source:
            replies[token.sequence]._add(token)
        return replies


class Chat:
    """A conversation with a `TextModel`, or with one that is made from the same arguments.

    Each turn computes only what is new. You may edit `messages` between turns.
    """

    def __init__(
        self,
        model: TextModel | FilePath,
        *arguments: Any,
        system: str | None = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(model, TextModel):
            model = TextModel(model, *arguments, **keywords)
        elif arguments or keywords:
            raise UsageError("the model is loaded already, so give its options to TextModel")
        self.model, self._system = model, system
        _ = model._template  # so that a model without one fails now
        self.reset()

    def reset(self) -> None:
        """Forgets all but the system message."""
        system = [] if self._system is None else [{"role": "system", "content": self._system}]
        self.messages: list[Message] = list(system)

    def stream(self, text: str, **settings: Any) -> Reply:
        """Adds the user's message, and as much of the reply as is read, unless it is refused."""
        message = {"role": "user", "content": text}
        reply = self.model.stream([*self.messages, message], **settings)
        self.messages += [message, reply._message]
        return reply

    def send(self, text: str, **settings: Any) -> str:
        """The same, but waits for the whole reply."""
        return str(self.stream(text, **settings))
