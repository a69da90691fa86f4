"""The fast CPU backend: Llama-like models in 4 bits, on ONNX Runtime and OpenVINO."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import psutil

from lovec.backends.local.backend import LocalBackend, checked_layers
from lovec.backends.local.four_bit.architecture import Architecture, model_file
from lovec.checkpoints.checkpoint import Checkpoint, load_tokenizer, loading
from lovec.errors import InputError, ModelLoadError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

__all__ = ["FourBitBackend", "supports"]


def supports(weights: str) -> bool:
    """Whether the engine can run this folder or Hub id, going by its config.json."""
    try:
        with loading(weights):
            Architecture.read(model_file(weights, "config.json"))
    except ModelLoadError:
        return False
    return True


def tokenizer_of(weights: str) -> "PreTrainedTokenizerBase":
    """`load_tokenizer`, but one of the generic class loads without torch, and seconds sooner."""
    from transformers import PreTrainedTokenizerFast

    with loading(f"the tokenizer of {weights}"):
        config = json.loads(model_file(weights, "tokenizer_config.json").read_bytes())
        if config.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend"):
            tokenizer: PreTrainedTokenizerBase = PreTrainedTokenizerFast.from_pretrained(weights)
            return tokenizer
    return load_tokenizer(weights)


class FourBitBackend(LocalBackend):
    """A model whose weights are rounded to 4 bits, once, and kept in the Hugging Face cache."""

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        tokenizer: "PreTrainedTokenizerBase",
        *,
        layers: Sequence[int] = (),
        threads: int | None = None,
    ) -> Self:
        """A backend on a model from disk or the Hub.

        Args:
            checkpoint: A full model, without an adapter.
            tokenizer: Its tokenizer.
            layers: The layers whose states the sessions give.
            threads: By default `OMP_NUM_THREADS`, or else one for each usable core.
        """
        threads = default_threads() if threads is None else threads
        if not isinstance(threads, int) or threads < 1:
            raise InputError(f"threads must be a whole number from 1 up, not {threads!r}.")
        if checkpoint.adapter is not None:
            raise ModelLoadError(
                "The 4-bit engine would round an adapter away. Use backend='transformers'."
            )
        with loading(f"the model {checkpoint.weights}"):
            from lovec.backends.local.four_bit.cache import converted
            from lovec.backends.local.four_bit.engine import FourBitEngine

            config_file = model_file(checkpoint.weights, "config.json")
            shape = Architecture.read(config_file)
            layers = checked_layers(layers, shape.depth)
            stored = converted(checkpoint.weights, config_file, shape, threads)
            engine = FourBitEngine(shape, stored, layers, threads)
            return cls(engine, tokenizer, shape.context_window, _end_tokens(checkpoint.weights))


def default_threads() -> int:
    """`OMP_NUM_THREADS` if it is set, or else the physical cores that this process may use."""
    with suppress(KeyError, ValueError):
        return max(1, int(os.environ["OMP_NUM_THREADS"]))
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, psutil.cpu_count(logical=False) or usable or 1)


def _end_tokens(weights: str) -> int | list[int] | None:
    from huggingface_hub.errors import EntryNotFoundError

    try:
        config = model_file(weights, "generation_config.json").read_bytes()
    except (EntryNotFoundError, FileNotFoundError):
        config = model_file(weights, "config.json").read_bytes()
    ends: int | list[int] | None = json.loads(config).get("eos_token_id")
    return ends
