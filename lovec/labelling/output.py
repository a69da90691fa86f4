"""Making a ratings file: a model answers, a judge rates, and the file grows batch by batch."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.errors import InputError
from lovec.files import replace_file
from lovec.judges import Judge
from lovec.labelling.drafts import draft_answers, rate_answers
from lovec.model import ConfidenceLM
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer
from lovec.types.records import read_lines, text_lines

logger = logging.getLogger(__name__)


class Labelling:
    """One output file, which gets the rows that it lacks. Only `run` changes it.

    Answers and verdicts are kept in the cache, so a stop costs at most the batch under way.

    Args:
        setup: Names the model and the judge. It is stored in each row, and a file with other rows
            is refused.

    Attributes:
        waiting: The questions that have no row yet, each once.
    """

    def __init__(self, questions: Sequence[Question], file: Path, setup: str) -> None:
        if file.suffix == ".gz":
            raise InputError(f"Can't append to {file}: name a .jsonl file.")
        self.file, self.setup = file.resolve(), setup
        unique: dict[object, Question] = {}
        for question in questions:
            unique.setdefault(_key(question), question)
        if repeats := len(questions) - len(unique):
            logger.warning("%d questions are repeats: each is asked once.", repeats)
        self.waiting = list(unique.values())
        self._catch_up()

    def run(
        self, lm: ConfidenceLM, judge: Judge, decoding: Decoding, cache: Cache, batch_size: int
    ) -> int:
        """Label the waiting questions; return how many rows that added. Runs take turns."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        added = 0
        with self._turn():
            lines = self._catch_up()
            for start in tqdm(range(0, len(self.waiting), batch_size), "Labelling", unit="batch"):
                questions = self.waiting[start : start + batch_size]
                drafts = draft_answers(lm, questions, decoding, cache, batch_size)
                for row in rate_answers(judge, questions, drafts):
                    if row.is_rated:
                        row.labelled_with, added = self.setup, added + 1
                        lines.append(row.model_dump_json())
                replace_file(self.file, "".join(f"{line}\n" for line in lines).encode())
        if unrated := len(self.waiting) - added:
            logger.warning("%d answers make no claim, or got no rating: left out.", unrated)
        return added

    def _turn(self) -> AbstractContextManager[object]:
        lock = FileLock(f"{self.file}.lock")
        try:
            return lock.acquire(timeout=0)
        except Timeout:
            logger.warning("Another run is writing %s: waiting for it to end.", self.file)
            return lock.acquire()

    def _catch_up(self) -> list[str]:
        """Stop waiting for the rows that the file has, and return its lines."""
        rows = read_lines(self.file, RatedAnswer) if self.file.exists() else []
        if any(row.labelled_with != self.setup for row in rows):
            raise InputError(f"{self.file} has rows from another setup than {self.setup}.")
        done = set(map(_key, rows))
        self.waiting = [question for question in self.waiting if _key(question) not in done]
        return [line for _, line in text_lines(self.file)] if rows else []


def _key(row: Question | RatedAnswer) -> tuple[str, str, str | None]:
    return row.question, row.entity, row.context
