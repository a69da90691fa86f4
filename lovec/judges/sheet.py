"""Ratings from outside the program, by way of a blind sheet."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from lovec.errors import InputError, LovecError
from lovec.scorers.judge import Judge, Rating
from lovec.types.case import Case
from lovec.types.rated import Factuality
from lovec.types.records import read_lines


class RatingsAwaited(LovecError):
    """The sheet is written, and the work can go on once it is rated."""


class _Rated(BaseModel):
    id: str
    ratings: list[Factuality | None]


class SheetJudge(Judge):
    """Reads `ratings.jsonl` in a folder, and writes what is missing there to `to_rate.jsonl`.

    The sheet has no scores, and nothing in it says where an answer is from.
    """

    name = "sheet"
    needs_evidence = False

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder).expanduser()
        self.sheet, self.ratings = folder / "to_rate.jsonl", folder / "ratings.jsonl"

    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        rows = read_lines(self.ratings, _Rated) if self.ratings.exists() else []
        rated = {row.id: row.ratings for row in rows}
        unique = {_id(case): case for case in cases if case.sentences}
        for name, case in unique.items():
            if len(rated.get(name, case.sentences)) != len(case.sentences):
                raise InputError(f"{self.ratings}: {name} needs {len(case.sentences)} ratings.")
        if unrated := sorted(unique.keys() - rated.keys()):
            self._write({name: unique[name] for name in unrated})
            raise RatingsAwaited(
                f"{len(unrated)} answers in {self.sheet} await their ratings in {self.ratings}."
            )
        return [list(rated.get(_id(case), ())) for case in cases]

    def _write(self, cases: dict[str, Case]) -> None:
        questions: dict[tuple[str, str], dict[str, Sequence[str]]] = {}
        for name, case in cases.items():
            questions.setdefault((case.question, case.text), {})[name] = case.sentences
        lines = (
            json.dumps({"question": question, "evidence": evidence, "answers": answers}) + "\n"
            for (question, evidence), answers in questions.items()
        )
        self.sheet.parent.mkdir(parents=True, exist_ok=True)
        self.sheet.write_text("".join(lines), encoding="utf-8")


def _id(case: Case) -> str:
    """A name that equal answers share. Sorting by it shuffles them."""
    return hashlib.sha256(json.dumps([case.question, case.sentences]).encode()).hexdigest()[:8]
