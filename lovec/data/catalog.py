"""Any data set by name, and evidence for the questions that come without it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lovec.data import public
from lovec.data.questions import Question, plain, read_evidence, read_questions
from lovec.errors import InputError
from lovec.types.rated import read_ratings

logger = logging.getLogger(__name__)


def _read_rated(file: str | Path) -> list[Question]:
    return [Question.of(row) for row in read_ratings(file) if row.sentences]


READERS: dict[str, Callable[[str | Path], list[Question]]] = {
    "questions": read_questions,
    "rated": _read_rated,
    "wildhallucinations": public.read_wildhallucinations,
    "bios": public.read_bios,
    "factscore": public.read_factscore,
    "wikibio": public.read_wikibio,
    "popqa": public.read_popqa,
    "triviaqa": public.read_triviaqa,
}


def load_questions(
    dataset: str, files: Iterable[str | Path], evidence: str | Path | None = None
) -> list[Question]:
    """Read files in the format of a data set.

    Args:
        dataset: A key of `READERS`.
        evidence: A file of `entity` or `question`, `evidence` and perhaps `split`, for the gaps.
    """
    if dataset not in READERS:
        raise InputError(f"dataset must be one of {', '.join(READERS)}, not {dataset!r}.")
    files = list(files)
    questions = [question for file in files for question in READERS[dataset](file)]
    if not questions:
        raise InputError(f"There are no questions in {', '.join(map(str, files))}.")
    articles = read_evidence(evidence) if evidence else {}
    for question in questions:
        if article := articles.get(question.entity) or articles.get(plain(question.question)):
            question.evidence = question.evidence or article.evidence
            question.split = question.split or article.split
        if dataset != "questions":  # A public set with no splits of its own is for testing.
            question.split = question.split or "test"
    return questions


def with_evidence(questions: Sequence[Question]) -> list[Question]:
    """The questions that have evidence. Leaving any out gives a warning."""
    usable = [question for question in questions if question.evidence]
    if not usable:
        raise InputError("The judge needs evidence (for alias: aliases), and no question has any.")
    if missing := [q.entity or q.question for q in questions if not q.evidence]:
        logger.warning(
            "%d questions have no evidence, such as %r: left out.", len(missing), missing[0]
        )
    return usable
