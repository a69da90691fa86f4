"""The options by which recipes and configs choose a judge."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from lovec.data.catalog import with_evidence
from lovec.data.questions import Question
from lovec.errors import InputError
from lovec.judges.alias import AliasJudge
from lovec.judges.llm import LLMJudge, Mode
from lovec.judges.local import LocalJudge
from lovec.judges.sheet import SheetJudge
from lovec.model import ConfidenceLM
from lovec.plain import load_plain
from lovec.scorers.judge import Judge


@dataclass
class JudgeOptions:
    """Which judge to use. docs/judges.md explains the fields."""

    judge: str = field(
        default="local",
        metadata={
            "help": "local, alias, sheet, self, or a model's folder, Hub id or name on a server"
        },
    )
    judge_url: str | None = field(
        default=None, metadata={"help": "an OpenAI-compatible API; its key is $LOVEC_JUDGE_API_KEY"}
    )
    judge_mode: str = field(default="graded", metadata={"help": "graded or yes_no"})
    judge_evidence: str = field(default="use", metadata={"help": "use or ignore"})
    cache: str | None = field(default=None, metadata={"help": "a folder, in place of the usual"})

    @classmethod
    def add_to(cls, parser: ArgumentParser) -> None:
        """Give a parser a flag for each field."""
        for option in fields(cls):
            flag = "--" + option.name.replace("_", "-")
            parser.add_argument(flag, default=option.default, help=option.metadata["help"])

    @classmethod
    def from_args(cls, args: Namespace) -> Self:
        """Read those flags."""
        options = cls(**{option.name: getattr(args, option.name) for option in fields(cls)})
        options.check_judge()
        return options

    @property
    def description(self) -> str:
        """The judge in a few words, without its address."""
        mode = "" if self.judge_mode == "graded" else f", {self.judge_mode}"
        return self.judge + mode + ("" if self.judge_evidence == "use" else ", no evidence")

    def checkable(self, questions: Sequence[Question], *, short: bool = False) -> list[Question]:
        """The questions whose answers this judge can rate. For `alias`, in their short form."""
        if short or self.judge == "alias":
            questions = [question.shortened() for question in questions]
        return with_evidence(questions) if self.judge_evidence == "use" else list(questions)

    def check_judge(self) -> None:
        """Raise if the fields don't go together."""
        if self.judge_mode not in ("graded", "yes_no"):
            raise InputError(f"judge_mode must be graded or yes_no, not {self.judge_mode!r}.")
        if self.judge_evidence not in ("use", "ignore"):
            raise InputError(f"judge_evidence must be use or ignore, not {self.judge_evidence!r}.")
        for_llms = self.judge_url or self.judge_mode != "graded" or self.judge_evidence != "use"
        if self.judge in ("local", "alias", "sheet") and for_llms:
            raise InputError("judge_url, judge_mode and judge_evidence need a model as the judge.")
        if self.judge == "self" and self.judge_url:
            raise InputError("With judge_url, give the model's name on that server as the judge.")

    def load_judge(
        self,
        own_model: Callable[[], ConfidenceLM],
        sheets: Path | None = None,
        device: str | None = None,
    ) -> Judge:
        """The judge. `self` calls `own_model`, and `sheet` keeps its files in `sheets`."""
        cache = self.cache or True
        if self.judge == "sheet":
            if sheets is None:
                raise InputError("The judge 'sheet' is for the evaluation recipes only.")
            return SheetJudge(sheets)
        if self.judge == "local":
            return LocalJudge(cache=cache, device=device)
        if self.judge == "alias":
            return AliasJudge()
        key: dict[str, Any] = (
            {"api_key": os.environ.get("LOVEC_JUDGE_API_KEY")} if self.judge_url else {}
        )
        load = partial(load_plain, self.judge, self.judge_url, device=device, **key)
        lm = own_model() if self.judge == "self" else load()
        mode = cast(Mode, self.judge_mode)
        return LLMJudge(lm, mode, use_evidence=self.judge_evidence == "use", cache=cache)
