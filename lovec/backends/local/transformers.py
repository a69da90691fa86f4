"""The general backend: transformers and peft, in this process, on CPU, CUDA or MPS."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from transformers import PreTrainedTokenizerBase

from lovec.backends.local.backend import LocalBackend, cache_memory, check_layers
from lovec.backends.local.onednn import pack_weights
from lovec.backends.local.packed import ATTENTION, PackedEngine, is_exact
from lovec.backends.local.stock import StockEngine
from lovec.backends.local.weights import load_model, round_weights
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.errors import ModelLoadError

_LEAST_WINDOW = 2048

_WINDOWS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
"""What configs call the model's own window. A recurrent model has none."""


class TransformersBackend(LocalBackend):
    """A transformers model that batches all the calls under way."""

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        layers: Sequence[int] = (),
        context_window: int | None = None,
    ) -> None:
        text = model.config.get_text_config(decoder=True)
        check_layers(layers, range(getattr(text, "num_hidden_layers", 0) + 1))
        packed = model.config._attn_implementation == ATTENTION
        engine = PackedEngine(model, layers) if packed else StockEngine(model, layers)
        ends = getattr(model, "generation_config", model.config).eos_token_id
        window = next((n for name in _WINDOWS if (n := getattr(text, name, None) or 0) > 0), None)
        capacity = context_window or _capacity(model)
        super().__init__(engine, tokenizer, window or context_window, capacity, ends)

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        tokenizer: PreTrainedTokenizerBase,
        *,
        device: str | None = None,
        dtype: str | torch.dtype | None = None,
        layers: Sequence[int] = (),
        threads: int | None = None,
        context_window: int | None = None,
        rounded: bool = False,
        **options: Any,
    ) -> Self:
        """Load a model from disk or the Hub.

        Args:
            checkpoint: The model's files.
            tokenizer: Its tokenizer.
            device: Where it runs. By default, the best device there is.
            dtype: The type of its weights. By default its own on CUDA, and float32 elsewhere.
            layers: The layers whose states the sessions give.
            threads: torch's threads, for the whole process.
            context_window: The most tokens of a request. By default, what memory allows.
            rounded: Whether its matrices get the values that they have on the 4-bit engine.
            **options: Passed on to transformers' `from_pretrained`.
        """
        if threads:
            torch.set_num_threads(threads)
        model = load_model(checkpoint, device, dtype, **options)
        if model.device.type == "cuda" and not context_window and _capacity(model) < _LEAST_WINDOW:
            raise ModelLoadError("CUDA is out of memory: the weights leave no room for a request.")
        if rounded:
            round_weights(model, checkpoint)
        if is_exact(model):
            pack_weights(model)
        backend = cls(model, tokenizer, layers, context_window)
        backend.is_rounded = rounded
        return backend

    @classmethod
    @contextmanager
    def borrowing(cls, model: Any, tokenizer: PreTrainedTokenizerBase) -> Iterator[Self]:
        """A backend on a model that is being trained, which gets its own settings back after."""
        attention, training = model.config._attn_implementation, model.training
        model.eval().set_attn_implementation(ATTENTION if is_exact(model) else attention)
        try:
            yield cls(model, tokenizer)
        finally:
            model.train(training).set_attn_implementation(attention)


def _capacity(model: Any) -> int:
    """Return how many tokens' keys and values fit in memory: on GPUs, in half of what is free."""
    text = model.config.get_text_config(decoder=True)
    width = model.get_input_embeddings().weight.shape[1]
    if heads := getattr(text, "num_key_value_heads", None):
        width = heads * (getattr(text, "head_dim", None) or width // text.num_attention_heads)
    gpus = {weight.device for weight in model.parameters() if weight.is_cuda}
    memory = sum(map(_free_memory, gpus)) // 2 if gpus else cache_memory()
    return int(memory // (2 * getattr(text, "num_hidden_layers", 1) * width * model.dtype.itemsize))


def _free_memory(gpu: torch.device) -> int:
    """Return the bytes that are free on a GPU, with those that torch holds but does not use."""
    held = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return torch.cuda.mem_get_info(gpu)[0] + held
