"""The vLLM model that runs only the lower blocks of an LLM, and returns their states."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from vllm.model_executor.layers.pooler.tokwise import AllPool, TokenPooler
from vllm.model_executor.models.transformers.pooling import EmbeddingMixin

from lovec.backends.local.four_bit.store import Weights


class StatesModel(EmbeddingMixin):  # type: ignore[misc]
    """Gives each token the states of its config's `lovec_layers`, side by side.

    If the config's `lovec_copy` is the folder of a 4-bit copy, the matrices get its rounded values.
    """

    default_seq_pooling_type = "LAST"  # With the default, vLLM takes it for an encoder.

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.set_aux_hidden_state_layers(tuple(self.config.lovec_layers))
        self.pooler = _LastTokens(AllPool(), _last_tokens)

    def forward(
        self, input_ids: torch.Tensor, positions: torch.Tensor, **inputs: Any
    ) -> torch.Tensor:
        return torch.cat(super().forward(input_ids, positions, **inputs)[1], dim=-1)

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> Any:
        def is_run(name: str) -> bool:
            block = re.search(r"\.(\d+)\.", name)
            return int(block[1]) < max(self.config.lovec_layers) if block else "lm_head" not in name

        def rounded(name: str, weight: torch.Tensor) -> torch.Tensor:
            if copy is None or weight.ndim < 2:
                return weight
            return torch.from_numpy(copy.rows(name.removesuffix(".weight")))

        copy = Weights(Path(folder)) if (folder := self.config.lovec_copy) else None
        return super().load_weights((n, rounded(n, weight)) for n, weight in weights if is_run(n))


class _LastTokens(TokenPooler):  # type: ignore[misc]
    def get_supported_tasks(self) -> set[str]:
        return {"token_embed"}


def _last_tokens(states: list[torch.Tensor | None], batch: Any) -> list[torch.Tensor | None]:
    """Keep the `count` last tokens of each request, so that no more leave vLLM's process."""
    return [
        None if found is None else found[-(asked.extra_kwargs or {}).get("count", 1) :].float()
        for found, asked in zip(states, batch.pooling_params, strict=True)
    ]
