"""What a sequence's tokens left in each layer, so that they need not be read again."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lovec.text.candidates import Tokens, shared_length

STATES = "states"
"""With a layer's number, the key of its states."""

_SPARE = 64


class KVCache:
    """The keys, values and watched states of one sequence, valid for `tokens`.

    Entries are numpy arrays or torch tensors, with tokens on the last axis but one.

    Attributes:
        shallow: Whether the next tokens are wanted only up to the deepest watched layer.
    """

    def __init__(self) -> None:
        self.tokens: Tokens = ()
        self.shallow = False
        self._complete = 0  # So many of the tokens went through every layer.
        self._layers: dict[Hashable, Any] = {}

    def keep(
        self, tokens: Tokens, donors: Sequence["KVCache"] = (), *, shallow: bool = False
    ) -> None:
        """Hold the longest start of `tokens` that this cache or a donor has, deep enough."""

        def usable(cache: KVCache) -> int:
            shared = shared_length(cache.tokens, tokens)
            return shared if shallow else min(shared, cache._complete)

        best = max([self, *donors], key=usable)
        length = usable(best)
        if best is not self:
            self._layers = {key: _copy(old, length, length) for key, old in best._layers.items()}
        self.tokens, self.shallow = tokens[:length], shallow
        self._complete = min(length, best._complete)

    def room(self, layer: Hashable, like: Any, count: int) -> Any:
        """A layer's whole store, with space for `count` entries after those of `tokens`."""
        known, stored = len(self.tokens), self._layers.get(layer, like[..., :0, :])
        if stored.shape[-2] < known + count:
            stored = self._layers[layer] = _copy(stored, known, known + count)
        return stored

    def extend(self, layer: Hashable, new: Any) -> Any:
        """Store a layer's entries for the tokens after `tokens`, and return all up to there."""
        start, count = len(self.tokens), new.shape[-2]
        stored = self.room(layer, new, count)
        stored[..., start : start + count, :] = new
        return stored[..., : start + count, :]

    def advance(self, tokens: Tokens) -> None:
        """Count the tokens that every layer was just extended with."""
        self.tokens += tokens
        if not self.shallow:
            self._complete = len(self.tokens)

    def states(self, layers: Sequence[int], end: int, count: int) -> np.ndarray:
        """A copy of the (token, layer, width) states of the `count` tokens before `end`."""
        return np.stack([self._layers[STATES, n][end - count : end] for n in layers], axis=1)


Row: TypeAlias = tuple[KVCache, Tokens]
"""A sequence in a forward pass: its cache, and its new tokens."""


def _copy(old: Any, length: int, needed: int) -> Any:
    """The first `length` entries, with room for `needed` and a share more, to copy seldom."""
    shape = (*old.shape[:-2], needed + max(_SPARE, needed // 8), old.shape[-1])
    new = np.empty(shape, old.dtype) if isinstance(old, np.ndarray) else old.new_empty(shape)
    length = min(length, old.shape[-2])
    new[..., :length, :] = old[..., :length, :]
    return new
