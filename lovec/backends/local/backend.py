"""What the engines in this process share: the token loop, and reading a model's insides."""

import random
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil

from lovec.backends.base import Backend, Chunk, Transcript
from lovec.backends.local.kv_cache import KVCache
from lovec.backends.local.scheduler import Engine, Scheduler
from lovec.errors import InputError, ModelLoadError
from lovec.text.candidates import CandidateTree, Tokens, encode
from lovec.types.decoding import Decoding

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_DECODING_CONTEXT = 4
"""Tokens decoded along with new ones: some tokenizers drop a first token's leading space."""

_LOGITS_AT_ONCE = 64
"""Bounds memory: each token's logits are as many as the vocabulary."""


def check_layers(layers: Sequence[int], given: range) -> None:
    """Raise unless each of `layers` is among those that the engine can give the states of."""
    if wrong := [layer for layer in layers if layer not in given]:
        raise ModelLoadError(
            f"The model has layers {given.start} to {given.stop - 1}, and no layer {wrong[0]}."
        )


def cache_memory() -> int:
    """Return the bytes that KV caches may take: a quarter of the machine's or the container's."""
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return total // 4


class LocalBackend(Backend):
    """A causal language model that batches all the calls under way.

    Attributes:
        layers: The layers whose states its sessions give.
        context_window: The model's own `window`, or the `capacity` of its caches if that is less.
        is_rounded: Whether its weights have the values of the model's 4-bit copy.
    """

    continues_answers, is_rounded = True, False

    def __init__(
        self,
        engine: Engine,
        tokenizer: "PreTrainedTokenizerBase",
        window: int | None,
        capacity: int,
        ends: int | list[int] | None,
    ) -> None:
        self.tokenizer, self.layers = tokenizer, engine.layers
        self.scheduler = Scheduler(engine, capacity)
        self.context_window = window and min(window, capacity)
        self.end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    def session(self) -> "_Session":
        return _Session(self)

    async def close(self) -> None:
        self.scheduler.close()


class _Session:
    """Keeps one KV cache, so that each token of an answer is read once."""

    def __init__(self, backend: LocalBackend) -> None:
        self.backend = backend
        self.cache = KVCache()

    async def continue_text(
        self, transcript: Transcript, decoding: Decoding
    ) -> AsyncGenerator[Chunk]:
        tokens = encode(self.backend.tokenizer, transcript.text)
        draw = (random if decoding.seed is None else random.Random(decoding.seed)).random
        sent = len(tokens)
        for _ in range(decoding.max_new_tokens):
            (logprobs,) = await self.backend.scheduler.ask(self.cache, tokens)
            token = _choose(logprobs, decoding.temperature, draw)
            if token in self.backend.end_tokens:
                return
            tokens += (token,)
            text = self._new_text(tokens, sent)
            if text.endswith("\ufffd"):  # The rest of the character is in the next token.
                text = ""
            else:
                sent = len(tokens)
            yield Chunk(text, logprob=float(logprobs[token]))
        yield Chunk("", cut_off=True)

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        tree = CandidateTree.build(self.backend.tokenizer, transcript.text, candidates)
        found: dict[Tokens, dict[int, float]] = {}
        for fork in sorted(tree.forks, key=len, reverse=True):  # A pass gives those on the way too.
            if fork not in found:
                rows = await self.backend.scheduler.ask(
                    self.cache, tree.prompt + fork, count=len(fork) + 1
                )
                for depth, row in enumerate(rows):
                    found[fork[:depth]] = {t: float(row[t]) for t in tree.forks[fork[:depth]]}
        return tree.probabilities(found)

    async def states(self, tokens: Tokens, start: int) -> np.ndarray:
        if not self.backend.layers:
            raise InputError("The model was loaded without layers to give the states of.")
        return await self.backend.scheduler.ask(
            self.cache, tuple(tokens), len(tokens) - start, states=True
        )

    async def token_logprobs(self, tokens: Tokens, start: int) -> list[float]:
        found: list[float] = []
        for first in range(start, len(tokens), _LOGITS_AT_ONCE):
            wanted = tokens[first : first + _LOGITS_AT_ONCE]
            rows = await self.backend.scheduler.ask(
                self.cache, tuple(tokens[: first + len(wanted) - 1]), count=len(wanted)
            )
            found += [float(row[token]) for row, token in zip(rows, wanted, strict=True)]
        return found

    def _new_text(self, tokens: Tokens, sent: int) -> str:
        start = max(0, sent - _DECODING_CONTEXT)
        before, after = (
            self.backend.tokenizer.decode(
                list(tokens[start:end]),
                skip_special_tokens=True,
                clean_up_tokenization_spaces=False,
            )
            for end in (sent, len(tokens))
        )
        return str(after[len(before) :])


def _choose(logprobs: np.ndarray, temperature: float, draw: Callable[[], float]) -> int:
    if temperature < 1e-4:
        return int(logprobs.argmax())
    totals = np.exp((logprobs - logprobs.max()) / temperature).cumsum(dtype=np.float64)
    return int(totals.searchsorted(draw() * totals[-1], side="right"))
