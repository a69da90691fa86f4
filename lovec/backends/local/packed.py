"""Attention over a row of unrelated sequences, each with a KV cache of its own.

A step's new tokens are laid end to end, so that no work goes into padding, a sequence can join or
leave at any step, and one can go back a few tokens without the others.
"""

from collections.abc import Sequence
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from lovec.backends.local.kv_cache import Row, Span, split_by_depth, store_states, stored_states
from lovec.backends.local.stock import input_device, rotary_limits
from lovec.backends.local.watching import starting_at, watching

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

_spans: ContextVar[Sequence[Span]] = ContextVar("spans")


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


class PackedEngine:
    """Runs a transformers model whose attention is set to `ATTENTION`."""

    max_rows = 1024

    def __init__(self, model: Any, layers: Sequence[int] = ()) -> None:
        self.model, self.layers, self._top = model, tuple(layers), max(layers, default=0)
        is_slow = input_device(model).type == "cpu" and model.dtype == torch.float32
        self.pass_size = 128 if is_slow else 1024
        self.stops_early = 0 < self._top < model.config.get_text_config().num_hidden_layers

    @torch.inference_mode()
    def forward(self, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
        tokens, lower, upper = split_by_depth(rows)
        logits, in_one_go = torch.empty(0, 1), lower == upper
        if lower:
            with watching(self.model, self.layers, stop=not in_one_go) as states:
                logits = self._run(tokens, lower, keep if in_one_go else [])
            for layer, (found,) in states.items():
                store_states(lower, layer, found.numpy())
        if upper and not in_one_go:
            stream = torch.from_numpy(stored_states(upper, self._top))
            with starting_at(self.model, self._top, stream):
                logits = self._run([0] * len(stream), upper, keep)
        return np.asarray(logits[: len(keep)].float().log_softmax(dim=-1).cpu())

    def _run(self, tokens: list[int], spans: list[Span], keep: list[int]) -> torch.Tensor:
        positions = [place for _, start, end in spans for place in range(start, end)]
        (context := copy_context()).run(_spans.set, spans)
        logits: torch.Tensor = context.run(
            self.model,
            input_ids=torch.tensor([tokens], device=input_device(self.model)),
            position_ids=torch.tensor([positions], device=input_device(self.model)),
            logits_to_keep=keep or [0],  # A tensor would be on the first of several GPUs.
            use_cache=False,
        ).logits[0]
        return logits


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
    spans = _spans.get()
    sizes = [end - start for _, start, end in spans]
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    parts = zip(spans, query.split(sizes, 2), torch.cat([key, value]).split(sizes, 2), strict=True)
    outputs = [
        _attend(queries, cache.write(layer, start, new), scale, sliding_window, softcap)
        for (cache, start, _), queries, new in parts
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
    mask = None
    if new > 1:
        mask = _mask(new, total, window, heads // kv_heads, query.dtype, query.device)
    if softcap is None:
        output = torch.nn.functional.scaled_dot_product_attention(
            query, kv[:1], kv[1:], attn_mask=mask, scale=scale
        )
    else:
        weights = (query @ kv[:1].mT * (scale / softcap)).tanh() * softcap
        if mask is not None:
            weights = weights + mask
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
