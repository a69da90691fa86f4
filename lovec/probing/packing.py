"""Many token sequences in one forward pass, with no padding and shared prefixes read once."""

from collections.abc import Iterable, Sequence

import torch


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

    def inputs(self, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        """Keyword arguments for a causal language model whose weights are of type `dtype`."""
        visible = torch.eye(len(self._places), dtype=torch.bool)
        for (parent, _), place in self._places.items():
            if parent >= 0:
                visible[place] |= visible[parent]
        mask = torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)
        return {
            "input_ids": torch.tensor([[token for _, token in self._places]]),
            "position_ids": visible.sum(dim=1)[None] - 1,
            "attention_mask": mask[None, None],
        }
