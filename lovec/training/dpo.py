"""Direct preference optimisation on the paper's pairs. The reference is the starting adapter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    from trl import DPOConfig, DPOTrainer
    from trl.trainer.utils import use_adapter

from lovec.training.pair_reader import PairReader
from lovec.training.preference import PairsConfig, train_on_pairs

_PLAIN_LOSS = {
    "loss_type": ["sigmoid"],
    "loss_weights": None,
    "f_divergence_type": "reverse_kl",
    "ld_alpha": None,
    "use_weighting": False,
    "precompute_ref_log_probs": False,
}


@dataclass
class ScoreDPOConfig(PairsConfig, DPOConfig):
    """TRL's `DPOConfig` with lovec's fields."""

    def __post_init__(self) -> None:
        super().__post_init__()
        changed = [name for name, plain in _PLAIN_LOSS.items() if getattr(self, name) != plain]
        if self.frozen_states and changed:
            raise InputError(f"frozen_states is for plain DPO: leave out {', '.join(changed)}.")


class ScoreDPOTrainer(DPOTrainer):
    """A `DPOTrainer` for pairs that are tokens already. TRL would end every text with EOS."""

    reader: PairReader | None = None

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        return dataset

    def _compute_loss(self, model: Any, inputs: Any, return_outputs: bool) -> Any:
        if self.reader is None:
            return super()._compute_loss(model, inputs, return_outputs)  # type: ignore[no-untyped-call]
        pairs = inputs["input_ids"], inputs["completion_mask"].bool()
        policy = self.accelerator.unwrap_model(model)
        with torch.no_grad(), use_adapter(policy, "ref" if "ref" in policy.peft_config else None):
            was_chosen, was_rejected = self.reader.logprobs(policy, *pairs)
        chosen, rejected = self.reader.logprobs(model, *pairs)
        margins = self.beta * (chosen - was_chosen - rejected + was_rejected)
        logged = self.accelerator.gather(margins.detach()).mean().item()
        self._metrics["train"]["rewards/margins"].append(logged)
        return -torch.nn.functional.logsigmoid(margins).mean()


def train_dpo(config: ScoreDPOConfig) -> Path:
    """Train on the `train` split of `config.data`; return the folder that holds the adapter."""
    return train_on_pairs(config, ScoreDPOTrainer, "DPO")
