"""Which tokens must be looked at to tell a few candidate continuations apart."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeAlias
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tokens: TypeAlias = tuple[int, ...]

_SEAM = 32

_BLOCK = 1024
_BLOCKS_KEPT = 1024
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_]) (?=[^\W\d_])")

_blocks: WeakKeyDictionary[PreTrainedTokenizerBase, dict[tuple[str, str], Tokens | None]]
_blocks = WeakKeyDictionary()


def encode(tokenizer: PreTrainedTokenizerBase, text: str) -> Tokens:
    """The tokens of text that already holds its special tokens.

    A long text is cut between words into blocks whose tokens are remembered, so that a transcript
    that grows by a sentence costs about a sentence.
    """
    tokens: list[int] = []
    start = 0
    while start < len(text):
        cut = _BETWEEN_WORDS.search(text, start + _BLOCK, len(text) - _SEAM)
        end = cut.start() if cut else len(text)
        key = text[max(0, start - _SEAM) : start], text[start:end]
        block = _remembered(tokenizer, *key) if cut else _following(tokenizer, *key)
        if block is None:
            return _whole(tokenizer, text)
        tokens += block
        start = end
    return tuple(tokens)


def _whole(tokenizer: PreTrainedTokenizerBase, text: str) -> Tokens:
    return tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _following(tokenizer: PreTrainedTokenizerBase, before: str, text: str) -> Tokens | None:
    """The tokens of `text` after `before`, or None if it changes those of `before`."""
    first, both = _whole(tokenizer, before) if before else (), _whole(tokenizer, before + text)
    return both[len(first) :] if both[: len(first)] == first else None


def _remembered(tokenizer: PreTrainedTokenizerBase, before: str, text: str) -> Tokens | None:
    known = _blocks.setdefault(tokenizer, {})
    if (block := known.get((before, text))) is None:
        if len(known) >= _BLOCKS_KEPT:
            known.clear()
        block = known[before, text] = _following(tokenizer, before, text)
    return block


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two sequences start with in common."""
    low, high = 0, min(len(first), len(second))
    while low < high:  # Halving, since slices are compared far faster than a loop compares tokens.
        middle = (low + high + 1) // 2
        if tuple(first[low:middle]) == tuple(second[low:middle]):
            low = middle
        else:
            high = middle - 1
    return low


@dataclass(frozen=True)
class CandidateTree:
    """A prompt's tokens, and for each candidate the fewest tokens that single it out.

    Where digits are tokens of their own, the path of "7" is one token long, but "1" and "10"
    part only at the second.
    """

    prompt: Tokens
    paths: tuple[Tokens, ...]

    @classmethod
    def build(
        cls, tokenizer: PreTrainedTokenizerBase, prompt: str, candidates: Sequence[str]
    ) -> Self:
        """Tokenize each candidate with the prompt's end, since a token may span the seam."""
        sequences = [encode(tokenizer, prompt[-_SEAM:] + candidate) for candidate in candidates]
        stem = min(shared_length(sequences[0], other) for other in sequences)
        tails = [sequence[stem:] for sequence in sequences]
        paths = tuple(
            tail[: 1 + max(shared_length(tail, other) for other in tails if other is not tail)]
            for tail in tails
        )
        return cls(encode(tokenizer, prompt + candidates[0])[: -len(tails[0])], paths)

    @property
    def forks(self) -> dict[Tokens, list[int]]:
        """Each stretch after the prompt at which a choice is read, with the tokens on offer."""
        forks: dict[Tokens, list[int]] = {}
        for path in self.paths:
            for depth, token in enumerate(path):
                if token not in forks.setdefault(path[:depth], []):
                    forks[path[:depth]].append(token)
        return forks

    def probabilities(self, logprobs: Mapping[Tokens, Mapping[int, float]]) -> list[float]:
        """Each candidate's probability, from the next tokens' log-probabilities at each fork.

        A token that is not listed counts as impossible.
        """
        return [
            math.exp(sum(logprobs[path[:i]].get(token, -math.inf) for i, token in enumerate(path)))
            for path in self.paths
        ]

    async def weigh(
        self, next_logprobs: Callable[[Tokens, list[int]], Awaitable[Mapping[int, float]]]
    ) -> list[float]:
        """`probabilities`, from one request for each fork: (its tokens, the tokens on offer)."""
        forks = self.forks
        found = await asyncio.gather(*(next_logprobs(self.prompt + f, forks[f]) for f in forks))
        return self.probabilities(dict(zip(forks, found, strict=True)))
