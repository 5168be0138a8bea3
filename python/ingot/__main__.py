"""`python -m ingot chat MODEL`: a conversation in a terminal."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from ._cancel import CancelToken
from ._errors import Error, InputError, LimitError
from ._text import Chat
from ._text_files import require

_SETTINGS = {
    "max_tokens": (int, "the longest reply"),
    "temperature": (float, "0 takes the likeliest token"),
    "top_k": (int, "sample from this many of the likeliest tokens"),
    "top_p": (float, "sample from the fewest tokens whose probabilities add up to this"),
    "min_p": (float, "leave out tokens that are less likely than this fraction of the likeliest"),
    "repetition_penalty": (float, "above 1, makes tokens that have appeared less likely"),
    "seed": (int, "makes sampling repeatable"),
}


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m ingot", epilog="The `ingot` command runs, times and inspects any model."
    )
    chat = parser.add_subparsers(dest="command", required=True).add_parser(
        "chat",
        help="talk to a language model",
        description="Answers each line. /reset forgets the conversation, Ctrl-C stops a reply, "
        "and Ctrl-D ends. The sampling settings default to the model's own.",
    )
    chat.add_argument("model", help="a folder or a name on Hugging Face, with an ONNX decoder")
    chat.add_argument("--file", help="which decoder, if there are several")
    chat.add_argument("--revision", help="a branch, tag or commit on Hugging Face")
    chat.add_argument("-d", "--device", default="auto")
    chat.add_argument("--precision", choices=["model", "f16"], default="model")
    chat.add_argument("--system", help="the system message")
    for name, (kind, purpose) in _SETTINGS.items():
        chat.add_argument(f"--{name.replace('_', '-')}", type=kind, help=purpose)
    return parser.parse_args()


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """Draws a bar on a terminal for each stage of compiling, and takes it away again."""
    tqdm = require("tqdm").tqdm
    bars: dict[str, Any] = {}

    def clear() -> None:
        while bars:
            bars.popitem()[1].close()

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            clear()
            form = "{l_bar}{bar}| {elapsed}"
            if stage != "done":
                bars[stage] = tqdm(desc=stage, total=1, bar_format=form, leave=False, disable=None)
        for bar in bars.values():
            bar.update(min(done / max(total, 1), 1) - bar.n)

    try:
        with CancelToken(progress=show):
            yield
    finally:
        clear()


def _answer(chat: Chat, line: str, settings: dict[str, Any]) -> None:
    with _showing_progress():  # the first piece waits for the kernels of a step
        reply = chat.stream(line, **settings)
        first = next(iter(reply), "")
    for piece in itertools.chain([first], reply):
        print(piece, end="", flush=True)
    print(flush=True)
    if reply.finish == "context":
        print("The model's context is full; /reset starts again.", file=sys.stderr)


def _converse(chat: Chat, settings: dict[str, Any]) -> None:
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` editing and history)
    while True:
        line = input("> " if is_terminal else "").strip()
        try:
            if line == "/reset":
                chat.reset()
            elif line:
                _answer(chat, line, settings)
        except KeyboardInterrupt:
            if not is_terminal:
                raise
            print()
        except (InputError, LimitError) as error:
            if not is_terminal:
                raise
            print(f"ingot: {error}. /reset starts again.", file=sys.stderr)


def main() -> int:
    options = vars(_parse_options())
    settings = {name: options[name] for name in _SETTINGS if options[name] is not None}
    names = "model", "device", "precision", "file", "revision", "system"
    try:
        _converse(Chat(**{name: options[name] for name in names}), settings)
    except EOFError:
        pass
    except KeyboardInterrupt:
        return 130
    except (Error, ImportError) as error:
        print(f"ingot: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
