"""The default backend: transformers and peft, in this process, on CPU, CUDA or MPS."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from transformers import PreTrainedTokenizerBase

from lovec.backends.local.backend import LocalBackend, checked_layers
from lovec.backends.local.packed import ATTENTION, PackedEngine, is_exact
from lovec.backends.local.stock import StockEngine
from lovec.backends.local.watching import stack_of
from lovec.backends.local.weights import load_model
from lovec.checkpoints.checkpoint import Checkpoint


class TransformersBackend(LocalBackend):
    """A transformers model that batches all the calls under way."""

    def __init__(
        self, model: Any, tokenizer: PreTrainedTokenizerBase, layers: Sequence[int] = ()
    ) -> None:
        layers = checked_layers(layers, len(stack_of(model)[1])) if layers else ()
        packed = model.config._attn_implementation == ATTENTION
        engine = PackedEngine(model, layers) if packed else StockEngine(model, layers)
        ends = getattr(model, "generation_config", model.config).eos_token_id
        super().__init__(engine, tokenizer, _context_window(model.config), ends)

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        tokenizer: PreTrainedTokenizerBase,
        *,
        device: str | None = None,
        dtype: str | torch.dtype | None = None,
        layers: Sequence[int] = (),
        **options: Any,
    ) -> Self:
        """A backend on a model from disk or the Hub."""
        return cls(load_model(checkpoint, device, dtype, **options), tokenizer, layers)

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


def _context_window(config: Any) -> int | None:
    """None for a model without positions, such as a recurrent one."""
    text = config.get_text_config(decoder=True)
    names = ("max_position_embeddings", "max_seq_len", "max_target_positions")
    return next((size for name in names if (size := getattr(text, name, None) or 0) > 0), None)
