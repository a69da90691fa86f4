"""GRPO's config, and its trainer for fixed text or free-form answers."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Literal

from datasets import Dataset
from transformers import Trainer
from trl import GRPOConfig

from lovec.data.catalog import load_questions
from lovec.errors import InputError
from lovec.judges.options import JudgeOptions
from lovec.plain import load_plain
from lovec.training.config import RunConfig
from lovec.training.fixed_text import FixedTextTrainer
from lovec.training.grpo_free import FreeFormGRPOTrainer, mix_subjects
from lovec.training.losses import grpo_loss
from lovec.training.rewards import RULES
from lovec.training.starting_model import StartingModel

logger = logging.getLogger(__name__)


@dataclass
class ScoreGRPOConfig(JudgeOptions, RunConfig, GRPOConfig):
    """TRL's `GRPOConfig` with lovec's fields, which docs/training.md explains."""

    IDENTITY = (*RunConfig.IDENTITY, "dataset", "evidence", "judge", "judge_mode", "judge_evidence")

    mode: Literal["fixed", "free-form"] = "fixed"
    reward: Literal["log", "linear", "quadratic", "paper"] = "log"
    dataset: str = "questions"
    evidence: str | None = None
    max_length: int | None = 1024

    shuffle_dataset: bool | None = False  # `mix_subjects` shuffles it.
    scale_rewards: str = "none"  # Dividing by a group's spread would make a proper rule improper.

    def __post_init__(self) -> None:
        self.check_judge()
        if self.use_vllm:
            raise InputError(
                "use_vllm would add the adapter to vLLM's 16-bit weights, which round its small "
                "steps away, so the rollouts would not be the policy's. Leave it out."
            )
        super().__post_init__()
        self.title = f"{self.mode} GRPO, {self.reward} reward"
        if len(self.reward_weights or ()) not in (0, 1 if self.mode == "fixed" else 3):
            raise InputError(
                "reward_weights is for mode: free-form, and takes 3 values: confidence, "
                "informativeness and format."
            )
        if self.mode == "fixed":
            if self.per_device_train_batch_size % (self.num_generations or 1):
                raise InputError("num_generations must divide per_device_train_batch_size.")
            if (self.scale_rewards, self.temperature, self.num_iterations) != ("none", 1, 1):
                raise InputError("scale_rewards, temperature and num_iterations need free-form.")
        elif self.dataset != "rated":
            self.held_out_answers = 0  # Its files have no ratings to measure by.


def grpo_trainer(config: ScoreGRPOConfig, start: StartingModel) -> Trainer:
    """Return the trainer of `config.mode`."""
    group = config.num_generations or 1
    if config.mode == "fixed":
        rows = start.usable(config.training_rows())
        loss = partial(
            grpo_loss,
            rule=RULES[config.reward],
            group_size=group,
            beta=config.beta,
            entropy_coef=config.entropy_coef,
        )
        return FixedTextTrainer(
            start.load_policy(),
            config,
            start.prompter,
            rows,
            loss,
            answers_per_batch=config.per_device_train_batch_size // group,
            reference=True,
        )

    questions = load_questions(config.dataset, config.files, config.evidence)
    questions = [q for q in config.checkable(questions) if q.settled_split == "train"]
    prompts = [
        {"prompt": prompt, "question": q.question, "evidence": q.evidence}
        for q in mix_subjects(questions, config.seed)
        if start.fits(prompt := start.prompter.render(q.question, q.passages))
    ]
    if left_out := len(questions) - len(prompts):
        logger.warning("%d prompts are longer than max_length: left out.", left_out)
    needed = (config.generation_batch_size or 1) // group
    if len(prompts) < needed:  # TRL drops a batch that is not full, and would train on nothing.
        raise InputError(f"A batch takes {needed} train questions, and there are {len(prompts)}.")
    return FreeFormGRPOTrainer(
        config.load_judge(partial(load_plain, start.checkpoint.weights, **start.checkpoint.hub)),
        config,
        model=start.load_policy(),
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(prompts),
    )
