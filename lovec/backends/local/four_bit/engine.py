"""The 4-bit forward pass on ONNX Runtime: a graph for the lower blocks, and one for the upper."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.conversion import EMBEDDINGS, OUTPUT
from lovec.backends.local.four_bit.graph import ROW_INPUTS, ROWS, build_graph, cache_names
from lovec.backends.local.four_bit.store import ARRAYS, Weights
from lovec.backends.local.kv_cache import (
    Row,
    kept_places,
    new_tokens,
    places,
    positions,
    store_states,
)
from lovec.backends.local.scheduler import Engine
from lovec.runtime import dropped_before_fork

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

_REFINED = 64
"""This many of the likeliest tokens get their logits again, from 8-bit weights."""


class FourBitEngine(Engine):
    """Runs a 4-bit copy. A graph is loaded when first needed, so scoring alone loads only one."""

    max_rows, stops_early = ROWS, True

    def __init__(
        self, shape: Architecture, weights: Weights, layers: Sequence[int], threads: int
    ) -> None:
        self.shape, self.weights, self.layers, self.threads = shape, weights, tuple(layers), threads
        self.pass_size = min(16 * max(threads, 2), 512)

    def forward(self, rows: Sequence[Row]) -> np.ndarray:
        watched = self.layers or (0,)
        top = max(watched)
        if lower := [r._replace(start=r.cache.lower) for r in rows if r.end > r.cache.lower]:
            stream = self.weights.rows(EMBEDDINGS, new_tokens(lower)) * self.shape.embedding_scale
            store_states(lower, *self._run(range(top), watched, lower, stream=stream[None]))
        if not (upper := [row for row in rows if not row.cache.shallow]):
            return np.empty(0)
        states = np.concatenate([r.cache.states(r.start, r.end) for r in upper])
        stream, keep = states[None, :, watched.index(top)], np.array(kept_places(upper), np.int64)
        blocks = range(top, self.shape.depth)
        (final,), (rough,) = self._run(blocks, (), upper, stream=stream.copy(), keep=keep)
        return self._logprobs(final, rough)

    def _run(
        self, blocks: range, layers: Sequence[int], rows: list[Row], **inputs: np.ndarray
    ) -> list[np.ndarray]:
        """Run a graph, which extends the caches in place. Return its other outputs."""
        shape, session = self.shape, self._session(blocks, layers)
        binding, outputs = session.io_binding(), ["states"] if layers else ["final", "logits"]
        for name in outputs:
            binding.bind_output(name)
        angles = np.outer(positions(rows), shape.frequencies)[None]
        inputs |= {"cosines": np.cos(angles).astype("f4"), "sines": np.sin(angles).astype("f4")}
        like = np.empty((2 * len(blocks), 1, shape.kv_heads, 0, shape.head_width), np.float32)
        for number, (row, span) in enumerate(places(rows)):
            values = True, span.start, span.stop, row.end - 1, row.end
            for (name, dtype), value in zip(ROW_INPUTS.items(), values, strict=True):
                inputs[f"{name}-{number}"] = np.array([value], dtype)
            inputs.update(
                zip(cache_names(blocks, [number]), row.cache.room(blocks, like), strict=True)
            )
        for name, array in inputs.items():
            place = "cpu", 0, array.dtype, array.shape, array.ctypes.data
            binding.bind_input(name, *place)
            if name.startswith(("keys", "values")):
                binding.bind_output(f"new-{name}", *place)
        session.run_with_iobinding(binding)
        found = binding.get_outputs_as_ortvaluevector()
        return [found[i].numpy() for i in range(len(outputs))]

    def _session(self, blocks: range, layers: Sequence[int]) -> Any:
        sessions = dropped_before_fork.setdefault(self, {})
        if (key := (blocks, bool(layers))) not in sessions:
            options = ort.SessionOptions()
            options.intra_op_num_threads = self.threads
            options.log_severity_level = 4  # Errors are raised too.
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_mem_pattern = False
            for entry in ("force_spinning_stop", "use_external_initializer_file_buffers_directly"):
                options.add_session_config_entry(f"session.{entry}", "1")
            memory = self.weights.memory
            options.add_external_initializers_from_files_in_memory(
                [ARRAYS], [memory], [len(memory)]
            )
            graph = build_graph(self.shape, self.weights, blocks, layers)
            sessions[key] = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
            self.weights.release()  # The session has its own copy, in the order that it reads.
        return sessions[key]

    def _logprobs(self, states: np.ndarray, rough: np.ndarray) -> np.ndarray:
        matrix, scale = EMBEDDINGS if self.shape.tied else OUTPUT, self.shape.logit_scale
        logits: np.ndarray = rough * scale
        for state, row in zip(states, logits, strict=True):
            best = row.argpartition(-min(_REFINED, len(row)))[-_REFINED:]
            row[best] = np.einsum("ij,j", self.weights.rows(matrix, best), state) * scale
            row -= row.max()
            row -= np.log(np.exp(row).sum())
        return logits
