"""A forward pass in 4 bits: all rows through the weights, and each over its own cache."""

import ctypes
import os
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np

from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.rounding import from_eight_bits
from lovec.backends.local.four_bit.runtimes import (
    Attention,
    on_onnxruntime,
    on_openvino,
    openvino_is_faster,
)
from lovec.backends.local.four_bit.store import EMBEDDINGS, OUTPUT, Converted
from lovec.backends.local.kv_cache import STATES, Row

_REFINED = 64
"""This many of the likeliest tokens get their logits again, from 8-bit weights."""

_LOADED_AT_ONCE = 4
"""Bounds memory: a graph that is being loaded holds its weights twice."""

_BREAK_EVEN = 8
"""In a pass of this many tokens, the two runtimes are equally fast."""

_WORTH_SWITCHING = 2048
"""After this many tokens over or under that, the other runtime would have paid for its loading."""


class FourBitEngine:
    """Runs a converted model. A graph is loaded when first needed, so reading loads fewer.

    Attributes:
        bulk: Whether the passes have of late been large, and so run on OpenVINO.
    """

    def __init__(
        self, shape: Architecture, stored: Converted, layers: Sequence[int], threads: int
    ) -> None:
        self.shape, self.stored, self.layers, self.threads = shape, stored, tuple(layers), threads
        self.bulk = False
        self._surplus = 0
        self._graphs: dict[str, Any] = {}
        self._first_process = self._process = os.getpid()

    def forward(self, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
        tokens = np.array([token for _, new in rows for token in new])
        self._choose_runtime(len(tokens))
        self._load(max(self.layers) if all(c.shallow for c, _ in rows) else self.shape.depth)
        positions = np.concatenate([len(cache.tokens) + np.arange(len(new)) for cache, new in rows])
        angles = positions[:, None, None] * np.array(self.shape.frequencies)
        values = {
            "stream": self._rows(EMBEDDINGS, tokens) * self.shape.embedding_scale,
            "cosines": np.concatenate([np.cos(angles)] * 2, axis=2, dtype=np.float32),
            "sines": np.concatenate([-np.sin(angles), np.sin(angles)], axis=2, dtype=np.float32),
        }
        kept = np.array(keep, dtype=int)
        for stage in range(self.shape.depth + 1):
            heads = self._graph(f"stage-{stage}")(values)
            if stage > 0:
                values["stream"], *heads = heads
            if stage in self.layers:
                self._watch(stage, rows, values["stream"])
                if stage == max(self.layers) and any(cache.shallow for cache, _ in rows):
                    going = np.array([not cache.shallow for cache, new in rows for _ in new])
                    if not (rows := [row for row in rows if not row[0].shallow]):
                        break
                    values = {name: array[going] for name, array in values.items()}
                    heads, kept = [part[going] for part in heads], going.cumsum()[kept] - 1
            if heads:
                values["attended"] = self._attend(stage, rows, heads)
        return self._logprobs(values["stream"][kept]) if keep else np.empty((0, 0), np.float32)

    def _choose_runtime(self, tokens: int) -> None:
        if self._process != os.getpid():
            # A fork has none of the graphs' threads, and freeing the graphs would wait for them.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._graphs))
            self._graphs, self._process, self.bulk = {}, os.getpid(), False
        self._surplus = min(max(0, self._surplus + tokens - _BREAK_EVEN), _WORTH_SWITCHING)
        due = self._surplus == (0 if self.bulk else _WORTH_SWITCHING)
        if due and self._process == self._first_process and openvino_is_faster():
            self.bulk = not self.bulk
            self._graphs.clear()  # Each runtime has a copy of the weights: hold only one.

    def _load(self, last_stage: int) -> None:
        """Load ONNX Runtime's stages side by side: each spends one core on ordering its weights."""
        if not self.bulk and f"stage-{last_stage}" not in self._graphs:
            with ThreadPool(min(self.threads, _LOADED_AT_ONCE)) as pool:
                pool.map(self._graph, [f"stage-{n}" for n in range(last_stage + 1)], chunksize=1)

    def _graph(self, name: str) -> Any:
        if name not in self._graphs:
            self.stored.release()  # The graph before this one has run, and has its own copy.
            file = self.stored.folder / f"{name}.onnx"
            if name == "attention":
                self._graphs[name] = Attention(file, self.threads, self.shape.attention_scale)
            elif self.bulk:
                self._graphs[name] = on_openvino(
                    file, self.threads, self.shape.group, self.stored.arrays
                )
            else:
                self._graphs[name] = on_onnxruntime(file, self.threads)
        return self._graphs[name]

    def _attend(self, block: int, rows: Sequence[Row], heads: Sequence[np.ndarray]) -> np.ndarray:
        shape, attention = self.shape, self._graph("attention")
        attended = np.empty((len(heads[0]), shape.heads * shape.head_width), np.float32)
        entries = np.empty((2, shape.kv_heads, 0, shape.head_width), np.float32)
        for (cache, new), part in zip(rows, _parts(rows), strict=True):
            cached = cache.room(block, entries, len(new))
            attention([each[part] for each in heads], cached, len(cache.tokens), attended[part])
        return attended

    def _watch(self, layer: int, rows: Sequence[Row], stream: np.ndarray) -> None:
        if layer == self.shape.depth:  # transformers gives these after the final norm.
            size = np.sqrt(np.square(stream).mean(axis=1, keepdims=True) + self.shape.epsilon)
            stream = stream / size * self.stored.arrays["model.norm.weight"]
        for (cache, _), part in zip(rows, _parts(rows), strict=True):
            cache.extend((STATES, layer), stream[part])

    def _logprobs(self, stream: np.ndarray) -> np.ndarray:
        matrix, scale = EMBEDDINGS if self.shape.tied else OUTPUT, self.shape.logit_scale
        normed, rough = self._graph("output")({"stream": stream})
        logits: np.ndarray = rough * scale
        for state, row in zip(normed, logits, strict=True):
            best = row.argpartition(-min(_REFINED, len(row)))[-_REFINED:]
            row[best] = np.einsum("ij,j", self._rows(matrix, best), state) * scale
            row -= row.max()
            row -= np.log(np.exp(row).sum())
        return logits

    def _rows(self, matrix: str, tokens: np.ndarray) -> np.ndarray:
        levels, scales = (self.stored.arrays[matrix + kind] for kind in (".q8", ".q8.scales"))
        return from_eight_bits(levels[tokens], scales[tokens])


def _parts(rows: Sequence[Row]) -> list[slice]:
    """Where each row's tokens lie in the pass."""
    parts, start = [], 0
    for _, tokens in rows:
        parts.append(slice(start, start := start + len(tokens)))
    return parts
