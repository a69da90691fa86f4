"""Any causal model, one sequence at a time, through its own attention and its own cache.

Few such caches can go back, so copies are set aside now and then, and reading resumes from one.
"""

import inspect
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from lovec.backends.local.kv_cache import KVCache, Row, new_tokens, positions, store_states
from lovec.backends.local.scheduler import Engine
from lovec.backends.local.watching import watching
from lovec.text.candidates import Tokens, shared_length

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")

_ATTENTION = (DynamicLayer, DynamicSlidingWindowLayer)
"""The layers that take many new tokens at once. A recurrent one is sure to be right for one."""

_BETWEEN_COPIES = 16
"""Also about as far as a session goes back, after weighing a score or reading a cue."""

_COST_OF_A_STEP = 8
"""A token that goes through the model alone costs about this many in a long pass."""


def input_row(model: Any, values: list[int]) -> torch.Tensor:
    """Return numbers as a batch of one, where the model takes them. If offloaded, on the CPU."""
    return torch.tensor([values], device="cpu" if model.device.type == "meta" else model.device)


def run_model(model: Any, rows: Sequence[Row], layers: Sequence[int], **inputs: Any) -> Any:
    """Pass the rows' tokens and `inputs` through a model, and store the states of `layers`."""
    with watching(model, layers) as states:
        output = model(input_ids=input_row(model, new_tokens(rows)), **inputs)
    if layers:
        store_states(rows, torch.stack([states[layer] for layer in layers]).numpy())
    return output


def rotary_limits(config: Any) -> list[int]:
    """The lengths past which every token's position is encoded anew (LongRoPE, dynamic NTK)."""
    rope = getattr(config, "rope_parameters", None) or {}
    return [
        kind["original_max_position_embeddings"]
        if kind["rope_type"] == "longrope"
        else config.max_position_embeddings
        for kind in (rope, *rope.values())
        if isinstance(kind, dict) and kind.get("rope_type") in ("longrope", "dynamic")
    ]


@dataclass
class _Past:
    """The model's own cache after `tokens`."""

    tokens: Tokens = ()
    cache: Any = None

    def has_only(self, *kinds: type) -> bool:
        layers = self.cache.layers if type(self.cache) is DynamicCache else []
        return bool(layers) and all(type(layer) in kinds for layer in layers)


class StockEngine(Engine):
    """Runs a transformers model as its own `generate` would."""

    pass_size = 768

    def __init__(self, model: Any, layers: Sequence[int] = ()) -> None:
        self.model, self.layers = model, tuple(layers)
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._accepted = set(inspect.signature(inner.forward).parameters)
        if any(hasattr(part, "create_position_ids_from_input_ids") for part in model.modules()):
            self._accepted -= {"position_ids"}  # RoBERTa's kin count from an offset of their own.
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepted), None)
        self._limits = rotary_limits(model.config.get_text_config(decoder=True))
        self._pasts: WeakKeyDictionary[KVCache, list[_Past]] = WeakKeyDictionary()
        (trial := KVCache()).tokens = (0, 0, 0, 0)
        try:
            self._read(Row(trial, 0, 3, 1))
            self._read(Row(trial, 3, 4, 1))
        except (IndexError, RuntimeError, ValueError, AssertionError):
            self._cache_name = None  # Every step then reads the whole sequence: slow, but right.
        self._is_attention = any(p.has_only(*_ATTENTION) for p in self._pasts.get(trial, []))

    def forward(self, rows: Sequence[Row]) -> np.ndarray:
        # A recurrent model reads a prompt in one piece, so it waits for the pass that needs it.
        logits = [self._read(r) for r in rows if r.kept or self.layers or self._is_attention]
        if not logits:
            return np.empty(0)
        return torch.cat(logits).float().log_softmax(dim=-1).cpu().numpy()

    @torch.inference_mode()
    def _read(self, row: Row) -> torch.Tensor:
        """Return the logits of a row's kept tokens."""
        # They are taken out, so that a pass that fails leaves no cache half written.
        pasts = [past for past in self._pasts.pop(row.cache, []) if self._rewind(past, row)]
        *copies, past = pasts or [_Past()]
        logits = []
        while (start := len(past.tokens)) < row.end:
            is_due = not copies or start - len(copies[-1].tokens) >= _BETWEEN_COPIES
            if start and is_due and not past.has_only(DynamicLayer):
                copies = [*copies[-1:], deepcopy(past)]
            end = row.end if not start or past.has_only(*_ATTENTION) else start + 1
            logits.append(self._extend(past, row._replace(start=start, end=end)))
        self._pasts[row.cache] = [] if past.cache is None else [*copies, past]
        return torch.cat(logits)[sum(map(len, logits)) - row.kept :]

    def _rewind(self, past: _Past, row: Row) -> bool:
        """Take back what the row does not share, if that can be done. Return whether to go on."""
        if any((len(past.tokens) > limit) != (row.end > limit) for limit in self._limits):
            return False
        shared = shared_length(past.tokens, row.cache.tokens[: row.start])
        if past.has_only(DynamicLayer) and 0 < shared < len(past.tokens):
            past.cache.crop(shared - len(past.tokens))
            past.tokens = past.tokens[:shared]
        is_cheap = past.has_only(*_ATTENTION) or (row.end - shared) * _COST_OF_A_STEP <= row.end
        return shared == len(past.tokens) and is_cheap

    def _extend(self, past: _Past, row: Row) -> torch.Tensor:
        offered = {"logits_to_keep": max(1, row.kept), "use_cache": self._cache_name is not None}
        inputs: dict[Any, Any] = {name: offered[name] for name in offered.keys() & self._accepted}
        if row.start:
            inputs[self._cache_name] = past.cache
        if row.start and "position_ids" in self._accepted:
            inputs["position_ids"] = input_row(self.model, positions([row]))
        output = run_model(self.model, [row], self.layers, **inputs)
        caches = (output[name] for name in _CACHE_NAMES if name in output and self._cache_name)
        past.tokens, past.cache = row.cache.tokens[: row.end], next(caches, None)
        logits: torch.Tensor = output.logits[0]
        return logits
