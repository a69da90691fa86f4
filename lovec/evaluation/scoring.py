"""Scoring answers while keeping what a `Statement` leaves out: the raw score and its spread."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from lovec import runtime
from lovec.model import ConfidenceLM
from lovec.scorers.asking import UNRATED
from lovec.scorers.base import Claim, Score, Scorer, model_of, needs_passages
from lovec.scorers.running import run_scorer
from lovec.scorers.tags import TagScorer, to_score
from lovec.text.prompts import Prompt
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer


class RawScore(NamedTuple):
    """A sentence's score before calibration.

    Attributes:
        confidence: None if a judge found nothing to rate.
        distribution: The probabilities of the 11 scores. Empty for a scorer other than the tags.
    """

    confidence: float | None
    distribution: list[float]


class _Recorder:
    """A scorer for one answer, which notes what the scorer within says."""

    def __init__(self, lm: ConfidenceLM, scorer: Scorer) -> None:
        self.model, self.needs_passages = model_of(scorer), needs_passages(scorer)
        self.scores: list[RawScore] = []
        self.lm, self._scorer = copy.copy(lm), scorer
        self.lm.scorer = self

    async def score(self, claim: Claim) -> Score:
        if isinstance(self._scorer, TagScorer):
            score = to_score(distribution := await self._scorer.weigh(claim))
            self.scores.append(RawScore(score.confidence, distribution))
        else:
            score = await run_scorer(self._scorer, claim, None)
            is_rated = score.kind == "claim" or score.confidence != UNRATED.confidence
            self.scores.append(RawScore(score.confidence if is_rated else None, []))
        return score


def score_rows(
    lm: ConfidenceLM, rows: Sequence[RatedAnswer], scorer: Scorer
) -> list[list[RawScore]]:
    """Return the scores of each row's sentences. All rows are scored at once."""

    async def one(row: RatedAnswer) -> list[RawScore]:
        recorder = _Recorder(lm, scorer)
        await recorder.lm.atag(row.question, row.texts, context=row.passages)
        return recorder.scores

    return runtime.run_all(map(one, rows))


def write_and_score(
    lm: ConfidenceLM, requests: Sequence[tuple[Prompt, Sequence[str]]], decoding: Decoding
) -> list[tuple[Answer, list[RawScore]]]:
    """Return the answer to each (prompt, passages), and the scores of its sentences."""

    async def one(prompt: Prompt, passages: Sequence[str]) -> tuple[Answer, list[RawScore]]:
        recorder, options = _Recorder(lm, lm.scorer), decoding.model_dump(exclude_unset=True)
        return await recorder.lm.agenerate(prompt, context=passages, **options), recorder.scores

    return runtime.run_all(one(*request) for request in requests)
