"""Many token sequences in one forward pass, with no padding and shared prefixes read once."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from lovec.errors import InputError

_FULL, _SLIDING = "full_attention", "sliding_attention"


class PrefixTree:
    """Sequences merged into one row, in which a token attends only to its own prefix."""

    def __init__(self) -> None:
        self._places: dict[tuple[int, int], int] = {}  # (parent's place, token) -> place

    def add(self, tokens: Sequence[int], after: int = -1) -> list[int]:
        """Add tokens as a continuation of the place `after`; return their places in the row."""
        places = []
        for token in tokens:
            after = self._places.setdefault((after, token), len(self._places))
            places.append(after)
        return places

    def add_forks(self, forks: Iterable[Sequence[int]], after: int) -> list[int]:
        """Add several continuations of one place; return where each ends."""
        return [[after, *self.add(fork, after)][-1] for fork in forks]

    def inputs_for(self, model: Any) -> dict[str, Any]:
        """Return the keyword arguments with which a causal language model reads the row."""
        dtype, device, windows = model.dtype, model.device, attention_windows(model)
        visible = torch.eye(len(self._places), dtype=torch.bool)
        for (parent, _), place in self._places.items():
            if parent >= 0:
                visible[place] |= visible[parent]
        visible = visible.to(device)
        positions = visible.sum(dim=1) - 1

        def mask(window: int | None) -> torch.Tensor:
            seen = visible & (positions[:, None] - positions < window) if window else visible
            zeros = torch.zeros_like(seen, dtype=dtype)
            return zeros.masked_fill(~seen, torch.finfo(dtype).min)[None, None]

        masks = {kind: mask(window) for kind, window in windows.items()}
        return {
            "input_ids": torch.tensor([[token for _, token in self._places]], device=device),
            "position_ids": positions[None],
            "attention_mask": masks if len(masks) > 1 else masks.popitem()[1],
        }


def attention_windows(model: Any) -> dict[str, int | None]:
    """Return how many tokens each kind of layer sees, or None for all.

    Raises:
        InputError: A layer takes no attention mask, and so would mix the sequences of a row.
    """
    config = model.config.get_text_config()
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None)
    if others := sorted(set(kinds or ()) - {_FULL, _SLIDING}):
        raise InputError(
            f"{model.name_or_path} has layers of the kind {', '.join(others)}, which can't read "
            "several answers in one row. Use method: paper, pairs: answers or mode: free-form."
        )
    return {kind: window if kind == _SLIDING else None for kind in kinds or [_SLIDING]}
