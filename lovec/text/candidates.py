"""Which tokens must be looked at to tell a few candidate continuations apart."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from operator import ne
from typing import TYPE_CHECKING, Self, TypeAlias

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tokens: TypeAlias = tuple[int, ...]

_SEAM = 32


def encode(tokenizer: PreTrainedTokenizerBase, text: str) -> Tokens:
    """The tokens of text that already holds its special tokens."""
    return tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two sequences start with in common."""
    differences = compress(count(), map(ne, first, second))
    return next(differences, min(len(first), len(second)))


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

    @cached_property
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
