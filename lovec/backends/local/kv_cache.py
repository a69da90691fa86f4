"""The keys, values and states of a sequence's tokens, kept so that they are read only once."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lovec.text.candidates import Tokens, shared_length

STATES = "states"
"""With a layer's number, the key of its states."""

_SPARE = 64


class KVCache:
    """What the model has computed for one sequence.

    The *lower* blocks are those up to the deepest watched layer, and the *upper* blocks are the
    rest. Entries are numpy arrays or torch tensors, with tokens on the last axis but one.

    Attributes:
        tokens: The tokens that have gone through the lower blocks.
        complete: How many of them have gone through the upper blocks too.
        shallow: Whether the next tokens are to stop after the lower blocks.
    """

    def __init__(self) -> None:
        self.tokens: Tokens = ()
        self.complete, self.shallow = 0, False
        self._expected = 0
        self._entries: dict[Hashable, Any] = {}

    @property
    def done(self) -> int:
        """How many tokens have been read as deep as is now wanted. A pass goes on from there."""
        return len(self.tokens) if self.shallow else self.complete

    def overlap(self, tokens: Tokens, *, shallow: bool) -> int:
        """Measure how much of the work on `tokens` this cache would save."""
        shared = shared_length(self.tokens, tokens)
        return shared + min(shared, shared if shallow else self.complete)

    def prepare(self, tokens: Tokens, source: "KVCache", *, shallow: bool) -> None:
        """Get ready to read `tokens`: hold only the start of them that `source` has."""
        length, self._expected = shared_length(source.tokens, tokens), len(tokens)
        if source is not self:
            self._entries = {
                key: _resized(old, length, len(tokens)) for key, old in source._entries.items()
            }
        self.tokens, self.shallow = tokens[:length], shallow
        self.complete = min(length, source.complete)

    def room(self, key: Hashable, like: Any, end: int) -> Any:
        """Return the whole array under `key`, grown if it has no space for `end` tokens."""
        stored = self._entries.get(key, like[..., :0, :])
        if stored.shape[-2] < end:
            stored = self._entries[key] = _resized(stored, end, max(end, self._expected))
        return stored

    def write(self, key: Hashable, start: int, new: Any) -> Any:
        """Store entries from position `start` on. Return all entries up to the last of them."""
        stored = self.room(key, new, end := start + new.shape[-2])
        stored[..., start:end, :] = new
        return stored[..., :end, :]

    def advance(self, tokens: Tokens) -> None:
        """Count the tokens that a pass has just read."""
        end = self.done + len(tokens)
        self.tokens += tokens[len(self.tokens) - self.done :]
        self.complete = self.complete if self.shallow else end

    def states(self, layers: Sequence[int], start: int, end: int) -> np.ndarray:
        """Return a copy of the (token, layer, width) states of a span of tokens."""
        return np.stack([self._entries[STATES, n][start:end] for n in layers], axis=1)


Row: TypeAlias = tuple[KVCache, Tokens]
"""A sequence in a forward pass: its cache, and the tokens that follow the cache's `done`."""

Span: TypeAlias = tuple[KVCache, int, int]
"""A sequence in some of a pass's blocks: its cache, and where its tokens start and end."""


def split_by_depth(rows: Sequence[Row]) -> tuple[list[int], list[Span], list[Span]]:
    """Return the tokens that the lower blocks must read, their spans, and the upper blocks'."""
    tokens = [token for c, new in rows for token in new[len(c.tokens) - c.done :]]
    lower = [
        (c, len(c.tokens), end) for c, new in rows if (end := c.done + len(new)) > len(c.tokens)
    ]
    return tokens, lower, [(c, c.done, c.done + len(new)) for c, new in rows if not c.shallow]


def store_states(spans: Sequence[Span], layer: int, states: np.ndarray) -> None:
    """Give each sequence its part of a layer's (token, width) states."""
    ends = np.cumsum([end - start for _, start, end in spans])
    for (cache, start, _), part in zip(spans, np.split(states, ends), strict=False):
        cache.write((STATES, layer), start, part)


def stored_states(spans: Sequence[Span], layer: int) -> np.ndarray:
    """Return a layer's (token, width) states of all `spans`, end to end."""
    return np.concatenate([cache.states([layer], start, end)[:, 0] for cache, start, end in spans])


def _resized(old: Any, length: int, needed: int) -> Any:
    """Copy the first `length` entries to an array for `needed`, and some more to copy seldom."""
    shape = (*old.shape[:-2], needed + max(_SPARE, needed // 8), old.shape[-1])
    new = np.empty(shape, old.dtype) if isinstance(old, np.ndarray) else old.new_empty(shape)
    length = min(length, old.shape[-2])
    new[..., :length, :] = old[..., :length, :]
    return new
