"""Supervised fine-tuning of a LoRA adapter on rated answers."""

from dataclasses import dataclass
from pathlib import Path

from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

from lovec.training.config import RunConfig
from lovec.training.pairs import make_pairs
from lovec.training.run import Run
from lovec.training.sft_probe import probe_trainer
from lovec.training.start import Start
from lovec.types.rated import RatedAnswer, read_rated

_SHARES = ("lora_from_depth", "paper_from_depth", "probe_share", "prose_share", "rated_share")


@dataclass
class ScoreSFTConfig(RunConfig, SFTConfig):
    """TRL's `SFTConfig` with what `train_sft` adds. docs/training.md explains each field."""

    IDENTITY = (*RunConfig.IDENTITY, "instruction", "lora_from_depth", "varied_prompts")

    model: str | None = "HuggingFaceTB/SmolLM2-360M-Instruct"
    method: str = "probe"
    instruction: str = ""
    lora_from_depth: float = 0.5
    paper_from_depth: float = 0.0
    probe_share: float = 0.5
    squared_error_weight: float = 10.0
    text_weight: float = 3.0
    layout_weight: float = 1.0
    prose_share: float = 0.33
    rated_share: float = 1.0
    varied_prompts: str | None = None
    varied_tokens: int = 256

    remove_unused_columns: bool = False

    def __post_init__(self) -> None:
        self.check_choice("method", ("probe", "paper"))
        for name in _SHARES:
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {getattr(self, name)}.")
        if self.method == "probe" and (self.lora_rank < 2 or "v_proj" not in self.lora_modules):
            raise InputError("Two ranks of v_proj start as probes: see lora_rank and lora_modules.")
        if not self.layout_weight > 0:
            raise InputError(f"layout_weight must be above 0, not {self.layout_weight}.")
        if self.varied_prompts and (self.method != "probe" or self.varied_tokens < 1):
            raise InputError("varied_prompts needs method: probe, and varied_tokens of 1 or more.")
        self.dataset_kwargs = {"skip_prepare_dataset": True}
        super().__post_init__()


def train_sft(config: ScoreSFTConfig) -> Path:
    """Train an adapter on the `train` split of `config.data`; return the folder that holds it."""
    run, rows = Run(config, f"SFT ({config.method})"), read_rated(config.files, "train")
    start = Start(config, instruction=config.instruction)
    if start.checkpoint.adapter is not None and config.method == "paper":
        raise InputError(f"method: paper starts from a full model; {config.model} is an adapter.")
    rows = start.usable(rows, config.max_length)
    if config.method == "paper":
        trainer = _plain_trainer(config, start, rows)
    else:
        trainer = probe_trainer(config, start, rows, run)
    return run.train(trainer, start.prompter.settings, trained_on=f"{len(rows)} rated answers")


def _plain_trainer(config: ScoreSFTConfig, start: Start, rows: list[RatedAnswer]) -> SFTTrainer:
    """The paper's SFT: cross-entropy on the answers, tagged with their ratings."""
    examples = [
        {
            "input_ids": pair["prompt_ids"] + pair["chosen_ids"],
            "labels": [-100] * len(pair["prompt_ids"]) + pair["chosen_ids"],
        }
        for pair in make_pairs(rows, start.prompter, config.seed)
    ]
    return SFTTrainer(
        model=start.add_lora(start.load_base(), config.paper_from_depth),
        args=config,
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(examples),
    )
