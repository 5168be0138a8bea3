"""Generating token ids with a decoder."""

import array
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, NoReturn

from . import _core
from ._errors import InputError, UsageError
from ._runner import Memory, Plan, _describe_plan, _Turn, check_seed

Finish = Literal["stop", "max_tokens", "context"]
_FINISHES: tuple[Finish | None, ...] = (None, "stop", "max_tokens", "context")  # as ingot_finish


class Token(NamedTuple):
    """A new token, for the prompt numbered `sequence`. The last one of each has a `finish`."""

    sequence: int
    id: int
    finish: Finish | None


def _pack(tokens: Iterable[int], what: str) -> bytes:
    try:
        return array.array("i", iter(tokens)).tobytes()
    except (TypeError, OverflowError):
        raise InputError(f"{what} must be a sequence of token ids") from None


def _check_count(name: str, value: int, least: int, advice: str) -> int:
    if operator.index(value) < least:
        raise UsageError(f"{name} is {value}, but must be positive, or {advice}")
    return min(int(value), 2**32 - 1)


class Generator:
    """A decoder's KV cache, and the tokens that it holds. `Model.generator` makes one.

    It belongs to one thread at a time.
    """

    def __init__(self, handle: _core.Handle) -> None:
        self._turn, self._generations = _Turn(handle, "generator"), 0
        self.vocabulary_size = self._counts["vocabulary_size"]

    def stream(
        self,
        prompts: Iterable[Sequence[int]],
        *,
        max_tokens: int | None = None,
        stop_tokens: Iterable[int] = (),
        repetition_penalty: float = 1,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        seed: int | None = None,
        profile: bool = False,
    ) -> Iterator[Token]:
        """Reads the prompts, and returns an iterator over the tokens that continue them.

        Each prompt is a whole sequence so far. What the KV cache already holds of it is not
        computed again. A temperature of 0 takes the likeliest token, and the other settings mean
        what they do in Transformers. With `profile`, `plan` has each kernel's time in a step.
        """
        # The library would take these zeros for its defaults.
        if top_p == 0:
            raise UsageError("top_p is 0, which keeps no token; use a temperature of 0 instead")
        if repetition_penalty == 0:
            raise UsageError("repetition_penalty is 0, but must be positive; 1 changes nothing")
        limit = 0 if max_tokens is None else _check_count("max_tokens", max_tokens, 1, "None")
        options = {
            "max_tokens": limit,
            "repetition_penalty": repetition_penalty,
            "temperature": temperature,
            "top_k": _check_count("top_k", top_k, 0, "0 to keep every token"),
            "top_p": top_p,
            "min_p": min_p,
            "has_seed": seed is not None,
            "is_profiled": profile,
        }
        packed = tuple(_pack(prompt, "each prompt") for prompt in prompts)
        stops = _pack(stop_tokens, "stop_tokens")
        with self._turn as generator:
            self._generations += 1
            _core.generator_start(generator, packed, stops, check_seed(seed or 0), options)
            return self._follow(self._generations)

    def _follow(self, generation: int) -> Iterator[Token]:
        while True:
            with self._turn as generator:
                if generation != self._generations:
                    raise UsageError(
                        "a later call has ended this stream; give each stream a generator of its "
                        "own, or pass the prompts together"
                    )
                tokens = _core.generator_next(generator)
            for sequence, id, finish in tokens:
                yield Token(sequence, id, _FINISHES[finish])
            if all(finish for _, _, finish in tokens):
                return

    @property
    def _counts(self) -> dict[str, int]:
        with self._turn as generator:
            return _core.generator_describe(generator)

    @property
    def reused_tokens(self) -> int:
        """How many tokens of the latest prompts the KV cache already held."""
        return self._counts["reused_tokens"]

    @property
    def memory(self) -> Memory:
        with self._turn as generator:
            return Memory(**_core.generator_with_runner(generator, _core.runner_memory))

    @property
    def plan(self) -> Plan:
        """The plan of the latest step, or of the latest chunk of the prompts before any step."""
        with self._turn as generator:
            return _core.generator_with_runner(generator, _describe_plan)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a generator cannot be pickled; pickle its model")
