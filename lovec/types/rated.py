"""Answers whose sentences have factuality ratings, and the JSONL files that hold them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from lovec.errors import InputError
from lovec.types.records import field_name, read_lines, validate

Split: TypeAlias = Literal["train", "dev", "test"]


def _no_truth_value(rating: Any) -> Any:
    if str(rating).strip().lower() in ("true", "false"):
        raise ValueError("ratings run from 0 to 10, so write 10 for true and 0 for false")
    return rating


Factuality: TypeAlias = Annotated[int, Field(ge=0, le=10), BeforeValidator(_no_truth_value)]


class RatedSentence(BaseModel):
    """A sentence, its place in the answer, and its 0-10 rating (None if it has none)."""

    text: str = Field(min_length=1)
    start: int = Field(ge=0)
    end: int
    factuality: Factuality | None
    mean_logprob: float | None = None


class RatedAnswer(BaseModel):
    """One line of a ratings file. A line without `format_version` is of version 1.

    Where `answer` or the sentences' offsets are left out, they are worked out.
    """

    format_version: Literal[1] = 1
    question: str = Field(pattern=r"\S")
    answer: str
    sentences: list[RatedSentence]
    context: str | None = None
    context_relevant: bool | None = None
    entity: str = ""
    source: str = ""
    split: Split = "train"
    temperature: float | None = None
    complete: bool | None = None
    labelled_with: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _place_sentences(cls, row: Any) -> Any:
        if not isinstance(row, dict):
            return row
        row = _named(row)
        if isinstance(split := row.get("split"), str):
            row["split"] = split.strip().lower()
        sentences = row.get("sentences")
        if isinstance(sentences, list):
            sentences = row["sentences"] = [_named(sentence) for sentence in sentences]
        if not isinstance(sentences, list) or not all(
            isinstance(s, dict) and isinstance(s.get("text"), str) and "start" not in s
            for s in sentences
        ):
            return row
        sentences = [{**sentence, "text": sentence["text"].strip()} for sentence in sentences]
        answer = row.get("answer", " ".join(sentence["text"] for sentence in sentences))
        placed, end = [], 0
        for sentence in sentences:
            start = max(str(answer).find(sentence["text"], end), end)
            end = start + len(sentence["text"])
            placed.append({**sentence, "start": start, "end": end})
        return {**row, "answer": answer, "sentences": placed}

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

    @property
    def texts(self) -> list[str]:
        """The sentences."""
        return [sentence.text for sentence in self.sentences]

    @property
    def ratings(self) -> list[int | None]:
        """The sentences' ratings."""
        return [sentence.factuality for sentence in self.sentences]

    @property
    def is_rated(self) -> bool:
        """Whether any sentence has a rating."""
        return any(rating is not None for rating in self.ratings)

    def pair(self, confidences: Iterable[float | None]) -> list[tuple[float, float]]:
        """(confidence, rating from 0 to 1) for the sentences that have both."""
        both = zip(confidences, self.ratings, strict=True)
        return [(c, rating / 10) for c, rating in both if c is not None and rating is not None]

    def with_ratings(self, ratings: Iterable[float | None]) -> Self:
        """A copy whose sentences have these 0-10 ratings, rounded."""
        sentences = [
            sentence.model_copy(update={"factuality": None if rating is None else round(rating)})
            for sentence, rating in zip(self.sentences, ratings, strict=True)
        ]
        return self.model_copy(update={"sentences": sentences})


def _named(row: Any) -> Any:
    return {field_name(name): cell for name, cell in row.items()} if isinstance(row, dict) else row


Rated: TypeAlias = str | Path | Iterable[RatedAnswer | Mapping[str, Any]]
"""A ratings file, or its rows."""


def to_rated(rated: Rated) -> list[RatedAnswer]:
    """The rows, of any split, that have a rated sentence."""
    if isinstance(rated, str | Path):
        rows = read_ratings(rated)
    elif isinstance(rated, Iterable) and not isinstance(rated, Mapping | RatedAnswer):
        rows = [validate(f"Rated answer {i}", row, RatedAnswer) for i, row in enumerate(rated)]
        _check_scale(rows, "these")
    else:
        raise InputError(f"Give a ratings file or a list of rows, not {type(rated).__name__}.")
    return [row for row in rows if row.is_rated]


def held_out(rated: Rated) -> list[RatedAnswer]:
    """The rows with a rated sentence, but for those that are marked `train`."""
    rows = to_rated(rated)
    kept = [row for row in rows if row.split != "train" or "split" not in row.model_fields_set]
    if rows and not kept:
        raise InputError(
            "All of these rows are marked `train`, and a model is too sure of what it was trained "
            "on. Give rows of the split `dev`, or remove `split` if the model has seen none."
        )
    return kept


def read_rated(files: Iterable[str | Path], split: str) -> list[RatedAnswer]:
    """The answers of one split that have at least one sentence."""
    files = list(files)
    rows = [row for file in files for row in read_lines(file, RatedAnswer)]
    _check_scale(rows, f"those in {', '.join(map(str, files))}")
    rows = [row for row in rows if row.split == split and row.sentences]
    if not rows:
        raise InputError(f"No rated answer has split '{split}' in {', '.join(map(str, files))}.")
    return rows


def read_ratings(file: str | Path) -> list[RatedAnswer]:
    """All rows of a ratings file."""
    rows = read_lines(file, RatedAnswer)
    _check_scale(rows, f"those in {file}")
    return rows


def _check_scale(rows: list[RatedAnswer], which: str) -> None:
    by_a_judge = any(row.labelled_with for row in rows)
    if not by_a_judge and {rating for row in rows for rating in row.ratings} - {None} == {0, 1}:
        raise InputError(
            f"Ratings run from 0 to 10, and {which} are all 0 or 1. Rate true ones 10."
        )
