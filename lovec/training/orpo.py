"""Odds-ratio preference optimisation on the paper's pairs. It needs no reference model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

from lovec.rated import read_rated
from lovec.training.config import RunConfig
from lovec.training.pairs import make_pairs
from lovec.training.run import Run
from lovec.training.start import Start

_SIDES = ("chosen", "rejected")
_NO_LOSS = -100


@dataclass
class ScoreORPOConfig(RunConfig, ORPOConfig):
    """TRL's `ORPOConfig` with lovec's fields."""


class ScoreORPOTrainer(ORPOTrainer):
    """An `ORPOTrainer` for pairs that are tokens already, with no loss on the prompt."""

    def tokenize_row(self, feature: Any, model: Any = None) -> dict[str, list[int]]:
        prompt, row = feature["prompt_ids"], {}
        for side in _SIDES:
            answer = feature[f"{side}_ids"]
            row[f"{side}_input_ids"] = prompt + answer
            row[f"{side}_attention_mask"] = [1] * len(prompt + answer)
            row[f"{side}_labels"] = [_NO_LOSS] * len(prompt) + answer
        return row

    def concatenated_forward(self, model: Any, batch: Any) -> Any:
        chosen, rejected, *logits_and_rest = super().concatenated_forward(model, batch)
        logits_and_rest[2] = -chosen.mean()  # TRL's likelihood term includes the prompt.
        return chosen, rejected, *logits_and_rest


def train_orpo(config: ScoreORPOConfig) -> Path:
    """Train on the `train` split of `config.data`; return the folder that holds the adapter."""
    run, rows = Run(config, "ORPO"), read_rated(config.data, "train")
    start = Start(config)
    pairs = make_pairs(start.usable(rows, config.max_length), start.prompter, config.seed)
    trainer = ScoreORPOTrainer(
        model=start.load_policy(),
        args=config,
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(pairs),
    )
    return run.train(trainer, start.prompter.settings, trained_on=f"{len(pairs)} rated answers")
