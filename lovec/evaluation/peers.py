"""Other tools' confidences, read from files, to show beside ours on the same sentences."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.evaluation.scoring import Prediction
from lovec.types.rated import RatedAnswer
from lovec.types.records import read_lines

logger = logging.getLogger(__name__)


class PeerRow(BaseModel):
    """One line of a peers file: an answer's sentences, and each method's confidences in them."""

    format_version: Literal[1] = 1
    question: str
    context: str | None = None
    sentences: list[str]
    confidences: dict[str, list[Annotated[float, Field(ge=0, le=1)] | None]] = Field(min_length=1)

    @model_validator(mode="after")
    def _one_for_each_sentence(self) -> Self:
        for name, values in self.confidences.items():
            if len(values) != len(self.sentences):
                raise ValueError(f"{name!r} has {len(values)} for {len(self.sentences)} sentences")
        return self


def read_peers(files: Sequence[str | Path]) -> dict[str, dict[object, list[float | None]]]:
    """Return each method of some peers files, with its confidences for each answer."""
    peers: dict[str, dict[object, list[float | None]]] = {}
    for file in files:
        if not (rows := read_lines(own_or_bundled(file), PeerRow)):
            raise InputError(f"{file} has no confidences.")
        for row in rows:
            for name, some in row.confidences.items():
                peers.setdefault(name, {})[row.question, row.context or None, *row.sentences] = some
    return peers


def peer_predictions(
    name: str, known: Mapping[object, list[float | None]], rows: Sequence[RatedAnswer]
) -> list[list[Prediction]]:
    """Return a peer's confidences in `rows`. An answer that it lacks gets none, with a warning."""
    found = [known.get((row.question, row.context or None, *row.texts)) for row in rows]
    if missing := found.count(None):
        logger.warning("%r lacks %d of %d answers: left out.", name, missing, len(rows))
    return [
        list(map(Prediction, values or [None] * len(row.sentences)))
        for row, values in zip(rows, found, strict=True)
    ]
