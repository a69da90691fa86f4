"""The default backend: transformers and peft, in this process, on CPU, CUDA or MPS."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from transformers import PreTrainedTokenizerBase

from lovec.backends.local import LocalBackend, checked_layers
from lovec.backends.packed import ATTENTION, PackedEngine
from lovec.backends.weights import load_model
from lovec.checkpoints.checkpoint import Checkpoint


class TransformersBackend(LocalBackend):
    """A transformers model that batches all the calls under way."""

    def __init__(
        self, model: Any, tokenizer: PreTrainedTokenizerBase, layers: Sequence[int] = ()
    ) -> None:
        config = model.config.get_text_config()
        engine = PackedEngine(model, checked_layers(layers, config.num_hidden_layers))
        ends = model.generation_config.eos_token_id
        super().__init__(engine, tokenizer, config.max_position_embeddings, ends)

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
        model.eval().set_attn_implementation(ATTENTION)
        try:
            yield cls(model, tokenizer)
        finally:
            model.train(training).set_attn_implementation(attention)
