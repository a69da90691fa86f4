"""Direct preference optimisation on the paper's pairs. The reference is the starting adapter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from lovec.rated import read_rated
from lovec.training.config import RunConfig
from lovec.training.pairs import make_pairs
from lovec.training.run import Run
from lovec.training.start import Start


@dataclass
class ScoreDPOConfig(RunConfig, DPOConfig):
    """TRL's `DPOConfig` with lovec's fields."""


class ScoreDPOTrainer(DPOTrainer):
    """A `DPOTrainer` for pairs that are tokens already. TRL would end every text with EOS."""

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return dataset


def train_dpo(config: ScoreDPOConfig) -> Path:
    """Train on the `train` split of `config.data`; return the folder that holds the adapter."""
    run, rows = Run(config, "DPO"), read_rated(config.data, "train")
    start = Start(config)
    pairs = make_pairs(start.usable(rows, config.max_length), start.prompter, config.seed)
    trainer = ScoreDPOTrainer(
        model=start.load_policy(),
        args=config,
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(pairs),
    )
    return run.train(trainer, start.prompter.settings, trained_on=f"{len(pairs)} rated answers")
