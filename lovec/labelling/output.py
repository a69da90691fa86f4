"""Making a ratings file: a model answers, a judge rates, and the rows are appended as they come."""

import codecs
import json
import logging
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError
from tqdm.auto import tqdm

from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.errors import InputError, describe
from lovec.judges import Judge
from lovec.labelling.drafts import draft_answers, rate_answers
from lovec.model import ConfidenceLM
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer

logger = logging.getLogger(__name__)

_ROW_START = b'{"format_version":1,"question":'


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
        self.file, self.setup = file, setup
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
        with self._turn(), self.file.open("ab") as lines:
            whole = self._catch_up()
            lines.truncate(len(whole))
            lines.write(b"\n" if whole and not whole.endswith(b"\n") else b"")
            for start in tqdm(range(0, len(self.waiting), batch_size), "Labelling", unit="batch"):
                questions = self.waiting[start : start + batch_size]
                drafts = draft_answers(lm, questions, decoding, cache, batch_size)
                for row in rate_answers(judge, questions, drafts):
                    if row.is_rated:
                        row.labelled_with, added = self.setup, added + 1
                        lines.write(row.model_dump_json().encode() + b"\n")
                lines.flush()
                os.fsync(lines.fileno())
        if unrated := len(self.waiting) - added:
            logger.warning("%d answers make no claim, or got no rating: left out.", unrated)
        return added

    def _turn(self) -> AbstractContextManager[object]:
        lock = FileLock(f"{self.file.resolve()}.lock")
        try:
            return lock.acquire(timeout=0)
        except Timeout:
            logger.warning("Another run is writing %s: waiting for it to end.", self.file)
            return lock.acquire()

    def _catch_up(self) -> bytes:
        """Stop waiting for the file's rows. Return its bytes, but for a row that a kill tore."""
        content = self.file.read_bytes() if self.file.exists() else b""
        if _is_torn(last := content.rpartition(b"\n")[2]):
            content = content.removesuffix(last)
        done = set()
        for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), start=1):
            if not line.strip():
                continue
            try:
                row = RatedAnswer.model_validate_json(line)
            except ValidationError as error:
                raise InputError(f"{self.file}, line {number}: {describe(error)}") from error
            if row.labelled_with != self.setup:
                raise InputError(f"{self.file} has rows from another setup than {self.setup}.")
            done.add(_key(row))
        self.waiting = [question for question in self.waiting if _key(question) not in done]
        return content


def _is_torn(line: bytes) -> bool:
    """Whether a last line starts as one of our rows does, but is no whole JSON value."""
    try:
        json.loads(line)
    except ValueError:
        return _ROW_START.startswith(line[: len(_ROW_START)])
    return False


def _key(row: Question | RatedAnswer) -> tuple[str, str, str | None]:
    return row.question, row.entity, row.context
