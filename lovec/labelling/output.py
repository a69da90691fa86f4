"""Making a ratings file: a model answers, a judge rates, and the rows are appended as they come."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tqdm.auto import tqdm

from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.errors import InputError
from lovec.judges.base import Judge
from lovec.labelling.drafts import draft_answers, rate_answers
from lovec.model import ConfidenceLM
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer
from lovec.types.records import read_lines

logger = logging.getLogger(__name__)

_ROW_START = b'{"format_version":'


class Labelling:
    """One output file. Made again with the same `setup`, it goes on where it stopped.

    Args:
        setup: Names the model and the judge. It is stored in each row, and a file with other rows
            is refused.

    Attributes:
        waiting: The questions that have no row yet, each once.
    """

    def __init__(self, questions: Sequence[Question], file: Path, setup: str) -> None:
        self.file, self.setup = file, setup
        unique: dict[object, Question] = {}
        for question in questions:
            unique.setdefault(_key(question), question)
        if repeats := len(questions) - len(unique):
            logger.warning("%d questions are repeats: each is asked once.", repeats)
        done = {_key(row) for row in self._finished_rows()}
        self.waiting = [question for key, question in unique.items() if key not in done]

    def run(
        self, lm: ConfidenceLM, judge: Judge, decoding: Decoding, cache: Cache, batch_size: int
    ) -> int:
        """Label the waiting questions; return how many rows that added."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        added = unanswered = 0
        with tqdm(total=len(self.waiting), desc="Labelling", unit="answer") as bar:
            for start in range(0, len(self.waiting), batch_size):
                questions = self.waiting[start : start + batch_size]
                drafts = draft_answers(lm, questions, decoding, cache, batch_size)
                rows = [row for row in rate_answers(judge, questions, drafts) if row.is_rated]
                self._append(rows)
                added += len(rows)
                unanswered += sum(not draft.sentences for draft in drafts)
                bar.update(len(questions))
        if unanswered:
            logger.warning("%d answers abstain or have no whole sentence: left out.", unanswered)
        if unrated := len(self.waiting) - added - unanswered:
            logger.warning("%d answers got no rating: left out until the next run.", unrated)
        return added

    def _append(self, rows: Sequence[RatedAnswer]) -> None:
        stamped = (row.model_copy(update={"labelled_with": self.setup}) for row in rows)
        with self.file.open("ab") as lines:
            lines.write("".join(row.model_dump_json() + "\n" for row in stamped).encode())
            lines.flush()
            os.fsync(lines.fileno())

    def _finished_rows(self) -> list[RatedAnswer]:
        """The file's rows. The start of a row that a kill left behind is cut away."""
        if self.file.suffix == ".gz":
            raise InputError(f"Can't append to {self.file}: name a .jsonl file.")
        if not self.file.exists():
            return []
        whole, newline, last = self.file.read_bytes().rpartition(b"\n")
        if _is_torn(last):
            os.truncate(self.file, len(whole + newline))
        rows = read_lines(self.file, RatedAnswer)
        if any(row.labelled_with != self.setup for row in rows):
            raise InputError(f"{self.file} has rows from another setup than {self.setup}.")
        if last and not _is_torn(last):
            with self.file.open("ab") as lines:
                lines.write(b"\n")
        return rows


def _is_torn(line: bytes) -> bool:
    """Whether a last line starts as one of our rows does, but is no whole JSON value."""
    try:
        json.loads(line)
    except ValueError:
        return bool(line) and _ROW_START.startswith(line[: len(_ROW_START)])
    return False


def _key(row: Question | RatedAnswer) -> tuple[str, str, str | None]:
    return row.question, row.entity, row.context
