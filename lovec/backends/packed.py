"""Attention over a row of unrelated sequences, each with a KV cache of its own.

A step's new tokens are laid end to end, so that no work goes into padding, a sequence can join or
leave at any step, and one can go back a few tokens without the others.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from lovec.backends.kv_cache import Row
from lovec.backends.watching import watching
from lovec.errors import BackendError

ATTENTION = "lovec_packed"

_step: ContextVar[Sequence[Row]] = ContextVar("step")


class PackedEngine:
    """Runs a transformers model whose attention is set to `ATTENTION`."""

    def __init__(self, model: Any, layers: Sequence[int] = ()) -> None:
        self.model, self.layers = model, tuple(layers)

    @torch.inference_mode()
    def forward(self, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
        model = self.model
        ids = [token for _, tokens in rows for token in tokens]
        positions = [len(cache.tokens) + i for cache, tokens in rows for i in range(len(tokens))]
        step = _step.set(rows)
        try:
            with watching(model, self.layers, rows):
                logits: torch.Tensor = model(
                    input_ids=torch.tensor([ids], device=model.device),
                    position_ids=torch.tensor([positions], device=model.device),
                    logits_to_keep=torch.tensor(keep or [0], device=model.device),
                    use_cache=False,
                ).logits[0]
                return logits[: len(keep)].float().log_softmax(dim=-1).cpu().numpy()
        finally:
            _step.reset(step)
        return np.empty((0, 0), np.float32)


def _attention(
    layer: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    if kwargs.get("s_aux") is not None:
        raise BackendError("Attention sinks are not supported here. Use backend='vllm'.")
    rows = _step.get()
    sizes = [len(tokens) for _, tokens in rows]
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    parts = zip(rows, query.split(sizes, 2), torch.cat([key, value]).split(sizes, 2), strict=True)
    outputs = [
        _attend(queries, cache.extend(layer, new), scale, sliding_window, softcap)
        for (cache, _), queries, new in parts
    ]
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def _attend(
    query: torch.Tensor, kv: torch.Tensor, scale: float, window: int | None, softcap: float | None
) -> torch.Tensor:
    """Causal attention of a sequence's last tokens over all of it."""
    _, heads, new, width = query.shape
    _, kv_heads, total, _ = kv.shape
    # Heads that share keys are stacked as extra queries, so that the keys are read only once.
    query = query.reshape(1, kv_heads, -1, width)
    mask = None
    if new > 1 or (window is not None and total > window):
        mask = torch.ones(new, total, dtype=torch.bool, device=query.device).tril(total - new)
        if window is not None:
            mask = mask.triu(total - new - window + 1)
        mask = mask.repeat(heads // kv_heads, 1)
    if softcap is None:
        output = torch.nn.functional.scaled_dot_product_attention(
            query, kv[:1], kv[1:], attn_mask=mask, scale=scale
        )
    else:
        weights = (query @ kv[:1].mT * (scale / softcap)).tanh() * softcap
        if mask is not None:
            weights = weights.masked_fill(~mask, -torch.inf)
        output = weights.softmax(dim=-1, dtype=torch.float32).to(kv.dtype) @ kv[1:]
    return output.reshape(1, heads, new, width)


AttentionInterface.register(ATTENTION, _attention)
