"""Judges rate whole answers from 0 to 10. A scorer can be viewed as one, and one as a scorer."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from lovec import runtime
from lovec.cache import Cache, CacheFolder
from lovec.errors import InputError, ScoreError
from lovec.scorers.base import Claim, Score, Scorer
from lovec.scorers.running import run_scorer
from lovec.types.case import Case
from lovec.types.passage import to_passages
from lovec.types.statement import Statement

logger = logging.getLogger(__name__)

Rating: TypeAlias = float | None
"""From 0 (all wrong) to 10 (all right). None if there is no claim, or no readable verdict."""

_ANSWERS_AT_ONCE = 32


class UnreadableVerdict(ScoreError):
    """A model that was asked to rate a sentence replied with something else."""


class Judge(ABC):
    """A fact-checker. A new one needs only `rate_batch`.

    Attributes:
        name: Says which judge this is, in labelled rows and reports.
        needs_evidence: Whether a case without evidence is an error.
    """

    name = "judge"
    needs_evidence = True

    def rate(
        self, sentences: Sequence[str], evidence: str | Sequence[str] = "", *, question: str = ""
    ) -> list[Rating]:
        """One rating for each sentence of an answer."""
        return self.rate_batch([Case(sentences, evidence, question)])[0]

    @abstractmethod
    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        """`rate` for many answers, which is faster than one at a time."""

    def check(self, cases: Sequence[Case]) -> None:
        """Raise if this judge can't rate the cases."""
        if self.needs_evidence and not all(case.text for case in cases if case.sentences):
            raise InputError(f"The judge '{self.name}' needs evidence, and was given none.")


class ScorerJudge(Judge):
    """A scorer as a judge: a rating is ten times its confidence, or None if nothing is claimed.

    Args:
        cache: Where ratings are kept. They are kept only if the scorer has a `fingerprint`.
    """

    def __init__(self, scorer: Scorer, *, cache: CacheFolder = True) -> None:
        self.scorer, self.fingerprint = scorer, getattr(scorer, "fingerprint", None)
        self._cache = Cache(cache if self.fingerprint else False)

    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        self.check(cases)
        unread: dict[str, list[Rating]] = {}
        found = self._cache.map(
            lambda some: runtime.run_all(self._rate(case, unread) for case in some),
            cases,
            scope=["judge", self.fingerprint],
            key=repr,
            chunk=_ANSWERS_AT_ONCE,
            label="Rating" if len(cases) > 2 * _ANSWERS_AT_ONCE else None,
        )
        if unread:
            logger.warning("A reply of the judge can't be read in %d answers.", len(unread))
        return [unread.get(repr(case), ratings) for case, ratings in zip(cases, found, strict=True)]

    async def _rate(self, case: Case, unread: dict[str, list[Rating]]) -> list[Rating] | None:
        """An answer's ratings. If one is unreadable, they go into `unread`, and are not cached."""
        chat, passages = [{"role": "user", "content": case.question}], to_passages(case.passages)
        said, ratings = [Statement(text, 0.5) for text in case.sentences], list[Rating]()
        first = Claim("", chat, passages)
        for index, text in enumerate(case.sentences):
            claim = replace(first, text=text, earlier=said[:index])
            try:
                score = await run_scorer(self.scorer, claim, None)
                ratings.append(round(10 * score.confidence, 6) if score.kind == "claim" else None)
            except UnreadableVerdict:
                unread[repr(case)] = ratings
                ratings.append(None)
        return None if repr(case) in unread else ratings


async def score_by(judge: Judge, claim: Claim) -> Score:
    """A judge's score for one sentence. Any object with `rate_batch` will do."""
    if isinstance(judge, ScorerJudge):
        return await run_scorer(judge.scorer, claim, None)
    case = Case([claim.text], [passage.full_text for passage in claim.passages], claim.question)
    ((rating,),) = await runtime.in_thread(judge.rate_batch, [case])
    if rating is None:
        raise UnreadableVerdict(f"The judge gave no readable verdict on {claim.text!r}.")
    return Score(rating / 10)
