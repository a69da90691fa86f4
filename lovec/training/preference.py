"""What a DPO run and an ORPO run have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset

from lovec.training.config import RunConfig
from lovec.training.pair_reader import PairReader
from lovec.training.pairs import make_pairs
from lovec.training.run import Run
from lovec.training.start import Start
from lovec.types.rated import read_rated


@dataclass
class PairsConfig(RunConfig):
    """The fields that lovec adds for both methods. docs/training.md explains them."""

    frozen_states: str | None = None


def train_on_pairs(config: Any, make_trainer: Callable[..., Any], method: str) -> Path:
    """Run a TRL trainer on the pairs of `config.data`; return the folder with the adapter."""
    run, rows = Run(config, method), read_rated(config.files, "train")
    start = Start(config)
    pairs = make_pairs(start.usable(rows, config.max_length), start.prompter, config.seed)
    trainer = make_trainer(
        model=start.load_policy(),
        args=config,
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(pairs),
    )
    if config.frozen_states:
        scope = [start.checkpoint.fingerprint(), config.bf16]
        trainer.reader = PairReader(trainer.model, config.frozen_states, scope)
    return run.train(trainer, start.prompter.settings, trained_on=f"{len(pairs)} rated answers")
