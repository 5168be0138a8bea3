"""Turning a conversation into a prompt. The template comes with the model, so it gets a sandbox."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ._errors import InputError, ModelError
from ._text_files import require

Message = Mapping[str, Any]


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses this conversation: {reason}")


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


class ChatTemplate:
    """With the settings and the functions that Transformers gives a template."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens,
            raise_exception=_refuse,
            strftime_now=lambda form: datetime.datetime.now().strftime(form),
        )
        # These blocks only mark the assistant's text for training.
        source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
        try:
            self._template = environment.from_string(source)
        except require("jinja2").TemplateError as error:
            raise ModelError(f"the model's chat template is damaged: {error}") from None

    def render(self, messages: Sequence[Message]) -> str:
        """The text up to the start of the assistant's next reply."""
        try:
            return str(self._template.render(messages=messages, add_generation_prompt=True))
        except (require("jinja2").TemplateError, TypeError) as error:
            raise ModelError(f"the model's chat template has failed: {error}") from None
