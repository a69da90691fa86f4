"""The fields that lovec adds to TRL's configs for every training method."""

import os
import random
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_origin, get_type_hints

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, create_model
from transformers import TrainingArguments

from lovec.data.bundled import own_or_bundled
from lovec.types.rated import RatedAnswer, read_rated
from lovec.types.records import validate

# As a real base, it would put transformers' defaults back in place of TRL's.
if TYPE_CHECKING:
    _Base = TrainingArguments
else:
    _Base = object

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass
class RunConfig(_Base):
    """A base for each method's config. docs/training.md explains the fields.

    A field whose type is `Annotated` or `Literal` is checked against it, in subclasses too.
    """

    IDENTITY: ClassVar[tuple[str, ...]] = ("model", "data", "lora_rank", "lora_modules")
    """The fields that can't change when a run resumes."""

    model: str = "lovec-360m"
    data: list[str] = field(default_factory=lambda: ["data/answers.jsonl"])
    resume: bool = False
    pause_at: Annotated[float | None, Field(gt=0, lt=1)] = None
    first_answer: NonNegativeInt = 0
    max_answers: NonNegativeInt = 0
    held_out_answers: NonNegativeInt = 0
    lora_rank: PositiveInt = 8
    lora_modules: list[str] = field(
        default_factory=lambda: [f"{n}_proj" for n in ("q", "k", "v", "o", "gate", "up", "down")]
    )
    text_weight: float = 0.1
    prose_share: Share = 0.33

    activation_checkpointing: bool | None = False
    bf16: bool | None = False  # type: ignore[assignment]  # TRL's type, not transformers'.

    def __post_init__(self) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        checked: dict[str, Any] = {
            name: kind
            for name, kind in get_type_hints(type(self), include_extras=True).items()
            if get_origin(kind) in (Annotated, Literal)
        }
        validate("A field is out of range", vars(self), create_model("Config", **checked))
        self.use_cpu = self.use_cpu or not torch.accelerator.is_available()
        if isinstance(self.data, str):
            self.data = [self.data]
        if "activation_checkpointing" not in TrainingArguments.__dataclass_fields__:  # Before 5.23.
            self.gradient_checkpointing = bool(self.activation_checkpointing)
        super().__post_init__()  # type: ignore[no-untyped-call]

    @property
    def files(self) -> list[str]:
        """The paths in `data`, with those of bundled files resolved."""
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
