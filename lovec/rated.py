"""Answers whose sentences have factuality ratings, and the JSONL files that hold them."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from lovec.errors import InputError, describe

Row = TypeVar("Row", bound=BaseModel)


class RatedSentence(BaseModel):
    """A sentence, its place in the answer, and its 0-10 rating (None if it claims nothing)."""

    text: str = Field(min_length=1)
    start: int = Field(ge=0)
    end: int
    factuality: int | None = Field(ge=0, le=10)


class RatedAnswer(BaseModel):
    """One line of a ratings file. A line without `format_version` is of version 1."""

    format_version: Literal[1] = 1
    question: str = Field(pattern=r"\S")
    answer: str
    sentences: list[RatedSentence]
    context: str | None = None
    context_relevant: bool | None = None
    entity: str = ""
    source: str = ""
    split: Literal["train", "dev", "test"] = "train"

    @model_validator(mode="after")
    def _sentences_are_in_the_answer(self) -> Self:
        previous_end = 0
        for index, sentence in enumerate(self.sentences):
            if self.answer[sentence.start : sentence.end] != sentence.text:
                raise ValueError(f"sentences.{index}.text is not answer[start:end]")
            if sentence.start < previous_end:
                raise ValueError(f"sentences.{index}.start is inside the sentence before")
            previous_end = sentence.end
        return self

    @property
    def passages(self) -> list[str]:
        """The passages that were in the prompt."""
        return [self.context] if self.context else []


def read_lines(file: str | Path, row_type: type[Row]) -> list[Row]:
    """Read JSON lines, gzipped if the name says so. A bad one is named by file, line and field."""
    rows = []
    opener = gzip.open if Path(file).suffix == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, start=1):
                try:
                    if line.strip():
                        rows.append(row_type.model_validate_json(line))
                except ValidationError as error:
                    raise InputError(f"{file}, line {number}: {describe(error)}") from error
    except (OSError, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"Can't read {file} as UTF-8 JSON lines: {error}") from error
    return rows


def read_rated(files: Iterable[str | Path], split: str) -> list[RatedAnswer]:
    """The answers of one split that have at least one sentence."""
    files = list(files)
    rows = [row for file in files for row in read_lines(file, RatedAnswer)]
    rows = [row for row in rows if row.split == split and row.sentences]
    if not rows:
        raise InputError(f"No rated answer has split '{split}' in {', '.join(map(str, files))}.")
    return rows
