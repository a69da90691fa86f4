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

from lovec.backends.local.kv_cache import KVCache, Row, store_states
from lovec.backends.local.watching import watching
from lovec.text.candidates import Tokens, shared_length

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")

_BETWEEN_COPIES = 16
"""Also about as far as a session goes back, after weighing a score or reading a cue."""

_COST_OF_A_STEP = 8
"""A token that goes through the model alone costs about this many in a long pass."""


def input_device(model: Any) -> torch.device:
    """Where tokens go. An offloaded model has no device, and fetches them from the CPU."""
    return torch.device("cpu" if model.device.type == "meta" else model.device)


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


class StockEngine:
    """Runs a transformers model as its own `generate` would."""

    stops_early, pass_size, max_rows = False, 768, 1024

    def __init__(self, model: Any, layers: Sequence[int] = ()) -> None:
        self.model, self.layers = model, tuple(layers)
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._accepted = inspect.signature(inner.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepted), None)
        # RoBERTa's kin number their tokens from an offset of their own. Others need to be told.
        self._counts_positions = any(
            hasattr(module, "create_position_ids_from_input_ids") for module in model.modules()
        )
        self._limits = rotary_limits(model.config.get_text_config(decoder=True))
        self._pasts: WeakKeyDictionary[KVCache, list[_Past]] = WeakKeyDictionary()
        if not self._cache_works():
            self._cache_name = None  # Every step then reads the whole sequence: slow, but right.

    @torch.inference_mode()
    def _cache_works(self) -> bool:
        past = _Past()
        try:
            for length in (3, 4):
                self._extend(past, (0,) * length, 1)
        except (IndexError, RuntimeError, ValueError, AssertionError):
            return False
        return True

    @torch.inference_mode()
    def forward(self, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
        found, end = [], 0
        for cache, new in rows:
            start, end = end, end + len(new)
            count = sum(start <= place < end for place in keep)  # They are a row's last.
            if count or self.layers:  # Otherwise the pass that needs these tokens reads them.
                with watching(self.model, self.layers) as states:
                    logits = self._read(cache, cache.tokens + new, count)
                for layer, passes in states.items():
                    span = cache, cache.done, cache.done + len(new)
                    store_states([span], layer, torch.cat(passes)[-len(new) :].numpy())
                found += logits[-count:] if count else []
        if not found:
            return np.empty((0, 0), np.float32)
        return torch.stack(found).float().log_softmax(dim=-1).cpu().numpy()

    def _read(self, owner: KVCache, tokens: Tokens, count: int) -> list[torch.Tensor]:
        """At least the last `count` tokens' logits."""
        # They are taken out, so that a pass that fails leaves no cache half written.
        past, copies = self._resume(self._pasts.pop(owner, []), owner.tokens, len(tokens))
        logits: list[torch.Tensor] = []
        while (known := len(past.tokens)) < len(tokens):
            due = not copies or known - len(copies[-1].tokens) >= _BETWEEN_COPIES
            if due and past.cache is not None and not past.has_only(DynamicLayer):
                copies = [*copies[-1:], deepcopy(past)]
            # A recurrent layer is sure to be right only for one token at a time, after the first.
            at_once = not known or past.has_only(DynamicLayer, DynamicSlidingWindowLayer)
            logits += self._extend(past, tokens[: None if at_once else known + 1], count)
        if past.cache is not None:
            self._pasts[owner] = [*copies, past]
        return logits

    def _resume(self, pasts: list[_Past], known: Tokens, length: int) -> tuple[_Past, list[_Past]]:
        """The past to go on from, which is a start of `known`, and the copies before it."""
        if pasts and (latest := pasts[-1]).has_only(DynamicLayer):
            if not self._same_positions(len(latest.tokens), length):
                return _Past(), []
            if (shared := shared_length(latest.tokens, known)) < len(latest.tokens):
                latest.cache.crop(shared - len(latest.tokens))
                latest.tokens = known[:shared]
            return latest if shared else _Past(), []
        valid = [
            past
            for past in pasts
            if known[: len(past.tokens)] == past.tokens
            and self._same_positions(len(past.tokens), length)
        ]
        if not valid:
            return _Past(), []
        *copies, past = valid
        stepwise = not past.has_only(DynamicLayer, DynamicSlidingWindowLayer)
        if stepwise and (length - len(past.tokens)) * _COST_OF_A_STEP > length:
            return _Past(), []
        return past, copies

    def _same_positions(self, first: int, second: int) -> bool:
        return all((first > limit) == (second > limit) for limit in self._limits)

    def _extend(self, past: _Past, tokens: Tokens, count: int) -> torch.Tensor:
        device, known = input_device(self.model), 0 if past.cache is None else len(past.tokens)
        offered: dict[str, Any] = {
            "logits_to_keep": max(1, count),
            "use_cache": self._cache_name is not None,
        }
        if known and not self._counts_positions:
            offered["position_ids"] = torch.arange(known, len(tokens), device=device)[None]
        inputs = {name: value for name, value in offered.items() if name in self._accepted}
        if self._cache_name and known:
            inputs[self._cache_name] = past.cache
        output = self.model(input_ids=torch.tensor([tokens[known:]], device=device), **inputs)
        caches = (output[name] for name in _CACHE_NAMES if name in output and self._cache_name)
        past.tokens, past.cache = tokens, next(caches, None)
        logits: torch.Tensor = output.logits[0, -max(1, count) :]
        return logits
