"""Odds-ratio preference optimisation on the paper's pairs. It needs no reference model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lovec.errors import needs_extra

with needs_extra("train"):
    from trl.experimental.orpo import ORPOConfig, ORPOTrainer

from lovec.training.pair_reader import PairReader
from lovec.training.preference import PairsConfig, train_on_pairs

_SIDES = ("chosen", "rejected")
_NO_LOSS = -100


@dataclass
class ScoreORPOConfig(PairsConfig, ORPOConfig):
    """TRL's `ORPOConfig` with lovec's fields."""

    remove_unused_columns: bool = False


class ScoreORPOTrainer(ORPOTrainer):
    """An `ORPOTrainer` for pairs that are tokens already, with no loss on the prompt."""

    reader: PairReader | None = None

    def tokenize_row(self, feature: Any, model: Any = None) -> dict[str, list[int]]:
        prompt, row = feature["prompt_ids"], {}
        for side in _SIDES:
            answer = feature[f"{side}_ids"]
            row[f"{side}_input_ids"] = prompt + answer
            row[f"{side}_attention_mask"] = [1] * len(prompt + answer)
            row[f"{side}_labels"] = [_NO_LOSS] * len(prompt) + answer
        return row

    def concatenated_forward(self, model: Any, batch: Any) -> Any:
        if self.reader is not None:
            return self._read(self.reader, model, batch)
        outputs: Any = super().concatenated_forward(model, batch)
        chosen, rejected, chosen_logits, rejected_logits, _nll_with_prompt, *rest = outputs
        return chosen, rejected, chosen_logits, rejected_logits, -chosen.mean(), *rest

    def _read(self, reader: PairReader, model: Any, batch: Any) -> Any:
        """As `concatenated_forward`. In place of logits, which TRL only logs, are the results."""
        rows: Any = self.concatenated_inputs(batch, device=self.accelerator.device)
        answers = rows["concatenated_labels"] != _NO_LOSS
        sums = reader.logprobs(model, rows["concatenated_input_ids"], answers)
        chosen, rejected = (s / n for s, n in zip(sums, answers.sum(dim=1).chunk(2), strict=True))
        return chosen, rejected, chosen, rejected, -chosen.mean()


def train_orpo(config: ScoreORPOConfig) -> Path:
    """Train on the `train` split of `config.data`; return the folder that holds the adapter."""
    return train_on_pairs(config, ScoreORPOTrainer, "ORPO")
