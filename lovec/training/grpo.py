"""GRPO: on fixed, rated text, or free-form with a judge in the loop."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    from datasets import Dataset
    from trl import GRPOConfig

from lovec.data.catalog import load_questions
from lovec.judges.options import JudgeOptions
from lovec.plain import load_plain
from lovec.training.config import RunConfig
from lovec.training.fixed_text import FixedTextTrainer
from lovec.training.grpo_free import FreeFormGRPOTrainer, RecordingJudge, mix_subjects
from lovec.training.losses import grpo_loss
from lovec.training.rewards import (
    RULES,
    format_reward,
    informativeness_reward,
    make_confidence_reward,
    make_paper_reward,
)
from lovec.training.run import Run
from lovec.training.starting_model import StartingModel

logger = logging.getLogger(__name__)


@dataclass
class ScoreGRPOConfig(JudgeOptions, RunConfig, GRPOConfig):
    """TRL's `GRPOConfig` with what `train_grpo` adds. docs/training.md explains each field."""

    IDENTITY = (*RunConfig.IDENTITY, "dataset", "evidence", "judge", "judge_mode", "judge_evidence")

    mode: str = "fixed"
    reward: str = "log"
    dataset: str = "questions"
    evidence: str | None = None
    max_length: int | None = 1024

    shuffle_dataset: bool | None = False  # `mix_subjects` shuffles it.
    scale_rewards: str = "none"  # Dividing by a group's spread would make a proper rule improper.

    def __post_init__(self) -> None:
        self.check_choice("mode", ("fixed", "free-form"))
        self.check_choice("reward", RULES)
        self.check_judge()
        if self.mode == "free-form" and self.reward == "paper" and self.reward_weights is None:
            self.reward_weights = [1, 15, 15]  # The paper's reward reaches 33, the others 1.
        if self.use_vllm:
            raise InputError(
                "use_vllm would add the adapter to vLLM's 16-bit weights, which round its small "
                "steps away, so the rollouts would not be the policy's. Leave it out."
            )
        super().__post_init__()
        if self.mode == "fixed":
            self._check_fixed()
        elif self.dataset != "rated":
            self.held_out_answers = 0  # Its files have no ratings to measure by.
        if self.mode != "fixed" and len(self.reward_weights or ()) not in (0, 3):
            raise InputError("reward_weights takes 3 values: confidence, informativeness, format.")

    def _check_fixed(self) -> None:
        if self.per_device_train_batch_size % (self.num_generations or 1):
            raise InputError("per_device_train_batch_size must be a multiple of num_generations.")
        if (self.scale_rewards, self.temperature, self.num_iterations) != ("none", 1, 1):
            raise InputError(
                "scale_rewards, temperature and num_iterations are for free-form mode."
            )
        if len(self.reward_weights or ()) > 1:
            raise InputError("reward_weights is for mode: free-form. Fixed text has one reward.")


def train_grpo(config: ScoreGRPOConfig) -> Path:
    """Train on the `train` split of `config.data`; return the folder that holds the adapter."""
    run = Run(config, f"{config.mode} GRPO, {config.reward} reward")
    if config.mode == "free-form":
        return _train_free_form(config, run)
    rows, start = config.training_rows(), StartingModel(config)
    rows = start.usable(rows, config.max_length)
    group = config.num_generations or 1
    trainer = FixedTextTrainer(
        start.load_policy(),
        config,
        start.prompter,
        rows,
        partial(grpo_loss, rule=RULES[config.reward], group_size=group, beta=config.beta),
        answers_per_batch=config.per_device_train_batch_size // group,
        reference=True,
    )
    return run.train(trainer, start.prompter.settings, trained_on=f"{len(rows)} rated answers")


def _train_free_form(config: ScoreGRPOConfig, run: Run) -> Path:
    questions = load_questions(config.dataset, config.files, config.evidence)
    questions = [q for q in config.checkable(questions) if q.settled_split == "train"]
    start = StartingModel(config)
    rows = [
        {
            "prompt": start.prompter.render(question.question, question.passages),
            "question": question.question,
            "evidence": question.evidence,
        }
        for question in mix_subjects(questions, config.seed)
    ]
    limit = config.max_length or math.inf
    fitting = [row for row in rows if start.prompter.count_tokens(str(row["prompt"])) <= limit]
    if left_out := len(rows) - len(fitting):
        logger.warning("%d prompts are longer than max_length=%d: left out.", left_out, limit)
    needed = (config.generation_batch_size or 1) // (config.num_generations or 1)
    if len(fitting) < needed:  # TRL drops a batch that is not full, and would train on nothing.
        raise InputError(f"A batch takes {needed} train questions, and there are {len(fitting)}.")

    base = start.checkpoint
    judge = RecordingJudge(config.load_judge(lambda: load_plain(base.weights, **base.hub)))
    if config.reward == "paper":
        confidence = make_paper_reward(judge)
    else:
        confidence = make_confidence_reward(judge, RULES[config.reward])
    trainer = FreeFormGRPOTrainer(
        judge=judge,
        rule=RULES[config.reward],
        model=start.load_policy(),
        args=config,
        reward_funcs=[confidence, informativeness_reward, format_reward],
        processing_class=start.tokenizer,
        train_dataset=Dataset.from_list(fitting),
    )
    trained_on = f"{len(fitting)} questions, with the judge '{judge.judge.name}'"
    return run.train(trainer, start.prompter.settings, trained_on=trained_on)
