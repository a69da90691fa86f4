"""Supervised fine-tuning of a LoRA adapter on rated answers."""

from functools import partial

from datasets import Dataset
from transformers import Trainer
from trl import SFTTrainer

from lovec.training.fixed_text import FixedTextTrainer
from lovec.training.losses import supervised_loss
from lovec.training.pairs import make_pairs
from lovec.training.sft_config import ScoreSFTConfig
from lovec.training.sft_probe import probe_trainer
from lovec.training.starting_model import StartingModel


def sft_trainer(config: ScoreSFTConfig, start: StartingModel) -> Trainer:
    """Return the trainer of `config.method`."""
    rows = start.usable(config.training_rows())
    if config.method == "probe":
        return probe_trainer(config, start, rows)
    if config.method == "scores":
        loss = partial(supervised_loss, squared_error_weight=config.squared_error_weight)
        model = start.add_adapter(start.load_base(), config.lora_from_depth)
        return FixedTextTrainer(model, config, start.prompter, rows, loss)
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
