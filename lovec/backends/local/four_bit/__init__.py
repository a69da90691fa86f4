"""The fast CPU backend: Llama-like models in 4 bits, on ONNX Runtime."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import psutil

from lovec.backends.local.backend import LocalBackend, cache_memory, check_layers
from lovec.backends.local.four_bit.architecture import Architecture
from lovec.checkpoints.checkpoint import Checkpoint, loading
from lovec.errors import ModelLoadError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def supports(checkpoint: Checkpoint) -> bool:
    """Whether the engine can run this model, going by its config.json."""
    with suppress(ModelLoadError), loading(checkpoint.weights):
        return bool(Architecture(checkpoint))
    return False


class FourBitBackend(LocalBackend):
    """A model whose weights are rounded to 4 bits, once, and kept in the Hugging Face cache."""

    is_rounded = True

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        tokenizer: "PreTrainedTokenizerBase",
        *,
        layers: Sequence[int] = (),
        threads: int | None = None,
        context_window: int | None = None,
    ) -> Self:
        """Load a model from disk or the Hub.

        Args:
            checkpoint: A full model, without an adapter.
            tokenizer: Its tokenizer.
            layers: The layers whose states the sessions give.
            threads: By default `OMP_NUM_THREADS`, or else one for each usable core.
            context_window: The most tokens of a request. By default, what memory allows.
        """
        with loading(f"the model {checkpoint.weights}"):
            from lovec.backends.local.four_bit.engine import FourBitEngine
            from lovec.backends.local.four_bit.store import load_weights

            shape, threads = Architecture(checkpoint), threads or default_threads()
            check_layers(layers, range(shape.depth + 1))
            engine = FourBitEngine(shape, load_weights(checkpoint, threads), layers, threads)
        values = 2 * shape.depth * shape.kv_heads * shape.head_width + len(layers) * shape.width
        capacity = context_window or cache_memory() // (4 * values)
        return cls(engine, tokenizer, shape.context_window, capacity, shape.ends)


def default_threads() -> int:
    """Return `OMP_NUM_THREADS` if it is set, or else the physical cores that this process has."""
    with suppress(KeyError, ValueError):
        return max(1, int(os.environ["OMP_NUM_THREADS"]))
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, psutil.cpu_count(logical=False) or usable or 1)
