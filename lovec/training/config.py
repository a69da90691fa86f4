"""What every training recipe's config has, and reading one from YAML and flags."""

import os
import random
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

import torch
from transformers import TrainingArguments
from trl import TrlParser
from yaml import YAMLError

from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.types.rated import RatedAnswer, read_rated

# As a real base, it would put transformers' defaults back in place of TRL's.
if TYPE_CHECKING:
    _Base = TrainingArguments
else:
    _Base = object

DEFAULT_START = "lovec-360m"

Config = TypeVar("Config", bound="RunConfig")


@dataclass
class RunConfig(_Base):
    """The fields that lovec adds to each of TRL's configs. docs/training.md explains them."""

    IDENTITY: ClassVar[tuple[str, ...]] = ("model", "data", "lora_rank", "lora_modules")
    """The fields that can't change when a run resumes."""

    model: str = DEFAULT_START
    data: list[str] = field(default_factory=lambda: ["data/answers.jsonl"])
    resume: bool = False
    pause_at: float | None = None
    first_answer: int = 0
    max_answers: int = 0
    held_out_answers: int = 0
    lora_rank: int = 8
    lora_modules: list[str] = field(
        default_factory=lambda: [f"{n}_proj" for n in ("q", "k", "v", "o", "gate", "up", "down")]
    )
    text_weight: float = 0.1
    prose_share: float = 0.33

    activation_checkpointing: bool | None = False
    bf16: bool | None = False  # type: ignore[assignment]  # TRL's type, not transformers'.

    def __post_init__(self) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        if self.lora_rank < 1:
            raise InputError(f"lora_rank must be 1 or more, not {self.lora_rank}.")
        if self.pause_at is not None and not 0 < self.pause_at < 1:
            raise InputError(f"pause_at must lie between 0 and 1, not {self.pause_at}.")
        if min(self.first_answer, self.max_answers, self.held_out_answers) < 0:
            raise InputError("first_answer, max_answers and held_out_answers must be 0 or more.")
        if not 0 <= self.prose_share <= 1:
            raise InputError(f"prose_share must be from 0 to 1, not {self.prose_share}.")
        self.use_cpu = self.use_cpu or not torch.accelerator.is_available()
        if isinstance(self.data, str):
            self.data = [self.data]
        if "activation_checkpointing" not in TrainingArguments.__dataclass_fields__:  # Before 5.23.
            self.gradient_checkpointing = bool(self.activation_checkpointing)
        super().__post_init__()  # type: ignore[no-untyped-call]

    @property
    def files(self) -> list[str]:
        """`data`, with the bundled files among them found."""
        return [own_or_bundled(file) for file in self.data]

    def training_rows(self) -> list[RatedAnswer]:
        """Return the `train` split of `data`.

        With `first_answer` or `max_answers`, it is shuffled, in the same way for every run, so that
        a later run can begin where an earlier one ended. After the last answer comes the first.
        """
        rows = read_rated(self.files, "train")
        if not (self.first_answer or self.max_answers):
            return rows
        rows, first = random.Random(0).sample(rows, len(rows)), self.first_answer % len(rows)
        return (rows[first:] + rows[:first])[: self.max_answers or None]

    def check_choice(self, name: str, choices: Collection[str]) -> None:
        """Raise unless a field has one of the allowed values."""
        if (value := getattr(self, name)) not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def parse_config(kind: type[Config], arguments: list[str], default_file: Path) -> Config:
    """Return the config in `--config`, or else in `default_file`, with the other flags applied."""
    arguments = [
        part for a in arguments for part in (a.split("=", 1) if a.startswith("--config=") else [a])
    ]
    if "--config" not in arguments:
        arguments = ["--config", str(default_file), *arguments]
    elif arguments[-1] == "--config":
        raise InputError("--config needs the name of a YAML file.")
    place = arguments.index("--config") + 1
    arguments[place] = own_or_bundled(arguments[place])
    try:
        config: Config = TrlParser(kind).parse_args_and_config(arguments)[0]  # type: ignore[arg-type]
    except (ValueError, TypeError, OSError, YAMLError) as error:
        raise InputError(f"Bad config. {error}") from error
    return config
