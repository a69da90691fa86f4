"""Other tools' confidences, read from files, to show beside ours on the same sentences."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from lovec.errors import InputError
from lovec.evaluation.methods import Predictions
from lovec.types.rated import RatedAnswer
from lovec.types.records import read_lines

logger = logging.getLogger(__name__)

Confidence = Annotated[float, Field(ge=0, le=1)]


class PeerRow(BaseModel):
    """One line of a peers file: an answer's sentences, and each method's confidences in them."""

    format_version: Literal[1] = 1
    question: str
    context: str | None = None
    sentences: list[str]
    confidences: dict[str, list[Confidence | None]] = Field(min_length=1)

    @model_validator(mode="after")
    def _one_for_each_sentence(self) -> Self:
        for name, values in self.confidences.items():
            if len(values) != len(self.sentences):
                raise ValueError(f"{name!r} has {len(values)} for {len(self.sentences)} sentences")
        return self


class Peers:
    """The methods in some peers files."""

    def __init__(self, files: Sequence[str | Path]) -> None:
        self._known: dict[str, dict[object, list[float | None]]] = {}
        for file in files:
            if not (rows := read_lines(file, PeerRow)):
                raise InputError(f"{file} has no confidences.")
            for row in rows:
                answer = row.question, row.context or None, *row.sentences
                for name, values in row.confidences.items():
                    self._known.setdefault(name, {})[answer] = values

    @property
    def names(self) -> list[str]:
        return list(self._known)

    def predict(self, name: str, rows: Sequence[RatedAnswer]) -> list[Predictions]:
        """An answer that the files lack gets no confidences, with a warning."""
        known = self._known[name]
        found = [known.get((row.question, row.context or None, *row.texts)) for row in rows]
        if missing := found.count(None):
            logger.warning("%r lacks %d of %d answers: left out.", name, missing, len(rows))
        return [
            Predictions(values or [None] * len(row.sentences))
            for row, values in zip(rows, found, strict=True)
        ]
