"""A forward pass in 4 bits: OpenVINO for the weights, and attention over each row's own cache."""

from collections.abc import Sequence

import numpy as np

from lovec.backends.four_bit.architecture import Architecture
from lovec.backends.four_bit.conversion import EMBEDDINGS, OUTPUT, Converted
from lovec.backends.four_bit.graphs import Builder, Graph
from lovec.backends.four_bit.rounding import from_eight_bits
from lovec.backends.kv_cache import STATES, Row

_QUERIES_AT_ONCE = 64
_REFINED = 64
"""This many of the likeliest tokens get their logits again, from 8-bit weights."""


class FourBitEngine:
    """Runs a converted model. A block is compiled when first needed, so reading loads fewer."""

    def __init__(
        self, shape: Architecture, arrays: Converted, layers: Sequence[int], threads: int
    ) -> None:
        self.shape, self.arrays, self.layers = shape, arrays, tuple(layers)
        self._builder = Builder(shape, arrays, threads)
        self._output_matrix = EMBEDDINGS if shape.tied else OUTPUT
        self._blocks: dict[int, tuple[Graph, Graph]] = {}
        self._output: Graph | None = None

    def forward(self, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
        tokens = np.array([token for _, new in rows for token in new])
        positions = np.concatenate([len(cache.tokens) + np.arange(len(new)) for cache, new in rows])
        angles = positions[:, None, None] * np.array(self.shape.frequencies)
        cosines = np.concatenate([np.cos(angles)] * 2, axis=2, dtype=np.float32)
        sines = np.concatenate([-np.sin(angles), np.sin(angles)], axis=2, dtype=np.float32)
        stream = self._rows(EMBEDDINGS, tokens) * self.shape.embedding_scale
        kept = np.array(keep, dtype=int)
        for block in range(self.shape.depth + 1):
            if block in self.layers:
                states = self._normed(stream) if block == self.shape.depth else stream
                for (cache, _), part in zip(rows, _parts(rows), strict=True):
                    cache.extend((STATES, block), states[part])
                if block == max(self.layers):  # Rows that are only read end here.
                    going = np.array([not cache.shallow for cache, new in rows for _ in new])
                    rows = [row for row in rows if not row[0].shallow]
                    stream, cosines, sines = stream[going], cosines[going], sines[going]
                    kept = going.cumsum()[kept] - 1
            if rows and block < self.shape.depth:
                stream = self._block(block, rows, stream, cosines, sines)
        return self._logprobs(stream[kept]) if keep else np.empty((0, 0), np.float32)

    def _block(
        self, block: int, rows: Sequence[Row], stream: np.ndarray, *rotation: np.ndarray
    ) -> np.ndarray:
        if first := block not in self._blocks:
            builder = self._builder
            self._blocks[block] = builder.before_attention(block), builder.after_attention(block)
        before, after = self._blocks[block]
        queries, keys, values = before(stream, *rotation)
        queries = queries * self.shape.attention_scale
        entries = np.stack([keys, values]).swapaxes(1, 2)
        attended = np.empty_like(queries)
        for (cache, _), part in zip(rows, _parts(rows), strict=True):
            known = cache.extend(block, entries[:, :, part])
            for start in range(part.start, part.stop, _QUERIES_AT_ONCE):
                end = min(start + _QUERIES_AT_ONCE, part.stop)
                visible = known[:, :, : known.shape[2] - (part.stop - end)]
                attended[start:end] = _attend(queries[start:end], *visible)
        (stream,) = after(stream, attended.reshape(len(stream), -1))
        if first:  # OpenVINO now has a copy, in the order that its kernels read.
            self.arrays.release()
        return stream

    def _logprobs(self, stream: np.ndarray) -> np.ndarray:
        if first := self._output is None:
            self._output = self._builder.output(self._output_matrix)
        normed, rough = self._output(stream)
        if first:
            self.arrays.release()
        logits = rough * self.shape.logit_scale
        for state, row in zip(normed, logits, strict=True):
            best = row.argpartition(-min(_REFINED, len(row)))[-_REFINED:]
            row[best] = self._rows(self._output_matrix, best) @ state * self.shape.logit_scale
            row -= row.max()
            row -= np.log(np.exp(row).sum())
        return logits

    def _rows(self, matrix: str, tokens: np.ndarray) -> np.ndarray:
        levels, scales = self.arrays[f"{matrix}.q8"], self.arrays[f"{matrix}.q8.scales"]
        return from_eight_bits(levels[tokens], scales[tokens])

    def _normed(self, stream: np.ndarray) -> np.ndarray:
        """The last layer's states, which transformers gives after the final norm."""
        size = np.sqrt(np.square(stream).mean(axis=1, keepdims=True) + self.shape.epsilon)
        normed: np.ndarray = stream / size * self.arrays["model.norm.weight"]
        return normed


def _parts(rows: Sequence[Row]) -> list[slice]:
    """Where each row's tokens lie in the pass."""
    parts, start = [], 0
    for _, tokens in rows:
        parts.append(slice(start, start := start + len(tokens)))
    return parts


def _attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Causal attention of a sequence's last (token, head, width) over its (head, token, width)."""
    new, (kv_heads, total, width) = len(queries), keys.shape
    # Heads that share keys are stacked as extra queries, so that the keys are read only once.
    stacked = queries.swapaxes(0, 1).reshape(kv_heads, -1, width)
    weights = stacked @ keys.swapaxes(1, 2)
    if new > 1:
        future = np.triu(np.full((new, new), -np.inf, np.float32), 1)
        weights.reshape(-1, new, total)[:, :, -new:] += future
    weights -= weights.max(axis=2, keepdims=True)
    np.exp(weights, out=weights)
    mixed: np.ndarray = weights @ values / weights.sum(axis=2, keepdims=True)
    return mixed.reshape(-1, new, width).swapaxes(0, 1)
