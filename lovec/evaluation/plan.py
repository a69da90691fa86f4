"""What an evaluation measures: its options, and the questions that they select."""

import random
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from lovec.data.questions import Question
from lovec.errors import InputError
from lovec.types.rated import RatedAnswer

Row = TypeVar("Row", Question, RatedAnswer)
Mode = Literal["iterative", "free-form", "short-form"]
Group = Literal["closed-book", "bios", "context", "wrong-context"]
Method = Literal[
    "lovec",
    "constant",
    "vanilla",
    "verbalized",
    "p-true",
    "token-probability",
    "luq",
    "probe",
    "lovec-uncalibrated",
    "lovec-scores-hidden",
    "lovec+luq",
]


class Plan(BaseModel, frozen=True, extra="forbid"):
    """The options of `lovec evaluate` that decide what is measured: see docs/evaluation.md."""

    mode: Mode = Field(default="iterative", description=", ".join(get_args(Mode)))
    split: Literal["train", "dev", "test", "all"] = Field(
        default="test", description="or train, dev, all"
    )
    groups: list[Group] = Field(default=[*get_args(Group)], description=", ".join(get_args(Group)))
    methods: list[Method] = Field(default=["lovec"], description=", ".join(get_args(Method)))
    compare: list[str] = Field(default=[], description="other models to show beside it")
    peers: list[str] = Field(default=[], description="files of other tools' confidences, likewise")
    limit: PositiveInt | None = Field(
        default=None, description="so many random entities of each group"
    )
    dev_limit: NonNegativeInt | None = Field(
        default=None, description="so many to calibrate on, or 0"
    )
    luq_samples: PositiveInt = 5
    max_new_tokens: PositiveInt = 120
    base_model: str | None = Field(
        default=None, description="for baselines, if the settings name none"
    )
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    device: str | None = Field(
        default=None, description="where models run (default: the best place)"
    )

    @property
    def loading(self) -> dict[str, Any]:
        """The options that are set for loading a model."""
        return self.model_dump(include={"dtype", "device"}, exclude_none=True)

    def select(self, questions: Sequence[Question]) -> dict[str, list[Question]]:
        """Return the questions to report on, by group."""
        groups = {
            group: self.take([q for q in questions if group_of(q) == group], self.split, self.limit)
            for group in self.groups
        }
        if not any(groups.values()):
            raise InputError(
                f"No question of the chosen groups has the split '{self.split}'; try 'all'."
            )
        return {group: some for group, some in groups.items() if some}

    def take(self, questions: Sequence[Question], split: str, limit: int | None) -> list[Question]:
        """Return the questions of one split, or of `all`. None is asked twice."""
        some = [question for question in questions if split in ("all", question.settled_split)]
        if limit is not None:
            return pick(some, limit)
        if self.mode == "iterative" and all(question.rated for question in some):
            return some
        return list({(q.question, q.context): q for q in some}.values())


def group_of(question: Question) -> Group:
    """Return the group that a question is reported in. FActScore's people are out of domain."""
    if question.context:
        is_wrong = question.rated and question.rated.context_relevant is False
        return "wrong-context" if is_wrong else "context"
    return "bios" if question.source == "bios" else "closed-book"


def pick(rows: Sequence[Row], count: int) -> list[Row]:
    """Return up to `count` random rows, one for each entity. They are the same on every run."""
    unique = list({row.entity or row.question: row for row in rows}.values())
    return random.Random(0).sample(unique, len(unique))[:count]
