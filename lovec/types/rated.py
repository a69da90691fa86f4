"""Answers whose sentences have factuality ratings, and the JSONL files that hold them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from lovec.errors import InputError
from lovec.types.records import Record, read_lines, validate

Split: TypeAlias = Literal["train", "dev", "test"]


def _no_truth_value(rating: Any) -> Any:
    if str(rating).strip().lower() in ("true", "false"):
        raise ValueError("ratings run from 0 to 10, so write 10 for true and 0 for false")
    return rating


Factuality: TypeAlias = Annotated[int, Field(ge=0, le=10), BeforeValidator(_no_truth_value)]


class RatedSentence(Record):
    """A sentence, its place in the answer, and its 0-10 rating (None if it has none).

    A sentence that is given without its place is looked for in the answer.
    """

    text: str = Field(min_length=1)
    start: int = Field(default=0, ge=0)
    end: int = 0
    factuality: Factuality | None
    mean_logprob: float | None = None


class RatedAnswer(Record):
    """One line of a ratings file. A line without `format_version` is of version 1.

    Without an `answer`, the sentences are joined.
    """

    format_version: Literal[1] = 1
    question: str = Field(pattern=r"\S")
    answer: str = ""
    sentences: list[RatedSentence]
    context: str | None = None
    context_relevant: bool | None = None
    entity: str = ""
    source: str = ""
    split: Split = "train"
    temperature: float | None = None
    complete: bool | None = None
    labelled_with: str | None = None

    @model_validator(mode="after")
    def _place_sentences(self) -> Self:
        self.answer = self.answer or " ".join(text.strip() for text in self.texts)
        done = 0
        for index, sentence in enumerate(self.sentences):
            if "start" not in sentence.model_fields_set:
                sentence.text = sentence.text.strip()
                sentence.start = max(self.answer.find(sentence.text, done), done)
                sentence.end = sentence.start + len(sentence.text)
            if not sentence.text or self.answer[sentence.start : sentence.end] != sentence.text:
                raise ValueError(f"sentences.{index}.text is not answer[start:end]")
            if sentence.start < done:
                raise ValueError(f"sentences.{index}.start is inside the sentence before")
            done = sentence.end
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


Rated: TypeAlias = str | Path | Iterable[RatedAnswer | Mapping[str, Any]]
"""A ratings file, or its rows."""


def read_ratings(*files: str | Path) -> list[RatedAnswer]:
    """All rows of some ratings files."""
    rows = [row for file in files for row in read_lines(file, RatedAnswer)]
    return _on_scale(rows, f"those in {', '.join(map(str, files))}")


def to_rated(rated: Rated) -> list[RatedAnswer]:
    """The rows, of any split, that have a rated sentence."""
    if isinstance(rated, str | Path):
        return [row for row in read_ratings(rated) if row.is_rated]
    if not isinstance(rated, Iterable) or isinstance(rated, Mapping | RatedAnswer):
        raise InputError(f"Give a ratings file or a list of rows, not {type(rated).__name__}.")
    rows = [validate(f"Rated answer {i}", row, RatedAnswer) for i, row in enumerate(rated)]
    return [row for row in _on_scale(rows, "these") if row.is_rated]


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


def read_rated(files: Sequence[str | Path], split: str) -> list[RatedAnswer]:
    """The answers of one split that have at least one sentence."""
    rows = [row for row in read_ratings(*files) if row.split == split and row.sentences]
    if not rows:
        raise InputError(f"No rated answer has split '{split}' in {', '.join(map(str, files))}.")
    return rows


def _on_scale(rows: list[RatedAnswer], which: str) -> list[RatedAnswer]:
    by_a_judge = any(row.labelled_with for row in rows)
    if not by_a_judge and {rating for row in rows for rating in row.ratings} - {None} == {0, 1}:
        raise InputError(
            f"Ratings run from 0 to 10, and {which} are all 0 or 1. Rate true ones 10."
        )
    return rows
