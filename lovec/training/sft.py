"""Supervised fine-tuning of a LoRA adapter on rated answers."""

from functools import partial
from pathlib import Path
from typing import Any

from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    from datasets import Dataset
    from trl import SFTTrainer

from lovec.training.fixed_text import FixedTextTrainer
from lovec.training.losses import supervised_loss
from lovec.training.pairs import make_pairs
from lovec.training.run import Run
from lovec.training.sft_config import ScoreSFTConfig
from lovec.training.sft_probe import probe_trainer
from lovec.training.starting_model import StartingModel
from lovec.types.rated import RatedAnswer


def train_sft(config: ScoreSFTConfig) -> Path:
    """Train an adapter on the `train` split of `config.data`; return the folder that holds it."""
    run, rows = Run(config, f"SFT ({config.method})"), config.training_rows()
    start = StartingModel(config, instruction=config.instruction)
    if start.checkpoint.adapter is not None and config.method == "paper":
        raise InputError(f"method: paper starts from a full model; {config.model} is an adapter.")
    rows = start.usable(rows, config.max_length)
    if config.method == "paper":
        trainer: Any = _plain_trainer(config, start, rows)
    elif config.method == "scores":
        loss = partial(supervised_loss, squared_error_weight=config.squared_error_weight)
        model = start.add_adapter(start.load_base(), config.lora_from_depth)
        trainer = FixedTextTrainer(model, config, start.prompter, rows, loss)
    else:
        trainer = probe_trainer(config, start, rows, run)
    return run.train(trainer, start.prompter.settings, trained_on=f"{len(rows)} rated answers")


def _plain_trainer(
    config: ScoreSFTConfig, start: StartingModel, rows: list[RatedAnswer]
) -> SFTTrainer:
    """The paper's SFT: cross-entropy on the answers, tagged with their ratings."""
    examples = [
        {
            "input_ids": pair["prompt_ids"] + pair["chosen_ids"],
            "labels": [-100] * len(pair["prompt_ids"]) + pair["chosen_ids"],
        }
        for pair in make_pairs(rows, start.prompter, config.seed)
    ]
    return SFTTrainer(
        model=start.add_adapter(start.load_base(), config.paper_from_depth),
        args=config,
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(examples),
    )
