"""Direct preference optimisation on the paper's pairs. The reference is the starting adapter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lovec.errors import needs_extra

with needs_extra("train"):
    from trl import DPOConfig, DPOTrainer

from lovec.training.config import RunConfig
from lovec.training.preference import train_on_pairs


@dataclass
class ScoreDPOConfig(RunConfig, DPOConfig):
    """TRL's `DPOConfig` with lovec's fields."""


class ScoreDPOTrainer(DPOTrainer):
    """A `DPOTrainer` for pairs that are tokens already. TRL would end every text with EOS."""

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return dataset


def train_dpo(config: ScoreDPOConfig) -> Path:
    """Train on the `train` split of `config.data`; return the folder that holds the adapter."""
    return train_on_pairs(config, ScoreDPOTrainer, "DPO")
