"""Attention over a row of unrelated sequences, each with a KV cache of its own.

A step's new tokens are laid end to end, so that no work goes into padding, a sequence can join or
leave at any step, and one can go back a few tokens without the others.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from lovec.backends.local.kv_cache import Row, kept_places, positions
from lovec.backends.local.scheduler import Engine
from lovec.backends.local.stock import input_row, rotary_limits, run_model

ATTENTION = "lovec_packed"

EXACT_FAMILIES = frozenset(
    {
        *("cohere", "cohere2", "gemma", "gemma2", "gemma3", "gemma3_text", "glm", "glm4", "gpt2"),
        *("gpt_neox", "granite", "granitemoe", "llama", "ministral", "mistral", "mixtral", "olmo"),
        *("olmo2", "olmo3", "olmoe", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"),
        *("stablelm", "starcoder2"),
    }
)
"""Those whose tokens meet only in plain attention, which is told of any window. Each is tested."""

_rows: ContextVar[Sequence[Row]] = ContextVar("rows")
"""Those of the pass under way. Not every family hands further arguments on to its attention."""


def is_exact(model: Any) -> bool:
    """Whether packing is known to give what the model's own code gives."""
    config = model.config.get_text_config()
    return (
        model.config.model_type in EXACT_FAMILIES
        and config.model_type in EXACT_FAMILIES
        and type(model.config).__module__.startswith("transformers.models.")
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
        and not rotary_limits(config)
    )


class PackedEngine(Engine):
    """Runs a transformers model whose attention is set to `ATTENTION`."""

    def __init__(self, model: Any, layers: Sequence[int] = ()) -> None:
        self.model, self.layers = model, tuple(layers)
        is_slow = model.device.type in ("cpu", "meta") and model.dtype == torch.float32
        self.pass_size = 128 if is_slow else 1024

    @torch.inference_mode()
    def forward(self, rows: Sequence[Row]) -> np.ndarray:
        _rows.set(rows)
        keep = kept_places(rows)  # As a tensor, it would be on the first of several GPUs.
        places = input_row(self.model, positions(rows))
        inputs = {"position_ids": places, "logits_to_keep": keep or [0], "use_cache": False}
        logits = run_model(self.model, rows, self.layers, **inputs).logits[0, : len(keep)]
        return np.asarray(logits.float().log_softmax(dim=-1).cpu())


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
    rows = _rows.get()
    sizes = [row.end - row.start for row in rows]
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    parts = zip(rows, query.split(sizes, 2), torch.cat([key, value]).split(sizes, 2), strict=True)
    outputs = [
        _attend(queries, row.cache.write(layer, row.start, new), scale, sliding_window, softcap)
        for row, queries, new in parts
    ]
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def _attend(
    query: torch.Tensor, kv: torch.Tensor, scale: float, window: int | None, softcap: float | None
) -> torch.Tensor:
    """Causal attention of a sequence's last tokens over all of it."""
    _, heads, new, width = query.shape
    if window is not None:
        kv = kv[:, :, -(window + new - 1) :]
    _, kv_heads, total, _ = kv.shape
    # Heads that share keys are stacked as extra queries, so that the keys are read only once.
    query = query.reshape(1, kv_heads, -1, width)
    mask = _mask(new, total, window, heads // kv_heads, kv.dtype, kv.device) if new > 1 else None
    if softcap is None:
        output = torch.nn.functional.scaled_dot_product_attention(
            query, kv[:1], kv[1:], attn_mask=mask, scale=scale
        )
    else:
        weights = (query @ kv[:1].mT * (scale / softcap)).tanh() * softcap
        weights += 0 if mask is None else mask
        output = weights.softmax(dim=-1, dtype=torch.float32).to(kv.dtype) @ kv[1:]
    return output.reshape(1, heads, new, width)


@lru_cache(maxsize=2)  # A long sequence's layers all ask for the same one or two.
def _mask(
    new: int, total: int, window: int | None, copies: int, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    hidden = torch.full((copies, new, total), -torch.inf, dtype=dtype, device=device)
    mask = hidden.triu(total - new + 1)
    if window is not None:
        mask += hidden.tril(total - new - window)
    return mask.flatten(0, 1)


AttentionInterface.register(ATTENTION, _attention)
