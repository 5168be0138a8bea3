"""Finding a text model's files, in a folder or on Hugging Face, and reading their settings."""

import importlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ._device import FilePath
from ._errors import FileError, MissingFileError, ModelError, UsageError

_USUAL_DECODERS = ("model.onnx", "decoder_model_merged.onnx")
_SIDE_FILES = (
    "chat_template.jinja", "config.json", "genai_config.json", "generation_config.json",
    "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json",
)  # fmt: skip


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"text needs {module}: pip install 'ingot-gpu[text]'") from error


def _choose_decoder(source: str, names: Sequence[str], file: str | None) -> str:
    models = sorted(name for name in names if name.endswith(".onnx"))
    if not models:
        raise MissingFileError(
            f"{source} has no .onnx file. Export the model with `optimum-cli export onnx --task "
            "text-generation-with-past`, or with ONNX Runtime GenAI's model builder"
        )
    usual = [folder + name for folder in ("", "onnx/") for name in _USUAL_DECODERS]
    for name in [file] if file else usual + models * (len(models) == 1):
        if name in models:
            return name
    problem = f"no model {file!r}" if file else "several models"
    raise UsageError(f"{source} has {problem}; set `file` to one of {', '.join(models)}")


def _list_folder(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*.onnx")]


def _download(name: str, file: str | None, revision: str | None) -> tuple[Path, str]:
    """Takes only one decoder, since a repository often has it in many precisions."""
    hub = require("huggingface_hub")
    try:
        names = hub.list_repo_files(name, revision=revision)
    except Exception as error:  # each version of its HTTP client has its own kinds
        # Without a pattern, it would want every file of the repository to be in the cache.
        cached = {"local_files_only": True, "allow_patterns": "config.json"}
        try:
            folder = Path(hub.snapshot_download(name, revision=revision, **cached))
        except OSError:
            raise MissingFileError(
                f"{name} is not a folder, nor a model that Hugging Face gives: {error}"
            ) from error
        return folder, _choose_decoder(name, _list_folder(folder), file)
    decoder = _choose_decoder(name, names, file)
    beside = PurePosixPath(decoder).parent
    sides = {str(place / side) for place in (beside, PurePosixPath()) for side in _SIDE_FILES}
    wanted = [each for each in names if each in sides or each.startswith(decoder)]
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=wanted)), decoder
    except OSError as error:
        raise FileError(f"cannot download {name}: {error}") from error


class TextFiles:
    """A decoder, and the files that Transformers or ONNX Runtime GenAI writes beside it."""

    def __init__(self, source: FilePath, file: str | None, revision: str | None) -> None:
        self.name, root = os.fsdecode(source), Path(os.fsdecode(source))
        if root.is_file():
            root, file = root.parent, root.name
            self.decoder = root / file
            root = root.parent if root.name == "onnx" else root
        elif root.is_dir():
            self.decoder = root / _choose_decoder(self.name, _list_folder(root), file)
        elif isinstance(source, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source):
            root, file = _download(source, file, revision)
            self.decoder = root / file
        else:
            raise MissingFileError(f"there is no folder {self.name}")
        self._folders = self.decoder.parent, root
        self._config, self._generation = self._read("config"), self._read("generation_config")
        genai = self._read("genai_config")
        self._genai_model = genai.get("model", {})
        self._generation = genai.get("search", {}) | self._generation
        self._tokenizer_config = self._read("special_tokens_map") | self._read("tokenizer_config")

    def _find(self, name: str) -> Path | None:
        return next((folder / name for folder in self._folders if (folder / name).is_file()), None)

    def _read(self, stem: str) -> dict[str, Any]:
        path = self._find(f"{stem}.json")
        try:
            content = json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise ModelError(f"{path} is damaged: {error}") from None
        if not isinstance(content, dict):
            raise ModelError(f"{path} is damaged: it holds no JSON object")
        return content

    def tokenizer(self) -> Any:
        tokenizers, path = require("tokenizers"), self._find("tokenizer.json")
        if not path:
            raise MissingFileError(
                f"{self.name} has no tokenizer.json. Copy it from the original model, or write it "
                "with Transformers' AutoTokenizer.from_pretrained(name).save_pretrained(folder)"
            )
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # it raises nothing narrower
            raise ModelError(f"{path} cannot be read: {error}") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def chat_template(self) -> str | None:
        if path := self._find("chat_template.jinja"):
            return path.read_text(encoding="utf-8-sig")
        template = self._tokenizer_config.get("chat_template")
        if isinstance(template, list):
            return next((each["template"] for each in template if each["name"] == "default"), None)
        return template

    def special_tokens(self) -> dict[str, str]:
        """By their roles, such as `eos_token`."""
        texts = {
            role: token.get("content") if isinstance(token, dict) else token
            for role, token in self._tokenizer_config.items()
            if role.endswith("_token")
        }
        return {role: text for role, text in texts.items() if isinstance(text, str)}

    def stop_tokens(self, tokenizer: Any) -> list[int]:
        """A chat model's turn often ends with a token that only some of its files name."""
        found = [each.get("eos_token_id") for each in (self._generation, self._genai_model)]
        found += [self._config.get("eos_token_id")] * (found == [None, None])
        found.append(tokenizer.token_to_id(self.special_tokens().get("eos_token", "")))
        lists = [each if isinstance(each, list) else [each] for each in found if each is not None]
        return sorted({token for each in lists for token in each})

    def context_length(self) -> int:
        """0 if no file says."""
        settings = self._config | self._genai_model
        names = "context_length", "max_position_embeddings", "n_positions"
        return next((settings[name] for name in names if settings.get(name)), 0)

    def sampling(self) -> dict[str, Any]:
        """The settings that the model's authors chose, with Transformers' defaults for the rest."""
        given = {name: value for name, value in self._generation.items() if value is not None}
        defaults = {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0}
        sampling = {name: given.get(name, value) for name, value in defaults.items()}
        penalty = {"repetition_penalty": given.get("repetition_penalty", 1)}
        return penalty | (sampling if given.get("do_sample") else {})
