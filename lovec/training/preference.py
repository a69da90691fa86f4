"""DPO and ORPO, on pairs of scores or, through TRL, on the paper's pairs of whole answers."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from datasets import Dataset
from pydantic import PositiveFloat
from trl import DPOConfig, DPOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

from lovec.training.config import RunConfig
from lovec.training.fixed_text import FixedTextTrainer
from lovec.training.losses import dpo_loss, orpo_loss
from lovec.training.pairs import make_pairs
from lovec.training.starting_model import StartingModel


@dataclass
class PairsConfig(RunConfig):
    """The fields that lovec adds for both methods, which docs/training.md explains."""

    pairs: Literal["answers", "scores"] = "answers"
    text_weight: float = 1.0

    @property
    def title(self) -> str:
        method = "DPO" if isinstance(self, DPOConfig) else "ORPO"
        return f"{method} on scores" if self.pairs == "scores" else method


@dataclass
class ScoreDPOConfig(PairsConfig, DPOConfig):
    """TRL's `DPOConfig` with lovec's fields."""

    beta: PositiveFloat = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        variants = self.loss_weights, self.ld_alpha, self.use_weighting
        if any(variants) or (self.loss_type, self.f_divergence_type) != (["sigmoid"], "reverse_kl"):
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
            row[f"{side}_labels"] = [-100] * len(prompt) + answer
        return row

    def concatenated_forward(self, model: Any, batch: Any) -> Any:
        outputs: Any = super().concatenated_forward(model, batch)
        chosen, rejected, chosen_logits, rejected_logits, _nll_with_prompt, *rest = outputs
        return chosen, rejected, chosen_logits, rejected_logits, -chosen.mean(), *rest


def preference_trainer(config: ScoreDPOConfig | ScoreORPOConfig, start: StartingModel) -> Any:
    """Return the DPO or ORPO trainer for `config.pairs`."""
    is_dpo = isinstance(config, DPOConfig)
    rows, model = start.usable(config.training_rows()), start.load_policy()
    if config.pairs == "scores":
        loss = partial(dpo_loss if is_dpo else orpo_loss, beta=config.beta)
        return FixedTextTrainer(model, config, start.prompter, rows, loss, reference=is_dpo)
    return (AnswerDPOTrainer if is_dpo else AnswerORPOTrainer)(
        model=model,
        args=config,  # type: ignore[arg-type]
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(make_pairs(rows, start.prompter, config.seed)),
    )
