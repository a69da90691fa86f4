"""DPO and ORPO, on pairs of scores or, through TRL, on the paper's pairs of whole answers."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer
    from trl.experimental.orpo import ORPOConfig, ORPOTrainer

from lovec.training.config import RunConfig
from lovec.training.fixed_text import FixedTextTrainer
from lovec.training.losses import dpo_loss, orpo_loss
from lovec.training.pairs import make_pairs
from lovec.training.run import Run
from lovec.training.starting_model import StartingModel

_NO_LOSS = -100
_PLAIN_DPO = {
    "loss_type": ["sigmoid"],
    "loss_weights": None,
    "f_divergence_type": "reverse_kl",
    "ld_alpha": None,
    "use_weighting": False,
    "precompute_ref_log_probs": False,
}


@dataclass
class PairsConfig(RunConfig):
    """The field that lovec adds for both methods. docs/training.md explains it."""

    pairs: str = "answers"
    text_weight: float = 1.0

    def __post_init__(self) -> None:
        self.check_choice("pairs", ("scores", "answers"))
        super().__post_init__()


@dataclass
class ScoreDPOConfig(PairsConfig, DPOConfig):
    """TRL's `DPOConfig` with lovec's fields."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.beta > 0:
            raise InputError(f"beta must be above 0, not {self.beta}.")
        if any(getattr(self, name) != plain for name, plain in _PLAIN_DPO.items()):
            self.pairs = "answers"  # Only TRL's trainer has these variants.


@dataclass
class ScoreORPOConfig(PairsConfig, ORPOConfig):
    """TRL's `ORPOConfig` with lovec's fields."""

    remove_unused_columns: bool = False


class AnswerDPOTrainer(DPOTrainer):
    """A `DPOTrainer` for pairs that are tokens already. TRL would end every text with EOS."""

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return dataset


class AnswerORPOTrainer(ORPOTrainer):
    """An `ORPOTrainer` for pairs that are tokens already, with no loss on the prompt."""

    def tokenize_row(self, feature: Any, model: Any = None) -> dict[str, list[int]]:
        prompt, row = feature["prompt_ids"], {}
        for side in ("chosen", "rejected"):
            answer = feature[f"{side}_ids"]
            row[f"{side}_input_ids"] = prompt + answer
            row[f"{side}_attention_mask"] = [1] * len(prompt + answer)
            row[f"{side}_labels"] = [_NO_LOSS] * len(prompt) + answer
        return row

    def concatenated_forward(self, model: Any, batch: Any) -> Any:
        outputs: Any = super().concatenated_forward(model, batch)
        chosen, rejected, chosen_logits, rejected_logits, _nll_with_prompt, *rest = outputs
        return chosen, rejected, chosen_logits, rejected_logits, -chosen.mean(), *rest


def train_on_pairs(config: ScoreDPOConfig | ScoreORPOConfig) -> Path:
    """Run DPO or ORPO on the `train` split of `config.data`; return the adapter's folder."""
    is_dpo = isinstance(config, ScoreDPOConfig)
    method = ("DPO" if is_dpo else "ORPO") + (" on scores" if config.pairs == "scores" else "")
    run, rows = Run(config, method), config.training_rows()
    start = StartingModel(config)
    rows = start.usable(rows, config.max_length)
    if config.pairs == "scores":
        loss = partial(dpo_loss if is_dpo else orpo_loss, beta=config.beta)
        trainer: Any = FixedTextTrainer(
            start.load_policy(), config, start.prompter, rows, loss, reference=is_dpo
        )
    else:
        trainer = (AnswerDPOTrainer if is_dpo else AnswerORPOTrainer)(
            model=start.load_policy(),
            args=config,  # type: ignore[arg-type]
            processing_class=start.tokenizer,
            train_dataset=Dataset.from_list(make_pairs(rows, start.prompter, config.seed)),
        )
    return run.train(trainer, start.prompter.settings, trained_on=f"{len(rows)} rated answers")
