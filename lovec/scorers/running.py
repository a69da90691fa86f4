"""Calling any scorer, checking a sentence's citations, and completing what the scorer says."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

from pydantic import ValidationError

from lovec import runtime
from lovec.errors import LovecError, ScoreError, describe
from lovec.scorers.base import Claim, Score, Scorer, model_of, needs_passages
from lovec.text.citations import Cited, split_citations
from lovec.text.quotes import find_evidence
from lovec.types.statement import Span

_SUPPORTED = 0.5


async def run_scorer(
    scorer: Scorer, claim: Claim, calibrator: Callable[[float], float] | None
) -> Score:
    """Score a sentence, and return the checked and calibrated score with every field filled in.

    The scorer gets the sentence without its citation marks. If they name other passages than the
    one with the evidence, it also scores the sentence by the named ones alone.
    """
    cited = split_citations(claim.text, claim.passages)
    claim = replace(claim, text=cited.text)
    score = await _score(scorer, claim)
    spans = [
        Span(cited.places[span.start], cited.places[span.end - 1] + 1, span.confidence)
        for span in score.spans
    ]
    score = replace(score, spans=spans)
    if cited.marks and score.evidence and score.confidence >= _SUPPORTED:
        score = await _check_citations(scorer, claim, cited, score)
    return replace(
        score,
        confidence=calibrator(score.confidence) if calibrator else score.confidence,
        spans=tuple(sorted(score.spans, key=lambda span: span.confidence)),
        score=round(10 * score.confidence) if score.score is None else score.score,
    )


async def _check_citations(scorer: Scorer, claim: Claim, cited: Cited, score: Score) -> Score:
    """`score` if the cited passages bear the sentence out. Else a low one that marks them."""
    assert score.evidence is not None
    source, quote = score.evidence.passage, score.evidence.quote
    if any(
        quote in passage.text and passage.metadata == source.metadata for passage in cited.passages
    ):
        return score
    alone = Score(0.0)
    if cited.passages:
        anew = replace(claim, passages=cited.passages, written_score=None, memory={})
        alone = await _score(scorer, anew)
    score = replace(score, usage=score.usage + alone.usage)
    if alone.confidence >= _SUPPORTED:
        return score
    marks = [Span(*mark, alone.confidence) for mark in cited.marks]
    return replace(score, confidence=alone.confidence, spans=[*marks, *score.spans], score=None)


async def _score(scorer: Scorer, claim: Claim) -> Score:
    """What the scorer says, if it is valid, with a kind and evidence."""
    name = f"The scorer {type(scorer).__name__}"
    try:
        is_async = inspect.iscoroutinefunction(scorer.score)
        said: Any = (
            scorer.score(claim) if is_async else await runtime.in_thread(_call, scorer, claim)
        )
        said = await said if inspect.isawaitable(said) else said
    except LovecError:
        raise
    except Exception as error:
        raise ScoreError(f"{name} failed: {type(error).__name__}: {error}") from error
    score = said if isinstance(said, Score) else Score(said)
    if not isinstance(raw := score.confidence, Real) or not 0 <= float(raw) <= 1:
        raise ScoreError(f"{name} gave {raw!r}, which is no confidence from 0 to 1.")
    score = replace(score, confidence=float(raw), kind=score.kind or "claim")
    try:
        score = replace(score, spans=score.statement(claim.text).spans)
    except ValidationError as error:
        raise ScoreError(f"{name} gave a Score that is not valid: {describe(error)}") from None
    if any(not span.start < span.end <= len(claim.text) for span in score.spans):
        raise ScoreError(f"{name} gave a span that is not inside {claim.text!r}.")
    if score.evidence or not claim.passages or score.kind != "claim":
        return score
    found = await runtime.in_thread(find_evidence, claim.text, claim.question, claim.passages)
    return replace(score, evidence=found)


def _call(scorer: Scorer, claim: Claim) -> object:
    try:
        return scorer.score(claim)
    except StopIteration as error:  # asyncio can't pass it on, and would wait for ever.
        raise RuntimeError("it raised StopIteration") from error


class CalibratedScorer:
    """One model's scorer, with that model's calibrator, for scoring another writer's text.

    Args:
        origin: That model's fingerprint, if it has one.
    """

    def __init__(
        self, scorer: Scorer, calibrator: Callable[[float], float] | None, origin: str = ""
    ) -> None:
        self.fingerprint = origin and f"{origin} {calibrator!r}"
        self.model = model_of(scorer)
        self.needs_passages = needs_passages(scorer)
        self.scorer, self._calibrator = scorer, calibrator

    async def score(self, claim: Claim) -> Score:
        return await run_scorer(self.scorer, replace(claim, written_score=None), self._calibrator)
