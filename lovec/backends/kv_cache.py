"""Attention over a row of unrelated sequences, each with a KV cache of its own.

A step's new tokens are laid end to end, so that no work goes into padding, a sequence can join or
leave at any step, and one can go back a few tokens without the others.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from transformers import AttentionInterface

from lovec.errors import BackendError
from lovec.text.candidates import Tokens, shared_length

ATTENTION = "lovec_packed"

_BLOCK = 128


class KVCache:
    """The keys and values of one sequence, valid for `tokens`."""

    def __init__(self) -> None:
        self.tokens: Tokens = ()
        self._layers: dict[torch.nn.Module, torch.Tensor] = {}  # (2, heads, capacity, width)

    def keep(self, tokens: Tokens, donors: Sequence["KVCache"] = ()) -> None:
        """Hold the longest start of `tokens` that this cache or a donor has."""
        length = shared_length(self.tokens, tokens)
        for donor in donors:
            if (shared := shared_length(donor.tokens, tokens)) > length:
                length = shared
                self._layers = {m: kv[:, :, :length].clone() for m, kv in donor._layers.items()}
        self.tokens = tokens[:length]

    def extend(self, layer: torch.nn.Module, new: torch.Tensor) -> torch.Tensor:
        """Store a layer's entries for the tokens after `tokens`, and return all up to there."""
        start = len(self.tokens)
        end = start + new.shape[2]
        stored = self._layers.get(layer)
        if stored is None or stored.shape[2] < end:
            grown = new.new_empty(*new.shape[:2], end + _BLOCK, new.shape[3])
            if stored is not None:
                grown[:, :, :start] = stored[:, :, :start]
            stored = self._layers[layer] = grown
        stored[:, :, start:end] = new
        return stored[:, :, :end]


_step: ContextVar[Sequence[tuple[KVCache, Tokens]]] = ContextVar("step")


def forward(model: Any, rows: Sequence[tuple[KVCache, Tokens]], keep: list[int]) -> torch.Tensor:
    """Append tokens to each cache in one pass. Return the logits at `keep`, counted across rows."""
    ids = [token for _, tokens in rows for token in tokens]
    positions = [len(cache.tokens) + i for cache, tokens in rows for i in range(len(tokens))]
    step = _step.set(rows)
    try:
        logits: torch.Tensor = model(
            input_ids=torch.tensor([ids], device=model.device),
            position_ids=torch.tensor([positions], device=model.device),
            logits_to_keep=torch.tensor(keep or [0], device=model.device),
            use_cache=False,
        ).logits[0]
    finally:
        _step.reset(step)
    for cache, tokens in rows:
        cache.tokens += tokens
    return logits[: len(keep)]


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
