"""The keys, values and states of a sequence's tokens, kept so that they are read only once."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lovec.text.candidates import Tokens, shared_length

_STATES = "states"
_SPARE = 64


class KVCache:
    """What the model has computed for one sequence.

    The *lower* blocks are those up to the deepest watched layer, and the *upper* blocks are the
    rest. Entries are numpy arrays or torch tensors, with tokens on the last axis but one.

    Attributes:
        tokens: The sequence, of which only a start may have been read yet.
        lower: How many of its tokens have gone through the lower blocks.
        upper: How many have gone through the upper blocks too.
        shallow: Whether the next tokens are to stop after the lower blocks.
    """

    def __init__(self) -> None:
        self.tokens: Tokens = ()
        self.lower, self.upper, self.shallow = 0, 0, False
        self._entries: dict[Hashable, Any] = {}

    @property
    def done(self) -> int:
        """How many tokens have been read as deep as is now wanted. A pass goes on from there."""
        return self.lower if self.shallow else self.upper

    def overlap(self, tokens: Tokens, *, shallow: bool) -> int:
        """Return the work on `tokens` that this cache saves: 2 for a token that is wholly done."""
        shared = min(shared_length(self.tokens, tokens), self.lower)
        return shared + (shared if shallow else min(shared, self.upper))

    def prepare(self, tokens: Tokens, source: "KVCache", reusable: int, *, shallow: bool) -> None:
        """Get ready to read `tokens`, with as many of the `reusable` first ones as `source` has."""
        length = min(shared_length(source.tokens, tokens), source.lower, reusable)
        if source is not self:
            self._entries = {
                key: _resized(old, length, len(tokens)) for key, old in source._entries.items()
            }
        self.tokens, self.shallow = tokens, shallow
        self.lower, self.upper = length, min(length, source.upper)

    def room(self, key: Hashable, like: Any) -> Any:
        """Return the whole array under `key`, with space for all `tokens`."""
        stored = self._entries.get(key, like[..., :0, :])
        if stored.shape[-2] < len(self.tokens):
            stored = self._entries[key] = _resized(stored, stored.shape[-2], len(self.tokens))
        return stored

    def write(self, key: Hashable, start: int, new: Any) -> Any:
        """Store entries from position `start` on. Return all entries up to the last of them."""
        stored, end = self.room(key, new), start + new.shape[-2]
        stored[..., start:end, :] = new
        return stored[..., :end, :]

    def advance(self, end: int) -> None:
        """Note that a pass has read the tokens up to `end`."""
        self.lower, self.upper = max(self.lower, end), self.upper if self.shallow else end

    def states(self, start: int, end: int) -> np.ndarray:
        """Return a copy of the (token, layer, width) states of a span of tokens."""
        return np.array(self._entries[_STATES][:, start:end].swapaxes(0, 1), order="C")


class Row(NamedTuple):
    """A sequence's part of a forward pass. The rows of a pass lie end to end.

    Attributes:
        cache: The sequence's cache.
        start: The position of the first token to read.
        end: The position after the last.
        kept: How many of the last tokens need their log-probabilities.
    """

    cache: KVCache
    start: int
    end: int
    kept: int = 0


def new_tokens(rows: Sequence[Row]) -> list[int]:
    """Return the tokens that a pass reads."""
    return [token for row in rows for token in row.cache.tokens[row.start : row.end]]


def positions(rows: Sequence[Row]) -> list[int]:
    """Return the position of each token of a pass in its own sequence."""
    return [position for row in rows for position in range(row.start, row.end)]


def places(rows: Sequence[Row]) -> list[tuple[Row, range]]:
    """Return each row with the places of its tokens in the pass."""
    ends = accumulate(row.end - row.start for row in rows)
    return [(r, range(end - (r.end - r.start), end)) for r, end in zip(rows, ends, strict=True)]


def kept_places(rows: Sequence[Row]) -> list[int]:
    """Return the places in a pass of the tokens that need their log-probabilities."""
    return [place for row, span in places(rows) for place in span[len(span) - row.kept :]]


def store_states(rows: Sequence[Row], states: np.ndarray) -> None:
    """Give each row's cache its part of a pass's (layer, token, width) states."""
    for row, span in places(rows):
        row.cache.write(_STATES, row.start, states[:, span])


def _resized(old: Any, length: int, needed: int) -> Any:
    """Copy the first `length` entries to an array for `needed`, and some more to copy seldom."""
    shape = (*old.shape[:-2], needed + max(_SPARE, needed // 8), old.shape[-1])
    new = np.empty(shape, old.dtype) if isinstance(old, np.ndarray) else old.new_empty(shape)
    length = min(length, old.shape[-2])
    new[..., :length, :] = old[..., :length, :]
    return new
